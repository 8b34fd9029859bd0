"""A user's separators, heuristics and callbacks, and `without`, through the public API alone."""

import re
import subprocess
import sys
import warnings
from itertools import combinations

import numpy as np
import pytest
import random_models
from enumeration import all_graphs

import bcopt
from bcopt import Formulation, Highs, PyomoSolver
from bcopt import constraints as c
from bcopt.objectives import ListedScores
from bcopt.solver.parts import NAMES


def dense_table(nodes=7, most=2, seed=0):
    rng = np.random.default_rng(seed)
    sets = [s for size in range(most + 1) for s in combinations(range(nodes), size)]
    return {v: {s: len(s) + 2 * rng.random() - 9 for s in sets if v not in s} for v in range(nodes)}


def solve_table(table, *constraints, **options):
    return bcopt.solve(Formulation(ListedScores(table), constraints), list(table), **options)


@pytest.mark.parametrize("seed", range(40))
def test_no_choice_of_parts_changes_the_optimum_or_the_list(seed):
    rng, every = np.random.default_rng(seed), all_graphs(tuple("abcd"))
    objective = [random_models.arc_weights, random_models.set_scores][seed % 2]
    rules = random_models.some(rng, random_models.CONSTRAINTS, seed % 3)
    encoding = rng.choice(["powers", "order", "cuts"]).item()
    case = random_models.Case(rng, every, objective, rules, acyclicity=encoding)
    case.add(random_models.valid_cuts(rng, every, case.allowed, on_families=seed % 2), True)
    events = []
    solver = Highs(without=[x for x in NAMES if rng.random() < 0.5], callback=events.append)
    case.check(solver=solver)
    if case.allowed.any():
        best = case.values[case.allowed].max()
        assert min(event.bound for event in events) >= best - 1e-7
        for event in (event for event in events if event.graph is not None):
            found = every.index(event.graph.edges)
            assert case.allowed[found] and case.values[found] == pytest.approx(event.incumbent)
        near = bcopt.near_optimal(case.method, every.nodes, 0.6, solver=solver)
        expected = np.flatnonzero(case.allowed & (case.values >= best - 0.6))
        assert sorted(every.index(graph.edges) for graph in near) == expected.tolist()


@pytest.mark.parametrize("name", ["cluster", "orders", "one_order"])
def test_a_part_that_is_off_leaves_no_trace(name):
    def traces(**settings):
        table = dense_table(21 if name == "cluster" else 9)
        solution = solve_table(table, solver=Highs(**settings))
        return {*solution.cuts.index, *solution.progress["source"]}

    assert name in traces() - traces(without=[name])


def test_an_unknown_part_is_refused_with_the_names():
    with pytest.raises(ValueError, match=r"'clusters' is no part.*cluster, .*orders"):
        solve_table(dense_table(), solver=Highs(without=["clusters"]))
    with pytest.raises(ValueError, match="'integer' cannot be switched off"):
        solve_table(dense_table(), solver=Highs(without="integer"))


def pair_cuts(m):
    def pairs(point):
        for u, v in combinations(m.nodes, 2):
            assert sum(point.families(u).values()) == pytest.approx(1)
            holds = [
                m.family_sum(b, None, lambda s, _, a=a: (s == a).any(axis=1))
                for a, b in ((u, v), (v, u))
            ]
            yield sum(holds) <= 1

    m.separator(pairs)


def test_a_separator_is_counted_and_switched_off_by_its_name_and_keeps_pruning_on():
    table = dense_table()
    plain = solve_table(table, solver=Highs(without=["cluster", "cycle", "subset", "orders"]))
    solver = Highs(without=["cluster", "cycle", "subset", "orders"])
    with_cuts = solve_table(table, pair_cuts, solver=solver)
    assert with_cuts.cuts["pairs"] > 0 and with_cuts.variables == plain.variables
    assert with_cuts.objective == pytest.approx(plain.objective) and not with_cuts.caveats
    assert "pairs" not in solve_table(table, pair_cuts, solver=Highs(without=["pairs"])).cuts


def test_a_cut_that_a_structure_violates_is_an_error():
    def wrong(m):
        def too_few_arcs(point):
            yield m.arc_count(m.nodes, m.nodes) <= 2

        m.separator(too_few_arcs)

    with pytest.raises(ValueError, match="separator too_few_arcs"):
        solve_table(dense_table(), wrong, solver=Highs(without=["orders"]))


def test_a_heuristic_runs_first_and_one_that_breaks_a_constraint_is_passed_over():
    def mine(m):
        def forbidden(point):
            return [(0, 1), (2, 1)]

        def chain(point):
            assert point.bound < np.inf
            yield [(v + 1, v) for v in range(6)]

        m.heuristic(forbidden)
        m.heuristic(chain)

    found = solve_table(dense_table(), mine, c.Forbid(0, 1)).progress.dropna()
    assert found["source"].iloc[0] == "chain" and "forbidden" not in set(found["source"])


@pytest.mark.parametrize("role", ["separator", "heuristic", "callback"])
@pytest.mark.parametrize("error", [ValueError, KeyError])
def test_an_exception_reaches_the_caller_with_the_functions_name(role, error):
    def faulty(argument):
        if getattr(argument, "source", "integer") == "integer":  # within HiGHS's own thread
            raise error("oh")

    rules = [] if role == "callback" else [lambda m: getattr(m, role)(faulty)]
    solver = Highs(tighten=False, callback=faulty if role == "callback" else None)
    with pytest.raises(error, match=f"{role} faulty"):
        solve_table(dense_table(), *rules, solver=solver)


@pytest.mark.parametrize("solver", [Highs(), Highs(tighten=False), PyomoSolver("scip_direct")])
def test_a_callback_stops_a_solve_at_the_structure_that_it_saw(solver):
    events = []
    solver.callback = lambda event: events.append(event) or event.graph is not None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solution = solve_table(dense_table(9), solver=solver)
    assert solution.status == bcopt.Status.CALLBACK == "callback"
    assert "callback stopped" in str(caught[0].message)
    assert [event.graph is None for event in events[:-1]] == [True] * (len(events) - 1)
    assert set(solution.arcs) == set(events[-1].graph.edges)
    assert [event.source for event in events] == solution.progress["source"].tolist()[: len(events)]


def test_a_stopped_solve_is_saved_and_resumed_in_another_process(tmp_path):
    table, path = dense_table(9), tmp_path / "run.json"
    with pytest.warns(bcopt.UnprovedWarning):
        stopped = solve_table(table, solver=Highs(callback=lambda event: event.graph is not None))
    bcopt.save(stopped, path)
    loaded = bcopt.load(path)
    assert (repr(loaded), loaded.log, loaded.status) == (repr(stopped), stopped.log, "callback")
    assert loaded.progress.equals(stopped.progress)
    script = f"""import bcopt
method = bcopt.Formulation(bcopt.objectives.ListedScores({table}))
found = bcopt.solve(method, range(9), start=bcopt.load({str(path)!r}))
print(found.status, found.objective, *found.progress.iloc[0, 1:])"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    status, value, first, bound, source = done.stdout.split()
    assert (status, bound, source) == ("optimal", "inf", "start")
    assert [float(value), float(first)] == pytest.approx(
        [solve_table(table).objective, stopped.objective]
    )

    path.write_text(path.read_text().replace('"callback"', '"optimal"'))
    with pytest.raises(ValueError, match="damaged"):
        bcopt.load(path)


def test_the_table_holds_for_the_users_problem_and_verbose_streams_it(capsys):
    solution = solve_table(dense_table(9), c.MaxChildren(2), verbose=True)
    own = [line for line in solution.log.splitlines() if line.startswith("bcopt:")]
    assert capsys.readouterr().out.splitlines() == own != solution.log.splitlines()
    rows = [line.split()[1:] for line in own if re.match(r"bcopt: +\d+\.\d\d ", line)]
    for _, _, incumbent, bound, *_ in rows:
        assert incumbent == "-" or float(incumbent) <= solution.objective + 1e-7
        assert bound == "-" or float(bound) >= solution.objective - 1e-7
    assert rows[-1][4:6] == ["0", "0.00%"]
    assert "0 constraints of the powers" in own[-2] and "proved by" in own[-1]
    streamed = solve_table(dense_table(5), verbose=2)
    assert capsys.readouterr().out == streamed.log


def no_collider(m):
    m.lazy(
        lambda p: (
            m.arc[u, v] + m.arc[w, v] <= 1
            for v in m.nodes
            for u, w in combinations(p.graph.pred[v], 2)
        )
    )


@pytest.mark.parametrize(
    ("start", "fault"),
    [
        ([(0, 1), (1, 0)], "a cycle"),
        ([(0, 1), (1, 2), (2, 3)], r"MaxDepth\(k=2\)"),
        ([(0, 1), (2, 1)], "no_collider"),
        ([(4, 3)], "ListedScores.* does not allow"),
    ],
)
def test_a_refused_start_is_explained(start, fault):
    table = dense_table(5)
    del table[3][4,]
    with pytest.warns(UserWarning, match=fault):
        solution = solve_table(table, c.MaxDepth(2), no_collider, start=start)
    assert solution.status == "optimal" and "start" not in set(solution.progress["source"])


def test_a_start_whose_parent_set_was_pruned_is_improved_in_silence():
    table = {"a": {(): -5, ("b",): -9}, "b": {(): -4, ("c",): -2}, "c": {(): -1, ("b",): 0}}
    first = solve_table(table, start=[("b", "a"), ("b", "c")]).progress.iloc[0]
    assert (first["source"], first["incumbent"]) == ("start", -9)


def test_what_the_listed_sets_cannot_meet_is_named_and_pruning_is_suspected():
    table = {"a": {(): -5, ("b",): -1}, "b": {(): -4}, "c": {(): -1}}
    with pytest.raises(bcopt.InfeasibleError, match="Pruning may be") as caught:
        solve_table(table, c.MaxParents(1), c.Require("a", "c"))
    assert caught.value.constraints == ("Require(parent='a', child='c')",)


@pytest.mark.parametrize("estimator", [bcopt.BayesNetClassifier("ban"), bcopt.BayesNet()])
def test_a_warm_start_begins_at_the_last_structure(estimator):
    X, y = bcopt.load_table("iris")
    first = estimator.set_params(warm_start=True).fit(X, y).solution_
    assert "start" not in set(first.progress["source"])
    again = estimator.fit(X, y).solution_.progress.iloc[0]
    assert (again["source"], again["incumbent"]) == ("start", pytest.approx(first.objective))
    assert estimator.fit(X.iloc[:, 1:], y).solution_.status == "optimal"


def test_the_complete_model_of_a_score_table_has_the_same_optimum():
    import pyomo.environ as pyo

    table = dense_table(4)
    model = bcopt.build_model(Formulation(ListedScores(table), [pair_cuts]), list(table))
    pyo.SolverFactory("scip_direct").solve(model)
    assert pyo.value(model.objective) == pytest.approx(solve_table(table).objective)
