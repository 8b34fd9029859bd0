"""Structural EM and the sampler behind it. All tables are synthetic."""

import numpy as np
import pandas as pd
import pytest

import bcopt
from bcopt import BayesNet, BayesNetClassifier, Dataset, Highs, UnprovedWarning
from bcopt.constraints import MaxAttributes
from bcopt.formulations import ban, exact_dag, given, k_best
from bcopt.network import sampling

CHAIN = {"ab", "bc"}


def chain(kind, rows=2000, share=0.25, seed=0):
    """a → b → c and a lone d, with cells missing at random."""
    rng = np.random.default_rng(seed)
    if kind == "tables":
        flips = rng.random((rows, 3)) < [0.5, 0.12, 0.12]
        X = pd.DataFrame(np.c_[flips.cumsum(axis=1) % 2, rng.integers(2, size=rows)])
    else:
        steps = rng.normal(size=(rows, 3)) * [1, 0.6, 0.6]
        steps[:, 0] = 2 * rng.integers(3, size=rows) if kind == "mixed" else steps[:, 0]
        X = pd.DataFrame(np.c_[steps.cumsum(axis=1), rng.normal(size=rows)])
    return X.set_axis(list("abcd"), axis=1).mask(rng.random(X.shape) < share)


def edges(arcs):
    return {"".join(sorted(arc)) for arc in arcs}


@pytest.mark.parametrize("kind", ["tables", "numbers", "mixed"])
def test_missing_cells_invent_no_arc(kind):
    model = BayesNet().fit(chain(kind))
    first, *_, last = model.solutions_
    assert "ac" in edges(first.arcs) and edges(last.arcs) == CHAIN
    assert last is model.solution_ and last.status == "optimal"
    assert all("sequence of rounds is not proved" in each.caveats[0] for each in model.solutions_)


def test_a_chance_arc_is_not_drawn_under_even_where_only_an_equivalent_structure_shows_it():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 1000))
    X = pd.DataFrame({"a": a, "b": b, "c": a + b + noise}).mask(rng.random((1000, 3)) < 0.2)
    data = Dataset.from_table(X)
    completion = sampling.Completion(data._counts, data._settings, regressions=True)
    kept = completion.supported(data._nodes.adjacency(["ca", "cb", "ab"]))
    assert data._nodes.arcs(kept) == [("a", "c"), ("b", "c")]


def test_structural_em_ends_without_the_arcs_that_chance_gave_its_first_round():
    """Half the cells are missing, so draws under a chance arc would confirm it for ever."""
    needless = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(400, 6)).cumsum(axis=1), columns=[*"abcdef"])
        needless += BayesNet().fit(X.mask(rng.random(X.shape) < 0.4)).graph_.size() - 5
    assert needless <= 1


@pytest.mark.parametrize("missing", ["ignore", "category"])
def test_the_classifier_never_scores_the_mean_for_a_missing_number(missing):
    X = chain("numbers")
    y = pd.Series(np.arange(len(X)) % 2, name="y")
    found = BayesNetClassifier(ban("gaussian_bic"), missing=missing).fit(X, y)
    assert edges(arc for arc in found.graph_.edges if "y" not in arc) == CHAIN


def test_the_classifier_completes_only_if_asked_and_then_within_its_budget():
    X = chain("tables")
    y = X.pop("a").fillna(0).astype(int)
    assert len(BayesNetClassifier(exact_dag()).fit(X, y).solutions_) == 1
    found = BayesNetClassifier(ban().subject_to(MaxAttributes(1)), missing="ignore").fit(X, y)
    assert found.selected_features_ == ["b"]
    assert [x.label for x in found.solutions_][:2] == ["attributes within the budget", "EM round 1"]


@pytest.mark.parametrize("kind", ["tables", "numbers"])
def test_factors_are_right_where_the_complete_rows_mislead(kind):
    """b goes missing mostly where its child is high."""
    X = chain(kind, rows=6000, share=0)[["b", "c"]]
    lost = np.random.default_rng(1).random(len(X)) < np.where(X["c"] > 0.5, 0.7, 0)
    H = X.assign(b=X["b"].mask(lost))
    drawn = BayesNet(given([("b", "c")])).fit(H).sample(50_000, random_state=0)
    assert abs(H["b"].mean() - X["b"].mean()) > 0.15
    assert drawn["b"].mean() == pytest.approx(X["b"].mean(), abs=0.03)


def test_blocks_too_large_to_draw_at_once_give_the_same_guesses(monkeypatch):
    X = chain("tables")
    model = BayesNet().fit(X)
    H = X.dropna(subset="a")[:200].assign(d=0)
    exact = model.impute(H)
    monkeypatch.setattr(sampling, "_LARGEST_BLOCK", 2)
    monkeypatch.setattr("bcopt.limits.SUMMED_CELLS", 1)
    is_clear = (H["a"] == H["c"]) | H["b"].notna() | H["c"].isna()
    assert (model.impute(H) == exact)[is_clear].mean(axis=None) > 0.99


@pytest.mark.parametrize("kind", ["tables", "mixed"])
def test_the_seed_decides_and_weights_equal_repeated_rows_in_any_order(kind):
    X, weights = chain(kind, rows=300), np.random.default_rng(0).integers(4, size=300)
    weighted = BayesNet().fit(X, sample_weight=weights).solution_.objective
    repeated = X.loc[X.index.repeat(weights)].sample(frac=1, random_state=0)
    assert BayesNet().fit(repeated).solution_.objective == pytest.approx(weighted, rel=1e-9)
    assert BayesNet(random_state=1).fit(repeated).solution_.objective != pytest.approx(weighted)


def test_a_table_of_frequencies_invents_no_arc():
    counted = chain("tables", rows=30_000).value_counts(dropna=False).reset_index()
    weights = counted.pop("count")
    assert edges(BayesNet().fit(counted, sample_weight=weights).graph_.edges) == CHAIN


def test_the_rounds_share_one_deadline(monkeypatch):
    monkeypatch.setattr(
        bcopt.search.Task, "remaining", property(lambda task: 1 - len(task.solutions))
    )
    with pytest.warns(UnprovedWarning, match="time limit"):
        model = BayesNet(solver=Highs(time_limit=60)).fit(chain("tables"))
    assert [each.status for each in model.solutions_] == ["time_limit"]


def test_ctrl_c_keeps_the_last_round(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(sampling.Completion, "supported", interrupt)
    with pytest.warns(UnprovedWarning, match="Interrupted"):
        assert BayesNet().fit(chain("tables")).solution_.status == "interrupted"


def test_scores_are_refused_and_searches_see_the_completed_table():
    data = Dataset.from_table(chain("tables"))
    with pytest.raises(ValueError, match=r"'a' has missing values.*X.dropna"):
        bcopt.scores.local_scores(data)
    near = bcopt.near_optimal(exact_dag("bic"), data, within=1)
    assert {frozenset(edges(graph.edges)) for graph in near} == {frozenset(CHAIN)}
    assert "too sure" in repr(near)
    ranks = bcopt.solve_all(k_best(exact_dag("bic"), k=2), data)[-2:]
    assert [x.label for x in ranks] == ["rank 1", "rank 2"] and edges(ranks[0].arcs) == CHAIN
    regrets = bcopt.study.arc_regrets(exact_dag("bic"), data, progress=False)
    assert regrets["regret"].tolist() == [0, 0] and regrets["either_way"].min() > 50


def test_a_users_own_score_reads_completed_cells():
    def bic(data, child, parents):
        assert data.X.notna().all(axis=None) and len(data.X) == len(data.sample_weight)
        return bcopt.scores.family_score(data, child, parents, "gaussian_bic")

    assert edges(bcopt.solve(exact_dag(bic), Dataset.from_table(chain("numbers"))).arcs) == CHAIN
