"""Required, rewarded and forbidden paths on parent sets."""

from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import path_models
import pytest

import bcopt
from bcopt import constraints as c
from bcopt.formulations import exact_dag


@pytest.mark.filterwarnings("ignore::bcopt.UnprovedWarning")  # of a listing at its limit
@pytest.mark.parametrize("seed", [*range(36), 852])  # in 852 a bound must be rounded down
def test_random_models_agree_with_enumeration(seed):
    path_models.check(seed)


@pytest.fixture(scope="module")
def wine():
    return bcopt.Dataset.from_table(bcopt.load_table("wine")[0], bins=3)


def test_column_generation_gives_the_optimum_of_the_model_with_every_set(wine):
    names, method = wine.nodes, exact_dag("bic", 3)
    method = method.subject_to(
        *(c.RequirePath(names[u], names[v]) for u, v in [(2, 7), (4, 1), (1, 11)])
    )
    priced, whole = (
        bcopt.solve(method, wine, solver=bcopt.Highs(without=x)) for x in ([], ["pricing"])
    )
    assert priced.status == whole.status == "optimal" and priced.variables < whole.variables
    assert priced.objective == pytest.approx(whole.objective) and priced.cuts["path"]


def test_a_path_that_the_optimum_has_needs_no_cut(wine):
    free = bcopt.solve(exact_dag("bic", 3), wine)
    path = nx.dag_longest_path(free.graph)
    found = bcopt.solve(exact_dag("bic", 3).subject_to(c.RequirePath(path[0], path[-1])), wine)
    assert found.objective == pytest.approx(free.objective) and "path" not in found.cuts
    assert "without its required paths" in found.log.splitlines()[-1]


def test_consistent_paths_give_a_network_with_no_time_to_search(wine):
    order = np.random.default_rng(0).permutation(wine.nodes).tolist()
    method = exact_dag("bic", 1).subject_to(*(c.RequirePath(u, v) for u, v in pairwise(order[::2])))
    with pytest.warns(bcopt.UnprovedWarning):
        found = bcopt.solve(method, wine, solver=bcopt.Highs(callback=lambda event: True))
    assert found.progress["source"].tolist() == ["chain"]
    assert all(nx.has_path(found.graph, u, v) for u, v in pairwise(order[::2]))


@pytest.mark.parametrize("last", [c.RequirePath(9, 3), c.ForbidPath(3, 9)])
def test_contradictory_paths_are_named_before_any_set_is_scored(last):
    def never(data, child, parents):
        raise AssertionError

    culprits = [c.RequirePath(3, 5), c.Require(5, 6), c.RequirePath(6, 9), last]
    others = [c.RequirePath(u, u + 20) for u in range(20)]
    data = bcopt.Dataset.from_table(
        pd.DataFrame(np.random.default_rng(0).integers(2, size=(30, 40)))
    )
    with pytest.raises(bcopt.InfeasibleError) as caught:
        bcopt.solve(exact_dag(never, 3).subject_to(*others, *culprits), data)
    assert caught.value.constraints == tuple(map(repr, culprits))


def rewarded(m):
    return bcopt.objectives.FamilyScore("bic")(m) + 50 * m.reach["a", "b"]


@pytest.mark.parametrize(
    "method",
    [
        exact_dag("bic").subject_to(c.RequirePath("a", "b")),
        exact_dag("bic").subject_to(c.RequirePath("a", "b"), c.RequirePath("site", "b")),
        exact_dag("bic").subject_to(lambda m: [m.reach["a", "b"] + m.reach["b", "a"] >= 1]),
        exact_dag("bic").maximize(rewarded),
    ],
)
def test_no_wanted_path_runs_through_a_constant(method):
    X = pd.DataFrame(np.random.default_rng(1).integers(2, size=(400, 2)), columns=["a", "b"])
    graph = bcopt.solve(method, bcopt.Dataset.from_table(X.assign(site=7))).graph
    assert graph.to_undirected().has_edge("a", "b")
