"""BC-OM's coefficient against SciPy, and against its tests taken one at a time."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from oracle import chain_table, dataset
from scipy import stats

from bcopt import Dataset, scores


@pytest.mark.parametrize(("statistic", "power"), [("pearson", 1), ("g", 0)])
def test_bcom_coefficient(statistic, power):
    X, y = chain_table(rows=90, names="abcd")
    table, found = X.assign(**{"class": y}), scores.ChiSquare(statistic, alpha=0.1)(dataset(X, y))

    def excess(u, v, w):
        strata = [pd.crosstab(part[u], part[v]) for _, part in table.groupby(w)]
        tests = [stats.chi2_contingency(x, correction=False, lambda_=power) for x in strata]
        return sum(t.statistic for t in tests) - stats.chi2.isf(0.1, sum(t.dof for t in tests))

    for u, v in combinations(table, 2):
        assert found[u, v] == pytest.approx(min(excess(u, v, w) for w in {*table} - {u, v}))


@pytest.mark.parametrize("dof", ["observed", "nominal"])
@pytest.mark.parametrize("case", ["plain", "weighted", "missing", "some rows", "many values"])
def test_the_coefficient_is_the_least_excess_of_single_tests(case, dof):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers([2, 7, 3, 1, 4, 2], size=(60, 6)), dtype=float)
    X[2] = (X[2] + X[1]) // 3
    if case == "missing":
        X.loc[::7, 4] = np.nan
    if case == "many values":
        X[4] = rng.integers(12, size=60)
    weights = rng.uniform(0.5, 2, 60) if case == "weighted" else None
    data = Dataset.from_table(X, sample_weight=weights, categorical="all", missing="ignore")
    data = data.take((X[1] > 1).to_numpy()) if case == "some rows" else data
    measure, varied = scores.ChiSquare(dof=dof), {0, 1, 2, 4, 5}

    def excess(u, v, w):
        test = measure.test(data, u, v, [w])
        return test.statistic - stats.chi2.isf(0.05, test.dof) if test.dof else 0

    found = measure(data)
    for u, v in combinations(varied, 2):
        expected = min(excess(u, v, w) for w in varied - {u, v})
        assert found[u, v] == found[v, u] == pytest.approx(expected)
    assert found[0, 3] == 0


def test_what_to_condition_on_and_how_to_combine():
    data = dataset(*chain_table(rows=200, names="abcd"))

    def excess(*given):
        test = scores.ChiSquare().test(data, "a", "b", given)
        return test.statistic - stats.chi2.isf(0.05, test.dof)

    each = [excess(w) for w in ("c", "d", "class")]
    for options, expected in [
        ({"combine": "mean"}, np.mean(each)),
        ({"combine": np.median}, np.median(each)),
        ({"given": ["class", "a"]}, each[2]),
        ({"given": [[], ["c", "class"]], "combine": "max"}, max(excess(), excess("c", "class"))),
        ({"given": ["b"]}, excess()),
    ]:
        assert scores.ChiSquare(**options)(data)["b", "a"] == pytest.approx(expected)
        assert scores.Significant(scores.ChiSquare(**options))(data)["a", "b"] == pytest.approx(
            expected
        )
