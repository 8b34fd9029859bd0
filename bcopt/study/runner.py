"""Making a study's trials: here or in workers, with a checkpoint, and until Ctrl-C.

Pickle, and so `joblib.hash`, stores a function by name and would miss an edit to its body.
Cloudpickle's bytes hold line numbers and random identifiers, and would miss that nothing changed.
"""

import dis
import hashlib
import io
import json
import pickle
import random
import signal
import site
import sqlite3
import sys
import sysconfig
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bcopt import formulations
from bcopt.arguments import require
from bcopt.data.dataset import Dataset
from bcopt.estimators.base import ONE_OF_MANY

# What a trial found, by column, in values that JSON can hold.
Findings = dict[str, Any]

# The global generators, the warning filters and the CPU clock belong to the whole process.
_ONE_AT_A_TIME = threading.RLock()
_BCOPT = Path(__file__).parents[1]
# In a checkout, the catalogue stands beside the package.
_CATALOGUE = Path(str(formulations.__file__)).parent
_INSTALLED = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
Finished = Generator[tuple[int, Findings], None, None]


@contextmanager
def stopping_at_ctrl_c() -> Iterator[None]:
    """Raise KeyboardInterrupt after any Ctrl-C in the block, even one that was caught inside it.

    A fit whose status is "interrupted" raises it as soon as it has kept its result, so that a grid
    search does not go on to its next fit. For other code it is raised at the end of the block.
    """
    pressed, handle = False, signal.getsignal(signal.SIGINT)

    def on_signal(number: int, frame: Any) -> None:
        nonlocal pressed
        pressed = True
        signal.default_int_handler(number, frame)

    with ExitStack() as stack:
        stack.callback(ONE_OF_MANY.reset, ONE_OF_MANY.set(True))
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and handle is signal.default_int_handler:
            signal.signal(signal.SIGINT, on_signal)
            stack.callback(signal.signal, signal.SIGINT, handle)
        try:
            yield
        except Exception:
            if not pressed:
                raise
    if pressed:
        raise KeyboardInterrupt


@dataclass(frozen=True)
class Trial:
    """A call of ``measure(method, table, seed, *details)``.

    The table is given by name, since many trials share it and a cluster should receive it once.
    """

    measure: Callable[..., Findings]
    name: str  # of the method
    method: Any
    table: str
    seed: int
    details: tuple[Any, ...] = ()
    configuration: dict[str, Any] = field(default_factory=get_config)  # a worker lacks it

    def run(self, table: Any) -> Findings:
        """Make the trial, recording what goes wrong instead of raising it."""
        messages: dict[str, None] = {}
        with (
            _ONE_AT_A_TIME,
            _global_seed(self.seed),
            config_context(**self.configuration),
            # The order of a threaded sum, and so its last digits, depends on the thread count.
            threadpool_limits(1),
            warnings.catch_warnings(action="always"),
        ):
            warnings.showwarning = lambda message, *_, **__: messages.setdefault(str(message))
            try:
                with stopping_at_ctrl_c():
                    findings = self.measure(self.method, table, self.seed, *self.details)
            except KeyboardInterrupt:
                findings = {"status": "interrupted"}  # a Dask worker would not pass it on
            except Exception as error:
                findings = failure(error)
        return findings | {"warning": "\n".join(messages) or None}


def failure(error: BaseException) -> Findings:
    """Return the findings of a trial that raised."""
    return {"error": f"{type(error).__name__}: {error}"}


def trial_seed(random_state: int, number: int) -> int:
    """Derive a seed that is independent of the other tables and methods, so a study can grow."""
    return int(np.random.default_rng([random_state, number]).integers(np.iinfo(np.int32).max))


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """Seed the generators that code without a `random_state` draws on, then put them back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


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
            return (
                value.co_code,
                value.co_exceptiontable,
                value.co_consts,
                value.co_names,
                arguments,
            )
        if isinstance(value, set | frozenset):
            return "set", sorted(map(fingerprint, value))
        if isinstance(value, Dataset):  # without its caches, which grow with use
            settings = replace(value._settings, n_jobs=None, verbose=False)
            encoded = value._counts.table
            return value.X, settings, [getattr(encoded, field.name) for field in fields(encoded)]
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
    unrelated = [_BCOPT / name for name in ("cli", "exports", "io", "modelfile", "report")]
    digest = hashlib.sha256()
    for file in sorted({*_BCOPT.rglob("*.py"), *_CATALOGUE.glob("*.py")}):
        if file.parent not in unrelated:
            digest.update(file.read_bytes())
    return digest.hexdigest()


class Checkpoint:
    """The findings of `trials`, each under a key that changes with whatever could change them."""

    def __init__(
        self, path: str | PathLike[str], trials: list[Trial], tables: Mapping[str, Any]
    ) -> None:
        # Taken before any trial, which may change what a user's function refers to.
        self._keys = _keys(trials, tables)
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

    def finished(self) -> dict[int, Findings]:
        """Return the findings that the file holds, by the trial's number."""
        query = "SELECT scores FROM fits WHERE key = ?"
        rows = (self._database.execute(query, [key]).fetchone() for key in self._keys)
        return {number: json.loads(row[0]) for number, row in enumerate(rows) if row}

    def put(self, number: int, findings: Findings) -> None:
        """Keep one trial's findings."""
        row = self._keys[number], json.dumps(findings)
        self._database.execute("INSERT OR REPLACE INTO fits VALUES (?, ?)", row)

    def close(self) -> None:
        """Close the file."""
        self._database.close()


def _keys(trials: list[Trial], tables: Mapping[str, Any]) -> list[str]:
    methods = {trial.name: trial.method for trial in trials}
    of_method = {name: _identify(name, method) for name, method in methods.items()}
    of_table = {name: _identify(name, table) for name, table in tables.items()}
    return [
        fingerprint((x.measure.__name__, of_method[x.name], of_table[x.table], x.seed, x.details))
        for x in trials
    ]


def _identify(name: str, value: Any) -> str:
    try:
        return fingerprint(value)
    except Exception as error:
        warnings.warn(
            f"The checkpoint cannot tell whether {name!r} has changed ({error}), "
            "so its fits are repeated in every run.",
            stacklevel=2,
        )
        return uuid4().hex


def on_joblib(trials: dict[int, Trial], tables: Mapping[str, Any], n_jobs: int | None) -> Finished:
    """Make the trials in `n_jobs` processes, or as the caller has configured joblib."""
    # Batching or ordering would hold finished trials back from the checkpoint. So would the
    # "multiprocessing" backend, which hands nothing over before the end.
    configured, configured_jobs = get_active_backend()
    backend = None if configured.supports_return_generator else "loky"
    jobs = configured_jobs if backend and n_jobs is None else n_jobs
    parallel = Parallel(jobs, backend=backend, return_as="generator_unordered", batch_size=1)
    yield from parallel(
        delayed(_run)(number, trial, tables[trial.table]) for number, trial in trials.items()
    )


def on_dask(trials: dict[int, Trial], tables: Mapping[str, Any], address: str) -> Finished:
    """Make the trials on a cluster. Closing the generator cancels those that have not started."""
    distributed = require("distributed", "dask")
    with distributed.Client(address, set_as_default=False) as client:
        # Unlike scattered data, the result of a task outlives the worker that holds it.
        remote = {name: client.submit(copy, table, pure=False) for name, table in tables.items()}
        numbers = {
            client.submit(_run_pickled, pickled, remote[trials[number].table], pure=False): number
            for number, pickled in _pickle_with_user_code(trials).items()
        }
        for future in distributed.as_completed(numbers, loop=client.loop):
            try:
                findings = future.result()
            except distributed.KilledWorker as error:
                findings = failure(error)
            yield numbers[future], findings


def _run(number: int, trial: Trial, table: Any) -> tuple[int, Findings]:
    return number, trial.run(table)


def _run_pickled(pickled: bytes, table: Any) -> Findings:
    try:
        trial = pickle.loads(pickled)
    except Exception as error:
        return failure(error)
    return trial.run(table)


def _pickle_with_user_code(trials: dict[int, Trial]) -> dict[int, bytes]:
    """Pickle the user's single-file modules by value, since other machines cannot import them."""
    cloudpickle = require("cloudpickle", "dask")
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            facts = getattr(module, "__dict__", {})
            loose = facts.get("__name__") == name and not facts.get("__package__")
            if loose and name not in registered and not is_installed(facts.get("__file__")):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return {number: cloudpickle.dumps(trial) for number, trial in trials.items()}


@dataclass(frozen=True)
class Runner:
    """The arguments that all studies share, as `compare` describes them."""

    n_jobs: int | None
    scheduler: str | None
    checkpoint: str | PathLike[str] | None
    progress: bool
    unit: str  # what the progress bar counts

    def __post_init__(self) -> None:
        if self.scheduler is not None and self.n_jobs is not None:
            raise ValueError("Give n_jobs or scheduler, not both: a cluster has its own workers.")

    def run(
        self,
        trials: list[Trial],
        tables: Mapping[str, Any],
        tabulate: Callable[[dict[int, Findings]], pd.DataFrame],
    ) -> pd.DataFrame:
        """Make the trials, and return what `tabulate` makes of their findings, by number.

        At Ctrl-C, the same frame for the trials that had finished is the exception's `results`.
        """
        done: dict[int, Findings] = {}
        try:
            self._make(trials, tables, done)
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["results"] = tabulate(dict(sorted(done.items())))
            raise
        return tabulate(dict(sorted(done.items())))

    def _make(
        self, trials: list[Trial], tables: Mapping[str, Any], done: dict[int, Findings]
    ) -> None:
        with ExitStack() as stack:
            store = None
            if self.checkpoint is not None:
                store = stack.enter_context(closing(Checkpoint(self.checkpoint, trials, tables)))
                done.update(store.finished())
            todo = {number: trial for number, trial in enumerate(trials) if number not in done}
            if self.scheduler:
                finished = on_dask(todo, tables, self.scheduler)
            else:
                finished = on_joblib(todo, tables, self.n_jobs)
            stack.enter_context(closing(finished))
            bar = tqdm(
                total=len(trials), initial=len(done), unit=self.unit, disable=not self.progress
            )
            stack.enter_context(bar)

            for number, findings in finished:
                if findings.get("status") == "interrupted":
                    finished.throw(KeyboardInterrupt())  # through the workers, which then stop
                done[number] = findings
                # A failure may be the machine's, such as a lack of memory, so it is tried again.
                if store and "error" not in findings:
                    store.put(number, findings)
                bar.update()


def beside(
    labels: pd.DataFrame, dtypes: dict[str, type], done: dict[int, Findings]
) -> pd.DataFrame:
    """Set each trial's findings beside its row of `labels`, in the columns that `dtypes` names."""
    rows = [[findings.get(column) for column in dtypes] for findings in done.values()]
    found = pd.DataFrame(rows, index=list(done), columns=list(dtypes), dtype=object)
    return labels.join(found.astype(dtypes), how="inner").reset_index(drop=True)
