"""The catalogue against closed forms, and against the same methods written by a user."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from oracle import ENCODINGS, among_attributes, chain_table, dataset, fit

from bcopt import Formulation, scores
from bcopt.formulations import bcom, forest, kdb, tan

TABLE = chain_table(7, rows=400, names="abcdefgh")


def kruskal(data):
    cmi = scores.DiscreteCMI()(data)
    graph = nx.Graph([(u, v, {"weight": cmi[u, v]}) for u, v in combinations(data.attributes, 2)])
    return sorted(
        (w for *_, w in nx.maximum_spanning_tree(graph).edges(data="weight")), reverse=True
    )


@pytest.mark.parametrize("acyclicity", ENCODINGS)
def test_tan_and_forests_equal_kruskal(acyclicity):
    weights = kruskal(dataset(*TABLE))
    clf = fit(tan(acyclicity=acyclicity), TABLE)
    assert clf.solution_.objective == pytest.approx(sum(weights))
    assert clf.solution_.acyclicity == acyclicity.replace("auto", "cuts")
    tree = among_attributes(clf.graph_)
    (root,) = (v for v in tree if not tree.pred[v])
    assert nx.is_arborescence(tree)
    assert max(arc["strength"] for arc in tree.succ[root].values()) == weights[0]
    assert fit(forest(3, acyclicity=acyclicity), TABLE).solution_.objective == pytest.approx(
        sum(weights[:3])
    )


@pytest.mark.parametrize("acyclicity", ENCODINGS)
def test_bcom_is_every_positive_pair_oriented_by_relevance(acyclicity):
    data = dataset(*TABLE)
    c, order = scores.ChiSquare()(data), ["class", *scores.by_relevance(data)]
    positive = {pair for pair in combinations(order, 2) if c[pair] > 0}
    clf = fit(bcom(acyclicity=acyclicity), TABLE)
    assert set(clf.solution_.arcs) == positive
    assert clf.solution_.objective == pytest.approx(sum(c[pair] for pair in positive))


def test_bcom_prunes_what_is_d_separated():
    X, y = chain_table(0, rows=400, names="abcd")
    noise, _ = chain_table(1, rows=400, names="xyz")
    clf = fit("bcom", (X := X.join(noise), y))
    kept = clf.selected_features_
    assert kept == [v for v in X if not nx.is_d_separator(clf.graph_, "class", v, {*X} - {v})]
    assert len(kept) < X.shape[1]
    shuffled = X.assign(**{v: X[v].to_numpy()[::-1] for v in X if v not in kept})
    assert np.array_equal(clf.predict_proba(shuffled), clf.predict_proba(X))


def test_bcom_takes_the_least_bad_arc_when_no_attribute_depends_on_the_class():
    table = chain_table(0, rows=200)[0], np.random.default_rng(3).integers(2, size=200)
    c = scores.ChiSquare()(dataset(*table))
    best = max("abc", key=lambda v: c["class", v])
    assert c["class", best] < 0
    assert list(fit("bcom", table).graph_.succ["class"]) == [best]


def test_kdb_equals_sahamis_greedy_choice():
    data = dataset(*TABLE)
    cmi, order = scores.DiscreteCMI()(data), scores.by_relevance(data)
    best = [sorted(cmi[u, v] for u in order[:i])[-2:] for i, v in enumerate(order)]
    assert fit(kdb(2), TABLE).solution_.objective == pytest.approx(sum(map(sum, best)))


def test_tan_written_by_a_user():
    def information(m):
        w = scores.DiscreteCMI()(m.data)
        return sum(w[u, v] * m.arc[u, v] for u, v in m.attribute_arcs)

    def tree(m):
        for v in m.attributes:
            yield m.arc[m.target, v] == 1
            yield sum(m.arc[u, v] for u in m.attributes if u != v) <= 1
        yield sum(m.arc[u, v] for u, v in m.attribute_arcs) == len(m.attributes) - 1

    mine = fit(Formulation(information, [tree]), TABLE).solution_
    assert mine.objective == pytest.approx(fit("tan", TABLE).solution_.objective)


def test_bcom_written_by_a_user():
    def dependence(m):
        c = scores.ChiSquare()(m.data)
        return sum(c[u, v] * m.arc[u, v] for u, v in m.arcs)

    def classifier(m):
        yield sum(m.arc[v, m.target] for v in m.attributes) == 0
        yield sum(m.reach[m.target, v] for v in m.attributes) >= 1

    mine = fit(Formulation(dependence, [classifier]), TABLE).solution_
    assert mine.objective == pytest.approx(fit("bcom", TABLE).solution_.objective)
