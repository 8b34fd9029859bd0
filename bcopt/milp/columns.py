"""The model's variables as numbered columns, with Pyomo variables only where needed.

The register hands out the numbers. Indexed columns, such as the products of binary variables, are
made when they are first named.
"""

import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyomo.core as pyo

from bcopt.aliases import Array
from bcopt.milp.program import Constraints, Inequality

_ROUNDING = 1e-9  # a bound this near an integer is that number


class Domains(NamedTuple):
    """Every column's bounds, and whether it is integer."""

    lower: Array
    upper: Array
    integer: Array


class ColumnRegister:
    """Hands out column numbers, and knows the Pyomo variables that some of them have."""

    def __init__(self) -> None:
        self.count = 1  # the first is ZERO
        self.closed = False  # whether the model is finished, so that a user can add no variable
        # Whether a user's separator is running; its cuts may omit pruned sets.
        self.in_separator = False
        self.variables: dict[int, Any] = {}
        self.held_at_zero: list[int] = []  # columns fixed at 0, whatever their Pyomo bounds are
        self._column_of: dict[int, int] = {}  # by the variable's id
        self._runs = [(1, 0.0, False)]  # how many columns, their upper bound, and if integer

    def add(self, count: int, upper: float = 1.0, integer: bool = True) -> int:
        """Add columns that start at 0, and return the first one's number."""
        self._runs.append((count, upper, integer))
        self.count += count
        return self.count - count

    def bind(self, variable: Any, column: int) -> Any:
        """Let a Pyomo variable stand for a column, whose domain is then the variable's."""
        self.variables[column], self._column_of[id(variable)] = variable, column
        return variable

    def column(self, variable: Any) -> int:
        """Return a Pyomo variable's column, giving it one if it has none."""
        if (column := self._column_of.get(id(variable))) is None:
            if self.closed:
                raise too_late(variable.name)
            column = self.add(1)
            self.bind(variable, column)
        return column

    def domains(self) -> Domains:
        counts, upper, integer = zip(*self._runs, strict=True)
        found = Domains(np.zeros(self.count), np.repeat(upper, counts), np.repeat(integer, counts))
        if self.variables:
            columns = list(self.variables)
            own = np.array([domain_of(variable) for variable in self.variables.values()], float)
            lower, upper, integer = own.T
            found.lower[columns] = np.where(integer, np.ceil(lower - _ROUNDING), lower) + 0.0
            found.upper[columns] = np.where(integer, np.floor(upper + _ROUNDING), upper)
            found.integer[columns] = integer
        found.upper[self.held_at_zero] = 0
        return found


class IndexedColumns:
    """Columns with the lower bound 0, each made on first use, under one indexed Pyomo variable.

    With `eager`, each gets its Pyomo variable at once, as a complete model needs.
    """

    def __init__(
        self, register: ColumnRegister, block: Any, name: str, integer: bool, eager: bool
    ) -> None:
        self.columns: dict[Hashable, int] = {}
        self.register, self._block, self._name = register, block, name
        self._integer, self.eager = integer, eager

    def column(self, key: Hashable, upper: float = 1.0) -> int:
        if key not in self.columns:
            self.columns[key] = self.register.add(1, upper, self._integer)
            if self.eager:
                self.variable(key).setub(upper)
        return self.columns[key]

    def variable(self, key: Hashable) -> Any:
        column = self.column(key)
        if column not in self.register.variables:
            if self._block.component(self._name) is None:
                domain = pyo.Binary if self._integer else pyo.Reals
                variables = pyo.Var(pyo.Any, dense=False, domain=domain, bounds=(0, 1))
                self._block.add_component(self._name, variables)
            self.register.bind(self._block.component(self._name)[key], column)
        return self.register.variables[column]


def domain_of(variable: Any) -> tuple[float, float, bool]:
    lower, upper = variable.bounds
    lower, upper = -math.inf if lower is None else lower, math.inf if upper is None else upper
    if variable.fixed:
        if variable.value is None or not math.isfinite(variable.value):
            raise ValueError(f"{variable.name} is fixed to {variable.value}, which is not finite.")
        lower, upper = max(lower, variable.value), min(upper, variable.value)
    integer = variable.domain is pyo.Binary or variable.is_integer()  # the first is the faster
    if math.isnan(lower) or math.isnan(upper):
        raise ValueError(f"{variable.name} has a bound that is NaN.")
    if not integer and not variable.is_continuous():
        raise ValueError(f"{variable.name} needs a domain of all the reals or integers in a range.")
    return lower, upper, integer


def own_variables(block: Any) -> Iterator[Any]:
    """Yield every variable on a block and on the blocks within it."""
    for variables in block.component_objects(pyo.Var):
        yield from variables.values()


def too_late(name: str) -> ValueError:
    """Return the error for a variable that is first used after the model is finished."""
    return ValueError(
        f"{name} is first read in a lazy rule or a separator. Those may use the arcs, and what was "
        "read while the model was built, so read it first, in the function that gives them to m."
    )


class Products:
    """Linearises products of binary variables, p = x₁ · … · xₖ.

    The constraints are the standard ones: p ≤ xᵢ for each i, and p ≥ Σ xᵢ − (k − 1).
    """

    def __init__(self, columns: IndexedColumns) -> None:
        self._columns = columns
        self._factors: dict[int, tuple[int, ...]] = {}
        self._pending: list[Inequality] = []

    def column(self, factors: tuple[int, ...]) -> int:
        product = self._columns.column(factors)
        if product not in self._factors:
            self._factors[product] = factors
            self._pending += [([product, x], [1, -1], 0) for x in factors]
            self._pending.append(([*factors, product], [1] * len(factors) + [-1], len(factors) - 1))
        return product

    def take_constraints(self) -> Constraints | None:
        """Return the constraints of the products that are new since the last call."""
        constraints, self._pending = self._pending, []
        return Constraints.at_most(constraints) if constraints else None

    def fill(self, x: Array, first: int) -> None:
        """Set each product from column `first` on to the product of its factors."""
        for product, factors in self._factors.items():
            if product >= first:
                x[product] = np.prod(x[list(factors)])

    def columns_of(self, factors: set[int]) -> list[int]:
        """Return the products that have no factor but these."""
        return [product for product, own in self._factors.items() if factors.issuperset(own)]
