"""Weights against repeated rows, and `partial_fit` against one fit."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import chain_table, fit
from sklearn import config_context
from sklearn.ensemble import AdaBoostClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_validate, train_test_split

import bcopt
from bcopt import BayesNetClassifier, formulations, scores


def mixed(rows=90):
    """Synthetic: two categorical columns and two numeric ones with ties, and some gaps."""
    X, y = chain_table(rows=rows, names="ab", classes=3)
    rng = np.random.default_rng(1)
    X["c"] = (y + rng.normal(size=rows)).round(1)
    X["d"] = (X.c * (y - 1) + rng.normal(size=rows)).round(1)
    return X.mask(rng.random(X.shape) < 0.04), y


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *(("tan", {"density": d}) for d in ("auto", "gaussian", "student", "kde", "flexible")),
        *((method, {}) for method in ("itcan", "bcom", "exact_dag", "chow_liu", "aode")),
        ("kdb", {"discretizer": "quantile", "missing": "impute", "smoothing": 1}),
        (formulations.bcom(scores.DiscreteCMI()), {}),
    ],
    ids=repr,
)
def test_a_weight_equals_repeating_the_row_in_any_order(method, options):
    (X, y), rng = mixed(), np.random.default_rng(2)
    weights = rng.integers(4, size=len(X))
    rows = rng.permutation(np.repeat(np.arange(len(X)), weights))
    weighted = BayesNetClassifier(method, **options).fit(X, y, sample_weight=weights)
    repeated = fit(method, (X.iloc[rows], y.iloc[rows]), **options)
    assert weighted.solution_.objective == pytest.approx(repeated.solution_.objective)
    assert weighted.predict_proba(X) == pytest.approx(repeated.predict_proba(X))
    assert weighted.feature_importances_ == pytest.approx(repeated.feature_importances_)


def test_class_weights_and_small_weights():
    X, y = mixed()

    def p(weights=None, **options):
        return BayesNetClassifier(**options).fit(X, y, sample_weight=weights).predict_proba(X)

    assert p(class_weight={1: 3}) == pytest.approx(p(np.where(y == 1, 3, 1)))
    assert p(class_weight="balanced") == pytest.approx(p(30 / np.bincount(y)[y]))
    assert p(np.full(90, 1 / 90)) == pytest.approx(p())
    assert p(y != 2).shape == (90, 2)
    for weights, options, message in [
        (-np.ones(90), {}, "Negative"),
        (np.zeros(90), {}, "zero"),
        (np.ones(3), {}, "90 rows"),
        (None, {"class_weight": {"1": 2}}, "nearest is 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            p(weights, **options)


def test_weights_are_routed():
    (X, y), weights = mixed(), np.arange(90) % 3 + 1
    with config_context(enable_metadata_routing=True):
        clf = BayesNetClassifier().set_fit_request(sample_weight=True)
        clf.set_score_request(sample_weight=False)
        folds = [(np.arange(60), np.arange(60, 90))]
        run = cross_validate(
            clf, X, y, cv=folds, params={"sample_weight": weights}, return_estimator=True
        )
    direct = BayesNetClassifier().fit(X[:60], y[:60], weights[:60])
    assert run["estimator"][0].predict_proba(X) == pytest.approx(direct.predict_proba(X))


def test_boosting_beats_naive_bayes(uci):
    X, y = uci("kr-vs-kp")
    X, X_test, y, y_test = train_test_split(
        X.apply(lambda c: pd.factorize(c)[0]), y, random_state=0
    )
    plain = BayesNetClassifier("naive_bayes", categorical="all")
    boosted = AdaBoostClassifier(plain, n_estimators=15, random_state=0)
    assert boosted.fit(X, y).score(X_test, y_test) > plain.fit(X, y).score(X_test, y_test) + 0.03


@pytest.mark.parametrize("missing", ["category", "ignore"])
@pytest.mark.parametrize("density", ["discrete", "gaussian", "student"])
def test_pieces_equal_one_fit(density, missing, tmp_path):
    X, y = mixed(120)
    # The first piece has one value of `a`, no gap in `b`, and no row of the last class.
    first = (X.a == "v1") & X.b.notna() & (y < 2)
    arcs = [*(("class", v) for v in X), ("a", "b"), ("c", "d"), ("b", "d")]
    options = {
        "density": density,
        "missing": missing,
        "smoothing": 1,
        "discretizer": {"c": [0, 1], "d": [0]},
    }
    weights = np.arange(120) % 3
    clf = BayesNetClassifier(formulations.given(arcs), **options)
    clf.partial_fit(X[first], y[first], [0, 1, 2], weights[first])
    for rows in np.array_split(np.flatnonzero(~first), 3):
        if density != "gaussian":  # a file drops groups of one or two rows, of which it has many
            bcopt.save(clf, tmp_path / "m.json")
            clf = bcopt.load(tmp_path / "m.json")
        clf.partial_fit(X.iloc[rows], y.iloc[rows], sample_weight=weights[rows])
    whole = BayesNetClassifier(formulations.given(arcs), **options).fit(X, y, weights)
    # Student's priors are in the units of the first piece, so it is only close.
    tolerance = 0.03 if density == "student" else 1e-9
    assert clf.predict_proba(X) == pytest.approx(whole.predict_proba(X), abs=tolerance)
    pd.testing.assert_frame_equal(clf.network_.table("b"), whole.network_.table("b"))


@pytest.mark.parametrize("density", ["discrete", "student", "gaussian"])
def test_memory_does_not_grow_with_the_pieces(density):
    (X, y), sizes = mixed(600), []
    clf, rng = BayesNetClassifier(density=density), np.random.default_rng(0)
    for _ in range(12):
        clf.partial_fit(X.assign(c=X.c + rng.normal(0, 0.01, 600)), y)
        sizes.append(len(pickle.dumps(clf)))
    assert sizes[-1] < 1.05 * sizes[6]


def test_what_cannot_be_updated_says_why():
    X, y = mixed()
    clf = BayesNetClassifier().partial_fit(X[y < 2], y[y < 2])
    before = clf.predict_proba(X)
    with pytest.raises(ValueError, match=r"class 2.*`classes`"):
        clf.partial_fit(X, y)
    assert (clf.predict_proba(X) == before).all()
    with pytest.raises(ValueError, match="balanced"):
        BayesNetClassifier(class_weight="balanced").partial_fit(X, y)
    old = bcopt.load(Path(__file__).parents[1] / "fixtures/version-1/discrete.json")
    with pytest.raises(ValueError, match="version 1"):
        old.partial_fit(pd.DataFrame([[0, 0, "07"]], columns=old.feature_names_in_), ["=a"])
    for absent in (BayesNetClassifier("discriminative"), BayesNetClassifier(density="kde")):
        assert not hasattr(absent, "partial_fit")


def test_copies_leave_a_fold_together_and_chance_repeats_do_not():
    rng = np.random.default_rng(0)
    noise, y = pd.DataFrame(rng.integers(6, size=(150, 6))).astype(str), rng.integers(2, size=150)
    tripled = fit("itcan", (pd.concat([noise] * 3), np.tile(y, 3)), density="discrete")
    assert tripled.solution_.validation < 0.62
    bits = pd.DataFrame(rng.integers(2, size=(2000, 2))).astype(str)
    assert fit("itcan", (bits, bits[0] == bits[1])).solution_.validation == 1


def noisy_table(kind, rows=3000):
    """Synthetic: six weak signs of the class, as numbers or as categories."""
    rng = np.random.default_rng(3)
    y = rng.integers(2, size=rows)
    X = pd.DataFrame(rng.normal(0.5 * y[:, None], size=(rows, 6)))
    return (X if kind == "numbers" else X.round().astype("category")), y


HEAVY_TAILS = {
    "fractions": lambda rng, n: rng.lognormal(0, 2.2, n),
    "integers": lambda rng, n: np.ceil(rng.pareto(1.1, n)),
    "a few giants": lambda rng, n: np.where(rng.random(n) < 0.02, 500, 1),
}


@pytest.mark.parametrize("tail", HEAVY_TAILS)
@pytest.mark.parametrize("kind", ["numbers", "categories"])
@pytest.mark.parametrize("options", [{}, {"weights": True}], ids=["generative", "weighted"])
def test_heavy_tailed_weights_breed_no_confidence(options, kind, tail):
    (X, y), weights = noisy_table(kind), HEAVY_TAILS[tail](np.random.default_rng(4), 1000)
    plain, weighted = (
        log_loss(
            y[1000:],
            BayesNetClassifier(**options).fit(X[:1000], y[:1000], w).predict_proba(X[1000:]),
        )
        for w in (None, weights)
    )
    assert weighted < plain + 0.08


@pytest.mark.parametrize("options", [{}, {"weights": True}], ids=["generative", "weighted"])
def test_heavy_tailed_integer_weights_equal_repeated_rows(options):
    X, y = noisy_table("numbers", 300)
    weights = np.ceil(np.random.default_rng(5).lognormal(0, 1.7, 300)).astype(int)
    rows = np.random.default_rng(6).permutation(np.repeat(np.arange(300), weights))
    weighted = BayesNetClassifier(**options).fit(X, y, weights)
    repeated = BayesNetClassifier(**options).fit(X.iloc[rows], y[rows])
    assert weighted.predict_proba(X) == pytest.approx(repeated.predict_proba(X), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"weights": True}], ids=["generative", "weighted"])
def test_heavy_weights_that_matter_are_honoured(options):
    """The light rows, which are most, have the wrong labels."""
    X, y = noisy_table("numbers")
    trusted = np.arange(3000) % 5 == 0
    clf = BayesNetClassifier(**options).fit(X, np.where(trusted, y, 1 - y), 1 + 199 * trusted)
    assert clf.score(X, y) > 0.65


@pytest.mark.parametrize("at_first", [7.5, np.nan], ids=["constant", "empty"])
@pytest.mark.parametrize("density", ["auto", "discrete", "gaussian", "student"])
@pytest.mark.parametrize("piece", [1, 300])
def test_a_column_is_used_once_it_varies(at_first, density, piece, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1000)
    X = pd.DataFrame({"flow": rng.normal(500 + 80 * y, 20), "other": rng.normal(size=1000)})
    clf = BayesNetClassifier(density=density).partial_fit(X[:40].assign(flow=at_first), y[:40])
    bcopt.save(clf, tmp_path / "m.json")
    clf = bcopt.load(tmp_path / "m.json")
    for start in range(40, 40 + 15 * min(piece, 20), piece):
        clf.partial_fit(X[start : start + piece], y[start : start + piece])
    clf.partial_fit(X[400:700], y[400:700])
    assert clf.score(X[700:], y[700:]) > 0.85


def test_a_level_that_arrives_later_gets_its_own_bin():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"stars": rng.integers(1, 6, 400)})
    y, first = (X.stars % 2).rename("odd"), X.stars.isin([1, 4])
    clf = BayesNetClassifier(density="discrete", smoothing=1).partial_fit(X[first], y[first])
    clf.partial_fit(X[~first], y[~first])
    whole = fit("tan", (X, y), density="discrete", smoothing=1)
    assert clf.predict_proba(X) == pytest.approx(whole.predict_proba(X))
    assert set(clf.network_.sample(300, random_state=0).stars) == {1, 2, 3, 4, 5}


def test_a_multinet_may_start_without_rows_of_a_class():
    X, y = mixed()
    clf = BayesNetClassifier("chow_liu").partial_fit(X[y < 2], y[y < 2], classes=[0, 1, 2])
    assert clf.partial_fit(X[y == 2], y[y == 2]).score(X[y == 2], y[y == 2]) > 0.5
