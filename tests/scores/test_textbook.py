"""Each score and measure against its formula, on awkward synthetic tables."""

from fractions import Fraction
from itertools import combinations
from math import lgamma, log, pi

import numpy as np
import pandas as pd
import pytest
from scipy.special import digamma
from scipy.stats import chi2

from bcopt import Dataset, scores

SEEDS = range(12)


def awkward(seed, rows=90):
    """Return numbers with heavy tails, a near copy and a far group; categories; and weights."""
    rng = np.random.default_rng(seed)
    labels = pd.DataFrame({"g": rng.permutation(rows) % 2, "h": rng.permutation(rows) % 3})
    a = rng.standard_cauchy(rows) * 10.0 ** rng.integers(-3, 4)
    numbers = pd.DataFrame(
        {"a": a, "b": 3 * a + a.std() * 10.0 ** -(seed % 8) * rng.normal(size=rows)}
    )
    numbers["c"] = rng.normal(size=rows) + (np.arange(rows) < 2) * 10.0 ** (seed % 10)
    numbers["d"] = 1.7e9 + numbers["c"].clip(-3, 3) + labels["g"] + rng.normal(size=rows)
    return numbers, labels, rng.uniform(0.2, 3, rows) if seed % 2 else np.ones(rows)


def log_determinant(frame, weights, ridge=0):
    """Of the scatter matrix, in exact arithmetic."""
    cells = np.vectorize(Fraction, otypes="O")(frame.to_numpy())
    w = np.array([*map(Fraction, weights)])
    centred = cells - w @ cells / w.sum()
    matrix = (centred.T * w) @ centred + np.diag([Fraction(ridge)] * frame.shape[1])
    result = 0.0
    while len(matrix):
        result += log(matrix[0, 0])
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]
    return result


def some_families(names, seed):
    rng = np.random.default_rng(seed)
    families = (rng.permutation(names)[:size].tolist() for size in (1, 2, 3, 4))
    return [(child, parents) for child, *parents in families]


@pytest.mark.parametrize("seed", SEEDS)
def test_gaussian_bic(seed):
    numbers, labels, weights = awkward(seed)
    data = Dataset.from_table(numbers.join(labels.astype("category")), sample_weight=weights)
    for (child, parents), context in zip(
        some_families([*numbers], seed), ("gh", "h", "", "g"), strict=True
    ):
        groups = labels.groupby([*context]).indices.values() if context else [slice(None)]
        expected = -log(weights.sum()) / 2 * len(groups) * (len(parents) + 2)
        for rows in groups:
            own, w = numbers.iloc[rows], weights[rows]
            squares = log_determinant(own[[*parents, child]], w) - log_determinant(own[parents], w)
            expected -= w.sum() / 2 * (log(2 * pi / w.sum()) + squares + 1)
        found = scores.family_score(data, child, [*parents, *context], "gaussian_bic")
        assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_bge(seed):
    numbers, _, weights = awkward(seed)
    data, total, t = Dataset.from_table(numbers, sample_weight=weights), weights.sum(), 0.5

    def log_marginal(names):
        k = len(names)
        gammas = sum(lgamma((total + 2 + k - j) / 2) - lgamma((2 + k - j) / 2) for j in range(k))
        result = gammas - k / 2 * (log(total + 1) + total * log(pi)) + (2 + k) * k / 2 * log(t)
        return result - (total + 2 + k) / 2 * log_determinant(numbers[names], weights, t)

    for child, parents in some_families([*numbers], seed):
        expected = log_marginal([*parents, child]) - log_marginal(parents)
        assert scores.family_score(data, child, parents, "bge") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_scores_on_counts(seed):
    rng, (_, labels, weights) = np.random.default_rng(seed), awkward(seed)
    labels = labels.assign(
        i=labels["g"] * rng.integers(2, size=90), j=np.arange(90) % (3, 8, 40)[seed % 3]
    )
    data = Dataset.from_table(labels.astype("category"), sample_weight=weights, keep="all")
    for child, parents in some_families([*labels], seed):
        counts = np.zeros(labels[[*parents, child]].nunique())
        np.add.at(counts, tuple(labels[[*parents, child]].to_numpy().T), weights)
        counts = counts.reshape(-1, r := counts.shape[-1])
        q, cells = len(counts), [(n, row.sum()) for row in counts for n in row if n]
        likelihood = sum(n * log(n / total) for n, total in cells)

        def dirichlet(a, counts=counts, r=r):
            rows = sum(lgamma(a * r) - lgamma(a * r + row.sum()) for row in counts)
            return rows + sum(lgamma(a + n) - lgamma(a) for n in counts.flat)

        for name, expected in {
            "loglik": likelihood,
            "aic": likelihood - q * (r - 1),
            "bic": likelihood - q * (r - 1) * log(weights.sum()) / 2,
            "bdeu": dirichlet(2 / q / r),
            "k2": dirichlet(1),
            "loo": sum(n * log(n / (total - 1 + r)) for n, total in cells),
        }.items():
            assert scores.family_score(data, child, parents, name, 2) == pytest.approx(expected), (
                name
            )


def kraskov(points):
    z = (points - points.mean(axis=0)) / points.std(axis=0)
    gaps = np.abs(z[:, None] - z)
    neighbours = np.argsort(gaps.max(axis=2), axis=1)[:, :4, None]
    radii = np.take_along_axis(gaps, neighbours, 1).max(axis=1)
    within = (gaps <= radii[:, None]).sum(axis=1) - 1
    return digamma(3) - 1 / 3 + digamma(len(z)) - digamma(within).mean(axis=0).sum()


def log_kernel_density(z, w):
    m = z.shape[1]
    width = (4 / ((m + 2) * w.sum())) ** (1 / (m + 4))
    squares = ((z[:, None] - z) ** 2).sum(axis=2) / width**2
    return np.log(np.exp(-squares / 2) @ w / w.sum() / (2 * pi * width**2) ** (m / 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_measures_on_numbers(seed):
    numbers, labels, weights = awkward(seed)
    data = Dataset.from_table(numbers, labels["g"], sample_weight=weights)
    gaussian, kernel = scores.GaussianCMI()(data), scores.KernelCMI()(data)
    nearest = scores.KnnCMI()(Dataset.from_table(numbers, labels["g"]))
    centred = numbers - np.average(numbers, 0, weights)
    standard = centred / np.sqrt(weights @ centred**2 / (weights.sum() - 1))
    for u, v in combinations(numbers, 2):
        expected = np.zeros(3)
        for rows in labels.groupby("g").indices.values():
            own, z, w = (
                numbers.iloc[rows][[u, v]],
                standard.iloc[rows][[u, v]].to_numpy(),
                weights[rows],
            )
            apart = sum(log_determinant(own[[x]], w) for x in own)
            expected[0] += w.sum() / weights.sum() * (apart - log_determinant(own, w)) / 2
            expected[1] += kraskov(own.to_numpy()) / 2
            ratios = log_kernel_density(z, w) - sum(log_kernel_density(x[:, None], w) for x in z.T)
            expected[2] += w @ ratios / weights.sum()
        assert gaussian[u, v] == pytest.approx(expected[0], abs=1e-6)
        assert nearest[u, v] == pytest.approx(expected[1], abs=4e-3)  # the jitter may flip a count
        assert kernel[u, v] == pytest.approx(expected[2], abs=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_measures_on_counts(seed):
    rng, (_, labels, weights) = np.random.default_rng(seed), awkward(seed)
    labels["i"] = (labels["h"] + rng.integers(2, size=90)) % 3
    data = Dataset.from_table(
        labels[["h", "i"]].astype("category"), labels["g"], sample_weight=weights
    )
    counts, pearson, g = np.zeros((2, 3, 3)), 0.0, 0.0
    np.add.at(counts, tuple(labels.to_numpy().T), weights)
    for table in counts:
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        pearson += ((table - expected) ** 2 / expected).sum()
        g += 2 * table[table > 0] @ np.log(table[table > 0] / expected[table > 0])
    critical = chi2.isf(0.05, 8)
    assert scores.DiscreteCMI()(data)["h", "i"] == pytest.approx(g / 2 / weights.sum())
    assert scores.ChiSquare()(data)["h", "i"] == pytest.approx(pearson - critical)
    assert scores.ChiSquare("g")(data)["h", "i"] == pytest.approx(g - critical)


def test_a_few_equal_values_gain_no_arc_and_an_exact_function_does():
    rng = np.random.default_rng(2)
    X = pd.DataFrame({"lot": ["big"] * 300 + ["small"] * 5, "mm": rng.normal(30, 6, 305).round()})
    X.loc[300:, "mm"], X["price"] = 31, np.where(X["lot"] == "big", 2.5, 9.5)
    data = Dataset.from_table(X)

    def gain(v):
        with_lot, alone = (scores.family_score(data, v, x, "gaussian_bic") for x in (["lot"], []))
        return with_lot - alone

    assert gain("mm") < 0 < gain("price")
