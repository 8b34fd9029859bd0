"""Pruning removes what no optimum needs, and nothing that one does."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from enumeration import all_graphs
from oracle import chain_table, solve_bare
from random_models import CONSTRAINTS, Case, arc_weights, some, tied_set_scores

import bcopt
from bcopt import Dataset, Formulation, constraints, objectives, parent_sets, scores
from bcopt.data.dataset import Nodes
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
        kept, _ = parent_sets.unbeaten(
            parent_sets.from_lists(SETS),
            lambda rows, floor, gain=gain: np.where(gain[rows] > floor, gain[rows], -np.inf),
            loose,
            0 if has_second else None,
            pinned,
        )
        assert [i not in kept for i in range(len(SETS))] == expected


def test_an_absent_subset_replaces_nothing():
    sets, loose = parent_sets.from_lists([(0, 1), (2,), (0, 2)]), np.ones(3, dtype=bool)
    assert parent_sets.dominated(sets, np.array([-3.0, -1, -2]), loose).tolist() == [0, 0, 1]


def test_with_a_second_objective_sets_that_all_gain_nothing_stay():
    sets, none = parent_sets.from_lists(SETS), np.zeros(len(SETS), dtype=bool)
    assert not parent_sets.dominated(sets, 0.0 * none, np.ones(4, dtype=bool), 0.0).any()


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
    program, *_ = finish(
        Model(specification_of(method, Nodes(list("abc"), None))).add_objectives(), ()
    )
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
        ((few_arcs, [lambda m: m.reach["c", "a"] + m.reach["c", "b"] >= 1]), False),
        ((few_arcs, [lambda m: m.reach["c", "a"] + m.reach["c", "b"] >= 2]), True),
        ((few_arcs, [lambda m: m.reach["c", "a"] + m.reach["c", "b"] / 2 >= 1]), True),
        ((few_arcs, [lambda m: m.power[2, "c", "a"] + m.power[2, "c", "b"] >= 1]), True),
        ((few_arcs, [lambda m: m.reach["a", "b"] + m.reach["a", "c"] >= 1]), True),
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


def skipping(rng, every, skipped):
    """Return tied scores that are withheld wherever the floor allows it."""
    slope, n = rng.choice([-1, -0.3, 0.5]), len(every.nodes)
    table = np.rint(rng.normal(slope * np.bitwise_count(np.arange(2**n)), 1.5, (n, 2**n)))

    def values(v):
        def withheld(sets, floor):
            true = table[v, np.append(2 ** np.arange(n), 0)[sets].sum(axis=1)]
            skipped.append((true <= floor).sum())
            return np.where(true <= floor, -np.inf, true)

        return withheld

    def objective(m):
        return sum(m.family_sum(x, m.parent_array(x), values(v)) for v, x in enumerate(m.nodes))

    masks = 2 ** np.arange(n) @ every.adjacency
    return objective, table[np.arange(n), masks].sum(axis=1)


def mixture(rng, every, skipped):
    """Add up deferred scores, with weights of either sign, and other terms on the same sets."""

    def one_family(rng, every):
        (v,) = some(rng, every.nodes, 1)
        (parents,) = some(rng, every.parent_sets(v), 1)
        return lambda m: 3 * m.family[v, parents], 3 * every.family[v, parents]

    def deferred(rng, every):
        return skipping(rng, every, skipped)

    others = some(rng, [deferred, arc_weights, tied_set_scores, one_family], rng.integers(3))
    terms = [(rng.choice([1, 1, 0.25, 4, -1]), *make(rng, every)) for make in [deferred, *others]]
    objective = objectives.WeightedSum([(float(weight), each) for weight, each, _ in terms])
    return objective, sum(weight * values for weight, _, values in terms)


@pytest.mark.parametrize("seed", range(8))
def test_withheld_values_lose_no_optimum_and_no_network_near_it(seed):
    rng, every, skipped = np.random.default_rng(seed), all_graphs(), []

    def objective(rng, every):
        return mixture(rng, every, skipped)

    for number in range(6):
        rules = some(rng, CONSTRAINTS, number // 2 % 2 + number // 5)
        case = Case(rng, every, objective, rules, then=objective if number % 2 else None)
        if case.check() and number < 4:
            within = float(rng.choice([0, 1, 2]))
            near = bcopt.near_optimal(case.method, every.nodes, within=within, target="class")
            least = case.values[case.allowed].max() - within - 1e-9
            expected = np.flatnonzero(case.allowed & (case.values >= least))
            assert sorted(every.index(graph.edges) for graph in near) == expected.tolist()
    assert sum(skipped)


def test_nothing_is_withheld_from_a_constraint_a_complete_model_or_k_best():
    skipped = []
    objective, values = skipping(np.random.default_rng(0), all_graphs(), skipped)
    bcopt.BayesNetClassifier(Formulation(objective)).build_model(*chain_table())
    assert solve_bare(bcopt.formulations.k_best(Formulation(objective), 2)).status == "optimal"
    assert skipped
    assert not any(skipped)
    capped = Formulation(objective, [lambda m: objective(m) <= values.max() - 2])
    assert solve_bare(capped).objective == values[values <= values.max() - 2].max()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda sets, floor: np.full(len(sets), -np.inf), "not finite"),
        (lambda sets, floor: np.full(len(sets), np.nan), "not finite"),
        (lambda sets, floor: 1.0, "one for each parent set"),
    ],
)
def test_a_fault_in_deferred_values_names_the_objective(values, message):
    def mine(m):
        return m.family_sum("a", m.parent_array("a"), values)

    with pytest.raises(ValueError, match=f"In the objective mine: .*{message}"):
        solve_bare(Formulation(mine))


def kept_sets(objective, rules, data, margin):
    specification = specification_of(Formulation(objective, rules), data)._replace(margin=margin)
    program, (first,), _ = finish(Model(specification).add_objectives(), ())
    columns, children, sets, _ = program.families
    families = zip(children.tolist(), parent_sets.to_tuples(sets), strict=True)
    return dict(zip(families, first.cost[columns].tolist(), strict=True))


@pytest.mark.parametrize("score", ["aic", "bic", "bdeu"])
@pytest.mark.parametrize("seed", range(6))
def test_the_bounds_keep_the_sets_that_scoring_them_all_keeps(score, seed, monkeypatch):
    rng, skipped = np.random.default_rng(seed), []
    X = pd.DataFrame(rng.integers([2, 2, 3, 4, 6, 8], size=(40, 6)), columns=list("abcdef"))
    X = X.assign(a=(X.a * X.b * X.c > 0) * 1, g=(X.b + X.c) % 3)
    weights = [None, rng.integers(1, 3, 40), rng.uniform(0.05, 0.5, 40)][seed % 3]
    data = Dataset.from_table(X, categorical="all", sample_weight=weights)

    def spy(*arguments, **options):
        found = call(*arguments, **options)
        skipped.append(np.isinf(found).sum())
        return found

    def unbounded(m):
        sets = {v: m.parent_array(v) for v in m.nodes}
        values = {v: scores.family_scores(data, v, sets[v], score) for v in sets}
        return sum(m.family_sum(v, sets[v], values[v]) for v in sets)

    call = scores.ChildScores.__call__
    monkeypatch.setattr(scores.ChildScores, "__call__", spy)
    bonus = rng.normal(0, 3, (7, 7))
    for weight, on_arcs, margin, rules in [
        (1, 0, 0.0, []),
        (1, 0, 4.0, [constraints.Require("a", "b"), constraints.Forbid("c", "g")]),
        (0.1, 1, 1.0, [lambda m: m.arc["f", "a"] + m.arc["e", "g"] >= 1]),
        (-1, 1, 0.0, [constraints.MaxParents(3)]),
        (3, 1, 0.0, [lambda m: m.family["a", tuple("def")] + m.family["g", ()] >= 1]),
    ]:
        extra = on_arcs, lambda m: m.arc_sum(bonus)
        found, expected = (
            kept_sets(objectives.WeightedSum([(weight, each), extra]), rules, data, margin)
            for each in (objectives.FamilyScore(score), unbounded)
        )
        assert found == pytest.approx(expected)
    assert sum(skipped)
