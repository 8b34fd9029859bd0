"""Seeded random models with paths on five nodes, against enumeration.

``python tests/path_models.py 1000`` checks so many. The limits on the reserve are lowered, so that
even these small models bring their parent sets in by column generation, a few at a time.
"""

import sys
import warnings
from collections import Counter
from itertools import permutations
from unittest.mock import patch

import numpy as np
import pytest
import random_models as models
from enumeration import all_graphs

import bcopt
from bcopt import constraints as c
from bcopt.objectives import ListedScores, WeightedSum
from bcopt.solver.parts import NAMES

NODES = tuple("abcde")


def scores(rng, every):
    """Return listed scores under which most large sets lose to a subset, and the graphs allowed."""
    digits, penalty, share = rng.choice([0, 9]), rng.choice([-1, 3, 8]), rng.choice([0.7, 1])
    table = {}
    for v in NODES:
        sets = [s for s in every.parent_sets(v) if not s or rng.random() < share]
        table[v] = {s: round(rng.normal(-penalty * len(s), 6) / 3, digits) - 50 for s in sets}
    values = sum(every.family_sum(v, own, own.values()) for v, own in table.items())
    listed = np.all([every.family_sum(v, own, [1] * len(own)) for v, own in table.items()], axis=0)
    return ListedScores(table), values, listed


def check(seed):
    """Compare one case with enumeration, and return what it exercised."""
    rng, every = np.random.default_rng(seed), all_graphs(NODES)
    objective, values, listed = scores(rng, every)
    pairs, truth = models.some(rng, list(permutations(NODES, 2)), 20), rng.integers(len(every))
    if rng.random() < 0.3:
        rewards = {pair: rng.normal(2, 3) for pair in pairs[-3:]}

        def rewarded(m):
            return sum(weight * m.reach[pair] for pair, weight in rewards.items())

        objective, values = WeightedSum([(1, objective), (1, rewarded)]), values + rewarded(every)
    rules = [models.counting, models.linear_row, models.max_depth, models.lazy_row]
    then = models.arc_weights if seed % 4 == 1 else None
    case = models.Case(
        rng, every, lambda *_: (objective, values), models.some(rng, rules, rng.integers(3)), then
    )
    case.allowed &= listed
    holds = [every.reach[x][truth] if seed % 7 else rng.random() < 0.5 for x in pairs]
    for pair in [x for x, yes in zip(pairs, holds, strict=True) if yes][: rng.integers(1, 5)]:
        case.add(c.RequirePath(*pair), every.reach[pair] == 1)
    for pair in [x for x, yes in zip(pairs, holds, strict=True) if not yes][: rng.integers(4)]:
        case.add(c.ForbidPath(*pair), every.reach[pair] == 0)
    if rng.random() < 0.3:
        case.add(models.valid_cuts(rng, every, case.allowed, on_families=True), True)

    off = [x for x in NAMES if rng.random() < 0.4 and x not in ("pruning", "pricing", "path")]
    solver = bcopt.Highs(
        without=off if seed % 3 == 0 else ["orders", "annealing"][: seed % 3 * 2 - 2]
    )
    with (
        patch("bcopt.milp.scoring._RESERVE_FROM", 0),
        patch.multiple("bcopt.solver.column_generation", _FEW_SETS=2, _MANY_SETS=4, _GROWTH=1),
        patch("bcopt.milp.finish._has_scores_alone", lambda model: True),  # the lists are whole
    ):
        solutions = case.check(solver=solver)
        if not solutions:
            return Counter(infeasible=1)
        best = values[case.allowed].max()
        assert solutions[0].progress["bound"].min() >= best - 1e-7
        if seed % 4 == 2:
            near = bcopt.near_optimal(case.method, NODES, 0.9, solver=solver, limit=30)
            expected = np.sort(values[case.allowed & (values >= best - 0.9)])[:-31:-1]
            assert near.objectives == pytest.approx(expected)
        if seed % 8 == 3:
            ranks = bcopt.solve_all(bcopt.formulations.k_best(case.method, 3), NODES, solver=solver)
            found = [every.index(each.arcs) for each in ranks]
            assert case.allowed[found].all() and values[found[0]] == pytest.approx(best)
            assert not (
                case.allowed
                & (values > values[found[-1]] + 1e-7)
                & ~np.isin(values.round(7), values[found].round(7))
            ).any()
    sources = {*solutions[0].progress["source"], *solutions[0].cuts.index}
    return Counter(sources & {"pricing", "path", "apart", "detour", "branching", "without_paths"})


if __name__ == "__main__":
    warnings.simplefilter("ignore", bcopt.UnprovedWarning)  # of a listing at its limit
    count, tally = int(sys.argv[1]), Counter()
    for number in range(count):
        try:
            tally += check(number)
        except Exception as error:
            tally["FAILED"] += 1
            print(f"seed {number}: {error!r}")
    print(f"{count} cases: {dict(tally)}")
    sys.exit(tally["FAILED"] > 0)
