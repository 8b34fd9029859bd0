"""Ancestral constraints: which nodes the compiled model requires, or forbids, to reach which.

The relations are read from the bounds of the variables, so `RequirePath`, `ClassReaches` and a
user's own constraint on `m.reach` are all treated alike.
"""

from itertools import pairwise

import networkx as nx
import numpy as np

from bcopt import graphs
from bcopt.aliases import Array
from bcopt.milp.builder import Builder
from bcopt.milp.facts import removable
from bcopt.milp.paths import ANY_LENGTH
from bcopt.milp.program import Ancestry, Constraints
from bcopt.parent_sets import NONE


def stated_relations(builder: Builder) -> tuple[Array, Array]:
    """Return the column that requires each path, and the one that forbids it, or else NONE."""
    facts = builder.facts()
    required = np.where(facts.required, builder.arc, NONE)
    forbidden = np.full(required.shape, NONE)
    for (k, u, v), column in builder.paths.read.items():
        if facts.lower[column] > 0:
            required[u, v] = column
        if facts.upper[column] == 0 and k == ANY_LENGTH:
            forbidden[u, v] = column
    return required, forbidden


def contradiction(builder: Builder) -> list[int]:
    """Return the columns of a conflict among the ancestral constraints, or [] if there is none.

    A conflict is a cycle of required paths, or a chain of them that makes a forbidden path.
    """
    if not builder.paths.read:
        return []
    required, forbidden = stated_relations(builder)
    closure = graphs.reach(required != NONE)
    for u, v in np.argwhere(closure & ((forbidden != NONE) | (required.T != NONE)))[:1].tolist():
        path = nx.shortest_path(nx.DiGraph(required != NONE), u, v)
        last = forbidden[u, v] if forbidden[u, v] != NONE else required[v, u]
        return [*(required[pair] for pair in pairwise(path)), last]
    return []


def closed_relations(builder: Builder) -> Ancestry:
    """Return the transitive closure of the required and forbidden paths.

    Required paths are transitive, and forbid their reverses. If a must not reach b, then no
    required descendant of a may reach a required ancestor of b.
    """
    required, stated = (columns != NONE for columns in stated_relations(builder))
    required, itself = graphs.reach(required), np.eye(len(required), dtype=bool)
    upwards = (required | itself).T
    forbidden = graphs.product(graphs.product(upwards, stated), upwards) | required.T
    return Ancestry(required, forbidden & ~itself, np.flatnonzero(stated.any(axis=0)))


def wanted_paths(builder: Builder, constraints: Constraints, costs: list[Array]) -> Array:
    """Mark the pairs whose path is required or rewarded, or could help to meet a constraint."""
    wanted = np.zeros(builder.arc.shape, dtype=bool)
    if not builder.paths.read:
        return wanted
    facts, columns = builder.facts(), np.fromiter(builder.paths.read.values(), dtype=int)
    others = constraints.take(~out_arc_constraints(builder, constraints)[0])
    is_held_up = ~removable(others, builder.register.count)[columns] | (facts.lower[columns] > 0)
    for cost in costs:
        is_held_up |= cost[columns] > 0
    _, tails, heads = np.array(list(builder.paths.read))[is_held_up & (facts.upper[columns] > 0)].T
    wanted[tails, heads] = True
    return wanted


def arcs_through_constants(builder: Builder, wanted: Array) -> Array:
    """Mark the arcs to close, so that no `wanted` path runs through a constant data column.

    Such a path would cost nothing in score, and have no meaning. So a constant gets no children,
    or, if a wanted path starts at it, no parents. It keeps both only if one required path ends at
    it and another starts there.
    """
    required = stated_relations(builder)[0] != NONE
    is_source = wanted.any(axis=1) & (~wanted.any(axis=0) | required.any(axis=1))
    childless = builder.is_constant & ~is_source
    orphaned = builder.is_constant & is_source & ~required.any(axis=0)
    return (childless[:, None] | orphaned) & wanted.any() & ~builder.facts().required


def out_arc_constraints(builder: Builder, constraints: Constraints) -> tuple[Array, Array]:
    """Mark the constraints Σ_v R[u, v] ≥ 1 over every other node v, and return their sources u.

    Such a constraint only requires that u have a child, so it does not prevent the pruning of arcs
    that start elsewhere.
    """
    if not builder.paths.read:
        return np.zeros(constraints.height, dtype=bool), np.empty(0, dtype=int)
    source = np.full(builder.register.count, NONE, dtype=float)
    for (k, u, _), column in builder.paths.read.items():
        source[column] = u if k == ANY_LENGTH else NONE
    entries = np.where(constraints.matrix.data == 1, source[constraints.matrix.indices], NONE)
    lowest, highest = (constraints.per_row(entries, end, NONE) for end in (np.minimum, np.maximum))
    marks = (lowest == highest) & (lowest != NONE) & (constraints.lengths == len(builder.nodes) - 1)
    marks &= (constraints.lower == 1) & (constraints.upper == np.inf)
    return marks, lowest[marks].astype(int)
