from collections import Counter
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from enumeration import all_graphs
from oracle import NODES, chain_table, fit, solve_bare
from scipy.optimize import linprog

import bcopt
from bcopt import Dataset, Formulation, Highs, InfeasibleError, scores, solve, solve_all
from bcopt import constraints as c
from bcopt.formulations import ban, exact_dag, tan

X, Y = chain_table(names="abcd")
WEIGHTS = np.random.default_rng(0).random((4, 4))


def weighted(m):
    return m.arc_sum(WEIGHTS)


@pytest.mark.parametrize("name", ["tan", "bcom", "itcan", "k_best", "chow_liu", "discriminative"])
def test_a_solve_gives_what_the_classifier_holds(name):
    def told(solution):
        return solution.label, solution.arcs, pytest.approx(solution.objective)

    clf, data = fit(name, (X, Y), density="discrete"), Dataset.from_table(X, Y, density="discrete")
    assert told(solve(name, data)) == told(clf.solution_)
    assert list(map(told, solve_all(name, data))) == list(map(told, clf.solutions_))


def test_without_a_class_every_column_is_an_attribute():
    data, every = Dataset.from_table(X), all_graphs(tuple("abcd"))
    table = scores.local_scores(data, "bdeu", max_parents=2)
    totals = sum(every.family_sum(v, own, own.values()) for v, own in table.items())
    solution = solve(exact_dag(), data)
    assert solution.objective == pytest.approx(totals[every.adjacency.sum(1).max(1) <= 2].max())
    assert (solution.nodes, solution.graph.graph["target"]) == (list("abcd"), None)


@pytest.mark.parametrize(
    ("target", "attributes"), [(None, (3, "b", (0, 1))), (3, ("b", (0, 1))), ("b", (3, (0, 1)))]
)
def test_bare_nodes_have_a_class_only_if_one_is_named(target, attributes):
    def arcs_among_attributes(m):
        assert (m.target, tuple(m.attributes)) == (target, attributes)
        return m.arc_count(m.attributes, m.attributes)

    solution = solve(Formulation(arcs_among_attributes), [3, "b", (0, 1)], target=target)
    assert solution.objective == (3 if target is None else 1)


def test_solves_on_one_table_share_coefficients_and_scores():
    calls = Counter()

    def measure(data):
        calls["measure"] += 1
        return scores.DiscreteCMI()(data)

    def score(data, child, parents):
        calls[child, parents] += 1
        return scores.family_score(data, child, parents)

    data = Dataset.from_table(X, Y)
    for method in (tan(measure), ban(score, max_parents=1), ban(score, max_parents=2)):
        solve(method, data)
        solve(method.subject_to(c.Forbid("a", "b")), data)
    assert set(calls.values()) == {1}
    solve(tan(measure), Dataset.from_table(X, Y))
    assert calls["measure"] == 2


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.graph, lambda x: x.arcs])
@pytest.mark.parametrize("tighten", [True, False])
def test_a_start_is_the_first_incumbent(form, tighten):
    poor = solve_bare(Formulation(weighted, [c.ArcCount(2, count_class=True)]))
    solution = solve_bare(Formulation(weighted), start=form(poor), solver=Highs(tighten=tighten))
    assert solution.progress["incumbent"].iloc[0] == pytest.approx(poor.objective)
    assert solution.objective == pytest.approx(weighted(all_graphs()).max())


@pytest.mark.parametrize("start", [[("a", "b")], [("b", "c"), ("c", "b")], [("a", "a")]])
def test_a_start_that_breaks_a_constraint_is_ignored(start):
    every = all_graphs()
    with pytest.warns(UserWarning, match="start was not used"):
        solution = solve_bare(Formulation(weighted, [c.Forbid("a", "b")]), start=start)
    assert solution.objective == pytest.approx(weighted(every)[every.arc["a", "b"] == 0].max())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: solve("tan", Dataset.from_table(X)), ValueError, "Augmented.*needs a class"),
        (lambda: solve("chow_liu", Dataset.from_table(X)), ValueError, "needs a class"),
        (lambda: solve("tan", NODES, target="class"), ValueError, "Dependence.*needs a table"),
        (lambda: solve("itcan", NODES, target="class"), ValueError, "search needs a table"),
        (lambda: solve("tan", X), TypeError, "Dataset.from_table"),
        (lambda: solve("tan", "abc"), TypeError, "list of names"),
        (lambda: solve("tan", ["a", "b", "a"]), ValueError, r"repeat: \['a'\]"),
        (lambda: solve("tan", ["a"], target="a"), ValueError, "besides the class"),
        (lambda: solve("tan", NODES, target="Class"), ValueError, "nearest is 'class'"),
        (lambda: solve("tan", Dataset.from_table(X, Y), target="a"), ValueError, "its own class"),
        (lambda: solve_bare(Formulation(None), start=[("a", "B")]), ValueError, "nearest is 'b'"),
        (lambda: solve_bare(Formulation(None), start=nx.path_graph("ab")), TypeError, "DiGraph"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("solver", [None, "highs", "scip_direct"])
def test_infeasible_and_unbounded_are_told_apart(solver):
    def unbounded(m):
        m.block.z = pyo.Var(domain=pyo.NonNegativeIntegers)
        m.block.row = pyo.Constraint(expr=m.block.z >= m.arc["a", "b"])
        return m.block.z

    cycle = [c.Require(*arc) for arc in ("ab", "bc", "ca")]
    with pytest.raises(InfeasibleError):
        solve_bare(Formulation(unbounded, cycle), solver=solver)
    for method in (Formulation(unbounded), Formulation(weighted, then=unbounded)):
        with pytest.raises(ValueError, match="objective unbounded: it is unbounded"):
            solve_bare(method, solver=solver)


@pytest.mark.parametrize(
    "solver", [Highs(tighten=False), bcopt.PyomoSolver("highs", tighten=False)]
)
def test_the_root_bound_is_the_relaxation_of_the_written_rows(solver):
    sizes = np.random.default_rng(1).uniform(1, 2, (4, 4))
    solution = solve_bare(Formulation(weighted, [lambda m: m.arc_sum(sizes) <= 8]), solver=solver)
    arcs = ~np.eye(4, dtype=bool)
    relaxation = linprog(-WEIGHTS[arcs], [sizes[arcs]], [8], bounds=(0, 1))
    assert solution.statistics["root_bound"] == pytest.approx(-relaxation.fun)
    assert solution.statistics["root_bound"] > solution.objective


def test_the_root_bound_of_an_encoding_is_that_of_its_complete_model():
    method = Formulation(weighted, [c.MaxParents(1)], "order")
    clf = fit(method, solver=Highs(tighten=False))
    model = clf.build_model(*chain_table())
    pyo.TransformationFactory("core.relax_integer_vars").apply_to(model)
    pyo.SolverFactory("scip_direct").solve(model)
    assert clf.solution_.statistics["root_bound"] == pytest.approx(pyo.value(model.objective))


def in_degrees(m):
    m.block.degree = pyo.Var(m.nodes, domain=pyo.NonNegativeIntegers)
    m.block.total = pyo.Var()
    yield from (m.block.degree[v] == m.arc_count(m.nodes, [v]) for v in m.nodes)
    yield m.block.total == m.arc_count(m.nodes, m.nodes) / 2


def test_the_solve_as_data_and_after_saving(tmp_path):
    clf = fit(Formulation(weighted, [c.Polytree(), in_degrees]))
    solution, graph = clf.solution_, clf.solution_.graph
    assert (list(graph), set(graph.edges)) == (list(NODES), set(clf.graph_.edges))
    assert solution.values == {
        "in_degrees": {"degree": dict(graph.in_degree), "total": graph.size() / 2}
    }
    root, after_cuts, _, iterations, cuts, _ = solution.statistics
    assert root >= after_cuts >= solution.objective - 1e-9
    assert iterations > 0
    assert cuts == solution.cuts.sum() == solution.rounds["cuts"].sum() > 0
    phases = ["coefficients", "stating", "relaxation", "separation", "starts", "integer", "orders"]
    assert list(solution.timings.index) == phases
    assert solution.timings.min() >= 0 < solution.timings["relaxation"]

    bcopt.save(clf, tmp_path / "model.json")
    loaded = bcopt.load(tmp_path / "model.json").solution_
    assert nx.utils.graphs_equal(loaded.graph, graph)
    assert loaded.values == solution.values
    for name in ("statistics", "cuts", "timings"):
        pd.testing.assert_series_equal(getattr(loaded, name), getattr(solution, name))


def test_a_version_1_file_loads_without_them():
    clf = bcopt.load(Path(__file__).parent / "fixtures" / "version-1" / "discrete.json")
    solution = clf.solution_
    assert set(solution.graph.edges) == set(clf.graph_.edges)
    assert solution.statistics.isna().all()
    assert (len(solution.cuts), len(solution.timings), solution.values) == (0, 0, {})
