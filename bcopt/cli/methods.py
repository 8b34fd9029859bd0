"""From a method's name on the command line to an estimator."""

import ast
import re
import runpy
import sys
import traceback
from collections.abc import Iterable
from inspect import isfunction, signature
from pathlib import Path
from typing import Any

from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from bcopt import formulations, scores
from bcopt.arguments import unknown_name
from bcopt.cli.console import describe, literal
from bcopt.estimators.bayes_net import BayesNet
from bcopt.estimators.classifier import BayesNetClassifier
from bcopt.estimators.ensemble import BayesNetEnsemble
from bcopt.milp.formulation import Formulation
from bcopt.objectives import Dependence
from bcopt.solver.backends import Highs

DEFAULT_NETWORK = "a network"  # in place of a method's name, for the default of `BayesNet`
BASELINES = {
    "gradient_boosting": HistGradientBoostingClassifier(early_stopping=False),
    "logistic": LogisticRegression(max_iter=1000),
    "majority": DummyClassifier(),
    "random_forest": RandomForestClassifier(),
    "svm": SVC(),
}
NAMED_MEASURES = {
    "chi2": scores.ChiSquare(),
    "g": scores.ChiSquare(statistic="g"),
    "discrete": scores.DiscreteCMI(),
    "knn": scores.KnnCMI(),
    "gaussian": scores.GaussianCMI(),
    "kernel": scores.KernelCMI(),
}
# The options that set an argument of one of the estimator's parts.
_NESTED = {"acyclicity": "formulation__acyclicity", "time_limit": "solver__time_limit"}
# A user's file runs under this name, so that its `if __name__ == "__main__"` does not.
_RUN_NAME = "bcopt_method"

_METHOD = re.compile(
    r"(?:(?P<file>.+\.py)(?::|(?=\(|$)))?(?P<name>\w*)(?P<arguments>\(.*\))?", re.DOTALL
)


def estimators(
    methods: Iterable[str],
    settings: dict[str, Any],
    baselines: bool = False,
    has_class: bool = True,
) -> dict[str, Any]:
    """Make each method's estimator, with the settings that it takes. One that none takes raises."""
    settings = _parameters(settings)
    made, unused = {}, settings.keys() - {"random_state"}
    for method in methods:
        if baselines and method in BASELINES:
            made[method] = baseline(method)
        else:
            made[method] = _estimator(method, BASELINES if baselines else (), has_class)
            for name, value in settings.items():
                if _apply(made[method], name, value):
                    unused.discard(name)
    if unused:
        raise ValueError(f"The setting {min(unused)!r} does not apply to {' or '.join(made)}.")
    return made


def _parameters(settings: dict[str, Any]) -> dict[str, Any]:
    """Unpack ``--set``, and give ``--seed`` its name in Python."""
    parameters = dict(settings)
    if "seed" in parameters:
        parameters["random_state"] = parameters.pop("seed")
    for assignment in parameters.pop("set", ()):
        name, equals, value = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, not {assignment!r}.")
        parameters[name] = literal(value)
    return parameters


def _estimator(method: str, others: Iterable[str], has_class: bool) -> Any:
    if not has_class:
        return BayesNet(None if method == DEFAULT_NETWORK else _formulation(method), solver=Highs())
    if method == "ensemble":
        return BayesNetEnsemble(solver=Highs())
    return BayesNetClassifier(_formulation(method, others), solver=Highs())


def _apply(estimator: Any, name: str, value: Any) -> bool:
    """Give an estimator a setting, and say whether it takes it."""
    if _NESTED.get(name, name).startswith("formulation__") and isinstance(estimator, BayesNet):
        estimator.formulation = estimator._resolve(estimator.formulation)
    known = estimator.get_params()
    if name == "dependence" and isinstance(known.get("formulation__objective"), Dependence):
        name, value = "formulation__objective__measure", NAMED_MEASURES[value]
        if isinstance(known[name], scores.Significant):
            name += "__measure"  # the test of significance stays, around the new measure
    name = _NESTED.get(name, name)
    if name in known:
        estimator.set_params(**{name: clone(value, safe=False)})
    return name in known


def _formulation(method: str, others: Iterable[str] = ()) -> Formulation:
    if not (match := _METHOD.fullmatch(method)):
        raise ValueError(f"{method!r} is not NAME, NAME(ARGUMENTS), FILE.py or FILE.py:NAME.")
    if match["file"]:
        source = _from_file(Path(match["file"]), match["name"])
    elif match["name"] in formulations.__all__:
        source = getattr(formulations, match["name"])
    else:
        raise unknown_name(method, [*formulations.__all__, "ensemble", *others], "formulation")
    if callable(source) or match["arguments"]:
        source = _call(source, method, match["arguments"] or "()")
    if not isinstance(source, Formulation):
        raise TypeError(f"{method} must give a Formulation, not {type(source).__name__}.")
    return clone(source)


def _call(function: Any, method: str, arguments: str) -> Any:
    try:
        call: Any = ast.parse(f"f{arguments}", mode="eval").body
        values = [literal(ast.unparse(node)) for node in call.args]
        named = {word.arg: literal(ast.unparse(word.value)) for word in call.keywords}
        bound = signature(function).bind(*values, **named)
    except (SyntaxError, AttributeError, TypeError) as error:
        names = list(signature(function).parameters) if callable(function) else []
        example = f"{method.removesuffix(arguments)}({', '.join(f'{x}=…' for x in names)})"
        raise ValueError(f"In {method}: {error}. Write it in quotes, as '{example}'.") from error
    # These two are objects in Python, and names here.
    if isinstance(inner := bound.arguments.get("formulation"), str):
        bound.arguments["formulation"] = _formulation(inner)
    if isinstance(measure := bound.arguments.get("dependence"), str):
        if measure not in NAMED_MEASURES:
            raise unknown_name(measure, NAMED_MEASURES, "dependence measure")
        bound.arguments["dependence"] = NAMED_MEASURES[measure]
    return function(*bound.args, **bound.kwargs)


def _from_file(path: Path, name: str) -> Any:
    """Run a user's file, and find the formulation or the function that returns one."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    sys.path.append(str(path.resolve().parent))  # for the modules beside it
    try:
        defined = runpy.run_path(str(path), run_name=_RUN_NAME)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise ValueError(f"In {path}{''.join(line[-1:])}: {describe(error)}") from error
    if name and name not in defined:
        raise unknown_name(name, defined, f"name in {path}:")
    if name or "formulation" in defined:
        return defined[name or "formulation"]
    found = [key for key, value in defined.items() if _is_method(value)]
    if len(found) != 1:
        raise ValueError(
            f"{path} must define `formulation`, or be followed by a name, as in "
            f"{path}:{found[0] if found else 'NAME'}."
        )
    return defined[found[0]]


def _is_method(value: Any) -> bool:
    if isfunction(value) and value.__module__ == _RUN_NAME:
        return value.__annotations__.get("return") in (Formulation, "Formulation")
    return isinstance(value, Formulation)


def baseline(name: str) -> Pipeline:
    """Return the named classifier, behind steps that impute, scale and encode."""
    numbers = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
        sparse_threshold=0,
    )
    return make_pipeline(columns, BASELINES[name])
