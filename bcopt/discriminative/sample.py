"""The training rows in the order in which the learner uses them, and the loss on the first few."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from bcopt.aliases import Array
from bcopt.data.columns import LEAST_ROWS
from bcopt.data.counts import Counts
from bcopt.data.encoded import EncodedTable
from bcopt.data.settings import Settings
from bcopt.network.factored import log_prior

# Every row is counted, but only so many cells (rows by classes) are scored for each factor: a
# few hundred weights gain nothing from more.
_SCORED_CELLS = 40_000
_LEAST_SCORED_ROWS = 2_000
_CELLS_OF_ALL_ATTRIBUTES = 2**25  # at six factors for each attribute, under a gigabyte
_PARTNERS = 8  # the nearest rows, among which one looks for its group; farther ones would blur it
_MOST_DIMENSIONS = 16  # for a search tree; a random projection keeps near rows near
_DIGITS = 6  # so that rounding, and so a column's units, break no tie between distances
_LOWEST_LOG_ODDS = -40  # far below what counts, and above where single precision slows down


@dataclass(eq=False)
class Cases:
    """Some rows' classes, and their weights in a loss."""

    labels: Array
    weights: Array
    classes: int

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def truth(self) -> Array:
        """Classes by rows: 1 at each row's own class."""
        return (self.labels == np.arange(self.classes)[:, None]).astype(np.float32)

    def posteriors(self, scores: Array) -> tuple[Array, float]:
        """Return the probabilities of scores that are classes by rows, and their log loss."""
        scores = scores - scores.max(axis=0)
        odds = np.exp(np.maximum(scores, _LOWEST_LOG_ODDS))
        total = odds.sum(axis=0)
        losses = np.log(total) - scores[self.labels, np.arange(len(self))]
        return odds / total, float((losses * self.weights).sum(dtype=float))


class Sample:
    """The distinct rows in a seeded order, so that the first few of them are a fair sample.

    Attributes
    ----------
    counts, table
        All the distinct rows. A table that was entered twice has its weights halved.
    leaving : array
        The part of each row's weight that goes when the row is left out.
    scored : Cases
        The first rows, on which factors are scored.
    prior : array
        The log prior of the classes.
    """

    def __init__(self, whole: Counts, settings: Settings) -> None:
        merged, unit = whole.merged.table, whole.times_entered
        weights = merged.weights / unit
        # Priority sampling (Duffield, Lund and Thorup, 2007): heavy rows tend to come first.
        priorities = weights / (1 - np.random.default_rng(settings.seed).random(len(merged)))
        order = np.argsort(-priorities)
        self._priorities = priorities[order]
        self.table: EncodedTable = merged.reweighted(order, weights[order])
        self.leaving = np.minimum(whole.merged.units, merged.weights)[order] / unit
        self.counts = Counts(self.table, whole.whole, self.leaving)
        self.settings = settings
        self.prior = log_prior(self.table, settings)

        classes, attributes = len(merged.classes), len(merged.columns)
        wanted = max(_SCORED_CELLS // classes, _LEAST_SCORED_ROWS)
        self.scored = self.first(min(wanted, _CELLS_OF_ALL_ATTRIBUTES // (classes * attributes)))

    def first(self, count: int) -> Cases:
        """Return up to `count` rows, weighted to make up for the order's taste for heavy ones."""
        weights = self.table.weights[:count]
        if count < len(self.table):
            weights = np.maximum(weights / self._priorities[count], 1)
            weights *= min(self.table.total / weights.sum(), 1)  # no more evidence than all have
        return Cases(self.table.labels[:count], weights.astype(np.float32), len(self.prior))


def near_groups(points: Array) -> Array:
    """Return groups of three near rows, as groups by members.

    Their means are the centres of local factors. No row is in two groups, since overlapping means
    could be solved for the rows. A row whose neighbours are all taken is in none. The classes play
    no part: a row would otherwise shape a centre by its class, and flatter its left-out score.
    """
    points = points.round(_DIGITS)
    if (dimension := points.shape[1]) > _MOST_DIMENSIONS:
        points = points @ np.random.default_rng(0).normal(size=(dimension, _MOST_DIMENSIONS))
    ranks = np.arange(1, min(_PARTNERS, len(points)) + 1)
    groups, taken = [], set[int]()
    for row, near in enumerate(KDTree(points).query(points, ranks)[1].tolist()):
        if row not in taken and len(free := [i for i in near if i not in taken]) >= LEAST_ROWS:
            groups.append(free[:LEAST_ROWS])
            taken.update(groups[-1])
    return np.array(groups, dtype=np.intp).reshape(-1, LEAST_ROWS)
