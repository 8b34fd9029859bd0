"""Does a new dependence measure, Kendall's tau within each class, give a better TAN?"""

from sklearn.model_selection import RepeatedStratifiedKFold

from bcopt import BayesNetClassifier, load_table, scores, study
from bcopt.formulations import tan


def kendall(data):
    """A measure is any function of the training rows that gives a number for each pair."""
    classes = data.X.groupby(data.y)
    return sum(len(rows) / len(data) * rows.corr("kendall").fillna(0) ** 2 for _, rows in classes)


measures = {"Kendall": kendall, "k-NN": scores.KnnCMI(), "Gaussian": scores.GaussianCMI()}
results = study.compare(
    {name: BayesNetClassifier(tan(measure), density="kde") for name, measure in measures.items()},
    {name: load_table(name) for name in ("iris", "wine")},
    RepeatedStratifiedKFold(n_splits=5, n_repeats=1, random_state=0),
    progress=False,
)
print(results.groupby(["table", "estimator"])[["accuracy", "log_loss"]].mean().round(3))
