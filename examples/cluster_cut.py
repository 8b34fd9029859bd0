"""The field's standard cut, written as a user's separator, against the built-in one."""

from itertools import product

import numpy as np

from bcopt import Dataset, Highs, load_table, solve
from bcopt.formulations import exact_dag


def cluster_cuts(m):
    """In any cluster of nodes, the first j in the order have fewer than j parents inside it."""

    def cut(cluster, j):
        inside = [m.nodes.index(v) for v in cluster]

        def counts(sets, floor):
            return np.isin(sets, inside).sum(axis=1) >= j

        return sum(m.family_sum(v, None, counts) for v in cluster) <= len(cluster) - j

    def clusters(point):
        chosen = [(v, set(s), x) for v in m.nodes for s, x in point.families(v).items()]

        def violation(cluster, j):
            left = sum(x for v, s, x in chosen if v in cluster and len(s & cluster) >= j)
            return left - max(len(cluster) - j, 0)

        found = {}
        for cluster, j in product(map(frozenset, point.graph.edges), (1, 2, 3)):
            while violation(cluster, j) < 1e-3 and len(cluster) < len(m.nodes):
                larger = [cluster | {v} for v in m.nodes if v not in cluster]
                cluster = max(larger, key=lambda each: violation(each, j))
            found[cluster, j] = violation(cluster, j)
        return [cut(*key) for key, depth in found.items() if depth >= 1e-3]

    m.separator(clusters)


X, y = load_table("wine")
data, method = Dataset.from_table(X.iloc[:, :8], y, density="discrete"), exact_dag("bic", 2)
runs = {  # the search over orders would take over before the cuts had done their work
    "built-in": (method, ["orders"]),
    "none": (method, ["orders", "cluster"]),
    "own": (method.subject_to(cluster_cuts), ["orders", "cluster"]),
}
for name, (formulation, without) in runs.items():
    solution = solve(formulation, data, solver=Highs(without=without))
    bound = solution.statistics["cut_bound"]
    print(f"{name:<9} root bound after cuts {bound:.2f}, optimum {solution.objective:.2f}")
