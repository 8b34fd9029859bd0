"""Seeded random models with continuous variables and weights from 1e-6 to 1e9.

Each continuous variable is held on its better side by a few linear functions of the arcs, so its
best value in every graph is known. The values are exact fractions.

    python tests/wide_models.py 2000    # a longer run, which counts the outcomes
"""

import sys
from collections import Counter
from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
from enumeration import all_graphs

import bcopt

EPSILON = np.finfo(float).eps
exact = np.vectorize(Fraction, otypes=[object])


class WideCase:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.every = all_graphs(tuple("abcd"))
        self.arcs = self.every.adjacency.reshape(len(self.every), -1)
        self.count = int(rng.integers(1, 3))
        self.weights = 10.0 ** rng.choice([9, 9, 9, 8, 6, 3, 0, -3, -6], self.count)
        self.signs = rng.choice([1, 1, -1], self.count)
        self.limits = [[self.limit() for _ in range(rng.integers(1, 4))] for _ in self.weights]
        self.is_lazy, self.is_fractional, self.is_open = rng.random(3) < [0.35, 0.5, 0.3]
        self.first = self.arc_weights(10.0 ** rng.choice([-6, -5, -4, -3, -2, -1, 0, 3]))
        self.second = self.arc_weights(10.0 ** rng.integers(-6, 6)) if seed % 2 else None
        # The second objective may pull a continuous variable the other way.
        self.pull = rng.choice([0, -1, 1]) * 10.0 ** rng.integers(-6, 10)
        self.most_arcs = int(rng.integers(2, 8))
        self.solver = [None, None, bcopt.Highs(tighten=False), "scip_direct"][rng.integers(4)]
        self.acyclicity = ["cuts", "powers", "order"][rng.integers(3)]

    def limit(self):
        rng = self.rng
        coefficients = rng.integers(-3, 4, (4, 4)) * (rng.random((4, 4)) < 0.2)
        return coefficients * rng.choice([1, 1, 0.5, 0.25]), float(rng.choice([0, 0, 0, 1, 2]))

    def arc_weights(self, size):
        rng = self.rng
        tied = rng.integers(-2, 5, (4, 4)) * 2.0 ** round(np.log2(size))
        spread = rng.choice([-1, 1, 1], (4, 4)) * 10.0 ** rng.uniform(-6, 9, (4, 4))
        return [tied, tied, rng.normal(0.3, 1, (4, 4)) * size, spread][rng.integers(4)]

    def objective(self, m):
        is_open = self.is_open and not self.is_lazy
        self.z = m.block.z = pyo.Var(
            range(self.count), bounds=(None, None) if is_open else (-50, 50)
        )

        def limits(point=None):
            for i, sign in enumerate(self.signs.tolist()):
                for coefficients, constant in self.limits[i]:
                    yield sign * self.z[i] <= m.arc_sum(coefficients) + constant

        if self.is_lazy:
            m.lazy(limits, fractional=self.is_fractional)
        else:
            m.block.limits = pyo.ConstraintList()
            for relation in limits():
                m.block.limits.add(relation)
        rewards = (self.weights * self.signs).tolist()
        return m.arc_sum(self.first) + sum(w * self.z[i] for i, w in enumerate(rewards))

    def then(self, m):
        return m.arc_sum(self.second) + float(self.pull * self.signs[0]) * self.z[0]

    def few_arcs(self, m):
        def count(point):
            yield m.arc_count(m.nodes, m.nodes) <= self.most_arcs

        m.lazy(count, monotone=True) if self.is_lazy else None
        return [] if self.is_lazy else count(None)

    def values(self, arc_weights, variable_weights):
        """Return each graph's exact value, and the rounding that doubles leave in its terms."""
        best = np.array([np.min([self.arcs @ c.ravel() + k for c, k in x], 0) for x in self.limits])
        values = self.arcs.astype(object) @ exact(arc_weights.ravel())
        terms = self.arcs @ np.abs(arc_weights.ravel()) + np.abs(variable_weights) @ np.abs(best)
        return values + exact(variable_weights) @ exact(best), 4 * EPSILON * terms

    def outcome(self):
        """Return "proved", "caveated" or "refused", having checked the answer."""
        then = None if self.second is None else self.then
        method = bcopt.Formulation(self.objective, [self.few_arcs], self.acyclicity, then=then)
        try:
            solution = bcopt.solve(method, self.every.nodes, solver=self.solver)
        except ValueError as error:
            assert "objective" in str(error) and not isinstance(error, bcopt.InfeasibleError)
            return "refused"
        found, allowed = self.every.index(solution.arcs), self.arcs.sum(axis=1) <= self.most_arcs
        assert solution.status == "optimal" and allowed[found]
        values, rounding = self.values(self.first, self.weights)
        slack = rounding[found] + 1e-3 * min(smallest(self.first), self.weights.min())
        best = values[allowed].max()
        assert best - values[found] <= slack
        assert abs(solution.objective - best) <= 2 * slack and solution.bound >= best - 2 * slack
        if then:
            pulls = np.append(self.pull, np.zeros(self.count - 1))
            seconds, rounding = self.values(self.second, pulls)
            slack = rounding[found] + 1e-3 * smallest(np.append(self.second, self.pull))
            assert seconds[found] >= seconds[allowed & (values == best)].max() - slack
            assert abs(solution.then - seconds[found]) <= slack
        assert all("doubles" in caveat for caveat in solution.caveats)
        return "caveated" if solution.caveats else "proved"


def smallest(weights):
    return np.abs(weights[weights != 0]).min(initial=1e9)


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcomes[WideCase(seed).outcome()] += 1
        except AssertionError:
            outcomes["WRONG"] += 1
            print("wrong: seed", seed)
    print(dict(outcomes))
