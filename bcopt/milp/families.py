"""The parent sets of each child, their variables, and the links from those to the arcs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from math import comb
from typing import Any, NamedTuple

import numpy as np

from bcopt import limits, parent_sets
from bcopt.aliases import Array
from bcopt.milp.columns import IndexedColumns
from bcopt.milp.facts import Facts
from bcopt.milp.program import ZERO, Constraints, FamilyColumns
from bcopt.parent_sets import NONE, SetIndex

_COUNTLESS = 10**15  # parent sets, past which their number does not matter
_FEWER = (
    "Add or lower constraints.MaxParents, before any constraint that lists parent sets, "
    "or screen the parents, as FamilyScore(candidates=10) does."
)


class FamilySum(NamedTuple):
    """factor · Σ values · family[child, set], kept symbolic until pruning has chosen the sets."""

    child: int
    sets: Array | None  # None for every open set
    values: Array | Callable[[Array, Array], Any]  # as `View.family_sum` takes them
    factor: float = 1.0  # by which an expression has multiplied it


class SetCoefficients:
    """Some parent sets' coefficients in a family sum. Deferred ones are computed on demand."""

    def __init__(self, terms: FamilySum, sets: Array) -> None:
        self._values, self._sets = terms.values, sets
        listed = sets if terms.sets is None else terms.sets
        given = np.ones(len(listed)) if callable(terms.values) else terms.values
        self._weights: Array = terms.factor * given
        if sets is not listed:
            places = SetIndex(sets).find(listed)
            found = places != NONE
            self._weights = np.bincount(places[found], self._weights[found], len(sets))

    def at(self, rows: Array | slice, floor: Array | float = -np.inf) -> Array:
        """Return some rows' coefficients. One that is at most its floor may be minus infinity."""
        result = self._weights[rows].astype(float)
        if not callable(self._values) or not result.any():
            return result
        wanted = slice(None) if result.all() else result != 0
        weights, sets = result[wanted], self._sets[rows][wanted]
        floor = np.broadcast_to(floor, len(result))[wanted] / weights
        floor[weights < 0] = -np.inf  # there a high coefficient comes from a low value
        values = one_value_each(self._values(sets, floor), sets)
        if not np.maximum(values, floor).min() > -np.inf or values.max() == np.inf:
            raise ValueError("it has a coefficient that is not finite (NaN or infinite).")
        result[wanted] = weights * values
        return result


def one_value_each(values: Any, sets: Array) -> Array:
    """Return a copy of the values that a component gave for some sets."""
    if np.shape(values) != (len(sets),):
        raise ValueError(f"m.family_sum needs {len(sets)} values, one for each parent set.")
    return np.array(values, dtype=float)


class FamilyBook:
    """The record of each child's parent sets: those summed over, those allowed, and their columns.

    A child is *settled* once pruning has decided which of its sets get a column.
    """

    def __init__(self, columns: IndexedColumns) -> None:
        self.restricted: dict[int, Array] = {}  # the only sets that some children may take
        self.restrictions = 0  # how many calls of `restrict` there have been
        self.screened: set[int] = set()
        # If set, optimality need only be proved among networks with at most this many parents a
        # node, or as many as the insertion search's network has if that is more.
        self.proved_parents: int | None = None
        self.pruned_lists = False  # whether a restriction has left out dominated sets
        self._columns = columns
        self._named: dict[int, list[tuple[int, ...]]] = defaultdict(list)  # those with a column
        self._read: set[tuple[int, tuple[int, ...]]] = set()  # those with a Pyomo variable
        self._summed: dict[int, list[Array]] = defaultdict(list)
        self._summed_over_all: dict[int, Facts] = {}  # with what was known at the time
        self._listed: dict[int, int] = {}  # how many sets were last listed for each child
        self.settled: dict[int, tuple[Array, Array]] = {}  # the sets that remain, with columns
        self._by_parents: dict[int, dict[tuple[int, ...], int]] = {}
        self.listed_children: set[int] = set()  # those that take one of their settled sets

    @property
    def children(self) -> list[int]:
        return sorted({*self.restricted, *self._named, *self._summed, *self._summed_over_all})

    def was_read(self, child: int, parents: tuple[int, ...]) -> bool:
        return (child, parents) in self._read

    def variable(self, child: int, parents: tuple[int, ...]) -> Any:
        self._column(child, parents)
        self._read.add((child, parents))
        return self._columns.variable((child, *parents))

    def columns(self, child: int, sets: Array) -> Array:
        check_kept(len(sets))
        return np.array([self._column(child, x) for x in parent_sets.to_tuples(sets)], dtype=int)

    def settle(self, child: int, sets: Array) -> Array:
        """Give columns to a child's remaining sets, all at once unless each needs a variable."""
        columns = self.columns(child, sets) if self._columns.eager else self.existing(child, sets)
        new = np.flatnonzero(columns == ZERO)
        columns[new] = self._columns.register.add(len(new)) + np.arange(len(new))
        self.settled[child] = sets, columns
        return columns

    def extend(self, child: int, sets: Array) -> Array:
        """Give columns to more sets of a child that is settled."""
        known, columns = self.settled[child]
        new = self._columns.register.add(len(sets)) + np.arange(len(sets))
        self.settled[child] = parent_sets.joined([known, sets]), np.append(columns, new)
        self._by_parents.pop(child, None)
        return new

    def existing(self, child: int, sets: Array) -> Array:
        """Return each set's column, or ZERO where it has none."""
        if child in self.settled:
            known, columns = self.settled[child]
        else:
            known = self.named(child)
            columns = self.columns(child, known)
        return np.append(columns, ZERO)[SetIndex(known).find(sets)]

    def settled_column(self, child: int, parents: tuple[int, ...]) -> int:
        """Return what `existing` does for one set, in far less time."""
        if child not in self._by_parents:
            sets, columns = self.settled[child]
            self._by_parents[child] = dict(
                zip(parent_sets.to_tuples(sets), columns.tolist(), strict=True)
            )
        return self._by_parents[child].get(parents, ZERO)

    def named(self, child: int) -> Array:
        """Return the sets that have a column."""
        return parent_sets.from_lists(self._named.get(child, []))

    def mention(self, child: int, sets: Array | Facts) -> None:
        """Record the sets in a family sum. Given `Facts`, the sum is over all that those allow."""
        if isinstance(sets, Facts):
            self._summed_over_all.setdefault(child, sets)
        else:
            self._summed[child].append(sets)

    def every_set(self, child: int) -> Array:
        """Return the sets that a family sum over all open sets stands for."""
        if child in self.settled:
            return self.settled[child][0]
        return self.listed(self._summed_over_all[child], child, None)

    def mentioned(self, child: int) -> Array:
        """Return the distinct sets that have a column or stand in a sum."""
        every = [self.every_set(child)] if child in self._summed_over_all else []
        sets = parent_sets.joined([*every, *self._summed.get(child, []), self.named(child)])
        return sets[SetIndex(sets).distinct()]

    def restrict(self, child: int, sets: Array) -> None:
        sets = sets[SetIndex(sets).distinct()]
        if child in self.restricted:
            sets = sets[SetIndex(self.restricted[child]).find(sets) != NONE]
        self.restricted[child] = sets
        self.restrictions += 1

    def check_scored(self, facts: Facts) -> None:
        """Refuse sums over more sets than can be scored, before any is."""
        children = self._summed_over_all.keys() - self.restricted.keys()
        total = sum(count(facts, child) for child in children)
        limits.check(total, limits.ALL_SCORED_SETS, "parent sets", _FEWER)

    def open_count(self, facts: Facts, child: int) -> int:
        """Return an upper bound on the number of sets that a child may take."""
        return len(self.restricted[child]) if child in self.restricted else count(facts, child)

    def listed(self, facts: Facts, child: int, candidates: Collection[int] | None) -> Array:
        """Return the sets that are open to a child, after screening its parents to `candidates`.

        The first screening restricts the child to those sets for good, so that every component
        scores the same ones.
        """
        if child not in self.restricted:
            self._listed[child] = count(facts, child, candidates)
            limits.check(sum(self._listed.values()), limits.SCORED_SETS, "parent sets", _FEWER)
            sets = possible(facts, child, candidates)
            if len(sets) == count(facts, child):
                return sets
            self.restrict(child, parent_sets.joined([sets, self.mentioned(child)]))
            self.screened.add(child)
        sets = self.restricted[child]
        return sets[consistent(facts, child, sets)]

    def allows(self, facts: Facts, child: int, sets: Array) -> Array:
        """Say for each set whether the facts and any restriction leave it open to the child."""
        is_open = consistent(facts, child, sets)
        if child in self.restricted:
            is_open &= SetIndex(self.restricted[child]).find(sets) != NONE
        return is_open

    def sums_over_all(self, nodes: int) -> bool:
        """Say whether every child may take any open set, and a function gives each its value."""
        return len(self._summed_over_all) == nodes and not self.restricted

    def is_listed(self, facts: Facts, child: int) -> bool:
        is_known = child in self.restricted or child in self._summed_over_all
        return is_known or self.open_sets(facts, child)[1]

    def open_sets(self, facts: Facts, child: int) -> tuple[Array, bool]:
        """Return the sets that may need a variable, and whether the child can take no other."""
        if child in self.restricted:
            return self.listed(facts, child, None), True
        every = count(facts, child)
        if child in self._summed_over_all:
            limits.check(every, limits.SCORED_SETS, "parent sets of one node", _FEWER)
            return possible(facts, child, None), True
        # Most often a component has summed over just what `listed` gave it.
        for sets in self._summed.get(child, []):
            if len(sets) == every > 0 and np.array_equal(sets, possible(facts, child, None)):
                return sets, True
        sets = self.mentioned(child)
        sets = sets[consistent(facts, child, sets)]
        return sets, len(sets) == every

    def _column(self, child: int, parents: tuple[int, ...]) -> int:
        if (child, *parents) not in self._columns.columns:
            check_kept(len(self._columns.columns) + 1)
            self._named[child].append(parents)
        return self._columns.column((child, *parents))


def check_kept(count: int, most: int | None = None) -> None:
    limits.check(count, most or limits.PARENT_SETS, "parent sets that need a variable", _FEWER)


def consistent(facts: Facts, child: int, sets: Array) -> Array:
    """Say for each set whether the facts leave it open to the child."""
    required, size = facts.required[:, child], parent_sets.sizes(sets)
    return (
        (parent_sets.count_among(sets, facts.allowed[:, child]) == size)
        & (parent_sets.count_among(sets, required) == required.sum())
        & (facts.attributes_in(sets) <= facts.max_parents[child])
        & (size <= facts.max_family[child])
    )


def _choices(
    facts: Facts, child: int, candidates: Collection[int] | None
) -> Iterator[tuple[Array, int, list[int]]]:
    """Yield the parents to choose from, how many are chosen, and those that are certain."""
    allowed, required, n = facts.allowed[:, child], facts.required[:, child], facts.attributes
    certain = np.flatnonzero(required[:n]).tolist()
    optional = np.flatnonzero(allowed[:n] & ~required[:n])
    if candidates is not None:
        optional = optional[np.isin(optional, list(candidates))]
    needs_class, may_have_class = int(required[n:].any()), int(allowed[n:].any())
    for by_class in range(needs_class, may_have_class + 1):
        room = min(facts.max_parents[child], facts.max_family[child] - by_class) - len(certain)
        for size in range(min(room, len(optional)) + 1):
            yield optional, size, certain + [n] * by_class


def count(facts: Facts, child: int, candidates: Collection[int] | None = None) -> int:
    """Count a child's open parent sets, without listing them."""
    total = 0
    for pool, size, _ in _choices(facts, child, candidates):
        if (total := total + comb(len(pool), size)) > _COUNTLESS:
            break
    return total


def count_all(facts: Facts, most_parents: int | None = None) -> int:
    """Count all the children's open sets, or those of at most so many parents."""
    if most_parents is not None:
        facts = facts._replace(max_family=np.minimum(facts.max_family, most_parents))
    total = 0
    for v in range(len(facts.allowed)):
        if (total := total + count(facts, v)) > _COUNTLESS:
            break
    return total


def possible(facts: Facts, child: int, candidates: Collection[int] | None) -> Array:
    """List a child's open parent sets, with any optional parents taken from `candidates`."""
    return parent_sets.joined([parent_sets.subsets(*x) for x in _choices(facts, child, candidates)])


def links(families: FamilyColumns, arc: Array) -> Constraints:
    """Make family[v, S] equal 1 exactly when the parents of v are S, for each listed child v.

        Σ_S family[v, S] = 1,    Σ_{S ∋ u} family[v, S] = A[u, v]

    The arcs from the nodes that are in none of v's sets share one constraint, Σ_u A[u, v] = 0.
    """
    own, nodes = families.is_listed[families.children], len(arc)
    columns, children, sets = families.columns[own], families.children[own], families.sets[own]
    rows, places = np.nonzero(sets != NONE)
    members, is_held = sets[rows, places], np.zeros(arc.shape, dtype=bool)
    is_held[members, children[rows]] = True
    tails, heads = np.nonzero((is_held | (arc != ZERO)) & families.is_listed)
    # Each child has a block of keys: 0 for its sum, 1 + u for a parent, and the last for the rest.
    block = nodes + 2
    keys = np.concatenate(
        [
            children * block,
            children[rows] * block + 1 + members,
            heads * block + 1 + np.where(is_held[tails, heads], tails, nodes),
        ]
    )
    entries = np.concatenate([columns, columns[rows], arc[tails, heads]])
    signs = np.append(np.ones(len(columns) + len(rows)), np.where(is_held[tails, heads], -1, 1))
    lengths, order = np.bincount(keys, minlength=nodes * block), np.argsort(keys, kind="stable")
    is_sum = np.arange(nodes * block) % block == 0
    is_used = (lengths > 0) | (is_sum & np.repeat(families.is_listed, block))
    return Constraints.of(
        lengths[is_used], entries[order], signs[order], is_sum[is_used], is_sum[is_used]
    )


def partial_links(columns: Array, sets: Array, arcs: Array) -> Constraints:
    """Return the linking constraints of a child v that has variables for only some parent sets.

    `arcs` are the columns of the arcs into v. Each = in `links` becomes ≤, and two more kinds of
    constraint are needed:

        Σ_{S ∌ u} family[v, S] ≤ 1 − A[u, v]
        family[v, S] ≥ 1 − Σ_{u in S} (1 − A[u, v]) − Σ_{u not in S} A[u, v]
    """
    ones = np.ones(len(columns))
    holding = {u: (sets == u).any(axis=1) for u in np.unique(sets[sets != NONE]).tolist()}
    constraints = [(columns, ones, 1.0)]
    for u, holds in holding.items():
        constraints.append((np.append(columns[holds], arcs[u]), np.append(ones[holds], -1), 0.0))
    for u, holds in holding.items():
        constraints.append((np.append(columns[~holds], arcs[u]), np.append(ones[~holds], 1), 1.0))
    in_no_set = np.delete(arcs, list(holding))
    constraints += [
        (np.append(columns, arc), np.append(ones, 1), 1.0) for arc in in_no_set if arc != ZERO
    ]
    for column, parents in zip(columns, parent_sets.to_tuples(sets), strict=True):
        agreement = np.where(np.isin(np.arange(len(arcs)), parents), 1, -1)
        constraints.append((np.append(arcs, column), np.append(agreement, -1), len(parents) - 1.0))
    return Constraints.at_most(constraints)
