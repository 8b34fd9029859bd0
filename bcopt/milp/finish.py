"""Adding what a stated model leaves implicit: the links between variables, and acyclicity."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyomo.core as pyo

from bcopt import structure
from bcopt.milp import acyclicity as encodings
from bcopt.milp.model import Model
from bcopt.milp.program import Families, Program, total
from bcopt.milp.pruning import close_useless_arcs, drop_dominated_sets
from bcopt.milp.view import View


def finish(model: Model, *, complete: bool, tighten: bool) -> Program:
    """Finish the Pyomo model and return its arrays.

    A `complete` model leaves no cut to the solver, and keeps every arc and parent set.
    """
    m, compiler, prune = model.view, model.compiler, tighten and not complete
    if model.acyclicity in ("auto", "cuts"):
        model.acyclicity = (
            encodings.written_out(model.acyclicity, len(m.nodes)) if complete else "cuts"
        )
    if m._droppable:
        model.add_constraint(used_links)
    model.compile_paths()
    families = _link_families(model, prune)
    facts = m._facts()
    if prune:
        close_useless_arcs(model, facts)
    most = np.zeros(len(m.nodes), dtype=int)
    np.maximum.at(most, families.children, families.parents[:, :-1].sum(axis=1))
    np.minimum(facts.max_parents, most, out=facts.max_parents, where=families.covered)

    columns, rows, _ = compiler.size
    # With more parents than one, the families' own cuts are the stronger.
    if tighten and most.max() <= 1 and structure.cyclic_nodes(facts.allowed).any():
        model.add_constraint(encodings.subsets)
    if model.acyclicity in ("powers", "order"):
        model.add_constraint(getattr(encodings, str(model.acyclicity)), "acyclic")
        model.compile_paths()
    by_levels = tighten and model.acyclicity == "cuts" and len(families.columns) > 0
    spare = pyo.Var(range(len(m.nodes) if by_levels else 0), bounds=(0, 0))
    spare.construct()
    levels = np.array(compiler.columns(spare.values()), int)

    (lower, upper, integer), every = compiler.bounds(), compiler.rows()
    lower[: len(facts.lower)] = np.maximum(lower[: len(facts.lower)], facts.lower)
    upper[: len(facts.upper)] = np.minimum(upper[: len(facts.upper)], facts.upper)
    return Program(
        lower,
        upper,
        integer,
        stated=every.take(slice(rows)),
        implied=[every.take(slice(rows, None))],
        stated_columns=columns + 1,
        arc=m._column,
        max_parents=facts.max_parents[:-1],
        families=families,
        levels=levels,
    )


def used_links(m: View) -> Iterator[Any]:
    """used[v] ≥ A[u, v] + A[v, u] for every u, and used[v] is at most the sum of them all."""
    nodes = range(len(m.nodes))
    for v, used in enumerate(m._kept):
        for u in np.flatnonzero(m._mask[v] | m._mask[:, v]).tolist():
            yield m._open.get((u, v), 0) + m._open.get((v, u), 0) <= used
        yield used <= total(m._arcs_among(nodes, [v]) + m._arcs_among([v], nodes))


def _link_families(model: Model, prune: bool) -> Families:
    m, sets = model.view, model.view._families
    covered = sets.complete(m._facts())

    def family_links(m: View) -> Iterator[Any]:
        for v in sorted(sets.variables):
            arcs = {u: m._open[u, v] for u in np.flatnonzero(m._mask[:, v]).tolist()}
            yield from sets.links(v, arcs, v in covered)

    if sets.screened:
        m._caveats.append("candidate parents were screened, so the proof covers only those")
    if sets.variables:
        if prune:
            drop_dominated_sets(model, covered)
        model.add_constraint(family_links)
        m._known_facts = None
    keys = [(v, parents) for v, known in sets.variables.items() for parents in known]
    parents = np.zeros((len(keys), len(m.nodes)), dtype=bool)
    for row, (_, members) in zip(parents, keys, strict=True):
        row[list(members)] = True
    columns = model.compiler.columns(sets.variables[v][members] for v, members in keys)
    children, is_covered = [v for v, _ in keys], np.isin(range(len(m.nodes)), list(covered))
    return Families(np.array(columns, int), np.array(children, int), parents, is_covered)
