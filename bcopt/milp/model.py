"""Building a model: each constraint and objective runs in a block of its own, and is compiled.

After `Model` come its helpers: reading what a component gave, naming it in an error, and refusing
whatever it did that the compiled constraints would miss.
"""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from inspect import isgeneratorfunction
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyomo.core as pyo

from bcopt import limits
from bcopt.aliases import Arc, Array
from bcopt.data.dataset import Dataset, Nodes
from bcopt.milp import acyclicity as encodings
from bcopt.milp.builder import Builder, blamed_on
from bcopt.milp.columns import own_variables
from bcopt.milp.expressions import Linear, gather, is_relation
from bcopt.milp.to_pyomo import as_expression, as_relation, free_name
from bcopt.milp.view import View

Component: TypeAlias = Callable[[View], Any]
Acyclicity: TypeAlias = str | Component
_UNDERSTOOD = (pyo.Var, pyo.Block, pyo.Expression, pyo.Param, pyo.Set, pyo.RangeSet, pyo.SetOf)


class Specification(NamedTuple):
    """Everything that defines one model."""

    nodes: Nodes
    data: Dataset | None
    objectives: Sequence[Component]  # one or two
    constraints: Sequence[Component]
    acyclicity: Acyclicity
    within: Array | None = None  # the only arcs that may be chosen
    start: list[Arc] | None = None
    margin: float | None = None  # keep every structure within this of the optimum, for a listing
    droppable: bool = False  # whether it is already known that a component reads `m.used`

    @property
    def is_constant(self) -> Array:
        """Mark the nodes whose data column is constant or was left out, and so is uninformative."""
        constants = set() if self.data is None else set(self.data.constants)
        return np.array([v in constants for v in self.nodes.names])

    @property
    def set_together(self) -> Array:
        """A label for each node, shared by those that interventions set in the same rows."""
        if self.data is None:
            return np.zeros(len(self.nodes), dtype=int)
        return self.data._counts.table.set_together[: len(self.nodes)]


class Model:
    """A built model: the builder that holds its constraints, and its compiled objectives."""

    def __init__(self, specification: Specification, complete: bool = False) -> None:
        """State the constraints. `add_objectives` comes next."""
        encodings.check(specification.acyclicity, len(specification.nodes))
        self._state_constraints(specification, complete)

    def _state_constraints(self, specification: Specification, complete: bool) -> None:
        nodes, data, _, constraints, acyclicity, within, start, _, droppable = specification
        self.specification = specification
        self.builder = Builder(nodes, within, acyclicity == "powers", droppable, complete)
        self.builder.is_constant = specification.is_constant
        self.view = View(self.builder, data, start)
        self.objectives: list[Linear] = []
        self.blocks: dict[str, Any] = {}  # each component's own
        self._snapshots, self._pyomo_constraints = Snapshots(), 0
        for constraint in [*constraints, acyclicity] if callable(acyclicity) else constraints:
            self._add_constraint(constraint)
            if self._start_again_if_used_was_read():
                return

    def _start_again_if_used_was_read(self) -> bool:
        """Once a component reads `m.used`, state the earlier ones again with `m.droppable` set."""
        if is_needed := bool(self.builder.used.columns) and not self.builder.droppable:
            specification = self.specification._replace(droppable=True)
            self._state_constraints(specification, self.builder.complete)
        return is_needed

    def add_objectives(self) -> Self:
        for name, objective in zip(
            ("objective", "then"), self.specification.objectives, strict=False
        ):
            self._add_objective(name, objective)
            if self._start_again_if_used_was_read():
                return self.add_objectives()
        refuse_what_is_not_compiled(self.builder.pyomo, self._pyomo_constraints)
        watched = own_variables(self.builder.pyomo) if self.builder.rules else ()
        self._bounds = {id(variable): variable.bounds for variable in watched}
        return self

    def refuse_late_changes(self) -> None:
        """Refuse what a lazy rule has stated in any way but by yielding it."""
        if not self.builder.rules:
            return
        refuse_what_is_not_compiled(self.builder.pyomo, self._pyomo_constraints)
        with blamed_on("a lazy rule"):
            self._snapshots.compare()
            for variable in own_variables(self.builder.pyomo):
                if variable.fixed or variable.bounds != self._bounds.get(id(variable), (0, 1)):
                    raise ValueError(
                        f"it makes, bounds or fixes {variable.name}. Yield a constraint."
                    )

    def _add_constraint(self, constraint: Component) -> None:
        with self._component(constraint, "constraint") as relations:
            # The check for a forgotten `yield` scans every variable, so skip it for a generator.
            yields = any(map(isgeneratorfunction, (constraint, type(constraint).__call__)))
            before, settled = self._other_statements(), set() if yields else self._settled()
            result = constraint(self.view)
            if result is None and self._other_statements() == before:
                self._check_that_it_fixed_some(constraint, settled)
            relations.extend(relations_in(result))

    def _add_objective(self, name: str, objective: Component) -> None:
        builder = self.builder
        with self._component(objective, "objective"):
            expression = objective(self.view)
            is_number = isinstance(expression, int | float | np.number)
            if is_relation(expression) or not (is_number or hasattr(expression, "is_fixed")):
                raise TypeError(f"it must return a linear expression, not {expression}.")
            linear = builder.compiler.linear(expression)
            if builder.complete:
                builder.compiler.with_columns(linear)
        linear.owner = f"the objective {describe(objective)}"
        self.objectives.append(linear)
        if name == "objective":
            builder.gains = linear.dense(builder.register.count)[builder.arc]
        if builder.complete:
            written = expression if linear.plain else as_expression(builder, linear)
            builder.pyomo.add_component(name, pyo.Objective(expr=written, sense=pyo.maximize))
            if name == "then":
                builder.pyomo.then.deactivate()

    @contextmanager
    def _component(self, component: Any, role: str) -> Iterator[list[Any]]:
        """Give a component its block, then compile what it put there and what it yielded."""
        if not callable(component) or isinstance(component, type):
            hint = f" Write {component.__name__}(...)." if isinstance(component, type) else ""
            raise TypeError(f"The {role} {component!r} is not a function of the view m.{hint}")
        builder, owner = self.builder, f"the {role} {describe(component)}"
        name = free_name(builder.pyomo, short_name(component))
        self.view.block = block = pyo.Block(concrete=True)
        # The block may need a suffix to avoid a name such as "objective". `Solution.values` uses
        # the plain name if that is unique.
        self.blocks[name if short_name(component) in self.blocks else short_name(component)] = block
        builder.pyomo.add_component(name, block)
        relations: list[Any] = []
        with blamed_on(owner):
            yield relations
            constraints = gather(self._compiled(block, relations))
            for variable in own_variables(block):
                builder.register.column(variable)
            builder.settle_bounds()
            refuse_relaxed(builder.pyomo.arc)
            self._snapshots.compare()
            self._snapshots.add(block, owner)
        builder.record(name, owner, constraints)

    def _compiled(self, block: Any, relations: list[Any]) -> Iterator[tuple[float, Linear, float]]:
        builder, stopwatch = self.builder, limits.running_stopwatch()
        for constraint in list(block.component_data_objects(pyo.Constraint, active=True)):
            lower, body, upper = compiled = builder.compiler.constraint(constraint.expr)
            self._pyomo_constraints += 1
            if builder.complete and not body.plain:
                constraint.set_value(as_relation(builder, lower, body, upper))
            yield compiled
        if builder.complete:
            # Only now is it known which names the component has taken.
            block.add_component(free_name(block, "rows"), written := pyo.ConstraintList())
        for relation in relations:
            stopwatch.check()
            lower, body, upper = compiled = builder.compiler.constraint(relation)
            if builder.complete:
                as_given = body.plain and hasattr(relation, "args")
                written.add(relation if as_given else as_relation(builder, lower, body, upper))
                self._pyomo_constraints += 1
            yield compiled

    def _other_statements(self) -> tuple[int, ...]:
        """Count what a constraint can state besides the relations that it yields."""
        builder = self.builder
        functions = len(builder.rules) + len(builder.separators) + len(builder.heuristics)
        notes = (
            functions + len(builder.depth_limits) + len(builder.suggestions) + len(builder.caveats)
        )
        return notes, len(self.view.block.component_map()), builder.families.restrictions

    def _settled(self) -> set[int]:
        """Return the ids of the variables whose bounds leave them only 0, or only 1."""
        return {id(x) for x in own_variables(self.builder.pyomo) if x.bounds in ((0, 0), (1, 1))}

    def _check_that_it_fixed_some(self, constraint: Component, settled: set[int]) -> None:
        """Catch a forgotten `yield` in a constraint that has stated nothing else."""
        if any(x.fixed for x in own_variables(self.builder.pyomo)) or self._settled() != settled:
            return
        if not settled:
            raise TypeError("it returned nothing. Yield its relations.")
        # It may have set a bound that an earlier constraint had set, which leaves no trace.
        message = f"The constraint {describe(constraint)} returned nothing, and changed nothing."
        warnings.warn(f"{message} Yield its relations.", stacklevel=2)


def lazy_relations_in(result: Any) -> Iterator[Any]:
    """Yield what a lazy rule gave. A bare False would rule out every structure, not one."""
    for relation in relations_in(result):
        if isinstance(relation, bool | np.bool_):
            raise TypeError(
                "it gave False, which no structure could meet. Yield a constraint on the "
                "variables that this point breaks, and use point.value only to find it."
            )
        yield relation


def relations_in(result: Any) -> Iterator[Any]:
    """Yield what a constraint or a lazy rule gave: nothing, one relation, or several."""
    if result is None:
        return
    stopwatch = limits.running_stopwatch()
    several = isinstance(result, Iterable) and not is_relation(result)
    for count, relation in enumerate(result if several else [result], 1):
        if not is_relation(relation):
            raise TypeError(f"it must yield relations (<=, >= or ==), not {relation}.")
        limits.check(
            count, limits.CONSTRAINTS, "constraints", "Sum constraints together, or use m.lazy."
        )
        stopwatch.check()
        if not (isinstance(relation, bool | np.bool_) and relation):
            yield relation


def describe(component: Any) -> str:
    """Return a function's name, or an object's repr."""
    if isinstance(component, partial):
        return describe(component.func)
    return getattr(component, "__name__", None) or " ".join(repr(component).split())


def short_name(component: Any) -> str:
    """Return a function's name, or that of an object's class."""
    if isinstance(component, partial):
        return short_name(component.func)
    return re.sub(r"\W", "", getattr(component, "__name__", type(component).__name__))


class Snapshots:
    """Notices when a component changes something that an earlier one was compiled from."""

    def __init__(self) -> None:
        self._taken: list[tuple[str, Any, list[Any]]] = []

    def compare(self) -> None:
        for earlier, part, contents in self._taken:
            now = _contents(part)
            if len(now) != len(contents) or any(map(_differ, now, contents)):
                raise ValueError(
                    f"it changes {part.name}, but {earlier} is already compiled. "
                    "Give that component the final value."
                )

    def add(self, block: Any, owner: str) -> None:
        for part in block.component_objects((pyo.Param, pyo.Expression, pyo.Constraint)):
            self._taken.append((owner, part, _contents(part)))


def _contents(part: Any) -> list[Any]:
    if part.ctype is pyo.Param:
        return [each.value for each in part.sparse_values()] if part.mutable else []
    return [each.expr for each in part.values() if getattr(each, "active", True)]


def _differ(now: Any, before: Any) -> bool:
    return now != before if isinstance(now, int | float) else now is not before


def refuse_relaxed(variables: Any) -> None:
    """Refuse another domain for variables that the model knows to be binary."""
    for variable in variables.values():
        if variable.domain is not pyo.Binary:
            raise ValueError(f"it changes the domain of {variable.name}, which must stay binary.")


def refuse_what_is_not_compiled(model: Any, compiled_constraints: int) -> None:
    constraints = 0
    for part in model.component_objects(active=True):
        if part.ctype is pyo.Constraint:
            constraints += sum(constraint.active for constraint in part.values())
        elif part.ctype not in _UNDERSTOOD and part is not model.component("objective"):
            raise TypeError(
                f"{part.name} is a {part.ctype.__name__}. Write it as linear constraints."
            )
    if constraints != compiled_constraints:
        raise ValueError(
            "A component has added or removed constraints outside its own m.block, or in a lazy "
            "rule. Yield the constraints instead."
        )
