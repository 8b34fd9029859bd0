"""Queries on conditionally Gaussian networks, against the joint written out as a mixture."""

from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal, norm

import bcopt
from bcopt import BayesNet
from bcopt.constraints import Tiers
from bcopt.formulations import exact_dag, given
from bcopt.network import elimination, sampling

CATEGORIES, NUMBERS = ["p", "q"], ["w", "x", "y", "z"]


def random_network(seed, rows=400):
    rng, X, arcs = np.random.default_rng(seed), pd.DataFrame(), [("p", "q")]
    X["p"] = rng.integers(2, size=rows)
    X["q"] = (X["p"] + rng.integers(2, size=rows) + (rng.random(rows) < 0.3)) % 3
    for v in NUMBERS:
        parents = [u for u in X if rng.random() < 0.55]
        X[v] = X[parents].to_numpy(float) @ rng.normal(size=len(parents)) + rng.normal(0, 0.6, rows)
        arcs += [(u, v) for u in parents]
    return BayesNet(given(arcs), bins=3).fit(X.astype(dict.fromkeys(CATEGORIES, "category"))), X


def mixture(network):
    """Yield each combination of labels, its probability, and the numbers' mean and covariance."""
    for p, q in product(range(2), range(3)):
        slopes, intercepts, scales = pd.DataFrame(0.0, NUMBERS, NUMBERS), [], []
        for v in NUMBERS:
            lines, labels = network.regression(v), {"p": p, "q": q}
            contexts = lines.index.to_frame().filter(CATEGORIES)
            matches = ((contexts == "any") | (contexts == [labels[u] for u in contexts])).all(
                axis=1
            )
            line = lines[matches.to_numpy()].iloc[-1]
            slopes.loc[v, line.index[1:-1]] = line.iloc[1:-1]
            intercepts.append(line["intercept"])
            scales.append(line["scale"])
        effects = np.linalg.inv(np.eye(4) - slopes)
        weight = network.table("p")[p].item() * network.table("q").loc[p, q]
        yield labels, weight, effects @ intercepts, (effects * scales) @ (effects * scales).T


def probability(parts, cells):
    """Of labels, numbers (a density) and intervals, which are pairs."""
    total = 0.0
    points = [i for i, v in enumerate(NUMBERS) if isinstance(cells.get(v), float)]
    boxes = [i for i, v in enumerate(NUMBERS) if isinstance(cells.get(v), tuple)]
    for labels, weight, mean, covariance in parts:
        if any(cells.get(v, label) != label for v, label in labels.items()):
            continue
        if points:
            x, among = (
                np.array([cells[NUMBERS[i]] for i in points]),
                covariance[np.ix_(points, points)],
            )
            weight *= multivariate_normal(mean[points], among).pdf(x)
            gain = covariance[:, points] @ np.linalg.inv(among)
            mean, covariance = (
                mean + gain @ (x - mean[points]),
                covariance - gain @ covariance[points],
            )
        if boxes:
            low, high = np.array([cells[NUMBERS[i]] for i in boxes]).T
            normal = multivariate_normal(mean[boxes], covariance[np.ix_(boxes, boxes)], seed=0)
            weight *= normal.cdf(high, lower_limit=low)
        total += weight
    return total


def values(network, v):
    if v in CATEGORIES:
        return network.table(v).columns.tolist()
    return list(pairwise([-np.inf, *network.bins[v], np.inf]))


@pytest.mark.parametrize("seed", range(10))
def test_queries_likelihoods_and_imputed_categories_follow_the_joint(seed, monkeypatch):
    monkeypatch.setattr(elimination, "_WORTH_A_PLAN", (50, 2**21)[seed % 3 > 0])
    (model, X), rng = random_network(seed), np.random.default_rng(seed)
    network, parts = model.network_, list(mixture(model.network_))
    rows = X[:6].astype(dict.fromkeys(CATEGORIES, object)).mask(rng.random((6, 6)) < 0.6)
    asked = rng.permutation([*X])[: 1 + seed % 2].tolist()
    answers, scores, filled = (
        network.query_rows(asked, rows),
        model.score_samples(rows),
        model.impute(rows),
    )
    for i, row in rows.iterrows():
        known = row.dropna().to_dict()
        assert scores[i] == pytest.approx(np.log(probability(parts, known)), abs=1e-8)
        best = max((labels for labels, *_ in parts), key=lambda x: probability(parts, x | known))
        assert filled.loc[i, CATEGORIES].to_dict() == best | row[CATEGORIES].dropna().to_dict()
        cells = [
            dict(zip(asked, x, strict=True)) for x in product(*(values(network, v) for v in asked))
        ]
        expected = np.array([probability(parts, known | each) for each in cells])
        assert answers.loc[i].to_numpy() == pytest.approx(expected / expected.sum(), abs=1e-4)

    first, second, third = rng.permutation(NUMBERS).tolist()[:3]
    as_bins = {v: network.query(v).index[1] for v in (second, third)}
    intervals = {v: values(network, v)[1] for v in as_bins}
    expected = np.array(
        [probability(parts, intervals | {first: x}) for x in values(network, first)]
    )
    assert network.query(first, as_bins).to_numpy() == pytest.approx(
        expected / expected.sum(), abs=1e-3
    )


@pytest.fixture(scope="module")
def overheating():
    rng = np.random.default_rng(4)
    X = pd.DataFrame({"heat": rng.normal(size=12_000)})
    X["reading"] = X["heat"] + rng.normal(0, 0.6, 12_000)
    X["trips"] = np.where(rng.random(12_000) < expit(5 * (X["heat"] - 1.3)), "yes", "no")
    return BayesNet(exact_dag().subject_to(Tiers([["heat"], ["reading", "trips"]]))).fit(X)


def test_a_sharp_risk_gets_fine_bins_and_a_proxy_no_arc(overheating, tmp_path):
    assert set(overheating.graph_.edges) == {("heat", "reading"), ("heat", "trips")}
    bcopt.save(overheating, tmp_path / "m.json")
    for network in (overheating.network_, bcopt.load(tmp_path / "m.json").network_):
        risks = [network.query("trips", {"heat": x})["yes"] for x in (0.9, 1.7)]
        assert risks == pytest.approx(expit([-2, 2]), abs=0.07)
        assert len(network.table("trips")) > 12


def posterior_of_heat(network, reading):
    """Return a fine grid, the density on it given the reading, and the risk on it."""
    heat = np.linspace(-6, 6, 24_001)
    prior, line = (network.regression(v).iloc[0] for v in ("heat", "reading"))
    density = norm.pdf(heat, *prior) * norm.pdf(
        reading, line["intercept"] + line["heat"] * heat, line["scale"]
    )
    risk = network.query_rows("trips", pd.DataFrame({"heat": heat}))["yes"].to_numpy()
    return heat, density / density.sum(), risk


def test_a_number_that_a_table_reads_is_integrated_out(overheating):
    _, density, risk = posterior_of_heat(overheating.network_, 1.5)
    found = overheating.network_.query("trips", {"reading": 1.5})["yes"]
    assert found == pytest.approx(density @ risk, abs=1e-3)


def chains(network, row, count, sweeps):
    evidence = elimination.with_class(network._fit.encode(row), 0).take(np.zeros(count, dtype=int))
    gibbs = sampling.Gibbs(evidence, evidence.codes < 0, np.random.default_rng(0))
    gibbs.start(network._joint)
    for _ in range(sweeps):
        gibbs.sweep(network._joint)
    return gibbs.rows


def test_the_sampler_draws_a_tables_parent_from_the_exact_posterior(overheating):
    network, row = (
        overheating.network_,
        pd.DataFrame({"heat": [np.nan], "reading": 1.0, "trips": "yes"}),
    )
    heat, density, risk = posterior_of_heat(network, 1.0)
    exact, column = density * risk / (density @ risk), network._fit.columns[0]
    drawn = column.centre + column.scale * chains(network, row, 4000, 25).values[0]
    for level in (0.6, 1.0, 1.3, 1.6, 2.0):
        assert np.mean(drawn < level) == pytest.approx(exact[heat < level].sum(), abs=0.025)


def test_the_sampler_draws_categories_and_numbers_from_the_exact_posterior():
    model, X = random_network(3)
    row = X[:1].assign(p=None, q=None, w=np.nan, x=np.nan)
    for codes, name in zip(chains(model.network_, row, 3000, 60).codes, "pqwx", strict=False):
        exact = model.network_.query_rows(name, row).iloc[0].to_numpy()
        assert np.bincount(codes, None, len(exact)) / 3000 == pytest.approx(exact, abs=0.035)


def test_exact_copies_are_queried_and_imputed():
    X = pd.DataFrame({"c": np.random.default_rng(0).uniform(0, 30, 200)})
    X = X.assign(f=1.8 * X["c"] + 32, k=X["c"] + 273.15)
    model, rows = (
        BayesNet().fit(X),
        X[:2].assign(c=np.nan, f=[np.nan, X["f"][1]], k=[X["k"][0], np.nan]),
    )
    assert model.impute(rows).to_numpy() == pytest.approx(X[:2].to_numpy())
    assert model.network_.query("c", {"k": 274.0}).tolist() == pytest.approx([1, 0, 0, 0, 0])


def test_an_imputed_number_stays_within_its_columns_range():
    X = pd.DataFrame({"age": np.linspace(0, 10, 200)})
    X["rust"] = (X["age"] - 4).clip(0) ** 2
    filled = BayesNet().fit(X).impute(pd.DataFrame({"age": [0.0, 50.0], "rust": np.nan}))
    assert filled["rust"].tolist() == pytest.approx([0, 36]) and filled["rust"].min() >= 0


def test_bge_and_its_factors_take_few_integers_as_numbers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"doors": rng.integers(2, 6, 200)})
    X["kg"] = 300 * X["doors"] + rng.normal(0, 90, 200)
    network = BayesNet(exact_dag("bge")).fit(X).network_
    assert network.graph.size() == 1 and "scale" in network.regression("doors")
