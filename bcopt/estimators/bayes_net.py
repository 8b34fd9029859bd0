"""A network without a class, as a density estimator."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from bcopt.aliases import Array, Name
from bcopt.constraints import MaxParents
from bcopt.data.columns import labels_index
from bcopt.data.dataset import Dataset, checked_settings, encode_dataset
from bcopt.data.encoding import ColumnOptions, as_frame, encode
from bcopt.estimators.base import NetworkEstimator, graph_of_solution, pass_on_interrupt
from bcopt.limits import clock
from bcopt.milp.formulation import Formulation
from bcopt.milp.view import View
from bcopt.network.elimination import forget, with_class
from bcopt.network.fitted import FittedNetwork
from bcopt.network.generative import Choice, fit_network
from bcopt.network.network import Fit
from bcopt.network.sampling import completed_for, filled, impute_cells
from bcopt.objectives import FamilyScore
from bcopt.scores import ChildScores
from bcopt.search.task import Task, run
from bcopt.solver.backends import Solver, checked_solver
from bcopt.solver.move_cache import MOST_PARENTS
from bcopt.solving import build_model, resolve

_PROVED_PARENTS = 3  # at least; enough for most known networks, and few enough to score
_MANY_NUMBERS = 30  # with more numeric columns, BIC admits many false arcs
_ROWS_A_PARENT = 10  # with fewer, a regression among many columns fits noise ever better


class DefaultScore(FamilyScore):
    """The objective of `BayesNet()`: BIC, with a proof for as many parents as a search finds."""

    def __call__(self, m: View) -> Any:
        m._builder.families.proved_parents = _PROVED_PARENTS
        if (penalty := self._penalty_of_regressions(m.data)) > 1:
            how = "doubled" if penalty == 2 else f"more than doubled, to {penalty:g} times BIC's"
            m._builder.notes.append(
                f"with over {_MANY_NUMBERS} numeric columns, their regressions' penalty is {how}"
            )
        return super().__call__(m)

    def _scores(self, data: Dataset, child: Name) -> ChildScores:
        scores = super()._scores(data, child)
        factor = self._penalty_of_regressions(data) if scores._is_regression else 1
        return replace(scores, penalty=scores.penalty * factor)

    def _penalty_of_regressions(self, data: Dataset) -> float:
        """Return 1 for few numeric columns, and otherwise the extended BIC's factor, or at least 2.

        For p columns of N rows it is 1 + 2 log(p) / log(N) (Foygel and Drton, 2010, with γ = 1/2),
        here to the nearest half. The more pairs there are, the more would pass BIC by chance.
        """
        table = data._counts.table
        if self.score != "gaussian_bic" or len(table.continuous) <= _MANY_NUMBERS:
            return 1.0
        factor = 1 + 2 * math.log(len(table.continuous)) / math.log(max(table.total, 2))
        return max(round(2 * factor) / 2, 2.0)


def enough_rows(m: View) -> Iterator[Any]:
    """Give a node at most one parent for every ten rows, or three if that is more."""
    most = max(int(m.data.sample_weight.sum()) // _ROWS_A_PARENT, _PROVED_PARENTS)
    yield from MaxParents(most)(m) if most < min(len(m.nodes) - 1, MOST_PARENTS) else ()


class BayesNet(DensityMixin, NetworkEstimator):
    """A Bayesian network over all the columns of a table, with a proof where one is in reach.

    Parameters
    ----------
    formulation : str or Formulation, optional
        A method that needs no class. The default searches for the best BIC with no limit on
        parents, but for one in ten rows. Where it can, it then proves the optimum among networks
        with as many parents, or three. Over 30 numeric columns get at least twice the penalty.
        If a search returns several structures, the first is fitted.
    density : {"auto", "discrete", "gaussian", "kde", "flexible", "student"}
        How numeric columns are modelled. "auto" takes a column of at most ten integers for
        categories, and makes any other a linear regression, as "gaussian" does.
    categorical, discretizer, bins, smoothing
        As for `BayesNetClassifier`. MDLP needs a class, so quantile bins take its place.
    missing : {"ignore", "category", "impute"}
        With "ignore", the structure and the factors are fitted by EM. The others are as for
        `BayesNetClassifier`, and can invent arcs.
    solver, n_jobs, verbose, keep, warm_start
        As for `BayesNetClassifier`.
    random_state : int, RandomState or None
        Seeds the draws of EM.

    Attributes
    ----------
    graph_ : networkx.DiGraph
        The structure. An arc's `strength` is its coefficient in the objective, or else its mutual
        information.
    network_ : FittedNetwork
        Its tables, regressions and queries.
    solution_ : Solution
        The solve that gave `graph_`.
    solutions_ : list of Solution
        Every solve, such as each round of structural EM.

    Examples
    --------
    >>> import bcopt
    >>> X, y = bcopt.load_table("iris")
    >>> model = bcopt.BayesNet().fit(X.assign(species=y))
    >>> model.solution_.status, model.sample(3, random_state=0).shape
    ('optimal', (3, 5))
    >>> model.impute(X[:1].assign(species=None))["species"].item()
    'setosa'
    """

    def __init__(
        self,
        formulation: str | Formulation | None = None,
        *,
        density: str = "auto",
        categorical: str | Collection[Name] = "auto",
        discretizer: str | Mapping[Name, Sequence[float]] = "mdlp",
        bins: int = 5,
        smoothing: str | float = "hierarchical",
        missing: str = "ignore",
        solver: Solver | str | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
        random_state: Any = 0,
        keep: str | Collection[Name] = (),
        warm_start: bool = False,
    ) -> None:
        self.formulation = formulation
        self.density = density
        self.categorical = categorical
        self.discretizer = discretizer
        self.bins = bins
        self.smoothing = smoothing
        self.missing = missing
        self.solver = solver
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.keep = keep
        self.warm_start = warm_start

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, intervened: Any = None
    ) -> Self:
        """Learn the structure, then the factors.

        Parameters
        ----------
        X : table
            A pandas, polars or Arrow table, an array, a sparse matrix or a list of rows.
        y
            Ignored. To model a class, make it a column of `X`.
        sample_weight : array, optional
            How many rows each row counts as, fractions too: they are never scaled.
        intervened : Boolean DataFrame, optional
            As for `Dataset.from_table`. A row in which a node was set is left out of its factor
            too, so the network describes the system when it is left alone.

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
        formulation = self._resolve(self.formulation)
        solver, started = checked_solver(self.solver), clock()
        data = self._dataset(X, sample_weight, intervened)
        task = Task(data, solver, self.verbose, self._warm_arcs(data), spent=clock() - started)
        solution = run(formulation, task)[0][0]  # after structural EM, if values are missing

        counts, settings = data._counts, data._settings
        adjacency, choice = data._nodes.adjacency(solution.arcs), Choice(settings.density)
        if self.density == "auto" and not counts.table.continuous:
            choice = Choice("discrete")
        counts = completed_for(counts, settings, adjacency, choice, task._deadline)
        network = fit_network(counts, settings, adjacency, choice)
        graph, named = graph_of_solution(data, solution), hasattr(X, "columns")

        # Nothing is kept until all has gone well, so a failed fit leaves the last one whole.
        self._set_fits([Fit.without_class(counts.table.columns, named, network, choice.density)])
        self.graph_, self.solution_, self.solutions_ = graph, solution, task.solutions
        pass_on_interrupt(solution.status)
        return self

    @property
    def network_(self) -> FittedNetwork:
        """The network of `graph_`."""
        check_is_fitted(self)
        return FittedNetwork(self._fits[0], self._fits[0].networks[0])

    def score_samples(self, X: Any) -> Array:
        """Return the log-likelihood of each row, as `FittedNetwork.score_samples` does.

        Parameters
        ----------
        X : table
            The columns of the fit, in the same order.

        Returns
        -------
        ndarray
        """
        frame = self._named_frame(X)
        return self.network_.score_samples(frame)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`.

        Parameters
        ----------
        X : table
        y
            Ignored.

        Returns
        -------
        float
        """
        return float(self.score_samples(X).mean())

    def sample(self, n: int = 1, random_state: Any = None) -> pd.DataFrame:
        """Draw synthetic rows. Categorical nodes have the dtype ``category``.

        Parameters
        ----------
        n : int
        random_state : int, RandomState, Generator or None

        Returns
        -------
        DataFrame
        """
        return self.network_.sample(n, random_state)

    def impute(self, X: Any) -> Any:
        """Fill each row's categories with their most probable joint values, and its numbers.

        A number gets its expected value, within the range of the training rows. A column of
        integers gets the nearest integer. What is too costly to compute exactly is sampled, with a
        fixed seed. A column that training left out, or saw empty, stays as it is.

        Parameters
        ----------
        X : table
            The columns of the fit, in the same order.

        Returns
        -------
        DataFrame or ndarray
            A copy of `X`. It is an array if `X` has no column names.
        """
        frame, columns = self._checked_frame(X), self._fits[0].columns
        missing, rows = frame.isna().to_numpy().T, with_class(encode(columns, frame), 0)
        for v, cells in enumerate(missing):
            forget(rows, v, cells)  # also where the fit read such a cell as a value
        guesses = impute_cells(self.network_._joint, rows, np.random.default_rng(0))
        frame = filled(frame, columns, guesses, missing)
        if not hasattr(X, "columns"):
            return frame.to_numpy()
        result = as_frame(X).copy()  # which may differ from the fit in columns that were left out
        for name in frame.columns[missing.any(axis=1)].intersection(result.columns):
            result[name] = frame[name]
        return result

    def build_model(self, X: Any, y: Any = None, *, intervened: Any = None) -> Any:
        """Return a complete Pyomo model of the formulation, as `bcopt.build_model` does.

        That of the default method has at most three parents for each node.

        Parameters
        ----------
        X, y, intervened
            As for `fit`.

        Returns
        -------
        pyomo.core.ConcreteModel
        """
        data = self._dataset(X, None, intervened)
        formulation = self._resolve(self.formulation)
        if self.formulation is None:  # every set gets a variable, so their number needs a limit
            formulation = formulation.subject_to(MaxParents(_PROVED_PARENTS))
        return build_model(formulation, data, solver=self.solver)

    def _resolve(self, formulation: Any) -> Formulation:
        if formulation is not None:
            return resolve(formulation)
        score = "bic" if self.density == "discrete" else "gaussian_bic"
        return Formulation(DefaultScore(score), [enough_rows])

    def _dataset(self, X: Any, sample_weight: Any = None, intervened: Any = None) -> Dataset:
        settings = checked_settings(
            self.density, self.smoothing, self.random_state, self.n_jobs, self.verbose
        )
        options = ColumnOptions.checked(
            self.categorical, self.missing, self.discretizer, self.bins, True, self.keep
        )
        if self.density == "auto":
            settings = replace(settings, density="gaussian")
            # BGe has no categories, so its factors must have none either.
            arguments = self._resolve(self.formulation).get_params()
            scores = [x for name, x in arguments.items() if name.endswith("__score")]
            options = replace(options, integers_as_labels="bge" not in scores)
        return encode_dataset(
            X, None, sample_weight, None, options, settings, intervened=intervened
        )[0]

    def _named_frame(self, X: Any) -> pd.DataFrame:
        frame = self._checked_frame(X)
        names = labels_index(self._fits[0].names)
        return frame.set_axis(names, axis=1)
