"""Between the objects that predict and the model file's records, with checks that they agree.

Every field is named on both sides, so that renaming one at run time cannot change the format.
"""

from typing import Any

import networkx as nx
import numpy as np

from bcopt.aliases import Array, Name
from bcopt.data.columns import GAP, Categorical, Column, Numeric
from bcopt.data.dataset import DENSITIES
from bcopt.data.encoding import MISSING, WeightRule
from bcopt.data.table import EncodedRows
from bcopt.estimators.base import adopt, learned_of
from bcopt.estimators.classifier import BayesNetClassifier
from bcopt.io import strict_json
from bcopt.io.records import (
    ArcV1,
    BumpsV2,
    CategoricalV1,
    CondensedV2,
    DensityV2,
    FactorV2,
    FitV2,
    GaussianV1,
    GroupV1,
    KernelV1,
    LocalFactorsV2,
    NetworkV2,
    NumericV2,
    SolutionV2,
    StudentV2,
    TableV2,
    TalliesV2,
    UpdatingV2,
    VariableV2,
    VoteV2,
    WarpV2,
)
from bcopt.network.densities import (
    Continuous,
    FamilyRows,
    Gaussian,
    Group,
    GroupDensity,
    Kernel,
    Student,
)
from bcopt.network.local_factors import Bumps, LocalFactors, Scope, Vote, Warp
from bcopt.network.network import POOLINGS, Factor, Learned, Network, Pooled, Tallies, UpdateRule
from bcopt.network.tables import ProbabilityTable
from bcopt.solver.solution import Solution

_ROUND_COLUMNS, _COMPONENT_COLUMNS = 6, 3  # of those tables of a solution
_MOST_BLUR = 0.5  # each of two neighbours can get at most half of a bin's probability
_LEAST_POSITIVE = float(np.finfo(float).tiny)


def fit_record(model: BayesNetClassifier) -> FitV2:
    (learned,) = learned_of(model)
    return FitV2(
        target=learned.target,
        classes=learned.classes,
        named_columns=learned.named,
        columns=[_column_record(column) for column in learned.columns],
        arcs=[
            ArcV1(parent=u, child=v, strength=x) for u, v, x in model.graph_.edges(data="strength")
        ],
        selected_features=model.selected_features_,
        feature_importances=learned.importances(),
        density=learned.density,
        pooling=learned.pooling,
        blank_is_unobserved=learned.blank_is_unobserved,
        networks=[_network_record(pooled) for pooled in learned.networks],
        updating=_updating_record(learned.update_rule) if learned.update_rule else None,
        chosen_solution=model.solutions_.index(model.solution_),
        solutions=[solution_record(solution) for solution in model.solutions_],
    )


def restore(model: BayesNetClassifier, fit: FitV2) -> None:
    """Give `model` the fit of a file, or raise ValueError if that is inconsistent."""
    learned = Learned(
        columns=[_column(column) for column in fit.columns],
        named=fit.named_columns,
        target=fit.target,
        classes=fit.classes,
        networks=[_network(network, fit.classes.size) for network in fit.networks],
        pooling=fit.pooling,
        density=fit.density,
        blank_is_unobserved=fit.blank_is_unobserved,
        update_rule=_update_rule(fit.updating) if fit.updating else None,
        shares=fit.feature_importances,
    )
    check(fit, learned)
    adopt(model, [learned])
    model.solutions_ = [restored_solution(solution, fit.target) for solution in fit.solutions]
    model.solution_ = model.solutions_[fit.chosen_solution]
    model.selected_features_ = fit.selected_features
    model.graph_ = nx.DiGraph(target=fit.target)
    model.graph_.add_nodes_from([*learned.names, fit.target])
    model.graph_.add_edges_from((a.parent, a.child, {"strength": a.strength}) for a in fit.arcs)


def _column_record(column: Column) -> CategoricalV1 | NumericV2:
    if isinstance(column, Categorical):
        return CategoricalV1(name=column.name, levels=column.levels, gap_code=column.gap)
    return NumericV2(
        name=column.name,
        centre=column.centre,
        scale=column.scale,
        cuts=column.cuts,
        gap_value=column.fill,
        extent=column.extent,
        own_cuts=column.own_cuts,
        levels=column.levels,
        integer=column.integer,
    )


def _column(r: CategoricalV1 | NumericV2) -> Column:
    if isinstance(r, CategoricalV1):
        return Categorical(r.name, r.levels, r.gap_code)
    return Numeric(
        r.name, r.centre, r.scale, r.cuts, r.gap_value, r.extent, r.own_cuts, r.levels, r.integer
    )


def _updating_record(rule: UpdateRule) -> UpdatingV2:
    return UpdatingV2(
        weight_scale=rule.weights.scale,
        class_weights=rule.weights.by_class,
        smoothing=rule.smoothing,
        missing=rule.missing,
        copies=rule.copies,
        separate_strengths=rule.tunes_separately,
    )


def _update_rule(r: UpdatingV2) -> UpdateRule:
    weights = WeightRule(r.weight_scale, r.class_weights)
    return UpdateRule(weights, r.smoothing, r.missing, r.copies, r.separate_strengths)


def _network_record(pooled: Pooled) -> NetworkV2:
    network, tallies = pooled.network, None
    if network.tallies:
        reserves = [_table_record(table) for table in network.tallies.reserves]
        tallies = TalliesV2(class_totals=network.tallies.class_totals, reserves=reserves)
    return NetworkV2(
        class_weights=pooled.class_weights,
        arcs=pooled.arcs,
        log_prior=network.prior,
        factors=[_factor_record(factor) for factor in network.factors],
        factor_weights=network.weights,
        stand_ins=[_table_record(table) for table in network.stand_ins],
        tallies=tallies,
        local_factors=local_record(network.local) if network.local else None,
    )


def _network(r: NetworkV2, classes: int) -> Pooled:
    factors = [_factor(factor, classes) for factor in r.factors]
    stand_ins, tallies = [_table(table, classes) for table in r.stand_ins], None
    if r.tallies:
        tallies = Tallies(r.tallies.class_totals, [_table(t, classes) for t in r.tallies.reserves])
    local = restored_local(r.local_factors) if r.local_factors else None
    network = Network(r.log_prior, factors, r.factor_weights, stand_ins, tallies, local)
    return Pooled(network, r.class_weights, r.arcs)


def _factor_record(factor: Factor) -> FactorV2:
    match factor:
        case ProbabilityTable():
            return _table_record(factor)
        case Student():
            return StudentV2(
                child=factor.child,
                parents=factor.parents,
                means=factor.means,
                covariances=factor.covariances,
                by_class=factor.by_class,
                condensed=_condensed_record(factor.condensed),
            )
        case Continuous():
            return DensityV2(
                child=factor.child,
                numeric_parents=factor.numeric,
                categorical_parents=factor.categorical,
                groups=[
                    GroupV1(codes=g.codes, components=list(map(_component_record, g.components)))
                    for g in factor.groups
                ],
                by_class=factor.by_class,
                condensed=_condensed_record(factor.condensed),
            )


def _factor(r: FactorV2, classes: int) -> Factor:
    match r:
        case TableV2():
            return _table(r, classes)
        case StudentV2():
            rows = _condensed(r.condensed)
            return Student(r.child, r.parents, r.means, r.covariances, r.by_class, rows)
        case DensityV2():
            groups = [Group(g.codes, list(map(_component, g.components))) for g in r.groups]
            parents = r.numeric_parents, r.categorical_parents
            return Continuous(r.child, *parents, groups, r.by_class, _condensed(r.condensed))


def _table_record(table: ProbabilityTable) -> TableV2:
    return TableV2(
        child=table.child,
        parents=table.parents,
        by_class=table.by_class,
        sizes=table.sizes,
        cells=table.cells,
        cell_classes=table.labels,
        counts=table.counts,
        hierarchical=table.hierarchical,
        smoothing=table.strength,
        class_strength=table.class_strength,
        blur=table.blur,
        dilution=table.dilution,
        fades=table.fades,
        squares=table.squares,
    )


def _table(r: TableV2, classes: int) -> ProbabilityTable:
    return ProbabilityTable(
        child=r.child,
        parents=r.parents,
        by_class=r.by_class,
        sizes=r.sizes,
        width=classes if r.by_class else 1,
        cells=r.cells,
        labels=r.cell_classes,
        counts=r.counts,
        hierarchical=r.hierarchical,
        strength=r.smoothing,
        class_strength=r.class_strength,
        blur=r.blur,
        dilution=r.dilution,
        fades=r.fades,
        squares=r.squares,
    )


def _component_record(c: GroupDensity | None) -> GaussianV1 | KernelV1 | None:
    if isinstance(c, Kernel):
        return KernelV1(
            flexible=c.flexible,
            spread=c.spread,
            centres=c.centres,
            variances=c.variances,
            counts=c.rows,
        )
    return GaussianV1(mean=c.mean, covariance=c.covariance) if c else None


def _component(r: GaussianV1 | KernelV1 | None) -> GroupDensity | None:
    if isinstance(r, KernelV1):
        return Kernel(r.flexible, r.spread, r.centres, r.variances, r.counts)
    return Gaussian(r.mean, r.covariance) if r else None


def _condensed_record(rows: FamilyRows | None) -> CondensedV2 | None:
    if rows is None:
        return None
    rows = rows.without_training_rows()
    return CondensedV2(
        points=rows.points, codes=rows.codes, classes=rows.labels, weights=rows.weights
    )


def _condensed(r: CondensedV2 | None) -> FamilyRows | None:
    if r is None:
        return None
    return FamilyRows(r.points, r.codes, r.classes, r.weights, np.full(r.weights.size, np.nan))


def local_record(local: LocalFactors) -> LocalFactorsV2:
    return LocalFactorsV2(
        warps=[WarpV2(column=v, knots=w.knots, images=w.images) for v, w in local.warps.items()],
        votes=[_vote_record(vote) for vote in local.votes],
        bumps=_bumps_record(local.bumps) if local.bumps else None,
    )


def restored_local(r: LocalFactorsV2) -> LocalFactors:
    return LocalFactors(
        {warp.column: Warp(warp.knots, warp.images) for warp in r.warps},
        [
            Vote(v.child, v.columns, v.metric, v.centres, v.counts, v.ranks, v.weights)
            for v in r.votes
        ],
        _bumps(r.bumps) if r.bumps else None,
    )


def _vote_record(vote: Vote) -> VoteV2:
    return VoteV2(
        child=vote.child,
        columns=vote.columns,
        metric=vote.metric,
        centres=vote.centres,
        counts=vote.counts,
        ranks=vote.ranks,
        weights=vote.weights,
    )


def _bumps_record(bumps: Bumps) -> BumpsV2:
    return BumpsV2(
        families=[(scope.child, scope.columns) for scope in bumps.scopes],
        sharpness=bumps.sharpness,
        centres=list(bumps.centres.items()),
        heights=bumps.heights,
        offsets=bumps.offsets,
    )


def _bumps(r: BumpsV2) -> Bumps:
    scopes = [Scope(child, columns) for child, columns in r.families]
    return Bumps(scopes, r.sharpness, dict(r.centres), r.heights, r.offsets)


def local_fault(
    local: LocalFactors, arcs: Array, columns: list[Column], classes: int
) -> str | None:
    """Name the first thing in which local factors do not fit their network, or return None."""
    scopes = [Scope(vote.child, vote.columns) for vote in local.votes]
    scopes += local.bumps.scopes if local.bumps else []
    for child, read in scopes:
        family = {child, *arcs[arcs[:, 1] == child, 0].tolist()} & set(range(len(columns)))
        if not read or not family.issuperset(read) or not 0 <= child <= len(columns):
            return f"a local factor of column {child} does not fit its family"
    numeric = {v for v, column in enumerate(columns) if isinstance(column, Numeric)}
    needed = {v for scope in scopes for v in scope.columns} & numeric
    if not (needed <= set(local.warps) <= numeric and all(map(_sound_warp, local.warps.values()))):
        return "the warps do not fit the numeric columns"
    for vote in local.votes:
        if not (numeric.issuperset(vote.columns) and _sound_vote(vote, classes)):
            return f"the vote of column {vote.child} is inconsistent"
    if local.bumps and not _sound_bumps(local.bumps, numeric, classes):
        return "the bumps are inconsistent"
    return None


def _finite(array: Array, *shape: int) -> bool:
    return array.shape == shape and array.dtype.kind == "f" and bool(np.isfinite(array).all())


def _sound_warp(warp: Warp) -> bool:
    count = warp.knots.size
    return (
        count > 0
        and _finite(warp.knots, count)
        and _finite(warp.images, count)
        and bool((np.diff(warp.knots) > 0).all())
    )


def _sound_vote(vote: Vote, classes: int) -> bool:
    count, dimension = len(vote.centres), len(vote.columns)
    return (
        count > 0
        and _finite(vote.metric, dimension, dimension)
        and _finite(vote.centres, count, dimension)
        and _finite(vote.counts, count, classes)
        and bool((vote.counts >= 0).all())
        and min(vote.ranks, default=0) > 0
        and _finite(vote.weights, len(vote.ranks))
    )


def _sound_bumps(bumps: Bumps, numeric: set[int], classes: int) -> bool:
    count = len(bumps.heights)

    def fit_the_heights(v: int, values: Array) -> bool:
        members = values.shape[:1] if values.ndim == 2 and v not in numeric else ()
        return values.size > 0 and _finite(np.where(np.isnan(values), 0.0, values), *members, count)

    return (
        count > 0
        and 0 < bumps.sharpness < np.inf
        and all(v in bumps.centres for scope in bumps.scopes for v in scope.columns)
        and all(fit_the_heights(v, values) for v, values in bumps.centres.items())
        and _finite(bumps.heights, count, classes)
        and _finite(bumps.offsets, len(bumps.scopes), classes)
    )


def solution_record(solution: Solution) -> SolutionV2:
    return SolutionV2(
        label=solution.label,
        status=solution.status,
        caveats=solution.caveats,
        objective=solution.objective,
        bound=solution.bound,
        then=solution.then,
        nodes=solution.nodes,
        arcs=solution.arcs,
        acyclicity=solution.acyclicity,
        solver=solution.solver,
        seconds=solution.seconds,
        log=solution.log,
        progress=solution._progress,
        rounds=solution._rounds,
        components=solution._components,
        coefficients=solution._gains,
        statistics=solution._statistics,
        cuts=solution._cuts,
        timings=solution._timings,
        values=[
            _variable_record(component, name, value)
            for component, variables in solution._values.items()
            for name, value in variables.items()
        ],
        validation=solution.validation,
    )


def restored_solution(r: SolutionV2, target: Name) -> Solution:
    variables: dict[str, dict[str, Any]] = {}
    for each in r.values:
        by_index = dict(zip(each.indices or [], each.values, strict=False))
        value = each.values[0] if each.indices is None else by_index
        variables.setdefault(each.component, {})[each.name] = value
    return Solution(
        r.label,
        r.status,
        r.caveats,
        r.objective,
        r.bound,
        r.then,
        r.nodes,
        r.arcs,
        r.acyclicity,
        r.solver,
        r.seconds,
        r.log,
        r.progress,
        r.rounds,
        r.components,
        r.coefficients,
        target,
        r.statistics,
        r.cuts,
        r.timings,
        variables,
        r.validation,
    )


def _variable_record(component: str, name: str, value: Any) -> VariableV2:
    if not isinstance(value, dict):
        return VariableV2(component=component, name=name, indices=None, values=[value])
    # An index of a type that the format lacks is kept as its text.
    indices = strict_json.decode(strict_json.encode(list(value), str))
    return VariableV2(component=component, name=name, indices=indices, values=[*value.values()])


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def check(fit: FitV2, learned: Learned) -> None:
    """Raise ValueError, naming the first fault."""
    nodes, classes = [*learned.names, fit.target], fit.classes.size
    require(len(set(nodes)) == len(nodes) > 1, "columns are missing or share a name")
    require(fit.classes.ndim == 1 and len(set(fit.classes)) == classes > 0, "classes must differ")
    require(_numbers(fit.feature_importances, len(fit.columns)), "importances do not fit columns")
    mentioned = {*fit.selected_features, *(v for a in fit.arcs for v in (a.parent, a.child))}
    require(mentioned <= set(nodes), "an arc or a selected feature is no column")
    require(0 <= fit.chosen_solution < len(fit.solutions), "the chosen solution is missing")
    require(fit.networks, "it has no network")
    require(fit.density in DENSITIES, "the density is unknown")
    require(fit.pooling in POOLINGS, "the pooling is unknown")
    for column in learned.columns:
        require(_sound_column(column), f"column {column.name!r} is inconsistent")
    for solution in fit.solutions:
        require(_sound_solution(solution, nodes), f"solution {solution.label!r} is inconsistent")
    for network, class_weights, arcs in learned.networks:
        require(_numbers(class_weights, classes, least=0), "class weights do not fit the classes")
        require(_sound_arcs(arcs, len(nodes)), "a network's arcs are no acyclic graph")
        if network.local and (fault := local_fault(network.local, arcs, learned.columns, classes)):
            raise ValueError(fault)
        _check_network(network, learned.columns, classes)
    total = sum(pooled.class_weights for pooled in learned.networks)
    require(np.all(total), "a class has no weight in any network")
    if learned.update_rule:
        require(_sound_rule(learned.update_rule, classes), "the rule for updating is inconsistent")
        require(
            all(_updatable(p.network) for p in learned.networks), "counts to update are missing"
        )


def _numbers(array: Array, *shape: int, least: float = -np.inf) -> bool:
    if array.shape != shape or array.dtype.kind not in "iuf":
        return False
    return bool(np.isfinite(array).all() and (array >= least).all())


def _codes(array: Array, sizes: list[int], count: int, least: int = 0) -> bool:
    """Whether `array` has a row of `count` codes for each of `sizes`."""
    is_whole = array.dtype.kind == "i" and _numbers(array, len(sizes), count, least=least)
    return is_whole and bool((sizes > array.T).all())


def _sound_column(column: Column) -> bool:
    if isinstance(column, Categorical):
        return GAP <= column.gap <= len(set(column.levels)) == len(column.levels)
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


def _sound_solution(solution: SolutionV2, nodes: list[Any]) -> bool:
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
    require(np.isfinite(scores).all(), "a network gives no probabilities")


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


def _sound_table(table: ProbabilityTable, sizes: list[int]) -> bool:
    count = table.counts.size
    return (
        list(table.sizes) == sizes
        and _codes(table.cells, sizes, count, least=GAP)
        and bool((table.cells[-1] >= 0).all())
        and _codes(table.labels[None], [table.width], count)
        and _numbers(table.counts, count, least=0)
        and (table.squares is None or _numbers(table.squares, count, least=_LEAST_POSITIVE))
        and 0 < table.strength < np.inf
        and 0 < (table.class_strength or 1) < np.inf
        and 0 <= table.blur <= _MOST_BLUR
        and 0 <= table.dilution <= 1
    )


def _sound_rows(rows: FamilyRows, dimension: int, contexts: list[int], width: int) -> bool:
    count = rows.weights.size
    return (
        _numbers(np.nan_to_num(rows.points, posinf=np.inf, neginf=np.inf), count, dimension)
        and _codes(rows.codes, contexts, count, least=GAP)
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
