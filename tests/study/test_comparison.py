import warnings
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneOut,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from bcopt import BayesNetClassifier, BayesNetEnsemble, formulations, objectives
from bcopt.study import compare

IRIS = load_iris(return_X_y=True, as_frame=True)
FOLDS = KFold(3, shuffle=True)


def study(estimators, tables=IRIS, protocol=FOLDS, **options):
    return compare(estimators, tables, protocol, progress=False, **options)


def after(function):
    return make_pipeline(FunctionTransformer(function), GaussianNB())


def test_bcom_protocol_agrees_with_scikit_learn():
    results = study({"nb": GaussianNB()}, protocol="bcom", random_state=3)
    scoring = {"a": "accuracy", "k": make_scorer(cohen_kappa_score), "l": "neg_log_loss"}
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=10, random_state=3)
    expected = cross_validate(GaussianNB(), *IRIS, cv=folds, scoring=scoring)
    np.testing.assert_allclose(results["accuracy"], expected["test_a"])
    np.testing.assert_allclose(results["kappa"], expected["test_k"])
    np.testing.assert_allclose(results["log_loss"], -expected["test_l"])
    assert results["repeat"].tolist() == np.repeat(range(10), 5).tolist()


def test_itcan_protocol_agrees_with_scikit_learn():
    X, y = load_iris(return_X_y=True)
    results = study({"svm": SVC()}, (X.tolist(), y.tolist()), "itcan")
    expected = cross_validate(SVC(), X, y, cv=ShuffleSplit(50, test_size=0.3, random_state=0))
    np.testing.assert_allclose(results["accuracy"], expected["test_score"])
    assert set(zip(results["train_size"], results["test_size"], strict=True)) == {(105, 45)}
    assert results[["log_loss", "arcs", "status", "gap", "error"]].isna().all(axis=None)


@pytest.mark.parametrize("labels", ["aaaaaabbc", "aaabbc"])
def test_classes_smaller_than_the_folds(labels):
    table = np.zeros((len(labels), 1)), list(labels)
    results = study({"prior": DummyClassifier()}, table, "bcom")
    assert results["error"].isna().all()
    assert np.isfinite(results["log_loss"]).all()


def test_a_class_absent_from_training_has_probability_zero():
    results = study({"prior": DummyClassifier()}, ([[0]] * 4, list("abbc")), LeaveOneOut())
    eps = np.finfo(float).eps
    np.testing.assert_allclose(results["log_loss"], -np.log([eps, 1 / 3, 1 / 3, eps]))


def test_failures_and_warnings_are_recorded(capsys):
    noisy = after(lambda X: warnings.warn("careful", stacklevel=1) or X)
    results = compare({"bad": SVC(C=-1), "noisy": noisy}, IRIS, FOLDS).set_index("estimator")
    assert results.loc["bad", "error"].str.contains("'C' parameter").all()
    assert results.loc["bad", "accuracy"].isna().all()
    assert (results.loc["noisy", "warning"] == "careful").all()
    assert (results.loc["noisy", "accuracy"] > 0.8).all()
    captured = capsys.readouterr()
    assert (captured.out, "6/6" in captured.err) == ("", True)


class Solved(DummyClassifier):
    def __init__(self, solves=()):
        super().__init__()
        self.solves = solves

    def fit(self, X, y):
        found = [
            SimpleNamespace(arcs=[0] * n, status=s, gap=gap, caveats=())
            for n, s, gap in self.solves
        ]
        self.solutions_ = found
        if len(found) == 1:
            self.solution_ = found[0]
        else:
            self.estimators_ = [SimpleNamespace(solution_=solution) for solution in found]
        return super().fit(X, y)


def test_solver_facts_are_found_inside_wrappers():
    single = make_pipeline(StandardScaler(), Solved([(7, "optimal", 0)]))
    estimators = {
        "search": GridSearchCV(single, {"standardscaler__with_std": [True]}, cv=2),
        "ensemble": Solved([(2, "time_limit", 0.25), (5, "optimal", 0)]),
    }
    facts = study(estimators)[["arcs", "status", "gap"]].head(2).to_numpy().tolist()
    assert facts == [[7, "optimal", 0], [3.5, "time_limit", 0.25]]


def test_an_interrupted_solve_stops_the_study():
    with pytest.raises(KeyboardInterrupt):
        study({"stopped": Solved([(1, "interrupted", 1)])})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimators": [SVC()]}, "named estimator"),
        ({"tables": IRIS[0]}, "must be a pair"),
        (
            {"tables": {"t": ([[1], [2]], ["a", None])}},
            "'t' has a missing value in its target at row 1",
        ),
        ({"tables": {"t": ([[1], [2]], ["a"])}}, "'t'.*inconsistent"),
        ({"protocol": "cv"}, "'bcom'.*'itcan'"),
        ({"n_jobs": 2, "scheduler": "unused"}, "not both"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        study(**{"estimators": {"nb": GaussianNB()}} | options)


def test_real_estimators_report_their_solves():
    X, y = IRIS
    estimators = {"nb": BayesNetClassifier("naive_bayes"), "ensemble": BayesNetEnsemble(2)}
    # Labels without an index go with rows that have one.
    results = study(estimators, (X.set_axis(X.index[::-1]), y.to_numpy())).set_index("estimator")
    assert results["error"].isna().all()
    assert results.loc["nb", "arcs"].tolist() == [4, 4, 4]
    assert set(results["status"]) == {"optimal"}
    assert (results["accuracy"] > 0.8).all()


def test_what_narrows_a_proof_is_in_the_results():
    screened = formulations.ban().maximize(objectives.FamilyScore(candidates=1))
    methods = {"screened": screened, "whole": formulations.ban()}
    results = study(
        {name: BayesNetClassifier(x, density="discrete") for name, x in methods.items()}
    )
    caveats = results.set_index("estimator")["caveats"]
    assert caveats["screened"].str.contains("screened").all() and caveats["whole"].isna().all()


def test_a_joblib_backend_that_cannot_yield_is_no_obstacle():
    with joblib.parallel_config(backend="multiprocessing"):
        results = study({"nb": GaussianNB()}, n_jobs=1)
    assert results["accuracy"].tolist() == study({"nb": GaussianNB()})["accuracy"].tolist()
