"""The model under construction: its columns and constraints, by the nodes' positions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyomo.core as pyo

from bcopt.aliases import Array
from bcopt.data.dataset import Nodes
from bcopt.limits import LimitError
from bcopt.milp.columns import ColumnRegister, IndexedColumns, Products, domain_of
from bcopt.milp.expressions import ColumnSum, Compiler
from bcopt.milp.facts import Facts, infer
from bcopt.milp.families import FamilyBook
from bcopt.milp.paths import Paths
from bcopt.milp.program import ZERO, Constraints, DepthLimit, Part


class UserFunction(NamedTuple):
    """A lazy rule, a separator or a heuristic, and the block of the component that gave it."""

    function: Callable[[Any], Any]
    block: Any
    # These are as `m.lazy` takes them.
    fractional: bool = False
    monotone: bool = False
    test: Callable[[Array], Any] | None = None


class Builder:
    """Holds the model as arrays, with Pyomo variables for the columns that components touch.

    In a `complete` model, Pyomo has every column and constraint, so that any solver can answer it.
    """

    def __init__(
        self, nodes: Nodes, within: Array | None, by_powers: bool, droppable: bool, complete: bool
    ) -> None:
        self.nodes, self.droppable, self.complete = nodes, droppable, complete
        self.attributes = len(nodes.attributes)
        self.pyomo, self.register = pyo.ConcreteModel("bcopt"), ColumnRegister()
        self.pyomo.arc = pyo.Var(pyo.Any, dense=False, domain=pyo.Binary)
        self.pyomo.paths = pyo.Block()

        is_open = ~np.eye(len(nodes), dtype=bool)
        if within is not None:
            is_open &= within
        self.arc = np.full(is_open.shape, ZERO, dtype=np.int32)  # the column of each arc
        self.arc[is_open] = self.register.add(int(is_open.sum())) + np.arange(is_open.sum())
        self._arc_variables: dict[tuple[int, int], Any] = {}
        for u, v in np.argwhere(is_open).tolist() if complete else []:
            self.arc_variable(u, v)

        self.parts: list[Part] = []
        # Each component's variables, constraints and non-zeros.
        self.sizes = {"arc": [self.register.count - 1, 0, 0]}
        self._charged = self.register.count
        self.used = self._indexed("used")
        self.families = FamilyBook(self._indexed("family"))
        self.products = Products(self._indexed("product"))
        self.paths = Paths(self.register, self.pyomo.paths, self.arc, by_powers, complete)
        self.compiler = Compiler(self.register, self.families, self.products.column)

        self.rules: list[UserFunction] = []
        self.separators: list[UserFunction] = []
        self.heuristics: list[UserFunction] = []
        self.depth_limits: list[DepthLimit] = []
        self.notes: list[str] = []  # for the log
        self.caveats: list[str] = []
        self.suggestions: list[Array] = []
        self.gains = np.zeros(is_open.shape)  # each arc's coefficient in the first objective
        self.stated: Facts  # what the components imply, once all have finished and before pruning
        self.is_constant = np.zeros(len(nodes), dtype=bool)  # as in `Specification`
        self.useless = np.zeros(is_open.shape, dtype=bool)  # the arcs that pruning has closed
        self._facts: Facts | None = None
        # By column, the bounds that components have set on variables that they share.
        self.narrowed: dict[int, tuple[float, float]] = {}

    def arc_variable(self, u: int, v: int) -> Any:
        """Return A[u, v]. A closed arc has a variable too, so that fixing it to 1 is infeasible."""
        if (variable := self._arc_variables.get((u, v))) is not None:
            return variable
        if self.arc[u, v] != ZERO:
            variable = self.register.bind(self.pyomo.arc[u, v], int(self.arc[u, v]))
        elif self.register.closed:
            return self.compiler.placeholder(ColumnSum(np.array([ZERO]), np.ones(1)))
        else:
            if self.pyomo.component("closed_arc") is None:
                bounds = (0, 0 if self.complete else 1)
                self.pyomo.closed_arc = pyo.Var(
                    pyo.Any, dense=False, within=pyo.Binary, bounds=bounds
                )
            variable = self.pyomo.closed_arc[u, v]
            self.register.held_at_zero.append(self.register.column(variable))
        self._arc_variables[u, v] = variable
        return variable

    def sum_of(self, columns: Array, values: Array) -> Any:
        """Return Σ values · x[columns] as a Pyomo expression."""
        counted = (columns != ZERO) & (values != 0)
        return self.compiler.placeholder(ColumnSum(columns[counted], values[counted]))

    def record(self, name: str, owner: str, constraints: Constraints) -> None:
        """Store a component's constraints, and count its size in `sizes`."""
        # Without a Pyomo variable, a component cannot have changed a bound.
        if constraints.height or self.register.variables or self.register.count > self._charged:
            self._facts = None
        self.charge(name, constraints)
        if constraints.height:
            self.parts.append(Part(owner, constraints))

    def charge(self, name: str, constraints: Constraints) -> None:
        """Add some constraints, and the columns made since the last call, to `sizes[name]`."""
        grown = [self.register.count - self._charged, constraints.height, constraints.matrix.nnz]
        self.sizes[name] = np.add(grown, self.sizes.get(name, 0)).tolist()
        self._charged = self.register.count

    def settle_bounds(self) -> None:
        """Turn fixed values into bounds, and let no component widen those of shared variables."""
        for column, (lower, upper) in self.narrowed.items():
            variable = self.register.variables[column]
            new_lower, new_upper, _ = domain_of(variable)
            variable.bounds = max(lower, new_lower), min(upper, new_upper)
        shared = self.pyomo, self.pyomo.paths
        for column, variable in self.register.variables.items():
            if variable.fixed:
                variable.bounds = domain_of(variable)[:2]
                variable.unfix()
            if variable.bounds != (0, 1) and variable.parent_block() in shared:
                self.narrowed[column] = domain_of(variable)[:2]

    def constraints(self) -> Constraints:
        return Constraints.stack([part.constraints for part in self.parts], self.register.count)

    def facts(self) -> Facts:
        """Return what the finished components imply."""
        if self._facts is None:
            self._facts = infer(
                self.constraints(), self.register.domains(), self.arc, self.attributes
            )
        return self._facts

    def _indexed(self, name: str) -> IndexedColumns:
        return IndexedColumns(self.register, self.pyomo, name, integer=True, eager=self.complete)


@contextmanager
def blamed_on(owner: str) -> Iterator[None]:
    """Let any error name the component that was running."""
    try:
        yield
    except Exception as error:
        if type(error) in (ValueError, TypeError, LimitError):
            raise type(error)(f"In {owner}: {error}") from error
        error.add_note(f"Raised by {owner}.")
        raise
