"""Pruning removes what no optimum needs, and nothing that one does."""

from itertools import combinations

import numpy as np
import pytest
from enumeration import all_graphs
from oracle import solve_bare

from bcopt import Formulation, parent_sets
from bcopt.data.dataset import Nodes
from bcopt.milp import presolve
from bcopt.milp.finish import finish
from bcopt.milp.formulation import specification_of
from bcopt.milp.model import Model

SETS = [s for size in range(5) for s in combinations(range(4), size)]


@pytest.mark.parametrize("has_second", [False, True])
@pytest.mark.parametrize("scale", [1e-12, -1e6])
def test_dominated_sets_are_those_of_the_definition(has_second, scale):
    rng = np.random.default_rng(0)
    for _ in range(20):
        gain = scale * rng.integers(4, size=len(SETS))
        gain *= 1 + has_second * 1e-13 * rng.random(len(SETS))  # rounding breaks no tie
        loose, pinned = rng.random(4) < 0.7, rng.random(len(SETS)) < 0.2
        level = np.rint(gain / abs(scale))
        expected = [
            any(
                set(subset) < set(own)
                and loose[list(set(own) - set(subset))].all()
                and not (pinned[i] or pinned[j])
                and level[j] >= level[i] + has_second
                for j, subset in enumerate(SETS)
            )
            for i, own in enumerate(SETS)
        ]
        found = presolve.dominated(
            parent_sets.from_lists(SETS), gain, loose, pinned, 0 if has_second else None
        )
        assert found.tolist() == expected


def test_an_absent_subset_replaces_nothing():
    sets, loose = parent_sets.from_lists([(0, 1), (2,), (0, 2)]), np.ones(3, dtype=bool)
    assert parent_sets.dominated(sets, np.array([-3.0, -1, -2]), loose).tolist() == [0, 0, 1]


def test_with_a_second_objective_sets_that_all_gain_nothing_stay():
    sets, none = parent_sets.from_lists(SETS), np.zeros(len(SETS), dtype=bool)
    assert not presolve.dominated(sets, 0.0 * none, np.ones(4, dtype=bool), none, True).any()


def arcs(m):
    return m.arc_count(m.nodes, m.nodes)


def few_arcs(m):
    return -arcs(m)


def few_parents(m):
    sets = {v: m.parent_sets(v) for v in m.nodes}
    return sum(m.family_sum(v, own, [-len(s) for s in own]) for v, own in sets.items())


def lazy(monotone):
    return lambda m: m.lazy(lambda point: [], monotone=monotone)


def is_open(objective, constraints=(), then=None):
    """Say whether the arc from a to b is left, when tightening has done what it may."""
    method = Formulation(objective, constraints, then=then)
    program, _ = finish(Model(specification_of(method, Nodes(list("abc"), None))), tighten=True)
    return program.upper[program.arc[0, 1]] > 0


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ((few_arcs,), False),
        ((None,), False),
        ((arcs,), True),
        ((None, [], arcs), True),
        ((None, [], few_arcs), False),
        ((few_arcs, [], arcs), False),
        ((arcs, [], few_arcs), True),
        ((few_arcs, [lambda m: arcs(m) <= 2]), False),
        ((few_arcs, [lambda m: arcs(m) >= 1]), True),
        ((few_arcs, [lambda m: m.arc["a", "b"].fix(1)]), True),
        ((few_arcs, [lazy(True)]), False),
        ((few_arcs, [lazy(True), lazy(False)]), True),
        ((few_arcs, [lambda m: m.reach["a", "c"] == 0]), False),
        ((few_arcs, [lambda m: m.reach["a", "c"] + m.reach["b", "c"] <= 1]), False),
        ((few_arcs, [lambda m: m.reach["a", "c"] + m.reach["b", "c"] >= 1]), True),
        ((few_arcs, [lambda m: m.reach["a", "c"].fix(1)]), True),
        ((lambda m: few_arcs(m) - m.reach["a", "c"],), False),
        ((lambda m: few_arcs(m) + m.reach["a", "c"] / 2 - m.reach["c", "a"],), True),
        ((None, [], lambda m: m.reach["a", "c"]), True),
    ],
)
def test_an_arc_is_closed_only_if_nothing_can_want_it(model, expected):
    assert is_open(*model) == expected


@pytest.mark.parametrize(
    "row",
    [
        lambda m: m.family["a", ()] <= 0,
        lambda m: m.family["a", ("b", "c")] + m.family["b", ("a", "c")] >= 1,
        lambda m: m.power[3, "a", "b"] >= 1,
        lambda m: m.arc["a", "b"] * m.arc["c", "b"] + m.arc["b", "a"] >= 1,
    ],
)
def test_a_row_keeps_the_parent_sets_that_it_needs(row):
    every = all_graphs()
    best = few_parents(every)[row(every)].max()
    assert solve_bare(Formulation(few_parents, [row])).objective == best < 0
