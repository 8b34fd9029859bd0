"""What each command does, in the order of `--help`, and then the steps that several share."""

import csv
import re
from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold

from bcopt import study
from bcopt.cli.console import (
    interrupted,
    is_shown,
    phase,
    progress,
    refuse_overwriting,
    shows_bar,
    unfinished,
    warn,
)
from bcopt.cli.methods import DEFAULT_NETWORK, estimators
from bcopt.credible import NearOptimal, near_optimal
from bcopt.data.cleaning import as_text, labelled_rows
from bcopt.data.columns import Categorical, Column, Numeric, distinct_texts, labels_index
from bcopt.data.encoding import is_empty
from bcopt.estimators.base import pass_on_interrupt
from bcopt.estimators.bayes_net import BayesNet
from bcopt.io import network_files
from bcopt.io.datasets import load_folder, load_nodes, load_table, read_source, table_name
from bcopt.io.export import export, graph_of, write_model
from bcopt.io.model_file import load, save
from bcopt.io.score_files import read_scores
from bcopt.io.storage import inner_name, write_text
from bcopt.io.table_layout import Options
from bcopt.milp.formulation import Formulation
from bcopt.network.fitted import FittedNetwork, Shown, overview
from bcopt.objectives import ListedScores
from bcopt.report.page import write_report
from bcopt.report.style import short_number
from bcopt.solver.backends import Highs
from bcopt.solver.solution import InfeasibleError, Solution
from bcopt.solving import solve
from bcopt.study.runner import REMARKS, stopping_at_ctrl_c


def fit(
    data: str,
    formulation: str | None,
    ensemble: bool,
    no_target: bool,
    output: Path | None,
    log: bool,
    cv: int | None,
    report: Path | None,
    program: Path | None,
    settings: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Fit one method to one table, and write what the options ask for."""
    if ensemble and formulation:
        raise click.UsageError("Give --formulation or --ensemble, not both.")
    if no_target and (ensemble or cv or "target" in reading):
        raise click.UsageError("--ensemble, --cv and --target need a class. Leave out --no-target.")
    refuse_overwriting(data if Path(data).is_file() else None, output, report, program)
    method = "ensemble" if ensemble else formulation or (DEFAULT_NETWORK if no_target else "tan")
    model = estimators([method], settings, has_class=not no_target)[method]
    with phase(f"Reading {data}"):
        X, y = (load_nodes(data, **reading), None) if no_target else _loaded_table(data, reading)
    _pass_keep([model], reading, [X])
    if program:
        if not hasattr(model, "build_model"):
            raise click.UsageError("--write-model needs one formulation, not an ensemble.")
        with phase(f"Writing {program}"):
            legend = write_model(model.build_model(X, y), program)
        progress(f"Wrote {program} and {legend}")

    size = f"{len(X):,} rows, {X.shape[1]:,} attributes"
    classes = "no class" if y is None else f"{y.nunique():,} classes in {y.name!r}"
    progress(f"Fitting {method} to {data}: {size}, {classes}")
    try:
        with phase("Fitting", hidden=log), stopping_at_ctrl_c():
            model.set_params(verbose=log).fit(X, y).set_params(verbose=False)
    except KeyboardInterrupt:
        if hasattr(model, "solutions_"):
            if output:
                save(model.set_params(verbose=False), path := interrupted(output))
                click.echo(f"Wrote the best model so far to {path}", err=True)
            click.echo(_model_text(model))
        raise
    if output:
        save(model, output)
        progress(f"Wrote {output}")
    click.echo(_model_text(model))

    scores = None
    if cv:
        progress(f"Cross-validating on {cv} folds")
        folds, seed = StratifiedKFold(cv, shuffle=True), settings.get("seed", 0)
        scores = _run_study({method: model}, {table_name(data): (X, y)}, folds, random_state=seed)
    if report:  # before the scores, whose reader may have closed the pipe by now
        write_report(model, report, scores)
        progress(f"Wrote {report}")
    if scores is not None:
        click.echo(_scores_text(scores))


def _scores_text(scores: pd.DataFrame) -> str:
    lines = [f"\nCross-validation, mean ± deviation over {scores['accuracy'].count()} folds"]
    for metric in ("accuracy", "kappa", "log_loss"):
        lines.append(f"{metric:<10} {scores[metric].mean():.4f} ± {scores[metric].std():.4f}")
    return "\n".join(lines)


def predict(model: str, data: str, output: Path | None, reading: dict[str, Any]) -> None:
    """Write the label and the probabilities of each row of `data`, or its completed cells."""
    refuse_overwriting(model, data, output)
    estimator = _loaded(model)
    if isinstance(estimator, FittedNetwork):
        raise ValueError(f"{model} is a network by itself, and no estimator. Query it in Python.")
    fitted = estimator._fits[0]
    table = _read(data, fitted.columns, reading)
    names = labels_index(fitted.names)
    X = table.set_axis(names, axis=1) if fitted.named else table.to_numpy(object)
    if isinstance(estimator, BayesNet):
        header = distinct_texts([*names, "log_likelihood"])
        result = pd.DataFrame(estimator.impute(X)).set_axis(header[:-1], axis=1).infer_objects()
        result[header[-1]] = estimator.score_samples(X)
    else:
        probabilities = estimator.predict_proba(X)
        header = distinct_texts([fitted.target, *(f"P({x})" for x in estimator.classes_)])
        result = pd.DataFrame(probabilities, columns=header[1:])
        result.insert(0, header[0], estimator.classes_[probabilities.argmax(axis=1)])
    if output:
        write_text(output, _as_csv(result))
    else:
        # With color, click leaves escape characters in a label alone.
        click.echo(_as_csv(result), nl=False, color=True)


def _read(data: str, columns: list[Column], reading: dict[str, Any]) -> pd.DataFrame:
    """Read the model's columns, as they were read for training."""
    named = {as_text(str(column.name)): column for column in columns}
    if len(named) < len(columns):
        raise ValueError("Two of the model's columns are spelled alike. Predict from Python.")
    labels = {name: c.levels for name, c in named.items() if isinstance(c, Categorical)}
    labels |= {x: [] for x, c in named.items() if isinstance(c, Numeric) and is_empty(c)}
    # A column without levels was empty or left out in training, so it may be absent.
    needed = [name for name in named if labels.get(name) != []] or list(named)
    labels = {name: levels for name, levels in labels.items() if name in needed}
    wanted = Options(columns=needed, labels=labels, numeric="all", keep_rows=True, **reading)
    table = read_source(data, wanted)[0].reset_index(drop=True)
    for name, known in labels.items():
        unseen = table[name][table[name].notna() & ~table[name].isin(known)]
        if known and len(unseen):
            warn(
                f"Column {name!r} has values that training did not see, such as "
                f"{unseen.iloc[0]!r}, in {len(unseen):,} of {len(table):,} rows. "
                "They count as unobserved."
            )
    return table.reindex(columns=list(named))


def show(model: str, log: bool, report: Path | None) -> None:
    """Print a saved model."""
    refuse_overwriting(model, report)
    estimator = _model(model)
    if report:
        write_report(estimator, report)
        progress(f"Wrote {report}")
    for solution in getattr(estimator, "solutions_", ()) if log else ():
        click.echo(f"=== {solution.label} ===\n{solution.log}")
    click.echo(_model_text(estimator))
    if not hasattr(estimator, "estimators_"):
        for shown in overview(getattr(estimator, "network_", estimator)):
            click.echo(f"\n{_factor_text(shown)}")


def _factor_text(shown: Shown) -> str:
    rows = [shown.header, *shown.rows] if shown.rows else [(shown.note,)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n  ".join([shown.title, *lines])


def export_model(model: str, file: Path, format: str | None) -> None:
    """Write a saved model in another format."""
    refuse_overwriting(model, file)
    export(_model(model), file, format)
    progress(f"Wrote {file}")


def solve_file(
    file: str,
    acyclicity: str,
    time_limit: float | None,
    log: bool,
    within: float | None,
    limit: int | None,
    output: Path | None,
) -> None:
    """Maximise the scores in `file`, and print the best network, or those near it."""
    if limit and within is None:
        raise click.UsageError("--limit needs --within.")
    refuse_overwriting(file, output)
    with phase(f"Reading {file}"):
        scores = read_scores(file)
    sets = sum(map(len, scores.values()))
    progress(f"Solving {file}: {len(scores):,} nodes, {sets:,} parent sets")
    formulation = Formulation(ListedScores(scores)).set_params(acyclicity=acyclicity)
    solver = Highs() if time_limit is None else Highs(time_limit=time_limit)

    arguments: dict[str, Any] = {"solver": solver, "verbose": log}
    arguments |= {"limit": limit} if limit else {}

    found: Solution | NearOptimal | None = None
    try:
        with phase("Solving" if within is None else "Listing", hidden=log), stopping_at_ctrl_c():
            if within is None:
                found = solve(formulation, list(scores), **arguments)
                pass_on_interrupt(found.status)
            else:
                found = near_optimal(formulation, list(scores), within, **arguments)
    except KeyboardInterrupt:
        output = interrupted(output) if output else None
        raise
    except InfeasibleError:
        raise ValueError(
            f"Every choice of the parent sets in {file} has a cycle. "
            "List a score with no parents for each node."
        ) from None
    finally:
        if found is not None:  # what has been found is kept at Ctrl-C too
            if output:
                with phase(f"Writing {output}"):
                    write_text(output, _as_csv(_table_of(found)))
                progress(f"Wrote {output}")
            click.echo(_solve_text(found) if isinstance(found, Solution) else _listing_text(found))


def _solve_text(solution: Solution) -> str:
    arcs = [f"  {parent} -> {child}" for parent, child in solution.arcs]
    return "\n".join([repr(solution), "", "Arcs", *(arcs or ["  none"])])


_PRINTED_NETWORKS = 10  # the rest go to --output


def _listing_text(near: NearOptimal) -> str:
    """Return the proof, how far the list is complete, its best networks, and the arcs."""
    extent = "complete for the file's parent sets" if near.complete else "incomplete"
    if not near.complete and near.complete_within is not None:
        extent += f" past a margin of {near.complete_within:.6g}"
    lines = [
        repr(near.solution),
        f"{'networks':<10} {len(near):,} within {near.within:g}, {extent}",
    ]

    lines += ["", "Networks, best first, with each node as [child|parents]"]
    for objective, graph in zip(near.objectives, near[:_PRINTED_NETWORKS], strict=False):
        families = (
            f"[{v}|{' '.join(graph.pred[v])}]" if graph.pred[v] else f"[{v}]" for v in graph
        )
        lines.append(f"  {objective:.10g}  {''.join(families)}")
    if len(near) > _PRINTED_NETWORKS:
        lines.append(f"  and {len(near) - _PRINTED_NETWORKS:,} more: --output writes them all")

    arcs = near.arc_probabilities().stack().sort_values(ascending=False, kind="stable")
    rows = [
        f"  {short_number(p):<8}  {parent} -> {child}" for (parent, child), p in arcs.items() if p
    ]
    title = "Arcs, with their probabilities within this list"
    return "\n".join([*lines, "", title, *(rows or ["  none"])])


def _table_of(found: Solution | NearOptimal) -> pd.DataFrame:
    """Return a row for each arc of a solve, or for each listed network with its nodes' parents."""
    if isinstance(found, Solution):
        return pd.DataFrame(found.arcs, columns=["parent", "child"])
    columns: list[Any] = [found.objectives, found._probabilities]
    for chosen in found._found.choices.T:
        families, codes = np.unique(chosen, return_inverse=True)
        parents = [" ".join(str(u) for u, _ in found._arcs[i]) for i in families.tolist()]
        columns.append(pd.Categorical.from_codes(codes, parents))
    header = distinct_texts(["objective", "probability", *found.solution.nodes])
    return pd.DataFrame(dict(zip(header, columns, strict=True)))


def compare(
    data: tuple[str, ...],
    methods: tuple[str, ...],
    protocol: str | tuple[int, int],
    metric: str,
    jobs: int | None,
    scheduler: str | None,
    checkpoint: Path | None,
    output: Path | None,
    settings: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Run a study, and print its means and ranks."""
    files = {source for source in data if Path(source).is_file()}
    refuse_overwriting(*files, checkpoint, output)
    models = estimators(methods, settings, baselines=True)
    with phase("Reading the tables"):
        tables = _tables(data, reading)
    _pass_keep(models.values(), reading, [X for X, _ in tables.values()])
    progress(f"Comparing {', '.join(models)} on {', '.join(tables)}")
    running = {"n_jobs": jobs, "scheduler": scheduler, "checkpoint": checkpoint}
    try:
        results = _run_study(
            models, tables, _splitter(protocol), random_state=settings.get("seed", 0), **running
        )
    except KeyboardInterrupt as interrupt:
        _keep_finished(getattr(interrupt, "results", pd.DataFrame()), checkpoint, output)
        raise
    if output:
        write_text(output, _as_csv(results))
        progress(f"Wrote {output}")
    _print_means_and_ranks(results, metric)


def _splitter(protocol: str | tuple[int, int]) -> Any:
    if isinstance(protocol, str):
        return protocol
    runs, folds = protocol
    return RepeatedStratifiedKFold(n_splits=folds, n_repeats=runs)


def _keep_finished(finished: pd.DataFrame, checkpoint: Path | None, output: Path | None) -> None:
    """Say where the fits that finished before Ctrl-C are. They never replace a whole study."""
    if len(finished) and checkpoint:
        progress(f"{len(finished)} finished fits are in {checkpoint}. The same command resumes.")
    elif len(finished) and output:
        path = unfinished(output, "partial")
        write_text(path, _as_csv(finished))
        progress(f"Wrote {len(finished)} finished fits to {path}")


def _print_means_and_ranks(results: pd.DataFrame, metric: str) -> None:
    means = study.summarize(results, metric)
    click.echo(f"{metric}\n{means.to_string(float_format='{:.4f}'.format)}")
    if results.dropna(subset=metric)["estimator"].nunique() > 1:
        ranking = study.rank(results, metric)
        blocks = "tables" if results["table"].nunique() > 1 else "splits"
        click.echo(f"\nAverage rank over {ranking.blocks} {blocks}")
        click.echo(ranking.ranks.to_string(header=False, float_format="{:.2f}".format))
        click.echo(
            f"Friedman p = {ranking.friedman()[1]:.3g}; "
            f"Nemenyi's critical difference at 0.05 is {ranking.critical_difference():.2f}"
        )


def _tables(sources: tuple[str, ...], reading: dict[str, Any]) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for source in sources:
        if not Path(source).is_dir():
            found = {table_name(source): _loaded_table(source, reading)}
        elif reading:
            raise click.UsageError(
                f"--{min(reading).replace('_', '-')} does not apply to the folder {source}. "
                "List its files instead."
            )
        else:
            found = load_folder(source)
        if twice := found.keys() & tables.keys():
            raise ValueError(f"Two tables are named {min(twice)!r}. Rename one.")
        tables |= found
    return tables


# Shared steps


def _model(path: str) -> Any:
    is_network_file = inner_name(Path(path)).suffix.lower() in network_files.SUFFIXES
    return network_files.read_network(path) if is_network_file else _loaded(path)


def _loaded(path: str) -> Any:
    if isinstance(model := load(path), Solution):
        raise ValueError(f"{path} is a solution, which has no factors. Read it with bcopt.load.")
    return model


def _model_text(model: Any) -> str:
    """Return the solve that gave the structure, or one line for each member, and the arcs."""
    if hasattr(model, "estimators_"):
        solves = [member.solution_ for member in model.estimators_]
        lines = [
            f"member {number:<3} {s.status}, objective {s.objective:.10g}, gap {s.gap:.2%}, "
            f"{len(s.arcs)} arcs, {s.seconds:.2f} s"
            for number, s in enumerate(solves, 1)
        ]
        title = "Arcs of any member, with their mean strengths"
    elif isinstance(model, FittedNetwork):
        lines, title = [repr(model)], "Arcs"
    else:
        lines, title = [repr(model.solution_)], "Arcs, with their strengths"
        if len(model.solutions_) > 1:
            lines.append(f"{'solves':<10} {len(model.solutions_)}")
        if (pooled := len(model._fits[0].networks)) > 1:
            title = f"Arcs of the first of {pooled} networks, with their strengths"
    if hasattr(model, "selected_features_"):
        lines.append(f"{'selected':<10} {len(model.selected_features_)} of {model.n_features_in_}")
    graph = graph_of(model)
    text = dict(zip(graph, distinct_texts(graph), strict=True))
    arcs = {f"{text[u]} -> {text[v]}": x for u, v, x in graph.edges(data="strength")}
    width = max(map(len, arcs), default=0)
    rows = [f"  {arc}" if x is None else f"  {arc:<{width}}  {x:.4g}" for arc, x in arcs.items()]
    return "\n".join([*lines, "", title, *(rows or ["  none"])])


def _run_study(models: dict[str, Any], tables: Any, protocol: Any, **options: Any) -> pd.DataFrame:
    """Run a study, and pass on its fits' failures, warnings and caveats."""
    results = study.compare(models, tables, protocol, progress=shows_bar(), **options)
    if results["error"].notna().all():
        raise ValueError(f"Every fit failed. The first: {results['error'].iloc[0]}")
    for column, verb in REMARKS.items():
        for (table, method), messages in results.groupby(["table", "estimator"])[column]:
            if count := messages.count():
                lines = chain(*map(str.splitlines, messages.dropna()))
                if new := next((line for line in lines if not is_shown(line)), None):
                    warn(f"{count} of {len(messages)} fits of {method} to {table} {verb}: {new}")
    return results


def _loaded_table(source: str, reading: dict[str, Any]) -> tuple[pd.DataFrame, pd.Series]:
    """Load a table. Nothing can be learned from a row without a label, even with --keep-rows."""
    X, y = load_table(source, **reading)
    labelled = labelled_rows(y.set_axis(pd.RangeIndex(1, len(y) + 1, name="row")))
    return X[labelled], y[labelled]


def _pass_keep(models: Iterable[Any], reading: dict[str, Any], tables: list[pd.DataFrame]) -> None:
    """Tell bcopt's estimators of the attributes in --keep, which they might leave out too."""
    keep = reading.get("keep", ())
    if keep != "all":
        keep = [name for name in keep if all(name in X for X in tables)]
    for model in models:
        if keep and "keep" in model.get_params():
            model.set_params(keep=keep)


# A number, or a sign on its own, is no formula.
_FORMULA = re.compile(r"(?![-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?\Z)(\s*[-+=@]|[\t\r])")


def _as_csv(table: pd.DataFrame) -> str:
    """Return the table as text, with an apostrophe before whatever looks like a formula."""
    table = table.copy()
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].map(_inert, na_action="ignore")
    write = partial(table.to_csv, index=False, header=[*map(_inert, table)], lineterminator="\n")
    text = write()
    # The csv module may leave a carriage return in a cell unquoted, where it would start a row.
    return write(quoting=csv.QUOTE_NONNUMERIC) if "\r" in text else text


def _inert(value: object) -> str:
    return f"'{value}" if _FORMULA.match(str(value)) else str(value)
