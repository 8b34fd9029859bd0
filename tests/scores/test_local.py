"""Family scores against counting one table at a time."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from oracle import chain_table, dataset, normal_table
from scipy import stats
from scipy.special import gammaln, xlogy

from bcopt import Dataset, scores

X, Y = chain_table(rows=70, names="abcde")
X.loc[::9, "b"] = None
FRAME = X.fillna("gap").assign(**{"class": Y})
WEIGHTS = {
    "none": np.ones(len(X)),
    "whole": np.random.default_rng(0).integers(0, 4, len(X)),
    "fractional": np.random.default_rng(0).uniform(1, 3, len(X)),
}


def counted(child, parents, weights, score, ess):
    levels = FRAME.nunique()
    r, q = levels[child], levels[list(parents)].prod()
    strata = pd.factorize(FRAME[list(parents)].astype(str).sum(axis=1))[0]
    cells = np.zeros((strata.max() + 1, r))
    np.add.at(cells, (strata, pd.factorize(FRAME[child])[0]), weights)
    totals = cells.sum(axis=1, keepdims=True)
    if score in ("bdeu", "k2"):
        prior = ess / (q * r) if score == "bdeu" else 1
        return (gammaln(cells + prior) - gammaln(prior)).sum() - (
            gammaln(totals + r * prior) - gammaln(r * prior)
        ).sum()
    seen, totals = cells[cells > 0], np.broadcast_to(totals, cells.shape)[cells > 0]
    if score == "loo":
        return seen @ np.log(seen / (totals - 1 + r))
    charge = {"loglik": 0, "aic": 1, "bic": np.log(weights.sum()) / 2}[score]
    return seen @ np.log(seen / totals) - charge * q * (r - 1)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("score", ["loglik", "aic", "bic", "bdeu", "k2", "loo"])
def test_scores_in_bulk_and_alone_are_those_of_direct_counting(score, weights):
    def table():
        return Dataset.from_table(X, Y, sample_weight=WEIGHTS[weights])

    bulk, alone = scores.local_scores(table(), score, max_parents=4, ess=2.5), table()
    rng = np.random.default_rng(0)
    for child, own in bulk.items():
        assert len(own) == 2**5 - 1
        for parents in (list(own)[i] for i in rng.choice(len(own), 3)):
            expected = pytest.approx(counted(child, parents, WEIGHTS[weights], score, 2.5))
            assert own[parents] == expected
            assert scores.family_score(alone, child, parents[::-1], score, 2.5) == expected


def test_positions_may_come_in_any_order_and_repeat():
    data, sets = Dataset.from_table(X, Y), np.array([[5, 1], [-1, -1], [1, 5], [3, -1]])
    names = [("b", "class"), (), ("b", "class"), ("d",)]
    expected = [counted("a", parents, WEIGHTS["none"], "bic", 1) for parents in names]
    assert scores.family_scores(data, "a", sets) == pytest.approx(expected)
    assert scores.family_score(data, "a", "class") == scores.family_score(data, "a", ["class"])


def tied(data, child, parents):
    return float(np.random.default_rng([*map(data.nodes.index, parents), 9]).integers(4))


@pytest.mark.parametrize("score", ["bdeu", tied])
def test_pruning_keeps_exactly_the_sets_that_beat_all_their_subsets(score):
    data = Dataset.from_table(X)
    whole, pruned = (scores.local_scores(data, score, 4, prune=prune) for prune in (False, True))
    for child, own in whole.items():
        assert pruned[child] == {
            parents: value
            for parents, value in own.items()
            if all(value > own[s] for k in range(len(parents)) for s in combinations(parents, k))
        }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a", [[0]]), "its own parent"),
        (("a", [[1, 1]]), "same position twice"),
        (("a", [[9]]), "positions from 0 to 4"),
        (("a", [[1]], "bde"), "nearest is 'bdeu'"),
        (("a", [[1]], "bdeu", 0), "ess must be positive"),
    ],
)
def test_errors_name_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        scores.family_scores(Dataset.from_table(X), *arguments)


@pytest.mark.parametrize(("parents", "remedy"), [(4, "prune=True.$"), (9, "Lower max_parents.$")])
def test_too_many_sets_are_refused_with_a_remedy_that_works(parents, remedy):
    with pytest.raises(ValueError, match=remedy):
        scores.local_scores(Dataset.from_table(np.eye(40, dtype=bool)), max_parents=parents)


def test_leave_one_out_score():
    X, y = chain_table(rows=40)
    expected = 0
    for i in X.index:
        rest = X.drop(i).query(f"b == '{X.b[i]}'")
        expected += np.log(((rest.a == X.a[i]).sum() + 1) / (len(rest) + 3))
    assert scores.family_score(dataset(X, y), "a", ["b"], "loo") == pytest.approx(expected)


def test_gaussian_bic():
    X, y = normal_table()
    expected = -np.log(len(X)) / 2 * 6
    for k in (0, 1):
        a, b = X.a[y == k], X.b[y == k]
        residual = b - np.polyval(np.polyfit(a, b, 1), a)
        expected += stats.norm.logpdf(residual, scale=residual.std(ddof=0)).sum()
    found = scores.family_score(dataset(X, y), "b", ["a", "class"], "gaussian_bic")
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_declared_levels_count_although_no_row_has_them(score):
    arities = {"u": 3, "v": 5, "w": 40_000, "y": 4}
    codes = pd.DataFrame(np.random.default_rng(0).integers(3, size=(90, 4)), columns=list(arities))
    table = codes.astype({name: pd.CategoricalDtype(range(n)) for name, n in arities.items()})
    data = Dataset.from_table(table.drop(columns="y"), table["y"])
    for child, sets in scores.local_scores(data, score, max_parents=2).items():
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
