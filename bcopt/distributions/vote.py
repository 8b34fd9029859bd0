"""A local factor that counts the classes of the training rows near a row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from bcopt.aliases import Array
from bcopt.data.encoded import EncodedRows

_PRIOR_ROWS = 0.3  # added to every tally in the classes' proportions, so that none is empty
_UNSEEN_CLASS = 0.5  # rows that each class gains in those proportions
# Added to a squared reach, which is 0 where a row lies on the only centre.
_LEAST_REACH = 1e-3


@dataclass(eq=False)
class Vote:
    """The classes at the centres nearest to a row, in the numeric attributes of one family.

    A centre at the squared distance d counts (1 − d / h)², where h is that of the k-th nearest
    centre. For each k in `ranks`, the factor is log(a class's share of the tally / its share of
    all rows). A row with a gap in `columns` gets 0.
    """

    child: int
    columns: tuple[int, ...]
    metric: Array  # takes the warped columns to the coordinates of the centres
    centres: Array
    counts: Array  # centres by classes: the training rows that each centre stands for
    ranks: tuple[int, ...]
    weights: Array  # one for each rank

    def log_scores(self, rows: EncodedRows) -> Array:
        """Return rows by classes, for rows whose values are warped."""
        points = np.column_stack([rows.values[v] for v in self.columns])
        complete = ~np.isnan(points).any(axis=1)
        distances, places = self.nearest(points[complete], max(self.ranks))
        result = np.zeros((len(rows), self.counts.shape[1]))
        for rank, weight in zip(self.ranks, self.weights, strict=True):
            tallies = self.tallies(closeness(distances[:, :rank]), places[:, :rank])
            result[complete] += weight * self.log_ratios(tallies)
        return result

    def nearest(self, points: Array, count: int) -> tuple[Array, Array]:
        """Return the squared distances and places of up to `count` centres, the nearest first."""
        count = min(count, len(self.centres))
        distances, places = self._tree.query(points @ self.metric, np.arange(1, count + 1))
        return distances**2, places

    def tallies(self, says: Array, places: Array) -> Array:
        """Return rows by classes: the counts at each row's centres, weighted by their `says`."""
        rows, count = places.shape
        starts = np.arange(rows + 1) * count
        ballots = csr_array((says.ravel(), places.ravel(), starts), (rows, len(self.centres)))
        return np.asarray(ballots @ self.counts)

    def log_ratios(self, tallies: Array) -> Array:
        totals = tallies.sum(axis=1, keepdims=True)
        return np.log((tallies / self._shares + _PRIOR_ROWS) / (totals + _PRIOR_ROWS))

    @cached_property
    def _shares(self) -> Array:
        members = self.counts.sum(axis=0) + _UNSEEN_CLASS
        return members / members.sum()

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.centres)


def closeness(distances: Array) -> Array:
    """Weigh ascending squared distances. The last gets 0, so that ties with it do not matter."""
    last = distances[:, -1:]
    return ((last - distances) / (last + _LEAST_REACH)) ** 2
