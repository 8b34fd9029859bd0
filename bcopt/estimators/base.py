"""What the estimators share: fitting networks to structures, and predicting from them."""

from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple, Self

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from bcopt.aliases import Arc, Array, Name
from bcopt.data.cleaning import could_count_rows
from bcopt.data.columns import Categorical, labels_index, unknown_label
from bcopt.data.dataset import KERNELS, Dataset
from bcopt.data.encoding import WeightRule, as_frame, with_fitted_types
from bcopt.data.table import Counts
from bcopt.milp.formulation import Formulation
from bcopt.network.discriminative import weighted_networks
from bcopt.network.generative import Choice, choose, fit_network, with_tempered_weights
from bcopt.network.network import Fit, UpdateRule, contrast_of, rival_classes
from bcopt.network.sampling import completed_for
from bcopt.scores.information import class_information, conditional_information
from bcopt.solver.backends import checked_solver
from bcopt.solver.solution import Solution
from bcopt.solving import resolve

_REMAINDER = "(mixture)"  # the column of `explain` for what belongs to no one network

# True where a fit is one of many, as in a study, so that Ctrl-C must end more than that fit.
ONE_OF_MANY = ContextVar("ONE_OF_MANY", default=False)
_IMPORTANCE_ROWS = 500  # enough for a mean, and quick to explain


class NetworkEstimator(BaseEstimator):
    """An estimator that holds one or more fits, and checks new rows against them."""

    _fits: list[Fit]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set arguments, also those inside a named formulation or the default solver.

        Parameters
        ----------
        **params
            Such as ``density="kde"`` or ``solver__time_limit=10``.

        Returns
        -------
        self
        """
        for name, resolved in (("formulation", self._resolve), ("solver", checked_solver)):
            if hasattr(self, name) and any(key.startswith(f"{name}__") for key in params):
                params[name] = resolved(params.get(name, getattr(self, name)))
        if hasattr(self, "formulation"):
            _check_formulation_arguments(params)
        return super().set_params(**params)

    def _resolve(self, formulation: Any) -> Formulation:
        return resolve(formulation)

    def _warm_arcs(self, data: Dataset) -> list[Arc] | None:
        """Return the arcs of the last fit among the nodes of a new table, if they are the start."""
        if not (getattr(self, "warm_start", False) and hasattr(self, "graph_")):
            return None
        return list(self.graph_.subgraph(data.nodes).edges)

    def _set_fits(self, fits: list[Fit]) -> None:
        """Keep these fits, which share their columns and classes."""
        names = fits[0].names
        self._fits, self.n_features_in_ = fits, len(names)
        if fits[0].named and _all_text(names):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _checked_frame(self, X: Any, fit: Fit | None = None) -> pd.DataFrame:
        """Check a table's columns as scikit-learn does, and also where the names are not text."""
        check_is_fitted(self)
        fit, frame = fit or self._fits[0], as_frame(X)
        if hasattr(X, "columns") and fit.named and list(frame.columns) != fit.names:
            frame = _apart_from_left_out(frame, fit)
        names = list(frame.columns) if hasattr(X, "columns") else None
        shown = frame if names and _all_text(names) else np.empty((0, frame.shape[1]))
        validate_data(self, shown, reset=False, skip_check_array=True)
        if names and fit.named and names != fit.names:
            raise ValueError(f"The columns must be those of the fit, in order: {fit.names}.")
        return with_fitted_types(fit.columns, frame)


class Predictor(ClassifierMixin, NetworkEstimator):
    """The log-score of a class is the mean of those of one or more fits."""

    classes_: Array

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : table
            The columns of the fit, in the same order.

        Returns
        -------
        ndarray
        """
        best = self._log_scores(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """Return each row's class probabilities, in the order of `classes_`.

        Parameters
        ----------
        X : table
            The columns of the fit, in the same order.

        Returns
        -------
        ndarray
            Rows by classes.
        """
        return softmax(self._log_scores(X), axis=1)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithms of `predict_proba`, which do not underflow.

        Parameters
        ----------
        X : table
            The columns of the fit, in the same order.

        Returns
        -------
        ndarray
            Rows by classes.
        """
        return log_softmax(self._log_scores(X), axis=1)

    def explain(self, X: Any, label: Any = None, against: Any = None) -> pd.DataFrame:
        """Split each row's log-odds of one class against another among the attributes.

        An attribute is credited with its own factors. What summed-out values or the class's
        parents add together is shared equally among the observed attributes concerned.

        Parameters
        ----------
        X : table
        label, against : class labels, optional
            The defaults are each row's most probable class, and its strongest other class.

        Returns
        -------
        DataFrame
            A column for each attribute, and a last one, named as the target, for the prior. A
            row adds up to log P(label) − log P(against). Its index is the row's own, followed
            by the levels "label" and "against". For a mixture, such as AODE, each network's terms
            count by its posterior share, and one more column, "(mixture)", holds the remainder.

        Raises
        ------
        ValueError
            If a label is no class.
        """
        frame = self._checked_frame(X)
        encoded = [(fit, fit.encode(frame)) for fit in self._fits]
        scores = np.mean([fit.log_scores(rows) for fit, rows in encoded], axis=0)
        first, second = rival_classes(scores, self._class_code(label), self._class_code(against))
        contrast = contrast_of(first, second, len(self.classes_))
        shares = np.mean([each.contributions(rows, contrast) for each, rows in encoded], axis=0)
        names = [*self._fits[0].names, self._fits[0].target]
        if any(fit.pooling == "mixture" for fit in self._fits):
            remainder = (scores * contrast).sum(axis=1) - np.sum(shares, axis=1)
            shares, names = np.column_stack([shares, remainder]), [*names, _REMAINDER]
        levels = [frame.index.to_flat_index(), self.classes_[first], self.classes_[second]]
        index = pd.MultiIndex.from_arrays(levels, names=[frame.index.name, "label", "against"])
        return pd.DataFrame(shares, index, labels_index(names))

    @property
    def feature_importances_(self) -> Array:
        """Each attribute's share of the absolute log-odds terms on up to 500 training rows.

        A factor's term is shared equally among its child and its parents.
        """
        check_is_fitted(self)
        return np.mean([fit.importances() for fit in self._fits], axis=0)

    def _set_fits(self, fits: list[Fit]) -> None:
        super()._set_fits(fits)
        self.classes_ = fits[0].classes

    def _class_code(self, label: Any) -> int | None:
        labels = self.classes_.tolist()
        if label is not None and label not in labels:
            raise unknown_label(label, labels, "class")
        return None if label is None else labels.index(label)

    def _log_scores(self, X: Any) -> Array:
        frame = self._checked_frame(X)
        scores = np.zeros((len(frame), len(self.classes_)))
        for fit in self._fits:
            scores += fit.log_scores(fit.encode(frame))
        return scores / len(self._fits)


def pass_on_interrupt(status: str) -> None:
    """End the larger job, if there is one, when a fit has ended with this status at Ctrl-C."""
    if status == "interrupted" and ONE_OF_MANY.get():
        raise KeyboardInterrupt


def _apart_from_left_out(frame: pd.DataFrame, fit: Fit) -> pd.DataFrame:
    """Give new rows the fit's columns, if they differ only in ones that training left out.

    The fit has not met a row counter that `load_table` left out, so that is known by its values.
    """
    unused = fit.left_out_columns
    extra = {x for x, cells in frame.items() if x not in fit.names and could_count_rows(cells)}
    used = [name for name in frame.columns if name not in unused and name not in extra]
    if used != [name for name in fit.names if name not in unused]:
        return frame
    return frame.reindex(columns=labels_index(fit.names))


def _check_formulation_arguments(params: dict[str, Any]) -> None:
    """Refuse an argument of a catalogue function, such as kdb's `k`, as one of its result."""
    for key in params:
        owner, *path = key.split("__")
        if owner == "formulation" and path:
            parts = list(params[owner].get_params(deep=False))
            if path[0] not in parts:
                raise ValueError(
                    f"Invalid parameter {key!r}: a Formulation has only {parts}. To vary a "
                    "method's own argument, set formulation itself, as to kdb(k=1) and kdb(k=2)."
                )


def _all_text(names: list[Name]) -> bool:
    return all(type(name) is str for name in names)


class Plan(NamedTuple):
    """What the classifier's arguments and its search ask of the networks."""

    weighted: bool
    pooling: str
    named: bool
    weight_rule: WeightRule
    local_factors: bool
    em_deadline: float | None  # until which EM may fit the factors, if it chose the structure


def fit_networks(data: Dataset, structures: list[tuple[Array, Array]], plan: Plan) -> Fit:
    """Fit a network for each adjacency matrix and its class weights."""
    counts, settings = data._counts, data._settings
    table, density = counts.table, settings.density
    if density == "auto" and isinstance(settings.smoothing, str):
        counts = with_tempered_weights(counts, settings, structures[0][0])
    if plan.weighted:
        networks = weighted_networks(counts, settings, structures, plan.local_factors)
    else:
        choice = Choice(density)
        if density == "auto":
            # Pooling tempers the networks already, and a fixed smoothing is kept as it is asked.
            may_shrink = len(structures) == 1 and isinstance(settings.smoothing, str)
            choice = choose(counts, settings, structures[0][0], may_shrink)
        fitted_to = counts
        if plan.em_deadline is not None:
            fitted_to = completed_for(counts, settings, structures[0][0], choice, plan.em_deadline)
        networks = [
            replace(
                fit_network(fitted_to, settings, adjacency, choice), class_weights=class_weights
            )
            for adjacency, class_weights in structures
        ]
        density = choice.density

    update_rule = None
    if not plan.weighted and density not in KERNELS:
        # Only tables with a fixed smoothing count every copy of a row.
        is_plain = density == "discrete" and not isinstance(settings.smoothing, str)
        copies = np.full(len(table.classes), 1.0 if is_plain else counts.times_entered)
        auto = settings.density == "auto"
        update_rule = UpdateRule(
            plan.weight_rule, settings.smoothing, settings.missing, copies, auto
        )
    # In a table of one column in which being missing is a category, a blank row is that category.
    first = table.columns[0]
    missing_is_all = isinstance(first, Categorical) and first.missing_code == len(first.levels)
    return Fit(
        columns=table.columns,
        named=plan.named,
        target=table.target,
        classes=table.classes,
        networks=networks,
        pooling=plan.pooling,
        density=density,
        blank_is_unobserved=len(table.columns) > 1 or not missing_is_all,
        update_rule=update_rule,
        shares=counts.sample(_IMPORTANCE_ROWS, settings.seed),
    )


def graph_of_solution(data: Dataset, solution: Solution) -> nx.DiGraph:
    """An arc's strength is its coefficient in the objective, or else its mutual information."""
    coefficients, nodes = solution.coefficients.to_numpy(), data._nodes
    graph = nx.DiGraph(target=data.target)
    graph.add_nodes_from(data.nodes)
    for parent, child in solution.arcs:
        u, v = nodes.position(parent), nodes.position(child)
        strength = coefficients[u, v] or _information(data._counts, u, v)
        graph.add_edge(parent, child, strength=float(strength))
    return graph


def _information(counts: Counts, u: int, v: int) -> Array:
    if max(u, v) == len(counts.table.columns):
        return class_information(counts)[min(u, v)]
    return conditional_information(counts)[u, v]
