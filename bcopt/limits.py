"""The limits on a fit: sizes past which bcopt refuses at once, and the one deadline."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

ATTRIBUTES = 1_000
CATEGORIES = 10_000
CLASSES = 1_000
SCORED_SETS = 20_000_000  # parent sets that are held at once, at about 60 bytes each
ALL_SCORED_SETS = 1_000_000_000  # for one child after another, which takes minutes at least
PARENT_SETS = 500_000  # those of them that become variables
CONSTRAINTS = 1_000_000
UNPACKED_BYTES = 2**30  # of a compressed file; a million rows of 100 numbers have about half
ANSWER_CELLS = 2**27  # probabilities that one call of `query_rows` returns: a gigabyte
FILE_PROBABILITIES = 2**24  # in the tables of a network file, which a default row can fill
SUMMED_CELLS = 65_536  # past this, missing values back off instead of being summed out
PHASES = ("coefficients", "stating", "relaxation", "separation", "starts", "integer", "orders")
# Seconds by which preparing a model may pass the limit, so that a small one still gets a start.
_GRACE = 2.0


class LimitError(ValueError):
    """A size is past its limit."""


def check(size: int, limit: int, what: str, remedy: str) -> None:
    """Refuse a size past its limit, naming the way out."""
    if size > limit:
        count = f"{size:,}" if size < 10**12 else f"about 1e{len(str(size)) - 1}"
        raise LimitError(f"Too many {what}: {count}, and the limit is {limit:,}. {remedy}")


_stopped_seconds = 0.0


def clock() -> float:
    """Return the seconds on the clock of every time limit, which stands still during compiling."""
    return perf_counter() - _stopped_seconds


def stop_clock_for(seconds: float) -> None:
    """Take some seconds that have just passed off the `clock`."""
    global _stopped_seconds
    _stopped_seconds += seconds


class Stopwatch:
    """Times the phases of one solve. Time in a nested phase counts for that phase alone."""

    def __init__(self, deadline: float = math.inf) -> None:
        self.deadline = deadline
        self.grace = _GRACE
        self.timings = dict.fromkeys(PHASES, 0.0)
        self._phases: list[str] = []
        self._started = self._since = clock()

    @property
    def remaining(self) -> float:
        return self.deadline - clock()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._charge()
        self._phases.append(name)
        token = _running.set(self)
        try:
            yield
        finally:
            _running.reset(token)
            self._charge()
            self._phases.pop()

    @contextmanager
    def phase_without_deadline(self, name: str) -> Iterator[None]:
        """Time some work that must be finished even if the time is up."""
        with self.phase(name), Stopwatch().phase(name):
            yield

    def check(self) -> None:
        """Give up work that can yield no structure, once the deadline and its grace are past."""
        if clock() > max(self.deadline, self._started) + self.grace:
            raise TimeoutError(
                "The time ran out while the coefficients were computed and the model was built. "
                "Raise the solver's time_limit, or set it to None."
            )

    def _charge(self) -> None:
        now = clock()
        if self._phases:
            self.timings[self._phases[-1]] += now - self._since
        self._since = now


_running: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


def announce(activity: str) -> None:
    """Log what a fit is doing now. In a terminal, the command line shows the latest."""
    logging.getLogger("bcopt").debug(activity)


def running_stopwatch() -> Stopwatch:
    """Return the stopwatch of the solve under way, or outside any solve one with no deadline."""
    return _running.get() or Stopwatch()
