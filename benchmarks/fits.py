"""What is measured of bcopt. Each function first fits a small table, to finish the imports."""

import time
import tracemalloc

import networkx as nx
from measure import cpu_seconds
from sklearn.base import clone

from bcopt import BayesNetClassifier, load_table


def timed(model, X, y):
    """Time a fit, and the probabilities of the same rows."""
    clone(model).fit(X[:200], y[:200]).predict_proba(X[:200])
    fit = cpu_seconds(lambda: model.fit(X, y))
    result = {"fit": fit, "predict": cpu_seconds(lambda: model.predict_proba(X))}
    return result | ({"solution": model.solution_} if hasattr(model, "solution_") else {})


def named(method, options, X, y):
    """Time a fit that is given in plain values, and so suits any release."""
    BayesNetClassifier().fit(*load_table("iris"))
    model = BayesNetClassifier(method, **options)
    seconds = cpu_seconds(lambda: model.fit(X, y))
    return {"fit": seconds, "optimum": model.solution_.objective}


def traced(model, X, y):
    """Also find the most memory that the work itself holds, without imports or the table."""
    result = timed(model, X, y)
    tracemalloc.start()
    clone(model).fit(X, y).predict_proba(X)
    return result | {"held": tracemalloc.get_traced_memory()[1] / 1e6}


def solved(model, X, y):
    """Fit once, and return the solution with its times."""
    BayesNetClassifier().fit(*load_table("iris"))
    start = time.process_time()
    model.fit(X, y)
    return {
        "fit": time.process_time() - start,
        "solves": sum(solution.seconds for solution in model.solutions_),
        "solution": model.solution_,
    }


def all_solved(problems):
    """Fit and predict each `(model, X, y)`, and name those with a solve that was not proved."""
    BayesNetClassifier().fit(*load_table("iris"))
    seconds, optima, unproved = {}, {}, []
    for name, (model, X, y) in problems.items():
        start = time.process_time()
        try:
            model.fit(X, y).predict_proba(X)
            optima[name] = model.solution_.objective
            if any(s.status != "optimal" or s.caveats for s in model.solutions_):
                unproved.append(name)
        except TimeoutError as error:
            unproved.append(f"{name} ({error})")
        seconds[name] = time.process_time() - start
    return {"seconds": seconds, "optima": optima, "unproved": unproved}


def is_valid(solution, max_parents=None, augmented=False, spanning=False):
    """Check a structure with NetworkX, apart from the model that found it."""
    graph = nx.DiGraph(solution.arcs)
    graph.add_nodes_from(solution.nodes)
    *attributes, target = solution.nodes
    among = graph.subgraph(attributes)
    return (
        nx.is_directed_acyclic_graph(graph)
        and graph.in_degree(target) == 0
        and graph.out_degree(target) >= (len(attributes) if augmented else 1)
        and (max_parents is None or max(d for _, d in among.in_degree) <= max_parents)
        and (not spanning or nx.is_arborescence(among))
    )
