"""The ITCAN paper's two ways of choosing attributes, as pipeline steps."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectFromModel, SelectorMixin
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted, validate_data

from bcopt.data.encoding import as_frame


class DropCorrelated(SelectorMixin, BaseEstimator):
    """Drop each numeric attribute that is highly correlated with an earlier one that is kept.

    A pandas, polars or Arrow table stays one, with its names and dtypes. Text and category
    columns are kept.

    Parameters
    ----------
    threshold : float, default=0.8
        The largest absolute Pearson correlation allowed, over the rows where both have a value.

    Attributes
    ----------
    support_ : ndarray of bool
        Which columns are kept.

    Examples
    --------
    >>> X = pd.DataFrame({"cm": [1, 2, 3, 4], "mm": [10, 21, 30, 39], "kg": [5, 1, 6, 2]})
    >>> list(DropCorrelated().fit_transform(X))
    ['cm', 'kg']
    """

    def __init__(self, threshold: float = 0.8) -> None:
        self.threshold = threshold

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the columns to keep.

        Parameters
        ----------
        X : DataFrame or array-like
            The training rows.
        y : array-like, optional
            Ignored.

        Returns
        -------
        DropCorrelated
            Itself.
        """
        if not 0 <= self.threshold <= 1:
            raise ValueError(f"threshold must lie between 0 and 1, not {self.threshold!r}.")
        X = self._validated(X, reset=True)
        table = (as_frame(X) if _is_foreign(X) else pd.DataFrame(X)).infer_objects()
        numeric = np.flatnonzero([is_numeric_dtype(dtype) for dtype in table.dtypes])
        close = table.iloc[:, numeric].astype(float).corr().abs().to_numpy() > self.threshold
        self.support_ = np.ones(table.shape[1], dtype=bool)
        for i, column in enumerate(numeric):
            kept_earlier = self.support_[numeric[:i]]
            self.support_[column] = not close[i, :i][kept_earlier].any()
        return self

    def transform(self, X: Any) -> Any:
        """Keep the chosen columns.

        Parameters
        ----------
        X : DataFrame or array-like
            Rows with the columns that `fit` saw.

        Returns
        -------
        DataFrame or ndarray
            A DataFrame if `X` is one.
        """
        support = self._get_support_mask()
        X = self._validated(X, reset=False)
        if _is_foreign(X):
            return X.select(as_frame(X).columns[support].tolist())
        return X.loc[:, support] if isinstance(X, pd.DataFrame) else X[:, support]

    def _validated(self, X: Any, reset: bool) -> Any:
        frame = hasattr(X, "columns")
        return validate_data(
            self, X, reset=reset, skip_check_array=frame, dtype=None, ensure_all_finite=False
        )

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _is_foreign(X: Any) -> bool:
    """Whether `X` is a table of polars or Arrow."""
    return hasattr(X, "columns") and not isinstance(X, pd.DataFrame)


def top_attributes(k: int = 4, *, trees: int = 500, random_state: int | None = None) -> Any:
    """Make a step that keeps the attributes with the highest random-forest (Gini) importance.

    Parameters
    ----------
    k : int, default=4
        How many to keep. A table with fewer keeps them all.
    trees : int, default=500
        The size of the forest.
    random_state : int, optional
        Seeds the forest.

    Returns
    -------
    sklearn.feature_selection.SelectFromModel
        A selector that returns DataFrames, and accepts missing values and categorical columns.
        Columns whose names are not strings are renamed ``x0``, ``x1`` and so on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> list(top_attributes(2, trees=30, random_state=0).fit_transform(X, y))
    ['petal length (cm)', 'petal width (cm)']
    """
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k!r}.")
    forest = RandomForestClassifier(trees, random_state=random_state)
    return SelectFromModel(
        Pipeline([("codes", FunctionTransformer(_codes)), ("forest", forest)]),
        threshold=-np.inf,
        max_features=partial(_at_most, k),
        importance_getter="named_steps.forest.feature_importances_",
    ).set_output(transform="pandas")


def _at_most(k: int, X: Any) -> int:
    return min(k, np.shape(X)[1])


def _codes(X: Any) -> NDArray[np.float64]:
    columns = [
        column.astype(float) if is_numeric_dtype(column) else pd.factorize(column)[0]
        for _, column in pd.DataFrame(X).infer_objects().items()
    ]
    return np.column_stack(columns).astype(float)
