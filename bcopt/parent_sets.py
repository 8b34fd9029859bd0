"""Parent sets as arrays: a row for each set, of ascending positions, padded in front with -1."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from math import comb
from typing import Any

import numpy as np

from bcopt import limits
from bcopt.aliases import Array
from bcopt.compiled import compiled

NONE = -1
POSITION = np.int16  # holds any node, and keeps millions of sets small
_CACHED_SHAPES = 16  # most children choose among equally many candidates
_TIE = 1e-9  # where ties are to be kept, a set must lose by this share of the gains too


def from_lists(sets: Iterable[Sequence[int]]) -> Array:
    listed = list(sets)
    width = max(map(len, listed), default=0)
    rows = [[NONE] * (width - len(parents)) + sorted(parents) for parents in listed]
    return np.array(rows, dtype=POSITION).reshape(len(listed), width)


def to_tuples(sets: Array, labels: Array | None = None) -> list[tuple[Any, ...]]:
    """Return each set's positions, or the `labels` at those."""
    result = np.empty(len(sets), dtype=object)
    for size, rows in by_size(sets):
        members = sets[rows, sets.shape[1] - size :].T
        columns = (members if labels is None else labels[members]).tolist()
        result[rows] = np.fromiter(zip(*columns, strict=True) if size else [()] * len(rows), object)
    return result.tolist()


def joined(parts: Sequence[Array]) -> Array:
    """Put arrays of sets below each other, at the width of the widest."""
    width = max((part.shape[1] for part in parts), default=0)
    result, start = np.full((sum(map(len, parts)), width), NONE, dtype=POSITION), 0
    for part in parts:
        result[start : start + len(part), width - part.shape[1] :] = part
        start += len(part)
    return result


def sizes(sets: Array) -> Array:
    return sum((column != NONE for column in sets.T), np.zeros(len(sets), dtype=POSITION))


def count_among(sets: Array, nodes: Array) -> Array:
    """Count each set's members among some nodes, which are given as a Boolean for each node."""
    marks = np.append(nodes, False).astype(POSITION)
    return sum((marks.take(column) for column in sets.T), np.zeros(len(sets), dtype=POSITION))


def without(sets: Array, place: int) -> Array:
    """Remove from each set the member in one column."""
    rest = np.full_like(sets, NONE)
    rest[:, 1 : place + 1], rest[:, place + 1 :] = sets[:, :place], sets[:, place + 1 :]
    return rest


@lru_cache(_CACHED_SHAPES)
def choices(count: int, size: int) -> Array:
    """Return every way to choose `size` of `count` places, ordered by their last place."""
    if size == 0:
        return np.empty((1, 0), dtype=POSITION)
    shorter, lasts = choices(count - 1, size - 1), np.arange(size - 1, count, dtype=POSITION)
    lengths = [comb(last, size - 1) for last in lasts.tolist()]
    heads = np.concatenate([shorter[:length] for length in lengths])
    return np.column_stack([heads, np.repeat(lasts, lengths)])


def subsets(pool: Array, size: int, certain: Sequence[int] = ()) -> Array:
    """Return each choice of `size` nodes from an ascending pool, together with `certain`."""
    chosen = pool.astype(POSITION)[choices(len(pool), size)]
    if not len(certain):
        return chosen
    always = np.tile(np.array(certain, dtype=POSITION), (len(chosen), 1))
    return np.sort(np.hstack([chosen, always]), axis=1)


class SetIndex:
    """Finds sets among those of an array."""

    def __init__(self, sets: Array) -> None:
        self._width, self._base = sets.shape[1], int(sets.max(initial=0)) + 3
        keys = self._keys(sets)
        self._order = np.argsort(keys, kind="stable")
        self._sorted = keys[self._order]

    def find(self, sets: Array) -> Array:
        """Return each set's first row in the array, or NONE."""
        if not len(self._order):
            return np.full(len(sets), NONE)
        extra = max(sets.shape[1] - self._width, 0)
        too_large = (sets[:, :extra] != NONE).any(axis=1)
        keys = self._keys(joined([sets[:, extra:], np.empty((0, self._width))]))
        places = np.minimum(np.searchsorted(self._sorted, keys), len(self._order) - 1)
        return np.where((self._sorted[places] == keys) & ~too_large, self._order[places], NONE)

    def distinct(self) -> Array:
        """Return the ascending rows in which each set first stands."""
        first = np.ones(len(self._order), dtype=bool)
        first[1:] = self._sorted[1:] != self._sorted[:-1]
        return np.sort(self._order[first])

    def _keys(self, sets: Array) -> Array:
        if self._base**self._width > np.iinfo(np.int64).max:
            return np.ascontiguousarray(sets).view(f"V{sets.itemsize * self._width}").ravel()
        # The last member is the leading digit, so that `choices` lists its sets in sorted order.
        keys = np.zeros(len(sets), dtype=np.int64)
        for column in sets.T[::-1]:
            keys *= self._base
            keys += np.minimum(column + 1, self._base - 1)
        return keys


def by_size(sets: Array) -> Iterator[tuple[int, Array]]:
    """Yield each size that occurs, from the smallest, with the rows of its sets."""
    counts = sizes(sets)
    for size in range(sets.shape[1] + 1):
        if len(rows := np.flatnonzero(counts == size)):
            yield size, rows


def checked(sets: Array, nodes: int) -> Array:
    """Return a user's array of sets in the form that this module keeps."""
    is_integer = sets.ndim == 2 and sets.dtype.kind == "i"
    if not is_integer or sets.min(initial=0) < NONE or sets.max(initial=0) >= nodes:
        raise ValueError(
            f"An array of parent sets has a row for each set, of positions from 0 to {nodes - 1}, "
            "with -1 where a set has fewer."
        )
    sets = sets.astype(POSITION, copy=False)
    if all(((left < right) | (left == NONE)).all() for left, right in pairwise(sets.T)):
        return sets
    sets = np.sort(sets, axis=1)
    if ((sets[:, 1:] == sets[:, :-1]) & (sets[:, 1:] != NONE)).any():
        raise ValueError("A parent set holds the same position twice.")
    return sets


def count(pool: int, sizes: Iterable[int]) -> int:
    return sum(comb(pool, size) for size in sizes)


def dominated(sets: Array, gain: Array, may_leave: Array, margin: float | None = None) -> Array:
    """Mark the sets that are not `unbeaten`, for gains that are all known."""
    marks = np.ones(len(sets), dtype=bool)
    marks[unbeaten(sets, lambda rows, _: gain[rows], may_leave, margin)[0]] = False
    return marks


def unbeaten(
    sets: Array,
    gain_of: Callable[[Array | slice, Array], Array],
    may_leave: Array,
    margin: float | None,
    pinned: Array | None = None,
) -> tuple[Array, Array]:
    """Prune each of a child's sets for which a subset gains as much, or over `margin` more.

    Returns the rows of the others, and how far their best subsets are ahead of them. The subset may
    lack only nodes that `may_leave`. A `pinned` set neither goes nor replaces one. `gain_of(rows,
    floor)` is asked about the sets of each size in turn, from the smallest. A set that gains no
    more than its floor is pruned, so for that it may answer minus infinity.
    """
    gain, floor = np.empty((2, len(sets)))
    # The highest gain of a set or of one that can replace it. The last entry is for absent sets.
    best = np.full(len(sets) + 1, -np.inf)
    largest = lead = 0.0
    for rows, smaller in _subset_rows(sets):
        if not may_leave.all():
            members = sets[rows, sets.shape[1] - len(smaller) :].T
            smaller = np.where(may_leave[members], smaller, NONE)
        below = best.take(smaller).max(axis=0, initial=-np.inf)
        is_pinned = np.flatnonzero(() if pinned is None else pinned[rows])
        rival = below.copy()
        rival[is_pinned] = -np.inf
        floor[rows] = rival
        gain[rows] = own = gain_of(rows, rival - lead)
        rival = np.maximum(own, below)
        rival[is_pinned] = below[is_pinned]
        best[rows] = rival
        if margin is not None:
            largest = np.abs(own[own > -np.inf]).max(initial=largest)
            lead = margin + _TIE * largest + np.finfo(float).tiny
    kept = np.flatnonzero(gain > floor - lead)
    return kept, floor[kept] - gain[kept]


def _subset_rows(sets: Array) -> list[tuple[Array | slice, Array]]:
    """For each size that occurs, give its rows, and for each member the rows that lack only it."""
    # Most children's lists differ only in the nodes' numbers, so those are made alike. Such a list
    # starts with its smallest sets, and those show which nodes it has.
    present = np.unique(sets[: limits.ATTRIBUTES + 2])
    for absent in np.setdiff1d(np.arange(present.max(initial=0)), present)[:1].tolist():
        sets = sets if (sets == absent).any() else sets - (sets > absent)
    if not (_latest and np.array_equal((latest := _latest[0])[0], sets)):
        _latest[:] = [latest := (sets.copy(), _rows_by_size(sets))]
    return latest[1]


_latest: list[tuple[Array, list[tuple[Array | slice, Array]]]] = []  # the last list, and its answer


def _rows_by_size(sets: Array) -> list[tuple[Array | slice, Array]]:
    tags = np.append(
        random_tags(int(sets.max(initial=0)) + 1), np.uint64(0)
    )  # the last for padding
    slots = np.full(4 << len(sets).bit_length(), NONE, dtype=np.int32)
    smaller, result = _rows_without_each(np.require(sets, POSITION, ["C", "W"]), tags, slots), []
    for size, rows in by_size(sets):
        is_run = rows[-1] - rows[0] == len(rows) - 1  # a slice is several times faster
        own: Array | slice = slice(rows[0], rows[-1] + 1) if is_run else rows
        result.append((own, smaller[sets.shape[1] - size :, own]))
    return result


@compiled
def _rows_without_each(sets: Array, tags: Array, slots: Array) -> Array:
    """Return, for each place and set, the row of the set without that member, or NONE.

    Sets are hashed by the XOR of their members' random tags (Zobrist, 1970), in empty `slots`.
    """
    (count, width), last = sets.shape, len(slots) - 1
    keys, found = np.zeros(count, np.uint64), np.empty((width, count), np.int64)
    for row in range(count):
        for place in range(width):
            keys[row] ^= tags[sets[row, place]]
        slot = np.int64(keys[row] >> np.uint64(1)) & last
        while slots[slot] != NONE:
            slot = (slot + 1) & last
        slots[slot] = row
    for row in range(count):
        for place in range(width):
            key = keys[row] ^ tags[sets[row, place]]
            slot = np.int64(key >> np.uint64(1)) & last
            while slots[slot] != NONE and keys[slots[slot]] != key:
                slot = (slot + 1) & last
            found[place, row] = slots[slot]
    return found


def markov_tags(children: Array, sets: Array, tags: Array, together: Array) -> Array:
    """Give each family a number, so that two networks' sums are equal if they are equivalent.

    The equivalence class is fixed by the pairs and triples of nodes in which one has the others as
    parents (the characteristic imset: Studený, Hemmecke and Lindner, 2010). Each adds the product
    of its nodes' random `tags`, so other networks have equal sums with a chance of about 1e-18.
    A node whose tag is 0 plays no part.

    Nodes share a label in `together` if interventions set them in the same rows. The label acts as
    one more parent, which makes this interventional equivalence (Hauser and Bühlmann, 2012).
    """
    of_labels = random_tags(together.max() + 1, seed=1)[together]
    ends = np.column_stack([np.append(tags, np.uint64(0))[sets], of_labels[children]])
    singles, pairs = np.zeros((2, len(sets)), dtype=np.uint64)
    for tag in ends.T:
        pairs += singles * tag
        singles += tag
    return tags[children] * (singles + pairs)


def random_tags(count: int, seed: int = 0) -> Array:
    """Return odd numbers of 64 bits, whose products never vanish."""
    return np.random.default_rng(seed).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def to_graph(sets: Array, children: Array) -> Array:
    """Return the adjacency matrix in which each of all the `children` has its row of `sets`."""
    arcs = np.zeros((len(sets) + 1, len(sets)), dtype=bool)  # the last row is for padding
    arcs[sets, children[:, None]] = True
    return arcs[:-1]


def of_graph(adjacency: Array) -> Array:
    """Return each node's parent set."""
    return from_lists(np.flatnonzero(column).tolist() for column in adjacency.T)
