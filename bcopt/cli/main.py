"""The commands and their options, as `--help` shows them. Their work is in `commands`.

Nothing slow is imported until a command runs, so that help and mistakes are answered at once.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from bcopt import __version__
from bcopt.cli.console import Commands, Output, literal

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
ENCODINGS = ("auto", "powers", "order", "cuts", "prefer_powers")

_LARGEST_SEED = 2**32 - 1  # that NumPy takes

Command = Callable[..., None]


def _commands() -> Any:
    from bcopt.cli import commands  # which takes seconds

    return commands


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


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="bcopt")
@click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
@click.option("--debug", is_flag=True, help="Show an error's traceback.")
def main(quiet: bool, debug: bool) -> None:
    """Learn Bayesian network classifiers by mixed-integer programming.

    \b
    bcopt fit wine --formulation bcom --cv 5 --output wine.json
    bcopt predict wine.json new.csv
    """


@main.command()
@click.argument("data")
@click.option(
    "--formulation",
    "-f",
    metavar="METHOD",
    help=f"One of {', '.join(CATALOGUE)}; or FILE.py, or FILE.py:NAME. Arguments follow "
    "in brackets: 'forest(arcs=3)'.  [default: tan]",
)
@click.option("--ensemble", is_flag=True, help="Fit an ensemble of networks instead.")
@click.option(
    "--no-target",
    is_flag=True,
    help="Learn a network over all the columns, with no class. The method is then BIC with three "
    "parents, and missing values are completed by EM.",
)
@click.option("--output", "-o", type=Output(), help="Save the model, as JSON.")
@log_option
@click.option("--cv", type=click.IntRange(2), metavar="K", help="Cross-validate on K folds.")
@report_option
@click.option("--write-model", "program", type=Output(), help="Write an .lp or .mps file.")
@estimator_options
@table_options
def fit(**arguments: Any) -> None:
    """Learn a classifier or a network, and print the solve's summary and the arcs.

    DATA is a CSV, TSV, ARFF, Parquet or Excel file, or a bundled table: iris, wine,
    breast_cancer or digits.
    """
    _commands().fit(**arguments)


@main.command()
@model_argument
@click.argument("data")
@click.option("--output", "-o", type=Output(), help="Write here, not to standard output.")
@dialect_options
def predict(**arguments: Any) -> None:
    """Write each row's label and class probabilities as CSV.

    DATA is a file or a bundled table. Its columns are matched to MODEL's by name, and any others
    are ignored. For a network without a class, write each row with its missing cells filled, and
    the log-likelihood of the others.
    """
    _commands().predict(**arguments)


@main.command()
@model_argument
@click.option("--log", is_flag=True, help="Also print the solver's log of every solve.")
@report_option
def show(**arguments: Any) -> None:
    """Print a saved model's summary, arcs and tables.

    MODEL may also be a BIF or XMLBIF file.
    """
    _commands().show(**arguments)


@main.command()
@model_argument
@click.argument("file", type=Output())
@click.option("--format", type=click.Choice(EXPORTS), help="[default: FILE's suffix]")
def export(**arguments: Any) -> None:
    """Write a saved model as XMLBIF, or its graph as DOT or GraphML.

    FILE ends in .xmlbif, .bifxml, .dot or .graphml. XMLBIF needs one unweighted discrete network.
    MODEL may also be a BIF or XMLBIF file.
    """
    _commands().export_model(**arguments)


@main.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--acyclicity",
    type=click.Choice(ENCODINGS),
    default="auto",
    help="The encoding. All give the same optimum.",
)
@click.option(
    "--time-limit", type=click.FloatRange(0), metavar="SECONDS", help="For the whole solve."
)
@log_option
@click.option(
    "--within",
    type=click.FloatRange(0),
    metavar="MARGIN",
    help="List every network whose score is within this of the best. For log scores, 3 is a "
    "Bayes factor of 20.",
)
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    help="The most networks to list.  [default: 1000000]",
)
@click.option(
    "--output",
    "-o",
    type=Output(),
    help="Write a CSV row for each arc, or with --within for each network.",
)
def solve(**arguments: Any) -> None:
    """Find the best network for a file of local scores, and print the proof and the arcs.

    FILE is in the format that GOBNILP reads (.jkl), plain or compressed.
    """
    _commands().solve_file(**arguments)


@main.command()
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--formulation",
    "-f",
    "methods",
    metavar="METHOD",
    multiple=True,
    default=("naive_bayes", "tan", "bcom"),
    show_default=True,
    help=f"As for fit, or one of ensemble, {', '.join(BASELINES)}. Repeat it.",
)
@click.option(
    "--protocol",
    type=protocol,
    default="bcom",
    metavar="NAME",
    show_default=True,
    help="bcom (10 runs of 5 folds), itcan (50 random 70/30 splits), K folds, or RxK.",
)
@click.option("--metric", type=click.Choice(METRICS), default="accuracy", help="What to print.")
@click.option("--jobs", "-j", type=int, metavar="N", help="Processes; -1 uses every core.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--checkpoint", type=Output(), help="Keep finished fits here, to resume.")
@click.option("--output", "-o", type=Output(), help="Write a CSV row for each fit.")
@estimator_options
@table_options
def compare(**arguments: Any) -> None:
    """Score methods on identical splits, and print their means and ranks.

    Each DATA is a file, a bundled table or a folder of tables. An estimator's option applies to
    each of bcopt's methods that takes it.
    """
    _commands().compare(**arguments)
