"""`Dataset`, the training rows of a fit, with its node names and the estimator's settings."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import networkx as nx
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.utils import check_random_state
from tqdm import tqdm

from bcopt import limits
from bcopt.aliases import Arc, Array, Name
from bcopt.arguments import one_of, unknown_name
from bcopt.data.columns import Column, Numeric, ValueCounts, cut_points
from bcopt.data.encoding import (
    ColumnOptions,
    WeightRule,
    as_frame,
    checked_intervened,
    checked_sample_weight,
    class_positions,
    cleaned,
    encode_target,
    fit_columns,
)
from bcopt.data.table import Counts, EncodedTable

T = TypeVar("T")

DENSITIES = ("auto", "discrete", "gaussian", "kde", "flexible", "student")
KERNELS = ("kde", "flexible")
QUIET_SECONDS = 1.0  # work that ends sooner needs no progress bar


class Nodes:
    """Names in a fixed order. The class, if there is one, is the last."""

    def __init__(self, names: Iterable[Name], target: Name | None) -> None:
        self.names = tuple(names)
        self.target = target
        self.attributes = self.names if target is None else self.names[:-1]
        self._positions = {name: v for v, name in enumerate(self.names)}

    @classmethod
    def of(cls, columns: Iterable[Column], target: Name | None) -> "Nodes":
        names = [column.name for column in columns]
        return cls(names if target is None else [*names, target], target)

    def __len__(self) -> int:
        return len(self.names)

    def position(self, name: Name) -> int:
        try:
            return self._positions[name]
        except (KeyError, TypeError):
            raise unknown_name(name, self.names) from None

    def adjacency(self, arcs: Iterable[Arc]) -> Array:
        """Return the Boolean adjacency matrix, in which [u, v] is True for an arc u → v."""
        adjacency = np.zeros((len(self), len(self)), dtype=bool)
        for u, v in arcs:
            adjacency[self.position(u), self.position(v)] = True
        return adjacency

    def graph(self, adjacency: Array) -> nx.DiGraph:
        graph = nx.DiGraph(target=self.target)
        graph.add_nodes_from(self.names)
        graph.add_edges_from(self.arcs(adjacency))
        return graph

    def arcs(self, adjacency: Array) -> list[Arc]:
        """Return the arcs of an adjacency matrix, as pairs of names."""
        return [(self.names[u], self.names[v]) for u, v in np.argwhere(adjacency).tolist()]


@dataclass(frozen=True)
class Settings:
    """The estimator's arguments of the same names, and a seed drawn from its `random_state`."""

    density: str
    smoothing: str | float
    seed: int
    n_jobs: int | None
    verbose: bool = False
    missing: str = "category"
    unused_classes: int = 0  # classes that the dtype of y declares, but no row has

    def map(self, function: Callable[[Any], T], items: Iterable[Any], label: str = "") -> list[T]:
        """Apply `function` on `n_jobs` threads; NumPy and SciPy release the GIL in the work."""
        return list(self.each(function, items, label))

    def each(self, function: Callable[[Any], T], items: Iterable[Any], label: str) -> Iterator[T]:
        """Yield the results of `map` in order, with a progress bar if `verbose` and slow."""
        items, stopwatch = list(items), limits.running_stopwatch()
        if label:
            limits.announce(label)

        def in_time(item: Any) -> T:
            stopwatch.check()
            return function(item)

        results: Iterator[T] = map(in_time, items)
        if self.n_jobs not in (None, 1):
            threads = Parallel(
                self.n_jobs, prefer="threads", require="sharedmem", return_as="generator"
            )
            results = threads(delayed(in_time)(item) for item in items)
        if self.verbose:
            results = iter(tqdm(results, label, len(items), leave=False, delay=QUIET_SECONDS))
        return results


def checked_settings(
    density: Any, smoothing: Any, random_state: Any, n_jobs: Any, verbose: Any
) -> Settings:
    one_of("density", density, DENSITIES)
    is_count = isinstance(smoothing, int | float | np.number) and 0 <= smoothing < np.inf
    if not is_count and smoothing != "hierarchical":
        raise ValueError(f"smoothing is 'hierarchical' or a number from 0, not {smoothing!r}.")
    seed = int(check_random_state(random_state).randint(np.iinfo(np.int32).max))
    return Settings(density, smoothing, seed, n_jobs, bool(verbose))


class IncompleteTableError(ValueError):
    """A parent-set score met missing values. A solve catches this and runs structural EM."""

    def __init__(self, message: str, reads_numbers: bool = False) -> None:
        super().__init__(message)
        # Whether the score uses numeric values, not just bins.
        self.reads_numbers = reads_numbers


class Dataset:
    """The training rows of one fit: what `m.data` is, and what a measure or score receives.

    Make one with `Dataset.from_table`.

    Attributes
    ----------
    X : DataFrame
        The attributes as they were given, but with numbers in place of text that spells them.
    attributes, nodes : tuple
        The column names, without and with the target, which comes last.
    target
        The name of the class node, or None if the table has no class.
    classes : ndarray
        The distinct class labels, sorted.
    seed : int
        Drawn from `random_state`, for a component that needs random numbers.
    """

    def __init__(self, X: pd.DataFrame, counts: Counts, settings: Settings) -> None:
        table = counts.table
        self._counts, self._settings = counts, settings
        self.X = X
        self.target = table.target
        self.classes = table.classes[:0] if table.target is None else table.classes
        self._nodes = Nodes.of(table.columns, table.target)
        self.attributes, self.nodes = self._nodes.attributes, self._nodes.names
        self.seed = settings.seed

    @classmethod
    def from_table(
        cls,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        intervened: Any = None,
        class_weight: Any = None,
        density: str = "auto",
        categorical: str | Collection[Name] = "auto",
        discretizer: str | Mapping[Name, Sequence[float]] = "mdlp",
        bins: int = 5,
        smoothing: str | float = "hierarchical",
        missing: str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Any = 0,
        keep: str | Collection[Name] = (),
    ) -> "Dataset":
        """Encode a table as `BayesNetClassifier.fit` does.

        Each coefficient and score of the result is computed once, however often it is solved.

        Parameters
        ----------
        X : table
            A pandas, polars or Arrow table, an array or a list of rows.
        y : sequence, optional
            Each row's class. Without it, every node is an attribute.
        sample_weight : array, optional
            How many rows each row counts as, fractions too: they are never scaled. Rows of weight
            0 are left out of the result.
        intervened : Boolean DataFrame, optional
            With the rows of `X` and some of its columns: True where the experimenter set the cell.
            Such a row is left out of that node's built-in score, and counts for all other nodes
            (Cooper and Yoo, 1999). Structural EM leaves out a row in which a set cell is missing.
            A node that is set in every row is refused, and so is any dependence measure.
        class_weight, density, categorical, discretizer, bins, smoothing
            As for `BayesNetClassifier`. MDLP needs a class, so a table without one gets
            quantile bins.
        missing : {"auto", "category", "impute", "ignore"}
            As for `BayesNetClassifier`. "auto" is "category" with a class, and "ignore" without.
        n_jobs, verbose, random_state, keep
            As for `BayesNetClassifier`.

        Returns
        -------
        Dataset

        Raises
        ------
        ValueError
            If an argument or a cell cannot be used. The message names it.

        Examples
        --------
        >>> import bcopt
        >>> bcopt.Dataset.from_table(*bcopt.load_table("iris"))
        <Dataset: 150 rows, 4 attributes>
        """
        settings = checked_settings(density, smoothing, random_state, n_jobs, verbose)
        always_cut = density == "auto" or y is None
        if missing == "auto":
            missing = "ignore" if y is None else "category"
        options = ColumnOptions.checked(categorical, missing, discretizer, bins, always_cut, keep)
        return encode_dataset(
            X, y, sample_weight, class_weight, options, settings, intervened=intervened
        )[0]

    def __len__(self) -> int:
        return len(self.X)

    def __repr__(self) -> str:
        return f"<Dataset: {len(self)} rows, {len(self.attributes)} attributes>"

    @cached_property
    def y(self) -> pd.Series | None:
        """The class labels as a Series, or None if the table has no class."""
        if self.target is None:
            return None
        labels = self.classes[self._counts.table.labels]
        return pd.Series(labels, index=self.X.index, name=self.target)

    @cached_property
    def discrete(self) -> pd.DataFrame:
        """Every node as integer codes, with numeric columns binned and -1 for a missing value."""
        codes = self._counts.table.codes[: len(self.nodes)]
        return pd.DataFrame(codes.T.astype(int), self.X.index, list(self.nodes))

    @property
    def sample_weight(self) -> Array:
        """How many rows each row of `X` counts as; all 1 unless weights were given."""
        return self._counts.table.weights.copy()

    @cached_property
    def intervened(self) -> pd.DataFrame:
        """For every row and node, whether the experimenter set the cell; by default all False."""
        flags, names = self._counts.table.intervened, pd.Index(self.nodes, tupleize_cols=False)
        cells = False if flags is None else flags[: len(names)].T.copy()
        return pd.DataFrame(cells, self.X.index, names)

    @cached_property
    def constants(self) -> tuple[Name, ...]:
        """The names of the attributes that take only one value."""
        return tuple(self.attributes[v] for v in np.flatnonzero(~self._counts.table.varied))

    def take(self, rows: Array) -> "Dataset":
        """Return some of the rows, with the same bins and classes.

        Parameters
        ----------
        rows : array
            Positions in `X`, or a Boolean mask.

        Returns
        -------
        Dataset
        """
        rows = rows.to_numpy() if isinstance(rows, pd.Series) else rows
        return Dataset(self.X.iloc[rows], self._counts.take(rows), self._settings)

    def _for_score(self, child: int) -> "Dataset":
        """Return the data for a node's score, with weight 0 in the rows that intervene on it.

        No cell is copied. Nodes with the same intervened rows share the result, and so its cache.
        """
        table = self._counts.table
        if table.intervened is None or not (is_set := table.intervened[child]).any():
            return self

        def compute() -> Dataset:
            rest = replace(table, weights=table.weights * ~is_set, intervened=None)
            return Dataset(self.X, Counts(rest), self._settings)

        return self._counts.cached(("not set", table.set_together[child]), compute)

    def _require_observational(self, what: str) -> None:
        """Raise if there are interventions, which `what` would mistake for observations."""
        if (flags := self._counts.table.intervened) is not None and flags.any():
            raise ValueError(
                f"{what} cannot honour interventions. Use a parent-set score, as exact_dag does, "
                "or only the rows without any: data.take(~data.intervened.any(axis=1))."
            )

    def _require_complete(self, child: int, sets: Array, reads_numbers: bool) -> None:
        """Refuse to score a family with missing values that the score cannot take as a category.

        That is any missing value under ``missing="ignore"``, and otherwise a missing number if the
        score `reads_numbers`. Conditioning on a parent that is sometimes missing does not make the
        child independent of that parent's own parents, so the scores would add spurious arcs. So
        would replacing a missing number by the mean.
        """
        table = self._counts.table
        refused = np.flatnonzero(table.incomplete).tolist()
        if self._settings.missing != "ignore":
            refused = [v for v in refused if reads_numbers and v in table.continuous]
        if (v := next((v for v in refused if v == child or (sets == v).any()), None)) is not None:
            raise IncompleteTableError(
                f"Column {self.nodes[v]!r} has missing values, and scores of such a table invent "
                "arcs. Use bcopt.solve, near_optimal or BayesNet, which complete it by structural "
                "EM, or score only the complete rows, as from X.dropna().",
                reads_numbers,
            )


def encode_dataset(
    X: Any,
    y: Any,
    sample_weight: Any,
    class_weight: Any,
    options: ColumnOptions,
    settings: Settings,
    all_classes: Array | None = None,
    scale_up: bool = False,
    intervened: Any = None,
) -> tuple[Dataset, WeightRule]:
    """Learn the columns and encode the rows. `all_classes` may hold classes that `y` lacks."""
    frame, settings = as_frame(X), replace(settings, missing=options.missing)
    target, classes, labels = encode_target(y, frame)
    if all_classes is not None:
        classes, labels = all_classes, class_positions(classes, all_classes)[labels]
    given = checked_sample_weight(sample_weight, len(frame))
    flags = None if intervened is None else checked_intervened(intervened, frame, target)
    rule = WeightRule.fit(given, class_weight, classes, labels, scale_up)
    weights = rule.counts(given, labels)
    if not (kept := weights > 0).all():
        frame, labels, weights = frame.iloc[kept], labels[kept], weights[kept]
        flags = None if flags is None else flags[:, kept]
        if all_classes is None:
            present, places = np.unique(labels, return_inverse=True)
            classes, labels = classes[present], places.astype(labels.dtype)
            rule = replace(rule, by_class=rule.by_class[present])
    if flags is not None and (always := flags.all(axis=1)).any():
        name = [*frame.columns, target][always.argmax()]
        raise ValueError(
            f"{name!r} is set in every row of intervened, so no row shows its causes. Leave it out "
            f"of intervened, and give it no parents: constraints.MaxParents(0, of=[{name!r}])."
        )
    if isinstance(dtype := getattr(y, "dtype", None), pd.CategoricalDtype):
        settings = replace(settings, unused_classes=max(len(dtype.categories) - len(classes), 0))
    frame, left_out = cleaned(frame, y, labels, weights, options)
    columns, rows = fit_columns(frame, labels, weights, options, left_out)
    table = EncodedTable(columns, target, classes, rows, labels, weights, flags)
    if settings.density not in ("auto", "discrete"):
        table.require_regressions(f"The density {settings.density!r}")
    counts = Counts(table)
    if "mdlp" in options.discretizer and table.continuous and counts.times_entered > 1:
        counts = Counts(_rediscretised(table, weights / counts.times_entered, options))
    return Dataset(frame, counts, settings), rule


def _rediscretised(table: EncodedTable, weights: Array, options: ColumnOptions) -> EncodedTable:
    """Discretise again with deflated `weights`, or MDLP would count duplicate rows as evidence."""
    columns, codes = list(table.columns), table.rows.codes.copy()
    for v, column in enumerate(table.columns):
        if isinstance(column, Numeric) and column.scale and column.own_cuts is None:
            values = table.rows.values[v]
            counted = ValueCounts.of(values, table.labels, weights)
            column = replace(column, cuts=cut_points(counted, options.discretizer, options.bins))
            columns[v], codes[v] = column, column.bin(values)
    return replace(table, columns=columns, rows=replace(table.rows, codes=codes))
