"""The search by insertions against trying every move, and how a new part joins the solver."""

from itertools import combinations

import numpy as np
import pytest

from bcopt import Formulation
from bcopt.data.dataset import Nodes
from bcopt.milp.finish import finish
from bcopt.milp.formulation import specification_of
from bcopt.milp.model import Model
from bcopt.objectives import ListedScores
from bcopt.solver.heuristics import InsertionSearch
from bcopt.solver.parts import NAMES

NODES = 8


def worth(table, order):
    allowed = {v: set(order[:place]) for place, v in enumerate(order)}
    return sum(max(x for s, x in table[v].items() if allowed[v].issuperset(s)) for v in order)


@pytest.mark.parametrize("seed", range(5))
def test_a_climb_ends_where_no_single_move_gains(seed):
    rng = np.random.default_rng(seed)
    sets = [s for size in range(3) for s in combinations(range(NODES), size)]
    table = {
        v: {
            s: len(s) + 2 * rng.random()
            for s in sets
            if v not in s and (not s or rng.random() < 0.4)
        }
        for v in range(NODES)
    }
    specification = specification_of(Formulation(ListedScores(table)), Nodes(table, None))
    program, (objective,) = finish(Model(specification).add_objectives(), NAMES)
    start = rng.permutation(NODES)
    found, claimed = InsertionSearch.of(program, objective.cost).improve(start, 0, np.inf)
    order = found.tolist()
    assert claimed == pytest.approx(worth(table, order))
    assert claimed > worth(table, start.tolist())
    for v in order:
        others = [u for u in order if u != v]
        moved = ([*others[:place], v, *others[place:]] for place in range(NODES))
        assert max(worth(table, each) for each in moved) <= claimed + 1e-6
