"""AODE, semi-naive Bayes and an expert's structure, against counting and enumeration."""

import networkx as nx
import numpy as np
import pytest
from oracle import chain_table, fit

import bcopt
from bcopt import constraints, formulations, scores


def test_aode_is_the_mean_of_the_joint_distributions(tmp_path):
    X, y = chain_table()

    def joint(row, k, parent):
        p, own = ((y == k).sum() + 1) / (len(y) + 2), X[y == k]
        for v in row.dropna().index:
            rows = own if v == parent else own[own[parent] == row[parent]]
            p *= ((rows[v] == row[v]).sum() + 1) / (len(rows) + 3)
        return p

    def mixture(row):
        if row.isna().any():
            return sum(mixture(row.fillna(value)) for value in ("v0", "v1", "v2"))
        return np.array([sum(joint(row, k, parent) for parent in X) for k in (0, 1)])

    rows = X[:6].copy()
    rows.iloc[:3, 1] = None
    expected = np.array([mixture(row) for _, row in rows.iterrows()])
    bcopt.save(fit("aode", (X.assign(constant=1), y), smoothing=1), tmp_path / "m.json")
    clf, rows = bcopt.load(tmp_path / "m.json"), rows.assign(constant=1)
    assert clf.predict_proba(rows) == pytest.approx(expected / expected.sum(axis=1, keepdims=True))
    assert set(clf.network_.graph.edges) == set(clf.graph_.edges) and len(clf.networks_) == 3

    explained = clf.explain(rows, 1, 0)
    assert explained.sum(axis=1).to_numpy() == pytest.approx(
        np.log(expected[:, 1] / expected[:, 0])
    )
    row, shares = X.iloc[5], np.array([joint(X.iloc[5], 0, p) + joint(X.iloc[5], 1, p) for p in X])
    odds = [np.log(joint(row, 1, p) / joint(row, 0, p)) for p in X]
    assert explained.iloc[5].drop("(mixture)").sum() == pytest.approx(
        np.average(odds, weights=shares)
    )


def test_aode_obeys_constraints_and_refuses_weights():
    method = formulations.aode().subject_to(constraints.MaxAttributes(2))
    assert len(fit(method).selected_features_) == 2
    forbidden = fit(formulations.aode().subject_to(constraints.Forbid("a", "b")))
    assert [net.graph.number_of_edges() for net in forbidden.networks_] == [4, 5, 5]
    with pytest.raises(ValueError, match="mixture needs joint"):
        fit("aode", weights=True)


def partitions(names):
    if not names:
        yield []
        return
    for rest in partitions(names[1:]):
        yield [names[:1], *rest]
        yield from ([*rest[:i], names[:1] + rest[i], *rest[i + 1 :]] for i in range(len(rest)))


@pytest.mark.parametrize(("size", "score"), [(1, "bic"), (2, "loglik"), (3, "loglik"), (3, "bic")])
def test_semi_naive_finds_the_best_partition(size, score):
    table = chain_table(rows=400, names="abcdef")
    data, clf = bcopt.Dataset.from_table(*table), fit(formulations.semi_naive(size, score), table)

    def value(groups):
        families = [(v, [*g[:i], "class"]) for g in groups for i, v in enumerate(g)]
        return sum(
            scores.family_score(data, *family, score) for family in [*families, ("class", [])]
        )

    best = max(value(p) for p in partitions("abcdef") if max(map(len, p)) <= size)
    among = clf.graph_.subgraph("abcdef").to_undirected()
    assert clf.solution_.objective == pytest.approx(best)
    assert value(map(list, nx.connected_components(among))) == pytest.approx(best)


def test_given_fits_the_structure_and_names_a_fault():
    graph = nx.DiGraph([("a", "class"), ("class", "b")])
    assert set(fit(formulations.given(graph)).graph_.edges) == set(graph.edges)
    for arcs, message in [
        ([("a", "b"), ("b", "a")], "cycle"),
        (nx.Graph(graph), "directed"),
        ([("a", "b")], "lacks the class"),
        ([("klass", "b")], "nearest is 'class'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(formulations.given(arcs))
