import networkx as nx
import numpy as np
import pyomo.environ as pyo
import pytest
import random_models as models
from oracle import NODES, chain_table, solve_bare

from bcopt import BayesNetClassifier, Formulation, Highs
from bcopt.constraints import ArcCount


def arcs(m):
    return m.arc_count(m.nodes, m.nodes)


def lazily(rule, **options):
    """Return a constraint whose rule is a function of the view and the point."""

    def constraint(m):
        def its_rule(point):
            return rule(m, point)

        m.lazy(its_rule, **options)

    return constraint


@pytest.mark.parametrize("maker", [models.lazy_row, models.lazy_connected, models.lazy_no_collider])
def test_lazy_rows_give_the_optimum_of_enumeration(maker):
    models.check_every_way(0, [maker])


@pytest.mark.parametrize("seed", range(3))
def test_lazy_rows_on_a_components_own_variable(seed):
    models.check_every_way(seed, [], [models.lazy_minimum])


def by_parent_sets(m):
    sets = {v: m.parent_sets(v) for v in m.nodes}
    return sum(m.family_sum(v, own, [-len(s) for s in own]) for v, own in sets.items())


@pytest.mark.parametrize("objective", [lambda m: -arcs(m), by_parent_sets])
@pytest.mark.parametrize("solver", [None, "scip_direct"])
def test_a_rule_may_need_arcs_that_the_objective_does_not_want(objective, solver):
    rule = lazily(lambda m, point: arcs(m) >= 4)
    assert solve_bare(Formulation(objective, [rule]), solver=solver).objective == -4


def test_only_a_monotone_rule_leaves_pruning_on():
    rules = (lazily(lambda m, point: arcs(m) <= 4, monotone=promise) for promise in (True, False))
    pruned, whole = (solve_bare(Formulation(by_parent_sets, [rule])) for rule in rules)
    assert whole.variables - pruned.variables == 4 * 7  # all but each node's empty set


def test_a_rule_may_sum_over_sets_that_were_pruned():
    def few_parents(m):
        sets = m.parent_sets("a")
        parents = m.family_sum("a", sets, list(map(len, sets)))
        m.lazy(lambda point: [parents <= 1], monotone=True)

    def objective(m):
        return by_parent_sets(m) + 3 * m.arc["b", "a"] + 2 * m.arc["c", "a"]

    solution = solve_bare(Formulation(objective, [few_parents]))
    assert (solution.objective, solution.arcs) == (2, [("b", "a")])


def test_tangents_close_in_on_a_concave_function():
    def root_of_arcs(m):
        m.block.root = pyo.Var(bounds=(0, 10))

        def tangent(point):
            at = max(point.value(arcs(m)), 0.01)
            yield m.block.root <= (at + arcs(m)) / (2 * at**0.5)

        m.lazy(tangent)
        return m.block.root - 0.3 * arcs(m)

    solution = solve_bare(Formulation(root_of_arcs))
    assert solution.objective == pytest.approx(max(k**0.5 - 0.3 * k for k in range(7)))
    assert solution.values["root_of_arcs"]["root"] == pytest.approx(3**0.5)
    assert solution.cuts["tangent"] > 1


@pytest.mark.parametrize("fractional", [False, True])
def test_what_a_rule_sees(fractional):
    seen = []

    def look(m, point):
        values = [value for *_, value in point.graph.edges(data="value")]
        assert tuple(point.graph) == NODES
        assert point.value(2 * arcs(m) + 1) == pytest.approx(2 * sum(values) + 1)
        seen.append(set(values) <= {1} and nx.is_directed_acyclic_graph(point.graph))

    rules = [lambda m: 2 * arcs(m) <= 7, lazily(look, fractional=fractional)]
    assert solve_bare(Formulation(lambda m: 1.5 * arcs(m), rules)).objective == 4.5
    assert any(seen)
    assert all(seen) != fractional


@pytest.mark.parametrize("tighten", [True, False])
def test_a_start_is_shown_to_the_rule_and_may_be_refused(tighten):
    start, seen = [("a", "b"), ("a", "c"), ("b", "c")], []

    def one_arc(m, point):
        seen.append(list(point.graph.edges))
        yield arcs(m) <= 1

    method = Formulation(arcs, [lazily(one_arc)])
    with pytest.warns(UserWarning, match="start was not used"):
        solution = solve_bare(method, start=start, solver=Highs(tighten=tighten))
    assert (seen[0], solution.objective) == (start, 1)
    assert solution.progress["incumbent"].max() == 1


def test_a_conflict_names_the_component_of_a_rule():
    rules = [lazily(lambda m, point: arcs(m) <= 1), ArcCount(2)]
    with pytest.raises(ValueError, match="satisfies constraint together with ArcCount"):
        solve_bare(Formulation(None, rules))


def new_variable(m, point):
    m.block.late = pyo.Var()
    yield m.block.late <= 0


def new_row(m, point):
    if m.block.component("late") is None:
        m.block.late = pyo.Constraint(expr=m.arc["a", "b"] == 0)


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda m, p: m.reach["a", "b"] <= 0, ValueError, r"its_rule: m.reach.*read it first"),
        (lambda m, p: m.power[2, "a", "b"] <= 0, ValueError, r"m.power\[2.*read it first"),
        (lambda m, p: m.family["a", ()] <= 0, ValueError, "m.family.*read it first"),
        (lambda m, p: m.used["a"] <= 0, ValueError, "m.used.*read it first"),
        (new_variable, ValueError, "late.*read it first"),
        (new_row, ValueError, "in a lazy rule. Yield the constraints"),
        (lambda m, p: m.arc["a", "b"].fix(0), ValueError, "fixes arc.*Yield a constraint"),
        (lambda m, p: m.arc["a", "b"].setub(0), ValueError, "bounds or fixes arc"),
        (lambda m, p: m.restrict("a", [()]), ValueError, "cannot state parent sets"),
        (lambda m, p: m.parent_sets("a", ["b"]), ValueError, "cannot state parent sets"),
        (lambda m, p: m.lazy(print), ValueError, "before the solve begins"),
        (lambda m, p: [arcs(m)], TypeError, "must yield relations"),
        (lambda m, p: p.value(arcs(m)) <= 2, TypeError, "gave False"),
        (lambda m, p: np.nan * arcs(m) <= 2, ValueError, "not finite"),
        (lambda m, p: 1 / 0, ZeroDivisionError, "Raised by the lazy rule its_rule"),
    ],
)
def test_errors_name_the_cause(rule, error, message):
    with pytest.raises(error, match=message):
        solve_bare(Formulation(arcs, [lazily(rule)]))


def test_a_rule_is_a_function_and_no_complete_model_has_one():
    with pytest.raises(TypeError, match="a function of a point"):
        solve_bare(Formulation(None, [lambda m: m.lazy(arcs(m) <= 1)]))
    clf = BayesNetClassifier(Formulation(arcs, [lazily(lambda m, point: [])]))
    with pytest.raises(ValueError, match=r"m\.lazy.*complete"):
        clf.build_model(*chain_table())
