"""A study: every estimator on every split of every table."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import check_consistent_length

from bcopt.classifier import BayesNetClassifier
from bcopt.formulation import Formulation
from bcopt.study.protocols import make_splits
from bcopt.study.runner import Runner, beside
from bcopt.study.scoring import LabelledRows, fit_and_score
from bcopt.study.trial import Trial, trial_seed

_DTYPES: dict[str, type] = {
    "accuracy": float,
    "kappa": float,
    "log_loss": float,
    "fit_seconds": float,
    "predict_seconds": float,
    "arcs": float,
    "status": object,
    "gap": float,
    "error": object,
    "warning": object,
    "caveats": object,
}


def compare(
    estimators: Mapping[str, Any],
    tables: Mapping[str, tuple[Any, Any]] | tuple[Any, Any],
    protocol: Any = "bcom",
    *,
    random_state: int = 0,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Fit and score classifiers on identical splits of one or many tables.

    Parameters
    ----------
    estimators : dict
        scikit-learn classifiers or formulations, by name. Each fit is made on a clone.
    tables : dict or tuple
        ``(X, y)`` pairs by name, or one pair, which is named ``"data"``.
    protocol : {"bcom", "itcan"}, int or splitter, default="bcom"
        10 runs of stratified 5-fold cross-validation, 50 random 70/30 splits, a number of
        stratified folds, or any scikit-learn splitter.
    random_state : int, default=0
        Seeds the splitter and every estimator whose own ``random_state`` is None.
    n_jobs : int, optional
        The number of joblib processes; -1 uses every core.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then make the fits.
    checkpoint : path, optional
        A file that keeps each finished fit. A later call reuses those whose estimator, table,
        split and seed are unchanged.
    progress : bool, default=True
        Show a progress bar on standard error.

    Returns
    -------
    DataFrame
        One row per fit, with the columns ``table``, ``estimator``, ``repeat``, ``split``,
        ``train_size``, ``test_size``, ``accuracy``, ``kappa``, ``log_loss``, ``fit_seconds``,
        ``predict_seconds``, ``arcs``, ``status``, ``gap``, ``error``, ``warning`` and
        ``caveats``. Seconds are CPU time. A fit that raises has its message in ``error`` and no
        scores. ``caveats`` says what the proof behind an "optimal" does not cover.

    Raises
    ------
    ValueError
        If a table cannot be split, or the checkpoint cannot be used.
    KeyboardInterrupt
        At Ctrl-C. The interrupted fit is dropped. The finished ones are in the checkpoint, and in
        the exception's attribute ``results``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> results = compare({"nb": GaussianNB()}, load_iris(return_X_y=True), progress=False)
    >>> len(results), round(float(results["accuracy"].mean()), 1)
    (50, 1.0)
    """
    pairs = tables if isinstance(tables, Mapping) else {"data": tables}
    if not isinstance(estimators, Mapping) or not estimators or not pairs:
        raise ValueError("compare needs a dict of at least one named estimator, and a table.")
    runner = Runner(n_jobs, scheduler, checkpoint, progress, unit="fit")
    clones = {name: clone(_classifier(estimator)) for name, estimator in estimators.items()}
    data = {name: _table(name, pair) for name, pair in pairs.items()}
    labels, trials = _plan(clones, data, protocol, random_state)
    return runner.run(trials, data, partial(beside, labels, _DTYPES))


def _classifier(estimator: Any) -> Any:
    return BayesNetClassifier(estimator) if isinstance(estimator, str | Formulation) else estimator


def _table(name: str, pair: Any) -> LabelledRows:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or np.ndim(pair[1]) != 1:
        raise ValueError(f"Table {name!r} must be a pair (X, y), with one label per row in y.")
    X, y = pair[0], pd.Series(pair[1])
    if y.isna().any():
        raise ValueError(
            f"Table {name!r} has a missing value in its target at row {y.isna().idxmax()}. "
            "Drop the rows that have no label."
        )
    return LabelledRows(X, y)


def _plan(
    estimators: dict[str, Any], tables: dict[str, LabelledRows], protocol: Any, random_state: int
) -> tuple[pd.DataFrame, list[Trial]]:
    labels, trials = [], []
    for table, data in tables.items():
        try:
            check_consistent_length(data.X, data.y)
            splits = make_splits(protocol, data.X, data.y, random_state)
        except ValueError as error:
            raise ValueError(f"Cannot split table {table!r}: {error}") from error
        for number, (repeat, train, test) in enumerate(splits):
            seed = trial_seed(random_state, number)
            for name, estimator in estimators.items():
                labels.append((table, name, repeat, number, len(train), len(test)))
                trials.append(Trial(fit_and_score, name, estimator, table, seed, (train, test)))
    columns = ["table", "estimator", "repeat", "split", "train_size", "test_size"]
    return pd.DataFrame(labels, columns=columns), trials
