"""The picture of a network, and where its nodes and arcs go.

The attributes stand in one column, parents above children, so no two names can overlap. The
class's arcs fan in from the left, and the other arcs bow out to the right. Lengths are in points
for text of size `FONT`, and y grows downwards.
"""

from math import isfinite
from typing import TYPE_CHECKING, Any, NamedTuple
from unicodedata import east_asian_width

import networkx as nx
import numpy as np
import pandas as pd

from bcopt.aliases import Arc, Name
from bcopt.arguments import require
from bcopt.credible import NearOptimal
from bcopt.graphs import graph_of, markov_blanket
from bcopt.report.style import BLUE, GREY, INK, ORANGE, PLAIN, RED, caption, new_axes, short_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FONT = 10
_KEY_FONT, _LABEL_FONT = 0.85 * FONT, 0.7 * FONT
_BASELINE = 0.35 * FONT  # below the middle of a box, which centres the small letters
_POINTS_PER_INCH = 72
_MARGIN = 6
_ROW_HEIGHT, _BOX_HEIGHT, _BOX_PADDING = 22, 17, 14
_FAN_WIDTH = 110  # between the class and the attributes
_KEY_WIDTH, _KEY_ROW_HEIGHT, _KEY_ARROW_LENGTH = 200, 15, 30
_KEY_SPACE = 6  # between an arrow and its text
_LABEL_WIDTH = 30  # of a number beside an arc
_THINNEST, _THICKEST = 0.6, 3.2
_PLAIN_SHARE = 0.25  # of the way between them, for the arcs of a graph without strengths
_HEAD_LENGTH, _HEAD_WING = 6, 1.9  # a wing sticks out so far beyond its line
# Arcs leave low on a box and arrive high, so that heads do not sit on tails.
_TAIL_DROP, _HEAD_RISE = 4, 3
# A bow grows more slowly than the distance that it spans, so that long arcs stay on the page.
_BOW_SCALE, _BOW_POWER = 7.5, 0.6
# The widths of letters in ems, on the safe side, since the font is not known.
_WIDE_LETTER, _SMALL_LETTER, _OTHER_LETTER = 1, 0.58, 0.75
# The fill and the ink of a box.
_CLASS_BOX, _USED_BOX, _UNUSED_BOX = (INK, "white"), ("#e3ecf7", INK), ("#f5f6f7", "#747d89")
_LEAST_PROBABILITY = 0.1  # of an arc that is drawn: rarer ones would hide the picture

Spot = tuple[float, float]


def plot_network(
    network: Any,
    ax: "Axes | None" = None,
    *,
    show: pd.DataFrame | pd.Series | NearOptimal | None = None,
) -> "Axes":
    """Draw a network, with each arc as wide as it is strong.

    The class's arcs and the attributes' arcs are scaled apart. An arc of negative or zero
    strength is dashed, and an attribute outside the class's Markov blanket is grey. Two opposite
    arcs are an undirected edge, which is one line without a head.

    Parameters
    ----------
    network : BayesNetClassifier, FittedNetwork, Solution, networkx.DiGraph or NearOptimal
        A fitted classifier, one of its networks, a solve, or a graph, such as `bcopt.study.cpdag`
        returns. A graph's class, if it has one, is ``graph.graph["target"]``. Of a `NearOptimal`,
        or its ``arc_probabilities()``, each arc of probability 0.1 or more is drawn and shown.
    ax : matplotlib Axes, optional
        The drawing is scaled to fit it. By default, a new figure is sized to fit the drawing.
    show : DataFrame, Series or NearOptimal, optional
        What `bcopt.study.arc_frequencies` or `bcopt.study.arc_regrets` returned, or one of its
        columns; or a `NearOptimal`, or its ``arc_probabilities()``. It sets the widths in place
        of the strengths, and is written beside each arc. An undirected edge gets the sum of its
        two directions.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `network` holds no single graph, as an ensemble does not.
    ValueError
        If the graph's directed arcs have a cycle, or `show` is not indexed by its arcs.
    """
    if isinstance(network, NearOptimal) or _is_square(network):
        graph = _probable_arcs(network)
        show = network if show is None else show
    else:
        graph = graph_of(network)
        has_class = graph.graph.get("target") in (None, *graph)
        if not (has_class and nx.is_directed_acyclic_graph(_directed_part(graph))):
            raise ValueError(
                "The graph must be acyclic but for its undirected edges, and hold the class in "
                "graph.graph['target']."
            )
    layout = lay_out(graph, None if show is None else _values(graph, show))
    if ax is None:
        ax = new_axes(layout.width / _POINTS_PER_INCH, layout.height / _POINTS_PER_INCH)
        ax.set_position((0, 0, 1, 1))
    room = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
    pixels_per_point = min(room.width / layout.width, room.height / layout.height)
    ax.set(xlim=(0, layout.width), ylim=(layout.height, 0), aspect="equal")
    ax.set_axis_off()
    _draw(layout, ax, scale=pixels_per_point * _POINTS_PER_INCH / ax.figure.dpi)
    return ax


def _is_square(frame: Any) -> bool:
    """Whether `frame` has the same nodes down its side as along its top."""
    return isinstance(frame, pd.DataFrame) and frame.index.equals(frame.columns)


def _probabilities(source: NearOptimal | pd.DataFrame) -> dict[Arc, float]:
    frame = source.arc_probabilities() if isinstance(source, NearOptimal) else source
    nodes, values = list(frame.index), frame.to_numpy(float)
    if not ((values >= 0) & (values <= 1)).all():
        raise ValueError("A square frame must hold probabilities, as arc_probabilities() does.")
    return {(nodes[u], nodes[v]): values[u, v] for u, v in np.argwhere(values) if u != v}


def _probable_arcs(source: NearOptimal | pd.DataFrame) -> nx.DiGraph:
    """Return the arcs that are worth drawing. No one network need have them all."""
    if isinstance(source, NearOptimal):
        graph = nx.create_empty_copy(source[0])
    else:
        graph = nx.empty_graph(source.index, nx.DiGraph)
    graph.add_edges_from(x for x, p in _probabilities(source).items() if p >= _LEAST_PROBABILITY)
    return graph


def _values(graph: nx.DiGraph, show: Any) -> tuple[str, dict[Arc, float]]:
    """Return the quantity's name, and its value for each arc. One that is not listed has 0."""
    if isinstance(show, NearOptimal) or _is_square(show):
        name, listed = "probability", _probabilities(show)
    elif isinstance(show, pd.DataFrame | pd.Series) and show.index.nlevels == 2:
        column = show.iloc[:, 0] if isinstance(show, pd.DataFrame) else show
        name, listed = str(column.name or "value").replace("_", " "), dict(column.items())
    else:
        raise ValueError(
            "show must be indexed by parent and child, as study.arc_regrets is, or be a "
            "NearOptimal or its arc_probabilities()."
        )
    if strangers := [node for arc in listed for node in arc if node not in graph]:
        raise ValueError(f"show names {strangers[0]!r}, which is no node of this network.")

    def value(u: Name, v: Name) -> float:
        reverse = listed.get((v, u), 0)
        if name == "either way":  # which counts both directions already
            return listed.get((u, v), reverse)
        return listed.get((u, v), 0) + (reverse if graph.has_edge(v, u) else 0)

    return name, {(u, v): float(value(u, v)) for u, v in graph.edges}


def _directed_part(graph: nx.DiGraph) -> nx.DiGraph:
    """Return the graph without its undirected edges."""
    directed = nx.create_empty_copy(graph)
    directed.add_edges_from((u, v) for u, v in graph.edges if u == v or not graph.has_edge(v, u))
    return directed


# The layout


class Box(NamedTuple):
    """A node, placed by its top left corner."""

    name: Name
    text: str
    x: float
    y: float
    width: float
    height: float
    fill: str
    ink: str


class Arrow(NamedTuple):
    """A cubic Bézier curve and, unless it is undirected, a triangle. The key shows its text."""

    text: str
    curve: list[Spot]
    head: list[Spot]
    width: float
    colour: str
    dashed: bool


class Layout(NamedTuple):
    """A whole drawing. `labels` are numbers beside the arcs, each with the spot of its middle."""

    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]
    key: list[Arrow]
    labels: list[tuple[str, Spot]]


class _Scale(NamedTuple):
    """Arcs whose widths are in proportion to their values."""

    kind: str  # as the key words it
    values: dict[Arc, float]

    @property
    def top(self) -> float:
        return max((abs(x) for x in self.values.values() if isfinite(x)), default=0)


def lay_out(graph: nx.DiGraph, shown: tuple[str, dict[Arc, float]] | None = None) -> Layout:
    """Place the nodes and arcs of a graph, whose class, if any, is ``graph.graph["target"]``.

    `shown` is the name and the values of a quantity to draw in place of the strengths.
    """
    target = graph.graph.get("target")
    places = _Places(graph, target)
    scales = [_Scale(*shown)] if shown else _strength_scales(graph, target)
    has_values = bool(shown or nx.get_edge_attributes(graph, "strength"))

    arrows, labels = [], []
    for scale in scales:
        top = scale.top
        for (u, v), value in sorted(scale.values.items(), key=lambda item: abs(item[1])):
            is_directed = not graph.has_edge(v, u)
            if not is_directed and places.rank[u] > places.rank[v]:
                continue  # the reverse is drawn for both
            share = min(1, abs(value) / (top or 1)) if has_values else _PLAIN_SHARE
            colour = _colour(value, ORANGE if target in (u, v) else BLUE)
            text = f"{u} {'→' if is_directed else '–'} {v}: {value:.3g}"
            arrows.append(_arrow(text, places.curve(u, v), share, colour, is_directed))
            if shown:
                labels.append((short_number(value), places.label_spot(u, v)))

    key = _key(scales, shown[0] if shown else "strength", places.height) if has_values else []
    reach = max((_middle_of(arrow.curve)[0] for arrow in arrows), default=0)
    reach += _LABEL_WIDTH / 2 if shown else _THICKEST
    width = max(reach, places.right, _KEY_WIDTH) + _MARGIN
    height = places.height + len(key) * _KEY_ROW_HEIGHT + _MARGIN
    return Layout(width, height, places.boxes(), arrows, key, labels)


class _Places:
    """The coordinates of the nodes, and the curves between them."""

    def __init__(self, graph: nx.DiGraph, target: Name) -> None:
        self._graph, self._target = graph, target
        self._order = _order(graph, target)
        self.rank = {v: row for row, v in enumerate([target, *self._order])}
        # Even beside one attribute, the class needs room for an arc from above or below.
        self.height = 2 * _MARGIN + _ROW_HEIGHT * max(len(self._order), 2)
        first = (self.height - _ROW_HEIGHT * (len(self._order) - 1)) / 2
        self._y = {v: first + _ROW_HEIGHT * row for row, v in enumerate(self._order)}
        self._y[target] = self.height / 2
        self._hub = _MARGIN + _width(target)  # where the class's box ends
        self._left = _MARGIN if target is None else self._hub + _FAN_WIDTH
        self.right = self._left + max(map(_width, self._order), default=0)

    def boxes(self) -> list[Box]:
        """Return the class's box, if there is one, and then the attributes' from the top."""
        if self._target is None:
            return [self._box(v, self._left, self.right, _USED_BOX) for v in self._order]
        nodes = list(self._graph)
        adjacency = nx.to_numpy_array(_directed_part(self._graph), weight=None).astype(bool)
        used = {nodes[v] for v in markov_blanket(adjacency, nodes.index(self._target))}
        used.update(self._graph[self._target])  # also across an undirected edge
        attributes = [
            self._box(v, self._left, self.right, _USED_BOX if v in used else _UNUSED_BOX)
            for v in self._order
        ]
        return [self._box(self._target, _MARGIN, self._hub, _CLASS_BOX), *attributes]

    def curve(self, u: Name, v: Name) -> list[Spot]:
        """Return the four control points of the arc from `u` to `v`."""
        start, end = self._y[u], self._y[v]
        if self._target not in (u, v):
            start, end = start + _TAIL_DROP, end - _HEAD_RISE
            bow = self.right + _BOW_SCALE * abs(end - start) ** _BOW_POWER
            return [(self.right, start), (bow, start), (bow, end), (self.right, end)]
        halfway = (self._hub + self._left) / 2
        if u == self._target:
            return [(self._hub, start), (halfway, start), (halfway, end), (self._left, end)]
        # The class's parents arrive from above or below, clear of the fan.
        side, x = -1 if start <= end else 1, (_MARGIN + self._hub) / 2
        turn = end + side * max(abs(start - end), _ROW_HEIGHT + _HEAD_LENGTH)
        return [(self._left, start), (halfway, start), (x, turn), (x, end + side * _BOX_HEIGHT / 2)]

    def label_spot(self, u: Name, v: Name) -> Spot:
        """Return where an arc is furthest from the others: by its attribute, or at its bow."""
        if self._target not in (u, v):
            return _middle_of(self.curve(u, v))
        attribute = v if u == self._target else u
        return self._left - _HEAD_LENGTH - _LABEL_WIDTH / 2, self._y[attribute]

    def _box(self, name: Name, start: float, end: float, colours: tuple[str, str]) -> Box:
        top = self._y[name] - _BOX_HEIGHT / 2
        return Box(name, caption(name), start, top, end - start, _BOX_HEIGHT, *colours)


def _strength_scales(graph: nx.DiGraph, target: Name) -> list[_Scale]:
    """The two kinds of arc may be in different units, so each has its own scale."""
    strengths = {(u, v): float(x) for u, v, x in graph.edges(data="strength", default=1)}
    if target is None:
        return [_Scale("arc of strength", strengths)]
    of_class = {arc: x for arc, x in strengths.items() if target in arc}
    others = {arc: x for arc, x in strengths.items() if target not in arc}
    return [_Scale("class arc of strength", of_class), _Scale("attribute arc of strength", others)]


def _key(scales: list[_Scale], quantity: str, y: float) -> list[Arrow]:
    """Return the widest arc of each scale, and the dashed ones that occur, from `y` down."""
    colours = [ORANGE, BLUE][-len(scales) :]
    entries = [
        (f"{scale.kind} {scale.top:.3g}", 1, colour)
        for scale, colour in zip(scales, colours, strict=True)
        if scale.top
    ]
    values = [value for scale in scales for value in scale.values.values()]
    if any(value < 0 for value in values):
        entries.append((f"negative {quantity}", 0, RED))
    if 0 in values:
        entries.append((f"zero {quantity}", 0, GREY))
    along = np.linspace(_MARGIN, _MARGIN + _KEY_ARROW_LENGTH, num=4).tolist()
    return [
        _arrow(text, [(x, y + (row + 0.5) * _KEY_ROW_HEIGHT) for x in along], share, colour)
        for row, (text, share, colour) in enumerate(entries)
    ]


def _colour(value: float, if_positive: str) -> str:
    if value > 0:
        return if_positive
    return RED if value < 0 else GREY


def _arrow(text: str, curve: list[Spot], share: float, colour: str, has_head: bool = True) -> Arrow:
    """The curve stops short, to leave room for its head."""
    width, dashed = _THINNEST + (_THICKEST - _THINNEST) * share, colour in (RED, GREY)
    if not has_head:
        return Arrow(text, curve, [], width, colour, dashed)
    # Spots are complex numbers here, so that multiplying by i turns a direction to the side.
    tip = complex(*curve[-1])
    back = complex(*curve[-2]) - tip
    back /= abs(back)
    base, wing = tip + _HEAD_LENGTH * back, 1j * (_HEAD_WING + width / 2) * back
    end, *head = ((z.real, z.imag) for z in (base, tip, base + wing, base - wing))
    return Arrow(text, [*curve[:-1], end], head, width, colour, dashed)


def _middle_of(curve: list[Spot]) -> Spot:
    """A cubic's middle is the mean of its control points, under the binomial weights."""
    x, y = np.average(curve, axis=0, weights=[1, 3, 3, 1])
    return float(x), float(y)


def _order(graph: nx.DiGraph, target: Name) -> list[Name]:
    """Depth first and small branches first, which keeps arcs short and a tree's from crossing."""
    among = _oriented(nx.restricted_view(graph, [target], []))
    size = {v: len(nx.descendants(among, v)) for v in among}
    waiting = dict(among.in_degree)
    place = {v: number for number, v in enumerate(graph)}
    roots = [v for v in among if not waiting[v]]
    stack = sorted(roots, key=lambda v: (size[v], graph.degree[v] > 0, -place[v]))
    order = []
    while stack:
        order.append(stack.pop())
        for child in sorted(among[order[-1]], key=lambda v: (-size[v], -place[v])):
            waiting[child] -= 1
            if not waiting[child]:
                stack.append(child)
    return order


def _oriented(graph: nx.DiGraph) -> nx.DiGraph:
    """Point each edge down the page: as its arc does, or else as a depth-first walk meets it."""
    directed = _directed_part(graph)
    while not nx.is_directed_acyclic_graph(directed):  # the arcs of several networks may not be
        directed.remove_edge(*nx.find_cycle(directed)[-1])
    met = {v: step for step, v in enumerate(nx.dfs_preorder_nodes(graph))}
    rank = {v: n for n, v in enumerate(nx.lexicographical_topological_sort(directed, met.get))}
    directed.add_edges_from((u, v) if rank[u] < rank[v] else (v, u) for u, v in graph.edges)
    return directed


def _width(name: Name) -> float:
    def ems(letter: str) -> float:
        if letter in "mwMW@%…" or east_asian_width(letter) in "WF":
            return _WIDE_LETTER
        return _SMALL_LETTER if letter.islower() or letter == " " else _OTHER_LETTER

    return _BOX_PADDING + FONT * sum(map(ems, caption(name)))


# Drawing a layout with matplotlib. The HTML page draws the same one as SVG.


def _draw(layout: Layout, ax: "Axes", scale: float) -> None:
    patches, path = require("matplotlib.patches", "plot"), require("matplotlib.path", "plot").Path
    for arrow in layout.arrows + layout.key:
        curve = path(arrow.curve, [path.MOVETO, path.CURVE4, path.CURVE4, path.CURVE4])
        style = {"lw": arrow.width * scale, "ls": "--" if arrow.dashed else "-", "alpha": 0.8}
        ax.add_patch(patches.PathPatch(curve, fill=False, color=arrow.colour, **style))
        if arrow.head:
            ax.add_patch(patches.Polygon(arrow.head, color=arrow.colour, lw=0))
    for arrow in layout.key:
        x, y = arrow.head[0]
        ax.text(x + _KEY_SPACE, y, arrow.text, size=_KEY_FONT * scale, va="center", **PLAIN)
    for text, (x, y) in layout.labels:
        backing = {"color": "white", "pad": 0.3, "alpha": 0.9}
        ax.text(
            x, y, text, size=_LABEL_FONT * scale, color=INK, ha="center", va="center", bbox=backing
        )
    for box in layout.boxes:
        shape = (box.x, box.y), box.width, box.height, "round,pad=0,rounding_size=4"
        ax.add_patch(patches.FancyBboxPatch(*shape, color=box.fill, lw=0))
        x, y = box.x + box.width / 2, box.y + box.height / 2 + _BASELINE
        ax.text(x, y, box.text, size=FONT * scale, color=box.ink, ha="center", **PLAIN)
