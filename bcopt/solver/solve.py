"""Solving a stated model for its objectives in turn."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyomo.core as pyo

from bcopt.aliases import Array
from bcopt.milp.finish import finish
from bcopt.milp.model import Model, describe
from bcopt.milp.program import Objective, Program
from bcopt.solver.backend import Backend
from bcopt.solver.conditioning import conditioned
from bcopt.solver.generation import RowGenerator
from bcopt.solver.journal import Journal
from bcopt.solver.objective import ScaledObjective
from bcopt.solver.proof import Proof, Tools
from bcopt.solver.rounds import prove
from bcopt.solver.solution import InfeasibleError, Solution, SolveRecord

_ZOOM = 100  # a second proof pays if it sees this many times finer
_NOISE = 1e-13  # of the objective's value: a smaller cost is rounding, and no preference
_TRUSTED = 1e-6  # of the objective's value: a coarser proof gets a caveat if it hides a cost


def solve_model(
    model: Model, backend: Backend, journal: Journal, label: str, unlike: Sequence[Array] = ()
) -> Solution:
    """Return the best structure that the time allows, rechecked."""
    with journal.stopwatch.phase("stating"):
        program, objectives = conditioned(*finish(model, backend.tighten, unlike))
    tools = Tools(backend, journal, RowGenerator(model, program, journal))
    acyclicity = model.specification.acyclicity
    encoding = describe(acyclicity) if callable(acyclicity) else acyclicity.replace("auto", "cuts")
    journal.note(f"{label}: acyclicity by {encoding}, {backend.version}")

    first = Proof(program, objectives[0], tools)
    # Without tightening, only the start that the solve was given counts. It is the first.
    given = (
        len(model.builder.suggestions) if backend.tighten else model.specification.start is not None
    )
    status, proofs = _maximise(first, objectives[0], model.builder.suggestions[:given])
    stages = [proofs]
    if status == "optimal" and len(objectives) > 1:
        journal.note("the second objective, among the optima of the first")
        second = _continuing(proofs[-1], proofs[-1].optima(), objectives[1])
        status, proofs = _maximise(second, objectives[1], [])
        stages.append(proofs)
    model.refuse_late_changes()
    if callable(acyclicity) and any(proof.saw_cycle for stage in stages for proof in stage):
        warnings.warn(f"The encoding {encoding} admits a cycle; bcopt cut it off.", stacklevel=2)

    x, settled = stages[-1][-1].x, stages[0][-1]
    assert x is not None
    values = [float(each.cost @ x + each.constant) for each in objectives]
    caveats = _caveats(status, [stage[-1] for stage in stages], objectives)
    journal.note(f"{status}, objective {values[0]:.10g}")
    return Solution(
        label,
        status,
        tuple(dict.fromkeys([*model.builder.caveats, *caveats])),
        values[0],
        values[0] + max(settled.bound - settled.value, 0) / settled.objective.scale,
        values[1] if len(values) > 1 else None,
        list(model.builder.nodes.names),
        model.builder.nodes.arcs(x[program.arc] > 0),
        encoding,
        backend.version,
        journal.seconds,
        journal.log,
        _record(model, journal, stages, x * program.units),
    )


def _maximise(
    proof: Proof, objective: Objective, suggestions: list[Array]
) -> tuple[str, list[Proof]]:
    """Prove an objective, and again on a finer scale once its largest costs are settled."""
    proofs, status = [proof], _checked(prove(proof, suggestions), proof, objective)
    while status == "optimal" and _faintest_cost(proof) < 1:
        finer = _continuing(proof, proof.rivals(), objective)
        largest = np.abs(finer.objective.cost).max() / finer.objective.scale
        matters = largest > _NOISE * abs(proof.objective.in_user_units(proof.value))
        if not matters or finer.objective.scale < _ZOOM * proof.objective.scale:
            break
        proof.journal.note("the largest coefficients are settled, so solving for the others")
        proofs.append(proof := finer)
        status = _checked(prove(proof, []), proof, objective)
    return status, proofs


def _continuing(earlier: Proof, program: Program, objective: Objective) -> Proof:
    """Return a new proof that starts with an earlier one's incumbent."""
    proof, x = Proof(program, objective, earlier.tools), earlier.x
    assert x is not None
    proof.x, proof.value = x, float(proof.objective.cost @ x)
    return proof


def _faintest_cost(proof: Proof) -> float:
    cost = proof.objective.cost
    return float(np.abs(cost[cost != 0]).min(initial=np.inf))


def _checked(status: str, proof: Proof, objective: Objective) -> str:
    if status == "unbounded" and proof.x is None:
        # A solver often cannot tell an unbounded model from an infeasible one.
        nothing = objective._replace(cost=np.zeros(proof.program.width))
        feasibility = prove(Proof(proof.program, nothing, proof.tools), [])
        status = {"optimal": "unbounded", "unbounded": "infeasible"}.get(feasibility, feasibility)
    if status == "infeasible":
        raise InfeasibleError("No acyclic structure satisfies the constraints.")
    if status == "unbounded":
        raise ValueError(f"In {objective.owner}: it is unbounded. Give bounds to its variables.")
    if proof.x is None:
        if status == "interrupted":
            raise KeyboardInterrupt
        raise TimeoutError("The time ran out before any structure was found. Raise time_limit.")
    return status


def _caveats(status: str, proofs: list[Proof], objectives: list[Objective]) -> list[str]:
    if status != "optimal":
        return ["the first objective is proved, and the second is not"] if len(proofs) > 1 else []
    caveats = []
    for proof, objective in zip(proofs, objectives, strict=True):
        if proof.bound > proof.value:
            caveats.append("the gap was loosened, so a better structure may lie within the bound")
        if _hides_a_cost(proof, objective):
            finest = _ZOOM * proof.tolerance / proof.objective.scale
            caveats.append(
                f"the coefficients of {objective.owner} span so wide a range that differences "
                f"under {finest:.0e} may go unseen"
            )
    return caveats


def _hides_a_cost(proof: Proof, objective: Objective) -> bool:
    """Say whether an unsettled cost is too faint for the solver, yet matters to the value."""
    finest = _ZOOM * proof.tolerance / proof.objective.scale
    if _faintest_cost(proof) / proof.objective.scale >= finest:
        return False
    unsettled = ScaledObjective.of(objective, proof.rivals())
    costs = np.abs(unsettled.cost) / unsettled.scale
    value = abs(proof.objective.in_user_units(proof.value))
    least = max(_TRUSTED * value, np.finfo(float).eps * costs.max())
    return bool(((least < costs) & (costs < finest)).any())


def _record(model: Model, journal: Journal, stages: list[list[Proof]], x: Array) -> SolveRecord:
    builder, first = model.builder, stages[0][0]
    bounds = [first.objective.in_user_units(bound) for bound in first.relaxation_bounds] or [np.nan]
    places = np.flatnonzero(builder.gains)
    return SolveRecord(
        progress=[state for proof in stages[0] for state in proof.progress],
        rounds=[
            (number, *row)
            for number, stage in enumerate(stages, 1)
            for proof in stage
            for row in proof.rounds
        ],
        components=builder.sizes,
        gains=(places, builder.gains.flat[places]),
        target=builder.nodes.target,
        statistics={
            "root_bound": bounds[0],
            "cut_bound": bounds[-1],
            "search_nodes": journal.nodes,
            "lp_iterations": journal.iterations,
            "cuts": float(journal.cuts.total()),
        },
        cuts=dict(journal.cuts),
        timings=dict(journal.stopwatch.timings),
        values=_values(model, x),
    )


def _values(model: Model, x: Array) -> dict[str, dict[str, Any]]:
    """Return the value of each variable on a component's block; a dict for an indexed one."""
    found: dict[str, dict[str, Any]] = {}
    column = model.builder.register.column
    for component, block in model.blocks.items():
        for variable in block.component_objects(pyo.Var):
            name = variable.getname(fully_qualified=True, relative_to=block)
            values = {index: float(x[column(each)]) for index, each in variable.items()}
            found.setdefault(component, {})[name] = (
                values if variable.is_indexed() else values[None]
            )
    return found
