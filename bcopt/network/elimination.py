"""Variable elimination (Zhang and Poole, 1994), vectorised over many rows of evidence.

The same code computes marginals (sum-product), MAP assignments (max-product) and exact posterior
samples. All potentials are held as logarithms.

*Evidence* is an `EncodedRows` with one more row of codes, for the class. A number of which only the
bin is known has a code, and NaN for its value.

Unobserved numbers with linear Gaussian factors are integrated out in closed form, as in conditional
Gaussian networks (Lauritzen, 1992). Each connected component of them becomes one potential. Its
scope is the unobserved discrete parents of its regressions, and the bins of those of its numbers
that are queried, are known only by their bin, or are parents in a table.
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

# A scope of nodes in ascending order, and log-values with an axis for each node and a last axis for
# the rows.
Potential: TypeAlias = tuple[tuple[int, ...], Array]
MOST_CELLS = 2**23  # in one step for one row: 64 MB, and a few times that while it is formed
_CELLS_AT_ONCE = 2**22  # in all the steps for some rows; bounds the memory
_WORTH_A_PLAN = 2**21  # cells × rows; above this, it pays to split the rows and plan each part
_CELLS_PER_REGRESSION = 32  # table cells that cost as much time as one regression in an integral


def with_class(rows: EncodedRows, labels: Array | int = UNOBSERVED) -> EncodedRows:
    """Turn rows of attributes into evidence, by appending the class's codes."""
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
    """A product of factors, keyed by child. The class is the last node, and may be a dummy."""

    def __init__(
        self, factors: Mapping[int, Factor], sizes: Sequence[int], cuts: Mapping[int, Array] = {}
    ) -> None:
        """`cuts`, the numeric columns' cut points, are needed if a factor reads a number."""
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
        """Extend a mask of nodes by rows to all ancestors. The nodes left unmarked are barren."""
        return with_ancestors(self.members, marked)

    def unknown(self, evidence: EncodedRows) -> Array:
        """Mark the unobserved nodes, as nodes by rows. A density's child needs its number."""
        unknown = evidence.codes < 0
        for v in self.densities:
            unknown[v] = np.isnan(evidence.values[v])
        return unknown

    def read_by_tables(self, relevant: Array) -> Array:
        """Mark, as nodes by rows, the members of the family of each `relevant` table."""
        tables = relevant.copy()
        tables[list(self.densities)] = False
        return self.members @ tables

    def can_integrate(self, evidence: EncodedRows, relevant: Array) -> Array:
        """Mark the rows in which every relevant density with an unobserved number is Gaussian."""
        possible = np.ones(len(evidence), dtype=bool)
        for v, density in self.densities.items():
            if not density.is_gaussian:
                numbers = [evidence.values[u] for u in density.numbers]
                possible &= ~(relevant[v] & np.isnan(numbers).any(axis=0))
        return possible


def with_ancestors(members: csr_array, marked: Array) -> Array:
    """Extend a mask of nodes by rows to all ancestors. `members` is as in `Product.members`."""
    while ((wider := members @ marked) != marked).any():
        marked = wider
    return marked


class _Integral(NamedTuple):
    """A connected component of unobserved numbers, and the regressions that involve them."""

    regressions: list[Factor]  # those of the `binned` numbers come last, in that order
    categories: list[int]  # the unknown discrete parents
    binned: list[int]


class Elimination:
    """An elimination order for the unobserved nodes of some rows, and the queries that use it.

    Eliminating a node v replaces the potentials that mention it by Σ_v Π φ, or by max_v Π φ.

    `relevant` is a mask of nodes by rows, which says whose factors take part in each row. A node
    that is unobserved in only some of the rows gets an axis in all of them, and an indicator
    potential fixes it in the others. The rows must agree on which numbers need an axis of bins, as
    the groups from `eliminations` do.

    The `asked` nodes are not eliminated. The `maximised` nodes are eliminated last, by maximising
    (marginal MAP). That mapping gives each of them a count n, and allows it the codes below n.

    `largest` is the number of cells per row in the largest step. Planning stops once that exceeds
    `limit`, so the caller must check it before running a query.
    """

    def __init__(
        self,
        product: Product,
        evidence: EncodedRows,
        relevant: Array,
        asked: Sequence[int] = (),
        maximised: Mapping[int, int] = {},
        limit: int = MOST_CELLS,
    ) -> None:
        self._product, self._evidence, self._relevant = product, evidence, relevant
        self._asked, self._maximised = asked, maximised
        counted = [v for v in np.flatnonzero(relevant.any(axis=1)).tolist() if v in product.factors]
        self._unknown = product.unknown(evidence)
        unknown_in = {
            v: {u for u in product.family(v) if self._unknown[u, relevant[v]].any()}
            for v in counted
        }
        # A binned number's axis is cut at its column's cut points and at those of every table that
        # reads it, so that all the tables are constant within each interval.
        self._cuts = {
            u: np.unique(
                np.concatenate([product.cuts[u], *(product.factors[v].cuts_of(u) for v in counted)])
            )
            for u in np.flatnonzero(_binned(product, evidence, relevant, asked)[:, 0]).tolist()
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
        self.order, self.largest = _min_weight_order(
            sized, self.free - set(asked), maximised, limit
        )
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
            for v in self._cuts.keys() & set(nodes):  # merge its intervals into its column's bins
                firsts = np.flatnonzero(np.diff(self._column_codes(v), prepend=-1))
                logs = np.logaddexp.reduceat(logs, firsts, axis=nodes.index(v))
            logs = logs.transpose([len(nodes), *map(nodes.index, self._asked)])
            result[part] = logs.reshape(result[part].shape)
        return result

    def draw(self, rng: np.random.Generator) -> Array:
        """Return the codes, with the unobserved nodes drawn from their joint posterior in each row.

        This is backward sampling, with the Gumbel-max trick for each node.
        """
        return self._traced_back(self.order, lambda logs: logs + rng.gumbel(size=logs.shape))

    def most_probable(self) -> Array:
        """Return the codes, with the `maximised` nodes at their most probable joint values."""
        return self._traced_back([v for v in self.order if v in self._maximised], lambda logs: logs)

    def _traced_back(self, nodes: list[int], perturbed: Callable[[Array], Array]) -> Array:
        """Assign `nodes`, which end the elimination order, in reverse order (the traceback).

        Each takes the argmax of its `perturbed` potential, given the nodes assigned before it.
        """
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
        """Eliminate the nodes in order, and return the log of the product that remains.

        The product formed at each node is appended to `products`, for the traceback.
        """
        for v in self.order:
            scope, logs = _multiply([p for p in potentials if v in p[0]])
            potentials = [p for p in potentials if v not in p[0]]
            products.append((scope, logs))
            axis = scope.index(v)
            left = logs.max(axis=axis)
            if v not in self._maximised:
                peak = np.where(np.isneginf(left), 0, left)  # avoids −∞ − (−∞)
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
        """Return the cost of an integral, as the size of a table that would take as long."""
        bins = [self._sizes[u] for u in integral.binned]
        if len(bins) > max(normal.QUADRATURE_NODES):
            return MOST_CELLS + 1
        each = _CELLS_PER_REGRESSION * len(integral.regressions)
        each += normal.quadrature_cells(bins) if bins else 0
        return each * math.prod(self._sizes[u] for u in integral.categories)

    def _inner_values(self, v: int) -> Array:
        """Return a number from each interval on a binned number's axis: its upper edge."""
        return np.append(self._cuts[v], np.inf)

    def _column_codes(self, v: int) -> Array:
        """Return the column's code of each value on a node's axis."""
        if v in self._cuts:
            return binned(self._inner_values(v), self._product.cuts[v])
        return np.arange(self._sizes[v])

    def _potentials(self, part: slice) -> list[Potential]:
        """Return a log-potential for each factor and each integral, and the evidence indicators."""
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
            counts = self._relevant[v, part]
            potentials.append((tuple(axes), logs if counts.all() else np.where(counts, logs, 0)))
        for v in self.free:
            # In rows where a node is irrelevant, it is fixed at one value, so that summing over it
            # changes nothing.
            is_open = self._relevant[v, part] | (v in self._asked)
            own = np.maximum(evidence.codes[v], UNOBSERVED * is_open)
            axis = self._column_codes(v)[:, None]
            is_allowed = axis < self._maximised.get(v, len(axis))
            if own.max() >= 0 or not is_allowed.all() or v in self._asked:
                is_possible = (own == axis) | ((own < 0) & is_allowed)
                potentials.append(((v,), np.where(is_possible, 0, -np.inf)))
        return potentials

    def _integrated(self, integral: _Integral, part: slice) -> Potential:
        """Integrate out a component's numbers, for each row and configuration of its categories."""
        regressions, categories, on_axes = integral
        shape = [*(self._sizes[u] for u in categories), len(self._evidence.codes[0, part])]
        *combinations, rows = np.indices(shape).reshape(len(shape), -1)
        rows += part.start
        evidence, children = self._evidence.take(rows), [factor.child for factor in regressions]
        for u, codes in zip(categories, combinations, strict=True):
            evidence.codes[u] = codes
        np.maximum(evidence.codes, 0, out=evidence.codes)
        counted = self._relevant[children][:, rows]
        unknown, pieces = self._unknown[children][:, rows] & counted, []
        for found in normal.conditionals(regressions, evidence, unknown, counted):
            cuts = [self._cuts[u] for u in on_axes]
            of_bins = normal.log_bin_probabilities(found, cuts) if cuts else 0
            pieces.append(of_bins + found.log_evidence)
        logs, scope = np.concatenate(pieces, axis=-1), [*on_axes, *categories]
        logs = logs.reshape(*logs.shape[:-1], *shape)
        return tuple(sorted(scope)), logs.transpose(*np.argsort(scope), len(scope))


def _binned(
    product: Product, evidence: EncodedRows, relevant: Array, asked: Sequence[int]
) -> Array:
    """Mark, as nodes by rows, the relevant unobserved numbers that need an axis of bins.

    Those are the ones that are queried, are known only by their bin, or are parents in a table.
    """
    marked = np.zeros_like(relevant)
    if nodes := [v for v in product.densities if np.isnan(evidence.values[v]).any()]:
        matters = product.read_by_tables(relevant) | (evidence.codes >= 0)
        matters[list(asked)] = True
        marked[nodes] = (product.unknown(evidence) & relevant & matters)[nodes]
    return marked


def eliminations(
    product: Product,
    evidence: EncodedRows,
    relevant: Array,
    asked: Sequence[int] = (),
    maximised: Mapping[int, int] = {},
) -> Iterator[tuple[Array, Elimination]]:
    """Yield groups of row indices, each with its `Elimination`.

    Rows share a plan where they can. A group is split by whether one node is observed, until its
    plan is cheap or all its rows have the same unobserved nodes.
    """
    on_axes = _binned(product, evidence, relevant, asked)
    pending = [rows for _, rows in contexts(on_axes)]
    unknown = product.unknown(evidence)
    while pending:
        rows = pending.pop()
        plan = Elimination(product, evidence.take(rows), relevant[:, rows], asked, maximised)
        lacking = unknown[:, rows]
        differing = np.flatnonzero(lacking.any(axis=1) & ~lacking.all(axis=1)).tolist()
        if not differing or plan.largest * len(rows) <= _WORTH_A_PLAN:
            yield rows, plan
            continue
        # The nodes that are eliminated last are those of the largest tables.
        rank = dict.fromkeys(plan.free, len(plan.order)) | {v: i for i, v in enumerate(plan.order)}
        parting = lacking[max(differing, key=lambda v: rank.get(v, -1))]
        pending += [rows[~parting], rows[parting]]


def _min_weight_order(
    scopes: Iterable[Mapping[int, int]], nodes: Collection[int], last: Collection[int], limit: int
) -> tuple[list[int], int]:
    """Choose an elimination order by the greedy min-weight heuristic (Kjærulff, 1990).

    Each step eliminates the node whose product of potentials has the fewest cells. `scopes` gives
    the size of each node of each potential, `nodes` are those to eliminate, and those in `last` go
    after the others. Return the order and the cells of the largest product. The order is left
    unfinished once that exceeds `limit`.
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
