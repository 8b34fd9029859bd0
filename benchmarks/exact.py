"""The standard instances of exact structure learning: CPU seconds, gaps and peak memory.

FOLDER holds instances.csv, data/NAME.csv.gz and scores/INSTANCE.jkl.gz. This file uses only what
release 0.1.0 had when an instance comes from data, so the same command measures that release.
"""

import argparse
import gzip
import time
import warnings
from pathlib import Path

import pandas as pd
from command import header, row
from measure import cause, fresh

import bcopt


def from_data(folder, instance, score, max_parents, limit):
    """Score the parent sets and solve. The last column stands in for the class."""
    table = pd.read_csv(Path(folder, "data", f"{instance.split('_')[0]}.csv.gz"), header=None)
    table = table.add_prefix("x")
    method = bcopt.formulations.exact_dag(score, max_parents)
    return _timed(method, table.iloc[:, :-1], table.iloc[:, -1], limit)


def from_scores(folder, instance, score, max_parents, limit):
    """Solve over the listed parent sets, as a user of any release can state them."""
    with gzip.open(Path(folder, "scores", f"{instance}.jkl.gz"), "rt") as file:
        lines, table = (line.split() for line in file.read().splitlines()[1:] if line), {}
    for child, count in lines:
        sets = (next(lines) for _ in range(int(count)))
        table[child] = {tuple(words[2:]): float(words[0]) for words in sets}

    def listed(m):
        return sum(x * m.family[v, s] for v, sets in table.items() for s, x in sets.items())

    def only_listed(m):
        return (sum(m.family[v, s] for s in sets) == 1 for v, sets in table.items())

    if hasattr(bcopt.objectives, "ListedScores"):
        method = bcopt.Formulation(bcopt.objectives.ListedScores(table))
    else:
        method = bcopt.Formulation(listed, [only_listed])
    rows = pd.DataFrame([[0] * len(table), [1] * len(table)], columns=list(table))
    return _timed(method, rows.iloc[:, :-1], rows.iloc[:, -1], limit)


def _timed(method, X, y, limit):
    bcopt.BayesNetClassifier().fit(*bcopt.load_table("iris"))  # finishes the imports
    model = bcopt.BayesNetClassifier(method, categorical="all", solver=bcopt.Highs(limit))
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        solution = model.fit(X, y).solution_
    found = {key: getattr(solution, key) for key in ("status", "objective", "bound", "gap")}
    return found | {"seconds": time.process_time() - start}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("source", choices=["data", "scores"])
    parser.add_argument(
        "names", nargs="*", help="of the instances, as in alarm; the default is all"
    )
    parser.add_argument("--limit", type=float, help="seconds, in place of each instance's cap")
    options = parser.parse_args()
    import exact  # a fresh process finds the work by its module's name

    work = exact.from_data if options.source == "data" else exact.from_scores
    header("instance", "status", "objective", "less the best known", "gap", "CPU s", "MB")
    for each in pd.read_csv(Path(options.folder, "instances.csv")).itertuples():
        if not options.names or each.instance.split("_")[0] in options.names:
            problem = options.folder, each.instance, each.score, each.max_parents
            try:
                found = fresh(work, *problem, options.limit or each.solve_cap_s)
            except RuntimeError as error:  # past a size limit, or the instance has no data
                row(each.instance, cause(error))
                continue
            values = f"{found['objective']:.4f}", f"{found['objective'] - each.best_found:+.3f}"
            cost = f"{found['gap']:.3%}", found["seconds"], found["MB"]
            row(each.instance, found["status"], *values, *cost)


if __name__ == "__main__":
    main()
