"""A model as arrays, which is how a solver reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from bcopt.aliases import Array

ZERO = 0  # a column fixed at 0, which stands for every arc that has no variable

Inequality: TypeAlias = tuple[Any, Any, float]  # columns, coefficients, and a limit on their sum


class Constraints(NamedTuple):
    """lower ≤ matrix · x ≤ upper, a row for each. The matrix may end at its last used column."""

    matrix: csr_array
    lower: Array
    upper: Array

    @classmethod
    def of(
        cls, lengths: Any, columns: Any, coefficients: Any, lower: Any, upper: Any
    ) -> "Constraints":
        """Build constraints from their concatenated entries. Duplicate entries are summed."""
        if not len(lengths):
            return NO_CONSTRAINTS
        columns = np.array(columns, dtype=np.int32)
        coefficients = np.where(columns == ZERO, 0.0, coefficients)
        starts = _starts(lengths)
        count, width = len(starts) - 1, int(columns.max(initial=ZERO)) + 1
        matrix = csr_array((coefficients, columns, starts), (count, width))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return cls(matrix, np.full(count, lower, dtype=float), np.full(count, upper, dtype=float))

    @classmethod
    def alike(
        cls, columns: Array, coefficients: Sequence[float], lower: Any, upper: Any
    ) -> "Constraints":
        """Gather constraints that share their coefficients; `columns` has a row for each."""
        count, length = columns.shape
        repeated = np.tile(coefficients, count)
        return cls.of(np.full(count, length), columns.ravel(), repeated, lower, upper)

    @classmethod
    def at_most(cls, inequalities: Sequence[Inequality]) -> "Constraints":
        if not inequalities:
            return NO_CONSTRAINTS
        columns, coefficients, limits = zip(*inequalities, strict=True)
        entries = np.concatenate(columns), np.concatenate(coefficients)
        return cls.of(list(map(len, columns)), *entries, -np.inf, limits)

    @classmethod
    def stack(cls, blocks: Sequence["Constraints"], width: int = 1) -> "Constraints":
        """Put blocks below each other, in a new matrix of at least `width` columns."""
        matrices, lower, upper = zip(*(blocks or [NO_CONSTRAINTS]), strict=True)
        lengths = np.concatenate([matrix.indptr[1:] - matrix.indptr[:-1] for matrix in matrices])
        entries = (
            np.concatenate([matrix.data for matrix in matrices]),
            np.concatenate([matrix.indices for matrix in matrices]),
            _starts(lengths),
        )
        shape = len(lengths), max(width, *(matrix.shape[1] for matrix in matrices))
        return cls(csr_array(entries, shape), np.concatenate(lower), np.concatenate(upper))

    @property
    def height(self) -> int:
        return len(self.lower)

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def lengths(self) -> Array:
        """The number of entries in each row."""
        return self.matrix.indptr[1:] - self.matrix.indptr[:-1]

    def take(self, chosen: Array) -> "Constraints":
        """Return those that a Boolean array marks, several times faster than SciPy does."""
        matrix, entries = self.matrix, self.per_entry(chosen)
        starts = _starts(self.lengths[chosen])
        taken = csr_array(
            (matrix.data[entries], matrix.indices[entries], starts), (len(starts) - 1, self.width)
        )
        return Constraints(taken, self.lower[chosen], self.upper[chosen])

    def with_coefficients(self, coefficients: Array) -> "Constraints":
        """Return the same constraints with another number for each entry."""
        entries = coefficients, self.matrix.indices, self.matrix.indptr
        return self._replace(matrix=csr_array(entries, self.matrix.shape))

    def in_units(self, units: Array) -> "Constraints":
        """Return the constraints after column scaling: each column is multiplied by its unit."""
        return self.with_coefficients(self.matrix.data * units[self.matrix.indices])

    def entries_of(self, row: int) -> slice:
        """Return where one row's entries stand in the matrix's `indices` and `data`."""
        return slice(*self.matrix.indptr[row : row + 2])

    def activity(self, x: Array) -> Array:
        """Return matrix · x, where the columns that `x` lacks are 0."""
        return self.matrix @ padded(x, self.width)[: self.width]

    def per_entry(self, values: Array) -> Array:
        """Repeat one value for each row, once for each of that row's entries."""
        return values.repeat(self.lengths)

    def per_row(self, entries: Array, combine: np.ufunc = np.add, empty: float = 0.0) -> Array:
        """Combine one number for each entry into one for each row."""
        starts, result = self.matrix.indptr[:-1], np.full(self.height, empty)
        filled = starts < self.matrix.indptr[1:]
        result[filled] = combine.reduceat(entries, starts[filled], dtype=float)
        return result

    def largest(self) -> Array:
        """Return each row's largest absolute coefficient, or 0."""
        return self.per_row(np.abs(self.matrix.data), np.maximum)

    def smallest(self) -> Array:
        """Return each row's smallest absolute coefficient, or infinity."""
        return self.per_row(np.abs(self.matrix.data), np.minimum, empty=np.inf)


NO_CONSTRAINTS = Constraints(csr_array((0, 1)), np.empty(0), np.empty(0))


def _starts(lengths: Any) -> Array:
    starts = np.zeros(len(lengths) + 1, dtype=np.int32)
    starts[1:] = np.cumsum(lengths)
    return starts


def padded(values: Array, width: int, fill: float = 0) -> Array:
    """Return one value for each of at least `width` columns."""
    if len(values) >= width:
        return values
    return np.concatenate([values, np.full(width - len(values), fill, dtype=values.dtype)])


class Part(NamedTuple):
    """The constraints of one component, with the words by which an error names it."""

    owner: str
    constraints: Constraints


class Objective(NamedTuple):
    """cost · x + constant, with the words by which an error names its component."""

    cost: Array
    constant: float
    owner: str


class FamilyColumns(NamedTuple):
    """The family variables, ordered by child: each one's column, child and parent set."""

    columns: Array
    children: Array
    sets: Array
    is_listed: Array  # whether a node has a variable for every parent set that it may take


class DepthLimit(NamedTuple):
    """No path `among` the marked nodes has more than `k` arcs."""

    among: Array
    k: int


class Ancestry(NamedTuple):
    """The ancestral constraints, as square masks of the required and of the forbidden paths."""

    required: Array
    forbidden: Array
    forbidden_ends: Array  # the last nodes of the paths that a constraint explicitly forbids
    has_wanted_paths: bool = False  # whether any path is required or rewarded


@dataclass
class Program:
    """The MILP as arrays: its columns and constraints, and which columns are arcs and families.

    Constraints that are generated during the solve may add columns beyond `width`. Each of those is
    continuous, lies between 0 and 1, and costs nothing.
    """

    lower: Array
    upper: Array
    integer: Array
    units: Array  # a column's value in the user's units is this times its value here
    constraints: Constraints  # those that every answer is rechecked against
    implied: list[Constraints]  # the encoding and the cuts, which any acyclic solution can meet
    is_stated: Array  # whether a column is the model's own, and not of the implied constraints
    links: slice  # the constraints that tie the arcs of the listed children to their parent sets
    depth_limits: list[DepthLimit]
    ancestry: Ancestry
    parts: list[Part]  # the constraints as their components wrote them
    arc: Array  # the column of each arc
    max_parents: Array  # the most parents of each attribute, not counting the class
    max_family: Array  # the most parents of each node, counting the class
    families: FamilyColumns
    written_out: bool  # whether the encoding is meant to rule out every cycle from the start

    @property
    def width(self) -> int:
        return len(self.lower)

    @property
    def is_forest(self) -> bool:
        """Whether the choice is of arcs alone, with at most one parent among the attributes."""
        return not len(self.families.columns) and self.max_parents.max(initial=0) <= 1

    @property
    def unlinked(self) -> Constraints:
        """The constraints without the `links`."""
        kept = np.ones(self.constraints.height, dtype=bool)
        kept[self.links] = False
        return self.constraints.take(kept)

    @property
    def own_columns(self) -> Array:
        """Mark the model's columns that are neither arcs nor families."""
        marks = self.is_stated.copy()
        marks[self.arc] = marks[self.families.columns] = False
        return marks
