import pandas as pd
import pytest
from enumeration import all_graphs
from oracle import NODES, chain_table

import bcopt
from bcopt import Dataset, Formulation, near_optimal, scores, solve, solve_all
from bcopt import constraints as c
from bcopt.formulations import exact_dag, k_best
from bcopt.objectives import ListedScores, WeightedSum

TABLE = {"a": {(): -5, ("b",): -1}, "b": {(): -4, ("a",): -2}, "c": {("a", "b"): -9}}
LISTED = ListedScores(TABLE)
CAVEAT = "the optimum is over the listed parent sets only, which may have been pruned"


def test_only_listed_sets_are_taken():
    solution = solve(Formulation(LISTED), list(TABLE))
    assert set(solution.arcs) == {("b", "a"), ("a", "c"), ("b", "c")}
    assert (solution.objective, solution.caveats) == (-14, ())


@pytest.mark.parametrize(
    ("method", "objective"),
    [
        (Formulation(LISTED, [c.Forbid("b", "a")]), -16),
        (Formulation(LISTED, [c.Polytree()]), -18),
        (Formulation(LISTED, then=lambda m: m.arc["a", "b"]), -14),
        (Formulation(lambda m: LISTED(m) + 3 * m.arc["a", "b"]), -13),
        (Formulation(WeightedSum([(-1, LISTED)])), 18),
        (k_best(Formulation(LISTED), 2), -14),
    ],
)
def test_anything_more_than_the_scores_brings_a_caveat(method, objective):
    solutions = solve_all(method, list(TABLE))
    assert solutions[0].objective == objective
    assert all(solution.caveats == (CAVEAT,) for solution in solutions)


def test_the_caveat_of_near_optimal_is_about_its_list():
    (caveat,) = near_optimal(Formulation(LISTED), list(TABLE), within=3).solution.caveats
    assert caveat.startswith("the list of networks, and not only the optimum, is over the listed")


@pytest.mark.parametrize("prune", [False, True])
def test_a_written_file_gives_the_optimum_of_its_table(prune, tmp_path):
    data, every = Dataset.from_table(*chain_table(1)), all_graphs()
    whole = scores.local_scores(data, "bdeu", max_parents=3)
    best = sum(every.family_sum(v, own, own.values()) for v, own in whole.items()).max()
    bcopt.write_scores(scores.local_scores(data, "bdeu", 3, prune=prune), tmp_path / "mine.jkl")
    listed = Formulation(ListedScores(bcopt.read_scores(tmp_path / "mine.jkl")))
    assert solve(listed, NODES).objective == pytest.approx(best)
    assert solve(exact_dag("bdeu", 3), data).objective == pytest.approx(best)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE | {"c": {}}, "no parent set for 'c'"),
        (TABLE | {"C": {(): 0}}, "nearest is 'c'"),
        (TABLE | {"c": {("A",): 0}}, "nearest is 'a'"),
        (TABLE | {"c": {("a", "b"): 0, ("b", "a"): 1}}, "set of 'c' twice"),
        (TABLE | {"c": {(): float("nan")}}, "not finite"),
    ],
)
def test_errors_name_the_cause(table, message):
    with pytest.raises(ValueError, match=message):
        solve(Formulation(ListedScores(table)), list(TABLE))


@pytest.mark.parametrize("name", ["hepatitis_BDeu_4", "water1000_BIC_3", "carpo100_BIC_3"])
def test_the_optima_that_gobnilp_proved(name, shared):
    known = pd.read_csv(shared / "exact" / "instances.csv", index_col="instance")["best_found"]
    table = bcopt.read_scores(shared / "exact" / "scores" / f"{name}.jkl.gz")
    solution = solve(Formulation(ListedScores(table)), list(table))
    assert (solution.status, solution.caveats) == ("optimal", ())
    assert solution.objective == pytest.approx(known[name], abs=1e-4)
