"""Is a home-made encoding of acyclicity right, and what does it cost?"""

import pyomo.environ as pyo

from bcopt import BayesNetClassifier, Highs, load_table
from bcopt.formulations import tan


def layers(m):
    """Give each node a height, and let arcs only climb."""
    top = len(m.nodes) - 1
    m.block.height = height = pyo.Var(m.nodes, bounds=(0, top))
    for u, v in m.arcs:
        yield height[v] >= height[u] + 1 - (top + 1) * (1 - m.arc[u, v])


X, y = load_table("wine")
X = X.iloc[:, :9]
# Without bcopt's cuts and starts, the encoding does all the work. One that let a cycle
# through would draw a warning, because every answer is rechecked.
mine = BayesNetClassifier(tan(acyclicity=layers), solver=Highs(tighten=False)).fit(X, y).solution_
built_in = BayesNetClassifier(tan()).fit(X, y).solution_
print(mine, mine.components, sep="\n\n")
print(f"\nThe built-in optimum is {built_in.objective:.10g}, in {built_in.seconds:.2f} s.")
