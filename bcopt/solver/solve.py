"""Solving a built model: scoring its parent sets, and maximising its objectives in turn.

If the sets are too many to score at once, the insertion search comes first. The model is then
solved in full, from the search's network, only if its sets can be scored in the time that is left.
"""

import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np
import pyomo.core as pyo

from bcopt import limits
from bcopt.aliases import Array
from bcopt.limits import LimitError, Stopwatch, clock
from bcopt.milp import ancestry
from bcopt.milp.families import count_all
from bcopt.milp.finish import Finished, finish
from bcopt.milp.formulation import no_objective
from bcopt.milp.model import Model, Specification, describe
from bcopt.milp.program import Objective, Program
from bcopt.milp.view import View
from bcopt.solver.backends import Backend
from bcopt.solver.engine import Engine, Proposal
from bcopt.solver.log import Log
from bcopt.solver.maximise import LAST_RESORT, maximise, reason_for, require_a_structure
from bcopt.solver.numerics import (
    accurate_dot,
    conditioned,
    rounding_in,
)
from bcopt.solver.pool import Pool
from bcopt.solver.second_objective import among_optima
from bcopt.solver.solution import (
    InfeasibleError,
    Solution,
    Status,
    Stop,
)
from bcopt.solver.state import Context, Goal

_SCORED_AT_ONCE = 5_000_000  # parent sets; with more, the insertion search comes first
_SCORING_SHARE = 0.5  # the share of the remaining time that scoring may take
_SETS_A_SECOND = 20_000_000  # an optimistic scoring rate, to rule out hopeless proofs early
# The default method tries for a proof that the user has not asked for. It gives up if there are
# more sets to score than the first number, or to keep than the second, or after this share of the
# time.
_OPTIONAL_SETS, _OPTIONAL_KEPT, _OPTIONAL_SHARE = 40_000_000, 100_000, 1 / 3
_SEEN = 100  # a cost below this multiple of the objective's rounding error may be lost
_SHOWN = 1e-13  # a rounding error below this share of the objective's value needs no caveat
_PROOFS = {  # by the source of the last bound
    "bounds": "the bounds of the variables",
    "insertion": "the bounds of the variables",
    "relaxation": "the linear relaxation",
    "pricing": "the duals of the linear relaxation",
    "without_paths": "the optimum of the model without its required paths",
    "orders": "the search over orders",
    "branching": "branching on the relaxation",
    "integer": "the solver's branch and bound",
}


class Solve:
    """One solve of one model. `engines` holds the last engine of each objective."""

    def __init__(
        self,
        model: Model,
        backend: Backend,
        log: Log,
        label: str,
        unlike: Sequence[Array] = (),
        search_share: float = 1.0,
    ) -> None:
        """The insertion search takes at most `search_share` of the time that is left."""
        self.log, self.label, self._search_share = log, label, search_share
        self._lists = model.specification.margin is not None  # a listing needs a gap of 0
        if self._lists:
            backend = copy(backend)
            backend.settings = backend.settings._replace(gap=0.0)
        self._backend, self.engines, self.caveats = backend, list[Engine](), list[str]()
        chosen = model.specification.acyclicity
        self._encoding = describe(chosen) if callable(chosen) else chosen.replace("auto", "cuts")
        for note in (
            f"{label}: acyclicity by {self._encoding}, {backend.version}",
            *model.builder.notes,
        ):
            log.note(note)
        if ancestry.contradiction(model.builder):
            raise InfeasibleError("The required and forbidden paths contradict each other.")

        self._take_up(model, unlike)
        log.stopwatch.grace = 0  # from here on, the best structure so far can be kept

    def _take_up(self, model: Model, unlike: Sequence[Array]) -> None:
        """Finish the model with all its parent sets if they are few, and otherwise with a pool."""
        book, self._has_scored_in_vain = model.builder.families, False
        can_search = book.sums_over_all(len(model.builder.nodes)) and not (self._lists or unlike)
        if not (can_search and self._backend.settings.uses("insertion")):
            self._finish(model, unlike=unlike)
        elif book.proved_parents is not None or count_all(model.builder.facts()) > _SCORED_AT_ONCE:
            self._finish(model, pools=True)
        elif not self._finishes_in_time(model):
            self._has_scored_in_vain = True
            self._finish(self._built(model.specification), pools=True)

    def _built(self, specification: Specification) -> Model:
        with self.log.stopwatch.phase_without_deadline("stating"):
            return Model(specification).add_objectives()

    def _finish(self, model: Model, pools: bool = False, **others: Any) -> None:
        """Score and prune the parent sets, and make the model the one that is solved."""
        backend, stopwatch = self._backend, self.log.stopwatch
        without = backend.settings.without | (set() if backend.warm else {"pricing"})
        # A pool's few sets are scored even if the time is up, so that there is a network.
        with (stopwatch.phase_without_deadline if pools else stopwatch.phase)("stating"):
            program, objectives, reserve = finish(model, without, pools=pools, **others)
            finished = Finished(*conditioned(program, objectives), reserve)
        self.model, self._is_pooled = model, pools
        self.context = Context(model, finished, backend, self.log)

    def _finishes_in_time(self, model: Model, **others: Any) -> bool:
        """Finish a model, unless scoring its sets would leave too little time for a proof."""
        try:
            self._finish(model, seconds=_SCORING_SHARE * self.log.stopwatch.remaining, **others)
        except (TimeoutError, LimitError):
            return False
        return True

    @property
    def program(self) -> Program:
        return self.context.program

    @property
    def objectives(self) -> list[Objective]:
        return self.context.objectives

    def prove(self) -> str:
        """Maximise each objective in turn, as far as the time allows, and return the status."""
        builder, start = self.model.builder, self.model.specification.start
        suggestions = (
            [] if start is None else [Proposal("start", builder.nodes.adjacency(start), True)]
        )
        if self.context.backend.settings.uses("suggestions"):
            suggestions += [Proposal("suggestions", arcs, True) for arcs in builder.suggestions]
        if self._is_pooled:
            status, first = self._search_and_prove(suggestions)
        else:
            status, first = maximise(
                self.context, Goal(self.program, self.objectives[0]), suggestions
            )
        if self._lists and status == "optimal" and first.state.bound > first.state.value:
            self.log.note("an option has loosened the gap, so HiGHS goes on without it")
            self.context.backend = self.context.plain_highs
            status, first = maximise(
                self.context, Goal(self.program, self.objectives[0]), start=first.state.x
            )
        self.engines = [first]
        if status == "optimal" and len(self.objectives) > 1:
            self.log.note("the second objective follows, among the optima of the first")
            status, second = self.prove_second(first)
            self.engines.append(second)
        x = self.engines[-1].state.x
        assert x is not None
        self.x: Array = x  # a listing may later offer the state a structure that ties with it
        return status

    def prove_second(self, first: Engine) -> tuple[str, Engine]:
        return maximise(self.context, among_optima(first, self.objectives[1]), start=first.state.x)

    def _search_and_prove(self, suggestions: Sequence[Proposal]) -> tuple[str, Engine]:
        """Run the insertion search, and then prove what can be proved."""
        pool, patience = Pool(self.context, self._any_structure), self._backend.settings.patience
        pooled = self.model, self.context
        self.log.note("the insertion search comes first, and supplies the parent sets")
        try:
            if not self._has_scored_in_vain and self._can_score(self._parents_of_the_proof(0)):
                pool.search(suggestions, min(patience or 1, 1), self._search_share / 2)
                if (proof := self._prove_after(pool)) is not None:
                    return proof
            self.log.note("a proof is out of reach, since there are too many parent sets to score")
            pool.search(suggestions, patience, self._search_share)
            pool.anneal()
            status = "unproved"
        except (Stop, KeyboardInterrupt, TimeoutError) as error:
            status = reason_for(error, self.log).replace("time_limit", "unproved")
        self.model, self.context = pooled  # in case a proof was stopped before it had a structure
        if pool.engine.state.x is None and status != "interrupted":
            pool.offer(Proposal("last_resort", self._any_structure(), fixes_arcs=True))
        require_a_structure(status, pool.engine)
        return status, pool.engine

    @property
    def _is_proof_optional(self) -> bool:
        return self.model.builder.families.proved_parents is not None

    def _parents_of_the_proof(self, most_found: int) -> int | None:
        """Return the most parents that the proof covers, or None if it covers all networks."""
        if (least := self.model.builder.families.proved_parents) is None:
            return None
        most = max(least, most_found)
        return most if most < self.model.builder.stated.max_family.max() else None

    def _can_score(self, most_parents: int | None) -> bool:
        in_time = _SETS_A_SECOND * _SCORING_SHARE * self.log.stopwatch.remaining
        limit = _OPTIONAL_SETS if self._is_proof_optional else limits.ALL_SCORED_SETS
        return count_all(self.model.builder.stated, most_parents) <= min(in_time, limit)

    def _prove_after(self, pool: Pool) -> tuple[str, Engine] | None:
        """Solve the model with all its sets, from the search's network, if they are few enough."""
        specification, stopwatch = self.model.specification, self.log.stopwatch
        is_optional, refused_start = self._is_proof_optional, self.context.refused_start
        x = pool.engine.state.x
        arcs = pool.best if x is None else x[self.program.arc] > 0
        most = self._parents_of_the_proof(int(arcs.sum(axis=0).max()))
        if not self._can_score(most):
            return None

        def parents_of_the_proof(m: View) -> Iterator[Any]:
            yield from (m.arc_count(m.nodes, [v]) <= most for v in m.nodes)

        if most is not None:
            constraints = [parents_of_the_proof, *specification.constraints]
            specification = specification._replace(constraints=constraints)
        most_kept = _OPTIONAL_KEPT if is_optional else None
        if not self._finishes_in_time(self._built(specification), most_kept=most_kept):
            return None
        self.context.refused_start, deadline = refused_start, stopwatch.deadline
        if most is not None:
            self.context.beyond = pool.bound
            self.log.note(f"the proof is for networks in which no node has over {most} parents")
        if is_optional:
            stopwatch.deadline = clock() + _OPTIONAL_SHARE * stopwatch.remaining
        goal = Goal(self.program, self.objectives[0])
        try:
            status, engine = maximise(self.context, goal, [Proposal("insertion", arcs, True)])
        finally:
            stopwatch.deadline = deadline
        if most is not None and status == "optimal":
            self.context.beyond = -np.inf
            self.caveats.append(f"the proof covers the networks with at most {most} parents a node")
        return status.replace("time_limit", "unproved") if is_optional else status, engine

    def _any_structure(self) -> Array:
        """Find any feasible structure, taking a few seconds even if the time is up."""
        specification = self.model.specification._replace(objectives=[no_objective], start=None)
        backend = copy(self._backend)
        backend.settings = backend.settings._replace(callback=None, target=None)
        stopwatch = Stopwatch(max(self.log.stopwatch.deadline, clock() + LAST_RESORT))
        plain = Solve(self._built(specification), backend, Log(stopwatch, 0), self.label)
        plain.prove()
        return plain.x[plain.program.arc] > 0

    def solution(self, status: str) -> Solution:
        """Return the record of the solve, with the structure that `prove` has left."""
        self.model.refuse_late_changes()
        if callable(self.model.specification.acyclicity) and self.context.saw_cycle:
            message = f"The encoding {self._encoding} admits a cycle; bcopt cut it off."
            warnings.warn(message, stacklevel=2)
        x, first, builder = self.x, self.engines[0].state, self.model.builder
        values, log = self.values_at(x), self.log
        self._write_last_lines(status, values)
        return Solution(
            self.label,
            Status(status),
            tuple(
                dict.fromkeys(
                    [*self.caveats, *builder.caveats, *_caveats(status, self.engines, values)]
                )
            ),
            values[0],
            max(
                values[0] + (first.overall_bound - first.value) / first.objective.scale,
                self.context.beyond,
            ),
            values[1] if len(values) > 1 else None,
            list(builder.nodes.names),
            builder.nodes.arcs(x[self.program.arc] > 0),
            self._encoding,
            self.context.backend.version,
            log.seconds,
            log.text,
            _progress=log.progress,
            _rounds=list(log.rounds),
            _components=builder.sizes,
            _gains=(places := np.flatnonzero(builder.gains), builder.gains.flat[places]),
            _target=builder.nodes.target,
            _statistics=log.statistics(),
            _cuts=dict(log.cuts),
            _timings=dict(log.stopwatch.timings),
            _values=self.variables_at(x),
        )

    def _write_last_lines(self, status: str, values: list[float]) -> None:
        self.log.end_table()
        generated = self.log.cuts["powers"] + self.log.cuts["paths"]
        self.log.note(f"{generated:,} constraints of the powers and of reachability were generated")
        for name, engine, value in zip(("objective", "then"), self.engines, values, strict=False):
            if status == "optimal" or engine is not self.engines[-1]:
                proof = _PROOFS[engine.state.bound_source]
                self.log.note(f"optimal, {name} {value:.10g}, proved by {proof}")
            else:
                self.log.note(f"{status}, {name} {value:.10g}, not proved")

    def values_at(self, x: Array) -> list[float]:
        """Return each objective's value, in the user's units."""
        return [
            accurate_dot(np.append(o.cost, o.constant), np.append(x, 1)) for o in self.objectives
        ]

    def variables_at(self, x: Array) -> dict[str, dict[str, Any]]:
        """Return the value of each variable on a component's block; a dict for an indexed one."""
        found: dict[str, dict[str, Any]] = {}
        x, column = x * self.program.units, self.model.builder.register.column
        for component, block in self.model.blocks.items():
            for variable in block.component_objects(pyo.Var):
                name = variable.getname(fully_qualified=True, relative_to=block)
                values = {index: float(x[column(each)]) for index, each in variable.items()}
                found.setdefault(component, {})[name] = (
                    values if variable.is_indexed() else values[None]
                )
        return found


def _caveats(status: str, engines: list[Engine], values: list[float]) -> list[str]:
    if status != "optimal":
        return ["the first objective is proved, and the second is not"] if len(engines) > 1 else []
    caveats = []
    for engine, value in zip(engines, values, strict=True):
        state = engine.state
        if state.overall_bound > state.value:
            caveats.append("the gap was loosened, so a better structure may lie within the bound")
        # If large terms cancel, their rounding error may be large beside the objective's value.
        assert state.x is not None
        cost = state.objective.cost / state.objective.scale
        unseen = _SEEN * rounding_in(cost, state.x)
        if unseen > _SEEN * _SHOWN * abs(value) and (np.abs(cost[cost != 0]) < unseen).any():
            caveats.append(
                f"the terms of {state.goal.objective.owner} are so large that doubles cannot hold "
                f"differences under {unseen / _SEEN:.0e}"
            )
    return caveats
