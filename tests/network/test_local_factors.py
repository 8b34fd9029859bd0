"""What local factors achieve, and what they must not break. All tables are synthetic."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from oracle import fit
from scipy.spatial import KDTree
from sklearn.base import clone
from sklearn.metrics import log_loss

import bcopt
from bcopt import BayesNetClassifier, BayesNetEnsemble, formulations
from bcopt.constraints import Forbid, Require
from bcopt.data.table import EncodedRows
from bcopt.network.local_factors import RadialBasisFunctions, Scope, Warp


def spirals(rows, seed=0):
    """Two interleaved arms in u and v, beside a weak category and a column of noise."""
    rng = np.random.default_rng(seed)
    y, turn = rng.integers(2, size=rows), rng.uniform(1, 10, rows)
    u, v = turn * [np.cos(turn + np.pi * y), np.sin(turn + np.pi * y)] + rng.normal(
        0, 0.4, (2, rows)
    )
    shade = np.where(rng.random(rows) < 0.3 + 0.3 * y, "dark", "light")
    X = pd.DataFrame({"u": u, "v": v, "shade": shade, "noise": rng.normal(size=rows)})
    return X, pd.Series(y, name="class")


def with_gaps(X, share):
    return X.mask(np.random.default_rng(1).random(X.shape) < share)


TRAIN, TEST = spirals(400), spirals(600, seed=1)
JOINED = formulations.tan().subject_to(Require("u", "v"), Require("shade", "noise"))


@pytest.fixture(scope="module")
def clf():
    return fit("discriminative", TRAIN)


def test_they_follow_a_curved_boundary(clf):
    assert clf.score(*TEST) > 0.95
    assert fit("discriminative", TRAIN, local_factors=False).score(*TEST) < 0.9


def test_rbfs_equal_their_formula():
    centres = {0: np.array([0.5, np.nan, -1.0]), 1: np.array([0.0, 1.0, 2.0])}
    heights, offset = np.array([[1.0], [10.0], [100.0]]), 7.0
    rbfs = RadialBasisFunctions([Scope(0, (0, 1))], 0.6, centres, heights, np.array([[offset]]))
    rows = EncodedRows(np.array([[0, 0, 0], [2, 3, -1]]), {0: np.array([1.0, 0.0, 1.0])})
    ((_, found),) = rbfs.log_scores(rows)
    mean_distances = np.array([[0.25 + 2, 4], [0.25 + 2, 1 + 2]]) / 2
    expected = np.exp(-0.6 * mean_distances) @ [1, 100] + offset
    assert found[:, 0] == pytest.approx([*expected, 0])


def test_a_centre_may_hold_several_categories():
    centres = {0: np.array([[0.0], [0.0], [1.0]])}
    rbfs = RadialBasisFunctions([Scope(0, (0,))], 0.5, centres, np.ones((1, 1)), np.zeros((1, 1)))
    ((_, found),) = rbfs.log_scores(EncodedRows(np.array([[0, 1, 2]]), {}))
    squared = ((np.eye(3) - [2 / 3, 1 / 3, 0]) ** 2).sum(axis=1)
    assert found[:, 0] == pytest.approx(np.exp(-0.5 * squared))


def test_every_centre_is_the_mean_of_three_rows_of_its_own():
    X = TRAIN[0][:90]
    y = (X.u * X.v > 0).rename("class")
    copies = np.repeat(np.arange(90), 1 + 3 * (np.arange(90) % 4 == 0))
    (learned,) = fit(JOINED, (X.iloc[copies], y[copies]), weights=True)._fits
    local, rows = learned.networks[0].local, learned.encode(X)
    triples = np.array(list(combinations(range(90), 3)))

    def warped(columns):
        return np.column_stack([local.warps[v](rows.values[v]) for v in columns])

    numeric = [v for v in local.rbfs.centres if v in local.warps]
    stored = [(knn.centres, warped(knn.columns) @ knn.metric) for knn in local.knns]
    stored.append((np.column_stack([local.rbfs.centres[v] for v in numeric]), warped(numeric)))
    assert len(stored) > 1
    for centres, points in stored:
        distances, found = KDTree(points[triples].mean(axis=1)).query(centres)
        assert distances.max() < 1e-9
        assert points.shape[1] == 1 or len(np.unique(triples[found])) == 3 * len(centres)
    for v, warp in local.warps.items():
        assert np.abs(warp.knots[1:-1, None] - rows.values[v]).min() > 1e-9


def test_a_warp_tames_an_outlier_and_keeps_gaps():
    values = np.append(np.linspace(0, 1, 200), 1e6)
    low, high, far, gap = Warp.fit(values, np.ones(201))(np.array([0.1, 0.9, 1e9, np.nan]))
    assert high - low > 1
    assert high < far < 3
    assert np.isnan(gap)


def test_a_factor_reads_only_its_family():
    """So without an arc between them, what u contributes does not depend on v."""
    X = TEST[0][:50]
    apart = formulations.discriminative().subject_to(Forbid("v", "u"), Require("class", "u"))
    model = fit(apart, TRAIN)
    before, after = (model.explain(rows, 0, 1) for rows in (X, X.assign(v=-X.v)))
    assert before["u"].to_numpy() == pytest.approx(after["u"].to_numpy())
    assert before["v"].to_numpy() != pytest.approx(after["v"].to_numpy())


@pytest.mark.parametrize("name", ["discriminative", "k_best", "exact_dag", "bcom"])
def test_explanations_add_up_and_a_lone_row_agrees(name):
    model = fit(name, (with_gaps(TRAIN[0], 0.1), TRAIN[1]), weights=True, missing="ignore")
    X = with_gaps(TEST[0][:12], 0.3)
    X.loc[0, "shade"], X.loc[1, "u"] = "unseen", 1e30
    logs = model.predict_log_proba(X)
    assert model.explain(X, 1, 0).sum(axis=1).to_numpy() == pytest.approx(logs @ [-1, 1])
    alone = np.vstack([model.predict_log_proba(X[i : i + 1]) for i in range(1, len(X))])
    assert alone == pytest.approx(logs[1:], abs=1e-9)


def test_gaps_that_training_never_had_breed_no_confidence(clf):
    X, y = TEST
    prior = TRAIN[1].value_counts(normalize=True).sort_index().to_numpy()
    assert clf.predict_proba(with_gaps(X[:1], 1))[0] == pytest.approx(prior, abs=0.01)
    assert log_loss(y, clf.predict_proba(X.assign(u=np.nan))) < np.log(2) + 0.05


def test_units_change_nothing(clf):
    def rescaled(X):
        return X.assign(u=1000 * X.u + 5)

    other = fit("discriminative", (rescaled(TRAIN[0]), TRAIN[1]))
    expected = clf.predict_proba(TEST[0])
    assert other.predict_proba(rescaled(TEST[0])) == pytest.approx(expected, abs=1e-3)


def saved(model, path):
    bcopt.save(model, path)
    return json.loads(path.read_text())


def local_record(document):
    return document["model"]["fit"]["networks"][0]["local_factors"]


def test_a_saved_model_predicts_the_same(tmp_path):
    X = with_gaps(TRAIN[0], 0.1)
    ensemble = BayesNetEnsemble(2).fit(X, TRAIN[1])
    bcopt.save(ensemble, tmp_path / "model.json")
    assert (bcopt.load(tmp_path / "model.json").predict_proba(X) == ensemble.predict_proba(X)).all()


def test_the_record_does_not_grow_with_the_rows(tmp_path):
    few, many = (
        len(json.dumps(local_record(saved(fit(JOINED, spirals(n), weights=True), tmp_path / "m"))))
        for n in (6200, 12_000)
    )
    assert 10_000 < many < 1.1 * few


def test_the_option_leaves_them_out(tmp_path):
    document = saved(BayesNetEnsemble(1, local_factors=False).fit(*TRAIN), tmp_path / "m")
    assert local_record({"model": document["model"]["members"][0]}) is None
    with pytest.raises(ValueError, match="local_factors is True or False"):
        BayesNetClassifier(local_factors="no").fit(*TRAIN)


def negate(array):
    array["value"] = [-x for x in array["value"]]


DAMAGES = {
    "local factor": lambda r: r["votes"][0].update(child=3),
    "knots.*rising": lambda r: negate(r["warps"][0]["knots"]),
    "a local factor": lambda r: r.update(warps=[]),
    "counts.*0 or more": lambda r: negate(r["votes"][0]["counts"]),
    "local factor is": lambda r: r["votes"][0].update(ranks=[7]),
    "sharpness": lambda r: r["bumps"].update(sharpness=-1.0),
    "factor is inconsistent": lambda r: r["bumps"]["centres"].pop(),
}


@pytest.mark.parametrize("fault", DAMAGES)
def test_a_damaged_record_is_refused(fault, tmp_path):
    document = saved(fit(JOINED, TRAIN, weights=True), tmp_path / "m")
    DAMAGES[fault](local_record(document))
    (tmp_path / "m").write_text(json.dumps(document | {"sha256": None}))
    with pytest.raises(ValueError, match=fault):
        bcopt.load(tmp_path / "m")


@pytest.mark.parametrize(
    "model",
    [
        BayesNetClassifier("discriminative"),
        BayesNetClassifier(weights=True, density="gaussian"),
        BayesNetEnsemble(2),
    ],
    ids=["discriminative", "gaussian", "ensemble"],
)
def test_a_weight_equals_copies_in_any_order(model):
    X, y = with_gaps(TRAIN[0][:150], 0.05), TRAIN[1][:150]
    rng = np.random.default_rng(0)
    weights = rng.integers(4, size=150)
    copies = rng.permutation(np.repeat(np.arange(150), weights))
    weighted, repeated = (
        clone(model).fit(X, y, weights),
        clone(model).fit(X.iloc[copies], y[copies]),
    )
    expected = repeated.predict_proba(TEST[0])
    assert weighted.predict_proba(TEST[0]) == pytest.approx(expected, abs=1e-4)


def test_class_weights_equal_row_weights():
    X, y = TRAIN[0][["shade", "noise"]], TRAIN[1]
    by_class = BayesNetEnsemble(1, class_weight={1: 4}).fit(X, y).predict_proba(X)
    assert by_class == pytest.approx(BayesNetEnsemble(1).fit(X, y, 1 + 3 * y).predict_proba(X))
    assert by_class[:, 1].mean() == pytest.approx(0.8, abs=0.05)


def weak_table(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 6))).add_prefix("x")
    y = pd.Series(X.x0 + X.x1 + rng.logistic(size=rows) > 0, name="class")
    return X, y


@pytest.mark.parametrize("scale", [1e3, 1e9])
def test_survey_weights_do_not_breed_confidence(scale):
    (X, y), (X_test, y_test) = weak_table(300, 0), weak_table(2000, 1)
    weights = scale * np.random.default_rng(0).uniform(1, 3, 300)
    plain, weighted = (
        log_loss(y_test, BayesNetClassifier("discriminative").fit(X, y, w).predict_proba(X_test))
        for w in (None, weights)
    )
    assert weighted < plain + 0.04


@pytest.mark.parametrize("copies", [np.full(300, 3), 1 + np.arange(300) % 3], ids=["all", "some"])
def test_repeated_rows_do_not_breed_confidence(copies):
    (X, y), (X_test, y_test) = weak_table(300, 0), weak_table(2000, 1)
    rows = np.repeat(np.arange(300), copies)
    once, repeated = (
        log_loss(y_test, fit("discriminative", table).predict_proba(X_test))
        for table in ((X, y), (X.iloc[rows], y[rows]))
    )
    assert repeated < once + 0.04


def test_a_table_that_was_entered_five_times_gives_the_same_network():
    X, y = weak_table(300, 0)
    once, stacked = (
        fit("discriminative", (pd.concat([X] * k), pd.concat([y] * k))) for k in (1, 5)
    )
    assert stacked.predict_proba(X) == pytest.approx(once.predict_proba(X), abs=0.02)


def test_a_many_valued_column_counts_only_if_it_predicts():
    X, y = weak_table(3000, 0)
    postcode = np.random.default_rng(1).integers(120, size=3000)

    def loss(table, labels):
        model = fit("discriminative", (table[:600], labels[:600]))
        return log_loss(labels[600:], model.predict_proba(table[600:]))

    wider = X.assign(postcode=pd.Categorical(postcode))
    assert loss(wider, y) < loss(X, y) + 0.02
    assert loss(wider, pd.Series(postcode % 2)) < 0.1
