"""The parent sets that a subset outscores, and that wait outside the model.

Where a constraint may need an arc, as a required path does, such a set cannot be pruned. It gets no
variable either, until `solver/column_generation.py` finds that an optimum might need it. Its *lead*
is the margin by which its best subset beats it, and sets are scored only up to the lead asked for.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bcopt import parent_sets
from bcopt.aliases import Array
from bcopt.milp.builder import Builder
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

_AHEAD = 2.0  # times the lead that is asked for are scored, so that a child is seldom scored again


class Scored(NamedTuple):
    """Some of one child's sets, and what each objective's family sums give them."""

    sets: Array
    values: list[Array]
    leads: Array  # 0 where nothing was pruned, and infinity for a set that is kept despite its lead

    def take(self, rows: Array) -> "Scored":
        return Scored(self.sets[rows], [each[rows] for each in self.values], self.leads[rows])


class Reserve:
    def __init__(
        self, builder: Builder, up_to: Callable[[int, float], Scored], outscored: Array
    ) -> None:
        """`up_to(child, lead)` scores a child's sets, and returns those of no greater lead.

        The columns `outscored` are those of the sets that have a variable although a subset wins.
        """
        self._builder, self._up_to, self.outscored = builder, up_to, outscored
        self._scored: dict[int, tuple[float, Scored]] = {}

    def waiting(self, child: int, lead: float) -> tuple[Scored, float]:
        """Return a child's waiting sets, and the lead up to which none is missing."""
        if child not in self._scored or self._scored[child][0] < lead:
            scored = self._up_to(child, _AHEAD * lead)
            is_new = self._builder.families.existing(child, scored.sets) == ZERO
            self._scored[child] = _AHEAD * lead, scored.take(is_new)
        return self._scored[child][::-1]

    def brought_in(
        self, program: Program, objectives: list[Objective], chosen: dict[int, Array]
    ) -> tuple[Program, list[Objective]]:
        """Return the model with variables for the marked ones of each child's `waiting` sets."""
        builder, book = self._builder, self._builder.families
        check_kept(len(program.families.columns) + sum(int(x.sum()) for x in chosen.values()))
        added = []
        for v, marks in chosen.items():
            lead, scored = self._scored[v]
            self._scored[v] = lead, scored.take(~marks)
            added.append((book.extend(v, scored.sets[marks]), scored.take(marks).values))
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
        linked = [
            links(columns, sets, builder.arc[:, v], True)
            for v, (sets, columns) in enumerate(settled)
        ]
        constraints = Constraints.stack([unlinked := program.unlinked, *linked], width)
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
