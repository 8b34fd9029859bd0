"""Shapes that keep inference cheap. Each has too many rows to write, so it states them lazily."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import networkx as nx

from bcopt.aliases import Name
from bcopt.arguments import whole_number
from bcopt.constraints.degrees import MaxParents
from bcopt.constraints.treewidth import obstructions
from bcopt.milp.view import View


@dataclass
class Polytree:
    """The arcs among the attributes form no cycle, even with their directions ignored.

        Σ A[u, v] within S ≤ |S| − 1,  for every set S of attributes

    The attributes need not be connected; `ArcCount("spanning")` adds that.

    References
    ----------
    S. Dasgupta, "Learning polytrees", UAI 1999.
    """

    def __call__(self, m: View) -> Iterator[Any]:
        def forest(point: Any) -> Iterator[Any]:
            for members in _crowded_sets(point.graph.subgraph(m.attributes)):
                yield m.arc_count(members, members) <= len(members) - 1

        m.lazy(forest, fractional=True, monotone=True)
        yield m.arc_count(m.attributes, m.attributes) <= len(m.attributes) - 1


def _crowded_sets(graph: nx.DiGraph) -> Iterator[list[Name]]:
    """Yield sets that may hold too many arcs: cycles, opposite arcs, and biconnected blocks.

    The cycles are those that each other edge closes in the heaviest spanning forest.
    """
    edges = nx.Graph()
    for u, v, value in graph.edges(data="value"):
        reverse = graph.edges[v, u]["value"] if graph.has_edge(v, u) else 0
        edges.add_edge(u, v, weight=value + reverse)
    tree = nx.maximum_spanning_tree(edges)
    yield from (nx.shortest_path(tree, u, v) for u, v in edges.edges if not tree.has_edge(u, v))
    yield from ([u, v] for u, v in edges.edges if graph.has_edge(u, v) and graph.has_edge(v, u))
    yield from (list(block) for block in nx.biconnected_components(edges) if len(block) > 2)


@dataclass
class MaxTreewidth:
    """The moral graph of the attributes has treewidth at most `k`.

    The moral graph joins each node to its parents, and parents of one child to each other. Exact
    inference takes time exponential in its treewidth. The class is left out, and adds at most 1
    where it is a root. Each candidate is tested exactly, and a smallest set of moral edges that
    is still too wide is then forbidden.

    Parameters
    ----------
    k : int

    References
    ----------
    P. Parviainen, H. S. Farahani and J. Lagergren, "Learning bounded tree-width Bayesian networks
    using integer linear programming", AISTATS 2014.
    """

    k: int

    def __call__(self, m: View) -> Iterator[Any]:
        k = whole_number("k", self.k)

        def treewidth(point: Any) -> Iterator[Any]:
            witnesses = _moral_edges(m, point.graph.subgraph(m.attributes))
            for edges in obstructions(list(witnesses), k, m.check_time):
                yield sum(witnesses[edge] for edge in edges) <= len(edges) - 1

        m.lazy(treewidth, monotone=True)
        yield from MaxParents(k, of=m.attributes)(m)  # a family is a clique of the moral graph


def _moral_edges(m: View, graph: nx.DiGraph) -> dict[tuple[int, int], Any]:
    """Give each moral edge an expression that is 1 here, and never 1 where the edge is absent."""
    place = {v: i for i, v in enumerate(m.attributes)}
    witnesses = {}
    for child in m.attributes:
        for u, v in combinations(sorted(graph.pred[child], key=place.__getitem__), 2):
            witnesses[place[u], place[v]] = m.arc[u, child] + m.arc[v, child] - 1
    for arc in graph.edges:
        u, v = sorted(arc, key=place.__getitem__)
        witnesses[place[u], place[v]] = m.arc[u, v] + m.arc[v, u]
    return dict(sorted(witnesses.items()))
