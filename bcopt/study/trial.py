"""One piece of a study's work, made the same way in every process."""

import random
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from threadpoolctl import threadpool_limits

from bcopt.study.interrupts import stopping_at_ctrl_c

# What a trial found, by column, in values that JSON can hold.
Findings = dict[str, Any]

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
