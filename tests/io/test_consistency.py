"""Each rule of the model file, broken alone. The table is synthetic."""

import json
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest

import bcopt
from bcopt import BayesNetClassifier, formulations

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_1 = FIXTURES / "version-1"
NAN, INF = ({"type": "float", "value": text} for text in ("nan", "inf"))
NET = "networks.0"
TABLE, DENSITY = f"{NET}.factors.0", f"{NET}.factors.2"  # of the first and third columns
COMPONENT = f"{DENSITY}.groups.0.components.0"


@cache
def saved(name):
    """The text of a file: one of version 1, or one of a model with the density `name`."""
    if name == "old":
        return (VERSION_1 / "discrete.json").read_text("utf-8")
    rng, y = np.random.default_rng(0), pd.Series(np.arange(40) % 2, name="y")
    X = pd.DataFrame({"a": rng.choice(["p", "q"], 40), "b": y + rng.normal(size=40)})
    X = X.assign(c=X.b + rng.normal(size=40), only="one")
    arcs = [("y", "a"), ("y", "b"), ("y", "c"), ("a", "c"), ("b", "c")]
    model = BayesNetClassifier(
        formulations.given(arcs), density=name, discretizer={"b": [0, 1], "c": [0]}
    )
    with TemporaryDirectory() as folder:
        bcopt.save(model.fit(X, y), f"{folder}/model.json")
        return Path(folder, "model.json").read_text("utf-8")


def array(values, dtype="float64"):
    return {
        "type": "array",
        "dtype": dtype,
        "shape": np.shape(values),
        "value": np.ravel(values).tolist(),
    }


def whole(values):
    return array(values, "int64")


def as_floats(stored):
    return stored | {"dtype": "float64"}


def flattened(stored):
    return stored | {"shape": [len(stored["value"])]}


def columned(stored):
    return stored | {"shape": [len(stored["value"]), 1]}


FACTOR, SOLUTION, RULE = "the factor of column", "solution .* is inconsistent", "rule for updating"
VARIABLE = {"kind": "variable", "component": "c", "name": "x", "indices": [0, 1], "values": [1.0]}
EDITS = [
    ("discrete", "columns.1.name", "a", "share a name"),
    ("discrete", "classes.value.1", 0, "classes must differ"),
    ("discrete", "classes", columned, "classes must differ"),
    ("discrete", "feature_importances", array([1.0]), "importances"),
    ("discrete", "feature_importances", array(["a"] * 4, "<U1"), "importances"),
    ("discrete", "feature_importances.value.0", NAN, "importances"),
    ("discrete", "selected_features.0", "z", "is no column"),
    ("discrete", "chosen_solution", 1, "chosen solution"),
    ("discrete", "chosen_solution", -1, "chosen solution"),
    ("discrete", "networks", [], "no network"),
    ("discrete", "density", "other", "density is unknown"),
    ("discrete", "pooling", "other", "pooling is unknown"),
    ("discrete", "columns.0.levels.1", "p", "column 'a'"),
    ("discrete", "columns.0.gap_code", 3, "column 'a'"),
    ("discrete", "columns.0.gap_code", -2, "column 'a'"),
    ("discrete", "columns.1.centre", INF, "column 'b'"),
    ("discrete", "columns.1.scale", -1, "column 'b'"),
    ("discrete", "columns.1.cuts.value.1", INF, "column 'b'"),
    ("discrete", "columns.1.cuts.value.1", -9, "column 'b'"),
    ("discrete", "columns.1.own_cuts", [0], "column 'b'"),
    ("discrete", "columns.1.levels", [2, 1], "column 'b'"),
    ("discrete", "columns.1.levels", [1, INF], "column 'b'"),
    ("discrete", f"{TABLE}.squares", array([1.0]), FACTOR),
    ("discrete", "solutions.0.nodes", lambda nodes: nodes[::-1], SOLUTION),
    ("discrete", "solutions.0.rounds", [[1]], SOLUTION),
    ("discrete", "solutions.0.components", {"x": [1]}, SOLUTION),
    ("discrete", "solutions.0.arcs.0.0", "z", SOLUTION),
    ("discrete", "solutions.0.coefficients", [whole([25]), array([1.0])], SOLUTION),
    (
        "discrete",
        "solutions.0.coefficients",
        [whole([1]), array([1.0]) | {"value": [NAN]}],
        SOLUTION,
    ),
    ("discrete", f"{NET}.class_weights.value.0", -1, "class weights"),
    ("discrete", f"{NET}.class_weights.value.0", 0, "no weight in any"),
    ("discrete", f"{NET}.arcs", whole([[0, 5]]), "no acyclic graph"),
    ("discrete", f"{NET}.arcs", whole([[0, 1], [1, 0]]), "no acyclic graph"),
    ("discrete", f"{NET}.log_prior", array([0.0]), "a prior or weight"),
    ("discrete", f"{NET}.factor_weights", array([1.0]), "factor weights"),
    ("discrete", f"{NET}.factor_weights", array([1e308] * 3), "no probabilities"),
    ("discrete", f"{NET}.tallies.class_totals.value.0", -1, "class totals"),
    ("discrete", f"{NET}.tallies", None, "counts to update"),
    ("discrete", f"{NET}.tallies.reserves.0.smoothing", 0, FACTOR),
    ("discrete", "updating.weight_scale", 0.5, RULE),
    ("discrete", "updating.class_weights.value.0", -1, RULE),
    ("discrete", "updating.smoothing", "other", RULE),
    ("discrete", "updating.smoothing", -1, RULE),
    ("discrete", "updating.missing", "other", RULE),
    ("discrete", "updating.copies.value.0", 0, RULE),
    ("discrete", f"{TABLE}.child", -5, FACTOR),
    ("discrete", f"{TABLE}.child", 4, FACTOR),
    ("discrete", f"{DENSITY}.parents", lambda parents: [u or 2 for u in parents], FACTOR),
    ("discrete", f"{DENSITY}.parents", lambda parents: [u or 4 for u in parents], FACTOR),
    ("discrete", f"{TABLE}.sizes", [3], FACTOR),
    ("discrete", f"{TABLE}.cells", as_floats, FACTOR),
    ("discrete", f"{TABLE}.cells.value.0", 2, FACTOR),
    ("discrete", f"{TABLE}.cells.value.0", -1, FACTOR),
    ("discrete", f"{DENSITY}.cells.value.0", -2, FACTOR),
    ("discrete", f"{TABLE}.cell_classes.value.0", 2, FACTOR),
    ("discrete", f"{TABLE}.counts.value.0", -1, FACTOR),
    ("discrete", f"{TABLE}.smoothing", 0, FACTOR),
    ("discrete", f"{TABLE}.class_strength", -1, FACTOR),
    ("discrete", f"{TABLE}.blur", 0.6, FACTOR),
    ("discrete", f"{TABLE}.dilution", 1.1, FACTOR),
    ("student", f"{NET}.stand_ins.0.smoothing", 0, FACTOR),
    ("student", f"{DENSITY}.parents", [0], FACTOR),
    ("student", f"{DENSITY}.child", 4, FACTOR),
    ("student", f"{DENSITY}.means", flattened, FACTOR),
    ("student", f"{DENSITY}.covariances", array([np.eye(2)] * 3), FACTOR),
    ("student", f"{DENSITY}.covariances.value.0", -1, FACTOR),
    ("student", f"{DENSITY}.condensed", None, "counts to update"),
    ("student", f"{DENSITY}.condensed.points.value.0", INF, FACTOR),
    ("student", f"{DENSITY}.condensed.classes.value.0", 2, FACTOR),
    ("student", f"{DENSITY}.condensed.weights.value.0", 0, FACTOR),
    ("gaussian", f"{DENSITY}.condensed.codes.value.0", 2, FACTOR),
    ("gaussian", f"{DENSITY}.groups", lambda groups: groups[1:], FACTOR),
    ("gaussian", f"{DENSITY}.groups.1.codes", [0, 0], FACTOR),
    ("gaussian", f"{DENSITY}.groups.1.codes", [2], FACTOR),
    ("gaussian", f"{DENSITY}.groups.1.components", [None], FACTOR),
    ("gaussian", f"{COMPONENT}.mean", array([0.0]), FACTOR),
    ("gaussian", f"{COMPONENT}.covariance.value.1", NAN, FACTOR),
    ("gaussian", f"{COMPONENT}.covariance.value.0", -1, FACTOR),
    ("kde", f"{COMPONENT}.counts.value.0", 0, FACTOR),
    ("kde", f"{COMPONENT}.spread.value.0", 0, FACTOR),
    ("kde", f"{COMPONENT}.centres", flattened, FACTOR),
    ("kde", f"{COMPONENT}.variances.value.0", -1e-9, FACTOR),
    (
        "kde",
        COMPONENT,
        lambda kernel: (
            kernel
            | {
                "counts": array([]),
                **dict.fromkeys(["centres", "variances"], array(np.empty((0, 2)))),
            }
        ),
        FACTOR,
    ),
    ("old", "arcs.0.parent", "z", "is no column"),
    ("old", "arcs.0.child", "z", "is no column"),
    ("discrete", "solutions.0.values", [VARIABLE], SOLUTION),
    ("old", f"{NET}.network.factors.0.cells", flattened, FACTOR),
    ("old", f"{NET}.network.factors.0.counts", columned, FACTOR),
    ("old", "pooling", "sum", "unknown key 'pooling'"),
]


@pytest.mark.parametrize(("name", "place", "change", "message"), EDITS, ids=[x[1] for x in EDITS])
def test_a_broken_rule_is_named(name, place, change, message, tmp_path):
    document = json.loads(saved(name)) | {"sha256": None}
    *steps, key = (int(step) if step.isdigit() else step for step in place.split("."))
    owner = reduce(getitem, steps, document["model"]["fit"])
    owner[key] = change(owner[key]) if callable(change) else change
    (tmp_path / "model.json").write_text(json.dumps(document))
    # A value of the wrong type or range is named by its key.
    named = [step for step in place.split(".") if not step.isdigit() and step != "value"][-1]
    with pytest.raises(ValueError, match=f"is damaged: (.*{message}|in fit.*{named})"):
        bcopt.load(tmp_path / "model.json")


@pytest.mark.parametrize("name", ["auto", "discrete", "ensemble", "gaussian", "kde", "student"])
@pytest.mark.parametrize("folder", ["version-1", "version-2", "version-3"])
def test_an_old_file_is_saved_in_the_newest_format_and_predicts_the_same(folder, name, tmp_path):
    expected = json.loads((FIXTURES / folder / "expected.json").read_bytes())
    bcopt.save(bcopt.load(FIXTURES / folder / f"{name}.json"), tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_bytes())["version"] == 4
    rows = pd.DataFrame(expected["rows"], columns=expected["columns"])
    found = bcopt.load(tmp_path / "model.json").predict_proba(rows)
    np.testing.assert_allclose(found, expected["probabilities"][name], rtol=1e-9)


def test_levels_and_a_solutions_words_are_free(tmp_path):
    document = json.loads(saved("discrete")) | {"sha256": None}
    fit = document["model"]["fit"]
    fit["columns"][0]["levels"].reverse()
    fit["solutions"][0] |= {"label": "any", "statistics": {"a": 1}, "timings": {"b": 0.5}}
    (tmp_path / "model.json").write_text(json.dumps(document))
    model = bcopt.load(tmp_path / "model.json")
    assert (model.solution_.label, list(model.network_.table("a"))) == ("any", ["q", "p"])


def test_the_class_may_have_a_table(tmp_path):
    X, y = pd.DataFrame({"a": ["p", "q"] * 5}), pd.Series([0, 1] * 5, name="y")
    bcopt.save(BayesNetClassifier(formulations.given([("a", "y")])).fit(X, y), tmp_path / "m.json")
    assert bcopt.load(tmp_path / "m.json").score(X, y) == 1
