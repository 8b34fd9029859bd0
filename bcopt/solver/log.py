"""The log of one solve: a table of its incumbents and bounds, the solver's text, and tallies.

The log only records. Nothing in it steers the solve.
"""

from collections import Counter

import numpy as np

from bcopt.limits import Stopwatch, announce, clock
from bcopt.solver.backends import Outcome
from bcopt.solver.solution import STATISTICS, relative_gap

_ROW = "{:>9}  {:<13}{:>14} {:>14} {:>12} {:>8} {:>6} {:>7}"
_COLUMNS = "seconds", "source", "incumbent", "bound", "distance", "gap", "cuts", "nodes"
# Branch and bound improves the dual bound at most nodes. So a new bound gets a row only when the
# absolute gap has shrunk to the first number times the last row's gap. A row is also written after
# the second number of seconds without one.
_NOTABLE_SHARE, _LONGEST_SILENCE = 0.9, 5.0


class Log:
    """Collects the log. `verbose` streams bcopt's own lines, and from 2 the solver's text too.

    All its values are in the user's units. The table and `progress` are of the first objective.
    """

    def __init__(self, stopwatch: Stopwatch, verbose: int) -> None:
        self.stopwatch = stopwatch
        self.incumbent, self.bound = np.nan, np.inf
        self.progress: list[tuple[float, float, float, str]] = []
        self.relaxation_bounds: list[float] = []
        self.rounds: list[tuple[int, str, float, float, float, int]] = []
        self.cuts = Counter[str]()  # the constraints added during the solve, by kind
        self.iterations = self.nodes = self.states = 0.0
        self._started, self._verbose = clock(), verbose
        self._text: list[str] = []
        self._last_row: tuple[float, float, float, str] | None = None
        self._round: str | None = None  # the kind of the current round
        self._standing = 1, np.nan, np.inf  # the current objective's number, incumbent and bound
        self._cuts_before = 0

    @property
    def seconds(self) -> float:
        return clock() - self._started

    @property
    def text(self) -> str:
        return "".join(self._text)

    def statistics(self) -> dict[str, float]:
        bounds = self.relaxation_bounds or [np.nan]
        figures = bounds[0], bounds[-1], self.nodes, self.iterations, self.cuts.total(), self.states
        return dict(zip(STATISTICS, map(float, figures), strict=True))

    def write(self, text: str, verbosity: int = 2) -> None:
        """Write the solver's text."""
        self._text.append(text)
        if self._verbose >= verbosity:
            print(text, end="", flush=True)

    def note(self, line: str) -> None:
        """Write a line of bcopt's own."""
        self.write(f"bcopt: {line}\n", verbosity=1)
        announce(line)

    def count(self, outcome: Outcome) -> Outcome:
        """Add a run's work to the tallies."""
        self.iterations += outcome.iterations
        self.nodes += outcome.nodes
        return outcome

    def record(self, source: str, incumbent: float, bound: float) -> bool:
        """Record the first objective's incumbent and bound, and say whether either is better."""
        self._standing = 1, incumbent, bound
        is_better = not (np.isnan(incumbent) or incumbent <= self.incumbent)
        if not (is_better or bound < self.bound):
            return False
        self.incumbent = float(np.fmax(incumbent, self.incumbent))
        self.bound = float(np.fmax(min(bound, self.bound), self.incumbent))
        self.progress.append((self.seconds, self.incumbent, self.bound, source))
        _, _, shown, last_source = self._last_row or (0, 0, np.inf, "")
        is_slight = self.bound - self.incumbent > _NOTABLE_SHARE * (shown - self.incumbent)
        if is_better or source != last_source or not is_slight:
            self._write_row(source)
        announce(f"incumbent {self.incumbent:.10g}, bound {self.bound:.10g}")
        return True

    def record_second(self, incumbent: float, bound: float) -> None:
        self._standing = 2, incumbent, bound

    def show_life(self) -> None:
        """Write a row with the current incumbent and bound, if there has been none for a while."""
        if self._last_row and self.seconds > self._last_row[0] + _LONGEST_SILENCE:
            self._write_row(self._round or self._last_row[-1])

    def begin_round(self, kind: str) -> None:
        """Begin a round, which ends any that is under way."""
        if self._round is not None:
            self.end_round()
        self._round = kind

    def end_round(self, finished: bool = True) -> None:
        """Record the current round, or if there is none, any cuts that heuristics have added."""
        added = self.cuts.total() - self._cuts_before
        if self._round is None and not added:
            return
        kind = "starts" if self._round is None else self._round if finished else "unfinished"
        self._round, self._cuts_before = None, self.cuts.total()
        objective, incumbent, bound = self._standing
        self.rounds.append((objective, kind, self.seconds, incumbent, bound, added))

    def end_table(self) -> None:
        """Give the last bound a row, if it has none."""
        if self._last_row and self._last_row[2] != self.bound:
            self._write_row(self.progress[-1][-1])

    def _write_row(self, source: str) -> None:
        if self._last_row is None:
            self.write(f"bcopt: {_ROW.format(*_COLUMNS)}\n", verbosity=1)
        incumbent, bound = self.incumbent, self.bound
        self._last_row = self.seconds, incumbent, bound, source
        figures = [
            (incumbent, ".10g"),
            (bound, ".10g"),
            (bound - incumbent, ".6g"),
            (relative_gap(incumbent, bound), ".2%"),
            (self.cuts.total(), "d"),
            (self.nodes, ".0f"),
        ]
        cells = (format(value, form) if np.isfinite(value) else "-" for value, form in figures)
        self.write(f"bcopt: {_ROW.format(f'{self.seconds:.2f}', source, *cells)}\n", verbosity=1)
