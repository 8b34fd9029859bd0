import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import Polygon
from pictures import assert_apart, drawn, words

from bcopt import (
    BayesNetClassifier,
    Formulation,
    load_table,
    near_optimal,
    objectives,
    report,
    study,
)
from bcopt.report.network import lay_out


@pytest.mark.parametrize("method", ["tan", "bcom"])
def test_a_network_of_thirty_attributes_is_readable(method):
    model = BayesNetClassifier(method).fit(*load_table("breast_cancer"))
    ax = drawn(report.plot_network(model))
    assert set(model.graph_) <= set(words(ax.texts))
    assert min(text.get_size() for text in ax.texts) >= 8
    assert_apart(ax.texts)
    grey = {box.name for box in lay_out(model.graph_).boxes[1:] if box.ink != "#1a202c"}
    assert grey == set(model.feature_names_in_) - set(model.selected_features_)


def by_their_ends(layout):
    def node(point):
        (name,) = (
            box.name
            for box in layout.boxes
            if box.x - 0.1 <= point[0] <= box.x + box.width + 0.1
            and box.y <= point[1] <= box.y + box.height
        )
        return name

    return {
        (node(arrow.curve[0]), node((arrow.head or arrow.curve[::-1])[0])): arrow
        for arrow in layout.arrows
    }


def test_arcs_join_their_nodes_and_show_their_strengths():
    graph = nx.DiGraph(target="c")
    arcs = [("c", "a", 5), ("b", "c", 1), ("a", (1, 2), 0.2), ("b", "a", -0.1), ("b", 3, 0)]
    graph.add_weighted_edges_from(arcs, "strength")
    layout = lay_out(graph)

    arrows = by_their_ends(layout)
    assert {arc: arrow.dashed for arc, arrow in arrows.items()} == {
        (u, v): strength <= 0 for u, v, strength in arcs
    }
    widths = [arrows[arc[:2]].width for arc in arcs]
    assert widths[0] == widths[2] > widths[3] > widths[1] > widths[4]
    assert {"negative strength", "zero strength"} < set(words(report.plot_network(graph).texts))


def test_a_graph_without_a_class_is_one_column():
    graph = nx.DiGraph([("c", "a"), ("a", "b"), ("c", "b")])
    boxes = lay_out(graph).boxes
    assert [box.name for box in boxes] == ["c", "a", "b"] and len({box.x for box in boxes}) == 1
    texts = drawn(report.plot_network(graph)).texts
    assert words(texts) == ["c", "a", "b"]  # and no key, since it has no strengths
    assert_apart(texts)


def test_frequencies_and_regrets_take_the_place_of_strengths():
    graph = nx.DiGraph([("y", "a"), ("a", "b"), ("b", "c")], target="y")
    index = pd.MultiIndex.from_tuples([("y", "a"), ("a", "b"), ("c", "b")])
    frame = pd.DataFrame({"regret": [np.inf, 0.25, 7], "either_way": [1, 2, 8]}, index)
    ax = drawn(report.plot_network(graph, show=frame))
    assert {"∞", "0.25", "0", "regret 0.25", "zero regret"} < set(words(ax.texts))
    assert_apart(ax.texts)
    ax = report.plot_network(graph, show=frame["either_way"])
    widths = [patch.get_linewidth() for patch in ax.patches[0:6:2]]
    assert {"1", "2", "8"} < set(words(ax.texts))
    assert (widths[2] - widths[1]) / (widths[1] - widths[0]) == pytest.approx(6)
    with pytest.raises(ValueError, match="'c', which is no node"):
        report.plot_network(graph.subgraph("yab"), show=frame)


def test_an_undirected_edge_is_one_line_without_a_head():
    dag = nx.DiGraph([("b", "a"), ("a", "y"), ("y", "d"), ("c", "d")], target="y")
    layout = lay_out(study.cpdag(dag))
    arrows = by_their_ends(layout)
    assert len(layout.arrows) == 4
    assert {arc for arc, arrow in arrows.items() if arrow.head} == {("y", "d"), ("c", "d")}
    assert {frozenset(arc) for arc in arrows} == {frozenset(arc) for arc in dag.edges}
    assert [box.name for box in layout.boxes[1:] if box.ink != "#1a202c"] == ["b"]
    ax = drawn(report.plot_network(study.cpdag(dag)))
    assert sum(isinstance(patch, Polygon) for patch in ax.patches) == 2
    for cycle in ([(1, 2), (2, 3), (3, 1)], [(1, 1)]):
        with pytest.raises(ValueError, match="acyclic"):
            report.plot_network(nx.DiGraph(cycle))


def numbers(ax):
    return sorted(float(text) for text in words(drawn(ax).texts) if text[0].isdigit())


def test_the_probabilities_of_arcs():
    # The three ways to join a and b weigh 5 : 3 : 2, and c's parents 16 : 3 : 1.
    weights = {
        "a": {(): 1, ("b",): 1.5},
        "b": {(): 2, ("a",): 5},
        "c": {(): 3, ("a",): 16, ("b",): 1},
    }
    table = {v: {x: np.log(w) for x, w in sets.items()} for v, sets in weights.items()}
    near = near_optimal(Formulation(objectives.ListedScores(table)), list("abc"), within=99)
    for source in (near, near.arc_probabilities()):
        ax = report.plot_network(source)
        assert numbers(ax) == [0.8, 0.8]  # a – b, and a → c; b → c has 0.05
        assert sum(isinstance(patch, Polygon) for patch in ax.patches) == 2  # with the key's
        assert numbers(report.plot_network(near[0], show=source)) == [0.5, 0.8]
    with pytest.raises(ValueError, match="must hold probabilities"):
        report.plot_network(3 * near.arc_probabilities())


def test_only_a_certain_arc_is_labelled_1():
    frame = pd.DataFrame([[0, 0.9999, 0.7], [0, 0, 0], [0.3 - 1e-16, 0, 0]])
    assert words(report.plot_network(frame).texts)[1:3] == ["0.999", "1"]


def test_probable_arcs_may_form_a_cycle():
    frame = pd.DataFrame(np.roll(np.diag([0.5, 0.6, 0.7]), 1, axis=1), [*"abc"], [*"abc"])
    assert numbers(report.plot_network(frame)) == [0.5, 0.6, 0.7]
    cycle = nx.cycle_graph("abc", nx.DiGraph)
    assert set(by_their_ends(lay_out(cycle))) == set(cycle.edges)
