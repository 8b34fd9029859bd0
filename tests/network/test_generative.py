"""Poor answers that could be given in silence. All tables here are synthetic, but for iris."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from oracle import chain_table, fit
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss, mutual_info_score

import bcopt
from bcopt import BayesNetClassifier, Dataset, formulations, scores

IRIS = load_iris(return_X_y=True, as_frame=True)


@pytest.mark.parametrize("density", ["discrete", "gaussian", "student"])
def test_a_row_alone_gets_its_answer_in_a_batch(density):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(70, size=(600, 2)), columns=["a", "b"]).astype("category")
    y = pd.Series(rng.integers(2, size=600), name="class")
    X = X.assign(c=y + rng.normal(size=600), d=(y + rng.integers(2, size=600)).astype(str))
    arcs = [("class", "b"), ("a", "b"), ("class", "d"), ("d", "b"), ("class", "c"), ("d", "c")]
    clf = fit(formulations.given(arcs), (X, y), density=density)
    rows = X[:24].mask(rng.random((24, 4)) < 0.4)
    alone = np.vstack([clf.predict_proba(rows[i : i + 1]) for i in range(24)])
    assert alone == pytest.approx(clf.predict_proba(rows))


def test_a_many_valued_column_costs_little_as_noise_and_counts_as_signal():
    (X, y), rng = chain_table(rows=2000, names="abcde"), np.random.default_rng(0)
    noise = rng.integers(200, size=2000)
    signal = np.where(rng.random(2000) < 0.9, noise // 2 * 2 + y, noise)

    def loss(table, **options):
        clf = fit("tan", (table[:1000], y[:1000]), **options)
        return log_loss(y[1000:], clf.predict_proba(table[1000:])), clf

    noisy, clf = loss(X.assign(code=pd.Categorical(noise)))
    assert noisy < loss(X)[0] + 0.005 and not clf.graph_.out_degree("code")
    assert loss(X.assign(code=pd.Categorical(signal)))[0] < loss(X)[0] - 0.05
    for published in (
        {"density": "discrete"},
        {"formulation": formulations.tan(scores.DiscreteCMI())},
    ):
        graph = (
            clf.set_params(density="auto")
            .set_params(**published)
            .fit(X.assign(code=pd.Categorical(noise)), y)
            .graph_
        )
        assert graph.degree("code") > 3


def test_a_many_valued_parent_that_predicts_is_kept():
    (X, y), rng = chain_table(rows=1500), np.random.default_rng(0)
    town = rng.integers(100, size=1500)
    X = X.assign(town=pd.Categorical(town), region=pd.Categorical(town % 4))
    assert fit("tan", (X, y)).graph_.to_undirected().has_edge("town", "region")


@pytest.mark.parametrize("wild", [9.97e36, -1e308, 9999])
@pytest.mark.parametrize("options", [{}, {"weights": True}, {"density": "discrete"}])
def test_a_wild_cell_does_not_erase_its_column(wild, options):
    X, y = IRIS[0].iloc[:, [3]], IRIS[1]
    spoiled = X.copy()
    spoiled.iloc[70, 0] = wild
    assert fit("tan", (spoiled, y), **options).score(X, y) > 0.85


def test_the_default_is_tempered_only_where_attributes_repeat_each_other():
    X, y = chain_table(rows=3000, names="ab")
    copies = X.assign(**{f"a{i}": X.a for i in range(6)})

    def loss(table, density):
        clf = fit("naive_bayes", (table[:1500], y[:1500]), density=density)
        return log_loss(y[1500:], clf.predict_proba(table[1500:]))

    assert loss(copies, "auto") < loss(copies, "discrete") - 0.05
    assert loss(X[["a"]], "auto") == pytest.approx(loss(X[["a"]], "discrete"), abs=0.002)


@pytest.mark.parametrize("measurements", [False, True])
def test_risks_converge_to_the_frequencies(measurements):
    """Also beside measurements for which a regression is the better model."""
    rng = np.random.default_rng(0)
    stage = rng.choice(5, 30_000, p=[0.04, 0.8, 0.04, 0.08, 0.04])
    y = rng.random(30_000) < np.array([0.7, 0.03, 0.9, 0.2, 0.55])[stage]
    u, noise = rng.normal(size=(2, 30_000))
    X, arcs = pd.DataFrame({"stage": stage}), [("class", "stage")]
    if measurements:
        X, arcs = X.assign(u=u, v=u + 0.05 * (noise + y)), [*arcs, ("class", "v"), ("u", "v")]
    clf = fit(formulations.given(arcs), (X, y))
    risks = [clf.network_.query("class", {"stage": s})[True] for s in range(5)]
    assert risks == pytest.approx(pd.Series(y).groupby(stage).mean().to_numpy(), abs=0.01)
    assert clf.network_.density == ("student" if measurements else "discrete")


def test_a_weighted_network_converges_too():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"stage": rng.choice(5, 200_000, p=[0.04, 0.8, 0.04, 0.08, 0.04])})
    y = pd.Series(rng.random(200_000) < np.array([0.7, 0.03, 0.9, 0.2, 0.55])[X.stage])
    risks = fit("discriminative", (X, y)).predict_proba(pd.DataFrame({"stage": range(5)}))[:, 1]
    assert risks == pytest.approx(y.groupby(X.stage).mean().to_numpy(), abs=0.003)


def test_a_common_row_of_zeros_does_not_hide_the_others():
    rng = np.random.default_rng(0)
    y, idle = rng.integers(2, size=4000), rng.random(4000) < 0.3
    X = rng.normal(3 + y[:, None], size=(4000, 12)) * ~idle[:, None]
    clf = fit("tan", (X, y))
    assert clf.score(X[~idle], y[~idle]) > 0.9
    assert clf.predict_proba(X[idle][:1])[0] == pytest.approx([0.5, 0.5], abs=0.3)


def test_shrinkage_fades():
    X, y = chain_table(rows=60_000, names="ab")
    table = fit("naive_bayes", (X.assign(**{f"a{i}": X.a for i in range(6)}), y)).network_.table(
        "a"
    )
    assert table.to_numpy() == pytest.approx(pd.crosstab(y, X.a, normalize="index"), abs=0.002)


@pytest.mark.parametrize(("steps", "sites"), [(25, 1), (25, 8), (70, 1)])
def test_rows_that_repeat_because_columns_depend_are_no_copies(steps, sites):
    rng = np.random.default_rng(0)
    alive = np.cumprod(rng.random((30_000, steps + 1)) < 1 - 2 / steps, axis=1).astype(bool)
    X = pd.DataFrame(alive[:, :-1]).add_prefix("t")
    chain = formulations.given(list(pairwise([*X, "class"])))
    X["site"] = pd.Categorical(rng.integers(sites, size=30_000))
    network = fit(chain, (X, alive[:, -1])).network_
    assert network.query("t0", {f"t{steps - 1}": True})[True] > 0.99


@pytest.mark.parametrize("density", ["auto", "discrete", "gaussian", "student", "kde"])
@pytest.mark.parametrize("unit", [1, 0.1])
def test_small_integers_keep_their_own_bins(density, unit):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.integers(7, size=900), "b": rng.choice([0, 1, 4], 900)})
    clf = fit("tan", (X * unit, (X.a + X.b) % 2), density=density)
    assert clf.network_.bins["a"] == pytest.approx(unit * np.arange(0.5, 6))
    assert clf.network_.bins["b"] == pytest.approx([0.5 * unit, 2.5 * unit])
    assert density not in ("auto", "discrete") or clf.score(X * unit, (X.a + X.b) % 2) == 1


def test_a_stacked_table_is_smoothed_like_the_table():
    X, y = chain_table(rows=400, names="abcdefghijkl", levels=5)
    once, twice = (
        fit("kdb", (pd.concat([X[:100]] * k), np.tile(y[:100], k)), density="discrete")
        for k in (1, 2)
    )
    assert twice.predict_proba(X) == pytest.approx(once.predict_proba(X), abs=0.03)


@pytest.mark.parametrize("missing", ["category", "impute"])
def test_a_row_of_gaps_gives_the_prior_even_where_a_gap_is_a_value(missing):
    X, y = chain_table(rows=300)
    X = X.assign(a=X.a.mask(y == 1), b=X.b.mask(y == 1))
    clf = fit("naive_bayes", (X, y), missing=missing, smoothing=0)
    blank = pd.DataFrame(None, index=[0], columns=X.columns)
    assert clf.predict_proba(blank)[0, 1] == pytest.approx(y.mean())
    assert missing == "impute" or clf.predict_proba(blank.assign(c="v0"))[0, 1] > 0.99


@pytest.mark.parametrize("density", ["student", "gaussian", "kde"])
def test_evidence_reaches_the_class_through_an_unobserved_number(density):
    rng = np.random.default_rng(0)
    sex = rng.integers(2, size=1000)
    X = pd.DataFrame({"sex": np.take(["f", "m"], sex), "height": 2 * sex + rng.normal(size=1000)})
    y = pd.Series(X.height > 1, name="tall")
    clf = fit(formulations.given([("sex", "height"), ("height", "tall")]), (X, y), density=density)
    found = clf.predict_proba(pd.DataFrame({"sex": ["f", "m"], "height": np.nan}))[:, 1]
    assert found == pytest.approx(y.groupby(sex).mean().to_numpy(), abs=0.02)


def test_an_unrecognised_column_is_named():
    X, y = chain_table()
    clf = fit("naive_bayes", (X, y))
    with pytest.warns(UserWarning, match="'b' holds no value that training saw"):
        clf.predict(X.assign(b="other"))


def test_sparse_matrices_and_masked_arrays():
    X, y = (IRIS[0].to_numpy() * 10).astype(int) % 7, IRIS[1]
    mask = np.random.default_rng(0).random(X.shape) < 0.2
    for given, plain in [
        (sparse.csr_array(X), X),
        (np.ma.array(X, mask=mask), np.where(mask, np.nan, X)),
    ]:
        assert fit("tan", (given, y)).predict_proba(given) == pytest.approx(
            fit("tan", (plain, y)).predict_proba(plain)
        )


def test_a_pickle_holds_no_training_rows():
    X, y = np.random.default_rng(0).normal(size=(500, 20)), np.arange(500) % 2
    few, many = (fit("naive_bayes", (X[:n], y[:n]), density="gaussian") for n in (100, 500))
    assert len(pickle.dumps(many)) < 1.1 * len(pickle.dumps(few))
    assert pickle.loads(pickle.dumps(many)).feature_importances_ == pytest.approx(
        many.feature_importances_
    )


@pytest.mark.parametrize("levels", [2, 9, 150], ids=["by bits", "by keys", "by sorting"])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_way_of_counting_gives_the_information(levels, weighted):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(levels, size=(700, 3))).mask(rng.random((700, 3)) < 0.1)
    y, weights = rng.integers(3, size=700), rng.integers(1, 1 + 3**weighted, size=700)
    data = Dataset.from_table(X, y, sample_weight=weights, categorical="all", missing="ignore")
    rows = X.assign(y=y).loc[np.repeat(X.index, weights), [0, 2, "y"]].dropna().astype(int)
    expected = sum(len(g) * mutual_info_score(g[0], g[2]) for _, g in rows.groupby("y")) / len(rows)
    assert scores.DiscreteCMI()(data)[0, 2] == pytest.approx(expected)


def test_a_table_without_a_class():
    X = chain_table()[0]
    data = Dataset.from_table(X)
    assert (data.target, data.y, data.nodes) == (None, None, ("a", "b", "c"))
    assert scores.dependence(data)["a", "c"] == pytest.approx(mutual_info_score(X.a, X.c))
    assert scores.Significant(scores.DiscreteCMI())(data).to_numpy().shape == (3, 3)
    with pytest.raises(ValueError, match="needs a class"):
        scores.relevance(data)


def test_long_measures_show_progress_off_standard_output(capsys, monkeypatch):
    monkeypatch.setattr("bcopt.data.dataset.QUIET_SECONDS", 0)
    for verbose in (True, False):
        scores.KnnCMI()(Dataset.from_table(*IRIS, verbose=verbose))
        out, err = capsys.readouterr()
        assert not out and ("pairs of numeric columns" in err) == verbose


@pytest.mark.parametrize(
    "use",
    [
        lambda X, y: BayesNetClassifier(density="student").fit(X, y),
        lambda X, y: BayesNetClassifier().fit(IRIS[0], y).partial_fit(X, y),
        lambda X, y: bcopt.BayesNet().fit(X),
        lambda X, y: bcopt.scores.dependence(bcopt.Dataset.from_table(X), bcopt.scores.KnnCMI()),
        lambda X, y: bcopt.scores.local_scores(bcopt.Dataset.from_table(X), "bge"),
    ],
)
def test_whatever_needs_a_regression_refuses_a_huge_cell_by_name(use):
    X = IRIS[0].copy()
    X.iloc[70, 1] = 1e30
    with pytest.raises(ValueError, match=r"'sepal width \(cm\)': row 70 holds 1e\+30"):
        use(X, IRIS[1])


@pytest.mark.parametrize("density", ["auto", "gaussian", "student", "kde"])
def test_a_small_class_far_from_the_rest_is_found(density):
    rng, y = np.random.default_rng(3), np.arange(800) % 80 == 0
    X = pd.DataFrame({"amount": np.where(y, rng.normal(-9e6, 1e6, 800), rng.normal(20, 5, 800))})
    assert BayesNetClassifier(density=density).fit(X, y).score(X, y) == 1


def test_a_group_of_equal_values_leans_on_the_pooled_variance():
    rng, shop = np.random.default_rng(0), np.repeat(["a", "b", "shut"], 45)
    X = pd.DataFrame({"shop": shop, "sales": np.where(shop == "shut", 0, rng.normal(9, 2, 135))})
    network = bcopt.BayesNet(bcopt.formulations.given([("shop", "sales")])).fit(X).network_
    expected = (X["sales"].var() * 5 / (45 + 5)) ** 0.5
    assert network.regression("sales").loc["shut", "scale"] == pytest.approx(expected)


def test_a_child_that_nearly_copies_its_parent_keeps_its_own_spread():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"sent": rng.uniform(0, 1e9, 400)})
    X["arrived"] = X["sent"] + rng.normal(50, 2, 400)
    network = bcopt.BayesNet(bcopt.formulations.given([("sent", "arrived")])).fit(X).network_
    expected = (X["arrived"] - X["sent"]).std()
    assert network.regression("arrived")["scale"].item() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_no_result_depends_on_whether_weights_are_whole(seed):
    rng = np.random.default_rng(seed)
    rows, y = 300, rng.integers(2, size=300)
    X = pd.DataFrame({q: (y + rng.integers(2 + seed % 4, size=rows)) % 4 for q in "abc"})
    X = X.astype("category").assign(**{"z": rng.normal(y).round(1)} if seed % 2 else {})
    weights = [rng.integers(1, 7, rows), rng.lognormal(1, 1.5, rows).round() + 1][seed % 3 > 0]
    whole, *nudged = (
        BayesNetClassifier().fit(X, y, sample_weight=weights + nudge).predict_proba(X)
        for nudge in (0, 1e-9, -1e-9, rng.uniform(-1e-9, 1e-9, rows))
    )
    assert np.abs(np.array(nudged) - whole).max() < 1e-5


def test_a_parent_is_important_and_explanations_still_add_up():
    X = pd.DataFrame(np.random.default_rng(1).integers(3, size=(900, 3)), columns=[*"uvw"])
    model = BayesNetClassifier().fit(X, X["u"] == X["v"])
    u, v, w = model.feature_importances_
    assert min(u, v) > 0.3 > w
    logs = model.predict_log_proba(X)
    assert model.explain(X, True, False).sum(axis=1).tolist() == pytest.approx(
        logs[:, 1] - logs[:, 0]
    )
