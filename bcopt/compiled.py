"""The decorator for loops that numba compiles, and the clock that stops while it does.

Importing this module imports numba. So a module of compiled loops is imported only inside the
function that needs it, and a fit that needs none, such as a small TAN, never waits for numba.
"""

import logging
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar, cast

from bcopt import limits

_importing_since = perf_counter()

import numba  # noqa: E402
from numba.core import event  # noqa: E402
from numba.core.types import unliteral  # noqa: E402
from numba.extending import intrinsic  # noqa: E402

limits.stop_clock_for(perf_counter() - _importing_since)

F = TypeVar("F", bound=Callable[..., Any])
_QUIET_SECONDS = 2.0  # a shorter wait needs no explanation


def compiled(function: F, **options: bool) -> F:
    """Compile a function at its first call, and cache the result if some folder can be written.

    It releases the GIL. Callers fix the types of its arguments, so that it compiles once.
    """
    settings: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        loop: Any = numba.njit(function, cache=True, **settings)
    except RuntimeError:
        loop = numba.njit(function, **settings)
    # Otherwise numba compiles it once more for each constant, such as 0, that a loop calls it with.
    typed = loop.get_call_template
    loop.get_call_template = lambda types, named: typed([*map(unliteral, types)], named)
    return cast(F, loop)


def inner_loop(function: F) -> F:
    """Compile a function that only compiled code calls, and that makes no array.

    It then counts no references to its arguments, which would take longer than most such calls.
    """
    return compiled(function, _nrt=False, no_cpython_wrapper=True, forceinline=True)


def _population_count(typing_context: Any, word: Any) -> Any:
    return numba.int64(word), lambda context, builder, signature, words: builder.ctpop(words[0])


# In compiled code, this counts the set bits of a 64-bit word by the processor's instruction.
count_bits: Any = intrinsic(_population_count)


class _ClockStopper(event.Listener):
    """Keeps numba's work off the clock of every time limit. Its events nest, across threads too."""

    def __init__(self) -> None:
        self._lock, self._depth, self._since = threading.Lock(), 0, 0.0

    def on_start(self, _: Any) -> None:
        with self._lock:
            self._depth += 1
            if self._depth == 1:
                self._since = perf_counter()

    def on_end(self, _: Any) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                limits.stop_clock_for(perf_counter() - self._since)


class _Explainer(event.Listener):
    """Says once what the wait is for, when compiling bcopt's loops has taken a while."""

    def __init__(self) -> None:
        self._seconds, self._depth, self._since, self._has_spoken = 0.0, 0, 0.0, False

    def on_start(self, started: Any) -> None:
        self._count(started, 1)

    def on_end(self, ended: Any) -> None:
        self._count(ended, -1)

    def _count(self, happened: Any, change: int) -> None:
        self._seconds += (perf_counter() - self._since) * bool(self._depth)
        self._since = perf_counter()
        self._depth += change * str(happened.data["dispatcher"].py_func.__module__).startswith(
            "bcopt"
        )
        if self._depth and self._seconds > _QUIET_SECONDS and not self._has_spoken:
            self._has_spoken = True
            logging.getLogger("bcopt").warning(
                "bcopt is compiling its loops. They are cached, so later runs start at once."
            )


event.register("numba:compiler_lock", _ClockStopper())
event.register("numba:compile", _Explainer())
