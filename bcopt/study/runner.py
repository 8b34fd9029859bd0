"""Making a study's trials: here or in workers, with a checkpoint, and until Ctrl-C."""

import pickle
import random
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bcopt.arguments import require
from bcopt.estimators.base import ONE_OF_MANY
from bcopt.study.checkpoint import Checkpoint, fingerprint, identify, is_installed

# What a trial found, by column, in values that JSON can hold.
Findings = dict[str, Any]
_Finished = Generator[tuple[int, Findings], None, None]
# The columns of findings that a user must hear of, with the verb for the trials that fill them.
REMARKS = {"error": "failed", "warning": "warned", "caveats": "have a caveat"}

# The global generators, the warning filters and the CPU clock belong to the whole process.
_ONE_AT_A_TIME = threading.RLock()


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
                findings = _failure(error)
        return findings | {"warning": "\n".join(messages) or None}


def _failure(error: BaseException) -> Findings:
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
                # The keys come before any trial, which may change what a user's function refers to.
                store = Checkpoint(self.checkpoint, _keys(trials, tables))
                stack.callback(store.close)
                done.update(store.finished())
            todo = {number: trial for number, trial in enumerate(trials) if number not in done}
            if self.scheduler:
                finished = _on_dask(todo, tables, self.scheduler)
            else:
                finished = _on_joblib(todo, tables, self.n_jobs)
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


def _keys(trials: list[Trial], tables: Mapping[str, Any]) -> list[str]:
    """Return a key for each trial, which changes with whatever could change its findings."""
    methods = {trial.name: trial.method for trial in trials}
    of_method = {name: identify(name, method) for name, method in methods.items()}
    of_table = {name: identify(name, table) for name, table in tables.items()}
    return [
        fingerprint((x.measure.__name__, of_method[x.name], of_table[x.table], x.seed, x.details))
        for x in trials
    ]


# Workers


def _on_joblib(
    trials: dict[int, Trial], tables: Mapping[str, Any], n_jobs: int | None
) -> _Finished:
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


def _on_dask(trials: dict[int, Trial], tables: Mapping[str, Any], address: str) -> _Finished:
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
                findings = _failure(error)
            yield numbers[future], findings


def _run(number: int, trial: Trial, table: Any) -> tuple[int, Findings]:
    return number, trial.run(table)


def _run_pickled(pickled: bytes, table: Any) -> Findings:
    try:
        trial = pickle.loads(pickled)
    except Exception as error:
        return _failure(error)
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


# Ctrl-C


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
