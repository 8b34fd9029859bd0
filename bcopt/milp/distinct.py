"""Ruling out structures already found, and those that the objective cannot tell from them."""

from itertools import combinations

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.milp.builder import Builder
from bcopt.milp.program import Constraints, FamilyColumns, Inequality
from bcopt.parent_sets import NONE, POSITION, SetIndex

_EQUAL_ARCS = 1e-9  # two coefficients that differ by less than this share are the same
_EQUAL_SCORES = 1e-11  # the same for sums of scores, which share a large offset


def unlike_rows(
    builder: Builder, families: FamilyColumns, cost: Array, found: list[Array], varied: Array
) -> Constraints:
    """Require a difference from each adjacency matrix that is more than an unseen orientation.

    An objective on arcs cannot see the direction of a pair whose two coefficients are equal. A
    score-equivalent one sees only the skeleton and the colliders.
    """
    gains, scores = builder.gains, cost[families.columns]
    other_terms = cost.copy()
    for known in (builder.arc, families.columns, list(builder.used.columns.values())):
        other_terms[known] = 0
    if builder.droppable:  # products of `used` do not depend on any direction
        other_terms[builder.products.columns_of(set(builder.used.columns.values()))] = 0

    by_colliders = False
    if other_terms.any():
        blind = np.zeros(gains.shape, dtype=bool)
    elif scores.any():
        by_colliders = bool(families.covered.all()) and _score_equivalent(families, scores, gains)
        blind = np.full(gains.shape, by_colliders)
    else:
        blind = np.isclose(gains, gains.T, rtol=_EQUAL_ARCS, atol=0)
    # Where a constant column hangs makes no difference, unless the objective prices it.
    matters = varied | gains.any(axis=0)
    counted = np.outer(matters, matters)

    rows = []
    for structure in found:
        arcs = structure & counted
        same = arcs | (arcs.T & blind)
        agreement = np.where(same, 1.0, -1.0)[counted]
        terms = [(builder.arc[counted], agreement, float(arcs.sum()))]
        if by_colliders:
            terms += _collider_agreement(families, arcs)
        columns, coefficients, most = zip(*terms, strict=True)
        rows.append((np.concatenate(columns), np.concatenate(coefficients), sum(most) - 1))
    return Constraints.at_most(rows)


def _score_equivalent(families: FamilyColumns, scores: Array, gains: Array) -> bool:
    """Say whether all Markov equivalent structures have the same objective.

    One turns into another by reversing covered arcs, each to a direction that the other has
    (Chickering, 1995). So every such reversal must lead to listed sets, of the same score.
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
        reversible = ~np.isnan(forward) & is_possible[v, u]
        if not np.allclose(forward[reversible], backward[reversible], rtol=_EQUAL_SCORES, atol=0):
            return False
        compared |= bool(reversible.any())
    return compared


def _collider_agreement(families: FamilyColumns, arcs: Array) -> list[Inequality]:
    """For each path a - v - b with a and b apart, give terms that peak if its collider is kept."""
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
