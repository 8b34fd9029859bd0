"""Maximising one objective over the acyclic solutions of a program.

HiGHS has no lazy rows, and it re-solves only a linear programme warmly. So rows are first found
on the relaxation, which is often enough. Integer rounds follow while their answers break a row.
"""

import numpy as np

from bcopt.aliases import Array
from bcopt.milp.program import Constraints, Program
from bcopt.solver import cuts, recheck
from bcopt.solver.backend import Outcome, Request
from bcopt.solver.branching import Branching, suits_branching
from bcopt.solver.conditioning import badly_scaled
from bcopt.solver.proof import Proof, Stop
from bcopt.solver.relaxation import Relaxation
from bcopt.solver.starts import Starts

_PATIENCE = 12  # rounds of cuts
_PROGRESS = 0.01  # of the gap, which so many rounds must close for another to follow
_KICKS = 20  # of the order search, once the relaxations have left a gap
_ROOM = 0.3  # a cut with more slack than this only slows the integer rounds
_EARLIER_ANSWERS = 5  # that an integer run passed on its way, and that are also cut off
# In the solver's units, where a typical cost is at least 1: what rounding an answer may take off.
_ROUNDING_LOSS = 1e-4
_LOG_END = 600  # characters, which hold the solver's closing report


def prove(proof: Proof, suggestions: list[Array]) -> str:
    """Return "optimal", "infeasible", "unbounded", "time_limit" or "interrupted"."""
    _, scale, shift, _ = proof.objective
    proof.journal.note(f"the solver maximises (objective {0 - shift:+.12g}) * {scale:g}")
    starts, status = Starts(proof), "optimal"
    try:
        for arcs in suggestions:
            starts.suggested(arcs)
        starts.from_required_paths()
        with proof.journal.stopwatch.phase("relaxation"):
            relaxation = _relaxation_rounds(proof, starts)
        with proof.journal.stopwatch.phase("integer"):
            if not proof.closed and suits_branching(proof):
                Branching(proof, relaxation, starts).run()
            _integer_rounds(proof, starts)
    except Stop as stop:
        status = str(stop)
    except KeyboardInterrupt:
        status = "interrupted"
    if status == "time_limit" and proof.x is None:
        try:
            starts.last_resort(suggestions)
        except Stop as stop:
            status = str(stop)
    if status == "optimal" and proof.bound <= proof.value + 2 * proof.tolerance:
        proof.bound = proof.value
    proof.end_last_round()
    proof.record()
    return status


def _relaxation_rounds(proof: Proof, starts: Starts) -> Relaxation:
    program, generated, bounds = proof.program, proof.generator.blocks, proof.relaxation_bounds
    relaxation = proof.relaxation((program.lower, program.upper), proof.model_rows())
    next_start = 1  # starts follow rounds 1, 2, 4, 8 and so on
    while True:
        proof.begin_round("linear relaxation")
        known, outcome = len(generated), relaxation.solve(proof.seconds())
        if outcome.status == "infeasible" and proof.x is not None:
            return relaxation  # rounding has misled the solver, so the integer rounds decide
        proof.settle(outcome)
        if (x := outcome.x) is None:
            return relaxation
        proof.root = relaxation.duals
        bounds.append(outcome.bound)
        if not proof.offer(x) and len(bounds) >= next_start:
            starts.near(x)
            next_start *= 2
        found = [] if proof.closed else proof.separate(x)
        proof.end_round("relaxation")
        if proof.closed:
            break
        relaxation.add(generated[known:])
        relaxation.add(found, droppable=True)
        if not (found or generated[known:]) or _has_stalled(proof):
            break
    starts.near(x, _KICKS)
    if (kept := relaxation.cuts()).height:
        proof.cuts.append(kept.take(kept.upper - kept.activity(x) < _ROOM))
    return relaxation


def _has_stalled(proof: Proof) -> bool:
    bounds = proof.relaxation_bounds
    gap = bounds[0] - bounds[-1] if proof.x is None else bounds[-1] - proof.value
    return len(bounds) > _PATIENCE and bounds[-_PATIENCE] - bounds[-1] <= _PROGRESS * gap


def _integer_rounds(proof: Proof, starts: Starts) -> None:
    excluded: list[
        Constraints
    ] = []  # they may remove optima, so a second objective never sees them
    while not proof.closed:
        proof.begin_round("integer programme")
        known = len(proof.generator.blocks)
        rivals = proof.rivals() if proof.backend.tighten else proof.program
        outcome, refused = _integer_run(proof, rivals, excluded)
        earlier = refused[-_EARLIER_ANSWERS - 1 : -1]
        for x in [*earlier, outcome.x]:
            proof.offer(x)
        proof.settle(outcome)
        if outcome.status == "unbounded":
            raise Stop("unbounded")
        assert outcome.x is not None
        claimed = proof.objective.cost @ outcome.x
        if claimed > proof.value + _ROUNDING_LOSS:
            proof.offer(outcome.x, polish=True)
        if claimed <= proof.value + _ROUNDING_LOSS:
            if outcome.bound <= claimed + proof.tolerance:
                proof.bound = proof.value
            proof.end_round("integer")
            return
        answer = np.where(rivals.integer, np.rint(outcome.x), outcome.x)
        found = [rows for x in [answer, *earlier] for rows in proof.separate(x)]
        proof.cuts += found
        if not found and len(proof.generator.blocks) == known:
            excluded.append(recheck.exclusion(rivals, answer))
            proof.journal.cuts["recheck"] += 1
        starts.near(answer)
        proof.end_round("integer")


def _integer_run(
    proof: Proof, rivals: Program, excluded: list[Constraints]
) -> tuple[Outcome, list[Array]]:
    """Run the solver once, keeping the structures that it passes and listing its other answers."""
    blocks, refused = [*proof.model_rows(), *proof.cuts, *excluded], []
    if proof.backend.tighten and len(rivals.families.columns) and not rivals.written_out:
        blocks.append(cuts.level_rows(rivals, first_column=proof.generator.builder.register.count))

    def on_solution(x: Array) -> None:
        if not (proof.checks_at_once and proof.offer(x)):
            refused.append(x)

    request = Request(
        proof.seconds(),
        start=None if proof.x is None else proof.x[: rivals.model_columns],
        gap=proof.allowed_gap,
        on_solution=on_solution,
        on_bound=proof.lower_bound,
    )
    subproblem = proof.subproblem((rivals.lower, rivals.upper), blocks)
    # The incumbent is among the rivals, so unless it was excluded they are feasible.
    failures = ["failed"] if proof.x is None or excluded else ["failed", "infeasible"]
    # Without a start HiGHS presolves, which mends most of what made it fail.
    for attempt in (request, request._replace(start=None)):
        outcome = subproblem.run_once(attempt, rivals.integer)
        if outcome.status not in failures and not (
            outcome.status == "optimal" and outcome.x is None
        ):
            return outcome, refused
    error = badly_scaled(rivals.parts)
    error.add_note(f"The solver failed. Its log ends:\n{proof.journal.log[-_LOG_END:]}")
    raise error
