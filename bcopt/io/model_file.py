"""Saving and loading fitted estimators and solutions, as JSON that holds no code.

A file holds an estimator's arguments, and its fit. The fit becomes `records` by `conversion`, and
pydantic writes and checks those. On the way back, `consistency` checks that they fit together.
"""

import hashlib
import json
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError
from sklearn.utils.validation import check_is_fitted

from bcopt import __version__, constraints, objectives, scores, search
from bcopt.estimators.bayes_net import BayesNet, DefaultScore, enough_rows
from bcopt.estimators.classifier import BayesNetClassifier
from bcopt.estimators.ensemble import BayesNetEnsemble
from bcopt.io import json_values, records
from bcopt.io.consistency import check_solution, require
from bcopt.io.conversion import (
    fit_record,
    restore,
    restored_fit,
    restored_solution,
    solution_record,
)
from bcopt.io.storage import write_text
from bcopt.milp.formulation import Formulation
from bcopt.milp.model import describe
from bcopt.network.fitted import FittedNetwork
from bcopt.solver.backends import Highs, PyomoSolver
from bcopt.solver.solution import Solution

Savable = BayesNet | BayesNetClassifier | BayesNetEnsemble | FittedNetwork | Solution
R = TypeVar("R", bound=records.Record)
FORMAT, VERSION = "bcopt-model", 4
# What reading a damaged file may raise.
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def save(model: Savable, path: str | PathLike[str]) -> None:
    """Write a fitted estimator, a network or a solution to a JSON file, whole or not at all.

    Parameters
    ----------
    model : BayesNet, BayesNetClassifier, BayesNetEnsemble, FittedNetwork or Solution
        Of your own functions in its formulation, only the names are kept.
    path : path

    Raises
    ------
    TypeError
        If a label or a column name is of a type that the format lacks.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import bcopt
    >>> X, y = bcopt.load_table("iris")
    >>> with TemporaryDirectory() as folder:
    ...     bcopt.save(bcopt.BayesNetClassifier().fit(X, y), f"{folder}/iris.json")
    ...     bcopt.load(f"{folder}/iris.json").predict(X[:1]).tolist()
    ['setosa']
    """
    if type(model) not in get_args(Savable):
        raise TypeError(
            "save takes one of bcopt's estimators, networks or solutions, not "
            f"{type(model).__name__}. "
            "Of a Pipeline or a search, save the estimator inside."
        )
    if not isinstance(model, FittedNetwork | Solution):
        check_is_fitted(model)
    stored = _encode(model)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"bcopt {__version__}",
        "sha256": _digest(stored),
        "model": stored,
    }
    text = json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    write_text(path, text + "\n")


def load(path: str | PathLike[str]) -> Savable:
    """Read what `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : path

    Returns
    -------
    BayesNet, BayesNetClassifier, BayesNetEnsemble, FittedNetwork or Solution
        An estimator gives the probabilities that the saved one gave. A solution can be a `start`.

    Raises
    ------
    ValueError
        If the file is no model, is damaged, or has a newer format.
    """
    try:
        document = json.loads(Path(path).read_bytes(), parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or no bcopt model: bad JSON ({error}).") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'{path} is not a bcopt model: it lacks "format": "{FORMAT}".')
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} has the newer format version {version}, and this bcopt reads up to "
            f"{VERSION}. Upgrade bcopt."
        )
    try:
        require(type(version) is int and version > 0, f"the version cannot be {version!r}")
        require(
            document["sha256"] in (None, _digest(document["model"])),
            "it was changed after saving, and no longer matches its checksum",
        )
        return _decode(document["model"], document["version"])
    except _FAULTS as error:
        fault = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{path} is damaged: {fault.removesuffix('.')}.") from error


def _refuse_constant(token: str) -> None:
    raise ValueError(f"it holds {token}")


def _digest(stored: Any) -> str:
    text = json.dumps(stored, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _encode(model: Savable) -> dict[str, Any]:
    parameters = {} if isinstance(model, FittedNetwork | Solution) else _encode_arguments(model)
    head = {"estimator": type(model).__name__, "parameters": parameters}
    if isinstance(model, BayesNetEnsemble):
        return head | {"members": [_encode(member) for member in model.estimators_]}
    try:
        if isinstance(model, Solution):
            record = records.SolutionAlone(target=model._target, solution=solution_record(model))
            return head | {"fit": record.model_dump()}
        return head | {"fit": fit_record(model).model_dump()}
    except PydanticSerializationError as error:  # a label of a type that the format lacks
        raise error.__cause__ or error from None


def _decode(stored: dict[str, Any], version: int) -> Savable:
    if stored["estimator"] == "Solution":
        alone = _validated(records.SolutionAlone, stored["fit"])
        check_solution(alone.solution)
        return restored_solution(alone.solution, alone.target)
    if stored["estimator"] == "FittedNetwork":
        fit = restored_fit(_record(stored, version))
        return FittedNetwork(fit, fit.networks[0])
    if stored["estimator"] == "BayesNet":
        return _decode_as(BayesNet, stored, version)
    if stored["estimator"] != "BayesNetEnsemble":
        return _decode_as(BayesNetClassifier, stored, version)
    members = [_decode_as(BayesNetClassifier, member, version) for member in stored["members"]]
    layouts = {(tuple(m.graph_), tuple(m.classes_), m._fits[0].named) for m in members}
    require(len(layouts) == 1, "an ensemble needs members with the same columns and classes")
    model = _construct(BayesNetEnsemble, stored["parameters"])
    model._set_members(members)
    return model


def _decode_as(cls: type, stored: dict[str, Any], version: int) -> Any:
    require(stored["estimator"] == cls.__name__, "the estimator is of an unknown kind")
    record, model = _record(stored, version), _construct(cls, stored["parameters"])
    restore(model, record)
    return model


def _record(stored: dict[str, Any], version: int) -> records.Fit:
    if version == 1:
        return records.migrated(_validated(records.FitV1, stored["fit"]))
    return _validated(records.Fit, stored["fit"])


def _validated(kind: type[R], stored: Any) -> R:
    try:
        return kind.model_validate(stored, context="file")
    except ValidationError as error:
        fault = error.errors()[0]
        place, cause = ".".join(map(str, ["fit", *fault["loc"]])), fault["msg"]
        raise ValueError(f"in {place}, {cause.removeprefix('Value error, ').lower()}") from error


# An estimator's arguments. Only bcopt's own parts are rebuilt, by name, from this list.

_BUILT_IN: list[Any] = [
    *(getattr(module, name) for module in (constraints, objectives) for name in module.__all__),
    *(scores.ChiSquare, scores.DiscreteCMI, scores.GaussianCMI, scores.KernelCMI, scores.KnnCMI),
    *(scores.Significant, scores.by_relevance, search.Incremental, search.KBest, search.PerClass),
    *(search.Stepwise, search.SuperParents, Formulation, Highs, PyomoSolver),
    *(DefaultScore, enough_rows),
]
_CLASSES = {part.__name__: part for part in _BUILT_IN if isinstance(part, type)}
_FUNCTIONS = {part.__name__: part for part in _BUILT_IN if not isinstance(part, type)}


class Unsaved:
    """Stands in a loaded model for a function or object of the user's."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __repr__(self) -> str:
        return f"<unsaved {self.__name__}>"

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"{self.__name__} is your own code, which a model file does not hold. The loaded "
            "model predicts without it. To fit again, put it back with set_params."
        )


def _encode_arguments(part: Any) -> dict[str, Any]:
    """Return the arguments that `part` was made with, by name."""
    names = signature(type(part)).parameters
    return {name: json_values.encode(getattr(part, name), _encode_part) for name in names}


def _construct(cls: type, arguments: dict[str, Any]) -> Any:
    return cls(**{name: json_values.decode(x, _decode_part) for name, x in arguments.items()})


def _encode_part(part: Any) -> dict[str, Any]:
    if type(part) in _CLASSES.values():
        return {"type": "object", "name": type(part).__name__, "arguments": _encode_arguments(part)}
    built_in = any(part is function for function in _FUNCTIONS.values())
    return {"type": "function" if built_in else "unsaved", "name": str(describe(part))}


def _decode_part(stored: dict[str, Any]) -> Any:
    match stored:
        case {"type": "object", "name": str(name)} if name in _CLASSES:
            return _construct(_CLASSES[name], stored["arguments"])
        case {"type": "function", "name": str(name)} if name in _FUNCTIONS:
            return _FUNCTIONS[name]
        case {"type": "unsaved", "name": str(name)}:
            return Unsaved(name)
    raise ValueError(f"the {stored['type']} {stored.get('name')!r} is not part of bcopt")
