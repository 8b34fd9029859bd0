"""Column generation over the reserve: the dominated parent sets that have no variable yet.

For any duals y of the right signs, the Lagrangian dual bound is

    L(y) = Σ_i y_i · side_i + Σ_j max(r_j · lower_j, r_j · upper_j) + Σ_v max_P price(v, P)

Here i runs over the constraints and cuts, and j over the variables that are neither arcs nor
families, with reduced costs r_j. The *price* of a parent set P of v is its score, plus the reduced
costs of its arcs and the duals of the cuts that it counts for (see `family_cuts`). Its *loss* is
v's best price minus its own. A network that gives v the parents P has a value of at most
L(y) − loss. So, as in reduced-cost fixing, only the sets whose loss is within the gap need a
variable.

Most sets are not even scored, by a bound that is bcopt's own. The *lead* of a set is the margin by
which its best subset outscores it. A subset counts for every cut that the set counts for, except
for path and detour cuts. Let B_v be the sum of the duals of those cuts at v, and of the duals that
reward arcs into v. Then

    loss(v, P) ≥ lead(v, P) − B_v

A cut whose coefficients are unknown for new sets, such as a user's, is given the dual 0.

There is a second bound if `without_paths` has bounded the model without its required paths.
Replacing a set by its best subset stays feasible in that model, so a network's value is at most
that bound minus the lead of any one of its sets.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.limits import PARENT_SETS
from bcopt.milp.program import ZERO, Constraints, padded
from bcopt.milp.reserve import Reserve
from bcopt.solver.engine import Engine
from bcopt.solver.family_cuts import Cluster, FamilyCut, add_cut_duals, as_constraints
from bcopt.solver.numerics import safe_bound
from bcopt.solver.relaxation import Cuts, Origin
from bcopt.solver.state import State

_FEW_SETS = 1_500  # sets added in one round while the duals are still changing
_MANY_SETS = 20_000  # if at most this many sets are within the gap, all are added before branching
_GROWTH = 8  # after each solve to optimality, up to this multiple of the present sets may be added
_SETTLED = 0.2  # the duals count as settled if new sets raise L(y) by at most this share of the gap
_ROUNDING = 1e-13  # a relative allowance for floating-point error in L(y)


class ColumnGeneration:
    """The closer that prices the reserve at the root's duals, and adds the sets that may be needed.

    It updates `State.outside`, and leaves any enlarged model in `Engine.successor`. `after_a_proof`
    means that the restricted master problem (the model over the present sets) is already solved.
    """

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
        duals, least = Lagrangian(engine), state.objective.in_user_units(state.least_wanted)
        before, priced = duals.restricted_bound, duals.price(reserve, 0.0)
        gap = priced.lagrangian - least
        is_settled = priced.lagrangian - before <= _SETTLED * min(gap, abs(before))
        if self._after_a_proof or (is_settled and gap < np.inf):
            priced = duals.price(reserve, max(gap, 0.0) * (1 + _SETTLED))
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
        """Return how many sets to add now, out of the `needed` ones that are within the gap."""
        present = len(state.program.families.columns)
        if self._after_a_proof:
            most = max(_MANY_SETS, _GROWTH * present)
        elif is_settled and state.x is not None and needed <= _MANY_SETS:
            most = needed
        elif is_settled and state.context.is_enlarged:
            most = 0  # first solve over the present sets, for a better incumbent and a smaller gap
        else:
            most = _FEW_SETS
        return max(min(most, PARENT_SETS - present), 0)


class _Priced(NamedTuple):
    lagrangian: float  # L(y), over the sets that were scored
    losses: dict[int, Array]  # by child, the loss of each reserve set that was priced
    bounds: dict[int, Array]  # by child, the dual bound on a network that uses each such set
    unscored: float  # the dual bound on a network that uses any other set of the reserve


class Lagrangian:
    """The Lagrangian relaxation at the root's duals, in the user's units."""

    def __init__(self, engine: Engine) -> None:
        program, objective = engine.program, engine.state.goal.objective
        self._relaxed_bound = engine.state.context.relaxed_bound
        least = engine.state.objective.in_user_units(engine.state.least_wanted)
        self._greatest_lead = self._relaxed_bound - least
        rows, row_duals, cuts, duals = _usable_duals(engine)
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
    def restricted_bound(self) -> float:
        """L(y) over only the parent sets that already have a variable."""
        return self._bound(self._best)

    def price(self, reserve: Reserve, room: float) -> _Priced:
        """Price every reserve set that may lose at most `room` and is not ruled out by its lead."""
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
        add_cut_duals(*self._cuts, child, np.ascontiguousarray(sets), prices)
        return prices

    def _bound(self, best: Array) -> float:
        sizes = abs(self._rest) + np.abs(best[best > -np.inf]).sum()
        return float(self._rest + best.sum() + _ROUNDING * sizes) if self._rest < np.inf else np.inf


def _usable_duals(engine: Engine) -> tuple[Constraints, Array, list[FamilyCut], Array]:
    """Return the root LP's rows whose coefficients are known for every parent set, with duals.

    These are the model's constraints other than the links between arcs and families, and then the
    cuts that a `FamilyCut` describes.
    """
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
            cuts += (own := _as_family_cuts(engine, label))
            of_cuts += [dual] * len(own)
    taken = [
        block.take(np.isin(np.arange(block.height), [*of_rows[key]]))
        for key, block in blocks.items()
    ]
    row_duals = [dual for key in blocks for _, dual in sorted(of_rows[key].items())]
    return Constraints.stack(taken), np.array(row_duals), cuts, np.array(of_cuts)


def _as_family_cuts(engine: Engine, label: object) -> list[FamilyCut]:
    """Return the family cuts that a row's label stands for, if any."""
    if isinstance(label, Cluster):
        required = engine.program.ancestry.required
        return [FamilyCut.of_cluster(required, label.members, j) for j in label.js]
    return [label] if isinstance(label, FamilyCut) else []


def _enlarged(engine: Engine, reserve: Reserve, chosen: dict[int, Array], outside: float) -> State:
    """Return a state with the chosen sets added, keeping the incumbent, bounds and tight cuts."""
    state = engine.state.enlarged({v: reserve.taken(v, marks) for v, marks in chosen.items()})
    state.outside, program = (
        min(state.outside, state.objective.in_solver_units(outside)),
        state.program,
    )
    if engine.root is not None and engine.duals is not None:
        tight = [
            (x, _as_family_cuts(engine, x)) for x in engine.duals.labels[engine.duals.row_duals > 0]
        ]
        rules = [(label, own[0]) for label, own in tight if len(own) == 1]
        rows = as_constraints([cut for _, cut in rules], program.families)
        state.warm_start = (
            Cuts("kept", rows, [label for label, _ in rules]),
            np.flatnonzero(engine.duals.x),
        )
    return state
