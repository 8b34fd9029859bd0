"""A study's checkpoint, and the fingerprints that tell whether a trial is still the same.

Pickle, and so `joblib.hash`, stores a function by name and would miss an edit to its body.
Cloudpickle's bytes hold line numbers and random identifiers, and would miss that nothing changed.
"""

import dis
import hashlib
import io
import json
import pickle
import site
import sqlite3
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

import pandas as pd

from bcopt import formulations
from bcopt.data.dataset import Dataset

_BCOPT = Path(__file__).parents[1]
_CATALOGUE = Path(str(formulations.__file__)).parent  # in a checkout, beside the package
_INSTALLED = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


class Checkpoint:
    """An SQLite file with the findings of finished trials. `keys` has one for each trial."""

    def __init__(self, path: str | PathLike[str], keys: list[str]) -> None:
        self._keys = keys
        try:
            self._database = sqlite3.connect(path, isolation_level=None)
            self._database.execute("CREATE TABLE IF NOT EXISTS fits (key PRIMARY KEY, scores)")
        except sqlite3.Error as error:
            if hasattr(self, "_database"):
                self.close()
            raise ValueError(
                f"Cannot use {path} as a checkpoint: {error}. Give checkpoint a new file in an "
                "existing folder, or the file of an earlier study."
            ) from error

    def finished(self) -> dict[int, dict[str, Any]]:
        """Return the findings that the file holds, by the trial's number."""
        query = "SELECT scores FROM fits WHERE key = ?"
        rows = (self._database.execute(query, [key]).fetchone() for key in self._keys)
        return {number: json.loads(row[0]) for number, row in enumerate(rows) if row}

    def put(self, number: int, findings: dict[str, Any]) -> None:
        row = self._keys[number], json.dumps(findings)
        self._database.execute("INSERT OR REPLACE INTO fits VALUES (?, ?)", row)

    def close(self) -> None:
        self._database.close()


def identify(name: str, value: Any) -> str:
    """Return the fingerprint of `value`, or if it has none a key that matches nothing."""
    try:
        return fingerprint(value)
    except Exception as error:
        warnings.warn(
            f"The checkpoint cannot tell whether {name!r} has changed ({error}), "
            "so its fits are repeated in every run.",
            stacklevel=2,
        )
        return uuid4().hex


def fingerprint(value: Any) -> str:
    """Digest `value`, with the user's own code by content and installed code by version."""
    stream = io.BytesIO()
    _Describer(stream).dump(value)
    return hashlib.sha256(stream.getbuffer()).hexdigest()


@cache
def is_installed(file: str | None) -> bool:
    """Whether `file` is part of Python, of an installed package or of bcopt."""
    if file is None or file in ("built-in", "frozen") or file.startswith("<frozen"):
        return True
    roots = [*map(Path, _INSTALLED), _BCOPT, _CATALOGUE]
    return any(Path(file).resolve().is_relative_to(root.resolve()) for root in roots)


class _Describer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, protocol=4)
        self._seen: dict[Any, int] = {}

    def persistent_id(self, value: Any) -> Any:
        """What to pickle in place of `value`, or None to pickle it as usual."""
        if type(value) is str:
            # Pickle would otherwise record which equal strings are one object.
            return value.encode(errors="surrogatepass")
        if isinstance(value, FunctionType | type | ModuleType):
            if value in self._seen:
                return self._seen[value]
            self._seen[value] = len(self._seen)
            if isinstance(value, FunctionType):
                return _function(value)
            return _class(value) if isinstance(value, type) else _module(value)
        if isinstance(value, CodeType):
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            body = value.co_code, value.co_exceptiontable, value.co_consts, value.co_names
            return *body, arguments
        if isinstance(value, set | frozenset):
            return "set", sorted(map(fingerprint, value))
        if isinstance(value, Dataset):  # without its caches, which grow with use
            settings = replace(value._settings, n_jobs=None, verbose=False)
            encoded = value._counts.table
            *contents, flags = (getattr(encoded, field.name) for field in fields(encoded))
            return value.X, settings, contents if flags is None else [*contents, flags]
        if isinstance(value, pd.DataFrame):
            return value.index.to_numpy(), [_column(column) for _, column in value.items()]
        if isinstance(value, pd.Series):
            return value.index.to_numpy(), _column(value)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, classmethod) or (callable(value) and hasattr(value, "__wrapped__")):
            return type(value), value.__wrapped__
        return None


def _column(column: pd.Series) -> Any:
    categories = list(getattr(column.dtype, "categories", []))
    return column.name, repr(column.dtype), categories, column.to_numpy()


def _function(function: FunctionType) -> Any:
    code = function.__code__
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    state = code, closure, function.__defaults__, function.__kwdefaults__
    if is_installed(code.co_filename):
        return _version(function.__module__), function.__qualname__, state
    read, imported = {}, []
    for step in _instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
            read[step.argval] = function.__globals__[step.argval]
        elif step.opname == "IMPORT_NAME" and step.argval:
            spec = find_spec(step.argval.partition(".")[0])
            if spec and not is_installed(spec.origin):
                imported.append(import_module(step.argval))
    return state, read, imported, vars(function)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _class(cls: type) -> Any:
    module = sys.modules.get(cls.__module__)
    # A notebook's __main__ has no file, like a built-in module.
    if module and cls.__module__ != "__main__" and is_installed(getattr(module, "__file__", None)):
        return _version(cls.__module__), cls.__qualname__
    return cls.__qualname__, cls.__bases__, _members(cls)


def _module(module: ModuleType) -> Any:
    # A namespace package has no file, only folders.
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", [])), None)
    return _version(module.__name__) if is_installed(file) else _members(module)


def _members(owner: Any) -> dict[str, Any]:
    """The attributes of a class or module, less the interpreter's bookkeeping."""
    return {
        name: member
        for name, member in sorted(vars(owner).items())
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }


def _version(module: str | None) -> tuple[str | None, str]:
    package = (module or "").partition(".")[0]
    if package == "bcopt":
        return module, _bcopt_source()
    return module, str(getattr(sys.modules.get(package), "__version__", ""))


@cache
def _bcopt_source() -> str:
    """Digest the code that fits a model: a checkout is edited without a change of version."""
    unrelated = [_BCOPT / name for name in ("cli", "io", "report")]
    digest = hashlib.sha256()
    for file in sorted({*_BCOPT.rglob("*.py"), *_CATALOGUE.glob("*.py")}):
        if file.parent not in unrelated:
            digest.update(file.read_bytes())
    return digest.hexdigest()
