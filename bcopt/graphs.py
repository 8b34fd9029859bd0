"""Directed graphs: reading a user's structure, and questions asked of an adjacency matrix."""

from collections.abc import Iterable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from bcopt.aliases import Array

_ENDS = (("from", "to"), ("source", "target"), ("parent", "child"), ("tail", "head"))


def graph_of(structure: Any, undirected: bool = False) -> nx.DiGraph:
    """Return a structure as a plain DiGraph. Everything that takes a structure reads it so.

    Parameters
    ----------
    structure
        A fitted estimator or network, a Solution, a graph of networkx or pgmpy, a list or frame of
        arcs, or an adjacency frame with the parents down the side.
    undirected : bool
        Whether to accept an undirected graph. Each edge then becomes an arc in both directions.

    Returns
    -------
    networkx.DiGraph
        With the attributes of a given graph. One that is made from arcs lacks the isolated nodes,
        and is marked by the attribute ``arcs_only``.

    Raises
    ------
    TypeError, ValueError
        If the structure is of none of these kinds.
    """
    if isinstance(structure, pd.DataFrame):
        return _from_frame(structure)
    if not isinstance(structure, nx.Graph):  # an estimator, a network or a solution
        structure = getattr(structure, "graph_", getattr(structure, "graph", structure))
    if isinstance(structure, nx.Graph):
        if not (structure.is_directed() or undirected):
            raise TypeError("A structure needs directions. Give a DiGraph or a list of arcs.")
        graph = nx.DiGraph()
        graph.graph.update(structure.graph)
        graph.add_nodes_from(structure.nodes(data=True))
        graph.add_edges_from(structure.edges(data=True))
        if not structure.is_directed():
            graph.add_edges_from((v, u) for u, v in structure.edges())
        return graph
    if isinstance(structure, Iterable) and not isinstance(structure, str | Mapping):
        arcs = [tuple(arc) if isinstance(arc, list | np.ndarray) else arc for arc in structure]
        if all(isinstance(arc, tuple) and len(arc) == 2 for arc in arcs):
            return nx.DiGraph(arcs, arcs_only=True)
    raise TypeError(
        "A structure is a fitted estimator, one of its networks_, one of an ensemble's "
        "estimators_, "
        "a Solution, a graph of networkx or pgmpy, a frame of arcs, an adjacency frame or a list "
        "of "
        f"arcs; this {type(structure).__name__} has no graph_."
    )


def _from_frame(frame: pd.DataFrame) -> nx.DiGraph:
    """Read a row for each arc, or else an adjacency matrix with the parents down the side."""
    headers = {str(name).casefold(): name for name in frame.columns}
    has_nodes_down_the_side = set(frame.index) == set(frame.columns)
    ends = next(([headers[x] for x in pair] for pair in _ENDS if headers.keys() >= set(pair)), None)
    is_square = frame.shape[0] == frame.shape[1] and all(x.kind in "biuf" for x in frame.dtypes)
    # Two arcs among nodes 0, 1 and 2, with no names, are square too, but hold a 2.
    is_named = has_nodes_down_the_side and list(frame.columns) != [0, 1]
    is_matrix = is_square and (is_named or len(frame) != 2 or frame.max(axis=None) <= 1)
    if is_matrix and (
        has_nodes_down_the_side or (frame.index.equals(pd.RangeIndex(len(frame))) and not ends)
    ):
        parents, children = frame.index if has_nodes_down_the_side else frame.columns, frame.columns
        graph = nx.empty_graph(children.tolist(), nx.DiGraph)
        tails, heads = np.nonzero(frame.fillna(0).to_numpy(dtype=float))
        graph.add_edges_from(zip(parents[tails].tolist(), children[heads].tolist(), strict=True))
        return graph
    if (not ends and frame.shape[1] != 2) or (arcs := frame[ends or frame.columns]).isna().any(
        axis=None
    ):
        raise ValueError(
            'A frame of arcs has two full columns, or two named "from" and "to". An adjacency '
            "frame "
            f"has the same nodes as its index and its columns. This has the columns {list(frame)}."
        )
    return graph_of(zip(*(cells.tolist() for _, cells in arcs.items()), strict=True))


def reach(adjacency: Array) -> Array:
    """Return A + A² + … + Aⁿ as Booleans. Each squaring doubles the powers that it covers."""
    reached = adjacency
    while ((wider := reached | product(reached, reached)) != reached).any():
        reached = wider
    return reached


def has_path_longer_than(adjacency: Array, k: int) -> bool:
    ends: Any = np.ones(len(adjacency), dtype=bool)  # of the paths of each length in turn
    for _ in range(k + 1):
        ends = adjacency[ends].any(axis=0)
    return bool(ends.any())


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
    colliding = [adjacency & product(apart, adjacency) for adjacency in (first, second)]
    return bool((colliding[0] == colliding[1]).all())


def class_families(adjacency: Array) -> list[tuple[int, tuple[int, ...]]]:
    """List the families that hold the class, which is last: its children's, and its own."""
    children = np.append(adjacency[-1, :-1], adjacency[:, -1].any())
    return [
        (v, tuple(np.flatnonzero(adjacency[:, v]).tolist()))
        for v in np.flatnonzero(children).tolist()
    ]


def product(left: Array, right: Array) -> Array:
    """Multiply two Boolean matrices."""
    return left.astype(np.float32) @ right.astype(np.float32) > 0
