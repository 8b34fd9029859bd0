"""Fitting a `Vote`, and scoring each training row as if it had not voted."""

from functools import cache

import numpy as np

from bcopt.aliases import Array
from bcopt.data.columns import LEAST_ROWS
from bcopt.data.encoded import EncodedRows
from bcopt.discriminative.sample import Sample, near_groups
from bcopt.distributions.bumps import Scope, is_complete
from bcopt.distributions.vote import Vote, closeness

_MOST_CENTRES = 2048  # bounds a saved model, and the time to search them
_RANKS = (5, 32)  # a sharp vote and a smooth one; the larger sets the time to predict
# Added to the variances within classes, so that a direction with none is not stretched for ever.
_RIDGE = 0.1
_TRIAL_ROWS = 600  # are scored to tell whether a parent is idle
_FEWEST_COLUMNS = 2  # on one, a vote adds little to the table
_ROUNDING = 1e-9  # of a row's weight


def fit_vote(sample: Sample, rows: EncodedRows, scope: Scope) -> tuple[Vote, Array] | None:
    """Return a vote with weights of 1, and its left-out scores for each rank.

    `rows` are the sample's, warped. There is no vote if too few of them are without gaps.
    """
    if is_complete(rows, scope.columns).sum() < 2 * LEAST_ROWS:
        return None
    scope = _without_idle_parents(sample, rows.take(slice(_MOST_CENTRES)), scope)
    return _fit(sample, rows, scope, len(sample.scored))


def _without_idle_parents(sample: Sample, rows: EncodedRows, scope: Scope) -> Scope:
    """Give up parents while that lowers the left-out loss: each one thins out the neighbours."""
    if is_complete(rows, scope.columns).sum() < LEAST_ROWS:
        return scope
    cases = sample.first(_TRIAL_ROWS)

    @cache
    def loss(trial: Scope) -> float:
        scores = _fit(sample, rows, trial, len(cases))[1]
        return cases.posteriors(sample.prior[:, None] + scores.mean(axis=0))[1]

    while len(scope.columns) > _FEWEST_COLUMNS:
        child, columns = scope
        fewer = [Scope(child, tuple(v for v in columns if v != u)) for u in columns if u != child]
        best = min(fewer, key=loss)
        if loss(best) >= loss(scope):
            break
        scope = best
    return scope


def _fit(sample: Sample, rows: EncodedRows, scope: Scope, count: int) -> tuple[Vote, Array]:
    """Fit a vote to `rows`, and score the first `count` of them."""
    table, classes = sample.table, len(sample.prior)
    complete = np.flatnonzero(is_complete(rows, scope.columns))
    points = np.column_stack([rows.values[v][complete] for v in scope.columns])
    labels, weights = table.labels[complete], table.weights[complete]

    metric = _within_class_metric(points, labels, weights, classes)
    groups = near_groups(points[: LEAST_ROWS * _MOST_CENTRES] @ metric)
    means, centre_of_group = np.unique(points[groups].mean(axis=1), axis=0, return_inverse=True)
    counts = np.zeros((len(means), classes))
    vote = Vote(*scope, metric, means @ metric, counts, _RANKS, np.ones(len(_RANKS)))

    # A row is counted at the centre of its group, or else at the nearest.
    own = np.full(len(points), -1)
    own[groups] = centre_of_group.reshape(-1, 1)
    is_member = own >= 0
    own[~is_member] = vote.nearest(points[~is_member], 1)[1][:, 0]
    np.add.at(vote.counts, (own, labels), weights)

    scored = complete[complete < count]
    first, leaving = slice(len(scored)), sample.leaving[scored]
    moves_centre = is_member[first] & (leaving > weights[first] * (1 - _ROUNDING))
    scores = np.zeros((len(_RANKS), classes, count), dtype=np.float32)
    scores[:, :, scored] = _left_out(
        vote, points[first], own[first], labels[first], leaving, moves_centre
    )
    return vote, scores


def _within_class_metric(points: Array, labels: Array, weights: Array, classes: int) -> Array:
    """Return the map that makes the classes round, and leaves a mean variance of 1."""
    members = np.bincount(labels, weights, classes)[labels]
    class_means = [np.bincount(labels, weights * x, classes)[labels] / members for x in points.T]
    within = points - np.transpose(class_means)
    variances, axes = np.linalg.eigh((within.T * weights) @ within / weights.sum())
    metric = axes / np.sqrt(variances + _RIDGE)
    spread = np.sqrt((points @ metric).var(axis=0).mean())
    return metric / max(spread, _RIDGE)


def _left_out(
    vote: Vote, points: Array, own: Array, labels: Array, leaving: Array, moves_centre: Array
) -> Array:
    """Take each row's weight off its `own` centre, and its pull off that centre's place."""
    distances, places = vote.nearest(points, max(vote.ranks) + 1)
    # The mean of the group's other rows lies on the same line, and farther away.
    distances[(places == own[:, None]) & moves_centre[:, None]] *= (
        LEAST_ROWS / (LEAST_ROWS - 1)
    ) ** 2
    order = np.argsort(distances, axis=1, kind="stable")
    distances, places = (np.take_along_axis(x, order, axis=1) for x in (distances, places))

    scores = []
    for rank in vote.ranks:
        shares, voters = closeness(distances[:, :rank]), places[:, :rank]
        tallies = vote.tallies(shares, voters)
        own_share = (shares * (voters == own[:, None])).sum(axis=1)
        tallies[np.arange(len(points)), labels] -= own_share * leaving
        scores.append(vote.log_ratios(np.maximum(tallies, 0)).T)
    return np.array(scores)
