"""Cuts against every acyclic graph on five nodes."""

from functools import cache
from itertools import combinations
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from enumeration import all_graphs

from bcopt import Formulation
from bcopt.constraints import MaxParents
from bcopt.data.dataset import Nodes
from bcopt.milp.finish import finish
from bcopt.milp.formulation import specification_of
from bcopt.milp.model import Model
from bcopt.milp.program import FamilyColumns
from bcopt.solver import separators
from bcopt.solver.engine import Answer
from bcopt.solver.parts import NAMES

NODES = (*"abcd", "class")
# Each node's limit on parents, and which of a node's parent sets have a variable.
MODELS = {
    "arcs": ([3, 3, 3, 3, 4], None),
    "a tree": ([1, 1, 1, 1, 4], None),
    "two parents": ([2, 2, 2, 2, 4], None),
    "uneven limits": ([1, 2, 1, 3, 1], None),
    "one wide node": ([1, 1, 1, 3, 4], None),
    "all families": ([3, 3, 3, 3, 4], lambda child, parents: True),
    "some families": ([3, 3, 3, 3, 4], lambda child, parents: child < "c" or len(parents) > 1),
}


class Space:
    """A program, with the values of its columns in every graph that it allows."""

    def __init__(self, name):
        self.limits, has_variable = MODELS[name]

        def objective(m):
            sets = {v: [s for s in m.parent_sets(v) if has_variable(v, s)] for v in NODES}
            return sum(m.family_sum(v, own, np.ones(len(own))) for v, own in sets.items())

        rules = [MaxParents(k, of=v) for v, k in zip(NODES, self.limits, strict=True)]
        method = Formulation(objective if has_variable else None, rules)
        self.program, *_ = finish(
            Model(specification_of(method, Nodes(NODES, "class"))).add_objectives(), NAMES
        )
        self.separator = (separators.ClusterCuts if has_variable else separators.SubsetCuts)(
            self.program
        )
        graphs = all_graphs(NODES).adjacency
        self.acyclic = self.points(graphs[(graphs[:, :-1].sum(axis=1) <= self.limits).all(axis=1)])

    def points(self, graphs):
        x = np.zeros((len(graphs), self.program.width), dtype=np.float32)
        x[:, self.program.arc] = graphs
        parents_as_bits = 2 ** np.arange(len(NODES)) @ graphs
        for column, child, parents in zip(*self.program.families[:3], strict=True):
            x[:, column] = parents_as_bits[:, child] == (2 ** parents[parents >= 0]).sum()
        return x

    def mixture(self, *graphs):
        """Return the mean of some graphs, each written as its arcs."""
        matrices = np.zeros((len(graphs), 5, 5), dtype=int)
        for matrix, arcs in zip(matrices, graphs, strict=True):
            for u, v in arcs.split():
                matrix[NODES.index(u), NODES.index(v)] = 1
        return self.points(matrices).mean(axis=0, dtype=float)

    def random_graph(self, rng):
        graph = np.zeros((5, 5), dtype=int)
        for v, limit in enumerate(self.limits):
            graph[rng.choice(np.delete(np.arange(5), v), rng.integers(limit + 1), False), v] = 1
        return graph

    def separate(self, x):
        """Return the cuts by kind, having checked that each cuts off `x` and no acyclic graph."""
        cuts = self.separator.separate(Answer(x, x[self.program.arc], False, False, None))
        found = {each.kind: each.constraints for each in cuts}
        for rows in found.values():
            assert (rows.activity(x) > rows.upper + 1e-4).all()
            activities = self.acyclic[:, : rows.width] @ rows.matrix.toarray().T.astype(np.float32)
            assert (activities.max(axis=0) <= rows.upper).all()
        return found


space = cache(Space)


def largest_excess(rows, x):
    return (rows.activity(x) - rows.upper).max()


@pytest.mark.parametrize("name", MODELS)
def test_a_whole_graph_is_cut_off_exactly_if_it_has_a_cycle(name):
    own, rng = space(name), np.random.default_rng(0)
    for graph in (own.random_graph(rng) for _ in range(25)):
        found = own.separate(own.points(graph[None])[0].astype(float))
        assert bool(found) != nx.is_directed_acyclic_graph(nx.DiGraph(graph))


@pytest.mark.parametrize("name", MODELS)
def test_no_cut_of_a_fractional_point_removes_an_acyclic_graph(name):
    own, rng, count = space(name), np.random.default_rng(1), 0
    for _ in range(25):
        graphs = np.array([own.random_graph(rng) for _ in range(3)])
        count += len(own.separate(rng.dirichlet([0.5] * 3) @ own.points(graphs)))
    assert count > 3


@pytest.mark.parametrize("name", ["all families", "some families"])
def test_a_clusters_row_counts_the_families_with_j_parents_inside(name):
    own = space(name)
    columns, children, sets, _ = own.program.families
    for size, j in [(2, 1), (3, 1), (3, 2), (4, 1), (4, 2), (4, 3), (5, 2)]:
        for members in map(np.array, combinations(range(5), size)):
            counted = np.isin(children, members) & (np.isin(sets, members).sum(axis=1) >= j)
            written, signs, limit = own.separator.cut(members, j)
            x = own.acyclic[::97]
            slack = size - j - x[:, columns[counted]].sum(axis=1)
            assert np.array_equal(limit - x[:, written] @ signs, slack)
            assert len(written) <= counted.sum()


@pytest.mark.parametrize(
    ("name", "graphs", "kind", "excess"),
    [
        ("arcs", ["ab bc ca", "ab bc"], "cycle", 0.5),
        ("a tree", ["ab bc ca"], "subset", 1),
        ("some families", ["ac ca"], "cycle", 1),
        # These break no cycle's row.
        ("one wide node", ["ab bc ca ad", "ba cb ac ad", "da ab bc"], "subset", 2 / 3),
        ("a tree", ["ab bc ca", "ba cb ac"], "subset", 1),
        ("a tree", ["ab bc cd da", "ba cb dc ad"], "subset", 1),
        ("two parents", ["ab bc cd da ac bd", "ba cb dc ad ca db"], "subset", 1),
        ("all families", ["ab bc ca", "ba cb ac"], "cluster", 1),
        ("all families", ["ab bc cd da", "ba cb dc ad"], "cluster", 1),
        # In these, the rows with j = 2 and with j = 3 are broken the most.
        ("all families", ["ba ca ab cb", "ab cb ac bc", "ac bc ba ca"], "cluster", 1),
        ("all families", ["ba ca da ab cb db", "ac bc dc ad bd cd"], "cluster", 1),
    ],
)
def test_the_deepest_cut_is_found(name, graphs, kind, excess):
    x = space(name).mixture(*graphs)
    found = space(name).separate(x)
    assert list(found) == [kind]
    assert largest_excess(found[kind], x) == pytest.approx(excess)


def test_a_cluster_is_grown_to_the_most_violated_one():
    own, rng = space("all families"), np.random.default_rng(2)
    clusters = [
        own.separator.cut(np.array(members), j)
        for size in range(2, 6)
        for members in combinations(range(5), size)
        for j in range(1, min(size, 4))
    ]
    for _ in range(15):
        x = own.points(np.array([own.random_graph(rng) for _ in range(4)])).mean(
            axis=0, dtype=float
        )
        most = max(x[columns] @ signs - limit for columns, signs, limit in clusters)
        grown = own.separator.grown(x, np.arange(5), x[own.program.arc])
        rows = [own.separator.cut(*cluster) for cluster in grown]
        excesses = [x[columns] @ signs - limit for columns, signs, limit in rows]
        assert all(excess > 0 for excess in excesses)
        assert max(excesses, default=0) == pytest.approx(max(most, 0))


def test_a_cluster_grows_along_a_ring_and_past_the_nodes_that_hang_on_it():
    ring = np.arange(8)
    children = np.concatenate([ring.repeat(2), ring + 8])
    parents = np.concatenate([np.column_stack([ring - 1, ring + 1]).ravel() % 8, ring])
    x = np.where(children < 8, 0.5, 0.75)
    arcs = np.zeros((16, 16))
    arcs[parents, children] = x
    families = FamilyColumns(np.arange(len(x)), children, parents[:, None], np.zeros(16, bool))
    found = separators.ClusterCuts(SimpleNamespace(families=families, arc=arcs)).grown(
        x, np.arange(16), arcs
    )
    assert (ring.tolist(), 1) in [(members.tolist(), j) for members, j in found]


@pytest.mark.parametrize(("arcs", "count"), [("ab ba bc", 1), ("ab bc", 0), ("ab ba cd", 0)])
def test_a_set_of_tied_arcs_is_cut_where_it_holds_too_many(arcs, count):
    own = space("a tree")
    reduced_costs = own.mixture("ab bc ca cd") - 1
    rows = own.separator.among_tied_arcs(own.mixture(arcs), reduced_costs)
    within = own.mixture("ab ba ac ca bc cb")[: rows.width]
    assert rows.matrix.toarray().tolist() == [within.tolist()] * count
    assert rows.upper.tolist() == [2] * count


def test_levels_fit_every_acyclic_graph_and_no_cycle():
    own = space("arcs")
    rows = separators.level_constraints(own.program, first_column=own.program.width)
    longest = own.points(np.triu(np.ones((1, 5, 5), dtype=int), 1))[0]
    assert largest_excess(rows, np.append(longest, np.arange(5) / 5)) == pytest.approx(0)
    for levels in np.random.default_rng(0).random((20, 5)):
        assert largest_excess(rows, np.append(own.mixture("ab bc ca"), levels / 9)) > 0.9
