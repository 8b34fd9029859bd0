"""Pictures of a fit and of a study's results."""

import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bcopt.report.style import BLUE, GREY, INK, ORANGE, PLAIN, RED, caption, new_axes
from bcopt.solver.solution import Solution
from bcopt.study.statistics import Ranking, rank

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEADROOM = 1.15  # an axis is so much longer than its largest value

# Pictures of a fit

_MOST_NAMES = 70  # along a side of the matrix; with more nodes, only some are named
_MATRIX_FRAME, _PER_NODE, _PER_LETTER, _COLOUR_BAR = 2, 0.14, 0.06, 1.1  # inches
# In square points: the largest dot, and what the dots of all the cells may cover together.
_DOT_AREA, _ALL_DOTS_AREA = 30, 20_000


def plot_coefficients(coefficients: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw a matrix of arc coefficients, with parents down the side and children along the foot.

    Parameters
    ----------
    coefficients : BayesNet, BayesNetClassifier, Solution, DataFrame, array or a measure's result
        For a classifier or a Solution, a dot marks each chosen arc. An objective on parent sets,
        such as BAN's, has no arc coefficients.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If given an ensemble, or a classifier that is not fitted.
    """
    source, arcs = getattr(coefficients, "solution_", coefficients), []
    if hasattr(source, "fit"):
        raise TypeError(
            "plot_coefficients needs a fitted BayesNetClassifier, a Solution or a matrix."
        )
    if isinstance(source, Solution):
        source, arcs = source.coefficients, source.arcs
    frame = pd.DataFrame(source.to_frame() if hasattr(source, "to_frame") else source)
    matrix = np.ma.masked_invalid(frame.to_numpy(dtype=float))
    if ax is None:
        longest = max(len(caption(name)) for name in frame.index)
        side = _MATRIX_FRAME + _PER_NODE * min(len(frame), _MOST_NAMES) + _PER_LETTER * longest
        ax = new_axes(side + _COLOUR_BAR, side)
    known = matrix.filled(0)
    top = np.abs(known).max() or 1
    colours, bottom = ("RdBu", -top) if (known < 0).any() else ("Blues", 0)
    image = ax.imshow(matrix, colours, aspect="auto", vmin=bottom, vmax=top)
    ax.figure.colorbar(image, ax=ax, shrink=0.7, label="coefficient")
    for axis, labels, turn in ((ax.yaxis, frame.index, 0), (ax.xaxis, frame.columns, 90)):
        places = range(0, len(labels), math.ceil(len(labels) / _MOST_NAMES))
        axis.set_ticks(places, [caption(labels[i]) for i in places], size=8, rotation=turn, **PLAIN)
    if arcs:
        place = {name: number for number, name in enumerate(frame.index)}
        rows, columns = [place[u] for u, _ in arcs], [place[v] for _, v in arcs]
        area = min(_DOT_AREA, _ALL_DOTS_AREA / len(frame) ** 2)
        ax.scatter(columns, rows, area, "white", edgecolors="black", lw=area / _DOT_AREA)
    ax.set(xlabel="child (dots are chosen arcs)" if arcs else "child", ylabel="parent")
    return ax


def plot_progress(solution: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw a solve's incumbent and bound against time. They meet if it is proved.

    Parameters
    ----------
    solution : Solution or fitted BayesNetClassifier
        The solve, or a classifier whose `solution_` it is.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If given anything else.
    """
    solution = getattr(solution, "solution_", solution)
    if not isinstance(solution, Solution):
        raise TypeError("plot_progress needs a Solution or a fitted BayesNetClassifier.")
    ax = ax or new_axes()
    steps = progress_steps(solution)
    for column, colour, line in (("incumbent", BLUE, "-"), ("bound", ORANGE, "--")):
        ax.step(steps["seconds"], steps[column], line, where="post", color=colour, label=column)
    ax.plot(steps["seconds"].iloc[-1], solution.objective, "o", color=BLUE)
    ax.set(xlabel="seconds", ylabel="objective", xlim=(0, None))
    ax.set_title(f"{solution.status}, gap {solution.gap:.2%}")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.legend(frameon=False)
    return ax


_ROUNDING = 1e-7  # the solver's tolerance: values so near the objective are drawn as equal to it


def progress_steps(solution: Solution) -> pd.DataFrame:
    """The progress, carried on to the end of the solve, with NaN for what is not yet known."""
    last = max([solution.seconds, *solution.progress["seconds"]])
    rows = [
        *solution.progress.drop(columns="source").to_numpy(),
        (last, solution.objective, solution.bound),
    ]
    steps = pd.DataFrame(rows, columns=["seconds", "incumbent", "bound"], dtype=float)
    steps = steps.where(np.isfinite(steps))
    # An axis would magnify rounding errors into steps, if there were no others.
    values = steps[["incumbent", "bound"]]
    same = np.isclose(values, solution.objective, rtol=_ROUNDING, atol=_ROUNDING**2)
    steps[values.columns] = values.mask(same, solution.objective)
    return steps


def plot_itcan(classifier: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw ITCAN's cross-validated accuracy against h, the number of attribute arcs.

    Parameters
    ----------
    classifier : BayesNetClassifier
        Fitted with the ``itcan`` formulation, or another `bcopt.search.Incremental` search.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If the fit was no such search.
    """
    scored = {
        int(match[1]): solution
        for solution in getattr(classifier, "solutions_", [])
        if (match := re.fullmatch(r"h = (\d+)", solution.label)) and solution.validation is not None
    }
    if not scored:
        raise ValueError("plot_itcan needs a classifier fitted with the itcan formulation.")
    ax = ax or new_axes()
    sizes = sorted(scored)
    ax.plot(sizes, [100 * scored[h].validation for h in sizes], "o-", color=BLUE, ms=4)
    for h, solution in scored.items():
        if solution.label == classifier.solution_.label:
            ring: dict[str, Any] = {"ms": 12, "mfc": "none", "mec": ORANGE, "mew": 2}
            ax.plot(h, 100 * solution.validation, "o", **ring)
            ax.set_title(f"chosen: h = {h}")
    ax.locator_params(axis="x", integer=True)
    ax.margins(y=0.1)
    ax.set(xlabel="attribute arcs, h", ylabel="cross-validated accuracy (%)")
    return ax


_BARS_WIDTH, _BARS_FRAME, _PER_BAR = 6.5, 1.2, 0.26  # inches


def plot_explanation(
    explanation: pd.Series | pd.DataFrame, ax: "Axes | None" = None, *, top: int = 12
) -> "Axes":
    """Draw what each attribute adds to the log-odds of one prediction.

    Parameters
    ----------
    explanation : Series or DataFrame
        One row of ``classifier.explain(X)``.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.
    top : int, default=12
        How many attributes get their own bar. The rest share one, so the bars still add up.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If `explanation` is not one row of ``explain``.
    """
    if isinstance(explanation, pd.DataFrame) and len(explanation) == 1:
        explanation = explanation.iloc[0]
    if not isinstance(explanation, pd.Series) or not isinstance(explanation.name, tuple):
        raise ValueError("plot_explanation needs one row, such as classifier.explain(X).iloc[0].")
    label, against = map(caption, explanation.name[-2:])
    values = explanation.to_numpy(dtype=float)
    order = np.argsort(-np.abs(values[:-1]), kind="stable")
    shown = len(order) if len(order) == top + 1 else top  # one attribute needs no shared bar
    bars = [(caption(explanation.index[v]), values[v]) for v in order[:shown]]
    if len(rest := order[shown:]):
        bars.append((f"({len(rest)} other attributes)", values[rest].sum()))
    names, sizes = zip(*bars, ("(prior)", values[-1]), strict=True)

    ax = ax or new_axes(_BARS_WIDTH, _BARS_FRAME + _PER_BAR * len(names))
    drawn = ax.barh(range(len(names)), sizes, color=[BLUE if x >= 0 else RED for x in sizes])
    ax.bar_label(drawn, fmt="%+.2f", padding=3, size=8)
    ax.axvline(0, color=GREY, lw=0.8)
    ax.set_yticks(range(len(names)), names, **PLAIN)
    ax.use_sticky_edges = False
    ax.margins(x=0.16)
    ax.set(xlabel="contribution to the log-odds", ylim=(len(names) - 0.4, -0.6))
    ax.set_title(f"{label} against {against}: {values.sum():+.2f}", **PLAIN)
    return ax


# Pictures of a study

# The critical-difference diagram is measured in rows of names, from its axis down.
_RANKS_WIDTH, _RANKS_FRAME, _PER_ROW = 7.5, 1, 0.23  # inches
_BAR_SPACING = 0.45  # rows
_OVERHANG = 0.02  # of a name's line beyond the end of the axis, as a share of the axis
_MOST_TICKS = 20


def plot_critical_difference(
    ranking: Ranking | pd.DataFrame, ax: "Axes | None" = None, *, alpha: float = 0.05
) -> "Axes":
    """Draw average ranks, with a bar across each group that Nemenyi's test cannot tell apart.

    Parameters
    ----------
    ranking : Ranking or DataFrame
        What `bcopt.study.rank` returned, or a study's results, to be ranked by accuracy.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    ranking = ranking if isinstance(ranking, Ranking) else rank(ranking)
    ranks, critical = ranking.ranks.sort_values(kind="stable"), ranking.critical_difference(alpha)
    values, count = ranks.to_numpy(), len(ranks)
    groups = _groups(values, critical)
    below, half = _BAR_SPACING * len(groups) + 1, (count + 1) // 2

    ax = ax or new_axes(_RANKS_WIDTH, _RANKS_FRAME + _PER_ROW * (below + half))
    for number, (name, value) in enumerate(ranks.items()):
        side, row = (-1, number) if number < half else (1, count - 1 - number)
        x, y = (1 if side < 0 else count) + side * _OVERHANG * count, below + row
        ax.plot([value, value, x], [0, y, y], color=GREY, lw=1, clip_on=False)
        place: dict[str, Any] = {"ha": "right" if side < 0 else "left", "va": "center"}
        place |= {"xytext": (4 * side, 0), "textcoords": "offset points", "annotation_clip": False}
        ax.annotate(f"{caption(name)} ({value:.2f})", (x, y), **place, **PLAIN)
    for row, (first, last) in enumerate(groups, 1):
        bar: dict[str, Any] = {"lw": 3.5, "solid_capstyle": "round", "clip_on": False}
        ax.plot(
            values[[first, last]], [_BAR_SPACING * row] * 2, color=BLUE, marker="o", ms=2.5, **bar
        )
    ax.set(xlim=(1, count), ylim=(below + half - 0.5, 0), yticks=[])
    ax.set_xticks(range(1, count + 1, math.ceil(count / _MOST_TICKS)))
    ax.spines[:].set_visible(False)
    ax.spines["top"].set_visible(True)
    ax.xaxis.tick_top()
    ax.set_title(f"average rank; critical difference {critical:.2f} at α = {alpha:g}", size=10)
    return ax


def _groups(ranks: Any, critical: float) -> list[tuple[int, int]]:
    """Return the first and last of each longest run of ascending ranks within `critical`."""
    starts: dict[int, int] = {}
    for first, last in enumerate(np.searchsorted(ranks, ranks + critical) - 1):
        starts.setdefault(int(last), first)  # of the runs that end together, the first is longest
    return [(first, last) for last, first in starts.items() if first < last]


_ERRORS_SIDE = 4.5  # inches
_MOST_NAMED_POINTS = 8


def plot_errors(results: pd.DataFrame, x: str, y: str, ax: "Axes | None" = None) -> "Axes":
    """Draw one estimator's error against another's. Below the diagonal, `y` is the better.

    There is a point for each table, or for each split if there is one table. The tables furthest
    from the diagonal are named, where there is room.

    Parameters
    ----------
    results : DataFrame
        What `bcopt.study.compare` returned. Splits on which either failed are left out.
    x, y : str
        The estimators on the two axes.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If `x` or `y` is not in the results.
    """
    names = results["estimator"].unique().tolist()
    if x not in names or y not in names:
        raise ValueError(f"x and y must be among the estimators {names}, not {x!r} and {y!r}.")
    scores = results.pivot(index=["table", "split"], columns="estimator", values="accuracy")
    errors = 100 * (1 - scores[[x, y]].dropna())
    if by_table := results["table"].nunique() > 1:
        errors = errors.groupby("table").mean()
    points = errors.to_numpy()
    limit = _HEADROOM * points.max(initial=1)

    ax = ax or new_axes(_ERRORS_SIDE, _ERRORS_SIDE)
    ax.plot([0, limit], [0, limit], color=GREY, lw=1, zorder=1)
    ax.scatter(points[:, 0], points[:, 1], s=22, c=BLUE, alpha=0.8, lw=0, clip_on=False)
    ax.set(xlim=(0, limit), ylim=(0, limit), aspect="equal")
    ax.set_xlabel(f"{caption(x)} error (%)", **PLAIN)
    ax.set_ylabel(f"{caption(y)} error (%)", **PLAIN)
    if by_table:
        _name_points(ax, points, [caption(table) for table in errors.index])
    return ax


def _name_points(ax: "Axes", points: Any, names: list[str]) -> None:
    """Name those furthest from the diagonal, unless the name would cover a point or a name."""
    ax.apply_aspect()
    dots = ax.transData.transform(points)
    taken: list[Any] = []
    for number in np.argsort(-np.ptp(points, axis=1), kind="stable")[:_MOST_NAMED_POINTS]:
        away = 1 if points[number, 0] >= points[number, 1] else -1
        for side in (away, -away):
            place: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "center"}
            place |= {"xytext": (5 * side, 0), "textcoords": "offset points"}
            place["bbox"] = {"color": "white", "pad": 0.5}  # hides the diagonal
            text = ax.annotate(names[number], points[number], size=7, color=INK, **place, **PLAIN)
            box = text.get_window_extent().padded(3)
            if box.x0 > ax.bbox.x0 and not (box.count_contains(dots) or box.count_overlaps(taken)):
                taken.append(box)
                break
            text.remove()


def plot_coverage(curve: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """Draw accuracy against the share of cases that are not referred.

    Parameters
    ----------
    curve : DataFrame
        What `bcopt.study.accuracy_coverage` returned.
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    ax = ax or new_axes()
    curve = curve.sort_values("coverage")
    ax.plot(100 * curve["coverage"], 100 * curve["accuracy"], "-", color=BLUE)
    ax.set(xlabel="cases not referred (%)", ylabel="accuracy on them (%)")
    return ax


# The clock cannot tell shorter times apart, so they would make ratios out of noise.
_SHORTEST_SECONDS = 1e-3
_LINE_STYLES = ("-", "--", "-.", ":")


def plot_performance_profile(
    results: pd.DataFrame, ax: "Axes | None" = None, *, metric: str = "seconds"
) -> "Axes":
    """Draw the share of instances that each formulation proves within a factor of the best.

    At a factor of 1, a curve gives the share on which its formulation is the fastest. At the
    right, it gives the share that it proves at all. Higher is better.

    Parameters
    ----------
    results : DataFrame
        What `bcopt.study.compare_solves` returned. A solve counts only if it is "optimal".
    ax : matplotlib Axes, optional
        Where to draw. By default, on a new figure.
    metric : str, default="seconds"
        The column of costs, such as ``"search_nodes"``. A count below 1 is taken as 1, and a time
        below a millisecond as a millisecond.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If `results` lacks a column that is needed.

    References
    ----------
    Dolan and Moré (2002), "Benchmarking optimization software with performance profiles",
    Mathematical Programming 91.
    """
    if missing := {"instance", "formulation", "status", metric} - set(results):
        raise ValueError(
            f"The results have no column {min(missing)!r}. Give what study.compare_solves "
            "returns, and one of its columns as the metric."
        )
    floor = _SHORTEST_SECONDS if metric.endswith("seconds") else 1
    proved = results.assign(cost=results[metric].where(results["status"] == "optimal"))
    costs = proved.pivot(index="instance", columns="formulation", values="cost").clip(lower=floor)
    factors = costs.div(costs.min(axis=1), axis=0)
    end = max(_HEADROOM * factors.fillna(1).max(axis=None), 2)  # at least one doubling

    ax = ax or new_axes()
    lines, names = [], results["formulation"].unique()
    for number, name in enumerate(names):
        steps = np.unique([1, *factors[name].dropna(), end])
        shares = [100 * (factors[name] <= step).mean() for step in steps]
        style = _LINE_STYLES[number % len(_LINE_STYLES)]
        lines += ax.step(steps, shares, style, where="post", label=caption(name), clip_on=False)
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlim=(1, end), ylim=(0, 100), ylabel="instances proved (%)")
    ax.set_xlabel(f"within this factor of the least {metric.replace('_', ' ')}", **PLAIN)
    # The names come afterwards, since a legend leaves out a label that starts with an underscore.
    legend = ax.legend(lines, ["name"] * len(lines), frameon=False, loc="lower right")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=caption(name), **PLAIN)
    return ax
