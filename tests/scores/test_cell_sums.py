"""Every way of counting a set of columns gives the sum of counting it with pandas."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln

from bcopt import Dataset, parent_sets
from bcopt.scores import cell_sums

WAYS = {
    "in batches": {},
    "in tiny batches": {"_CELLS_AT_ONCE": 40},
    "a stem at a time": {"_SHORT_TABLE": 0},
    "alone": {"_SHORT_TABLE": 0, "_COLUMNS_PER_PAIR": 0},
}


@pytest.mark.parametrize("rows", [64, 150])
@pytest.mark.parametrize("way", WAYS)
def test_sums_are_those_of_value_counts(way, rows, monkeypatch):
    for name, value in WAYS[way].items():
        monkeypatch.setattr(cell_sums, name, value)
    rng = np.random.default_rng(rows)
    table = pd.DataFrame(rng.integers([3, 1, 1, 2, 9, 4, 2], size=(rows, 7))).astype(object)
    table[2], table.loc[::5, 5] = None, None
    data, filled = Dataset.from_table(table, categorical="all"), table.fillna(-1).astype(int)
    sets = parent_sets.joined([parent_sets.choices(7, size) for size in range(1, 6)])
    sets = sets[rng.permutation(len(sets))]
    members = [list(each) for each in parent_sets.to_tuples(sets)]
    counts = [np.unique(filled.to_numpy()[:, x], axis=0, return_counts=True)[1] for x in members]
    priors = [2 / filled.nunique().to_numpy()[each].prod() for each in members]
    expected = {
        "filled": [len(n) for n in counts],
        "likelihood": [n @ np.log(n + 2) for n in counts],
        "bdeu": [(gammaln(n + x) - gammaln(x)).sum() for n, x in zip(counts, priors, strict=True)],
    }
    for kind, values in expected.items():
        sums = cell_sums.cell_sums(data, kind, 2.0)
        assert sums.of(sets[:30]) == pytest.approx(values[:30])
        assert sums.of(sets) == pytest.approx(values)
