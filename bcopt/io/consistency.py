"""Checks that the records of a model file fit together, so that a damaged file never predicts.

`records` has checked each value's type and range. What is left are the references and shapes that
NumPy would accept in silence, and a trial prediction, which finds the rest.
"""

import math
from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np

from bcopt.aliases import Array
from bcopt.data.columns import Numeric
from bcopt.data.table import EncodedRows
from bcopt.io import records
from bcopt.network.network import Fit


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def check_predictions(fit: Fit) -> None:
    """Score one row under each network."""
    values = {v: np.zeros(1) for v, c in enumerate(fit.columns) if isinstance(c, Numeric)}
    row = EncodedRows(np.zeros((len(fit.columns), 1), np.int16), values)
    for network in fit.networks:
        with np.errstate(all="ignore"):
            scores = network.log_scores(row, joint=True)
        is_sound = np.isfinite(scores) | (np.isneginf(scores) & network.is_declared)
        require(is_sound.all(), "a network gives no probabilities")


def check_shapes(fit: records.Fit) -> None:
    """Raise ValueError, naming the first fault."""
    names, classes = [column.name for column in fit.columns], fit.classes.size
    nodes = names if fit.target is None else [*names, fit.target]
    require(len(set(nodes)) == len(nodes), "columns share a name")
    require(fit.target is not None or classes == 1, "it has classes, and no target")
    require(fit.classes.ndim == 1 and len(set(fit.classes)) == classes > 0, "classes must differ")
    require(fit.feature_importances.shape == (len(names),), "importances do not fit columns")
    mentioned = {*fit.selected_features, *(v for a in fit.arcs for v in (a.parent, a.child))}
    require(mentioned <= set(nodes), "an arc or a selected feature is no column")
    sizes = [*map(_size, fit.columns), classes]
    numeric = {v for v, column in enumerate(fit.columns) if column.kind == "numeric"}
    for solution in fit.solutions:
        require(solution.nodes == nodes, f"solution {solution.label!r} is inconsistent")
        check_solution(solution)
    for network in fit.networks:
        _check_network(network, sizes, numeric)
    require(
        np.all(sum(x.class_weights for x in fit.networks)), "a class has no weight in any network"
    )
    if rule := fit.updating:
        is_sound = rule.class_weights.shape == rule.copies.shape == (classes,)
        require(is_sound, "the rule for updating is inconsistent")
        densities = [f for x in fit.networks for f in x.factors if not isinstance(f, records.Table)]
        kept = [*(x.tallies for x in fit.networks), *(f.condensed for f in densities)]
        require(all(kept), "counts to update are missing")


def check_solution(solution: records.Solution) -> None:
    places, values = solution.coefficients
    require(
        all(len(x.values) == (1 if x.indices is None else len(x.indices)) for x in solution.values)
        and {v for arc in solution.arcs for v in arc} <= set(solution.nodes)
        and _are_codes(places[None], [len(solution.nodes) ** 2], len(values)),
        f"solution {solution.label!r} is inconsistent",
    )


def _size(column: records.Categorical | records.Numeric) -> int:
    """Return a column's number of codes."""
    fault = f"column {column.name!r} is inconsistent"
    if isinstance(column, records.Numeric):
        require(column.own_cuts is None or len(column.own_cuts) == len(column.cuts), fault)
        return len(column.cuts) + 1
    require(column.gap_code <= len(set(column.levels)) == len(column.levels), fault)
    require(not column.numeric or {type(level) for level in column.levels} == {int}, fault)
    return max(len(column.levels), column.gap_code + 1, 1)


def _are_codes(array: Array, sizes: Sequence[int], count: int) -> bool:
    """Whether `array` has a row of `count` codes for each of `sizes`."""
    return array.shape == (len(sizes), count) and bool((sizes > array.T).all())


def _check_network(network: records.Network, sizes: list[int], numeric: set[int]) -> None:
    arcs, weights, tallies = network.arcs, network.factor_weights, network.tallies
    by_class = [
        network.class_weights,
        network.log_prior,
        *([tallies.class_totals] if tallies else []),
    ]
    require(
        {x.shape for x in by_class} == {(sizes[-1],)}, "a prior or weight does not fit the classes"
    )
    require(
        weights is None or weights.shape == (len(network.factors),), "factor weights do not fit"
    )
    is_graph = _are_codes(arcs.T, [len(sizes)] * 2, arcs.size // 2)
    graph = nx.DiGraph(list(map(tuple, arcs.tolist())) if is_graph else [(0, 0)])
    require(nx.is_directed_acyclic_graph(graph), "a network's arcs are no acyclic graph")
    for factor in (*network.factors, *network.stand_ins, *(tallies.reserves if tallies else ())):
        fault = f"the factor of column {factor.child} does not fit the columns and classes"
        require(_is_sound_factor(factor, sizes, numeric), fault)
    if local := network.local_factors:
        require(_are_sound_local(local, graph, sizes, numeric), "a local factor is inconsistent")


def _is_sound_factor(factor: records.Factor, sizes: list[int], numeric: set[int]) -> bool:
    if isinstance(factor, records.Density):
        parents, categorical = factor.numeric_parents, factor.categorical_parents
    else:
        parents, categorical = factor.parents, ()
    family, width = [*categorical, *parents, factor.child], sizes[-1] if factor.by_class else 1
    read = [*family[:-1], *[len(sizes) - 1] * factor.by_class, factor.child]
    if len(set(read)) < len(read) or max(read) >= len(sizes) or len(sizes) - 1 in family[:-1]:
        return False
    if isinstance(factor, records.Table):
        own = {v: len(cuts) + 1 for v, cuts in factor.cuts if v in numeric and v in parents}
        shape = [own.get(v, sizes[v]) for v in family]
        return len(own) == len(factor.cuts) and _is_sound_table(factor, shape, width)

    k, contexts, rows = len(parents) + 1, [sizes[u] for u in categorical], factor.condensed
    if not numeric.issuperset([*parents, factor.child]):
        return False
    if rows and not (
        rows.points.shape == (*rows.weights.shape, k)
        and _are_codes(np.vstack([rows.codes, rows.classes]), [*contexts, width], len(rows.points))
    ):
        return False
    if isinstance(factor, records.Student):
        shapes = factor.means.shape == (width, k) and factor.covariances.shape in (
            (1, k, k),
            (width, k, k),
        )
        return shapes and bool((np.linalg.eigvalsh(factor.covariances) > 0).all())
    return [group.codes for group in factor.groups[:1]] == [()] and all(
        _are_codes(np.array(group.codes)[:, None], contexts[: len(group.codes)], 1)
        and len(group.components) == width
        and all(_is_sound_component(component, k) for component in group.components if component)
        for group in factor.groups
    )


def _is_sound_table(table: records.Table, sizes: list[int], width: int) -> bool:
    count = table.counts.size
    if list(table.sizes) != sizes or not _are_codes(table.cells, sizes, count):
        return False
    if not table.smoothing:  # as from a network file, which must fill every context
        filled = {tuple(cell) for cell in table.cells[:-1, table.counts > 0].T.tolist()}
        if table.hierarchical or len(filled) != math.prod(sizes[:-1]) or (table.cells < 0).any():
            return False
    by_cell = [
        table.counts,
        table.cell_classes,
        *([] if table.squares is None else [table.squares]),
    ]
    are_known = (table.cells[-1] >= 0).all() and (table.cell_classes < width).all()
    return bool(are_known) and {array.shape for array in by_cell} == {(count,)}


def _is_sound_component(c: records.Gaussian | records.Kernel, k: int) -> bool:
    if isinstance(c, records.Gaussian):
        return (c.mean.shape, c.covariance.shape) == ((k,), (k, k)) and min(
            c.covariance.diagonal()
        ) >= 0
    by_centre = c.centres.shape == c.variances.shape == (*c.counts.shape, k)
    return by_centre and c.spread.shape == (k,) and c.counts.size > 0


def _are_sound_local(
    local: records.LocalFactors, graph: nx.DiGraph, sizes: list[int], numeric: set[int]
) -> bool:
    bumps, classes, warped = local.bumps, sizes[-1], {warp.column for warp in local.warps}
    scopes = [*((x.child, x.columns) for x in local.votes), *(bumps.families if bumps else ())]
    for child, read in scopes:
        family = {child, *graph.pred.get(child, ())} & set(range(len(sizes) - 1))
        if not (
            read and family >= set(read) and child < len(sizes) and warped >= numeric & set(read)
        ):
            return False
    for vote in local.votes:
        count, k = len(vote.centres), len(vote.columns)
        shapes = [x.shape for x in (vote.metric, vote.centres, vote.counts, vote.weights)]
        needed = [(k, k), (count, k), (count, classes), (len(vote.ranks),)]
        if shapes != needed or not count or not numeric.issuperset(vote.columns):
            return False
    return (
        warped <= numeric
        and all(warp.knots.size and warp.knots.shape == warp.images.shape for warp in local.warps)
        and (
            bumps is None
            or (
                bumps.offsets.shape == (len(bumps.families), classes)
                and bumps.heights.shape[1:] == (classes,)
                and {v for _, read in bumps.families for v in read} <= dict(bumps.centres).keys()
                and all(
                    x.size and x.shape[v not in numeric and x.ndim == 2 :] == (len(bumps.heights),)
                    for v, x in bumps.centres
                )
            )
        )
    )
