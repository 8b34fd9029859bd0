"""Variable elimination over many rows at once: the one planner of sums, draws and maxima.

*Evidence* is `EncodedRows` with one more row of codes, the class's. A number that was given as a
bin has a code, and NaN for its value.

Unknown numbers under Gaussian regressions are integrated out in closed form (Lauritzen, 1992). Each
connected group of them becomes one potential, over the unknown categories that its regressions
read, and over the bins of those of its numbers that a table reads or that the question is about.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import networkx as nx
import numpy as np
from scipy.sparse import csr_array

from bcopt.aliases import Array
from bcopt.data.columns import UNOBSERVED, binned
from bcopt.data.table import EncodedRows
from bcopt.network import normal
from bcopt.network.densities import contexts
from bcopt.network.factor import Factor

# Ascending nodes, and logs with an axis for each and a last one for the rows.
Potential: TypeAlias = tuple[tuple[int, ...], Array]
MOST_CELLS = 2**23  # in one step for one row: 64 MB, and a few times that while it is formed
_CELLS_AT_ONCE = 2**22  # in all the steps for some rows; bounds the memory
_WORTH_A_PLAN = 2**21  # cells by rows; with more, it pays to part the rows and plan again
_CELLS_PER_REGRESSION = 32  # of a table, which take as long as one regression does in an integral


def with_class(rows: EncodedRows, labels: Array | int = UNOBSERVED) -> EncodedRows:
    """Return the attributes' rows as evidence."""
    labels = np.broadcast_to(labels, len(rows)).astype(rows.codes.dtype)
    return EncodedRows(np.vstack([rows.codes, labels]), dict(rows.values))


def without_class(evidence: EncodedRows) -> EncodedRows:
    return EncodedRows(evidence.codes[:-1], evidence.values)


def forget(evidence: EncodedRows, v: int, rows: Array | slice = slice(None)) -> None:
    """Make a node unobserved."""
    evidence.codes[v, rows] = UNOBSERVED
    if v in evidence.values:
        evidence.values[v][rows] = np.nan


class Product:
    """Some factors, by their children. The class is the last node, and may be a dummy."""

    def __init__(
        self, factors: Mapping[int, Factor], sizes: Sequence[int], cuts: Mapping[int, Array] = {}
    ) -> None:
        """`cuts` are those of the numeric columns, if any factor reads a number."""
        self.factors, self.sizes, self.cuts, self.target = factors, sizes, cuts, len(sizes) - 1
        self.densities = {v: factor for v, factor in factors.items() if factor.is_density}

    def family(self, v: int) -> list[int]:
        factor = self.factors[v]
        return [*[self.target] * factor.by_class, *factor.parents, v]

    @cached_property
    def members(self) -> csr_array:
        """Nodes by children: whether the node is in the child's family."""
        matrix = np.eye(len(self.sizes), dtype=bool)
        for v in self.factors:
            matrix[self.family(v), v] = True
        return csr_array(matrix)

    def with_ancestors(self, marked: Array) -> Array:
        """Mark the ancestors too, in nodes by rows. Below the last marked node, all sums to 1."""
        return with_ancestors(self.members, marked)

    def unknown(self, evidence: EncodedRows) -> Array:
        """Mark, in nodes by rows, the cells without a code and the densities without a number."""
        unknown = evidence.codes < 0
        for v in self.densities:
            unknown[v] = np.isnan(evidence.values[v])
        return unknown

    def read_by_tables(self, bearing: Array) -> Array:
        """Mark the nodes that a table reads, among the factors that `bearing` marks."""
        tables = bearing.copy()
        tables[list(self.densities)] = False
        return self.members @ tables

    def can_integrate(self, evidence: EncodedRows, bearing: Array) -> Array:
        """Mark the rows in which only Gaussian regressions would have to be integrated over."""
        possible = np.ones(len(evidence), dtype=bool)
        for v, density in self.densities.items():
            if not density.is_gaussian:
                numbers = [evidence.values[u] for u in density.numbers]
                possible &= ~(bearing[v] & np.isnan(numbers).any(axis=0))
        return possible


def with_ancestors(members: csr_array, marked: Array) -> Array:
    """Mark the ancestors too, in nodes by rows. `members` marks each child's family."""
    while ((wider := members @ marked) != marked).any():
        marked = wider
    return marked


class _Integral(NamedTuple):
    """A connected group of unknown numbers, and the regressions that read them."""

    regressions: list[Factor]  # those of the `binned` numbers come last, in that order
    categories: list[int]  # the unknown discrete parents
    binned: list[int]


class Elimination:
    """One order in which to take the unknown nodes out of some rows.

    `bearing` is nodes by rows, and marks the factors that count. A node that only some of the rows
    lack gets an axis in all of them, on which the others rule out every value but their own. The
    rows must agree on which numbers are `binned`, as those of `eliminations` do.

    The nodes that are `asked` stay. Those that are `maximised` go last, by their most probable
    value and not by a sum. Each is given with the number of its first codes that it may take.
    """

    def __init__(
        self,
        product: Product,
        evidence: EncodedRows,
        bearing: Array,
        asked: Sequence[int] = (),
        maximised: Mapping[int, int] = {},
        limit: int = MOST_CELLS,
    ) -> None:
        self._product, self._evidence, self._bearing = product, evidence, bearing
        self._asked, self._maximised = asked, maximised
        counted = [v for v in np.flatnonzero(bearing.any(axis=1)).tolist() if v in product.factors]
        self._unknown = product.unknown(evidence)
        unknown_in = {
            v: {u for u in product.family(v) if self._unknown[u, bearing[v]].any()} for v in counted
        }
        # A binned number's axis has a cell for each stretch in which no table changes.
        self._cuts = {
            u: np.unique(
                np.concatenate([product.cuts[u], *(product.factors[v].cuts_of(u) for v in counted)])
            )
            for u in np.flatnonzero(_binned(product, evidence, bearing, asked)[:, 0]).tolist()
        }
        self._sizes = dict(enumerate(product.sizes))
        self._sizes |= {u: len(cuts) + 1 for u, cuts in self._cuts.items()}
        self.free = set(asked).union(*unknown_in.values()) - product.densities.keys()
        self.free |= self._cuts.keys()

        self._integrals = self._connected(unknown_in)
        integrated = {factor.child for each in self._integrals for factor in each.regressions}
        self._axes = {v: self._axes_of(v) for v in counted if v not in integrated}
        scopes = [*self._axes.values(), *(x.categories + x.binned for x in self._integrals)]
        sized = [{u: self._sizes[u] for u in scope} for scope in [*scopes, *zip(self.free)]]
        self.order, self.largest = _order(sized, self.free - set(asked), maximised, limit)
        answer = math.prod(self._sizes[v] for v in asked)
        self.largest = max(self.largest, answer, *map(self._work_of, self._integrals))
        self._cells = sum(math.prod(scope.values()) for scope in sized)
        self._cells += self.largest * (len(self.order) + 1)

    def log_joint(self) -> Array:
        """Return log P(asked nodes, evidence), as rows by the combinations of their values."""
        nodes = sorted(self._asked)
        combinations = math.prod(self._product.sizes[v] for v in nodes)
        result = np.empty((len(self._evidence), combinations))
        for part in self._parts():
            logs = self._eliminate(self._potentials(part), [])
            logs = np.broadcast_to(logs, (*(self._sizes[v] for v in nodes), len(result[part])))
            for v in self._cuts.keys() & set(nodes):  # from its stretches to its column's bins
                firsts = np.flatnonzero(np.diff(self._column_codes(v), prepend=-1))
                logs = np.logaddexp.reduceat(logs, firsts, axis=nodes.index(v))
            logs = logs.transpose([len(nodes), *map(nodes.index, self._asked)])
            result[part] = logs.reshape(result[part].shape)
        return result

    def draw(self, rng: np.random.Generator) -> Array:
        """Return the codes, with the free nodes drawn together given the rest of their row."""
        return self._traced_back(self.order, lambda logs: logs + rng.gumbel(size=logs.shape))

    def most_probable(self) -> Array:
        """Return the codes, with the `maximised` nodes at their most probable joint values."""
        return self._traced_back([v for v in self.order if v in self._maximised], lambda logs: logs)

    def _traced_back(self, nodes: list[int], perturbed: Callable[[Array], Array]) -> Array:
        """Give the nodes that were eliminated last their values, each given the later ones."""
        codes = self._evidence.codes.copy()
        for part in self._parts():
            products: list[Potential] = []
            self._eliminate(self._potentials(part), products)
            own = codes[:, part]
            for v, (scope, logs) in zip(reversed(nodes), reversed(products), strict=False):
                rows = np.flatnonzero(own[v] < 0)
                logs = np.broadcast_to(logs, (*logs.shape[:-1], own.shape[1]))
                others = (own[u, rows] for u in scope if u != v)
                logs = np.moveaxis(logs, scope.index(v), -1)[(*others, rows)]
                own[v, rows] = perturbed(logs).argmax(axis=1)
        return codes

    def _eliminate(self, potentials: list[Potential], products: list[Potential]) -> Array:
        """Return the logs of what is left. `products` collects the table that each node left."""
        for v in self.order:
            scope, logs = _multiply([p for p in potentials if v in p[0]])
            potentials = [p for p in potentials if v not in p[0]]
            products.append((scope, logs))
            axis = scope.index(v)
            left = logs.max(axis=axis)
            if v not in self._maximised:
                peak = np.where(np.isneginf(left), 0, left)  # what is impossible stays so
                with np.errstate(divide="ignore"):
                    left = np.log(np.exp(logs - np.expand_dims(peak, axis)).sum(axis=axis)) + peak
            potentials.append((tuple(u for u in scope if u != v), left))
        return _multiply(potentials)[1]

    def _parts(self) -> Iterator[slice]:
        step = max(_CELLS_AT_ONCE // self._cells, 1)
        return (slice(first, first + step) for first in range(0, len(self._evidence), step))

    def _axes_of(self, v: int) -> list[int]:
        """Return the nodes over whose values a factor is tabulated."""
        numbers = self._product.densities[v].numbers if v in self._product.densities else ()
        return sorted(self.free.intersection(self._product.family(v)).difference(numbers))

    def _connected(self, unknown_in: dict[int, set[int]]) -> list[_Integral]:
        """Group the regressions that share unknown numbers."""
        densities, integrals = self._product.densities, []
        shared = [
            (v, u) for v in unknown_in if v in densities for u in unknown_in[v] if u in densities
        ]
        for group in nx.connected_components(nx.Graph(shared)) if shared else ():
            children = sorted(group, key=lambda v: (v in self._cuts, v))
            categories = sorted({u for v in children for u in self._axes_of(v)})
            on_axes = [v for v in children if v in self._cuts]
            integrals.append(_Integral([densities[v] for v in children], categories, on_axes))
        return integrals

    def _work_of(self, integral: _Integral) -> int:
        """Return the cells of a table that would take as long as an integral does."""
        bins = [self._sizes[u] for u in integral.binned]
        if len(bins) > max(normal.QUADRATURE_NODES):
            return MOST_CELLS + 1
        each = _CELLS_PER_REGRESSION * len(integral.regressions)
        each += normal.quadrature_cells(bins) if bins else 0
        return each * math.prod(self._sizes[u] for u in integral.categories)

    def _inner_values(self, v: int) -> Array:
        """Return a number inside each stretch of a binned number."""
        return np.append(self._cuts[v], np.inf)

    def _column_codes(self, v: int) -> Array:
        """Return the column's code of each value on a node's axis."""
        if v in self._cuts:
            return binned(self._inner_values(v), self._product.cuts[v])
        return np.arange(self._sizes[v])

    def _potentials(self, part: slice) -> list[Potential]:
        """Return the logs of every factor, of every integral, and of what is observed."""
        evidence, product = self._evidence.take(part), self._product
        potentials = [self._integrated(integral, part) for integral in self._integrals]
        for v, axes in self._axes.items():
            grid = np.indices([*(self._sizes[u] for u in axes), 1], sparse=True)
            codes = {
                u: np.maximum(evidence.codes[u], 0) for u in {*product.family(v), product.target}
            }
            values = dict(evidence.values) if product.factors[v].numbers else {}
            for u, places in zip(axes, grid, strict=False):
                codes[u] = self._column_codes(u)[places]
                if u in self._cuts:
                    values[u] = self._inner_values(u)[places]
            logs = product.factors[v].tabulate(codes, values, codes[product.target])
            counts = self._bearing[v, part]
            potentials.append((tuple(axes), logs if counts.all() else np.where(counts, logs, 0)))
        for v in self.free:
            # Where a node does not count, it keeps one value, and so adds nothing to the sum.
            is_open = self._bearing[v, part] | (v in self._asked)
            own = np.maximum(evidence.codes[v], UNOBSERVED * is_open)
            axis = self._column_codes(v)[:, None]
            is_allowed = axis < self._maximised.get(v, len(axis))
            if own.max() >= 0 or not is_allowed.all() or v in self._asked:
                is_possible = (own == axis) | ((own < 0) & is_allowed)
                potentials.append(((v,), np.where(is_possible, 0, -np.inf)))
        return potentials

    def _integrated(self, integral: _Integral, part: slice) -> Potential:
        """Integrate a group's numbers out of each row, under each combination of its categories."""
        regressions, categories, on_axes = integral
        shape = [*(self._sizes[u] for u in categories), len(self._evidence.codes[0, part])]
        *combinations, rows = np.indices(shape).reshape(len(shape), -1)
        rows += part.start
        evidence, children = self._evidence.take(rows), [factor.child for factor in regressions]
        for u, codes in zip(categories, combinations, strict=True):
            evidence.codes[u] = codes
        np.maximum(evidence.codes, 0, out=evidence.codes)
        counted = self._bearing[children][:, rows]
        unknown, pieces = self._unknown[children][:, rows] & counted, []
        for found in normal.conditionals(regressions, evidence, unknown, counted):
            cuts = [self._cuts[u] for u in on_axes]
            of_bins = normal.log_bin_probabilities(found, cuts) if cuts else 0
            pieces.append(of_bins + found.log_evidence)
        logs, scope = np.concatenate(pieces, axis=-1), [*on_axes, *categories]
        logs = logs.reshape(*logs.shape[:-1], *shape)
        return tuple(sorted(scope)), logs.transpose(*np.argsort(scope), len(scope))


def _binned(product: Product, evidence: EncodedRows, bearing: Array, asked: Sequence[int]) -> Array:
    """Mark, in nodes by rows, the unknown numbers whose bins matter."""
    marked = np.zeros_like(bearing)
    if nodes := [v for v in product.densities if np.isnan(evidence.values[v]).any()]:
        matters = product.read_by_tables(bearing) | (evidence.codes >= 0)
        matters[list(asked)] = True
        marked[nodes] = (product.unknown(evidence) & bearing & matters)[nodes]
    return marked


def eliminations(
    product: Product,
    evidence: EncodedRows,
    bearing: Array,
    asked: Sequence[int] = (),
    maximised: Mapping[int, int] = {},
) -> Iterator[tuple[Array, Elimination]]:
    """Yield rows and a plan for them. Rows are parted by what they lack, until that is cheap."""
    on_axes = _binned(product, evidence, bearing, asked)
    pending = [rows for _, rows in contexts(on_axes)]
    unknown = product.unknown(evidence)
    while pending:
        rows = pending.pop()
        plan = Elimination(product, evidence.take(rows), bearing[:, rows], asked, maximised)
        lacking = unknown[:, rows]
        differing = np.flatnonzero(lacking.any(axis=1) & ~lacking.all(axis=1)).tolist()
        if not differing or plan.largest * len(rows) <= _WORTH_A_PLAN:
            yield rows, plan
            continue
        # The nodes that are eliminated last are those of the largest tables.
        rank = dict.fromkeys(plan.free, len(plan.order)) | {v: i for i, v in enumerate(plan.order)}
        parting = lacking[max(differing, key=lambda v: rank.get(v, -1))]
        pending += [rows[~parting], rows[parting]]


def _order(
    scopes: Iterable[Mapping[int, int]], nodes: Collection[int], last: Collection[int], limit: int
) -> tuple[list[int], int]:
    """Take next the node that makes the smallest table, and return the largest one's cells.

    A scope gives the size of each node of one potential, and `nodes` are those to eliminate. The
    search stops once past `limit`.
    """
    size: dict[int, int] = {}
    around: dict[int, set[int]] = defaultdict(set)
    for scope in scopes:
        size.update(scope)
        for v in scope.keys() & nodes:
            around[v].update(scope)
    cells = {v: math.prod(size[u] for u in near) for v, near in around.items()}
    order, largest = [], 1
    while cells and largest <= limit:
        v = min(cells, key=lambda u: (u in last, cells[u], u))
        order.append(v)
        largest, near = max(largest, cells.pop(v)), around.pop(v)
        for u in near & cells.keys():
            around[u] = (around[u] | near) - {v}
            cells[u] = math.prod(size[w] for w in around[u])
    return order, largest


def _multiply(potentials: list[Potential]) -> Potential:
    scope = tuple(sorted({u for nodes, _ in potentials for u in nodes}))
    product = sum(
        np.expand_dims(logs, [i for i, u in enumerate(scope) if u not in nodes])
        for nodes, logs in sorted(potentials, key=lambda p: p[1].size)
    )
    return scope, np.asarray(product)
