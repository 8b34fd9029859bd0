"""The log and the tallies of one solve."""

from collections import Counter

import numpy as np

from bcopt.limits import Stopwatch, announce, clock
from bcopt.solver.backends import Outcome
from bcopt.solver.solution import STATISTICS


class Stop(Exception):
    """The solve has ended, with this status."""


class Journal:
    """Collects the log, and streams it if `verbose`. All its values are in the user's units."""

    def __init__(self, stopwatch: Stopwatch, verbose: bool) -> None:
        self.stopwatch = stopwatch
        self.stage = 1  # which objective is being proved
        self.progress: list[tuple[float, float, float]] = []  # of the first objective
        self.relaxation_bounds: list[float] = []  # likewise
        self.rounds: list[tuple[int, str, float, float, float, int]] = []
        self.cuts = Counter[str]()  # the constraints added during the solve, by kind
        self.iterations = self.nodes = self.states = 0.0
        self._started, self._verbose = clock(), verbose
        self._text: list[str] = []
        self._incumbent, self._bound = np.nan, np.inf
        self._round: str | None = None  # the kind of the one under way
        self._cuts_before = 0

    @property
    def seconds(self) -> float:
        return clock() - self._started

    @property
    def log(self) -> str:
        return "".join(self._text)

    @property
    def standing(self) -> str:
        return f"incumbent {self._incumbent:.10g}, bound {self._bound:.10g}"

    def statistics(self) -> dict[str, float]:
        bounds = self.relaxation_bounds or [np.nan]
        figures = bounds[0], bounds[-1], self.nodes, self.iterations, self.cuts.total(), self.states
        return dict(zip(STATISTICS, map(float, figures), strict=True))

    def time_left(self) -> float:
        """Return the seconds that are left, or stop if there are none."""
        if (remaining := self.stopwatch.remaining) <= 0:
            raise Stop("time_limit")
        return remaining

    def write(self, text: str) -> None:
        self._text.append(text)
        if self._verbose:
            print(text, end="", flush=True)

    def note(self, line: str) -> None:
        """Write a line of bcopt's own between the solver's."""
        self.write(f"bcopt: {line}\n")
        announce(line)

    def count(self, outcome: Outcome) -> Outcome:
        """Add a run's work to the tallies."""
        self.iterations += outcome.iterations
        self.nodes += outcome.nodes
        return outcome

    def report(self, incumbent: float, bound: float) -> None:
        self._incumbent, self._bound = incumbent, bound
        if self.stage == 1 and np.isfinite([incumbent, bound]).any():
            self.progress.append((self.seconds, incumbent, bound))
        announce(self.standing)

    def begin_round(self, kind: str, title: str) -> None:
        """Begin a round, which ends any that is under way."""
        if self._round is not None:
            self.end_round()
        self._round = kind
        number = 1 + sum(stage == self.stage for stage, *_ in self.rounds)
        self.note(f"round {number}, {title}")

    def end_round(self, finished: bool = True) -> None:
        """Record the round under way, or else any cuts that starts have found since the last."""
        added = self.cuts.total() - self._cuts_before
        if self._round is None and not added:
            return
        kind = "starts" if self._round is None else self._round if finished else "unfinished"
        self._round, self._cuts_before = None, self.cuts.total()
        self.rounds.append((self.stage, kind, self.seconds, self._incumbent, self._bound, added))
        self.note(f"{self.standing}, {added} cuts added")
