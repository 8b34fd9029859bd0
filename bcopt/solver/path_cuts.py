"""Valid inequalities on family variables for ancestral constraints: required and forbidden paths.

A family (w, P) is a node w with the parent set P, and x(w, P) is its binary variable. R[u, v] is 1
if u reaches v by a directed path. A *required ancestor* of w is a node that the constraints require
to reach w. The *lifted* parent set M(w, P) is P together with the required ancestors of w and of
P's nodes. So if w takes the parents P, every node of M is an ancestor of w.

Each proof takes the first node of some set in a topological order, and shows that its family is in
the sum. The cluster inequality strengthens that of Jaakkola and others (2010). The other three are
bcopt's own.

cluster   For any nonempty set of nodes C,

              Σ x(w, P) ≥ 1,   over w in C and P with M ∩ C = ∅

          Proof: the first node of C has no ancestor in C.

apart     For nodes a ≠ b and a set C that contains b, define

              apart(a, C) = Σ x(w, P),   over w in C − a and P with M ∩ (C + a) = ∅

          If a does not reach b, then apart(a, C) ≥ 1. Proof: take the first node of C that is b or
          an ancestor of b. It has no ancestor in C, and a does not reach it. The same holds for a
          set of nodes a, none of which reaches b.

path      For nodes u and v, let W be the nodes that the constraints allow on a path from u to v,
          ends included. Let D be the required descendants of u, and N the nodes that must not reach
          v. For a set S that contains v but not u, define

              path(S, W) = Σ x(w, P),   over w in S ∩ W and P with P ∩ (W − S) ≠ ∅,
                                        M ∩ S ∩ D = ∅ and M ∩ N = ∅

          Then path(S, W) ≥ R[u, v]. Proof: take the first node w of S that lies on any path from u
          to v. Its predecessor on that path is in W − S. An ancestor of w in S ∩ D would be an
          earlier such node, and one in N would reach v.

detour    For a node z other than u and v, let W' be W without z and its required ancestors. For any
          set C that contains u,

              apart(z, C) + path(S, W') ≥ R[u, v],   with a family in both sums counted once

          Proof: if z does not reach u, the first sum is at least 1. If it does, acyclicity keeps
          every path from u to v within W'. There are two variants:

          - Either v does not reach z, or every path avoids z and its required descendants. The
            first sum is then apart(v, C), for a set C that contains z.
          - For a set Z, either some node of Z does not reach u, or every path avoids all of Z and
            its required ancestors. The first sum is then over w in C and P with M ∩ C = ∅, Z ⊄ M.

Without the detour inequalities, the LP satisfies a required path from u by routing small fractions
of it through u's own ancestors. Separation is heuristic: C and S are grown greedily and improved by
local search, and S is also started from a minimum cut.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bcopt import graphs
from bcopt.aliases import Array
from bcopt.compiled import compiled, subroutine
from bcopt.milp.paths import Paths
from bcopt.milp.program import ZERO, Program
from bcopt.parent_sets import NONE
from bcopt.solver.engine import Answer
from bcopt.solver.family_cuts import MOST_IN_Z, Cluster, FamilyCut, as_constraints
from bcopt.solver.recheck import PRESENT, VIOLATION
from bcopt.solver.relaxation import Cuts

_CUTS_PER_NODE = 2  # one round adds at most this many cuts for each node of the network
_LEAST_VIOLATION, _LEAST_DETOUR_VIOLATION = 0.01, 0.05  # a less violated cut is not worth its row
_MOST_PAIRS, _MOST_SEEDS = 100, 60  # the pairs (u, v) examined and the clusters grown in one round
_MOST_DETOURS, _LEAST_DETOUR_SCORE = 8, 0.02  # limits on the candidates z for one pair (u, v)
_SWEEPS = 8  # iterations of `_estimated_reach`; few fractional paths have more arcs than this
_HOPELESS = 2.5  # stop growing a set once its sum reaches this, since it seldom falls below 1 again


class _Support(NamedTuple):
    """The support of an LP solution: the families whose value x is positive, ordered by child."""

    children: Array
    parents: Array  # a mask of P for each family
    lifted: Array  # a mask of M for each family
    x: Array


class _Found(NamedTuple):
    """A violated inequality, with its `_merit` and its name in `Solution.cuts`."""

    merit: float
    kind: str
    arguments: tuple  # type: ignore[type-arg]  # for `FamilyCut.of`, after `required`


class PathCuts:
    """Separates cluster, apart, path and detour inequalities, except those named in `without`.

    Every node must be *listed*: it must take exactly one of the parent sets that have a variable.
    """

    required = False  # as in `Separator`: these are cuts, and may be dropped when slack

    def __init__(self, program: Program, paths: Paths, without: Collection[str]):
        self._program, self._ancestry, self._without = program, program.ancestry, without
        self._everyone = np.ones(len(program.arc), dtype=bool)
        required = program.ancestry.required
        # Path inequalities are separated for triples (u, v, column). First come the required pairs
        # in the transitive reduction that no fixed arc joins, where ZERO stands for R[u, v] = 1.
        # Then come the other path variables that the model uses, each with its column.
        in_reduction = (
            required & ~graphs.product(required, required) & (program.lower[program.arc] == 0)
        )
        self._pairs = [(u, v, ZERO) for u, v in np.argwhere(in_reduction).tolist()]
        self._pairs += [
            (u, v, column)
            for (_, u, v), column in paths.read.items()
            if not required[u, v] and program.upper[column] > 0
        ]

    def separate(self, point: Answer) -> Iterator[Cuts]:
        support, required = self._support_of(point.x), self._ancestry.required
        found = [
            *self._clusters(support, point),
            *self._aparts(support),
            *self._paths(support, point),
        ]
        distinct: dict[bytes, tuple[str, FamilyCut, Array]] = {}
        for _, kind, arguments in sorted(found, key=lambda each: -each.merit):
            if len(distinct) < _CUTS_PER_NODE * len(required):
                cut = FamilyCut.of(required, *arguments)
                distinct[cut.bits.tobytes() + b"%d" % cut.column] = kind, cut, arguments[0][0]
        for name in ("cluster", "apart", "path", "detour"):
            if own := [(cut, h) for kind, cut, h in distinct.values() if kind == name]:
                cuts = [cut for cut, _ in own]
                clusters = [Cluster(np.flatnonzero(h), range(1, 2)) for _, h in own]
                rows = as_constraints(cuts, self._program.families)
                yield Cuts(name, rows, clusters if name == "cluster" else cuts)

    def _support_of(self, x: Array) -> _Support:
        """Return the families that are positive in `x`, with their masks P and M."""
        (columns, children, sets, _), required = self._program.families, self._ancestry.required
        rows = np.flatnonzero(x[columns] > PRESENT)
        parents = np.zeros((len(rows), len(required) + 1), dtype=bool)  # the last is for padding
        np.put_along_axis(parents, sets[rows].astype(int), True, axis=1)
        parents = parents[:, :-1].copy()
        lifted = parents | graphs.product(parents, required.T) | required.T[children[rows]]
        return _Support(children[rows], parents, np.ascontiguousarray(lifted), x[columns[rows]])

    def _clusters(self, support: _Support, point: Answer) -> Iterator[_Found]:
        """Yield violated lifted cluster inequalities.

        A cluster is grown from each node on a cycle of positive arcs and required paths, starting
        with the nodes that have the most families in the support.
        """
        if "cluster" in self._without or not self._ancestry.required.any():
            return
        labels = graphs.strong_components((point.arcs > 0) | self._ancestry.required)
        seeds = np.flatnonzero(np.bincount(labels)[labels] > 1)
        seeds = seeds[
            np.argsort(-np.bincount(support.children)[seeds], kind="stable")[:_MOST_SEEDS]
        ]
        term = _term(support, self._everyone, self._everyone, ~self._everyone, NONE)
        for seed in seeds.tolist():
            cluster, total = _grown(term, seed, self._everyone)
            if total < 1 - _LEAST_VIOLATION:
                yield _Found(_merit(total, cluster), "cluster", ((cluster, cluster, None),))

    def _aparts(self, support: _Support) -> Iterator[_Found]:
        """Yield violated apart inequalities, with all the nodes that must not reach b as a."""
        for b in () if "apart" in self._without else self._ancestry.forbidden_ends.tolist():
            barred = self._ancestry.forbidden[:, b].copy()
            cluster, total = self._minimise_apart(support, b, barred)
            if total < 1 - _LEAST_VIOLATION:
                yield _Found(_merit(total, cluster), "apart", ((cluster, cluster | barred, None),))

    def _paths(self, support: _Support, point: Answer) -> Iterator[_Found]:
        """Yield violated path and detour inequalities, for pairs not yet joined by arcs at 1."""
        is_joined, x = graphs.reach(point.arcs > 1 - VIOLATION), point.x
        pairs = [  # each with its right-hand side R[u, v] first
            (1.0 if column == ZERO else x[column], u, v, column)
            for u, v, column in self._pairs
            if not is_joined[u, v]
        ]
        pairs = sorted((each for each in pairs if each[0] > _LEAST_VIOLATION), reverse=True)
        wants_detours = "detour" not in self._without and not point.is_integer and pairs
        reach = _estimated_reach(support) if wants_detours else None
        for rhs, u, v, column in pairs[:_MOST_PAIRS]:
            between = ~self._ancestry.forbidden[u] & ~self._ancestry.forbidden[:, v]
            if "path" not in self._without:
                first, total = self._minimise_path(support, u, v, between)
                if total < rhs - _LEAST_VIOLATION:
                    yield _Found(_merit(total - rhs + 1, first[0]), "path", (first, None, column))
            for end, z in () if reach is None else _detour_nodes(support, reach, u, v, between):
                second, apart, avoided = self._apart_term(support, u, v, end, z)
                if apart < rhs - _LEAST_DETOUR_VIOLATION:
                    first, total = self._minimise_path(support, u, v, between & ~avoided)
                    if apart + total < rhs - _LEAST_DETOUR_VIOLATION:
                        merit = _merit(apart + total - rhs + 1, first[0])
                        yield _Found(merit, "detour", (first, second, column))

    def _minimise_apart(self, support: _Support, b: int, barred: Array) -> tuple[Array, float]:
        """Search for a C around b that minimises apart(barred, C). Return it with that value."""
        return _grown(_term(support, ~barred, self._everyone, barred, NONE), b, ~barred)

    def _minimise_path(
        self, support: _Support, u: int, v: int, between: Array
    ) -> tuple[tuple[Array, Array, Array], float]:
        """Search for an S that minimises path(S, W). Return its masks (H, A, B) and that value.

        W is `between`. The masks are in the notation of `family_cuts.py`: H = S ∩ W,
        A = (S ∩ D) ∪ N and B = W − S.
        """
        descendants, barred = self._ancestry.required[u], self._ancestry.forbidden[:, v].copy()
        term, movable = _term(support, between, descendants, barred, u), between.copy()
        movable[u] = False
        sets = _grown(term, v, movable), _by_minimum_cut(term, u, v, movable)
        inside, total = min(sets, key=lambda each: each[1])
        return (inside & between, (inside & descendants) | barred, between & ~inside), total

    def _apart_term(
        self, support: _Support, u: int, v: int, end: int, z: list[int]
    ) -> tuple[tuple[Array, Array, Sequence[int]], float, Array]:
        """Search for a C that minimises the first sum of a detour inequality for the nodes z.

        `end` is u for the alternative that z does not reach u, and v for the alternative that v
        does not reach z. Return the sum's (G, E, Z) in the notation of `family_cuts.py`, its value,
        and the nodes to remove from W for the second sum.
        """
        required, forbidden, *_ = self._ancestry
        avoided = np.logical_or.reduce(required.T[z] if end == u else required[z])
        avoided[z] = True
        if len(z) > 1:  # only the families whose M lacks a node of z are in the sum
            lacking = support._replace(x=support.x * ~support.lifted[:, z].all(axis=1))
            cluster, total = self._minimise_apart(lacking, u, ~self._everyone)
            return (cluster, cluster, z), total, avoided
        a, b = (z[0], u) if end == u else (v, z[0])
        # If a does not reach b, then neither do its required descendants.
        barred = required[a] | forbidden[:, b]
        barred[a] = True
        cluster, total = self._minimise_apart(support, b, barred)
        return (cluster, cluster | barred, ()), total, avoided


def _merit(total: float, members: Array) -> float:
    """Return the violation of the cut `total` ≥ 1, less a small penalty for each of its nodes."""
    return 1 - total - VIOLATION * int(np.count_nonzero(members))


def _detour_nodes(
    support: _Support, reach: Array, u: int, v: int, between: Array
) -> Iterator[tuple[int, list[int]]]:
    """Yield the most promising (end, z) for detour inequalities on the path from u to v.

    With r for `reach`, a node z is on the path to the degree min(r[u, z], r[z, v]). Its
    score is that degree times r[z, u] (the end is then u), or times r[v, z] (the end is then v). So
    it is high if the LP solution puts z both on the path and before u, or on the path and after v.
    """
    on_path = np.minimum(reach[u], reach[:, v]) * between
    on_path[[u, v]] = 0
    above, below = reach[:, u] * on_path, reach[v] * on_path
    # A candidate set Z is the parents on the path of one family, whose child seems to reach u.
    parents_on_path = support.parents & (on_path > 0)
    together = reach[support.children, u] * support.x * (parents_on_path * above).max(axis=1)
    together *= np.count_nonzero(parents_on_path, axis=1) > 1
    scores, nodes = np.concatenate([above, below, together]), len(between)
    for place in np.argsort(-scores, kind="stable")[:_MOST_DETOURS].tolist():
        if scores[place] >= _LEAST_DETOUR_SCORE:
            z = (
                [place % nodes]
                if place < 2 * nodes
                else np.flatnonzero(parents_on_path[place - 2 * nodes]).tolist()
            )
            yield (v if nodes <= place < 2 * nodes else u), z[:MOST_IN_Z]


@compiled
def _estimated_reach(support: _Support) -> Array:
    """Estimate how far each node a reaches each node w in an LP solution, by Gauss–Seidel sweeps.

    The recurrence is r[w, w] = 1, and otherwise r[a, w] = Σ_P x(w, P) · max_{p in P} r[a, p].
    """
    children, parents, _, x = support
    nodes = parents.shape[1]
    into, total, most = np.zeros((nodes, nodes)), np.zeros(nodes), np.zeros(nodes)
    for w in range(nodes):
        into[w, w] = 1
    for _ in range(_SWEEPS):
        for family in range(len(x)):  # they are in order of the child
            for p in range(nodes):
                for a in range(nodes if parents[family, p] else 0):
                    most[a] = max(most[a], into[p, a])
            w, is_last = (
                children[family],
                family + 1 == len(x) or children[family + 1] != children[family],
            )
            for a in range(nodes):
                total[a], most[a] = total[a] + x[family] * most[a], 0
                if is_last:
                    into[w, a], total[a] = 1 if a == w else total[a], 0
    return into.T


class _Term(NamedTuple):
    """A cluster, apart or path sum, as a function of the set S (or C) that separation varies.

    Each family has two sets of nodes, K and Q. It is in the sum if its child is in S, K is disjoint
    from S, and Q has a node outside S. In a path sum, K = M ∩ D and Q = P ∩ W. In the others,
    K = M, and Q is a dummy node that is outside every S.
    """

    children: Array
    k: Array  # a mask of K for each family
    q: Array  # a mask of Q for each family, whose last column is the dummy node
    x: Array


@compiled
def _term(support: _Support, among: Array, k_nodes: Array, barred: Array, source: int) -> _Term:
    """Return the `_Term` of a path sum from u = `source`, or of another sum if that is NONE.

    It has the families whose child is in `among` and whose M is disjoint from `barred`. K is
    M ∩ `k_nodes`. In a path sum, Q is P ∩ `among`, and the families of u are left out.
    """
    (size, nodes), count = support.parents.shape, 0
    children, x = np.empty(size, np.int64), np.empty(size)
    k, q = np.empty((size, nodes), np.bool_), np.empty((size, nodes + 1), np.bool_)
    for family in range(size):
        children[count], x[count] = support.children[family], support.x[family]
        is_barred, has_q = False, source == NONE
        for v in range(nodes):
            is_barred |= support.lifted[family, v] & barred[v]
            k[count, v] = support.lifted[family, v] & k_nodes[v]
            q[count, v] = support.parents[family, v] & among[v] & (source != NONE)
            has_q |= q[count, v]
        q[count, nodes] = source == NONE
        count += has_q and not is_barred and among[children[count]] and children[count] != source
    return _Term(children[:count], k[:count], q[:count], x[:count])


class _Set(NamedTuple):
    """A set S in the separation heuristic, with the counts that update its sum incrementally."""

    inside: Array  # a mask of S
    k_inside: Array  # for each family, how many nodes of K are in S
    q_outside: Array  # and how many nodes of Q are not
    change: Array  # for each node, the change in the sum if it joins or leaves S


@compiled
def _empty_set(term: _Term) -> _Set:
    size, nodes = term.k.shape
    q_outside = np.zeros(size, np.int64)
    for family in range(size):
        for v in range(nodes + 1):
            q_outside[family] += term.q[family, v]
    return _Set(np.zeros(nodes, np.bool_), np.zeros(size, np.int64), q_outside, np.zeros(nodes))


@subroutine
def _toggle(term: _Term, s: _Set, v: int) -> None:
    """Add v to S, or remove it if it is there."""
    step = -1 if s.inside[v] else 1
    s.inside[v] = not s.inside[v]
    for family in range(len(term.x)):
        s.k_inside[family] += step * term.k[family, v]
        s.q_outside[family] -= step * term.q[family, v]


@subroutine
def _evaluate(term: _Term, s: _Set) -> float:
    """Return the sum for the set S, and fill in `s.change`."""
    total, nodes = 0.0, len(s.inside)
    for v in range(nodes):
        s.change[v] = 0
    for family in range(len(term.x)):
        w, x, k, q = term.children[family], term.x[family], s.k_inside[family], s.q_outside[family]
        counts = k == 0 and q > 0
        s.change[w] += (-x if s.inside[w] else x) * counts
        if s.inside[w] and k <= 1:
            total += x * counts
            for v in range(nodes):
                step = -1 if s.inside[v] else 1
                would_count = (k + step * term.k[family, v] == 0) & (
                    q - step * term.q[family, v] > 0
                )
                s.change[v] += x * would_count - x * counts
    return total


@subroutine
def _local_search(term: _Term, s: _Set, seed: int, movable: Array) -> float:
    """Add or remove single `movable` nodes by steepest descent, and return the final sum.

    The `seed` stays in the set. Ties go to the smaller set.
    """
    while True:
        total, best, least = _evaluate(term, s), NONE, 0.0
        for v in range(len(movable)):
            change = s.change[v] + (-PRESENT if s.inside[v] else 2 * PRESENT)
            if movable[v] and v != seed and change < least:
                best, least = v, change
        if best == NONE:
            return total
        _toggle(term, s, best)


@compiled
def _grown(term: _Term, seed: int, movable: Array) -> tuple[Array, float]:
    """Grow a set greedily from `seed`, and run `_local_search` from the best set on the way.

    Each step adds the node that raises the sum least. Return the final set and its sum.
    """
    s, added, count = _empty_set(term), np.empty(len(movable), np.int64), 0
    best, least, v = 0, np.inf, seed
    while v != NONE:
        _toggle(term, s, v)
        added[count], count, total = v, count + 1, _evaluate(term, s)
        if total < least - PRESENT:
            best, least = count, total
        v = NONE
        for u in range(len(movable) if least > PRESENT and total < _HOPELESS else 0):
            if movable[u] and not s.inside[u] and (v == NONE or s.change[u] < s.change[v]):
                v = u
    for place in range(best, count):
        _toggle(term, s, added[place])
    return s.inside, _local_search(term, s, seed, movable)


@compiled
def _by_minimum_cut(term: _Term, u: int, v: int, movable: Array) -> tuple[Array, float]:
    """Start `_local_search` from v's side of a minimum u-v cut, and return the set and its sum.

    An arc's capacity is the sum of x over the term's families that use it. The maximum flow is
    found by shortest augmenting paths (Edmonds and Karp, 1972).
    """
    nodes = len(movable)
    residual = np.zeros((nodes, nodes))  # from child to parent, since the flow runs from v to u
    for family in range(len(term.x)):
        for p in range(nodes):
            residual[term.children[family], p] += term.x[family] * term.q[family, p]
    previous, queue, count = np.empty(nodes, np.int64), np.empty(nodes, np.int64), 0
    while True:
        for w in range(nodes):
            previous[w] = NONE
        previous[v], queue[0], head, count = v, v, 0, 1
        while head < count and previous[u] == NONE:
            for w in range(nodes):
                if previous[w] == NONE and residual[queue[head], w] > PRESENT:
                    previous[w], queue[count], count = queue[head], w, count + 1
            head += 1
        if previous[u] == NONE:
            break
        w, flow = u, np.inf
        while w != v:
            w, flow = previous[w], min(flow, residual[previous[w], w])
        w = u
        while w != v:
            residual[previous[w], w] -= flow
            residual[w, previous[w]] += flow
            w = previous[w]
    s = _empty_set(term)
    for place in range(count):
        _toggle(term, s, queue[place])
    return s.inside, _local_search(term, s, v, movable)
