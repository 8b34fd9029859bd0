"""A table as arrays. Columns are positions, and the class comes after the attributes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bcopt.aliases import Array, Name
from bcopt.data.columns import Column, Numeric


@dataclass
class EncodedRows:
    """Every attribute's codes, and the numeric attributes' standardised values."""

    codes: Array  # attributes by rows; -1 is a gap
    values: dict[int, Array]

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def take(self, rows: Array | slice) -> "EncodedRows":
        return EncodedRows(self.codes[:, rows], {v: z[rows] for v, z in self.values.items()})


@dataclass(frozen=True, eq=False, repr=False)
class EncodedTable:
    """Training rows with their classes and weights.

    A table without a class has `target` None and one dummy class, so that it is counted like
    any other.
    """

    columns: list[Column]
    target: Name | None
    classes: Array
    rows: EncodedRows
    labels: Array  # each row's position in `classes`
    weights: Array  # how many rows each one stands for

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def total(self) -> float:
        """The number of rows that the table stands for."""
        return float(self.weights.sum())

    @cached_property
    def uneven_weights(self) -> Array | None:
        """The weights, or None if all are 1: what `np.bincount` counts fastest with."""
        return None if (self.weights == 1).all() else self.weights

    @cached_property
    def class_totals(self) -> Array:
        """The weight of each class."""
        return np.bincount(self.labels, self.uneven_weights, len(self.classes)).astype(float)

    @cached_property
    def codes(self) -> Array:
        """The attributes' codes, and below them the class's."""
        return np.vstack([self.rows.codes, self.labels])

    @cached_property
    def sizes(self) -> Array:
        """The number of values of each attribute, and then of the class."""
        return np.array([*(column.size for column in self.columns), len(self.classes)])

    @cached_property
    def continuous(self) -> list[int]:
        """The numeric attributes that are not constant."""
        return [v for v, c in enumerate(self.columns) if isinstance(c, Numeric) and c.scale]

    @cached_property
    def varied(self) -> Array:
        """Whether each attribute takes more than one value."""
        varied = self.sizes[:-1] > 1
        varied[self.continuous] = True
        return varied

    @cached_property
    def measured(self) -> list[int]:
        """The numeric attributes with more values than a few levels."""
        return [v for v in self.continuous if self.columns[v].levels is None]

    @cached_property
    def fingerprints(self) -> Array:
        """A number for each row, which rows share if their attributes are the same."""
        prints = np.zeros(len(self))
        for v, factor in enumerate(1 + np.random.default_rng(0).random(len(self.columns))):
            codes, values = self.rows.codes[v], self.rows.values.get(v)
            prints += factor * (codes if values is None else np.where(codes < 0, np.pi, values))
        return prints

    def take(self, rows: Array) -> "EncodedTable":
        """Return some of the rows, by position or mask, with the same columns and classes."""
        return replace(
            self, rows=self.rows.take(rows), labels=self.labels[rows], weights=self.weights[rows]
        )

    def reweighted(self, rows: Array, weights: Array) -> "EncodedTable":
        """Return the rows at some positions, with other weights."""
        return replace(self, rows=self.rows.take(rows), labels=self.labels[rows], weights=weights)

    def sample(self, size: int, seed: int) -> Array:
        """Return the ascending positions of up to `size` rows, whatever their weights."""
        rng = np.random.default_rng(seed)
        return np.sort(rng.choice(len(self), min(len(self), size), replace=False))
