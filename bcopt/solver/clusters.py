"""Cluster cuts: in any set S of nodes, the first j in the order have under j parents in S.

The case j = 1 is due to Jaakkola and others (2010), and the rest to Cussens (2011).
"""

from collections.abc import Iterator

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.milp.program import FamilyColumns, Inequality
from bcopt.solver.support import PRESENT, VIOLATION, heaviest_pairs

_HIGHEST_J = 3  # larger ones are seldom violated
_LARGEST_CLUSTER = 64  # that is grown; a larger one's row is dense and weak
_HOPELESS = 1.5  # a cluster that has fallen so far behind its best seldom catches up


class Clusters:
    """Finds and writes the cluster cuts of one program."""

    def __init__(self, families: FamilyColumns) -> None:
        self._families, nodes = families, len(families.covered)
        self._sizes = np.bincount(families.children, minlength=nodes)
        self._holding = parent_sets.holding(families.sets, nodes)

    def row(self, members: Array, j: int) -> Inequality:
        """Write a cluster's row with few coefficients, since dense rows slow a solver most.

        A covered child's families add up to 1. So where most of them count, the row has 1 in
        their place, less the others.
        """
        columns, children, _, covered = self._families
        inside = np.zeros(len(covered), dtype=bool)
        inside[members] = True
        holders = np.concatenate([self._holding[u] for u in members.tolist()])
        counted = (np.bincount(holders, minlength=len(columns)) >= j) & inside.repeat(self._sizes)
        from_one = covered & (
            2 * np.bincount(children[counted], minlength=len(covered)) > self._sizes
        )
        written = np.flatnonzero(counted != from_one.repeat(self._sizes))
        signs = np.where(counted[written], 1.0, -1.0)
        return columns[written], signs, len(members) - j - from_one.sum()

    def violated(self, x: Array, nodes: Array, arcs: Array) -> Iterator[tuple[Array, int]]:
        """Grow clusters among `nodes`, and yield each, with its j, where it is most violated."""
        columns, children, sets, covered = self._families
        chosen = np.flatnonzero(x[columns] > PRESENT)
        chosen = chosen[np.isin(children[chosen], nodes)]
        holds = np.zeros((len(chosen), len(covered) + 1), dtype=np.float32)
        np.put_along_axis(holds, sets[chosen].astype(int), 1, axis=1)
        holds, weight = holds[:, nodes], x[columns[chosen]].astype(np.float32)
        child, seeds = np.searchsorted(nodes, children[chosen]), heaviest_pairs(arcs)
        for j in range(1, min(int(holds.sum(axis=1).max(initial=0)), _HIGHEST_J) + 1):
            useful = holds.sum(axis=1) >= j
            found = _grow(seeds.copy(), holds[useful], child[useful], weight[useful], j)
            yield from ((nodes[members > 0], j) for members in found)


def _grow(clusters: Array, holds: Array, child: Array, weight: Array, j: int) -> Array:
    """Add to each cluster, again and again, the node that raises its row the most."""
    owned = np.eye(holds.shape[1], dtype=np.float32)[child] * weight[:, None]
    held_by = np.ascontiguousarray(holds.T)
    best, most = np.zeros_like(clusters), np.full(len(clusters), VIOLATION)
    each, inside = np.arange(len(clusters)), clusters @ held_by
    for size in range(2, min(holds.shape[1], _LARGEST_CLUSTER) + 1):
        own_share = (inside >= j).astype(np.float32) @ owned
        excess = np.einsum("cv,cv->c", own_share, clusters) - (size - j)
        if size > j and (better := excess > most).any():
            best[better], most[better] = clusters[better], excess[better] + VIOLATION
        if (excess - most).max() < -_HOPELESS:
            break
        one_short = (clusters @ owned.T) * (inside == j - 1)
        added = np.where(clusters, -1, own_share + one_short @ holds).argmax(axis=1)
        clusters[each, added] = 1
        inside += held_by[added]
    return np.array(list({row.tobytes(): row for row in best[most > VIOLATION]}.values()))
