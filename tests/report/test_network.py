import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pictures import assert_apart, drawn, words

from bcopt import BayesNetClassifier, load_table, report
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


def test_arcs_join_their_nodes_and_show_their_strengths():
    graph = nx.DiGraph(target="c")
    arcs = [("c", "a", 5), ("b", "c", 1), ("a", (1, 2), 0.2), ("b", "a", -0.1), ("b", 3, 0)]
    graph.add_weighted_edges_from(arcs, "strength")
    layout = lay_out(graph)

    def node(point):
        (name,) = (
            box.name
            for box in layout.boxes
            if box.x - 0.1 <= point[0] <= box.x + box.width + 0.1
            and box.y <= point[1] <= box.y + box.height
        )
        return name

    arrows = {(node(arrow.curve[0]), node(arrow.head[0])): arrow for arrow in layout.arrows}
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
