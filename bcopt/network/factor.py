"""The interface of a factor, which is one node's conditional distribution given its parents.

"Standard units" are those of a numeric column after it has been centred and scaled.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.data.table import EncodedRows


class Line(NamedTuple):
    """A linear regression in standard units: child = intercept + slopes · parents + scale × noise.

    Each field may have a leading axis, with one regression for each of several rows.
    """

    intercept: Array
    slopes: Array
    scale: Array


class Factor:
    """The conditional distribution P(child | parents): a table, a regression or a kernel density.

    A node is given by its position. The class comes after the last attribute.
    """

    child: int
    parents: tuple[int, ...]  # the parents that are attributes; the class is never listed
    by_class: bool  # whether the class is a parent too

    @property
    def numbers(self) -> tuple[int, ...]:
        """The nodes whose numeric values it reads, in place of their codes.

        If the child is one of them, it comes last.
        """
        raise NotImplementedError

    @property
    def is_density(self) -> bool:
        """Whether the child is a number, and not a category or a bin."""
        return self.child in self.numbers

    @property
    def is_regression(self) -> bool:
        """Whether the child is a linear function of its numeric parents, plus noise."""
        return False

    @property
    def is_gaussian(self) -> bool:
        """Whether it is a regression whose noise is normal."""
        return False

    def cuts_of(self, parent: int) -> Array:
        """Return this factor's own cut points for a parent; empty if it uses the column's bins."""
        return np.empty(0)

    def log_likelihood(self, rows: EncodedRows) -> Array:
        """Return log P(child | parents) as rows by classes, or one column if no class is involved.

        A row whose child is missing gets 0. If a parent is missing, the factor backs off: it
        conditions on the other parents only.
        """
        raise NotImplementedError

    def tabulate(
        self, codes: Mapping[int, Array], values: Mapping[int, Array], labels: Array
    ) -> Array:
        """Return log P(child | parents) on a grid of the family's values.

        `codes` and `values` hold an array for each node, and `labels` one for the class. These
        arrays are broadcast against each other.
        """
        family = (*self.parents, self.child)
        cells = {v: values[v] if v in self.numbers else codes[v] for v in family}
        labels = labels if self.by_class else np.zeros((), dtype=int)
        labels, *arrays = np.broadcast_arrays(labels, *cells.values())
        rows = EncodedRows(np.zeros((max(family) + 1, labels.size), dtype=np.int16), {})
        for v, array in zip(family, arrays, strict=True):
            (rows.values if v in self.numbers else rows.codes)[v] = array.ravel()
        return self.log_likelihood(rows)[np.arange(labels.size), labels.ravel()].reshape(
            labels.shape
        )

    def draw(self, rows: EncodedRows, labels: Array, rng: np.random.Generator) -> Array:
        """Draw the child, as a number or a code, for rows in which all its parents are known."""
        raise NotImplementedError

    def lines(self) -> Iterator[tuple[tuple[int, ...], Line]]:
        """Yield pairs of a configuration of the discrete parents, and the regression for it."""
        return iter(())

    def lines_of(self, rows: EncodedRows, labels: Array) -> Line:
        """Return the regression that applies to each row, given its class and discrete parents."""
        raise NotImplementedError
