"""Stating a model: each constraint and objective in a block of its own."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyomo.core as pyo
from pyomo.core.expr import RelationalExpression

from bcopt import _limits, structure
from bcopt._types import Array
from bcopt.data.dataset import Dataset
from bcopt.data.schema import unknown_name
from bcopt.milp import acyclicity as encodings
from bcopt.milp.facts import Facts, removable
from bcopt.milp.program import Families, Linear, Program, total
from bcopt.milp.view import AttributesMayDrop, View

Component: TypeAlias = Callable[[View], Any]
Acyclicity: TypeAlias = str | Component
# Made on demand, so these names must stay free. Pyomo's own are found with hasattr.
_RESERVED = {"closed_arc", "family", "paths", "used", "objective", "then", "legend"}


def describe(component: Any) -> str:
    """Return a function's name, or an object's repr."""
    if isinstance(component, partial):
        return describe(component.func)
    return getattr(component, "__name__", None) or " ".join(repr(component).split())


class Model:
    """A Pyomo model with its compiled rows.

    Creating it states the constraints and objectives. `finish` adds what they leave implicit.
    """

    def __init__(
        self,
        data: Dataset,
        objectives: Sequence[Component],
        constraints: Sequence[Component],
        acyclicity: Acyclicity,
        within: Array | None = None,
        droppable: bool = False,
    ) -> None:
        if not callable(acyclicity) and acyclicity not in encodings.NAMES:
            raise unknown_name(acyclicity, encodings.NAMES, "acyclicity")
        if acyclicity in ("powers", "order"):
            encodings.check_size(str(acyclicity), len(data.nodes))
        self.acyclicity = acyclicity
        try:
            self._state(
                View(data, within, acyclicity == "powers", droppable), objectives, constraints
            )
        except AttributesMayDrop:
            self._state(View(data, within, acyclicity == "powers", True), objectives, constraints)

    def _state(self, m: View, objectives: Sequence[Component], rules: Sequence[Component]) -> None:
        self.view, self.pyomo, self._compiler = m, m._model, m._compiler
        self.sizes = {"arc": list(self._compiler.size)}
        self.objectives: list[Linear] = []
        for rule in [*rules, self.acyclicity] if callable(self.acyclicity) else rules:
            self.add_constraint(rule)
            self._changed()
        for name, objective in zip(("objective", "then"), objectives, strict=False):
            self._add_objective(name, objective)
        self._changed()

    def finish(self, *, complete: bool, tighten: bool) -> Program:
        """Link the derived variables and encode acyclicity.

        A `complete` model leaves no cut to the solver and keeps every parent set.
        """
        m, nodes = self.view, len(self.view.nodes)
        if self.acyclicity in ("auto", "cuts"):
            fits = encodings.rows_needed("powers", nodes) <= _limits.MODEL_ROWS
            written = "powers" if fits and self.acyclicity == "auto" else "order"
            if complete:
                encodings.check_size(written, nodes)
            self.acyclicity = written if complete else "cuts"
        if m._droppable:
            self.add_constraint(_used_links, "used_links")
        paths_compiled = self._compile_paths({})
        covered = m._families.complete(m._facts())
        if m._families.variables or covered:
            self._link_families(covered, prune=tighten and not complete)
        families = self._family_columns(covered)
        if len(m._facts().lower) < len(self._compiler.variables) or covered:
            m._known_facts = None
        facts = m._facts()
        if tighten and not complete:
            self._close_useless_arcs(facts)
        columns, rows, _ = self._compiler.size
        if tighten and not len(families.columns) and structure.cyclic_nodes(facts.allowed).any():
            self.add_constraint(encodings.subsets)
        if self.acyclicity in ("powers", "order"):
            self.add_constraint(getattr(encodings, str(self.acyclicity)), "acyclic")
            self._compile_paths(paths_compiled)
        by_levels = tighten and self.acyclicity == "cuts" and len(families.columns) > 0
        spare = pyo.Var(range(nodes if by_levels else 0), bounds=(0, 0))
        spare.construct()
        levels = np.array(self._compiler.columns(spare.values()), int)
        lower, upper, integer = self._compiler.bounds()
        lower[: len(facts.lower)] = np.maximum(lower[: len(facts.lower)], facts.lower)
        upper[: len(facts.upper)] = np.minimum(upper[: len(facts.upper)], facts.upper)
        every = self._compiler.rows()
        stated, implied = every.take(slice(rows)), [every.take(slice(rows, None))]
        limits = facts.max_parents[:-1]
        return Program(
            lower, upper, integer, stated, implied, columns + 1, m._column, limits, families, levels
        )

    def _close_useless_arcs(self, facts: Facts) -> None:
        """Rule out each arc that no row needs and that the objectives do not want."""
        m, rows = self.view, self._compiler.rows()
        first, second = m._gains, self.objectives[-1].dense(rows.matrix.shape[1])[m._column]
        unwanted = (first < 0) | ((first == 0) & (second <= 0))
        useless = unwanted & removable(rows)[m._column] & ~facts.required
        facts.upper[m._column[useless]], facts.allowed[useless] = 0, False

    def _changed(self) -> None:
        self._compiler.forget_bounds()
        self.view._known_facts = None

    @contextmanager
    def _block(self, component: Any, role: str, name: str | None = None) -> Iterator[Any]:
        """Give a component its block, then compile the rows there. Errors name the component."""
        if not callable(component) or isinstance(component, type):
            hint = f" Write {component.__name__}(...)." if isinstance(component, type) else ""
            raise TypeError(f"The {role} {component!r} is not a function of the view m.{hint}")
        source = component.func if isinstance(component, partial) else component
        stem = name or re.sub(r"\W", "", getattr(source, "__name__", type(source).__name__))
        name, copies = stem, 1
        while name in _RESERVED or hasattr(self.pyomo, name):
            name = f"{stem}_{(copies := copies + 1)}"
        self.view.block = block = pyo.Block(concrete=True)
        self.pyomo.add_component(name, block)
        before = self._compiler.size
        try:
            yield block
            for row in block.component_data_objects(pyo.Constraint, active=True):
                self._compiler.add_row(row)
        except (ValueError, TypeError) as error:
            if type(error) not in (ValueError, TypeError):
                raise
            raise type(error)(f"In the {role} {describe(component)}: {error}") from error
        except Exception as error:
            error.add_note(f"Raised by the {role} {describe(component)}.")
            raise
        self._record(name, before)

    def _record(self, name: str, before: tuple[int, int, int]) -> None:
        grown = np.subtract(self._compiler.size, before) + self.sizes.get(name, 0)
        self.sizes[name] = grown.tolist()

    def add_constraint(self, constraint: Component, name: str | None = None) -> None:
        with self._block(constraint, "constraint", name) as block:
            result, rows = constraint(self.view), pyo.ConstraintList()
            if result is None and not block.component_map() and not self._bounds_changed():
                raise TypeError("it returned nothing. Yield its relations.")
            block.add_component("rows", rows)
            single = isinstance(result, RelationalExpression) or not isinstance(result, Iterable)
            for relation in [] if result is None else [result] if single else result:
                if isinstance(relation, bool | np.bool_):
                    if not relation:
                        rows.add(self.view.arc[self.view.target, self.view.target] >= 1)
                elif isinstance(relation, RelationalExpression):
                    rows.add(relation)
                else:
                    raise TypeError(f"it must yield relations (<=, >= or ==), not {relation}.")
                if len(rows) > _limits.MODEL_ROWS:
                    _limits.check(len(rows), _limits.MODEL_ROWS, "rows", "Sum rows together.")

    def _bounds_changed(self) -> bool:
        return any(arc.fixed or arc.bounds != (0, 1) for arc in self.view._open.values())

    def _add_objective(self, name: str, objective: Component) -> None:
        with self._block(objective, "objective"):
            expression = objective(self.view)
            if isinstance(expression, RelationalExpression | bool) or not (
                isinstance(expression, int | float | np.number) or hasattr(expression, "is_fixed")
            ):
                raise TypeError(f"it must return a linear expression, not {expression}.")
            self.objectives.append(self._compiler.linear(expression))
        self.pyomo.add_component(name, pyo.Objective(expr=expression, sense=pyo.maximize))
        if name == "then":
            self.pyomo.then.deactivate()
        else:
            width = len(self._compiler.variables)
            self.view._gains = self.objectives[0].dense(width)[self.view._column]

    def _compile_paths(self, done: dict[str, int]) -> dict[str, int]:
        """Compile the path rows that came after those counted in `done`, and count them all."""
        if (block := self.pyomo.component("paths")) is None:
            return done
        before, lists = self._compiler.size, block.component_map(pyo.Constraint)
        for name, rows in lists.items():
            for row in list(rows.values())[done.get(name, 0) :]:
                self._compiler.add_row(row)
        self._record("paths", before)
        return {name: len(rows) for name, rows in lists.items()}

    def _link_families(self, complete: set[int], prune: bool) -> None:
        m, sets = self.view, self.view._families
        if sets.screened:
            m._caveats.append("candidate parents were screened, so the proof covers only those")
        if prune:
            self._drop_dominated(complete)

        def family_links(m: View) -> Iterator[Any]:
            for v in sorted(sets.variables.keys() | sets.screened):
                arcs = {u: m._open[u, v] for u in np.flatnonzero(m._mask[:, v]).tolist()}
                yield from sets.links(v, arcs, v in complete)

        self.add_constraint(family_links)

    def _drop_dominated(self, children: set[int]) -> None:
        """Drop parent sets only where the rows prove that swapping in a subset breaks nothing."""
        m, sets = self.view, self.view._families
        columns = {v: self._compiler.columns(sets.variables[v].values()) for v in sorted(children)}
        rows = self._compiler.rows()
        cost, in_rows = (
            self.objectives[0].dense(rows.matrix.shape[1]),
            np.zeros(rows.matrix.shape[1]),
        )
        in_rows[rows.matrix.indices] = 1
        loose = removable(rows)[m._column] & ~m._facts().required
        # A second objective may prefer a set that ties on the first.
        margin = -1e-9 * np.abs(cost).max() - 1e-300 if len(self.objectives) > 1 else 0.0
        lower, upper, _ = self._compiler.bounds()
        unbound = (in_rows == 0) & (lower < upper)
        for v, own in columns.items():
            arc_cost = cost[m._column[:, v]].tolist()
            entries = zip(sets.variables[v], cost[own].tolist(), unbound[own], strict=True)
            gain = {
                parents: value + sum([arc_cost[u] for u in parents])
                for parents, value, swappable in entries
                if swappable
            }
            sets.drop_dominated(v, gain, loose[:, v], margin)
        self._compiler.forget_bounds()

    def _family_columns(self, covered: set[int]) -> Families:
        known = self.view._families.variables
        keys = [(v, parents) for v, sets in known.items() for parents in sets]
        parents = np.zeros((len(keys), len(self.view.nodes)), dtype=bool)
        for row, (_, members) in zip(parents, keys, strict=True):
            row[list(members)] = True
        columns = self._compiler.columns(x for sets in known.values() for x in sets.values())
        children, nodes = np.array([v for v, _ in keys], int), np.arange(parents.shape[1])
        return Families(np.array(columns, int), children, parents, np.isin(nodes, list(covered)))


def _used_links(m: View) -> Iterator[Any]:
    """used[v] ≥ A[u, v] + A[v, u] for every u, and used[v] is at most the sum of them all."""
    nodes = range(len(m.nodes))
    for v, used in enumerate(m._kept):
        for u in np.flatnonzero(m._mask[v] | m._mask[:, v]).tolist():
            yield m._open.get((u, v), 0) + m._open.get((v, u), 0) <= used
        yield used <= total(m._arcs_among(nodes, [v]) + m._arcs_among([v], nodes))
