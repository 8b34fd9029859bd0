"""The options that several commands share. Each group arrives as one dict of those given."""

import ast
from collections.abc import Callable
from functools import wraps
from itertools import chain, count
from pathlib import Path
from typing import Any

import click

# The help lists these names. They are spelled out here because importing their owners takes
# seconds, and a test keeps each list equal to its owner's.
CATALOGUE = (
    "aode", "ban", "bcom", "chow_liu", "discriminative", "exact_dag", "forest", "given", "itcan",
    "k_best", "kdb", "max_margin", "naive_bayes", "semi_naive", "tan",
)  # fmt: skip
BASELINES = ("gradient_boosting", "logistic", "majority", "random_forest", "svm")
MEASURES = ("chi2", "g", "discrete", "knn", "gaussian", "kernel")
METRICS = ("accuracy", "kappa", "log_loss", "fit_seconds", "predict_seconds", "arcs", "gap")
EXPORTS = ("xmlbif", "dot", "graphml")
DENSITIES = ("auto", "discrete", "gaussian", "kde", "flexible", "student")
DISCRETIZERS = ("mdlp", "quantile", "uniform")
MISSING = ("category", "impute", "ignore")
ENCODINGS = ("auto", "powers", "order", "cuts")

_LARGEST_SEED = 2**32 - 1  # that NumPy takes

Command = Callable[..., None]


class Output(click.Path):
    """A file to write. A missing folder is reported before the work, not after."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, readable=False, writable=True, path_type=Path)

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if not Path(value).parent.is_dir():
            self.fail(f"there is no folder {Path(value).parent}.", param, ctx)
        return super().convert(value, param, ctx)


def refuse_overwriting(*paths: str | Path | None) -> None:
    """Refuse a file that stands twice among a command's inputs and outputs."""
    files = [Path(path).resolve() for path in paths if path is not None]
    if twice := [file for file in files if files.count(file) > 1]:
        raise click.UsageError(f"{twice[0]} is given twice, and would be overwritten.")


def unfinished(output: Path, word: str) -> Path:
    """Name a file beside `output` for what Ctrl-C has left, so that it replaces no older one."""
    marks = chain([word], (f"{word}-{number}" for number in count(2)))
    paths = (output.with_stem(f"{output.stem}.{mark}") for mark in marks)
    return next(path for path in paths if not path.exists())


def interrupted(output: Path) -> Path:
    """Return `output`, unless an interrupted result would replace a file there."""
    return unfinished(output, "interrupted") if output.is_file() else output


def literal(text: str) -> Any:
    """Read a Python literal; anything else is text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def protocol(text: str) -> str | tuple[int, int]:
    """Read a protocol's name, or else its numbers of runs and of folds."""
    if text in ("bcom", "itcan"):
        return text
    runs, _, folds = text.rpartition("x")
    if not (folds.isdecimal() and int(folds) > 1 and (runs or "1").isdecimal()):
        raise click.BadParameter(f"{text!r} is not bcom, itcan, a number of folds, or such as 3x5.")
    return int(runs or 1), int(folds)


def _group(name: str, **options: dict[str, Any]) -> Callable[[Command], Command]:
    """Make a decorator that adds `options`, and passes those given as the one argument `name`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathered(**arguments: Any) -> None:
            values = {key: arguments.pop(key) for key in options}
            given = {key: value for key, value in values.items() if value not in (None, ())}
            command(**arguments, **{name: given})

        for key, settings in reversed(options.items()):
            click.option(f"--{key.replace('_', '-')}", **settings)(gathered)
        return gathered

    return decorate


def _option(help: str, type: Any = str, metavar: str | None = None, **more: Any) -> dict[str, Any]:
    return {"help": help, "type": type, "metavar": metavar, **more}


def _columns(help: str) -> dict[str, Any]:
    return _option(
        f"{help} Repeat it, or give 'all'.",
        metavar="COLUMN",
        multiple=True,
        callback=lambda ctx, param, names: "all" if names == ("all",) else names,
    )


_DIALECT = {
    "gaps": _option(
        "What marks a missing value, in place of ?, NA, NULL and the like. Repeat it.",
        multiple=True,
    ),
    "encoding": _option("Such as cp1252.  [default: detected]", metavar="NAME"),
    "delimiter": _option("One character, 'tab' or 'space'.  [default: detected]", metavar="CHAR"),
    "decimal": _option("The decimal mark.  [default: detected]", click.Choice(".,")),
    "header": _option(
        "The line of the column names, or 0 for none.  [default: detected]", int, "LINE"
    ),
    "sheet": _option("The worksheet of an Excel file.", metavar="NAME"),
}
dialect_options = _group("reading", **_DIALECT)
table_options = _group(
    "reading",
    target=_option("The column of class labels.  [default: the last]", metavar="COLUMN"),
    categorical=_columns("A column of labels, even if they look like numbers."),
    numeric=_columns("A column that must hold numbers."),
    keep=_columns("A column to use as it is, though it looks like an identifier or a counter."),
    keep_rows=_option("Keep rows that look like totals.", None, is_flag=True, default=None),
    **_DIALECT,
)
estimator_options = _group(
    "settings",
    density=_option("How numeric columns are modelled.", click.Choice(DENSITIES)),
    discretizer=_option("How numeric columns are binned.", click.Choice(DISCRETIZERS)),
    bins=_option("The number of quantile or uniform bins.", int, "N"),
    smoothing=_option("'hierarchical', or a number to add to every count.", literal, "VALUE"),
    missing=_option(
        "Missing values count, are filled in, or are summed out.", click.Choice(MISSING)
    ),
    weights=_option("Weight the factors for the likelihood of the class.", bool, "yes|no"),
    acyclicity=_option("The encoding. All give the same optimum.", click.Choice(ENCODINGS)),
    dependence=_option(
        "The measure that weighs arcs: Pearson's or the G test, or an estimate of conditional "
        "mutual information.",
        click.Choice(MEASURES),
    ),
    time_limit=_option("For one whole fit, coefficients included.", click.FloatRange(0), "SECONDS"),
    seed=_option("Seeds splits and samples.  [default: 0]", click.IntRange(0, _LARGEST_SEED), "N"),
    set=_option(
        "Any other argument of the estimator, such as solver__gap=0.01. Repeat it.",
        metavar="NAME=VALUE",
        multiple=True,
    ),
)
model_argument = click.argument("model", type=click.Path(exists=True, dir_okay=False))
report_option = click.option("--report", type=Output(), help="Write a self-contained HTML page.")
log_option = click.option("--log", is_flag=True, help="Print the solver's log as it runs.")
