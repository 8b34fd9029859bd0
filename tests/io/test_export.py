import json
import re
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pyomo.core as pyo
import pytest

import bcopt
from bcopt import BayesNetClassifier, BayesNetEnsemble, constraints, formulations

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # SWIG's types have no __module__
    import pyagrum
    import pyscipopt

NAMES = ["a b", "a_b", "<script>", 'it\'s "Ñandú" & \\']
VALUES = ["(0, 2]", "07", "Ñandú", "<script>", '="x"', "None"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=200)
    first = (y + rng.integers(2, size=200)) % 4
    second = (first + rng.integers(2, size=200) * y) % 6
    columns = [
        pd.Series(np.take(VALUES, first)).mask(rng.random(200) < 0.1),
        np.take(VALUES, second),
        1e6 + 3 * y + first + rng.normal(size=200),
        1e-4 * (second + rng.normal(size=200)),
    ]
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True))), pd.Series(np.take(VALUES, y))


def state(variable, value):
    """Find a value's state from the file alone."""
    if isinstance(value, str) or pd.isna(value):
        return variable.labels().index(value if isinstance(value, str) else "?")
    edges = [map(float, label[1:-1].split(",")) for label in variable.labels()]
    return [low < value <= high for low, high in edges].index(True)


@pytest.mark.parametrize(
    "method",
    [
        "tan",
        "kdb",
        formulations.exact_dag().subject_to(*(constraints.Require(v, "class") for v in NAMES[1:3])),
        formulations.tan().subject_to(constraints.MaxAttributes(2)),
    ],
    ids=["tan", "kdb", "class with parents", "unused attributes"],
)
@pytest.mark.parametrize("smoothing", ["hierarchical", 1])
def test_pyagrum_gives_our_posteriors(method, smoothing, table, tmp_path):
    X, y = table
    X = X.assign(constant=1.0) if method == "tan" else X
    model = BayesNetClassifier(method, density="discrete", smoothing=smoothing).fit(X, y)
    bcopt.export(model, tmp_path / "net.bifxml")
    network = pyagrum.loadBN(str(tmp_path / "net.bifxml"))
    assert network.names() == {*X, "class"}
    assert list(network.variable("class").labels()) == model.classes_.tolist()

    rows = X[:30].copy()
    rows.iloc[::3, 1], rows.iloc[::4, 2] = None, np.nan  # training had no gap in these
    engine = pyagrum.LazyPropagation(network)
    engine.setNumberOfThreads(1)
    for (_, row), ours in zip(rows.iterrows(), model.predict_proba(rows), strict=True):
        seen = [name for name in X if name == NAMES[0] or pd.notna(row[name])]
        engine.setEvidence({name: state(network.variable(name), row[name]) for name in seen})
        np.testing.assert_allclose(engine.posterior("class").tolist(), ours, atol=1e-6)


def test_states_are_readable_and_distinct(tmp_path):
    X = pd.DataFrame({7: [1.9, 3.0] * 12, "7": pd.Series([1, "1", "", "\0"] * 6)})
    model = BayesNetClassifier(density="discrete").fit(X, [0, 1] * 12)
    bcopt.export(model, tmp_path / "net.bifxml")
    network = pyagrum.loadBN(str(tmp_path / "net.bifxml"))
    assert network.variable("7").labels() == ("(-inf, 2.45]", "(2.45, inf)")
    assert set(network.variable("7#2").labels()) == {"1", "1#2", "#2", "\\x00"}


def test_xmlbif_refuses_what_it_cannot_hold(table, tmp_path):
    weighted = BayesNetClassifier(density="discrete").fit(*table)
    network = weighted._fits[0].networks[0]
    network.weights = np.ones(len(network.factors))
    X = pd.DataFrame(np.random.default_rng(0).integers(30, size=(90, 7)))
    wide = BayesNetClassifier(formulations.kdb(6), density="discrete", categorical="all").fit(
        X, np.arange(90) % 2
    )
    for model, message in [
        (BayesNetClassifier("chow_liu").fit(*table), "not a single"),
        (weighted, "weights its factors"),
        (wide, "Too many probabilities.*MaxParents"),
    ]:
        with pytest.raises(ValueError, match=message):
            bcopt.export(model, tmp_path / "net.xmlbif")
    with pytest.raises(ValueError, match=r"Plain BIF.*\.xmlbif"):
        bcopt.export(weighted, tmp_path / "net.bif")
    assert not list(tmp_path.iterdir())


def test_graphs_keep_names_arcs_and_strengths(table, tmp_path):
    model = BayesNetClassifier(density="gaussian").fit(*table)
    bcopt.export(model, tmp_path / "graph", format="graphml")
    graph = nx.read_graphml(tmp_path / "graph")
    assert dict(graph.adjacency()) == dict(model.graph_.adjacency())
    assert graph.nodes["class"] == {"role": "class"}

    bcopt.export(model.graph_, tmp_path / "graph.dot")
    text = (tmp_path / "graph.dot").read_text("utf-8")
    labels = re.findall(r'label=("(?:[^"\\]|\\.)*")', text)
    names = [json.loads(label).replace("&amp;", "&") for label in labels]
    arcs = re.findall(r'n(\d+) -> n(\d+) \[strength="(.*)"', text)
    assert [(names[int(u)], names[int(v)], float(x)) for u, v, x in arcs] == list(
        model.graph_.edges(data="strength")
    )


def test_an_ensembles_graph_has_every_members_arcs(table, tmp_path):
    model = BayesNetEnsemble(2).fit(*table)
    bcopt.export(model, tmp_path / "graph.graphml")
    nodes = [*NAMES, "class"]
    graphs = [nx.read_graphml(tmp_path / "graph.graphml"), *(m.graph_ for m in model.estimators_)]
    union, *members = (nx.to_numpy_array(graph, nodes, weight="strength") for graph in graphs)
    np.testing.assert_allclose(union, np.mean(members, axis=0))


def few_children(m):
    m.block.children = pyo.Var(m.attributes, bounds=(0, 1))
    m.block.free = pyo.Var(bounds=(-5, None))
    m.arc["<script>", "a b"].fix(1)
    yield m.block.free <= -2
    for u in m.attributes:
        yield m.block.children[u] == sum(m.arc[u, v] for v in m.attributes if v != u)


def offset(m):
    return bcopt.objectives.Dependence()(m) - 1000.5


@pytest.mark.parametrize("suffix", ["lp", "mps"])
@pytest.mark.parametrize(
    "method",
    [
        "tan",
        "bcom",
        "ban",
        "naive_bayes",
        formulations.tan().subject_to(few_children).maximize(offset),
    ],
    ids=["tan", "bcom", "ban", "naive_bayes", "own"],
)
def test_scip_reaches_the_same_optimum(method, suffix, table, tmp_path):
    clf = BayesNetClassifier(method, density="discrete").fit(*table)
    path = tmp_path / f"model.{suffix}"
    legend = json.loads(bcopt.write_model(clf.build_model(*table), path).read_bytes())
    assert path.read_bytes().isascii() and "script" not in path.read_text()
    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.readProblem(str(path))
    scip.optimize()
    assert (scip.getStatus(), scip.getObjectiveSense()) == ("optimal", "maximize")
    assert scip.getObjVal() == pytest.approx(clf.solution_.objective, abs=1e-6)

    assert legend["nodes"] == [*NAMES, "class"]
    assert {x.name for x in scip.getVars()} - {"ONE_VAR_CONSTANT"} <= set(legend["variables"])
    if method == "tan":
        chosen = [x.name.split("_") for x in scip.getVars() if scip.getVal(x) > 0.5]
        edges = {frozenset(legend["nodes"][int(v)] for v in x[1:]) for x in chosen if x[0] == "arc"}
        assert edges == set(map(frozenset, clf.solution_.arcs))


def test_each_network_of_a_mixture_can_be_exported(table, tmp_path):
    clf = BayesNetClassifier("aode", density="discrete").fit(*table)
    with pytest.raises(ValueError, match="networks_"):
        bcopt.export(clf, tmp_path / "net.bifxml")
    last = clf.networks_[-1]
    bcopt.export(last, tmp_path / "net.bifxml")
    bcopt.export(last, tmp_path / "net.graphml")
    assert pyagrum.loadBN(str(tmp_path / "net.bifxml")) == last.to_pyagrum()
    assert set(nx.read_graphml(tmp_path / "net.graphml").edges) == set(last.graph.edges)
    assert bcopt.study.hamming_distance(last, clf) > 0
    assert "one of 4" in repr(last)
