"""Between the objects that predict and the records of the current version.

Every field is named on both sides, so that renaming one at run time cannot change the format.
"""

import networkx as nx
import numpy as np

from bcopt.classifier import BayesNetClassifier
from bcopt.data.columns import Categorical, Column, Numeric
from bcopt.data.weighting import WeightRule
from bcopt.distributions.continuous import Continuous, Group, GroupDensity
from bcopt.distributions.family_rows import FamilyRows
from bcopt.distributions.gaussian import Gaussian
from bcopt.distributions.kernel import Kernel
from bcopt.distributions.student import Student
from bcopt.distributions.table import ProbabilityTable
from bcopt.modelfile.consistency import check
from bcopt.modelfile.local_factors import local_record, restored_local
from bcopt.modelfile.solutions import restored_solution, solution_record
from bcopt.modelfile.version1 import ArcV1, CategoricalV1, GaussianV1, GroupV1, KernelV1
from bcopt.modelfile.version2 import (
    CondensedV2,
    DensityV2,
    FactorV2,
    FitV2,
    NetworkV2,
    NumericV2,
    StudentV2,
    TableV2,
    TalliesV2,
    UpdatingV2,
)
from bcopt.network.factored import Network, Tallies
from bcopt.network.factors import Factor
from bcopt.network.learned import Learned, Pooled, UpdateRule
from bcopt.predictor import adopt, learned_of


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
