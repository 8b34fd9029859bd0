"""One study, with a user's own constraint, gives the same scores however it is run."""

import runpy
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from importlib import import_module

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

SCRIPT = """
import os, time
import numpy as np
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import ExtraTreeClassifier
from bcopt import BayesNetClassifier, load_table, study
from bcopt.formulations import bcom, itcan

BUDGET = 2

def budget(m):
    yield sum(m.arc[u, v] for u, v in m.arcs) <= BUDGET

def noise(X):
    return X + np.random.normal(size=X.shape)

class Logged(ExtraTreeClassifier):
    def fit(self, X, y):
        if "FITS" in os.environ:
            with open(os.environ["FITS"], "a") as log:
                log.write("." if X.shape[1] not in {"a", "b", "c"} else "")
            if "HANG" in os.environ and os.path.getsize(os.environ["FITS"]) == 2:
                time.sleep(60)
        return super().fit(X, y)

def run(**options):
    folds = KFold(2, shuffle=True)
    estimators = {
        "own": BayesNetClassifier(bcom().subject_to(budget)),
        "itcan": BayesNetClassifier(itcan(cv=2), density="kde", random_state=None),
        "noise": make_pipeline(FunctionTransformer(noise), GaussianNB()),
        "search": GridSearchCV(ExtraTreeClassifier(), {"max_depth": [1, 2]}, cv=folds),
        "bad": BayesNetClassifier(density="none"),
        "logged": Logged(),
    }
    table = load_table("iris")
    return study.compare(estimators, table, KFold(3, shuffle=True), progress=False, **options)

if __name__ == "__main__":
    os.environ["HANG"] = "1"
    run(checkpoint="study.db")
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("user") / "only_here.py"
    path.write_text(SCRIPT)
    return path


@pytest.fixture(scope="module")
def run(script):
    return runpy.run_path(str(script))["run"]


@pytest.fixture(scope="module")
def serial(run):
    return run()


def assert_same_scores(left, right):
    clocks = ["fit_seconds", "predict_seconds"]
    assert_frame_equal(left.drop(columns=clocks), right.drop(columns=clocks), check_exact=True)


def test_serially(run, serial):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    assert_same_scores(run(), serial)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    assert set(serial.dropna(subset="error")["estimator"]) == {"bad"}
    own = serial.loc[serial["estimator"] == "own", ["arcs", "status"]]
    assert own.to_numpy().tolist() == [[2, "optimal"]] * 3


def test_with_joblib(run, serial):
    assert_same_scores(run(n_jobs=2), serial)


def test_on_dask(script, serial, monkeypatch):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        # The worker has started, so it cannot import this module.
        monkeypatch.syspath_prepend(script.parent)
        remote = import_module(script.stem).run(scheduler=cluster.scheduler_address)
    assert_same_scores(remote, serial)


def test_killed_and_resumed(script, run, serial, tmp_path, monkeypatch, pytestconfig):
    fits = tmp_path / "fits"
    fits.touch()
    monkeypatch.setenv("FITS", str(fits))
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    process = subprocess.Popen([sys.executable, script], cwd=tmp_path)
    try:
        # The script hangs in the last fit of its second split.
        while fits.stat().st_size < 2 and process.poll() is None:
            time.sleep(0.02)
    finally:
        process.kill()
        process.wait()
    assert_same_scores(run(checkpoint=tmp_path / "study.db"), serial)
    assert fits.stat().st_size == 2 + 2
    # Had any finished fit been repeated under another key, there would be more.
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        assert database.execute("SELECT count(*) FROM fits").fetchone() == (3 * 5,)
