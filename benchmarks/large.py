"""Tables too large to prove: BIC and distance to the truth against FLOP, bnlearn and pyAgrum.

Gaussian tables are synthetic: 1,000 rows, a mean degree of 4, slopes of ±0.25 to ±1 and noise
variances of 0.5 to 2. Discrete ones are sampled from the BIF files in FOLDER.
"""

import argparse
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from command import header, row
from measure import warm_up

import bcopt
from bcopt.study import hamming_distance

ROWS, DEGREE = 1000, 4


def gaussian(nodes, seed, rows=ROWS, most_children=None):
    """Return standardised columns in a random order, and the true graph."""
    rng, shape = np.random.default_rng([nodes, seed]), (nodes, nodes)
    arcs = np.triu(rng.random(shape) < DEGREE / (nodes - 1), 1)
    arcs &= arcs.cumsum(axis=1) <= (most_children or nodes)
    slopes = arcs * rng.uniform(0.25, 1, shape) * rng.choice([-1, 1], shape)
    noise = rng.normal(size=(rows, nodes)) * np.sqrt(rng.uniform(0.5, 2, nodes))
    points, order = noise @ np.linalg.inv(np.eye(nodes) - slopes), rng.permutation(nodes)
    table = pd.DataFrame((points - points.mean(axis=0)) / points.std(axis=0)).iloc[:, order]
    table.columns = names = [f"x{v}" for v in range(nodes)]
    return table, nx.from_pandas_adjacency(
        pd.DataFrame(arcs[order][:, order], names, names), nx.DiGraph
    )


def sampled(path, seed):
    network = bcopt.read_network(path)
    table = network.sample(ROWS, random_state=seed).astype(str)
    table = table.loc[:, table.nunique() > 1].astype("category")
    return table, network.graph.subgraph(table.columns)


def flop(table, penalty=1.0, **options):
    """Return one member of the essential graph that FLOP finds."""
    import flopsearch

    essential = flopsearch.flop(table.to_numpy(), penalty, **options)
    is_arc, is_edge, left = essential == 1, essential == 2, np.ones(len(essential), dtype=bool)
    is_edge |= is_edge.T
    adjacent = is_arc | is_arc.T | is_edge | np.eye(len(left), dtype=bool)
    while left.any():  # orient the edges into a possible sink (Dor and Tarsi, 1992)
        sinks = np.flatnonzero(left & ~(is_arc & left).any(axis=1))
        v = next(v for v in sinks if adjacent[np.ix_(is_edge[v] & left, adjacent[v] & left)].all())
        is_arc[:, v] |= is_edge[v] & left
        left[v] = False
    return [(table.columns[u], table.columns[v]) for u, v in np.argwhere(is_arc)]


def pyagrum_tabu(table):
    import pyagrum as gum

    learner = gum.BNLearner(table)
    learner.setNumberOfThreads(1)
    learner.useScoreBIC()
    learner.useSmoothingPrior(1e-9)
    learner.useLocalSearchWithTabuList()
    return [(learner.nameFromId(u), learner.nameFromId(v)) for u, v in learner.learnDAG().arcs()]


def bnlearn_tabu(table):
    import bnlearn

    return [tuple(arc) for arc in np.asarray(bnlearn.arcs(bnlearn.tabu(table)))]


def timed(work):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        return work(), time.process_time() - start


def against_the_peers(name, table, truth, seconds):
    is_gaussian = table.dtypes.iloc[0].kind == "f"
    data, score = bcopt.Dataset.from_table(table), "gaussian_bic" if is_gaussian else "bic"

    def above_the_truth(arcs):
        graph = nx.compose(nx.empty_graph(table.columns, nx.DiGraph), nx.DiGraph(arcs))
        own = (
            bcopt.scores.family_score(data, v, [*g.pred[v]], score) * sign
            for g, sign in ((graph, 1), (truth, -1))
            for v in table
        )
        return sum(own)

    peers = {}
    if is_gaussian and find_spec("flopsearch"):
        restarts = int(seconds / (timed(lambda: flop(table, restarts=3))[1] / 4))
        peers["FLOP, restarts"] = lambda: flop(table, restarts=restarts)
    if not is_gaussian:
        peers |= {"pyAgrum, tabu": lambda: pyagrum_tabu(table)} if find_spec("pyagrum") else {}
        peers |= {"bnlearn, tabu": lambda: bnlearn_tabu(table)} if find_spec("bnlearn") else {}
    results = {peer: timed(work) for peer, work in peers.items()}
    results = {peer: (above_the_truth(arcs), used) for peer, (arcs, used) in results.items()}
    best = max(results, key=results.get)
    method = bcopt.formulations.exact_dag(score, None)
    found, _ = timed(lambda: bcopt.solve(method, data, solver=bcopt.Highs(seconds, patience=None)))
    own, steps = above_the_truth(found.arcs), found.progress
    level = steps["seconds"][steps["incumbent"] - found.objective + own >= results[best][0] - 1e-3]
    row(name, best, f"{results[best][0]:.1f}", results[best][1], level.min(), f"{own:.1f}")


def default_against_flop(nodes):
    figures = []
    for seed in range(3):
        table, truth = gaussian(nodes, seed)
        model, used = timed(lambda table=table: bcopt.BayesNet().fit(table))
        theirs = nx.DiGraph(flop(table, 2.0, restarts=20 if nodes < 200 else 0))
        theirs.add_nodes_from(table)
        distances = [hamming_distance(each, truth, equivalence=True) for each in (model, theirs)]
        figures.append([*distances, used])
    row(nodes, *np.mean(figures, axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "names", nargs="*", help="numbers of Gaussian nodes, networks, or 'default'"
    )
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    names = options.names or ["30", "50", "100", "300", "pathfinder", "andes", "default"]
    warm_up()
    header("table", "best peer", "its BIC", "its CPU s", "bcopt level at s", "bcopt's last BIC")
    for name in (name for name in names if name != "default"):
        path = next(options.folder.glob(f"{name}.bif*"), None)
        problem = (
            gaussian(int(name), options.seed) if name.isdigit() else sampled(path, options.seed)
        )
        against_the_peers(name, *problem, options.seconds)
    if "default" in names:
        header("columns", "BayesNet()'s distance", "FLOP's, at penalty 2", "BayesNet()'s CPU s")
        for nodes in (40, 150, 400):
            default_against_flop(nodes)


if __name__ == "__main__":
    main()
