"""Valid inequalities on family variables for ancestral constraints: required and forbidden paths.

R[u, v] is 1 if u reaches v. M(w, P) is the parent set P together with the required ancestors of P
and of w, so all of M precedes w. Each inequality holds because some node of a set comes first in a
topological order, and that node's family must then be of a certain kind. The first strengthens the
cluster inequality of Jaakkola and others (2010). The other three are bcopt's own.

cluster   For any set C, the first node of C has an M that is disjoint from C. So the variables of
          such families add up to at least 1.
apart     Suppose that a must not reach b, and that C contains b. Among b and its ancestors in C,
          the first has an M that contains neither a nor a node of C. With apart(a, C) for the sum
          of such families of the nodes in C, the inequality is apart(a, C) ≥ 1.
path      Let W be the nodes that may lie on a path from u to v, D the required descendants of u,
          and S a set that contains v but not u. If u reaches v, take the first of the nodes of S
          that lie on such paths. It has a parent in W − S, and its M contains no node of S ∩ D and
          none that must not reach v. With path(S, W) for the sum of such families, the inequality
          is path(S, W) ≥ R[u, v].
detour    For any node z, either z does not reach u, or every path from u to v avoids z and its
          ancestors. So apart(z, C) + path(S, W − z) ≥ R[u, v] for any C that contains u, where a
          family in both sums counts once. There are like inequalities for several nodes z at
          once, and for the alternative that v does not reach z or the path avoids z.

Without the detour inequalities, the LP meets a required path by sending small fractions of it
through u's own ancestors. Separation is heuristic: C and S are grown greedily and improved by local
search, and S is also started from a minimum cut.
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

_CUTS_PER_NODE = 2  # in one round
_LEAST_VIOLATION, _LEAST_BY_A_DETOUR = 0.01, 0.05  # a less violated cut is not worth its row
_MOST_PAIRS, _MOST_SEEDS = 100, 60  # the paths examined, and the clusters grown, in one round
_DETOURS, _LEAST_HOPE = 8, 0.02  # the most detours tried per path, and the least score to try one
_SWEEPS = 8  # iterations of `_likely_reach`; few fractional paths have more arcs
_HOPELESS = 2.5  # stop growing a set at this left-hand side, which seldom falls below 1 again


class _Support(NamedTuple):
    """The families that are above zero in an answer."""

    children: Array
    parents: Array  # a mask of P for each family
    lifted: Array  # a mask of M for each family
    x: Array


class _Found(NamedTuple):
    """A violated inequality, with the `depth` by which it is ranked."""

    depth: float
    kind: str
    arguments: tuple  # type: ignore[type-arg]  # of `FamilyCut.of`, after the required pairs


class PathCuts:
    """Separates the four kinds of cut, on a model in which every node is listed."""

    required = False

    def __init__(self, program: Program, paths: Paths, without: Collection[str]):
        self._program, self._ancestry, self._without = program, program.ancestry, without
        self._everyone = np.ones(len(program.arc), dtype=bool)
        required = program.ancestry.required
        is_direct = (
            required & ~graphs.product(required, required) & (program.lower[program.arc] == 0)
        )
        self._pairs = [(u, v, ZERO) for u, v in np.argwhere(is_direct).tolist()]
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
        for _, kind, arguments in sorted(found, key=lambda each: -each.depth):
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
                yield _Found(_depth(total, cluster), "cluster", ((cluster, cluster, None),))

    def _aparts(self, support: _Support) -> Iterator[_Found]:
        for b in () if "apart" in self._without else self._ancestry.forbidden_ends.tolist():
            barred = self._ancestry.forbidden[:, b].copy()
            cluster, total = self._least_apart(support, b, barred)
            if total < 1 - _LEAST_VIOLATION:
                yield _Found(_depth(total, cluster), "apart", ((cluster, cluster | barred, None),))

    def _paths(self, support: _Support, point: Answer) -> Iterator[_Found]:
        """Yield violated path and detour inequalities, for the pairs that no integer path joins."""
        sure, x = graphs.reach(point.arcs > 1 - VIOLATION), point.x
        claims = [
            (1.0 if column == ZERO else x[column], u, v, column)
            for u, v, column in self._pairs
            if not sure[u, v]
        ]
        claims = sorted((each for each in claims if each[0] > _LEAST_VIOLATION), reverse=True)
        wants_detours = "detour" not in self._without and not point.is_integer and claims
        likely = _likely_reach(support) if wants_detours else None
        for claim, u, v, column in claims[:_MOST_PAIRS]:
            between = ~self._ancestry.forbidden[u] & ~self._ancestry.forbidden[:, v]
            if "path" not in self._without:
                first, total = self._least_path(support, u, v, between)
                if total < claim - _LEAST_VIOLATION:
                    yield _Found(_depth(total - claim + 1, first[0]), "path", (first, None, column))
            for end, z in () if likely is None else _detours(support, likely, u, v, between):
                second, apart, avoided = self._either_apart(support, u, v, end, z)
                if apart < claim - _LEAST_BY_A_DETOUR:
                    first, total = self._least_path(support, u, v, between & ~avoided)
                    if apart + total < claim - _LEAST_BY_A_DETOUR:
                        depth = _depth(apart + total - claim + 1, first[0])
                        yield _Found(depth, "detour", (first, second, column))

    def _least_apart(self, support: _Support, b: int, barred: Array) -> tuple[Array, float]:
        """Search for a C around b that minimises apart(barred, C). Return it with that value."""
        return _grown(_term(support, ~barred, self._everyone, barred, NONE), b, ~barred)

    def _least_path(
        self, support: _Support, u: int, v: int, between: Array
    ) -> tuple[tuple[Array, Array, Array], float]:
        """Search for an S that minimises path(S, W). Return its masks (H, A, B) and that value.

        W is `between`, and the masks are as `FamilyCut.of` takes them.
        """
        descendants, barred = self._ancestry.required[u], self._ancestry.forbidden[:, v].copy()
        term, movable = _term(support, between, descendants, barred, u), between.copy()
        movable[u] = False
        sets = _grown(term, v, movable), _by_minimum_cut(term, u, v, movable)
        inside, total = min(sets, key=lambda each: each[1])
        return (inside & between, (inside & descendants) | barred, between & ~inside), total

    def _either_apart(
        self, support: _Support, u: int, v: int, end: int, z: list[int]
    ) -> tuple[tuple[Array, Array, Sequence[int]], float, Array]:
        """Minimise the apart term of a detour inequality for the nodes z, at the path's `end`.

        Return its (G, E, Z) for `FamilyCut.of`, its value, and the nodes that the path term must
        avoid.
        """
        required, forbidden, *_ = self._ancestry
        avoided = np.logical_or.reduce(required.T[z] if end == u else required[z])
        avoided[z] = True
        if len(z) > 1:
            lacking = support._replace(x=support.x * ~support.lifted[:, z].all(axis=1))
            cluster, total = self._least_apart(lacking, u, ~self._everyone)
            return (cluster, cluster, z), total, avoided
        a, b = (z[0], u) if end == u else (v, z[0])
        barred = required[a] | forbidden[:, b]
        barred[a] = True
        cluster, total = self._least_apart(support, b, barred)
        return (cluster, cluster | barred, ()), total, avoided


def _depth(total: float, members: Array) -> float:
    """Rank a cut by its violation, and among equals prefer few nodes."""
    return 1 - total - VIOLATION * int(np.count_nonzero(members))


def _detours(
    support: _Support, likely: Array, u: int, v: int, between: Array
) -> Iterator[tuple[int, list[int]]]:
    """Yield the most promising (end, z) for detour inequalities on the path from u to v.

    These are nodes z that the LP solution puts both on the path and before u (the end is then u),
    or both on the path and after v (the end is then v).
    """
    on_the_way = np.minimum(likely[u], likely[:, v]) * between
    on_the_way[[u, v]] = 0
    above, below = likely[:, u] * on_the_way, likely[v] * on_the_way
    # A list z of several nodes is taken from the parents in a family whose child seems to reach u.
    held = support.parents & (on_the_way > 0)
    together = likely[support.children, u] * support.x * (held * above).max(axis=1)
    together *= np.count_nonzero(held, axis=1) > 1
    hopes, nodes = np.concatenate([above, below, together]), len(between)
    for place in np.argsort(-hopes, kind="stable")[:_DETOURS].tolist():
        if hopes[place] >= _LEAST_HOPE:
            z = (
                [place % nodes]
                if place < 2 * nodes
                else np.flatnonzero(held[place - 2 * nodes]).tolist()
            )
            yield (v if nodes <= place < 2 * nodes else u), z[:MOST_IN_Z]


@compiled
def _likely_reach(support: _Support) -> Array:
    """Estimate reachability in a fractional answer: r[a, w] = Σ_P x(w, P) max_{p in P} r[a, p]."""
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
    """The families that may count in one sum, apart(·, S) or path(S, ·), while S is searched for.

    A family counts if its child is in S, its set K is disjoint from S, and its set Q has a node
    outside S.
    """

    children: Array
    k: Array  # a mask of K for each family
    q: Array  # a mask of Q, with a last column that stands for a node outside every S
    x: Array


@compiled
def _term(support: _Support, among: Array, spoilers: Array, barred: Array, source: int) -> _Term:
    """Return the `_Term` of a path sum from `source`, or with NONE of a cluster or apart sum.

    It has the families whose child is in `among` and whose M is disjoint from `barred`. K is
    M ∩ `spoilers`. For a path, Q is P ∩ `among`. Otherwise Q is never within S.
    """
    (size, nodes), count = support.parents.shape, 0
    children, x = np.empty(size, np.int64), np.empty(size)
    k, q = np.empty((size, nodes), np.bool_), np.empty((size, nodes + 1), np.bool_)
    for family in range(size):
        children[count], x[count] = support.children[family], support.x[family]
        is_barred, has_q = False, source == NONE
        for v in range(nodes):
            is_barred |= support.lifted[family, v] & barred[v]
            k[count, v] = support.lifted[family, v] & spoilers[v]
            q[count, v] = support.parents[family, v] & among[v] & (source != NONE)
            has_q |= q[count, v]
        q[count, nodes] = source == NONE
        count += has_q and not is_barred and among[children[count]] and children[count] != source
    return _Term(children[:count], k[:count], q[:count], x[:count])


class _Set(NamedTuple):
    """A set S in the separation heuristic, with the counts that update its sum incrementally."""

    inside: Array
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
    step = -1 if s.inside[v] else 1
    s.inside[v] = not s.inside[v]
    for family in range(len(term.x)):
        s.k_inside[family] += step * term.k[family, v]
        s.q_outside[family] -= step * term.q[family, v]


@subroutine
def _weigh(term: _Term, s: _Set) -> float:
    """Return the sum of the families that count, and set how each node's move would change it."""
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
def _descend(term: _Term, s: _Set, seed: int, movable: Array) -> float:
    """Local search: add or remove single nodes while the sum falls. Ties go to the smaller set."""
    while True:
        total, best, least = _weigh(term, s), NONE, 0.0
        for v in range(len(movable)):
            change = s.change[v] + (-PRESENT if s.inside[v] else 2 * PRESENT)
            if movable[v] and v != seed and change < least:
                best, least = v, change
        if best == NONE:
            return total
        _toggle(term, s, best)


@compiled
def _grown(term: _Term, seed: int, movable: Array) -> tuple[Array, float]:
    """Grow a set greedily from `seed`, and improve its best stage by `_descend`.

    Each step adds the node that raises the sum least. Return the final set and its sum.
    """
    s, added, count = _empty_set(term), np.empty(len(movable), np.int64), 0
    best, least, v = 0, np.inf, seed
    while v != NONE:
        _toggle(term, s, v)
        added[count], count, total = v, count + 1, _weigh(term, s)
        if total < least - PRESENT:
            best, least = count, total
        v = NONE
        for u in range(len(movable) if least > PRESENT and total < _HOPELESS else 0):
            if movable[u] and not s.inside[u] and (v == NONE or s.change[u] < s.change[v]):
                v = u
    for place in range(best, count):
        _toggle(term, s, added[place])
    return s.inside, _descend(term, s, seed, movable)


@compiled
def _by_minimum_cut(term: _Term, u: int, v: int, movable: Array) -> tuple[Array, float]:
    """Start `_descend` from v's side of a minimum u-v cut, and return the set and its sum.

    The maximum flow is found by shortest augmenting paths (Edmonds and Karp, 1972).
    """
    nodes = len(movable)
    room = np.zeros((nodes, nodes))  # residual capacity, child to parent: the flow runs from v to u
    for family in range(len(term.x)):
        for p in range(nodes):
            room[term.children[family], p] += term.x[family] * term.q[family, p]
    previous, queue, count = np.empty(nodes, np.int64), np.empty(nodes, np.int64), 0
    while True:
        for w in range(nodes):
            previous[w] = NONE
        previous[v], queue[0], head, count = v, v, 0, 1
        while head < count and previous[u] == NONE:
            for w in range(nodes):
                if previous[w] == NONE and room[queue[head], w] > PRESENT:
                    previous[w], queue[count], count = queue[head], w, count + 1
            head += 1
        if previous[u] == NONE:
            break
        w, flow = u, np.inf
        while w != v:
            w, flow = previous[w], min(flow, room[previous[w], w])
        w = u
        while w != v:
            room[previous[w], w] -= flow
            room[w, previous[w]] += flow
            w = previous[w]
    s = _empty_set(term)
    for place in range(count):
        _toggle(term, s, queue[place])
    return s.inside, _descend(term, s, v, movable)
