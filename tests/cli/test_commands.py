import io
import logging
import os
import re
import shlex
import subprocess
import sys
import time
from itertools import combinations, product
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.model_selection import StratifiedKFold, cross_val_score

import bcopt
from bcopt import BayesNetClassifier, formulations, scores
from bcopt.cli import console, methods
from bcopt.cli import main as options
from bcopt.cli.main import main
from bcopt.io import export
from bcopt.milp import acyclicity

ROOT = Path(__file__).parents[2]
OWN = """
from bcopt import Formulation
from bcopt.formulations import tan

def apart(m):
    yield m.arc[m.attributes[0], m.attributes[2]] + m.arc[m.attributes[2], m.attributes[0]] == 0

def mine(root=None) -> Formulation:
    return tan(root=root).subject_to(apart)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(ROOT), *sys.path])


@pytest.fixture(scope="module")
def iris():
    return bcopt.load_table("iris")


def run(line, code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def predictions(line):
    text = run(f"predict {line}").stdout
    return pd.read_csv(io.StringIO(text), converters={0: str})


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("", BayesNetClassifier()),
        (
            "-f bcom --dependence g --acyclicity order --smoothing 0.5 --time-limit 9",
            BayesNetClassifier(formulations.bcom(scores.ChiSquare("g")), smoothing=0.5),
        ),
        (
            "-f 'forest(arcs=2, dependence=knn)' --density kde --missing ignore --seed 3",
            BayesNetClassifier(
                formulations.forest(2, scores.KnnCMI()), density="kde", random_state=3
            ),
        ),
        (
            "-f 'k_best(kdb(1), k=2)' --discretizer uniform --bins 3",
            BayesNetClassifier(
                formulations.k_best(formulations.kdb(1), 2), discretizer="uniform", bins=3
            ),
        ),
        ("--ensemble --set n_estimators=2", bcopt.BayesNetEnsemble(2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fit_show_and_predict_agree_with_python(flags, model, iris):
    X, y = iris
    printed = run(f"fit iris -o model.json {flags}").stdout
    shown = run("show model.json").stdout
    assert "optimal" in printed and shown.startswith(printed)
    assert ("P(class" in shown) == isinstance(model, BayesNetClassifier)
    table = predictions("model.json iris")
    assert list(table) == ["class", "P(setosa)", "P(versicolor)", "P(virginica)"]
    np.testing.assert_allclose(table.iloc[:, 1:], model.fit(X, y).predict_proba(X))
    assert table["class"].tolist() == model.predict(X).tolist()
    for member in getattr(model, "estimators_", [model]):
        assert all(f"{u} -> {v}" in printed for u, v in member.graph_.edges)


def test_the_log_the_scores_and_the_files(iris):
    result = run("fit iris --log --cv 3 --seed 1 -o m.json --write-model m.lp --time-limit 9")
    model = bcopt.load("m.json")
    assert model.solver.time_limit == 9 and not model.verbose
    assert result.stdout.count(model.solution_.log.splitlines()[-1]) == 1
    assert model.solution_.log in run("show m.json --log").stdout
    folds = StratifiedKFold(3, shuffle=True, random_state=1)
    assert f"accuracy   {cross_val_score(model, *iris, cv=folds).mean():.4f}" in result.stdout
    assert "Fitting tan to iris" in result.stderr and Path("m.lp.legend.json").exists()
    assert run("-q export m.json m.graphml").output == ""
    assert set(nx.read_graphml("m.graphml").edges) == set(model.graph_.edges)


def test_reports():
    run("fit iris --cv 2 -o m.json --report fit.html")
    run("show m.json --report show.html")
    assert Path("fit.html").stat().st_size > Path("show.html").stat().st_size > 0


@pytest.mark.parametrize("method", ["own.py", "own.py:mine", "own.py:mine(root=None)", "own.py()"])
def test_a_users_file(method, iris):
    Path("own.py").write_text(OWN)
    run(f"fit iris -f '{method}' -o m.json")
    Path("own.py").unlink()
    graph = bcopt.load("m.json").graph_.to_undirected()
    assert not graph.has_edge(*iris[0].columns[[0, 2]]) and graph.number_of_edges() == 7


def test_a_copy_of_a_catalogue_file_works_as_it_is():
    Path("copy.py").write_bytes((ROOT / "formulations" / "forest.py").read_bytes())
    arcs = [run(f"fit iris -f {x}(1)").stdout.split("\n\n")[1] for x in ("copy.py", "forest")]
    assert arcs[0] == arcs[1]


def assert_same_predictions(original, variants):
    run(f"fit '{original}' -o original.json")
    expected = run(f"predict original.json '{original}'").stdout
    for path in variants:
        run(f"fit '{path}' -o variant.json")
        assert run(f"predict variant.json '{original}'").stdout == expected, path
        lines = run(f"predict original.json '{path}'").stdout.splitlines()
        if path.suffix == ".csv":  # an empty row has a line of its own
            rows = path.read_bytes().strip().splitlines()[-len(lines) :]
            lines = [line for line, row in zip(lines, rows, strict=True) if row.strip(b",")]
        assert lines == expected.splitlines(), path


def test_every_clinic_file_gives_the_same_predictions(shared):
    variants = sorted((shared / "files").glob("clinic-*"))
    assert variants
    assert_same_predictions(shared / "files" / "clinic.csv", variants)


def test_ordinary_ways_of_saving_give_the_same_predictions(iris):
    X, y = iris
    table = X.iloc[::2, 2:].set_axis(["ángulo", "ratio (%)"], axis=1)
    table["región"] = np.where(X.iloc[::2, 0] > 5.8, "Ñuble", "Biobío")
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.05).assign(tipo=y)
    table.to_csv("plain.csv", index=False)
    table.to_csv("v1.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    table.to_csv("v2.csv", index=False, encoding="cp1252", sep=";", decimal=",")
    table.to_csv("v3.txt", index=False, encoding="utf-16", sep="\t")
    spaced = table.to_csv(index=False, na_rep="?").replace(",", " , ")
    Path("v4.csv").write_bytes(f"Clinic,,,\n\n{spaced}\n".encode())
    table.to_excel("v5.xlsx", index=False)
    table.to_parquet("v6.parquet")
    assert_same_predictions("plain.csv", sorted(Path().glob("v?.*")))


@pytest.mark.parametrize("named", [True, False])
def test_columns_and_labels_of_a_model_from_python_are_matched(named):
    X = pd.DataFrame({7: ["07", "NA"] * 6, "ok": [True, False, False] * 4, "kg": range(12)})
    X = X if named else X.to_numpy()
    model = BayesNetClassifier(density="gaussian").fit(X, [-1, 1] * 6)
    bcopt.save(model, "m.json")
    header = "kg,note,ok,7" if named else "x2,note,x1,x0"
    Path("new.csv").write_text(f"{header}\n0,1,TRUE,07\n1,late,false,NA\n?,,?,new\n")
    table = predictions("m.json new.csv")
    np.testing.assert_allclose(table.iloc[:, 1:], [*model.predict_proba(X[:2]), [0.5, 0.5]])
    assert table["class"].tolist()[:2] == ["-1", "1"]
    assert re.fullmatch(
        "Warning: .*'new', in 1 of 3 rows.*\n", run("predict m.json new.csv").stderr
    )


def test_a_label_is_never_a_formula():
    safe = {"=1+1": "'=1+1", "@a": "'@a", "-2+3": "'-2+3", "+a": "'+a"}
    safe |= {label: label for label in ["-1.5", "-", "07", 'a, "b"', "<script>"]}
    table = pd.DataFrame({"x": [f"v{i}" for i in range(len(safe))] * 2, "=y": [*safe] * 2})
    table.to_csv("t.csv", index=False)
    run("fit t.csv -o m.json")
    assert predictions("m.json t.csv")["'=y"].tolist() == [*safe.values()] * 2


def test_a_carriage_return_in_a_label_starts_no_row():
    labels = ["a\r=1", "b"] * 2
    bcopt.save(BayesNetClassifier().fit(pd.DataFrame({"x": list("uvuv")}), labels), "m.json")
    Path("t.csv").write_text("x\nu\nv\n")
    assert predictions("m.json t.csv")["class"].tolist() == labels[:2]


def test_compare_agrees_with_python_and_resumes(iris):
    Path("own.py").write_text(OWN)
    Path("tables").mkdir()
    X, y = iris
    mixed = X.assign(kind=["a", "b", None] * 50, gappy=[1.5, np.nan, 2.5] * 50, y=y)
    mixed.to_csv("tables/mixed.csv", index=False)
    line = "compare iris tables -f tan -f own.py -f logistic -f 'forest(4)' --protocol 2"
    first = run(f"{line} --density gaussian --checkpoint c.db -o first.csv")
    assert "Average rank over 2 tables" in first.stdout
    assert "Warning: 2 of 2 fits of forest(4) to iris failed" in first.stderr
    results = pd.read_csv("first.csv")
    assert results["error"].count() == 2 and len(results) == 16
    folds = StratifiedKFold(2, shuffle=True, random_state=0)
    expected = cross_val_score(BayesNetClassifier(density="gaussian"), X, y, cv=folds)
    ours = results.query("table == 'iris' and estimator == 'tan'")["accuracy"]
    np.testing.assert_allclose(ours, expected)
    run(f"{line} --density gaussian --checkpoint c.db -o second.csv")
    pd.testing.assert_series_equal(pd.read_csv("second.csv")["fit_seconds"], results["fit_seconds"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv", "neither a file nor a bundled table"),
        ("fit iris --target klass", "nearest is 'class'"),
        ("fit iris -f tann", "nearest is 'tan'"),
        ("fit iris -f forest", "'forest(arcs=…"),
        ("fit iris -f 'forest(arcs=9)'", "No acyclic structure"),
        ("fit iris -f ban --dependence knn", "'dependence' does not apply to ban"),
        ("fit iris -f bad.py", "In bad.py, line 2: NameError"),
        ("fit iris -f empty.py", "must define `formulation`"),
        ("fit iris -f empty.py:x", "must give a Formulation, not int"),
        ("fit iris --density normal", "'normal' is not one of"),
        ("fit iris --ensemble -f tan", "not both"),
        ("fit iris -o absent/m.json", "no folder absent"),
        ("fit t.csv -o t.csv", "would be overwritten"),
        ("predict t.csv iris", "no bcopt model"),
        ("predict m.json t.csv", "no column 'length'"),
        ("export m.json m.xmlbif", "no table for"),
        ("compare iris --protocol 1", "number of folds"),
        ("compare iris -f 'forest(9)' --protocol 2", "Every fit failed"),
    ],
)
def test_an_error_is_one_line(line, message):
    Path("bad.py").write_text("\nundefined\n")
    Path("empty.py").write_text("x = 1\n")
    Path("t.csv").write_text("a,b\n1,x\n")
    Path("m.json").write_bytes((ROOT / "tests/fixtures/version-1/gaussian.json").read_bytes())
    result = CliRunner().invoke(main, ["-q", *shlex.split(line)], catch_exceptions=False)
    assert result.exit_code and not result.stdout
    assert message in result.stderr and len(result.stderr.splitlines()) == 1


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "bcopt", "-q", "fit", "iris", "--log"]
    with open(writer) as pipe:
        result = subprocess.run(command, cwd=ROOT, stdout=pipe, stderr=subprocess.PIPE, timeout=60)
    assert (result.returncode, result.stderr) == (1, b"")


def test_predict_does_not_need_an_ignored_identifier(tmp_path):
    X, y = bcopt.load_table("iris")
    X.assign(id=[f"r{i}" for i in X.index]).join(y).to_csv(tmp_path / "train.csv", index=False)
    X.to_csv(tmp_path / "new.csv", index=False)
    model = str(tmp_path / "model.json")
    CliRunner().invoke(main, ["fit", str(tmp_path / "train.csv"), "--output", model])
    outputs = [
        CliRunner().invoke(main, ["predict", model, str(tmp_path / name)])
        for name in ("train.csv", "new.csv")
    ]
    assert outputs[0].stdout == outputs[1].stdout
    assert len(outputs[1].stdout.splitlines()) == 151


def refusal(call, *arguments, **named):
    with pytest.raises(ValueError) as caught:
        call(*arguments, **named)
    return str(caught.value)


def test_the_help_lists_what_the_library_takes(iris):
    assert list(options.CATALOGUE) == formulations.__all__
    assert tuple(methods.BASELINES) == options.BASELINES
    assert tuple(methods.NAMED_MEASURES) == options.MEASURES
    assert tuple(export.WRITERS) == options.EXPORTS
    assert options.ENCODINGS == acyclicity.NAMES
    assert ", ".join(options.METRICS) + ";" in refusal(bcopt.study.summarize, None, "?")
    for name, listed in [
        ("density", options.DENSITIES),
        ("discretizer", options.DISCRETIZERS),
        ("missing", options.MISSING),
    ]:
        message = refusal(BayesNetClassifier(**{name: "?"}).fit, *iris)
        assert f"one of {', '.join(map(repr, listed))}" in message


CUT_SHORT = """
from bcopt.formulations import tan

def search(formulation, task):
    task.solve(formulation)
    raise KeyboardInterrupt

formulation = tan().set_params(search=search)
"""


def test_ctrl_c_ends_a_command_and_stores_only_what_was_finished():
    Path("cut.py").write_text(CUT_SHORT)
    result = run("fit iris -f cut.py --cv 2 -o m.json", code=1)
    assert "Cross-validating" not in result.stderr and "interrupted, " in result.stdout
    assert bcopt.load("m.json").solution_.status == "interrupted"
    older = {}
    for name in ("m.json", "m.interrupted.json", "m.interrupted-2.json"):
        if older:
            assert name in run("-q fit iris -f cut.py -o m.json", code=1).stderr
        assert all(Path(file).read_bytes() == content for file, content in older.items())
        older[name] = Path(name).read_bytes()
        assert len(bcopt.load(name).predict(bcopt.load_table("iris")[0])) == 150
    run("compare iris -f naive_bayes -f cut.py -f tan --protocol 2 -o fits.csv", code=1)
    assert pd.read_csv("fits.partial.csv")["estimator"].tolist() == ["naive_bayes"]
    assert not Path("fits.csv").exists()


@pytest.mark.parametrize("name", ["new.csv", "new.xlsx", "new.parquet"])
@pytest.mark.parametrize("empty", [[0], [1, 2], [3]])
def test_predict_writes_a_line_for_each_row(name, empty, iris):
    if name == "new.xlsx" and empty == [3]:
        empty = [0, 2]  # a sheet has no end but its last filled row
    rows = iris[0].iloc[[0, 60, 70, 140]].reset_index(drop=True)
    rows.loc[empty] = np.nan
    getattr(rows, {"csv": "to_csv", "xlsx": "to_excel"}.get(name[4:], "to_parquet"))(
        name, index=False
    )
    run("fit iris -f naive_bayes -o m.json")
    expected = bcopt.load("m.json").predict_proba(rows)
    np.testing.assert_allclose(predictions(f"m.json {name}").iloc[:, 1:], expected)


def test_fit_says_once_what_it_leaves_out_and_keep_overrules_it(iris):
    X, y = iris
    names = [f"plant {n}x" for n in range(150)]
    table = X.assign(line=range(1, 151), tag=names, kind=y.mask(y.index % 50 == 3))
    Path("t.csv").write_text(table.to_csv(index=False) + f"{X.iloc[:, 0].sum():.1f},,,,,Total,\n")
    said = run("fit t.csv --ensemble --set n_estimators=2 --cv 2 -o m.json").stderr
    for words in ("'line' counts", "'tag' is near-unique", "3 of 150 rows", "line 152"):
        assert said.count(words) == 1
    assert "plant" not in Path("m.json").read_text() and len(predictions("m.json t.csv")) == 151
    said = run("fit t.csv --keep line --keep tag -o m.json").stderr
    assert "Column" not in said and {"line", "tag"} <= set(bcopt.load("m.json").selected_features_)
    assert "totals" not in run("fit t.csv --keep-rows").stderr


def test_compare_prints_caveats():
    narrowed = "ban().maximize(objectives.FamilyScore(candidates=1))"
    Path("few.py").write_text(f"from bcopt import *\nformulation = formulations.{narrowed}\n")
    result = run("compare iris -f few.py --density discrete --protocol 2")
    assert re.search("2 of 2 fits of few.py to iris have a caveat: .*screened", result.stderr)


def test_solve_reads_a_score_file():
    scores = {"a": {(): -5.0, ("b",): -3.5}, "b": {(): -4.0, ("a",): -3.0}, "c": {(): -1.0}}
    bcopt.write_scores(scores, "s.jkl.gz")
    printed = run("solve s.jkl.gz --acyclicity order --time-limit 9 --log -o arcs.csv").stdout
    assert all(x in printed for x in ("optimal", "-8.5", "by order", "bcopt:", "b -> a"))
    assert Path("arcs.csv").read_text() == "parent,child\nb,a\n"
    Path("bad.jkl").write_text("1\na 1\nx 0\n")
    assert "line 3" in run("solve bad.jkl", code=1).stderr
    bcopt.write_scores({"a": {("b",): -1.0}, "b": {("a",): -1.0}}, "cycle.jkl")
    assert "has a cycle" in run("solve cycle.jkl", code=1).stderr


@pytest.fixture
def ranked():
    """Write scores of four nodes, and return each DAG's value and parent sets, best first."""
    rng, nodes = np.random.default_rng(0), ["a", "=b", "c", "objective"]
    sets = [x for size in range(3) for x in combinations(nodes, size)]
    scores = {v: {x: -3 * rng.random() for x in sets if v not in x} for v in nodes}
    bcopt.write_scores(scores, "s.jkl")
    dags = [dict(zip(nodes, x, strict=True)) for x in product(*scores.values())]
    dags = [dag for dag in dags if nx.is_directed_acyclic_graph(nx.DiGraph(dag))]
    found = [(sum(scores[v][x] for v, x in dag.items()), list(dag.values())) for dag in dags]
    return sorted(found, reverse=True)


def test_solve_within_lists_what_enumeration_finds(ranked):
    near = [(value, sets) for value, sets in ranked if value >= ranked[0][0] - 2.5]
    result = run("solve s.jkl --within 2.5 -o near.csv")
    assert f"{len(near)} within 2.5, complete" in result.stdout and "Warning" not in result.stderr
    assert f"and {len(near) - 10} more" in result.stdout
    table = pd.read_csv("near.csv", keep_default_na=False)
    assert list(table) == ["objective", "probability", "a", "'=b", "c", "objective#2"]
    cells = table.iloc[:, 2:].to_numpy()
    assert not any(cell.startswith("=") for cell in cells.ravel())
    assert [[tuple(x.lstrip("'").split()) for x in row] for row in cells] == [x for _, x in near]
    weights = np.exp([value for value, _ in near])
    np.testing.assert_allclose(np.exp(table["objective"]), weights)
    np.testing.assert_allclose(table["probability"], weights / weights.sum())
    share = weights @ ["c" in sets[0] for _, sets in near] / weights.sum()
    assert re.search(rf"  {share:.3g} +c -> a", result.stdout)


def test_solve_within_says_when_the_list_is_incomplete(ranked):
    result = run("-q solve s.jkl --within 9 --limit 3 -o near.csv")
    assert "limit of 3" in result.stderr and len(pd.read_csv("near.csv")) == 3
    margin = re.search(r"3 within 9, incomplete past a margin of (\S+)", result.stdout)[1]
    assert float(margin) == pytest.approx(ranked[0][0] - ranked[3][0], abs=1e-4)
    assert "needs --within" in run("solve s.jkl --limit 3", code=2).stderr
    assert "--within" in run("solve s.jkl --within -1", code=2).stderr
    assert "finite" in run("solve s.jkl --within inf", code=1).stderr


def test_a_listing_announces_its_progress(ranked, caplog):
    with caplog.at_level(logging.DEBUG, "bcopt"):
        run("solve s.jkl --within 9")
    assert sum("structures within" in message for message in caplog.messages) > 1


def test_a_long_phase_shows_what_the_fit_is_doing(monkeypatch, capsys, iris):
    monkeypatch.setattr(console, "shows_bar", lambda: True)
    shown, deadline = "", time.monotonic() + 60
    with console.phase("Fitting"):
        BayesNetClassifier().fit(*iris)
        while "Fitting" not in shown and time.monotonic() < deadline:
            time.sleep(0.05)
            shown = capsys.readouterr().err
    assert re.search(r"Fitting \[\d\d:\d\d\], \w+", shown)
    assert not logging.getLogger("bcopt").handlers


def test_numbers_that_are_declared_categorical_draw_no_warning(iris):
    iris[0].join(iris[1]).to_csv("t.csv", index=False)
    for command in ("fit", "compare --protocol 2"):
        assert "as text" not in run(f"{command} t.csv -f naive_bayes --categorical all").stderr


def test_predict_names_the_absent_columns_and_suggests_none_that_it_needs(iris):
    run("fit iris -f naive_bayes -o m.json")
    iris[0].iloc[:, :2].to_csv("few.csv", index=False)
    message = run("predict m.json few.csv", code=1).stderr
    assert "petal length" in message and "petal width" in message and "sepal" not in message


def test_show_says_when_its_tables_are_one_network_s_of_several():
    run("fit iris -f chow_liu -o m.json")
    assert "The first of 3 networks\n" in run("show m.json").stdout
