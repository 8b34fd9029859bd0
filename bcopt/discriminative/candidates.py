"""The tables and densities among which a weighted network shares out its weights.

Beside its family's factor, an attribute keeps the one without attribute parents. Under the
"auto" density a numeric attribute has both as a table and as two regressions.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from bcopt import clock
from bcopt.aliases import Array
from bcopt.data.counts import Counts
from bcopt.data.settings import Settings
from bcopt.discriminative import left_out
from bcopt.discriminative.sample import Sample
from bcopt.distributions.student import Student
from bcopt.distributions.table import ProbabilityTable
from bcopt.network.factored import log_prior
from bcopt.network.factors import Factor, fit_factor, log_likelihood, strongest_first
from bcopt.network.validation import splits
from bcopt.structure import class_families

# A table; a regression by class, or one shared by the classes; or what `fit_factor` gives.
FactorKind = Literal["table", "class", "shared", "other"]

_NUMERIC_KINDS: dict[str, tuple[FactorKind, ...]] = {
    "discrete": ("table",),
    "student": ("class", "shared"),
    "auto": ("table", "class", "shared"),
}
_FOLDS = 4  # for densities with no formula for leaving a row out; each fold costs a fit
_LARGEST_SCORE = 1e4  # a Gaussian's tail can pass what single precision adds up usefully


class Candidate(NamedTuple):
    """A factor that can be scored and fitted. The class is a parent too, or is the child."""

    kind: FactorKind
    child: int
    parents: tuple[int, ...]


class Slot(NamedTuple):
    """What a weight belongs to, whichever parents a structure gives the child."""

    kind: FactorKind
    child: int
    with_parents: bool


class Candidates:
    """Lists and scores the factors on one table. It remembers scores, and nothing else."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self._scores: dict[Candidate, Array] = {}

    @classmethod
    def of(cls, counts: Counts, settings: Settings) -> "Candidates":
        return counts.cached((cls, settings), lambda: cls(Sample(counts, settings)))

    def of_family(self, child: int, parents: list[int]) -> dict[Slot, Candidate]:
        """Return the factors of a child with these attributes as parents."""
        found = {}
        for kind in self._kinds(child):
            usable = self._usable(kind, child, parents)
            found[Slot(kind, child, False)] = Candidate(kind, child, ())
            found[Slot(kind, child, True)] = Candidate(kind, child, tuple(usable))
        return found

    def of_structure(self, adjacency: Array) -> dict[Slot, Candidate]:
        """Return the factors of every family that holds the class."""
        target, found = len(adjacency) - 1, dict[Slot, Candidate]()
        for child, parents in class_families(adjacency):
            found |= self.of_family(child, [u for u in parents if u != target])
        return found

    def scores(self, candidate: Candidate) -> Array:
        """Return a factor's left-out scores, as classes by rows."""
        if candidate not in self._scores:
            clock.running().check()
            self._scores[candidate] = self._left_out(candidate)
        return self._scores[candidate]

    def forget_all_but(self, candidates: Iterable[Candidate]) -> None:
        """Free the memory of the other scores. They are computed again if they are asked for."""
        self._scores = {each: self._scores[each] for each in candidates if each in self._scores}

    def _kinds(self, child: int) -> tuple[FactorKind, ...]:
        table = self.sample.table
        if child == len(table.columns):
            return ("other",)
        if child in table.continuous:
            return _NUMERIC_KINDS.get(self.sample.settings.density, ("other",))
        return ("table",) if table.varied[child] else ()

    def _usable(self, kind: FactorKind, child: int, parents: list[int]) -> list[int]:
        table = self.sample.table
        if kind in ("class", "shared"):
            return [u for u in parents if u in table.continuous]
        varied = table.sizes > 1 if kind == "table" else table.varied
        return strongest_first(self.sample.counts, child, [u for u in parents if varied[u]])

    def _left_out(self, candidate: Candidate) -> Array:
        kind, child, parents = candidate
        if kind == "table":
            return left_out.tables(self.sample, child, parents)[:, 0]
        if kind == "class":
            return left_out.class_regressions(self.sample, child, [parents])[:, 0]
        if kind == "shared":
            return left_out.shared_regression(self.sample, child, parents)[:, 0]
        return self._by_folds(candidate)

    def _by_folds(self, candidate: Candidate) -> Array:
        table, settings = self.sample.table, self.sample.settings
        scores = np.zeros_like(self.sample.scored.truth)
        for train, test in self._folds:
            if len(test) and (factor := fit_candidate(train, settings, candidate)):
                logs = log_likelihood(factor, table.rows.take(test))
                if candidate.child == len(table.columns):
                    logs = logs - log_prior(train.table, settings)
                scores[:, test] = logs.clip(-_LARGEST_SCORE, _LARGEST_SCORE).T
        return scores

    @cached_property
    def _folds(self) -> list[tuple[Counts, Array]]:
        """For each fold, what stays when its rows leave, and those of them that are scored."""
        sample, folds = self.sample, []
        for _, test in splits(sample.table, _FOLDS, sample.settings.seed):
            weights = sample.table.weights.copy()
            weights[test] -= sample.leaving[test]
            staying = np.flatnonzero(weights > 0)
            rest = sample.table.reweighted(staying, weights[staying])
            train = Counts(rest, sample.counts.whole, sample.leaving[staying])
            folds.append((train, test[test < len(sample.scored)]))
        return folds


def fit_candidate(counts: Counts, settings: Settings, candidate: Candidate) -> Factor | None:
    """Fit a factor to all the rows. None has no effect."""
    table, (kind, child, parents) = counts.table, candidate
    if kind == "other":
        target = len(table.columns)
        all_parents = parents if child == target else (*parents, target)
        return fit_factor(counts, settings, child, all_parents)
    if kind != "table":
        return Student.fit(counts, child, parents, shared=kind == "shared")
    hierarchical = isinstance(settings.smoothing, str)
    strength = left_out.PARENT_STRENGTH if hierarchical else settings.smoothing
    counted = ProbabilityTable.fit(
        table.codes, table.sizes, child, parents, True, strength, table.uneven_weights
    )
    if hierarchical:
        return replace(counted, hierarchical=True, class_strength=left_out.CLASS_STRENGTH)
    return counted
