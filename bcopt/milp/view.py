"""The view `m`: all that a constraint or an objective sees.

It takes the nodes' names, and hands their positions to the builder.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import permutations
from types import MethodType
from typing import Any

import numpy as np
import pandas as pd

from bcopt import limits
from bcopt import parent_sets as set_arrays
from bcopt.aliases import Arc, Array, Name
from bcopt.arguments import whole_number
from bcopt.data.dataset import Dataset
from bcopt.milp.builder import Builder, UserFunction
from bcopt.milp.columns import too_late
from bcopt.milp.expressions import ColumnSum, is_relation
from bcopt.milp.families import FamilySum, one_value_each
from bcopt.milp.paths import ANY_LENGTH
from bcopt.milp.program import DepthLimit


class LookUp:
    """Lets a function be called with square brackets."""

    def __init__(self, usage: str, function: Callable[..., Any]) -> None:
        self._usage, self._function, self._width = usage, function, usage.count(",") + 1

    def __getitem__(self, key: Any) -> Any:
        if self._width == 1:
            return self._function(key)
        if type(key) is not tuple or len(key) != self._width:
            raise TypeError(f"Write {self._usage}, not the index {key!r}.")
        return self._function(*key)


def indexed(usage: str) -> Callable[[Callable[..., Any]], Any]:
    """Make a method into a property that takes square brackets.

    Each access makes a new `LookUp`. Storing one on the view would create a reference cycle, which
    would keep the training rows in memory.
    """
    return lambda method: property(lambda view: LookUp(usage, MethodType(method, view)), doc=usage)


class View:
    """What a constraint or an objective receives, by custom as `m`.

    A square array here is over `nodes`, and its entry [u, v] is for the arc from `u` to `v`.

    Attributes
    ----------
    target, attributes, nodes
        Names: the class or None, the attributes, and both, with the class last.
    arc[u, v]
        Binary: `u` is a parent of `v`.
    power[k, u, v]
        1 exactly when a path of `k` arcs leads from `u` to `v`.
    reach[u, v]
        1 exactly when any path does.
    family[child, parents]
        Binary: the parents of `child` are exactly `parents`, the class included if it is one.
    used[v]
        Binary: attribute `v` has an arc. Reading it lets attributes drop out of an augmented
        network.
    droppable : bool
        Whether any component of the model reads `used`.
    by_powers : bool
        Whether acyclicity, and so `reach`, is encoded by the powers of the adjacency matrix.
    start : list of arcs, or None
        The structure that this solve was asked to start from.
    block : pyomo Block
        Room for the component's own variables.
    """

    def __init__(self, builder: Builder, data: Dataset | None, start: list[Arc] | None) -> None:
        self._builder, self._data, self._position = builder, data, builder.nodes.position
        self.target, self.attributes = builder.nodes.target, builder.nodes.attributes
        self.nodes, self.start = builder.nodes.names, start
        self.droppable, self.by_powers = builder.droppable, builder.paths.by_powers
        self.block: Any = None

    @property
    def data(self) -> Dataset:
        """The training rows. Reading them raises ValueError in a solve on bare nodes."""
        if self._data is None:
            raise ValueError("it needs a table. Solve on a Dataset, in place of a list of nodes.")
        return self._data

    @cached_property
    def arcs(self) -> tuple[Arc, ...]:
        """The ordered pairs of distinct nodes."""
        return tuple(permutations(self.nodes, 2))

    @cached_property
    def attribute_arcs(self) -> tuple[Arc, ...]:
        """The ordered pairs of distinct attributes."""
        return tuple(permutations(self.attributes, 2))

    @property
    def allowed(self) -> Array:
        """A square Boolean array: the arcs that the constraints so far leave open."""
        builder = self._builder
        return (builder.stated if builder.register.closed else builder.facts()).allowed.copy()

    @property
    def coefficients(self) -> Array:
        """A square array: each arc's coefficient in the first objective, for the second to read."""
        return self._builder.gains.copy()

    def arc_sum(self, weights: Any) -> Any:
        """Return Σ weights[u, v] · arc[u, v], far faster than Python's `sum` does.

        Parameters
        ----------
        weights : square array, DataFrame or Coefficients
            A frame is matched by its labels, and the arcs that it lacks count 0.

        Returns
        -------
        Pyomo expression
        """
        if hasattr(weights, "to_frame") and not isinstance(weights, pd.Series):
            weights = weights.to_frame()
        arcs = self._builder.arc
        if isinstance(weights, pd.DataFrame):
            arcs = self._arcs_between(weights.index, weights.columns)
        if np.shape(weights) != arcs.shape:
            raise ValueError(
                f"m.arc_sum takes a DataFrame, or an array of shape {arcs.shape} over m.nodes, "
                f"not one of shape {np.shape(weights)}."
            )
        return self._builder.sum_of(arcs, np.asarray(weights, dtype=float))

    def arc_count(self, tails: Iterable[Name], heads: Iterable[Name]) -> Any:
        """Return the number of arcs that lead from any of `tails` to any of `heads`.

        Parameters
        ----------
        tails, heads : lists of names

        Returns
        -------
        Pyomo expression
        """
        arcs = self._arcs_between(tails, heads)
        return self._builder.sum_of(arcs, np.ones(arcs.shape))

    def parent_sets(
        self, child: Name, candidates: Collection[Name] | None = None
    ) -> list[tuple[Name, ...]]:
        """List the parent sets that the constraints so far leave to `child`.

        An objective is built after all the constraints.

        Parameters
        ----------
        child : name
        candidates : list of names, optional
            The child may then take no other attribute as a parent unless a constraint requires
            it, and the solution says that parents were screened.

        Returns
        -------
        list of tuples of names

        Raises
        ------
        ValueError
            If there are too many to list.
        """
        sets = set_arrays.to_tuples(self.parent_array(child, candidates))
        return [tuple(self.nodes[u] for u in parents) for parents in sets]

    def parent_array(self, child: Name, candidates: Collection[Name] | None = None) -> Array:
        """Return what `parent_sets` lists, as an array that suits millions of sets.

        Parameters
        ----------
        child, candidates
            As for `parent_sets`.

        Returns
        -------
        ndarray
            A row for each set, of positions in `nodes`, with -1 where a set has fewer.
        """
        if candidates is not None:
            self._refuse_once_solving()
        pool = None if candidates is None else set(self._positions(candidates).tolist())
        return self._builder.families.listed(self._builder.facts(), self._position(child), pool)

    def family_sum(self, child: Name, parent_sets: Any, values: Any) -> Any:
        """Return Σ values[i] · family[child, parent_sets[i]].

        In an objective, a set gets a variable only if an optimum might need it.

        Parameters
        ----------
        child : name
        parent_sets : list of tuples of names, an array like that of `parent_array`, or None
            None stands for every open set, and needs a function for `values`. The sets are then
            listed for one child at a time, so that memory follows those that are kept.
        values : sequence of float, or callable
            A function ``values(sets, floor)`` defers the work until all components have run. It is
            then given arrays of some of the sets, and returns a value for each. A set whose value
            is at most its entry in `floor` is sure to be pruned, so the function may answer minus
            infinity for it without computing anything. Where pruning is not allowed, the floor is
            minus infinity. In a separator, it gets only the sets that have a variable.

        Returns
        -------
        Pyomo expression
        """
        builder, v = self._builder, self._position(child)
        if parent_sets is None and not callable(values):
            raise ValueError("m.family_sum over every open set needs a function for its values.")
        sets = None if parent_sets is None else self._as_array(parent_sets)
        values = values if callable(values) or sets is None else one_value_each(values, sets)
        if not builder.register.in_separator:
            self._refuse_once_solving()
            builder.families.mention(v, builder.facts() if sets is None else sets)
        elif v not in builder.families.listed_children:
            raise ValueError(f"{child!r} has no variables for its parent sets. Use m.arc.")
        return builder.compiler.placeholder(FamilySum(v, sets, values))

    def restrict(self, child: Name, parent_sets: Any, *, pruned: bool = False) -> None:
        """Allow `child` only some parent sets.

        Parameters
        ----------
        child : name
        parent_sets : list of tuples of names, or an array like that of `parent_array`
            The class is a parent like any other.
        pruned : bool
            Whether the list may lack sets that a subset outscores. If the model has anything but
            those scores, the solution then says that its optimum is over the listed sets only.
        """
        self._refuse_once_solving()
        self._builder.families.restrict(self._position(child), self._as_array(parent_sets))
        self._builder.families.pruned_lists |= pruned

    def limit_depth(self, k: int, among: Iterable[Name]) -> None:
        """Allow no path of more than `k` arcs that stays among some nodes.

        Parameters
        ----------
        k : int
        among : list of names
        """
        self._refuse_once_solving()
        marks = np.isin(np.arange(len(self.nodes)), self._positions(among))
        if whole_number("k", k) < marks.sum() - 1:
            self._builder.depth_limits.append(DepthLimit(marks, int(k)))

    def lazy(
        self,
        rule: Callable[[Any], Iterator[Any]],
        *,
        fractional: bool = False,
        monotone: bool = False,
        test: Callable[[Array], Any] | None = None,
    ) -> None:
        """Add constraints on demand: no structure is accepted that breaks one which `rule` yields.

        Parameters
        ----------
        rule : callable
            ``rule(point)`` sees every integer, acyclic candidate. ``point.graph`` holds its arcs,
            as a networkx.DiGraph, and ``point.value(expression)`` gives a number. Each constraint
            that the rule yields must hold for every structure that it accepts. It may use the arcs,
            and any variable that was read while the model was built. It acts only by what it
            yields: a bare False, a fixed variable or a constraint on `block` is an error.
        fractional : bool
            Whether it also sees relaxations, and so supplies cuts. There ``point.graph`` holds the
            arcs above zero, each with its ``value``, and may have cycles.
        monotone : bool
            A promise that removing an arc never breaks the rule, which keeps pruning on.
        test : callable, optional
            For a monotone rule, ``test(adjacency)`` says quickly whether a graph meets it. It gets
            a square Boolean array. The annealing heuristic calls it at each step, and so finds far
            better structures. No proof rests on it, and it may refuse a graph that the rule allows.

        Raises
        ------
        ValueError
            In `build_model`, whose model could not be complete.
        """
        self._check_function("m.lazy", rule)
        if self._builder.complete:
            raise ValueError(
                "it states constraints with m.lazy, so no model of it can be complete."
            )
        if test is not None and not (monotone and callable(test)):
            raise ValueError("test is a function of an adjacency matrix, and needs monotone=True.")
        self._builder.rules.append(UserFunction(rule, self.block, fractional, monotone, test))

    def separator(self, function: Callable[[Any], Iterable[Any]]) -> None:
        """Add cuts of your own. They speed a proof up, and are no part of the model.

        Parameters
        ----------
        function : callable
            ``function(point)`` gets a `Point` that is not yet a structure, and yields inequalities
            that hold for every structure that the model allows. Those that the point violates are
            added, and counted in `Solution.cuts` under the function's name. It may use the arcs,
            `family` and `family_sum`, and any variable that was read while the model was built. A
            cut that a feasible structure is found to violate raises ValueError.
        """
        self._check_function("m.separator", function)
        self._builder.separators.append(UserFunction(function, self.block))

    def heuristic(self, function: Callable[[Any], Iterable[Any]]) -> None:
        """Add a heuristic of your own, which runs before the built-in ones.

        Parameters
        ----------
        function : callable
            ``function(point)`` gets a relaxation's `Point`, and yields structures, as graphs or
            lists of arcs. Each is completed and rechecked as a start is, and one that breaks a
            constraint is passed over. The log gives the function's name as their source.
        """
        self._check_function("m.heuristic", function)
        self._builder.heuristics.append(UserFunction(function, self.block))

    def check_time(self) -> None:
        """Raise TimeoutError if the time limit has passed. Call it within any long computation.

        In a lazy rule, the solve then stops and keeps its best structure.
        """
        limits.running_stopwatch().check()

    def suggest(self, arcs: Iterable[Arc]) -> None:
        """Offer the solver a structure to start from. One that breaks a constraint is ignored.

        Parameters
        ----------
        arcs : list of pairs of names
        """
        self._builder.suggestions.append(self._builder.nodes.adjacency(arcs))

    def caveat(self, text: str) -> None:
        """Say what the proof will not cover, such as a sample of the rows.

        Parameters
        ----------
        text : str
            It joins the solution's `caveats`.
        """
        self._builder.caveats.append(str(text))

    def _check_function(self, method: str, function: Any) -> None:
        if not callable(function) or is_relation(function):  # Pyomo's relations are callable
            raise TypeError(f"{method} takes a function of a point, not {function}.")
        if self._builder.register.closed:
            raise ValueError(f"it calls {method}. State every rule before the solve begins.")

    def _arcs_between(self, tails: Iterable[Name], heads: Iterable[Name]) -> Array:
        return self._builder.arc[self._positions(tails)[:, None], self._positions(heads)]

    def _positions(self, names: Iterable[Name]) -> Array:
        if names is self.attributes or names is self.nodes:
            return np.arange(len(names))
        return np.fromiter(map(self._position, [names] if isinstance(names, str) else names), int)

    def _refuse_once_solving(self) -> None:
        if self._builder.register.closed:
            raise ValueError(
                "it cannot state parent sets during a solve. Yield constraints on the arcs."
            )

    def _as_array(self, sets: Any) -> Array:
        if not isinstance(sets, np.ndarray):
            return set_arrays.from_lists(map(self._parents, sets))
        return set_arrays.checked(sets, len(self.nodes))

    def _parents(self, names: Any) -> tuple[int, ...]:
        """Return the ascending positions of some names, or of one."""
        if isinstance(names, str) or not isinstance(names, Iterable):
            names = [names]
        return tuple(sorted(set(map(self._position, names))))

    @indexed("m.arc[u, v]")
    def arc(self, u: Name, v: Name) -> Any:
        return self._builder.arc_variable(self._position(u), self._position(v))

    @indexed("m.power[k, u, v]")
    def power(self, k: int, u: Name, v: Name) -> Any:
        if not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"In m.power[k, u, v], k is an integer from 1, not {k!r}.")
        return self._path(int(k), u, v, f"m.power[{k}, {u!r}, {v!r}]")

    @indexed("m.reach[u, v]")
    def reach(self, u: Name, v: Name) -> Any:
        return self._path(ANY_LENGTH, u, v, f"m.reach[{u!r}, {v!r}]")

    def _path(self, k: int, start: Name, end: Name, spelling: str) -> Any:
        builder, u, v = self._builder, self._position(start), self._position(end)
        if u == v or k >= len(builder.nodes):
            return 0
        if k == 1:
            return builder.arc_variable(u, v)
        if builder.register.closed and (k, u, v) not in builder.paths.read:
            raise too_late(spelling)
        return builder.paths.variable(k, u, v)

    @indexed("m.family[child, parents]")
    def family(self, child: Name, parents: Iterable[Name]) -> Any:
        builder, family = self._builder, (self._position(child), self._parents(parents))
        if builder.register.in_separator and family[0] in builder.families.listed_children:
            column = builder.families.settled_column(*family)
            return builder.compiler.placeholder(ColumnSum(np.array([column]), np.ones(1)))
        if builder.register.closed and not builder.families.was_read(*family):
            raise too_late(f"m.family[{child!r}, {parents!r}]")
        return builder.families.variable(*family)

    @indexed("m.used[v]")
    def used(self, v: Name) -> Any:
        builder, position = self._builder, self._position(v)
        if position == builder.attributes:
            return 1
        if builder.register.closed and not builder.droppable:
            raise too_late(f"m.used[{v!r}]")
        return builder.used.variable(position)
