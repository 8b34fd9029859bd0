"""The rows of the model that are written only once an answer breaks them."""

from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from bcopt.aliases import Array
from bcopt.milp.builder import Builder, LazyRule
from bcopt.milp.expressions import gather
from bcopt.milp.model import Model, blamed_on, describe, lazy_relations_in, short_name
from bcopt.milp.paths import ACYCLIC
from bcopt.milp.program import NO_CONSTRAINTS, Constraints, Program, padded
from bcopt.solver import cuts, path_rows, recheck
from bcopt.solver.journal import Journal
from bcopt.solver.support import VIOLATION, support


class Point:
    """A candidate or a relaxation, as a lazy rule sees it."""

    def __init__(self, builder: Builder, arcs: Array, values: Array) -> None:
        self._builder, self._arcs, self._values = builder, arcs, values

    @cached_property
    def graph(self) -> nx.DiGraph:
        """Every node, and the arcs above zero, each with its `value`."""
        names, graph = self._builder.nodes.names, nx.DiGraph()
        graph.add_nodes_from(names)
        for u, v in np.argwhere(self._arcs).tolist():
            graph.add_edge(names[u], names[v], value=float(self._arcs[u, v]))
        return graph

    def value(self, expression: Any) -> float:
        """Return the value here of a variable or an expression."""
        linear = self._builder.compiler.linear(expression)
        columns, coefficients = self._builder.compiler.with_columns(linear).entries()
        if len(self._values) < self._builder.register.count:
            self._values = _with_products(self._builder, self._values)
        return float(coefficients @ self._values[columns] + linear.constant)


class RowGenerator:
    """Writes the rows of the powers, of paths and of lazy rules, and keeps them for the solve."""

    def __init__(self, model: Model, program: Program, journal: Journal) -> None:
        self.blocks: list[Constraints] = []  # all the rows so far
        self.required = NO_CONSTRAINTS  # those of the lazy rules, which answers must meet
        self.builder, self._view = model.builder, model.view
        self._program, self._journal = program, journal
        self._seen: set[bytes] = set()

    def with_true_paths(self, x: Array) -> Array:
        """Return a whole, acyclic solution with its path variables as its arcs make them."""
        if not (paths := self.builder.paths).read:
            return x
        x = x.copy()
        x[list(paths.read.values())] = path_rows.true_values(paths, x[self.builder.arc] > 0)
        return x

    def with_products(self, x: Array) -> Array:
        """Lengthen a solution by the products that lazy rules have brought."""
        return _with_products(self.builder, x) if self.builder.rules else x

    def add_path_rows(self, x: Array, is_structure: bool, with_cuts: bool) -> None:
        """Add the rows of the powers and of reachability that `x` breaks."""
        paths, program = self.builder.paths, self._program
        if paths.by_powers and not is_structure:
            for nodes, arcs in cuts.cyclic_parts(program, x):
                for cycle in cuts.violated_cycles(arcs):
                    first = int(np.argmin(cycle))  # so that cycles share their source's rows
                    paths.forbid_cycle(nodes[np.roll(cycle, -first)].tolist())
        if paths.read:
            arcs = support(program, x)
            path_rows.raise_what_is_too_low(paths, arcs, x)
            if is_structure:
                path_rows.lower_what_is_invented(paths, arcs > 0.5, x, with_cuts)
        for name, rows in sorted(paths.take_rows().items(), reverse=True):
            self._keep("powers" if paths.by_powers else "paths", rows)
            self.builder.charge(ACYCLIC if name == ACYCLIC else "paths", rows)

    def accepts(self, x: Array) -> bool:
        """Show a whole, acyclic solution to every rule, and keep the rows that it breaks."""
        verdicts = [self._ask(rule, x, whole=True) for rule in self.builder.rules]
        return all(verdicts)

    def add_user_cuts(self, x: Array) -> None:
        for rule in self.builder.rules:
            if rule.fractional:
                self._ask(rule, x, whole=False)

    def _ask(self, rule: LazyRule, x: Array, whole: bool) -> bool:
        """Say whether `x` meets every row that the rule yields."""
        builder, units = self.builder, self._program.units
        self._view.block = rule.block
        point = Point(builder, support(self._program, x), x * units)
        with blamed_on(f"the lazy rule {describe(rule.function)}"):
            rows = gather(map(builder.compiler.row, lazy_relations_in(rule.function(point))))
        rows = rows.in_units(padded(units, rows.width, 1))
        x = self.with_products(x)
        broken = recheck.broken_rows(rows, x) if whole else _clearly_broken(rows, x)
        new = np.array([broken[i] and self._is_new(rows, i) for i in range(rows.height)], bool)
        if new.any():
            definitions = builder.products.take_rows()
            rows = Constraints.stack([rows.take(new), *filter(None, [definitions])])
            self._keep(short_name(rule.function), rows)
            self.required = Constraints.stack([self.required, rows])
            builder.charge(rule.block.name, rows)
        return not broken.any()

    def _is_new(self, rows: Constraints, i: int) -> bool:
        entries = rows.entries_of(i)
        parts = (
            rows.matrix.indices[entries],
            rows.matrix.data[entries],
            rows.lower[i],
            rows.upper[i],
        )
        key = b"".join(part.tobytes() for part in parts)
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _keep(self, kind: str, rows: Constraints) -> None:
        self.blocks.append(rows)
        self._journal.cuts[kind] += rows.height


def _with_products(builder: Builder, x: Array) -> Array:
    longer = padded(x.copy(), builder.register.count)
    builder.products.fill(longer, first=len(x))
    return longer


def _clearly_broken(rows: Constraints, x: Array) -> Array:
    activity, margin = rows.activity(x), VIOLATION * rows.largest()
    return (activity < rows.lower - margin) | (activity > rows.upper + margin)
