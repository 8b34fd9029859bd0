"""A few weighted networks, with their log-scores averaged."""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from time import monotonic
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_random_state

from bcopt.aliases import Name
from bcopt.arguments import whole_number
from bcopt.data.cleaning import CleaningWarning
from bcopt.estimators.base import Predictor, pass_on_interrupt
from bcopt.estimators.classifier import BayesNetClassifier
from bcopt.milp.model import Component
from bcopt.solver.backends import Solver, checked_solver
from bcopt.solver.solution import UNPROVED_CAUSES, Status, UnprovedWarning, stop_status
from bcopt.solving import resolve


class _Variant(NamedTuple):
    """What sets one member apart from the others."""

    discretizer: str
    bins: int
    conditional: bool  # whether the class's likelihood chooses the arcs, and not the joint one
    subsample: float  # the share of the arcs that each round sees


_HALF = 0.5  # of the arcs: enough for a good network, and few enough for a different one
_CANDIDATES = 8  # as in a single network; a member that sees half of the arcs prices half as many
_VARIANTS = (
    _Variant("quantile", 5, True, 1.0),
    _Variant("quantile", 10, True, _HALF),
    _Variant("quantile", 8, False, 1.0),
    _Variant("mdlp", 5, True, _HALF),
    _Variant("uniform", 7, True, _HALF),
    _Variant("quantile", 7, True, _HALF),
    _Variant("quantile", 16, True, _HALF),
)


class BayesNetEnsemble(Predictor):
    """The average of the log-scores of a few networks from `formulations.discriminative`.

    The members differ in their bins, in the likelihood that chooses their arcs, in the random
    share of the arcs that they see, and in the centres of their local factors.

    Parameters
    ----------
    n_estimators : int
        The number of members.
    constraints : sequence of callables
        Every member obeys each of them.
    solver : Highs, PyomoSolver or str, optional
        Its time limit is one deadline for all the members. A member is started only if the time
        that is left would have been enough for the one before it.
    categorical, missing, class_weight, n_jobs, verbose, random_state, local_factors, keep
        As for `BayesNetClassifier`.

    Attributes
    ----------
    estimators_ : list of BayesNetClassifier
        The fitted members. If the deadline or Ctrl-C cut the fit short, there are fewer than were
        asked for, a warning says so, and the last one's `solution_` has that status.
    classes_, selected_features_, feature_importances_, solutions_
        As for `BayesNetClassifier`, over all the members.

    Examples
    --------
    >>> from bcopt import BayesNetEnsemble, load_table
    >>> ensemble = BayesNetEnsemble().fit(*load_table("iris"))
    >>> {member.solution_.status for member in ensemble.estimators_}
    {'optimal'}
    """

    def __init__(
        self,
        n_estimators: int = 5,
        *,
        constraints: Sequence[Component] = (),
        categorical: str | Collection[Name] = "auto",
        missing: str = "category",
        class_weight: Mapping[Any, float] | str | None = None,
        solver: Solver | str | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
        random_state: Any = 0,
        local_factors: bool = True,
        keep: str | Collection[Name] = (),
    ) -> None:
        self.n_estimators = n_estimators
        self.constraints = constraints
        self.categorical = categorical
        self.missing = missing
        self.class_weight = class_weight
        self.solver = solver
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.local_factors = local_factors
        self.keep = keep

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn every member.

        Parameters
        ----------
        X, y, sample_weight
            As for `BayesNetClassifier.fit`.

        Returns
        -------
        self

        Raises
        ------
        InfeasibleError
            If no structure meets the constraints.
        ValueError
            If an argument or a cell cannot be used. The message names it.
        """
        count = whole_number("n_estimators", self.n_estimators, least=1)
        members, status = self._fit_members(count, X, y, sample_weight)
        if status != "optimal" and len(members) < count:
            last = members[-1].solution_
            if last.status != "interrupted":
                last.status = Status(status)
            last.caveats += (f"the ensemble was cut short at {len(members)} of {count} members",)
            cause = UNPROVED_CAUSES[status]
            message = f"{cause}: only {len(members)} of {count} members are kept."
            warnings.warn(message, UnprovedWarning, stacklevel=2)
        self._set_members(members)
        pass_on_interrupt(status)
        return self

    def _fit_members(
        self, count: int, X: Any, y: Any, sample_weight: Any
    ) -> tuple[list[BayesNetClassifier], str]:
        """Return at least one member, and the status with which the fit ended."""
        solver, members = checked_solver(self.solver), list[BayesNetClassifier]()
        seeds = check_random_state(self.random_state).randint(np.iinfo(np.int32).max, size=count)
        left = math.inf if solver.time_limit is None else solver.time_limit
        for number, seed in enumerate(seeds.tolist()):
            started = monotonic()
            try:
                with warnings.catch_warnings():
                    if members:  # the first has said what was left out
                        warnings.simplefilter("ignore", CleaningWarning)
                    members.append(self._member(number, seed, solver).fit(X, y, sample_weight))
            except (KeyboardInterrupt, TimeoutError) as error:
                if not members:
                    raise
                return members, stop_status(error)
            # A member that an option has stopped early is no reason to do without the others.
            if members[-1].solution_.status in ("time_limit", "interrupted"):
                return members, members[-1].solution_.status

            # Fitting a member's factors cannot be cut short, so none starts that would not end.
            seconds = monotonic() - started
            left -= seconds
            if left < seconds:
                return members, "time_limit"
            if solver.time_limit is not None:
                solver = copy(solver).set_params(time_limit=left)
        return members, "optimal"

    def _member(self, number: int, seed: int, solver: Solver) -> BayesNetClassifier:
        variant = _VARIANTS[number % len(_VARIANTS)]
        # A variant that comes round again must not repeat its network.
        subsample = variant.subsample if number < len(_VARIANTS) else _HALF
        formulation = resolve("discriminative").subject_to(*self.constraints)
        formulation.set_params(
            objective__conditional=variant.conditional,
            search__subsample=subsample,
            search__candidates=round(subsample * _CANDIDATES),
        )
        return BayesNetClassifier(
            formulation,
            categorical=self.categorical,
            discretizer=variant.discretizer,
            bins=variant.bins,
            missing=self.missing,
            class_weight=self.class_weight,
            solver=solver,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
            random_state=seed,
            local_factors=self.local_factors,
            keep=self.keep,
        )

    def _set_members(self, members: list[BayesNetClassifier]) -> None:
        self._set_fits([fit for member in members for fit in member._fits])
        self.estimators_ = members
        self.solutions_ = [solution for member in members for solution in member.solutions_]
        selected = {name for member in members for name in member.selected_features_}
        self.selected_features_ = [name for name in members[0].graph_ if name in selected]
