"""Equivalence classes, the distance between structures, and how far an arc can be trusted."""

import math
import reprlib
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import partial
from os import PathLike
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from tqdm import tqdm

from bcopt.aliases import Arc, Name
from bcopt.arguments import unknown_name, whole_number
from bcopt.constraints import Forbid
from bcopt.data.dataset import Dataset
from bcopt.data.table import Counts
from bcopt.estimators.base import pass_on_interrupt
from bcopt.graphs import graph_of
from bcopt.milp.formulation import Formulation
from bcopt.search.task import Task, run
from bcopt.solver.solution import InfeasibleError, Solution
from bcopt.solving import checked_source, solve
from bcopt.study.comparison import as_problem, check_instance, formulation_for, proof_of
from bcopt.study.runner import REMARKS, Findings, Runner, Trial, stopping_at_ctrl_c, trial_seed


def cpdag(graph: Any, interventions: Iterable[Collection[Name]] | None = None) -> nx.DiGraph:
    """Return the essential graph of a structure: the union of all that are equivalent to it.

    An arc stays directed if every equivalent structure has it. Any other becomes an undirected
    edge, which runs both ways.

    Parameters
    ----------
    graph : structure
        A fitted estimator or network, a Solution, a graph of networkx or pgmpy, a list or frame of
        arcs, or an adjacency frame with the parents down the side.
    interventions : list of lists of nodes, optional
        For each experiment, the nodes that were set in it. Structures are then equivalent only if
        the experiments cannot tell them apart either.

    Returns
    -------
    networkx.DiGraph
        With the same nodes and class. Its arcs have no strengths.

    Raises
    ------
    TypeError
        If `graph` is none of these kinds.
    ValueError
        If it has a cycle, or `interventions` are not lists of its nodes.

    References
    ----------
    Chickering (1995), "A transformational characterization of equivalent Bayesian network
    structures", Uncertainty in Artificial Intelligence 11.

    Hauser and Bühlmann (2012), "Characterization and greedy learning of interventional Markov
    equivalence classes of directed acyclic graphs", JMLR 13.

    Examples
    --------
    >>> chain = [("a", "b"), ("b", "c")]
    >>> sorted(cpdag(chain).edges)
    [('a', 'b'), ('b', 'a'), ('b', 'c'), ('c', 'b')]
    >>> sorted(cpdag(chain, interventions=[["a"]]).edges)
    [('a', 'b'), ('b', 'c')]
    """
    dag = _acyclic(graph)
    compelled = _compelled_parents(dag, _experiments(interventions, dag))
    essential = nx.create_empty_copy(dag)
    essential.add_edges_from(dag.edges)
    essential.add_edges_from((v, u) for u, v in dag.edges if u not in compelled[v])
    return essential


def _experiments(interventions: Any, nodes: Collection[Name]) -> list[set[Name]]:
    """Return the nodes that each experiment sets."""

    def is_list(value: Any) -> bool:
        return isinstance(value, Iterable) and not isinstance(value, str | Mapping | pd.DataFrame)

    if interventions is None:
        return []
    given = list(interventions) if is_list(interventions) else [interventions]
    experiments = [list(targets) for targets in given if is_list(targets)]
    are_names = all(isinstance(v, Hashable) for targets in experiments for v in targets)
    if len(experiments) < len(given) or not are_names:
        raise ValueError(
            "interventions must hold a list of nodes for each experiment, such as "
            f"[['a'], ['b', 'c']], not {reprlib.repr(interventions)}."
        )
    if unknown := [v for targets in experiments for v in targets if v not in nodes]:
        raise unknown_name(unknown[0], nodes, "node in interventions:")
    return [set(targets) for targets in experiments]


def _compelled_parents(dag: nx.DiGraph, experiments: list[set[Name]]) -> dict[Name, set[Name]]:
    """Return the parents that each node has in every equivalent structure, by Chickering's pass.

    A node's latest parent decides for all its arcs. An experiment acts as one more compelled
    parent of each node that it sets.
    """
    place = {v: number for number, v in enumerate(nx.topological_sort(dag))}
    compelled: dict[Name, set[Name]] = {}
    for v in place:
        compelled[v] = parents = set(dag.pred[v])
        if parents:
            latest = max(parents, key=place.__getitem__)
            has_v_structure = not parents <= {latest, *dag.pred[latest]}
            would_make_one = not compelled[latest] <= parents  # if the arc were reversed
            is_told_apart = any((latest in targets) != (v in targets) for targets in experiments)
            if not (has_v_structure or would_make_one or is_told_apart):
                compelled[v] = compelled[latest]
    return compelled


def hamming_distance(
    first: Any,
    second: Any,
    *,
    equivalence: bool = False,
    interventions: Iterable[Collection[Name]] | None = None,
) -> int:
    """Count the pairs of nodes that two structures join differently.

    This is the structural Hamming distance: a missing, an extra and a reversed arc count 1 each.

    Parameters
    ----------
    first, second : structures
        As for `cpdag`, or essential graphs, whose undirected edges run both ways. A node that only
        one of them has is isolated in the other.
    equivalence : bool, default=False
        Compare their essential graphs, from `cpdag`. Two structures that state the same
        independences are then at 0.
    interventions : list of lists of nodes, optional
        As for `cpdag`. It implies `equivalence`.

    Returns
    -------
    int
        The distance.

    Raises
    ------
    TypeError
        If either is none of these kinds.
    ValueError
        If either has a cycle, their nodes cannot be meant as the same, or `interventions` are not
        lists of their nodes.

    References
    ----------
    Tsamardinos, Brown and Aliferis (2006), "The max-min hill-climbing Bayesian network structure
    learning algorithm", Machine Learning 65.

    Examples
    --------
    >>> chain, fork = [("a", "b"), ("b", "c")], [("b", "a"), ("b", "c")]
    >>> hamming_distance(chain, fork), hamming_distance(chain, fork, equivalence=True)
    (1, 0)
    """
    one, other = graph_of(first, undirected=True), graph_of(second, undirected=True)
    _require_same_nodes(one, other)
    experiments = _experiments(interventions, {*one, *other})

    def compared(graph: nx.DiGraph) -> nx.DiGraph:
        if _is_partly_directed(graph) or not (equivalence or interventions is not None):
            return graph
        return cpdag(graph, [targets & set(graph) for targets in experiments])

    one, other = compared(one), compared(other)
    return len({frozenset(arc) for arc in set(one.edges) ^ set(other.edges)})


def _acyclic(structure: Any) -> nx.DiGraph:
    graph = graph_of(structure)
    if not nx.is_directed_acyclic_graph(graph):
        raise ValueError(f"A structure must be acyclic, and this has {nx.find_cycle(graph)}.")
    return graph


def _is_partly_directed(graph: nx.DiGraph) -> bool:
    """Whether some edge runs both ways, as in an essential graph. The rest must be acyclic."""
    arcs = [(u, v) for u, v in graph.edges if u == v or not graph.has_edge(v, u)]
    return len(_acyclic(arcs).edges) < len(graph.edges)


def _require_same_nodes(one: nx.DiGraph, other: nx.DiGraph) -> None:
    """Refuse structures that spell a node differently, or that have no node in common."""

    def spelling(node: Name) -> str:
        return "".join(filter(str.isalnum, str(node))).casefold() or str(node)

    own, others = ([v for v in x if v not in y] for x, y in ((one, other), (other, one)))
    spelled = {spelling(v): v for v in others}
    unmatched = [(v, spelled[spelling(v)]) for v in own if spelling(v) in spelled]
    # Two lists of arcs may well be different parts of one network.
    are_lists = all(x.graph.get("arcs_only") for x in (one, other))
    if own and others and len(own) == len(one) and not are_lists:
        unmatched.append((own[0], others[0]))
    for first, second in unmatched:
        raise ValueError(
            f"The structures do not have the same nodes: one has {first!r}, and the other "
            f"{second!r}. Rename them, as with networkx.relabel_nodes."
        )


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
    n_jobs, scheduler, checkpoint, progress
        As for `compare`. With a checkpoint, a later call can resume or add samples.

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
    table = data._counts.table.reweighted(rows, copies[rows].astype(float))
    return Dataset(data.X.iloc[rows], Counts(table, data._counts.whole), data._settings)


def _frequencies(nodes: tuple[Name, ...], samples: int, done: dict[int, Findings]) -> pd.DataFrame:
    solved = [findings for findings in done.values() if "error" not in findings]
    if len(done) == samples and not solved:  # fewer are done after Ctrl-C
        raise ValueError(f"No sample could be solved. The first: {done[min(done)]['error']}")
    for column, verb in REMARKS.items():
        if remarks := [findings[column] for findings in done.values() if findings.get(column)]:
            warnings.warn(
                f"{len(remarks)} of {len(done)} solves {verb}: {remarks[0]}", stacklevel=4
            )

    counts = Counter((u, v) for findings in solved for u, v in findings["arcs"])
    arcs = sorted(counts, key=lambda arc: (-counts[arc], arc))
    columns = {
        "frequency": [counts[u, v] / len(solved) for u, v in arcs],
        "either_way": [(counts[u, v] + counts[v, u]) / len(solved) for u, v in arcs],
    }
    return pd.DataFrame(columns, _arc_index([(nodes[u], nodes[v]) for u, v in arcs]))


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
        task = Task(checked_source(problem, None), solver, verbose=False)
        best = run(method, task)[0][0]
        if task._completed is not None:  # objectives compare only on one completed table
            problem = task._completed
        pass_on_interrupt(best.status)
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
        pass_on_interrupt(other.status)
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


def _arc_index(arcs: list[Arc]) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(pd.DataFrame(arcs, columns=["parent", "child"], dtype=object))
