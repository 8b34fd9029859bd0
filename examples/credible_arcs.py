"""Which arcs, and which edges, does every credible network of the wines' chemistry share?

A network is credible here if its Bayes factor against the best is under 20. The picture needs the
`plot` extra.
"""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np

import bcopt
from bcopt.formulations import exact_dag

data = bcopt.Dataset.from_table(*bcopt.load_table("wine"))
near = bcopt.near_optimal(exact_dag("bdeu", max_parents=2), data, within=np.log(20))
assert near.complete
print(f"{len(near):,} credible networks, in {len(near.classes()):,} equivalence classes")

# What all of them share, the best one has too. So it is enough to go through its arcs.
arc = near.arc_probabilities()
shared_arcs, shared_edges, doubtful = [], [], []
for u, v in near[0].edges:
    joined = near.probability(lambda graph, u=u, v=v: graph.has_edge(u, v) or graph.has_edge(v, u))
    if arc.loc[u, v] == 1:
        shared_arcs.append(f"{u} -> {v}")
    elif joined == 1:
        shared_edges.append(f"{u} - {v}, pointing this way with probability {arc.loc[u, v]:.2f}")
    else:
        doubtful.append(f"{u} - {v}, joined with probability {joined:.3f}")

for title, lines in [
    ("Arcs that every one of them has", shared_arcs),
    ("Edges that every one has, but not in the same direction", shared_edges),
    ("Edges of the best network that some other does without", doubtful),
]:
    print(f"\n{title}:", *(lines or ["none"]), sep="\n  ")

picture = Path(mkdtemp(), "credible.png")
bcopt.report.plot_network(near).figure.savefig(picture, dpi=130)
print(f"\nWrote {picture}")
