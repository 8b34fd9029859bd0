"""Hill climbing over one node's parent sets under an order, with a cache of improving moves.

Each parent set that is visited becomes an *entry* of the cache. On the first visit, all the sets
with one parent more or fewer are scored in one batch, and the improving moves are stored, best
first. A swap of parents is found as an addition to a subset. Later climbs only read these lists,
and take the first move whose new parent comes early enough in the order. Required parents are left
out of the entries.

The scores come from a Python function, so any score can be searched.
"""

from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.compiled import call_python, inner_loop, subroutine
from bcopt.milp.facts import Facts
from bcopt.parent_sets import NONE, POSITION, of_graph, random_tags

MOST_PARENTS = 60
UNSCORED = 0.0  # the score of an entry until it is known
GAIN = 1e-6  # the least improvement that is not just rounding error
_MOST_ENTRIES = 2**20  # a full cache, with its moves, takes about 250 MB
_LINKS, _MOVES = 14, 8  # the room in `links` and `moves` per entry

# The columns of `Cache.entries`. From the index PARENTS, `links` has the entry's SIZE parents, and
# then for each parent the entry without it. STEPS to STEPS_END is the range of its improving
# additions and removals in `moves`, and MOVES to MOVES_END the range that includes swaps too.
CHILD, SIZE, PARENTS, STEPS, STEPS_END, MOVES, MOVES_END, IS_LOCAL_OPTIMUM = range(8)
ADD, DROP, TARGET = range(3)  # the columns of `Cache.moves`
ENTRIES, LINKS, LISTED = range(3)  # indices into `Cache.used`, for `entries`, `links` and `moves`


class CacheFull(Exception):
    """The cache has no room left, and must be replaced by an empty one."""


class Cache(NamedTuple):
    entries: Array  # entry v is the empty parent set of node v
    scores: Array
    keys: Array  # Zobrist (1970) hashes: the XOR of the tags of an entry's child and parents
    slots: Array  # a hash table with linear probing, of entry numbers plus 1, or 0 if empty
    tags: Array  # random tags: a row for children and one for parents, whose last is for NONE
    links: Array
    moves: Array
    move_scores: Array
    used: Array


class Oracle(NamedTuple):
    """The limits on parent sets, and the buffers by which compiled code calls the Python scorer."""

    is_candidate: Array  # children by parents
    required: Array  # a row for each child, as in `parent_sets`
    room: Array  # per child, how many more attributes, and parents of any kind, it may take
    attributes: int
    swaps: bool
    function: int  # for `call_python`
    request: Array  # the child, and the number and the width of the sets
    sets: Array  # the sets to score, flattened
    floors: Array  # a set that cannot beat its floor need not be scored
    values: Array


def new_cache(nodes: int) -> Cache:
    """Return a cache of the empty sets. Its memory is taken only as it is filled."""
    size = min(_MOST_ENTRIES, nodes << min(nodes, 13))
    entries, keys = np.zeros((size, 8), dtype=np.int32), np.zeros(size, dtype=np.int64)
    tags = (random_tags(2 * nodes + 2) >> np.uint64(2)).astype(np.int64).reshape(2, -1)
    slots, tags[1, NONE] = np.zeros(2 << size.bit_length(), dtype=np.int32), 0
    entries[:nodes, CHILD], entries[:nodes, [STEPS, MOVES]], keys[:nodes] = (
        range(nodes),
        NONE,
        tags[0, :-1],
    )
    for v, key in enumerate(keys[:nodes].tolist()):
        while slots[key % len(slots)]:
            key += 1
        slots[key % len(slots)] = v + 1
    links, moves = (
        np.zeros(_LINKS * size + 2 * MOST_PARENTS, np.int32),
        np.zeros((_MOVES * size, 3), np.int32),
    )
    return Cache(
        entries,
        np.zeros(size),
        keys,
        slots,
        tags,
        links,
        moves,
        np.zeros(len(moves)),
        np.array([nodes, 0, 0]),
    )


def new_oracle(facts: Facts, is_candidate: Array, swaps: bool) -> Oracle:
    nodes, taken, required = len(is_candidate), facts.required, of_graph(facts.required)
    room = np.column_stack(
        [
            facts.max_parents - taken[: facts.attributes].sum(axis=0),
            facts.max_family - taken.sum(axis=0),
        ]
    )
    return Oracle(
        np.ascontiguousarray(is_candidate.T),
        required,
        np.minimum(room, MOST_PARENTS),
        facts.attributes,
        swaps,
        0,
        np.zeros(3, dtype=np.int64),
        np.zeros((nodes + 1) * (MOST_PARENTS + 1 + required.shape[1]), dtype=POSITION),
        np.zeros(nodes + 1),
        np.zeros(nodes + 1),
    )


def parents_of(cache: Cache, entries: Array) -> Array:
    """Return the parents of some entries, as in `parent_sets`."""
    sizes, starts = cache.entries[entries, SIZE], cache.entries[entries, PARENTS]
    places = np.arange(sizes.max(initial=0))
    parents = np.where(places < sizes[:, None], cache.links[starts[:, None] + places], NONE)
    return np.sort(parents, axis=1).astype(POSITION)


@subroutine
def neighbour(cache: Cache, entry: int, add: int, drop: int, score: float) -> int:
    """Return the entry with a parent added, dropped or both. If that is new, it has this score."""
    entries, links, used, last = cache.entries, cache.links, cache.used, len(cache.slots) - 1
    key = cache.keys[entry] ^ cache.tags[1, add] ^ cache.tags[1, drop]
    slot = key & last
    while cache.slots[slot]:
        if cache.keys[cache.slots[slot] - 1] == key:
            return int(cache.slots[slot] - 1)
        slot = (slot + 1) & last
    new, start, size = used[ENTRIES], used[LINKS], 0
    if new == len(entries) or start + 2 * MOST_PARENTS > len(links):
        raise CacheFull
    for link in range(entries[entry, PARENTS], entries[entry, PARENTS] + entries[entry, SIZE]):
        links[start + size] = links[link]
        size += links[link] != drop
    links[start + size] = add
    size += add != NONE
    entries[new, CHILD], entries[new, SIZE], entries[new, PARENTS] = (
        entries[entry, CHILD],
        size,
        start,
    )
    entries[new, STEPS] = entries[new, MOVES] = NONE
    cache.scores[new], cache.keys[new], cache.slots[slot] = score, key, new + 1
    used[ENTRIES], used[LINKS] = new + 1, start + 2 * size
    return int(new)


@subroutine
def _list_move(cache: Cache, first: int, add: int, drop: int, target: int, score: float) -> None:
    """Insert a move, sorted by score, into the newest list of moves, which starts at `first`."""
    moves, place = cache.moves, cache.used[LISTED]
    if place == len(moves):
        raise CacheFull
    cache.used[LISTED] += 1
    while place > first and cache.move_scores[place - 1] < score:
        for column in range(3):
            moves[place, column] = moves[place - 1, column]
        cache.move_scores[place], place = cache.move_scores[place - 1], place - 1
    moves[place, ADD], moves[place, DROP], moves[place, TARGET] = add, drop, target
    cache.move_scores[place] = score


@subroutine
def expand(cache: Cache, oracle: Oracle, entry: int) -> None:
    """Score an entry and all its neighbours, and list the additions and removals that gain."""
    entries, links, sets = cache.entries, cache.links, oracle.sets
    child, size, start = entries[entry, CHILD], entries[entry, SIZE], entries[entry, PARENTS]
    is_candidate, nodes, fixed = oracle.is_candidate[child], len(oracle.room), 0
    for place in range(oracle.required.shape[1]):
        fixed += oracle.required[child, place] != NONE
    # The entry's own set comes first, then each without a parent, and then each with one more.
    width, attributes = 1 + size + fixed, 0
    sets[0] = NONE
    for i in range(size):  # the scorer starts at the last member, so the oldest parents go there
        sets[size - i], is_candidate[links[start + i]] = links[start + i], False
        attributes += links[start + i] < oracle.attributes
    for i in range(fixed):
        sets[width - 1 - i] = oracle.required[child, oracle.required.shape[1] - 1 - i]
    for i in range(size):
        for place in range(width):
            sets[(1 + i) * width + place] = sets[place if place > size - i else max(place - 1, 0)]
    count = 1 + size
    for u in range(nodes if size < oracle.room[child, 1] else 0):
        if is_candidate[u] and (u >= oracle.attributes or attributes < oracle.room[child, 0]):
            for place in range(1, width):
                sets[count * width + place] = sets[place]
            sets[count * width], count = u, count + 1
    for i in range(size):
        is_candidate[links[start + i]] = True
    for i in range(count):
        oracle.floors[i] = cache.scores[entry] if i > size and cache.scores[entry] else -np.inf
    oracle.request[0], oracle.request[1], oracle.request[2] = child, count, width
    call_python(oracle.function)

    cache.scores[entry] = cache.scores[entry] or oracle.values[0]
    first, floor = cache.used[LISTED], cache.scores[entry] + GAIN
    for i in range(size):
        drop, score = links[start + i], oracle.values[1 + i]
        links[start + size + i] = subset = neighbour(cache, entry, NONE, drop, score)
        if score > floor:
            _list_move(cache, first, NONE, drop, subset, score)
    for i in range(1 + size, count):
        if oracle.values[i] > floor:
            _list_move(cache, first, sets[i * width], NONE, NONE, oracle.values[i])
    entries[entry, STEPS], entries[entry, STEPS_END] = first, cache.used[LISTED]
    if not oracle.swaps:
        entries[entry, MOVES], entries[entry, MOVES_END] = first, cache.used[LISTED]


@subroutine
def _list_swaps(cache: Cache, oracle: Oracle, entry: int) -> None:
    """List all of an entry's improving moves, swaps included."""
    entries, moves = cache.entries, cache.moves
    size, start = entries[entry, SIZE], entries[entry, PARENTS]
    for i in range(size):
        subset = cache.links[start + size + i]
        if entries[subset, STEPS] == NONE:
            expand(cache, oracle, subset)
    first, floor = cache.used[LISTED], cache.scores[entry] + GAIN
    for i in range(-1, size):  # the entry's own steps, and then the additions to each subset
        source = entry if i < 0 else cache.links[start + size + i]
        for move in range(entries[source, STEPS], entries[source, STEPS_END]):
            add, drop = moves[move, ADD], moves[move, DROP] if i < 0 else cache.links[start + i]
            is_swap = add != NONE and add != drop
            if cache.move_scores[move] > floor and (i < 0 or is_swap):
                _list_move(cache, first, add, drop, NONE, cache.move_scores[move])
    entries[entry, MOVES], entries[entry, MOVES_END] = first, cache.used[LISTED]


@inner_loop
def refit(cache: Cache, oracle: Oracle, place: Array, entry: int, limit: int) -> int:
    """Drop an entry's parents at or after place `limit`, and hill-climb among the earlier nodes.

    Return the entry of the local optimum.
    """
    entries, moves, links = cache.entries, cache.moves, cache.links
    while True:
        if entries[entry, STEPS] == NONE:
            expand(cache, oracle, entry)
        size, start, better = entries[entry, SIZE], entries[entry, PARENTS], NONE
        for i in range(size):
            if place[links[start + i]] >= limit:
                better = links[start + size + i]
        has_swaps = entries[entry, MOVES] != NONE  # swaps are listed only once no other move helps
        listed = MOVES if has_swaps else STEPS
        for move in range(
            entries[entry, listed], entries[entry, listed + 1] if better == NONE else 0
        ):
            add, drop = moves[move, ADD], moves[move, DROP]
            if add == NONE or place[add] < limit:
                if moves[move, TARGET] == NONE:
                    moves[move, TARGET] = neighbour(
                        cache, entry, add, drop, cache.move_scores[move]
                    )
                if cache.scores[moves[move, TARGET]] > cache.scores[entry]:
                    better = moves[move, TARGET]
                    break
        if better != NONE:
            entry = better
        elif has_swaps:
            entries[entry, IS_LOCAL_OPTIMUM] = True
            return entry
        else:
            _list_swaps(cache, oracle, entry)
