import json
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.datasets import load_iris
from sklearn.model_selection import (
    KFold,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from bcopt import load_table
from bcopt.study import compare

IRIS = load_iris(return_X_y=True, as_frame=True)
FOLDS = KFold(3, shuffle=True)


def study(estimators, tables=IRIS, protocol=FOLDS, **options):
    return compare(estimators, tables, protocol, progress=False, **options)


def after(function):
    return make_pipeline(FunctionTransformer(function), GaussianNB())


def stored(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM fits").fetchone()[0]


OWN_CODE = """
import functools
SCALE = 2
def helper(X, shift=3):
    return X * SCALE + shift
class Step:
    power = 4
    @staticmethod
    def extra():
        return 5
    def __call__(self, X):
        return X ** self.power + self.extra()
@functools.cache
def cached():
    return 6
def make(offset):
    return lambda X: Step()(helper(X)) + offset + cached() + sum(n * 7 for n in [1])
function = make(8)
"""


@pytest.mark.parametrize("edit", "2345678")
def test_any_edit_to_the_users_code_is_refitted(tmp_path, edit):
    def run(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        study({"own": after(namespace["function"])}, checkpoint=tmp_path / "db")
        return stored(tmp_path / "db")

    assert run(OWN_CODE) == run(f"# Moved down.\n{OWN_CODE}") == 3
    assert run(OWN_CODE.replace(edit, "9")) == 6


def test_only_what_changed_is_refitted(tmp_path):
    path, (X, y) = tmp_path / "db", IRIS
    first = study({"nb": GaussianNB()}, checkpoint=path)
    assert_frame_equal(study({"nb": GaussianNB()}, (X.copy(), y), checkpoint=path), first)
    changes = [
        {"estimators": {"nb": GaussianNB(var_smoothing=1), "same": GaussianNB(), "bad": SVC(C=-1)}},
        {"tables": (X.replace(5.1, 5.2), y)},
        {"tables": (X.add_prefix("x"), y)},
        {"tables": (X, pd.Series(np.roll(y, 1), name=y.name))},
        {"protocol": KFold(3)},
        {"random_state": 1},
    ]
    for number, change in enumerate(changes, 2):
        study(**{"estimators": {"nb": GaussianNB()}} | change, checkpoint=path)
        assert stored(path) == 3 * number


def test_an_estimator_that_cannot_be_identified_is_never_reused(tmp_path):
    lock = threading.Lock()
    for fits in (3, 6):
        with pytest.warns(UserWarning, match="'own' has changed"):
            study({"own": after(lambda X: lock and X)}, checkpoint=tmp_path / "db")
        assert stored(tmp_path / "db") == fits


def test_another_file_is_not_overwritten_as_a_checkpoint(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="as a checkpoint"):
        study({"nb": GaussianNB()}, checkpoint=path)
    assert path.read_text() == "a,b\n1,2\n"


def run(checkpoint):
    """The fixtures hold this, as each release wrote it. Never write them again."""
    methods = {"nb": GaussianNB(), "tan": "tan"}
    return compare(methods, load_table("iris"), 2, checkpoint=checkpoint, progress=False)


def records(path):
    with closing(sqlite3.connect(path)) as database:
        return dict(database.execute("SELECT key, scores FROM fits"))


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_a_released_checkpoint_opens_and_loses_nothing(release, tmp_path):
    released = Path(__file__).parents[1] / "fixtures" / f"checkpoint-{release}.sqlite"
    path = shutil.copy(released, tmp_path / "study.db")
    before = records(path)
    results = run(path)
    assert len(before) == 4 and before.items() <= records(path).items()
    stored = [json.loads(scores) for scores in before.values()]
    assert results.query("estimator == 'nb'")["accuracy"].tolist() == [
        findings["accuracy"] for findings in stored if "status" not in findings
    ]
    assert run(path)["fit_seconds"].tolist() == results["fit_seconds"].tolist()
