import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.naive_bayes import GaussianNB

from bcopt.study import (
    Ranking,
    accuracy_coverage,
    paired_tests,
    rank,
    refer,
    summarize,
    wins_ties_losses,
)

# Ruz and Araya-Díaz (2018), doi:10.1155/2018/4075656: Table 2, and Table 3 by rows.
RANKS = {
    "cNB": 4.65, "gNB": 5.09, "fNB": 6.99, "dNB": 7.81, "cTAN": 6.96, "gTAN": 5.94, "fTAN": 11.96,
    "dTAN": 8.92, "cITCAN": 4.37, "gITCAN": 4.99, "fITCAN": 11.17, "dITCAN": 9.21, "SVM": 2.94,
}  # fmt: skip
NEMENYI = """
1.00
0.12 0.41
0.00 0.03 0.99
0.13 0.44 1.00 0.99
0.91 0.99 0.98 0.44 0.99
0.00 0.00 0.00 0.00 0.00 0.00
0.00 0.00 0.39 0.97 0.36 0.01 0.01
1.00 0.99 0.04 0.00 0.04 0.72 0.00 0.00
1.00 1.00 0.33 0.01 0.35 0.99 0.00 0.00 0.99
0.00 0.00 0.00 0.00 0.00 0.00 0.99 0.16 0.00 0.00
0.00 0.00 0.17 0.85 0.16 0.00 0.02 1.00 0.00 0.00 0.36
0.59 0.22 0.00 0.00 0.00 0.01 0.00 0.00 0.83 0.29 0.00 0.00
"""


def tidy(scores):
    """Results from an array indexed by table, split and estimator."""
    tables, splits, estimators = scores.shape
    index = pd.MultiIndex.from_product(
        [range(tables), range(splits), list("abcd")[:estimators]],
        names=["table", "split", "estimator"],
    )
    columns = {"accuracy": scores.ravel(), "log_loss": -scores.ravel(), "error": None}
    return pd.DataFrame(columns | {"train_size": 80, "test_size": 20}, index).reset_index()


def draw(*shape):
    return np.random.default_rng(0).integers(4, 8, shape) / 8


def test_nemenyi_gives_the_itcan_papers_table():
    pvalues = Ranking(pd.Series(RANKS), blocks=50).nemenyi().to_numpy()
    published = np.array(NEMENYI.split(), float)
    np.testing.assert_allclose(pvalues[np.tril_indices(13, -1)], published, atol=0.01)


def test_critical_difference_gives_demsars_example():
    # Demšar (2006), JMLR 7, section 3.2.2: four classifiers on 14 tables.
    ranking = Ranking(pd.Series([3.143, 2.0, 2.893, 1.964]), blocks=14)
    assert ranking.critical_difference() == pytest.approx(1.25, abs=0.005)
    assert ranking.critical_difference(0.1) == pytest.approx(1.12, abs=0.005)


@pytest.mark.parametrize("metric", ["accuracy", "log_loss"])
@pytest.mark.parametrize("tables", [1, 9])
def test_ranks_and_friedman_agree_with_scipy(tables, metric):
    scores = draw(tables, 8, 4)
    blocks = scores[0] if tables == 1 else scores.mean(axis=1)
    ranking = rank(tidy(scores), metric)
    np.testing.assert_allclose(ranking.ranks.sort_index(), stats.rankdata(-blocks, axis=1).mean(0))
    assert ranking.tie_correction < 1
    np.testing.assert_allclose(ranking.friedman(), stats.friedmanchisquare(*blocks.T))


def test_estimators_that_always_tie():
    results = tidy(np.ones((2, 3, 2)))
    assert rank(results).friedman() == (0, 1)
    assert wins_ties_losses(results, "a").loc["b"].tolist() == [0, 2, 0]


def test_a_failure_ranks_last_and_a_missing_metric_is_left_out():
    results = tidy(np.tile([0.9, 0.8, 0.7], (2, 3, 1)))
    results.loc[0, ["accuracy", "log_loss", "error"]] = np.nan, np.nan, "ValueError"
    results.loc[results["estimator"] == "c", "log_loss"] = np.nan
    assert rank(results).ranks.to_dict() == {"b": 1.5, "a": 2, "c": 2.5}
    assert rank(results, "log_loss").ranks.to_dict() == {"a": 1.5, "b": 1.5}
    assert summarize(results).loc[0, "a"].tolist() == pytest.approx([0.9, 0, 3, 1])
    assert wins_ties_losses(results, "a", "log_loss").to_numpy().tolist() == [[2, 0, 0], [0, 0, 0]]


def test_summary_agrees_with_numpy():
    scores = draw(2, 8, 3)
    summary = summarize(tidy(scores))
    np.testing.assert_allclose(summary["mean"], scores.mean(axis=1).ravel())
    np.testing.assert_allclose(summary["std"], scores.std(axis=1, ddof=1).ravel())


def test_t_tests_agree_with_scipy():
    scores = draw(12, 20, 2)
    scores[:, :, 0] += np.linspace(-0.2, 0.2, 12)[:, None]
    results, expected = tidy(scores), stats.ttest_rel(scores[..., 0], scores[..., 1], axis=1)
    np.testing.assert_allclose(paired_tests(results, "a")["pvalue"], expected.pvalue)
    signs = np.sign(expected.statistic) * (expected.pvalue < 0.05)
    for metric in ["accuracy", "log_loss"]:
        counts = wins_ties_losses(results, "a", metric).loc["b"].tolist()
        assert counts == [(signs == sign).sum() for sign in (1, 0, -1)]
    # The correction multiplies the variance by 1 + n · test / train = 6.
    corrected = paired_tests(results, "a", corrected=True)["pvalue"]
    np.testing.assert_allclose(corrected, 2 * stats.t.sf(abs(expected.statistic) / 6**0.5, 19))


def test_bad_arguments():
    results = tidy(draw(1, 3, 2))
    with pytest.raises(ValueError, match="metric must be one of accuracy"):
        summarize(results, "auc")
    with pytest.raises(ValueError, match=r"\['a', 'b'\]"):
        paired_tests(results, "z")
    with pytest.raises(ValueError, match="alpha"):
        paired_tests(results, "a", alpha=95)
    with pytest.raises(ValueError, match="two estimators"):
        rank(results[results["estimator"] == "a"])


class Given(GaussianNB):
    classes_ = np.array(["no", "yes"])

    def predict_proba(self, X):
        return np.column_stack([1 - X["p"], X["p"]])


def test_referral_by_hand():
    X, y = pd.DataFrame({"p": [0.125, 0.625, 0.75, 0.875]}, list("abcd")), ["no"] * 2 + ["yes"] * 2
    cases = refer(Given(), X, 0.75)
    assert cases["label"].tolist() == ["no", "yes", "yes", "yes"]
    assert cases.index[cases["referred"]].tolist() == ["b"]
    curve = [[0.625, 0, 1, 0.75], [0.75, 1, 0.75, 1], [0.875, 2, 0.5, 1]]
    np.testing.assert_array_equal(accuracy_coverage(Given(), X, y), curve)
    np.testing.assert_array_equal(accuracy_coverage(Given(), X, y, [1]), [[1, 4, 0, np.nan]])
    with pytest.raises(ValueError, match="between 0 and 1"):
        refer(Given(), X, 90)
