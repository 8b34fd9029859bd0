"""A network as a product of factors, and the log-score that it gives each class.

Nodes are positions, and the class is the last. A network without a class has a dummy one, with one
value and no arcs. This file goes from one factor, through summing missing values out of several, to
a `Network`, and to the `Fit` that pools networks and predicts.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import logsumexp, softmax

from bcopt import graphs, limits
from bcopt.aliases import Array, Name
from bcopt.data.columns import UNOBSERVED, Categorical, Column, binned
from bcopt.data.dataset import Nodes, Settings
from bcopt.data.encoding import WeightRule, encode
from bcopt.data.table import Counts, EncodedRows, EncodedTable
from bcopt.network.densities import Continuous, Student, contexts
from bcopt.network.elimination import Elimination, Product, with_class
from bcopt.network.factor import Factor
from bcopt.network.local_factors import LocalFactors
from bcopt.network.tables import LEAST_SMOOTHING, ProbabilityTable, tables_among
from bcopt.scores.information import conditional_information, corrected_information

# One factor

# Under the "auto" density each neighbouring bin gets this share of a bin's probability, since a
# value near a cut might as well have fallen on its other side.
_BLUR = 1 / 12
_TIED_DIGITS = 12  # strengths that agree to so many decimals differ by rounding alone


def fit_factor(
    counts: Counts, settings: Settings, child: int, parents: Sequence[int]
) -> Factor | None:
    """Fit a child given its parents, the class among them or not. None has no effect."""
    table = counts.table
    if child not in table.continuous or settings.density in ("auto", "discrete"):
        return fit_table(counts, settings, child, parents)
    by_class = len(table.columns) in parents
    if settings.density == "student":
        numeric = [u for u in parents if u in table.continuous]
        return Student.fit(counts, child, numeric, shared=False) if by_class else None
    varied = [u for u in parents if u < len(table.columns) and table.varied[u]]
    ordered = strongest_first(counts, child, varied)
    return Continuous.fit(counts, child, ordered, by_class, settings.density)


def fit_table(
    counts: Counts, settings: Settings, child: int, parents: Sequence[int]
) -> ProbabilityTable | None:
    """Fit a table on the bins. A column of one value takes no part in it."""
    sizes = counts.table.sizes
    if sizes[child] == 1:
        return None
    telling = tuple(u for u in parents if sizes[u] > 1 or u == len(sizes) - 1)
    factor = count_family(counts, settings, child, telling)
    if not factor.hierarchical:
        return factor
    return factor.tuned(counts.times_entered, separately=settings.density == "auto")


def in_finer_bins(
    counts: Counts, settings: Settings, child: int, parents: Sequence[int]
) -> ProbabilityTable | None:
    """Fit a category's table on finer bins of its numeric parents, if they predict better."""
    table = counts.table
    if child in table.continuous or set(table.measured).isdisjoint(parents):
        return None
    from bcopt.scores.scorers import best_cuts

    if not (cuts := best_cuts(counts, child, parents)):
        return None
    columns, codes = list(table.columns), table.rows.codes.copy()
    for v, own in cuts.items():
        columns[v], codes[v] = (
            replace(table.numeric(v), cuts=own),
            binned(table.rows.values[v], own),
        )
    finer = replace(table, columns=columns, rows=replace(table.rows, codes=codes))
    factor = fit_table(Counts(finer, counts.whole, counts.units), settings, child, parents)
    cuts = {v: own for v, own in cuts.items() if factor and v in factor.parents}
    return replace(factor, cuts=cuts) if factor and cuts else None


def count_family(
    counts: Counts, settings: Settings, child: int, parents: Sequence[int]
) -> ProbabilityTable:
    """Count a child with all its parents, and leave the smoothing untuned."""
    table, auto = counts.table, settings.density == "auto"
    attributes = strongest_first(
        counts, child, [u for u in parents if u < len(table.columns)], auto
    )
    by_class = len(table.columns) in parents
    factor = ProbabilityTable.fit(
        table.codes,
        table.sizes,
        child,
        attributes,
        by_class,
        settings.smoothing,
        table.uneven_weights,
        counts.squares if isinstance(settings.smoothing, str) else None,  # only tuning reads them
    )
    factor.blur = _BLUR if auto and _is_measurement(table, child) else 0.0
    return factor


def _is_measurement(table: EncodedTable, v: int) -> bool:
    """Whether a column is numeric, and more than a flag, whose two values are near no cut."""
    if v not in table.rows.values:
        return False
    levels = table.columns[v].levels
    return levels is None or len(levels) > 2


def strongest_first(
    counts: Counts, child: int, parents: list[int], corrected: bool = False
) -> list[int]:
    """Order the attribute parents, since smoothing and backing off give up the last first."""
    if len(parents) < 2:
        return parents
    strength = (corrected_information if corrected else conditional_information)(counts.whole)
    return sorted(parents, key=lambda u: -round(strength[child, u], _TIED_DIGITS))


def log_prior(totals: Array, smoothing: str | float) -> Array:
    """Return the smoothed log prior of classes whose rows weigh `totals`."""
    added = 1 / len(totals) if isinstance(smoothing, str) else max(smoothing, LEAST_SMOOTHING)
    return np.log((totals + added) / (totals + added).sum())


def tells_classes_apart(factor: Factor, target: int) -> bool:
    """Whether a factor has the class in its family. If not, it is the same for every class."""
    return factor.child == target or factor.by_class


# Summing out missing values


def sum_out(
    factors: Sequence[Factor],
    rows: EncodedRows,
    classes: int,
    stand_ins: Sequence[ProbabilityTable],
) -> Iterator[tuple[list[int], Array, Array]]:
    """Yield the factors that some missing values join, the rows concerned, and their log-scores.

    Those that need too large a table are left to back off. So are those that touch a density,
    unless backing off would lose evidence: then its table among `stand_ins` takes its place.
    """
    target, on_bins = len(rows.codes), {table.child: table for table in stand_ins}
    tabular = [on_bins.get(factor.child, factor) for factor in factors]
    arcs = np.zeros((target + 1,) * 2, dtype=bool)
    for factor in tabular:
        arcs[list(factor.parents), factor.child] = True
    observed = np.vstack([rows.codes >= 0, np.ones(len(rows), dtype=bool)])
    # A missing value with nothing observed below it sums to 1.
    hidden = ~observed & (graphs.reach(arcs).astype(np.float32) @ observed > 0)
    counted = observed | hidden
    children = np.array([factor.child for factor in factors], dtype=int)

    evidence, sizes = with_class(rows), [*(1 for _ in rows.codes), classes]
    for factor in tables_among(tabular):
        for v, size in zip((*factor.parents, factor.child), factor.sizes, strict=True):
            sizes[v] = size

    def plan(
        group: frozenset[int], joined: list[int], members: Array, replacing: bool
    ) -> Elimination | None:
        """Plan the sum over `group`, if all the factors that it joins are small tables."""
        # Evidence reaches the class through a missing value only along a factor without the class.
        indirect = any(not factors[i].by_class for i in joined)
        source = tabular if replacing and indirect else factors
        tables = {source[i].child: source[i] for i in joined}
        if any(table.numbers for table in tables.values()) or not group <= tables.keys():
            return None
        bearing = np.zeros((target + 1, len(members)), dtype=bool)
        bearing[list(tables)] = counted[np.ix_(children[joined], members)]
        limit, product = limits.SUMMED_CELLS * classes, Product(tables, sizes)
        found = Elimination(product, evidence.take(members), bearing, [target], limit=limit)
        return found if found.largest <= limit else None

    families = arcs[:, children] | (np.arange(target + 1)[:, None] == children)
    for group, members in _groups(tabular, hidden, counted).items():
        touching = np.flatnonzero(families[list(group)].any(axis=0))
        needed = counted[np.ix_(children[touching], members)]
        joined = touching[needed.any(axis=1)].tolist()
        batches = [(joined, members, plan(group, joined, members, replacing=False))]
        if batches[0][2] is None:
            # Some of the rows may need less, and no row's answer may depend on the others.
            patterns = [
                (touching[np.array(mask, dtype=bool)].tolist(), own)
                for mask, own in contexts(needed)
            ]
            batches = [
                (own, members[at], plan(group, own, members[at], replacing=True))
                for own, at in patterns
            ]
        for joined, batch, found in batches:
            if found:
                yield joined, batch, found.log_joint()


def _groups(
    factors: Sequence[Factor], hidden: Array, counted: Array
) -> dict[frozenset[int], Array]:
    """Split each row's hidden attributes into those that share factors, and gather equal sets."""
    row, attribute = np.nonzero(hidden.T)
    number = np.full(hidden.shape, -1)
    number[attribute, row] = np.arange(len(row))
    links = [np.empty((2, 0), dtype=int)]
    for factor in factors:
        family = np.where(counted[factor.child], number[[factor.child, *factor.parents]], -1)
        hub = np.broadcast_to(family.max(axis=0), family.shape)
        links.append(np.array([family[family >= 0], hub[family >= 0]]))
    ends = np.hstack(links)
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(row), len(row)))
    parts = defaultdict(list)
    labels = connected_components(graph, directed=False)[1] if len(row) else row
    for label, r, v in zip(labels.tolist(), row.tolist(), attribute.tolist(), strict=True):
        parts[label, r].append(v)
    groups = defaultdict(list)
    for (_, r), attributes in parts.items():
        groups[frozenset(attributes)].append(r)
    return {group: np.array(members) for group, members in groups.items()}


# One network


class ScoreTerm(NamedTuple):
    """Log-scores of some rows, the attributes that `explain` credits, and all that are read."""

    owners: tuple[int, ...]
    read: tuple[int, ...]
    rows: Array | slice
    values: Array


@dataclass(eq=False)
class Tallies:
    """The counts that later rows add to, beyond those that the factors hold."""

    class_totals: Array
    # The whole of each family that has a category of one value, which its factor leaves out.
    reserves: list[ProbabilityTable]


@dataclass(eq=False)
class Network:
    """The log prior of the classes, and the factors. With `weights` it is no joint distribution."""

    arcs: Array  # a row of parent and child for each
    class_weights: Array  # of this network among those that a fit pools
    prior: Array
    factors: list[Factor]
    weights: Array | None = None
    stand_ins: list[ProbabilityTable] = field(
        default_factory=list
    )  # on the columns' bins, for each factor that reads a number
    tallies: Tallies | None = None
    local: LocalFactors | None = None  # only beside `weights`

    @property
    def tables(self) -> list[ProbabilityTable]:
        """The tables on the columns' bins: factors, or else stand-ins."""
        return [*tables_among(self.factors), *self.stand_ins]

    @property
    def is_declared(self) -> bool:
        """Whether its tables are a network file's, which list every value and may hold zeros."""
        return any(not table.strength for table in self.tables)

    def log_scores(self, rows: EncodedRows, joint: bool = False) -> Array:
        """Return rows by classes: the log-posterior, up to a constant in each row.

        With `joint` it is log P(x, class), in standard units.
        """
        result = np.tile(self.prior, (len(rows), 1))
        for _, _, members, values in self.terms(rows, joint):
            result[members] += values
        return result

    def contributions(self, rows: EncodedRows, contrast: Array, with_parents: bool) -> Array:
        """Split Σ contrast · log-score among the attributes and, last, the prior.

        A term goes to its child, or `with_parents` in equal parts to all that it reads.
        """
        result = np.zeros((len(rows), len(rows.codes) + 1))
        result[:, -1] = contrast @ self.prior
        for children, read, members, values in self.terms(rows):
            owners = read if with_parents else children
            index = np.arange(len(rows))[members]
            observed = (rows.codes[list(owners)][:, index] >= 0).T
            shares = np.column_stack([observed, ~observed.any(axis=1)])
            total = (values * contrast[members]).sum(axis=1) / shares.sum(axis=1)
            result[index[:, None], [*owners, -1]] += shares * total[:, None]
        return result

    def terms(self, rows: EncodedRows, joint: bool = False) -> Iterator[ScoreTerm]:
        """Yield what the factors add to the prior; with `joint`, also what all classes share."""
        target = len(rows.codes)
        pending = np.ones((len(self.factors), len(rows)), dtype=bool)
        # A bin's probability is no density, so a stand-in would spoil a joint likelihood.
        stand_ins = [] if joint else self.stand_ins
        may_sum = self.weights is None and rows.codes.min() < 0
        summed = sum_out(self.factors, rows, len(self.prior), stand_ins) if may_sum else ()
        for joined, incomplete, values in summed:
            pending[np.array(joined)[:, None], incomplete] = False
            factors = [self.factors[i] for i in joined]
            has_class = any(factor.child == target for factor in factors)
            owners = {v for factor in factors for v in self._owners(factor, target)}
            read = owners.union(*(factor.parents for factor in factors))
            yield ScoreTerm(
                tuple(sorted(owners)), tuple(read), incomplete, values - has_class * self.prior
            )
        for i, factor in enumerate(self.factors):
            if not pending[i].any() or not (joint or tells_classes_apart(factor, target)):
                continue
            members = slice(None) if pending[i].all() else np.flatnonzero(pending[i])
            values = factor.log_likelihood(rows.take(members))
            if factor.child == target:
                values = values - self.prior
            weighted = values if self.weights is None else self.weights[i] * values
            own = self._owners(factor, target)
            yield ScoreTerm(own, tuple({*own, *factor.parents}), members, weighted)
        for (child, columns), values in self.local.log_scores(rows) if self.local else ():
            yield ScoreTerm(columns if child == target else (child,), columns, slice(None), values)

    @staticmethod
    def _owners(factor: Factor, target: int) -> tuple[int, ...]:
        return factor.parents if factor.child == target else (factor.child,)


# One fit

POOLINGS = ("sum", "mixture")
_SCORES_AT_ONCE = 2**17  # of rows by classes, to stay in the cache
_LEAST_ROWS_AT_ONCE = 1024  # with fewer, the time goes to Python


@dataclass
class UpdateRule:
    """What the first fit has fixed for later rows."""

    weights: WeightRule
    smoothing: str | float
    missing: str
    copies: Array  # the weight of one observation in each class
    tunes_separately: bool  # see `ProbabilityTable.tuned`


@dataclass(eq=False)
class Fit:
    """All that one fit has learned: the columns, and the networks that read them.

    A class's log-score is the weighted sum of the networks' or, with `pooling` "mixture", the
    logarithm of the weighted sum of their joint probabilities.
    """

    columns: list[Column]
    named: bool  # whether the training table had column names
    target: Name | None
    classes: Array  # one dummy if there is no target
    networks: list[Network]
    pooling: str
    density: str
    blank_is_unobserved: bool  # whether a blank row gives the prior, whatever `missing` is
    update_rule: UpdateRule | None
    shares: Array | EncodedTable  # the importances, or the rows to take them from when asked

    def __getstate__(self) -> dict[str, Any]:
        """Keep training rows out of a pickle."""
        return vars(self) | {"shares": self.importances()}

    @classmethod
    def without_class(
        cls, columns: list[Column], named: bool, network: Network, density: str
    ) -> "Fit":
        """Return the fit of one network that has no class, and so nothing to pool or explain."""
        return cls(
            columns,
            named,
            target=None,
            classes=np.zeros(1),
            networks=[network],
            pooling="sum",
            density=density,
            blank_is_unobserved=False,
            update_rule=None,
            shares=np.zeros(len(columns)),
        )

    @property
    def names(self) -> list[Name]:
        return [column.name for column in self.columns]

    @property
    def nodes(self) -> Nodes:
        return Nodes.of(self.columns, self.target)

    @property
    def left_out_columns(self) -> set[Name]:
        """The names of the columns that cleaning has left out."""
        return {c.name for c in self.columns if isinstance(c, Categorical) and c.is_left_out}

    def encode(self, frame: pd.DataFrame) -> EncodedRows:
        """Encode new rows, whose columns stand in the training order."""
        rows = encode(self.columns, frame)
        if self.blank_is_unobserved and any(map(_reads_missing, self.columns)):
            blank = blank_rows(frame)
            rows.codes[:, blank] = UNOBSERVED
            for z in rows.values.values():
                z[blank] = np.nan
        return rows

    def log_scores(self, rows: EncodedRows) -> Array:
        """Return rows by classes: the log-posterior, up to a constant in each row."""
        scores = np.zeros((len(rows), len(self.classes)))
        for part, piece in self._pieces(rows):
            if self.pooling == "mixture":
                scores[part] = logsumexp(self._joints(piece), axis=0)
            else:
                for network in self.networks:
                    scores[part] += network.class_weights * network.log_scores(piece)
        return scores

    def contributions(
        self, rows: EncodedRows, contrast: Array, with_parents: bool = False
    ) -> Array:
        """Split Σ contrast · log-score among the attributes and, last, the prior.

        In a mixture each network counts by its posterior share, which leaves a remainder.
        """
        shares = np.zeros((len(rows), len(self.columns) + 1))
        for part, piece in self._pieces(rows):
            weights = [network.class_weights for network in self.networks]
            if self.pooling == "mixture":
                weights = list(softmax(logsumexp(self._joints(piece), 2, keepdims=True), axis=0))
            for network, weight in zip(self.networks, weights, strict=True):
                shares[part] += network.contributions(piece, contrast[part] * weight, with_parents)
        return shares

    def importances(self) -> Array:
        """Return each attribute's share of the absolute contributions on some training rows."""
        if isinstance(sample := self.shares, EncodedTable):
            contrast = contrast_of(*rival_classes(self.log_scores(sample.rows)), len(self.classes))
            shares = self.contributions(sample.rows, contrast, with_parents=True)
            sizes = sample.weights @ np.abs(shares[:, :-1])
            return sizes / (sizes.sum() or 1)
        return sample

    def _joints(self, rows: EncodedRows) -> Array:
        """Return networks by rows by classes: the log of each weighted joint probability."""
        with np.errstate(divide="ignore"):
            return np.array(
                [
                    np.log(network.class_weights) + network.log_scores(rows, joint=True)
                    for network in self.networks
                ]
            )

    def _pieces(self, rows: EncodedRows) -> Iterator[tuple[slice, EncodedRows]]:
        step = max(_SCORES_AT_ONCE // len(self.classes), _LEAST_ROWS_AT_ONCE)
        for start in range(0, len(rows), step):
            yield (part := slice(start, start + step)), rows.take(part)


def rival_classes(
    scores: Array, label: int | None = None, against: int | None = None
) -> tuple[Array, Array]:
    """Return two classes for each row: those given, or else the best of the others."""

    def best_but(excluded: Array | int | None) -> Array:
        others = scores.copy()
        if excluded is not None:
            others[np.arange(len(scores)), excluded] = -np.inf
        return others.argmax(axis=1)

    first = best_but(against) if label is None else np.full(len(scores), label)
    return first, best_but(first) if against is None else np.full(len(scores), against)


def contrast_of(first: Array, second: Array, classes: int) -> Array:
    """Return rows by classes: 1 for the first class of each row, and −1 for the second."""
    one_hot = np.eye(classes)
    return one_hot[first] - one_hot[second]


def blank_rows(frame: pd.DataFrame) -> Array:
    """Return the positions of the rows that hold nothing but missing values."""
    blank = np.arange(len(frame))
    for v in range(frame.shape[1]):
        if len(blank):
            blank = blank[frame.iloc[blank, v].isna().to_numpy()]
    return blank


def _reads_missing(column: Column) -> bool:
    return (
        column.missing_code != UNOBSERVED
        if isinstance(column, Categorical)
        else column.fill is not None
    )
