"""Models whose parent sets come from the insertion search."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import bcopt
from bcopt import BayesNet, Dataset, Formulation, Highs, UnprovedWarning, limits
from bcopt import constraints as c
from bcopt.formulations import ban, exact_dag
from bcopt.objectives import FamilyScore, WeightedSum
from bcopt.scores import family_score
from bcopt.solver import insertion_search, move_cache
from bcopt.solver import solve as solve_module

pytestmark = pytest.mark.filterwarnings("ignore::bcopt.UnprovedWarning")


def gaussian(nodes, rows=300, seed=0, degree=3):
    """Return a synthetic table and its graph, whose arcs lead to higher numbers."""
    rng, shape = np.random.default_rng(seed), (nodes, nodes)
    arcs = np.triu(rng.random(shape) < degree / (nodes - 1), 1)
    slopes = arcs * rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape)
    points = rng.normal(size=(rows, nodes)) @ np.linalg.inv(np.eye(nodes) - slopes)
    return pd.DataFrame(points), nx.DiGraph(arcs)


def total(data, arcs, score):
    graph = nx.compose(nx.empty_graph(data.nodes, nx.DiGraph), nx.DiGraph(arcs))
    assert nx.is_directed_acyclic_graph(graph)
    return sum(family_score(data, v, [*graph.pred[v]], score) for v in graph)


def without_a_proof(monkeypatch):
    """Treat every model as too large to score."""
    monkeypatch.setattr(solve_module, "_SCORED_AT_ONCE", 0)
    monkeypatch.setattr(solve_module, "_SETS_A_SECOND", 1e-9)


def table_of(kind, seed):
    X, rng = gaussian(7, seed=seed)[0], np.random.default_rng(seed)
    for v in {"categories": X, "mixed": [1, 4]}.get(kind, []):
        X[v] = pd.qcut(X[v], 2 + v % 2, labels=False).astype("category")
    weights = rng.uniform(0.2, 2, len(X)) if seed % 2 else None
    return Dataset.from_table(X, sample_weight=weights)


def own_score(data, child, parents):
    return 0.01 * family_score(data, child, parents, "gaussian_bic")


CASES = [
    *(("numbers", score) for score in ("gaussian_bic", "bge", own_score)),
    *(("categories", score) for score in ("bic", "aic", "bdeu", "k2")),
    ("mixed", "gaussian_bic"),
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("kind", "score"), CASES)
def test_the_search_finds_the_optimum_and_never_says_so(monkeypatch, kind, score, seed):
    data, method = table_of(kind, seed), exact_dag(score, None)
    proved = bcopt.solve(method, data)
    without_a_proof(monkeypatch)
    with pytest.warns(UnprovedWarning, match="too many parent sets"):
        found = bcopt.solve(method, data)
    assert (proved.status, found.status) == ("optimal", "unproved")
    assert found.objective == pytest.approx(total(data, found.arcs, score))
    assert found.objective == pytest.approx(proved.objective)
    assert found.bound > proved.objective + 1
    assert np.isfinite(found.bound) == ((kind, score) == ("numbers", "gaussian_bic"))
    assert "optimal" not in found.log


def test_the_bound_is_the_complete_graphs_likelihood_less_the_empty_graphs_charge(monkeypatch):
    without_a_proof(monkeypatch)
    X = gaussian(6)[0] * [1, 10, 0.1, 5, 1, 1]
    found = bcopt.solve(exact_dag("gaussian_bic", None), Dataset.from_table(X))
    likelihood = -150 * (np.linalg.slogdet(2 * np.pi * X.cov(ddof=0))[1] + 6)
    assert found.bound == pytest.approx(likelihood - 6 * np.log(300))


def one_root(m):
    return sum(m.family[v, ()] for v in m.nodes) <= 1


RULES = {
    "arcs": [c.Require(5, 0), c.Require(6, 0), c.Forbid(1, 2), c.Forbid(2, 1)],
    "tiers": [c.Tiers([[4, 5, 6], [0, 1, 2, 3]]), c.MaxParents(2)],
    "paths": [c.RequirePath(6, 0), c.ForbidPath(1, 5), c.ForbidPath(5, 1)],
    "children": [c.MaxChildren(1)],
    "budget": [lambda m: m.arc_count(m.nodes, m.nodes) <= 4],
    "polytree": [c.Polytree()],
    "families": [one_root],
    "dense": [lambda m: m.arc_count(m.nodes, m.nodes) >= 18],
}


@pytest.mark.parametrize("rules", RULES.values(), ids=RULES)
def test_every_constraint_holds(monkeypatch, rules):
    data, method = table_of("numbers", 0), exact_dag("gaussian_bic", None).subject_to(*rules)
    proved, empty = bcopt.solve(method, data), total(data, [], "gaussian_bic")
    without_a_proof(monkeypatch)
    found = bcopt.solve(method, data)
    monkeypatch.undo()

    def just_these(m):
        return [m.arc[u, v] == int((u, v) in found.arcs) for u, v in m.arcs]

    assert bcopt.solve(method.subject_to(just_these), data).objective == pytest.approx(
        found.objective
    )
    assert found.objective >= proved.objective - 0.1 * (proved.objective - empty)


def test_impossible_constraints_are_reported(monkeypatch):
    without_a_proof(monkeypatch)
    method = exact_dag("gaussian_bic", None).subject_to(
        lambda m: m.arc_count(m.nodes, m.nodes) <= 1, one_root
    )
    with pytest.raises(bcopt.InfeasibleError):
        bcopt.solve(method, table_of("numbers", 0))


def test_prices_of_arcs_steer_the_search(monkeypatch):
    data, prices = table_of("numbers", 0), np.random.default_rng(0).normal(0, 20, (7, 7))
    method = Formulation(WeightedSum([(2, FamilyScore("bge")), (1, lambda m: m.arc_sum(prices))]))
    proved = bcopt.solve(method, data)
    without_a_proof(monkeypatch)
    assert bcopt.solve(method, data).objective == pytest.approx(proved.objective)


@pytest.mark.parametrize("method", [ban("bic", None), exact_dag("bdeu", None)])
def test_a_class_is_a_node_like_the_others(monkeypatch, method):
    X = gaussian(7)[0] > 0
    data = Dataset.from_table(X.drop(columns=2), X[2].rename("y"))
    proved = bcopt.solve(method, data)
    without_a_proof(monkeypatch)
    assert bcopt.solve(method, data).objective == pytest.approx(proved.objective)


def test_interventions_orient_an_arc(monkeypatch):
    without_a_proof(monkeypatch)
    rng = np.random.default_rng(0)
    cause, is_set = rng.normal(size=600), np.arange(600) < 300
    effect = np.where(is_set, rng.normal(size=600), cause + rng.normal(size=600))
    for X in ({"a": cause, "b": effect}, {"b": effect, "a": cause}):
        intervened = pd.DataFrame({"a": False, "b": is_set})
        model = BayesNet().fit(pd.DataFrame(X), intervened=intervened)
        assert model.solution_.arcs == [("a", "b")]


def test_structural_em_goes_on_without_proofs(monkeypatch):
    X = gaussian(8, rows=600)[0]
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.05)
    proved = BayesNet().fit(X)
    without_a_proof(monkeypatch)
    model = BayesNet().fit(X)
    assert model.solution_.status == "unproved" and len(model.solutions_) > 1
    assert bcopt.study.hamming_distance(model, proved, equivalence=True) <= 1


def test_structural_em_keeps_a_network_when_the_time_is_up(wait):
    X = gaussian(8)[0].mask(np.random.default_rng(0).random((300, 8)) < 0.05)
    model = BayesNet(solver=Highs(10, callback=lambda event: wait(20))).fit(X)
    assert model.solution_.status != "optimal" and np.isfinite(model.score(X))


def test_a_wide_table_gets_the_same_network_each_time_and_beats_the_truth():
    X, truth = gaussian(60)
    data = Dataset.from_table(X)
    first, second = (bcopt.solve(exact_dag("gaussian_bic", None), data) for _ in range(2))
    assert first.arcs == second.arcs and first.status == "unproved"
    assert first.objective > total(data, truth.edges, "gaussian_bic")


@pytest.mark.parametrize(("columns", "factor"), [(30, 1), (31, 2), (90, 2.5)])
def test_the_default_penalty_grows_with_the_width(monkeypatch, columns, factor):
    without_a_proof(monkeypatch)
    X = gaussian(columns, degree=1)[0]
    found = BayesNet(solver=Highs(patience=0.1)).fit(X).solution_
    charge = (factor - 1) * np.log(300) / 2 * (len(found.arcs) + 2 * columns)
    plain = total(Dataset.from_table(X), found.arcs, "gaussian_bic")
    assert found.objective == pytest.approx(plain - charge)
    assert ("doubled" in found.log) == (factor > 1)


def test_the_defaults_proof_covers_as_many_parents_as_the_search_found():
    X = gaussian(9, degree=0)[0]
    X[9] = X[range(5)].sum(axis=1) + np.random.default_rng(1).normal(size=300)
    found = BayesNet().fit(X).solution_
    assert found.status == "optimal" and {(u, 9) for u in range(5)} <= set(found.arcs)
    assert "at most 5 parents" in " ".join(found.caveats)
    proved = bcopt.solve(exact_dag("gaussian_bic", 5), Dataset.from_table(X))
    assert found.objective == pytest.approx(proved.objective)


@pytest.mark.parametrize("stop", ["interrupted", "deadline"])
def test_a_search_that_is_cut_short_keeps_its_best_network(monkeypatch, wait, stop):
    without_a_proof(monkeypatch)
    data, calls = table_of("numbers", 0), []

    def score(data, child, parents):
        calls.append(child)
        if len(calls) == 120:
            if stop == "interrupted":
                raise KeyboardInterrupt
            wait(100)
        return own_score(data, child, parents)

    found = bcopt.solve(exact_dag(score, None), data)
    assert found.status == {"deadline": "unproved"}.get(stop, stop)
    assert found.objective > total(data, [], own_score) and len(calls) < 150


def test_the_callback_and_the_target_stop_the_search(monkeypatch):
    without_a_proof(monkeypatch)
    data, method = table_of("numbers", 0), exact_dag("gaussian_bic", None)
    target = total(data, [], "gaussian_bic") + 1
    stopped = bcopt.solve(
        method, data, solver=Highs(patience=None, callback=lambda e: e.incumbent > target)
    )
    assert stopped.status == "callback" and stopped.objective > target
    reached = bcopt.solve(
        method, data, solver=Highs(patience=None, options={"objective_target": target})
    )
    assert reached.status == "objective_target" and reached.objective > target


def test_a_full_cache_is_replaced(monkeypatch):
    data, method = Dataset.from_table(gaussian(12)[0]), exact_dag("gaussian_bic", None)
    proved, caches, new_cache = bcopt.solve(method, data), [], move_cache.new_cache
    without_a_proof(monkeypatch)
    monkeypatch.setattr(move_cache, "_MOST_ENTRIES", 600)
    monkeypatch.setattr(move_cache, "new_cache", lambda n: caches.append(n) or new_cache(n))
    assert bcopt.solve(method, data).objective == pytest.approx(proved.objective)
    assert len(caches) > 2


def test_a_large_table_of_categories_starts_among_partners(monkeypatch):
    data, method = Dataset.from_table(gaussian(12)[0] > 0), exact_dag("bic", None)
    proved = bcopt.solve(method, data)
    without_a_proof(monkeypatch)
    monkeypatch.setattr(insertion_search, "_COSTLY_CELLS", 0)
    monkeypatch.setattr(insertion_search, "_PARTNERS", 1)
    found = bcopt.solve(method, data)
    assert found.objective == pytest.approx(proved.objective)
    assert found.progress["incumbent"].nunique() > 2


def test_sets_that_prove_too_many_to_keep_lead_to_the_search(monkeypatch):
    monkeypatch.setattr(limits, "PARENT_SETS", 60)
    found = bcopt.solve(exact_dag("gaussian_bic", None), table_of("numbers", 0))
    assert found.status == "unproved" and found.arcs
