"""The records of the model file, frozen for each released version.

A record's `kind` and its fields' names are the keys in a file. docs/saving.md says what each holds.

Version 3 only adds keys. Each has a default, under which a file of version 2 predicts as it did.

A record's `kind` and its fields' names are the keys in a file. docs/saving.md says what each holds.
A new kind of factor needs a record in `FactorV2`, a case in each direction in `conversion`, and a
check in `consistency`.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from bcopt.aliases import Array, Name


@dataclass(kw_only=True)
class CategoricalV1:
    kind: ClassVar = "categorical"
    name: Name
    levels: list[Any]
    gap_code: int


@dataclass(kw_only=True)
class NumericV1:
    kind: ClassVar = "numeric"
    name: Name
    centre: float
    scale: float
    cuts: Array
    gap_value: float | None


@dataclass(kw_only=True)
class TableV1:
    kind: ClassVar = "table"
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


@dataclass(kw_only=True)
class StudentV1:
    kind: ClassVar = "student"
    child: int
    parents: tuple[int, ...]
    means: Array
    covariances: Array


@dataclass(kw_only=True)
class GaussianV1:
    kind: ClassVar = "gaussian"
    mean: Array
    covariance: Array


@dataclass(kw_only=True)
class KernelV1:
    kind: ClassVar = "kernel"
    flexible: bool
    spread: Array
    centres: Array
    variances: Array
    counts: Array


@dataclass(kw_only=True)
class GroupV1:
    kind: ClassVar = "group"
    codes: tuple[int, ...]
    components: list[GaussianV1 | KernelV1 | None]


@dataclass(kw_only=True)
class DensityV1:
    kind: ClassVar = "density"
    child: int
    numeric_parents: tuple[int, ...]
    categorical_parents: tuple[int, ...]
    groups: list[GroupV1]


@dataclass(kw_only=True)
class NetworkV1:
    kind: ClassVar = "network"
    log_prior: Array
    factors: list[TableV1 | DensityV1 | StudentV1]
    factor_weights: Array | None = None


@dataclass(kw_only=True)
class PooledV1:
    kind: ClassVar = "pooled"
    class_weights: Array
    network: NetworkV1


@dataclass(kw_only=True)
class ArcV1:
    kind: ClassVar = "arc"
    parent: Name
    child: Name
    strength: float


@dataclass(kw_only=True)
class SolutionV1:
    kind: ClassVar = "solution"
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


@dataclass(kw_only=True)
class FitV1:
    kind: ClassVar = "fit"
    target: Name
    classes: Array
    named_columns: bool
    columns: list[CategoricalV1 | NumericV1]
    arcs: list[ArcV1]
    selected_features: list[Name]
    feature_importances: Array
    networks: list[PooledV1]
    chosen_solution: int
    solutions: list[SolutionV1]


@dataclass(kw_only=True)
class NumericV2(NumericV1):
    extent: tuple[float, float] | None
    own_cuts: list[float] | None
    levels: list[float] | None = None  # since version 3
    integer: bool = False  # since version 3


@dataclass(kw_only=True)
class TableV2:
    kind: ClassVar = "table"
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


@dataclass(kw_only=True)
class CondensedV2:
    kind: ClassVar = "condensed"
    points: Array
    codes: Array
    classes: Array
    weights: Array


@dataclass(kw_only=True)
class StudentV2(StudentV1):
    by_class: bool
    condensed: CondensedV2 | None


@dataclass(kw_only=True)
class DensityV2(DensityV1):
    by_class: bool
    condensed: CondensedV2 | None


FactorV2: TypeAlias = TableV2 | DensityV2 | StudentV2


@dataclass(kw_only=True)
class TalliesV2:
    kind: ClassVar = "tallies"
    class_totals: Array
    reserves: list[TableV2]


@dataclass(kw_only=True)
class WarpV2:
    kind: ClassVar = "warp"
    column: int
    knots: Array
    images: Array


@dataclass(kw_only=True)
class VoteV2:
    kind: ClassVar = "vote"
    child: int
    columns: tuple[int, ...]
    metric: Array
    centres: Array
    counts: Array
    ranks: tuple[int, ...]
    weights: Array


@dataclass(kw_only=True)
class BumpsV2:
    kind: ClassVar = "bumps"
    families: list[tuple[int, tuple[int, ...]]]  # a child, and the columns that are read
    sharpness: float
    centres: list[tuple[int, Array]]  # a column, and its value or codes at each centre
    heights: Array
    offsets: Array


@dataclass(kw_only=True)
class LocalFactorsV2:
    kind: ClassVar = "local factors"
    warps: list[WarpV2]
    votes: list[VoteV2]
    bumps: BumpsV2 | None


@dataclass(kw_only=True)
class NetworkV2:
    kind: ClassVar = "network"
    class_weights: Array
    arcs: Array
    log_prior: Array
    factors: list[FactorV2]
    factor_weights: Array | None
    stand_ins: list[TableV2]
    tallies: TalliesV2 | None
    local_factors: LocalFactorsV2 | None = None


@dataclass(kw_only=True)
class UpdatingV2:
    kind: ClassVar = "updating"
    weight_scale: float
    class_weights: Array
    smoothing: str | float
    missing: str
    copies: Array
    separate_strengths: bool


@dataclass(kw_only=True)
class VariableV2:
    kind: ClassVar = "variable"
    component: str
    name: str
    indices: list[Name] | None  # None for a variable that has no index
    values: list[float]


@dataclass(kw_only=True)
class SolutionV2(SolutionV1):
    """A field that version 1 lacks needs a default, which is what a migrated file gets."""

    statistics: dict[str, float] = field(default_factory=dict)
    cuts: dict[str, int] = field(default_factory=dict)
    timings: dict[str, float] = field(default_factory=dict)
    values: list[VariableV2] = field(default_factory=list)


@dataclass(kw_only=True)
class FitV2:
    kind: ClassVar = "fit"
    target: Name
    classes: Array
    named_columns: bool
    columns: list[CategoricalV1 | NumericV2]
    arcs: list[ArcV1]
    selected_features: list[Name]
    feature_importances: Array
    density: str
    pooling: str
    blank_is_unobserved: bool
    networks: list[NetworkV2]
    updating: UpdatingV2 | None
    chosen_solution: int
    solutions: list[SolutionV2]
