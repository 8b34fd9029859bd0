"""Conditioning in a linear Gaussian network: the distribution of a row's unobserved numbers.

Given the discrete nodes, the log-density is −½ Σ (standardised residual)² plus a constant, and each
residual is linear in the unobserved numbers. So conditioning is a least-squares problem. It is
solved by a QR factorisation (the square-root information form), which stays accurate where a child
is almost a deterministic function of its parents.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp, roots_legendre

from bcopt.aliases import Array
from bcopt.data.table import EncodedRows
from bcopt.network.factor import Factor

_CELLS_AT_ONCE = 2**20  # bounds the memory
# Gauss–Legendre nodes per bin, by the number of variables whose bins are integrated over jointly.
# The innermost integral is a difference of normal CDFs, and needs none. The error of a probability
# is about 1e-6 with two variables, and 1e-3 at worst with four.
QUADRATURE_NODES = {1: 1, 2: 128, 3: 32, 4: 12}


class Conditional(NamedTuple):
    """The multivariate normal distribution of the unobserved numbers in each of some rows.

    Rows differ in how many numbers they lack, so all are padded to the same number of coordinates,
    or slots. A row's unobserved numbers take its last slots, and the others are standard normal.
    """

    rows: slice
    slots: dict[int, Array]  # by node: its slot in each row, or −1 where it is known
    mean: Array  # rows by slots
    root: Array  # rows by slots by slots: the upper triangular R for which the precision is RᵀR
    log_evidence: Array  # the log of the regressions' product, integrated over the unknown numbers

    def fill(self, values: dict[int, Array], numbers: Array) -> None:
        """Write `numbers`, which are rows by slots, into the unknown places of `values`."""
        for v, slots in self.slots.items():
            unknown = np.flatnonzero(slots >= 0)
            values[v][self.rows][unknown] = numbers[unknown, slots[unknown]]


def conditionals(
    regressions: Sequence[Factor], evidence: EncodedRows, unknown: Array, counted: Array
) -> Iterator[Conditional]:
    """Yield the distribution of the `unknown` numbers given the others, in batches of rows.

    Only the regressions that `counted` marks take part. Both masks are regressions by rows. A
    regression with Student's t noise is approximated by a Gaussian of the same scale.
    """
    width = int(unknown.sum(axis=0).max())
    step = max(_CELLS_AT_ONCE // ((width + 2) * (len(regressions) + width + 1)), 1)
    for first in range(0, len(evidence), step):
        part = slice(first, first + step)
        own, mask = evidence.take(part), unknown[:, part]
        spare, each = width - mask.sum(axis=0), np.arange(len(own))[:, None]
        places = np.where(mask, spare + mask.cumsum(axis=0) - 1, -1)
        slots = {factor.child: place for factor, place in zip(regressions, places, strict=True)}
        # The system has an equation for each regression, and one for each padding slot. Its columns
        # are the slots, the right-hand side, and a scratch column, which receives the slopes of the
        # observed numbers and is then dropped.
        system = np.zeros((len(own), len(regressions) + width + 1, width + 2))
        system[:, -width - 1 :, :width] = np.eye(width + 1, width) * (
            np.arange(width) < spare[:, None, None]
        )
        log_evidence = mask.sum(axis=0) * np.log(2 * np.pi) / 2
        for i, factor in enumerate(regressions):
            intercept, slopes, scale = factor.lines_of(own, own.codes[-1])
            line, weight = np.column_stack([-slopes, np.ones(len(own))]), counted[i, part] / scale
            at = np.column_stack([slots.get(u, np.full(len(own), -1)) for u in factor.numbers])
            numbers = np.column_stack([own.values[u] for u in factor.numbers])
            known = np.where(at < 0, np.nan_to_num(numbers), 0)
            system[each, i, at] = line * weight[:, None]
            system[:, i, width] = (intercept - (line * known).sum(axis=1)) * weight
            log_evidence -= counted[i, part] * np.log(np.sqrt(2 * np.pi) * scale)
        triangle: Any = np.linalg.qr(system[..., :-1], mode="r")
        root = triangle[:, :-1, :-1]
        mean = np.linalg.solve(root, triangle[:, :-1, -1:])[..., 0]
        log_evidence -= np.log(np.abs(root.diagonal(axis1=1, axis2=2))).sum(axis=1)
        yield Conditional(part, slots, mean, root, log_evidence - triangle[:, -1, -1] ** 2 / 2)


def log_bin_probabilities(normal: Conditional, cuts: Sequence[Array]) -> Array:
    """Return the log-probability of each combination of bins of the numbers in the last slots.

    These are multivariate normal probabilities of rectangles, computed by separation of variables
    (Genz, 1992): the last number is integrated over its quantiles within each bin by Gauss–Legendre
    quadrature, and the others are integrated recursively, conditional on it. The result has an axis
    for each number, and then one for the rows.
    """
    count = len(cuts)
    mean, root = normal.mean[:, -count:], normal.root[:, -count:, -count:]
    step = max(_CELLS_AT_ONCE // quadrature_cells([len(own) + 1 for own in cuts]), 1)
    pieces = [slice(first, first + step) for first in range(0, len(mean), step)]
    nodes = QUADRATURE_NODES[count]
    logs = [_integrate(mean[piece].T, root[piece], cuts, nodes) for piece in pieces]
    return np.concatenate(logs, axis=-1)


def quadrature_cells(bins: Sequence[int]) -> int:
    """Return how many values `log_bin_probabilities` computes per row, for these bin counts."""
    return int(np.prod(bins, dtype=object) * QUADRATURE_NODES[len(bins)] ** (len(bins) - 1))


def _integrate(mean: Array, root: Array, cuts: Sequence[Array], nodes: int) -> Array:
    """Integrate over the bins of the last number, and recursively over those of the others.

    `mean` has an axis for the numbers, any further axes, and one for the rows.
    """
    edges = np.array([-np.inf, *cuts[-1], np.inf]).reshape(-1, *[1] * (mean.ndim - 1))
    standard = (edges - mean[-1]) * np.abs(root[:, -1, -1])
    # A bin in the upper tail is mirrored, since the normal CDF is precise only in the lower tail.
    sign = np.where(standard[:-1] > 0, -1, 1)
    ends = log_ndtr(sign * standard[:-1]), log_ndtr(sign * standard[1:])
    below, up_to = np.minimum(*ends), np.maximum(*ends)
    with np.errstate(divide="ignore"):
        log_mass = up_to + np.log(-np.expm1(below - up_to))
    if len(cuts) == 1:
        return log_mass
    log_shares, log_weights = (x.reshape(-1, *[1] * mean.ndim) for x in _legendre(nodes))
    quantiles = sign * ndtri_exp(np.logaddexp(below, log_mass + log_shares))
    # Conditioning on the last number shifts the others' mean along this direction. Their precision
    # is the leading block of the joint one, whatever its value.
    direction = -np.linalg.solve(root[:, :-1, :-1], root[:, :-1, -1:])[..., 0].T
    direction = (direction / np.abs(root[:, -1, -1])).reshape(len(direction), *[1] * mean.ndim, -1)
    moved = mean[:-1, None, None] + direction * quantiles
    others = _integrate(moved, root[:, :-1, :-1], cuts[:-1], nodes)
    return logsumexp(others + log_weights, axis=len(cuts) - 1) + log_mass


@cache
def _legendre(nodes: int) -> tuple[Array, Array]:
    """Return the logs of the nodes and weights of Gauss–Legendre quadrature from 0 to 1."""
    places, weights = roots_legendre(nodes)
    return np.log((places + 1) / 2), np.log(weights / 2)
