"""Finding the rows of the powers and of reachability that a solution breaks."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, dijkstra, maximum_flow

from bcopt import structure
from bcopt.aliases import Array
from bcopt.milp.paths import ANY_LENGTH, Paths
from bcopt.milp.program import Inequality
from bcopt.solver.support import VIOLATION, arc_lengths

_FLOW_UNITS = 100_000  # SciPy's maximum flow takes whole capacities
_MOST_FLOWS = 200  # in one round


def true_values(paths: Paths, arcs: Array) -> Array:
    """Return what each variable in `paths.read` is in an acyclic graph."""
    by_length = {k for k, _, _ in paths.read}
    matrices = {ANY_LENGTH: structure.reach(arcs)} if ANY_LENGTH in by_length else {}
    power = step = arcs.astype(np.float32)
    for k in range(2, max(by_length) + 1):
        power = np.minimum(power @ step, 1)
        if k in by_length:
            matrices[k] = power > 0
    return np.array([matrices[k][u, v] for k, u, v in paths.read], dtype=float)


def raise_what_is_too_low(paths: Paths, arcs: Array, x: Array) -> None:
    """Write the rows along each path that is more present than its variable says."""
    by_source = defaultdict(list)
    for (k, u, v), column in paths.read.items():
        if x[column] < 1 - VIOLATION:
            by_source[u].append((k, v, x[column]))
    lengths = arc_lengths(arcs)
    for u, wanted in by_source.items():
        distance, previous = dijkstra(lengths, indices=u, return_predecessors=True, limit=1)
        walks = _shortest_walks(arcs, u, max(k for k, _, _ in wanted))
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


def lower_what_is_invented(paths: Paths, arcs: Array, x: Array, with_cuts: bool) -> None:
    """Write the rows that hold down each variable that a whole, acyclic graph does not bear out.

    For R that takes up to n² rows for each node, so `with_cuts` leaves it to `reach_cuts`.
    """
    for ((k, u, v), column), true in zip(paths.read.items(), true_values(paths, arcs), strict=True):
        if x[column] > true + VIOLATION and not (with_cuts and k == ANY_LENGTH):
            paths.bound_above(k, u, v, arcs)


def reach_cuts(paths: Paths, arc: Array, arcs: Array, x: Array) -> Iterator[Inequality]:
    """Yield R[u, v] ≤ Σ A[a, b] over the arcs that enter a set which holds v and not u.

    The same holds for any power. The set is that of a minimum cut, as near to v as possible.
    """
    backwards = structure.sparse_graph(np.rint(arcs.T * _FLOW_UNITS)).astype(np.int32)
    by_pair = defaultdict(list)
    for (_, u, v), column in paths.read.items():
        by_pair[u, v].append(column)
    certain = structure.reach(arcs > 1 - VIOLATION)
    claims = {pair: x[columns].max() for pair, columns in by_pair.items() if not certain[pair]}
    for u, v in sorted(claims, key=lambda pair: -claims[pair])[:_MOST_FLOWS]:
        if claims[u, v] <= VIOLATION:
            return
        flow = maximum_flow(backwards, v, u)
        if claims[u, v] > flow.flow_value / _FLOW_UNITS + VIOLATION:
            near = np.zeros(len(arc), dtype=bool)
            near[breadth_first_order((backwards - flow.flow) > 0, v, return_predecessors=False)] = (
                True
            )
            entering = arc[np.ix_(~near, near)].ravel()
            for column in by_pair[u, v]:
                if x[column] > x[entering].sum() + VIOLATION / 2:
                    yield np.append(entering, column), np.append(-np.ones(len(entering)), 1), 0.0


def _shortest_walks(arcs: Array, source: int, longest: int) -> dict[int, tuple[Array, Array]]:
    """For each length, return the shortest walk's distance to each node, and its last but one."""
    walks: dict[int, tuple[Array, Array]] = {}
    if longest:
        lengths = np.where(arcs > 0, 1 - arcs, np.inf)
        walks[1] = lengths[source].copy(), np.full(len(arcs), source)
        lengths[source] = np.inf  # no row follows a walk through its own start
        for k in range(2, longest + 1):
            extended = walks[k - 1][0][:, None] + lengths
            walks[k] = extended.min(axis=0), extended.argmin(axis=0)
    return walks
