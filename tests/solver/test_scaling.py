"""Badly scaled models against enumeration: the right optimum, or a refusal that names the cause."""

from collections import Counter

import numpy as np
import pyomo.environ as pyo
import pytest
from oracle import ARCS, NODES, all_dags
from wide_models import WideCase

import bcopt
from bcopt import Formulation, Highs
from bcopt.constraints import MaxParents

GRAPHS = np.array([[graph.has_edge(*arc) for arc in ARCS] for graph in all_dags()], dtype=int)


def dot(coefficients, m):
    return sum(float(c) * m.arc[arc] for c, arc in zip(coefficients, ARCS, strict=True) if c)


class Case:
    """Random weights, and a limit on some arcs that a costly gate arc lifts."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.weights = rng.normal(0.3, 1, len(ARCS)).round(3) * 10.0 ** rng.integers(-8, 8)
        self.big, self.limit = 10.0 ** rng.integers(3, 15), int(rng.integers(3))
        self.limited, gate = rng.random(len(ARCS)) < 0.6, rng.integers(len(ARCS))
        self.limited[gate] = False
        self.weights[gate] = -np.abs(self.weights).max() * rng.uniform(0, 3)
        self.gate, self.is_open = ARCS[gate], GRAPHS[:, gate] == 1
        self.is_within = GRAPHS @ self.limited <= self.limit
        self.objective, self.bonus = lambda m: dot(self.weights, m), 0


def binary_gate(c):
    def rule(m):
        yield dot(c.limited, m) <= c.limit + c.big * m.arc[c.gate]

    return rule, c.is_within | c.is_open


def reversed_gate(c):
    c.weights[ARCS.index(c.gate)] *= -1

    def rule(m):
        yield dot(c.limited, m) <= c.limit + c.big * (1 - m.arc[c.gate])

    return rule, c.is_within | ~c.is_open


def continuous_gate(c):
    def rule(m):
        m.block.z = pyo.Var(bounds=(0, None))
        yield dot(c.limited, m) <= c.limit + c.big * m.block.z
        yield m.block.z <= m.arc[c.gate]

    return rule, c.is_within | c.is_open


def chain_of_gates(c):
    def rule(m):
        m.block.z = z = pyo.Var(range(3), bounds=(0, None))
        step = c.big ** (1 / 3)
        yield dot(c.limited, m) <= c.limit + step * z[0]
        yield from (z[0] <= step * z[1], z[1] <= step * z[2], z[2] <= m.arc[c.gate])

    return rule, c.is_within | c.is_open


def tiny_coefficient(c):
    domain = pyo.Integers if c.limit == 1 else pyo.Reals

    def rule(m):
        m.block.size = pyo.Var(bounds=(0, (c.limit + 0.5) * c.big), domain=domain)
        yield dot(c.limited, m) <= m.block.size / c.big

    return rule, c.is_within


def many_penalties(c):
    c.weights[c.limited] = -c.big * np.abs(c.weights).max()
    count = int(c.rng.integers(1, 6))

    def rule(m):
        yield m.arc_count(m.nodes, m.nodes) == count

    return rule, GRAPHS.sum(axis=1) == count


def gated_reward(c):
    price = np.abs(c.weights).max()

    def rule(m):
        m.block.reward = reward = pyo.Var(bounds=(0, None))
        c.objective = lambda m: dot(c.weights, m) + price * reward
        yield from (reward <= c.big * m.arc[c.gate], reward <= dot(c.limited, m))

    c.bonus = price * (GRAPHS @ c.limited) * c.is_open
    return rule, np.ones(len(GRAPHS), dtype=bool)


def wide_budget(c):
    costs = c.rng.integers(1, 10, len(ARCS)) * 10.0 ** c.rng.integers(-9, 9, len(ARCS))
    limit = float(costs @ GRAPHS[c.rng.integers(len(GRAPHS))]) * (1 + 1e-11)

    def rule(m):
        yield dot(costs, m) <= limit

    return rule, GRAPHS @ costs <= limit


def outcome(kind, seed):
    case = Case(seed)
    rule, feasible = kind(case)
    then = (lambda m: dot(np.arange(len(ARCS)) - 5.5, m)) if seed % 3 == 0 else None
    method = Formulation(lambda m: case.objective(m), [rule], then=then)
    try:
        solution = bcopt.solve(method, NODES, solver=Highs(tighten=seed % 4 > 0))
    except ValueError as error:
        assert "In the constraint rule: a constraint has the coefficient" in str(error)
        return "refused"
    (chosen,) = np.flatnonzero(([arc in solution.arcs for arc in ARCS] == GRAPHS).all(axis=1))
    values = GRAPHS @ case.weights + case.bonus
    assert (solution.status, solution.caveats, feasible[chosen]) == ("optimal", (), True)
    best = pytest.approx(values[feasible].max(), rel=1e-7, abs=0)
    assert (values[chosen], solution.objective) == (best, best)
    return "solved"


@pytest.mark.parametrize(
    ("kind", "most_refused"),
    [
        (binary_gate, 0),
        (reversed_gate, 0),
        (continuous_gate, 0),
        (chain_of_gates, 12),
        (tiny_coefficient, 8),
        (many_penalties, 0),
        (gated_reward, 0),
        (wide_budget, 0),
    ],
)
def test_a_badly_scaled_model_is_solved_or_refused(kind, most_refused):
    assert Counter(outcome(kind, seed) for seed in range(20))["refused"] <= most_refused


def test_a_row_that_is_tight_at_zero_allows_for_rounding():
    def always_true(m):
        yield 0.1 * (1 - m.arc["a", "b"]) + 0.2 * (1 - m.arc["b", "c"]) <= 0.3

    method = Formulation(lambda m: -m.arc_count(m.nodes, m.nodes), [always_true])
    assert bcopt.solve(method, NODES).arcs == []


def test_a_second_objective_takes_nothing_from_a_continuous_first():
    def first(m):
        m.block.t, m.block.rows = pyo.Var(bounds=(None, 1)), pyo.ConstraintList()
        m.block.rows.add(m.block.t <= m.arc["a", "b"])
        return 1e9 * m.block.t - 0.7 * m.arc["b", "c"]

    solution = bcopt.solve(Formulation(first, then=lambda m: 1e4 * m.arc["b", "c"]), NODES)
    assert (solution.objective, solution.then) == (1e9, 0)


def rewards_that_cancel(size, small):
    def objective(m):  # the rewards exclude each other and cancel the constant, so none is settled
        rewards = m.arc["a", "b"] + m.arc["b", "a"] + m.arc["a", "c"] + m.arc["c", "a"]
        return size * (rewards - 2) + small * m.arc["b", "c"]

    return bcopt.solve(Formulation(objective), NODES)


def test_a_small_cost_counts_beside_huge_ones_that_are_never_settled():
    solution = rewards_that_cancel(1e12, 0.5)
    assert (solution.objective, solution.bound, solution.caveats) == (0.5, 0.5, ())


def test_what_doubles_cannot_hold_is_declared():
    (caveat,) = rewards_that_cancel(1e17, 0.5).caveats
    assert "doubles cannot hold" in caveat


@pytest.mark.parametrize("seed", range(60))
def test_weights_from_a_millionth_to_a_billion_are_proved(seed):
    assert WideCase(seed).outcome() != "refused"


def test_a_tiny_cost_counts_over_a_huge_range():
    def interest(m):
        m.block.t = pyo.Var(bounds=(0, 4e14))
        return 3 * m.arc["b", "c"] + 1e-14 * m.block.t

    assert bcopt.solve(Formulation(interest), NODES).objective == pytest.approx(7)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_variable_fixed_to_no_number_is_refused(value):
    def fixed(m):
        m.block.t = pyo.Var()
        m.block.t.fix(value, skip_validation=True)
        return m.block.t

    with pytest.raises(ValueError, match=r"fixed.*not finite"):
        bcopt.solve(Formulation(fixed), NODES)


def test_a_second_objective_follows_a_wide_first_without_trying_every_graph():
    weights = np.random.default_rng(3).normal(0.003, 0.01, (8, 8))

    def wide(m):  # t is at best 0, although the relaxation makes it 2 / 3
        m.block.t = t = pyo.Var(bounds=(-9, 9))
        m.block.first = pyo.Constraint(expr=t <= 2 * m.arc[4, 5] - m.arc[6, 5])
        m.block.second = pyo.Constraint(expr=t <= m.arc[5, 4])
        return 1e9 * t + m.arc_sum(weights)

    def second(m):
        return m.arc_sum(weights.T)

    rules = [MaxParents(2), lambda m: m.arc[6, 5] <= m.arc[4, 5]]
    expected = bcopt.solve(Formulation(lambda m: m.arc_sum(weights), rules, then=second), range(8))
    found = bcopt.solve(Formulation(wide, rules[:1], then=second), range(8))
    assert (found.arcs, found.then) == (expected.arcs, pytest.approx(expected.then))
    assert found.statistics["search_nodes"] < 1_000
