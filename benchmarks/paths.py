"""Required and forbidden paths, from the data: CPU seconds with the scoring, and peak memory.

FOLDER holds instances.csv, with the tables and the files of pairs that it names.
"""

import argparse
import time
import warnings
from pathlib import Path
from statistics import median

import pandas as pd
from command import header, row
from measure import fresh, warm_up

import bcopt
from bcopt.constraints import ForbidPath, RequirePath


def solved(folder, case, limit, without):
    table = pd.read_csv(Path(folder, case["data"]), header=None)
    kinds = {"require": RequirePath, "forbid": ForbidPath}
    pairs = pd.read_csv(Path(folder, case["paths"])).itertuples(index=False)
    method = bcopt.formulations.exact_dag(case["score"], case["max_parents"])
    method = method.subject_to(*(kinds[kind](u, v) for kind, u, v in pairs))
    warm_up()
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        data = bcopt.Dataset.from_table(table, categorical="all")
        found = bcopt.solve(method, data, solver=bcopt.Highs(limit, without=without))
    first = found.progress.dropna()["seconds"].iloc[0]
    figures = {"status": str(found.status), "objective": found.objective, "bound": found.bound}
    return figures | {"first": first, "seconds": time.process_time() - start}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "names", nargs="*", help="with which the instances start; the default is all"
    )
    parser.add_argument("--limit", type=float, default=20)
    parser.add_argument("--without", nargs="*", default=[], help="parts of the solver")
    options, times = parser.parse_args(), []
    import paths  # a fresh process finds the work by its module's name

    header("instance", "status", "less the best", "distance", "first network s", "CPU s", "MB")
    for case in pd.read_csv(options.folder / "instances.csv").to_dict("records"):
        if case["instance"].startswith(tuple(options.names or [""])):
            found = fresh(paths.solved, options.folder, case, options.limit, options.without)
            distances = found["objective"] - case["best_found"], found["bound"] - found["objective"]
            cells = *(f"{x:.2f}" for x in distances), found["first"], found["seconds"], found["MB"]
            row(case["instance"], found["status"], *cells)
            times.append(found["seconds"])
    print(f"\nMedian {median(times):.1f} s, longest {max(times):.1f} s")


if __name__ == "__main__":
    main()
