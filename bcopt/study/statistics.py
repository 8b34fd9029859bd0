"""What a study's results say: means, tests, ranks, and referring doubtful cases."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.utils import check_consistent_length

_HIGHER_IS_BETTER = ["accuracy", "kappa"]
_LOWER_IS_BETTER = ["log_loss", "fit_seconds", "predict_seconds", "arcs", "gap"]

# Equal scores that were summed in another order differ beyond this many decimals.
_DECIMALS = 12


def _direction(metric: str) -> int:
    """1 where more of `metric` is better, and -1 where less is."""
    if metric not in (known := _HIGHER_IS_BETTER + _LOWER_IS_BETTER):
        raise ValueError(f"metric must be one of {', '.join(known)}; not {metric!r}.")
    return 1 if metric in _HIGHER_IS_BETTER else -1


def summarize(results: pd.DataFrame, metric: str = "accuracy") -> pd.DataFrame:
    """Give the mean and standard deviation of a metric over the splits.

    Parameters
    ----------
    results : DataFrame
        What `compare` returned.
    metric : str, default="accuracy"
        The column to summarise.

    Returns
    -------
    DataFrame
        ``mean``, ``std``, ``fits`` and ``failures``, indexed by table and estimator. Failed fits
        are left out of the mean and the deviation.

    Examples
    --------
    >>> results = pd.DataFrame(
    ...     {"table": "t", "estimator": "a", "accuracy": [0.7, 0.8, 0.9], "error": None}
    ... )
    >>> summarize(results).round(2).loc["t", "a"].to_dict()
    {'mean': 0.8, 'std': 0.1, 'fits': 3.0, 'failures': 0.0}
    """
    _direction(metric)
    return results.groupby(["table", "estimator"], sort=False).agg(
        mean=(metric, "mean"),
        std=(metric, "std"),
        fits=(metric, "size"),
        failures=("error", "count"),
    )


def paired_tests(
    results: pd.DataFrame,
    reference: str,
    metric: str = "accuracy",
    *,
    corrected: bool = False,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """Test one estimator against each other one, table by table, by two-tailed paired t-tests.

    Parameters
    ----------
    results : DataFrame
        What `compare` returned.
    reference : str
        The estimator whose wins and losses are reported.
    metric : str, default="accuracy"
        The column to compare. Splits on which either estimator lacks it are left out.
    corrected : bool, default=False
        Use the corrected resampled test, which allows for overlapping training sets: the
        variance of the differences is scaled by ``1/n + test_size/train_size``, not ``1/n``.
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    DataFrame
        ``difference`` (the reference less the other), ``statistic``, ``pvalue`` and ``outcome``
        (``"win"``, ``"tie"`` or ``"loss"``, for the reference), indexed by table and the other
        estimator. With fewer than two splits in common there is no outcome.

    Raises
    ------
    ValueError
        If `reference` or `metric` is unknown.

    References
    ----------
    Nadeau and Bengio (2003), "Inference for the generalization error", Machine Learning 52.

    Examples
    --------
    >>> results = pd.DataFrame({
    ...     "table": "t", "estimator": list("aaabbb"), "split": [0, 1, 2] * 2,
    ...     "train_size": 80, "test_size": 20, "accuracy": [0.9, 0.8, 0.85, 0.7, 0.62, 0.66],
    ... })
    >>> paired_tests(results, "a")["outcome"].to_dict()
    {('t', 'b'): 'win'}
    """
    sign = _direction(metric)
    _check_alpha(alpha)
    names = results["estimator"].unique().tolist()
    if reference not in names:
        raise ValueError(f"reference must be one of the estimators {names}, not {reference!r}.")
    rows = []
    for table, fits in results.groupby("table", sort=False):
        scores = fits.pivot(index="split", columns="estimator", values=metric)
        scores = scores.reindex(columns=names)
        overlap = fits["test_size"].mean() / fits["train_size"].mean() if corrected else 0
        for other in scores.columns.drop(reference):
            differences = (scores[reference] - scores[other]).dropna().round(_DECIMALS)
            statistic, pvalue = _t_test(differences, overlap)
            outcome = _outcome(sign * statistic, pvalue, alpha)
            rows.append((table, other, differences.mean(), statistic, pvalue, outcome))
    columns = ["table", "estimator", "difference", "statistic", "pvalue", "outcome"]
    return pd.DataFrame(rows, columns=columns).set_index(["table", "estimator"])


def wins_ties_losses(
    results: pd.DataFrame,
    reference: str,
    metric: str = "accuracy",
    *,
    corrected: bool = False,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """Count the tables on which one estimator beats, ties with and loses to each other one.

    Parameters
    ----------
    results : DataFrame
        What `compare` returned.
    reference : str
        The estimator whose wins and losses are counted.
    metric, corrected, alpha
        As for `paired_tests`. A difference that is not significant is a tie.

    Returns
    -------
    DataFrame
        The reference's ``wins``, ``ties`` and ``losses``, indexed by the other estimator.

    Examples
    --------
    >>> results = pd.DataFrame({
    ...     "table": "t", "estimator": list("aaabbb"), "split": [0, 1, 2] * 2,
    ...     "train_size": 80, "test_size": 20, "accuracy": [0.9, 0.8, 0.85, 0.7, 0.62, 0.66],
    ... })
    >>> wins_ties_losses(results, "a").loc["b"].to_dict()
    {'wins': 1, 'ties': 0, 'losses': 0}
    """
    outcome = paired_tests(results, reference, metric, corrected=corrected, alpha=alpha)["outcome"]
    flags = {"wins": outcome == "win", "ties": outcome == "tie", "losses": outcome == "loss"}
    return pd.DataFrame(flags).groupby("estimator", sort=False).sum()


def _check_alpha(alpha: float) -> None:
    """Refuse a significance level that is no probability."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha!r}.")


def _outcome(advantage: float, pvalue: float, alpha: float) -> str | None:
    if np.isnan(pvalue):
        return None
    if pvalue >= alpha:
        return "tie"
    return "win" if advantage > 0 else "loss"


def _t_test(differences: pd.Series, overlap: float) -> tuple[float, float]:
    n, mean = len(differences), differences.mean()
    if n < 2:
        return np.nan, np.nan
    if differences.nunique() == 1:
        return (np.copysign(np.inf, mean), 0.0) if mean else (0.0, 1.0)
    statistic = mean / np.sqrt((1 / n + overlap) * differences.var())
    return statistic, 2 * stats.t.sf(abs(statistic), n - 1)


@dataclass(frozen=True, eq=False)
class Ranking:
    """Average ranks, from `rank` or from a published table.

    Parameters
    ----------
    ranks : Series
        The average rank of each estimator; 1 is the best.
    blocks : int
        The number of tables or splits that the ranks are averaged over.
    tie_correction : float, default=1
        ``1 - Σ(t³ - t) / (blocks · (k³ - k))``, over groups of t tied estimators out of k.

    References
    ----------
    Demšar (2006), "Statistical comparisons of classifiers over multiple data sets", JMLR 7.

    Examples
    --------
    >>> ranking = Ranking(pd.Series({"a": 1.2, "b": 2.0, "c": 2.8}), blocks=10)
    >>> [round(value, 3) for value in ranking.friedman()]
    [12.8, 0.002]
    >>> round(float(ranking.nemenyi().loc["a", "c"]), 3)
    0.001
    >>> round(ranking.critical_difference(), 2)
    1.05
    """

    ranks: pd.Series
    blocks: int
    tie_correction: float = 1.0

    def friedman(self) -> tuple[float, float]:
        """Test whether all the estimators rank alike.

        Returns
        -------
        statistic, pvalue : float
            Friedman's χ², corrected for ties, and its upper tail.
        """
        if self.tie_correction == 0:
            return 0.0, 1.0
        k = len(self.ranks)
        spread = ((self.ranks - (k + 1) / 2) ** 2).sum()
        statistic = spread / self._scale**2 / self.tie_correction
        return float(statistic), float(stats.chi2.sf(statistic, k - 1))

    def nemenyi(self) -> pd.DataFrame:
        """Test each pair of estimators.

        Returns
        -------
        DataFrame
            Nemenyi's p-values, with a row and a column per estimator.
        """
        ranks = self.ranks.to_numpy(float)
        ranges = np.abs(ranks[:, None] - ranks) / self._scale
        pvalues = stats.studentized_range.sf(ranges, len(ranks), np.inf)
        return pd.DataFrame(pvalues, index=self.ranks.index, columns=self.ranks.index)

    def critical_difference(self, alpha: float = 0.05) -> float:
        """Give the least difference of average ranks that Nemenyi's test finds significant.

        Parameters
        ----------
        alpha : float, default=0.05
            The significance level.

        Returns
        -------
        float
            The critical difference, in ranks.
        """
        _check_alpha(alpha)
        return float(stats.studentized_range.isf(alpha, len(self.ranks), np.inf) * self._scale)

    @property
    def _scale(self) -> float:
        """The standard error of a difference of average ranks, over √2, if all rank alike."""
        k = len(self.ranks)
        return float(np.sqrt(k * (k + 1) / (12 * self.blocks)))


def rank(results: pd.DataFrame, metric: str = "accuracy") -> Ranking:
    """Rank the estimators on each table, or on each split if there is one table.

    An estimator ranks last wherever a fit of it failed. One that has no such metric, such as
    the log loss of a classifier without probabilities, is left out.

    Parameters
    ----------
    results : DataFrame
        What `compare` returned.
    metric : str, default="accuracy"
        The column to rank by.

    Returns
    -------
    Ranking
        The average ranks, best first, with their tests.

    Raises
    ------
    ValueError
        If fewer than two estimators have the metric.

    Examples
    --------
    >>> results = pd.DataFrame({
    ...     "table": list("sstt"), "estimator": list("abab"),
    ...     "accuracy": [0.9, 0.8, 0.7, 0.7], "error": None,
    ... })
    >>> rank(results).ranks.to_dict()
    {'a': 1.25, 'b': 1.75}
    """
    sign = _direction(metric)
    block = "table" if results["table"].nunique() > 1 else "split"
    merit = (sign * results[metric]).mask(results["error"].notna(), -np.inf)
    means = merit.groupby([results[block], results["estimator"]], sort=False).mean()
    scores = means.unstack().dropna(axis=1, how="all").dropna().round(_DECIMALS)
    n, k = scores.shape
    if k < 2 or n < 1:
        raise ValueError(f"Ranking needs two estimators with a {metric} on the same {block}.")
    ranks = scores.rank(axis=1, ascending=False)
    correction = np.mean([stats.tiecorrect(row) for row in ranks.to_numpy()])
    return Ranking(ranks.mean().sort_values(kind="stable"), n, float(correction))


def refer(classifier: Any, X: Any, threshold: float) -> pd.DataFrame:
    """Classify cases, and mark those whose posterior is below a threshold.

    Parameters
    ----------
    classifier : estimator
        A fitted classifier with ``predict_proba``.
    X : DataFrame or array-like
        The cases.
    threshold : float
        The least posterior that is accepted without referral.

    Returns
    -------
    DataFrame
        The most probable ``label`` of each case, its ``posterior``, and whether it is
        ``referred``.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> model = GaussianNB().fit([[0], [2], [4], [6]], list("aabb"))
    >>> refer(model, [[0], [3.1]], 0.9)["referred"].tolist()
    [False, True]
    """
    _check_threshold(threshold)
    probabilities = np.asarray(classifier.predict_proba(X))
    posterior = probabilities.max(axis=1)
    label = np.asarray(classifier.classes_)[probabilities.argmax(axis=1)]
    return pd.DataFrame(
        {"label": label, "posterior": posterior, "referred": posterior < threshold},
        index=X.index if isinstance(X, pd.DataFrame) else None,
    )


def accuracy_coverage(
    classifier: Any, X: Any, y: Any, thresholds: Iterable[float] | None = None
) -> pd.DataFrame:
    """Show what each referral threshold costs in coverage and gains in accuracy.

    Parameters
    ----------
    classifier : estimator
        A fitted classifier with ``predict_proba``.
    X : DataFrame or array-like
        Cases that it was not fitted on.
    y : array-like
        Their true labels.
    thresholds : iterable of float, optional
        By default, every posterior that occurs, which traces the whole curve.

    Returns
    -------
    DataFrame
        For each ``threshold``: the number of cases ``referred``, the share that is not
        (``coverage``), and the ``accuracy`` on that share, which is NaN if it is empty.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> model = GaussianNB().fit([[0], [2], [4], [6]], list("aabb"))
    >>> accuracy_coverage(model, [[0], [3.1]], ["a", "a"], [0.5, 0.9])
       threshold  referred  coverage  accuracy
    0        0.5         0       1.0       0.5
    1        0.9         1       0.5       1.0
    """
    check_consistent_length(X, y)
    cases = refer(classifier, X, 0)
    posterior, right = cases["posterior"].to_numpy(), cases["label"].to_numpy() == np.ravel(y)
    rows = []
    for threshold in np.unique(posterior.clip(0, 1)) if thresholds is None else thresholds:
        _check_threshold(threshold)
        kept = posterior >= threshold
        accuracy = right[kept].mean() if kept.any() else np.nan
        rows.append((threshold, (~kept).sum(), kept.mean(), accuracy))
    return pd.DataFrame(rows, columns=["threshold", "referred", "coverage", "accuracy"])


def _check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise ValueError(f"A threshold is a probability, between 0 and 1, not {threshold!r}.")
