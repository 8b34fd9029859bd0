"""How far an arc can be trusted: under other samples, and against its best alternative."""

import math
import warnings
from collections import Counter
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from bcopt.aliases import Arc, Name
from bcopt.arguments import whole_number
from bcopt.constraints import Forbid
from bcopt.data.counts import Counts
from bcopt.data.dataset import Dataset, counts_of, settings_of, table_of
from bcopt.formulation import Formulation
from bcopt.predictor import pass_on
from bcopt.solver.solution import InfeasibleError, Solution
from bcopt.solving import solve
from bcopt.study.instances import as_problem, check_instance, formulation_for
from bcopt.study.interrupts import stopping_at_ctrl_c
from bcopt.study.runner import Runner
from bcopt.study.scoring import proof_of
from bcopt.study.trial import Findings, Trial, trial_seed


def arc_frequencies(
    formulation: str | Formulation,
    data: Any,
    samples: int = 100,
    *,
    solver: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Solve on bootstrap samples of the rows, and give the share in which each arc is chosen.

    A sample draws as many rows as the table has, with replacement. It keeps the table's bins.

    Parameters
    ----------
    formulation : str or Formulation
        The method.
    data : Dataset or tuple
        The table, or a pair ``(X, y)``.
    samples : int, default=100
        The number of samples, each of which takes a solve.
    solver : Highs, PyomoSolver or str, optional
        As for `bcopt.solve`. Each solve has the whole time limit.
    random_state : int, default=0
        Seeds the samples.
    n_jobs : int, optional
        The number of joblib processes; -1 uses every core.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then make the solves.
    checkpoint : path, optional
        A file that keeps each finished solve, so that a later call can resume or add samples.
    progress : bool, default=True
        Show a progress bar on standard error.

    Returns
    -------
    DataFrame
        A row for each arc that was ever chosen, indexed by ``parent`` and ``child``, the most
        frequent first. ``frequency`` is its share of the samples, and ``either_way`` the share
        that has it or its reverse.

    Raises
    ------
    ValueError
        If `data` is no table, or no sample could be solved.

    Warns
    -----
    UserWarning
        If some solves failed, which leaves them out of the shares, or warned, or have caveats.

    References
    ----------
    Friedman, Goldszmidt and Wyner (1999), "Data analysis with Bayesian networks: a bootstrap
    approach", Uncertainty in Artificial Intelligence 15.

    Examples
    --------
    >>> from bcopt import load_table
    >>> shares = arc_frequencies("tan", load_table("iris"), samples=5, progress=False)
    >>> shares.loc["class", "petal width (cm)"].to_dict()
    {'frequency': 1.0, 'either_way': 1.0}
    """
    check_instance(data, "data")
    table, _ = as_problem(data, random_state)
    if not isinstance(table, Dataset):
        raise ValueError("A bootstrap needs rows: give a Dataset or a pair (X, y).")
    method = formulation_for(formulation, None), solver
    trials = [
        Trial(_solve_sample, "formulation", method, "data", trial_seed(random_state, number))
        for number in range(whole_number("samples", samples, least=1))
    ]
    runner = Runner(n_jobs, scheduler, checkpoint, progress, unit="solve")
    return runner.run(trials, {"data": table}, partial(_frequencies, table.nodes, samples))


def arc_regrets(
    formulation: str | Formulation, data: Any, *, solver: Any = None, progress: bool = True
) -> pd.DataFrame:
    """Give the objective that is lost when each arc of the optimum is forbidden.

    A regret of 0 means that another structure is as good. Often that one merely reverses the arc,
    so the loss is also given for forbidding both directions.

    Parameters
    ----------
    formulation : str or Formulation
        A method of one solve. On listed scores, one without an objective maximises them.
    data : Dataset, tuple, list or dict
        The table, a pair ``(X, y)``, a list of nodes, or what `bcopt.read_scores` returns.
    solver : Highs, PyomoSolver or str, optional
        As for `bcopt.solve`. Each solve has the whole time limit, and an arc takes one or two.
    progress : bool, default=True
        Show a progress bar on standard error.

    Returns
    -------
    DataFrame
        A row for each arc, indexed by ``parent`` and ``child``, the largest regret first.
        ``regret`` and ``either_way`` are in the objective's units, and are infinite if the
        constraints cannot be met without the arc. They are exact if ``status`` is "optimal",
        within the ``caveats`` of the solves.

    Raises
    ------
    InfeasibleError
        If the formulation has no structure at all.
    ValueError
        If it has a search, whose solves need not share an objective.

    Examples
    --------
    >>> scores = {"a": {(): -5.0, ("b",): -3.5}, "b": {(): -4.0, ("a",): -3.0}}
    >>> regrets = arc_regrets(Formulation(None), scores, progress=False)
    >>> regrets.loc[("b", "a"), ["regret", "either_way"]].tolist()
    [0.5, 1.5]
    """
    check_instance(data, "data")
    problem, scores = as_problem(data, seed=0)
    method = formulation_for(formulation, scores)
    if method.search is not None:
        raise ValueError(
            "Regret compares the optima of one objective, and this formulation has a search. "
            "Use arc_frequencies, or remove the search with set_params(search=None)."
        )
    with stopping_at_ctrl_c():
        best = solve(method, problem, solver=solver)
        pass_on(best.status)
        first_only = method.maximize(method.objective)  # breaking ties would change no value
        rows = [
            _regret(first_only, problem, solver, best, arc)
            for arc in tqdm(best.arcs, unit="arc", disable=not progress)
        ]
    columns = ["regret", "either_way", "status", "caveats"]
    frame = pd.DataFrame(rows, _arc_index(best.arcs), columns)
    return frame.sort_values(["regret", "either_way"], ascending=False)


def _regret(method: Formulation, problem: Any, solver: Any, best: Solution, arc: Arc) -> Findings:
    def best_without(*arcs: Arc) -> Solution | None:
        try:
            other = solve(method.subject_to(*(Forbid(*x) for x in arcs)), problem, solver=solver)
        except InfeasibleError:
            return None
        pass_on(other.status)
        return other

    def loss(other: Solution | None) -> float:
        if other is None:
            return math.inf
        lost = best.objective - other.objective
        if best.status != "optimal":
            return lost  # negative if the other is better after all
        is_tie = lost < 0 or math.isclose(best.objective, other.objective)  # but for rounding
        return 0.0 if is_tie else lost

    reverse = arc[1], arc[0]
    one_way = best_without(arc)
    is_reversed = one_way is not None and reverse in one_way.arcs
    both_ways = best_without(arc, reverse) if is_reversed else one_way
    proof = proof_of(x for x in (best, one_way, both_ways) if x is not None)
    return {"regret": loss(one_way), "either_way": loss(both_ways)} | proof


def _solve_sample(method: tuple[Formulation, Any], data: Dataset, seed: int) -> Findings:
    formulation, solver = method
    solution = solve(formulation, _resampled(data, np.random.default_rng(seed)), solver=solver)
    position = {name: number for number, name in enumerate(data.nodes)}  # JSON alters some names
    return {"arcs": [(position[u], position[v]) for u, v in solution.arcs]} | proof_of([solution])


def _resampled(data: Dataset, rng: np.random.Generator) -> Dataset:
    weights = data.sample_weight
    if (weights == 1).all():
        return data.take(np.sort(rng.integers(len(data), size=len(data))))
    # Weights are counts, so a row is drawn as its copies would be.
    copies = rng.multinomial(max(round(weights.sum()), 1), weights / weights.sum())
    rows = np.flatnonzero(copies)
    table = table_of(data).reweighted(rows, copies[rows].astype(float))
    return Dataset(data.X.iloc[rows], Counts(table, counts_of(data).whole), settings_of(data))


def _frequencies(nodes: tuple[Name, ...], samples: int, done: dict[int, Findings]) -> pd.DataFrame:
    solved = [findings for findings in done.values() if "error" not in findings]
    if len(done) == samples and not solved:  # fewer are done after Ctrl-C
        raise ValueError(f"No sample could be solved. The first: {done[min(done)]['error']}")
    verbs = {"error": "failed", "warning": "warned", "caveats": "have a caveat"}
    for column, verb in verbs.items():
        if said := [findings[column] for findings in done.values() if findings.get(column)]:
            warnings.warn(f"{len(said)} of {len(done)} solves {verb}: {said[0]}", stacklevel=4)

    counts = Counter((u, v) for findings in solved for u, v in findings["arcs"])
    arcs = sorted(counts, key=lambda arc: (-counts[arc], arc))
    columns = {
        "frequency": [counts[u, v] / len(solved) for u, v in arcs],
        "either_way": [(counts[u, v] + counts[v, u]) / len(solved) for u, v in arcs],
    }
    return pd.DataFrame(columns, _arc_index([(nodes[u], nodes[v]) for u, v in arcs]))


def _arc_index(arcs: list[Arc]) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(pd.DataFrame(arcs, columns=["parent", "child"], dtype=object))
