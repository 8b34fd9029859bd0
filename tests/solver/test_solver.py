import _thread
import dataclasses
import sys

import networkx as nx
import numpy as np
import pyomo.environ as pyo
import pytest
from oracle import ENCODINGS, all_dags, chain_table, fit, linear, random_weights, value

from bcopt import (
    BayesNetClassifier,
    Formulation,
    Highs,
    InfeasibleError,
    PyomoSolver,
    UnprovedWarning,
)
from bcopt import constraints as c
from bcopt.formulations import ban, bcom, itcan, tan

WIDE = chain_table(rows=60, names=[f"x{i}" for i in range(48)])


def hard():
    """The heaviest graph with three parents on dense symmetric weights, far from provable."""

    def weights(m):
        w = np.random.default_rng(0).random((len(m.nodes),) * 2)
        place = {v: i for i, v in enumerate(m.nodes)}
        return sum((w + w.T)[place[u], place[v]] * m.arc[u, v] for u, v in m.arcs)

    return Formulation(weights, [c.Augmented(), c.MaxParents(3)])


def assert_valid_but_unproved(clf, status):
    solution = clf.solution_
    assert solution.status == status
    assert solution.bound > solution.objective
    assert solution.gap == pytest.approx(solution.bound / solution.objective - 1)
    assert "not proved" in str(solution)
    assert nx.is_directed_acyclic_graph(clf.graph_)
    assert max(dict(clf.graph_.in_degree).values()) == 4
    assert np.isfinite(clf.predict_proba(WIDE[0])).all()


@pytest.mark.parametrize("limit", [0, 0.5])
def test_a_time_limit_keeps_the_best_structure(limit):
    with pytest.warns(UnprovedWarning, match="time limit"):
        clf = fit(hard(), WIDE, solver=Highs(time_limit=limit))
    assert_valid_but_unproved(clf, "time_limit")


def test_out_of_time_a_suggested_structure_is_kept():
    def suggest(m):
        m.suggest([("class", v) for v in m.attributes] + [("x3", "x1")])
        return []

    with pytest.warns(UnprovedWarning):
        clf = fit(hard().subject_to(suggest), WIDE, solver=Highs(time_limit=0))
    assert [arc for arc in clf.solution_.arcs if "class" not in arc] == [("x3", "x1")]


def test_the_limit_covers_all_solves():
    with pytest.warns(UnprovedWarning):
        clf = fit(itcan(), WIDE, solver=Highs(time_limit=0))
    assert [s.status for s in clf.solutions_] == ["time_limit"]


def test_ctrl_c_keeps_the_best_structure(monkeypatch):
    class PressDuringBranching:
        pressed = False

        def write(self, text):
            if "B&B Tree" in text and not self.pressed:
                self.pressed = True
                _thread.interrupt_main()

        def flush(self):
            pass

    monkeypatch.setattr(sys, "stdout", PressDuringBranching())
    with pytest.warns(UnprovedWarning, match="Interrupted"):
        clf = fit(hard(), WIDE, verbose=2)
    assert_valid_but_unproved(clf, "interrupted")


def test_a_loosened_gap_is_declared():
    solution = fit(hard(), WIDE, solver=Highs(gap=0.5)).solution_
    assert 0 < solution.gap <= 0.5
    assert "loosened" in str(solution)


def test_the_record_of_a_solve(capsys, monkeypatch):
    for name in ("GROUP", "LARGE_GROUP"):  # or no cut would be needed
        monkeypatch.setattr(f"bcopt.solver.order_search.{name}", 4)
    table = chain_table(names="abcdefg")
    solution = fit(ban("loglik"), table, verbose=2).solution_
    assert capsys.readouterr().out == solution.log
    assert "Model status" in solution.log
    assert "integrality" not in solution.log
    assert solution.solver.startswith("HiGHS 1.")
    progress, rounds = solution.progress, solution.rounds
    assert progress["bound"].is_monotonic_decreasing
    assert progress["incumbent"].dropna().is_monotonic_increasing
    assert progress.iloc[-1, 1:3].tolist() == pytest.approx([solution.objective] * 2)
    assert rounds["cuts"].sum() > 0
    assert rounds["bound"].iloc[0] > rounds["bound"].iloc[-1]
    assert solution.components.loc["arc", "variables"] == 8 * 7
    assert solution.components.loc["MaxParents"].tolist() == [0, 8, 7 * 6 + 7]
    assert "MaxParents" in solution._repr_html_()
    assert dataclasses.asdict(solution)["status"] == "optimal"
    fit(ban("loglik"), table)
    assert capsys.readouterr() == ("", "")


def layers(m):
    m.block.layer = layer = pyo.Var(m.nodes, bounds=(0, len(m.nodes) - 1))
    for u, v in m.arcs:
        yield layer[v] >= layer[u] + 1 - len(m.nodes) * (1 - m.arc[u, v])


def test_a_users_encoding_and_a_broken_one():
    def pairs_only(m):
        return [m.arc[u, v] + m.arc[v, u] <= 1 for u, v in m.arcs]

    weights = random_weights(0) | {("a", "b"): 9, ("b", "c"): 9, ("c", "a"): 9}
    best, alone = max(value(g, weights) for g in all_dags()), Highs(tighten=False)
    solution = fit(Formulation(linear(weights), acyclicity=layers), solver=alone).solution_
    assert (solution.objective, solution.acyclicity) == (pytest.approx(best), "layers")
    with pytest.warns(UserWarning, match="pairs_only admits a cycle"):
        clf = fit(Formulation(linear(weights), acyclicity=pairs_only), solver=alone)
    assert clf.solution_.objective == pytest.approx(best)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_a_row_is_met_whatever_its_scale(scale):
    weights, costs = dict.fromkeys(random_weights(0), 1), random_weights(1)
    costs = {arc: scale * (1 + 1e-8 * abs(cost)) for arc, cost in costs.items()}

    def budget(m):
        yield linear(costs)(m) <= 3 * scale

    assert fit(Formulation(linear(weights), [budget])).solution_.objective == 2


@pytest.mark.parametrize("acyclicity", ENCODINGS)
@pytest.mark.parametrize("big", [1e6, 1e7, 1e9])
def test_a_big_coefficient_on_a_path_hides_nothing(big, acyclicity):
    def either(m):
        yield big * m.reach["c", "class"] + m.arc["a", "b"] <= big

    method = Formulation(linear({("a", "b"): 1, ("c", "class"): 2}), [either], acyclicity)
    assert fit(method).solution_.objective == 2


def test_a_tiny_term_beside_a_huge_fixed_one_stays_feasible():
    costs = {("a", "b"): 2e-5, ("b", "c"): 130000.002}
    method = Formulation(None, [lambda m: linear(costs)(m) >= sum(costs.values())])
    assert set(fit(method).solution_.arcs) >= set(costs)


def test_rounding_does_not_overrule_the_second_objective():
    first, second = linear({("a", "b"): 0.3, ("b", "a"): 0.1 + 0.2}), linear({("a", "b"): 1})
    one = [lambda m: m.arc["a", "b"] + m.arc["b", "a"] == 1]
    assert fit(Formulation(first, one, then=second)).solution_.then == 1


@pytest.mark.parametrize("acyclicity", ENCODINGS)
@pytest.mark.parametrize("method", [tan, bcom, ban])
def test_the_complete_model_gives_another_solver_the_same_optimum(method, acyclicity):
    table = chain_table(5, names="abcd")
    clf = fit(method(acyclicity=acyclicity).subject_to(c.ForbidPath("a", "c")), table)
    model = clf.build_model(*table)
    pyo.SolverFactory("scip_direct").solve(model)
    assert pyo.value(model.objective) == pytest.approx(clf.solution_.objective)
    chosen = nx.DiGraph([pair for pair, arc in model.arc.items() if (arc.value or 0) > 0.5])
    assert nx.is_directed_acyclic_graph(chosen)
    assert model.legend[4] == "class"


def test_the_defining_model_has_the_stated_size():
    model = BayesNetClassifier(Formulation(None)).build_model(*chain_table())
    # For each of 4 sources and powers 2 to 4, a row for each arc that does not leave the source.
    assert len(model.paths.power_lower) == 4 * 3 * 9
    assert len(model.acyclic.rows) == 4


@pytest.mark.parametrize("name", ["scip_direct", "highs"])
@pytest.mark.parametrize("method", [tan(), bcom().subject_to(c.MaxParents(1)), ban("loglik")])
def test_another_solver_stands_in(method, name):
    table = chain_table(5, names="abcde")
    ours, theirs = (fit(method, table, solver=solver).solution_ for solver in (None, name))
    assert (theirs.status, theirs.caveats) == ("optimal", ())
    assert (theirs.objective, theirs.then) == pytest.approx((ours.objective, ours.then))
    assert theirs.solver.startswith(name)
    with pytest.raises(InfeasibleError):
        fit(method.subject_to(c.RequirePath("a", "b"), c.RequirePath("b", "a")), solver=name)


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (Highs(options={"presolv": "off"}), "no option 'presolv'"),
        (Highs(time_limit=-1), "time_limit must be"),
        (PyomoSolver("no_such_solver"), "no solver named"),
    ],
)
def test_bad_settings(solver, message):
    with pytest.raises(ValueError, match=message):
        fit("tan", solver=solver)
