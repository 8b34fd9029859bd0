"""Constraints that couple the nodes: how far each solve ends from the best known network.

FOLDER holds coupled.csv and scores/INSTANCE.jkl.gz.
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd
import pyomo.environ as pyo
from command import header, row
from measure import warm_up

import bcopt
from bcopt import constraints as c


def constraints_of(kind, k, pairs):
    def ancestors(m):
        for v in m.nodes:
            yield sum(m.reach[u, v] for u in m.nodes if u != v) <= k

    def hubs(m):
        m.block.z = z = pyo.Var(m.nodes, domain=pyo.Binary)
        yield sum(z.values()) <= k
        yield from (m.arc[u, v] <= z[u] for u, v in m.arcs)

    return {
        "depth": [c.MaxDepth(k)],
        "treewidth": [c.MaxTreewidth(k)],
        "independent": [c.Independent(*pair) for pair in pairs],
        "forbid": [c.ForbidPath(*pair) for pair in pairs],
        "ancestors": [ancestors],
        "hubs": [hubs],
    }[kind]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*", help="that a case's instance or kind must start with")
    parser.add_argument("--limit", type=float, default=10)
    parser.add_argument("--without", nargs="*", default=[], help="parts of the solver")
    options = parser.parse_args()
    warm_up()
    warnings.simplefilter("ignore", bcopt.UnprovedWarning)
    header("instance", "kind", "status", "short by", "distance", "first s", "best s", "by", "s")
    for case in (
        pd.read_csv(options.folder / "coupled.csv").fillna({"k": 0, "pairs": ""}).itertuples()
    ):
        if not all(case.instance.startswith(x) or case.kind.startswith(x) for x in options.words):
            continue
        table = bcopt.read_scores(options.folder / "scores" / f"{case.instance}.jkl.gz")
        name = {str(v): v for v in table}
        pairs = [[name[v] for v in pair.split(">")] for pair in case.pairs.split()]
        rules = constraints_of(case.kind, int(case.k), pairs)
        method = bcopt.Formulation(bcopt.objectives.ListedScores(table), rules)
        solver = bcopt.Highs(options.limit, without=options.without)
        try:
            found = bcopt.solve(method, list(table), solver=solver)
        except TimeoutError:
            row(case.instance, case.kind, "no network")
            continue
        steps = found.progress.dropna().drop_duplicates("incumbent")
        distances = (
            f"{case.best_found - found.objective:.1f}",
            f"{found.bound - found.objective:.1f}",
        )
        times = f"{steps['seconds'].iloc[0]:.2f}", f"{steps['seconds'].iloc[-1]:.1f}"
        source, seconds = steps["source"].iloc[-1], f"{found.seconds:.1f}"
        row(case.instance, case.kind, found.status, *distances, *times, source, seconds)


if __name__ == "__main__":
    main()
