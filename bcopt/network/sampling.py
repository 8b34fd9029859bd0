"""Sampling from a network: ancestral sampling, Gibbs sampling, imputation and stochastic EM.

Rows are in the format of evidence that `elimination` defines. A mask of cells is nodes by rows.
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
_ROUNDING_OF_ZERO = 1e-15  # relative to a column's centre: the error of undoing standardisation
_MARGIN = 1e-3  # of a bin's width: keeps a number off the cuts, which are shown rounded


def draw(joint: Joint, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return `count` rows of every node by ancestral sampling, in the user's labels and units."""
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
    """Draw each unobserved cell given its parents alone, in topological order, into `rows`.

    Return the drawn numbers in their columns' own units.
    """
    numbers = {}
    for v in _parents_first(joint):
        if not len(absent := np.flatnonzero(rows.codes[v] < 0)):
            continue
        if v not in joint.as_fitted.factors:
            joint.require_table(v)
        factor = joint.as_fitted.factors[v]
        own = rows.take(absent) if len(absent) < len(rows) else rows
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
    """Draw uniformly within each bin."""
    edges, share = _edges(column), rng.uniform(_MARGIN, 1 - _MARGIN, len(codes))
    return edges[codes] + (edges[codes + 1] - edges[codes]) * share


def _normal_within_bins(column: Numeric, codes: Array, rng: np.random.Generator) -> Array:
    """Draw from the standard normal distribution, truncated to each bin."""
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
        # Put the edges midway between integers. Each integer in a bin is then equally likely, and
        # rounding a draw cannot move it to another bin.
        in_units = column.centre + column.scale * edges
        in_units[[0, -1]] = in_units[[0, -1]].round() - [1, 0]
        edges = column.standard(np.floor(in_units + _MARGIN) + 0.5)
    return edges


def _possible_values(column: Numeric, z: Array) -> Array:
    """Convert standardised numbers to the column's units, and round them to values it can take.

    A column with few distinct values gets the nearest of those, and one of integers an integer.
    """
    x = column.centre + column.scale * z
    # Otherwise rounding could turn a minimum of 0 into a tiny negative number.
    x[np.abs(x) < _ROUNDING_OF_ZERO * abs(column.centre)] = 0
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

# The budget of one sweep, in table cells × rows × nodes. It sets the largest table that a block may
# need, within the two bounds.
_SWEEP_CELLS, _SMALLEST_BLOCK, _LARGEST_BLOCK = 2**25, 32, 1024


class Gibbs:
    """A blocked Gibbs sampler (Jensen, Kjærulff and Kong, 1995), with one chain for each row.

    Discrete nodes are drawn jointly by variable elimination, in blocks as large as the budget
    allows, because single-site updates mix badly where one node almost determines another. Numbers
    are proposed jointly from their Gaussian conditional under the regressions, and a
    Metropolis–Hastings step accounts for the tables that have them as parents. Student's t is
    approximated by a Gaussian in that draw.

    A cell that was `intervened` on does not depend on its parents, so its own factor is left out.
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
        """Sweep under the binned tables, so that numbers and categories can change in one block.

        Each number is then drawn within its new bin.
        """
        self._draw_codes(joint, joint.on_bins, _parents_first(joint))

    def sweep(self, joint: Joint) -> dict[int, Array]:
        """Redraw every missing cell, and return values of the numbers for estimating their means.

        Under regressions these have the expectation of the draws, but a lower variance.
        """
        if not _has_only_regressions(joint):
            self.sweep_on_bins(joint)
            return self.rows.values
        discrete = [v for v in _parents_first(joint) if v not in joint.densities]
        numbers = self._draw_numbers(joint)
        self._draw_codes(joint, joint.as_fitted, discrete)
        return numbers

    def maximise_blocks(self, joint: Joint, allowed: dict[int, int]) -> None:
        """Set each block of categories in turn to its most probable values given all the others.

        This is one pass of blocked iterated conditional modes (Besag, 1986). `allowed` is as
        `maximised` in `Elimination`.
        """
        nodes = [v for v in _parents_first(joint) if v in allowed and self.missing[v].any()]
        for _, rows, plan in self._blocks(joint.as_fitted, nodes, allowed) if nodes else ():
            self.rows.codes[:, rows] = plan.most_probable()

    def _draw_codes(self, joint: Joint, product: Product, nodes: list[int]) -> None:
        if not (nodes := [v for v in nodes if self.missing[v].any()]):
            return
        # Rotate the nodes at random, so that the boundaries between blocks vary from sweep to
        # sweep.
        nodes = np.roll(nodes, self._rng.integers(len(nodes))).tolist()
        for block, rows, plan in self._blocks(product, nodes, {}):
            self.rows.codes[:, rows] = plan.draw(self._rng)
            for v in self.rows.values.keys() & block:
                cells = self.missing[v]
                is_normal = joint.as_fitted.factors[v].is_regression
                within = _normal_within_bins if is_normal else _within_bins
                drawn = within(_numeric(joint, v), self.rows.codes[v, cells], self._rng)
                self.rows.values[v][cells] = drawn

    def _blocks(
        self, product: Product, nodes: list[int], maximised: dict[int, int]
    ) -> Iterator[tuple[list[int], Array, Elimination]]:
        """Yield blocks of nodes, the rows that lack any of them, and an elimination plan.

        A block is halved until its tables are small enough. Plans are made lazily, so that each is
        conditioned on the values drawn for the earlier blocks.
        """
        limit = int(np.clip(_SWEEP_CELLS // self.missing.size, _SMALLEST_BLOCK, _LARGEST_BLOCK))
        members, pending = product.members, [nodes]
        while pending:
            block = pending.pop()
            rows = np.flatnonzero(self.missing[block].any(axis=0))
            evidence = self.rows.take(rows)
            for v in block:
                forget(evidence, v, self.missing[v, rows])
            relevant = self._counted[:, rows] & (members[block].sum(axis=0) > 0)[:, None]
            enough = limit if len(block) > 1 else limits.CATEGORIES + 1
            plan = Elimination(product, evidence, relevant, (), maximised, enough)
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
        # The proposal's noise has mean 0, so it is subtracted as a control variate.
        return {v: z - proposed.values[v] + means[v] for v, z in rows.values.items()}


# Imputation

# 64 draws for each row add under 2% to the squared error.
_CHAINS, _BURN_IN, _KEPT_SWEEPS = 16, 2, 4
_SAMPLED_CELLS = 2**20  # at once; bounds the memory


def impute_cells(joint: Joint, rows: EncodedRows, rng: np.random.Generator) -> EncodedRows:
    """Impute the categories by their joint MAP values, and each number by its posterior mean.

    Variable elimination and Gaussian conditioning are used where they apply, and Gibbs sampling for
    the remaining cells. Imputed numbers are clipped to the range of the training values.
    """
    missing, imputed = rows.codes < 0, rows.take(np.arange(len(rows)))
    missing[[v for v, size in enumerate(joint.sizes) if size == 1 and v not in rows.values]] = False
    missing[[v for v in rows.values if not _numeric(joint, v).scale]] = False
    imputed.codes[(rows.codes < 0) & ~missing] = 0
    known, pending = imputed.take(np.arange(len(rows))), missing.copy()
    _impute_categories(joint, known, imputed, pending)
    _impute_numbers(joint, known, imputed, pending)

    others = np.flatnonzero(pending.any(axis=0))
    step = max(_SAMPLED_CELLS // (_CHAINS * len(missing)), 1)
    for first in range(0, len(others), step):
        part = others[first : first + step]
        sampled = _impute_by_sampling(joint, known.take(part), missing[:, part], rng)
        for v in np.flatnonzero(pending[:, part].any(axis=1)).tolist():
            new, old = (x.values.get(v, x.codes[v]) for x in (sampled, imputed))
            old[part] = np.where(pending[v, part], new, old[part])
    for v, z in imputed.values.items():
        z[missing[v]] = z[missing[v]].clip(*_numeric(joint, v).extent or (-np.inf, np.inf))
    return imputed


def _label_counts(joint: Joint) -> dict[int, int]:
    """Return each categorical node's number of labels, not counting a code for "missing"."""
    return {v: len(c.levels) for v, c in enumerate(joint.columns) if isinstance(c, Categorical)}


def _has_only_regressions(joint: Joint) -> bool:
    return bool(joint.densities) and all(f.is_regression for f in joint.densities.values())


def _impute_categories(
    joint: Joint, known: EncodedRows, imputed: EncodedRows, pending: Array
) -> None:
    """Impute categories by marginal MAP, with the numbers integrated out, where that is cheap."""
    allowed = {v: count for v, count in _label_counts(joint).items() if pending[v].any()}
    wanted = known.codes >= 0
    wanted[list(allowed)] = True
    relevant = joint.as_fitted.with_ancestors(wanted)
    is_integrable = joint.as_fitted.can_integrate(known, relevant)
    chosen = np.flatnonzero(pending[list(allowed)].any(axis=0) & is_integrable)
    for rows, plan in eliminations(
        joint.as_fitted, known.take(chosen), relevant[:, chosen], (), allowed
    ):
        if plan.largest <= limits.SUMMED_CELLS:
            imputed.codes[:, chosen[rows]] = plan.most_probable()
            pending[np.ix_(np.array([*allowed]), chosen[rows])] = False


def _impute_numbers(joint: Joint, known: EncodedRows, imputed: EncodedRows, pending: Array) -> None:
    """Impute posterior means without sampling, in the two kinds of row that allow it.

    If no density's child is missing, a binned number gets the mean of its bins' midpoints, or of
    its few values, under the posterior. If no missing node is in a table's family, the numbers get
    their Gaussian conditional mean, which under Student's t is an approximation.
    """
    missing, densities = known.codes < 0, list(joint.densities)
    is_tabular = ~missing[densities].any(axis=0)
    with suppress(QueryTooLargeError):
        for v in known.values:
            if len(rows := np.flatnonzero(is_tabular & missing[v])):
                column, edges = _numeric(joint, v), _edges(_numeric(joint, v))
                places: Array = (edges[:-1] + edges[1:]) / 2
                if column.levels and column.has_a_bin_per_level:
                    places = column.standard(np.array(column.levels))
                imputed.values[v][rows] = posteriors(joint, [v], known.take(rows)) @ places
                pending[v, rows] = False
    if _has_only_regressions(joint):
        every = np.ones_like(missing)
        is_normal = ~(missing & joint.as_fitted.read_by_tables(every)).any(axis=0)
        unknown = missing[densities] & is_normal
        for normal in conditionals([*joint.densities.values()], known, unknown, every[densities]):
            normal.fill(imputed.values, normal.mean)
        pending[:, is_normal] = False


def _impute_by_sampling(
    joint: Joint, known: EncodedRows, missing: Array, rng: np.random.Generator
) -> EncodedRows:
    """Impute by Gibbs sampling. Numbers are averaged over several chains.

    Categories start from one chain's last draw, and are improved by iterated conditional modes.
    """
    chains = np.tile(np.arange(len(known)), _CHAINS)
    gibbs = Gibbs(known.take(chains), missing[:, chains], rng)
    gibbs.start(joint)
    gibbs.sweep_on_bins(joint)
    means = {v: np.zeros(len(known)) for v in known.values}
    for sweep in range(_BURN_IN + _KEPT_SWEEPS):
        numbers = gibbs.sweep(joint)
        for v, z in numbers.items() if sweep >= _BURN_IN else ():
            means[v] += z.reshape(_CHAINS, -1).mean(axis=0) / _KEPT_SWEEPS
    imputed = EncodedRows(gibbs.rows.codes[:, : len(known)].copy(), means)
    for v, z in means.items():
        imputed.codes[v] = np.maximum(_numeric(joint, v).bin(z), 0)
    Gibbs(imputed, missing, rng).maximise_blocks(joint, _label_counts(joint))
    return imputed


def filled(
    frame: pd.DataFrame, columns: list[Column], rows: EncodedRows, cells: Array
) -> pd.DataFrame:
    """Return a copy of `frame` in which the marked `cells` are taken from `rows`.

    A column with no known value stays empty.
    """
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

# The completed table holds several copies of an incomplete row, which share its weight and are
# imputed independently. That reduces the Monte Carlo noise, which matters most in a small table,
# where copies also cost least.
_COPIED_CELLS, _MOST_COPIES = 2**18, 8
_MOST_CELLS = 2**22  # bounds the cells in the copies of heavily weighted rows
_ROUNDING = 1e-9  # of a sum of weights
# EM steps for each structure. Each about halves the previous structure's effect on the imputations.
_STEPS = 4
# An arc is used for imputing only if it is significant at this level, or has too few rows to test.
_SIGNIFICANT, _LEAST_TESTED_ROWS = 0.01, 30
# The steps of a random walk among equivalent structures: for each node, and in all.
_REVERSALS, _MOST_REVERSALS = 20, 1000
_FINAL_STEPS = 8  # of EM for the final parameters, which starts again from the incomplete table


class Completion:
    """Stochastic EM (Celeux and Diebolt, 1985): a table whose missing cells are sampled.

    The E-step is a Gibbs sweep over the missing cells, and the M-step refits the factors to the
    completed table. The structure may change between calls of `improve`, as it does in structural
    EM (Friedman, 1997).

    With `regressions`, numbers are drawn from linear Gaussian factors, and otherwise by their bins.
    Each missing cell starts as a draw from its column's marginal distribution.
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
        # Reversing an arc between a discrete node and a Gaussian one changes the model.
        nodes = range(len(table.columns) + (table.target is not None))
        is_number = np.isin(nodes, table.continuous) & regressions
        # So does reversing an arc whose direction the interventions identify.
        together = table.set_together[nodes]
        self._reversible = (is_number == is_number[:, None]) & (together == together[:, None])
        self._rng = np.random.default_rng(settings.seed)
        self._gibbs = Gibbs(rows, missing, self._rng, self._table.take(self._copied).intervened)
        self._gibbs.start(self._fitted(counts, np.zeros((len(table.sizes),) * 2, dtype=bool)))

    def improve(self, adjacency: Array, steps: int = _STEPS, deadline: float = math.inf) -> None:
        """Run `steps` steps of EM under one structure. Start no further step past `deadline`."""
        for step in range(steps if len(self._copied) else 0):
            if step and clock() > deadline:
                return
            limits.announce(f"completing the missing cells, step {step + 1} of {steps}")
            # The first step fits the factors to the observed cells only. Cells imputed under the
            # previous structure would bias them toward that structure.
            counts = self.counts(adjacency) if step else self._original
            joint = self._fitted(counts, adjacency)
            if not step and joint.densities and joint.factors.keys() - joint.densities.keys():
                self._gibbs.sweep_on_bins(joint)
                for _ in range(_BURN_IN):
                    self._gibbs.sweep(joint)
            self._gibbs.sweep(joint)

    def supported(self, adjacency: Array) -> Array:
        """Return a structure without the arcs that the observed data do not support.

        Cells imputed under an arc reproduce the dependence that it was fitted to, even a chance
        one, so structural EM would never drop it. As a guard of bcopt's own, each family's parents
        are pruned by likelihood-ratio tests on the rows that observe the whole family. The tests
        are repeated along a random walk of covered-arc reversals, which stays in the Markov
        equivalence class (Chickering, 1995). A pruned arc can return in the next search of the
        completed table.
        """
        kept, changed = adjacency.copy(), list(range(len(adjacency)))
        tested = cache(self._supported_parents)
        for _ in range(min(_REVERSALS * len(kept), _MOST_REVERSALS)):
            for v in changed:
                parents = tested(v, tuple(np.flatnonzero(kept[:, v]).tolist()))
                kept[:, v] = np.isin(range(len(kept)), parents)
            # A needless arc between the parents of a collider may fail its test only in an
            # equivalent structure.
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
            p_values = _p_values(table, seen, child, parents, self._settings.density)
            if p_values.max() <= _SIGNIFICANT:
                break
            del parents[p_values.argmax()]
        return parents

    def counts(self, adjacency: Array | None = None) -> Counts:
        """Return the counts of the completed table.

        If `adjacency` is given, a cell that has no observed descendant in it stays missing. Such a
        barren node sums out exactly, so imputing it would only add noise.
        """
        drawn, cells = self._gibbs.rows, self._gibbs.missing
        if adjacency is not None:
            cells = cells & with_ancestors(_members(adjacency, len(cells)), ~cells)
        rows, copies = self._table.rows.take(np.arange(len(self._table))), self._copied
        for v in np.flatnonzero(cells.any(axis=1)).tolist():
            rows.codes[v, copies[cells[v]]] = drawn.codes[v, cells[v]]
            if v in rows.values:
                rows.values[v][copies[cells[v]]] = drawn.values[v][cells[v]]
        table, original = replace(self._table, rows=rows), self._original
        # The copies of a row keep its fingerprint, so they count as one row under the privacy rule
        # that a model stores no mean of fewer than three distinct rows.
        vars(table)["fingerprints"] = self._table.fingerprints
        return Counts(table, original.whole, original.units[self._sources])

    def dataset(self, data: Dataset) -> Dataset:
        """Return `data`, the dataset that this was built from, with its missing cells imputed."""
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
    """Return each parent's p-value in a likelihood-ratio test, given the other parents.

    This is the G-test for a table, and its analogue for a conditional Gaussian child. Both use the
    χ² approximation, and only the rows that the mask `rows` marks.
    """
    weights, are_numbers = table.weights[rows], density == "gaussian" and child in table.continuous

    def strata(nodes: list[int]) -> tuple[Array, int]:
        return configurations(
            [table.codes[u, rows] for u in nodes], table.sizes[nodes], len(weights)
        )

    def fitted(given: list[int]) -> tuple[float, int]:
        """Return twice the maximised log-likelihood, up to a constant, and the parameter count."""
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
    """Return the source row of each row of the completed table, and its weight.

    A complete row appears once, and an incomplete one as several copies. The copies depend neither
    on the order of the rows, nor on whether a row was weighted or repeated. A row with nothing
    observed, not even a class, is left out. So is one that lacks a cell set by an intervention,
    since no factor models how that value was chosen.
    """
    table, (positions, weights, _) = counts.table, counts.distinct
    unobserved = table.rows.codes < 0
    is_incomplete: Any = unobserved[table.incomplete].any(axis=0)
    is_informative = ~unobserved[table.varied].all(axis=0) | (table.target is not None)
    is_informative |= not is_informative.any()
    if table.intervened is not None:
        is_informative &= ~(unobserved & table.intervened[:-1])[table.incomplete].any(axis=0)
        if not is_informative.any():
            raise ValueError("Every row lacks a cell that is marked in intervened. Fill those in.")
    complete = np.flatnonzero(~is_incomplete)
    copied = (is_incomplete & is_informative)[positions]
    positions, weights = positions[copied], weights[copied]

    total = table.weights[is_informative].sum()
    each = np.clip(_COPIED_CELLS // (total * len(table.columns)), 1, _MOST_COPIES)
    affordable = max(len(table), _MOST_CELLS // len(table.columns))
    each = min(each, affordable / (weights.sum() or 1))
    copies = np.maximum(np.ceil(weights * each - _ROUNDING), 1).astype(int)
    sources = np.append(complete, np.repeat(positions, copies))
    return sources, np.append(table.weights[complete], np.repeat(weights / copies, copies))


def completed_for(
    counts: Counts, settings: Settings, adjacency: Array, choice: Choice, deadline: float
) -> Counts:
    """Run stochastic EM under a structure, and return the completed counts to fit its factors to.

    `counts` is returned as it is if nothing is missing, if the deadline has passed, or if the
    density is a kernel density, which would store the imputed rows as if they were data.
    """
    is_kernel = choice.density in KERNELS and counts.table.continuous
    if is_kernel or not counts.table.incomplete.any() or clock() > deadline:
        return counts
    completion = Completion(counts, settings, regressions=choice.density != "discrete")
    completion.improve(adjacency, _FINAL_STEPS, deadline)
    return completion.counts(adjacency)
