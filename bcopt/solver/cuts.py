"""Rows that every acyclic graph satisfies, found where a solution violates them.

cycle:    Σ A[u, v] over the arcs of a cycle ≤ its length − 1
subset:   Σ A[u, v] within S ≤ Σ min(k, t) over t < |S|, with at most k parents
cluster:  Σ family[v, P] over v in S with j or more parents in S ≤ |S| − j
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import dijkstra

from bcopt.aliases import Array
from bcopt.milp.acyclicity import capacity
from bcopt.milp.program import Constraints, Inequality, Program
from bcopt.solver.clusters import Clusters
from bcopt.solver.support import VIOLATION, arc_lengths, heaviest_pairs, support
from bcopt.structure import strong_components

_TIED = 1e-6  # a reduced cost this near 0, in the solver's units
_MOST_CYCLES = 2_000  # that are traced in one round; past these, few are new
# Cuts in one round, for each node: more slow the relaxation and gain little. Those on parent sets
# are the denser.
_ARC_CUTS, _FAMILY_CUTS, _LEAST_CUTS = 3, 1, 10


def separate(program: Program, clusters: Clusters, x: Array) -> dict[str, Constraints]:
    """Return the deepest violated rows, by kind. A whole solution with a cycle always has one."""
    found: dict[bytes, tuple[float, str, Inequality]] = {}
    for nodes, arcs in cyclic_parts(program, x):
        for kind, (columns, values, limit) in _candidates(program, clusters, x, nodes, arcs):
            if (excess := x[columns] @ values - limit) > VIOLATION:
                depth = excess / max(len(columns), 1) ** 0.5  # an infeasible model's may have none
                found[np.sort(columns).tobytes()] = -depth, kind, (columns, values, limit)
    deepest = sorted(found.values(), key=lambda cut: cut[0])
    by_kind = defaultdict(list)
    per_node = _FAMILY_CUTS if len(program.families.columns) else _ARC_CUTS
    for _, kind, row in deepest[: per_node * len(program.arc) + _LEAST_CUTS]:
        by_kind[kind].append(row)
    return {kind: Constraints.at_most(rows) for kind, rows in by_kind.items()}


def tied_subsets(program: Program, x: Array, reduced_costs: Array) -> Constraints:
    """Return the violated rows of the sets within which a relaxation can rewire at no cost.

    Among many tied arcs, a cut against one cycle only moves the relaxation to the next. These
    sets are the ones that Edmonds's algorithm for branchings would contract.
    """
    n = len(program.max_parents)
    arc = program.arc[:n, :n]
    labels = strong_components((reduced_costs[arc] > -_TIED) & (program.upper[arc] > 0))
    sets = (np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 2))
    rows = (_subset_row(program, members) for members in sets)
    return Constraints.at_most([row for row in rows if x[row[0]].sum() > row[2] + VIOLATION])


def cyclic_parts(program: Program, x: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each set of nodes that cycles join, with the values of the arcs among them."""
    arcs = support(program, x)
    labels = strong_components(arcs)
    for label in np.flatnonzero(np.bincount(labels) > 1):
        nodes = np.flatnonzero(labels == label)
        yield nodes, arcs[np.ix_(nodes, nodes)]


def violated_cycles(arcs: Array) -> Iterator[list[int]]:
    """Yield the shortest cycle through each arc, where an arc is as long as it is absent."""
    lengths = arc_lengths(arcs)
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


def level_rows(program: Program, first_column: int) -> Constraints:
    """Return n · level[v] ≥ n · level[u] + 1 − n (1 − A[u, v]) for each open arc.

    These barely tighten a relaxation, but they leave no whole solution a cycle. With parent
    sets that pays, since each further integer round would start from nothing.
    """
    n, (u, v) = len(program.arc), np.nonzero(program.upper[program.arc] > 0)
    columns = np.column_stack([first_column + u, first_column + v, program.arc[u, v]])
    return Constraints.alike(columns, [n, -n, n], -np.inf, n - 1.0)


def _candidates(
    program: Program, clusters: Clusters, x: Array, nodes: Array, arcs: Array
) -> Iterator[tuple[str, Inequality]]:
    for cycle in violated_cycles(arcs):
        if program.families.covered[nodes[cycle]].all():
            yield "cluster", clusters.row(nodes[cycle], 1)
        else:
            yield _strongest_against(program, nodes[cycle])
    if len(program.families.columns):
        for members, j in clusters.violated(x, nodes, arcs):
            yield "cluster", clusters.row(members, j)
    else:
        for members in _violated_subsets(program, nodes, arcs):
            yield "subset", _subset_row(program, members)


def _strongest_against(program: Program, cycle: Array) -> tuple[str, Inequality]:
    if cycle.max() < len(program.max_parents) and program.max_parents[cycle].max() == 1:
        return "subset", _subset_row(program, cycle)
    return "cycle", (program.arc[cycle, np.roll(cycle, -1)], np.ones(len(cycle)), len(cycle) - 1)


def _subset_row(program: Program, members: Array) -> Inequality:
    limit = capacity(len(members), program.max_parents[members].max())
    return program.arc[np.ix_(members, members)].ravel(), np.ones(len(members) ** 2), limit


def _violated_subsets(program: Program, nodes: Array, arcs: Array) -> Iterator[Array]:
    """Grow sets of attributes greedily, and yield each where it is most violated."""
    attributes = nodes < len(program.max_parents)
    nodes, arcs = nodes[attributes], arcs[np.ix_(attributes, attributes)]
    limits, edges, sets = program.max_parents[nodes], arcs + arcs.T, heaviest_pairs(arcs)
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
