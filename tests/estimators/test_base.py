"""The estimators as scikit-learn sees them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import chain_table, fit
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from bcopt import BayesNet, BayesNetClassifier, BayesNetEnsemble, formulations, scores
from bcopt.constraints import Forbid, MaxParents

IRIS = load_iris(return_X_y=True, as_frame=True)


@parametrize_with_checks(
    [
        BayesNetClassifier(),
        BayesNetClassifier("bcom", density="kde"),
        BayesNetEnsemble(2),
        BayesNet(),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_grid_search_reaches_inside_a_formulation():
    pipeline = make_pipeline(
        StandardScaler(), BayesNetClassifier(formulations.tan(scores.KnnCMI()))
    )
    grid = {"bayesnetclassifier__formulation__objective__measure__k": [2, 9]}
    best = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, error_score="raise").fit(*IRIS)
    k = next(iter(best.best_params_.values()))
    direct = fit(formulations.tan(scores.KnnCMI(k)), IRIS).solution_.objective
    assert best.best_estimator_[-1].solution_.objective == pytest.approx(direct)


def test_a_pickle_holds_nothing_of_the_solver():
    clf = fit("itcan", IRIS, density="kde")
    blob = pickle.dumps(clf)
    assert b"pyomo" not in blob
    assert b"highspy" not in blob
    assert np.array_equal(pickle.loads(blob).predict_proba(IRIS[0]), clf.predict_proba(IRIS[0]))


def test_two_fits_in_two_threads():
    def arcs(seed):
        return fit("ban", chain_table(seed, rows=300, names="abcdefgh")).solution_.arcs

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(arcs, range(4))) == list(map(arcs, range(4)))


def test_the_ensemble_repeats_and_its_members_obey():
    X, y = IRIS
    rules = [MaxParents(1), Forbid(X.columns[2], X.columns[3]), Forbid(X.columns[3], X.columns[2])]
    first, second = (BayesNetEnsemble(constraints=rules, random_state=3).fit(X, y) for _ in "12")
    assert np.array_equal(first.predict_proba(X), second.predict_proba(X))
    for member in first.estimators_:
        assert max(dict(member.graph_.in_degree).values()) <= 2
        assert not member.graph_.subgraph(X.columns[2:]).edges
    mean = np.mean([member.predict_log_proba(X) for member in first.estimators_], axis=0)
    assert np.diff(first.predict_log_proba(X)) == pytest.approx(np.diff(mean))


@pytest.mark.parametrize(
    "estimator",
    [
        BayesNetClassifier(),
        BayesNetClassifier("exact_dag"),
        BayesNetClassifier("chow_liu", density="gaussian"),
        BayesNetEnsemble(2),
    ],
)
def test_contributions_add_up_to_the_log_odds(estimator):
    X, y = IRIS
    gappy = X.mask(np.random.default_rng(0).random(X.shape) < 0.3)
    logs = estimator.fit(X, y).predict_log_proba(gappy)
    explained = estimator.explain(gappy)
    assert explained.sum(axis=1).to_numpy() == pytest.approx(
        np.diff(np.sort(logs))[:, -1], abs=1e-9
    )
    assert not explained[X.columns].to_numpy()[gappy.isna()].any()
    chosen = estimator.explain(gappy, label=0, against=2).sum(axis=1)
    assert chosen.to_numpy() == pytest.approx(logs[:, 0] - logs[:, 2], abs=1e-9)


def test_naive_bayes_contributions_and_importances():
    X, y = chain_table(rows=200)
    X["noise"] = np.random.default_rng(1).choice(["p", "q"], 200)
    clf = fit("naive_bayes", (X, y), smoothing=1)
    p = [((X.a[y == k] == X.a[0]).sum() + 1) / ((y == k).sum() + 3) for k in (0, 1)]
    assert clf.explain(X[:1], 1, 0)["a"].item() == pytest.approx(np.log(p[1] / p[0]))
    sizes = clf.explain(X)[X.columns].abs().mean()
    assert clf.feature_importances_ == pytest.approx((sizes / sizes.sum()).to_numpy())
    assert sizes.idxmin() == "noise"


def test_a_method_s_own_argument_is_no_parameter():
    with pytest.raises(ValueError, match=r"formulation__k.*kdb\(k=1\)"):
        BayesNetClassifier("kdb").set_params(formulation__k=1)
    with pytest.raises(ValueError, match="Invalid parameter"):
        BayesNetEnsemble().set_params(formulation__k=1)
