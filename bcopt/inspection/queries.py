"""The distribution of one node, given the values of some others."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import softmax

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.data import cleaning
from bcopt.data.columns import GAP, Categorical
from bcopt.data.encoded import EncodedRows
from bcopt.data.nodes import Nodes
from bcopt.data.spelling import states, unknown_label
from bcopt.inspection.joint import Joint
from bcopt.network.elimination import Potential, eliminate, elimination_order
from bcopt.network.factors import log_likelihood
from bcopt.network.learned import Learned

_MOST_CELLS = 2**23  # in one step of a query: 64 MB, and a few times that while it is formed


class Evidence(NamedTuple):
    """Each observed node's code, and the standardised value of those given as numbers."""

    codes: dict[int, int]
    values: dict[int, float]

    @classmethod
    def read(cls, learned: Learned, nodes: Nodes, given: Any) -> "Evidence":
        """A gap means what it means to `predict`, and a node that is left out is unobserved."""
        evidence = cls({}, {})
        cells = {nodes.position(name): value for name, value in _cells(given).items()}
        if learned.blank_is_unobserved and len(cells) >= len(learned.columns):
            cells = {} if all(map(_is_gap, cells.values())) else cells
        for v, value in cells.items():
            if (code := evidence._code(learned, v, value)) != GAP:
                evidence.codes[v] = code
        return evidence

    def _code(self, learned: Learned, v: int, value: Any) -> int:
        if v == len(learned.columns):
            return GAP if _is_gap(value) else _position(value, learned.classes.tolist(), "class")
        column = learned.columns[v]
        if isinstance(column, Categorical):
            if _is_gap(value) or not column.levels:
                return column.gap
            value = cleaning.matches([value], column.levels).get(value, value)
            return _position(value, states(column), f"value of {column.name!r}:")
        if isinstance(value, str) and value in (bins := states(column)):
            return bins.index(value)
        z = column.standardise(pd.Series([value]))
        self.values[v] = z.item()
        return int(column.bin(z).item())

    def binned(self, learned: Learned) -> list[int]:
        """Return the numeric attributes that were given as a bin, and not as a number."""
        numeric = (v for v, c in enumerate(learned.columns) if not isinstance(c, Categorical))
        return [v for v in numeric if v in self.codes and v not in self.values]

    def as_rows(self, learned: Learned) -> EncodedRows:
        """Return the attributes as one row."""
        codes = [[self.codes.get(v, GAP)] for v in range(len(learned.columns))]
        numeric = [v for v, c in enumerate(learned.columns) if not isinstance(c, Categorical)]
        if binned := self.binned(learned):
            name = learned.names[binned[0]]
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


def _is_gap(value: Any) -> bool:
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
