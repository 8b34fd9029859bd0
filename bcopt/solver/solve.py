"""Solving a stated model for its objectives in turn."""

import warnings

import numpy as np

from bcopt.milp.finish import finish
from bcopt.milp.model import Model, describe
from bcopt.solver.backend import Solver
from bcopt.solver.journal import Journal
from bcopt.solver.proof import Proof
from bcopt.solver.solution import InfeasibleError, Solution


def solve(model: Model, solver: Solver, journal: Journal, label: str) -> Solution:
    """Return the best structure that the time allows, rechecked."""
    m, program = model.view, finish(model, complete=False, tighten=solver.tighten)
    encoding = model.acyclicity if isinstance(model.acyclicity, str) else describe(model.acyclicity)
    journal.note(f"{label}: acyclicity by {encoding}, {solver._version()}")
    proofs = [first := Proof(program, model.objectives[0], solver, journal)]
    status = _checked(first.run(m._suggestions), first)
    if status == "optimal" and len(model.objectives) > 1:
        journal.note("the second objective, among the optima of the first")
        proofs.append(second := Proof(first.optima(), model.objectives[1], solver, journal))
        if not second.offer(first.x):
            raise RuntimeError("The first objective's optimum failed its recheck.")
        status = _checked(second.run([]), second)
    if callable(model.acyclicity) and any(proof.saw_cycle for proof in proofs):
        warnings.warn(f"The encoding {encoding} admits a cycle; bcopt cut it off.", stacklevel=2)

    x = proofs[-1].x
    assert x is not None
    values = [float(f.dense(len(x)) @ x + f.constant) for f in model.objectives]
    caveats = list(dict.fromkeys(m._caveats))
    if status == "optimal" and any(proof.bound > proof.value for proof in proofs):
        caveats.append("the gap was loosened, so a better structure may lie within the bound")
    if status != "optimal" and len(proofs) > 1:
        caveats.append("the first objective is proved, and the second is not")
    journal.note(f"{status}, objective {values[0]:.10g}")
    gains = np.flatnonzero(m._gains)
    return Solution(
        label=label,
        status=status,
        caveats=tuple(caveats),
        objective=values[0],
        bound=values[0] + max(first.bound - first.value, 0) / first.objective.scale,
        then=values[1] if len(values) > 1 else None,
        nodes=list(m.nodes),
        arcs=[(m.nodes[u], m.nodes[v]) for u, v in np.argwhere(x[program.arc] > 0).tolist()],
        acyclicity=encoding,
        solver=solver._version(),
        seconds=journal.seconds,
        log=journal.log,
        _progress=first.progress,
        _rounds=[(i, *row) for i, proof in enumerate(proofs, 1) for row in proof.rounds],
        _components=model.sizes,
        _gains=(gains, m._gains.flat[gains]),
    )


def _checked(status: str, proof: Proof) -> str:
    if status == "infeasible":
        raise InfeasibleError("No acyclic structure satisfies the constraints.")
    if status == "unbounded":
        raise ValueError("The objective is unbounded. Give bounds to the variables on m.block.")
    if proof.x is None:
        if status == "interrupted":
            raise KeyboardInterrupt
        raise TimeoutError("The time ran out before any structure was found. Raise time_limit.")
    return status
