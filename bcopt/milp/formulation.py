"""`Formulation`: a learning method as an object that holds its objective and constraints."""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from typing import Any, Self

from sklearn.base import BaseEstimator

from bcopt.data.dataset import Dataset, Nodes
from bcopt.milp.acyclicity import written_out
from bcopt.milp.finish import write_complete_model
from bcopt.milp.model import Acyclicity, Component, Model, Specification


class Formulation(BaseEstimator):
    """A method: an objective, and constraints on the one model.

    Parameters
    ----------
    objective : callable or None
        A function of the view `m` that returns a linear expression, which is maximised.
    constraints : sequence of callables
        Functions of `m` that yield relations.
    acyclicity : {"auto", "powers", "order", "cuts", "prefer_powers"} or callable
        The encoding. All give the same optimum. "prefer_powers" is "powers" in a solve, and "auto"
        in `build_model`, which must write everything out. A callable is written like a constraint.
    search : callable, optional
        ``search(formulation, task)``, for a method that takes several solves.
    then : callable, optional
        A second objective, maximised among the optima of the first.

    Examples
    --------
    >>> from bcopt import Formulation, constraints, objectives
    >>> forest = Formulation(objectives.Dependence(), [constraints.Augmented()])
    >>> forest.subject_to(constraints.MaxParents(1)).constraints
    (Augmented(), MaxParents(k=1, of=None, count_class=False))
    """

    def __init__(
        self,
        objective: Component | None,
        constraints: Sequence[Component] = (),
        acyclicity: Acyclicity = "auto",
        search: Callable[..., Any] | None = None,
        then: Component | None = None,
    ) -> None:
        self.objective = objective
        self.constraints = constraints
        self.acyclicity = acyclicity
        self.search = search
        self.then = then

    def subject_to(self, *constraints: Component) -> Self:
        """Return a copy with more constraints.

        Parameters
        ----------
        *constraints : callables

        Returns
        -------
        Formulation
        """
        return self._with(constraints=(*self._constraints(), *constraints))

    def maximize(self, objective: Component | None, then: Component | None = None) -> Self:
        """Return a copy with these objectives in place of both its own.

        Parameters
        ----------
        objective : callable or None
        then : callable, optional
            A second objective, maximised among the optima of the first.

        Returns
        -------
        Formulation
        """
        return self._with(objective=objective, then=then)

    def without(self, constraint_type: type | Component) -> Self:
        """Return a copy with fewer constraints.

        Parameters
        ----------
        constraint_type : class or callable
            Every constraint of this class goes, or else this one constraint.

        Returns
        -------
        Formulation

        Raises
        ------
        ValueError
            If it is neither a class nor one of the constraints.
        """
        rules, unwanted = self._constraints(), constraint_type
        if isinstance(unwanted, type):
            return self._with(constraints=tuple(c for c in rules if not isinstance(c, unwanted)))
        if unwanted not in rules:
            raise ValueError(f"{unwanted!r} is neither a class nor one of the constraints {rules}.")
        return self._with(constraints=tuple(c for c in rules if c != unwanted))

    def _with(self, **changes: Any) -> Self:
        # Copy the nested estimators too, so that `set_params` on the copy leaves the original
        # alone.
        changed = _copy(self)
        vars(changed).update(changes)
        return changed

    def _constraints(self) -> list[Component]:
        if callable(self.constraints):
            raise TypeError(f"constraints must be a list. Write [{self.constraints!r}].")
        return list(self.constraints)


def specification_of(formulation: Formulation, source: Dataset | Nodes) -> Specification:
    """Return the model that a formulation defines on a table, or on bare nodes."""
    nodes, data = (source._nodes, source) if isinstance(source, Dataset) else (source, None)
    objectives = [formulation.objective or no_objective]
    if formulation.then is not None:
        objectives.append(formulation.then)
    encoding = "powers" if formulation.acyclicity == "prefer_powers" else formulation.acyclicity
    return Specification(nodes, data, objectives, formulation._constraints(), encoding)


def complete_model(
    formulation: Formulation, source: Dataset | Nodes, without: Collection[str]
) -> Any:
    """Return the formulation's Pyomo model, with no constraint left to the solve."""
    if formulation.acyclicity == "prefer_powers":
        formulation = formulation._with(acyclicity="auto")
    specification = specification_of(formulation, source)
    written_out(formulation.acyclicity, len(specification.nodes))  # refuses before any work is done
    return write_complete_model(Model(specification, complete=True).add_objectives(), without)


def _copy(part: Any) -> Any:
    if not isinstance(part, BaseEstimator):
        return part
    twin = copy(part)
    vars(twin).update({name: _copy(value) for name, value in vars(part).items()})
    return twin


def no_objective(m: Any) -> float:
    return 0.0
