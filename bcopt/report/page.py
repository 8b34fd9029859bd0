"""A fitted model as one HTML page."""

from inspect import isfunction
from os import PathLike
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from sklearn.utils.validation import check_is_fitted

from bcopt.estimators.base import NetworkEstimator
from bcopt.estimators.ensemble import BayesNetEnsemble
from bcopt.io.export import graph_of
from bcopt.io.storage import write_text
from bcopt.milp.formulation import Formulation
from bcopt.network.fitted import FittedNetwork, overview
from bcopt.report.network import FONT, lay_out
from bcopt.report.plots import progress_steps
from bcopt.report.style import BLUE, ORANGE
from bcopt.solver.solution import Solution

_CHART = {"width": 480, "height": 160}  # of the progress chart, in pixels


def write_report(
    model: NetworkEstimator | FittedNetwork,
    path: str | PathLike[str],
    scores: pd.DataFrame | None = None,
) -> None:
    """Write a model's network, formulation, proof, progress and log as one HTML page.

    The page holds no script and fetches nothing. Writing it needs no plotting library.

    Parameters
    ----------
    model : BayesNet, BayesNetClassifier, BayesNetEnsemble or FittedNetwork
        Fitted or loaded. An ensemble gets a section for each member. A network by itself has only
        its graph and tables to show.
    path : path
        The file, which is replaced if it exists.
    scores : DataFrame, optional
        What `bcopt.study.compare` returned, to be shown as means and deviations.

    Raises
    ------
    TypeError
        If `model` is of another kind.
    ValueError
        If it is not fitted, or `scores` are not a study's results.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from bcopt import BayesNetClassifier, load_table
    >>> model = BayesNetClassifier().fit(*load_table("iris"))
    >>> with TemporaryDirectory() as folder:
    ...     write_report(model, Path(folder, "iris.html"))
    ...     "Proved optimal" in Path(folder, "iris.html").read_text(encoding="utf-8")
    True
    """
    if not isinstance(model, NetworkEstimator | FittedNetwork):
        raise TypeError(
            "write_report needs one of bcopt's estimators or networks, not a "
            f"{type(model).__name__}. For a pipeline, give its last step."
        )
    if not isinstance(model, FittedNetwork):
        check_is_fitted(model)
    members = model.estimators_ if isinstance(model, BayesNetEnsemble) else [model]
    graph = graph_of(members[0])
    templates = Environment(
        loader=PackageLoader("bcopt.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        model=model,
        settings=repr(model),
        is_classifier=hasattr(model, "classes_"),
        graph=graph,
        members=[_section(member) for member in members],
        scores=None if scores is None else _score_rows(scores),
        font=FONT,
        chart=_CHART,
    )
    write_text(path, page)


def _section(member: Any) -> dict[str, Any]:
    if isinstance(member, FittedNetwork):
        drawing = {"layout": lay_out(member.graph), "arcs": list(member.graph.edges)}
        return drawing | {"factors": overview(member), "solution": None, "solutions": []}
    formulation = member.formulation
    name = formulation if isinstance(formulation, str) else None
    return {
        "name": name,
        "formulation": _formulation_text(
            member._resolve(formulation) if name or formulation is None else formulation
        ),
        "layout": lay_out(member.graph_),
        "arcs": sorted(member.graph_.edges(data="strength"), key=lambda arc: -arc[2]),
        "factors": overview(member.network_),
        "solution": member.solution_,
        "solutions": member.solutions_,
        "progress": _progress(member.solution_),
    }


def _formulation_text(formulation: Any) -> str:
    """One part to a line, since scikit-learn's repr leaves some of a long formulation out."""
    if not isinstance(formulation, Formulation):
        return repr(formulation)
    parts = [
        ("maximise", formulation.objective),
        ("then", formulation.then),
        *(("subject to", constraint) for constraint in formulation.constraints),
        ("acyclicity", formulation.acyclicity),
        ("search", formulation.search),
    ]
    return "\n".join(
        f"{role:<12}{part.__name__ if isfunction(part) else ' '.join(repr(part).split())}"
        for role, part in parts
        if part is not None
    )


def _progress(solution: Solution) -> dict[str, Any]:
    """The incumbent and the bound as SVG paths, with the ends of both axes."""
    steps = progress_steps(solution).set_index("seconds")
    low, high, end = steps.min(axis=None), steps.max(axis=None), steps.index[-1]
    lines = []
    for name, colour in (("incumbent", BLUE), ("bound", ORANGE)):
        moves: list[str] = []
        for seconds, value in steps[name].dropna().items():
            x = _CHART["width"] * seconds / (end or 1)
            y = _CHART["height"] * ((high - value) / (high - low) if high > low else 0.5)
            moves.append(f"H{x:.1f}V{y:.1f}" if moves else f"M{x:.1f} {y:.1f}")
        lines.append((name, colour, "".join(moves)))
    return {"lines": lines, "low": low, "high": high, "end": end}


def _score_rows(scores: pd.DataFrame) -> list[list[Any]]:
    needed = ["table", "estimator", "accuracy", "kappa", "log_loss", "error"]
    if not isinstance(scores, pd.DataFrame) or not set(needed) <= set(scores):
        raise ValueError(f"scores must be what bcopt.study.compare returns, with columns {needed}.")

    def spread(values: pd.Series, form: str) -> str:
        known = [x for x in (values.mean(), values.std()) if pd.notna(x)]
        return " ± ".join(format(x, form) for x in known) or "–"

    return [
        [
            *names,
            spread(fits["accuracy"], ".1%"),
            spread(fits["kappa"], ".3f"),
            spread(fits["log_loss"], ".3f"),
            len(fits),
            fits["error"].count(),
        ]
        for names, fits in scores.groupby(["table", "estimator"], sort=False)
    ]
