"""The moves of the insertion search: an iterated local search over orders, in compiled loops.

Given an order, each node hill-climbs to good parents among its predecessors (ordering-based search:
Teyssier and Koller, 2005). The basic move removes a node from the order and reinserts it at its
best place, as in BOSS (Andrews and others, 2023).

To leave a local optimum, a *round* first perturbs the order by a few *tucks*, as in GRaSP (Lam,
Andrews and Ramsey, 2022). It then reinserts only the nodes whose parents have changed, and those
parents. Metropolis's rule accepts the result or undoes the round, as in simulated annealing.

Parent sets are held as entries of the cache in `move_cache.py`.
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

# Values of `Network.relation[u, v]`: u is a parent of v, or a move that adds u would improve v.
_PARENT, _WANTED = 1, 2
NOW, BEST = range(2)


class Recipe(NamedTuple):
    """The search's settings for one kind of score. The temperatures and the cut-off are in nats."""

    hot: float
    cold: float
    cut_off: float  # a reinsertion stops scanning once the score is this far below its best
    tucks: int  # the most in one round
    is_rugged: bool  # whether to swap parents, to tuck only arcs, and to reinsert new parents too


# A regression's score is nearly additive in its parents. A probability table's score is not.
FOR_REGRESSIONS = Recipe(hot=0.6, cold=0.1, cut_off=12.0, tucks=2, is_rugged=False)
FOR_TABLES = Recipe(hot=4.0, cold=0.5, cut_off=60.0, tucks=6, is_rugged=True)


class Network(NamedTuple):
    """The search's state: an order of the nodes, and the cache entry of each node's parent set."""

    order: Array
    place: Array
    entry: Array
    relation: Array  # [u, v]: _PARENT, _WANTED or 0
    precedes: Array  # [u, v]: whether u must come before v; empty if no node must
    totals: Array  # the score now, and the best so far
    best: Array  # the best network so far, as two rows: its order and its entries
    saved: Array  # the same for the network before this round, to undo it
    scratch: Array
    gains: Array
    queue: Array  # the nodes to reinsert; the last entry is their number
    is_queued: Array
    seed: Array


def new_network(order: Array, precedes: Array, seed: Array) -> Network:
    """Return the network without arcs. The cache's entry v is the empty parent set of v."""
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
    temperature: float,
) -> None:
    """Run some `rounds` at a temperature, after giving the nodes their `first` parents, if any.

    At temperature 0, a round is one pass of plain descent: it reinserts every node, with no tucks.
    """
    _advance(cache, oracle, network, recipe, first, rounds, temperature)


@subroutine
def _advance(
    cache: Cache,
    oracle: Oracle,
    network: Network,
    recipe: Recipe,
    first: Array,
    rounds: int,
    temperature: float,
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

    wake = (2 if recipe.is_rugged else 1) if temperature else 0
    for _ in range(rounds):
        before, v = network.totals[NOW], random_below(seed, nodes)
        for u in range(nodes):
            network.saved[0, u], network.saved[1, u] = network.order[u], network.entry[u]
            if not temperature:
                _push(network, u)
        for _ in range(1 + random_below(seed, recipe.tucks) if temperature else 0):
            v = _tuck_a_neighbour(cache, oracle, network, v, wake)
        while queue[-1]:
            drawn = random_below(seed, queue[-1])
            queue[-1] -= 1
            v, queue[drawn] = queue[drawn], queue[queue[-1]]
            _reinsert(cache, oracle, network, v, recipe.cut_off, wake)
            network.is_queued[v] = False
            if not temperature:
                _keep_if_best(network)
        if network.totals[NOW] < before + temperature * math.log(random_share(seed)) - GAIN:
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
    """Give v the parent set of a cache entry, and queue the affected nodes for reinsertion.

    A `wake` of 0 queues none, 1 queues v and its old parents, and 2 its new parents too.
    """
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
    """Return the next place at which a node that moves by `step` must choose its parents again.

    Moving earlier, that is where it passes a parent. Moving later, it is where it passes a node
    that an improving move would add.
    """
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
    """Scan the places of v in the order in both directions, and move it to one of the best.

    A node chooses its parents again only where v's move takes a parent from it, or offers it an
    improving one. Ties are broken at random, so that the search moves among Markov equivalent
    graphs by reversing covered arcs.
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
    """Tuck v and a random neighbour, and return that neighbour.

    The later of the two moves in front of the earlier, together with those of its ancestors that
    lie between them.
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
    """Let the nodes at the places from `low` up to `high` choose parents under the new order."""
    for here in range(low, high):
        network.place[network.order[here]] = here
    for here in range(low, high):
        v = network.order[here]
        entry = refit(cache, oracle, network.place, network.entry[v], here)
        if entry != network.entry[v] or not wake:
            _assign(cache, network, v, entry, wake)
