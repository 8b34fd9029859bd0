"""Interventions orient arcs that observation leaves open.

The rows are synthetic, from a linear Gaussian model of a signalling pathway. It has no collider, so
no amount of observation shows any arc's direction.
"""

import networkx as nx
import numpy as np
import pandas as pd

import bcopt
from bcopt.formulations import exact_dag
from bcopt.study import cpdag, hamming_distance

TRUTH = nx.DiGraph(
    [("ligand", "receptor"), ("receptor", "kinase"), ("kinase", "gene"), ("kinase", "growth")]
)
ROWS = 1500
rng = np.random.default_rng(0)


def simulate(experiments):
    """Share the rows among observation and the experiments, which set their nodes at random."""
    arm = np.arange(ROWS) % (len(experiments) + 1)
    X, flags = pd.DataFrame(index=range(ROWS)), pd.DataFrame()
    for v in nx.topological_sort(TRUTH):
        flags[v] = np.array([v in targets for targets in [[], *experiments]])[arm]
        left_alone = 0.8 * sum(X[u] for u in TRUTH.pred[v]) + rng.normal(size=ROWS)
        X[v] = np.where(flags[v], rng.normal(2, 1, ROWS), left_alone)
    return X, flags


def learned(X, flags=None):
    data = bcopt.Dataset.from_table(X, intervened=flags)
    return bcopt.solve(exact_dag("bge", max_parents=None), data)


for experiments in ([], [["kinase"]], [["kinase"], ["ligand"]]):
    X, flags = simulate(experiments)
    solution = learned(X, flags)
    essential = cpdag(solution, interventions=experiments)
    print(f"\nExperiments: {experiments or 'none'}")
    print(f"BGe {solution.objective:.1f} ({solution.status})")
    for u, v in solution.arcs:
        print(f"  {u} {'--' if essential.has_edge(v, u) else '->'} {v}")

print(f"\nDistance to the truth: {hamming_distance(solution, TRUTH)}")
print(f"With the set cells taken for observed ones: {hamming_distance(learned(X), TRUTH)}")
