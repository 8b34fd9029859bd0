"""Time bcopt beside its peers, in CPU seconds on one thread, with each process's peak MB.

The section `release` needs the variable BCOPT_RELEASE: a folder in which another release lies.
"""

import os
from statistics import geometric_mean

import dense
import files
import peers
from command import header, main, row
from fits import named, timed, traced
from measure import fresh
from merging import merging_error
from sklearn.ensemble import RandomForestClassifier
from tables import as_categories, synthetic, synthetic_numeric, uci

from bcopt import BayesNetClassifier, formulations

SIX_TABLES = ("kr-vs-kp", "splice", "soybean", "mushroom", "nursery", "letter")
DAG_PROBLEMS = [
    (name, score, parents)
    for name in ("car", "tic-tac-toe", "vote", "nursery")
    for score in ("bdeu", "bic")
    for parents in (2, 3)
] + [("zoo", "bdeu", 3)]
DENSE_PROBLEMS = [(11, None), (13, 6), (13, None), (15, None), (16, 5), (18, 3), (18, 4), (20, 4)]


def tan(folder):
    """Fit TAN and ITCAN with Laplace smoothing, every column categorical."""
    present = peers.installed("pyagrum", "pgmpy", "bnlearn")
    names = ["TAN", "ITCAN", *present]
    header("table", *(f"{name} {unit}" for name in names for unit in ("s", "MB")))
    ratios = {name: [] for name in names}
    for table in SIX_TABLES:
        X, y = as_categories(*uci(folder)[table])
        found = [fresh(timed, BayesNetClassifier(m, smoothing=1), X, y) for m in ("tan", "itcan")]
        for peer in present:
            time = getattr(peers, peer)
            found.append(time(X, y) if peer == "bnlearn" else fresh(time, X, y))
        row(table, *(result[key] for result in found for key in ("fit", "MB")))
        for name, result in zip(names, found, strict=True):
            ratios[name].append(result["fit"] / found[0]["fit"])
    print()
    header("time over bcopt's TAN", "geometric mean", "least", "most")
    for name in names[1:]:
        row(name, geometric_mean(ratios[name]), min(ratios[name]), max(ratios[name]))


def million(folder):
    """TAN on a synthetic table of 1,000,000 rows and 50 four-valued attributes."""
    X, y = synthetic(1_000_000, 50)
    found = {"bcopt": fresh(timed, BayesNetClassifier(smoothing=1), X, y)}
    if peers.installed("bnlearn"):
        found["bnlearn"] = peers.bnlearn(X, y)
    _compare(found)


def kernels(folder):
    """TAN with k-NN CMI and kernel densities on letter."""
    models = {
        "bcopt": BayesNetClassifier(density="kde"),
        "random forest, 100 trees": RandomForestClassifier(100, random_state=0),
    }
    _compare({name: fresh(timed, model, *uci(folder)["letter"]) for name, model in models.items()})


def _compare(found):
    header("model", "fit s", "predict s", "MB")
    for name, result in found.items():
        row(name, result["fit"], result["predict"], result["MB"])


def exact_dag(folder):
    """Score the parent sets and prove the best network, every column categorical."""
    present = peers.installed("pygobnilp")
    columns = ["pygobnilp s", "MB", "same optimum"] if present else []
    header("table", "score", "parents", "optimum", "bcopt s", "MB", *columns)
    totals = dict.fromkeys(["bcopt", *present], 0.0)
    for table, score, parents in DAG_PROBLEMS:
        X, y = as_categories(*uci(folder)[table])
        ours = fresh(timed, BayesNetClassifier(formulations.exact_dag(score, parents)), X, y)
        totals["bcopt"] += ours["fit"]
        solution = ours["solution"]
        optimum = f"{solution.objective:.3f}" if solution.status == "optimal" else "not proved"
        cells = [optimum, ours["fit"], ours["MB"]]
        if present:
            name = {"bdeu": "BDeu", "bic": "DiscreteBIC"}[score]
            theirs = fresh(peers.pygobnilp, X, y, name, parents)
            totals["pygobnilp"] += theirs["fit"]
            cells += [theirs["fit"], theirs["MB"], abs(theirs["value"] - solution.objective) < 1e-4]
        row(table, score, parents, *cells)
    print("\nIn total:", ", ".join(f"{name} {seconds:.1f} s" for name, seconds in totals.items()))


def gaussian(folder):
    """Dense synthetic Gaussian networks, scoring included, beside a plain dynamic program."""
    header("variables", "parents", "restricted", "program s", "BIC s", "same optimum", "BGe s")
    for variables, parents in DENSE_PROBLEMS:
        for restricted in (False, True):
            problem = variables, parents, restricted
            plain = fresh(dense.by_dynamic_program, *problem)
            bic, bge = (fresh(dense.by_bcopt, *problem, x) for x in ("gaussian_bic", "bge"))
            same = abs(bic["optimum"] - plain["optimum"]) < 1e-3
            row(*problem, plain["seconds"], _proof(bic), same, _proof(bge))


def _proof(result):
    return result["seconds"] if result["status"] == "optimal" else "not proved"


def release(folder):
    """Whole fits beside another release's."""
    if not (other := os.environ.get("BCOPT_RELEASE")):
        print("Skipped, since BCOPT_RELEASE names no folder.")
        return
    wide = synthetic(5000, 150)
    problems = {
        "bcom, 150 synthetic attributes": ("bcom", {}, *wide),
        "the same with plain tables": ("bcom", {"density": "discrete"}, *wide),
        "tan, 1,000 synthetic attributes": ("tan", {"smoothing": 1}, *synthetic(5000, 1000)),
    }
    for table in SIX_TABLES:
        problems[f"tan, {table}"] = "tan", {"smoothing": 1}, *as_categories(*uci(folder)[table])
    header("problem", "s", "the other's s", "ratio", "same optimum")
    for name, problem in problems.items():
        ours, theirs = fresh(named, *problem), fresh(named, *problem, release=other)
        same = abs(ours["optimum"] - theirs["optimum"]) <= 1e-9 * abs(ours["optimum"])
        row(name, ours["fit"], theirs["fit"], ours["fit"] / theirs["fit"], same)


def rows(folder):
    """Fit and predict TAN on 8 synthetic numeric attributes. Growth is over the line above."""
    header("density", "rows", "s", "growth", "MB held by the work", "growth", "MB")
    sizes = {"auto": 6, "discrete": 6, "gaussian": 6, "student": 6, "kde": 5, "flexible": 5}
    for density, most in sizes.items():
        last = None
        for size in (10**power for power in range(3, most + 1)):
            result = fresh(traced, BayesNetClassifier(density=density), *synthetic_numeric(size, 8))
            seconds, held = result["fit"] + result["predict"], result["held"]
            slower, larger = (seconds / last[0], held / last[1]) if last else ("", "")
            row(density, f"{size:,}", seconds, slower, held, larger, result["MB"])
            last = seconds, held


def merging(folder):
    """Merged kernel centres against the exact sum, for TAN on 1,000 held-out rows."""
    errors = [f"{of}, {x}" for of in ("log-density", "posterior") for x in ("mean", "99%", "most")]
    header("table", "density", *errors, "labels changed", "log loss", "exact log loss")
    tables = {name: uci(folder)[name] for name in ("waveform", "pendigits", "page-blocks")}
    tables["synthetic, 100,000 rows"] = synthetic_numeric(100_000, 8)
    for name, table in tables.items():
        for density in ("kde", "flexible"):
            row(name, density, *fresh(merging_error, density, *table)["errors"])


def reading(folder):
    """Read a synthetic CSV file of 100,000 rows and 20 columns."""
    header("columns", "read_table s", "pandas.read_csv s", "ratio")
    for kind in files.KINDS:
        found = fresh(files.reading, kind)
        row(kind, found["bcopt"], found["pandas"], found["bcopt"] / found["pandas"])


def start(folder):
    """Start Python for a command, or to import a package."""
    header("command", "s")
    for line in ("-m bcopt --help", "-m bcopt fit --help", "-c 'import pandas'"):
        row(f"python {line}", files.starting(line))


if __name__ == "__main__":
    main(
        __doc__,
        [tan, million, kernels, exact_dag, gaussian, release, rows, merging, reading, start],
    )
