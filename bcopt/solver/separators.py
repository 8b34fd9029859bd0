"""The separators: each finds constraints that a point violates.

The constraints of the powers, of reachability and of lazy rules belong to the model, and are
generated on demand. The following cutting planes are valid for every acyclic graph:

cycle inequality     Σ A[u, v] over the arcs of a cycle ≤ its length − 1
subset inequality    Σ A[u, v] within S ≤ Σ min(k, t) over t < |S|, with at most k parents a node
cluster inequality   Σ family[v, P] over v in S with j or more parents in S ≤ |S| − j
reach inequality     R[u, v] ≤ Σ A[a, b] over the arcs that enter a set which holds v and not u

For k = 1, the subset inequality is the subtour elimination constraint.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, dijkstra, maximum_flow

from bcopt import graphs
from bcopt.aliases import Array
from bcopt.compiled import compiled
from bcopt.milp.acyclicity import capacity
from bcopt.milp.builder import Builder, UserFunction
from bcopt.milp.model import short_name
from bcopt.milp.paths import ACYCLIC, ANY_LENGTH, Paths
from bcopt.milp.program import Constraints, Inequality, Program
from bcopt.parent_sets import NONE
from bcopt.solver.engine import Answer, Separator
from bcopt.solver.family_cuts import Cluster, FamilyCut, as_inequality
from bcopt.solver.recheck import PRESENT, VIOLATION
from bcopt.solver.relaxation import Cuts
from bcopt.solver.user_parts import UserParts

_TIED = 1e-6  # a reduced cost this near 0, in the solver's units
_MOST_CYCLES = 2_000  # the most cycles traced in one round; later ones are mostly duplicates
# A round adds at most _ARC_CUTS or _FAMILY_CUTS cuts per node, plus _LEAST_CUTS. More slow the LP
# and gain little. Cuts on family variables are denser, so fewer are taken.
_ARC_CUTS, _FAMILY_CUTS, _LEAST_CUTS = 3, 1, 10
_SEEDS = 60  # sets that a greedy search grows side by side
_HIGHEST_J = 3  # cluster inequalities with a larger j are seldom violated
_LARGEST_CLUSTER = 64  # the most nodes in a grown cluster; a larger one's cut is dense and weak
_HOPELESS = 2.5  # stop growing a cluster once its violation is this far below its best so far
_FLOW_UNITS = 100_000  # SciPy's maximum flow takes integer capacities
_MOST_FLOWS = 200  # in one round


class _LabelledCut(NamedTuple):
    """A cut, with its name in `Solution.cuts` and the cluster inequalities that imply it."""

    kind: str
    cut: Inequality
    label: Cluster


class LazyConstraints:
    """The user's lazy constraints: those for this point, and those pending from the recheck."""

    required = True

    def __init__(self, rules: UserParts) -> None:
        self._rules = rules

    def separate(self, point: Answer) -> Iterator[Cuts]:
        if not point.is_structure:
            self._rules.show_relaxation(point.x)
        while self._rules.pending:
            yield Cuts(*self._rules.pending.pop(0))


class UserCuts:
    """What a function that was given to `m.separator` yields."""

    required = False

    def __init__(self, parts: UserParts, separator: UserFunction) -> None:
        self._parts, self._separator = parts, separator

    def separate(self, point: Answer) -> Iterator[Cuts]:
        if not point.is_structure and (cuts := self._parts.cuts(self._separator, point.x)).height:
            yield Cuts(short_name(self._separator.function), cuts)


class IntegerCycles:
    """Cuts off an integer answer with a cycle, where the cuts that would do so are switched off."""

    required = False

    def __init__(self, cuts: Separator) -> None:
        self._cuts = cuts

    def separate(self, point: Answer) -> Iterator[Cuts]:
        for cuts in self._cuts.separate(point) if point.is_integer else ():
            yield cuts._replace(kind="acyclicity")


class PathConstraints:
    """Row generation for the constraints of the powers and of reachability (see `milp/paths.py`).

    Two cases are left to cuts, unless `without` switches those off. Bounding R from above takes up
    to n² constraints for each source node, so the reach inequalities do that. A fractional cycle is
    left to the cycle inequality, which is the sum of the powers' constraints along it.
    """

    required = True

    def __init__(self, builder: Builder, without: Collection[str]) -> None:
        self._builder, self._paths, self._without = builder, builder.paths, without

    def separate(self, point: Answer) -> Iterator[Cuts]:
        paths = self._paths
        if (
            paths.by_powers
            and not point.is_structure
            and (point.is_integer or "cycle" in self._without)
        ):
            for nodes, arcs in _cyclic_parts(point.arcs):
                for cycle in _violated_cycles(arcs):
                    first = int(np.argmin(cycle))  # so that cycles share their source's constraints
                    paths.forbid_cycle(nodes[np.roll(cycle, -first)].tolist())
        if paths.read:
            self._generate_lower_bounds(point)
            if point.is_structure:
                self._generate_upper_bounds(point)
        for name, constraints in sorted(paths.take_constraints().items(), reverse=True):
            self._builder.charge(ACYCLIC if name == ACYCLIC else "paths", constraints)
            yield Cuts("powers" if paths.by_powers else "paths", constraints)

    def _generate_lower_bounds(self, point: Answer) -> None:
        """Generate the lower bounds of each path variable that is below what its arcs imply.

        A path implies a value of at least 1 − Σ (1 − A) over its arcs, so the most violated one is
        a shortest path under the lengths 1 − A.
        """
        paths, by_source = self._paths, defaultdict(list)
        for (k, u, v), column in paths.read.items():
            if point.x[column] < 1 - VIOLATION and not self._is_left_to_cuts(k, u, v, point):
                by_source[u].append((k, v, point.x[column]))
        lengths = _arc_lengths(point.arcs) if by_source else None
        for u, wanted in by_source.items():
            distance, previous = dijkstra(lengths, indices=u, return_predecessors=True, limit=1)
            walks = _shortest_walks(point.arcs, u, max(k for k, _, _ in wanted))
            for k, v, value in wanted:
                if k == ANY_LENGTH and value < 1 - distance[v] - VIOLATION:
                    path = [v]
                    while path[-1] != u:
                        path.append(int(previous[path[-1]]))
                    paths.raise_reach(path[::-1])
                elif k != ANY_LENGTH and value < 1 - walks[k][0][v] - VIOLATION:
                    walk = [v]
                    for length in range(k, 0, -1):
                        walk.append(int(walks[length][1][walk[-1]]))
                    paths.follow(walk[::-1])

    def _is_left_to_cuts(self, k: int, u: int, v: int, point: Answer) -> bool:
        """Say whether this forbidden path is left to the layer constraints or the apart cuts.

        At an integer point it never is, since those may fail to cut the point off.
        """
        if point.is_integer:
            return False
        if k == ANY_LENGTH:
            return (
                "apart" not in self._without
                and self._builder.stated.upper[self._paths.read[k, u, v]] == 0
            )
        return any(k > most and among[u] and among[v] for among, most in self._builder.depth_limits)

    def _generate_upper_bounds(self, point: Answer) -> None:
        """Generate the upper bounds of each path variable that is positive without such a path."""
        paths, arcs = self._paths, point.arcs > 0.5
        for ((k, u, v), column), true in zip(
            paths.read.items(), paths.true_values(arcs), strict=True
        ):
            if point.x[column] > true + VIOLATION and (k != ANY_LENGTH or "reach" in self._without):
                paths.bound_above(k, u, v, arcs)


class SubsetCuts:
    """Separates cycle and subset inequalities, on the arc variables.

    Cycles are found by shortest paths, so an integer cycle is always cut off. Subsets are grown
    greedily.
    """

    required = False

    def __init__(self, program: Program, without: Collection[str] = ()) -> None:
        self._program, self._without = program, without

    def separate(self, point: Answer) -> Iterator[Cuts]:
        if point.is_structure:
            return
        most = _ARC_CUTS * len(point.arcs) + _LEAST_CUTS
        for kind, constraints, labels in _select_by_efficacy(self._find_cuts(point), point.x, most):
            if kind == "subset" and point.reduced_costs is not None:
                tied = self.among_tied_arcs(point.x, point.reduced_costs)
                constraints = Constraints.stack([constraints, tied])
                labels = [*(labels or ()), *[None] * tied.height]
            yield Cuts(kind, constraints, labels)

    def among_tied_arcs(self, x: Array, reduced_costs: Array) -> Constraints:
        """Return violated subset inequalities for the strong components of zero reduced cost.

        If many arcs tie, a cut against one cycle only moves the LP to another of the same value.
        These components are the sets that Edmonds's algorithm for optimum branchings would
        contract.
        """
        program, n = self._program, len(self._program.max_parents)
        arc = program.arc[:n, :n]
        is_tied = (reduced_costs[arc] > -_TIED) & (program.upper[arc] > 0)
        labels = graphs.strong_components(is_tied)
        large = np.flatnonzero(np.bincount(labels) > 2)
        cuts = (_subset_cut(program, np.flatnonzero(labels == label)).cut for label in large)
        return Constraints.at_most([cut for cut in cuts if x[cut[0]].sum() > cut[2] + VIOLATION])

    def _find_cuts(self, point: Answer) -> Iterator[_LabelledCut]:
        for nodes, arcs in _cyclic_parts(point.arcs):
            for cycle in _violated_cycles(arcs):
                yield from _strongest_against(self._program, nodes[cycle], self._without)
            for members in () if "subset" in self._without else self._grown(nodes, arcs):
                yield _subset_cut(self._program, members)

    def _grown(self, nodes: Array, arcs: Array) -> Iterator[Array]:
        """Grow sets of attributes greedily, and yield each where it is most violated."""
        attributes = nodes < len(self._program.max_parents)
        nodes, arcs = nodes[attributes], arcs[np.ix_(attributes, attributes)]
        limits, edges, sets = self._program.max_parents[nodes], arcs + arcs.T, _heaviest_pairs(arcs)
        if not len(sets) or limits.min() >= len(nodes) - 1:
            return
        links, each = sets @ edges, np.arange(len(sets))
        held, limit = (links * sets).sum(axis=1) / 2, (sets * limits).max(axis=1)
        best, most = np.zeros_like(sets), np.zeros(len(sets))
        for size in range(3, len(nodes) + 1):
            added = np.where(sets, -1, links).argmax(axis=1)
            held += links[each, added]
            links += edges[added]
            sets[each, added], limit = 1, np.maximum(limit, limits[added])
            excess = held - capacity(size, limit)
            better = excess > most + VIOLATION
            best[better], most[better] = sets[better], excess[better]
        yield from (nodes[members > 0] for members in np.unique(best[most > 0], axis=0))


class ClusterCuts:
    """Separates cluster inequalities, from violated cycles and by greedy growth.

    In any set S of nodes, the first j in a topological order have fewer than j parents in S. The
    case j = 1 is due to Jaakkola and others (2010), and the rest to Cussens (2011). A cycle through
    a child that is not listed gets a cycle or subset inequality on its arcs instead.
    """

    required = False

    def __init__(self, program: Program, without: Collection[str] = ()) -> None:
        self._program, self._families, self._without = program, program.families, without
        self._unlifted = np.zeros(program.arc.shape, dtype=bool)

    def separate(self, point: Answer) -> Iterator[Cuts]:
        if not point.is_structure:
            most = _FAMILY_CUTS * len(point.arcs) + _LEAST_CUTS
            yield from _select_by_efficacy(self._find_cuts(point), point.x, most)

    def cut(self, members: Array, j: int) -> Inequality:
        return as_inequality(FamilyCut.of_cluster(self._unlifted, members, j), self._families)

    def grown(self, x: Array, nodes: Array, arcs: Array) -> Iterator[tuple[Array, int]]:
        """Grow clusters among `nodes`, and yield each, with its j, where it is most violated."""
        columns, children, sets, is_listed = self._families
        place = np.full(len(is_listed) + 1, NONE)  # among `nodes`; the last is for padding
        place[nodes] = range(len(nodes))
        chosen = np.flatnonzero(x[columns] > PRESENT)
        chosen = chosen[place[children[chosen]] != NONE]
        parents, seeds = place[sets[chosen]], _heaviest_pairs(arcs) > 0
        sizes = (parents != NONE).sum(axis=1)
        for j in range(1, min(int(sizes.max(initial=0)), _HIGHEST_J) + 1):
            own = chosen[sizes >= j]
            found = _grow_clusters(
                seeds, place[children[own]], parents[sizes >= j], x[columns[own]], j
            )
            distinct = {members.tobytes(): members for members in found if members.any()}
            yield from ((nodes[members], j) for members in distinct.values())

    def _find_cuts(self, point: Answer) -> Iterator[_LabelledCut]:
        for nodes, arcs in _cyclic_parts(point.arcs):
            for cycle in _violated_cycles(arcs):
                if self._families.is_listed[nodes[cycle]].all():
                    yield self._labelled_cut(nodes[cycle], 1)
                else:
                    yield from _strongest_against(self._program, nodes[cycle], self._without)
            for members, j in self.grown(point.x, nodes, arcs):
                yield self._labelled_cut(members, j)

    def _labelled_cut(self, members: Array, j: int) -> _LabelledCut:
        return _LabelledCut("cluster", self.cut(members, j), Cluster(members, range(j, j + 1)))


class ReachCuts:
    """Separates reach inequalities by maximum flow.

    A path from u to v crosses every u-v cut. So R[u, v], and each power's entry, is at most the
    capacity of a minimum cut, with the arcs' values as capacities.
    """

    required = False

    def __init__(self, program: Program, paths: Paths) -> None:
        self._arc, self._paths = program.arc, paths

    def separate(self, point: Answer) -> Iterator[Cuts]:
        if self._paths.read and (cuts := list(self._violated(point.arcs, point.x))):
            yield Cuts("reach", Constraints.at_most(cuts))

    def _violated(self, arcs: Array, x: Array) -> Iterator[Inequality]:
        backwards = graphs.sparse_graph(np.rint(arcs.T * _FLOW_UNITS)).astype(np.int32)
        by_pair = defaultdict(list)
        for (_, u, v), column in self._paths.read.items():
            by_pair[u, v].append(column)
        certain = graphs.reach(arcs > 1 - VIOLATION)
        claims = {pair: x[columns].max() for pair, columns in by_pair.items() if not certain[pair]}
        for u, v in sorted(claims, key=lambda pair: -claims[pair])[:_MOST_FLOWS]:
            if claims[u, v] <= VIOLATION:
                return
            flow = maximum_flow(backwards, v, u)
            if claims[u, v] <= flow.flow_value / _FLOW_UNITS + VIOLATION:
                continue
            near = np.zeros(len(arcs), dtype=bool)  # the side of the cut that holds v
            residual = (backwards - flow.flow) > 0
            near[breadth_first_order(residual, v, return_predecessors=False)] = True
            entering = self._arc[np.ix_(~near, near)].ravel()
            for column in by_pair[u, v]:
                if x[column] > x[entering].sum() + VIOLATION / 2:
                    yield np.append(entering, column), np.append(-np.ones(len(entering)), 1), 0.0


def level_constraints(program: Program, first_column: int) -> Constraints:
    """Return Miller–Tucker–Zemlin (1960) constraints, which give each node a level in [0, 1].

        n · level[v] ≥ n · level[u] + 1 − n (1 − A[u, v])    for each open arc

    These big-M constraints barely strengthen the LP, but they exclude every integer cycle. With
    parent sets that pays, since each cyclic answer would cost another MIP solve from scratch. The
    levels are new columns, from `first_column` on.
    """
    n, (u, v) = len(program.arc), np.nonzero(program.upper[program.arc] > 0)
    columns = np.column_stack([first_column + u, first_column + v, program.arc[u, v]])
    return Constraints.alike(columns, [n, -n, n], -np.inf, n - 1.0)


def _select_by_efficacy(cuts: Iterable[_LabelledCut], x: Array, most: int) -> list[Cuts]:
    """Select up to `most` distinct cuts by efficacy (distance from `x`), grouped by kind."""
    found: dict[bytes, tuple[float, _LabelledCut]] = {}
    for labelled in cuts:
        columns, values, limit = labelled.cut
        if (excess := x[columns] @ values - limit) > VIOLATION:
            # A cut is empty if the model is infeasible.
            depth = excess / max(len(columns), 1) ** 0.5
            found[np.sort(columns).tobytes()] = -depth, labelled
    by_kind = defaultdict(list)
    for _, labelled in sorted(found.values(), key=lambda each: each[0])[:most]:
        by_kind[labelled.kind].append(labelled)
    return [
        Cuts(kind, Constraints.at_most([each.cut for each in own]), [each.label for each in own])
        for kind, own in by_kind.items()
    ]


def _cyclic_parts(arcs: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each strongly connected component of two or more nodes, with its arcs' values."""
    labels = graphs.strong_components(arcs)
    for label in np.flatnonzero(np.bincount(labels) > 1):
        nodes = np.flatnonzero(labels == label)
        yield nodes, arcs[np.ix_(nodes, nodes)]


def _violated_cycles(arcs: Array) -> Iterator[list[int]]:
    """Separate cycle inequalities: yield the shortest cycle through each arc, if it is violated.

    Under the arc lengths 1 − A[u, v], a cycle's inequality is violated if its length is below 1.
    """
    lengths = _arc_lengths(arcs)
    distance, previous = dijkstra(lengths, return_predecessors=True, limit=1)
    around = np.where(arcs > 0, lengths.toarray() + distance.T, np.inf)
    closing = np.argwhere(around < 1 - VIOLATION)
    shortest_first = closing[np.argsort(around[tuple(closing.T)], kind="stable")]
    seen = set()
    for u, v in shortest_first[:_MOST_CYCLES].tolist():
        cycle = [u]
        while cycle[-1] != v:
            cycle.append(int(previous[v, cycle[-1]]))
        if (members := frozenset(cycle)) not in seen:
            seen.add(members)
            yield cycle[::-1]


def _strongest_against(
    program: Program, cycle: Array, without: Collection[str]
) -> Iterator[_LabelledCut]:
    """Yield a cycle's subset inequality if its nodes take one parent each, or else its own."""
    has_single_parents = (
        cycle.max() < len(program.max_parents) and program.max_parents[cycle].max() == 1
    )
    if has_single_parents and "subset" not in without:
        yield _subset_cut(program, cycle)
    elif "cycle" not in without:
        cut = program.arc[cycle, np.roll(cycle, -1)], np.ones(len(cycle)), len(cycle) - 1
        yield _LabelledCut("cycle", cut, Cluster(cycle, range(1, 2)))


def _subset_cut(program: Program, members: Array) -> _LabelledCut:
    k = min(program.max_parents[members].max(), len(members) - 1)
    arcs = program.arc[np.ix_(members, members)].ravel()
    cut = arcs, np.ones(len(arcs)), capacity(len(members), k)
    return _LabelledCut("subset", cut, Cluster(members, range(1, k + 1)))


@compiled
def _grow_clusters(seeds: Array, children: Array, parents: Array, x: Array, j: int) -> Array:
    """Separate cluster inequalities greedily, from each seed pair of nodes.

    Each step adds the node that raises the left-hand side most. Return the most violated set that
    each seed passes through, or the empty set if none is violated.
    """
    (count, nodes), width = seeds.shape, parents.shape[1]
    best, inside, rise = (
        np.zeros((count, nodes), np.bool_),
        np.zeros(nodes + 1, np.bool_),
        np.zeros(nodes + 1),
    )
    for seed in range(count):
        most = VIOLATION
        for v in range(nodes):
            inside[v] = seeds[seed, v]
        for size in range(2, min(nodes, _LARGEST_CLUSTER) + 1):
            excess, added = float(j - size), NONE
            for family in range(len(x)):
                held, child = 0, children[family]
                for place in range(width):
                    held += inside[parents[family, place]]
                if held >= j:
                    rise[child] += x[family]
                    excess += x[family] * inside[child]
                elif held == j - 1 and inside[child]:
                    for place in range(width):
                        rise[parents[family, place]] += x[family]
            is_best = size > j and excess > most
            most, steepest = excess + VIOLATION if is_best else most, -1.0
            for v in range(nodes):
                best[seed, v] = inside[v] if is_best else best[seed, v]
                if not inside[v] and rise[v] > steepest:
                    added, steepest = v, rise[v]
                rise[v] = 0
            if added == NONE or excess < most - _HOPELESS:
                break
            inside[added] = True
    return best


def _arc_lengths(arcs: Array) -> csr_array:
    """Return the arc lengths 1 − A, plus a tiny amount so that the sparse graph keeps arcs at 1."""
    return graphs.sparse_graph(np.where(arcs > 0, np.maximum(1 - arcs, 0) + PRESENT / 10, 0))


def _heaviest_pairs(arcs: Array) -> Array:
    """Return sets to grow, as rows of 0 and 1: the ends of the heaviest edges."""
    edges = np.triu(arcs + arcs.T)
    pairs = np.argwhere(edges)
    pairs = pairs[np.argsort(-edges[tuple(pairs.T)], kind="stable")[:_SEEDS]]
    sets = np.zeros((len(pairs), len(arcs)), dtype=np.float32)
    np.put_along_axis(sets, pairs, 1, axis=1)
    return sets


def _shortest_walks(arcs: Array, source: int, longest: int) -> dict[int, tuple[Array, Array]]:
    """For each number of arcs k, return the shortest k-arc walks' distances and predecessors.

    This is the Bellman–Ford recurrence from `source`, under the arc lengths 1 − A.
    """
    walks: dict[int, tuple[Array, Array]] = {}
    if longest:
        lengths = np.where(arcs > 0, 1 - arcs, np.inf)
        walks[1] = lengths[source].copy(), np.full(len(arcs), source)
        lengths[source] = np.inf  # no constraint follows a walk through its own start
        for k in range(2, longest + 1):
            extended = walks[k - 1][0][:, None] + lengths
            walks[k] = extended.min(axis=0), extended.argmin(axis=0)
    return walks
