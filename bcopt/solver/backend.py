"""What the rounds of a solve ask of a solver."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Constraints


class Problem(NamedTuple):
    """Maximise cost · x + offset."""

    cost: Array
    offset: float
    lower: Array
    upper: Array
    integer: Array
    rows: Constraints


class Request(NamedTuple):
    """How to run. A solver may ignore all but `seconds`."""

    seconds: float
    start: Array | None = None  # values of the first columns
    gap: float = 0.0  # absolute
    effort: Literal["proof", "quick", "first"] = "proof"
    on_solution: Callable[[Array], None] | None = None
    on_bound: Callable[[float], None] | None = None
    quiet: bool = False  # whether to leave the run out of the log


class Outcome(NamedTuple):
    """What one run found. "unbounded" may also mean infeasible, since solvers often cannot tell."""

    status: Literal["optimal", "infeasible", "unbounded", "failed", "time_limit", "interrupted"]
    x: Array | None = None
    bound: float = np.inf
    row_duals: Array | None = None  # of an optimal linear programme, or a ray of an infeasible one
    iterations: float = 0  # NaN if the solver does not say
    nodes: float = 0


class Backend(Protocol):
    """A solver, with the settings that the rounds read."""

    gap: float
    tighten: bool
    version: str
    warm: bool  # whether a session gives duals and can be changed between runs

    def open(self, problem: Problem, write: Callable[[str], None]) -> Any:
        """Return a session, whose `run` takes a Request and gives an Outcome."""
