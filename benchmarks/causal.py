"""Causal discovery on synthetic linear Gaussian networks, beside causal-learn.

    python benchmarks/causal.py [--nodes 10 20 30] [--seeds N] [--limit SECONDS]

It needs `pip install causal-learn`. A network has two arcs for each node in the mean, at most four
parents, slopes of ±0.5 to ±1 and standard normal noise. Its 1,000 rows are standardised, so that
variances do not give the order away. Every method may use four parents.

Times are CPU seconds from the table to the graph. Every graph is scored by bcopt, as its excess
over the true network's score. The distance is the structural Hamming distance of essential graphs.
Figures are means over the seeds. At the limit bcopt returns its best network so far. The others
return nothing, and are then not run again.
"""

import argparse
import signal
import time
import warnings
from contextlib import contextmanager
from functools import partial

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


def by_bcopt(score, X, limit):
    """Each method returns its graph, and whether that is proved optimal."""
    method, data = exact_dag(score, MAX_PARENTS), bcopt.Dataset.from_table(X)
    solution = bcopt.solve(method, data, solver=bcopt.Highs(time_limit=limit))
    return solution.graph, solution.status == "optimal"


def by_ges(X, limit):
    with stopping_after(limit):
        ends = pdag2dag(ges(X.to_numpy(), "local_score_BIC", maxP=MAX_PARENTS)["G"]).graph
    return nx.DiGraph((ends == -1) & (ends.T == 1)), False


def by_exact_search(X, limit):
    with stopping_after(limit):
        return nx.DiGraph(bic_exact_search(X.to_numpy(), max_parents=MAX_PARENTS)[0]), True


@contextmanager
def stopping_after(seconds):
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def give_up(*_):
    raise OutOfTime


def measure(method, nodes, seed, limit):
    X, truth = simulate(nodes, seed)
    start = time.process_time()
    graph, is_proved = method(X, limit)
    seconds, data = time.process_time() - start, bcopt.Dataset.from_table(X)

    def total(network, score):
        return sum(bcopt.scores.family_score(data, v, list(network.pred[v]), score) for v in X)

    excess = [total(graph, score) - total(truth, score) for score in ("gaussian_bic", "bge")]
    return is_proved, seconds, *excess, hamming_distance(graph, truth, equivalence=True)


METHODS = {
    "bcopt, BGe": partial(by_bcopt, "bge"),
    "bcopt, BIC": partial(by_bcopt, "gaussian_bic"),
    "causal-learn, GES": by_ges,
    "causal-learn, A*": by_exact_search,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10, 20, 30])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=20, help="seconds on the clock, for a run")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bcopt.UnprovedWarning)
    METHODS["bcopt, BGe"](simulate(5, 0)[0], arguments.limit)  # so that no time counts an import
    print("| Nodes | Method | Proved | Seconds | BIC | BGe | Distance |\n|" + "---|" * 7)
    methods = dict(METHODS)
    for nodes in sorted(arguments.nodes):
        for name, method in list(methods.items()):
            try:
                runs = [measure(method, nodes, x, arguments.limit) for x in range(arguments.seeds)]
            except OutOfTime:
                print(f"| {nodes} | {name} | | past the limit | | | |", flush=True)
                del methods[name]
                continue
            share, seconds, bic, bge, distance = np.mean(runs, axis=0)
            proved = f"{share * len(runs):.0f} of {len(runs)}"
            figures = f"{proved} | {seconds:.2f} | {bic:+.1f} | {bge:+.1f} | {distance:.1f}"
            print(f"| {nodes} | {name} | {figures} |", flush=True)
