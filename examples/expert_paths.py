"""On few rows, how much nearer to the truth do an expert's paths bring a network? Synthetic."""

import networkx as nx
import numpy as np
import pandas as pd

from bcopt import Dataset, solve
from bcopt.constraints import RequirePath
from bcopt.formulations import exact_dag
from bcopt.study import hamming_distance

truth = nx.DiGraph(
    [
        *[("smoking", "tar"), ("tar", "cancer"), ("genes", "cancer"), ("cancer", "cough")],
        *[("smoking", "bronchitis"), ("bronchitis", "cough"), ("cancer", "scan")],
        *[("pollution", "bronchitis"), ("cough", "visit")],
    ]
)
# The expert knows what leads to what, and not by which route.
known = [("smoking", "cancer"), ("genes", "scan"), ("pollution", "visit"), ("smoking", "visit")]
methods = {
    "data alone": exact_dag("bic", 2),
    "with the paths": exact_dag("bic", 2).subject_to(*(RequirePath(*pair) for pair in known)),
}


def sample(rows, rng):
    """Each node is more likely to be true, the more of its parents are."""
    table = pd.DataFrame(index=range(rows))
    for node in nx.topological_sort(truth):
        share = table[list(truth.pred[node])].mean(axis=1).fillna(0.5)
        table[node] = rng.random(rows) < 0.15 + 0.7 * share
    return Dataset.from_table(table)


tables = [sample(100, np.random.default_rng(seed)) for seed in range(10)]
for name, method in methods.items():
    distances = [hamming_distance(solve(method, table), truth) for table in tables]
    print(f"{name}: {np.mean(distances):.1f} arcs from the true essential graph, on 100 rows")
