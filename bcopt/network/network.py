"""A network as a product of factors, and the log-score that it gives each class.

A node is given by its position, and the class is the last. A network without a class has a dummy
class, with one value and no arcs. In order, this module fits one factor, sums missing values out of
several factors, and defines `Network` and then `Fit`, which pools networks and predicts.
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
from bcopt.network.densities import Continuous, contexts
from bcopt.network.elimination import Elimination, Product, with_class
from bcopt.network.factor import Factor
from bcopt.network.local_factors import LocalFactors
from bcopt.network.student import Student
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
    """Fit the factor of a child given its parents, which may include the class.

    Return None if no factor is needed: the child has one value, or its density is "student" and the
    class is no parent, so that it cannot affect a prediction.
    """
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
    """Fit a table on the columns' bins, ignoring parents that have only one value.

    Return None if the child has only one value.
    """
    sizes = counts.table.sizes
    if sizes[child] == 1:
        return None
    informative = tuple(u for u in parents if sizes[u] > 1 or u == len(sizes) - 1)
    factor = count_family(counts, settings, child, informative)
    if not factor.hierarchical:
        return factor
    return factor.tuned(counts.times_entered, separately=settings.density == "auto")


def in_finer_bins(
    counts: Counts, settings: Settings, child: int, parents: Sequence[int]
) -> ProbabilityTable | None:
    """Fit a categorical child's table on finer bins of its numeric parents.

    Return None unless such bins predict the child better than the columns' own.
    """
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
    """Whether a column is numeric and not binary. Blurring a binary one would only add noise."""
    if v not in table.rows.values:
        return False
    levels = table.columns[v].levels
    return levels is None or len(levels) > 2


def strongest_first(
    counts: Counts, child: int, parents: list[int], corrected: bool = False
) -> list[int]:
    """Sort the attribute parents by their conditional mutual information with the child.

    The strongest comes first, because smoothing and backing off drop the last parent first.
    """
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
    binned_tables: Sequence[ProbabilityTable],
) -> Iterator[tuple[list[int], Array, Array]]:
    """Marginalise the missing values by variable elimination, one connected component at a time.

    Yield the indices of the factors that a component involves, the rows that have that component,
    and the log of the sum as rows by classes. Nothing is yielded for a component that needs too
    large a table, and the caller lets its factors back off to their observed parents.

    The same goes for a component that involves a density, unless one of its factors lacks the class
    as a parent. Backing off would then lose evidence, so `binned_tables` replace the densities.
    """
    target, on_bins = len(rows.codes), {table.child: table for table in binned_tables}
    tabular = [on_bins.get(factor.child, factor) for factor in factors]
    arcs = np.zeros((target + 1,) * 2, dtype=bool)
    for factor in tabular:
        arcs[list(factor.parents), factor.child] = True
    observed = np.vstack([rows.codes >= 0, np.ones(len(rows), dtype=bool)])
    # A missing node with no observed descendant is barren: its factor sums to 1.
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
        """Plan the sum over `group`. Return None unless the `joined` factors are small tables."""
        # Only a factor without the class as a parent can carry evidence to the class through a
        # missing value.
        indirect = any(not factors[i].by_class for i in joined)
        source = tabular if replacing and indirect else factors
        tables = {source[i].child: source[i] for i in joined}
        if any(table.numbers for table in tables.values()) or not group <= tables.keys():
            return None
        relevant = np.zeros((target + 1, len(members)), dtype=bool)
        relevant[list(tables)] = counted[np.ix_(children[joined], members)]
        limit, product = limits.SUMMED_CELLS * classes, Product(tables, sizes)
        found = Elimination(product, evidence.take(members), relevant, [target], limit=limit)
        return found if found.largest <= limit else None

    families = arcs[:, children] | (np.arange(target + 1)[:, None] == children)
    for group, members in _hidden_components(tabular, hidden, counted).items():
        touching = np.flatnonzero(families[list(group)].any(axis=0))
        needed = counted[np.ix_(children[touching], members)]
        joined = touching[needed.any(axis=1)].tolist()
        batches = [(joined, members, plan(group, joined, members, replacing=False))]
        if batches[0][2] is None:
            # Some rows may need fewer factors. Plan for each set of factors separately, so that a
            # row's answer does not depend on the other rows in the batch.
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


def _hidden_components(
    factors: Sequence[Factor], hidden: Array, counted: Array
) -> dict[frozenset[int], Array]:
    """Split each row's hidden attributes into connected components, linked by shared factors.

    Return each distinct component with the rows that have it.
    """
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
    """One additive term of the log-scores: `values` is its `rows` by classes.

    `owners` are the attributes that `explain` credits with it, and `read` all that it depends on.
    """

    owners: tuple[int, ...]
    read: tuple[int, ...]
    rows: Array | slice
    values: Array


@dataclass(eq=False)
class Tallies:
    """The counts that `partial_fit` needs, beyond those that the factors hold."""

    class_totals: Array
    # A table with all its parents, for each family that includes a column with only one value so
    # far. The fitted factor leaves such a column out, but later rows may give it more values.
    reserves: list[ProbabilityTable]


@dataclass(eq=False)
class Network:
    """A log prior of the classes, and factors. The log-score of a class c for a row x is

        prior[c] + Σ_f weights[f] · log f(x, c) + the local factors.

    Without `weights`, each weight is 1 and the network is a joint distribution. With them, it
    models only the class given the attributes.
    """

    arcs: Array  # one row of (parent, child) for each arc
    class_weights: Array  # this network's weight for each class, when a fit pools several
    prior: Array
    factors: list[Factor]
    weights: Array | None = None
    # For each factor that reads a number, a table on the columns' bins that can replace it.
    binned_tables: list[ProbabilityTable] = field(default_factory=list)
    tallies: Tallies | None = None
    local: LocalFactors | None = None  # only in a network with `weights`

    @property
    def tables(self) -> list[ProbabilityTable]:
        """All the tables on the columns' bins: those among the factors, and `binned_tables`."""
        return [*tables_among(self.factors), *self.binned_tables]

    @property
    def is_declared(self) -> bool:
        """Whether its tables come from a network file, and so are unsmoothed and may hold 0."""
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
        """Split Σ_c contrast[c] · log-score(c) into a column per attribute, and one for the prior.

        Each term is credited to its `owners`, or if `with_parents` to all the attributes that it
        reads. Those that are observed get equal parts. If none is, the term is credited to the
        prior.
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
        """Yield the terms that the factors add to the log prior.

        Factors that are the same for every class are skipped, unless `joint` is set.
        """
        target = len(rows.codes)
        pending = np.ones((len(self.factors), len(rows)), dtype=bool)
        # A bin's probability is not a density, so binned tables cannot serve in a joint likelihood.
        binned_tables = [] if joint else self.binned_tables
        may_sum = self.weights is None and rows.codes.min() < 0
        summed = sum_out(self.factors, rows, len(self.prior), binned_tables) if may_sum else ()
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
_LEAST_ROWS_AT_ONCE = 1024  # with fewer, Python's overhead dominates


@dataclass
class UpdateRule:
    """The settings that the first fit fixes for later calls of `partial_fit`."""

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
    # The feature importances, or a sample of rows from which to compute them on demand.
    shares: Array | EncodedTable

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
        """Encode new rows, whose columns are in the training order."""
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
        """Split Σ_c contrast[c] · log-score(c) into a column per attribute, and one for the prior.

        In a mixture, each network's contributions are weighted by its posterior probability for the
        row. The columns then add up to the total only approximately.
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
    """Return the two classes whose log-odds are explained in each row.

    They are `label` and `against`. One that is None is the best-scoring class apart from the other.
    """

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
    """Whether a missing cell in this column is imputed, or is a category of its own."""
    return (
        column.missing_code != UNOBSERVED
        if isinstance(column, Categorical)
        else column.fill is not None
    )
