"""Questions about a directed graph, asked of its Boolean adjacency matrix."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from bcopt.aliases import Array


def reach(adjacency: Array) -> Array:
    """Return A + A² + … + Aⁿ as Booleans. Each squaring doubles the powers that it covers."""
    covered = adjacency
    while ((wider := covered | _product(covered, covered)) != covered).any():
        covered = wider
    return covered


def strong_components(adjacency: Array) -> Array:
    """Label the nodes so that two share a label exactly when a cycle passes through both."""
    return connected_components(sparse_graph(adjacency), connection="strong")[1]


def is_acyclic(adjacency: Array) -> bool:
    return bool(strong_components(adjacency).max() + 1 == len(adjacency))


def sparse_graph(weights: Array) -> csr_array:
    """Return a square matrix as SciPy's graph routines take it, faster than they convert it."""
    tails, heads = np.nonzero(weights)
    starts = np.searchsorted(tails, np.arange(len(weights) + 1)).astype(np.int32)
    entries = weights[tails, heads].astype(float), heads.astype(np.int32), starts
    return csr_array(entries, weights.shape)


def markov_blanket(adjacency: Array, node: int) -> Array:
    """Return the node's parents, its children and their other parents.

    Given these, every other node is d-separated from it.
    """
    children = adjacency[node]
    blanket = adjacency[:, node] | children | adjacency[:, children].any(axis=1)
    blanket[node] = False
    return np.flatnonzero(blanket)


def covered_arcs(adjacency: Array) -> Array:
    """Mark the arcs whose ends share all other parents. Reversing one gives an equivalent graph."""
    tails, heads = np.nonzero(adjacency)
    covered = np.zeros_like(adjacency)
    covered[tails, heads] = (adjacency[:, tails] != adjacency[:, heads]).sum(axis=0) == 1
    return covered


def are_equivalent(first: Array, second: Array) -> bool:
    """Whether two acyclic graphs have the same edges, and the same unshielded colliders."""
    edges = first | first.T
    if (edges != second | second.T).any():
        return False
    apart = ~edges & ~np.eye(len(edges), dtype=bool)
    # Such a collider's arcs are those from a node that is apart from another parent of their head.
    colliding = [adjacency & _product(apart, adjacency) for adjacency in (first, second)]
    return bool((colliding[0] == colliding[1]).all())


def class_families(adjacency: Array) -> list[tuple[int, tuple[int, ...]]]:
    """List the families that hold the class, which is last: its children's, and its own."""
    children = np.append(adjacency[-1, :-1], adjacency[:, -1].any())
    return [
        (v, tuple(np.flatnonzero(adjacency[:, v]).tolist()))
        for v in np.flatnonzero(children).tolist()
    ]


def _product(left: Array, right: Array) -> Array:
    return left.astype(np.float32) @ right.astype(np.float32) > 0
