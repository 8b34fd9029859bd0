"""Compiled tests of a whole graph, by which the annealing heuristic keeps to the lazy constraints.

Each takes an adjacency matrix. A test may refuse a graph that its constraint allows.
"""

import numpy as np

from bcopt.aliases import Array
from bcopt.compiled import compiled


@compiled
def are_separated(adjacency: Array, start: int, end: int, given: Array) -> bool:
    """Say whether two nodes are d-separated by the marked ones, by Bayes-ball (Shachter, 1998)."""
    nodes = len(adjacency)
    # Entry v is for the ball's coming to v from a child, and entry nodes + v from a parent.
    seen, waiting, count = np.zeros(2 * nodes, np.bool_), np.empty(2 * nodes, np.int64), 1
    seen[start], waiting[0] = True, start
    while count:
        count -= 1
        v, from_parent = waiting[count] % nodes, waiting[count] >= nodes
        if v == end:
            return False
        for u in range(nodes):
            if adjacency[u, v] and from_parent == given[v] and not seen[u]:
                seen[u], waiting[count], count = True, u, count + 1
            if adjacency[v, u] and not given[v] and not seen[nodes + u]:
                seen[nodes + u], waiting[count], count = True, nodes + u, count + 1
    return True


@compiled
def is_forest(adjacency: Array, nodes: int) -> bool:
    """Say whether the first so many nodes have no undirected cycle, by union and find."""
    above = np.arange(nodes)
    for u in range(nodes):
        for v in range(nodes):
            if adjacency[u, v]:
                first, second = u, v
                while above[first] != first:
                    first = above[first]
                while above[second] != second:
                    second = above[second]
                if first == second:
                    return False
                above[second] = first
    return True


@compiled
def has_low_width(adjacency: Array, nodes: int, k: int) -> bool:
    """Eliminate the first so many nodes from their moral graph, each with at most k neighbours.

    The node with the fewest goes first. Up to k = 2, that succeeds whenever the treewidth allows.
    """
    joined, degree = np.zeros((nodes, nodes), np.bool_), np.zeros(nodes, np.int64)
    clique = np.empty(nodes, np.int64)
    for step in range(
        2 * nodes
    ):  # first join each family, and then each eliminated node's neighbours
        size = 0
        if step < nodes:
            for u in range(nodes):
                if adjacency[u, step] or u == step:
                    clique[size], size = u, size + 1
        else:
            v = 0
            for u in range(nodes):
                v = u if degree[u] < degree[v] else v
            if degree[v] > k:
                return False
            for u in range(nodes if degree[v] else 0):
                if joined[v, u]:
                    joined[u, v], degree[u] = False, degree[u] - 1
                    clique[size], size = u, size + 1
            degree[v] = nodes + k + 1
        for i in range(size):
            for j in range(size):
                if i != j and not joined[clique[i], clique[j]]:
                    joined[clique[i], clique[j]] = True
                    degree[clique[i]] += 1
    return True
