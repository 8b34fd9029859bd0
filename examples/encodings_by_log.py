"""How do the encodings of acyclicity compare, alone and with bcopt's cuts and starts?"""

import re

import pandas as pd

from bcopt import BayesNetClassifier, Highs, load_table
from bcopt.formulations import tan

X, y = load_table("wine")
X = X.iloc[:, :7]
table = {}
for tighten in (False, True):
    for encoding in ("powers", "order", "cuts"):
        clf = BayesNetClassifier(tan(acyclicity=encoding), solver=Highs(tighten=tighten))
        solution = clf.fit(X, y).solution_
        table["tightened" if tighten else "alone", encoding] = {
            "status": solution.status,
            "objective": solution.objective,
            "rows": solution.rows,
            "rounds": len(solution.rounds),
            "nodes": sum(map(int, re.findall(r"^ +Nodes +(\d+)", solution.log, re.MULTILINE))),
            "seconds": round(solution.seconds, 2),
        }
print(pd.DataFrame(table).T.to_string())
