"""Causal discovery on synthetic linear Gaussian networks, beside causal-learn.

    python benchmarks/causal.py [--nodes 10 20 30] [--seeds N] [--limit SECONDS]

It needs `pip install causal-learn`. A network has two arcs for each node in the mean, at most four
parents, slopes of ±0.5 to ±1 and standard normal noise. Its 1,000 rows are standardised, so that
variances do not give the order away. Every method may use four parents.

Times are CPU seconds from the table to the graph. Every graph is scored by bcopt, as its excess
over the true network's score. The distance is the structural Hamming distance of essential graphs.
Figures are means over the seeds, and a method that passes the limit once is not run again.
"""

import argparse
import signal
import time

import networkx as nx
import numpy as np
import pandas as pd
from causallearn.search.ScoreBased.ExactSearch import bic_exact_search
from causallearn.search.ScoreBased.GES import ges
from causallearn.utils.PDAG2DAG import pdag2dag

import bcopt
from bcopt.formulations import exact_dag
from bcopt.study import hamming_distance

ROWS, MAX_PARENTS, ARCS_PER_NODE = 1000, 4, 2


class OutOfTime(BaseException):
    """No library may catch this."""


def simulate(nodes, seed):
    rng = np.random.default_rng([nodes, seed])
    order, X = rng.permutation(nodes), rng.normal(size=(ROWS, nodes))
    truth = nx.empty_graph(nodes, nx.DiGraph)
    for place, v in enumerate(order):
        count = min(rng.binomial(place, 2 * ARCS_PER_NODE / (nodes - 1)), MAX_PARENTS)
        parents = rng.choice(order[:place], count, replace=False)
        X[:, v] += X[:, parents] @ (rng.uniform(0.5, 1, count) * rng.choice([-1, 1], count))
        truth.add_edges_from((int(u), int(v)) for u in parents)
    return pd.DataFrame((X - X.mean(axis=0)) / X.std(axis=0)), truth


def by_bcopt(score):
    def learn(X):
        solution = bcopt.solve(exact_dag(score, MAX_PARENTS), bcopt.Dataset.from_table(X))
        assert solution.status == "optimal"
        return solution.graph

    return learn


def by_ges(X):
    ends = pdag2dag(ges(X.to_numpy(), "local_score_BIC", maxP=MAX_PARENTS)["G"]).graph
    return nx.DiGraph((ends == -1) & (ends.T == 1))


def by_exact_search(X):
    return nx.DiGraph(bic_exact_search(X.to_numpy(), max_parents=MAX_PARENTS)[0])


def timed(method, X, limit):
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        return method(X), time.process_time() - start
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def give_up(*_):
    raise OutOfTime


def measure(method, nodes, seed, limit):
    X, truth = simulate(nodes, seed)
    graph, seconds = timed(method, X, limit)
    data = bcopt.Dataset.from_table(X)

    def total(network, score):
        return sum(bcopt.scores.family_score(data, v, list(network.pred[v]), score) for v in X)

    excess = [total(graph, score) - total(truth, score) for score in ("gaussian_bic", "bge")]
    return seconds, *excess, hamming_distance(graph, truth, equivalence=True)


METHODS = {
    "bcopt, BGe": by_bcopt("bge"),
    "bcopt, BIC": by_bcopt("gaussian_bic"),
    "causal-learn, GES": by_ges,
    "causal-learn, A*": by_exact_search,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10, 20, 30])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=30, help="CPU seconds for one run")
    arguments = parser.parse_args()
    signal.signal(signal.SIGPROF, give_up)
    METHODS["bcopt, BGe"](simulate(5, 0)[0])  # so that no time counts an import
    print("| Nodes | Method | Seconds | Slowest | BIC | BGe | Distance |\n|" + "---|" * 7)
    methods = dict(METHODS)
    for nodes in sorted(arguments.nodes):
        for name, method in list(methods.items()):
            try:
                runs = [measure(method, nodes, x, arguments.limit) for x in range(arguments.seeds)]
            except OutOfTime:
                print(f"| {nodes} | {name} | | over {arguments.limit:g} | | | |", flush=True)
                del methods[name]
                continue
            (seconds, bic, bge, distance), slowest = np.mean(runs, axis=0), np.max(runs, axis=0)[0]
            figures = f"{seconds:.2f} | {slowest:.2f} | {bic:+.1f} | {bge:+.1f} | {distance:.1f}"
            print(f"| {nodes} | {name} | {figures} |", flush=True)
