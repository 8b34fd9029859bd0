"""``bcopt predict``."""

from pathlib import Path
from typing import Any

import click
import pandas as pd

from bcopt import load
from bcopt.atomic import write_text
from bcopt.cli import options
from bcopt.cli.console import warn
from bcopt.cli.csv_output import as_csv
from bcopt.data.cleaning import as_text
from bcopt.data.columns import Categorical, Column, Numeric
from bcopt.data.schema import is_empty
from bcopt.data.spelling import distinct_texts
from bcopt.io.datasets import read_source
from bcopt.io.layout import Options
from bcopt.predictor import learned_of


def predict(model: str, data: str, output: Path | None, reading: dict[str, Any]) -> None:
    """Write the label and the probabilities of each row of `data`."""
    options.refuse_overwriting(model, data, output)
    estimator = load(model)
    learned = learned_of(estimator)[0]
    table = _read(data, learned.columns, reading)
    if not learned.named:
        probabilities = estimator.predict_proba(table.to_numpy(object))
    else:
        names = pd.Index(learned.names, dtype=object, tupleize_cols=False)
        probabilities = estimator.predict_proba(table.set_axis(names, axis=1))

    header = distinct_texts([learned.target, *(f"P({x})" for x in estimator.classes_)])
    result = pd.DataFrame(probabilities, columns=header[1:])
    result.insert(0, header[0], estimator.classes_[probabilities.argmax(axis=1)])
    if output:
        write_text(output, as_csv(result))
    else:
        # With color, click leaves escape characters in a label alone.
        click.echo(as_csv(result), nl=False, color=True)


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
