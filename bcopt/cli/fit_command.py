"""``bcopt fit``."""

from pathlib import Path
from typing import Any

import click
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from bcopt import BayesNetClassifier, save, write_model
from bcopt.cli import options
from bcopt.cli.compare_command import loaded_table, pass_keep, run_study
from bcopt.cli.console import phase, progress
from bcopt.cli.methods import estimators
from bcopt.cli.show_command import summary, write_report
from bcopt.io.datasets import table_name
from bcopt.study.interrupts import stopping_at_ctrl_c


def fit(
    data: str,
    formulation: str | None,
    ensemble: bool,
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
    options.refuse_overwriting(data if Path(data).is_file() else None, output, report, program)
    method = "ensemble" if ensemble else formulation or "tan"
    model = estimators([method], settings)[method]
    with phase(f"Reading {data}"):
        X, y = loaded_table(data, reading)
    pass_keep([model], reading, [X])
    if program:
        if not isinstance(model, BayesNetClassifier):
            raise click.UsageError("--write-model needs one formulation, not an ensemble.")
        with phase(f"Writing {program}"):
            legend = write_model(model.build_model(X, y), program)
        progress(f"Wrote {program} and {legend}")

    progress(
        f"Fitting {method} to {data}: {len(X):,} rows, {X.shape[1]:,} attributes, "
        f"{y.nunique():,} classes in {y.name!r}"
    )
    try:
        with phase("Fitting", hidden=log), stopping_at_ctrl_c():
            model.set_params(verbose=log).fit(X, y).set_params(verbose=False)
    except KeyboardInterrupt:
        if hasattr(model, "solutions_"):
            if output:
                save(model.set_params(verbose=False), path := options.interrupted(output))
                click.echo(f"Wrote the best model so far to {path}", err=True)
            click.echo(summary(model))
        raise
    if output:
        save(model, output)
        progress(f"Wrote {output}")
    click.echo(summary(model))

    scores = None
    if cv:
        progress(f"Cross-validating on {cv} folds")
        folds, seed = StratifiedKFold(cv, shuffle=True), settings.get("seed", 0)
        scores = run_study({method: model}, {table_name(data): (X, y)}, folds, random_state=seed)
    if report:  # before the scores, whose reader may have closed the pipe by now
        write_report(model, report, scores)
    if scores is not None:
        click.echo(_scores(scores))


def _scores(scores: pd.DataFrame) -> str:
    lines = [f"\nCross-validation, mean ± deviation over {scores['accuracy'].count()} folds"]
    for metric in ("accuracy", "kappa", "log_loss"):
        lines.append(f"{metric:<10} {scores[metric].mean():.4f} ± {scores[metric].std():.4f}")
    return "\n".join(lines)
