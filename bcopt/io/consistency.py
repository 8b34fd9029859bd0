"""Checks that the parts of a loaded model fit together, so that a damaged file never predicts.

`strict_json` has checked each value's type. What is left are shapes, ranges and references.
"""

import math
from typing import Any

import networkx as nx
import numpy as np

from bcopt.aliases import Array
from bcopt.data.columns import UNOBSERVED, Categorical, Column, Numeric
from bcopt.data.dataset import DENSITIES
from bcopt.data.encoding import MISSING
from bcopt.data.table import EncodedRows
from bcopt.io import records
from bcopt.network.densities import Continuous, FamilyRows, Gaussian, Kernel, Student
from bcopt.network.local_factors import Bumps, LocalFactors, Scope, Vote, Warp
from bcopt.network.network import POOLINGS, Factor, Fit, Network, UpdateRule
from bcopt.network.tables import ProbabilityTable

_ROUND_COLUMNS, _COMPONENT_COLUMNS = 6, 3  # of those tables of a solution
_MOST_BLUR = 0.5  # each of two neighbours can get at most half of a bin's probability
_LEAST_POSITIVE = float(np.finfo(float).tiny)


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def check(record: records.Fit, fit: Fit) -> None:
    """Raise ValueError, naming the first fault."""
    nodes, classes = list(fit.nodes.names), record.classes.size
    require(len(set(nodes)) == len(nodes) and fit.columns, "columns are missing or share a name")
    require(fit.target is not None or classes == 1, "it has classes, and no target")
    require(
        record.classes.ndim == 1 and len(set(record.classes)) == classes > 0, "classes must differ"
    )
    require(
        _numbers(record.feature_importances, len(record.columns)), "importances do not fit columns"
    )
    mentioned = {*record.selected_features, *(v for a in record.arcs for v in (a.parent, a.child))}
    require(mentioned <= set(nodes), "an arc or a selected feature is no column")
    require(record.networks, "it has no network")
    require(record.density in DENSITIES, "the density is unknown")
    require(record.pooling in POOLINGS, "the pooling is unknown")
    for column in fit.columns:
        require(_sound_column(column), f"column {column.name!r} is inconsistent")
    for solution in record.solutions:
        require(_sound_solution(solution, nodes), f"solution {solution.label!r} is inconsistent")
    for network in fit.networks:
        class_weights, arcs = network.class_weights, network.arcs
        require(_numbers(class_weights, classes, least=0), "class weights do not fit the classes")
        require(_sound_arcs(arcs, len(nodes)), "a network's arcs are no acyclic graph")
        if network.local:
            _check_local_factors(network.local, arcs, fit.columns, classes)
        _check_network(network, fit.columns, classes)
    total = sum(network.class_weights for network in fit.networks)
    require(np.all(total), "a class has no weight in any network")
    if fit.update_rule:
        require(_sound_rule(fit.update_rule, classes), "the rule for updating is inconsistent")
        require(all(map(_updatable, fit.networks)), "counts to update are missing")


def _numbers(array: Array, *shape: int, least: float = -np.inf) -> bool:
    if array.shape != shape or array.dtype.kind not in "iuf":
        return False
    return bool(np.isfinite(array).all() and (array >= least).all())


def _codes(array: Array, sizes: list[int], count: int, least: int = 0) -> bool:
    """Whether `array` has a row of `count` codes for each of `sizes`."""
    is_integer = array.dtype.kind == "i" and _numbers(array, len(sizes), count, least=least)
    return is_integer and bool((sizes > array.T).all())


def _sound_column(column: Column) -> bool:
    if isinstance(column, Categorical):
        if column.numeric and {type(level) for level in column.levels} != {int}:
            return False
        return UNOBSERVED <= column.missing_code <= len(set(column.levels)) == len(column.levels)
    scalars = np.array([column.centre, column.scale, column.fill or 0, *(column.extent or ())])
    levels = np.array(column.levels or [], dtype=float)
    return (
        _numbers(scalars, len(scalars))
        and column.scale >= 0
        and _numbers(levels, levels.size)
        and bool((np.diff(levels) > 0).all())
        and _numbers(column.cuts, column.cuts.size)
        and bool((np.diff(column.cuts) >= 0).all())
        and (column.own_cuts is None or _numbers(np.array(column.own_cuts), column.cuts.size))
    )


def _sound_solution(solution: records.Solution, nodes: list[Any]) -> bool:
    places, values = solution.coefficients
    return (
        solution.nodes == nodes
        and all(len(row) == _ROUND_COLUMNS for row in solution.rounds)
        and all(
            len(x.values) == (1 if x.indices is None else len(x.indices)) for x in solution.values
        )
        and all(len(size) == _COMPONENT_COLUMNS for size in solution.components.values())
        and {v for arc in solution.arcs for v in arc} <= set(nodes)
        and _codes(places[None], [len(nodes) ** 2], values.size)
        and _numbers(values, values.size)
    )


def _sound_arcs(arcs: Array, nodes: int) -> bool:
    if not _codes(arcs.T, [nodes, nodes], arcs.size // 2):
        return False
    return nx.is_directed_acyclic_graph(nx.DiGraph(list(map(tuple, arcs.tolist()))))


def _sound_rule(rule: UpdateRule, classes: int) -> bool:
    smoothing = rule.smoothing
    return (
        1 <= rule.weights.scale < np.inf
        and _numbers(rule.weights.by_class, classes, least=0)
        and (smoothing == "hierarchical" if isinstance(smoothing, str) else 0 <= smoothing < np.inf)
        and rule.missing in MISSING
        and _numbers(rule.copies, classes, least=1)
    )


def _updatable(network: Network) -> bool:
    densities = [f for f in network.factors if not isinstance(f, ProbabilityTable)]
    return network.tallies is not None and all(getattr(f, "condensed", None) for f in densities)


# Networks and their factors


def _check_network(network: Network, columns: list[Column], classes: int) -> None:
    weights, tallies = network.weights, network.tallies
    require(_numbers(network.prior, classes), "a prior does not fit the classes")
    require(
        weights is None or _numbers(weights, len(network.factors)),
        "factor weights do not fit the factors",
    )
    require(
        tallies is None or _numbers(tallies.class_totals, classes, least=0),
        "class totals do not fit the classes",
    )
    for factor in (*network.factors, *network.stand_ins, *(tallies.reserves if tallies else ())):
        require(
            _sound_factor(factor, columns, classes),
            f"the factor of column {factor.child} does not fit the columns and classes",
        )
    values = {v: np.zeros(1) for v, column in enumerate(columns) if isinstance(column, Numeric)}
    row = EncodedRows(np.zeros((len(columns), 1), np.int16), values)
    with np.errstate(all="ignore"):
        scores = network.log_scores(row, joint=True)
    is_ruled_out = np.isneginf(scores) & any(map(_is_declared, network.factors))
    require((np.isfinite(scores) | is_ruled_out).all(), "a network gives no probabilities")


def _sound_factor(factor: Factor, columns: list[Column], classes: int) -> bool:
    family, sizes = [*factor.parents, factor.child], [*(c.size for c in columns), classes]
    if len(set(family)) < len(family) or not 0 <= factor.child <= len(columns):
        return False
    if not all(0 <= u < len(columns) for u in factor.parents):
        return False
    if isinstance(factor, ProbabilityTable):
        own_parent = factor.by_class and factor.child == len(columns)
        return not own_parent and _sound_table(factor, [sizes[v] for v in family])
    categorical = factor.categorical if isinstance(factor, Continuous) else ()
    numeric = [v for v in family if v not in categorical]
    if not all(v < len(columns) and isinstance(columns[v], Numeric) for v in numeric):
        return False
    width, contexts = classes if factor.by_class else 1, [sizes[u] for u in categorical]
    if factor.condensed and not _sound_rows(factor.condensed, len(numeric), contexts, width):
        return False
    if isinstance(factor, Student):
        return _sound_student(factor, width)
    return _sound_groups(factor, contexts, width)


def _is_declared(factor: Factor) -> bool:
    """Whether a factor is a table without smoothing, which must then fill every context."""
    if not isinstance(factor, ProbabilityTable) or factor.strength or factor.hierarchical:
        return False
    filled = {tuple(cell) for cell in factor.cells[:-1, factor.counts > 0].T.tolist()}
    return len(filled) == math.prod(factor.sizes[:-1]) and bool((factor.cells >= 0).all())


def _sound_table(table: ProbabilityTable, sizes: list[int]) -> bool:
    count = table.counts.size
    return (
        list(table.sizes) == sizes
        and _codes(table.cells, sizes, count, least=UNOBSERVED)
        and bool((table.cells[-1] >= 0).all())
        and _codes(table.labels[None], [table.width], count)
        and _numbers(table.counts, count, least=0)
        and (table.squares is None or _numbers(table.squares, count, least=_LEAST_POSITIVE))
        and (0 < table.strength < np.inf or _is_declared(table))
        and 0 < (table.class_strength or 1) < np.inf
        and 0 <= table.blur <= _MOST_BLUR
        and 0 <= table.dilution <= 1
    )


def _sound_rows(rows: FamilyRows, dimension: int, contexts: list[int], width: int) -> bool:
    count = rows.weights.size
    return (
        _numbers(np.nan_to_num(rows.points, posinf=np.inf, neginf=np.inf), count, dimension)
        and _codes(rows.codes, contexts, count, least=UNOBSERVED)
        and _codes(rows.labels[None], [width], count)
        and _numbers(rows.weights, count, least=_LEAST_POSITIVE)
    )


def _sound_student(student: Student, width: int) -> bool:
    dimension, covariances = len(student.parents) + 1, student.covariances
    return (
        _numbers(student.means, width, dimension)
        and any(_numbers(covariances, count, dimension, dimension) for count in (1, width))
        and bool((np.linalg.eigvalsh(covariances) > 0).all())
    )


def _sound_groups(density: Continuous, contexts: list[int], width: int) -> bool:
    groups, dimension = density.groups, len(density.numeric) + 1
    return (
        [group.codes for group in groups[:1]] == [()]
        and all(len(group.codes) <= len(contexts) for group in groups)
        and all(0 <= k < size for g in groups for k, size in zip(g.codes, contexts, strict=False))
        and all(len(group.components) == width for group in groups)
        and all(_sound_component(c, dimension) for group in groups for c in group.components if c)
    )


def _sound_component(component: Gaussian | Kernel, dimension: int) -> bool:
    if isinstance(component, Gaussian):
        return (
            _numbers(component.mean, dimension)
            and _numbers(component.covariance, dimension, dimension)
            and _numbers(component.covariance.diagonal(), dimension, least=0)
        )
    count = component.rows.size
    return (
        count > 0
        and _numbers(component.rows, count, least=_LEAST_POSITIVE)
        and _numbers(component.spread, dimension, least=_LEAST_POSITIVE)
        and _numbers(component.centres, count, dimension)
        and _numbers(component.variances, count, dimension, least=0)
    )


# Local factors


def _check_local_factors(
    local: LocalFactors, arcs: Array, columns: list[Column], classes: int
) -> None:
    scopes = [Scope(vote.child, vote.columns) for vote in local.votes]
    scopes += local.bumps.scopes if local.bumps else []
    for child, read in scopes:
        family = {child, *arcs[arcs[:, 1] == child, 0].tolist()} & set(range(len(columns)))
        require(
            read and family.issuperset(read) and 0 <= child <= len(columns),
            f"a local factor of column {child} does not fit its family",
        )
    numeric = {v for v, column in enumerate(columns) if isinstance(column, Numeric)}
    needed = {v for scope in scopes for v in scope.columns} & numeric
    require(
        needed <= set(local.warps) <= numeric and all(map(_sound_warp, local.warps.values())),
        "the warps do not fit the numeric columns",
    )
    for vote in local.votes:
        is_sound = numeric.issuperset(vote.columns) and _sound_vote(vote, classes)
        require(is_sound, f"the vote of column {vote.child} is inconsistent")
    if local.bumps:
        require(_sound_bumps(local.bumps, numeric, classes), "the bumps are inconsistent")


def _sound_warp(warp: Warp) -> bool:
    count = warp.knots.size
    return (
        count > 0
        and _numbers(warp.knots, count)
        and _numbers(warp.images, count)
        and bool((np.diff(warp.knots) > 0).all())
    )


def _sound_vote(vote: Vote, classes: int) -> bool:
    count, dimension = len(vote.centres), len(vote.columns)
    return (
        count > 0
        and _numbers(vote.metric, dimension, dimension)
        and _numbers(vote.centres, count, dimension)
        and _numbers(vote.counts, count, classes, least=0)
        and min(vote.ranks, default=0) > 0
        and _numbers(vote.weights, len(vote.ranks))
    )


def _sound_bumps(bumps: Bumps, numeric: set[int], classes: int) -> bool:
    count = len(bumps.heights)

    def fit_the_heights(v: int, values: Array) -> bool:
        members = values.shape[:1] if values.ndim == 2 and v not in numeric else ()
        return values.size > 0 and _numbers(
            np.where(np.isnan(values), 0.0, values), *members, count
        )

    return (
        count > 0
        and 0 < bumps.sharpness < np.inf
        and all(v in bumps.centres for scope in bumps.scopes for v in scope.columns)
        and all(fit_the_heights(v, values) for v, values in bumps.centres.items())
        and _numbers(bumps.heights, count, classes)
        and _numbers(bumps.offsets, len(bumps.scopes), classes)
    )
