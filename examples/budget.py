"""Which measurements are worth their price, and how much accuracy does a budget cost?"""

from sklearn.model_selection import cross_val_score

from bcopt import BayesNetClassifier, load_table
from bcopt.constraints import Budget
from bcopt.formulations import tan

X, y = load_table("wine")
# Invented prices: three assays are dear, and the rest are cheap.
prices = dict.fromkeys(X, 10) | {"flavanoids": 40, "proline": 60, "magnesium": 30}

for limit in (20, 50, 100, sum(prices.values())):
    clf = BayesNetClassifier(tan().subject_to(Budget(prices, limit)))
    accuracy = cross_val_score(clf, X, y).mean()
    bought = clf.fit(X, y).selected_features_
    spent = sum(prices[name] for name in bought)
    print(f"budget {limit}: spent {spent}, accuracy {accuracy:.3f}, {clf.solution_.status}")
    print("   ", ", ".join(bought))
