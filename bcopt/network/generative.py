"""Generative learning: fitting a network as a joint distribution, and updating it with new rows.

This module also cross-validates structures, makes the choices of the "auto" density, and computes
the margins for the max-margin objective.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from bcopt import limits, parent_sets
from bcopt.aliases import Array, Name
from bcopt.data.columns import HUGE, Categorical, Column, huge_cell_error
from bcopt.data.dataset import Dataset, Settings
from bcopt.data.encoding import checked_sample_weight, class_positions, encode, encode_target
from bcopt.data.table import Counts, EncodedRows, EncodedTable, splits
from bcopt.graphs import class_families
from bcopt.network.densities import Continuous, FamilyRows, distinct_rows
from bcopt.network.factor import Factor
from bcopt.network.leave_one_out import Sample, class_regressions
from bcopt.network.network import (
    Fit,
    Network,
    Tallies,
    UpdateRule,
    count_family,
    fit_factor,
    fit_table,
    in_finer_bins,
    log_prior,
)
from bcopt.network.student import Student
from bcopt.network.tables import LeftOut, ProbabilityTable
from bcopt.scores.local import Family

# Fitting


class Choice(NamedTuple):
    """The density of the numeric attributes, and the shrinkage of the tables."""

    density: str
    shrinkage: float = 0.0
    # Whether numeric columns with few distinct values get tables all the same.
    levels_as_tables: bool = False

    def densities(self, table: EncodedTable) -> list[int]:
        """Return the attributes that get a density, and not a table."""
        if self.density == "discrete":
            return []
        return table.measured if self.levels_as_tables else table.continuous


def fit_network(counts: Counts, settings: Settings, adjacency: Array, choice: Choice) -> Network:
    """Fit each node's factor for a structure.

    `choice` holds the density of the settings, or the one that "auto" has chosen.
    """
    table, target = counts.table, len(counts.table.columns)
    parents = [np.flatnonzero(column).tolist() for column in adjacency.T]
    parents += [[]] * (target + 1 - len(parents))  # for a dummy class
    numeric = choice.densities(table)

    def shrunk(factor: ProbabilityTable) -> ProbabilityTable:
        return replace(factor, shrinkage=choice.shrinkage * factor.by_class)

    def tabulated(v: int) -> ProbabilityTable | None:
        return _shared_table(counts.for_factor(v), settings, v, parents[v])

    def density(v: int) -> Factor | None:
        if choice.density != "student":
            return fit_factor(counts.for_factor(v), settings, v, parents[v])
        regressors = [u for u in parents[v] if u in table.continuous]
        return Student.updatable(counts.for_factor(v), v, regressors, by_class=target in parents[v])

    # Unless the class has a parent with several values, its prior serves as its table.
    nodes = range(target + any(table.sizes[u] > 1 for u in parents[target]))
    fitted = settings.map(tabulated, nodes, "tables")
    tables = [shrunk(factor) for factor in fitted if factor]
    densities = [factor for factor in settings.map(density, numeric, "densities") if factor]
    if numeric and table.target is None:
        finer = (in_finer_bins(counts.for_factor(v), settings, v, parents[v]) for v in nodes)
        densities += filter(None, finer)
    may_grow = {v for v, column in enumerate(table.columns) if _may_grow(column)}
    reserves = [
        shrunk(count_family(counts.for_factor(v), settings, v, own))
        for v, own in enumerate(parents)
        if not may_grow.isdisjoint([v, *own])
    ]
    factors, binned_tables = _factors_and_binned_tables(tables, densities)
    return Network(
        arcs=np.argwhere(adjacency),
        class_weights=np.ones(len(table.classes)),
        prior=log_prior(table.class_totals, settings.smoothing),
        factors=factors,
        binned_tables=binned_tables,
        tallies=Tallies(table.class_totals, reserves),
    )


def _shared_table(
    counts: Counts, settings: Settings, child: int, parents: Sequence[int]
) -> ProbabilityTable | None:
    """Fit a table, cached so that `choose` and all the networks of a fit share it."""
    key = "table", settings, child, tuple(parents)
    return counts.cached(key, partial(fit_table, counts, settings, child, parents))


def _factors_and_binned_tables(
    tables: list[ProbabilityTable], densities: Sequence[Factor]
) -> tuple[list[Factor], list[ProbabilityTable]]:
    """Return the network's factors, and the binned tables of the nodes that have a density.

    A node's factor is its entry in `densities` if it has one, and otherwise its table.
    """
    numeric = {density.child for density in densities}
    factors = [*densities, *(table for table in tables if table.child not in numeric)]
    factors.sort(key=lambda factor: factor.child)
    return factors, [table for table in tables if table.child in numeric]


def _may_grow(column: Column) -> bool:
    """Whether a column has only one value so far, and later rows could give it more.

    A categorical column that cleaning has left out never gains values.
    """
    if isinstance(column, Categorical):
        return max(len(column.levels), column.missing_code + 1) == 1
    return not column.scale


# Updating with later rows


def updated(fit: Fit, frame: pd.DataFrame, y: Any, sample_weight: Any) -> Fit:
    """Return a new fit that also counts these rows, for `partial_fit`. `fit` is not changed."""
    if (rule := fit.update_rule) is None:
        raise ValueError(
            "This model cannot be updated: it has weighted factors or kernels, or comes from a "
            "file of format version 1, which lacks the counts. Fit again on all the rows."
        )
    _, met, labels = encode_target(y, frame)
    labels = class_positions(met, fit.classes)[labels]
    weights = rule.weights.counts(checked_sample_weight(sample_weight, len(frame)), labels)
    if not (kept := weights > 0).any():
        return fit
    frame, labels, weights = frame.iloc[kept], labels[kept], weights[kept]
    columns, recodings = _widened(fit.columns, frame, labels, weights, rule.missing)
    rows = encode(columns, frame)
    for v in {table.child for network in fit.networks for table in network.binned_tables}:
        if (is_huge := np.abs(rows.values[v]) > HUGE).any():
            row = int(is_huge.argmax())
            raise huge_cell_error("A regression", columns[v].name, row, frame.iloc[row, v])
    table = EncodedTable(columns, fit.target, fit.classes, rows, labels, weights)
    update = _Update(table, recodings, rule)
    networks = [update.network(network) for network in fit.networks]
    shares = fit.shares
    if isinstance(shares, EncodedTable):
        codes = update.recoded(shares.rows.codes, range(len(columns)))
        shares = replace(shares, columns=columns, rows=EncodedRows(codes, shares.rows.values))
    return replace(fit, columns=columns, networks=networks, shares=shares)


def _widened(
    columns: list[Column], frame: pd.DataFrame, labels: Array, weights: Array, missing: str
) -> tuple[list[Column], dict[int, Array]]:
    """Extend the columns with new values. Return them, and each one's map from old to new codes."""
    widened, recodings = list(columns), {}
    for v, (column, (_, series)) in enumerate(zip(columns, frame.items(), strict=True)):
        if isinstance(column, Categorical):
            widened[v], recodings[v] = column.widened(series, missing)
        else:
            widened[v], recodings[v] = column.widened(series, labels, weights)
    return widened, recodings


class _Update:
    """New rows, ready to be added to each factor."""

    def __init__(self, table: EncodedTable, recodings: dict[int, Array], rule: UpdateRule) -> None:
        self._table, self._recodings, self._rule = table, recodings, rule
        self._squares, self._unit = Counts(table).squares, float(rule.copies.min())

    def recoded(self, codes: Array, nodes: Iterable[int]) -> Array:
        """Turn old codes, with a row for each of `nodes`, into new ones."""
        codes = codes.copy()
        for i, v in enumerate(nodes):
            if v in self._recodings:
                codes[i] = self._recodings[v][codes[i]]
        return codes

    def network(self, old: Network) -> Network:
        assert old.tallies is not None
        reserves = [self._added(table) for table in old.tallies.reserves]
        reserved = {table.child for table in reserves}
        tables = [self._added(table) for table in old.tables if table.child not in reserved]
        tables += [table for reserve in reserves if (table := self._as_factor(reserve))]
        tables = [t.tuned(self._unit, self._rule.tunes_separately) for t in tables]

        densities = [self._density(f) for f in old.factors if isinstance(f, Student | Continuous)]
        tallies = Tallies(old.tallies.class_totals + self._table.class_totals, reserves)
        prior = log_prior(tallies.class_totals, self._rule.smoothing)
        factors, binned_tables = _factors_and_binned_tables(tables, densities)
        return replace(
            old, prior=prior, factors=factors, binned_tables=binned_tables, tallies=tallies
        )

    def _added(self, old: ProbabilityTable) -> ProbabilityTable:
        table, family = self._table, [*old.parents, old.child]
        squares = None
        if old.squares is not None or self._squares is not None:
            earlier = old.counts * self._unit if old.squares is None else old.squares
            squares = np.append(earlier, table.weights if self._squares is None else self._squares)
        return replace(
            old,
            cells=np.hstack([self.recoded(old.cells, family), table.codes[family]]),
            labels=np.hstack([old.labels, table.labels * old.by_class]),
            counts=np.hstack([old.counts, table.weights]),
            sizes=tuple(table.sizes[family].tolist()),
            squares=squares,
            fades=True,
        ).recounted()

    def _as_factor(self, reserve: ProbabilityTable) -> ProbabilityTable | None:
        """Turn a reserve table into a factor, by dropping the parents that still have one value.

        Return None if no factor is needed, as in a first fit.
        """
        sizes = self._table.sizes
        table = reserve.without([u for u in reserve.parents if sizes[u] == 1])
        is_prior = table.child == len(self._table.columns) and not table.parents
        if sizes[table.child] == 1 or is_prior:
            return None
        return table.recounted()

    def _density(self, old: Student | Continuous) -> Student | Continuous:
        assert old.condensed is not None
        earlier = replace(old.condensed, codes=self.recoded(old.condensed.codes, old.categorical))
        later = FamilyRows.of(self._table, old.numbers, old.categorical, old.by_class)
        return old.refitted(earlier.joined(later), self._unit)


# Cross-validation of structures

_TIED_DIGITS = 9  # scores are added and taken away again, which leaves rounding


class Fold(NamedTuple):
    train: Counts
    test: EncodedTable


class CrossValidation:
    """The cross-validated accuracy of a sequence of structures.

    Each family is fitted once per fold, and only the families that differ from the previous
    structure's are rescored.
    """

    def __init__(self, settings: Settings, folds: list[Fold]) -> None:
        self._settings, self._folds = settings, folds
        self._priors = [
            log_prior(fold.train.table.class_totals, settings.smoothing) for fold in folds
        ]
        self._scores = [
            np.tile(prior, (len(fold.test), 1))
            for prior, fold in zip(self._priors, folds, strict=True)
        ]
        self._factors: dict[Family, list[Factor | None]] = {}
        self._current: set[Family] = set()

    def accuracy(self, adjacency: Array) -> float:
        """Return the share of held-out rows that the structure gets right."""
        families = set(class_families(adjacency))
        for family in sorted(families ^ self._current):
            self._add(family, 1 if family in families else -1)
        self._current = families
        right = total = 0.0
        for scores, (_, test) in zip(self._scores, self._folds, strict=True):
            right += test.weights @ (scores.round(_TIED_DIGITS).argmax(axis=1) == test.labels)
            total += test.total
        return float(right / (total or 1))

    def _add(self, family: Family, sign: int) -> None:
        if family not in self._factors:
            fit = partial(fit_factor, settings=self._settings, child=family[0], parents=family[1])
            self._factors[family] = [fit(fold.train) for fold in self._folds]
        for k, (_, test) in enumerate(self._folds):
            if factor := self._factors[family][k]:
                self._scores[k] += sign * factor.log_likelihood(test.rows)
                if factor.child == len(test.columns):  # the class's table replaces its prior
                    self._scores[k] -= sign * self._priors[k]


def folds_of(data: Dataset, cv: Any) -> list[Fold]:
    """Return the folds that a user's `cv` asks for. A splitter sees the rows as they were given."""
    data._require_observational("Cross-validation")
    counts = data._counts
    if hasattr(cv, "split") and not isinstance(cv, str):
        return _folds(counts, cv.split(data.X, counts.table.labels))
    if not isinstance(cv, int | np.integer) or cv < 2:
        raise ValueError(f"cv is a number of folds from 2, or a splitter, not {cv!r}.")
    return stratified_folds(counts.observations(), int(cv), data.seed)


def stratified_folds(counts: Counts, count: int, seed: int) -> list[Fold]:
    """Split the rows into `count` folds, stratified by class."""
    return _folds(counts, splits(counts.table, count, seed))


def _folds(counts: Counts, positions: Iterable[tuple[Array, Array]]) -> list[Fold]:
    return [Fold(counts.take(train), counts.table.take(test)) for train, test in positions]


# What the "auto" density chooses by cross-validation

_FOLDS = 5
_ROWS = 20_000  # enough to tell the candidates apart
_SCORED_CELLS = 250_000  # of rows by attributes; more add little to the choice of a density
# The amounts of shrinkage to try. Redundant attributes make a network overconfident, and shrinkage
# corrects that. Even the largest leaves most of the class's influence, so accuracy does not suffer.
_SHRINKAGES = (0.0, 0.05, 0.15, 0.3)
_CLEAR_GAIN = 0.99  # shrinkage biases the tables, so it must cut the loss to below this share
# Weights are heavy-tailed if the effective sample size is below this share of the rows.
_UNEVEN = 0.4
_POWERS = (1.0, 0.5, 0.0)  # the exponents that are tried for tempering such weights


def choose(counts: Counts, settings: Settings, adjacency: Array, may_shrink: bool) -> Choice:
    """Choose among tables, shrunken tables and regressions, by the class's leave-one-out log loss.

    Plain tables win a tie. Missing values are not summed out here: a table backs off to its
    observed parents, and a regression takes a missing parent at its mean.
    """
    candidates = [Choice("discrete", each) for each in (_SHRINKAGES if may_shrink else [0.0])]
    table = counts.table
    measured, continuous = len(table.measured), len(table.continuous)
    candidates += [Choice("student", levels_as_tables=True)] * (0 < measured < continuous)
    candidates += [Choice("student")] * bool(continuous)
    if len(candidates) == 1:
        return candidates[0]
    sample = Sample(counts, settings, _SCORED_CELLS // len(table.columns))
    cases, prior = sample.scored, log_prior(table.class_totals, settings.smoothing)
    rows = sample.table.take(np.arange(len(cases)))
    leaving = sample.leaving[: len(cases)] * counts.times_entered

    scores = np.tile(prior, (len(candidates), len(cases), 1))
    for child, parents in class_families(adjacency):
        if child in table.continuous:
            numeric = [u for u in parents if u in table.continuous]
            regression = class_regressions(sample, child, [numeric])[:, 0].T
        if factor := _shared_table(counts, settings, child, parents):
            logs = factor.log_likelihood(
                rows.rows, LeftOut(rows.codes[child], rows.labels, leaving)
            )
        for own, choice in zip(scores, candidates, strict=True):
            if child in choice.densities(table):
                own += regression
            elif factor and not factor.by_class:  # the class's own table replaces its prior
                own += logs - prior
            elif factor:
                own += (
                    np.log(factor.shrunk(np.exp(logs), choice.shrinkage))
                    if choice.shrinkage
                    else logs
                )
    losses = np.array([cases.posteriors(own.T)[1] for own in scores])
    handicaps = [_CLEAR_GAIN if choice.shrinkage else 1 for choice in candidates]
    return candidates[int(np.argmin(losses / handicaps))]


def with_tempered_weights(counts: Counts, settings: Settings, adjacency: Array) -> Counts:
    """Temper heavy-tailed row weights, by raising them to a power chosen by cross-validation.

    A few heavy rows make the effective sample small, and the factors noisy. Tempering lowers that
    variance, but adds bias. The power chosen has the least joint log loss, among those whose log
    loss of the class is no worse than without tempering. Held-out rows are scored at their
    untempered weights, so with enough rows the bias shows, and the weights stay as they are.
    """
    if counts.effective_share() > _UNEVEN:
        return counts
    of_class, joint = np.zeros((2, len(_POWERS)))
    observations = counts.observations(_ROWS)
    # So that no single held-out row decides, weights are truncated at √n times their mean, as in
    # truncated importance sampling (Ionides, 2008).
    heaviest = observations.table.total / np.sqrt(len(observations.table))
    for train, test in stratified_folds(observations, _FOLDS, settings.seed):
        own, weights = (np.arange(len(test)), test.labels), np.minimum(test.weights, heaviest)
        for i, power in enumerate(_POWERS):
            fold = Fold(train.flattened(power), test)
            scores = _held_out_scores(fold, settings, adjacency)
            of_class[i] -= log_softmax(scores, axis=1)[own] @ weights
            joint[i] -= scores[own] @ weights
    best = int(np.argmin(np.where(of_class <= of_class[0], joint, np.inf)))
    return counts.flattened(_POWERS[best]) if best else counts


def _held_out_scores(fold: Fold, settings: Settings, adjacency: Array) -> Array:
    """Return the log-scores of a fold's test rows by classes, with a table for every factor.

    A table backs off to its observed parents.
    """
    prior = log_prior(fold.train.table.class_totals, settings.smoothing)
    scores = np.tile(prior, (len(fold.test), 1))
    for child, parents in class_families(adjacency):
        if table := fit_table(fold.train, settings, child, parents):
            scores += table.log_likelihood(fold.test.rows) - (0 if table.by_class else prior)
    return scores


# The margins of families, for the max-margin objective

_LARGEST = 1e3  # a density's tails can give log-ratios that no solver can scale
_SMALLEST = 1e-12  # a smaller log-ratio is rounding error


def family_leads(
    data: Dataset, sets: Mapping[Name, Array], most: int | None = None
) -> tuple[dict[Name, Array], Array]:
    """Return each family's margins: the log-likelihood ratios of a row's class to its rivals.

    Rows with the same class that the factors cannot tell apart are merged into one case.

    Parameters
    ----------
    data : Dataset
    sets : dict
        For each child, its parent sets as an array like that of `View.parent_array`.
    most : int, optional
        With more cases than this, they come from a seeded sample of so many rows.

    Returns
    -------
    margins : dict
        For each child, an array of cases by rival classes by parent sets, holding
        log P(child | parents, own class) − log P(child | parents, rival class).
    weights : ndarray
        How many rows each case stands for.
    """
    data._require_observational("A margin")
    counts, settings = data._counts, data._settings
    cases = _distinct_cases(counts.table, settings.density)
    if most is not None and len(cases) > most:
        cases = _distinct_cases(counts.sample(most, data.seed), settings.density)
    own, classes = cases.labels[:, None], len(cases.classes)
    rivals = (own + np.arange(1, classes)) % classes

    def margin(child: int, parents: tuple[int, ...]) -> Array:
        if (factor := fit_factor(counts, settings, child, parents)) is None:
            return np.zeros(rivals.shape)
        logs = factor.log_likelihood(cases.rows)
        ratios = np.take_along_axis(logs, own, 1) - np.take_along_axis(logs, rivals, 1)
        return np.where(np.abs(ratios) < _SMALLEST, 0, ratios.clip(-_LARGEST, _LARGEST))

    margins = {}
    with limits.running_stopwatch().phase("coefficients"):
        for child, listed in sets.items():
            tuples = parent_sets.to_tuples(parent_sets.checked(listed, len(data.nodes)))
            each = settings.map(partial(margin, data._nodes.position(child)), tuples)
            margins[child] = np.moveaxis(np.reshape(each, (len(tuples), *rivals.shape)), 0, -1)
    return margins, cases.weights


def _distinct_cases(table: EncodedTable, density: str) -> EncodedTable:
    values = [] if density in ("auto", "discrete") else list(table.rows.values.values())
    first, group = distinct_rows(np.column_stack([*table.codes, *values]))
    return table.reweighted(first, np.bincount(group, table.weights))
