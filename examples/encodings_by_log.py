"""How do the encodings of acyclicity compare, alone and with bcopt's cuts and starts?"""

import pandas as pd

from bcopt import Dataset, Highs, load_table, solve
from bcopt.formulations import tan

X, y = load_table("wine")
data = Dataset.from_table(X.iloc[:, :7], y)
table = {}
for tighten in (False, True):
    for encoding in ("powers", "order", "cuts"):
        solution = solve(tan(acyclicity=encoding), data, solver=Highs(tighten=tighten))
        table["tightened" if tighten else "alone", encoding] = {
            "status": solution.status,
            "objective": solution.objective,
            "root bound": solution.statistics["root_bound"],
            "constraints": solution.rows,
            "rounds": len(solution.rounds),
            "nodes": int(solution.statistics["search_nodes"]),
            "seconds": round(solution.seconds, 2),
        }
print(pd.DataFrame(table).T.to_string())
