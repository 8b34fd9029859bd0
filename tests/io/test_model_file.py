import copy
import datetime as dt
import enum
import json
import pickle
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import bcopt
from bcopt import BayesNetClassifier, BayesNetEnsemble, Highs, constraints, formulations, scores

VERSIONS = sorted((Path(__file__).parents[1] / "fixtures").glob("version-*"))


@pytest.fixture(scope="module")
def table():
    X, y = bcopt.load_table("iris")
    X = X.iloc[:, 1:].set_axis(["a b", "a_b", 'say "ñ"'], axis=1)
    X["size"] = np.where(X["a_b"] > 4.5, "(0, 2]", "07")
    return X.mask(np.random.default_rng(0).random(X.shape) < 0.05), y


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def reloaded(model, path):
    bcopt.save(model, path)
    return bcopt.load(path)


def assert_same(loaded, model, X):
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(loaded.classes_, model.classes_, strict=True)
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.selected_features_ == model.selected_features_
    for ours, theirs in zip(loaded.solutions_, model.solutions_, strict=True):
        assert (repr(ours), ours.log, ours.arcs) == (repr(theirs), theirs.log, theirs.arcs)
        for name in ("progress", "rounds", "components", "coefficients"):
            pd.testing.assert_frame_equal(getattr(ours, name), getattr(theirs, name))
    if isinstance(model, BayesNetClassifier):
        assert list(loaded.graph_.adjacency()) == list(model.graph_.adjacency())
        assert loaded.graph_.graph == model.graph_.graph
        assert repr(loaded.solution_) == repr(model.solution_)


@pytest.mark.parametrize(
    "model",
    [
        *(BayesNetClassifier(density=x) for x in ("discrete", "gaussian", "kde", "flexible")),
        *(BayesNetClassifier(x) for x in ("k_best", "chow_liu", "itcan", "exact_dag", "bcom")),
        BayesNetClassifier("kdb", density="kde", missing="ignore", smoothing=1),
        BayesNetClassifier("naive_bayes", missing="impute"),
        BayesNetEnsemble(2),
    ],
    ids=repr,
)
def test_a_loaded_model_is_the_saved_one(model, table, path):
    model = clone(model).fit(*table)
    loaded = reloaded(model, path)
    assert_same(loaded, model, table[0])
    assert loaded.get_params() == model.get_params()
    first = path.read_bytes()
    bcopt.save(pickle.loads(pickle.dumps(loaded)), path)
    assert path.read_bytes() == first
    assert not re.search(rb'"_\w*":|[:,\[]-?(NaN|Infinity)', first)


def test_a_weighted_network_with_two_factors_for_one_child(table, path):
    model = BayesNetClassifier(density="discrete").fit(*table)
    network = model._fits[0].networks[0]
    network.factors += [factor.without(factor.parents) for factor in network.factors]
    model._fits[0].update_rule = None
    network.weights = np.linspace(-0.2, 1, len(network.factors))
    network.prior = network.prior + np.array([1, 2, 3])
    assert_same(reloaded(model, path), model, table[0])


def floats_in(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from floats_in(item)
    elif isinstance(value, float):
        yield value


@pytest.mark.parametrize(
    "model",
    [
        *(BayesNetClassifier(density=x) for x in ("auto", "student", "gaussian")),
        BayesNetClassifier("discriminative"),
        BayesNetEnsemble(2),
    ],
    ids=repr,
)
def test_a_file_holds_no_value_of_a_training_row_but_the_ranges(model, path):
    """Synthetic, with classes of one and two rows, copies, a rare category and missing values."""
    rng, y = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [45, 45, 2, 1])
    X = pd.DataFrame(rng.normal(y[:, None] % 2, size=(93, 3)) @ np.triu(np.ones((3, 3))))
    X = X.mask(rng.random(X.shape) < 0.03).add_prefix("x")
    table = X.assign(ward=np.where(np.arange(93) == 5, "rare", rng.choice(["a", "b"], 93)))
    bcopt.save(clone(model).fit(table, y, np.where(y == 3, 4, 1)), path)
    stored = json.loads(path.read_bytes())["model"]
    columns = stored.get("members", [stored])[0]["fit"]["columns"]
    numbers = np.array(list(floats_in(stored)))
    for (_, x), column in zip(X.items(), columns, strict=False):
        z = (x[(x > x.min()) & (x < x.max())] - column["centre"]) / column["scale"]
        # A regression's mean is shrunk by a tenth of a row.
        secrets = [*z, *(z[z.index == 92] * 4 / 4.1), z[z.index.isin([90, 91])].mean()]
        assert np.nanmin(np.abs(numbers[:, None] - secrets)) > 1e-9


@pytest.mark.parametrize("density", ["student", "gaussian"])
def test_no_regression_depends_on_the_values_of_a_very_small_class(density):
    rng, y = np.random.default_rng(0), np.repeat([0, 1, 2], [30, 30, 2])
    X = pd.DataFrame({"x": rng.normal(y)})
    first, second = (
        BayesNetClassifier(density=density).fit(rows, y).network_.regression("x")
        for rows in (X, X.assign(x=X.x - 1.5 * (y == 2)))
    )
    pd.testing.assert_frame_equal(first, second)


def test_a_class_that_arrives_row_by_row_gets_its_own_mean_at_the_third():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    clf = BayesNetClassifier(density="gaussian").partial_fit(rng.normal(size=(60, 1)), y, [0, 1, 2])
    means = [
        clf.partial_fit([[x]], [2]).network_.regression("x0").loc[2, "intercept"]
        for x in (8.0, 8.0, 9.0, 11.0)
    ]
    assert max(map(abs, means[:3])) < 0.5 and means[3] == pytest.approx(9)


LABELS = [
    ["07", "7", "None", "\ud800\0"],
    [7, 2**70],
    [True, False],
    [(1, "a"), (None, (2.5,))],
    [0.5, np.inf, "inf"],
    [pd.Interval(0, 2), pd.Interval(2.5, np.inf, "left")],
    [pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timestamp("2020-06-01", tz="CET")],
    [dt.date(2020, 1, 2), dt.time(3, 4), dt.datetime(2020, 1, 2, 3), dt.timedelta(1, 2, 3)],
    [pd.Period("2020Q1"), pd.Timedelta(1)],
    [Decimal("1.10"), b"\xff"],
]


@pytest.mark.parametrize("labels", LABELS, ids=ascii)
def test_labels_and_column_names_keep_their_types(labels, path):
    cells = pd.Series(labels * 4, dtype=object)
    X = pd.concat([cells, cells], axis=1)
    X.columns = pd.Index(labels[:2], dtype=object, tupleize_cols=False)
    model = BayesNetClassifier(categorical="all").fit(X, np.arange(len(X)) % len(labels))
    loaded = reloaded(model, path)
    assert_same(loaded, model, X)
    assert list(map(type, loaded.graph_)) == list(map(type, model.graph_))
    levels = loaded._fits[0].columns[0].levels
    assert {(x, type(x)) for x in levels} == {(x, type(x)) for x in labels}


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32", "bool", "U3", "M8[ns]"])
def test_classes_keep_their_dtype_and_an_array_needs_no_names(dtype, path):
    X, y = np.arange(8.0).reshape(-1, 1), (np.arange(8) // 4).astype(dtype)
    model = BayesNetClassifier().fit(X, y)
    assert_same(reloaded(model, path), model, X)


def test_built_in_parts_come_back_usable(table, path):
    method = formulations.kdb(1, scores.ChiSquare("g")).subject_to(
        constraints.Budget(pd.Series({"a b": 2.0, "size": 3.0}), 4),
        constraints.Tiers([{"a_b"}, ("size",)]),
    )
    solver = Highs(time_limit=np.inf, options={"presolve": "off"})
    model = BayesNetClassifier(method, solver=solver, categorical=pd.Index(["size"])).fit(*table)
    loaded = reloaded(model, path)
    assert loaded.solver.get_params() == solver.get_params()
    assert clone(loaded).fit(*table).solution_.arcs == model.solution_.arcs


def test_a_users_function_comes_back_as_its_name(table, path):
    def no_link(m):
        yield m.arc["a b", "a_b"] == 0

    model = BayesNetClassifier(formulations.tan().subject_to(no_link)).fit(*table)
    loaded = reloaded(reloaded(model, path), path)
    assert_same(loaded, model, table[0])
    assert "<unsaved no_link>" in repr(loaded.formulation)
    with pytest.raises(ValueError, match="no_link is your own code"):
        clone(loaded).fit(*table)


def test_what_cannot_be_saved_leaves_the_old_file(table, path, monkeypatch):
    path.write_text("old")
    colour = enum.Enum("Colour", ["RED", "BLUE"])
    odd = BayesNetClassifier().fit(pd.DataFrame({"c": [*colour] * 2}), [0, 1] * 2)
    with pytest.raises(TypeError, match="of type Colour"):
        bcopt.save(odd, path)
    with pytest.raises(NotFittedError):
        bcopt.save(BayesNetClassifier(), path)
    with pytest.raises(TypeError, match="not Pipeline"):
        bcopt.save(make_pipeline(odd), path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        bcopt.save(BayesNetClassifier().fit(*table), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_files_of_every_version_still_load(folder):
    expected = json.loads((folder / "expected.json").read_bytes())
    X = pd.DataFrame(expected["rows"], columns=expected["columns"])
    for name, probabilities in expected["probabilities"].items():
        model = bcopt.load(folder / f"{name}.json")
        np.testing.assert_allclose(model.predict_proba(X), probabilities, rtol=1e-9)


def test_stored_networks_without_a_class_answer_as_they_did():
    folder = VERSIONS[2]
    expected = json.loads((folder / "expected.json").read_bytes())
    X = pd.DataFrame(expected["rows"], columns=expected["columns"]).assign(kind="=a")
    found = bcopt.load(folder / "network.json").score_samples(X)
    np.testing.assert_allclose(found, expected["log_likelihoods"], rtol=1e-9)
    wards = bcopt.load(folder / "fitted-network.json").query("ward", {"kind": "=a"})
    assert wards.to_dict() == pytest.approx(expected["wards"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-99], "bad JSON"),
        (lambda text: "[" * 10**5, "bad JSON"),
        (lambda text: "[]", "not a bcopt model"),
        (lambda text: text.replace('"version":1', '"version":99'), "newer.*Upgrade"),
        (lambda text: text.replace('"version":1', '"version":"1"'), "version cannot be"),
        (lambda text: text.replace('"07"', '"08"'), "checksum"),
        (lambda text: text.replace("null", "NaN"), "holds NaN"),
        (lambda text: unsigned(text).replace('"MaxParents"', '"os.system"'), "not part of bcopt"),
        (
            lambda text: unsigned(text).replace('"gap_code":-1', '"gap_code":"x"'),
            r"columns.2.*gap_code",
        ),
        (lambda text: unsigned(text).replace('"by_class":true', '"by_class":false'), "not fit"),
    ],
)
def test_a_damaged_or_newer_file_is_named(change, message, path):
    path.write_bytes(change((VERSIONS[0] / "discrete.json").read_text("utf-8")).encode())
    with pytest.raises(ValueError, match=rf"model\.json.*{message}"):
        bcopt.load(path)


def unsigned(text):
    return re.sub(r'"sha256":"\w+"', '"sha256":null', text)


def places(value):
    """Every container with each of its keys, but only the first few items of a list."""
    keys = value if isinstance(value, dict) else range(min(len(value), 3))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("name", ["discrete", "gaussian", "kde", "ensemble"])
def test_any_edit_is_refused_or_leaves_a_model_that_predicts(name, path):
    original = json.loads((VERSIONS[0] / f"{name}.json").read_bytes()) | {"sha256": None}
    rng, refused = np.random.default_rng(0), 0
    junk = [None, "x", -1, 0, 99, 1.5, True, [], {}, [[1]], {"type": "float", "value": "nan"}]
    rows = [[0.5, 0.1, "07"], [9, None, "(0, 2]"], [None, 2.5, None]]
    for _ in range(80):
        document = copy.deepcopy(original)
        every = list(places(document["model"]))
        owner, key = every[rng.integers(len(every))]
        owner[key] = junk[rng.integers(len(junk))]
        if rng.random() < 0.2:
            del owner[key]
        path.write_text(json.dumps(document))
        try:
            model = bcopt.load(path)
        except ValueError as error:
            refused += "is damaged" in str(error)
        else:
            X = pd.DataFrame(rows, columns=model.feature_names_in_)
            np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert refused > 40
