"""The means that only large models call for, forced on models that are small enough to check."""

import numpy as np
import pytest
import random_models as models
from enumeration import all_graphs

from bcopt import Formulation, Highs, InfeasibleError, solve
from bcopt.objectives import ListedScores
from bcopt.solver import backends, closers, order_search, relaxation

SEED = 3  # of scores that leave a gap after the cuts


@pytest.fixture(params=["integer program", "branching"])
def forced(request, monkeypatch):
    """Price one column at a time, defer every short row, and drop what is slack at once."""
    least = {"PRICED_FROM": 0, "DEFERRED_FROM": 0, "FIRST_COLUMNS": 1, "NEW_COLUMNS": 1, "STALE": 1}
    for name, value in least.items():
        monkeypatch.setattr(relaxation, name, value)
    monkeypatch.setattr(order_search, "MOST_NODES", 0)
    if request.param == "branching":
        monkeypatch.setattr(closers, "INTEGER_LIMIT", 0)
    return request.param


@pytest.mark.parametrize("seed", range(16))
def test_random_models_give_the_optimum_of_enumeration(forced, seed):
    rng = np.random.default_rng(seed)
    objective = models.OBJECTIVES[seed % len(models.OBJECTIVES)]
    rules = models.some(rng, models.CONSTRAINTS, 2)
    then, acyclicity = [(None, "cuts"), (models.arc_weights, "powers"), (None, "order")][seed % 3]
    models.Case(rng, all_graphs(tuple("abcd")), objective, rules, then, acyclicity).check()


@pytest.mark.parametrize("seed", range(2))
def test_five_nodes_and_the_k_best(forced, seed):
    every, rng = all_graphs(tuple("abcde")), np.random.default_rng(seed)
    models.Case(rng, every, models.set_scores, [models.counting, models.path]).check(k=1 + seed % 2)


def random_scores(seed, nodes=8, sets=20):
    """Synthetic scores under which larger sets are better, so that relaxations are fractional."""
    rng = np.random.default_rng(seed)
    table = {v: {(): 0.0} for v in range(nodes)}
    for v, scores in table.items():
        for size in rng.integers(1, 5, sets):
            parents = sorted(rng.choice(np.delete(np.arange(nodes), v), size, False).tolist())
            scores[tuple(parents)] = size + rng.random()
    return table


def best_by_dynamic_programming(table):
    """Silander and Myllymäki (2006): the best network on each set of nodes ends with some sink."""
    best = [0.0]
    masks = {v: [(sum(1 << u for u in s), x) for s, x in own.items()] for v, own in table.items()}
    for nodes in range(1, 1 << len(table)):
        rests = ((v, nodes ^ 1 << v) for v in table if nodes >> v & 1)
        best.append(
            max(best[rest] + max(x for s, x in masks[v] if s & rest == s) for v, rest in rests)
        )
    return best[-1]


def test_eight_nodes_give_the_optimum_of_dynamic_programming(forced, monkeypatch):
    called = set()

    def watch(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: called.add(name) or method(*given))

    for name in ("add_columns", "drop_columns", "drop_rows"):
        watch(backends.HighsSession, name)
    table = random_scores(SEED)
    solution = solve(Formulation(ListedScores(table)), list(table))
    assert solution.objective == pytest.approx(best_by_dynamic_programming(table))
    assert solution.progress["bound"].min() >= solution.objective - 1e-9
    assert called == {"add_columns", "drop_columns", "drop_rows"}
    assert forced.split()[0] in set(solution.rounds["kind"])


def test_a_loosened_gap_still_gives_a_true_bound(forced):
    table = random_scores(SEED)
    solution = solve(Formulation(ListedScores(table)), list(table), solver=Highs(gap=0.03))
    assert solution.objective - 1e-9 <= best_by_dynamic_programming(table) <= solution.bound + 1e-9
    assert solution.gap <= 0.03


def test_lists_that_force_a_cycle_are_infeasible(forced):
    table = {"a": {("b",): 0, ("c",): 1}, "b": {("a",): 0, ("c",): 1}, "c": {("a",): 0, ("b",): 1}}
    with pytest.raises(InfeasibleError):
        solve(Formulation(ListedScores(table)), list(table))
