"""Whether a graph's treewidth is at most k, exactly. A set of nodes is an integer's bits."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

Edge = tuple[int, int]
_Neighbours = dict[int, int]

_MOST_OBSTRUCTIONS = 5  # for one graph; each costs a test for every edge


def obstructions(
    edges: list[Edge], k: int, check_time: Callable[[], None] = lambda: None
) -> Iterator[list[Edge]]:
    """Yield some minimal sets of the edges whose treewidth is above k."""
    for _ in range(_MOST_OBSTRUCTIONS):
        if is_narrow(edges, k, check_time):
            return
        needed = list(edges)
        for edge in edges:
            rest = [other for other in needed if other != edge]
            if not is_narrow(rest, k, check_time):
                needed = rest
        yield needed
        edges = [edge for edge in edges if edge != needed[-1]]


def is_narrow(edges: list[Edge], k: int, check_time: Callable[[], None] = lambda: None) -> bool:
    """Say whether the treewidth is at most k (Arnborg, Corneil and Proskurowski, 1987).

    It is, if every connected set with at most k neighbours has a node whose removal leaves only
    such sets.
    """
    check_time()
    neighbours: _Neighbours = defaultdict(int)
    for u, v in edges:
        neighbours[u] |= 1 << v
        neighbours[v] |= 1 << u
    _eliminate_safe_nodes(neighbours, k)
    if neighbours and min(near.bit_count() for near in neighbours.values()) > k:
        return False

    @cache
    def splits(nodes: int) -> bool:
        """Whether `nodes` can be eliminated, each with at most k neighbours when it goes."""
        check_time()
        parts = list(_components(neighbours, nodes))
        if any(border.bit_count() > k for _, border in parts):
            return False
        return all(any(splits(part & ~(1 << v)) for v in _members(part)) for part, _ in parts)

    return splits(sum(1 << v for v in neighbours))


def _eliminate_safe_nodes(neighbours: _Neighbours, k: int) -> None:
    """Remove nodes of degree at most k whose neighbours, but for one, are already a clique."""
    waiting = set(neighbours)
    while waiting:
        v = waiting.pop()
        near = neighbours[v]
        if near.bit_count() > k:
            continue
        if not near or any(_is_clique(neighbours, near & ~(1 << u)) for u in _members(near)):
            del neighbours[v]
            for u in _members(near):
                neighbours[u] = (neighbours[u] | near) & ~(1 << u | 1 << v)
                waiting.add(u)


def _is_clique(neighbours: _Neighbours, nodes: int) -> bool:
    return all((neighbours[v] | 1 << v) & nodes == nodes for v in _members(nodes))


def _components(neighbours: _Neighbours, nodes: int) -> Iterator[tuple[int, int]]:
    """Yield each connected part of some nodes, with its neighbours outside them."""
    while nodes:
        part, reached, new = 0, 0, _lowest(nodes)
        while new:
            part |= new
            for v in _members(new):
                reached |= neighbours[v]
            new = reached & nodes & ~part
        yield part, reached & ~part
        nodes &= ~part


def _lowest(nodes: int) -> int:
    """Return the set that holds only the first of some nodes."""
    return nodes & -nodes


def _members(nodes: int) -> Iterator[int]:
    while nodes:
        lowest = _lowest(nodes)
        yield lowest.bit_length() - 1
        nodes ^= lowest
