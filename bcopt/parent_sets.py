"""Parent sets as arrays: a row for each set, of ascending positions, padded in front with -1."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from math import comb

import numpy as np

from bcopt.aliases import Array

NONE = -1
POSITION = np.int16  # holds any node, and keeps millions of sets small
_CACHED_SHAPES = 16  # most children choose among equally many candidates
_TIE = 1e-9  # where ties are to be kept, a set must lose by this share of the gains too


def from_lists(sets: Iterable[Sequence[int]]) -> Array:
    listed = list(sets)
    width = max(map(len, listed), default=0)
    rows = [[NONE] * (width - len(parents)) + sorted(parents) for parents in listed]
    return np.array(rows, dtype=POSITION).reshape(len(listed), width)


def to_tuples(sets: Array) -> list[tuple[int, ...]]:
    return [tuple(row[row.count(NONE) :]) for row in sets.tolist()]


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


def holding(sets: Array, nodes: int) -> list[Array]:
    """Return, for each node, the rows of the sets that hold it."""
    rows, places = np.nonzero(sets != NONE)
    members = sets[rows, places]
    ends = np.cumsum(np.bincount(members, minlength=nodes))
    return np.split(rows[np.argsort(members, kind="stable")], ends[:-1])


def without(sets: Array, place: int) -> Array:
    """Remove from each set the member in one column."""
    rest = np.full_like(sets, NONE)
    rest[:, 1 : place + 1], rest[:, place + 1 :] = sets[:, :place], sets[:, place + 1 :]
    return rest


def including(sets: Array, node: int) -> Array:
    """Add to each set a node that it lacks, several times faster than a sort would."""
    result = np.full((sets.shape[1] + 1, len(sets)), node, dtype=POSITION)
    for place, column in enumerate(sets.T):
        np.minimum(result[place], column, out=result[place])
        np.maximum(result[place + 1], column, out=result[place + 1])
    return result.T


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
    if sets.ndim != 2 or sets.dtype.kind != "i" or not ((sets >= NONE) & (sets < nodes)).all():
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
    """Return `prune`'s marks for gains that are all known."""
    return prune(sets, lambda rows, _: gain[rows], may_leave, margin)


def prune(
    sets: Array,
    gain_of: Callable[[Array, Array], Array],
    may_leave: Array,
    margin: float | None,
    pinned: Array | None = None,
) -> Array:
    """Mark each of a child's sets for which a subset gains as much, or over `margin` more.

    The subset may lack only nodes that `may_leave`. A `pinned` set neither goes nor replaces one.
    `gain_of(rows, floor)` is asked about the sets of each size in turn, from the smallest. A set
    that gains no more than its floor is marked, so for that it may answer minus infinity.
    """
    is_free = np.ones(len(sets), dtype=bool) if pinned is None else ~pinned
    gain, rival = np.full((2, len(sets)), -np.inf)
    # The highest gain of a set or of one that can replace it. The last entry is for absent sets.
    best = np.full(len(sets) + 1, -np.inf)
    largest = lead = 0.0
    for rows, smaller in _subset_rows(sets):
        if not may_leave.all():
            members = sets[rows, sets.shape[1] - len(smaller) :].T
            smaller = np.where(may_leave[members], smaller, NONE)
        below, free = best.take(smaller).max(axis=0, initial=-np.inf), is_free[rows]
        rival[rows] = np.where(free, below, -np.inf)
        gain[rows] = own = gain_of(rows, rival[rows] - lead)
        best[rows] = np.maximum(np.where(free, own, -np.inf), below)
        if margin is not None:
            largest = np.abs(own[own > -np.inf]).max(initial=largest)
            lead = margin + _TIE * largest + np.finfo(float).tiny
    return gain <= rival - lead


def _subset_rows(sets: Array) -> list[tuple[Array, Array]]:
    """For each size that occurs, give its rows, and for each member the rows that lack only it."""
    # Most children's lists differ only in the nodes' numbers, so those are made alike.
    present = np.bincount(sets.ravel() + 1, minlength=1)[1:] > 0
    renumbered = np.append(np.cumsum(present) - 1, NONE).astype(POSITION).take(sets)
    return _subset_rows_of(renumbered.tobytes(), sets.shape)


@lru_cache(1)
def _subset_rows_of(contents: bytes, shape: tuple[int, int]) -> list[tuple[Array, Array]]:
    sets = np.frombuffer(contents, dtype=POSITION).reshape(shape)
    index, result = SetIndex(sets), []
    for size, rows in by_size(sets):
        own = sets[rows, shape[1] - size :]
        smaller = [index.find(without(own, place)) for place in range(size)]
        result.append((rows, np.array(smaller, dtype=np.int32).reshape(size, len(rows))))
    return result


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


def of_graph(adjacency: Array) -> Array:
    """Return each node's parent set."""
    return from_lists(np.flatnonzero(column).tolist() for column in adjacency.T)
