from collections import defaultdict
from itertools import combinations, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from bcopt import BayesNetClassifier, graph_of, load_table
from bcopt.study import cpdag, hamming_distance

PAIRS = list(combinations(range(4), 2))


def every_dag():
    for choice in product(*(((), ((u, v),), ((v, u),)) for u, v in PAIRS)):
        graph = nx.DiGraph([arc for arcs in choice for arc in arcs])
        graph.add_nodes_from(range(4))
        if nx.is_directed_acyclic_graph(graph):
            yield graph


def differing_pairs(one, other):
    return sum(any((x in one) != (x in other) for x in [(u, v), (v, u)]) for u, v in PAIRS)


def skeleton(arcs):
    return frozenset(map(frozenset, arcs))


def enumerated_classes(interventions):
    """By Hauser and Bühlmann's Theorem 10: the same skeleton and v-structures, and the same
    skeleton after each experiment has cut the arcs into its targets.
    """
    classes = defaultdict(list)
    for graph in every_dag():
        colliders = frozenset((frozenset((a, b)), v) for a, v, b in nx.dag.v_structures(graph))
        cut = (skeleton(x for x in graph.edges if x[1] not in y) for y in interventions or ())
        classes[skeleton(graph.edges), colliders, *cut].append(graph)
    return list(classes.values())


@pytest.mark.parametrize(
    ("interventions", "count"),
    [
        (None, 185),
        ([[], [0, 1, 2, 3]], 185),
        ([[0]], None),
        ([[0, 1]], None),
        ([[1, 2, 3]], None),
        ([[0], [1]], None),
        ([[0, 1], [0, 1, 2]], None),
        ([[0, 1], [1, 2]], 543),
    ],
)
def test_against_the_enumerated_classes_of_four_nodes(interventions, count):
    classes = enumerated_classes(interventions)
    assert len(classes) == count if count else 185 < len(classes) < 543
    with_union = [
        (graph, {arc for member in members for arc in member.edges})
        for members in classes
        for graph in members
    ]
    partners = np.random.default_rng(0).permutation(len(with_union))
    for (graph, union), partner in zip(with_union, partners, strict=True):
        assert set(cpdag(graph, interventions).edges) == union
        other, other_union = with_union[partner]
        assert hamming_distance(graph, other) == differing_pairs(graph.edges, other.edges)
        distance = hamming_distance(graph, other, equivalence=True, interventions=interventions)
        assert distance == differing_pairs(union, other_union)


@pytest.mark.parametrize("seed", range(20))
def test_on_eight_nodes_against_the_closure_under_covered_reversals(seed):
    """Reversing covered arcs that no experiment tells apart reaches every equivalent graph."""
    rng = np.random.default_rng(seed)
    arcs = frozenset(x for x in combinations(rng.permutation(8).tolist(), 2) if rng.random() < 0.4)
    nodes = sorted({v for arc in arcs for v in arc})
    interventions = [rng.choice(nodes, 2).tolist() for _ in range(seed % 3)]
    members = [arcs]
    for member in members:
        for u, v in member:
            parents = [{a for a, b in member if b == x} for x in (u, v)]
            if parents[0] | {u} == parents[1] and all((u in x) == (v in x) for x in interventions):
                turned = member - {(u, v)} | {(v, u)}
                members += [turned] * (turned not in members)
    assert set(cpdag(arcs, interventions).edges) == frozenset().union(*members)


def test_an_essential_graph_keeps_nodes_and_class_and_leaves_its_source_alone():
    graph = nx.DiGraph([("y", (1, 2), {"strength": 3})], target="y")
    graph.add_node("alone")
    essential = cpdag(graph)
    assert list(essential) == list(graph) and essential.graph == {"target": "y"}
    assert len(essential.edges) == 2 and len(graph.edges) == 1
    assert list(cpdag(graph, iter([{(1, 2)}])).edges) == list(graph.edges)


def test_interventions_imply_equivalence_and_may_name_a_node_of_either_structure():
    assert hamming_distance([("a", "b")], [("b", "a"), ("c", "d")], interventions=[["c"]]) == 1


@pytest.mark.parametrize(
    ("interventions", "message"),
    [
        *((x, "a list of nodes for each") for x in ("a", ["a"], [["a"], 1], [[["a"]]], {"a": 1})),
        ([["a"], ["bb"]], "Unknown node in interventions: 'bb'. The nearest is 'b'"),
    ],
)
def test_bad_interventions_are_refused(interventions, message):
    with pytest.raises(ValueError, match=message):
        cpdag([("a", "b")], interventions)
    with pytest.raises(ValueError, match=message):
        hamming_distance([("a", "b")], [], interventions=interventions)


def test_a_classifier_and_its_solve_are_structures():
    X, y = load_table("iris")
    tan, naive = (BayesNetClassifier(name).fit(X, y) for name in ("tan", "naive_bayes"))
    assert hamming_distance(tan, naive.solution_) == 3
    assert hamming_distance(naive.graph_, []) == 4


def test_what_is_no_structure_is_refused():
    with pytest.raises(ValueError, match="acyclic"):
        hamming_distance([("a", "b"), ("b", "c"), ("c", "a")], [])
    with pytest.raises(ValueError, match="acyclic"):
        cpdag([(1, 2), (2, 3), (3, 1)])
    for wrong in [BayesNetClassifier(), "ab", ["ab"]]:
        with pytest.raises(TypeError, match="list of arcs"):
            hamming_distance(wrong, [])


CHAIN = [("a", "b"), ("b", "c")]


@pytest.mark.parametrize(
    "structure",
    [
        nx.MultiDiGraph(CHAIN * 2),
        iter(CHAIN),
        np.array(CHAIN),
        pd.DataFrame(CHAIN),
        pd.DataFrame({"strength": 1, "Target": ["b", "c"], "Source": ["a", "b"]}),
        nx.to_pandas_adjacency(nx.DiGraph(CHAIN)).iloc[::-1],
        nx.to_pandas_adjacency(nx.DiGraph(CHAIN)).reset_index(drop=True).astype(bool),
    ],
    ids=lambda structure: type(structure).__name__,
)
def test_a_structure_may_come_in_any_usual_form(structure):
    assert sorted(graph_of(structure).edges) == CHAIN


@pytest.mark.filterwarnings("ignore")
def test_essential_graphs_and_pgmpys_are_compared():
    base = pytest.importorskip("pgmpy.base")
    for essential in (cpdag(base.DAG(CHAIN)), nx.Graph(CHAIN), base.DAG(CHAIN).to_pdag()):
        assert hamming_distance(essential, CHAIN, equivalence=True) == 0
        assert hamming_distance(essential, CHAIN) == 2


@pytest.mark.parametrize("other", [[("a", "B")], [("a", "b "), ("d", "e")], nx.DiGraph([(0, 1)])])
def test_nodes_that_cannot_be_meant_as_the_same_are_refused(other):
    with pytest.raises(ValueError, match=r"one has '[ab]'"):
        hamming_distance(CHAIN, other)
    assert hamming_distance(CHAIN, [("d", "e")]) == 3
