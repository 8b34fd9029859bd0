"""Student's regression against SciPy, and the choice between it and bins."""

import numpy as np
import pandas as pd
import pytest
from oracle import fit
from scipy import stats
from scipy.special import softmax
from sklearn.datasets import load_iris

IRIS = load_iris(return_X_y=True, as_frame=True)


def test_student_posteriors():
    X, y = IRIS
    X = X.iloc[:, :1]
    z = ((X - X.mean()) / X.std()).to_numpy().ravel()
    means = np.bincount(y, z) / 50.1
    scatters = np.bincount(y, (z - means[y]) ** 2)
    variances = (scatters + 5 * (scatters.sum() / 150 + 0.003)) / 54
    expected = softmax(stats.t.logpdf(z[:, None], 5, means, variances**0.5), axis=1)
    assert fit("tan", (X, y), density="student").predict_proba(X) == pytest.approx(expected)


def test_the_auto_density_follows_the_data():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 1200))
    slanted = pd.DataFrame({"u": x, "v": x + 0.1 * noise}), noise > 0  # MDLP finds no cut
    striped = pd.DataFrame({"u": x}), np.floor(x) % 2 == 0  # no bell curve fits
    for (X, y), loser in ((slanted, "discrete"), (striped, "student")):
        auto, other = (fit("tan", (X[:600], y[:600]), density=d) for d in ("auto", loser))
        assert auto.score(X[600:], y[600:]) > 0.9 > other.score(X[600:], y[600:])
