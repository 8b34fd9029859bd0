"""What does each part of the solver contribute? Switches each off, and draws the profile."""

from pathlib import Path
from tempfile import mkdtemp

import pandas as pd

from bcopt import Dataset, Highs, load_table, report, study
from bcopt.formulations import exact_dag

instances = {}
for name in ("wine", "breast_cancer"):
    X, y = load_table(name)
    for size in (6, 8):
        table = Dataset.from_table(X.iloc[:, :size], y, density="discrete")
        instances[f"{name}, {size} attributes"] = table

method = exact_dag("bic", 2)
variants = {"all parts": []} | {
    f"without {part}": [part] for part in ("pruning", "fixing", "cluster", "one_order", "orders")
}
results = pd.concat(
    study.compare_solves({label: method}, instances, solver=Highs(10, without=without))
    for label, without in variants.items()
)
print(results.pivot(index="formulation", columns="instance", values="seconds").round(2).to_string())
print("The optima agree:", bool((results.groupby("instance")["objective"].std() < 1e-6).all()))

picture = Path(mkdtemp(), "profile.png")
report.plot_performance_profile(results).figure.savefig(picture, dpi=130)
print(f"The performance profile is in {picture}")
