"""The standard instances of exact structure learning: CPU seconds, gaps and peak memory.

FOLDER holds instances.csv, data/NAME.csv.gz and scores/INSTANCE.jkl.gz. With --beside, each
instance is also run on another release, which is unpacked in the given folder.
"""

import argparse
import time
import warnings
from pathlib import Path

import pandas as pd
from command import header, row
from measure import cause, fresh

import bcopt


def from_data(folder, instance, score, max_parents, limit):
    """Encode the table, score the parent sets and solve."""
    table = pd.read_csv(Path(folder, "data", f"{instance.split('_')[0]}.csv.gz"), header=None)
    method = bcopt.formulations.exact_dag(score, max_parents)
    return _timed(method, lambda: bcopt.Dataset.from_table(table, categorical="all"), limit)


def from_scores(folder, instance, score, max_parents, limit):
    """Solve over the listed parent sets."""
    table = bcopt.read_scores(Path(folder, "scores", f"{instance}.jkl.gz"))
    method = bcopt.Formulation(bcopt.objectives.ListedScores(table))
    return _timed(method, lambda: list(table), limit)


def _timed(method, source, limit):
    bcopt.BayesNetClassifier().fit(*bcopt.load_table("iris"))  # finishes the imports
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        solution = bcopt.solve(method, source(), solver=bcopt.Highs(limit))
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
    parser.add_argument("--beside", type=Path, help="the folder of another release")
    options = parser.parse_args()
    import exact  # a fresh process finds the work by its module's name

    work = exact.from_data if options.source == "data" else exact.from_scores
    releases = {"this": None} | ({"other": options.beside} if options.beside else {})
    totals = dict.fromkeys(releases, 0.0)
    header("instance", "release", "status", "objective", "less the best", "gap", "CPU s", "MB")
    for each in pd.read_csv(Path(options.folder, "instances.csv")).itertuples():
        if options.names and each.instance.split("_")[0] not in options.names:
            continue
        problem = options.folder, each.instance, each.score, each.max_parents
        for name, release in releases.items():
            try:
                found = fresh(work, *problem, options.limit or each.solve_cap_s, release=release)
            except RuntimeError as error:  # past a size limit, or the instance has no data
                row(each.instance, name, cause(error))
                continue
            totals[name] += found["seconds"]
            values = f"{found['objective']:.4f}", f"{found['objective'] - each.best_found:+.3f}"
            cost = f"{found['gap']:.3%}", found["seconds"], found["MB"]
            row(each.instance, name, found["status"], *values, *cost)
    print("\nIn total:", ", ".join(f"{name} {seconds:.1f} s" for name, seconds in totals.items()))


if __name__ == "__main__":
    main()
