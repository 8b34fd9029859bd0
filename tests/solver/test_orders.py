"""The search over orders, against enumeration and plain dynamic programming."""

from itertools import combinations, permutations

import numpy as np
import pytest
import random_models as models
from enumeration import all_graphs

from bcopt import Formulation, Highs, InfeasibleError, UnprovedWarning, solve
from bcopt import constraints as c
from bcopt.objectives import ListedScores
from bcopt.solver import dynamic_program, order_search
from bcopt.solver.dynamic_program import BIT, BeamSearch, ClusterDuals, Families, LowerBound
from bcopt.solver.state import State

FIVE = tuple("abcde")


def no_check():
    pass


def random_families(rng, nodes, share=0.5, always_empty=True):
    """Synthetic costs with ties, under which larger sets are cheaper."""
    listed = [
        (v, mask)
        for v in range(nodes)
        for mask in range(1 << nodes)
        if not mask >> v & 1 and (rng.random() < share or (mask == 0 and (always_empty or v < 2)))
    ]
    children, masks = np.array(listed).T
    costs = np.round(nodes - np.bitwise_count(masks) + 3 * rng.random(len(masks)), 1)
    return Families(nodes, children, masks.astype(np.uint64), costs, np.arange(len(masks)))


def random_duals(rng, nodes):
    clusters = [sum(BIT[rng.choice(nodes, rng.integers(2, nodes + 1), False)]) for _ in range(6)]
    return ClusterDuals(np.array(clusters), rng.integers(1, 3, 6).astype(np.uint8), rng.random(6))


def cost_to_finish(families):
    """For each set of placed nodes, the least cost of the others."""
    full = (1 << families.nodes) - 1
    rest = {full: 0.0}
    listed = list(
        zip(families.children.tolist(), families.masks.tolist(), families.costs, strict=True)
    )
    for placed in range(full - 1, -1, -1):
        options = [
            x + rest[placed | 1 << v] for v, s, x in listed if not (placed >> v & 1 or s & ~placed)
        ]
        rest[placed] = min(options, default=np.inf)
    return rest


@pytest.mark.parametrize("seed", range(8))
def test_a_bound_never_passes_the_true_cost_of_the_rest_whatever_the_duals(seed):
    rng = np.random.default_rng(seed)
    families, duals = random_families(rng, 6, always_empty=seed % 2), random_duals(rng, 6)
    bound = LowerBound.of(families, duals, duals.groups(6, [1, 2, 3, 6][seed // 2]), no_check)
    rest, states = cost_to_finish(families), np.arange(64, dtype=np.uint64)
    left, h = ~dynamic_program.members(states, 6), np.full((64, 6), np.inf)
    never = np.full(6, ~np.uint64(0))
    free = Families(6, np.arange(6), np.zeros(6, np.uint64), np.zeros(6), np.arange(6)).in_words
    for state in range(64):
        after, _, f = dynamic_program._successors(
            states[[state]], np.zeros(1), free, never, bound, np.inf
        )
        h[state, np.log2(after ^ states[state]).astype(int)] = f
    true = np.array([rest[placed | 1 << v] for placed, v in np.argwhere(left).tolist()])
    assert (h[left] <= true + 1e-9).all() and bound.of_all <= rest[0] + 1e-9
    if seed // 2 == 3:  # one table holds the whole problem
        assert h[left] == pytest.approx(true)


def test_a_clusters_dual_raises_the_bound_to_the_optimum():
    # Each of two nodes pays 3 unless the other is its parent.
    masks, costs = np.array([2, 0, 1, 0], np.uint64), np.array([0.0, 3, 0, 3])
    families = Families(2, np.array([0, 0, 1, 1]), masks, costs, np.arange(4))
    duals = ClusterDuals(np.array([3], np.uint64), np.array([1], np.uint8), np.array([3.0]))
    assert LowerBound.of(families, duals, duals.groups(2, 1), no_check).of_all == 3


def test_the_cheapest_family_is_found_past_the_first_words():
    rng = np.random.default_rng(0)
    families = random_families(rng, 11, share=0.7)
    bound = LowerBound.of(families, random_duals(rng, 11), np.arange(11)[:, None], no_check)
    assert len(families.costs) > 11 * 5 * 64
    found = BeamSearch(families, bound, np.inf, 1000, no_check)
    assert found.cost == pytest.approx(cost_to_finish(families)[0])


@pytest.mark.parametrize("seed", range(6))
def test_a_narrow_beam_loses_nothing_below_the_least_that_it_dropped(seed):
    rng = np.random.default_rng(seed)
    families, duals = random_families(rng, 7, 0.3), random_duals(rng, 7)
    bounds, optimum = (
        LowerBound.of(families, duals, duals.groups(7, 2), no_check),
        cost_to_finish(families)[0],
    )
    for width in (1, 3, 200):
        found = BeamSearch(families, bounds, np.inf, width, no_check)
        assert min(found.least_dropped, found.cost) <= optimum + 1e-9 <= found.cost + 2e-9
        assert families.costs[found.best()].sum() == pytest.approx(found.cost)
    assert (found.cost, found.least_dropped) == (pytest.approx(optimum), np.inf)


@pytest.fixture(params=["whole", "in groups", "handing over"])
def size(request, monkeypatch):
    """Make five nodes as hard as fifty: small groups, narrow beams, and an early start."""
    least = {"GROUP": 2, "LARGE_GROUP": 3, "BEAMS": (1, 2), "_ROUNDS": 1, "_STALL": 1e9}
    if request.param == "handing over":
        least |= {"WIDEST": 1, "BEAMS": (1,), "GROUP": 1, "LARGE_GROUP": 1}
    for name, value in least.items() if request.param != "whole" else ():
        monkeypatch.setattr(order_search, name, value)
    return request.param


def dense_scores(rng, every, digits=9):
    """Scores that reward parents, so that the relaxation leaves a gap."""
    table = {
        v: {s: round(len(s) ** 1.5 + 2 * rng.random(), digits) for s in every.parent_sets(v)}
        for v in every.nodes
    }

    def scores(m):
        sets = {v: m.parent_sets(v) for v in m.nodes}
        return sum(m.family_sum(v, sets[v], [table[v][s] for s in sets[v]]) for v in m.nodes)

    return scores, scores(every)


def tied_scores(rng, every):
    return dense_scores(rng, every, digits=0)


def on_one_child(rng, every):
    """A weighted limit on one node's parents, which no fact captures."""
    weights = np.zeros((5, 5))
    weights[:, rng.integers(5)] = rng.integers(-2, 4, 5)

    def limit(m):
        return m.arc_sum(weights) <= 1

    return limit, limit(every)


def tiers(rng, every):
    u, v, w = models.some(rng, every.nodes, 3)
    return c.Tiers([[u], [v, w]]), every.arc_count([v, w], [u]) == 0


RESTRICTIONS = [on_one_child, tiers, models.restriction]
OTHERS = [models.counting, models.linear_row, models.lazy_row, models.independent, models.path]


def test_random_models_give_the_optimum_of_enumeration(size):
    every, logs = all_graphs(FIVE), []
    for seed in range(24):
        rng = np.random.default_rng(seed)
        objective = [dense_scores, tied_scores, tied_scores, models.symmetric_weights][seed % 4]
        rules = models.some(rng, RESTRICTIONS, 2) + models.some(rng, OTHERS, int(seed % 3 == 0))
        case = models.Case(
            rng, every, objective, rules, models.arc_weights if seed % 4 > 1 else None
        )
        for solution in case.check():
            assert solution.progress["bound"].min() >= case.values[case.allowed].max() - 1e-9
            logs.append(solution.log)
    assert sum("search over orders" in log for log in logs) >= 8
    assert size != "handing over" or sum("hands over" in log for log in logs) >= 4


def dense_table(nodes, parents, seed=0):
    rng = np.random.default_rng(seed)
    others = {v: [u for u in range(nodes) if u != v] for v in range(nodes)}
    sets = {v: [s for k in range(parents + 1) for s in combinations(others[v], k)] for v in others}
    return {v: {s: len(s) + rng.random() for s in own} for v, own in sets.items()}


def solve_table(table, *rules, then=None, **options):
    return solve(Formulation(ListedScores(table), rules, then=then), list(table), **options)


def test_it_shows_in_the_record_and_agrees_with_every_order():
    table = dense_table(7, 3)
    best = max(
        sum(
            max(x for s, x in table[v].items() if set(order[:i]).issuperset(s))
            for i, v in enumerate(order)
        )
        for order in permutations(range(7))
    )
    solution = solve_table(table)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(best))
    assert solution.rounds["kind"].iloc[-1] == "orders"
    assert solution.statistics["order_states"] > 0 and solution.timings["orders"] > 0
    assert "orders" not in solve_table(dense_table(5, 2), solver=Highs(tighten=False)).log


def test_a_second_objective_chooses_among_all_the_ties():
    table = {v: {s: len(s) for s in own} for v, own in dense_table(7, 2).items()}
    weights = np.random.default_rng(0).normal(size=(7, 7))
    pairs = {v: {s: (len(s), weights[s, v].sum()) for s in own} for v, own in table.items()}

    def best_of(order):
        fitting = (
            [x for s, x in pairs[v].items() if set(order[:i]) >= set(s)]
            for i, v in enumerate(order)
        )
        return tuple(np.sum([max(own) for own in fitting], axis=0))

    solution = solve_table(table, then=lambda m: m.arc_sum(weights))
    best = max(map(best_of, permutations(range(7))))
    assert (solution.objective, solution.then) == pytest.approx(best)
    assert solution.rounds.query("objective == 2")["kind"].iloc[-1] == "orders"


def test_parent_sets_that_always_close_a_cycle_are_infeasible():
    with pytest.raises(InfeasibleError):
        solve_table({v: {s: 1 for s in own if s} for v, own in dense_table(6, 2).items()})


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt(), "interrupted"), (None, "time_limit")]
)
def test_a_stop_within_a_beam_search_keeps_the_incumbent_and_a_true_bound(
    error, status, monkeypatch
):
    table = dense_table(9, 3)
    optimum, take_bound, expand = (
        solve_table(table).objective,
        State.take_bound,
        BeamSearch._next_layer,
    )
    logs = []

    def stop(self, *arguments):
        if error:
            raise error
        logs[-1].stopwatch.deadline = 0
        return expand(self, *arguments)

    monkeypatch.setattr(State, "take_bound", lambda s, *x: logs.append(s.log) or take_bound(s, *x))
    monkeypatch.setattr(BeamSearch, "_next_layer", stop)
    with pytest.warns(UnprovedWarning):
        solution = solve_table(table)
    assert (solution.status, solution.rounds["kind"].iloc[-1]) == (status, "unfinished")
    assert solution.objective <= optimum + 1e-9 <= solution.bound
