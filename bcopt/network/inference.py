"""One network as a joint distribution, and exact answers about many rows at once.

*Evidence* is `EncodedRows` with one more row of codes, the class's. A number that was given as a
bin has a code, and NaN for its value.
"""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.data import cleaning
from bcopt.data.columns import UNOBSERVED, Categorical, Numeric, states, unknown_label
from bcopt.data.dataset import Nodes
from bcopt.data.table import EncodedRows, EncodedTable
from bcopt.network.densities import Continuous, Gaussian, Student
from bcopt.network.network import (
    Factor,
    Fit,
    Network,
    Potential,
    eliminate,
    elimination_order,
    log_likelihood,
)
from bcopt.network.tables import ProbabilityTable

MOST_PROBABILITIES = 2_000_000  # in tables that are written out


class Joint:
    """Each node's factor, and its table on the bins. The class is a node like the others."""

    def __init__(self, source: Fit | EncodedTable, network: Network) -> None:
        """`source` has the columns and classes that `network` reads."""
        if network.weights is not None:
            raise ValueError(
                "This network weights its factors, so it is a model of the class and no joint "
                "distribution. It answers queries about the class. For anything else, fit "
                "BayesNetClassifier(formulations.given(clf.graph_)), which has the same arcs."
            )
        self.network, self.columns, self._classes = network, source.columns, source.classes
        self.nodes = Nodes.of(source.columns, source.target)
        self.target = len(self.columns)  # a dummy class has this position too, but is no node
        self.sizes = [*(column.size for column in self.columns), len(source.classes)]
        self.factors = {factor.child: factor for factor in network.factors}
        every = [*network.factors, *network.stand_ins]
        self.tables = {f.child: f for f in every if isinstance(f, ProbabilityTable)}
        self.densities = {
            v: f for v, f in self.factors.items() if not isinstance(f, ProbabilityTable)
        }
        # Tables from a network file list every possible value, and may hold zeros.
        self.is_declared = any(not table.strength for table in self.tables.values())

    @cached_property
    def _drawn_parents(self) -> list[list[int]]:
        parents: list[list[int]] = [[] for _ in self.sizes]
        for u, v in self.network.arcs.tolist():
            parents[v].append(u)
        return parents

    def states(self, v: int) -> list[Any]:
        return self._classes.tolist() if v == self.target else states(self.columns[v])

    def parents(self, v: int, factor: Factor | None) -> list[int]:
        """Return the nodes that a factor of `v` reads, the class first."""
        if factor is None:
            return self._drawn_parents[v] if self.lacks_table(v) else []
        return [*[self.target] * factor.by_class, *factor.parents]

    def families(self, on_bins: bool) -> list[list[int]]:
        """List each node's parents and then itself, in the factors or in the tables on the bins."""
        factors: Mapping[int, Factor] = self.tables if on_bins else self.factors
        return [[*self.parents(v, factors.get(v)), v] for v in range(len(self.sizes))]

    def lacks_table(self, v: int) -> bool:
        """Whether `v` needs a table and has none, as in files of format version 1."""
        return v not in self.tables and v != self.target and self.sizes[v] > 1

    def require_table(self, v: int) -> None:
        if self.lacks_table(v):
            raise ValueError(
                f"This model has no table for {self.nodes.names[v]!r}, because its file is of "
                "format version 1, which kept only what predictions need. Refit it."
            )

    def log_probability(self, v: int, codes: Mapping[int, Array]) -> Array:
        """Look up the table of `v` at the codes of its family, which broadcast."""
        self.require_table(v)
        if (table := self.tables.get(v)) is None:
            return (self.network.prior if v == self.target else np.zeros(1))[codes[v]]
        logs = table.log_probability([codes[u] for u in (*table.parents, v)])
        if not table.by_class:
            return logs[..., 0]
        # Every class was looked up at once, so pick the one that is asked for.
        shape = np.broadcast_shapes(logs.shape[:-1], codes[self.target].shape)
        logs = np.broadcast_to(logs, (*shape, table.width))
        labels = np.broadcast_to(codes[self.target], shape)
        return np.take_along_axis(logs, labels[..., None], axis=-1)[..., 0]

    def table_parents(self, v: int) -> list[int]:
        """Return the parents to show: the graph's, less any weak ones that smoothing dropped."""
        read = self.parents(v, self.tables.get(v))
        idle = [u for u in self._drawn_parents[v] if 1 in (self.sizes[u], self.sizes[v])]
        return sorted({*read, *idle}, key=lambda u: (u != self.target, u))

    def full_table(self, v: int) -> Array:
        """Return the probabilities, with an axis for each of `table_parents` and then for `v`."""
        family = [*self.table_parents(v), v]
        shape = [self.sizes[u] for u in family]
        codes = dict(zip(family, np.indices(shape, sparse=True), strict=True))
        return np.exp(np.broadcast_to(self.log_probability(v, codes), shape))

    def check_writable(self, nodes: Iterable[int], what: str) -> None:
        """Refuse tables too large to write out, and warn of those that stand for a density."""
        nodes = list(nodes)
        cells = sum(math.prod(self.sizes[u] for u in (*self.table_parents(v), v)) for v in nodes)
        remedy = "Fit with constraints.MaxParents, or fewer categories."
        limits.check(cells, MOST_PROBABILITIES, f"probabilities for {what}", remedy)
        if replaced := [v for v in nodes if v in self.densities]:
            for v in replaced:
                self.require_table(v)
            self.warn_of_bins(replaced, f"{what} holds only tables")

    def warn_of_bins(self, replaced: Iterable[int], cause: str) -> None:
        names = ", ".join(repr(self.nodes.names[v]) for v in replaced)
        warnings.warn(
            f"Since {cause}, tables on the model's bins take the place of the densities of "
            f'{names}. Results can differ from its predictions. Fit with density="discrete" for a '
            "model that is all tables.",
            stacklevel=4,
        )


def is_regression(factor: object) -> bool:
    if isinstance(factor, Continuous):
        return isinstance(factor.groups[0].components[0], Gaussian)
    return isinstance(factor, Student)


# Evidence


def with_class(rows: EncodedRows, labels: Array | int = UNOBSERVED) -> EncodedRows:
    """Return the attributes' rows as evidence."""
    labels = np.broadcast_to(labels, len(rows)).astype(rows.codes.dtype)
    return EncodedRows(np.vstack([rows.codes, labels]), dict(rows.values))


def without_class(evidence: EncodedRows) -> EncodedRows:
    return EncodedRows(evidence.codes[:-1], evidence.values)


def forget(evidence: EncodedRows, v: int, rows: Array | slice = slice(None)) -> None:
    """Make a node unobserved."""
    evidence.codes[v, rows] = UNOBSERVED
    if v in evidence.values:
        evidence.values[v][rows] = np.nan


def read_evidence(fit: Fit, given: Any) -> EncodedRows:
    """Read one row. A missing value is read as by `predict`, and an absent node is unobserved."""
    nodes = fit.nodes
    cells = {nodes.position(name): value for name, value in _cells(given).items()}
    if fit.blank_is_unobserved and len(cells) >= len(fit.columns):
        cells = {} if all(map(_is_missing, cells.values())) else cells
    codes = np.full((len(fit.columns) + 1, 1), UNOBSERVED, dtype=np.int16)
    values = {v: np.full(1, np.nan) for v, c in enumerate(fit.columns) if isinstance(c, Numeric)}
    for v, value in cells.items():
        if v == len(fit.columns):
            codes[v] = class_code(fit, value)
        elif isinstance(column := fit.columns[v], Categorical):
            codes[v] = category_code(column, value)
        elif isinstance(value, str) and value in (bins := states(column)):
            codes[v] = bins.index(value)
        else:
            values[v] = column.standardise(pd.Series([value]))
            codes[v] = column.bin(values[v])
    return EncodedRows(codes, values)


def class_code(fit: Fit, value: Any) -> int:
    return (
        UNOBSERVED
        if _is_missing(value)
        else _position(value, fit.classes.tolist(), "class", "Training had")
    )


def category_code(column: Categorical, value: Any) -> int:
    if _is_missing(value) or not column.levels:
        return column.missing_code
    value = cleaning.matches([value], column.levels).get(value, value)
    return _position(value, states(column), f"value of {column.name!r}:", "The network has")


def _cells(given: Any) -> dict[Name, Any]:
    """Return the one value that a dict, a Series or a table of one row has for each name."""
    if isinstance(given, pd.DataFrame):
        if len(given) != 1:
            raise ValueError(f"A query takes one row as its evidence, not {len(given)}.")
        return {name: column.iloc[0] for name, column in given.items()}
    if not isinstance(given, Mapping | pd.Series):
        raise TypeError(f"evidence is a dict from names to values, not {given!r}.")
    for name, value in given.items():
        if isinstance(value, list | set | np.ndarray | pd.Series):  # a tuple may be a label
            raise ValueError(f"The evidence on {name!r} must be one value. Query each in turn.")
    return dict(given.items())


def _is_missing(value: Any) -> bool:
    return pd.isna(value) is True


def _position(value: Any, known: list[Any], what: str, source: str) -> int:
    if value not in known:
        raise unknown_label(value, known, what, source)
    return known.index(value)


# Variable elimination over many rows

_MOST_CELLS = 2**23  # in one step for one row: 64 MB, and a few times that while it is formed
_CELLS_AT_ONCE = 2**22  # in all the steps for some rows; bounds the memory
_WORTH_A_PLAN = 2**21  # cells by rows; with more, it pays to part the rows and plan again


class Elimination:
    """One order in which to sum the unobserved nodes out of some rows.

    `bearing` is nodes by rows, and marks the factors that count. A node that only some of the rows
    lack gets an axis in all of them, on which the others rule out every value but their own.
    Unless the work is `on_bins`, the numbers that a density reads must be there where it counts.
    """

    def __init__(
        self,
        joint: Joint,
        evidence: EncodedRows,
        bearing: Array,
        on_bins: bool,
        asked: Sequence[int] = (),
        limit: int = _MOST_CELLS,
    ) -> None:
        self._joint, self._evidence, self._bearing, self._asked = joint, evidence, bearing, asked
        self._densities = {} if on_bins else joint.densities
        families, unobserved = joint.families(on_bins), evidence.codes < 0
        self._families = {v: families[v] for v in np.flatnonzero(bearing.any(axis=1)).tolist()}
        self.free = {
            u
            for v, family in self._families.items()
            for u in family
            if unobserved[u, bearing[v]].any()
        }
        scopes = [{u: joint.sizes[u] for u in self._axes(v)} for v in self._families]
        self.order, self.largest = elimination_order(scopes, self.free - set(asked), limit)
        self.largest = max(self.largest, math.prod(joint.sizes[v] for v in asked))
        self._cells = sum(math.prod(scope.values()) for scope in scopes)
        self._cells += self.largest * (len(self.order) + 1)

    def log_joint(self) -> Array:
        """Return log P(asked nodes, evidence), as rows by the combinations of their values."""
        shape = [self._joint.sizes[v] for v in sorted(self._asked)]
        axes = [len(shape), *map(sorted(self._asked).index, self._asked)]
        result = np.empty((len(self._evidence), math.prod(shape)))
        for part in self._parts():
            logs = eliminate(self._potentials(part), self.order)
            logs = np.broadcast_to(logs, (*shape, len(result[part])))
            result[part] = logs.transpose(axes).reshape(result[part].shape)
        return result

    def draw(self, rng: np.random.Generator) -> Array:
        """Return the codes, with the free nodes drawn together given the rest of their row."""
        codes = self._evidence.codes.copy()
        for part in self._parts():
            products: list[Potential] = []
            eliminate(self._potentials(part), self.order, products)
            own = codes[:, part]
            for v, (scope, logs) in reversed(list(zip(self.order, products, strict=True))):
                rows = np.flatnonzero(own[v] < 0)
                logs = np.broadcast_to(logs, (*logs.shape[:-1], own.shape[1]))
                others = (own[u, rows] for u in scope if u != v)
                logs = np.moveaxis(logs, scope.index(v), -1)[(*others, rows)]
                own[v, rows] = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
        return codes

    def _parts(self) -> Iterator[slice]:
        step = max(_CELLS_AT_ONCE // self._cells, 1)
        return (slice(first, first + step) for first in range(0, len(self._evidence), step))

    def _axes(self, v: int) -> list[int]:
        """Return the nodes over whose values a factor is tabulated."""
        numbers = (v, *self._densities[v].numeric) if v in self._densities else ()
        return sorted(self.free.intersection(self._families[v]).difference(numbers))

    def _potentials(self, part: slice) -> list[Potential]:
        """Return the logs of every factor and of what is observed, with the rows as a last axis."""
        evidence, potentials = self._evidence.take(part), list[Potential]()
        for v, family in self._families.items():
            axes = self._axes(v)
            grid = np.indices([*(self._joint.sizes[u] for u in axes), 1], sparse=True)
            codes = {u: np.maximum(evidence.codes[u], 0) for u in family}
            codes |= dict(zip(axes, grid[:-1], strict=True))
            if v in self._densities:
                logs = self._log_density(v, codes, evidence.values)
            else:
                logs = self._joint.log_probability(v, codes)
            counts = self._bearing[v, part]
            potentials.append((tuple(axes), logs if counts.all() else np.where(counts, logs, 0)))
        for v in self.free:
            # Where a node does not count, it keeps one value, and so adds nothing to the sum.
            own = np.maximum(evidence.codes[v], np.where(self._bearing[v, part], UNOBSERVED, 0))
            if own.max() >= 0:
                is_possible = (own == np.arange(self._joint.sizes[v])[:, None]) | (own < 0)
                potentials.append(((v,), np.where(is_possible, 0, -np.inf)))
        return potentials

    def _log_density(self, v: int, codes: dict[int, Array], values: dict[int, Array]) -> Array:
        """The child is observed, so the density is a likelihood of its discrete parents."""
        shape = np.broadcast_shapes(*(each.shape for each in codes.values()))
        flat = np.zeros((len(self._joint.sizes), math.prod(shape)), dtype=np.int16)
        for u, each in codes.items():
            flat[u] = np.broadcast_to(each, shape).ravel()
        numbers = {u: np.broadcast_to(values[u], shape).ravel() for u in codes if u in values}
        logs = log_likelihood(self._densities[v], EncodedRows(flat[:-1], numbers))
        return logs[np.arange(len(logs)), flat[-1]].reshape(shape)


def _eliminations(
    joint: Joint, evidence: EncodedRows, bearing: Array, on_bins: bool, asked: Sequence[int] = ()
) -> Iterator[tuple[Array, Elimination]]:
    """Yield rows and a plan for them. Rows are parted by what they lack, until that is cheap."""
    pending = [np.arange(len(evidence))] if len(evidence) else []
    while pending:
        rows = pending.pop()
        plan = Elimination(joint, evidence.take(rows), bearing[:, rows], on_bins, asked)
        observed = evidence.codes[:, rows] >= 0
        differing = np.flatnonzero(observed.any(axis=1) & ~observed.all(axis=1)).tolist()
        if not differing or plan.largest * len(rows) <= _WORTH_A_PLAN:
            yield rows, plan
            continue
        # The nodes that are eliminated last are those of the largest tables.
        rank = dict.fromkeys(plan.free, len(plan.order)) | {v: i for i, v in enumerate(plan.order)}
        parting = observed[max(differing, key=lambda v: rank.get(v, -1))]
        pending += [rows[parting], rows[~parting]]


def membership(joint: Joint, on_bins: bool) -> csr_array:
    """Return nodes by children: whether the node is in the child's family."""
    matrix = np.zeros((len(joint.sizes),) * 2, dtype=bool)
    for v, family in enumerate(joint.families(on_bins)):
        matrix[family, v] = True
    return csr_array(matrix)


def with_ancestors(members: csr_array, marked: Array) -> Array:
    """Mark the ancestors too, in nodes by rows. Below the last marked node, all sums to 1."""
    while ((wider := members @ marked) != marked).any():
        marked = wider
    return marked


def _bearing(joint: Joint, evidence: EncodedRows, asked: Sequence[int], on_bins: bool) -> Array:
    """Mark the factors that can change each row's answer.

    Those that no chain of unobserved nodes joins to the question only scale it. But a declared
    table may scale it by 0, and so always counts.
    """
    members, observed = membership(joint, on_bins), evidence.codes >= 0
    linked = np.zeros_like(observed)
    linked[list(asked)] = True
    counted = with_ancestors(members, observed | linked)
    if joint.is_declared:
        return counted
    while True:
        bearing = counted & (members.T @ linked)
        if ((wider := (members @ bearing) & ~observed) == linked).all():
            return bearing
        linked = wider


def _lacks_numbers(joint: Joint, evidence: EncodedRows, bearing: Array) -> Array:
    """Mark the rows in which a density counts, and would have to be integrated over."""
    lacking = np.zeros(len(evidence), dtype=bool)
    for v, density in joint.densities.items():
        numbers = [evidence.values[u] for u in (v, *density.numeric)]
        lacking |= bearing[v] & np.isnan(numbers).any(axis=0)
    return lacking


class QueryTooLargeError(ValueError):
    """Exact elimination would need too large a table."""


def posteriors(joint: Joint, asked: Sequence[int], evidence: EncodedRows) -> Array:
    """Return rows by the combinations of the asked nodes' values. Impossible evidence gives NaN."""
    combinations = math.prod(joint.sizes[v] for v in asked)
    limits.check(combinations, MOST_PROBABILITIES, "combinations of values", "Ask for fewer nodes.")
    limits.check(
        combinations * len(evidence), limits.ANSWER_CELLS, "probabilities", "Ask for fewer rows."
    )
    bearing = _bearing(joint, evidence, asked, on_bins=False)
    needs_bins = _lacks_numbers(joint, evidence, bearing)
    if needs_bins.any():
        bearing[:, needs_bins] = _bearing(joint, evidence.take(needs_bins), asked, on_bins=True)
    logs = np.empty((len(evidence), combinations))
    for on_bins in (False, True):
        chosen = np.flatnonzero(needs_bins == on_bins)
        own = evidence.take(chosen), bearing[:, chosen]
        for rows, plan in _eliminations(joint, *own, on_bins, asked):
            _check_size(plan)
            logs[chosen[rows]] = plan.log_joint()
    if needs_bins.any():
        binned = membership(joint, on_bins=True) @ bearing[:, needs_bins].any(axis=1)
        replaced = [v for v in joint.densities if binned[v]]
        joint.warn_of_bins(replaced, "this query would have to integrate over a density")
    with np.errstate(invalid="ignore"):
        return softmax(logs, axis=1)


def _check_size(plan: Elimination) -> None:
    remedy = "Give more evidence, fit with constraints.MaxParents, or estimate it from `sample`."
    try:
        limits.check(plan.largest, _MOST_CELLS, "cells in one step of this query", remedy)
    except ValueError as error:
        raise QueryTooLargeError(*error.args) from None


# Missing numbers under regressions, and the likelihood of incomplete rows

_MATRIX_CELLS_AT_ONCE = 2**20


class Conditional(NamedTuple):
    """The normal distribution of some rows' unknown numbers. Each row has a slot for each."""

    rows: slice
    slots: dict[int, Array]  # by node: its slot in each row, or −1 where it is known
    mean: Array  # rows by slots
    root: Array  # rows by slots by slots: the Cholesky factor of the precision

    def fill(self, values: dict[int, Array], numbers: Array) -> None:
        """Write `numbers`, which are rows by slots, into the unknown places of `values`."""
        for v, slots in self.slots.items():
            unknown = np.flatnonzero(slots >= 0)
            values[v][self.rows][unknown] = numbers[unknown, slots[unknown]]


def conditionals(
    joint: Joint, evidence: EncodedRows, unknown: Array, counted: Array
) -> Iterator[Conditional]:
    """Condition the regressions that are `counted` on all but the `unknown` numbers.

    Both masks are nodes by rows. Given its categories, a row's numbers are jointly normal, with
    the log-density −½ Σ (standardised residual)². Student's t is taken for a Gaussian.
    """
    nodes = list(joint.densities)
    width = int(unknown[nodes].sum(axis=0).max()) + 1  # the known numbers share a last slot
    step = max(_MATRIX_CELLS_AT_ONCE // width**2, 1)
    for first in range(0, len(evidence), step):
        part = slice(first, first + step)
        own, mask = evidence.take(part), unknown[nodes, part]
        slots = dict(zip(nodes, np.where(mask, mask.cumsum(axis=0) - 1, -1), strict=True))
        each = np.arange(len(own))[:, None]
        precision, shift = np.zeros((len(own), width, width)), np.zeros((len(own), width))
        for v, density in joint.densities.items():
            family = (*density.numeric, v)
            intercept, slopes, scale = density.lines_of(without_class(own), own.codes[-1])
            line = np.column_stack([-slopes, np.ones(len(own))])
            places = np.column_stack([slots.get(u, np.full(len(own), -1)) for u in family])
            known = np.nan_to_num(np.column_stack([own.values[u] for u in family])) * (places < 0)
            weighted = line * (counted[v, part] / scale**2)[:, None]
            cells = each[:, :, None], places[:, :, None], places[:, None]
            precision[cells] += weighted[:, :, None] * line[:, None]
            shift[each, places] += weighted * (intercept - (line * known).sum(axis=1))[:, None]
        precision, spare = precision[:, :-1, :-1], np.arange(width - 1) >= mask.sum(axis=0)[:, None]
        precision += spare[:, :, None] * np.eye(width - 1)
        mean = np.linalg.solve(precision, shift[:, :-1, None])[..., 0]
        yield Conditional(part, slots, mean, np.linalg.cholesky(precision))


def lacks_only_regressors(joint: Joint, unknown: Array, counted: Array) -> Array:
    """Mark the rows whose `unknown` nodes no `counted` table reads, so `conditionals` is exact."""
    tables = counted.copy()
    tables[list(joint.densities)] = False
    return ~(unknown & (membership(joint, on_bins=False) @ tables)).any(axis=0)


def log_likelihoods(joint: Joint, evidence: EncodedRows) -> tuple[Array, Array]:
    """Return each row's log P(evidence) in standard units, and whether that is approximate."""
    observed = evidence.codes >= 0
    counted = with_ancestors(membership(joint, on_bins=False), observed)
    unknown, result = counted & ~observed, np.zeros(len(evidence))
    approximate = _lacks_numbers(joint, evidence, counted)

    filled = evidence.take(np.arange(len(evidence)))
    are_gaussian = (
        isinstance(f, Continuous) and is_regression(f) for f in joint.densities.values()
    )
    if approximate.any() and all(are_gaussian):
        # P(observed) = P(observed, u) / P(u | observed) for any u, such as the mean.
        unknown &= lacks_only_regressors(joint, unknown, counted)
        approximate &= ~unknown.any(axis=0)
        result += unknown.sum(axis=0) * np.log(2 * np.pi) / 2
        for normal in conditionals(joint, evidence, unknown, counted):
            normal.fill(filled.values, normal.mean)
            result[normal.rows] -= np.log(normal.root.diagonal(axis1=1, axis2=2)).sum(axis=1)
        filled.codes[unknown] = 0  # no table reads these

    exact = np.flatnonzero(~approximate)
    for rows, plan in _eliminations(joint, filled.take(exact), counted[:, exact], on_bins=False):
        if plan.largest <= limits.SUMMED_CELLS:
            result[exact[rows]] += plan.log_joint()[:, 0]
        else:
            approximate[exact[rows]] = True
    if approximate.any():
        backed_off = joint.network.log_scores(without_class(evidence.take(approximate)), joint=True)
        result[approximate] = logsumexp(backed_off, axis=1)
    return result, approximate
