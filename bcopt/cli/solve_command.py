"""``bcopt solve``."""

from pathlib import Path

import click
import pandas as pd

from bcopt import Formulation, Highs, InfeasibleError, Solution, read_scores, solve
from bcopt.atomic import write_text
from bcopt.cli import options
from bcopt.cli.console import phase, progress
from bcopt.cli.csv_output import as_csv
from bcopt.objectives import ListedScores
from bcopt.predictor import pass_on
from bcopt.study.interrupts import stopping_at_ctrl_c


def solve_file(
    file: str, acyclicity: str, time_limit: float | None, log: bool, output: Path | None
) -> None:
    """Maximise the scores in `file`, and print the result."""
    options.refuse_overwriting(file, output)
    with phase(f"Reading {file}"):
        scores = read_scores(file)
    sets = sum(map(len, scores.values()))
    progress(f"Solving {file}: {len(scores):,} nodes, {sets:,} parent sets")
    formulation = Formulation(ListedScores(scores)).set_params(acyclicity=acyclicity)
    solver = Highs() if time_limit is None else Highs(time_limit=time_limit)

    solution = None
    try:
        with phase("Solving", hidden=log), stopping_at_ctrl_c():
            solution = solve(formulation, list(scores), solver=solver, verbose=log)
            pass_on(solution.status)
    except KeyboardInterrupt:
        output = options.interrupted(output) if output else None
        raise
    except InfeasibleError:
        raise ValueError(
            f"Every choice of the parent sets in {file} has a cycle. "
            "List a score with no parents for each node."
        ) from None
    finally:
        if solution is not None:  # the best structure so far is kept at Ctrl-C too
            if output:
                write_text(output, as_csv(pd.DataFrame(solution.arcs, columns=["parent", "child"])))
                progress(f"Wrote {output}")
            click.echo(_summary(solution))


def _summary(solution: Solution) -> str:
    arcs = [f"  {parent} -> {child}" for parent, child in solution.arcs]
    return "\n".join([repr(solution), "", "Arcs", *(arcs or ["  none"])])
