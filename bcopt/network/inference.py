"""A network as a joint distribution: posterior queries and likelihoods, for many rows at once.

`elimination` does the computing, and defines the format of evidence.
"""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.data import cleaning
from bcopt.data.columns import UNOBSERVED, Categorical, Numeric, states, unknown_label
from bcopt.data.dataset import Nodes
from bcopt.data.table import EncodedRows, EncodedTable
from bcopt.network.elimination import MOST_CELLS, Product, eliminations, without_class
from bcopt.network.factor import Factor
from bcopt.network.network import Fit, Network
from bcopt.network.tables import ProbabilityTable

MOST_PROBABILITIES = 2_000_000  # in tables that are written out


class Joint:
    """A network's joint distribution, in which the class is a node like the others.

    It has two factorisations. `as_fitted` is the product of the network's own factors. In
    `on_bins`, each factor that reads a number is replaced by its binned table, which gives a
    discrete approximation for export, and for queries that `as_fitted` cannot answer.
    """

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
        tables: dict[int, Factor] = {table.child: table for table in network.tables}
        self.is_declared = network.is_declared
        # A class without parents has its prior, and a node of one value needs no factor.
        implied = {v: np.ones(1) for v, size in enumerate(self.sizes) if size == 1}
        implied[self.target] = np.exp(network.prior)
        tables = {v: ProbabilityTable.declared(v, (), p) for v, p in implied.items()} | tables
        cuts = {v: c.cuts for v, c in enumerate(self.columns) if isinstance(c, Numeric)}
        self.on_bins = Product(tables, self.sizes)
        self.as_fitted = Product(tables | self.factors, self.sizes, cuts)
        self.densities = self.as_fitted.densities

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

    def lacks_table(self, v: int) -> bool:
        """Whether `v` needs a table and has none, as in files of format version 1."""
        return v not in self.on_bins.factors

    def require_table(self, v: int) -> None:
        if self.lacks_table(v):
            raise ValueError(
                f"This model has no table for {self.nodes.names[v]!r}, because its file is of "
                "format version 1, which kept only what predictions need. Refit it."
            )

    def table_parents(self, v: int) -> list[int]:
        """Return the parents to show: the graph's, less any weak ones that tuning dropped."""
        read = self.parents(v, self.on_bins.factors.get(v))
        idle = [u for u in self._drawn_parents[v] if 1 in (self.sizes[u], self.sizes[v])]
        return sorted({*read, *idle}, key=lambda u: (u != self.target, u))

    def full_table(self, v: int) -> Array:
        """Return the probabilities, with an axis for each of `table_parents` and then for `v`."""
        self.require_table(v)
        family = [*self.table_parents(v), v]
        shape = [self.sizes[u] for u in family]
        codes = dict(zip(family, np.indices(shape, sparse=True), strict=True))
        labels = codes.get(self.target, np.zeros((), dtype=int))
        return np.exp(np.broadcast_to(self.on_bins.factors[v].tabulate(codes, {}, labels), shape))

    def check_writable(self, nodes: Iterable[int], what: str) -> None:
        """Refuse tables too large to write out, and warn if a binned table replaces a factor."""
        nodes = list(nodes)
        cells = sum(math.prod(self.sizes[u] for u in (*self.table_parents(v), v)) for v in nodes)
        remedy = "Fit with constraints.MaxParents, or fewer categories."
        limits.check(cells, MOST_PROBABILITIES, f"probabilities for {what}", remedy)
        if replaced := [v for v in nodes if v in self.factors and self.factors[v].numbers]:
            for v in replaced:
                self.require_table(v)
            self.warn_of_bins(replaced, f"{what} holds only tables")

    def warn_of_bins(self, replaced: Iterable[int], cause: str) -> None:
        names = ", ".join(repr(self.nodes.names[v]) for v in replaced)
        warnings.warn(
            f"Since {cause}, tables on the model's bins take the place of the factors of "
            f'{names}. Results can differ from its predictions. Fit with density="discrete" for a '
            "model that is all tables.",
            stacklevel=4,
        )


# Evidence


def read_evidence(fit: Fit, given: Any) -> EncodedRows:
    """Encode a user's evidence as one row.

    A node that is not named is unobserved. None or NaN is treated as `predict` treats it.
    """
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


# Queries


def _relevant_factors(
    joint: Joint, product: Product, evidence: EncodedRows, asked: Sequence[int]
) -> Array:
    """Mark, as nodes by rows, the factors that can change each row's posterior.

    This drops the factors of barren nodes, which sum to 1, and those that are d-separated from the
    query, which only scale the answer (Geiger, Verma and Pearl, 1990). In a network from a file the
    d-separated ones are kept, because their zeros may show that the evidence is impossible.
    """
    members, unknown = product.members, product.unknown(evidence)
    linked = np.zeros_like(unknown)
    linked[list(asked)] = True
    counted = product.with_ancestors((evidence.codes >= 0) | linked)
    if joint.is_declared:
        return counted
    while True:
        relevant = counted & (members.T @ linked)
        if ((wider := (members @ relevant) & unknown) == linked).all():
            return relevant
        linked = wider


class QueryTooLargeError(ValueError):
    """Exact elimination would need too large a table."""


def posteriors(joint: Joint, asked: Sequence[int], evidence: EncodedRows) -> Array:
    """Return P(asked | evidence), as rows by the combinations of the asked nodes' values.

    Rows that the fitted factors cannot answer exactly are answered by the binned tables, with a
    warning. Impossible evidence gives NaN.
    """
    combinations = math.prod(joint.sizes[v] for v in asked)
    limits.check(combinations, MOST_PROBABILITIES, "combinations of values", "Ask for fewer nodes.")
    limits.check(
        combinations * len(evidence), limits.ANSWER_CELLS, "probabilities", "Ask for fewer rows."
    )
    logs, pending = np.empty((len(evidence), combinations)), np.ones(len(evidence), dtype=bool)
    for product in (joint.as_fitted, joint.on_bins):
        relevant = _relevant_factors(joint, product, evidence, asked)
        chosen = np.flatnonzero(pending & product.can_integrate(evidence, relevant))
        needed = np.flatnonzero((product.members @ relevant[:, chosen]).any(axis=1)).tolist()
        for v in set(needed) - product.factors.keys():
            joint.require_table(v)
        for rows, plan in eliminations(product, evidence.take(chosen), relevant[:, chosen], asked):
            if product is joint.on_bins:
                _check_size(plan.largest)
            if plan.largest <= MOST_CELLS:
                logs[chosen[rows]], pending[chosen[rows]] = plan.log_joint(), False
        replaced = [v for v in needed if v in joint.factors and joint.factors[v].numbers]
        if product is joint.on_bins and replaced:
            joint.warn_of_bins(replaced, "this query has no exact answer within reach")
        if not pending.any():
            break
    with np.errstate(invalid="ignore"):
        return softmax(logs, axis=1)


def _check_size(cells: int) -> None:
    remedy = "Give more evidence, fit with constraints.MaxParents, or estimate it from `sample`."
    try:
        limits.check(cells, MOST_CELLS, "cells in one step of this query", remedy)
    except ValueError as error:
        raise QueryTooLargeError(*error.args) from None


def log_likelihoods(joint: Joint, evidence: EncodedRows) -> tuple[Array, Array]:
    """Return each row's log P(evidence) in standard units, and whether that is approximate."""
    counted = joint.as_fitted.with_ancestors(evidence.codes >= 0)
    approximate, result = ~joint.as_fitted.can_integrate(evidence, counted), np.zeros(len(evidence))
    integrable = np.flatnonzero(~approximate)
    for rows, plan in eliminations(
        joint.as_fitted, evidence.take(integrable), counted[:, integrable]
    ):
        if plan.largest <= limits.SUMMED_CELLS:
            result[integrable[rows]] = plan.log_joint()[:, 0]
        else:
            approximate[integrable[rows]] = True
    if approximate.any():
        backed_off = joint.network.log_scores(without_class(evidence.take(approximate)), joint=True)
        result[approximate] = logsumexp(backed_off, axis=1)
    return result, approximate
