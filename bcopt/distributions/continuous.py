"""A numeric child of numeric and categorical parents."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from bcopt.aliases import Array
from bcopt.data.counts import Counts
from bcopt.data.encoded import EncodedRows
from bcopt.distributions.family_rows import FamilyRows, are_several, contexts, distinct_rows
from bcopt.distributions.gaussian import Gaussian
from bcopt.distributions.kernel import Kernel

GroupDensity = Gaussian | Kernel
_SPARE_ROWS = 5  # beyond its dimension, for a group to get a component of its own
_LEAST_ROWS = 2  # for a variance
_ROUNDING = 1e-9  # a sum of weights may miss a whole number by this much
_Fitter: TypeAlias = Callable[[Array, Array], GroupDensity]
_FITTERS: dict[str, _Fitter] = {
    "gaussian": Gaussian.fit,
    "kde": partial(Kernel.fit, flexible=False),
    "flexible": partial(Kernel.fit, flexible=True),
}


@dataclass(eq=False)
class Group:
    """A component for each class, where the first categorical parents have these codes."""

    codes: tuple[int, ...]
    components: list[GroupDensity | None]


@dataclass(eq=False)
class Continuous:
    """One density of the child given its numeric parents, per class and categorical context.

    A context that is too rare, or has a gap, falls back to fewer categorical parents. A gap in
    a numeric parent falls back to the other numeric parents.
    """

    child: int
    numeric: tuple[int, ...]
    categorical: tuple[int, ...]  # the strongest first
    groups: list[Group]  # shorter contexts first; the first is empty and covers every class
    by_class: bool = True
    condensed: FamilyRows | None = None  # what `partial_fit` adds to; kernels have none

    @property
    def parents(self) -> tuple[int, ...]:
        return self.numeric + self.categorical

    @classmethod
    def fit(
        cls, counts: Counts, child: int, parents: Sequence[int], by_class: bool, density: str
    ) -> "Continuous":
        table = counts.table
        numeric = tuple(v for v in parents if v in table.rows.values)
        categorical = tuple(v for v in parents if v not in table.rows.values)
        rows = FamilyRows.of(table, (*numeric, child), categorical, by_class)
        complete = rows.weights[~np.isnan(rows.points).any(axis=1)].sum()
        if numeric and complete < min(table.total / 2, len(numeric) + _SPARE_ROWS):
            others = [v for v in parents if v != numeric[-1]]
            return cls.fit(counts, child, others, by_class, density)
        width = len(table.classes) if by_class else 1
        condensed = rows.condensed() if density == "gaussian" else None
        if condensed is None:  # a bandwidth must not take a row's copies for more rows
            rows = replace(rows, weights=rows.weights / counts.times_entered)
        groups = _groups(rows, width, _FITTERS[density])
        return cls(child, numeric, categorical, groups, by_class, condensed)

    def refitted(self, rows: FamilyRows) -> "Continuous":
        """Return the same Gaussian family, fitted to other rows."""
        groups = _groups(rows, len(self.groups[0].components), Gaussian.fit)
        return replace(self, groups=groups, condensed=rows.condensed())

    def draw(self, rows: EncodedRows, labels: Array, rng: np.random.Generator) -> Array:
        """Draw the child for rows that have its parents."""
        parents = np.array([rows.values[v] for v in self.numeric]).reshape(-1, len(rows)).T
        drawn = rng.normal(size=len(rows))  # stays where too few rows were seen for any density
        for k, component, members in self._in_force(rows.codes[list(self.categorical)]):
            chosen = members & (labels == k) if self.by_class else members
            drawn[chosen] = component.draw(parents[chosen], rng)
        return drawn

    def log_likelihood(self, rows: EncodedRows) -> Array:
        """Return rows by classes; a gap in the child gives 0."""
        points = np.column_stack([rows.values[v] for v in (*self.numeric, self.child)])
        result = np.zeros((len(rows), len(self.groups[0].components)))
        gaps = np.isnan(points)
        for pattern, members in contexts(gaps.T):
            if not pattern[-1]:
                present = [i for i, gap in enumerate(pattern[:-1]) if not gap]
                codes = rows.codes[list(self.categorical)][:, members]
                result[members] = self._evaluate(np.nan_to_num(points[members]), codes, present)
        return result

    def _evaluate(self, points: Array, codes: Array, present: list[int]) -> Array:
        inverse: Array | slice = slice(None)
        if isinstance(self.groups[0].components[0], Kernel):
            first, inverse = distinct_rows(np.column_stack([points, codes.T]))
            points, codes = points[first], codes[:, first]
        result = np.zeros((len(self.groups[0].components), len(points)))
        for k, component, members in self._in_force(codes):
            chosen = points if members.all() else points[members]
            result[k, members] = component.log_conditional(chosen, present)
        return result.T[inverse]

    def _in_force(self, codes: Array) -> Iterator[tuple[int, GroupDensity, Array]]:
        """Yield a class, a component, and a mask of the rows whose longest context it has."""
        pending = np.ones((len(self.groups[0].components), codes.shape[1]), dtype=bool)
        for group in reversed(self.groups):
            inside = np.equal(codes[: len(group.codes)].T, group.codes).all(axis=1)
            for k, component in enumerate(group.components):
                if component and (members := inside & pending[k]).any():
                    yield k, component, members
                    pending[k, members] = False


def _groups(rows: FamilyRows, classes: int, fit: _Fitter) -> list[Group]:
    rows = rows.take(np.flatnonzero(~np.isnan(rows.points).any(axis=1)))

    def enough(members: Array, least: int) -> bool:
        is_heavy = rows.weights[members].sum() > least - _ROUNDING
        may_be_kept = fit != Gaussian.fit or are_several(
            rows.fingerprints[members]
        )  # kernels are rows
        return bool(is_heavy and may_be_kept)

    def fitted(members: Array, least: int) -> GroupDensity | None:
        return fit(rows.points[members], rows.weights[members]) if enough(members, least) else None

    def per_class(members: Array, least: int) -> list[GroupDensity | None]:
        return [fitted(members[rows.labels[members] == k], least) for k in range(classes)]

    everyone = np.arange(len(rows.labels))
    own = per_class(everyone, _LEAST_ROWS)
    if None in own:
        # With the small classes in it, the pooled density less the others would give them away.
        ample = np.flatnonzero(np.array([each is not None for each in own])[rows.labels])
        pooled = fitted(ample if len(ample) else everyone, _LEAST_ROWS)
        own = [each or pooled for each in own]
    groups, least = [Group((), own)], rows.points.shape[1] - 1 + _SPARE_ROWS
    for depth in range(1, len(rows.codes) + 1):
        for codes, members in contexts(rows.codes[:depth]):
            if min(codes) >= 0 and enough(members, least):
                groups.append(Group(codes, per_class(members, least)))
    return groups
