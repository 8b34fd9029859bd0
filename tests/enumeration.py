"""Every acyclic graph on a few nodes, as arrays that a component can be evaluated on."""

from functools import cache, cached_property
from itertools import combinations, permutations, product

import networkx as nx
import numpy as np


class Lookup:
    def __init__(self, function):
        self.function = function

    def __getitem__(self, key):
        values = self.function(*key) if isinstance(key, tuple) else self.function(key)
        return values.astype(float)


class AllGraphs:
    """Stands in for the view `m`. Each variable is an array of its value in every graph."""

    _data = None

    def __init__(self, nodes):
        self.nodes, self.arcs = nodes, list(permutations(nodes, 2))
        self.target = "class" if "class" in nodes else None
        self.attributes = tuple(v for v in nodes if v != "class")
        n, at = len(nodes), nodes.index
        tails, heads = np.triu_indices(n, 1)
        choices = np.array(list(product(range(3), repeat=len(tails))))
        adjacency = np.zeros((len(choices), n, n), dtype=int)
        adjacency[:, tails, heads], adjacency[:, heads, tails] = choices == 1, choices == 2
        self.adjacency = a = adjacency[~np.linalg.matrix_power(adjacency, n).any(axis=(1, 2))]
        walks = [np.linalg.matrix_power(a, k) for k in range(n + 1)]
        paths = sum(walks[1:])

        self.arc = Lookup(lambda u, v: a[:, at(u), at(v)])
        self.power = Lookup(lambda k, u, v: walks[k][:, at(u), at(v)] > 0)
        self.reach = Lookup(lambda u, v: paths[:, at(u), at(v)] > 0)
        self.used = Lookup(lambda v: (a[:, at(v)] + a[:, :, at(v)]).any(axis=1))
        self.family = Lookup(lambda v, s: (a[:, :, at(v)] == [u in s for u in nodes]).all(axis=1))

    def __len__(self):
        return len(self.adjacency)

    def arc_count(self, tails, heads):
        return sum(self.arc[u, v] for u in tails for v in heads)

    def arc_sum(self, weights):
        return (self.adjacency * weights).sum(axis=(1, 2))

    def parent_sets(self, child):
        others = [u for u in self.nodes if u != child]
        return [s for size in range(len(self.nodes)) for s in combinations(others, size)]

    def family_sum(self, child, sets, values):
        return sum(x * self.family[child, s] for s, x in zip(sets, values, strict=True))

    @cached_property
    def graphs(self):
        graphs = [nx.empty_graph(self.nodes, nx.DiGraph) for _ in range(len(self))]
        for i, u, v in np.argwhere(self.adjacency).tolist():
            graphs[i].add_edge(self.nodes[u], self.nodes[v])
        return graphs

    def where(self, holds):
        """Mark the graphs that a function of a networkx graph accepts."""
        return np.array([bool(holds(graph)) for graph in self.graphs])

    def arcs_of(self, number):
        return [(self.nodes[u], self.nodes[v]) for u, v in np.argwhere(self.adjacency[number])]

    def index(self, arcs):
        """Return the number of the graph with these arcs. There is none if they have a cycle."""
        wanted = [[(u, v) in arcs for v in self.nodes] for u in self.nodes]
        (found,) = np.flatnonzero((self.adjacency == wanted).all(axis=(1, 2)))
        return found

    def numbered(self, identity):
        """Give the same number to the graphs for which a function gives the same answer."""
        numbers = {}
        return np.array([numbers.setdefault(identity(g), len(numbers)) for g in self.graphs])

    @cached_property
    def markov_classes(self):
        return self.numbered(markov_class)

    @cached_property
    def skeletons(self):
        return self.numbered(skeleton)

    @cached_property
    def polytrees(self):
        return self.where(lambda g: nx.is_forest(g))

    @cached_property
    def treewidths(self):
        moral = (nx.moral_graph(g) for g in self.graphs)
        return np.array([treewidth(skeleton(graph)) for graph in moral])


@cache
def all_graphs(nodes=("a", "b", "c", "class")):
    return AllGraphs(tuple(nodes))


def skeleton(graph):
    return frozenset(map(frozenset, graph.edges))


def markov_class(graph):
    colliders = frozenset((frozenset((a, b)), v) for a, v, b in nx.dag.v_structures(graph))
    return skeleton(graph), colliders


@cache
def treewidth(edges):
    """Eliminate the nodes in every order. `edges` is a frozenset of frozensets."""
    widths = []
    for v in set().union(*edges):
        near = {u for edge in edges if v in edge for u in edge} - {v}
        rest = {edge for edge in edges if v not in edge}
        filled = rest | set(map(frozenset, combinations(near, 2)))
        widths.append(max(len(near), treewidth(frozenset(filled))))
    return min(widths, default=0)
