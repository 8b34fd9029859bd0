"""The choices that the "auto" density makes, by the log loss of held-out rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from bcopt.aliases import Array
from bcopt.data.counts import Counts
from bcopt.data.encoded import EncodedTable
from bcopt.data.settings import Settings
from bcopt.network.factored import log_prior
from bcopt.network.factors import fit_factor, fit_table, log_likelihood
from bcopt.network.validation import Fold, dealt_folds
from bcopt.structure import class_families

_FOLDS = 5
_ROWS = 20_000  # enough to tell the candidates apart
_HELD_OUT_CELLS = 1_000_000  # once so many have been scored, further folds add little
# Attributes that repeat each other's evidence make a network overconfident. The greatest
# dilution still leaves the class most of its say, so that accuracy does not suffer.
_DILUTIONS = (0.0, 0.05, 0.15, 0.3)
_CLEAR_GAIN = 0.97  # to dilute must bring the loss below this share, as it bends the tables
_UNEVEN = 0.4  # weights that leave less of the sample's worth than this have a heavy tail
_POWERS = (1.0, 0.5, 0.0)  # to which such weights may be raised


class Choice(NamedTuple):
    """The density of the numeric attributes, and the dilution of the tables."""

    density: str
    dilution: float = 0.0
    levels_as_tables: bool = False  # whether a column of a few levels is spared the density

    def densities(self, table: EncodedTable) -> list[int]:
        """Return the attributes whose factor is no table."""
        if self.density == "discrete":
            return []
        return table.measured if self.levels_as_tables else table.continuous


def choose(counts: Counts, settings: Settings, adjacency: Array, may_dilute: bool) -> Choice:
    """Choose between tables, diluted tables and regressions. Plain tables win a tie."""
    candidates = [Choice("discrete", each) for each in (_DILUTIONS if may_dilute else [0.0])]
    measured, continuous = len(counts.table.measured), len(counts.table.continuous)
    candidates += [Choice("student", levels_as_tables=True)] * (0 < measured < continuous)
    candidates += [Choice("student")] * bool(continuous)
    if len(candidates) == 1:
        return candidates[0]
    losses, cells = np.zeros(len(candidates)), 0
    for fold in dealt_folds(counts.observations(_ROWS), _FOLDS, settings.seed):
        logs = log_softmax(_scores(fold, settings, adjacency, candidates), axis=2)
        losses -= logs[:, np.arange(len(fold.test)), fold.test.labels] @ fold.test.weights
        if (cells := cells + fold.test.rows.codes.size) >= _HELD_OUT_CELLS:
            break
    handicaps = [_CLEAR_GAIN if choice.dilution else 1 for choice in candidates]
    return candidates[int(np.argmin(losses / handicaps))]


def with_steadier_weights(counts: Counts, settings: Settings, adjacency: Array) -> Counts:
    """Flatten heavy-tailed weights, if that serves held-out rows at their full weights.

    A few heavy rows leave the factors little to go by. Flatter weights are a bias, which both the
    class's loss and the joint one must bear. Where the weights matter, enough rows show it.
    """
    if counts.effective_share() > _UNEVEN:
        return counts
    of_class, joint = np.zeros((2, len(_POWERS)))
    observations = counts.observations(_ROWS)
    # One row's luck must not decide, so its say is cut at √n times the mean (Ionides, 2008).
    heaviest = observations.table.total / np.sqrt(len(observations.table))
    for train, test in dealt_folds(observations, _FOLDS, settings.seed):
        own, weights = (np.arange(len(test)), test.labels), np.minimum(test.weights, heaviest)
        for i, power in enumerate(_POWERS):
            fold = Fold(train.flattened(power), test)
            (scores,) = _scores(fold, settings, adjacency, [Choice("discrete")])
            of_class[i] -= log_softmax(scores, axis=1)[own] @ weights
            joint[i] -= scores[own] @ weights
    best = int(np.argmin(np.where(of_class <= of_class[0], joint, np.inf)))
    return counts.flattened(_POWERS[best]) if best else counts


def _scores(fold: Fold, settings: Settings, adjacency: Array, candidates: list[Choice]) -> Array:
    """Return candidates by held-out rows by classes. Gaps back off."""
    train, test = fold
    prior, student = log_prior(train.table, settings), replace(settings, density="student")
    scores = np.tile(prior, (len(candidates), len(test), 1))
    for child, parents in class_families(adjacency):
        table = fit_table(train, settings, child, parents)
        p = np.exp(log_likelihood(table, test.rows)) if table else None
        regression: Array | float = 0
        if child in train.table.continuous and (line := fit_factor(train, student, child, parents)):
            regression = log_likelihood(line, test.rows)
        for own, choice in zip(scores, candidates, strict=True):
            if child in choice.densities(train.table):
                own += regression
            elif table and p is not None and table.by_class:
                own += np.log(table.diluted(p, choice.dilution))
            elif p is not None:  # the class's own table, which replaces its prior
                own += np.log(p) - prior
    return scores
