"""Column generation for dominated parent sets, with a Lagrangian bound on those left out.

A parent set is dominated if one of its subsets scores at least as well. It cannot be pruned where a
constraint may need its arcs, as a required path does. Such sets wait, without a variable, in the
*reserve* (`milp/reserve.py`). This module finds those that an optimum may need.

The objective is maximised. Dualise the constraints and cuts i, with right-hand sides b_i and any
duals y_i of the right signs, but keep the rule that each node v takes one parent set P. Let k run
over the variables other than arcs and families (v, P), with reduced costs r_k. Define

    price(v, P) = score(v, P) + the reduced costs of the arcs from P to v
                  + the duals of the cuts in which (v, P) has the coefficient 1 (`family_cuts.py`)
    loss(v, P)  = max_Q price(v, Q) − price(v, P)

The Lagrangian dual bound is then

    L(y) = Σ_i y_i · b_i + Σ_k max(r_k · lower_k, r_k · upper_k) + Σ_v max_P price(v, P)

A network that gives v the parents P has a value of at most L(y) − loss(v, P). So, as in
reduced-cost fixing, a set needs a variable only if its loss is at most the gap between L(y) and the
incumbent. A cut whose coefficients are unknown for new sets, such as a user's, is given the dual 0.

Two more bounds spare most sets from even being scored. Let lead(v, P) be the margin by which the
best subset of P outscores P.

1. A subset of P has the coefficient 1 in every cut in which P has, except for path and detour cuts.
   Let B_v be the sum of the duals of those cuts at v, and of the amounts by which duals raise the
   reduced costs of arcs into v. Then loss(v, P) ≥ lead(v, P) − B_v. This bound is bcopt's own.
2. `without_paths.py` may have found a dual bound for the model without its required paths. In that
   model, replacing a set by its best subset keeps a network feasible. So a network that gives v the
   parents P has a value of at most that bound minus lead(v, P).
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

_FEW_SETS = 1_500  # the most sets added in one round while the duals are still changing
_MANY_SETS = 20_000  # if at most this many sets are within the gap, all are added before branching
_GROWTH = 8  # once the restricted master is solved, this multiple of its sets may be added
# The duals count as settled if the reserve's sets raise L(y) by at most this share of the gap (or
# of |L(y)|, if that is less). Sets are then priced up to a loss of the gap plus this share of it.
_SETTLED = 0.2
_ROUNDING = 1e-13  # a relative allowance for floating-point error in L(y)


class ColumnGeneration:
    """One round of column generation: price the reserve at the root LP's duals, and add sets.

    It updates `State.outside`, the dual bound on the networks that use a set without a variable. If
    it adds any sets, the solve restarts on the enlarged model, which it leaves in
    `Engine.successor`. `after_a_proof` means that the restricted master problem (the model over the
    sets that have a variable) is already solved to integer optimality.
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
        lagrangian, least = Lagrangian(engine), state.objective.in_user_units(state.least_wanted)
        restricted, priced = lagrangian.restricted_bound, lagrangian.price(reserve, 0.0)
        gap = priced.lagrangian - least
        is_settled = priced.lagrangian - restricted <= _SETTLED * min(gap, abs(restricted))
        if self._after_a_proof or (is_settled and gap < np.inf):
            priced = lagrangian.price(reserve, max(gap, 0.0) * (1 + _SETTLED))
        bounds = np.concatenate([np.empty(0), *priced.bounds.values()])
        needed = np.flatnonzero(bounds >= least)
        most = self._how_many(state, len(needed), is_settled)
        is_chosen = np.zeros(len(bounds), dtype=bool)
        losses = np.concatenate([np.empty(0), *priced.losses.values()])
        is_chosen[needed[np.argsort(losses[needed], kind="stable")[:most]]] = True

        def outside(bounds: Array) -> float:
            """Return the highest of these sets' dual bounds and that of the unscored sets."""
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
    """The result of pricing the reserve, in the user's units."""

    lagrangian: float  # L(y), over the sets that were scored
    losses: dict[int, Array]  # by child, the loss of each reserve set that was priced
    bounds: dict[int, Array]  # by child, the dual bound on a network that uses each such set
    unscored: float  # the dual bound on a network that uses any other set of the reserve


class Lagrangian:
    """The Lagrangian relaxation at the root LP's duals (or at y = 0), in the user's units."""

    def __init__(self, engine: Engine) -> None:
        program, objective = engine.program, engine.state.goal.objective
        self._relaxed_bound = engine.state.context.relaxed_bound
        least = engine.state.objective.in_user_units(engine.state.least_wanted)
        self._greatest_lead = self._relaxed_bound - least  # bound 2 rules out any greater lead
        rows, row_duals, cuts, duals = _usable_duals(engine)
        width = max(rows.width, program.width)
        cost = padded(objective.cost, width).copy()
        # A cut's right-hand side is its number j if its column is ZERO, and otherwise the path
        # variable in that column.
        columns, js = (np.array([cut[i] for cut in cuts], dtype=np.int64) for i in (2, 1))
        np.subtract.at(cost, columns, duals)
        lower, upper = padded(program.lower, width).copy(), padded(program.upper, width, 1).copy()
        for bounds in (lower, upper):  # arcs and families enter L(y) through the prices instead
            bounds[program.arc] = bounds[program.families.columns] = 0
        rest, reduced = safe_bound(
            cost, (lower, upper), Constraints.stack([rows], width), row_duals
        )
        # The first two sums of L(y), which do not depend on the parent sets.
        self._constant = rest + objective.constant - duals @ (js * (columns == ZERO))

        nodes, is_open = len(program.arc), program.arc != ZERO
        # The arcs' reduced costs, with a last row of zeros for the padding in parent sets.
        self._arcs = np.vstack([np.where(is_open, reduced[program.arc], 0), np.zeros(nodes)])
        self._cuts = np.array([cut.bits for cut in cuts], np.int32).reshape(-1, 2, nodes), js, duals
        is_free = (program.lower < program.upper)[program.arc]
        arc_rewards = np.where(is_free, np.maximum(reduced - cost, 0)[program.arc], 0)
        # B_v: the most of its lead that a set can regain from the duals.
        self._bonus = arc_rewards.sum(axis=0) + sum(
            y * cut.favours_parents for y, cut in zip(duals, cuts, strict=True)
        )
        families, children, sets, _ = program.families
        values = np.where(program.upper[families] > 0, reduced[families], -np.inf)
        own = (children == v for v in range(nodes))
        # Each node's best price among the sets that have a variable.
        self._best = np.array(
            [self._price(v, sets[x], values[x]).max(initial=-np.inf) for v, x in enumerate(own)]
        )

    @property
    def restricted_bound(self) -> float:
        """L(y) over only the parent sets that already have a variable."""
        return self._bound(self._best)

    def price(self, reserve: Reserve, max_loss: float) -> _Priced:
        """Score and price the reserve's sets, leaving out most of those with too great a lead.

        A lead is too great if it implies a loss above `max_loss`, or rules the set out by bound 2.
        """
        best, losses, leads, scored_leads = self._best.copy(), {}, {}, np.zeros(len(self._best))
        for v, lead in enumerate(np.minimum(self._bonus + max_loss, self._greatest_lead).tolist()):
            if lead > 0:
                scored, scored_leads[v] = reserve.waiting(v, lead)
                prices = self._price(v, scored.sets, scored.values[0])
                best[v] = prices.max(initial=best[v])
                losses[v], leads[v] = best[v] - prices, scored.leads
        lagrangian = self._bound(best)

        def bound(losses: Array, leads: Array) -> Array:
            """Bound the value of a network that uses a set with at least this loss and lead."""
            by_loss = np.where(losses >= 0, lagrangian - losses, np.inf)
            return np.minimum(by_loss, self._relaxed_bound - leads)

        # An unscored set's lead exceeds the lead up to which its child's sets were scored.
        is_partial = scored_leads < np.inf
        unscored = bound((scored_leads - self._bonus)[is_partial], scored_leads[is_partial])
        bounds = {v: bound(losses[v], leads[v]) for v in losses}
        return _Priced(lagrangian, losses, bounds, unscored.max(initial=-np.inf))

    def _price(self, child: int, sets: Array, values: Array) -> Array:
        """Return the prices of some sets of a child, whose scores are `values`."""
        prices = values + sum(self._arcs[:, child].take(parents) for parents in sets.T)
        add_cut_duals(*self._cuts, child, np.ascontiguousarray(sets), prices)
        return prices

    def _bound(self, best: Array) -> float:
        """Return L(y) from each node's best price, with an allowance for rounding error."""
        sizes = abs(self._constant) + np.abs(best[best > -np.inf]).sum()
        return (
            float(self._constant + best.sum() + _ROUNDING * sizes)
            if self._constant < np.inf
            else np.inf
        )


def _usable_duals(engine: Engine) -> tuple[Constraints, Array, list[FamilyCut], Array]:
    """Return the root LP's rows whose coefficients are known for every parent set, with duals.

    The four results are the model's constraints, their duals, the cuts that a `FamilyCut`
    describes, and their duals. Rows with a dual of 0 are left out. So are the constraints that link
    arcs to families, since the prices enforce those exactly.
    """
    program, duals, scale = engine.program, engine.duals, engine.state.objective.scale
    blocks: dict[int, Constraints] = {}
    duals_by_block: dict[int, dict[int, float]] = defaultdict(dict)
    cuts, cut_duals = [], []
    for label, dual in zip(duals.labels, duals.row_duals / scale, strict=True) if duals else ():
        if isinstance(label, Origin) and dual:
            if not (
                label.block is program.constraints
                and program.links.start <= label.row < program.links.stop
            ):
                blocks[id(label.block)] = label.block
                duals_by_block[id(label.block)][label.row] = dual * label.factor
        elif dual > 0:
            cuts += (own := _as_family_cuts(engine, label))
            cut_duals += [dual] * len(own)
    taken = [
        block.take(np.isin(np.arange(block.height), [*duals_by_block[key]]))
        for key, block in blocks.items()
    ]
    row_duals = [dual for key in blocks for _, dual in sorted(duals_by_block[key].items())]
    return Constraints.stack(taken), np.array(row_duals), cuts, np.array(cut_duals)


def _as_family_cuts(engine: Engine, label: object) -> list[FamilyCut]:
    """Return the family cuts that a row's label stands for, if any."""
    if isinstance(label, Cluster):
        required = engine.program.ancestry.required
        return [FamilyCut.of_cluster(required, label.members, j) for j in label.js]
    return [label] if isinstance(label, FamilyCut) else []


def _enlarged(engine: Engine, reserve: Reserve, chosen: dict[int, Array], outside: float) -> State:
    """Return a state with the chosen sets added, keeping the incumbent and the dual bounds.

    `outside` is the dual bound for the sets that stay in the reserve. To warm-start the new root
    LP, each cut with a positive dual is rewritten over the new columns, if it is one `FamilyCut`.
    """
    state = engine.state.enlarged({v: reserve.taken(v, marks) for v, marks in chosen.items()})
    state.outside, program = (
        min(state.outside, state.objective.in_solver_units(outside)),
        state.program,
    )
    if engine.root is not None and engine.duals is not None:
        tight = [
            (x, _as_family_cuts(engine, x)) for x in engine.duals.labels[engine.duals.row_duals > 0]
        ]
        kept = [(label, own[0]) for label, own in tight if len(own) == 1]
        rows = as_constraints([cut for _, cut in kept], program.families)
        state.warm_start = (
            Cuts("kept", rows, [label for label, _ in kept]),
            np.flatnonzero(engine.duals.x),
        )
    return state
