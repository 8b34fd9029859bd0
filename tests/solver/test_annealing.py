"""The annealing heuristic alone, and the quick tests that it calls, against enumeration."""

import networkx as nx
import numpy as np
import pyomo.environ as pyo
import pytest
import random_models as models
from enumeration import all_graphs

import bcopt
from bcopt import constraints as c
from bcopt.constraints import quick_tests
from bcopt.search.task import Task
from bcopt.solver import annealing
from bcopt.solver.engine import Engine
from bcopt.solver.maximise import parts_for
from bcopt.solver.numerics import ScaledObjective
from bcopt.solver.state import Goal, State
from bcopt.solving import checked_source

NODES = tuple("abcd")


def hubs(rng, every):
    def one_hub(m):
        m.block.z = z = pyo.Var(m.nodes, domain=pyo.Binary)
        yield sum(z.values()) <= 1
        yield from (m.arc[u, v] <= z[u] for u, v in m.arcs)

    return one_hub, every.adjacency.any(axis=2).sum(axis=1) <= 1


def levels(rng, every):
    def three_levels(m):
        m.block.level = level = pyo.Var(m.nodes, bounds=(0, 2))
        yield from (level[v] >= level[u] + 1 - 3 * (1 - m.arc[u, v]) for u, v in m.arcs)

    return three_levels, ~np.linalg.matrix_power(every.adjacency, 3).any(axis=(1, 2))


def two_colours(rng, every):
    """Propagation alone cannot refute an odd cycle, so this needs the labelling."""

    def bipartite(m):
        m.block.z = z = pyo.Var(m.nodes, domain=pyo.Binary)
        for u, v in m.arcs:
            yield from (m.arc[u, v] <= z[u] + z[v], m.arc[u, v] <= 2 - z[u] - z[v])

    return bipartite, every.where(nx.is_bipartite)


@pytest.mark.parametrize(
    "objective", [models.arc_weights, models.set_scores, models.with_variables]
)
@pytest.mark.parametrize("rule", [*models.CONSTRAINTS, hubs, levels, two_colours])
def test_annealing_alone_reaches_the_optimum(objective, rule):
    rng = np.random.default_rng([len(rule.__name__), len(objective.__name__)])
    case = models.Case(rng, all_graphs(NODES), objective, [rule])
    task = Task(checked_source(NODES, None), None, verbose=False)
    solve = task._begin(task._specification(case.method, None, None), "annealing")
    goal = Goal(solve.program, solve.objectives[0])
    state = State(solve.context, goal, ScaledObjective.of(goal.objective, goal.program))
    engine, heuristic = Engine(state, parts_for(state)), annealing.Annealing(state)
    heuristic._length = 40 * annealing._OFFER_WORK if solve.model.builder.rules else 10**6
    for _ in range(2):
        for proposal in heuristic._run(state.x, np.inf):
            engine.try_out(proposal)
    assert solve.values_at(state.x)[0] == pytest.approx(case.values[case.allowed].max())


def test_the_quick_tests_agree_with_networkx_on_five_nodes():
    every, rng = all_graphs(tuple("abcde")), np.random.default_rng(0)
    for i in rng.integers(len(every), size=300):
        graph, adjacency = every.graphs[i], every.adjacency[i] > 0
        adjacency.flags.writeable = False
        given = np.append([False, False], rng.random(3) < 0.4)
        expected = nx.is_d_separator(graph, "a", "b", set(np.array(every.nodes)[given].tolist()))
        assert quick_tests.are_separated(adjacency, 0, 1, given) == expected
        assert quick_tests.is_forest(adjacency, 5) == nx.is_forest(graph)
        width = nx.approximation.treewidth_min_fill_in(nx.moral_graph(graph))[0]
        assert [quick_tests.has_low_width(adjacency, 5, k) for k in (1, 2)] == [
            width < 2,
            width < 3,
        ]


def test_a_users_quick_test_is_called_and_its_error_gets_through():
    def rule(m):
        def test(adjacency):
            raise KeyError("mine")

        m.lazy(lambda p: [m.arc_count(m.nodes, m.nodes) <= 3], monotone=True, test=test)

    method = bcopt.Formulation(lambda m: m.arc_count(m.nodes, m.nodes), [rule])
    with pytest.raises(KeyError, match="mine"):
        bcopt.solve(method, NODES)


def test_a_solve_under_coupling_constraints_repeats_itself():
    data = bcopt.Dataset.from_table(*bcopt.load_table("wine"), density="discrete")
    method = bcopt.formulations.ban().subject_to(c.MaxDepth(1), c.MaxChildren(2))
    first, second = (bcopt.solve(method, data) for _ in range(2))
    assert first.status == "optimal" and first.arcs == second.arcs
    assert first.progress["source"].equals(second.progress["source"])
