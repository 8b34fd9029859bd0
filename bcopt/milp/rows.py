"""Linear rows as arrays, which is how a solver reads them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from bcopt.aliases import Array

ZERO = 0  # a column fixed at 0, which stands for every arc that has no variable

Inequality: TypeAlias = tuple[Any, Any, float]  # columns, coefficients, and a limit on their sum


class RowBlock(NamedTuple):
    """The rows lower ≤ matrix · x ≤ upper. The matrix may end at the last column that it uses."""

    matrix: csr_array
    lower: Array
    upper: Array

    @classmethod
    def of(
        cls, lengths: Any, columns: Any, coefficients: Any, lower: Any, upper: Any
    ) -> "RowBlock":
        """Gather rows from their entries, listed row by row. A column may repeat in a row."""
        if not len(lengths):
            return NO_ROWS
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
    ) -> "RowBlock":
        """Gather rows that share their coefficients; `columns` has one line for each row."""
        count, length = columns.shape
        repeated = np.tile(coefficients, count)
        return cls.of(np.full(count, length), columns.ravel(), repeated, lower, upper)

    @classmethod
    def at_most(cls, rows: Sequence[Inequality]) -> "RowBlock":
        if not rows:
            return NO_ROWS
        columns, coefficients, limits = zip(*rows, strict=True)
        entries = np.concatenate(columns), np.concatenate(coefficients)
        return cls.of(list(map(len, columns)), *entries, -np.inf, limits)

    @classmethod
    def stack(cls, blocks: Sequence["RowBlock"], width: int = 1) -> "RowBlock":
        """Put blocks below each other, in a new matrix of at least `width` columns."""
        matrices, lower, upper = zip(*(blocks or [NO_ROWS]), strict=True)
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

    def take(self, chosen: Array) -> "RowBlock":
        """Return the rows that a Boolean array marks, several times faster than SciPy does."""
        matrix, entries = self.matrix, self.per_entry(chosen)
        starts = _starts(self.lengths[chosen])
        taken = csr_array(
            (matrix.data[entries], matrix.indices[entries], starts), (len(starts) - 1, self.width)
        )
        return RowBlock(taken, self.lower[chosen], self.upper[chosen])

    def with_coefficients(self, coefficients: Array) -> "RowBlock":
        """Return the same rows with another number for each entry."""
        entries = coefficients, self.matrix.indices, self.matrix.indptr
        return self._replace(matrix=csr_array(entries, self.matrix.shape))

    def in_units(self, units: Array) -> "RowBlock":
        """Return the same rows on columns that are measured in `units`, one for each column."""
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


NO_ROWS = RowBlock(csr_array((0, 1)), np.empty(0), np.empty(0))


def _starts(lengths: Any) -> Array:
    starts = np.zeros(len(lengths) + 1, dtype=np.int32)
    starts[1:] = np.cumsum(lengths)
    return starts


def padded(values: Array, width: int, fill: float = 0) -> Array:
    """Return one value for each of at least `width` columns."""
    if len(values) >= width:
        return values
    return np.concatenate([values, np.full(width - len(values), fill, dtype=values.dtype)])
