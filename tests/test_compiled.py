"""Compiled loops: what they cost a fit, and that threads change nothing."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd

import bcopt
from bcopt import limits, scores
from bcopt.compiled import _Deferred, compiled


def run(script, **variables):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == 0, done.stderr


def test_a_small_tan_does_not_import_numba():
    run("""
import sys, bcopt
for method in ("naive_bayes", "tan"):
    bcopt.BayesNetClassifier(method).fit(*bcopt.load_table("wine"))
# On so few synthetic rows many arcs tie, and the first relaxation has cycles.
import numpy as np
codes = np.random.default_rng(0).integers(2, size=(12, 61))
bcopt.BayesNetClassifier("tan", categorical="all").fit(codes[:, 1:], codes[:, 0])
assert "numba" not in sys.modules
""")


def test_compiling_is_off_the_clock_and_needs_no_cache():
    source = {"np": np}
    exec("def total(x):\n    return np.sort(x).sum()", source)  # with no file, nothing is cached
    wall, clock = limits.perf_counter(), limits.clock()
    assert compiled(source["total"])(np.arange(4.0)) == 6
    assert limits.clock() - clock < (limits.perf_counter() - wall) / 2


def test_threads_give_the_same_results_and_each_loop_compiles_once(monkeypatch):
    monkeypatch.setattr("bcopt.scores.local._ROWS_AT_ONCE", 1000)
    monkeypatch.setattr("bcopt.scores.measures._POINTS_AT_ONCE", 100)
    X, y = bcopt.load_table("wine")
    X = X.iloc[:, :7].assign(kind=pd.Categorical(np.arange(len(X)) % 3))

    def results(jobs):
        data = bcopt.Dataset.from_table(X, y, n_jobs=jobs)
        tables = [scores.local_scores(data, x, 3, prune=True) for x in ("bdeu", "gaussian_bic")]
        return tables, [
            measure(data).to_numpy().tolist() for measure in (scores.KnnCMI(), scores.ChiSquare())
        ]

    assert results(1) == results(2)
    loops = [
        x
        for name, module in sys.modules.items()
        if name.startswith("bcopt.")
        for x in vars(module).values()
    ]
    used = [vars(x)["function"] for x in loops if type(x) is _Deferred and "function" in vars(x)]
    assert used and [x for x in used if len(getattr(x, "nopython_signatures", ())) > 1] == []
