"""The built-in constraints on the whole graph's independences and shape.

All but `Exclude` are lazy. Each is followed by the algorithm that finds what it forbids.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, pairwise
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from bcopt.aliases import Arc, Array, Name
from bcopt.arguments import known_nodes, listed, whole_number
from bcopt.constraints import quick_tests
from bcopt.constraints.linear import MaxParents
from bcopt.milp.view import View

Edge: TypeAlias = tuple[int, int]
_Neighbours: TypeAlias = dict[int, int]  # a bit for each neighbour of each node

_STEP = 1e-6  # the length of an arc at 1, so that the shorter of two integer walks wins
_FROM_PARENT, _FROM_CHILD = "from a parent", "from a child"
_MOST_OBSTRUCTIONS = 5  # for one graph; each costs a test for every edge


@dataclass
class Independent:
    """Two nodes are d-separated given some others, so the graph says that they are independent.

    Each walk that would connect them is forbidden when a candidate has it.

    Parameters
    ----------
    u, v : name
    given : name or list of names

    References
    ----------
    R. Shachter, "Bayes-ball: the rational pastime", UAI 1998.
    """

    u: Name
    v: Name
    given: Collection[Name] = ()

    def __call__(self, m: View) -> Iterator[Any]:
        u, v, *given = known_nodes([self.u, self.v, *listed(self.given)], m.nodes)
        if u == v or u in given or v in given:
            raise ValueError("u and v must be two nodes, and neither can be given.")

        def d_separation(point: Any) -> Iterator[Any]:
            for arcs in _open_walks(point.graph, u, v, set(given)):
                yield sum(m.arc[arc] for arc in arcs) <= len(arcs) - 1

        ends, marks = (m.nodes.index(u), m.nodes.index(v)), np.array([w in given for w in m.nodes])

        def test(adjacency: Array) -> bool:
            return quick_tests.are_separated(adjacency, *ends, marks)

        m.lazy(d_separation, fractional=True, monotone=True, test=test)
        yield m.arc[u, v] + m.arc[v, u] == 0


def _open_walks(graph: nx.DiGraph, start: Name, end: Name, given: set[Name]) -> Iterator[list[Arc]]:
    """Yield the arcs of the most present open walk through each node."""
    moves = _moves(graph, given)
    moves.add_edge("start", (start, _FROM_CHILD), weight=0, arc=None)
    for arrival in (_FROM_PARENT, _FROM_CHILD):
        moves.add_edge((end, arrival), "end", weight=0, arc=None)
    # A walk that lacks a full arc in all cannot break its constraint.
    there = nx.single_source_dijkstra_path(moves, "start", cutoff=1)
    back = nx.single_source_dijkstra_path(moves.reverse(copy=False), "end", cutoff=1)
    for state in (state for state in there if state in back):
        walk = [*there[state][:-1], *reversed(back[state])]
        arcs = (moves.edges[move]["arc"] for move in pairwise(walk))
        yield list(dict.fromkeys(arc for arc in arcs if arc is not None))


def _moves(graph: nx.DiGraph, given: set[Name]) -> nx.DiGraph:
    """Return the steps of open walks, between pairs of a node and the side it was entered from.

    A walk is open if it turns round at given nodes, and passes any other except as a collider.
    A step is as long as its arc is absent.
    """
    moves = nx.DiGraph()
    for parent, child, value in graph.edges(data="value"):
        step = {"weight": max(1 - value, 0) + _STEP, "arc": (parent, child)}
        if parent not in given:
            for arrival in (_FROM_PARENT, _FROM_CHILD):
                moves.add_edge((parent, arrival), (child, _FROM_PARENT), **step)
        arrival = _FROM_PARENT if child in given else _FROM_CHILD
        moves.add_edge((child, arrival), (parent, _FROM_CHILD), **step)
    return moves


@dataclass
class Exclude:
    """The structure is not this graph, or not any graph that is Markov equivalent to it.

    Parameters
    ----------
    graph : networkx.DiGraph, or list of arcs
        Such as ``solution.graph``. It is acyclic. A node that it lacks has no arcs in it.
    equivalent : bool
        Whether to exclude every graph with the same skeleton and the same colliders whose parents
        are not adjacent. Those graphs assert the same independences (Verma and Pearl, 1990).
        A graph is not excluded if the data's interventions tell it apart.
    """

    graph: nx.DiGraph | Collection[Arc]
    equivalent: bool = False

    def __call__(self, m: View) -> Iterator[Any]:
        if not isinstance(self.graph, Iterable):
            raise TypeError("give a graph, such as solution.graph, or a list of arcs.")
        graph = nx.DiGraph(self.graph if isinstance(self.graph, nx.Graph) else list(self.graph))
        known_nodes(graph, m.nodes)
        if not nx.is_directed_acyclic_graph(graph):
            raise ValueError("the graph must be directed and acyclic.")
        labels: Iterable[int] = [] if m._data is None else m._data._counts.table.set_together
        together = dict(zip(m.nodes, labels, strict=False))
        turned = [(v, u) for u, v in graph.edges if together.get(u) == together.get(v)]
        same = [*graph.edges, *(turned if self.equivalent else [])]
        shared = sum(m.arc[arc] for arc in same)
        missing, extra = graph.size() - shared, m.arc_count(m.nodes, m.nodes) - shared
        yield missing + extra + (_collider_changes(m, graph) if self.equivalent else 0) >= 1


def _collider_changes(m: View, graph: nx.DiGraph) -> Any:
    """Count, or bound from above, the paths a - v - b with a and b apart that differ at v."""
    skeleton, changes = graph.to_undirected(), []
    for v in graph:
        for a, b in combinations(skeleton[v], 2):
            if skeleton.has_edge(a, b):
                continue
            if graph.has_edge(a, v) and graph.has_edge(b, v):
                changes.append(2 - m.arc[a, v] - m.arc[b, v])
            else:
                changes.append(m.arc[a, v] * m.arc[b, v])
    return sum(changes)


def _shaped_nodes(m: View) -> Sequence[Name]:
    """Return the nodes that a shape covers: the class too, unless the constraints make it a root.

    Only a lazy rule may ask, since by then all the constraints have been stated.
    """
    return m.nodes if m.allowed[:, -1].any() else m.attributes


@dataclass
class Polytree:
    """The arcs form no cycle, even with their directions ignored.

        Σ A[u, v] within S ≤ |S| − 1,  for every set S of nodes

    A class that must be a root is left out. The nodes need not be connected.

    References
    ----------
    S. Dasgupta, "Learning polytrees", UAI 1999.
    """

    def __call__(self, m: View) -> Iterator[Any]:
        nodes = cache(partial(_shaped_nodes, m))

        def forest(point: Any) -> Iterator[Any]:
            for members in _crowded_sets(point.graph.subgraph(nodes())):
                yield m.arc_count(members, members) <= len(members) - 1

        def test(adjacency: Array) -> bool:
            return quick_tests.is_forest(adjacency, len(nodes()))

        m.lazy(forest, fractional=True, monotone=True, test=test)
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
    """The moral graph has treewidth at most `k`.

    The moral graph joins each node to its parents, and parents of one child to each other. Exact
    inference takes time exponential in its treewidth. A class that must be a root is left out, and
    adds at most 1. Each candidate is tested exactly, and a smallest set of moral edges that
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
        k, nodes = whole_number("k", self.k), cache(partial(_shaped_nodes, m))

        def treewidth(point: Any) -> Iterator[Any]:
            witnesses = _moral_edges(m, point.graph.subgraph(nodes()))
            for edges in obstructions(list(witnesses), k, m.check_time):
                yield sum(witnesses[edge] for edge in edges) <= len(edges) - 1

        def test(adjacency: Array) -> bool:
            return quick_tests.has_low_width(adjacency, len(nodes()), k)

        m.lazy(treewidth, monotone=True, test=test)
        yield from MaxParents(k)(m)  # a family is a clique of the moral graph


def _moral_edges(m: View, graph: nx.DiGraph) -> dict[Edge, Any]:
    """Give each moral edge an expression that is 1 here, and never 1 where the edge is absent."""
    place = {v: i for i, v in enumerate(m.nodes)}
    witnesses = {}
    for child in sorted(graph, key=place.__getitem__):
        for u, v in combinations(sorted(graph.pred[child], key=place.__getitem__), 2):
            witnesses[place[u], place[v]] = m.arc[u, child] + m.arc[v, child] - 1
    for arc in graph.edges:
        u, v = sorted(arc, key=place.__getitem__)
        witnesses[place[u], place[v]] = m.arc[u, v] + m.arc[v, u]
    return dict(sorted(witnesses.items()))


def obstructions(
    edges: list[Edge], k: int, check_time: Callable[[], None] = lambda: None
) -> Iterator[list[Edge]]:
    """Yield some minimal sets of the edges whose treewidth is above k."""
    for _ in range(_MOST_OBSTRUCTIONS):
        if is_narrow(edges, k, check_time):
            return
        needed = list(edges)
        for edge in edges:
            rest = [other for other in needed if other != edge]
            if not is_narrow(rest, k, check_time):
                needed = rest
        yield needed
        edges = [edge for edge in edges if edge != needed[-1]]


def is_narrow(edges: list[Edge], k: int, check_time: Callable[[], None] = lambda: None) -> bool:
    """Say whether the treewidth is at most k (Arnborg, Corneil and Proskurowski, 1987).

    It is, if every connected set with at most k neighbours has a node whose removal leaves only
    such sets.
    """
    check_time()
    neighbours: _Neighbours = defaultdict(int)
    for u, v in edges:
        neighbours[u] |= 1 << v
        neighbours[v] |= 1 << u
    _eliminate_safe_nodes(neighbours, k)
    if neighbours and min(near.bit_count() for near in neighbours.values()) > k:
        return False

    @cache
    def splits(nodes: int) -> bool:
        """Whether `nodes` can be eliminated, each with at most k neighbours when it goes."""
        check_time()
        parts = list(_components(neighbours, nodes))
        if any(border.bit_count() > k for _, border in parts):
            return False
        return all(any(splits(part & ~(1 << v)) for v in _members(part)) for part, _ in parts)

    return splits(sum(1 << v for v in neighbours))


def _eliminate_safe_nodes(neighbours: _Neighbours, k: int) -> None:
    """Remove nodes of degree at most k whose neighbours, but for one, are already a clique."""
    waiting = set(neighbours)
    while waiting:
        v = waiting.pop()
        near = neighbours[v]
        if near.bit_count() > k:
            continue
        if not near or any(_is_clique(neighbours, near & ~(1 << u)) for u in _members(near)):
            del neighbours[v]
            for u in _members(near):
                neighbours[u] = (neighbours[u] | near) & ~(1 << u | 1 << v)
                waiting.add(u)


def _is_clique(neighbours: _Neighbours, nodes: int) -> bool:
    return all((neighbours[v] | 1 << v) & nodes == nodes for v in _members(nodes))


def _components(neighbours: _Neighbours, nodes: int) -> Iterator[tuple[int, int]]:
    """Yield each connected part of some nodes, with its neighbours outside them."""
    while nodes:
        part, reached, new = 0, 0, _lowest(nodes)
        while new:
            part |= new
            for v in _members(new):
                reached |= neighbours[v]
            new = reached & nodes & ~part
        yield part, reached & ~part
        nodes &= ~part


def _lowest(nodes: int) -> int:
    """Return the set that holds only the first of some nodes."""
    return nodes & -nodes


def _members(nodes: int) -> Iterator[int]:
    while nodes:
        lowest = _lowest(nodes)
        yield lowest.bit_length() - 1
        nodes ^= lowest
