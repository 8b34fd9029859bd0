"""A network without a class, against closed forms and direct sums. All tables are synthetic."""

import json
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyomo.core as pyo
import pytest
from scipy.stats import multivariate_normal

import bcopt
from bcopt import BayesNet
from bcopt.formulations import exact_dag, given


def mixed(rows=1500, seed=0):
    """kind → size → mass, kind → stars, and mass → heavy."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=rows)
    size = 4.0 * kind + rng.normal(size=rows)
    mass = 100 + 10 * size + rng.normal(0, 8, rows)
    return pd.DataFrame(
        {
            "kind": np.array(["ant", "bee", "Ñandú"])[kind],
            "size": size,
            "mass": mass,
            "stars": np.where(rng.random(rows) < 0.8, 1 + 2 * kind, rng.integers(1, 6, rows)),
            "flag": rng.random(rows) < 0.3,
        }
    )


def holes(X, share=0.2, seed=1):
    return X.mask(np.random.default_rng(seed).random(X.shape) < share)


def edges(graph):
    return {"-".join(sorted(arc)) for arc in graph.edges}


@pytest.fixture(scope="module")
def model():
    return BayesNet().fit(holes(mixed()))


def test_the_default_takes_numbers_as_regressions_and_a_few_integers_as_tables(model):
    assert edges(model.graph_) == {"kind-size", "mass-size", "kind-stars"}
    assert model.network_.table("stars").columns.tolist() == [1, 2, 3, 4, 5]
    line = BayesNet(given([("size", "mass")])).fit(mixed()).network_.regression("mass").iloc[0]
    assert line.tolist() == pytest.approx([100, 10, 8], rel=0.05)


def test_samples_have_the_columns_types_and_dependences(model):
    rows = model.sample(4000, random_state=0)
    assert [x.name for x in rows.dtypes] == ["category", "float64", "float64", "int64", "category"]
    assert rows.groupby("kind")["mass"].mean().tolist() == pytest.approx([100, 140, 180], abs=2)
    assert rows.equals(model.sample(4000, random_state=0))


@pytest.fixture(scope="module")
def gaussian():
    """A complete network, and so the sample's own normal distribution."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3)) @ rng.normal(size=(3, 3)) * [1, 50, 0.1] + 7)
    return BayesNet(given([(0, 1), (0, 2), (1, 2)])).fit(X), X, holes(X[:60], 0.4)


def test_missing_numbers_are_integrated_out(gaussian):
    model, X, H = gaussian
    for (_, row), found in zip(H.iterrows(), model.score_samples(H), strict=True):
        seen = row.dropna().index
        normal = multivariate_normal(X[seen].mean(), X[seen].cov()) if len(seen) else None
        assert found == pytest.approx(normal.logpdf(row[seen]) if normal else 0, abs=1e-6)
    assert model.score(H) == pytest.approx(model.score_samples(H).mean())


def test_a_missing_number_gets_its_conditional_mean(gaussian):
    model, X, H = gaussian
    mean, covariance = X.mean().to_numpy(), X.cov().to_numpy()
    for row, found in zip(H.to_numpy(), model.impute(H).to_numpy(), strict=True):
        seen = ~np.isnan(row)
        pull = np.linalg.solve(covariance[np.ix_(seen, seen)], (row - mean)[seen])
        assert found == pytest.approx(mean + covariance[:, seen] @ pull)


def test_missing_categories_are_summed_out_of_regressions(model):
    row = mixed(1, seed=5)
    every = [row.assign(kind=k, stars=s) for k, s in product(["ant", "bee", "Ñandú"], range(1, 6))]
    scores = model.score_samples(pd.concat(every))
    both = pd.concat([row.assign(kind=None, stars=np.nan), row.assign(stars=np.nan), row])
    assert model.score_samples(both)[0] == pytest.approx(np.logaddexp.reduce(scores))
    joint = model.network_.query_rows(["kind", "stars"], row).iloc[0]
    assert joint.to_numpy() == pytest.approx(np.exp(scores - np.logaddexp.reduce(scores)))


@pytest.mark.parametrize("density", ["auto", "discrete", "student", "kde"])
def test_impute_fills_only_what_is_missing_and_beats_the_column_alone(density):
    X = mixed(600).set_axis([f"r{i // 2}" for i in range(600)])
    H = holes(X).astype({"kind": "category", "stars": "Int64", "flag": "boolean"})
    before, found = H.copy(), BayesNet(density=density).fit(H).impute(H)
    pd.testing.assert_frame_equal(H, before)
    pd.testing.assert_frame_equal(found.mask(H.isna()), H)
    assert found.notna().all(axis=None)
    assert (found["kind"] == X["kind"])[H["kind"].isna()].mean() > 0.75
    assert (found["mass"] - X["mass"])[H["mass"].isna()].std() < 0.6 * X["mass"].std()


def test_a_category_tells_of_the_number_that_is_its_parent():
    x = np.random.default_rng(0).normal(size=2000)
    X = pd.DataFrame({"x": x, "high": x > 1})
    model = BayesNet(given([("x", "high")]), discretizer={"x": [1]}).fit(X)
    found = model.impute(X.assign(x=np.nan)[:300]).groupby("high")["x"].mean()
    assert found.tolist() == pytest.approx(X.groupby("high")["x"].mean().tolist(), abs=0.1)


@pytest.mark.parametrize("missing", ["ignore", "category"])
def test_a_guess_is_the_most_probable_real_category(missing):
    X = mixed()[["kind", "stars"]]
    model = BayesNet(missing=missing).fit(holes(X, 0.4))
    found = model.impute(pd.DataFrame({"kind": [None] * 3, "stars": [1, 3, 5]}))
    assert found["kind"].tolist() == ["ant", "bee", "Ñandú"]


def test_empty_rows_and_columns_change_nothing():
    X = mixed(400).assign(same="x", one=1.5)
    wider = X.reindex(range(500)).assign(nothing=np.nan, nobody=None)
    plain, model = BayesNet().fit(X), BayesNet().fit(wider)
    assert model.solution_.objective == pytest.approx(plain.solution_.objective)
    assert edges(model.graph_) == edges(plain.graph_) == {"kind-size", "kind-stars", "mass-size"}
    plain = BayesNet(given(model.solution_.arcs)).fit(X)  # equivalent networks tie
    assert model.score_samples(wider) == pytest.approx([*plain.score_samples(X), *[0] * 100])
    assert model.impute(wider).columns[model.impute(wider).isna().any()].tolist() == [
        "nothing",
        "nobody",
    ]
    assert model.sample(3).isna().sum().sum() == 6


@pytest.mark.parametrize("convert", [np.array, lambda X: X.to_numpy().tolist(), pl.from_pandas])
def test_other_kinds_of_table(convert):
    H = holes(mixed(300)[["size", "mass", "stars"]])
    found = BayesNet().fit(convert(H)).impute(convert(H))
    assert np.asarray(found, dtype=float) == pytest.approx(BayesNet().fit(H).impute(H).to_numpy())


def test_saving_exporting_and_reporting(model, tmp_path):
    H = holes(mixed(30, seed=3)).dropna(subset=["size", "mass"])
    bcopt.save(model, path := tmp_path / "model.json")
    loaded = bcopt.load(path)
    assert loaded.score_samples(H).tolist() == model.score_samples(H).tolist()
    assert loaded.impute(H).equals(model.impute(H)) and loaded.sample(5, 0).equals(
        model.sample(5, 0)
    )
    assert [x.caveats for x in loaded.solutions_] == [x.caveats for x in model.solutions_]

    with pytest.warns(UserWarning, match="tables on the model's bins"):
        bcopt.export(loaded, tmp_path / "model.xmlbif")
    assert set(bcopt.read_network(tmp_path / "model.xmlbif").graph.edges) == set(model.graph_.edges)
    bcopt.report.write_report(loaded, page := tmp_path / "model.html")
    assert "structural EM" in page.read_text() and "Classifier" not in page.read_text()
    assert {x.get_text() for x in bcopt.report.plot_network(loaded).texts} >= set(H)

    document = json.loads(path.read_text()) | {"sha256": None}
    document["model"]["estimator"] = "BayesNetClassifier"
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="the class does not fit the estimator"):
        bcopt.load(path)


@pytest.mark.parametrize("share", [0, 0.2])
def test_another_solver_finds_the_same_optimum_of_build_model(share):
    X, model = holes(mixed(200)[["kind", "size", "stars"]], share), BayesNet(exact_dag("bic"))
    program = model.build_model(X)
    bcopt.solver.backends._create("appsi_highs").solve(program)
    (objective,) = program.component_data_objects(pyo.Objective, active=True)
    assert pyo.value(objective) == pytest.approx(model.fit(X).solution_.objective)
