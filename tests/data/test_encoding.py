"""Awkward but ordinary tables, for every density and method."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from oracle import chain_table, dataset, fit
from sklearn.datasets import load_iris

from bcopt import BayesNetClassifier, BayesNetEnsemble, Formulation, formulations
from bcopt.constraints import Augmented, Forbid, Require
from bcopt.data.dataset import DENSITIES

METHODS = [name for name in formulations.__all__ if name not in ("forest", "given")]
EVERY_DENSITY = pytest.mark.parametrize("density", DENSITIES)


def mixed(rows=90):
    X, y = load_iris(return_X_y=True, as_frame=True)
    X = X.set_axis(list("abcd"), axis=1).sample(rows, random_state=0)
    return X.assign(d=pd.cut(X.d, 3).astype(str)), y[X.index]


def assert_distribution(p):
    assert np.isfinite(p).all()
    assert p.sum(axis=1) == pytest.approx(1)


@EVERY_DENSITY
@pytest.mark.parametrize("method", ["tan", "itcan", "bcom", "ban", "kdb", "discriminative"])
def test_constant_and_empty_columns_and_units_change_nothing(method, density):
    X, y = mixed()
    expected = fit(method, (X, y), density=density).predict_proba(X)
    padded = X.assign(one=1.5, word="w", empty=np.nan, none=None)[
        ["one", *X, "word", "empty", "none"]
    ]
    scaled = X.assign(a=(X.a * 10).round().astype(int), b=X.b * 1e-9, c=X.c * 1e6 + 3e7)
    for table in (padded, scaled):
        found = fit(method, (table, y), density=density).predict_proba(table)
        assert found == pytest.approx(expected, abs=1e-6)


@EVERY_DENSITY
@pytest.mark.parametrize("method", METHODS)
def test_degenerate_columns_and_far_points(method, density):
    X, y = mixed(40)
    X = X.assign(twice=2 * X.a, within=X.b.where(y > 0, 1.0), copy=y.astype(float))
    X.iloc[::7, 0] = np.nan
    clf = fit(method, (X.drop(columns=["b", "c"]), y), density=density)
    for table in (X, X.assign(a=1e300, twice=-1e300, d=X.d.where(y > 0, "new"))):
        assert_distribution(clf.predict_proba(table.drop(columns=["b", "c"])))


@EVERY_DENSITY
@pytest.mark.parametrize("missing", ["category", "ignore"])
def test_a_row_of_gaps_gives_the_prior(density, missing):
    X, y = mixed()
    clf = fit("tan", (X, y), density=density, missing=missing, smoothing=1)
    prior = (np.bincount(y) + 1) / (len(y) + 3)
    assert clf.predict_proba(pd.DataFrame([[None] * 4], columns=X.columns))[0] == pytest.approx(
        prior
    )


def test_gaps_as_a_value_or_imputed():
    X, y = mixed()
    X.iloc[::5, [0, 3]] = None
    named, imputed = X.fillna({"d": "~"}), X.fillna({"a": X.a.mean(), "d": X.d.mode()[0]})
    for missing, filled in (("category", named), ("impute", imputed)):
        found = fit("tan", (X, y), missing=missing, density="gaussian").predict_proba(X)
        assert found == pytest.approx(
            fit("tan", (filled, y), density="gaussian").predict_proba(filled)
        )


@pytest.mark.parametrize("density", ["auto", "kde"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("labels", ["aaaaaa", "abbbbb", "aabbcc", "a"])
def test_tiny_classes_and_one_attribute(method, density, labels):
    X = pd.DataFrame({"x": np.arange(len(labels)) ** 2.0, "z": list("pqppqq")[: len(labels)]})
    for table in (X, X[["x"]]):
        clf = fit(method, (table, list(labels)), density=density)
        assert clf.classes_.tolist() == sorted(set(labels))
        assert_distribution(clf.predict_proba(table))


@pytest.mark.parametrize("discretizer", ["mdlp", "quantile", "uniform"])
def test_a_lone_value_can_have_its_own_bin(discretizer):
    x = np.array([0] * 19 + [6])
    codes = dataset(x[:, None], x, discretizer=discretizer).discrete["x0"]
    assert codes.nunique() == 2
    assert codes[18] != codes[19]


def test_mdlp_finds_the_well_known_cuts_on_iris():
    X, y = load_iris(return_X_y=True, as_frame=True)
    codes = dataset(X, y, density="discrete").discrete
    for v, cuts in zip(X, [[5.55, 6.15], [2.95, 3.35], [2.45, 4.75], [0.8, 1.75]], strict=True):
        assert codes[v].tolist() == np.searchsorted(cuts, X[v]).tolist()


@pytest.mark.parametrize("density", ["discrete", "gaussian"])
def test_400_attributes_do_not_underflow(density):
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, 400)) + 3 * y[:, None]
    clf = fit("naive_bayes", (X, y), density=density)
    assert np.isfinite(clf.predict_log_proba(X)).all()
    assert clf.score(X, y) == 1


@pytest.mark.parametrize("smoothing", ["hierarchical", 1])
def test_memory_follows_the_rows_and_not_the_cells(smoothing):
    X = pd.DataFrame(np.random.default_rng(0).integers(10, size=(30, 13)))
    method = Formulation(None, [Augmented(), *(Require(u, 12) for u in range(12))])
    tracemalloc.start()
    clf = fit(method, (X, np.arange(30) % 2), categorical="all", smoothing=smoothing)
    assert_distribution(clf.predict_proba(X))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_odd_names():
    X, y = chain_table(names=[7, 3, "a b", "a_b", "edad (años)", "class"])
    clf = fit(formulations.tan().subject_to(Require(7, "class"), Forbid("a b", "a_b")), (X, y))
    assert clf.graph_.has_edge(7, "class")
    assert clf.graph_.out_degree("class_") == 6
    with pytest.raises(ValueError, match="in order"):
        clf.predict(X.iloc[:, ::-1])
    with pytest.raises(ValueError, match=r"repeat: \[7\]"):
        fit("tan", (X.rename(columns={3: 7}), y))


def test_reordered_columns_are_refused():
    X, y = chain_table()
    with pytest.raises(ValueError, match="same order"):
        fit("tan", (X, y)).predict(X.iloc[:, ::-1])


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype({"d": "category", "flag": "category"}),
        lambda X: X.astype(object),
        lambda X: X.to_numpy(),
        lambda X: X.to_numpy().tolist(),
    ],
)
def test_dtypes_and_containers(convert):
    X, y = mixed()
    X = X.assign(flag=X.a > 6, b=X.b.mask(X.a < 5), d=X.d.mask(X.a > 7))
    found = fit("tan", (convert(X), y)).predict_proba(convert(X))
    assert found == pytest.approx(fit("tan", (X, y)).predict_proba(X))


def test_refusals_name_the_column_and_row():
    X, y = mixed()
    with pytest.raises(ValueError, match=r"'target'.*row 4"):
        fit("tan", (X, y.mask(np.arange(90) == 4)))
    with pytest.raises(ValueError, match=r"'b'.*infinite.*row 2"):
        fit("tan", (X.assign(b=X.b.mask(np.arange(90) == 2, np.inf)), y))
    with pytest.raises(ValueError, match=r"'a'.*row 0 holds 'tall'"):
        fit("tan", (X, y)).predict(X.assign(a="tall"))
    with pytest.raises(ValueError, match="Too many categories in column 'many'"):
        fit(
            "tan",
            (pd.DataFrame({"many": [f"v{n // 2}" for n in range(30_000)]}), np.arange(30_000) % 2),
        )


def test_identical_columns_give_the_same_graph_in_every_process():
    script = (
        "import bcopt; X, y = bcopt.load_table('iris');"
        "X = X.iloc[:, [2] * 5].set_axis([*'vwxyz'], axis=1);"
        "print([bcopt.BayesNetClassifier(f).fit(X, y).solution_.arcs "
        "for f in ('tan', 'bcom', 'ban')])"
    )
    runs = {
        subprocess.run(
            [sys.executable, "-c", script],
            env={**os.environ, "PYTHONHASHSEED": seed},
            capture_output=True,
            check=True,
        ).stdout
        for seed in "12"
    }
    assert len(runs) == 1


def random_table(rng):
    rows = int(rng.integers(1, 30))
    makers = [
        lambda: rng.normal(size=rows) * 10.0 ** rng.integers(-30, 30),
        lambda: pd.array(rng.integers(3, size=rows), dtype="Int8"),
        lambda: rng.choice(["(0, 2]", "07", "None", "Ñandú"], rows),
        lambda: pd.array(rng.random(rows) < 0.2, dtype="boolean"),
        lambda: pd.Categorical(rng.integers(2, size=rows), categories=range(4)),
        lambda: np.full(rows, 2.5),
        lambda: rng.choice(np.array([1, "a", 2.5, (1, 2)], dtype=object), rows),
    ]
    names = rng.permutation(np.array([0, "class", "a b", "<script>", (1, 2), ""], dtype=object))
    columns = [pd.Series(makers[rng.integers(7)]()) for _ in range(rng.integers(1, 6))]
    X = pd.concat([x.mask(rng.random(rows) < rng.choice([0, 0, 0.3, 1])) for x in columns], axis=1)
    X.columns = pd.Index(names[: len(columns)], dtype=object, tupleize_cols=False)
    return X, rng.integers(rng.integers(1, 4), size=rows)


@EVERY_DENSITY
@pytest.mark.parametrize("method", [*METHODS, "ensemble"])
def test_random_tables_give_probabilities(method, density):
    rng = np.random.default_rng([*map(ord, method + density)])
    for _ in range(3):
        X, y = random_table(rng)
        missing = rng.choice(["category", "impute", "ignore"]).item()
        estimator = BayesNetEnsemble(2, missing=missing)
        if method != "ensemble":
            smoothing = ["hierarchical", 0, 0.5][rng.integers(3)]
            estimator = BayesNetClassifier(
                method, density=density, missing=missing, smoothing=smoothing
            )
        estimator.fit(X[: len(X) // 2 + 1], y[: len(X) // 2 + 1])
        try:
            assert_distribution(estimator.predict_proba(X))
        except ValueError as error:  # a column that was empty at training counts as numeric
            assert "is numeric, but row" in str(error)


DOSES = pd.Series(np.arange(90) % 25 / 4).astype(str)


def test_a_target_that_is_a_measurement():
    X, _ = mixed()
    with pytest.warns(UserWarning, match="looks like a measurement.*25 values"):
        dataset(X, DOSES)
    with pytest.raises(ValueError, match=r"'dose' holds 0\.25.*ranges"):
        dataset(X, DOSES.astype(float).rename("dose"))


def test_what_is_no_table_is_refused_with_the_way_out():
    X, y = chain_table()
    clf = fit("naive_bayes")
    for wrong in (X.iloc[0].to_dict(), X.to_dict("records"), X.to_dict("list")):
        with pytest.raises(ValueError, match=r"pandas\.DataFrame"):
            clf.predict(wrong)
    with pytest.raises(ValueError, match=r"X\.drop\(columns='kind'\)"):
        clf.fit(X.assign(kind=y), "kind")


def test_a_label_like_no_other_gets_a_list_and_no_guess():
    X, y = chain_table()
    table = X, np.where(y, "ill", "well")
    clf = fit("naive_bayes", table)
    for ask in (
        lambda: fit("naive_bayes", table, class_weight={0: 2}),
        lambda: clf.explain(X, label=0),
        lambda: clf.network_.query("a", {"class": 0}),
    ):
        with pytest.raises(ValueError, match=r"0\. Training had 'ill', 'well'\.$"):
            ask()
