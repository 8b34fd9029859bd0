"""Accuracy, log loss and time beside scikit-learn's classifiers and CatBoost, on the same folds."""

import argparse
import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedKFold

import bcopt
from bcopt import BayesNetClassifier, BayesNetEnsemble
from bcopt.cli.methods import baseline


class CatBoost(ClassifierMixin, BaseEstimator):
    """CatBoost with 400 trees on one thread, and one-hot categories like the other peers'."""

    def fit(self, X, y):
        from catboost import CatBoostClassifier

        self.categories_ = X.columns.difference(X.select_dtypes("number").columns).tolist()
        self.model_ = CatBoostClassifier(
            iterations=400,
            one_hot_max_size=255,
            thread_count=1,
            random_seed=0,
            verbose=False,
            allow_writing_files=False,
        )
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.model_.fit(self._readable(X), codes, cat_features=self.categories_)
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(self._readable(X), thread_count=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _readable(self, X):
        """CatBoost takes no gap in a category, so that becomes a label."""
        return X.assign(**{name: X[name].astype(object).map(str) for name in self.categories_})


FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
MODELS = {
    "default": BayesNetClassifier(),
    "discriminative": BayesNetClassifier("discriminative"),
    "ensemble": BayesNetEnsemble(),
    "forest": baseline("random_forest"),
    "SVM": baseline("svm"),
    "boosting": baseline("gradient_boosting"),
    **({"CatBoost": CatBoost()} if find_spec("catboost") else {}),
}
VARIANTS = {
    "without local factors": BayesNetClassifier("discriminative", local_factors=False),
    "default with weights": BayesNetClassifier(weights=True),
    **{d: BayesNetClassifier(density=d) for d in ("discrete", "student", "gaussian")},
}


def unavoidable_loss(y):
    """The log loss of the test rows whose class no training row has."""
    with warnings.catch_warnings(action="ignore"):  # of classes with fewer rows than folds
        shares = [np.mean(~y.iloc[test].isin(y.iloc[train])) for train, test in FOLDS.split(y, y)]
    return -np.log(np.finfo(float).eps) * np.mean(shares)


def markdown(frame, corner):
    lines = [[corner, *frame.columns], ["---"] * (frame.shape[1] + 1), *frame.itertuples()]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n")


def cells(accuracy, loss, digits):
    """Write accuracy in percent and, for a model that has one, log loss."""
    percent = (100 * accuracy).map(lambda x: f"{x:.{digits}f}")
    return percent + loss.map(lambda x: "" if np.isnan(x) else f" / {x:.{digits + 1}f}")


def summary(means, held_out):
    accuracy, loss, tables = means["accuracy"], means["log_loss"], means.index
    parts = {
        "All": tables,
        "Development": tables.difference(held_out),
        "Held out": tables.intersection(held_out),
    }
    columns = {
        f"{part} ({len(names)})": cells(accuracy.loc[names].mean(), loss.loc[names].mean(), 2)
        for part, names in parts.items()
    }
    for step in ("fit", "predict"):
        seconds = means[f"{step}_seconds"]
        total = seconds.sum() / seconds["forest"].sum()
        worst = seconds.div(seconds["forest"], axis=0).max()
        columns[f"Time to {step}"] = total.map("{:.2f}".format) + worst.map(" ({:.1f})".format)
    return pd.DataFrame(columns)


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="tables whose last column is the class")
    parser.add_argument("--variants", action="store_true", help="also other densities and factors")
    parser.add_argument("--models", nargs="+", choices=MODELS | VARIANTS, help="and the forest")
    parser.add_argument("--most-rows", type=int, default=np.inf, help="skip longer tables")
    parser.add_argument("--jobs", type=int, help="processes")
    parser.add_argument("--checkpoint", help="a file that lets an interrupted run resume")
    return parser.parse_args()


def main():
    options = arguments()
    every = dict(sorted(bcopt.load_folder(options.folder).items()))
    held_out = list(every)[2::3]
    tables = {name: (X, y) for name, (X, y) in every.items() if len(X) <= options.most_rows}
    names = options.models or [*MODELS, *(VARIANTS if options.variants else ())]
    models = {name: (MODELS | VARIANTS)[name] for name in [*names, "forest"]}
    results = bcopt.study.compare(
        models, tables, FOLDS, n_jobs=options.jobs, checkpoint=options.checkpoint
    )
    print(f"{results['error'].count()} fits failed. {results['status'].value_counts().to_dict()}")
    means = results.groupby(["table", "estimator"]).mean(numeric_only=True).unstack()

    print("Times are multiples of the forest's: in total, and on the worst table.\n")
    markdown(summary(means, held_out).loc[list(models)], "Model")
    floor = np.mean([unavoidable_loss(y) for _, y in tables.values()])
    print(f"Classes that are absent from a training fold add {floor:.3f} to every mean log loss.\n")
    each = cells(means["accuracy"], means["log_loss"], 1)[[x for x in models if x in MODELS]]
    markdown(each.rename(lambda name: name + " †" * (name in held_out)), "Table")


if __name__ == "__main__":
    main()
