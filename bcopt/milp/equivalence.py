"""Which structures an objective cannot tell apart, and no-good cuts against a whole such class."""

from collections.abc import Hashable
from itertools import combinations

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.milp.builder import Builder
from bcopt.milp.program import NO_CONSTRAINTS, ZERO, Constraints, FamilyColumns, Inequality
from bcopt.parent_sets import NONE, POSITION, SetIndex

# Two arcs' coefficients are equal if they differ by at most the first share of each, and by at most
# the second share of the largest coefficient.
_EQUAL_ARCS, _ROUNDING = 1e-9, 1e-13
_MOST_EDGES = 2_000  # the most edge variables; they always stay in the LP, and so slow it
_EQUAL_SCORES = 1e-11  # the relative tolerance for sums of scores, which share a large offset


class Equivalence:
    """The relation under which two structures count as one, for `k_best` and similar searches.

    Under an objective on arcs, the direction of an arc is ignored if both directions have the same
    coefficient. Under an objective on parent sets, Markov equivalent structures count as one if
    they have the same value. The arcs of a constant data column are ignored, unless they affect the
    objective.

    An arc's direction always counts if interventions set its two ends in different rows, which is
    when their labels in `together` differ.
    """

    def __init__(
        self, builder: Builder, families: FamilyColumns, cost: Array, varied: Array, together: Array
    ):
        self._arc, self._families, self._together = builder.arc, families, together
        may_turn = together == together[:, None]
        gains, scores = builder.gains, cost[families.columns]
        other_terms = cost.copy()
        for known in (builder.arc, families.columns, list(builder.used.columns.values())):
            other_terms[known] = 0
        if builder.droppable:  # products of `used` do not depend on any direction
            other_terms[builder.products.columns_of(set(builder.used.columns.values()))] = 0

        self.by_value = bool(scores.any() and families.is_listed.all() and not other_terms.any())
        # One cut can remove a whole Markov equivalence class only if the objective is score
        # equivalent.
        self._by_colliders = self.by_value and _score_equivalent(families, scores, gains, may_turn)
        self._ignores_direction = np.full(gains.shape, self._by_colliders)
        if not (other_terms.any() or scores.any()):
            rounding = np.minimum(_EQUAL_ARCS * np.abs(gains), _ROUNDING * np.abs(gains).max())
            self._ignores_direction = np.abs(gains - gains.T) <= np.minimum(rounding, rounding.T)
        self._ignores_direction &= may_turn
        matters = varied.copy()
        for v in np.flatnonzero(~varied).tolist():
            matters[v] = _affects_scores(families, scores, v)
        self.counted = np.outer(matters, matters) | (gains != 0)
        matters |= (gains != 0).any(axis=0) | (gains != 0).any(axis=1)
        self._tags = parent_sets.random_tags(len(matters)) * matters

    def key(self, structure: Array) -> Hashable:
        """Return a key that is equal for all the structures that one `constraint` removes."""
        if self._by_colliders:
            return self.markov_class(structure)
        return np.packbits(self._with_ignored_reversals(structure)).tobytes()

    def markov_class(self, structure: Array) -> int:
        return int(self.tags(np.arange(len(structure)), parent_sets.of_graph(structure)).sum())

    def tags(self, children: Array, sets: Array) -> Array:
        """Return a hash for each family, such that Markov equivalent structures have equal sums."""
        return parent_sets.markov_tags(children, sets, self._tags, self._together)

    def constraint(self, structure: Array) -> Inequality:
        """Return a no-good cut against a structure and those that are certainly equivalent to it.

        Under score equivalence, those are the structures with its skeleton and v-structures (Verma
        and Pearl, 1990).
        """
        arcs, counted = structure & self.counted, self.counted
        agreement = np.where(self._with_ignored_reversals(structure), 1.0, -1.0)[counted]
        terms = [(self._arc[counted], agreement, float(arcs.sum()))]
        if self._by_colliders:
            terms += _collider_agreement(self._families, arcs)
        columns, coefficients, most = zip(*terms, strict=True)
        return np.concatenate(columns), np.concatenate(coefficients), sum(most) - 1

    def edges(self, builder: Builder) -> Constraints:
        """Add an edge variable E = A[u, v] + A[v, u] to branch on, where direction is ignored.

        Branching on one of the two arcs is weak, since the LP just uses the other. A forest has few
        orientations, so it gets no edge variables.
        """
        arc, is_forest = self._arc, builder.facts().max_parents.max() <= 1
        u, v = np.nonzero(np.triu(self._ignores_direction & (arc != ZERO) & (arc.T != ZERO)))
        if self._by_colliders or is_forest or not 0 < len(u) <= _MOST_EDGES:
            return NO_CONSTRAINTS
        edges = builder.register.add(len(u)) + np.arange(len(u))
        return Constraints.alike(np.column_stack([arc[u, v], arc[v, u], edges]), [1, 1, -1], 0, 0)

    def _with_ignored_reversals(self, structure: Array) -> Array:
        return (structure | (structure.T & self._ignores_direction)) & self.counted


def _affects_scores(families: FamilyColumns, scores: Array, node: int) -> bool:
    """Say whether any score depends on the node's parents, or on whether it is a parent."""
    children, sets = families.children.astype(POSITION), families.sets
    without_it = np.sort(np.where((sets == node) | (children[:, None] == node), NONE, sets), axis=1)
    keys = np.column_stack([children, without_it])
    alike = scores[SetIndex(keys).find(keys)]
    return bool((np.abs(scores - alike) > _EQUAL_SCORES * np.abs(scores).max(initial=0)).any())


def _score_equivalent(
    families: FamilyColumns, scores: Array, gains: Array, may_turn: Array
) -> bool:
    """Say whether the objective is score equivalent: equal on Markov equivalent structures.

    Any such structure turns into any other by reversals of covered arcs, each to the direction that
    the other has (Chickering, 1995). So it is enough that every such reversal leads to listed
    parent sets, with the same total score.
    """
    is_possible = np.zeros(gains.shape, dtype=bool)
    family, member = np.nonzero(families.sets != NONE)
    is_possible[families.sets[family, member], families.children[family]] = True
    children, sets = families.children.astype(POSITION), families.sets
    index, known = SetIndex(np.column_stack([children, sets])), np.append(scores, np.nan)

    def score(child: Array, parents: Array) -> Array:
        return known[index.find(np.column_stack([child, parents]))]

    compared = False
    for place in range(sets.shape[1]):
        rows = sets[:, place] != NONE
        u, v, rest = sets[rows, place], children[rows], parent_sets.without(sets[rows], place)
        rest_and_v = np.sort(np.column_stack([rest[:, 1:], v]), axis=1)
        forward = scores[rows] + score(u, rest) + gains[u, v]
        backward = score(u, rest_and_v) + score(v, rest) + gains[v, u]
        reversible = ~np.isnan(forward) & is_possible[v, u] & may_turn[u, v]
        if not np.allclose(forward[reversible], backward[reversible], rtol=_EQUAL_SCORES, atol=0):
            return False
        compared |= bool(reversible.any())
    return compared


def _collider_agreement(families: FamilyColumns, arcs: Array) -> list[Inequality]:
    """Return terms that reach their maximum only if the v-structures are those of `arcs`.

    There is one for each triple a - v - b in which a and b are not adjacent.
    """
    edges, terms = arcs | arcs.T, []
    for v in range(len(arcs)):
        own = families.children == v
        columns, sets = families.columns[own], families.sets[own]
        for a, b in combinations(np.flatnonzero(edges[v]).tolist(), 2):
            if not edges[a, b]:
                both = columns[(sets == a).any(axis=1) & (sets == b).any(axis=1)]
                collider = bool(arcs[a, v] and arcs[b, v])
                terms.append((both, np.full(len(both), 1.0 if collider else -1.0), float(collider)))
    return terms
