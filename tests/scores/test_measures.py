"""Measures against SciPy, scikit-learn and direct sums."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from oracle import chain_table, dataset, fit, normal_table
from scipy import stats
from scipy.special import digamma
from sklearn.datasets import load_iris
from sklearn.metrics import mutual_info_score

from bcopt import formulations, scores

IRIS = load_iris(return_X_y=True, as_frame=True)


def by_class(X, y, estimate):
    return sum(np.mean(y == k) * estimate(X[y == k]) for k in np.unique(y))


@pytest.mark.parametrize(("rows", "levels"), [(50, 3), (2000, 3), (300, 60)])
def test_discrete_cmi(rows, levels):
    X, y = chain_table(rows=rows, levels=levels, classes=3)
    found = scores.DiscreteCMI()(dataset(X, y))
    for u, v in combinations(X, 2):
        expected = by_class(X, y, lambda part, u=u, v=v: mutual_info_score(part[u], part[v]))
        assert found[u, v] == found[v, u] == pytest.approx(expected)
    assert found["class", "a"] == pytest.approx(mutual_info_score(y, X["a"]))


def test_knn_cmi_against_all_distances():
    def kraskov(part, k=3):
        dx, dy = (np.abs(z[:, None] - z) for z in stats.zscore(part[["a", "b"]].to_numpy()).T)
        near = np.argsort(np.maximum(dx, dy), axis=1)[:, : k + 1]
        counts = [
            (d <= np.take_along_axis(d, near, 1).max(1)[:, None]).sum(1) - 1 for d in (dx, dy)
        ]
        return digamma(k) - 1 / k + digamma(len(dx)) - digamma(counts).sum(axis=0).mean()

    X, y = normal_table()
    assert scores.KnnCMI()(dataset(X, y))["a", "b"] == pytest.approx(by_class(X, y, kraskov))


def test_knn_cmi_on_ties_ignores_order_and_invents_nothing():
    X, y = IRIS
    forward, backward = (scores.KnnCMI()(dataset(t, y)).to_frame() for t in (X, X.iloc[:, ::-1]))
    assert forward.to_numpy() == pytest.approx(
        backward.loc[forward.index, forward.index].to_numpy()
    )
    tied = pd.DataFrame(np.random.default_rng(0).integers(3, size=(2000, 2))).assign(same=1.5)
    found = scores.KnnCMI()(dataset(tied, np.arange(2000) % 2))
    assert abs(found[0, 1]) < 0.05
    assert found[0, "same"] == 0


def test_gaussian_and_kernel_cmi():
    def gaussian(part):
        return -0.5 * np.log(1 - part["a"].corr(part["b"]) ** 2)

    def log_density(points):
        q, m = points.shape
        h = (4 / ((m + 2) * q)) ** (1 / (m + 4))
        return np.log(stats.norm.pdf(points[:, None] - points, scale=h).prod(axis=2).mean(axis=1))

    def kernel(part):
        z = part[["a", "b"]].to_numpy()
        return np.mean(log_density(z) - log_density(z[:, :1]) - log_density(z[:, 1:]))

    X, y = normal_table()
    data = dataset(X, y)
    assert scores.GaussianCMI()(data)["a", "b"] == pytest.approx(by_class(X, y, gaussian))
    assert scores.KernelCMI()(data)["a", "b"] == pytest.approx(
        by_class((X - X.mean()) / X.std(), y, kernel)
    )


def test_a_permutation_test_keeps_only_the_real_pair():
    found = scores.Significant(scores.GaussianCMI(), 0.01)(dataset(*normal_table(300)))
    assert [pair for pair in combinations("abc", 2) if found[pair] > 0] == [("a", "b")]


def correlation(data):
    return data.discrete.corr().abs()


@pytest.mark.parametrize("method", ["tan", "itcan", "bcom", "kdb", "chow_liu"])
@pytest.mark.parametrize(
    "measure",
    [scores.ChiSquare(), scores.DiscreteCMI(), scores.KnnCMI(), scores.KernelCMI(), correlation],
)
def test_any_measure_works_with_any_method(method, measure):
    clf = fit(
        getattr(formulations, method)(dependence=measure),
        normal_table(),
        discretizer="quantile",
        n_jobs=2,
    )
    assert clf.solution_.status == "optimal"
    assert clf.score(*normal_table()) > 0.65
