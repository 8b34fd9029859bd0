from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from enumeration import skeleton, treewidth
from random_models import check_every_way, max_treewidth, polytree

from bcopt import Formulation, solve
from bcopt.constraints import MaxTreewidth, Polytree
from bcopt.constraints.lazy import is_narrow, obstructions


@pytest.mark.parametrize("maker", [polytree, max_treewidth])
@pytest.mark.parametrize("nodes", ["abcd", ("a", "b", "c", "class")])
def test_the_optimum_is_that_of_enumeration(maker, nodes):
    check_every_way(len(nodes[-1]), [maker], nodes=nodes)


@pytest.mark.parametrize("seed", range(12))
def test_the_decision_is_that_of_trying_every_elimination(seed):
    graph = nx.gnp_random_graph(7, 0.25 + seed / 20, seed)
    width = treewidth(skeleton(graph))
    assert [is_narrow(list(graph.edges), k) for k in range(7)] == [width <= k for k in range(7)]


@pytest.mark.parametrize(
    ("graph", "width"),
    [
        (nx.petersen_graph(), 4),
        (nx.grid_2d_graph(4, 4), 4),
        (nx.hypercube_graph(3), 3),
        (nx.octahedral_graph(), 4),
        (nx.disjoint_union(nx.complete_bipartite_graph(3, 3), nx.cycle_graph(5)), 3),
    ],
)
def test_known_treewidths_that_no_simple_rule_settles(graph, width):
    edges = list(nx.convert_node_labels_to_integers(graph).edges)
    assert is_narrow(edges, width)
    assert not is_narrow(edges, width - 1)


def test_an_obstruction_is_too_wide_and_minimal():
    found = list(obstructions(list(nx.wheel_graph(6).edges), 2))
    assert found
    for edges in (frozenset(map(frozenset, each)) for each in found):
        assert treewidth(edges) == 3
        assert all(treewidth(edges - {edge}) == 2 for edge in edges)


def test_the_heaviest_polytree_on_symmetric_weights_is_kruskals_tree():
    weights = np.random.default_rng(0).random((12, 12))
    weights = np.triu(weights, 1) + np.triu(weights, 1).T
    solution = solve(Formulation(lambda m: m.arc_sum(weights), [Polytree()]), range(12))
    tree = nx.maximum_spanning_tree(nx.from_numpy_array(weights))
    assert solution.objective == pytest.approx(tree.size("weight"))


def test_marriages_count_towards_the_treewidth():
    """Each pair of four parents has a child, so only the moral graph holds a clique of four."""
    arcs = [(u, pair) for pair in map("".join, combinations("abcd", 2)) for u in pair]

    def wanted(m):
        return 2 * sum(m.arc[arc] for arc in arcs) - m.arc_count(m.nodes, m.nodes)

    nodes = list(nx.DiGraph(arcs))
    found = [solve(Formulation(wanted, [MaxTreewidth(k)]), nodes).objective for k in (2, 3)]
    assert found == [11, 12]
