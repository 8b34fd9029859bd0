from collections import defaultdict
from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest

from bcopt import BayesNetClassifier, load_table
from bcopt.study import hamming_distance

PAIRS = list(combinations(range(4), 2))


def every_dag():
    for choice in product(*(((), ((u, v),), ((v, u),)) for u, v in PAIRS)):
        graph = nx.DiGraph([arc for arcs in choice for arc in arcs])
        if nx.is_directed_acyclic_graph(graph):
            yield graph


def differing_pairs(one, other):
    return sum(any((x in one) != (x in other) for x in [(u, v), (v, u)]) for u, v in PAIRS)


def test_against_the_enumerated_classes_of_four_nodes():
    classes = defaultdict(list)
    for graph in every_dag():
        skeleton = frozenset(map(frozenset, graph.edges))
        colliders = {(frozenset((a, b)), v) for a, v, b in nx.dag.v_structures(graph)}
        classes[skeleton, frozenset(colliders)].append(graph)
    assert len(classes) == 185
    with_union = [
        (graph, {arc for member in members for arc in member.edges})
        for members in classes.values()
        for graph in members
    ]
    partners = np.random.default_rng(0).permutation(len(with_union))
    for (graph, union), partner in zip(with_union, partners, strict=True):
        other, other_union = with_union[partner]
        assert hamming_distance(graph, other) == differing_pairs(graph.edges, other.edges)
        assert hamming_distance(graph, other, equivalence=True) == differing_pairs(
            union, other_union
        )
    assert not any(hamming_distance(x[0], x[-1], equivalence=True) for x in classes.values())


def test_a_classifier_and_its_solve_are_structures():
    X, y = load_table("iris")
    tan, naive = (BayesNetClassifier(name).fit(X, y) for name in ("tan", "naive_bayes"))
    assert hamming_distance(tan, naive.solution_) == 3
    assert hamming_distance(naive.graph_, []) == 4


def test_what_is_no_structure_is_refused():
    with pytest.raises(ValueError, match="acyclic"):
        hamming_distance([("a", "b"), ("b", "a")], [])
    for wrong in [BayesNetClassifier(), nx.Graph([(1, 2)]), "ab", ["ab"]]:
        with pytest.raises(TypeError, match="list of arcs"):
            hamming_distance(wrong, [])
