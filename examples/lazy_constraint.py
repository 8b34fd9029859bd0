"""What does it cost to break a network into small, separate groups of attributes?"""

import networkx as nx

from bcopt import Dataset, load_table, solve
from bcopt.constraints import ArcCount
from bcopt.formulations import tan


def groups_of_at_most_three(m):
    """No tree joins four attributes. Each such tree takes a constraint, so add them lazily."""

    def too_large(point):
        edges = point.graph.subgraph(m.attributes).to_undirected()
        for start in edges:
            if len(tree := list(nx.bfs_edges(edges, start))[:3]) == 3:
                yield sum(m.arc[u, v] + m.arc[v, u] for u, v in tree) <= 2

    m.lazy(too_large, monotone=True)  # removing an arc never makes a group larger


X, y = load_table("wine")
data = Dataset.from_table(X.iloc[:, :8], y)
forest = tan().without(ArcCount)
solution = solve(forest.subject_to(groups_of_at_most_three), data)

print(f"{solution.status}: {solution.objective:.4f}, against {solve(forest, data).objective:.4f}")
print(f"constraints generated: {solution.cuts['too_large']}")
for group in nx.weakly_connected_components(solution.graph.subgraph(data.attributes)):
    print("   ", ", ".join(sorted(group)))
