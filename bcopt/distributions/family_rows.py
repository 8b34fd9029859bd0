"""The rows that a density is fitted to, and a few rows that can stand in for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bcopt.aliases import Array
from bcopt.data.columns import GAP
from bcopt.data.encoded import EncodedTable


@dataclass(eq=False)
class FamilyRows:
    """Weighted rows of a numeric child and its parents."""

    points: Array  # rows by the numeric parents and then the child; NaN is a gap
    codes: Array  # categorical parents by rows
    labels: Array  # all 0 if the class is no parent
    weights: Array
    fingerprints: Array  # of the training rows; NaN for a point that stands for several

    @classmethod
    def of(
        cls, table: EncodedTable, numeric: Sequence[int], categorical: Sequence[int], by_class: bool
    ) -> "FamilyRows":
        points = np.column_stack([table.rows.values[v] for v in numeric])
        labels = table.labels if by_class else np.zeros_like(table.labels)
        return cls(
            points, table.rows.codes[list(categorical)], labels, table.weights, table.fingerprints
        )

    def take(self, rows: Array) -> "FamilyRows":
        return FamilyRows(
            self.points[rows],
            self.codes[:, rows],
            self.labels[rows],
            self.weights[rows],
            self.fingerprints[rows],
        )

    def joined(self, other: "FamilyRows") -> "FamilyRows":
        return FamilyRows(
            np.vstack([self.points, other.points]),
            np.hstack([self.codes, other.codes]),
            np.hstack([self.labels, other.labels]),
            np.hstack([self.weights, other.weights]),
            np.hstack([self.fingerprints, other.fingerprints]),
        )

    def condensed(self) -> "FamilyRows":
        """Return a few rows that give every regression the same fit as these do.

        Rows that agree in their class, codes and missing values make way for two points on each
        principal axis, which have their weight, mean and covariance. So the result does not grow
        with them. One or two distinct rows stay as they are, until more arrive.
        """
        missing, count = np.isnan(self.points), 2 * self.points.shape[1]
        sources, points, weights, prints = [], [], [], []
        for _, members in contexts(np.vstack([self.labels, self.codes, missing.T])):
            own, mass = self.points[members], self.weights[members]
            if are_several(self.fingerprints[members]):
                own = _axis_points(np.nan_to_num(own), mass)
                own[:, missing[members[0]]] = np.nan
                members, mass = np.full(count, members[0]), np.full(count, mass.sum() / count)
                prints.append(np.full(count, np.nan))
            else:
                distinct, first, place = np.unique(self.fingerprints[members], True, True)
                members, own, mass = members[first], own[first], np.bincount(place, mass)
                prints.append(distinct)
            sources.append(members)
            points.append(own)
            weights.append(mass)
        kept = np.concatenate(sources)
        return FamilyRows(
            np.vstack(points),
            self.codes[:, kept],
            self.labels[kept],
            np.concatenate(weights),
            np.concatenate(prints),
        )

    def without_training_rows(self) -> "FamilyRows":
        """Return the condensed rows that may be stored.

        Training rows join the others of their class, and are left out if those are still too few.
        """
        rows = self
        if (is_training_row := ~np.isnan(self.fingerprints)).any():
            rows = replace(self, codes=np.where(is_training_row, GAP, self.codes)).condensed()
        return rows.take(np.isnan(rows.fingerprints))

    def __getstate__(self) -> dict[str, Any]:
        """Keep training rows out of a pickle."""
        return vars(self.without_training_rows())


def are_several(fingerprints: Array) -> bool:
    """Whether at least three rows are distinct, so that their mean gives none of them away."""
    if not len(fingerprints):
        return False
    least, greatest = fingerprints.min(), fingerprints.max()
    return bool(np.isnan(least) or ((least < fingerprints) & (fingerprints < greatest)).any())


def _axis_points(points: Array, weights: Array) -> Array:
    mean, scatter = mean_and_scatter(points, weights)
    variances, axes = np.linalg.eigh(scatter / weights.sum())
    steps = (axes * np.sqrt(len(mean) * variances.clip(min=0))).T
    return np.vstack([mean + steps, mean - steps])


def mean_and_scatter(points: Array, weights: Array) -> tuple[Array, Array]:
    mean = weights @ points / weights.sum()
    centred = points - mean
    return mean, (centred.T * weights) @ centred


def contexts(codes: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Yield each distinct column of `codes` with the places where it stands."""
    if codes.size and not codes.any():
        yield (0,) * len(codes), np.arange(codes.shape[1])
    elif codes.size:
        first, group = distinct_rows(codes.T)
        members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
        yield from zip(map(tuple, codes[:, first].T.tolist()), members, strict=True)


def distinct_rows(points: Array) -> tuple[Array, Array]:
    """Return one row number for each distinct row, and each row's place among those."""
    order = np.lexsort(points.T)
    ordered = points[order]
    first = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    group = np.empty(len(points), dtype=np.intp)
    group[order] = np.cumsum(first) - 1
    return order[first], group
