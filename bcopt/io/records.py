"""The records of the model file: the format itself, apart from the objects that predict.

A record's `kind` and its fields' names are the keys in a file, and docs/model-file.md says what
each holds. pydantic checks each value's type and range. Released keys never change. A new key needs
a default under which an earlier file predicts as it did. A new kind of factor needs a record in
`Factor`, a case in each direction in `conversion`, and its shapes in `consistency`.
"""

from collections.abc import Callable, Hashable
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    StrictInt,
    StrictStr,
    ValidationInfo,
)

from bcopt.aliases import Array
from bcopt.data.dataset import DENSITIES
from bcopt.data.encoding import MISSING
from bcopt.io.json_values import decode, encode
from bcopt.network.network import POOLINGS
from bcopt.solver.solution import Status


def _untagged(value: Any, info: ValidationInfo) -> Any:
    """Decode a value of a file. Records that are made from a model hold none that is tagged."""
    return decode(value) if info.context == "file" else value


def _holds(test: Callable[[Any], Any], what: str) -> AfterValidator:
    def checked(value: Any) -> Any:
        if not np.all(test(value)):
            raise ValueError(f"it must be {what}")
        return value

    return AfterValidator(checked)


_TAGGED = PlainValidator(_untagged), PlainSerializer(lambda value: encode(value))
Name: TypeAlias = Annotated[Any, *_TAGGED, _holds(lambda x: isinstance(x, Hashable), "a label")]
Number: TypeAlias = Annotated[float, Field(strict=True), BeforeValidator(_untagged), _TAGGED[1]]
Finite: TypeAlias = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Size: TypeAlias = Annotated[Finite, Field(ge=0)]
Positive: TypeAlias = Annotated[Finite, Field(gt=0)]
Place: TypeAlias = Annotated[StrictInt, Field(ge=0)]
AnyArray: TypeAlias = Annotated[
    Array, *_TAGGED, _holds(lambda x: type(x) is np.ndarray, "an array")
]
Numbers: TypeAlias = Annotated[AnyArray, _holds(lambda x: x.dtype.kind in "iuf", "of numbers")]
WithGaps: TypeAlias = Annotated[Numbers, _holds(lambda x: ~np.isinf(x), "finite or NaN")]
Reals: TypeAlias = Annotated[Numbers, _holds(np.isfinite, "finite")]
Sizes: TypeAlias = Annotated[Reals, _holds(lambda x: x >= 0, "0 or more")]
Positives: TypeAlias = Annotated[Reals, _holds(lambda x: x > 0, "positive")]
Codes: TypeAlias = Annotated[Numbers, _holds(lambda x: (x >= -1) & (x.dtype.kind == "i"), "codes")]
Places: TypeAlias = Annotated[Codes, _holds(lambda x: x >= 0, "0 or more")]
_RISING = _holds(lambda x: np.ndim(x) == 1 and np.diff(x) >= 0, "a rising list")
_BY_KIND = Field(discriminator="kind")


class Record(BaseModel):
    """Each subclass stands in a file under its `kind`."""

    model_config = ConfigDict(extra="forbid", defer_build=True, arbitrary_types_allowed=True)


# Columns and factors


class Categorical(Record):
    kind: Literal["categorical"] = "categorical"
    name: Name
    levels: list[Name]
    gap_code: Annotated[StrictInt, Field(ge=-1)]
    numeric: StrictBool = False  # since version 3


class Numeric(Record):
    kind: Literal["numeric"] = "numeric"
    name: Name
    centre: Finite
    scale: Size
    cuts: Annotated[Reals, _RISING]
    gap_value: Finite | None
    extent: tuple[Finite, Finite] | None = None  # since version 2
    own_cuts: Annotated[list[Finite], _RISING] | None = None  # since version 2
    levels: Annotated[list[Finite], _RISING] | None = None  # since version 3
    integer: StrictBool = False  # since version 3


class Table(Record):
    kind: Literal["table"] = "table"
    child: Place
    parents: tuple[Place, ...]
    by_class: StrictBool
    sizes: tuple[Place, ...]
    cells: Codes
    cell_classes: Places
    counts: Sizes  # one for each cell
    hierarchical: StrictBool
    smoothing: Size
    class_strength: Positive | None
    blur: Annotated[Size, Field(le=0.5)]
    dilution: Annotated[Size, Field(le=1)]  # `ProbabilityTable.shrinkage`
    fades: StrictBool = False  # since version 3
    squares: Positives | None = None  # since version 3
    cuts: list[tuple[Place, Annotated[Reals, _RISING]]] = Field(
        default_factory=list
    )  # since version 4


class Condensed(Record):
    kind: Literal["condensed"] = "condensed"
    points: WithGaps
    codes: Codes
    classes: Places
    weights: Positives


class Student(Record):
    kind: Literal["student"] = "student"
    child: Place
    parents: tuple[Place, ...]
    means: Reals
    covariances: Reals
    by_class: StrictBool = True  # since version 2
    condensed: Condensed | None = None  # since version 2


class Gaussian(Record):
    kind: Literal["gaussian"] = "gaussian"
    mean: Reals
    covariance: Reals
    variance: Positive | None = None  # since version 4


class Kernel(Record):
    kind: Literal["kernel"] = "kernel"
    flexible: StrictBool
    spread: Positives
    centres: Reals
    variances: Sizes
    counts: Positives


class Group(Record):
    kind: Literal["group"] = "group"
    codes: tuple[Place, ...]
    components: list[Annotated[Gaussian | Kernel, _BY_KIND] | None]


class Density(Record):
    kind: Literal["density"] = "density"
    child: Place
    numeric_parents: tuple[Place, ...]
    categorical_parents: tuple[Place, ...]
    groups: list[Group]
    by_class: StrictBool = True  # since version 2
    condensed: Condensed | None = None  # since version 2


Factor: TypeAlias = Annotated[Table | Density | Student, _BY_KIND]


# Local factors


class Warp(Record):
    kind: Literal["warp"] = "warp"
    column: Place
    knots: Annotated[Reals, _RISING]
    images: Reals


class Vote(Record):
    """A `NearestNeighbours` factor."""

    kind: Literal["vote"] = "vote"
    child: Place
    columns: tuple[Place, ...]
    metric: Reals
    centres: Reals
    counts: Sizes
    ranks: Annotated[tuple[Annotated[StrictInt, Field(ge=1)], ...], Field(min_length=1)]
    weights: Reals


class Bumps(Record):
    """The `RadialBasisFunctions` of a network."""

    kind: Literal["bumps"] = "bumps"
    families: list[tuple[Place, tuple[Place, ...]]]  # a child, and the columns that are read
    sharpness: Positive
    centres: list[tuple[Place, WithGaps]]  # a column, and its value or codes at each centre
    heights: Reals
    offsets: Reals


class LocalFactors(Record):
    kind: Literal["local factors"] = "local factors"
    warps: list[Warp]
    votes: list[Vote]
    bumps: Bumps | None


# Networks, solves and the whole fit


class Tallies(Record):
    kind: Literal["tallies"] = "tallies"
    class_totals: Sizes
    reserves: list[Table]


class Network(Record):
    kind: Literal["network"] = "network"
    class_weights: Sizes
    arcs: Places
    log_prior: Reals
    factors: list[Factor]
    factor_weights: Reals | None
    stand_ins: list[Table]  # `binned_tables` of the network
    tallies: Tallies | None
    local_factors: LocalFactors | None = None


class Updating(Record):
    kind: Literal["updating"] = "updating"
    weight_scale: Annotated[Finite, Field(ge=1)]
    class_weights: Sizes
    smoothing: Literal["hierarchical"] | Size
    missing: Annotated[str, _holds(MISSING.__contains__, f"one of {MISSING}")]
    copies: Annotated[Reals, _holds(lambda x: x >= 1, "1 or more")]
    separate_strengths: StrictBool


class Arc(Record):
    kind: Literal["arc"] = "arc"
    parent: Name
    child: Name
    strength: Number


class Variable(Record):
    kind: Literal["variable"] = "variable"
    component: StrictStr
    name: StrictStr
    indices: list[Name] | None  # None for a variable that has no index
    values: list[Number]


def _sourced(row: Any) -> Any:
    """Before version 4, a row of `progress` did not name its source."""
    return [*row, ""] if isinstance(row, list) and len(row) == 3 else row


class Solution(Record):
    kind: Literal["solution"] = "solution"
    label: StrictStr
    status: Annotated[Status, PlainSerializer(str)]
    caveats: tuple[str, ...]
    objective: Number
    bound: Number
    then: Number | None
    nodes: list[Name]
    arcs: list[tuple[Name, Name]]
    acyclicity: StrictStr
    solver: StrictStr
    seconds: Number
    log: StrictStr
    progress: list[Annotated[tuple[Number, Number, Number, StrictStr], BeforeValidator(_sourced)]]
    rounds: list[tuple[Name, Name, Name, Name, Name, Name]]
    components: dict[str, tuple[Place, Place, Place]]
    coefficients: tuple[Places, Reals]
    validation: Number | None = None
    # Since version 2.
    statistics: dict[str, Number] = Field(default_factory=dict)
    cuts: dict[str, Place] = Field(default_factory=dict)
    timings: dict[str, Number] = Field(default_factory=dict)
    values: list[Variable] = Field(default_factory=list)


class SolutionAlone(Record):
    """A file's whole content, since version 4."""

    target: Name
    solution: Solution


class Fit(Record):
    kind: Literal["fit"] = "fit"
    target: Name  # None if there is no class, since version 3
    classes: AnyArray
    named_columns: StrictBool
    columns: Annotated[list[Annotated[Categorical | Numeric, _BY_KIND]], Field(min_length=1)]
    arcs: list[Arc]
    selected_features: list[Name]
    feature_importances: Reals
    density: Annotated[str, _holds(DENSITIES.__contains__, f"one of {DENSITIES}")]
    pooling: Annotated[str, _holds(POOLINGS.__contains__, f"one of {POOLINGS}")]
    blank_is_unobserved: StrictBool
    networks: Annotated[list[Network], Field(min_length=1)]
    updating: Updating | None
    chosen_solution: Place
    solutions: list[Solution]


# Version 1: the records that had another shape, and their migration


class TableV1(Record):
    kind: Literal["table"] = "table"
    child: Place
    parents: tuple[Place, ...]
    by_class: StrictBool
    sizes: tuple[Place, ...]
    cells: Codes
    counts: Sizes  # cells by classes
    hierarchical: StrictBool
    smoothing: Size
    class_strength: Positive | None = None
    blur: Annotated[Size, Field(le=0.5)] = 0.0


class NetworkV1(Record):
    kind: Literal["network"] = "network"
    log_prior: Reals
    factors: list[Annotated[TableV1 | Density | Student, _BY_KIND]]
    factor_weights: Reals | None = None


class PooledV1(Record):
    kind: Literal["pooled"] = "pooled"
    class_weights: Sizes
    network: NetworkV1


class FitV1(Record):
    kind: Literal["fit"] = "fit"
    target: Name
    classes: AnyArray
    named_columns: StrictBool
    columns: Annotated[list[Annotated[Categorical | Numeric, _BY_KIND]], Field(min_length=1)]
    arcs: list[Arc]
    selected_features: list[Name]
    feature_importances: Reals
    networks: Annotated[list[PooledV1], Field(min_length=1)]
    chosen_solution: Place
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
