"""Ctrl-C stops a whole study, keeps what was finished, and never stores the interrupted fit."""

import signal
import sqlite3
import warnings
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB

from bcopt import BayesNetClassifier, BayesNetEnsemble, formulations, load_table, study
from bcopt.study.comparison import proof_of

IRIS = load_table("iris")
FOLDS = KFold(2, shuffle=True)


def press():
    signal.raise_signal(signal.SIGINT)


def raise_it():
    raise KeyboardInterrupt


def cut_short(interrupt, log):
    """A classifier whose search is interrupted after a solve, so that its fit only warns."""

    def search(formulation, task):
        task.solve(formulation)
        with log.open("a") as file:
            file.write(".")
        interrupt()

    return BayesNetClassifier(formulations.tan().set_params(search=search), density="discrete")


class Deaf(GaussianNB):
    def fit(self, X, y):
        with suppress(KeyboardInterrupt):
            press()
        return super().fit(X, y)


def interrupted_study(estimator, checkpoint, **options):
    """Return the names in the finished rows, after checking that the checkpoint has just those."""
    estimators = {"first": GaussianNB(), "cut": estimator, "last": GaussianNB(var_smoothing=1)}
    with pytest.raises(KeyboardInterrupt) as caught:
        study.compare(estimators, IRIS, FOLDS, checkpoint=checkpoint, progress=False, **options)
    results = caught.value.results
    with closing(sqlite3.connect(checkpoint)) as database:
        assert database.execute("SELECT count(*) FROM fits").fetchone() == (len(results),)
    assert results["accuracy"].notna().all()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return results["estimator"].tolist()


@pytest.mark.parametrize("interrupt", [press, raise_it])
@pytest.mark.parametrize("in_a_grid", [False, True])
def test_a_fit_that_only_warns_stops_the_study_at_once(tmp_path, interrupt, in_a_grid):
    estimator = cut_short(interrupt, tmp_path / "log")
    if in_a_grid:
        estimator = GridSearchCV(estimator, {"bins": [3, 4]}, cv=2)
    assert interrupted_study(estimator, tmp_path / "db") == ["first"]
    assert (tmp_path / "log").read_text() == "."


@pytest.mark.parametrize("interrupt", [press, raise_it])
def test_so_does_an_ensemble_that_keeps_its_first_members(tmp_path, monkeypatch, interrupt):
    fit, fitted = BayesNetClassifier.fit, []

    def fit_only_once(self, *arguments, **named):
        if fitted:
            interrupt()
        fitted.append(fit(self, *arguments, **named))
        return self

    monkeypatch.setattr(BayesNetClassifier, "fit", fit_only_once)
    assert interrupted_study(BayesNetEnsemble(3), tmp_path / "db") == ["first"]


def test_so_does_a_fit_that_swallows_the_signal(tmp_path):
    assert interrupted_study(Deaf(), tmp_path / "db") == ["first"]


def test_an_interrupt_in_a_joblib_worker(tmp_path):
    estimator = cut_short(press, tmp_path / "log")
    assert "cut" not in interrupted_study(estimator, tmp_path / "db", n_jobs=2)


def test_an_interrupt_on_a_dask_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        estimator, address = cut_short(raise_it, tmp_path / "log"), cluster.scheduler_address
        assert "cut" not in interrupted_study(estimator, tmp_path / "db", scheduler=address)


def test_ctrl_c_is_known_by_the_status_and_not_by_a_warning(tmp_path):
    class Silent(GridSearchCV):
        def fit(self, X, y):
            with warnings.catch_warnings(action="ignore"):
                return super().fit(X, y)

    grid = Silent(cut_short(raise_it, tmp_path / "log"), {"bins": [3, 4]}, cv=2)
    assert interrupted_study(grid, tmp_path / "db") == ["first"]
    assert (tmp_path / "log").read_text() == "."


def test_any_other_status_is_unproved():
    solves = [SimpleNamespace(status=x, gap=0, caveats=()) for x in ("optimal", "iteration_limit")]
    assert proof_of(solves)["status"] == "iteration_limit"


def test_a_worker_keeps_scikit_learns_configuration():
    class Reporting(GaussianNB):
        def fit(self, X, y):
            raise ValueError(sklearn.get_config()["working_memory"])

    with sklearn.config_context(working_memory=77):
        results = study.compare({"nb": Reporting()}, IRIS, FOLDS, n_jobs=2, progress=False)
    assert set(results["error"]) == {"ValueError: 77"}
