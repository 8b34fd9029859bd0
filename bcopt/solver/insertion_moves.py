"""A local search over the orders of the nodes, straight from a score, in compiled loops.

Under an order, each node climbs to good parents among those before it (Teyssier and Koller, 2005).
The basic move takes a node out and inserts it at its best place, as in BOSS (Andrews and others,
2023). To leave a local optimum, a round first makes a few *tucks*, as in GRaSP (Lam, Andrews and
Ramsey, 2022). It then reinserts only the nodes whose parents have changed, and Metropolis's rule
accepts the result or not.
"""

import math
from typing import NamedTuple

import numpy as np

from bcopt.aliases import Array
from bcopt.compiled import compiled, inner_loop, random_below, random_share, subroutine
from bcopt.parent_sets import NONE
from bcopt.solver.move_cache import (
    ADD,
    GAIN,
    MOVES,
    MOVES_END,
    PARENTS,
    SIZE,
    STEPS,
    UNSCORED,
    Cache,
    Oracle,
    expand,
    neighbour,
    refit,
)

_PARENT, _WANTED = 1, 2  # what one node can be to another: a move would make a wanted one a parent
NOW, BEST = range(2)


class Recipe(NamedTuple):
    """The settings that suit a kind of score. The heats and the cut-off are in nats."""

    hot: float
    cold: float
    cut_off: float  # a sweep stops this far below its best place
    tucks: int  # the most in one round
    is_rugged: bool  # whether to swap parents, to tuck only arcs, and to reinsert new parents too


# A regression's score is nearly additive in its parents. A table's is not.
FOR_REGRESSIONS = Recipe(hot=0.6, cold=0.1, cut_off=12.0, tucks=2, is_rugged=False)
FOR_TABLES = Recipe(hot=4.0, cold=0.5, cut_off=60.0, tucks=6, is_rugged=True)


class Network(NamedTuple):
    """An order, with each node's entry."""

    order: Array
    place: Array
    entry: Array
    relation: Array  # [u, v] says what u is to v
    precedes: Array  # [u, v]: whether u must come before v; empty if no node must
    totals: Array  # the score now, and the best so far
    best: Array  # an order, and each node's entry
    saved: Array  # the same, before a round
    scratch: Array
    gains: Array
    queue: Array  # the nodes to reinsert, and last how many they are
    is_queued: Array
    seed: Array


def new_network(order: Array, precedes: Array, seed: Array) -> Network:
    """Return a network of the empty sets, which are the cache's first entries."""
    nodes, order = len(order), order.astype(np.int64)
    return Network(
        order,
        np.argsort(order),
        np.arange(nodes),
        np.zeros((nodes, nodes), dtype=np.int8),
        np.ascontiguousarray(precedes if precedes.any() else precedes[:0]),
        np.array([0, -np.inf]),
        np.array([order, np.arange(nodes)]),
        np.zeros((2, nodes), dtype=np.int64),
        np.zeros((2, nodes), dtype=np.int64),
        np.zeros(nodes),
        np.zeros(nodes + 1, dtype=np.int64),
        np.zeros(nodes, dtype=bool),
        seed,
    )


@compiled
def advance(
    cache: Cache,
    oracle: Oracle,
    network: Network,
    recipe: Recipe,
    first: Array,
    rounds: int,
    heat: float,
) -> None:
    """Give the nodes their `first` parents, if there is a row for each, and then make rounds.

    Without heat, there is one round, in which every node is reinserted and nothing is tucked.
    """
    _advance(cache, oracle, network, recipe, first, rounds, heat)


@subroutine
def _advance(
    cache: Cache,
    oracle: Oracle,
    network: Network,
    recipe: Recipe,
    first: Array,
    rounds: int,
    heat: float,
) -> None:
    nodes, seed, queue = len(network.order), network.seed, network.queue
    if len(first):
        for v in range(nodes):
            if cache.entries[v, STEPS] == NONE:
                expand(cache, oracle, v)
            network.totals[NOW] += cache.scores[v]
            entry = v
            for u in first[v]:
                if u != NONE:
                    entry = neighbour(cache, entry, u, NONE, UNSCORED)
                    if cache.entries[entry, STEPS] == NONE:
                        expand(cache, oracle, entry)
            _assign(cache, network, v, entry, 0)
        for here in range(nodes):
            _refit_between(cache, oracle, network, here, here + 1, 0)
            _keep_if_best(network)

    wake = (2 if recipe.is_rugged else 1) if heat else 0
    for _ in range(rounds):
        before, v = network.totals[NOW], random_below(seed, nodes)
        for u in range(nodes):
            network.saved[0, u], network.saved[1, u] = network.order[u], network.entry[u]
            if not heat:
                _push(network, u)
        for _ in range(1 + random_below(seed, recipe.tucks) if heat else 0):
            v = _tuck_a_neighbour(cache, oracle, network, v, wake)
        while queue[-1]:
            drawn = random_below(seed, queue[-1])
            queue[-1] -= 1
            v, queue[drawn] = queue[drawn], queue[queue[-1]]
            _reinsert(cache, oracle, network, v, recipe.cut_off, wake)
            network.is_queued[v] = False
            if not heat:
                _keep_if_best(network)
        if network.totals[NOW] < before + heat * math.log(random_share(seed)) - GAIN:
            for place in range(nodes):
                network.order[place], network.place[network.saved[0, place]] = (
                    network.saved[0, place],
                    place,
                )
                if network.entry[place] != network.saved[1, place]:
                    _assign(cache, network, place, network.saved[1, place], 0)
        _keep_if_best(network)


@inner_loop
def _keep_if_best(network: Network) -> None:
    if network.totals[NOW] > network.totals[BEST] + GAIN:
        network.totals[BEST] = network.totals[NOW]
        for v in range(len(network.order)):
            network.best[0, v], network.best[1, v] = network.order[v], network.entry[v]


@inner_loop
def _push(network: Network, v: int) -> None:
    if not network.is_queued[v]:
        network.is_queued[v], network.queue[network.queue[-1]] = True, v
        network.queue[-1] += 1


@subroutine
def _assign(cache: Cache, network: Network, v: int, entry: int, wake: int) -> None:
    """Give v an entry. A `wake` of 1 queues it and its old parents, and 2 its new ones too."""
    entries = cache.entries
    network.totals[NOW] += cache.scores[entry] - cache.scores[network.entry[v]]
    for is_new in range(2):
        own = entry if is_new else network.entry[v]
        for move in range(max(entries[own, MOVES], 0), entries[own, MOVES_END]):
            if cache.moves[move, ADD] != NONE:
                network.relation[cache.moves[move, ADD], v] = _WANTED * is_new
        for link in range(entries[own, PARENTS], entries[own, PARENTS] + entries[own, SIZE]):
            network.relation[cache.links[link], v] = _PARENT * is_new
            if wake > is_new:
                _push(network, cache.links[link])
    network.entry[v] = entry
    if wake:
        _push(network, v)


@inner_loop
def _next_event(cache: Cache, place: Array, entry: int, here: int, step: int) -> int:
    """Return the next place at which a moving node loses a parent, or meets one that it wants."""
    entries, found = cache.entries, NONE if step < 0 else len(place)
    if step < 0:
        for link in range(entries[entry, PARENTS], entries[entry, PARENTS] + entries[entry, SIZE]):
            found = max(found, place[cache.links[link]])
    else:
        for move in range(entries[entry, MOVES], entries[entry, MOVES_END]):
            if cache.moves[move, ADD] != NONE and place[cache.moves[move, ADD]] > here:
                found = min(found, place[cache.moves[move, ADD]])
    return found


@subroutine
def _reinsert(
    cache: Cache, oracle: Oracle, network: Network, v: int, cut_off: float, wake: int
) -> None:
    """Sweep v through the order both ways, and leave it at one of its best places.

    A node is refitted only where it gains or loses a parent that matters. Ties are broken at
    random, since they reverse covered arcs.
    """
    order, place, gains, scores = network.order, network.place, network.gains, cache.scores
    own, others, relation = network.scratch[0], network.scratch[1], network.relation[v]
    home, nodes, top = place[v], len(order), 0.0
    gains[home], own[home], low, high = 0.0, network.entry[v], home, home
    for step in (-1, 1):
        entry, gain, place[v] = network.entry[v], 0.0, NONE if step < 0 else nodes
        event, matters = (
            _next_event(cache, place, entry, home, step),
            _WANTED if step < 0 else _PARENT,
        )
        here = home + step
        while 0 <= here < nodes:
            z, others[here] = order[here], NONE
            if len(network.precedes) and (network.precedes[z, v] or network.precedes[v, z]):
                break
            if relation[z] == matters:
                others[here] = refit(cache, oracle, place, network.entry[z], here)
                gain += scores[others[here]] - scores[network.entry[z]]
            if here == event:
                gain -= scores[entry]
                entry = refit(cache, oracle, place, entry, here + (step > 0))
                gain += scores[entry]
                event = _next_event(cache, place, entry, here, step)
            if gain < top - cut_off:
                break
            gains[here], own[here], top = gain, entry, max(top, gain)
            low, high, here = min(low, here), max(high, here), here + step
    ties = 0
    for here in range(low, high + 1):
        ties += gains[here] > top - GAIN
    target, ties = low - 1, 1 + random_below(network.seed, ties)
    while ties:
        target += 1
        ties -= gains[target] > top - GAIN

    step, wake = 1 if target > home else -1, wake if top > GAIN else 0
    for here in range(home + step, target + step, step):
        z = order[here]
        order[here - step], place[z] = z, here - step
        if others[here] != NONE and others[here] != network.entry[z]:
            _assign(cache, network, z, others[here], wake)
    order[target], place[v] = v, target
    if own[target] != network.entry[v]:
        _assign(cache, network, v, own[target], wake)


@subroutine
def _tuck_a_neighbour(cache: Cache, oracle: Oracle, network: Network, v: int, wake: int) -> int:
    """Draw a neighbour of v, and return it.

    The later of the two is put before the earlier, with those of its ancestors that lie between.
    """
    order, place, relation, entries = network.order, network.place, network.relation, cache.entries
    moves, rest, count = network.scratch[0], network.scratch[1], 0
    for u in range(len(order)):
        is_wanted = relation[u, v] == _WANTED and wake == 1
        rest[count] = u
        count += relation[v, u] == _PARENT or relation[u, v] == _PARENT or is_wanted
    if not count:
        return v
    u = rest[random_below(network.seed, count)]
    low, high = min(place[u], place[v]), max(place[u], place[v]) + 1
    for here in range(low, high):
        moves[here] = here == high - 1
    for here in range(high - 1, low, -1):
        if moves[here]:
            entry = network.entry[order[here]]
            for link in range(
                entries[entry, PARENTS], entries[entry, PARENTS] + entries[entry, SIZE]
            ):
                if place[cache.links[link]] > low:
                    moves[place[cache.links[link]]] = True
            for earlier in range(low, here if len(network.precedes) else low):
                moves[earlier] |= network.precedes[order[earlier], order[here]]
    front, back = low, 0
    for here in range(low, high):
        if moves[here]:
            order[front], front = order[here], front + 1
        else:
            rest[back], back = order[here], back + 1
    for i in range(back):
        order[front + i] = rest[i]
    _refit_between(cache, oracle, network, low, high, wake)
    return int(u)


@subroutine
def _refit_between(
    cache: Cache, oracle: Oracle, network: Network, low: int, high: int, wake: int
) -> None:
    for here in range(low, high):
        network.place[network.order[here]] = here
    for here in range(low, high):
        v = network.order[here]
        entry = refit(cache, oracle, network.place, network.entry[v], here)
        if entry != network.entry[v] or not wake:
            _assign(cache, network, v, entry, wake)
