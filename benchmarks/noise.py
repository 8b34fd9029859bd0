"""What a many-valued noise column costs, on the accuracy benchmark's folds.

Each table gets one more categorical column, drawn at random, with one value for every five rows.
"""

import argparse

import numpy as np
import pandas as pd
from accuracy import FOLDS

import bcopt


def with_noise(X, rows_per_value):
    values = np.random.default_rng(0).integers(len(X) // rows_per_value, size=len(X))
    return X.assign(postcode=[f"p{value}" for value in values])


def scores(tables, density, jobs):
    model = {"model": bcopt.BayesNetClassifier(density=density)}
    results = bcopt.study.compare(model, tables, FOLDS, n_jobs=jobs)
    if results["error"].count():
        raise SystemExit(results["error"].dropna().iloc[0])
    means = results.groupby("table")[["accuracy", "log_loss"]].mean()
    return means.assign(accuracy=100 * means["accuracy"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="tables whose last column is the class")
    parser.add_argument("--density", default="auto")
    parser.add_argument("--rows-per-value", type=int, default=5)
    parser.add_argument("--jobs", type=int, help="processes")
    options = parser.parse_args()
    tables = bcopt.load_folder(options.folder)
    noisy = {name: (with_noise(X, options.rows_per_value), y) for name, (X, y) in tables.items()}
    before, after = (scores(each, options.density, options.jobs) for each in (tables, noisy))
    both = pd.concat({"clean": before, "noisy": after, "change": after - before}, axis=1)
    print(both.round(3).to_string(), both.mean().round(3).to_string(), sep="\n\nMeans\n")


if __name__ == "__main__":
    main()
