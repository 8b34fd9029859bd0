"""`intervened=`, in the table, the scores, the factors and the classes. All rows are synthetic."""

from collections import Counter
from math import lgamma, log

import numpy as np
import pandas as pd
import pytest
from enumeration import all_graphs

import bcopt
from bcopt import BayesNet, Dataset, Formulation, constraints, objectives, scores
from bcopt.formulations import exact_dag, given, k_best
from bcopt.study import cpdag
from bcopt.study.checkpoint import fingerprint

NODES = ("a", "b", "c", "d")
CHAIN = [("a", "b"), ("b", "c"), ("c", "d")]
ON_COUNTS = ["loglik", "aic", "bic", "bdeu", "k2", "loo"]


def chain(rows=300, experiments=("b",), numeric=False, seed=0):
    """Return rows of a → b → c → d, and their flags. Each experiment takes an equal share."""
    rng = np.random.default_rng(seed)
    arm = rng.integers(len(experiments) + 1, size=rows)
    X, flags, last = {}, {}, None
    for v in NODES:
        flags[v] = np.isin(arm, [i for i, targets in enumerate(experiments) if v in targets])
        if numeric:
            natural = rng.normal(size=rows) + (0 if last is None else 0.8 * last)
            last = np.where(flags[v], rng.normal(2, 1, rows), natural)
        else:
            natural = rng.random(rows) < (0.5 if last is None else np.where(last, 0.9, 0.1))
            last = np.where(flags[v], rng.random(rows) < 0.7, natural)
        X[v] = last if numeric else np.where(last, "on", "off")
    return pd.DataFrame(X), pd.DataFrame(flags)


def counted_bdeu(X, child, parents, ess):
    prior = ess / 2 ** len(parents)
    contexts = Counter(map(tuple, X[list(parents)].to_numpy()))
    cells = Counter(map(tuple, X[[*parents, child]].to_numpy()))
    total = sum(lgamma(prior) - lgamma(prior + n) for n in contexts.values())
    return total + sum(lgamma(prior / 2 + n) - lgamma(prior / 2) for n in cells.values())


def test_bdeu_is_that_of_a_direct_count():
    X, flags = chain(experiments=["b", "bd"])
    table = scores.local_scores(Dataset.from_table(X, intervened=flags), "bdeu", 3, ess=4)
    for child, own in table.items():
        for parents, value in own.items():
            assert value == pytest.approx(counted_bdeu(X[~flags[child]], child, parents, 4))


def test_bdeu_by_hand():
    X = pd.DataFrame({"a": list("xxxyyy"), "b": list("ppqqqp")})
    data = Dataset.from_table(X, intervened=pd.DataFrame({"b": [0, 0, 1, 0, 0, 1]}))
    # In each context a first row has the chance 1/2, and a second like it (1 + 1/4) / (1 + 1/2).
    assert scores.family_score(data, "b", ["a"], "bdeu") == pytest.approx(2 * log(5 / 12))
    assert scores.family_score(data, "a", [], "bdeu") == pytest.approx(log(5 / 1024))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("score", [*ON_COUNTS, "gaussian_bic", "bge"])
def test_a_family_is_scored_on_the_rows_in_which_its_child_was_not_set(score, weighted):
    X, flags = chain(experiments=["b", "bd"], numeric=score not in ON_COUNTS)
    if score == "gaussian_bic":
        X["a"] = np.where(X.a > 0, "high", "low")
    weights = np.random.default_rng(0).integers(4, size=len(X)) / 2 if weighted else np.ones(len(X))
    data = Dataset.from_table(X, sample_weight=weights, intervened=flags)
    for child, found in scores.local_scores(data, score, 3).items():
        alone = Dataset.from_table(X, sample_weight=weights * ~flags[child])
        assert found == pytest.approx(scores.local_scores(alone, score, 3)[child])


@pytest.mark.parametrize("score", ["aic", "bic", "bdeu"])
def test_bounds_skip_no_set_that_pruning_keeps(score):
    X, flags = chain(40, ["b", "b", "bc"])
    X = X.assign(e=X.b + X.c, f=X.a + X.d)
    full = scores.local_scores(Dataset.from_table(X, intervened=flags), score, 5)
    pruned = scores.local_scores(Dataset.from_table(X, intervened=flags), score, 5, prune=True)
    for child, own in full.items():
        for parents, value in own.items():
            if all(value > x + 1e-9 for other, x in own.items() if set(other) < set(parents)):
                assert pruned[child][parents] == pytest.approx(value)


def test_a_value_that_only_an_experiment_gave_stays_a_level():
    X = pd.DataFrame({"a": ["x", "y", "x", "y", "z", None]})
    flags = pd.DataFrame({"a": [False] * 4 + [True] * 2})
    data = Dataset.from_table(X, intervened=flags, missing="category")
    assert scores.family_score(data, "a", [], "aic") == pytest.approx(4 * log(0.5) - 3)


def test_a_users_score_reads_the_flags_of_the_rows_that_it_is_given():
    X, flags = chain()

    def own(data, child, parents):
        return counted_bdeu(data.X[~data.intervened[child]], child, parents, 1)

    data = Dataset.from_table(X, intervened=flags[["b"]]).take(np.arange(250, 50, -1))
    pd.testing.assert_frame_equal(data.intervened, flags.iloc[250:50:-1])
    mine, built_in = (bcopt.solve(exact_dag(score), data) for score in (own, "bdeu"))
    assert mine.objective == pytest.approx(built_in.objective)
    assert sorted(mine.arcs) == CHAIN
    assert not Dataset.from_table(X).intervened.to_numpy().any()
    assert scores.family_score(data.take(data.intervened.b), "b", ["a"]) == 0


def test_the_class_may_be_set():
    X, flags = chain()
    data = Dataset.from_table(X.drop(columns="b"), X.b, intervened=flags)
    assert sorted(bcopt.solve(exact_dag("bic"), data).arcs) == CHAIN


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda flags: flags[:-1], "300 rows, but intervened has 299"),
        (lambda flags: flags.rename(columns={"b": "bb"}), "column in intervened: 'bb'"),
        (lambda flags: flags.assign(c=0.5), "row 0 of 'c' holds 0.5"),
        (lambda flags: flags.assign(c="False"), "True or False"),
        (lambda flags: flags.astype("boolean").shift(), "True or False"),
        (lambda flags: flags.assign(c=True), "'c' is set in every row"),
        (lambda flags: flags[::-1], "another order"),
        (lambda flags: ["b"], "Boolean DataFrame"),
        (lambda flags: flags.to_numpy()[:, :2], "all 4"),
    ],
)
def test_bad_flags_are_named(change, message):
    X, flags = chain()
    with pytest.raises(ValueError, match=message):
        BayesNet().fit(X, intervened=change(flags))


@pytest.mark.parametrize(
    "objective",
    [
        objectives.Dependence(),
        objectives.Dependence(lambda data: np.ones((3, 3))),
        objectives.Relevance(),
        objectives.Margin(),
        objectives.HeldOutGain(),
        objectives.FamilyScore(candidates=1),
    ],
)
def test_what_cannot_honour_interventions_refuses_them(objective):
    X, flags = chain()
    data = Dataset.from_table(X.drop(columns="d"), X.d, intervened=flags)
    with pytest.raises(ValueError, match="cannot honour interventions"):
        bcopt.solve(Formulation(objective), data)
    observed = data.take(~data.intervened.any(axis=1))
    assert bcopt.solve(Formulation(objective), observed).status == "optimal"


def test_a_checkpoint_tells_flags_apart():
    X, flags = chain()
    prints = {
        fingerprint(Dataset.from_table(X, intervened=x))
        for x in (None, flags, flags.shift(fill_value=False))
    }
    assert len(prints) == 3


# Factors


def test_a_table_counts_the_rows_in_which_its_child_was_not_set():
    X, flags = chain()
    weights = np.arange(len(X)) % 3
    net = BayesNet(given(CHAIN), smoothing=0).fit(X, None, weights, intervened=flags).network_
    for u, v in CHAIN:
        counts = pd.crosstab(X[u], X[v], weights * ~flags[v], aggfunc="sum", normalize="index")
        assert net.table(v).to_numpy() == pytest.approx(counts.to_numpy(), abs=1e-6)


@pytest.mark.parametrize(("density", "tolerance"), [("gaussian", 1e-9), ("student", 0.05)])
def test_a_regression_does_too(density, tolerance):
    X, flags = chain(numeric=True)
    net = BayesNet(given(CHAIN), density=density).fit(X, intervened=flags).network_
    for u, v in CHAIN:
        slope, _ = np.polyfit(X[u][~flags[v]], X[v][~flags[v]], 1)
        assert net.regression(v)[u].item() == pytest.approx(slope, abs=tolerance)


@pytest.mark.parametrize("numeric", [False, True])
def test_em_recovers_the_chain_and_the_factor_of_the_set_node(numeric):
    X, flags = chain(3000, numeric=numeric)
    holes = np.random.default_rng(1).random(X.shape) < [0.4, 0.1, 0.1, 0.1]
    model = BayesNet().fit(X.mask(holes), intervened=flags)
    assert sorted(model.graph_.edges) == CHAIN
    if numeric:
        assert model.network_.regression("b")["a"].item() == pytest.approx(0.8, abs=0.07)
        # Draws that read the set values of b would pull this toward them.
        assert model.network_.regression("a")["intercept"].item() == pytest.approx(0, abs=0.07)
    else:
        assert np.diag(model.network_.table("b")) == pytest.approx([0.9, 0.9], abs=0.03)
        assert model.network_.table("a")["on"].item() == pytest.approx(0.5, abs=0.025)


def test_equal_rows_merge_only_if_their_flags_are_equal():
    X, flags = chain()
    counts = Dataset.from_table(X, intervened=flags)._counts
    assert len(counts.merged.table) == len(X.assign(flag=flags.b).drop_duplicates())


# Equivalence classes

EXPERIMENTS = [["a"], ["d"], ["ab"], ["ab", "bc"]]


def enumerated(data, score, experiments):
    """Return every graph's score, and the number of its interventional equivalence class."""
    graphs = all_graphs(NODES)
    table = scores.local_scores(data, score, 3)
    values = sum(graphs.family_sum(v, own, own.values()) for v, own in table.items())
    targets = list(map(list, experiments))
    return graphs, values, graphs.numbered(lambda g: frozenset(cpdag(g, targets).edges))


@pytest.mark.parametrize("experiments", EXPERIMENTS)
def test_near_optimal_groups_by_interventional_class(experiments):
    X, flags = chain(60, experiments, numeric=True)
    data = Dataset.from_table(X, intervened=flags)
    _, values, classes = enumerated(data, "bge", experiments)
    found = bcopt.near_optimal(exact_dag("bge", None), data, within=1e4).classes()
    _, first, sizes = np.unique(classes, return_index=True, return_counts=True)
    order, found = np.argsort(-values[first]), found.sort_values("first")
    assert found["size"].tolist() == sizes[order].tolist()
    assert found["objective"].to_numpy() == pytest.approx(values[first][order])


def one_after_another(formulation, task):
    for _ in range(8):
        task.solve(formulation, unlike=list(task.solutions))
    return [(task.solutions[0], 1)]


def by_exclusion(formulation, task):
    for _ in range(8):
        graph = task.solve(formulation).graph
        formulation = formulation.subject_to(constraints.Exclude(graph, equivalent=True))
    return [(task.solutions[0], 1)]


@pytest.mark.parametrize("experiments", EXPERIMENTS)
@pytest.mark.parametrize("search", [None, one_after_another, by_exclusion])
def test_the_best_structures_are_one_of_each_class(experiments, search):
    X, flags = chain(60, experiments, numeric=True)
    data, method = Dataset.from_table(X, intervened=flags), exact_dag("gaussian_bic", None)
    graphs, values, classes = enumerated(data, "gaussian_bic", experiments)
    found = bcopt.solve_all(method.set_params(search=search) if search else k_best(method, 8), data)
    best = np.sort(values[np.unique(classes, return_index=True)[1]])[::-1]
    assert [each.objective for each in found] == pytest.approx(best[:8])
    assert len({classes[graphs.index(each.arcs)] for each in found}) == 8


def test_directions_that_tie_count_twice_if_an_intervention_could_show_them():
    X, flags = chain()
    method = k_best(Formulation(lambda m: m.arc["a", "b"] + m.arc["b", "a"]), 2)
    for intervened, expected in ((None, [1, 0]), (flags[["b"]], [1, 1])):
        found = bcopt.solve_all(method, Dataset.from_table(X[["a", "b"]], intervened=intervened))
        assert [each.objective for each in found] == expected
