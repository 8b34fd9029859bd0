"""Between the objects that predict and the model file's records: each part there, and back."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from inspect import signature
from typing import Any, TypeVar

import networkx as nx
import numpy as np

from bcopt.aliases import Name
from bcopt.data.columns import Categorical, Column, Numeric
from bcopt.data.encoding import WeightRule
from bcopt.estimators.bayes_net import BayesNet
from bcopt.estimators.classifier import BayesNetClassifier
from bcopt.io import consistency, json_values, records
from bcopt.io.consistency import require
from bcopt.network.densities import Continuous, FamilyRows, Gaussian, Group, Kernel
from bcopt.network.factor import Factor
from bcopt.network.fitted import FittedNetwork
from bcopt.network.local_factors import (
    LocalFactors,
    NearestNeighbours,
    RadialBasisFunctions,
    Scope,
    Warp,
)
from bcopt.network.network import Fit, Network, Tallies, UpdateRule
from bcopt.network.student import Student
from bcopt.network.tables import ProbabilityTable
from bcopt.solver.solution import Solution

T = TypeVar("T")
_signature = cache(signature)
# The field in which a Solution keeps the plain data of each of its tables, by the file's key.
_SOLUTION_TABLES = {
    "progress": "_progress",
    "rounds": "_rounds",
    "components": "_components",
    "coefficients": "_gains",
    "statistics": "_statistics",
    "cuts": "_cuts",
    "timings": "_timings",
}


def _copy(source: Any, cls: Callable[..., T], /, **others: Any) -> T:
    """Make a `cls`. Each argument that is not among `others` is the like-named part of `source`.

    None is left to its default, so a field that is renamed on one side only is an error.
    """
    alike = (getattr(cls, "model_fields", None) or _signature(cls).parameters).keys() - {
        "kind",
        *others,
    }
    return cls(**{name: getattr(source, name) for name in alike}, **others)


def fit_record(model: BayesNet | BayesNetClassifier | FittedNetwork) -> records.Fit:
    """A network by itself has no solves, and its arcs have no strengths."""
    if isinstance(model, FittedNetwork):
        alone = replace(model._network, class_weights=np.ones(len(model._fit.classes)))
        fit = replace(model._fit, networks=[alone], update_rule=None)
        strengths, solutions, chosen = [], [], 0
    else:
        (fit,), strengths = model._fits, model.graph_.edges(data="strength")
        solutions, chosen = model.solutions_, model.solutions_.index(model.solution_)
    return _copy(
        fit,
        records.Fit,
        named_columns=fit.named,
        columns=[_column_record(column) for column in fit.columns],
        arcs=[records.Arc(parent=u, child=v, strength=x) for u, v, x in strengths],
        selected_features=getattr(model, "selected_features_", []),
        feature_importances=fit.importances(),
        networks=[_network_record(network) for network in fit.networks],
        updating=_updating_record(fit.update_rule) if fit.update_rule else None,
        chosen_solution=chosen,
        solutions=[solution_record(solution) for solution in solutions],
    )


def restored_fit(record: records.Fit) -> Fit:
    """Return the fit of a file, or raise ValueError if that is inconsistent."""
    consistency.check_shapes(record)
    fit = Fit(
        columns=[_column(column) for column in record.columns],
        named=record.named_columns,
        target=record.target,
        classes=record.classes,
        networks=[_network(network, record.classes.size) for network in record.networks],
        pooling=record.pooling,
        density=record.density,
        blank_is_unobserved=record.blank_is_unobserved,
        update_rule=_update_rule(record.updating) if record.updating else None,
        shares=record.feature_importances,
    )
    consistency.check_predictions(fit)
    return fit


def restore(model: BayesNet | BayesNetClassifier, record: records.Fit) -> None:
    """Give an estimator the fit of a file, and its solves."""
    fit, is_classifier = restored_fit(record), isinstance(model, BayesNetClassifier)
    require(is_classifier == (fit.target is not None), "the class does not fit the estimator")
    require(0 <= record.chosen_solution < len(record.solutions), "the chosen solution is missing")
    model._set_fits([fit])
    model.solutions_ = [restored_solution(solution, record.target) for solution in record.solutions]
    model.solution_ = model.solutions_[record.chosen_solution]
    if is_classifier:
        model.selected_features_ = record.selected_features
    model.graph_ = nx.DiGraph(target=record.target)
    model.graph_.add_nodes_from(fit.nodes.names)
    model.graph_.add_edges_from((a.parent, a.child, {"strength": a.strength}) for a in record.arcs)


def _column_record(column: Column) -> records.Categorical | records.Numeric:
    if isinstance(column, Categorical):
        return _copy(column, records.Categorical, gap_code=column.missing_code)
    return _copy(column, records.Numeric, gap_value=column.fill)


def _column(r: records.Categorical | records.Numeric) -> Column:
    if isinstance(r, records.Categorical):
        return Categorical(r.name, r.levels, r.gap_code, numeric=r.numeric)
    return _copy(r, Numeric, fill=r.gap_value, huge_cell=None)


def _updating_record(rule: UpdateRule) -> records.Updating:
    weights = {"weight_scale": rule.weights.scale, "class_weights": rule.weights.by_class}
    return _copy(rule, records.Updating, **weights, separate_strengths=rule.tunes_separately)


def _update_rule(r: records.Updating) -> UpdateRule:
    weights = WeightRule(r.weight_scale, r.class_weights)
    return UpdateRule(weights, r.smoothing, r.missing, r.copies, r.separate_strengths)


def _network_record(network: Network) -> records.Network:
    tallies = None
    if network.tallies:
        reserves = [_table_record(table) for table in network.tallies.reserves]
        tallies = _copy(network.tallies, records.Tallies, reserves=reserves)
    return records.Network(
        class_weights=network.class_weights,
        arcs=network.arcs,
        log_prior=network.prior,
        factors=[_factor_record(factor) for factor in network.factors],
        factor_weights=network.weights,
        stand_ins=[_table_record(table) for table in network.binned_tables],
        tallies=tallies,
        local_factors=_local_record(network.local) if network.local else None,
    )


def _network(r: records.Network, classes: int) -> Network:
    factors = [_factor(factor, classes) for factor in r.factors]
    binned, tallies = [_table(table, classes) for table in r.stand_ins], None
    if r.tallies:
        tallies = Tallies(r.tallies.class_totals, [_table(t, classes) for t in r.tallies.reserves])
    local = _local(r.local_factors) if r.local_factors else None
    return Network(
        r.arcs, r.class_weights, r.log_prior, factors, r.factor_weights, binned, tallies, local
    )


def _factor_record(factor: Factor) -> records.Factor:
    if isinstance(factor, ProbabilityTable):
        return _table_record(factor)
    assert isinstance(factor, Student | Continuous)
    condensed = _condensed_record(factor.condensed) if factor.condensed else None
    if isinstance(factor, Student):
        return _copy(factor, records.Student, condensed=condensed)
    groups = [
        records.Group(codes=group.codes, components=list(map(_component_record, group.components)))
        for group in factor.groups
    ]
    parents = {"numeric_parents": factor.numeric, "categorical_parents": factor.categorical}
    return _copy(factor, records.Density, **parents, groups=groups, condensed=condensed)


def _factor(r: records.Factor, classes: int) -> Factor:
    if isinstance(r, records.Table):
        return _table(r, classes)
    condensed = _condensed(r.condensed) if r.condensed else None
    if isinstance(r, records.Student):
        return _copy(r, Student, condensed=condensed)
    groups = [Group(group.codes, list(map(_component, group.components))) for group in r.groups]
    parents = r.numeric_parents, r.categorical_parents
    return Continuous(r.child, *parents, groups, r.by_class, condensed)


def _table_record(table: ProbabilityTable) -> records.Table:
    return _copy(
        table,
        records.Table,
        cell_classes=table.labels,
        smoothing=table.strength,
        dilution=table.shrinkage,
        cuts=list(table.cuts.items()),
    )


def _table(r: records.Table, classes: int) -> ProbabilityTable:
    width = classes if r.by_class else 1
    return _copy(
        r,
        ProbabilityTable,
        width=width,
        labels=r.cell_classes,
        strength=r.smoothing,
        shrinkage=r.dilution,
        cuts=dict(r.cuts),
    )


def _component_record(c: Gaussian | Kernel | None) -> records.Gaussian | records.Kernel | None:
    if isinstance(c, Kernel):
        return _copy(c, records.Kernel, counts=c.rows)
    return _copy(c, records.Gaussian) if c else None


def _component(r: records.Gaussian | records.Kernel | None) -> Gaussian | Kernel | None:
    if isinstance(r, records.Kernel):
        return _copy(r, Kernel, rows=r.counts)
    if r and r.variance is None:  # before version 4, a regression had a ridge and a floor
        parents = np.arange(len(r.mean)) < len(r.mean) - 1
        covariance = r.covariance + np.diag(1e-12 * parents)
        slopes = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
        return Gaussian(
            r.mean, covariance, max(covariance[-1, -1] - covariance[-1, :-1] @ slopes, 1e-6)
        )
    return _copy(r, Gaussian) if r else None


def _condensed_record(rows: FamilyRows) -> records.Condensed:
    rows = rows.without_training_rows()
    return _copy(rows, records.Condensed, classes=rows.labels)


def _condensed(r: records.Condensed) -> FamilyRows:
    return FamilyRows(r.points, r.codes, r.classes, r.weights, np.full(r.weights.size, np.nan))


def _local_record(local: LocalFactors) -> records.LocalFactors:
    rbfs = None
    if local.rbfs:
        families = [(scope.child, scope.columns) for scope in local.rbfs.scopes]
        centres = list(local.rbfs.centres.items())
        rbfs = _copy(local.rbfs, records.Bumps, families=families, centres=centres)
    warps = [_copy(warp, records.Warp, column=v) for v, warp in local.warps.items()]
    knns = [_copy(knn, records.Vote) for knn in local.knns]
    return records.LocalFactors(warps=warps, votes=knns, bumps=rbfs)


def _local(r: records.LocalFactors) -> LocalFactors:
    rbfs = None
    if r.bumps:
        scopes = [Scope(child, columns) for child, columns in r.bumps.families]
        rbfs = _copy(r.bumps, RadialBasisFunctions, scopes=scopes, centres=dict(r.bumps.centres))
    warps = {warp.column: _copy(warp, Warp) for warp in r.warps}
    return LocalFactors(warps, [_copy(knn, NearestNeighbours) for knn in r.votes], rbfs)


def solution_record(solution: Solution) -> records.Solution:
    values = [
        _variable_record(component, name, value)
        for component, variables in solution._values.items()
        for name, value in variables.items()
    ]
    tables = {key: getattr(solution, name) for key, name in _SOLUTION_TABLES.items()}
    return _copy(solution, records.Solution, **tables, values=values)


def restored_solution(r: records.Solution, target: Name) -> Solution:
    variables: dict[str, dict[str, Any]] = {}
    for each in r.values:
        by_index = dict(zip(each.indices or [], each.values, strict=False))
        value = each.values[0] if each.indices is None else by_index
        variables.setdefault(each.component, {})[each.name] = value
    tables = {name: getattr(r, key) for key, name in _SOLUTION_TABLES.items()}
    return _copy(r, Solution, **tables, _target=target, _values=variables)


def _variable_record(component: str, name: str, value: Any) -> records.Variable:
    indices, values = None, [value]
    if isinstance(value, dict):
        # An index of a type that the format lacks is kept as its text.
        indices, values = json_values.decode(json_values.encode([*value], str)), [*value.values()]
    return records.Variable(component=component, name=name, indices=indices, values=values)
