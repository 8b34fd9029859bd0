"""What is learned about a column of labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.data import cleaning

GAP = -1


@dataclass
class Categorical:
    """A column of labels. `gap` is the code that a missing value gets.

    `levels` are the labels that training saw. The `unused` ones, which its dtype only declares,
    count in the scores of parent sets and nowhere else, so a model file does not hold them.
    """

    name: Name
    levels: list[Any]
    gap: int
    unused: int = 0

    @property
    def size(self) -> int:
        return max(len(self.levels), self.gap + 1, 1)

    @property
    def is_left_out(self) -> bool:
        """Whether cleaning has left the column out. One that is merely empty has a `gap` of 0."""
        return not self.levels and self.gap == GAP

    def encode(self, series: pd.Series) -> Array:
        """Return codes; a value that is like none that training saw is unobserved."""
        if self.is_left_out:
            return np.full(len(series), GAP, dtype=np.int16)
        places, labels = _factorize(series)
        known = cleaning.matches(labels, self.levels)
        if self.levels and labels and not known:
            cleaning.warn_of_unknown(self.name, labels, self.levels, int(np.count_nonzero(places)))
        return self._recode(places, [known.get(label, label) for label in labels])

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
        _check_size(name, len(seen))
        cleaning.warn_of_lookalikes(name, seen)
        levels = list(seen) if _is_ordered(series) else sorted(seen, key=_sort_key)
        gap = GAP
        if (missing == "category" and gaps) or not levels:
            gap = len(levels)
        elif missing == "impute":
            gap = int(np.argmax([seen[level] for level in levels]))
        column = cls(name, levels, gap, unused=len(labels) - len(levels) if levels else 0)
        return column, column._recode(places, labels)

    def widened(self, series: pd.Series, missing: str) -> tuple["Categorical", Array]:
        """Return the column with the new values of `series`, and the new code of each old one.

        A last entry maps an unobserved cell to itself. A column that was left out stays so, and
        one that has not varied yet does not start to with near-unique text.
        """
        if self.is_left_out or (self.size == 1 and cleaning.is_near_unique(series)):
            return self, np.array([*range(self.size), GAP], dtype=np.int16)
        places, labels = _factorize(series)
        met = [labels[place - 1] for place in np.unique(places) if place]
        known = set(self.levels)
        levels = [*self.levels, *sorted((x for x in met if x not in known), key=_sort_key)]
        if _is_ordered(series) and known.issubset(labels):
            levels.sort(key={label: place for place, label in enumerate(labels)}.__getitem__)
        elif self.levels == sorted(self.levels, key=_sort_key):
            levels.sort(key=_sort_key)
        _check_size(self.name, len(levels))
        position = {level: code for code, level in enumerate(levels)}
        codes = [position[level] for level in self.levels]
        gap = codes[self.gap] if 0 <= self.gap < len(codes) else GAP
        has_missing = self.gap == len(self.levels) or not places.all()
        if (missing == "category" and has_missing) or not levels:
            gap = len(levels)
        return Categorical(self.name, levels, gap), np.array([*codes, gap, GAP], dtype=np.int16)


def _is_ordered(series: pd.Series) -> bool:
    return isinstance(series.dtype, pd.CategoricalDtype) and bool(series.dtype.ordered)


def _check_size(name: Name, size: int) -> None:
    remedy = "Group its rare values, make it numeric, or drop it."
    limits.check(size, limits.CATEGORIES, f"categories in column {name!r}", remedy)


def _factorize(series: pd.Series) -> tuple[Array, list[Any]]:
    """Return each row's place among the labels, from 1 or else 0 if missing, and the labels."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return np.add(series.array.codes, 1, dtype=np.intp), series.dtype.categories.tolist()
    try:
        codes, labels = pd.factorize(series)
    except TypeError as error:
        raise TypeError(f"Column {series.name!r} holds a value that is no label: {error}") from None
    return codes + 1, [x.item() if isinstance(x, np.generic) else x for x in labels.tolist()]


def _sort_key(label: Any) -> tuple[int, Any]:
    return (0, label) if isinstance(label, int | float) else (1, str(label))
