"""A solve that stops early says why, and keeps its best structure."""

import subprocess
import sys
import time

import numpy as np
import pytest

import bcopt
from bcopt import Formulation, Highs, PyomoSolver, UnprovedWarning
from bcopt.constraints import MaxChildren, MaxDepth, MaxParents, MaxTreewidth, Require
from bcopt.formulations import k_best

NODES = list(range(9))
GAINS, PRICES = np.random.default_rng(5).uniform(1, 50, (2, 9, 9))


def within_budget(m):
    yield m.arc_sum(PRICES) <= 170


KNAPSACK = Formulation(lambda m: m.arc_sum(GAINS), [MaxChildren(2), within_budget])


@pytest.fixture(scope="module")
def optimum():
    return bcopt.solve(KNAPSACK, NODES).objective


@pytest.mark.parametrize(
    ("solver", "status"),
    [
        (Highs(options={"simplex_iteration_limit": 2}), "iteration_limit"),
        (Highs(options={"mip_max_nodes": 0}), "node_limit"),
        (Highs(options={"mip_max_improving_sols": 1}, tighten=False), "solution_limit"),
        (Highs(options={"objective_target": 50}), "objective_target"),
        (Highs(options={"objective_target": 50.0}, tighten=False), "objective_target"),
        (PyomoSolver("scip_direct", options={"limits/solutions": 1}), "solver_limit"),
    ],
)
def test_an_option_that_stops_the_solver_gives_its_own_reason(solver, status, optimum):
    with pytest.warns(UnprovedWarning) as caught:
        solution = bcopt.solve(KNAPSACK, NODES, solver=solver)
    assert solution.status == status
    assert "time limit" not in str(caught[0].message)
    assert sum(PRICES[arc] for arc in solution.arcs) <= 170
    assert solution.objective - 1e-9 <= optimum <= solution.bound + 1e-9
    assert status != "objective_target" or solution.objective >= 50


def test_a_target_out_of_reach_stops_nothing(optimum):
    solution = bcopt.solve(KNAPSACK, NODES, solver=Highs(options={"objective_target": optimum + 1}))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(optimum))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("solve_relaxation", True),
        ("user_objective_scale", 3),
        ("user_bound_scale", 1),
        ("objective_bound", 10.0),
        ("infinite_cost", 1e15),
        ("dual_feasibility_tolerance", 0.1),
        ("mip_feasibility_tolerance", "0.01"),
        ("small_matrix_value", 0.5),
        ("run_crossover", "off"),
        ("solver", "pdlp"),
    ],
)
def test_an_option_that_would_change_the_answers_meaning_is_refused(option, value):
    with pytest.raises(ValueError, match=f"'{option}' cannot be honoured"):
        bcopt.solve(KNAPSACK, NODES, solver=Highs(options={option: value}))


@pytest.mark.parametrize(
    "options", [{"solver": "ipm"}, {"presolve": "on"}, {"primal_feasibility_tolerance": 1e-9}]
)
def test_an_option_that_only_steers_the_search_keeps_the_optimum(options, optimum):
    solution = bcopt.solve(KNAPSACK, NODES, solver=Highs(options=options))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(optimum))


@pytest.mark.parametrize("start", [None, [(0, 1)]])
def test_a_rule_that_outlasts_the_limit_leaves_a_structure(start):
    def endless_on_dense_graphs(m):
        def rule(point):
            while point.graph.size() > 1:
                m.check_time()
                time.sleep(0.01)
            return []

        m.lazy(rule)

    method = Formulation(lambda m: m.arc_sum(GAINS), [endless_on_dense_graphs])
    with pytest.warns(UnprovedWarning, match="time limit"):
        solution = bcopt.solve(method, NODES, solver=Highs(0.3), start=start)
    assert (solution.status, solution.arcs) == ("time_limit", start or [])


def test_the_test_of_treewidth_reads_the_clock():
    weights = np.random.default_rng(1).random((70, 70))
    method = Formulation(lambda m: m.arc_sum(weights), [MaxTreewidth(5)])
    with pytest.warns(UnprovedWarning, match="time limit"):
        assert bcopt.solve(method, range(70), solver=Highs(0.5)).status == "time_limit"


def test_a_rules_own_timeout_is_not_taken_for_the_limit():
    def rule(point):
        raise TimeoutError("the database is down")

    with pytest.raises(TimeoutError, match="database"):
        bcopt.solve(Formulation(None, [lambda m: m.lazy(rule)]), NODES)


def test_ctrl_c_in_a_rule_keeps_the_start():
    def rule(point):
        if point.graph.size() > 1:
            raise KeyboardInterrupt

    method = Formulation(lambda m: m.arc_sum(GAINS), [lambda m: m.lazy(rule)])
    with pytest.warns(UnprovedWarning, match="Interrupted"):
        assert bcopt.solve(method, NODES, start=[(2, 1)]).arcs == [(2, 1)]


def test_a_k_best_that_is_cut_short_keeps_the_proved_ranks_and_counts_them():
    method = k_best(Formulation(lambda m: m.arc_sum(GAINS), [MaxParents(1)]), 10**7)
    with pytest.warns(UnprovedWarning, match="cut short"):
        first, *_ = bcopt.solve_all(method, NODES, solver=Highs(0.7))
    assert (first.gap, first.status) == (0, "time_limit")
    assert "not proved" not in str(first)
    assert "of 10000000 structures" in first.caveats[0]


def test_an_exception_from_a_signals_handler_ends_the_process_in_order():
    program = """
import signal, sys, numpy, bcopt
class Signal:
    def write(self, text):
        if "B&B Tree" in text:
            signal.raise_signal(signal.SIGTERM)
    def flush(self): pass
signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
weights, sys.stdout = numpy.random.default_rng(0).random((18, 18)), Signal()
method = bcopt.Formulation(lambda m: m.arc_sum(weights), acyclicity="order")
method = method.subject_to(bcopt.constraints.MaxParents(3))
bcopt.solve(method, range(18), solver=bcopt.Highs(tighten=False), verbose=2)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=50).returncode == 3


def test_with_no_time_a_limit_on_depth_is_met_by_the_sparsest_graph():
    method = Formulation(lambda m: m.arc_sum(GAINS), [MaxDepth(2), Require(0, 1)])
    with pytest.warns(UnprovedWarning):
        solution = bcopt.solve(method, NODES, solver=Highs(time_limit=0))
    assert solution.arcs == [(0, 1)]
