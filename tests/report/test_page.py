import shutil
import subprocess
from collections import defaultdict
from copy import deepcopy
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.svm import SVC

import bcopt
from bcopt import BayesNetClassifier, BayesNetEnsemble, study
from bcopt.constraints import Forbid
from bcopt.formulations import tan
from bcopt.report import write_report


class Page(HTMLParser):
    """The text that follows each tag, and the names of all attributes."""

    def __init__(self, html):
        super().__init__()
        self.under, self.attributes, self.tag, self.text = defaultdict(list), set(), None, ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tag = tag
        self.under[tag].append("")
        self.attributes |= {name for name, _ in attrs}

    def handle_endtag(self, tag):
        self.tag = None

    def handle_data(self, data):
        self.text += data
        if self.tag:
            self.under[self.tag][-1] += data


@pytest.fixture
def written(tmp_path):
    def write(model, scores=None):
        write_report(model, tmp_path / "report.html", scores)
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return write


def assert_inert(page, X, y):
    assert {*map(str, X), y.name} <= set(page.under["text"])
    assert page.under["title"][0] == f"Classifier for “{y.name}”"
    assert all(label in page.text for label in y)
    assert not {"script", "img", "b", "link"} & set(page.under)
    assert not {"src", "href"} & page.attributes


def test_the_page_holds_the_fit(written, odd_model, odd_table):
    estimators = {"<b>": BayesNetClassifier(), "bad": SVC(C=-1)}
    scores = study.compare(estimators, odd_table, KFold(2, shuffle=True), progress=False)
    page = written(odd_model, scores)
    assert_inert(page, *odd_table)
    assert f"Proved optimal. Objective {odd_model.solution_.objective:.8g}," in page.text
    assert "search Incremental()" in page.text
    assert {solution.log for solution in odd_model.solutions_} <= set(page.under["pre"])
    for u, v, strength in odd_model.graph_.edges(data="strength"):
        assert f"{u} → {v}: {strength:.3g}" in page.under["title"]
    accuracy = scores["accuracy"].dropna()
    cells = page.under["td"]
    assert cells[1:3] == ["<b>", f"{np.mean(accuracy):.1%} ± {np.std(accuracy, ddof=1):.1%}"]
    assert cells[8:14] == ["bad", "–", "–", "–", "2", "2"]


def test_a_browser_shows_names_as_text(odd_model, odd_table, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium")
    write_report(odd_model, path := tmp_path / "report.html")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run([*command, path.as_uri()], capture_output=True, check=True, timeout=60)
    page = Page(dom.stdout.decode())
    assert_inert(page, *odd_table)
    assert len(page.under["rect"]) == len(odd_model.graph_)
    assert "Proved optimal." in page.text


@pytest.mark.parametrize(
    ("status", "bound", "verdict"),
    [
        ("optimal", 4, "Proved optimal, with caveats. Objective 4, bound 4, gap 0.00%."),
        ("time_limit", 5, "the time limit was reached. Objective 4, bound 5, gap 25.00%."),
        ("interrupted", np.inf, "Not proved optimal: interrupted. Objective 4, bound inf"),
    ],
)
def test_a_gap_or_a_caveat_is_stated(written, odd_model, status, bound, verdict):
    model = deepcopy(odd_model)
    vars(model.solution_).update(
        status=status, objective=4, bound=bound, caveats=("<b> was screened",)
    )
    model.solution_._progress = []
    page = written(model)
    assert verdict in page.text
    assert page.under["li"] == ["<b> was screened"]
    assert "nan" not in page.under["text"]


def test_a_long_formulation_is_not_cut(written):
    X, y = bcopt.load_table("wine")
    rules = [Forbid(u, v) for u in X.columns[:3] for v in X.columns[3:]]
    page = written(BayesNetClassifier(tan().subject_to(*rules)).fit(X, y))
    assert all(repr(rule) in page.text for rule in rules)


def own_rule(m):
    yield m.arc["_a", 7] == 0


@pytest.mark.parametrize(
    "model",
    [BayesNetClassifier(tan().subject_to(own_rule)), BayesNetEnsemble(2, constraints=[own_rule])],
)
def test_a_loaded_model_gives_the_same_report(written, odd_table, tmp_path, model):
    bcopt.save(model.fit(*odd_table), tmp_path / "model.json")
    fitted, loaded = written(model), written(bcopt.load(tmp_path / "model.json"))
    assert len(loaded.under["section"]) == len(getattr(model, "estimators_", [model]))
    assert "own_rule" in loaded.under["pre"][1]
    for tag in ("text", "title", "td", "strong"):
        assert loaded.under[tag] == fitted.under[tag]


def test_wrong_arguments_write_nothing(odd_model, tmp_path):
    path = tmp_path / "report.html"
    with pytest.raises(NotFittedError):
        write_report(BayesNetClassifier(), path)
    with pytest.raises(TypeError, match="not a SVC"):
        write_report(SVC(), path)
    with pytest.raises(ValueError, match=r"study\.compare"):
        write_report(odd_model, path, [0.9])
    assert not path.exists()
