"""A few networks, with their log-scores averaged."""

from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bcopt._arguments import whole_number
from bcopt._predictor import Member, Predictor
from bcopt._types import Array, Name
from bcopt.classifier import BayesNetClassifier
from bcopt.formulation import resolve
from bcopt.milp.model import Component
from bcopt.solver.backend import Solver


class BayesNetEnsemble(Predictor):
    """The average of the log-scores of a few weighted networks."""

    def __init__(
        self,
        n_estimators: int = 4,
        *,
        constraints: Sequence[Component] = (),
        categorical: str | Collection[Name] = "auto",
        missing: str = "category",
        solver: Solver | str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.constraints = constraints
        self.categorical = categorical
        self.missing = missing
        self.solver = solver
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn every member."""
        shared = self.get_params(deep=False)
        count = whole_number("n_estimators", shared.pop("n_estimators"), least=1)
        formulation = resolve("tan").subject_to(*shared.pop("constraints"))
        members = [
            BayesNetClassifier(formulation, discretizer="quantile", bins=3 + i, **shared).fit(X, y)
            for i in range(count)
        ]
        self._frame(X, reset=True)
        self._adopt(members)
        return self

    def _adopt(self, members: list[BayesNetClassifier]) -> None:
        self.estimators_, self.classes_, self._target = (
            members,
            members[0].classes_,
            members[0]._target,
        )
        self.solutions_ = [solution for member in members for solution in member.solutions_]
        selected = {name for member in members for name in member.selected_features_}
        self.selected_features_ = [name for name in members[0].graph_ if name in selected]

    @property
    def feature_importances_(self) -> Array:
        check_is_fitted(self)
        return np.mean([member.feature_importances_ for member in self.estimators_], axis=0)

    def _members(self) -> list[Member]:
        count = len(self.estimators_)
        return [
            Member(columns, [(network, weight / count) for network, weight in networks])
            for columns, networks in (member._member for member in self.estimators_)
        ]
