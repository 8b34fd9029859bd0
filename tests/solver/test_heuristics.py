"""The search by insertions against trying every move, and how a new part joins the solver."""

from itertools import combinations

import numpy as np
import pytest

from bcopt import Formulation, Highs, solve
from bcopt.data.dataset import Nodes
from bcopt.milp.finish import finish
from bcopt.milp.formulation import specification_of
from bcopt.milp.model import Model
from bcopt.milp.program import Constraints
from bcopt.objectives import ListedScores
from bcopt.solver import solve as solving
from bcopt.solver.engine import Proposal
from bcopt.solver.heuristics import InsertionSearch
from bcopt.solver.relaxation import Cuts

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
    program, (objective,) = finish(Model(specification), tighten=False)
    start = rng.permutation(NODES)
    found, claimed = InsertionSearch.of(program, objective.cost).improve(start, 0, np.inf)
    order = found.tolist()
    assert claimed == pytest.approx(worth(table, order))
    assert claimed > worth(table, start.tolist())
    for v in order:
        others = [u for u in order if u != v]
        moved = ([*others[:place], v, *others[place:]] for place in range(NODES))
        assert max(worth(table, each) for each in moved) <= claimed + 1e-6


class PairCuts:
    required = False

    def __init__(self, arc):
        self.arc = arc

    def separate(self, point):
        u, v = np.nonzero(np.triu(point.arcs + point.arcs.T) > 1.001)
        pairs = np.column_stack([self.arc[u, v], self.arc[v, u]])
        if len(pairs):
            yield Cuts("pair", Constraints.alike(pairs, [1, 1], -np.inf, 1))


class ColumnOrder:
    def propose(self, x, effort):
        yield Proposal("the order of the columns", np.triu(np.ones((3, 3), dtype=bool), 1))


def test_a_new_cut_and_a_new_heuristic_each_take_a_class_and_a_line(monkeypatch):
    built_in = solving.parts_for

    def parts_for(state, suggestions=()):
        parts = built_in(state, suggestions)
        parts.separators.append(PairCuts(state.program.arc))
        parts.heuristics.append(ColumnOrder())
        return parts

    monkeypatch.setattr(solving, "parts_for", parts_for)
    solution = solve(Formulation(lambda m: m.arc["a", "b"] + 2 * m.arc["b", "a"]), list("abc"))
    assert solution.objective == 2
    assert solution.progress["incumbent"].iloc[0] == 1
    complete = Formulation(lambda m: m.arc_count(m.nodes, m.nodes))
    assert solve(complete, list("abc"), solver=Highs(tighten=False)).cuts["pair"] == 3
