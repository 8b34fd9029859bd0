import gc
import weakref

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from enumeration import all_graphs
from oracle import solve_bare
from random_models import check_every_way, restriction

from bcopt import Dataset, Formulation, InfeasibleError, solve
from bcopt import constraints as c


def arcs(m):
    return m.arc_count(m.nodes, m.nodes)


def test_restricted_parent_sets_are_those_of_enumeration():
    check_every_way(0, [restriction])


def test_two_restrictions_leave_what_both_allow():
    def only(*sets):
        return lambda m: m.restrict("a", sets)

    rules = [only(["b"], ["c", "b"], []), only(["b", "class"], ["b"])]
    assert list(solve_bare(Formulation(arcs, rules)).graph.pred["a"]) == ["b"]
    with pytest.raises(InfeasibleError):
        solve_bare(Formulation(arcs, [*rules, only([])]))


def test_a_frame_of_weights_is_matched_by_its_labels():
    weights = pd.DataFrame([[3, -1], [-2, 5]], ["c", "a"], ["b", "class"])
    solution = solve_bare(Formulation(lambda m: m.arc_sum(weights)))
    assert (solution.objective, set(solution.arcs)) == (8, {("c", "b"), ("a", "class")})
    assert solution.coefficients.loc[weights.index, weights.columns].equals(weights * 1.0)


def test_one_name_may_stand_for_a_list():
    solution = solve(Formulation(lambda m: m.arc_count("ab", "c")), ["a", "b", "ab", "c"])
    assert solution.arcs == [("ab", "c")]


def test_parent_sets_are_those_that_the_constraints_leave():
    rules = [c.MaxParents(1), c.Require("class", "a"), c.Forbid("c", "b")]
    seen = {}

    def look(m):
        seen.update({v: (m.parent_sets(v), m.parent_array(v)) for v in m.nodes})
        return 0

    solve_bare(Formulation(look, rules))
    assert set(seen["a"][0]) == {("class",), ("b", "class"), ("c", "class")}
    assert set(seen["b"][0]) == {(), ("a",), ("class",), ("a", "class")}
    assert sorted(seen["b"][1].tolist()) == [[-1, -1], [-1, 0], [-1, 3], [0, 3]]


def test_a_family_sum_takes_names_or_positions_and_adds_up_repeats():
    def by_names(m):
        return m.family_sum("a", [("c", "b"), ("b",), ("b", "c")], [2, 3, 2]) - arcs(m) / 4

    def by_positions(m):
        return m.family_sum("a", np.array([[2, 1], [1, -1], [1, 2]]), [2, 3, 2]) - arcs(m) / 4

    for objective in (by_names, by_positions):
        assert solve_bare(Formulation(objective)).objective == by_names(all_graphs()).max() == 3.5


def relaxes(m):
    m.arc["a", "b"].domain = pyo.UnitInterval
    yield m.arc["a", "b"] == 0.5


def bounds_a_sum(m):
    arcs(m).bounds = (0, 1)


@pytest.mark.parametrize(
    ("component", "error", "message"),
    [
        (lambda m: m.arc_sum(np.ones((3, 3))) <= 1, ValueError, r"shape \(4, 4\)"),
        (lambda m: m.arc_sum(np.full((4, 4), np.nan)) <= 1, ValueError, "not finite"),
        (lambda m: m.arc_count(["A"], m.nodes) <= 1, ValueError, "nearest is 'a'"),
        (lambda m: m.family_sum("a", [()], [1, 2]) <= 1, ValueError, "needs 1 values"),
        (lambda m: m.restrict("a", np.array([[4]])), ValueError, "positions from 0 to 3"),
        (lambda m: m.restrict("a", np.array([[1, 1]])), ValueError, "same position twice"),
        (lambda m: m.arc["a"] <= 1, TypeError, r"Write m.arc\[u, v\]"),
        (lambda m: m.power[0, "a", "b"] <= 1, ValueError, "an integer from 1"),
        (lambda m: arcs(m).setub(1), TypeError, "a sum has no bounds"),
        (lambda m: arcs(m).fix(1), TypeError, "a sum has no bounds"),
        (bounds_a_sum, TypeError, "a sum has no bounds"),
        (relaxes, ValueError, "relaxes.*must stay binary"),
    ],
)
def test_errors_name_the_cause(component, error, message):
    with pytest.raises(error, match=message):
        solve_bare(Formulation(arcs, [component]))


def test_a_parameter_cannot_change_once_its_constraints_are_compiled():
    shared = {}

    def limit(m):
        shared["most"] = m.block.most = pyo.Param(initialize=3, mutable=True)
        yield arcs(m) <= m.block.most

    def lower(m):
        shared["most"].set_value(1)
        return []

    assert solve_bare(Formulation(arcs, [limit])).objective == 3
    with pytest.raises(ValueError, match=r"lower.*changes limit\.most"):
        solve_bare(Formulation(arcs, [limit, lower]))


def test_a_solve_lets_go_of_its_rows_without_the_garbage_collector():
    """A large table that waits for the collector makes memory grow with every fit of a loop."""
    seen = []

    def rule(m):
        seen.append(weakref.ref(m.data))
        yield m.arc["a", "b"] == 0

    X = pd.DataFrame({"a": list("ppqq") * 5, "b": list("pqpq") * 5})
    gc.disable()
    try:
        solve(Formulation(arcs, [rule]), Dataset.from_table(X))
        assert [data() for data in seen] == [None]
    finally:
        gc.enable()
