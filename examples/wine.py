"""What do BC-OM and ITCAN learn from the wine data, and how well do they predict?"""

from sklearn.model_selection import train_test_split

from bcopt import BayesNetClassifier, load_table, scores
from bcopt.formulations import bcom, itcan

X, y = load_table("wine")
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)

classifiers = {
    "BC-OM (chi-square, adjacency powers)": BayesNetClassifier(
        bcom(scores.ChiSquare(), acyclicity="powers"), density="discrete"
    ),
    "ITCAN (k-NN CMI, kernel densities)": BayesNetClassifier(
        itcan(dependence=scores.KnnCMI()), density="kde"
    ),
}
for title, clf in classifiers.items():
    clf.fit(X_train, y_train)
    print(f"== {title}", clf.solution_, sep="\n")
    for parent, children in clf.graph_.adjacency():
        if children:
            print(f"  {parent} -> {', '.join(children)}")
    print(f"held-out accuracy {clf.score(X_test, y_test):.3f} on {len(y_test)} rows\n")
