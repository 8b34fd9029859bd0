"""Limits on the length of paths, and their formulations by layers.

A graph has no path of more than k arcs exactly when its nodes fall into the layers 0 to k, with
every arc leading to a later layer. The recheck tests the limit on the graph itself, so the layer
variables are only needed by the solver.
"""

from typing import Any

import numpy as np

from bcopt import limits, parent_sets
from bcopt.aliases import Array
from bcopt.milp.builder import Builder
from bcopt.milp.columns import IndexedColumns
from bcopt.milp.facts import Facts
from bcopt.milp.paths import ANY_LENGTH
from bcopt.milp.program import ZERO, Constraints, DepthLimit, Program
from bcopt.parent_sets import NONE


def read_from_the_powers(builder: Builder, facts: Facts) -> list[DepthLimit]:
    """Detect a limit on depth that is stated as a power being 0 for all pairs.

    The pairs are those of all the nodes, or of all the attributes. At most one limit is returned.
    """
    nodes, is_zero = len(builder.nodes), dict[int, Array]()
    for (k, u, v), column in builder.paths.read.items():
        if k != ANY_LENGTH and facts.upper[column] == 0:
            is_zero.setdefault(k, np.eye(nodes, dtype=bool))[u, v] = True
    return [
        DepthLimit(np.arange(nodes) < size, k - 1)
        for size in (nodes, builder.attributes)
        for k in sorted(is_zero)
        if is_zero[k][:size, :size].all()
    ][:1]


def layers(builder: Builder, block: Any, facts: Facts, limit: DepthLimit) -> Constraints:
    """Return a limit on depth as constraints on the arcs.

    With D[d, v] = 1 where a path of d arcs ends at v:

        D[0, v] = 1,   D[d + 1, v] ≥ D[d, u] + A[u, v] − 1,   D[k + 1, v] = 0
    """
    u, v = np.nonzero(facts.allowed & limit.among & limit.among[:, None])
    remedy = "Lower k, the limit on depth, or use fewer attributes."
    limits.check((limit.k + 1) * len(u), limits.CONSTRAINTS, "constraints", remedy)
    columns = IndexedColumns(builder.register, block, "deep", False, builder.complete)
    deep = np.full((limit.k + 2, len(limit.among)), ZERO)
    for d, w in np.argwhere(np.tile(limit.among, (limit.k, 1))).tolist():
        deep[d + 1, w] = columns.column((d + 1, w))
    entries = (
        np.column_stack([deep[d, u], builder.arc[u, v], deep[d + 1, v]]) for d in range(limit.k + 1)
    )
    return Constraints.stack(
        [Constraints.alike(each, [1, 1, -1], -np.inf, min(d, 1)) for d, each in enumerate(entries)]
    )


def families_by_layer(program: Program, limit: DepthLimit, first_column: int) -> Constraints:
    """Return a stronger, extended formulation that disaggregates each family variable by layer.

    C[l, v, S] is 1 if v takes the parents S and lies in layer l or earlier, so C[k, v, S] is the
    family variable. If S has a node of `limit.among`, then C[0, v, S] = 0. Otherwise v lies in
    layer 0, and C is the family variable for every l. With B[l, v] = 1 if v lies in layer l or
    earlier:

        C[l, v, S] ≤ C[l + 1, v, S]
        B[l, v] = Σ_S C[l, v, S]
        Σ_{S ∋ u} C[l, v, S] ≤ B[l − 1, u]

    The new columns are numbered from `first_column`. Every node of `limit.among` must be listed.
    """
    k, among, (columns, children, sets, _) = limit.k, limit.among, program.families
    rows = np.flatnonzero(among[children] & (program.upper[columns] > 0))
    columns, children, sets, nodes = columns[rows], children[rows], sets[rows], len(among)
    is_root = parent_sets.count_among(sets, among) == 0
    inner = np.flatnonzero(~is_root)
    by_then = first_column + np.arange(k * nodes).reshape(k, nodes)
    split = np.tile(np.where(is_root, columns, ZERO), (k + 1, 1))
    split[1:k, inner] = (
        first_column + k * nodes + np.arange((k - 1) * len(inner)).reshape(k - 1, len(inner))
    )
    split[k] = columns

    rising = np.column_stack([split[1:k, inner].ravel(), split[2:, inner].ravel()])
    sums, waits = [], []
    for v in np.flatnonzero(among).tolist():
        own = children == v
        for layer in range(k):
            sums.append(_at_most(split[layer, own], by_then[layer, v]))
            for u in (u for u in np.unique(sets[own]).tolist() if u != NONE and among[u]):
                waits.append(
                    _at_most(split[layer + 1, own & (sets == u).any(axis=1)], by_then[layer, u])
                )
    equal = Constraints.at_most(sums)
    blocks = [Constraints.alike(rising, [1, -1], -np.inf, 0), equal._replace(lower=equal.upper)]
    return Constraints.stack([*blocks, Constraints.at_most(waits)])


def _at_most(terms: Array, limit: int) -> tuple[Array, Array, float]:
    return np.append(terms, limit), np.append(np.ones(len(terms)), -1), 0.0
