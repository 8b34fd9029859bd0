"""Every network near the optimum, against all 29,281 networks on five nodes."""

import networkx as nx
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import random_models as models
from enumeration import all_graphs, markov_class
from oracle import chain_table
from scipy.special import softmax

import bcopt
from bcopt import Formulation, Highs, InfeasibleError, UnprovedWarning, near_optimal
from bcopt import constraints as c
from bcopt.formulations import bcom, exact_dag, itcan, k_best, tan
from bcopt.objectives import ListedScores
from bcopt.solver import listing

EVERY = all_graphs(tuple("abcde"))
BITS = 1 << np.arange(25).reshape(5, 5)
PLACE = {key: i for i, key in enumerate((EVERY.adjacency * BITS).sum(axis=(1, 2)).tolist())}


def places(near):
    position = EVERY.nodes.index
    return [PLACE[sum(BITS[position(u), position(v)] for u, v in g.edges)] for g in near]


def check(method, values, allowed, count, **options):
    """List at the margin of the `count`-th best network, which so lies on the boundary."""
    ranked = np.sort(values[allowed])[::-1]
    within = ranked[0] - ranked[:count][-1]
    near = near_optimal(method, EVERY.nodes, within, **options)
    found = places(near)
    assert sorted(found) == np.flatnonzero(allowed & (values >= ranked[0] - within - 1e-9)).tolist()
    assert near.objectives == pytest.approx(values[found], abs=1e-7)
    assert (np.diff(near.objectives) <= 0).all()
    assert (near.complete, near.complete_within, near.solution.status) == (True, within, "optimal")
    return near


def own_variables(rng, every):
    """A switch and a continuous bonus, so that one network has several solutions."""
    (base, values), (bonus, bonuses) = (
        models.arc_weights(rng, every),
        models.arc_weights(rng, every),
    )

    def objective(m):
        m.block.on, m.block.t = pyo.Var(domain=pyo.Binary), pyo.Var(bounds=(-40, 40))
        m.block.rows = pyo.ConstraintList()
        m.block.rows.add(m.block.t <= bonus(m) + 80 * (1 - m.block.on))
        m.block.rows.add(m.block.t <= 80 * m.block.on)
        return base(m) + m.block.t - 0.5 * m.block.on

    return objective, values + np.maximum(bonuses - 0.5, 0)


def few_arcs(rng, every):
    return c.ArcCount(at_most=4), every.adjacency.sum(axis=(1, 2)) <= 4


def two_parents(rng, every):
    return c.MaxParents(2), every.adjacency.sum(axis=1).max(axis=1) <= 2


SCORES = [models.set_scores, models.tied_set_scores, models.arc_weights, models.symmetric_weights]


@pytest.mark.parametrize("seed", range(12))
def test_the_search_over_orders_lists_what_enumeration_does(seed, monkeypatch):
    monkeypatch.setattr(listing, "GROUP", [1, 2, 5][seed % 3])
    rng = np.random.default_rng(seed)
    rules = [[], [two_parents], [models.restriction]][seed // 4]
    case = models.Case(rng, EVERY, SCORES[seed % 4], rules, models.arc_weights)
    near = check(case.method, case.values, case.allowed, [1, 30, 700][seed % 3])
    assert "listing by the search over orders" in near.solution.log
    assert "listing by branching" not in near.solution.log


@pytest.mark.parametrize("seed", range(20))
def test_the_branching_lists_what_enumeration_does(seed):
    rng = np.random.default_rng(seed)
    objectives = [*SCORES, own_variables, models.with_products, models.lazy_minimum]
    rules = [few_arcs, models.linear_row, models.lazy_row, models.path, models.independent]
    encoding = ["cuts", "powers", "order"][seed % 3]
    case = models.Case(rng, EVERY, objectives[seed % 7], [rules[seed % 5]], None, encoding)
    solver = [None, None, None, Highs(tighten=False), "scip_direct", Highs(gap=0.2)][seed % 6]
    check(case.method, case.values, case.allowed, 12, solver=solver)


def test_a_huge_weight_hides_no_network():
    weights = np.random.default_rng(0).normal(0, 1e-3, (5, 5))

    def objective(m):
        m.block.z = z = pyo.Var(bounds=(-5, 5))
        m.block.cap = pyo.Constraint(expr=z <= m.arc["a", "b"] - 1)
        return 1e9 * z + m.arc_sum(weights)

    values = EVERY.arc_sum(weights) + 1e9 * (EVERY.arc["a", "b"] - 1)
    check(Formulation(objective), values, np.ones(len(EVERY), dtype=bool), 10)


@pytest.fixture(scope="module")
def data():
    return bcopt.Dataset.from_table(chain_table(rows=60, names="abcde")[0])


@pytest.fixture(scope="module")
def bdeu(data):
    table = bcopt.scores.local_scores(data, "bdeu", 4)
    return sum(EVERY.family_sum(v, own, own.values()) for v, own in table.items())


def test_probabilities_and_classes_are_those_of_the_listed_networks(data, bdeu):
    near = near_optimal(exact_dag("bdeu", None), data, within=14)
    found = np.flatnonzero(bdeu >= bdeu.max() - 14)
    weights = softmax(bdeu[found])
    assert sorted(places(near)) == found.tolist() and len(found) > 50
    assert near.solution.caveats == ()
    expected = np.tensordot(weights, EVERY.adjacency[found], 1)
    assert near.arc_probabilities().to_numpy() == pytest.approx(expected)
    reaches = near.probability(lambda graph: nx.has_path(graph, "a", "c"))
    assert reaches == pytest.approx(weights @ EVERY.reach["a", "c"][found])
    classes, labels = near.classes(), [markov_class(graph) for graph in near]
    assert len(classes) == len(set(labels)) and classes["probability"].is_monotonic_decreasing
    for size, probability, _, first in classes.itertuples(index=False):
        members = [label == labels[first] for label in labels]
        assert (size, probability) == (
            sum(members),
            pytest.approx(softmax(near.objectives) @ members),
        )
    assert [list(g.edges) for g in near[-2:]] == [list(near[i].edges) for i in (-2, -1)]


@pytest.mark.parametrize("rules", [[], [c.ArcCount(at_most=9)]], ids=["orders", "branching"])
def test_at_the_limit_the_best_are_kept_and_the_margin_is_true(data, bdeu, rules):
    method = exact_dag("bdeu", None).subject_to(*rules)
    with pytest.warns(UnprovedWarning, match="limit of 25"):
        near = near_optimal(method, data, within=1e6, limit=25)
    assert near.objectives == pytest.approx(np.sort(bdeu)[::-1][:25])
    assert not near.complete and "incomplete" in repr(near)
    assert set(np.flatnonzero(bdeu >= bdeu.max() - near.complete_within)) <= set(places(near))
    assert near.complete_within == pytest.approx(bdeu.max() - np.sort(bdeu)[-26], abs=1e-5)


def test_a_limit_that_the_list_just_meets_leaves_it_complete(data, bdeu):
    count = int((bdeu >= bdeu.max() - 2).sum())
    for rules in [], [c.ArcCount(at_most=9)]:
        assert near_optimal(
            exact_dag("bdeu", None).subject_to(*rules), data, 2, limit=count
        ).complete


def test_a_pass_that_runs_out_of_room_leaves_the_rest_to_the_branching(data, bdeu, monkeypatch):
    monkeypatch.setattr(listing, "WIDEST", 1)
    near = near_optimal(exact_dag("bdeu", None), data, within=3)
    assert sorted(places(near)) == np.flatnonzero(bdeu >= bdeu.max() - 3).tolist()
    assert near.complete and "listing by branching" in near.solution.log


def test_ctrl_c_keeps_the_networks_so_far():
    weights, calls = np.random.default_rng(1).normal(0, 1, (5, 5)), iter(range(60))

    def rule(point):
        if next(calls, None) is None:
            raise KeyboardInterrupt

    method = Formulation(lambda m: m.arc_sum(weights), [lambda m: m.lazy(rule)])
    with pytest.warns(UnprovedWarning, match="Interrupted"):
        near = near_optimal(method, EVERY.nodes, within=50)
    ranked = np.sort(EVERY.arc_sum(weights))[::-1]
    assert len(near) > 3 and near.objectives == pytest.approx(ranked[: len(near)])
    assert 0 < near.complete_within < ranked[0] - ranked[len(near)]


def test_without_a_proof_no_margin_is_complete(data):
    with pytest.warns(UnprovedWarning, match="time limit"):
        near = near_optimal(exact_dag(), data, within=1, solver=Highs(time_limit=0))
    assert (len(near), near.complete, near.complete_within) == (1, False, None)
    assert near.solution.status == "time_limit"


@pytest.mark.parametrize("method", [tan(), bcom(), tan().subject_to(c.MaxAttributes(2))])
def test_the_papers_methods_are_listed_with_a_caveat(method):
    data = bcopt.Dataset.from_table(*chain_table())
    near = near_optimal(method, data, within=0)
    assert near.objectives == pytest.approx([bcopt.solve(method, data).objective] * len(near))
    assert near.complete and "log score" in near.solution.caveats[0]


@pytest.mark.parametrize("within", [-1e-9, np.nan, np.inf, "3", None])
def test_a_margin_is_finite_and_not_negative(within):
    with pytest.raises(ValueError, match="finite number that is not negative"):
        near_optimal(Formulation(None), ["a", "b"], within)


def test_other_refusals(data):
    with pytest.raises(ValueError, match="search"):
        near_optimal(itcan(), data, 1)
    with pytest.raises(InfeasibleError, match="Require"):
        near_optimal(exact_dag().subject_to(c.Require("a", "b"), c.Require("b", "a")), data, 1)


@pytest.mark.parametrize("rules", [[], [c.ArcCount(at_most=9)]], ids=["orders", "branching"])
@pytest.mark.parametrize("seed", range(3))
def test_k_best_counts_equivalent_structures_once_only_where_they_tie(seed, rules):
    rng = np.random.default_rng(seed)
    table = {
        v: {
            s: len(s) + rng.integers(2) / 2
            for s in EVERY.parent_sets(v)
            if len(s) < 2 and rng.random() < 0.6
        }
        for v in EVERY.nodes
    }
    table["a"][()] = 0
    listed = sum(EVERY.family_sum(v, own, [1] * len(own)) for v, own in table.items()) == 5
    values = sum(EVERY.family_sum(v, own, own.values()) for v, own in table.items())
    distinct = {(values[i], markov_class(EVERY.graphs[i])) for i in np.flatnonzero(listed)}
    found = bcopt.solve_all(k_best(Formulation(ListedScores(table), rules), 8), EVERY.nodes)
    assert [each.objective for each in found] == sorted((x for x, _ in distinct), reverse=True)[:8]
    assert len({(each.objective, markov_class(each.graph)) for each in found}) == len(found)


def ranks(method, source, k, **options):
    return bcopt.solve_all(k_best(method, k), source, **options)


@pytest.mark.parametrize("seed", range(8))
def test_k_best_repeats_no_structure_among_near_ties(seed):
    X = chain_table(seed, rows=150)[0]
    data = bcopt.Dataset.from_table(X.assign(d=X["b"].map({"v0": "z", "v1": "y", "v2": "x"})))
    found = ranks(exact_dag("bdeu", 2), data, 4)
    assert len({markov_class(each.graph) for each in found}) == 4


@pytest.mark.parametrize(
    "solver", [Highs(gap=0.3), Highs(options={"mip_rel_gap": 0.5}, tighten=False)]
)
def test_a_loosened_gap_plays_no_part_in_a_list(solver):
    gains, prices = np.random.default_rng(4).random((2, 5, 5))
    method = Formulation(lambda m: m.arc_sum(gains), [lambda m: m.arc_sum(prices) <= 1.7])
    values, allowed = EVERY.arc_sum(gains), EVERY.arc_sum(prices) <= 1.7
    check(method, values, allowed, 3, solver=solver)
    found = [each.objective for each in ranks(method, EVERY.nodes, 3, solver=solver)]
    assert found == pytest.approx(np.sort(values[allowed])[:-4:-1])


def test_k_best_counts_a_constant_column_where_the_objective_prices_it():
    X = chain_table(rows=50, names="ab")[0].assign(k=pd.Categorical(["p"] * 50, ["p", "q"]))
    data = bcopt.Dataset.from_table(X)
    weighted = Formulation(lambda m: 6 * m.arc["a", "b"] + 2 * m.arc["b", "a"] + m.arc["k", "b"])
    assert [each.objective for each in ranks(weighted, data, 4)] == [7, 6, 3, 2]
    near = near_optimal(exact_dag("bic"), data, within=100)
    expected = np.sort(near.classes()["objective"])[:-5:-1]
    for tighten in (True, False):
        found = ranks(exact_dag("bic"), data, 4, solver=Highs(tighten=tighten))
        assert [each.objective for each in found] == pytest.approx(expected)


def test_k_best_sees_a_small_difference_between_two_large_weights():
    method = Formulation(lambda m: (3e9 + 2) * m.arc["a", "b"] + 3e9 * m.arc["b", "a"])
    assert [each.objective for each in ranks(method, ["a", "b"], 2)] == [3e9 + 2, 3e9]


def test_solves_that_are_unlike_the_earlier_ones_give_the_same_ranks(data):
    def one_by_one(formulation, task):
        for _ in range(4):
            task.solve(formulation, unlike=task.solutions)
        return [(task.solutions[0], 1)]

    found = bcopt.solve_all(exact_dag().set_params(search=one_by_one), data)
    expected = [each.objective for each in ranks(exact_dag(), data, 4)]
    assert [each.objective for each in found] == pytest.approx(expected)


@pytest.mark.parametrize(
    "method",
    [exact_dag("bic", 2), exact_dag("bdeu", 2).subject_to(c.MaxChildren(2)), "tan", "bcom"],
)
def test_a_constant_column_adds_no_network(method):
    X, y = bcopt.load_table("iris")

    def listing(X):
        within = 0.05 if isinstance(method, str) else 3
        near = bcopt.near_optimal(
            method, bcopt.Dataset.from_table(X, y, density="discrete"), within
        )
        assert near.complete
        return sorted(sorted(arc for arc in graph.edges if "site" not in arc) for graph in near)

    assert listing(X.assign(site=1)) == listing(X)
