"""Small synthetic tables, and answers found by listing every graph."""

from functools import cache
from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import pandas as pd

from bcopt import BayesNetClassifier, solve
from bcopt.formulations import naive_bayes

ATTRIBUTES = ("a", "b", "c")
NODES = (*ATTRIBUTES, "class")
ARCS = list(permutations(NODES, 2))
ENCODINGS = ["auto", "powers", "order", "cuts"]


def chain_table(seed=0, rows=80, names=ATTRIBUTES, levels=3, classes=2):
    """Categorical columns, each often a copy of the class or of the column before it."""
    rng = np.random.default_rng(seed)
    y = last = rng.integers(classes, size=rows)
    columns = {}
    for name in names:
        source = rng.choice(3, size=rows, p=rng.dirichlet([3, 3, 4]))
        last = np.choose(source, [y, last, rng.integers(levels, size=rows)])
        columns[name] = [f"v{code}" for code in last]
    return pd.DataFrame(columns), pd.Series(y, name="class")


def fit(formulation, table=None, **options):
    return BayesNetClassifier(formulation, **options).fit(*(table or chain_table()))


def solve_bare(formulation, **options):
    return solve(formulation, NODES, target="class", **options)


def dataset(X, y, **options):
    """The `m.data` of a fit."""
    seen = []

    def peek(m):
        seen.append(m.data)
        return []

    fit(naive_bayes().subject_to(peek), (X, y), **options)
    return seen[0]


@cache
def all_dags(nodes=NODES):
    dags, pairs = [], list(combinations(nodes, 2))
    for choice in product(range(3), repeat=len(pairs)):
        graph = nx.DiGraph(
            [p if c == 1 else p[::-1] for p, c in zip(pairs, choice, strict=True) if c]
        )
        graph.add_nodes_from(nodes)
        if nx.is_directed_acyclic_graph(graph):
            dags.append(graph)
    return dags


def among_attributes(graph):
    return graph.subgraph(set(graph) - {"class"})


def is_augmented(graph):
    return graph.out_degree("class") == len(graph) - 1


def random_weights(seed):
    return dict(zip(ARCS, np.random.default_rng(seed).normal(0.3, 1, len(ARCS)), strict=True))


def linear(weights, constant=0):
    def objective(m):
        return constant + sum(weight * m.arc[arc] for arc, weight in weights.items())

    return objective


def value(graph, weights):
    return sum(weights.get(arc, 0) for arc in graph.edges)


def normal_table(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    y, a = rng.integers(2, size=rows), rng.normal(size=rows)
    b = a * (1 + y) + rng.normal(size=rows)
    return pd.DataFrame({"a": a + y, "b": b, "c": rng.normal(size=rows)}), y
