"""What is learned about a column of labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.data import suspicions

GAP = -1


@dataclass
class Categorical:
    """A column of labels. `gap` is the code that an empty cell gets."""

    name: Name
    levels: list[Any]
    gap: int

    @property
    def size(self) -> int:
        return max(len(self.levels), self.gap + 1, 1)

    def encode(self, series: pd.Series) -> Array:
        """Return codes; a value that training did not see is unobserved."""
        places, labels = _factorize(series)
        if self.levels and labels and set(labels).isdisjoint(self.levels):
            suspicions.nothing_recognised(
                self.name, labels, self.levels, int(np.count_nonzero(places))
            )
        return self._recode(places, labels)

    def _recode(self, places: Array, labels: list[Any]) -> Array:
        known = {level: code for code, level in enumerate(self.levels)}
        codes = [self.gap, *(known.get(label, GAP) for label in labels)]
        return np.array(codes, dtype=np.int16).take(places)

    @classmethod
    def learn(
        cls, name: Name, series: pd.Series, weights: Array | None, missing: str
    ) -> tuple["Categorical", Array]:
        """Return the column and its training codes."""
        places, labels = _factorize(series)
        gaps, *counts = np.bincount(places, weights, len(labels) + 1).tolist()
        seen = {label: count for label, count in zip(labels, counts, strict=True) if count}
        if suspicions.identifier(name, len(seen), places, weights):
            return cls(name, [], GAP), np.full(len(series), GAP, dtype=np.int16)
        _check_size(name, len(seen))
        suspicions.misspelt_labels(name, list(seen))
        levels = sorted(seen, key=_sort_key)
        gap = GAP
        if missing == "category" and gaps:
            gap = len(levels)
        elif missing == "impute" and levels:
            gap = int(np.argmax([seen[level] for level in levels]))
        column = cls(name, levels, gap)
        return column, column._recode(places, labels)

    def widened(self, series: pd.Series, missing: str) -> tuple["Categorical", Array]:
        """Return the column with the new values of `series`, and the new code of each old one.

        A last entry maps a gap to itself. A column that training ignored stays as it is.
        """
        if not self.levels and self.gap == GAP:
            return self, np.array([0, GAP], dtype=np.int16)
        places, labels = _factorize(series)
        met = [labels[place - 1] for place in np.unique(places) if place]
        levels = sorted({*self.levels, *met}, key=_sort_key)
        _check_size(self.name, len(levels))
        position = {level: code for code, level in enumerate(levels)}
        codes = [position[level] for level in self.levels]
        gap = codes[self.gap] if 0 <= self.gap < len(codes) else GAP
        if self.gap == len(self.levels) or (missing == "category" and not places.all()):
            gap = len(levels)
        return Categorical(self.name, levels, gap), np.array([*codes, gap, GAP], dtype=np.int16)


def _check_size(name: Name, size: int) -> None:
    remedy = "Group its rare values, make it numeric, or drop it."
    limits.check(size, limits.CATEGORIES, f"categories in column {name!r}", remedy)


def _factorize(series: pd.Series) -> tuple[Array, list[Any]]:
    """Return each row's place among the labels, from 1 or else 0 for a gap, and the labels."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return np.add(series.array.codes, 1, dtype=np.intp), series.dtype.categories.tolist()
    try:
        codes, labels = pd.factorize(series)
    except TypeError as error:
        raise TypeError(f"Column {series.name!r} holds a value that is no label: {error}") from None
    return codes + 1, [x.item() if isinstance(x, np.generic) else x for x in labels.tolist()]


def _sort_key(label: Any) -> tuple[int, Any]:
    return (0, label) if isinstance(label, int | float) else (1, str(label))
