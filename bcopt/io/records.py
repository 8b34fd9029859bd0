"""The records of the model file: the format itself, apart from the objects that predict.

A record's `kind` and its fields' names are the keys in a file, and docs/files.md says what each
holds. Released keys never change. A new key needs a default under which an earlier file predicts as
it did. A new kind of factor needs a record in `Factor`, a case in each direction in `conversion`,
and a check in `consistency`.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias, dataclass_transform

import numpy as np

from bcopt.aliases import Array, Name


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class Record:
    """Each subclass is a dataclass, which stands in a file under its `kind`."""

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind = kind
        dataclass(cls, kw_only=True)


# Columns and factors


class Categorical(Record, kind="categorical"):
    name: Name
    levels: list[Any]
    gap_code: int
    numeric: bool = False  # since version 3


class Numeric(Record, kind="numeric"):
    name: Name
    centre: float
    scale: float
    cuts: Array
    gap_value: float | None
    extent: tuple[float, float] | None = None  # since version 2
    own_cuts: list[float] | None = None  # since version 2
    levels: list[float] | None = None  # since version 3
    integer: bool = False  # since version 3


class Table(Record, kind="table"):
    child: int
    parents: tuple[int, ...]
    by_class: bool
    sizes: tuple[int, ...]
    cells: Array
    cell_classes: Array
    counts: Array  # one for each cell
    hierarchical: bool
    smoothing: float
    class_strength: float | None
    blur: float
    dilution: float
    fades: bool = False  # since version 3
    squares: Array | None = None  # since version 3


class Condensed(Record, kind="condensed"):
    points: Array
    codes: Array
    classes: Array
    weights: Array


class Student(Record, kind="student"):
    child: int
    parents: tuple[int, ...]
    means: Array
    covariances: Array
    by_class: bool = True  # since version 2
    condensed: Condensed | None = None  # since version 2


class Gaussian(Record, kind="gaussian"):
    mean: Array
    covariance: Array


class Kernel(Record, kind="kernel"):
    flexible: bool
    spread: Array
    centres: Array
    variances: Array
    counts: Array


class Group(Record, kind="group"):
    codes: tuple[int, ...]
    components: list[Gaussian | Kernel | None]


class Density(Record, kind="density"):
    child: int
    numeric_parents: tuple[int, ...]
    categorical_parents: tuple[int, ...]
    groups: list[Group]
    by_class: bool = True  # since version 2
    condensed: Condensed | None = None  # since version 2


Factor: TypeAlias = Table | Density | Student


# Local factors


class Warp(Record, kind="warp"):
    column: int
    knots: Array
    images: Array


class Vote(Record, kind="vote"):
    child: int
    columns: tuple[int, ...]
    metric: Array
    centres: Array
    counts: Array
    ranks: tuple[int, ...]
    weights: Array


class Bumps(Record, kind="bumps"):
    families: list[tuple[int, tuple[int, ...]]]  # a child, and the columns that are read
    sharpness: float
    centres: list[tuple[int, Array]]  # a column, and its value or codes at each centre
    heights: Array
    offsets: Array


class LocalFactors(Record, kind="local factors"):
    warps: list[Warp]
    votes: list[Vote]
    bumps: Bumps | None


# Networks, solves and the whole fit


class Tallies(Record, kind="tallies"):
    class_totals: Array
    reserves: list[Table]


class Network(Record, kind="network"):
    class_weights: Array
    arcs: Array
    log_prior: Array
    factors: list[Factor]
    factor_weights: Array | None
    stand_ins: list[Table]
    tallies: Tallies | None
    local_factors: LocalFactors | None = None


class Updating(Record, kind="updating"):
    weight_scale: float
    class_weights: Array
    smoothing: str | float
    missing: str
    copies: Array
    separate_strengths: bool


class Arc(Record, kind="arc"):
    parent: Name
    child: Name
    strength: float


class Variable(Record, kind="variable"):
    component: str
    name: str
    indices: list[Name] | None  # None for a variable that has no index
    values: list[float]


class Solution(Record, kind="solution"):
    label: str
    status: str
    caveats: tuple[str, ...]
    objective: float
    bound: float
    then: float | None
    nodes: list[Name]
    arcs: list[tuple[Name, Name]]
    acyclicity: str
    solver: str
    seconds: float
    log: str
    progress: list[tuple[float, float, float]]
    rounds: list[tuple[Any, ...]]
    components: dict[str, list[int]]
    coefficients: tuple[Array, Array]
    validation: float | None = None
    # Since version 2.
    statistics: dict[str, float] = field(default_factory=dict)
    cuts: dict[str, int] = field(default_factory=dict)
    timings: dict[str, float] = field(default_factory=dict)
    values: list[Variable] = field(default_factory=list)


class Fit(Record, kind="fit"):
    target: Name  # None if there is no class, since version 3
    classes: Array
    named_columns: bool
    columns: list[Categorical | Numeric]
    arcs: list[Arc]
    selected_features: list[Name]
    feature_importances: Array
    density: str
    pooling: str
    blank_is_unobserved: bool
    networks: list[Network]
    updating: Updating | None
    chosen_solution: int
    solutions: list[Solution]


# Version 1: the records that had another shape, and their migration


class TableV1(Record, kind="table"):
    child: int
    parents: tuple[int, ...]
    by_class: bool
    sizes: tuple[int, ...]
    cells: Array
    counts: Array  # cells by classes
    hierarchical: bool
    smoothing: float
    class_strength: float | None = None
    blur: float = 0.0


class NetworkV1(Record, kind="network"):
    log_prior: Array
    factors: list[TableV1 | Density | Student]
    factor_weights: Array | None = None


class PooledV1(Record, kind="pooled"):
    class_weights: Array
    network: NetworkV1


class FitV1(Record, kind="fit"):
    target: Name
    classes: Array
    named_columns: bool
    columns: list[Categorical | Numeric]
    arcs: list[Arc]
    selected_features: list[Name]
    feature_importances: Array
    networks: list[PooledV1]
    chosen_solution: int
    solutions: list[Solution]


def migrated(fit: FitV1) -> Fit:
    """What version 1 did not keep stays absent, and what needs it says to refit."""
    nodes = [*(column.name for column in fit.columns), fit.target]
    if not all(arc.parent in nodes and arc.child in nodes for arc in fit.arcs):
        raise ValueError("an arc or a selected feature is no column")
    # Only the first network's arcs were kept. The others' are those that their factors read.
    drawn = [(nodes.index(arc.parent), nodes.index(arc.child)) for arc in fit.arcs]
    arcs = [drawn, *(_arcs_read(pooled.network, len(fit.columns)) for pooled in fit.networks[1:])]
    networks = [
        Network(
            class_weights=pooled.class_weights,
            arcs=np.array(own, dtype=int).reshape(-1, 2),
            log_prior=pooled.network.log_prior,
            factors=[_migrated_factor(x, fit.classes.size) for x in pooled.network.factors],
            factor_weights=pooled.network.factor_weights,
            stand_ins=[],
            tallies=None,
        )
        for pooled, own in zip(fit.networks, arcs, strict=False)
    ]
    keys: dict[str, Any] = vars(fit) | {"networks": networks, "density": _density(fit)}
    return Fit(**keys, pooling="sum", blank_is_unobserved=False, updating=None)


def _migrated_factor(factor: TableV1 | Density | Student, classes: int) -> Factor:
    if not isinstance(factor, TableV1):
        return factor
    width = classes if factor.by_class else 1
    if factor.cells.ndim != 2 or factor.counts.shape != (factor.cells.shape[1], width):
        raise ValueError(
            f"the factor of column {factor.child} does not fit the columns and classes"
        )
    cell, label = np.nonzero(factor.counts)
    keys: dict[str, Any] = vars(factor) | {
        "cells": factor.cells[:, cell],
        "counts": factor.counts[cell, label],
    }
    return Table(**keys, cell_classes=label, dilution=0.0)


def _arcs_read(network: NetworkV1, target: int) -> list[tuple[int, int]]:
    arcs = set()
    for factor in network.factors:
        if isinstance(factor, Density):
            parents = factor.numeric_parents + factor.categorical_parents
        else:
            parents = factor.parents
        arcs |= {(u, factor.child) for u in (*parents, *[target] * factor.by_class)}
    return sorted(arcs)


def _density(fit: FitV1) -> str:
    """Tell the density from the factors of the numeric attributes."""
    numeric = {v for v, column in enumerate(fit.columns) if isinstance(column, Numeric)}
    factors = [f for pooled in fit.networks for f in pooled.network.factors if f.child in numeric]
    for factor in factors:
        if isinstance(factor, Density):
            kernels = [c for g in factor.groups for c in g.components if isinstance(c, Kernel)]
            return "gaussian" if not kernels else "flexible" if kernels[0].flexible else "kde"
    kinds = {type(factor) for factor in factors}
    if Student not in kinds:
        return "discrete"
    return "auto" if TableV1 in kinds else "student"
