"""The classifier."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from bcopt.aliases import Array, Name
from bcopt.arguments import one_of
from bcopt.data.dataset import KERNELS, Dataset, checked_settings, encode_dataset
from bcopt.data.encoding import (
    ColumnOptions,
    WeightRule,
    as_frame,
    sorted_classes,
    with_late_labels,
)
from bcopt.estimators.base import (
    Plan,
    Predictor,
    fit_networks,
    graph_of_solution,
    pass_on_interrupt,
)
from bcopt.graphs import markov_blanket
from bcopt.limits import clock
from bcopt.milp.formulation import Formulation
from bcopt.network.fitted import FittedNetwork
from bcopt.network.generative import updated
from bcopt.network.network import POOLINGS
from bcopt.search.budgets import has_a_budget, with_attributes_chosen
from bcopt.search.task import Task, run
from bcopt.solver.backends import Solver, checked_solver
from bcopt.solving import build_model, resolve


def _can_update(model: "BayesNetClassifier") -> bool:
    """Whether `partial_fit` is offered. The error says why not."""
    try:
        weighted = _is_weighted(model.weights, resolve(model.formulation))
    except (TypeError, ValueError):
        return True  # fitting will name the faulty argument
    if weighted or model.density in KERNELS:
        raise AttributeError(
            "partial_fit is not available: weighted factors and kernel densities need all the rows."
        )
    return True


def _is_weighted(weights: Any, formulation: Formulation) -> bool:
    if weights not in (True, False, "auto"):
        raise ValueError(f"weights is True, False or 'auto', not {weights!r}.")
    return bool(getattr(formulation.search, "weighted", False) if weights == "auto" else weights)


class BayesNetClassifier(Predictor):
    """A Bayesian network classifier whose structure is the optimum of a mixed-integer program.

    Parameters
    ----------
    formulation : str or Formulation
        The method: a name from `bcopt.formulations`, or a formulation.
    density : {"auto", "discrete", "gaussian", "kde", "flexible", "student"}
        How numeric columns are modelled. "student" is a shrunken regression with heavy tails.
        "auto" cross-validates that against bins, or with `weights` uses both.
    categorical : "auto", "all" or list of names
        Boolean and category columns are always categorical, and so is text that does not spell
        numbers. This names any others.
    discretizer : {"mdlp", "quantile", "uniform"} or dict
        Under the "auto" density, a column in which MDLP finds no cut gets quantile bins. A dict
        gives your own cut points for some columns, and leaves the others to MDLP. A column of at
        most ten values keeps a bin for each.
    bins : int
        The number of quantile or uniform bins.
    smoothing : "hierarchical" or float
        A number is added to every count, the class prior's included.
    missing : {"category", "impute", "ignore"}
        A missing category is a value; or missing values become the mode or the mean; or they
        are summed out at prediction, and a parent-set score is maximised by structural EM.
    weights : bool or "auto"
        Whether to weight the factors for the likelihood of the class. The network is then a
        conditional model and no joint distribution. "auto" does so if the search asks for it.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's rows. "balanced" gives all classes the same total.
    solver : Highs, PyomoSolver or str, optional
        The default is ``Highs()``. A string names a solver that Pyomo knows.
    n_jobs : int, optional
        Threads for coefficients, scores and factors.
    verbose : bool or int
        Stream the log's table, and show the progress of long phases on standard error. At 2,
        stream the solver's own text too.
    random_state : int, RandomState or None
        Seeds folds, permutation tests and samples.
    local_factors : bool
        Whether a weighted network also compares a row with means of three training rows, family by
        family, to follow curved boundaries.
    keep : "all" or list of names
        Columns to use although they look like an identifier, near-unique text or the target
        itself. Any other such column is left out, with a warning, and new rows need not have it.
    warm_start : bool
        Whether a further fit starts from the structure of the last, if the constraints allow that.

    Attributes
    ----------
    classes_ : ndarray
    graph_ : networkx.DiGraph
        The structure, class node included. An arc's `strength` is its coefficient in the
        objective, or else its mutual information.
    network_ : FittedNetwork
        The network of `graph_`: its tables, bins, queries and samples.
    networks_ : list of FittedNetwork
        Every network, where predictions pool several.
    selected_features_ : list
        The class's Markov blanket: the attributes that predictions for complete rows depend on.
    feature_importances_ : ndarray
        Each attribute's share of the absolute contributions that `explain` gives for up to 500
        training rows.
    solution_ : Solution
        The solve that gave `graph_`; the first, if predictions pool several structures.
    solutions_ : list of Solution
        Every solve.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bcopt import BayesNetClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> clf = BayesNetClassifier("tan").fit(X, y)
    >>> clf.solution_.status, clf.graph_.number_of_edges()
    ('optimal', 7)
    """

    def __init__(
        self,
        formulation: str | Formulation = "tan",
        *,
        density: str = "auto",
        categorical: str | Collection[Name] = "auto",
        discretizer: str | Mapping[Name, Sequence[float]] = "mdlp",
        bins: int = 5,
        smoothing: str | float = "hierarchical",
        missing: str = "category",
        weights: bool | str = "auto",
        class_weight: Mapping[Any, float] | str | None = None,
        solver: Solver | str | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
        random_state: Any = 0,
        local_factors: bool = True,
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
        self.weights = weights
        self.class_weight = class_weight
        self.solver = solver
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.local_factors = local_factors
        self.keep = keep
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the structure, then the factors.

        Parameters
        ----------
        X : table
            A pandas, polars or Arrow table, an array, a sparse matrix or a list of rows.
        y : sequence
            Each row's class.
        sample_weight : array, optional
            How many rows each row counts as: an integer weight equals repeating it, and 0 leaving
            it out. If the positive weights average under 1, they are scaled to a mean of 1.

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
        return self._fit_afresh(X, y, sample_weight)

    @available_if(_can_update)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from rows that arrive in pieces, in memory that does not grow with them.

        The first call is a `fit`, and fixes the structure, classes, class weights, bins, scales
        and density. Later calls update the factors, and add any new category. With a number for
        `smoothing`, tables come out as from one fit with that structure and those bins.

        A constant or empty column is used once it varies. The method is absent for weighted
        networks and kernel densities.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. Later weights are scaled as the first call's were.
        classes : sequence, optional
            Every class that will occur. The default is those of the first `y`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a class is new, `class_weight` is "balanced", or the model came from a file of
            format version 1.
        """
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, which cannot know the "
                "classes' final shares. Give a dict, as from sklearn.utils.compute_class_weight."
            )
        classes = None if classes is None else sorted_classes(classes)
        if not hasattr(self, "classes_"):
            return self._fit_afresh(X, y, sample_weight, classes)
        if classes is not None and classes.tolist() != self.classes_.tolist():
            raise ValueError(
                f"`classes={classes.tolist()}` is not the same as on the first call to "
                f"partial_fit, which fixed them as {self.classes_.tolist()}."
            )
        (fit,) = self._fits
        fit = replace(fit, columns=with_late_labels(fit.columns, as_frame(X)))
        frame = self._checked_frame(X, fit)
        self._set_fits([updated(fit, frame, _required(y), sample_weight)])
        return self

    def _fit_afresh(self, X: Any, y: Any, sample_weight: Any, classes: Array | None = None) -> Self:
        formulation = resolve(self.formulation)
        solver, started = checked_solver(self.solver), clock()
        weighted = _is_weighted(self.weights, formulation)
        if self.local_factors not in (True, False):
            raise ValueError(f"local_factors is True or False, not {self.local_factors!r}.")
        pooling = one_of("pooling", getattr(formulation.search, "pooling", "sum"), POOLINGS)
        if weighted and pooling == "mixture":
            raise ValueError(
                "A mixture needs joint distributions, which weighted networks are not. "
                "Set weights=False."
            )
        data, weight_rule = self._dataset(X, y, sample_weight, classes)
        task = Task(data, solver, self.verbose, self._warm_arcs(data), spent=clock() - started)
        if has_a_budget(formulation, task):
            formulation = with_attributes_chosen(formulation, task)
        found = run(formulation, task)  # after structural EM, if a score meets missing values

        structures = [(data._nodes.adjacency(each.arcs), weight) for each, weight in found]
        em_deadline = None if task._completed is None else task._deadline
        named = hasattr(X, "columns")
        plan = Plan(weighted, pooling, named, weight_rule, self.local_factors, em_deadline)
        fit, graph = fit_networks(data, structures, plan), graph_of_solution(data, found[0][0])
        blanket = sorted({v for arcs, _ in structures for v in markov_blanket(arcs, -1).tolist()})

        # Nothing is kept until all has gone well, so a failed fit leaves the last one whole.
        self._set_fits([fit])
        self.graph_, self.solution_, self.solutions_ = graph, found[0][0], task.solutions
        names, unused = fit.names, fit.left_out_columns
        self.selected_features_ = [names[v] for v in blanket if names[v] not in unused]
        pass_on_interrupt(self.solution_.status)
        return self

    @property
    def network_(self) -> FittedNetwork:
        """The network of `graph_`."""
        return self.networks_[0]

    @property
    def networks_(self) -> list[FittedNetwork]:
        """Every network that predictions pool."""
        check_is_fitted(self)
        (fit,) = self._fits
        return [FittedNetwork(fit, network) for network in fit.networks]

    def build_model(self, X: Any, y: Any) -> Any:
        """Return a fresh, complete Pyomo model of the formulation, as `bcopt.build_model` does.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        pyomo.core.ConcreteModel

        Raises
        ------
        ValueError
            If the complete model would pass a size limit.
        """
        data, _ = self._dataset(X, y)
        return build_model(self.formulation, data, solver=self.solver)

    def _dataset(
        self, X: Any, y: Any, sample_weight: Any = None, classes: Array | None = None
    ) -> tuple[Dataset, WeightRule]:
        settings = checked_settings(
            self.density, self.smoothing, self.random_state, self.n_jobs, self.verbose
        )
        options = ColumnOptions.checked(
            self.categorical,
            self.missing,
            self.discretizer,
            self.bins,
            self.density == "auto",
            self.keep,
        )
        return encode_dataset(
            X,
            _required(y),
            sample_weight,
            self.class_weight,
            options,
            settings,
            classes,
            scale_up=True,
        )


def _required(y: Any) -> Any:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    return y
