"""``bcopt compare``."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import click
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold

from bcopt import load_folder, load_table, study
from bcopt.atomic import write_text
from bcopt.cli import options
from bcopt.cli.console import is_shown, phase, progress, shows_bar, warn
from bcopt.cli.csv_output import as_csv
from bcopt.cli.methods import estimators
from bcopt.data.cleaning import labelled_rows
from bcopt.io.datasets import table_name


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
    options.refuse_overwriting(*files, checkpoint, output)
    models = estimators(methods, settings, baselines=True)
    with phase("Reading the tables"):
        tables = _tables(data, reading)
    pass_keep(models.values(), reading, [X for X, _ in tables.values()])
    progress(f"Comparing {', '.join(models)} on {', '.join(tables)}")
    running = {"n_jobs": jobs, "scheduler": scheduler, "checkpoint": checkpoint}
    try:
        results = run_study(
            models, tables, _splitter(protocol), random_state=settings.get("seed", 0), **running
        )
    except KeyboardInterrupt as interrupt:
        _keep(getattr(interrupt, "results", pd.DataFrame()), checkpoint, output)
        raise
    if output:
        write_text(output, as_csv(results))
        progress(f"Wrote {output}")
    _print_means_and_ranks(results, metric)


def _splitter(protocol: str | tuple[int, int]) -> Any:
    if isinstance(protocol, str):
        return protocol
    runs, folds = protocol
    return RepeatedStratifiedKFold(n_splits=folds, n_repeats=runs)


def _keep(finished: pd.DataFrame, checkpoint: Path | None, output: Path | None) -> None:
    """Say where the fits that finished before Ctrl-C are. They never replace a whole study."""
    if len(finished) and checkpoint:
        progress(f"{len(finished)} finished fits are in {checkpoint}. The same command resumes.")
    elif len(finished) and output:
        partial = options.unfinished(output, "partial")
        write_text(partial, as_csv(finished))
        progress(f"Wrote {len(finished)} finished fits to {partial}")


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


def run_study(models: dict[str, Any], tables: Any, protocol: Any, **options: Any) -> pd.DataFrame:
    """Run a study, and pass on its fits' failures, warnings and caveats."""
    results = study.compare(models, tables, protocol, progress=shows_bar(), **options)
    if results["error"].notna().all():
        raise ValueError(f"Every fit failed. The first: {results['error'].iloc[0]}")
    verbs = {"error": "failed", "warning": "warned", "caveats": "have a caveat"}
    for column, verb in verbs.items():
        for (table, method), messages in results.groupby(["table", "estimator"])[column]:
            if count := messages.count():
                lines = chain(*map(str.splitlines, messages.dropna()))
                if new := next((line for line in lines if not is_shown(line)), None):
                    warn(f"{count} of {len(messages)} fits of {method} to {table} {verb}: {new}")
    return results


def _tables(sources: tuple[str, ...], reading: dict[str, Any]) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for source in sources:
        if not Path(source).is_dir():
            found = {table_name(source): loaded_table(source, reading)}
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


def loaded_table(source: str, reading: dict[str, Any]) -> tuple[pd.DataFrame, pd.Series]:
    """Load a table. Nothing can be learned from a row without a label, even with --keep-rows."""
    X, y = load_table(source, **reading)
    labelled = labelled_rows(y.set_axis(pd.RangeIndex(1, len(y) + 1, name="row")))
    return X[labelled], y[labelled]


def pass_keep(models: Iterable[Any], reading: dict[str, Any], tables: list[pd.DataFrame]) -> None:
    """Tell bcopt's estimators of the attributes in --keep, which they might leave out too."""
    keep = reading.get("keep", ())
    if keep != "all":
        keep = [name for name in keep if all(name in X for X in tables)]
    for model in models:
        if keep and "keep" in model.get_params():
            model.set_params(keep=keep)
