"""The reserve: dominated parent sets that stay outside the model until they are priced in.

A set that a subset outscores can normally be pruned. That is not valid where a constraint may need
an arc, as a required path does. Such a set then gets no variable until
`solver/column_generation.py` finds that an optimum might need it. Its *lead* is the margin by which
its best subset beats it, and sets are scored only up to the lead that is asked for.
"""

from dataclasses import replace

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.milp.families import check_kept, links
from bcopt.milp.program import (
    NO_CONSTRAINTS,
    ZERO,
    Constraints,
    FamilyColumns,
    Objective,
    Program,
    padded,
)
from bcopt.milp.scoring import Scored, Scoring

_AHEAD = 2.0  # score up to this multiple of the lead asked for, so as to rescore seldom


class Reserve:
    def __init__(self, scoring: Scoring, outscored: Array) -> None:
        """`outscored` holds the columns of dominated sets that have a variable anyway."""
        self.scoring, self._builder, self.outscored = scoring, scoring.builder, outscored
        self._scored: dict[int, tuple[float, Scored]] = {}

    def waiting(self, child: int, lead: float) -> tuple[Scored, float]:
        """Return a child's reserve sets up to at least this `lead`, and the lead they cover."""
        if child not in self._scored or self._scored[child][0] < lead:
            scored = self.scoring.up_to(child, _AHEAD * lead)
            is_new = self._builder.families.existing(child, scored.sets) == ZERO
            self._scored[child] = _AHEAD * lead, scored.take(is_new)
        return self._scored[child][::-1]

    def taken(self, child: int, marks: Array) -> Scored:
        """Remove some of a child's `waiting` sets, and return them."""
        lead, scored = self._scored[child]
        self._scored[child] = lead, scored.take(~marks)
        return scored.take(marks)

    def scored_if_new(self, child: int, sets: Array) -> Scored:
        """Score those of some sets that are open to the child, and have no variable."""
        new = sets[self._builder.families.existing(child, sets) == ZERO]
        return self.scoring.scored(child, new) if len(new) else Scored(new, [], np.empty(0))

    def brought_in(
        self, program: Program, objectives: list[Objective], new: dict[int, Scored]
    ) -> tuple[Program, list[Objective]]:
        """Return the model with variables for some more sets of each child."""
        builder, book = self._builder, self._builder.families
        check_kept(len(program.families.columns) + sum(len(own.sets) for own in new.values()))
        added = [(book.extend(v, own.sets), own.values) for v, own in new.items() if len(own.sets)]
        width = builder.register.count
        costs = [padded(objective.cost, width).copy() for objective in objectives]
        is_new = np.zeros(width, dtype=bool)
        for columns, values in added:
            is_new[columns] = True
            for cost, own in zip(costs, values, strict=True):
                cost[columns] = own

        settled = [book.settled[v] for v in range(len(builder.nodes))]
        families = FamilyColumns(
            np.concatenate([columns for _, columns in settled]),
            np.repeat(np.arange(len(settled)), [len(sets) for sets, _ in settled]),
            parent_sets.joined([sets for sets, _ in settled]),
            program.families.is_listed,
        )
        unlinked = program.unlinked
        constraints = Constraints.stack([unlinked, links(families, builder.arc)], width)
        builder.charge("family_links", NO_CONSTRAINTS)
        larger = replace(
            program,
            lower=padded(program.lower, width),
            upper=padded(program.upper, width, 1),
            integer=padded(program.integer, width) | is_new,
            units=padded(program.units, width, 1),
            is_stated=padded(program.is_stated, width) | is_new,
            constraints=constraints,
            links=slice(unlinked.height, constraints.height),
            families=families,
        )
        return larger, [each._replace(cost=x) for each, x in zip(objectives, costs, strict=True)]
