"""Posteriors against direct computation."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from oracle import chain_table, fit
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_iris

from bcopt import Formulation, limits
from bcopt.constraints import ArcCount, Require

IRIS = load_iris(return_X_y=True, as_frame=True)


def fixed(arcs):
    return Formulation(
        None, [*(Require(*arc) for arc in arcs), ArcCount(len(arcs), count_class=True)]
    )


def gaussian(train, test):
    mean, covariance = train.mean(axis=0), np.atleast_2d(np.cov(train.T))
    return stats.multivariate_normal(mean, covariance).logpdf(test)


def kernel_sum(train, test, bandwidth):
    return logsumexp(
        stats.norm.logpdf(test[:, None] - train, scale=bandwidth).sum(axis=2),
        axis=1,
        b=1 / len(train),
    )


def kde(train, test):
    spread = np.minimum(train.std(axis=0, ddof=1), stats.iqr(train, axis=0) / 1.34)
    return kernel_sum(train, test, [0.9, 1.06][train.shape[1] - 1] * spread * len(train) ** -0.2)


def flexible(train, test):
    q, m = train.shape
    return kernel_sum(train, test, (4 / ((m + 2) * q)) ** (1 / (m + 4)))


@pytest.mark.parametrize(
    ("density", "method"), [(gaussian, "tan"), (gaussian, "kdb"), (kde, "tan"), (flexible, "tan")]
)
def test_densities(density, method):
    X, y = IRIS
    clf = fit(method, IRIS, density=density.__name__, smoothing=1)
    z, logs = (X - X.mean()) / X.std(), np.zeros((len(X), 3))
    for v, k in product(X, range(3)):
        parents = [u for u in clf.graph_.pred[v] if u != "target"]
        for sign, columns in ((1, [*parents, v]), (-1, parents)):
            if columns:
                logs[:, k] += sign * density(
                    z.loc[y == k, columns].to_numpy(), z[columns].to_numpy()
                )
    assert clf.predict_proba(X) == pytest.approx(softmax(logs, axis=1), abs=1e-8)


def test_a_numeric_child_of_a_categorical_parent():
    rng = np.random.default_rng(0)
    y, group = rng.integers(2, size=(2, 200))
    X = pd.DataFrame({"g": group.astype(bool), "x": rng.normal(size=200) + (y ^ group)})
    clf = fit(fixed([("class", "x"), ("g", "x")]), (X, y), density="gaussian", smoothing=1)
    logs = np.log(np.bincount(y) + 1.0) + np.zeros((200, 1))
    for g, k in product(range(2), repeat=2):
        cell = X.x[(group == g) & (y == k)]
        logs[group == g, k] += stats.norm.logpdf(X.x[group == g], cell.mean(), cell.std())
    assert clf.predict_proba(X) == pytest.approx(softmax(logs, axis=1))


def test_hierarchical_smoothing():
    X, y = chain_table(rows=40, names="ab")

    def p(rows, labels, a, b, k, m):
        estimate = ((rows.b == b).sum() + 1 / 3) / (len(rows) + 1)
        for context in (labels == k, (labels == k) & (rows.a == a)):
            estimate = ((rows.b[context] == b).sum() + m * estimate) / (context.sum() + m)
        return estimate

    def left_out(m):
        return sum(np.log(p(X.drop(i), y.drop(i), X.a[i], X.b[i], y[i], m)) for i in X.index)

    m = max(2.0 ** np.arange(-1, 9), key=left_out)
    joint = [[((y == k).sum() + 0.5) * p(X, y, a, b, k, m) for k in (0, 1)] for a, b in X.values]
    clf = fit(fixed([("class", "b"), ("a", "b")]), (X, y), density="discrete")
    assert clf.predict_proba(X) == pytest.approx(softmax(np.log(joint), axis=1))


def test_under_auto_each_bin_shares_with_its_neighbours():
    x = np.tile(np.arange(4.0), 30)  # stripes, on which tables beat a bell curve
    clf = fit("tan", (x[:, None], x % 2), smoothing=1)
    plain = (np.array([[30, 0, 30, 0], [0, 30, 0, 30]]) + 1) / 64
    spread = np.array([[-1, 1, 0, 0], [1, -2, 1, 0], [0, 1, -2, 1], [0, 0, 1, -1]]) / 12
    kernel = np.eye(4) + spread / (1 + (60 / 500) ** 2)  # each class has 60 rows
    expected = softmax(np.log(plain @ kernel).T, axis=1)
    assert clf.predict_proba(x[:4, None]) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(8))
def test_summing_out_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    X, y = chain_table(seed, rows=150, names="abcde", classes=3)
    table = X.assign(**{"class": y})
    order = rng.permutation(table.columns).tolist()
    arcs = [(u, v) for i, v in enumerate(order) for u in order[:i] if rng.random() < 0.5]
    clf = fit(fixed(arcs), (X, y), smoothing=1)

    cases = pd.DataFrame(product(*(np.unique(table[v]) for v in table)), columns=table.columns)
    joint = np.ones(len(cases))
    for v in table:
        parents = [u for u, child in arcs if child == v]
        same = {u: cases[u].to_numpy()[:, None] == table[u].to_numpy() for u in (*parents, v)}
        context = np.all([np.ones_like(same[v]), *(same[u] for u in parents)], axis=0)
        joint *= ((context & same[v]).sum(axis=1) + 1) / (context.sum(axis=1) + 3)
    queries = X[:40].mask(rng.random((40, 5)) < np.linspace(0, 1, 40)[:, None])
    expected = []
    for _, row in queries.iterrows():
        matches = (cases[row.dropna().index] == row.dropna()).all(axis=1)
        expected.append(np.bincount(cases["class"], joint * matches) / (joint @ matches))
    assert clf.predict_proba(queries) == pytest.approx(np.array(expected))
    assert clf.predict_proba(queries.fillna("unseen")) == pytest.approx(np.array(expected))


def test_past_the_limit_a_child_backs_off_to_its_other_parents(monkeypatch):
    X, _ = table = chain_table()
    rest = [("class", "b"), ("class", "c"), ("b", "c")]
    clf = fit(fixed([*rest, ("class", "a"), ("a", "c")]), table, smoothing=1)
    monkeypatch.setattr(limits, "SUMMED_CELLS", 2)
    expected = fit(fixed(rest), table, smoothing=1).predict_proba(X)
    assert clf.predict_proba(X.assign(a=None)) == pytest.approx(expected)
