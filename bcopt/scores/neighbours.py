"""The second k-nearest-neighbour (KSG) estimator of mutual information (Kraskov et al., 2004).

    I = ψ(k) − 1/k + ψ(N) − mean(ψ(n_x) + ψ(n_y))

A point's k nearest neighbours are found in the maximum norm. Its radius along x is the largest
distance in x to any of them, and n_x counts the other points whose x is within that radius.
Likewise for y.
"""

import math

import numpy as np

from bcopt.aliases import Array
from bcopt.compiled import compiled, inner_loop

_INSIDE = 1e-14  # added to a radius, so that rounding keeps the farthest neighbour within it


@compiled
def information(
    values: Array, ranks: Array, order: Array, pairs: Array, k: int, digamma: Array
) -> tuple[Array, Array]:
    """Return each pair's estimate, and its number of rows, on the rows in which neither is missing.

    `values` is columns by rows, with no ties. `order` sorts each column, and `ranks` are those of
    the values before their ties were broken. `digamma` holds ψ(0), ψ(1) and so on.
    """
    estimates, counts = np.zeros(len(pairs)), np.zeros(len(pairs))
    rows = values.shape[1]
    place, x_place = np.empty(rows, dtype=np.int64), np.empty(rows, dtype=np.int64)
    xs, ys, radii = np.empty(rows), np.empty(rows), np.empty((2, rows))
    for pair in range(len(pairs)):
        u, v, n = pairs[pair, 0], pairs[pair, 1], 0
        first, last = np.full(2, -1), np.full(2, -1)  # each column's least and greatest rank
        for row in order[u]:
            if not math.isnan(values[u, row] + values[v, row]):
                xs[n], place[row], last[0] = values[u, row], n, ranks[u, row]
                first[0] = first[0] if n else last[0]
                n += 1
        n = 0
        for row in order[v]:
            if not math.isnan(values[u, row] + values[v, row]):
                ys[n], x_place[n], last[1] = values[v, row], place[row], ranks[v, row]
                first[1] = first[1] if n else last[1]
                n += 1
        counts[pair] = n
        if n > 2 and first[0] < last[0] and first[1] < last[1]:  # a constant has the estimate 0
            own_k, total = min(k, n - 1), 0.0
            _find_radii(xs[:n], ys[:n], x_place[:n], own_k, radii)
            for i in range(n):
                total += digamma[_within(xs[:n], xs[x_place[i]], radii[0, i])]
                total += digamma[_within(ys[:n], ys[i], radii[1, i])]
            estimates[pair] = digamma[own_k] - 1 / own_k + digamma[n] - total / n
    return estimates, counts


@compiled
def _find_radii(xs: Array, ys: Array, x_place: Array, k: int, radii: Array) -> None:
    """Write each point's radius along x into radii[0], and along y into radii[1].

    Point i is (xs[x_place[i]], ys[i]), and `xs` and `ys` ascend. The points are cut along x into
    strips of equal count, each sorted by y. The search for neighbours goes up and down the point's
    own strip, and then the strips to each side, until none can hold a nearer point.
    """
    n = len(ys)
    size = int(math.sqrt(2 * k * n))  # a strip is then about as wide as a neighbourhood
    strips = (n + size - 1) // size
    strip_x, strip_y = np.empty(n), np.empty(n)
    passed = np.arange(strips) * size  # in each strip, the first point that is not below this one
    for i in range(n):
        strip = x_place[i] // size
        strip_x[passed[strip]], strip_y[passed[strip]] = xs[x_place[i]], ys[i]
        passed[strip] += 1
    for strip in range(strips):
        passed[strip] = strip * size

    distances, nearest = np.empty(k), np.empty(k, dtype=np.int64)
    for i in range(n):
        x, y, own = xs[x_place[i]], ys[i], x_place[i] // size
        distances[:] = np.inf
        for side in (-1, 1):
            strip = own if side < 0 else own + 1
            while 0 <= strip < strips:
                start, end = strip * size, min((strip + 1) * size, n)
                if max(xs[start] - x, x - xs[end - 1]) >= distances[k - 1]:
                    break
                j = passed[strip] + (strip == own)
                while j < end and strip_y[j] - y < distances[k - 1]:
                    _keep_if_nearer(max(strip_y[j] - y, abs(strip_x[j] - x)), j, distances, nearest)
                    j += 1
                j = passed[strip] - 1
                while j >= start and y - strip_y[j] < distances[k - 1]:
                    _keep_if_nearer(max(y - strip_y[j], abs(strip_x[j] - x)), j, distances, nearest)
                    j -= 1
                strip += side
        passed[own] += 1
        along_x = along_y = 0.0
        for j in nearest:
            along_x, along_y = max(along_x, abs(strip_x[j] - x)), max(along_y, abs(strip_y[j] - y))
        radii[0, i], radii[1, i] = along_x + _INSIDE, along_y + _INSIDE


@inner_loop
def _keep_if_nearer(distance: float, point: int, distances: Array, nearest: Array) -> None:
    """Insert a point into the ascending list of the nearest so far."""
    place = len(distances) - 1
    if distance < distances[place]:
        while place and distances[place - 1] > distance:
            distances[place], nearest[place] = distances[place - 1], nearest[place - 1]
            place -= 1
        distances[place], nearest[place] = distance, point


@inner_loop
def _within(ascending: Array, centre: float, radius: float) -> int:
    """Count the other values within a radius, by two binary searches that take no branches."""
    below, up_to, length = -1, -1, len(ascending) + 1
    while length > 1:
        half = length // 2
        below += half * (ascending[below + half] < centre - radius)
        up_to += half * (ascending[up_to + half] <= centre + radius)
        length -= half
    return up_to - below - 1
