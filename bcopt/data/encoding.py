"""Validating a user's table, target and weights and encoding them as arrays, to fit or predict."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.arguments import listed, one_of, unknown_name, whole_number
from bcopt.data import cleaning
from bcopt.data.columns import UNOBSERVED, Categorical, Column, Numeric, unknown_label
from bcopt.data.numerals import EXACT_INTEGERS
from bcopt.data.table import EncodedRows

DISCRETIZERS = ("mdlp", "quantile", "uniform")
MISSING = ("category", "impute", "ignore")
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


@dataclass(frozen=True)
class ColumnOptions:
    """An estimator's arguments about columns, checked."""

    categorical: str | Collection[Name]
    missing: str
    discretizer: str
    own_cuts: Mapping[Name, Any]
    bins: int
    keep: str | Collection[Name]
    integers_as_labels: bool = False  # whether a column of a few integers is categorical

    @classmethod
    def checked(
        cls,
        categorical: Any,
        missing: Any,
        discretizer: Any,
        bins: Any,
        always_cut: bool,
        keep: Any,
    ) -> "ColumnOptions":
        """Validate the arguments. With `always_cut`, quantiles are used if MDLP finds no cut."""
        own_cuts = discretizer if isinstance(discretizer, Mapping) else {}
        if isinstance(discretizer, Mapping):
            discretizer = "mdlp"
        if one_of("discretizer", discretizer, DISCRETIZERS) == "mdlp" and always_cut:
            discretizer = "mdlp or quantile"
        bins = whole_number("bins", bins, least=2)
        limits.check(bins, limits.CATEGORIES, "bins", "Ask for fewer.")
        if isinstance(categorical, str) and categorical not in ("auto", "all"):
            raise ValueError(
                f"categorical is 'auto', 'all' or a list of column names, not {categorical!r}."
            )
        if not (isinstance(keep, str) and keep == "all"):
            keep = [] if keep is None else listed(keep)
        missing = one_of("missing", missing, MISSING)
        return cls(categorical, missing, discretizer, own_cuts, bins, keep)


# Any kind of table, as a DataFrame


def as_frame(X: Any) -> pd.DataFrame:
    """Return `X` as a DataFrame; an array's columns are named x0, x1 and so on."""
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise ValueError(f"X needs at least one row and one column, and has shape {X.shape}.")
        if not X.columns.is_unique:
            repeated = [name for name, count in Counter(X.columns).items() if count > 1]
            raise ValueError(f"Column names must differ, and these repeat: {repeated}.")
        return X
    if hasattr(X, "columns"):
        return as_frame(_from_another_library(X))
    if issparse(X):
        _check_width(X.shape[-1])
        X = X.toarray()
    elif np.ma.isMaskedArray(X):
        X = _unmasked(X)
    elif not hasattr(X, "__array__"):
        _refuse_dicts(X)
        X = np.array(X, dtype=object)  # a list of mixed rows would otherwise become text
    array = check_array(X, dtype=None, ensure_all_finite=False)
    return pd.DataFrame(array, columns=[f"x{j}" for j in range(array.shape[1])], copy=False)


def _from_another_library(X: Any) -> pd.DataFrame:
    """Convert a table of polars, Arrow or the like, with its categories and exact integers."""
    columns = {}
    for column in narwhals.from_native(X, eager_only=True).iter_columns():
        if column.dtype == narwhals.Enum:
            cells = pd.Categorical(column.to_list(), column.dtype.categories, ordered=True)
            columns[column.name] = pd.Series(cells)
        elif column.dtype == narwhals.Categorical and column.implementation.is_pyarrow():
            columns[column.name] = column.to_native().to_pandas()  # with its levels in order
        elif column.dtype == narwhals.Categorical:
            columns[column.name] = pd.Series(column.to_list(), dtype="category")
        elif column.dtype.is_float() or not column.null_count():
            columns[column.name] = column.to_numpy()
        else:
            columns[column.name] = pd.Series(column.to_list(), dtype=object)
    return pd.DataFrame(columns)


def _refuse_dicts(X: Any) -> None:
    first_row = X[0] if isinstance(X, list | tuple) and X else None
    if isinstance(X, Mapping) or isinstance(first_row, Mapping):
        raise ValueError(
            "X must be a table, and a dict is none. Write pandas.DataFrame([row]) for one row, "
            "or pandas.DataFrame(X) for a list of rows or a dict of columns."
        )


def _unmasked(array: Any) -> Array:
    """Return a masked array as a plain one, with a missing value in each masked cell."""
    if not np.ma.is_masked(array):
        return np.asarray(array)
    plain = np.array(array, dtype=float if array.dtype.kind == "f" else object)
    plain[np.ma.getmaskarray(array)] = np.nan
    return plain


def _check_width(attributes: int) -> None:
    remedy = "Select attributes first, for example with scikit-learn's SelectKBest in a Pipeline."
    limits.check(attributes, limits.ATTRIBUTES, "attributes", remedy)


# The target


def encode_target(y: Any, frame: pd.DataFrame) -> tuple[Name, Array, Array]:
    """Return the class node's name, the sorted classes, and each row's class code."""
    if y is None:
        return None, np.zeros(1), np.zeros(len(frame), dtype=np.int16)
    if isinstance(y, str):
        raise ValueError(
            f"y is each row's class, and not a name. Give X.drop(columns={y!r}) and X[{y!r}]."
        )
    name = _target_name(y)
    y = _unmasked(y) if np.ma.isMaskedArray(y) else y
    labels = y if isinstance(y, pd.Series) else pd.Series(column_or_1d(y, warn=True))
    if len(labels) != len(frame):
        raise ValueError(f"X has {len(frame)} rows, but y has {len(labels)}.")
    codes, distinct = pd.factorize(labels)
    if (codes < 0).any():
        raise ValueError(
            f"The target {name!r} has a missing value (NaN), first in row {int(codes.argmin())}. "
            "Drop the rows that have no class."
        )
    classes = np.asarray(distinct)
    if classes.dtype == object:
        classes = pd.Series(classes, dtype=object).infer_objects().to_numpy()
    if classes.dtype.kind == "f" and (infinite := np.isinf(classes)[codes]).any():
        raise ValueError(f"The target {name!r} has infinity, first in row {infinite.argmax()}.")
    if classes.dtype.kind == "f" and (fractions := classes[classes % 1 != 0]).size:
        # scikit-learn's checks look for the first words.
        raise ValueError(
            f"Unknown label type: continuous. The target {name!r} holds {fractions[0]}, and a "
            "classifier needs classes. Cut it into ranges, or convert its values to text."
        )
    if classes.dtype.kind not in "Obiu":
        # The classes are repeated, or scikit-learn would warn that so many unique values look like
        # a regression target.
        check_classification_targets(np.tile(classes, 3))
    limits.check(len(classes), limits.CLASSES, f"classes in {name!r}", "Is it the right target?")
    cleaning.warn_of_measured_target(name, classes.tolist())
    try:
        order = np.argsort(classes)
    except TypeError:
        raise ValueError(f"The target {name!r} mixes labels that cannot be sorted.") from None
    while name in frame.columns:
        name = f"{name}_"
    return name, classes[order], np.argsort(order).astype(np.int16)[codes]


def _target_name(y: Any) -> Name:
    name = getattr(y, "name", None)
    return "class" if name is None or name == "" else name


def sorted_classes(labels: Any) -> Array:
    """Return the distinct labels of a list, as `classes_` has them."""
    labels = pd.Series(labels if hasattr(labels, "dtype") else list(labels))
    return encode_target(labels, pd.DataFrame(index=labels.index))[1]


def class_positions(met: Array, classes: Array) -> Array:
    """Return the position in `classes` of each label in `met`, and refuse an unknown one."""
    position = {label: k for k, label in enumerate(classes.tolist())}
    if unknown := [label for label in met.tolist() if label not in position]:
        raise ValueError(
            f"y has the class {unknown[0]!r}, which is not among the classes {classes.tolist()}. "
            "The first call to partial_fit fixes them, so list them all in its `classes`."
        )
    return np.array([position[label] for label in met.tolist()], dtype=np.int16)


# The training rows


def cleaned(
    frame: pd.DataFrame, y: Any, labels: Array, weights: Array, options: ColumnOptions
) -> tuple[pd.DataFrame, set[Name]]:
    """Return the training rows with numeric text parsed, and the names of the columns to drop."""
    _check_width(frame.shape[1])
    categorical = _named(frame, options.categorical)
    frame = cleaning.with_numbers(frame, categorical, weights)
    typed = frame.copy(deep=False)
    for v, (name, dtype) in enumerate(frame.dtypes.items()):
        if isinstance(dtype, pd.CategoricalDtype):
            continue
        if name in categorical and pd.api.types.is_numeric_dtype(dtype):
            typed.isetitem(v, frame.iloc[:, v].astype(object))
        elif (
            name not in categorical
            and dtype == np.dtype(object)
            and _is_numeric(name, frame.iloc[:, v])
        ):
            typed.isetitem(v, pd.to_numeric(frame.iloc[:, v]))
    target = None if y is None else _target_name(y)
    keep = _named(frame, options.keep) | _cuts(frame, options).keys()
    return frame, cleaning.left_out_columns(typed, target, labels, keep)


def fit_columns(
    frame: pd.DataFrame,
    labels: Array,
    weights: Array,
    options: ColumnOptions,
    left_out: Collection[Name],
) -> tuple[list[Column], EncodedRows]:
    """Learn every column from training rows that are `cleaned`, and encode those rows."""
    categorical, own_cuts = _named(frame, options.categorical), _cuts(frame, options)
    uneven = None if (weights == 1).all() else weights
    columns: list[Column] = []
    rows = EncodedRows(np.empty(frame.shape[::-1], dtype=np.int16), {})
    column: Column
    for v, (name, series) in enumerate(frame.items()):
        if name in left_out:
            column, rows.codes[v] = Categorical(name, [], UNOBSERVED), UNOBSERVED
        elif name not in categorical and _is_numeric(name, series):
            discretizer = own_cuts.get(name, options.discretizer)
            column, rows.values[v], rows.codes[v] = Numeric.fit(
                name, series, labels, uneven, options.missing, discretizer, options.bins
            )
            if options.integers_as_labels and _has_few_integers(column):
                integers = pd.to_numeric(series).astype("Int64")
                column, rows.codes[v] = Categorical.fit(name, integers, uneven, options.missing)
                column.numeric = True
                del rows.values[v]
        elif name in own_cuts:
            raise ValueError(f"discretizer has cut points for {name!r}, which is categorical.")
        else:
            column, rows.codes[v] = Categorical.fit(name, series, uneven, options.missing)
        columns.append(column)
    return columns, rows


def _has_few_integers(column: Numeric) -> bool:
    if not (column.integer and column.levels) or column.own_cuts is not None:
        return False
    return max(map(abs, column.levels)) < EXACT_INTEGERS


def _named(frame: pd.DataFrame, names: str | Collection[Name]) -> set[Name]:
    """Resolve "all", "auto" (no column) or a list of names to a set of column names."""
    if isinstance(names, str):
        return set(frame.columns) if names == "all" else set()
    return {_column_name(frame, name) for name in names}


def _cuts(frame: pd.DataFrame, options: ColumnOptions) -> dict[Name, list[float]]:
    """Return the user's own cut points for each column that has some."""
    checked = {}
    for name, given in options.own_cuts.items():
        try:
            cuts = np.array(given, dtype=float, ndmin=1)
        except (TypeError, ValueError):
            cuts = np.array([np.nan])
        if cuts.ndim > 1 or not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
            raise ValueError(
                f"The cut points of {name!r} must be finite numbers that rise, not {given!r}."
            )
        limits.check(len(cuts), limits.CATEGORIES, f"cut points for {name!r}", "Give fewer.")
        checked[_column_name(frame, name)] = cuts.tolist()
    return checked


def _column_name(frame: pd.DataFrame, name: Name) -> Name:
    """Check a name. An array's column may also be named by its position."""
    if name in frame.columns:
        return name
    if isinstance(name, int | np.integer) and f"x{name}" in frame.columns:
        return f"x{name}"
    raise unknown_name(name, frame.columns)


def _is_numeric(name: Name, series: pd.Series) -> bool:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return False
    if series.dtype == object:
        return pd.api.types.infer_dtype(series, skipna=True) in _NUMBERS
    if series.dtype.kind in "cmM":
        raise ValueError(
            f"Column {name!r} has dtype {series.dtype}. Convert it to real numbers or to labels."
        )
    return pd.api.types.is_numeric_dtype(series) and not pd.api.types.is_bool_dtype(series)


# Later rows


def encode(columns: list[Column], frame: pd.DataFrame) -> EncodedRows:
    """Encode new rows, whose columns stand in the training order."""
    rows = EncodedRows(np.empty(frame.shape[::-1], dtype=np.int16), {})
    for v, (column, (_, series)) in enumerate(zip(columns, frame.items(), strict=True)):
        if isinstance(column, Categorical):
            rows.codes[v] = column.encode(series)
        else:
            rows.values[v] = column.standardise(series)
            rows.codes[v] = column.bin(rows.values[v])
    return rows


def with_fitted_types(columns: list[Column], frame: pd.DataFrame) -> pd.DataFrame:
    """Return new rows with numbers in place of text, in the columns that are numeric."""
    frame = frame.copy(deep=False)
    for v, (column, dtype) in enumerate(zip(columns, frame.dtypes, strict=True)):
        is_numeric = isinstance(column, Numeric) or column.numeric
        if is_numeric and not pd.api.types.is_numeric_dtype(dtype):
            centre = column.centre if isinstance(column, Numeric) else column.levels[0]
            numbers = cleaning.as_numbers(frame.iloc[:, v], centre).to_numpy()
            frame.isetitem(
                v, np.full(len(frame), np.nan) if _holds_labels(column, numbers) else numbers
            )
    return frame


def with_late_labels(columns: list[Column], frame: pd.DataFrame) -> list[Column]:
    """Make each column that has been all missing categorical, if the new rows hold labels in it."""
    columns = list(columns)
    for v, column in enumerate(columns):
        cells = frame.get(column.name)
        if cells is not None and _holds_labels(column, cells):
            columns[v] = Categorical(column.name, [], 0)
    return columns


def is_empty(column: Numeric) -> bool:
    """Whether training saw no value of a column. Under imputation, all zeros also counts."""
    return not (column.scale or column.centre) and (
        column.extent is None or column.fill is not None
    )


def _holds_labels(column: Column, cells: Any) -> bool:
    """Whether a column is numeric only because it was all missing, and `cells` are labels."""
    if not (isinstance(column, Numeric) and is_empty(column)):
        return False
    frame = cleaning.with_numbers(pd.DataFrame({column.name: cells}), ())
    return not _is_numeric(column.name, frame.iloc[:, 0])


# Row and class weights


@dataclass
class WeightRule:
    """Converts sample and class weights to row counts. Later rows reuse the first fit's rule."""

    scale: float  # multiplies `sample_weight`
    by_class: Array

    def counts(self, given: Array | None, labels: Array) -> Array:
        weights = self.by_class[labels]
        return weights if given is None else weights * (given * self.scale)

    @classmethod
    def fit(
        cls, given: Array | None, class_weight: Any, classes: Array, labels: Array, scale_up: bool
    ) -> "WeightRule":
        """Fit the rule to the sample weights `given` and to `class_weight`.

        With `scale_up`, positive weights whose mean is under 1, as AdaBoost's is, are scaled to a
        mean of 1.
        """
        members = np.bincount(labels, given, len(classes))
        by_class = _class_weights(class_weight, classes, members)
        products = cls(1.0, by_class).counts(given, labels)
        if not products.any():
            raise ValueError("Every row has a weight of zero. At least one must be positive.")
        if not scale_up:
            return cls(1.0, by_class)
        scale = 1.0 if given is None else _to_mean_one(given)
        return cls(scale, by_class * (_to_mean_one(products) / scale))


def checked_sample_weight(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(sample_weight, dtype=float, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"X has {rows} rows, but sample_weight has the shape {weights.shape}.")
    if (negative := weights < 0).any():
        raise ValueError(
            f"Negative values in sample_weight, first in row {int(negative.argmax())}. "
            "A weight counts rows, so it is 0 or more."
        )
    return weights


def checked_intervened(intervened: Any, frame: pd.DataFrame, target: Name | None) -> Array:
    """Validate `intervened`, and return it as a mask of nodes by rows, with the class last."""
    flags = intervened
    if not isinstance(flags, pd.DataFrame):
        if hasattr(flags, "columns"):
            flags = as_frame(flags)
        elif isinstance(flags, np.ndarray) and flags.shape[1:] == frame.shape[1:]:
            flags = pd.DataFrame(flags, columns=frame.columns)
        else:
            raise ValueError(
                "intervened is a Boolean DataFrame with some of the columns of X, or an array "
                f"with all {frame.shape[1]} of them."
            )
    if len(flags) != len(frame):
        raise ValueError(f"X has {len(frame)} rows, but intervened has {len(flags)}.")
    is_reordered = not flags.index.equals(frame.index) and set(flags.index) == set(frame.index)
    if flags is intervened and is_reordered:
        raise ValueError(
            "intervened has the index of X in another order. Pass intervened.loc[X.index], or "
            "intervened.set_axis(X.index) if its rows already match those of X."
        )
    names = [*frame.columns, *([] if target is None else [target])]
    result = np.zeros((frame.shape[1] + 1, len(frame)), dtype=bool)
    for name, cells in flags.items():
        if name not in names:
            raise unknown_name(name, names, "column in intervened:")
        if (stray := ~cells.astype(object).isin([False, True]).to_numpy()).any():
            row = int(stray.argmax())
            raise ValueError(
                f"intervened must hold True or False, and row {row} of {name!r} holds "
                f"{cells.tolist()[row]!r}."
            )
        result[names.index(name)] |= cells.to_numpy(dtype=bool)
    return result


def _to_mean_one(weights: Array) -> float:
    """Return the factor that raises the mean positive weight to 1, or 1 if it is no lower."""
    return max(float(np.count_nonzero(weights) / weights.sum()), 1.0)


def _class_weights(class_weight: Any, classes: Array, members: Array) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = members.sum() / max(np.count_nonzero(members), 1)
        return share / np.where(members > 0, members, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight is 'balanced' or a dict from class to weight, not {class_weight!r}."
        )
    labels = classes.tolist()
    # A fold may lack a class. But where a class also lacks a weight, a key is probably misspelt.
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise unknown_label(unknown[0], labels, "class in class_weight:")
    weights = np.array([class_weight.get(label, 1) for label in labels], dtype=float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must hold finite weights from 0, not {class_weight!r}.")
    return weights
