"""Saving and loading fitted estimators, as JSON that holds no code."""

import hashlib
import json
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from bcopt.atomic import write_text
from bcopt.classifier import BayesNetClassifier
from bcopt.ensemble import BayesNetEnsemble, adopt_members
from bcopt.modelfile import codec
from bcopt.modelfile.consistency import require
from bcopt.modelfile.conversion import fit_record, restore
from bcopt.modelfile.migration import migrated
from bcopt.modelfile.parameters import construct, encode_arguments
from bcopt.modelfile.version1 import FitV1
from bcopt.modelfile.version2 import FitV2
from bcopt.predictor import learned_of

__all__ = ["load", "save"]

Estimator = BayesNetClassifier | BayesNetEnsemble
FORMAT, VERSION = "bcopt-model", 3
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def save(model: Estimator, path: str | PathLike[str]) -> None:
    """Write a fitted estimator to a JSON file, whole or not at all.

    Parameters
    ----------
    model : BayesNetClassifier or BayesNetEnsemble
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
    if type(model) not in (BayesNetClassifier, BayesNetEnsemble):
        raise TypeError(
            f"save takes a BayesNetClassifier or a BayesNetEnsemble, not {type(model).__name__}. "
            "Of a Pipeline or a search, save the estimator inside."
        )
    check_is_fitted(model)
    stored = _encode(model)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"bcopt {import_module('bcopt').__version__}",
        "sha256": _digest(stored),
        "model": stored,
    }
    text = json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    write_text(path, text + "\n")


def load(path: str | PathLike[str]) -> Estimator:
    """Read an estimator that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : path

    Returns
    -------
    BayesNetClassifier or BayesNetEnsemble
        It gives the probabilities that the saved one gave.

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


def _encode(model: Estimator) -> dict[str, Any]:
    head = {"estimator": type(model).__name__, "parameters": encode_arguments(model)}
    if isinstance(model, BayesNetEnsemble):
        return head | {"members": [_encode(member) for member in model.estimators_]}
    return head | {"fit": codec.encode(fit_record(model), FitV2)}


def _decode(stored: dict[str, Any], version: int) -> Estimator:
    if stored["estimator"] != "BayesNetEnsemble":
        return _decode_classifier(stored, version)
    members = [_decode_classifier(member, version) for member in stored["members"]]
    layouts = {(tuple(m.graph_), tuple(m.classes_), learned_of(m)[0].named) for m in members}
    require(len(layouts) == 1, "an ensemble needs members with the same columns and classes")
    model = construct(BayesNetEnsemble, stored["parameters"])
    adopt_members(model, members)
    return model


def _decode_classifier(stored: dict[str, Any], version: int) -> BayesNetClassifier:
    require(stored["estimator"] == "BayesNetClassifier", "the estimator is of an unknown kind")
    if version == 1:
        fit = migrated(codec.decode(stored["fit"], FitV1, "fit"))
    else:
        fit = codec.decode(stored["fit"], FitV2, "fit")
    model = construct(BayesNetClassifier, stored["parameters"])
    restore(model, fit)
    return model
