"""Column generation: bringing in the parent sets of the reserve that an optimum might need.

For any duals y of the right signs, the Lagrangian bound is

    L(y) = Σ y · side + Σ_j max(r_j · lower_j, r_j · upper_j) + Σ_v max_P price(v, P)

over the variables j that are neither arcs nor families, with their reduced costs r. A set's price
is its value, plus its arcs' reduced costs and the duals of the cuts that it counts for. A network
that takes P for v is worth at most L(y) less the *loss* of P against v's best price. So once every
set whose loss is within the gap has a variable, the model needs no other.

Only the sets of a small lead are priced. A subset counts for every cut that its superset does,
except for paths. With B_v for the sum of such duals at v, and of the duals that favour arcs into
it, a set loses at least its lead less B_v. A constraint whose coefficients are not known for new
sets, such as a user's cut, is given the dual 0.

The model without its required paths may have been bounded. Swapping a set for its best
subset stays within that model, so a network is also worth at most that bound less any of its leads.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.limits import PARENT_SETS
from bcopt.milp.program import ZERO, Constraints, padded
from bcopt.milp.reserve import Reserve
from bcopt.solver.engine import Engine
from bcopt.solver.family_cuts import Cluster, FamilyCut, add_refunds, as_constraints
from bcopt.solver.numerics import safe_bound
from bcopt.solver.relaxation import Cuts, Origin
from bcopt.solver.state import State

_FEW_SETS = 1_500  # that are brought in while the duals are still changing
_MANY_SETS = 20_000  # up to so many, all that are within the gap come in before any branching
_GROWTH = 8  # after that, each proof on too few sets is followed by one on so many times more
_SETTLED = 0.2  # of the gap: if new sets raise the bound by less, the duals will change little
_ROUNDING = 1e-13  # of the terms of the bound


class ColumnGeneration:
    """Prices the reserve at the root's duals, and hands on a larger model if that is needed."""

    phase = "relaxation"

    def __init__(self, after_a_proof: bool) -> None:
        self._after_a_proof = after_a_proof

    def applies(self, engine: Engine) -> bool:
        state = engine.state
        return state.context.reserve is not None and not state.is_second and state.needs_outside

    def close(self, engine: Engine) -> None:
        state, reserve = engine.state, engine.state.context.reserve
        assert reserve is not None
        engine.time_left()
        prices, least = Prices(engine), state.objective.in_user_units(state.least_wanted)
        before, priced = prices.bound_on_the_variables, prices.of(reserve, 0.0)
        gap = priced.lagrangian - least
        is_settled = priced.lagrangian - before <= _SETTLED * min(gap, abs(before))
        if self._after_a_proof or (is_settled and gap < np.inf):
            priced = prices.of(reserve, max(gap, 0.0) * (1 + _SETTLED))
        bounds = np.concatenate([np.empty(0), *priced.bounds.values()])
        needed = np.flatnonzero(bounds >= least)
        most = self._how_many(state, len(needed), is_settled)
        is_chosen = np.zeros(len(bounds), dtype=bool)
        losses = np.concatenate([np.empty(0), *priced.losses.values()])
        is_chosen[needed[np.argsort(losses[needed], kind="stable")[:most]]] = True

        def outside(bounds: Array) -> float:
            return float(bounds.max(initial=priced.unscored))

        state.take_outside(state.objective.in_solver_units(outside(bounds)), "pricing")
        if is_chosen.any():
            ends = np.cumsum([len(own) for own in priced.bounds.values()])
            chosen = dict(zip(priced.bounds, np.split(is_chosen, ends[:-1]), strict=True))
            engine.successor = _enlarged(engine, reserve, chosen, outside(bounds[~is_chosen]))

    def _how_many(self, state: State, needed: int, is_settled: bool) -> int:
        """Return how many sets to bring in, of so many that an optimum might need."""
        present = len(state.program.families.columns)
        if self._after_a_proof:
            most = max(_MANY_SETS, _GROWTH * present)
        elif is_settled and state.x is not None and needed <= _MANY_SETS:
            most = needed
        elif is_settled and state.context.is_enlarged:
            most = 0  # a proof on those that are present will bring a better incumbent
        else:
            most = _FEW_SETS
        return max(min(most, PARENT_SETS - present), 0)


class _Priced(NamedTuple):
    lagrangian: float  # L(y), over the sets that were scored
    losses: dict[int, Array]  # of each child's waiting sets
    bounds: dict[int, Array]  # on a network that takes each of those
    unscored: float  # the bound on a network that takes any other set of the reserve


class Prices:
    """The Lagrangian relaxation at the root's duals, in the user's units."""

    def __init__(self, engine: Engine) -> None:
        program, objective = engine.program, engine.state.goal.objective
        self._relaxed_bound = engine.state.context.relaxed_bound
        least = engine.state.objective.in_user_units(engine.state.least_wanted)
        self._greatest_lead = self._relaxed_bound - least
        rows, row_duals, cuts, duals = _general_duals(engine)
        width = max(rows.width, program.width)
        cost = padded(objective.cost, width).copy()
        columns, js = (np.array([cut[i] for cut in cuts], dtype=np.int64) for i in (2, 1))
        np.subtract.at(cost, columns, duals)
        lower, upper = padded(program.lower, width).copy(), padded(program.upper, width, 1).copy()
        for bounds in (lower, upper):
            bounds[program.arc] = bounds[program.families.columns] = 0
        rest, reduced = safe_bound(
            cost, (lower, upper), Constraints.stack([rows], width), row_duals
        )
        self._rest = rest + objective.constant - duals @ (js * (columns == ZERO))

        nodes, is_open = len(program.arc), program.arc != ZERO
        self._arcs = np.vstack([np.where(is_open, reduced[program.arc], 0), np.zeros(nodes)])
        self._cuts = np.array([cut.bits for cut in cuts], np.int32).reshape(-1, 2, nodes), js, duals
        is_free = (program.lower < program.upper)[program.arc]
        favours = np.where(is_free, np.maximum(reduced - cost, 0)[program.arc], 0)
        self._favour = favours.sum(axis=0) + sum(
            y * cut.favours_parents for y, cut in zip(duals, cuts, strict=True)
        )
        families, children, sets, _ = program.families
        values = np.where(program.upper[families] > 0, reduced[families], -np.inf)
        own = (children == v for v in range(nodes))
        self._best = np.array(
            [self._price(v, sets[x], values[x]).max(initial=-np.inf) for v, x in enumerate(own)]
        )

    @property
    def bound_on_the_variables(self) -> float:
        return self._bound(self._best)

    def of(self, reserve: Reserve, room: float) -> _Priced:
        """Price at least the waiting sets that lose no more than `room`, and could be wanted."""
        best, losses, leads, scored_leads = self._best.copy(), {}, {}, np.zeros(len(self._best))
        for v, lead in enumerate(np.minimum(self._favour + room, self._greatest_lead).tolist()):
            if lead > 0:
                scored, scored_leads[v] = reserve.waiting(v, lead)
                prices = self._price(v, scored.sets, scored.values[0])
                best[v] = prices.max(initial=best[v])
                losses[v], leads[v] = best[v] - prices, scored.leads
        lagrangian = self._bound(best)

        def bound(losses: Array, leads: Array) -> Array:
            by_duals = np.where(losses >= 0, lagrangian - losses, np.inf)
            return np.minimum(by_duals, self._relaxed_bound - leads)

        is_left = scored_leads < np.inf
        unscored = bound((scored_leads - self._favour)[is_left], scored_leads[is_left])
        bounds = {v: bound(losses[v], leads[v]) for v in losses}
        return _Priced(lagrangian, losses, bounds, unscored.max(initial=-np.inf))

    def _price(self, child: int, sets: Array, values: Array) -> Array:
        prices = values + sum(self._arcs[:, child].take(parents) for parents in sets.T)
        add_refunds(*self._cuts, child, np.ascontiguousarray(sets), prices)
        return prices

    def _bound(self, best: Array) -> float:
        sizes = abs(self._rest) + np.abs(best[best > -np.inf]).sum()
        return float(self._rest + best.sum() + _ROUNDING * sizes) if self._rest < np.inf else np.inf


def _general_duals(engine: Engine) -> tuple[Constraints, Array, list[FamilyCut], Array]:
    """Return the root's constraints and cuts that hold for any parent set, with their duals."""
    program, duals, scale = engine.program, engine.duals, engine.state.objective.scale
    blocks: dict[int, Constraints] = {}
    of_rows: dict[int, dict[int, float]] = defaultdict(dict)
    cuts, of_cuts = [], []
    for label, dual in zip(duals.labels, duals.row_duals / scale, strict=True) if duals else ():
        if isinstance(label, Origin) and dual:
            if not (
                label.block is program.constraints
                and program.links.start <= label.row < program.links.stop
            ):
                blocks[id(label.block)] = label.block
                of_rows[id(label.block)][label.row] = dual * label.factor
        elif dual > 0:
            cuts += (own := _as_rules(engine, label))
            of_cuts += [dual] * len(own)
    taken = [
        block.take(np.isin(np.arange(block.height), [*of_rows[key]]))
        for key, block in blocks.items()
    ]
    row_duals = [dual for key in blocks for _, dual in sorted(of_rows[key].items())]
    return Constraints.stack(taken), np.array(row_duals), cuts, np.array(of_cuts)


def _as_rules(engine: Engine, label: object) -> list[FamilyCut]:
    if isinstance(label, Cluster):
        required = engine.program.ancestry.required
        return [FamilyCut.of_cluster(required, label.members, j) for j in label.js]
    return [label] if isinstance(label, FamilyCut) else []


def _enlarged(engine: Engine, reserve: Reserve, chosen: dict[int, Array], outside: float) -> State:
    """Return a state with more parent sets, and with the incumbent, the bounds and the cuts."""
    state = engine.state.enlarged({v: reserve.taken(v, marks) for v, marks in chosen.items()})
    state.outside, program = (
        min(state.outside, state.objective.in_solver_units(outside)),
        state.program,
    )
    if engine.root is not None and engine.duals is not None:
        tight = [(x, _as_rules(engine, x)) for x in engine.duals.labels[engine.duals.row_duals > 0]]
        rules = [(label, own[0]) for label, own in tight if len(own) == 1]
        rows = as_constraints([cut for _, cut in rules], program.families)
        state.warm_start = (
            Cuts("kept", rows, [label for label, _ in rules]),
            np.flatnonzero(engine.duals.x),
        )
    return state
