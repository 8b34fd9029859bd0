"""The decorators for loops that numba compiles.

numba is imported at the first call of such a loop, so a fit that needs none, such as a small TAN,
never waits for it.
"""

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any, TypeVar, cast

import numpy as np

from bcopt.aliases import Array

F = TypeVar("F", bound=Callable[..., Any])


class _Deferred:
    """Stands for a function of numba's, both for callers in Python and for compiled ones."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make

    @cached_property
    def function(self) -> Any:
        return self._make(import_module("bcopt.numba_setup"))

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    @property
    def _numba_type_(self) -> Any:
        return import_module("bcopt.numba_setup").type_of(self.function)


def compiled(function: F, **options: bool) -> F:
    """Compile a function at its first call, and cache the result.

    It releases the GIL. Callers fix the types of its arguments, so that it compiles once.
    """
    return cast(F, _Deferred(lambda numba_setup: numba_setup.dispatcher(function, options)))


def subroutine(function: F) -> F:
    """Compile a function that only compiled code calls, and that makes no array.

    It then counts no references to its arguments, which would take longer than most such calls.
    """
    return compiled(function, _nrt=False, no_cpython_wrapper=True)


def inner_loop(function: F) -> F:
    """Compile a `subroutine` into each of its callers."""
    return compiled(function, _nrt=False, no_cpython_wrapper=True, forceinline=True)


def _primitive(name: str) -> Any:
    return _Deferred(lambda numba_setup: numba_setup.PRIMITIVES[name])


# These three work in compiled code only. The first two take a word of 64 bits, and return the
# number of its set bits and the position of the lowest.
count_bits = _primitive("count_bits")
lowest_bit = _primitive("lowest_bit")
# This takes the `id` of a Python function without arguments, calls it, and returns its truth value.
# An exception, such as that of Ctrl-C, passes through the compiled callers.
call_python = _primitive("call_python")


@inner_loop
def random_share(seed: Array) -> float:
    """Draw a number above 0 and below 1 by SplitMix64 (Steele and others, 2014), and step the seed.

    numba's own generator takes seconds to compile, and its state belongs to the thread.
    """
    seed[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (seed[0] ^ seed[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    share: float = (np.int64(bits >> np.uint64(12)) + 0.5) / 2**52
    return share


@inner_loop
def random_below(seed: Array, count: int) -> int:
    return int(random_share(seed) * count)
