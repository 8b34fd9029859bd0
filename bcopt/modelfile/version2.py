"""The records of format versions 2 and 3. Those that they do not change are version 1's.

Version 3 only adds keys. Each has a default, under which a file of version 2 predicts as it did.

A record's `kind` and its fields' names are the keys in a file. docs/saving.md says what each holds.
A new kind of factor needs a record in `FactorV2`, a case in each direction in `conversion`, and a
check in `consistency`.
"""

from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

from bcopt.aliases import Array, Name
from bcopt.modelfile.version1 import (
    ArcV1,
    CategoricalV1,
    DensityV1,
    NumericV1,
    SolutionV1,
    StudentV1,
)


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
