"""Drawing from a network: new rows, the missing cells of old ones, and EM over those cells.

Rows are evidence as `inference` has it, and a mask of cells is nodes by rows.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import chdtrc, ndtr, ndtri

from bcopt import graphs, limits
from bcopt.aliases import Array
from bcopt.data.columns import UNOBSERVED, Categorical, Column, Numeric, labels_index
from bcopt.data.counting import configurations
from bcopt.data.dataset import KERNELS, Dataset, Settings
from bcopt.data.numerals import EXACT_INTEGERS
from bcopt.data.table import Counts, EncodedRows, EncodedTable
from bcopt.limits import clock
from bcopt.network.densities import ROUNDING_VARIANCE, Gaussian
from bcopt.network.elimination import (
    Elimination,
    Product,
    eliminations,
    forget,
    with_ancestors,
    with_class,
    without_class,
)
from bcopt.network.generative import Choice, fit_network
from bcopt.network.inference import Joint, QueryTooLargeError, posteriors
from bcopt.network.normal import conditionals

# New rows

_OUTER_WIDTH = 1.0  # standard deviations, for an outer bin whose values' extent is not known
_ROUNDING_OF_ZERO = 1e-15  # of the centre, which standard units take away and add again
_MARGIN = 1e-3  # of a bin's width: keeps a number off the cuts, which are shown rounded


def draw(joint: Joint, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return `count` rows of every node, in the user's labels and units."""
    rows = EncodedRows(np.full((len(joint.sizes), count), UNOBSERVED, dtype=np.int16), {})
    rows.values = {
        v: np.zeros(count) for v, c in enumerate(joint.columns) if isinstance(c, Numeric)
    }
    cells: dict[int, Array | pd.Series] = dict(_draw_forward(joint, rows, rng))
    has_class = joint.nodes.target is not None
    for v, column in enumerate(joint.columns):
        if isinstance(column, Categorical) and (has_class or column.numeric):
            cells[v] = _labels([*column.levels, np.nan], rows.codes[v])
        elif isinstance(column, Categorical):
            codes = np.where(rows.codes[v] < len(column.levels), rows.codes[v], -1)
            levels = pd.Index(column.levels, tupleize_cols=False)
            cells[v] = pd.Series(pd.Categorical.from_codes(codes, levels))
    if has_class:
        cells[joint.target] = _labels(joint.states(joint.target), rows.codes[-1])
    names = labels_index(joint.nodes.names)
    return pd.DataFrame(dict(sorted(cells.items()))).set_axis(names, axis=1)


def _draw_forward(joint: Joint, rows: EncodedRows, rng: np.random.Generator) -> dict[int, Array]:
    """Draw each unobserved cell given its parents alone. Return the numbers in their own units."""
    numbers = {}
    for v in _parents_first(joint):
        if not len(absent := np.flatnonzero(rows.codes[v] < 0)):
            continue
        if v not in joint.exact.factors:
            joint.require_table(v)
        factor, own = joint.exact.factors[v], rows.take(absent) if len(absent) < len(rows) else rows
        drawn = factor.draw(without_class(own), own.codes[-1], rng)
        if v not in rows.values:
            rows.codes[v, absent] = drawn
            continue
        column = _numeric(joint, v)
        z = drawn if factor.is_density else _within_bins(column, drawn, rng)
        numbers[v] = _possible_values(column, z)
        rows.values[v][absent] = z = column.standard(numbers[v])
        rows.codes[v, absent] = np.maximum(column.bin(z), 0)
    return numbers


def _parents_first(joint: Joint) -> list[int]:
    arcs = nx.DiGraph()
    arcs.add_nodes_from(range(len(joint.sizes)))
    arcs.add_edges_from((u, v) for v, f in joint.factors.items() for u in joint.parents(v, f))
    return list(nx.lexicographical_topological_sort(arcs))


def _numeric(joint: Joint, v: int) -> Numeric:
    column = joint.columns[v]
    assert isinstance(column, Numeric)
    return column


def _within_bins(column: Numeric, codes: Array, rng: np.random.Generator) -> Array:
    """Draw evenly within each bin."""
    edges, share = _edges(column), rng.uniform(_MARGIN, 1 - _MARGIN, len(codes))
    return edges[codes] + (edges[codes + 1] - edges[codes]) * share


def _normal_within_bins(column: Numeric, codes: Array, rng: np.random.Generator) -> Array:
    """Draw from the standard normal distribution, cut off at each bin's edges."""
    edges, share = _edges(column), rng.uniform(_MARGIN, 1 - _MARGIN, len(codes))
    low, high = edges[codes], edges[codes + 1]
    return ndtri(ndtr(low) + (ndtr(high) - ndtr(low)) * share).clip(low, high)


def _edges(column: Numeric) -> Array:
    """Return the edges of the bins. The outer bins end where the training values did."""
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
    return edges


def _possible_values(column: Numeric, z: Array) -> Array:
    """Return the numbers in the column's units, each as the nearest level or integer, if any."""
    x = column.centre + column.scale * z
    x[np.abs(x) < _ROUNDING_OF_ZERO * abs(column.centre)] = (
        0  # or a least value of 0 turns negative
    )
    if column.levels:
        levels = np.array(column.levels)
        x = levels[np.abs(z[:, None] - column.standard(levels)).argmin(axis=1)]
    elif not column.scale and (column.extent is None or column.levels is not None):
        return np.full(len(z), np.nan)  # no value of it is known
    if column.integer and np.abs(x).max() < EXACT_INTEGERS:
        return x.round().astype(np.int64)
    return x


def _labels(levels: list[object], codes: Array) -> pd.Series:
    return pd.Series(levels, dtype=object).iloc[codes].reset_index(drop=True).infer_objects()


# Missing cells, given the rest of their row

# Cells by rows by nodes that one sweep may tabulate, and the bounds on one table that follow.
_SWEEP_CELLS, _SMALLEST_BLOCK, _LARGEST_BLOCK = 2**25, 32, 1024


class Gibbs:
    """A blocked Gibbs sampler, with a chain for each row.

    Categories are drawn together by variable elimination, in blocks as large as are cheap, since
    one at a time they would not move where a node nearly copies another. Numbers are drawn
    together from their regressions, and kept or not by the tables that read them (Metropolis).

    A cell that was `intervened` on says nothing of its parents, so its own factor does not count.
    """

    def __init__(
        self,
        rows: EncodedRows,
        missing: Array,
        rng: np.random.Generator,
        intervened: Array | None = None,
    ) -> None:
        self.rows, self.missing, self._rng = rows, missing, rng
        self._counted = np.ones_like(missing) if intervened is None else ~intervened

    def start(self, joint: Joint) -> None:
        _draw_forward(joint, self.rows, self._rng)

    def sweep_on_bins(self, joint: Joint) -> None:
        """Draw numbers by their bins, and so together with the categories that they reveal."""
        self._draw_codes(joint, joint.on_bins, _parents_first(joint))

    def sweep(self, joint: Joint) -> dict[int, Array]:
        """Draw every missing cell again. Return the numbers with less noise, but the same mean."""
        if not _has_only_regressions(joint):
            self.sweep_on_bins(joint)
            return self.rows.values
        discrete = [v for v in _parents_first(joint) if v not in joint.densities]
        numbers = self._draw_numbers(joint)
        self._draw_codes(joint, joint.exact, discrete)
        return numbers

    def climb(self, joint: Joint, allowed: dict[int, int]) -> None:
        """Give each block of categories in turn its most probable values, among those `allowed`."""
        nodes = [v for v in _parents_first(joint) if v in allowed and self.missing[v].any()]
        for _, rows, plan in self._blocks(joint.exact, nodes, allowed) if nodes else ():
            self.rows.codes[:, rows] = plan.most_probable()

    def _draw_codes(self, joint: Joint, product: Product, nodes: list[int]) -> None:
        if not (nodes := [v for v in nodes if self.missing[v].any()]):
            return
        # Another cut each time, so that no two nodes are always drawn apart.
        nodes = np.roll(nodes, self._rng.integers(len(nodes))).tolist()
        for block, rows, plan in self._blocks(product, nodes, {}):
            self.rows.codes[:, rows] = plan.draw(self._rng)
            for v in self.rows.values.keys() & block:
                cells = self.missing[v]
                is_normal = joint.exact.factors[v].is_regression
                within = _normal_within_bins if is_normal else _within_bins
                drawn = within(_numeric(joint, v), self.rows.codes[v, cells], self._rng)
                self.rows.values[v][cells] = drawn

    def _blocks(
        self, product: Product, nodes: list[int], maximised: dict[int, int]
    ) -> Iterator[tuple[list[int], Array, Elimination]]:
        """Halve the nodes until their tables are small. A plan sees what was drawn before it."""
        limit = int(np.clip(_SWEEP_CELLS // self.missing.size, _SMALLEST_BLOCK, _LARGEST_BLOCK))
        members, pending = product.members, [nodes]
        while pending:
            block = pending.pop()
            rows = np.flatnonzero(self.missing[block].any(axis=0))
            evidence = self.rows.take(rows)
            for v in block:
                forget(evidence, v, self.missing[v, rows])
            bearing = self._counted[:, rows] & (members[block].sum(axis=0) > 0)[:, None]
            enough = limit if len(block) > 1 else limits.CATEGORIES + 1
            plan = Elimination(product, evidence, bearing, (), maximised, enough)
            if plan.largest <= enough:
                yield block, rows, plan
            else:
                pending += [block[: len(block) // 2], block[len(block) // 2 :]]

    def _draw_numbers(self, joint: Joint) -> dict[int, Array]:
        rows, every = self.rows, np.arange(len(self.rows))
        proposed, means = rows.take(every), rows.take(every).values
        nodes, regressions = list(joint.densities), list(joint.densities.values())
        for normal in conditionals(regressions, rows, self.missing[nodes], self._counted[nodes]):
            white = self._rng.normal(size=(*normal.mean.shape, 1))
            noise = np.linalg.solve(normal.root, white)[..., 0]
            normal.fill(proposed.values, normal.mean + noise)
            normal.fill(means, normal.mean)
        for v in joint.densities:
            cells = self.missing[v]
            proposed.codes[v, cells] = _numeric(joint, v).bin(proposed.values[v][cells])

        log_ratio = np.zeros(len(rows))
        for v, table in joint.factors.items():
            if not table.is_density and joint.densities.keys() & table.parents:
                new, old = (
                    table.tabulate(dict(enumerate(x.codes)), x.values, x.codes[-1])
                    for x in (proposed, rows)
                )
                log_ratio += np.where(self._counted[v], new - old, 0)
        accepted = self._rng.exponential(size=len(rows)) >= -log_ratio
        rows.codes[:, accepted] = proposed.codes[:, accepted]
        for v in joint.densities:
            rows.values[v][accepted] = proposed.values[v][accepted]
        # A proposal's own noise averages 0, so taking it off is a control variate.
        return {v: z - proposed.values[v] + means[v] for v, z in rows.values.items()}


# Best guesses

_CHAINS, _BURN_IN, _KEPT_SWEEPS = 16, 2, 4  # for each row: 64 draws cost under 2% in squared error
_SAMPLED_CELLS = 2**20  # at once; bounds the memory


def best_guesses(joint: Joint, rows: EncodedRows, rng: np.random.Generator) -> EncodedRows:
    """Fill the categories with their most probable joint values, and each number with its mean.

    What elimination or a regression cannot give exactly comes from Gibbs sampling.
    """
    missing, guesses = rows.codes < 0, rows.take(np.arange(len(rows)))
    missing[[v for v, size in enumerate(joint.sizes) if size == 1 and v not in rows.values]] = False
    missing[[v for v in rows.values if not _numeric(joint, v).scale]] = False
    guesses.codes[(rows.codes < 0) & ~missing] = 0
    known, pending = guesses.take(np.arange(len(rows))), missing.copy()
    _guess_categories(joint, known, guesses, pending)
    _guess_numbers(joint, known, guesses, pending)

    others = np.flatnonzero(pending.any(axis=0))
    step = max(_SAMPLED_CELLS // (_CHAINS * len(missing)), 1)
    for first in range(0, len(others), step):
        part = others[first : first + step]
        sampled = _guess_by_sampling(joint, known.take(part), missing[:, part], rng)
        for v in np.flatnonzero(pending[:, part].any(axis=1)).tolist():
            new, old = (x.values.get(v, x.codes[v]) for x in (sampled, guesses))
            old[part] = np.where(pending[v, part], new, old[part])
    for v, z in guesses.values.items():
        z[missing[v]] = z[missing[v]].clip(*_numeric(joint, v).extent or (-np.inf, np.inf))
    return guesses


def _labelled(joint: Joint) -> dict[int, int]:
    """Return each category's number of labels. Where being missing is a value, it is no guess."""
    return {v: len(c.levels) for v, c in enumerate(joint.columns) if isinstance(c, Categorical)}


def _has_only_regressions(joint: Joint) -> bool:
    return bool(joint.densities) and all(f.is_regression for f in joint.densities.values())


def _guess_categories(
    joint: Joint, known: EncodedRows, guesses: EncodedRows, pending: Array
) -> None:
    """Maximise over the categories, with the numbers integrated out, where that is cheap."""
    allowed = {v: count for v, count in _labelled(joint).items() if pending[v].any()}
    wanted = known.codes >= 0
    wanted[list(allowed)] = True
    bearing = joint.exact.with_ancestors(wanted)
    is_exact = joint.exact.can_integrate(known, bearing)
    chosen = np.flatnonzero(pending[list(allowed)].any(axis=0) & is_exact)
    for rows, plan in eliminations(
        joint.exact, known.take(chosen), bearing[:, chosen], (), allowed
    ):
        if plan.largest <= limits.SUMMED_CELLS:
            guesses.codes[:, chosen[rows]] = plan.most_probable()
            pending[np.ix_(np.array([*allowed]), chosen[rows])] = False


def _guess_numbers(joint: Joint, known: EncodedRows, guesses: EncodedRows, pending: Array) -> None:
    """Take the exact means in rows that lack no density, or only numbers that no table reads."""
    missing, densities = known.codes < 0, list(joint.densities)
    is_tabular = ~missing[densities].any(axis=0)
    with suppress(QueryTooLargeError):
        for v in known.values:
            if len(rows := np.flatnonzero(is_tabular & missing[v])):
                column, edges = _numeric(joint, v), _edges(_numeric(joint, v))
                places: Array = (edges[:-1] + edges[1:]) / 2
                if column.levels and column.has_a_bin_per_level:
                    places = column.standard(np.array(column.levels))
                guesses.values[v][rows] = posteriors(joint, [v], known.take(rows)) @ places
                pending[v, rows] = False
    if _has_only_regressions(joint):
        every = np.ones_like(missing)
        is_normal = ~(missing & joint.exact.read_by_tables(every)).any(axis=0)
        unknown = missing[densities] & is_normal
        for normal in conditionals([*joint.densities.values()], known, unknown, every[densities]):
            normal.fill(guesses.values, normal.mean)
        pending[:, is_normal] = False


def _guess_by_sampling(
    joint: Joint, known: EncodedRows, missing: Array, rng: np.random.Generator
) -> EncodedRows:
    """Average the numbers over several chains. The categories climb from one chain's last draw."""
    chains = np.tile(np.arange(len(known)), _CHAINS)
    gibbs = Gibbs(known.take(chains), missing[:, chains], rng)
    gibbs.start(joint)
    gibbs.sweep_on_bins(joint)
    means = {v: np.zeros(len(known)) for v in known.values}
    for sweep in range(_BURN_IN + _KEPT_SWEEPS):
        numbers = gibbs.sweep(joint)
        for v, z in numbers.items() if sweep >= _BURN_IN else ():
            means[v] += z.reshape(_CHAINS, -1).mean(axis=0) / _KEPT_SWEEPS
    guesses = EncodedRows(gibbs.rows.codes[:, : len(known)].copy(), means)
    for v, z in means.items():
        guesses.codes[v] = np.maximum(_numeric(joint, v).bin(z), 0)
    Gibbs(guesses, missing, rng).climb(joint, _labelled(joint))
    return guesses


def filled(
    frame: pd.DataFrame, columns: list[Column], rows: EncodedRows, cells: Array
) -> pd.DataFrame:
    """Return a copy of `frame` with the marked `cells` from `rows`. An empty column stays so."""
    frame = frame.copy()
    for v, column in enumerate(columns):
        if not cells[v].any():
            continue
        if isinstance(column, Numeric):
            new = pd.Series(_possible_values(column, np.nan_to_num(rows.values[v][cells[v]])))
        else:
            new = _labels([*column.levels, np.nan], rows.codes[v, cells[v]])
        if new.notna().any():
            frame.isetitem(v, _with_cells(frame.iloc[:, v], cells[v], new))
    return frame


def _with_cells(old: pd.Series, cells: Array, new: pd.Series) -> pd.Series:
    """Put values into a column, which keeps its dtype if that can hold them."""
    merged = old.to_numpy(dtype=object, copy=True)
    merged[cells] = new.to_numpy(dtype=object)
    result, dtype = pd.Series(merged, old.index, dtype=object), old.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = old.cat.add_categories([x for x in new.unique() if x not in dtype.categories]).dtype
    elif pd.api.types.is_numeric_dtype(dtype) and (
        old.isna().all() or (dtype.kind in "iu" and new.dtype.kind == "f")
    ):
        return result.infer_objects()
    return result.astype(dtype)


# EM

# An incomplete row stands in the completed table as several copies, which share its weight. They
# cut the noise of the draws, which matters most in a small table, where they also cost least.
_COPIED_CELLS, _MOST_COPIES = 2**18, 8
_MOST_CELLS = 2**22  # that weights may be spelled out to
_ROUNDING = 1e-9  # of a sum of weights
_STEPS = 4  # of EM for each structure. Each one about halves what the last structure left.
_SIGNIFICANT, _LEAST_TESTED_ROWS = 0.01, 30  # for an arc to be drawn under; fewer rows show little
# The steps of a random walk among equivalent structures: for each node, and in all.
_REVERSALS, _MOST_REVERSALS = 20, 1000
_FINAL_STEPS = 8  # for the factors, which start afresh


class Completion:
    """A table whose missing cells are drawn under one network after another: stochastic EM.

    With `regressions`, numbers are drawn from Gaussians, and otherwise by their bins. They start
    as draws from their own column.
    """

    def __init__(self, counts: Counts, settings: Settings, regressions: bool) -> None:
        density = "gaussian" if regressions else "discrete"
        self._settings = replace(settings, density=density, smoothing="hierarchical", verbose=False)
        self._original, table = counts, counts.table
        self._sources, weights = _copies(counts)
        self._table = table.reweighted(self._sources, weights)
        self._copied = np.flatnonzero((self._table.rows.codes[table.incomplete] < 0).any(axis=0))
        rows = with_class(self._table.rows, self._table.labels).take(self._copied)
        missing = (rows.codes < 0) & np.append(table.incomplete, False)[:, None]
        rows.codes[(rows.codes < 0) & ~missing] = 0  # empty columns take no part
        # Turned round, an arc between a category and a number is another model.
        nodes = range(len(table.columns) + (table.target is not None))
        is_number = np.isin(nodes, table.continuous) & regressions
        # So is one whose direction an intervention shows.
        together = table.set_together[nodes]
        self._reversible = (is_number == is_number[:, None]) & (together == together[:, None])
        self._rng = np.random.default_rng(settings.seed)
        self._gibbs = Gibbs(rows, missing, self._rng, self._table.take(self._copied).intervened)
        self._gibbs.start(self._fitted(counts, np.zeros((len(table.sizes),) * 2, dtype=bool)))

    def improve(self, adjacency: Array, steps: int = _STEPS, deadline: float = math.inf) -> None:
        """Fit a structure's factors and draw under them, in turn. The time may cut that short."""
        for step in range(steps if len(self._copied) else 0):
            if step and clock() > deadline:
                return
            limits.announce(f"completing the missing cells, step {step + 1} of {steps}")
            # The first factors come from the rows that have the whole family, so that what was
            # drawn under another structure cannot vouch for this one's arcs.
            counts = self.counts(adjacency) if step else self._original
            joint = self._fitted(counts, adjacency)
            if not step and joint.densities and joint.factors.keys() - joint.densities.keys():
                self._gibbs.sweep_on_bins(joint)
                for _ in range(_BURN_IN):
                    self._gibbs.sweep(joint)
            self._gibbs.sweep(joint)

    def supported(self, adjacency: Array) -> Array:
        """Return a structure less the arcs that its families' complete rows do not bear out.

        Draws under an arc repeat the chance pattern to which it was fitted, and so would keep it
        for ever. An arc that is left out here returns if the completed table still asks for it.
        """
        kept, changed = adjacency.copy(), list(range(len(adjacency)))
        tested = cache(self._supported_parents)
        for _ in range(min(_REVERSALS * len(kept), _MOST_REVERSALS)):
            for v in changed:
                parents = tested(v, tuple(np.flatnonzero(kept[:, v]).tolist()))
                kept[:, v] = np.isin(range(len(kept)), parents)
            # A needless arc across a collider may show only in an equivalent structure.
            if not len(covered := np.argwhere(graphs.covered_arcs(kept) & self._reversible)):
                break
            changed = u, v = self._rng.choice(covered).tolist()
            kept[u, v], kept[v, u] = False, True
        return adjacency if kept.sum() == adjacency.sum() else kept

    def is_same(self, first: Array, second: Array) -> bool:
        """Whether two structures give the same model, and so the same completions."""
        agree = (first == second) | self._reversible
        return bool(agree.all()) and graphs.are_equivalent(first, second)

    def _supported_parents(self, child: int, candidates: tuple[int, ...]) -> list[int]:
        table, parents = self._original.for_factor(child).table, list(candidates)
        while parents:
            seen: Any = (table.codes[[child, *parents]] >= 0).all(axis=0)
            if seen.all() or table.weights @ seen < _LEAST_TESTED_ROWS:
                break
            chances = _p_values(table, seen, child, parents, self._settings.density)
            if chances.max() <= _SIGNIFICANT:
                break
            del parents[chances.argmax()]
        return parents

    def counts(self, adjacency: Array | None = None) -> Counts:
        """Return the completed rows.

        For fitting a structure, a cell with nothing observed below it stays missing. It sums out
        exactly, so a draw would only add noise.
        """
        drawn, cells = self._gibbs.rows, self._gibbs.missing
        if adjacency is not None:
            cells = cells & with_ancestors(_members(adjacency, len(cells)), ~cells)
        rows, copies = (
            self._table.rows.take(np.arange(len(self._table))),
            self._copied,
        )
        for v in np.flatnonzero(cells.any(axis=1)).tolist():
            rows.codes[v, copies[cells[v]]] = drawn.codes[v, cells[v]]
            if v in rows.values:
                rows.values[v][copies[cells[v]]] = drawn.values[v][cells[v]]
        table, original = replace(self._table, rows=rows), self._original
        # Copies stay one row to the rule that a model keeps no mean of fewer than three.
        vars(table)["fingerprints"] = self._table.fingerprints
        return Counts(table, original.whole, original.units[self._sources])

    def dataset(self, data: Dataset) -> Dataset:
        """Return `data`, from whose counts this was made, with its missing cells completed."""
        counts = self.counts()
        table, cells = counts.table, self._table.rows.codes != counts.table.rows.codes
        X = filled(data.X.iloc[self._sources], table.columns, table.rows, cells)
        return Dataset(X, Counts(table, units=counts.units), data._settings)

    def _fitted(self, counts: Counts, adjacency: Array) -> Joint:
        choice = Choice(self._settings.density)
        return Joint(counts.table, fit_network(counts, self._settings, adjacency, choice))


def _p_values(
    table: EncodedTable, rows: Array, child: int, parents: list[int], density: str
) -> Array:
    """Test each parent, given the others, by the ratio of likelihoods on some rows."""
    weights, are_numbers = table.weights[rows], density == "gaussian" and child in table.continuous

    def strata(nodes: list[int]) -> tuple[Array, int]:
        return configurations(
            [table.codes[u, rows] for u in nodes], table.sizes[nodes], len(weights)
        )

    def fitted(given: list[int]) -> tuple[float, int]:
        """Return twice the greatest log-likelihood but for a constant, and its parameters."""
        if not are_numbers:
            cells, contexts = (np.bincount(strata(x)[0], weights) for x in ([*given, child], given))
            likelihood = float(cells @ np.log(cells) - contexts @ np.log(contexts))
            return 2 * likelihood, len(cells) - len(contexts)
        numeric = [u for u in given if u in table.continuous]
        points = np.column_stack([table.rows.values[u][rows] for u in (*numeric, child)])
        places, count = strata([u for u in given if u not in numeric])
        total, order = 0.0, np.argsort(places, kind="stable")
        for own in np.split(order, np.cumsum(np.bincount(places))[:-1]):
            rows_in = weights[own].sum()
            # Too few rows for a regression, or rows that it fits exactly, count as standard normal.
            if rows_in > 2 * points.shape[1]:
                variance = Gaussian.fit(points[own], weights[own]).variance
                if variance > ROUNDING_VARIANCE:
                    total -= rows_in * np.log(variance * (rows_in - 1) / rows_in)
        return total, count * (len(numeric) + 2)

    without = np.array([fitted([u for u in parents if u != tested]) for tested in parents])
    ratios, freedoms = (np.array(fitted(parents)) - without).T
    return chdtrc(np.maximum(freedoms, 1), np.maximum(ratios, 0))


def _members(adjacency: Array, nodes: int) -> csr_array:
    members = np.eye(nodes, dtype=bool)
    members[: len(adjacency), : len(adjacency)] |= adjacency
    return csr_array(members)


def _copies(counts: Counts) -> tuple[Array, Array]:
    """Return the positions of the complete rows and of the others' copies, and their weights.

    Neither the order of the rows nor the choice between a weight and repeats changes the copies.
    A row that holds nothing tells nothing, and is left out. So is one that lacks a cell which the
    experimenter set, since no factor says how that was chosen.
    """
    table, (positions, weights, _) = counts.table, counts.distinct
    unobserved = table.rows.codes < 0
    is_incomplete: Any = unobserved[table.incomplete].any(axis=0)
    tells = ~unobserved[table.varied].all(axis=0) | (table.target is not None)
    tells |= not tells.any()
    if table.intervened is not None:
        tells &= ~(unobserved & table.intervened[:-1])[table.incomplete].any(axis=0)
        if not tells.any():
            raise ValueError("Every row lacks a cell that is marked in intervened. Fill those in.")
    complete = np.flatnonzero(~is_incomplete)
    copied = (is_incomplete & tells)[positions]
    positions, weights = positions[copied], weights[copied]

    total = table.weights[tells].sum()
    each = np.clip(_COPIED_CELLS // (total * len(table.columns)), 1, _MOST_COPIES)
    affordable = max(len(table), _MOST_CELLS // len(table.columns))
    each = min(each, affordable / (weights.sum() or 1))
    copies = np.maximum(np.ceil(weights * each - _ROUNDING), 1).astype(int)
    sources = np.append(complete, np.repeat(positions, copies))
    return sources, np.append(table.weights[complete], np.repeat(weights / copies, copies))


def completed_for(
    counts: Counts, settings: Settings, adjacency: Array, choice: Choice, deadline: float
) -> Counts:
    """Return the counts to which EM fits a structure's factors.

    A kernel density is its rows, and gets no drawn ones. Nor is there EM once the time is up.
    """
    is_kernel = choice.density in KERNELS and counts.table.continuous
    if is_kernel or not counts.table.incomplete.any() or clock() > deadline:
        return counts
    completion = Completion(counts, settings, regressions=choice.density != "discrete")
    completion.improve(adjacency, _FINAL_STEPS, deadline)
    return completion.counts(adjacency)
