"""The encodings of acyclicity, and valid inequalities that strengthen any of them."""

from itertools import combinations
from math import comb
from typing import Any

import numpy as np

from bcopt import limits, parent_sets
from bcopt.aliases import Array
from bcopt.arguments import unknown_name
from bcopt.milp.builder import Builder
from bcopt.milp.columns import IndexedColumns
from bcopt.milp.facts import Facts
from bcopt.milp.program import ZERO, Constraints

NAMES = ("auto", "powers", "order", "cuts", "prefer_powers")


def check(encoding: Any, nodes: int) -> None:
    """Refuse an encoding that a solve cannot use, before any work is done."""
    if not callable(encoding) and encoding not in NAMES:
        raise unknown_name(encoding, NAMES, "acyclicity")
    if encoding == "order":
        what = f"constraints for acyclicity='order' on {nodes} nodes"
        remedy = "Fit with acyclicity='auto', 'cuts' or 'powers', which give the same optimum."
        limits.check(_order_constraints(nodes), limits.CONSTRAINTS, what, remedy)


def written_out(encoding: Any, nodes: int) -> Any:
    """Return the encoding of a complete model, which can leave no constraint to the solve."""
    if callable(encoding) or encoding not in NAMES:
        return encoding
    power_constraints = nodes**2 * (nodes - 1) ** 2
    by_powers = encoding == "powers" or (
        encoding == "auto" and power_constraints <= limits.CONSTRAINTS
    )
    limits.check(
        power_constraints if by_powers else _order_constraints(nodes),
        limits.CONSTRAINTS,
        f"constraints for a complete model on {nodes - 1} attributes",
        "Use fewer attributes or acyclicity='auto', or call fit, which adds constraints as needed.",
    )
    return "powers" if by_powers else "order"


def _order_constraints(nodes: int) -> int:
    return comb(nodes, 3) + nodes**2


def order(builder: Builder, block: Any) -> Constraints:
    """Return the linear ordering formulation (Grötschel, Jünger and Reinelt, 1984).

    For u < v < w, with B[u, v] = 1 if u comes before v:

        A[u, v] ≤ B[u, v],   A[v, u] ≤ 1 − B[u, v],   0 ≤ B[u, v] + B[v, w] − B[u, w] ≤ 1
    """
    arc, nodes = builder.arc, len(builder.nodes)
    columns = IndexedColumns(builder.register, block, "before", True, builder.complete)
    before = np.full(arc.shape, ZERO)
    for pair in combinations(range(nodes), 2):
        before[pair] = columns.column(pair)
    forward, backward = np.triu(arc) != ZERO, np.triu(arc.T) != ZERO
    blocks = [
        Constraints.alike(np.column_stack([arc[forward], before[forward]]), [1, -1], -np.inf, 0),
        Constraints.alike(np.column_stack([arc.T[backward], before[backward]]), [1, 1], -np.inf, 1),
    ]
    if nodes > 2:
        u, v, w = parent_sets.choices(nodes, 3).T
        triangles = np.column_stack([before[u, v], before[v, w], before[u, w]])
        blocks.append(Constraints.alike(triangles, [1, 1, -1], 0, 1))
    return Constraints.stack(blocks)


def capacity(size: Any, max_parents: Any) -> Any:
    """Return the most arcs in a DAG on `size` nodes: Σ min(max_parents, t) over t < size."""
    k = np.minimum(max_parents, size - 1)
    return k * size - k * (k + 1) // 2


def subsets(builder: Builder, block: Any, facts: Facts) -> Constraints:
    """Return the subset inequalities of the components that Kruskal's algorithm forms.

        Σ A[u, v] over u and v in S ≤ capacity(|S|, k),    with at most k parents a node

    The algorithm runs on the attributes, weighted by the arcs' objective coefficients. With k = 1
    and symmetric weights, these are the subtour elimination constraints that make the LP's bound
    equal to the maximum spanning forest. Each set's sum has a variable, defined from those of the
    two sets that it merges, so there are only about n² coefficients in all.

    With k > 1 it also returns A[u, v] + A[v, u] ≤ 1, for the pairs in which both arcs gain.
    """
    n = builder.attributes
    arc, allowed, limit = builder.arc[:n, :n], facts.allowed[:n, :n], facts.max_parents[:n]
    weights = np.where(allowed, builder.gains[:n, :n], -np.inf)
    both_gain = np.triu((weights > 0) & (weights.T > 0)) & (limit.max() > 1)
    pairs = Constraints.alike(
        np.column_stack([arc[both_gain], arc.T[both_gain]]), [1, 1], -np.inf, 1
    )
    if limit.max() >= n - 1 or not weights[allowed].any():
        return pairs

    totals = IndexedColumns(builder.register, block, "within", False, builder.complete)
    label = np.arange(n)  # of the set that each attribute is in
    total = np.full(n, ZERO)  # by label, the column that counts the arcs within the set
    constraints = []
    for number, (a, b) in enumerate(_spanning_edges(np.maximum(weights, weights.T))):
        left, right = np.flatnonzero(label == label[a]), np.flatnonzero(label == label[b])
        most = capacity(len(left) + len(right), max(limit[left].max(), limit[right].max()))
        within = totals.column(number, upper=float(most))
        between = arc[left[:, None], right].ravel(), arc[right[:, None], left].ravel()
        columns = np.concatenate([*between, [total[label[a]], total[label[b]], within]])
        constraints.append((columns, np.append(np.ones(len(columns) - 1), -1), 0.0))
        total[label[a]], label[right] = within, label[a]
    sums = Constraints.at_most(constraints)
    return Constraints.stack([pairs, sums._replace(lower=sums.upper)])


def _spanning_edges(weights: Array) -> list[tuple[int, int]]:
    """Return the edges of a heaviest spanning forest, heaviest first, by Prim's algorithm."""
    # For each node, its heaviest edge into the forest so far, and that edge's other end.
    best, source = np.full(len(weights), -np.inf), np.zeros(len(weights), dtype=int)
    outside, edges = np.ones(len(weights), dtype=bool), []
    while outside.any():
        left = np.flatnonzero(outside)
        v = int(left[best[left].argmax()])
        if best[v] > -np.inf:
            edges.append((-best[v], int(source[v]), v))
        outside[v] = False
        source[weights[v] > best] = v
        np.maximum(best, weights[v], out=best)
    return [(u, v) for _, u, v in sorted(edges)]
