"""Levels that a dtype declares count in a score, although no row has them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln, xlogy

from bcopt import Dataset
from bcopt.scores import local_scores


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_each_family_against_its_full_table(score):
    arities = {"u": 3, "v": 5, "w": 40_000, "y": 4}
    codes = pd.DataFrame(np.random.default_rng(0).integers(3, size=(90, 4)), columns=list(arities))
    table = codes.astype({name: pd.CategoricalDtype(range(n)) for name, n in arities.items()})
    data = Dataset.from_table(table.drop(columns="y"), table["y"])
    for child, sets in local_scores(data, score, max_parents=2).items():
        for parents, found in sets.items():
            cells = codes.value_counts([*parents, child])
            rows = codes.value_counts(list(parents)) if parents else np.array([90])
            q, r = np.prod([arities[name] for name in parents]), arities[child]
            expected = xlogy(cells, cells).sum() - xlogy(rows, rows).sum()
            expected -= q * (r - 1) * np.log(90) / 2
            if score == "bdeu":
                expected = (gammaln(cells + 1 / q / r) - gammaln(1 / q / r)).sum()
                expected -= (gammaln(rows + 1 / q) - gammaln(1 / q)).sum()
            assert found == pytest.approx(expected)
