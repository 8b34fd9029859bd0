"""The standard instances of exact structure learning: CPU seconds, gaps and peak memory.

FOLDER holds instances.csv, data/NAME.csv.gz and scores/INSTANCE.jkl.gz. With --beside, each
instance is also run on another release, which is unpacked in the given folder.
"""

import argparse
import math
import time
import warnings
from pathlib import Path

import pandas as pd
from command import header, row
from measure import cause, fresh, warm_up

import bcopt

BAYES_FACTOR = 20  # the usual threshold of strong evidence


def _table_and_method(folder, instance, score, max_parents):
    table = pd.read_csv(Path(folder, "data", f"{instance.split('_')[0]}.csv.gz"), header=None)
    return table, bcopt.formulations.exact_dag(score, max_parents)


def from_data(folder, instance, score, max_parents, limit):
    """Encode the table, score the parent sets and solve."""
    table, method = _table_and_method(folder, instance, score, max_parents)
    return _timed(method, lambda: bcopt.Dataset.from_table(table, categorical="all"), limit)


def near(folder, instance, score, max_parents, limit):
    """From data too, list every network within the Bayes factor of the best."""
    table, method = _table_and_method(folder, instance, score, max_parents)
    start = _warm_clock()
    data = bcopt.Dataset.from_table(table, categorical="all")
    with warnings.catch_warnings(action="ignore"):
        found = bcopt.near_optimal(method, data, math.log(BAYES_FACTOR), solver=bcopt.Highs(limit))
    status = f"{len(found):,} networks, {'complete' if found.complete else 'incomplete'}"
    return _figures(found.solution, start) | {"status": status}


def from_scores(folder, instance, score, max_parents, limit):
    """Solve over the listed parent sets."""
    table = bcopt.read_scores(Path(folder, "scores", f"{instance}.jkl.gz"))
    method = bcopt.Formulation(bcopt.objectives.ListedScores(table))
    return _timed(method, lambda: list(table), limit)


def _timed(method, source, limit):
    start = _warm_clock()
    with warnings.catch_warnings(action="ignore"):
        return _figures(bcopt.solve(method, source(), solver=bcopt.Highs(limit)), start)


def _warm_clock():
    warm_up()
    return time.process_time()


def _figures(solution, start):
    found = {key: getattr(solution, key) for key in ("status", "objective", "bound", "gap")}
    return found | {"seconds": time.process_time() - start}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("source", choices=["data", "scores", "near"])
    parser.add_argument(
        "names", nargs="*", help="of the instances, as in alarm; the default is all"
    )
    parser.add_argument("--limit", type=float, help="seconds, in place of each instance's cap")
    parser.add_argument("--beside", type=Path, help="the folder of another release")
    options = parser.parse_args()
    import exact  # a fresh process finds the work by its module's name

    work = {"data": exact.from_data, "scores": exact.from_scores, "near": exact.near}[
        options.source
    ]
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
