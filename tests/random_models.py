"""Seeded random formulations on a few nodes, each with its answer by enumeration.

A maker takes a random generator and `AllGraphs`. It returns a component, and what that component
says of every graph: whether it is allowed, or its value.
"""

from itertools import cycle, permutations

import networkx as nx
import numpy as np
import pyomo.environ as pyo
import pytest
from enumeration import all_graphs

import bcopt
from bcopt import constraints as c
from bcopt.formulations import k_best

KINDS = ("arc", "used", "reach", "power", "family")


def some(rng, names, count):
    return [names[i] for i in rng.choice(len(names), count, replace=False)]


def variable(rng, every, kinds):
    """Return a function that reads one binary variable of a view."""
    kind, (u, v) = rng.choice(kinds), some(rng, every.nodes, 2)
    if kind == "used":
        (key,) = some(rng, every.attributes, 1)
    elif kind == "power":
        key = int(rng.integers(2, len(every.nodes))), u, v
    elif kind == "family":
        key = v, *some(rng, every.parent_sets(v), 1)
    else:
        key = u, v
    return lambda m: getattr(m, kind)[key]


def polynomial(rng, every, products=True, kinds=KINDS):
    """Return a function that states a short sum with whole coefficients, and perhaps products."""
    kinds = ["arc", *some(rng, kinds, 1)]
    shapes = [
        lambda m, x, y, z: x(m),
        lambda m, x, y, z: x(m) * y(m),
        lambda m, x, y, z: x(m) * y(m) * z(m),
        lambda m, x, y, z: (x(m) + y(m)) * (1 - z(m)),
        lambda m, x, y, z: (x(m) - y(m) + z(m)) ** 2,
        lambda m, x, y, z: m.arc_count(m.nodes[:1], m.nodes) * x(m),
    ][: None if products else 1]
    terms = [
        (int(rng.choice([-2, -1, 1, 2])), *some(rng, shapes, 1), variables)
        for variables in [[variable(rng, every, kinds) for _ in "xyz"] for _ in range(3)]
    ]
    return lambda m: sum(weight * shape(m, *variables) for weight, shape, variables in terms)


def arc_weights(rng, every):
    weights = rng.normal(rng.choice([-0.5, 0.3, 1]), 1, (len(every.nodes),) * 2)
    return _evaluated(lambda m: m.arc_sum(weights), every)


def tied_weights(rng, every):
    weights = rng.integers(-1, 3, (len(every.nodes),) * 2)
    return _evaluated(lambda m: m.arc_sum(weights), every)


def symmetric_weights(rng, every):
    weights = rng.normal(0.3, 1, (len(every.nodes),) * 2)
    return _evaluated(lambda m: m.arc_sum(weights + weights.T), every)


def set_scores(rng, every, digits=9):
    slope = rng.choice([-0.5, 0.5, 1])
    table = {
        v: {s: round(rng.normal(slope * len(s)), digits) for s in every.parent_sets(v)}
        for v in every.nodes
    }

    def scores(m):
        sets = {v: m.parent_sets(v) for v in m.nodes}
        return sum(m.family_sum(v, sets[v], [table[v][s] for s in sets[v]]) for v in m.nodes)

    return _evaluated(scores, every)


def tied_set_scores(rng, every):
    return set_scores(rng, every, digits=0)


def with_products(rng, every):
    base, extra = some(rng, [arc_weights, set_scores], 1)[0](rng, every)[0], polynomial(rng, every)
    return _evaluated(lambda m: base(m) + extra(m), every)


def with_variables(rng, every):
    base, _ = some(rng, [tied_weights, set_scores], 1)[0](rng, every)
    extra = polynomial(rng, every, products=False)
    return _evaluated(lambda m: base(m) + extra(m), every)


def lazy_minimum(rng, every):
    """Add the least of some sums to an objective, by a variable that only lazy rows hold down."""
    base, values = some(rng, [arc_weights, set_scores], 1)[0](rng, every)
    sums = [arc_weights(rng, every)[0] for _ in range(3)]
    integer, fractional = rng.random(2) < 0.5

    def objective(m):
        domain = pyo.Integers if integer else pyo.Reals
        m.block.least = pyo.Var(domain=domain, bounds=(-50, 50))
        m.lazy(lambda point: (m.block.least <= each(m) for each in sums), fractional=fractional)
        return base(m) + m.block.least

    least = np.min([each(every) for each in sums], axis=0)
    return objective, values + (np.floor(least) if integer else least)


def _evaluated(objective, every):
    return objective, objective(every)


def polytree(rng, every):
    return c.Polytree(), every.polytrees


def max_treewidth(rng, every):
    k = int(rng.integers(1, len(every.attributes) - 1))
    return c.MaxTreewidth(k), every.treewidths <= k


def max_depth(rng, every):
    k, is_on_powers = int(rng.integers(1, 3)), rng.random() < 0.5

    def shallow(m):
        yield from (m.power[k + 1, u, v] == 0 for u, v in permutations(m.attributes, 2))

    if is_on_powers:
        return shallow, np.all(list(shallow(every)), axis=0)
    among = every.adjacency[:, : len(every.attributes), : len(every.attributes)]
    return c.MaxDepth(k), ~np.linalg.matrix_power(among, k + 1).any(axis=(1, 2))


def independent(rng, every):
    u, v, *given = some(rng, every.nodes, rng.integers(2, len(every.nodes) + 1))
    holds = every.where(lambda g: nx.is_d_separator(g, u, v, set(given)))
    return c.Independent(u, v, given), holds


def row(rng, every, products=True, kinds=KINDS):
    """Return a row that some graph, drawn at random, meets exactly."""
    terms = polynomial(rng, every, products, kinds)
    limit, is_equality = float(rng.choice(terms(every))), rng.random() < 0.3

    def relation(m):
        return terms(m) == limit if is_equality else terms(m) <= limit

    return relation, relation(every)


def linear_row(rng, every):
    return row(rng, every, products=False)


def lazy_row(rng, every):
    (relation, holds), fractional = row(rng, every), rng.random() < 0.5

    def lazily(m):
        relation(m)  # a rule may use only what has been read
        m.lazy(lambda point: [relation(m)], fractional=fractional)

    return lazily, holds


def lazy_connected(rng, every):
    """Ask for a connected graph, which needs arcs whether the objective wants them or not."""
    fractional = rng.random() < 0.5

    def connected(m):
        def leaving(point):
            for part in nx.weakly_connected_components(point.graph):
                if rest := [v for v in m.nodes if v not in part]:
                    yield m.arc_count(part, rest) + m.arc_count(rest, part) >= 1

        m.lazy(leaving, fractional=fractional)

    return connected, every.where(nx.is_weakly_connected)


def lazy_no_collider(rng, every):
    def no_collider(m):
        def pairs(point):
            for u, v, w in nx.dag.colliders(point.graph):
                yield m.arc[u, v] * m.arc[w, v] == 0

        m.lazy(pairs, monotone=True)

    return no_collider, every.adjacency.sum(axis=1).max(axis=1) <= 1


def restriction(rng, every):
    (child,) = some(rng, every.nodes, 1)
    sets = some(rng, every.parent_sets(child), 3)
    return lambda m: m.restrict(child, sets), every.family_sum(child, sets, [1] * 3) == 1


def path(rng, every):
    u, v = some(rng, every.nodes, 2)
    options = [
        (c.RequirePath(u, v), every.reach[u, v] == 1),
        (c.ForbidPath(u, v), every.reach[u, v] == 0),
    ]
    if every.target:
        reached = sum(every.reach["class", w] for w in every.attributes)
        options.append((c.ClassReaches(2), reached >= 2))
        options.append((c.ClassReaches("all"), reached == len(every.attributes)))
    return some(rng, options, 1)[0]


def counting(rng, every):
    (u, v), k = some(rng, every.nodes, 2), int(rng.integers(1, 3))
    parents = np.max([every.arc_count(every.attributes, [w]) for w in every.nodes], axis=0)
    arcs = every.arc_count(every.attributes, every.attributes)
    options = [
        (c.MaxParents(k), parents <= k),
        (c.MaxParents(k, count_class=True), every.adjacency.sum(axis=1).max(axis=1) <= k),
        (c.ArcCount(k), arcs == k),
        (c.ArcCount(at_least=k + 1), arcs > k),
        (c.Require(u, v), every.arc[u, v] == 1),
        (c.Forbid(u, v), every.arc[u, v] == 0),
        (c.MaxAttributes(k + 1), sum(every.used[w] for w in every.attributes) <= k + 1),
    ]
    return some(rng, options, 1)[0]


def valid_cuts(rng, every, allowed, on_families):
    """Return a component whose separator yields random sums, each at most its true maximum."""
    terms = []
    for _ in range(12):
        weights = rng.integers(-1, 3, (len(every.nodes),) * 2)
        families = [(v, some(rng, every.parent_sets(v), 3)) for v in every.nodes]

        def term(m, weights=weights, families=families if on_families else ()):
            sums = (
                m.family_sum(v, sets[1:], [1, 2]) + m.family[v, sets[0]] for v, sets in families
            )
            a, b, *_ = m.nodes
            return m.arc_sum(weights) + sum(sums) + m.arc[a, b] * m.arc[b, m.nodes[-1]]

        terms.append((term, term(every)[allowed].max(initial=-99)))

    def parts(m):
        def random_sums(point):
            return (term(m) <= most for term, most in terms)

        def guesses(point):
            yield point.graph  # which may have cycles
            yield from (every.arcs_of(i) for i in rng.integers(len(every), size=2))

        m.separator(random_sums)
        m.heuristic(guesses)

    return parts


OBJECTIVES = [
    *(arc_weights, tied_weights, symmetric_weights, set_scores, tied_set_scores),
    *(with_products, with_variables, lazy_minimum),
]
CONSTRAINTS = [
    *(polytree, max_treewidth, independent, row, linear_row, restriction, path, counting),
    *(lazy_row, lazy_connected, lazy_no_collider, max_depth),
]


class Case:
    """A formulation from some makers, and what it says of every graph."""

    def __init__(self, rng, every, objective, constraints=(), then=None, acyclicity="auto"):
        self.every, self.allowed = every, np.ones(len(every), dtype=bool)
        first, self.values = objective(rng, every)
        second, self.second_values = then(rng, every) if then else (None, None)
        self.method = bcopt.Formulation(first, [], acyclicity, then=second)
        for maker in constraints:
            self.add(*maker(rng, every))

    def add(self, constraint, holds):
        self.method = self.method.subject_to(constraint)
        self.allowed = self.allowed & holds

    def exclude_the_best(self, equivalent):
        every, best = self.every, np.where(self.allowed, self.values, -np.inf).argmax()
        identity = every.markov_classes if equivalent else np.arange(len(every))
        self.add(c.Exclude(every.graphs[best], equivalent), identity != identity[best])

    def check(self, k=1, identity=None, **options):
        """Solve for the `k` best, of which none shares its `identity`, and compare each."""
        every, left = self.every, self.allowed.copy()
        identity = np.arange(len(every)) if identity is None else identity
        method = k_best(self.method, k) if k > 1 else self.method
        if not left.any():
            with pytest.raises(bcopt.InfeasibleError):
                bcopt.solve(method, every.nodes, target=every.target, **options)
            return []
        solutions = bcopt.solve_all(method, every.nodes, target=every.target, **options)
        assert len(solutions) == min(k, len(set(identity[left])))
        for solution in solutions:
            found, best = every.index(solution.arcs), self.values[left].max()
            assert (solution.status, solution.caveats) == ("optimal", ())
            assert left[found]
            claims = [self.values[found], solution.objective, solution.bound]
            assert claims == pytest.approx([best] * 3, abs=1e-7)
            if self.second_values is not None:
                second = self.second_values[left & (self.values > best - 1e-9)].max()
                claims = [self.second_values[found], solution.then]
                assert claims == pytest.approx([second] * 2, abs=1e-7)
            left &= identity != identity[found]
        return solutions


def check_every_way(seed, constraints, objectives=(arc_weights, set_scores), nodes="abcd"):
    """Solve under each objective alone, for the k best, and with a second objective.

    The encodings and the solvers take turns, in an order that depends on the seed.
    """
    every, rng = all_graphs(tuple(nodes)), np.random.default_rng(seed)
    encodings = cycle(rng.permutation(["powers", "order", "cuts"]).tolist())
    solvers = cycle(some(rng, [None, None, bcopt.Highs(tighten=False), "scip_direct"], 4))
    for objective in objectives:
        tied = {arc_weights: tied_weights, set_scores: tied_set_scores}.get(objective, objective)
        ways = [(objective, None, 1), (objective, None, 3), (tied, arc_weights, 1)]
        for first, then, k in ways:
            case = Case(rng, every, first, constraints, then, next(encodings))
            case.check(k, solver=next(solvers))
