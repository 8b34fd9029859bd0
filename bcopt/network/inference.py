"""One network as a joint distribution: queries and samples."""

import math
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import softmax

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.data import cleaning
from bcopt.data.columns import GAP, Categorical, Numeric, states, unknown_label
from bcopt.data.dataset import Nodes
from bcopt.data.table import EncodedRows
from bcopt.network.densities import Continuous, Student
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
_MOST_CELLS = 2**23  # in one step of a query: 64 MB, and a few times that while it is formed
_CELLS_AT_ONCE = 2**20  # of rows by values by classes; bounds the memory
_OUTER_WIDTH = 1.0  # standard deviations, for an outer bin whose values' extent is not known
_EXACT_INTEGERS = 2**53  # a float holds every integer below this
_MARGIN = 1e-3  # of a bin's width: keeps a number off the cuts, which are shown rounded


class Joint:
    """Each node's factor, and its table on the bins. The class is a node like the others."""

    def __init__(self, fit: Fit, network: Network) -> None:
        if network.weights is not None:
            raise ValueError(
                "This network weights its factors, so it is a model of the class and no joint "
                "distribution. It answers queries about the class. For anything else, fit "
                "BayesNetClassifier(formulations.given(clf.graph_)), which has the same arcs."
            )
        self._fit, self._arcs = fit, network.arcs
        self.prior, self.columns = network.prior, fit.columns
        self.nodes = Nodes([*fit.names, fit.target], fit.target)
        self.target = len(self.columns)
        self.sizes = [*(column.size for column in self.columns), len(fit.classes)]
        self.factors = {factor.child: factor for factor in network.factors}
        every = [*network.factors, *network.stand_ins]
        self.tables = {f.child: f for f in every if isinstance(f, ProbabilityTable)}
        self.densities = [v for v, f in self.factors.items() if f is not self.tables.get(v)]

    @cached_property
    def _drawn_parents(self) -> list[list[int]]:
        parents: list[list[int]] = [[] for _ in self.sizes]
        for u, v in self._arcs.tolist():
            parents[v].append(u)
        return parents

    def states(self, v: int) -> list[Any]:
        return self._fit.classes.tolist() if v == self.target else states(self.columns[v])

    def parents(self, v: int, factor: Factor | None) -> list[int]:
        """Return the nodes that a factor of `v` reads, the class first."""
        if factor is None:
            return self._drawn_parents[v] if self.lacks_table(v) else []
        return [*[self.target] * factor.by_class, *factor.parents]

    def lacks_table(self, v: int) -> bool:
        """Whether `v` needs a table and has none, as in files of format version 1."""
        return v not in self.tables and v != self.target and self.sizes[v] > 1

    def require_table(self, v: int) -> None:
        if self.lacks_table(v):
            raise ValueError(
                f"This model has no table for {self.nodes.names[v]!r}, because its file is of "
                "format version 1, which kept only what predictions need. Refit it."
            )

    def log_probability(self, v: int, codes: dict[int, Array]) -> Array:
        """Look up the table of `v` at the codes of its family, which broadcast."""
        self.require_table(v)
        if (table := self.tables.get(v)) is None:
            return (self.prior if v == self.target else np.zeros(1))[codes[v]]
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

    def warn_of_bins(self, replaced: list[int], cause: str) -> None:
        names = ", ".join(repr(self.nodes.names[v]) for v in replaced)
        warnings.warn(
            f"Since {cause}, tables on the model's bins take the place of the densities of "
            f'{names}. Results can differ from its predictions. Fit with density="discrete" for a '
            "model that is all tables.",
            stacklevel=4,
        )


class Evidence(NamedTuple):
    """Each observed node's code, and the standardised value of those given as numbers."""

    codes: dict[int, int]
    values: dict[int, float]

    @classmethod
    def read(cls, fit: Fit, nodes: Nodes, given: Any) -> "Evidence":
        """A missing value is read as by `predict`, and a node that is left out is unobserved."""
        evidence = cls({}, {})
        cells = {nodes.position(name): value for name, value in _cells(given).items()}
        if fit.blank_is_unobserved and len(cells) >= len(fit.columns):
            cells = {} if all(map(_is_missing, cells.values())) else cells
        for v, value in cells.items():
            if (code := evidence._code(fit, v, value)) != GAP:
                evidence.codes[v] = code
        return evidence

    def _code(self, fit: Fit, v: int, value: Any) -> int:
        if v == len(fit.columns):
            return GAP if _is_missing(value) else _position(value, fit.classes.tolist(), "class")
        column = fit.columns[v]
        if isinstance(column, Categorical):
            if _is_missing(value) or not column.levels:
                return column.missing_code
            value = cleaning.matches([value], column.levels).get(value, value)
            return _position(value, states(column), f"value of {column.name!r}:")
        if isinstance(value, str) and value in (bins := states(column)):
            return bins.index(value)
        z = column.standardise(pd.Series([value]))
        self.values[v] = z.item()
        return int(column.bin(z).item())

    def binned(self, fit: Fit) -> list[int]:
        """Return the numeric attributes that were given as a bin, and not as a number."""
        numeric = (v for v, c in enumerate(fit.columns) if not isinstance(c, Categorical))
        return [v for v in numeric if v in self.codes and v not in self.values]

    def as_rows(self, fit: Fit) -> EncodedRows:
        """Return the attributes as one row."""
        codes = [[self.codes.get(v, GAP)] for v in range(len(fit.columns))]
        numeric = [v for v, c in enumerate(fit.columns) if not isinstance(c, Categorical)]
        if binned := self.binned(fit):
            name = fit.names[binned[0]]
            raise ValueError(f"A weighted network needs a number for {name!r}, and not a bin.")
        values = {v: np.array([self.values.get(v, np.nan)]) for v in numeric}
        return EncodedRows(np.array(codes, dtype=np.int16), values)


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


def _position(value: Any, known: list[Any], what: str) -> int:
    if value not in known:
        raise unknown_label(value, known, what)
    return known.index(value)


def posterior(joint: Joint, node: int, evidence: Evidence) -> Array:
    """Return the probability of each code of `node`, by variable elimination."""
    families = _bearing_on(joint, node, evidence, on_bins=False)
    densities = [v for v in joint.densities if v in families]
    attributes = {u for v in densities for u in families[v]} - {joint.target}
    numeric = {u for u in attributes if not isinstance(joint.columns[u], Categorical)}
    on_bins = not numeric <= evidence.values.keys() & evidence.codes.keys()
    if on_bins:
        families, densities = _bearing_on(joint, node, evidence, on_bins=True), []
    for v in families.keys() - densities:
        joint.require_table(v)

    hidden = {u for family in families.values() for u in family} - {node, *evidence.codes}
    scopes = [{u: joint.sizes[u] for u in family} for family in families.values()]
    order, largest = elimination_order(scopes, hidden, _MOST_CELLS)
    limits.check(
        largest * joint.sizes[node],
        _MOST_CELLS,
        "cells in one step of this query",
        "Give more evidence, fit with constraints.MaxParents, or estimate it from `sample`.",
    )
    if on_bins:
        replaced = [v for v in joint.densities if v in families or v in numeric]
        joint.warn_of_bins(replaced, "this query would have to integrate over a density")
    potentials = [
        _potential(joint, v, family, node, evidence, v in densities)
        for v, family in families.items()
    ]
    return softmax(np.broadcast_to(eliminate(potentials, order), joint.sizes[node]))


def _bearing_on(joint: Joint, node: int, evidence: Evidence, on_bins: bool) -> dict[int, list[int]]:
    """Return the families whose factors can change the answer, by child.

    A node with nothing asked or observed below it sums to 1, and factors that no chain of
    unobserved nodes joins to the question only scale it.
    """
    factors: Mapping[int, Any] = joint.tables if on_bins else joint.factors
    families, pending = {}, [node, *evidence.codes]
    while pending:
        if (v := pending.pop()) not in families:
            families[v] = [*joint.parents(v, factors.get(v)), v]
            pending += families[v][:-1]
    links = nx.Graph()
    for family in families.values():
        nx.add_path(links, [u for u in family if u not in evidence.codes])
    joined = nx.node_connected_component(links, node)
    return {v: family for v, family in sorted(families.items()) if not joined.isdisjoint(family)}


def _potential(
    joint: Joint, child: int, family: list[int], node: int, evidence: Evidence, as_density: bool
) -> Potential:
    """Return a factor's logs, with an axis for each hidden node and a last one for `node`."""
    hidden = sorted(set(family) - {node, *evidence.codes})
    shape = [*(joint.sizes[u] for u in hidden), joint.sizes[node] if node in family else 1]
    codes = {u: np.full([1] * len(shape), evidence.codes.get(u, GAP)) for u in family}
    axes = zip([*hidden, node], np.indices(shape, sparse=True), strict=True)
    codes |= {u: axis for u, axis in axes if u in family}
    if not as_density:
        return tuple(hidden), joint.log_probability(child, codes)

    # The child is observed, so the density is a likelihood of its discrete parents.
    flat = {u: np.broadcast_to(codes[u], shape).ravel() for u in family}
    count = len(flat[child])
    table = np.zeros((joint.target, count), dtype=np.int16)
    for u in set(family) - {joint.target}:
        table[u] = flat[u]
    values = {u: np.full(count, z) for u, z in evidence.values.items() if u in family}
    logs = log_likelihood(joint.factors[child], EncodedRows(table, values))
    return tuple(hidden), logs[np.arange(count), flat.get(joint.target, 0)].reshape(shape)


def draw(joint: Joint, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return `count` rows of every node, in the user's labels and units."""
    arcs = nx.DiGraph()
    arcs.add_nodes_from(range(len(joint.nodes)))
    arcs.add_edges_from((u, v) for v, f in joint.factors.items() for u in joint.parents(v, f))
    codes = np.zeros((len(joint.nodes), count), dtype=np.int16)
    rows = EncodedRows(codes[:-1], {})
    numbers = {}
    for v in nx.lexicographical_topological_sort(arcs):
        factor, column = joint.factors.get(v), joint.columns[v] if v < joint.target else None
        if not isinstance(column, Numeric):
            codes[v] = _from_table(joint, v, codes, rng)
            continue
        if isinstance(factor, Student | Continuous):
            z = factor.draw(rows, codes[-1], rng)
        else:
            z = _within_bins(column, _from_table(joint, v, codes, rng), rng)
        numbers[v] = _possible_values(column, z)
        rows.values[v] = column.clip_outliers(column.standard(numbers[v]))
        codes[v] = np.maximum(column.bin(rows.values[v]), 0)
    cells = [
        _labels([*column.levels, np.nan], codes[v])
        if isinstance(column, Categorical)
        else numbers[v]
        for v, column in enumerate(joint.columns)
    ]
    cells.append(_labels(joint.states(joint.target), codes[-1]))
    names = pd.Index(joint.nodes.names, dtype=object, tupleize_cols=False)
    return pd.DataFrame(dict(enumerate(cells))).set_axis(names, axis=1)


def _from_table(joint: Joint, v: int, codes: Array, rng: np.random.Generator) -> Array:
    joint.require_table(v)
    size, parents = joint.sizes[v], joint.parents(v, joint.tables.get(v))
    uniform: Array = rng.random(len(codes[v]))
    drawn = np.empty(len(uniform), dtype=np.intp)
    step = max(_CELLS_AT_ONCE // (size * joint.sizes[-1]), 1)
    for first in range(0, len(drawn), step):
        part = slice(first, first + step)
        family = {u: codes[u, part, None] for u in parents} | {v: np.arange(size)[None]}
        cumulative = np.exp(joint.log_probability(v, family)).cumsum(axis=1)
        drawn[part] = (cumulative[:, :-1] < uniform[part, None]).sum(axis=1)
    return drawn


def _within_bins(column: Numeric, codes: Array, rng: np.random.Generator) -> Array:
    """Draw evenly within each bin. The outer bins end where the training values did."""
    low, high = column.extent or (0.0, 0.0)
    if len(column.cuts):
        low = low if column.extent and low < column.cuts[0] else column.cuts[0] - _OUTER_WIDTH
        high = high if column.extent and high > column.cuts[-1] else column.cuts[-1] + _OUTER_WIDTH
    edges: Array = np.array([low, *column.cuts, high])
    if column.integer and column.scale and column.levels is None:
        # Midway between integers, the edges give each its full share, and rounding keeps the bin.
        in_units = column.centre + column.scale * edges
        in_units[[0, -1]] = in_units[[0, -1]].round() - [1, 0]
        edges = column.standard(np.floor(in_units + _MARGIN) + 0.5)
    share = rng.uniform(_MARGIN, 1 - _MARGIN, len(codes))
    return edges[codes] + (edges[codes + 1] - edges[codes]) * share


def _possible_values(column: Numeric, z: Array) -> Array:
    """Return the numbers in the column's units, each as the nearest level or integer, if any."""
    x = column.centre + column.scale * z
    if column.levels:
        levels = np.array(column.levels)
        places = column.standard(levels).clip(*column.extent or (-np.inf, np.inf))
        x = levels[np.abs(z[:, None] - places).argmin(axis=1)]
    elif not column.scale and (column.extent is None or column.levels is not None):
        return np.full(len(z), np.nan)  # no value of it is known
    if column.integer and np.abs(x).max() < _EXACT_INTEGERS:
        return x.round().astype(np.int64)
    return x


def _labels(levels: list[Any], codes: Array) -> pd.Series:
    return pd.Series(levels, dtype=object).iloc[codes].reset_index(drop=True).infer_objects()
