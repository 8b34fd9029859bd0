"""Rows of the powers and of paths, written as a solve needs them."""

import networkx as nx
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import random_models as models
from enumeration import all_graphs
from oracle import chain_table
from pyomo.repn import generate_standard_repn

from bcopt import BayesNetClassifier, Formulation, Highs, solve
from bcopt import constraints as c
from bcopt.milp import builder, paths
from bcopt.milp import columns as register

NAMES = [f"x{i}" for i in range(8)]


def dense_weights(nodes, seed=0, share=1.0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random((nodes, nodes)) < share, rng.random((nodes, nodes)), -1)


@pytest.fixture
def generated(monkeypatch):
    """Return a function that lists the rows written for paths, by the names of their variables."""
    blocks, names = [], {}
    take_constraints, column = paths.Paths.take_constraints, register.IndexedColumns.column
    make_columns, make_builder = register.IndexedColumns.__init__, builder.Builder.__init__
    kinds = {}

    def taking(self):
        blocks.extend((taken := take_constraints(self)).values())
        return taken

    def making_columns(self, columns, block, name, *options, **more):
        kinds[id(self)] = name
        make_columns(self, columns, block, name, *options, **more)

    def naming(self, key, upper=1.0):
        names[number := column(self, key, upper)] = kinds[id(self)], key
        return number

    def making_builder(self, *arguments):
        make_builder(self, *arguments)
        names.update({number: ("arc", arc) for arc, number in np.ndenumerate(self.arc)})

    monkeypatch.setattr(paths.Paths, "take_constraints", taking)
    monkeypatch.setattr(register.IndexedColumns, "__init__", making_columns)
    monkeypatch.setattr(register.IndexedColumns, "column", naming)
    monkeypatch.setattr(builder.Builder, "__init__", making_builder)

    def rows():
        return [
            (frozenset((names[j], row[j]) for j in np.flatnonzero(row)), lower, upper)
            for block in blocks
            for row, lower, upper in zip(block.matrix.toarray(), *block[1:], strict=True)
        ]

    return rows


def written_rows(model):
    rows = set()
    for row in model.component_data_objects(pyo.Constraint):
        body = generate_standard_repn(row.body)
        names = ((x.parent_component().local_name, x.index()) for x in body.linear_vars)
        terms = frozenset(zip(names, body.linear_coefs, strict=True))
        rows.add((terms, -np.inf if row.lb is None else row.lb, row.ub))
    return rows


@pytest.mark.parametrize("rules", [[], [c.ForbidPath("x1", "x5"), c.RequirePath("x6", "x2")]])
def test_generated_rows_alone_remove_the_cycles_and_are_rows_of_the_complete_model(
    generated, rules
):
    weights = dense_weights(9, share=0.3)
    method = Formulation(lambda m: m.arc_sum(weights), rules, "powers")
    solution = solve(method, [*NAMES, "class"], target="class", solver=Highs(tighten=False))
    rows = generated()

    assert (solution.status, solution.acyclicity) == ("optimal", "powers")
    assert nx.is_directed_acyclic_graph(solution.graph)
    assert solution.statistics["root_bound"] > solution.objective + 0.5
    assert solution.cuts.to_dict() == {"powers": len(rows)}
    assert solution.rows == len(rows) + len(rules)
    by_cuts = solve(method.subject_to().set_params(acyclicity="cuts"), solution.nodes)
    assert solution.objective == pytest.approx(by_cuts.objective)

    written = written_rows(BayesNetClassifier(method).build_model(*chain_table(names=NAMES)))
    assert set(rows) < written


@pytest.mark.parametrize("seed", range(2))
def test_paths_in_constraints_give_the_optimum_of_enumeration(seed):
    models.check_every_way(seed, [models.path], nodes=("a", "b", "c", "class"))


@pytest.mark.parametrize("acyclicity", ["powers", "cuts"])
@pytest.mark.parametrize("tighten", [True, False])
def test_every_power_and_path_in_one_objective_on_five_nodes(acyclicity, tighten):
    every, rng = all_graphs(tuple("abcde")), np.random.default_rng(1)
    weights = rng.normal(size=(5, 5))
    terms = [
        (k, *arc, rng.normal()) for k in (0, 2, 3, 4) for arc in models.some(rng, every.arcs, 2)
    ]

    def objective(m):
        lengths = (x * (m.power[k, u, v] if k else m.reach[u, v]) for k, u, v, x in terms)
        return m.arc_sum(weights) + 2 * sum(lengths)

    method = Formulation(objective, acyclicity=acyclicity)
    solution = solve(method, every.nodes, solver=Highs(tighten=tighten))
    assert solution.objective == pytest.approx(objective(every).max())


@pytest.mark.parametrize("acyclicity", ["powers", "cuts"])
def test_a_required_path_in_a_wide_tree_needs_no_integer_program(acyclicity):
    weights = pd.DataFrame(np.triu(dense_weights(60), 1))
    rules = [c.MaxParents(1), c.RequirePath(20, 7)]
    method = Formulation(lambda m: m.arc_sum(weights + weights.T), rules, acyclicity)
    solution = solve(method, range(60))
    tree = nx.maximum_spanning_tree(nx.from_pandas_adjacency(weights + weights.T))
    assert solution.objective == pytest.approx(tree.size("weight"))
    assert nx.has_path(solution.graph, 20, 7)
    assert set(solution.rounds["kind"]) == {"relaxation"}
