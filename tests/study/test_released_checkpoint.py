"""`checkpoint-0.2.0.sqlite` holds `run`, as release 0.2.0 wrote it. Never write it again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from sklearn.naive_bayes import GaussianNB

from bcopt import load_table, study


def run(checkpoint):
    methods = {"nb": GaussianNB(), "tan": "tan"}
    return study.compare(methods, load_table("iris"), 2, checkpoint=checkpoint, progress=False)


def records(path):
    with closing(sqlite3.connect(path)) as database:
        return dict(database.execute("SELECT key, scores FROM fits"))


def test_a_released_checkpoint_opens_and_loses_nothing(tmp_path):
    released = Path(__file__).parents[1] / "fixtures" / "checkpoint-0.2.0.sqlite"
    path = shutil.copy(released, tmp_path / "study.db")
    before = records(path)
    results = run(path)
    assert len(before) == 4 and before.items() <= records(path).items()
    stored = [json.loads(scores) for scores in before.values()]
    assert results.query("estimator == 'nb'")["accuracy"].tolist() == [
        findings["accuracy"] for findings in stored if "status" not in findings
    ]
    assert run(path)["fit_seconds"].tolist() == results["fit_seconds"].tolist()
