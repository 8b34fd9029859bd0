"""One weight for each factor, fitted to the left-out likelihood of the class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bcopt.aliases import Array
from bcopt.discriminative.candidates import Candidate, Candidates, Slot
from bcopt.discriminative.sample import Sample

# The penalties, in nats, as chosen on the accuracy benchmark's development tables. A weight
# departs from its group's mean by about 1 / √_TO_MEAN, unless the rows insist.
_TO_MEAN, _TO_ZERO = 30.0, 2.0
_FAR = 0.2  # past this the pull stops growing, so that one factor can outweigh many copies
_FIRST_WEIGHT = 0.1  # near where the weights of a few dozen attributes end
_MOST_STEPS = 60
_TOLERANCE = 1e-3  # of the loss's relative fall in a step; a closer optimum predicts no better
_TOLERATED_ROWS = 5000  # past so many rows it does, and the tolerance falls with their square


class Weighed(NamedTuple):
    """The weights of each group of factors, and the left-out log-scores that they give."""

    weights: list[Array]
    scores: Array


def slot_scores(
    candidates: Candidates, structures: Sequence[tuple[dict[Slot, Candidate], Array]]
) -> dict[Slot, Array]:
    """Return the scores that each weight multiplies, summed over the structures that share it.

    Each structure comes with its say in each class.
    """
    used = [(slot, each, say) for factors, say in structures for slot, each in factors.items()]
    candidates.forget_all_but(each for _, each, _ in used)
    has_parents = {slot for slot, each, _ in used if each.parents}
    scores: dict[Slot, Array] = {}
    for slot, each, say in used:
        if slot in has_parents or not slot.with_parents:
            part = say.astype(np.float32)[:, None] * candidates.scores(each)
            scores[slot] = scores[slot] + part if slot in scores else part
    return scores


def weigh(
    sample: Sample, groups: Sequence[Sequence[Array]], start: Sequence[float] = ()
) -> Weighed:
    """Minimise the log loss of the factors' weighted scores over w ≥ 0, plus a penalty.

    `start` gives the first few weights to start from.
    """
    cases, prior = sample.scored, sample.prior.astype(np.float32)[:, None]
    sizes = np.array([len(group) for group in groups])
    group_of = np.repeat(np.arange(len(groups)), sizes)
    stacked = np.array([scores for group in groups for scores in group], dtype=np.float32)
    stacked = stacked.reshape(-1, *cases.truth.shape)
    # With each row's own class at 0, the gradient is the scores times the posteriors.
    stacked -= stacked[:, cases.labels, np.arange(len(cases))][:, None]
    flat = stacked.reshape(len(stacked), cases.truth.size)

    def log_scores(w: Array) -> Array:
        return (w.astype(np.float32) @ flat).reshape(cases.truth.shape) + prior

    def weighted_posteriors(w: Array) -> tuple[Array, float]:
        p, loss = cases.posteriors(log_scores(w))
        return (p * cases.weights).ravel(), loss

    w = np.full(len(flat), _FIRST_WEIGHT)
    w[: len(start)] = start
    # In these units, the loss curves about equally along every weight.
    curvature = np.einsum("fi,fi,i->f", flat, flat, weighted_posteriors(w)[0])
    unit = (curvature.astype(float) + _TO_MEAN) ** -0.5

    def objective(scaled: Array) -> tuple[float, Array]:
        w = scaled * unit
        p, loss = weighted_posteriors(w)
        penalty, pull = _penalty(w, group_of)
        return loss + penalty, (flat @ p + pull) * unit

    if len(w):
        tolerance = _TOLERANCE * min(_TOLERATED_ROWS / float(cases.weights.sum()), 1) ** 2
        bounds, options = [(0, None)] * len(w), {"maxiter": _MOST_STEPS, "ftol": tolerance}
        w = unit * minimize(objective, w / unit, jac=True, bounds=bounds, options=options).x
    return Weighed(np.split(w, np.cumsum(sizes)[:-1]), log_scores(w))


def _penalty(w: Array, group_of: Array) -> tuple[float, Array]:
    """Return a pseudo-Huber pull toward each group's mean plus a ridge, and their gradient."""

    def centred(values: Array) -> Array:
        return values - np.bincount(group_of, values)[group_of] / np.bincount(group_of)[group_of]

    departure = centred(w)
    stretch = np.hypot(1, departure / _FAR)
    value = _TO_MEAN * _FAR**2 * (stretch - 1).sum() + _TO_ZERO * (w @ w) / 2
    return value, _TO_MEAN * centred(departure / stretch) + _TO_ZERO * w
