"""Tables, queries, likelihoods and samples, against direct summation and two other libraries."""

import tracemalloc
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import chain_table, fit
from scipy import stats
from sklearn.datasets import load_iris

import bcopt
from bcopt import formulations

with warnings.catch_warnings(action="ignore"):  # of SWIG's types, and of pgmpy's own modules
    import pyagrum
    from pgmpy.inference import VariableElimination

IRIS = load_iris(return_X_y=True, as_frame=True)
SHAPES = {
    "augmented": [("class", "a"), ("class", "b"), ("class", "c"), ("a", "c"), ("b", "c")],
    "class with parents": [("a", "class"), ("b", "class"), ("a", "b"), ("class", "c")],
    "apart": [("class", "a"), ("b", "c")],
}


def counted_joint(X, y, arcs):
    """Every row's probability, from Laplace-smoothed counts."""
    rows = X.assign(**{"class": y})
    every = pd.DataFrame(product(*(sorted(set(rows[v])) for v in rows)), columns=rows.columns)
    p = np.ones(len(every))
    for child in rows:
        parents = [u for u, v in arcs if v == child]
        for i, case in every.iterrows():
            context = rows[(rows[parents] == case[parents]).all(axis=1)]
            p[i] *= ((context[child] == case[child]).sum() + 1) / (
                len(context) + rows[child].nunique()
            )
    return every.assign(p=p)


@pytest.mark.parametrize("arcs", SHAPES.values(), ids=SHAPES)
def test_queries_and_likelihoods_equal_direct_summation(arcs):
    X, y = chain_table()
    net, joint = (
        fit(formulations.given(arcs), (X, y), smoothing=1).network_,
        counted_joint(X, y, arcs),
    )
    case = {"a": "v1", "b": "v0", "c": "v2", "class": 1}
    for node, shown in product(case, product([False, True], repeat=4)):
        known = {v: case[v] for v, on in zip(case, shown, strict=True) if on and v != node}
        rows = joint[(joint[list(known)] == pd.Series(known)).all(axis=1)]
        expected = rows.groupby(node).p.sum() / rows.p.sum()
        assert net.query(node, known).to_dict() == pytest.approx(expected.to_dict())
        if node == "class":
            row = pd.DataFrame([known], columns=X.columns)
            assert net.score_samples(row) == pytest.approx([np.log(rows.p.sum())], abs=1e-9)


def test_a_table_has_a_row_for_each_combination_of_parents():
    X, y = chain_table()
    table = fit(formulations.given(SHAPES["augmented"]), (X, y), smoothing=1).network_.table("c")
    assert (table.index.names, table.shape) == (["class", "a", "b"], (18, 3))
    context = X.c[(y == 1) & (X.a == "v1") & (X.b == "v0")]
    expected = ((context == "v1").sum() + 1) / (len(context) + 3)
    assert table.loc[(1, "v1", "v0"), "v1"] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["kdb", "exact_dag"])
def test_queries_agree_with_pgmpy_and_pyagrum(method):
    X, y = chain_table(rows=400, names="abcdefghij", classes=3)
    X = X.assign(constant="k", a=X.a.mask(X.b == "v2"))
    clf = fit(method, (X, y))
    net, rng = clf.network_, np.random.default_rng(0)
    theirs, engine = net.to_pgmpy(), pyagrum.LazyPropagation(net.to_pyagrum())
    engine.setNumberOfThreads(1)
    assert theirs.check_model() and set(theirs.edges) == set(clf.graph_.edges)
    for row in range(10):
        node, *others = rng.permutation([*X, "class"])[:5].tolist()
        known = X.fillna("?").assign(**{"class": y}).iloc[row][others].to_dict()
        ours = net.query(node, known).to_numpy()
        engine.setEvidence({name: str(value) for name, value in known.items()})
        assert engine.posterior(node).tolist() == pytest.approx(ours, abs=1e-6)
        answer = VariableElimination(theirs).query([node], known, show_progress=False)
        assert answer.values == pytest.approx(ours)


def test_too_large_a_query_is_refused_before_it_allocates():
    X = pd.DataFrame(np.random.default_rng(0).integers(10, size=(200, 12))).add_prefix("x")
    arcs = [("class", "x11"), *((u, "x11") for u in X.columns[:-1])]
    y = pd.Series(np.arange(200) % 2, name="class")
    net = fit(formulations.given(arcs), (X, y), categorical="all", smoothing=1).network_
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"Too many cells.*more evidence"):
        net.query("x0", {"x11": 3})
    with pytest.raises(ValueError, match="Too many probabilities"):
        net.table("x11")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21
    assert net.query("class", X.iloc[0]).idxmax() == 0


@pytest.mark.parametrize("density", ["discrete", "student", "gaussian", "kde", "weighted"])
def test_a_query_about_the_class_is_the_prediction(density):
    X, y = IRIS
    X = X.assign(kind=np.where(X.iloc[:, 1] > 3, "wide", "narrow"))
    options = {"weights": True} if density == "weighted" else {"density": density}
    clf = fit("tan", (X, y), **options)
    rows = X[::5].mask(np.random.default_rng(0).random((30, 5)) < np.linspace(0, 1, 30)[:, None])
    for (_, row), expected in zip(rows.iterrows(), clf.predict_proba(rows), strict=True):
        for evidence in (row, row.dropna()):
            assert clf.network_.query("target", evidence).to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    "options",
    [{"density": d} for d in ("auto", "discrete", "student", "gaussian", "kde")]
    + [{"density": "discrete", "discretizer": "uniform", "missing": "impute"}],
    ids=str,
)
def test_samples_take_only_possible_values(options):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    X = pd.DataFrame({"dose": rng.choice([0.25, 0.5, 2], 600), "days": rng.poisson(30 + 9 * y)})
    X = X.assign(rooms=rng.choice([1, 2, 3, 4, 6, 9], 600), mass=rng.normal(y))
    X = X.mask(rng.random(X.shape) < 0.05)
    rows = fit("tan", (X, y), **options).network_.sample(2000, random_state=0)
    assert (set(rows.dose), set(rows.rooms)) == ({0.25, 0.5, 2}, {1, 2, 3, 4, 6, 9})
    assert rows.days.dtype.kind == "i" and rows.days.nunique() > 20
    assert rows.days.mean() == pytest.approx(X.days.mean(), abs=1.5)
    assert rows.mass.nunique() == 2000


def test_binned_tables_replace_a_density_with_a_warning(tmp_path):
    arcs = [("target", v) for v in IRIS[0]] + [("petal length (cm)", "petal width (cm)")]
    clf, binned = (fit(formulations.given(arcs), IRIS, density=d) for d in ("student", "discrete"))
    question = "petal length (cm)", {"petal width (cm)": 1.4}
    with pytest.warns(UserWarning, match="no exact answer.*petal length"):
        answer = clf.network_.query(*question)
    pd.testing.assert_series_equal(answer, binned.network_.query(*question))
    assert answer.idxmax() == "(2.45, 4.75]"
    for hand_over in (clf.network_.to_pgmpy, lambda: bcopt.export(clf, tmp_path / "a.xmlbif")):
        with pytest.warns(UserWarning, match="holds only tables"):
            hand_over()
    bcopt.export(binned, tmp_path / "b.xmlbif")
    assert (tmp_path / "a.xmlbif").read_text() == (tmp_path / "b.xmlbif").read_text()


def test_a_regression_and_its_likelihood_are_in_the_columns_units():
    X, y = IRIS[0].iloc[:, 2:].set_axis(["length", "width"], axis=1), IRIS[1]
    arcs = [("target", "width"), ("length", "width")]
    net = fit(formulations.given(arcs), (X, y), density="gaussian").network_
    p = 0
    for k, rows in X.groupby(y):
        slope, intercept = np.polyfit(rows.length, rows.width, 1)
        scale = (rows.width - intercept - slope * rows.length).std()
        assert net.regression("width").loc[k].tolist() == pytest.approx([intercept, slope, scale])
        p += stats.norm.pdf(X.width, intercept + slope * X.length, scale) / 3
    expected = np.log(p) + stats.norm.logpdf(X.length, X.length.mean(), X.length.std())
    assert net.score_samples(X[["width", "length"]]) == pytest.approx(expected)
    student = fit(formulations.given([*arcs, ("target", "length")]), (X, y), density="student")
    with pytest.warns(UserWarning, match="approximate"):
        student.network_.score_samples(X.assign(length=np.nan))


@pytest.mark.parametrize("arcs", SHAPES.values(), ids=SHAPES)
def test_samples_match_the_queries(arcs):
    X, y = chain_table(rows=200)
    X = X.assign(a=X.a.str[1].astype(int) + np.linspace(0, 0.5, 200), b=X.b.mask(X.c == "v2"))
    net = fit(
        formulations.given(arcs), (X, y), density="discrete", discretizer={"a": [0.7, 1.7]}
    ).network_
    rows = net.sample(30_000, random_state=0)
    pd.testing.assert_frame_equal(net.sample(9, 1), net.sample(9, 1))
    assert rows.a.between(X.a.min(), X.a.max()).all()
    rows = rows.assign(a=np.digitize(rows.a, net.bins["a"]), b=rows.b.fillna("~"))
    for node in ("a", "b", "class"):
        shares = rows[node][rows.c == "v1"].value_counts(normalize=True).sort_index()
        assert shares.to_numpy() == pytest.approx(net.query(node, {"c": "v1"}).to_numpy(), abs=0.02)


@pytest.mark.parametrize("density", ["student", "gaussian", "kde"])
def test_samples_match_the_regressions(density):
    X, y = IRIS[0].iloc[:, 2:].set_axis(["length", "width"], axis=1), IRIS[1]
    arcs = [("target", "width"), ("target", "length"), ("length", "width")]
    net = fit(formulations.given(arcs), (X, y), density=density).network_
    rows = net.sample(30_000, random_state=0).query("target == 1")
    slope, intercept = np.polyfit(rows.length, rows.width, 1)
    if density == "kde":
        assert rows.width.mean() == pytest.approx(X.width[y == 1].mean(), abs=0.01)
        assert slope > 0.15
        return
    spread = (rows.width - intercept - slope * rows.length).std()
    scale = spread / (stats.t.std(5) if density == "student" else 1)
    assert net.regression("width").loc[1].tolist() == pytest.approx(
        [intercept, slope, scale], abs=0.03
    )
    assert net.regression("width").loc[1, "scale"] == pytest.approx(scale, rel=0.05)


def test_own_cut_points_are_kept_exactly():
    X = pd.DataFrame({"age": [20, 40, 41, 65, 66, 80.0]})
    net = fit(
        "tan",
        (X, [0, 0, 1, 1, 0, 0]),
        density="discrete",
        smoothing=0,
        discretizer={"age": [40, 65]},
    ).network_
    assert net.bins == {"age": [40, 65]}
    assert net.table("age").loc[0].to_dict() == pytest.approx(
        {"(-inf, 40]": 0.5, "(40, 65]": 0, "(65, inf)": 0.5}
    )
    for cuts, message in [({"age": [65, 40]}, "that rise"), ({"agee": [1]}, "nearest is 'age'")]:
        with pytest.raises(ValueError, match=message):
            fit("tan", (X, [0, 1] * 3), discretizer=cuts)


def test_what_cannot_be_answered_says_why():
    net, weighted = fit("tan").network_, fit("tan", weights=True).network_
    old = bcopt.load(Path(__file__).parents[1] / "fixtures/version-1/student.json").network_
    for ask, message in [
        (lambda: net.query("a", {"b": "v11"}), "nearest is 'v1'"),
        (lambda: net.query("a", {"a": "v1"}), "both asked for and given"),
        (lambda: net.regression("a"), "no regression"),
        (lambda: weighted.query("a"), "no joint distribution.*given"),
        (weighted.sample, "no joint distribution"),
        (lambda: old.query("length"), "version 1.*Refit"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()
    assert (old.density, len(old.sample(3))) == ("student", 3)


def test_show_and_the_report_have_the_tables(tmp_path):
    from click.testing import CliRunner

    from bcopt.cli.main import main

    X, y = chain_table()
    clf = fit("naive_bayes", (X.replace("v1", "<b>"), y), smoothing=1)
    bcopt.save(clf, tmp_path / "m.json")
    text = (
        CliRunner()
        .invoke(main, ["show", f"{tmp_path}/m.json", "--report", f"{tmp_path}/m.html"])
        .stdout
    )
    page = (tmp_path / "m.html").read_text("utf-8")
    share = f"{((X.a[y == 1] == 'v1').sum() + 1) / ((y == 1).sum() + 3):.3f}"
    assert all("P(a | class)" in each and share in each for each in (text, page))
    assert "&lt;b&gt;" in page and "<b>" not in page


def test_a_sample_keeps_constants_and_empty_columns():
    X, y = chain_table()
    rows = fit("tan", (X.assign(dose=2.5, empty=np.nan), y)).network_.sample(5)
    assert (rows.dose == 2.5).all() and rows["empty"].isna().all()


def test_evidence_is_one_row_in_any_form():
    X, y = chain_table()
    clf = fit("tan", (X.assign(dose=np.arange(len(X)) % 7), y))
    rows, net = X[3:5].assign(dose=2), clf.network_
    expected = clf.predict_proba(rows)[0]
    respelled = rows[:1].assign(a=rows.a[:1].str.upper())
    for row in (rows[:1], rows.iloc[0], rows.iloc[0].to_dict(), respelled):
        np.testing.assert_allclose(net.query("class", row), expected)
    for node, evidence, message in [
        ("class", rows, "one row"),
        ("class", {"dose": [1, 2]}, "one value"),
        ("class", ["a"], "is a dict"),
        ([], None, "at least one node"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            net.query(node, evidence)


@pytest.mark.filterwarnings("ignore:Since this query")
@pytest.mark.parametrize("density", ["discrete", "gaussian", "student"])
def test_a_classifiers_network_answers_many_rows_as_it_does_each(density):
    X, y = bcopt.load_table("iris")
    X = X.assign(long=np.where(X.iloc[:, 0] > 5.8, "yes", "no"))
    clf = bcopt.BayesNetClassifier(density=density, missing="ignore").fit(X, y)
    rows = X.assign(**{y.name: y})[::10]
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.25)
    found = clf.network_.query_rows(y.name, rows)
    assert found.to_numpy() == pytest.approx(clf.predict_proba(rows[X.columns]))
    for asked in ["long"], [y.name, "long"], [X.columns[2]]:
        alone = [clf.network_.query(asked, row.drop(asked)) for _, row in rows.iterrows()]
        assert clf.network_.query_rows(asked, rows).to_numpy() == pytest.approx(np.array(alone))
