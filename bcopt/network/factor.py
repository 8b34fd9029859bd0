"""What every factor can do, whether it is a table, a regression or a kernel density."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.data.table import EncodedRows


class Line(NamedTuple):
    """A regression in standard units. Each field may have an entry for each of several rows."""

    intercept: Array
    slopes: Array
    scale: Array


class Factor:
    """P(child | parents). Nodes are positions, and the class follows the last attribute."""

    child: int
    parents: tuple[int, ...]  # the attributes among them
    by_class: bool  # whether the class is a parent too

    @property
    def numbers(self) -> tuple[int, ...]:
        """The nodes that it reads as numbers, and not by their codes. A numeric child is last."""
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
        """Return the cuts of the bins in which it sees a parent, if those are not the column's."""
        return np.empty(0)

    def log_likelihood(self, rows: EncodedRows) -> Array:
        """Return rows by classes. A missing child gives 0, and a missing parent backs off."""
        raise NotImplementedError

    def tabulate(
        self, codes: Mapping[int, Array], values: Mapping[int, Array], labels: Array
    ) -> Array:
        """Return the logs at the family's codes, numbers and classes, which broadcast together."""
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
        """Draw the child, as a number or a code, for rows that have its parents."""
        raise NotImplementedError

    def lines(self) -> Iterator[tuple[tuple[int, ...], Line]]:
        """Yield each of its regressions, after the codes of the discrete parents that it is for."""
        return iter(())

    def lines_of(self, rows: EncodedRows, labels: Array) -> Line:
        """Return each row's regression."""
        raise NotImplementedError
