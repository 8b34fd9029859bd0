import subprocess
import sys
from copy import deepcopy

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pictures import assert_apart, drawn, words

from bcopt import BayesNetClassifier, report, study
from bcopt.scores.measures import Coefficients


def test_importing_loads_no_plotting_library(pytestconfig):
    code = "import sys, bcopt.report; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=pytestconfig.rootpath)


def test_without_matplotlib_the_extra_is_named(odd_model, monkeypatch, tmp_path):
    for name in [name for name in sys.modules if name.startswith("matplotlib")]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match="'plot' extra"):
        report.plot_network(odd_model)
    report.write_report(odd_model, tmp_path / "report.html")
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")
    monkeypatch.undo()


def test_a_performance_profile_counts_only_proofs():
    results = pd.DataFrame(
        {
            "instance": list("ssttuuvv"),
            "formulation": ["_a", r"$\no$"] * 4,
            "seconds": [1, 3, 4, 2, 5, 0.1, 9, 9],
            "status": ["optimal"] * 5 + ["time_limit", None, "time_limit"],
        }
    )
    ax = drawn(report.plot_performance_profile(results))
    curves = [line.get_xydata()[:-1].tolist() for line in ax.lines]
    assert curves == [[[1, 50], [2, 75]], [[1, 25], [3, 50]]]
    assert words(ax.get_legend().get_texts()) == ["_a", r"$\no$"]
    with pytest.raises(ValueError, match="no column 'nodes'"):
        report.plot_performance_profile(results, metric="nodes")


def test_names_stay_text(odd_model, odd_table):
    X, y = odd_table
    names = [*map(str, X), y.name]
    given = plt.subplots()[1]
    assert drawn(report.plot_network(odd_model.graph_, given)) is given
    assert set(names) <= set(words(given.texts))
    assert words(drawn(report.plot_coefficients(odd_model)).get_xticklabels()) == names
    ax = drawn(report.plot_explanation(odd_model.explain(X[:1], against=r"$\no$")))
    assert set(words(ax.get_yticklabels())) == {*names[:-1], "(prior)"}
    assert ax.get_title().startswith(r"=1+1 against $\no$: +")


def test_coefficients_mark_the_chosen_arcs(odd_model):
    solution = odd_model.solutions_[0]
    ax = report.plot_coefficients(solution)
    np.testing.assert_array_equal(ax.images[0].get_array(), solution.coefficients)
    dots = ax.collections[0].get_offsets().astype(int)
    assert {(solution.nodes[u], solution.nodes[v]) for v, u in dots} == set(solution.arcs)
    measured = Coefficients("ab", np.array([[np.nan, -1], [3, 0]]))
    assert drawn(report.plot_coefficients(measured)).images[0].get_clim() == (-3, 3)


def test_progress_leaves_out_what_is_not_known(odd_model):
    solution = deepcopy(odd_model.solution_)
    solution._progress = [(0.1, np.nan, np.inf, ""), (0.2, 1, 9, ""), (0.3, 4 + 1e-12, 5, "")]
    solution.status, solution.seconds, solution.objective, solution.bound = "time_limit", 1, 4, 5
    ax = drawn(report.plot_progress(solution))
    np.testing.assert_array_equal(ax.lines[0].get_data(), [[0.1, 0.2, 0.3, 1], [np.nan, 1, 4, 4]])
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), [np.nan, 9, 5, 5])
    assert ax.get_title() == "time_limit, gap 25.00%"


def test_itcan_rings_the_best_h(odd_model):
    curve, ring = report.plot_itcan(odd_model).lines
    assert list(curve.get_xdata()) == [0, 1, 2, 3, 4]
    chosen = odd_model.graph_.number_of_edges() - 5
    assert ring.get_xdata()[0] == np.argmax(curve.get_ydata()) == chosen


def test_explanation_bars_add_up_to_the_log_odds(odd_model, odd_table):
    row = odd_table[0][70:71]
    ax = report.plot_explanation(odd_model.explain(row).iloc[0], top=2)
    second, first = np.sort(odd_model.predict_log_proba(row)[0])[-2:]
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(first - second)
    assert words(ax.get_yticklabels())[2:] == ["(3 other attributes)", "(prior)"]


def test_critical_difference_bars_agree_with_nemenyi():
    ranks = pd.Series([1.2, 2.0, 2.9, 4.0, 4.0, 6.9, 7.0], [r"$\x$", "_b", 3, *"defg"])
    ranking = study.Ranking(ranks, blocks=20)
    ax = drawn(report.plot_critical_difference(ranking))
    bars = [line.get_xdata() for line in ax.lines[len(ranks) :]]
    joined = [
        [any(low <= min(a, b) and max(a, b) <= high for low, high in bars) for a in ranks]
        for b in ranks
    ]
    np.testing.assert_array_equal(joined, ranking.nemenyi() > 0.05)
    assert len(bars) == 3
    assert_apart(ax.texts)


def test_errors_by_table_and_by_split():
    results = pd.DataFrame(
        {
            "table": np.repeat([r"$\s$", "t"], 4),
            "split": [0, 0, 1, 1] * 2,
            "estimator": ["a", r"$\b$"] * 4,
            "accuracy": [0.9, 0.8, 0.7, 0.6, 0.5, 0.9, 0.1, np.nan],
        }
    )
    ax = drawn(report.plot_errors(results, "a", r"$\b$"))
    np.testing.assert_allclose(ax.collections[0].get_offsets(), [[20, 30], [50, 10]])
    assert set(words(ax.texts)) == {r"$\s$", "t"}
    ax = report.plot_errors(results[:4], "a", r"$\b$")
    np.testing.assert_allclose(ax.collections[0].get_offsets(), [[10, 20], [30, 40]])
    with pytest.raises(ValueError, match="among the estimators"):
        report.plot_errors(results, "a", "z")


def test_coverage_ends_at_the_plain_accuracy(odd_model, odd_table):
    (line,) = report.plot_coverage(study.accuracy_coverage(odd_model, *odd_table)).lines
    assert line.get_xydata()[-1] == pytest.approx([100, 100 * odd_model.score(*odd_table)])


@pytest.mark.parametrize(
    ("plot", "argument", "message"),
    [
        (report.plot_network, BayesNetClassifier(), "a fitted estimator"),
        (report.plot_network, nx.DiGraph([(1, 2)], target=3), "hold the class"),
        (report.plot_coefficients, BayesNetClassifier(), "a fitted BayesNetClassifier"),
        (report.plot_progress, BayesNetClassifier(), "a fitted BayesNetClassifier"),
        (report.plot_itcan, BayesNetClassifier(), "itcan formulation"),
        (report.plot_explanation, pd.DataFrame(np.eye(2)), "one row"),
    ],
)
def test_wrong_arguments(plot, argument, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plot(argument)
