"""Drawing rows from a network, each node after its parents."""

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bcopt.aliases import Array
from bcopt.data.columns import Categorical, Numeric
from bcopt.data.encoded import EncodedRows
from bcopt.distributions.continuous import Continuous
from bcopt.distributions.student import Student
from bcopt.inspection.joint import Joint

_CELLS_AT_ONCE = 2**20  # of rows by values by classes; bounds the memory
_OUTER_WIDTH = 1.0  # standard deviations, for an outer bin whose values' extent is not known
_EXACT_INTEGERS = 2**53  # a float holds every integer below this
_MARGIN = 1e-3  # of a bin's width: keeps a number off the cuts, which are shown rounded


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
        rows.values[v] = column.tamed(column.standard(numbers[v]))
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
