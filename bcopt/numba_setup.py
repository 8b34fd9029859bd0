"""What bcopt adds to numba: caching, three primitives, and a clock that stops for compiling.

Importing this module imports numba, so only `compiled` does, at the first call of a loop.
"""

import logging
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

from bcopt import limits

_importing_since = perf_counter()

import numba  # noqa: E402
from numba.core import cgutils, event  # noqa: E402
from numba.core.registry import cpu_target  # noqa: E402
from numba.core.types import unliteral  # noqa: E402
from numba.extending import intrinsic  # noqa: E402

cpu_target.target_context.refresh()  # the rest of its imports, which wait for a first call
limits.stop_clock_for(perf_counter() - _importing_since)

_QUIET_SECONDS = 2.0  # a shorter wait needs no explanation


def dispatcher(function: Callable[..., Any], options: dict[str, bool]) -> Any:
    """Return numba's form of a function, which is cached if some folder can be written."""
    settings: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        loop: Any = numba.njit(function, cache=True, **settings)
    except RuntimeError:
        loop = numba.njit(function, **settings)
    typed = loop.get_call_template
    loop.get_call_template = lambda types, named: typed([*map(_general, types)], named)
    return loop


def _general(kind: Any) -> Any:
    """Widen an argument's type, or each constant and width of integer would compile a loop anew."""
    return numba.int64 if kind in (numba.int16, numba.int32) else unliteral(kind)


def type_of(function: Any) -> Any:
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(function)


def _count_bits(typing_context: Any, word: Any) -> Any:
    return numba.int64(word), lambda context, builder, signature, words: builder.ctpop(words[0])


def _lowest_bit(typing_context: Any, word: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, words: Any) -> Any:
        return builder.cttz(words[0], cgutils.true_bit)

    return numba.int64(word), write


def _call_python(typing_context: Any, address: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, addresses: Any) -> Any:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        result = python.call_function_objargs(builder.inttoptr(addresses[0], python.pyobj), ())
        with builder.if_then(cgutils.is_null(builder, result), likely=False):
            python.gil_release(lock)
            context.call_conv.return_exc(builder)
        truth = python.object_istrue(result)
        python.decref(result)
        python.gil_release(lock)
        return cgutils.as_bool_bit(builder, truth)

    return numba.boolean(numba.int64), write


PRIMITIVES: dict[str, Any] = {
    "count_bits": intrinsic(_count_bits),
    "lowest_bit": intrinsic(_lowest_bit),
    "call_python": intrinsic(_call_python),
}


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
