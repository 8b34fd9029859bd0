"""Networks without a class: recovery of known networks, queries and imputation, beside peers.

    python benchmarks/networks.py FOLDER_OF_BIF_FILES [recovery|queries|imputation] [--seeds N]

All rows are synthetic, but for scikit-learn's wine table. Times are CPU seconds.
"""

import argparse
import logging
import time
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyagrum
from pgmpy.estimators import HillClimbSearch
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

import bcopt

ROWS, MISSING = 5000, 0.2


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def with_holes(X, seed):
    return X.mask(np.random.default_rng(seed).random(X.shape) < MISSING)


def with_modes(X):
    return X.fillna(X.mode().iloc[0])


def by_bcopt(X):
    return bcopt.BayesNet().fit(X).graph_.edges


def by_pgmpy(X):
    """pgmpy counts each family on the rows that have all of it."""
    return HillClimbSearch(X).estimate("bic-d", max_indegree=3, show_progress=False).edges


def by_pyagrum(X):
    """pyAgrum refuses to learn a structure from missing cells, so it gets each column's mode."""
    learner = pyagrum.BNLearner(with_modes(X).astype(str))
    learner.useGreedyHillClimbing().useScoreBIC().useNoPrior().setMaxIndegree(3)
    learner.setNumberOfThreads(1)
    return [(learner.nameFromId(u), learner.nameFromId(v)) for u, v in learner.learnDAG().arcs()]


def recovery(files, seeds):
    """The distance to the true equivalence class, under BIC with at most three parents."""
    learners, rows = {"bcopt": by_bcopt, "pgmpy": by_pgmpy, "pyAgrum": by_pyagrum}, []
    for path in files:
        truth = bcopt.read_network(path)
        for seed in range(seeds):
            X = truth.sample(ROWS, random_state=seed)
            for share, table in (0, X), (MISSING, with_holes(X, seed)):
                for name, learn in learners.items():
                    arcs, seconds = timed(learn, table)
                    graph = nx.DiGraph(list(arcs))
                    graph.add_nodes_from(X)
                    distance = bcopt.study.hamming_distance(graph, truth, equivalence=True)
                    rows.append((path.stem, share, name, distance, seconds))
    results = pd.DataFrame(rows, columns=["network", "missing", "by", "distance", "seconds"])
    print(results.pivot_table(["distance", "seconds"], ["network", "missing"], "by").round(1))
    print(results.groupby(["network", "missing", "by"])["distance"].agg(list).unstack())


def queries(files, seeds):
    """The largest difference from pgmpy in 50 random queries, and the speed on many rows."""
    for path in files:
        ours, theirs = bcopt.read_network(path), BIFReader(path).get_model()
        rng, elimination, worst = np.random.default_rng(0), VariableElimination(theirs), 0
        for _, row in ours.sample(50, random_state=0).iterrows():
            nodes = rng.permutation(row.index).tolist()
            asked, evidence = nodes[: rng.integers(1, 4)], row[nodes[3 : rng.integers(3, 9)]]
            expected = elimination.query(asked, evidence.to_dict(), show_progress=False)
            for values, p in ours.query(asked, evidence).items():
                worst = max(
                    worst, abs(p - expected.get_value(**dict(zip(asked, values, strict=True))))
                )
        print(f"{path.stem}: the largest difference is {worst:.1e}")
        if path.stem == "alarm":
            X = ours.sample(10_000, random_state=0).drop(columns="HR")
            p, fast = timed(ours.query_rows, "HR", X)
            q, slow = timed(theirs.predict_probability, X.astype(str))
            worst = np.abs(p.to_numpy() - q[[f"HR_{x}" for x in p]].to_numpy()).max()
            holes = timed(ours.query_rows, "HR", with_holes(X, 0))[1]
            print(
                f"  10,000 rows: {fast:.2f} s, and pgmpy {slow:.1f} s, {slow / fast:.0f} times as "
                f"long, with a difference of {worst:.1e}. With missing cells: {holes:.2f} s."
            )


def by_neighbours(H):
    """KNNImputer on one-hot columns."""
    dummies = {v: pd.get_dummies(H[v], dtype=float).mask(H[v].isna(), axis=0) for v in H}
    wide = pd.concat(dummies, axis=1)
    wide.loc[:] = KNNImputer(n_neighbors=10).fit_transform(wide.to_numpy())
    return pd.DataFrame({v: wide[v].idxmax(axis=1) for v in H})


def imputation(files, seeds):
    """The share of categories guessed wrong, and the RMSE of numbers in standard deviations."""

    def by_network(H):
        return bcopt.BayesNet().fit(H).impute(H)

    for path in files:
        X = bcopt.read_network(path).sample(2000, random_state=0)
        H, methods = (
            with_holes(X, 0),
            {"bcopt": by_network, "KNNImputer": by_neighbours, "mode": with_modes},
        )
        wrong = {x: (f(H).to_numpy() != X.to_numpy())[H.isna()].mean() for x, f in methods.items()}
        print(path.stem, {name: f"{share:.1%}" for name, share in wrong.items()})

    rng = np.random.default_rng(0)
    slopes = np.triu(rng.uniform(0.5, 1, (12, 12)) * (rng.random((12, 12)) < 0.25), 1)
    linear = pd.DataFrame(rng.normal(size=(2000, 12)) @ np.linalg.inv(np.eye(12) - slopes))
    methods = {
        "bcopt": by_network,
        "IterativeImputer": IterativeImputer(random_state=0).fit_transform,
        "KNNImputer": KNNImputer(n_neighbors=10).fit_transform,
        "mean": lambda H: H.fillna(H.mean()),
    }
    for name, X in ("linear Gaussian", linear), ("wine", bcopt.load_table("wine")[0]):
        X = (X - X.mean()) / X.std()
        H = with_holes(X, 0)
        errors = {x: (np.asarray(f(H)) - X.to_numpy())[H.isna()] for x, f in methods.items()}
        print(name, {x: f"{np.sqrt(np.mean(error**2)):.3f}" for x, error in errors.items()})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (recovery, queries, imputation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument(
        "--seeds", type=int, default=2, help="samples of each network, for recovery"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    for part in [arguments.part] if arguments.part else parts:
        parts[part](sorted(arguments.folder.glob("*.bif")), arguments.seeds)
