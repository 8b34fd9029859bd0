"""Adding what a built model leaves implicit: the linking constraints, and acyclicity.

`finish` does so in arrays for a solve, and also presolves. `write_complete_model` does so in Pyomo,
for `build_model`.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyomo.core as pyo

from bcopt import graphs
from bcopt.aliases import Array
from bcopt.milp import acyclicity, ancestry, depth, presolve
from bcopt.milp.builder import Builder
from bcopt.milp.equivalence import Equivalence
from bcopt.milp.facts import Facts
from bcopt.milp.model import Model
from bcopt.milp.paths import ACYCLIC
from bcopt.milp.program import (
    ZERO,
    Ancestry,
    Constraints,
    FamilyColumns,
    Objective,
    Program,
    padded,
)
from bcopt.milp.reserve import Reserve
from bcopt.milp.scoring import Reductions
from bcopt.milp.to_pyomo import free_name, write_constraints


class Finished(NamedTuple):
    program: Program
    objectives: list[Objective]
    reserve: Reserve | None


def finish(
    model: Model, without: Collection[str], unlike: Sequence[Array] = (), **reduce: Any
) -> Finished:
    """Presolve a model, and return it as arrays, without the arcs and sets that no optimum needs.

    `without` names the parts that are switched off. `unlike` holds the adjacency matrices of
    structures to exclude by no-good cuts. The other arguments are fields of `Reductions`.
    """
    builder, start = model.builder, model.specification.start
    # Once some structures are excluded, any arc or parent set may be needed, so nothing is pruned.
    margin = np.inf if unlike else model.specification.margin
    prune = "pruning" not in without and margin != np.inf
    _add_caveats(model, wants_several=margin is not None)
    builder.stated = builder.facts()
    relations = _close_arcs_by_ancestry(model, "ancestry" not in without)
    starts = [*builder.suggestions, *([] if start is None else [builder.nodes.adjacency(start)])]
    reductions = Reductions(prune, prune and "pricing" not in without, margin, starts, **reduce)
    families, links, reserve, unlinked = _link(model, reductions)
    if margin == np.inf:
        same = equivalence(model, families, model.objectives[0].dense(builder.register.count))
        others = Constraints.at_most([same.constraint(x) for x in unlike])
        _add(builder, "distinct", others if unlike else same.edges(builder))
    model_columns, constraints = builder.register.count, builder.constraints()
    costs = [objective.dense(model_columns) for objective in model.objectives]
    # With a reserve, bounds that were propagated through the linking constraints would be wrong for
    # the sets that are added later. The facts from before linking are then used.
    facts = _with_family_limits(builder.facts(), families)
    if reserve is not None:
        lower, upper = (
            padded(unlinked.lower, model_columns),
            padded(unlinked.upper, model_columns, 1),
        )
        facts = unlinked._replace(lower=lower, upper=upper)
    if prune:
        useless = presolve.useless_arcs(builder, constraints, facts, costs, margin)
        builder.useless, upper = useless & facts.allowed, facts.upper.copy()
        upper[builder.arc[useless]] = 0
        facts = facts._replace(upper=upper, allowed=facts.allowed & ~useless)

    if "layers" not in without:
        builder.depth_limits += depth.read_from_the_powers(builder, facts)
    implied = _implied_constraints(
        builder, model.specification.acyclicity, facts, families, without
    )
    lower, upper, integer = builder.register.domains()
    lower[:model_columns], upper[:model_columns] = facts.lower, facts.upper
    builder.register.closed = True
    program = Program(
        lower,
        upper,
        integer,
        units=np.ones(len(lower)),
        constraints=constraints,
        implied=implied,
        is_stated=np.arange(len(lower)) < model_columns,
        links=links,
        depth_limits=builder.depth_limits,
        ancestry=relations,
        parts=builder.parts,
        arc=builder.arc,
        max_parents=facts.max_parents[: builder.attributes],
        max_family=facts.max_family,
        families=families,
        written_out=model.specification.acyclicity not in ("auto", "cuts", "powers"),
    )
    objectives = [
        Objective(padded(cost, len(lower)), linear.constant, linear.owner)
        for cost, linear in zip(costs, model.objectives, strict=True)
    ]
    return Finished(program, objectives, reserve)


def _close_arcs_by_ancestry(model: Model, infers: bool) -> Ancestry:
    """Close the arcs through constant columns and, if `infers`, those along forbidden paths."""
    builder, none = model.builder, np.zeros(model.builder.arc.shape, dtype=bool)
    relations = Ancestry(none, none, np.empty(0, dtype=int))
    if not builder.paths.read:
        return relations
    costs = [objective.dense(builder.register.count) for objective in model.objectives]
    wanted = ancestry.wanted_paths(builder, builder.constraints(), costs)
    closed = ancestry.arcs_through_constants(builder, wanted)
    if infers:
        relations = ancestry.closed_relations(builder)
    closed = (closed | relations.forbidden) & builder.facts().allowed
    if closed.any():
        _add(
            builder,
            "ancestry",
            Constraints.of([closed.sum()], builder.arc[closed], 1.0, -np.inf, 0),
        )
    return relations._replace(has_wanted_paths=bool(wanted.any()))


def equivalence(model: Model, families: FamilyColumns, cost: Array) -> Equivalence:
    """Return which structures of a model count as one, under the costs of its first objective."""
    varied = ~model.builder.is_constant
    return Equivalence(model.builder, families, cost, varied, model.specification.set_together)


def write_complete_model(model: Model, without: Collection[str]) -> Any:
    """Return the Pyomo model with every constraint written, and every arc and parent set kept."""
    builder = model.builder
    encoding = acyclicity.written_out(model.specification.acyclicity, len(builder.nodes))
    _close_arcs_by_ancestry(model, infers=False)
    families, *_ = _link(model, Reductions())
    facts = _with_family_limits(builder.facts(), families)
    _implied_constraints(builder, encoding, facts, families, without)
    builder.paths.write_what_was_read()
    if encoding == "powers":
        builder.paths.write_acyclicity()
    for name, constraints in builder.paths.take_constraints().items():
        if name == ACYCLIC:
            write_constraints(builder, _new_block(builder, ACYCLIC), "rows", constraints)
        else:
            write_constraints(builder, builder.pyomo.paths, name, constraints)
    _settle_variables(builder)
    builder.pyomo.legend = dict(enumerate(builder.nodes.names))
    return builder.pyomo


def _settle_variables(builder: Builder) -> None:
    """Normalise integer bounds and inactive blocks, which solvers and writers read differently."""
    lower, upper, integer = builder.register.domains()
    for column, variable in builder.register.variables.items():
        if integer[column] and variable.bounds != (0, 1):
            variable.bounds = float(lower[column]), float(upper[column])
    # The MPS writer omits the variables of a deactivated block. So activate the block, and
    # deactivate its constraints and objectives instead.
    for block in list(builder.pyomo.block_data_objects(active=None)):
        if not block.active:
            for part in block.component_data_objects((pyo.Constraint, pyo.Objective), active=None):
                part.deactivate()
            block.activate()


def _add_caveats(model: Model, wants_several: bool) -> None:
    builder = model.builder
    if builder.families.screened:
        builder.caveats.append("candidate parents were screened, so the proof covers only those")
    if builder.families.pruned_lists and (wants_several or not _has_scores_alone(model)):
        is_list = model.specification.margin not in (None, np.inf)  # that of `near_optimal`
        subject = "the list of networks, and not only the optimum," if is_list else "the optimum"
        builder.caveats.append(
            f"{subject} is over the listed parent sets only, which may have been pruned"
        )


def _has_scores_alone(model: Model) -> bool:
    """Say whether the model only maximises one list of scores for each child."""
    builder, specification, first = model.builder, model.specification, model.objectives[0]
    children = [terms.child for terms in first.family_sums]
    one_list_each = len(set(children)) == len(children) == len(builder.families.restricted)
    maximised = all(terms.factor > 0 for terms in first.family_sums)
    other_terms = first.columns or first.sums or specification.objectives[1:]
    other_rows = builder.parts or builder.rules or builder.families.restrictions > len(children)
    narrowed = (
        other_rows or builder.narrowed or builder.depth_limits or specification.within is not None
    )
    return one_list_each and maximised and not other_terms and not narrowed


def _link(
    model: Model, reductions: Reductions
) -> tuple[FamilyColumns, slice, Reserve | None, Facts]:
    """Add the constraints that link the products, the used attributes and the families to the arcs.

    Return the family columns, the rows of `Program.links`, any reserve, and the facts from before
    the families were linked.
    """
    builder = model.builder
    if (constraints := builder.products.take_constraints()) is not None:
        _add(builder, "products", constraints)
    if builder.droppable:
        _add(builder, "used_links", _used_links(builder))
    facts = builder.facts()
    families, partial, listed, reserve = presolve.settle_families(
        builder, model.objectives, reductions
    )
    if partial.height or listed.height:
        _add(builder, "family_links", Constraints.stack([partial, listed]))
    end = sum(part.constraints.height for part in builder.parts)
    return families, slice(end - listed.height, end), reserve, facts


def _used_links(builder: Builder) -> Constraints:
    """used[v] ≥ A[u, v] + A[v, u] for every u, and used[v] is at most the sum of them all."""
    n, arc = builder.attributes, builder.arc
    used = np.array([builder.used.column(v) for v in range(n)])
    is_open = arc != ZERO
    v, u = np.nonzero((is_open | is_open.T)[:n])
    each = Constraints.alike(
        np.column_stack([arc[u, v], arc[v, u], used[v]]), [1, 1, -1], -np.inf, 0
    )
    around = np.column_stack([used, arc[:n], arc.T[:n]])
    return Constraints.stack(
        [each, Constraints.alike(around, [1] + [-1] * 2 * len(arc), -np.inf, 0)]
    )


def _with_family_limits(facts: Facts, families: FamilyColumns) -> Facts:
    """Lower each listed child's limit on parents to the largest of its sets."""
    most = np.zeros(len(facts.allowed), dtype=int)
    np.maximum.at(most, families.children, facts.attributes_in(families.sets))
    limit = np.where(families.is_listed, np.minimum(facts.max_parents, most), facts.max_parents)
    return facts._replace(max_parents=limit)


def _implied_constraints(
    builder: Builder, encoding: Any, facts: Facts, families: FamilyColumns, without: Collection[str]
) -> list[Constraints]:
    """Return the subset inequalities, the layers and any order encoding, for `Program.implied`."""
    blocks = []

    def add(name: str, write: Any, *arguments: Any) -> None:
        block = _new_block(builder, name)
        constraints = write(builder, block, *arguments)
        blocks.append(constraints)
        builder.charge(block.local_name, constraints)
        if builder.complete:
            write_constraints(builder, block, "rows", constraints)

    # With more than one parent, the cluster inequalities are stronger than the subset inequalities.
    single_parents = facts.attributes_in(families.sets).max(initial=0) <= 1
    single_parents &= not families.is_listed.all() or facts.max_parents.max() <= 1
    if "subset" not in without and single_parents and not graphs.is_acyclic(facts.allowed):
        add("subsets", acyclicity.subsets, facts)
    for limit in builder.depth_limits:
        add("layers", depth.layers, facts, limit)
    if encoding == "order":
        add(ACYCLIC, acyclicity.order)
    return blocks


def _add(builder: Builder, name: str, constraints: Constraints) -> None:
    block = _new_block(builder, name)
    builder.record(block.local_name, f"the constraints {name}", constraints)
    if builder.complete:
        write_constraints(builder, block, "rows", constraints)


def _new_block(builder: Builder, stem: str) -> Any:
    block = pyo.Block(concrete=True)
    builder.pyomo.add_component(free_name(builder.pyomo, stem), block)
    return block
