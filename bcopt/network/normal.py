"""The normal distribution of a row's unknown numbers, given its categories and its other numbers.

Under Gaussian regressions the log-density is −½ Σ (standardised residual)² but for a constant, and
each residual is linear in the unknown numbers. So conditioning is a least-squares problem. It is
solved by a QR factorisation, which stays accurate where a child nearly copies its parents.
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
# The nodes of the quadrature in each bin, by how many numbers are binned together. The last number
# needs none. The error of a probability is about 1e-6 with two numbers, and 1e-3 at worst with
# four.
QUADRATURE_NODES = {1: 1, 2: 128, 3: 32, 4: 12}


class Conditional(NamedTuple):
    """The distribution of some rows' unknown numbers, which take the last of each row's slots."""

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
    """Condition the regressions that are `counted` on all but the `unknown` numbers.

    Both masks are regressions by rows. Student's t is taken for a Gaussian.
    """
    width = int(unknown.sum(axis=0).max())
    step = max(_CELLS_AT_ONCE // ((width + 2) * (len(regressions) + width + 1)), 1)
    for first in range(0, len(evidence), step):
        part = slice(first, first + step)
        own, mask = evidence.take(part), unknown[:, part]
        spare, each = width - mask.sum(axis=0), np.arange(len(own))[:, None]
        places = np.where(mask, spare + mask.cumsum(axis=0) - 1, -1)
        slots = {factor.child: place for factor, place in zip(regressions, places, strict=True)}
        # An equation for each regression, and for each spare slot. After the slots come the right
        # side, and a column that takes the known numbers' slopes and is dropped.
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

    The result has an axis for each number, and then one for the rows. The last number is integrated
    over its own quantiles within each bin, and the others given it in turn (Genz, 1992).
    """
    count = len(cuts)
    mean, root = normal.mean[:, -count:], normal.root[:, -count:, -count:]
    step = max(_CELLS_AT_ONCE // quadrature_cells([len(own) + 1 for own in cuts]), 1)
    pieces = [slice(first, first + step) for first in range(0, len(mean), step)]
    nodes = QUADRATURE_NODES[count]
    logs = [_integrate(mean[piece].T, root[piece], cuts, nodes) for piece in pieces]
    return np.concatenate(logs, axis=-1)


def quadrature_cells(bins: Sequence[int]) -> int:
    """Return the work of `log_bin_probabilities` for each row."""
    return int(np.prod(bins, dtype=object) * QUADRATURE_NODES[len(bins)] ** (len(bins) - 1))


def _integrate(mean: Array, root: Array, cuts: Sequence[Array], nodes: int) -> Array:
    """`mean` has an axis for the numbers, any further axes, and one for the rows."""
    edges = np.array([-np.inf, *cuts[-1], np.inf]).reshape(-1, *[1] * (mean.ndim - 1))
    standard = (edges - mean[-1]) * np.abs(root[:, -1, -1])
    # A bin in the upper tail is mirrored, since only the lower tail keeps its digits.
    sign = np.where(standard[:-1] > 0, -1, 1)
    ends = log_ndtr(sign * standard[:-1]), log_ndtr(sign * standard[1:])
    below, up_to = np.minimum(*ends), np.maximum(*ends)
    with np.errstate(divide="ignore"):
        log_mass = up_to + np.log(-np.expm1(below - up_to))
    if len(cuts) == 1:
        return log_mass
    log_shares, log_weights = (x.reshape(-1, *[1] * mean.ndim) for x in _legendre(nodes))
    quantiles = sign * ndtri_exp(np.logaddexp(below, log_mass + log_shares))
    # Given the last number, the others' mean moves along this direction, and their root stays.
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
