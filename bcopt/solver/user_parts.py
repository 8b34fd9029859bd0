"""The user's own functions within a solve: lazy rules, separators and heuristics.

Each takes a `Point`. What it yields is compiled here.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array, Name
from bcopt.graphs import graph_of
from bcopt.milp.builder import UserFunction, blamed_on
from bcopt.milp.expressions import gather
from bcopt.milp.model import Model, describe, lazy_relations_in, short_name
from bcopt.milp.program import NO_CONSTRAINTS, Constraints, Program, padded
from bcopt.solver.log import Log
from bcopt.solver.recheck import PRESENT, VIOLATION, broken, support

# The violation, relative to its largest coefficient, that makes a user's cut invalid.
_CUT_ERROR = 1e-6


class Point:
    """A relaxation's answer or a structure, as a lazy rule, a separator or a heuristic sees it.

    Attributes
    ----------
    incumbent, bound : float
        Of the first objective, in your units. Until they are known, they are minus and plus
        infinity.
    """

    def __init__(self, parts: "UserParts", x: Array) -> None:
        self._parts, self._x, self._builder = parts, x, parts.builder
        self.incumbent, self.bound = float(np.fmax(parts.log.incumbent, -np.inf)), parts.log.bound

    @cached_property
    def graph(self) -> nx.DiGraph:
        """Every node, and the arcs above zero, each with its `value`. It may have cycles."""
        names, arcs = self._builder.nodes.names, support(self._parts.program, self._x)
        graph = nx.DiGraph()
        graph.add_nodes_from(names)
        for u, v in np.argwhere(arcs).tolist():
            graph.add_edge(names[u], names[v], value=float(arcs[u, v]))
        return graph

    def value(self, expression: Any) -> float:
        """Return the value here of a variable or an expression.

        Parameters
        ----------
        expression : Pyomo expression

        Returns
        -------
        float
        """
        linear = self._builder.compiler.linear(expression)
        columns, coefficients = self._builder.compiler.with_columns(linear).entries()
        if len(self._values) < self._builder.register.count:
            self._values = self._parts.with_products(self._values)
        return float(coefficients @ self._values[columns] + linear.constant)

    def families(self, child: Name) -> dict[tuple[Name, ...], float]:
        """Return the parent sets of a child whose variables are above zero here, with their values.

        Parameters
        ----------
        child : name

        Returns
        -------
        dict

        Raises
        ------
        ValueError
            If the model does not choose among the child's parent sets.
        """
        nodes, (columns, children, sets, is_listed) = (
            self._builder.nodes,
            self._parts.program.families,
        )
        if not is_listed[v := nodes.position(child)]:
            raise ValueError(f"{child!r} has no variables for its parent sets. Read point.graph.")
        rows = np.flatnonzero((self._x[columns] > PRESENT) & (children == v))
        names = (tuple(nodes.names[u] for u in each) for each in parent_sets.to_tuples(sets[rows]))
        return dict(zip(names, self._x[columns[rows]].tolist(), strict=True))

    @cached_property
    def _values(self) -> Array:
        return self._x * self._parts.program.units


class UserParts:
    """Calls the functions that were given to `m.lazy`, `m.separator` and `m.heuristic`."""

    def __init__(self, model: Model, program: Program, log: Log) -> None:
        self.builder, self.program, self.log = model.builder, program, log
        self.constraints = NO_CONSTRAINTS  # all that the lazy rules have yielded
        self.pending: list[tuple[str, Constraints]] = []  # those not yet added to an LP or MIP
        self._view = model.view
        self._first_late = program.width  # the first column that the solve has added
        self._seen: set[bytes] = set()
        self._cuts: list[tuple[UserFunction, Constraints]] = []
        self._latest: Array | None = None  # the last structure that passed the recheck

    def move_to(self, program: Program) -> None:
        """Switch to another program, and forget the user's cuts, which lack terms for new sets."""
        self.program, self._cuts, self._latest = program, [], None

    def accept(self, x: Array) -> bool:
        """Show a structure to every lazy rule, and say whether it meets them all."""
        verdicts = [self._ask(rule, x, is_structure=True) for rule in self.builder.rules]
        if all(verdicts):
            self._latest = x
            self._check_cuts(self._cuts)
        return all(verdicts)

    def show_relaxation(self, x: Array) -> None:
        for rule in self.builder.rules:
            if rule.fractional:
                self._ask(rule, x, is_structure=False)

    def cuts(self, separator: UserFunction, x: Array) -> Constraints:
        """Return the cuts of a separator that `x` violates."""
        self.builder.register.in_separator = True
        try:
            yielded = self._yielded(separator, "separator", x)
        finally:
            self.builder.register.in_separator = False
        if not yielded.height:
            return yielded
        self._check_cuts([(separator, yielded)])
        if (definitions := self.builder.products.take_constraints()) is not None:
            self.pending.append(("products", definitions))
        self._cuts.append(
            (separator, yielded.take(_misses(yielded, self.with_products(x), VIOLATION)))
        )
        return self._cuts[-1][1]

    def structures(self, heuristic: UserFunction, x: Array) -> list[Array]:
        """Return the adjacency matrix of each structure that a heuristic proposes."""
        nodes, self._view.block = self.builder.nodes, heuristic.block
        with blamed_on(f"the heuristic {describe(heuristic.function)}"):
            found = _structures_in(heuristic.function(Point(self, x)), nodes.names)
            return [nodes.adjacency(graph_of(structure).edges) for structure in found]

    def with_products(self, x: Array) -> Array:
        """Extend a solution with the product variables added by lazy rules and separators."""
        if not (self.builder.rules or self.builder.separators):
            return x
        longer = padded(x.copy(), self.builder.register.count)
        self.builder.products.fill(longer, first=self._first_late)
        return longer

    def _yielded(self, part: UserFunction, role: str, x: Array) -> Constraints:
        self._view.block = part.block
        with blamed_on(f"the {role} {describe(part.function)}"):
            relations = lazy_relations_in(part.function(Point(self, x)))
            yielded = gather(map(self.builder.compiler.constraint, relations))
        return yielded.in_units(padded(self.program.units, yielded.width, 1))

    def _ask(self, rule: UserFunction, x: Array, is_structure: bool) -> bool:
        """Call a lazy rule, store its new violated constraints, and say whether `x` meets it."""
        yielded, longer = self._yielded(rule, "lazy rule", x), self.with_products(x)
        is_broken = broken(yielded, longer) if is_structure else _misses(yielded, longer, VIOLATION)
        is_new = [is_broken[i] and self._is_new(yielded, i) for i in range(yielded.height)]
        if any(is_new):
            definitions = self.builder.products.take_constraints()
            new = Constraints.stack([yielded.take(np.array(is_new)), *filter(None, [definitions])])
            self.pending.append((short_name(rule.function), new))
            self.constraints = Constraints.stack([self.constraints, new])
            self.builder.charge(rule.block.name, new)
        return not is_broken.any()

    def _is_new(self, constraints: Constraints, i: int) -> bool:
        matrix, entries = constraints.matrix, constraints.entries_of(i)
        sides = constraints.lower[i], constraints.upper[i]
        key = b"".join(x.tobytes() for x in (matrix.indices[entries], matrix.data[entries], *sides))
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _check_cuts(self, cuts: list[tuple[UserFunction, Constraints]]) -> None:
        """Refuse a cut that the latest structure violates, since it could make a proof false."""
        if self._latest is None or not cuts:
            return
        x = self.with_products(self._latest)
        for separator, constraints in cuts:
            if _misses(constraints, x, _CUT_ERROR).any():
                arcs = self.builder.nodes.arcs(x[self.program.arc] > 0)
                raise ValueError(
                    f"The separator {describe(separator.function)} has yielded a cut that this "
                    f"feasible structure violates: {arcs}. A cut must hold for every structure "
                    "that the model allows. To rule structures out, use m.lazy."
                )


def _structures_in(result: Any, names: Sequence[Name]) -> Iterator[Any]:
    """Yield what a heuristic gave: nothing, one structure, or several."""
    if isinstance(result, nx.Graph) or not isinstance(result, Iterable):
        yield from () if result is None else [result]
        return
    items = list(result)
    are_arcs = all(isinstance(x, tuple) and len(x) == 2 and x[0] in names for x in items)
    yield from [items] if items and are_arcs else items


def _misses(constraints: Constraints, x: Array, share: float) -> Array:
    """Mark the constraints that `x` violates by more than a share of their largest coefficient."""
    activity, margin = constraints.activity(x), share * constraints.largest()
    return (activity < constraints.lower - margin) | (activity > constraints.upper + margin)
