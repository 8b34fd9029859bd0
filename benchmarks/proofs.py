"""Find how large a problem bcopt proves. Solves are in wall seconds, and whole fits in CPU."""

import numpy as np
from command import header, main, row
from fits import all_solved, is_valid, solved
from measure import cause, fresh
from tables import synthetic, uci

from bcopt import BayesNetClassifier, Highs, formulations
from bcopt.constraints import MaxParents

ROWS = 5000  # of each synthetic table
TREE = {"max_parents": 1, "augmented": True, "spanning": True}
SIZES = (8, 16, 24, 60, 150, 500, 1000)


def sizes(folder):
    """Large problems under a limit of 60 s."""
    _report(_large(folder), 60)


def deadline(folder):
    """The same problems under a limit of 10 s."""
    _report(_large(folder), 10)


def _large(folder):
    yield "tan", formulations.tan(), "synthetic, 1,000 attributes", synthetic(ROWS, 1000), TREE
    yield "bcom", formulations.bcom(), "synthetic, 150 attributes", synthetic(ROWS, 150), {}
    bounded = formulations.bcom().subject_to(MaxParents(2))
    for name in ("vote", "vehicle", "soybean"):
        yield "bcom, 2 parents", bounded, name, uci(folder)[name], {"max_parents": 2}
    ban, rules = formulations.ban("bdeu", 2), {"max_parents": 2, "augmented": True}
    for name in ("soybean", "splice", "kr-vs-kp"):
        yield "ban, BDeu, 2 parents", ban, name, uci(folder)[name], rules
    ban, rules = formulations.ban("bdeu", 3), rules | {"max_parents": 3}
    yield "ban, BDeu, 3 parents", ban, "kr-vs-kp", uci(folder)["kr-vs-kp"], rules


def powers(folder):
    """The adjacency powers beside cuts, on every table and on 100 synthetic attributes."""
    tables = uci(folder) | {"synthetic": synthetic(ROWS, 100)}
    header("method", "encoding", "proved", "optima that differ", "CPU s in all", "slowest s", "MB")
    for method in (formulations.tan, formulations.itcan, formulations.bcom):
        optima = {}
        for encoding in ("cuts", "powers"):
            model = BayesNetClassifier(method(acyclicity=encoding))
            result = fresh(all_solved, {name: (model, *table) for name, table in tables.items()})
            optima, seconds = optima or result["optima"], result["seconds"].values()
            differing = [x for x in optima if not np.isclose(optima[x], result["optima"].get(x))]
            count = f"{len(tables) - len(result['unproved'])} of {len(tables)}"
            cost = sum(seconds), max(seconds), result["MB"]
            row(method.__name__, encoding, count, ", ".join(differing) or "none", *cost)


def margin(folder):
    """The maximum-margin structure with one parent, under a limit of 60 s."""
    problems = [
        ("max_margin", formulations.max_margin(), name, uci(folder)[name], {"max_parents": 1})
        for name in ("car", "vote", "tic-tac-toe", "letter")
    ]
    _report(problems, 60)


def _report(problems, limit):
    header("method", "table", "status", "gap", "valid", "solves s", "fit CPU s", "MB", "caveats")
    for method, formulation, name, table, rules in problems:
        try:
            result = fresh(solved, BayesNetClassifier(formulation, solver=Highs(limit)), *table)
        except RuntimeError as error:  # the coefficients alone passed the limit
            row(method, name, cause(error))
            continue
        solution = result["solution"]
        answer = solution.status, f"{solution.gap:.2%}", is_valid(solution, **rules)
        cost = result["solves"], result["fit"], result["MB"]
        row(method, name, *answer, *cost, "; ".join(solution.caveats))


def encodings(folder):
    """TAN on synthetic attributes under a limit of 10 s: seconds to a proof, until one fails."""
    header("acyclicity", "bcopt's cuts and starts", *SIZES)
    for encoding in ("powers", "order", "cuts"):
        for tighten in (True, False):
            formulation = formulations.tan(acyclicity=encoding)
            model = BayesNetClassifier(formulation, solver=Highs(10, tighten=tighten))
            cells = list(_until_unproved(model))
            row(encoding, "yes" if tighten else "no", *cells, *[""] * (len(SIZES) - len(cells)))


def _until_unproved(model):
    for attributes in SIZES:
        try:
            result = fresh(solved, model, *synthetic(ROWS, attributes))
        except RuntimeError as error:  # too many rows to write, or no structure in time
            yield cause(error)
            return
        if result["solution"].status != "optimal":
            yield f"gap {result['solution'].gap:.1%} ({result['MB']:.0f} MB)"
            return
        yield f"{result['solves']:.2f} ({result['MB']:.0f} MB)"


def defaults(folder):
    """Fit and predict every table. A forest gets half as many arcs as it has attributes."""
    header("method", "proved", "CPU s in all", "slowest", "its CPU s", "MB", "not proved")
    for method in ("naive_bayes", "tan", "forest", "itcan", "bcom"):
        problems = {}
        for name, (X, y) in uci(folder).items():
            formulation = formulations.forest(X.shape[1] // 2) if method == "forest" else method
            problems[name] = BayesNetClassifier(formulation), X, y
        result = fresh(all_solved, problems)
        seconds, unproved = result["seconds"], result["unproved"]
        slowest = max(seconds, key=seconds.get)
        count = f"{len(problems) - len(unproved)} of {len(problems)}"
        cost = sum(seconds.values()), slowest, seconds[slowest], result["MB"]
        row(method, count, *cost, ", ".join(unproved))


if __name__ == "__main__":
    main(__doc__, [sizes, deadline, powers, margin, encodings, defaults])
