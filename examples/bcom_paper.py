"""The experiment of Liu, Zhu and Yang (2013): BC-OM against naive Bayes, TAN and BAN.

    python examples/bcom_paper.py                           # bundled tables, 2 x 5 folds
    python examples/bcom_paper.py FOLDER glass zoo --jobs 2  # your tables, 10 x 5 folds

Missing values become the mode or the mean of the training rows. Results are printed as Markdown:
for each table, for each range of sizes, and with how many of the possible arcs BC-OM keeps.
"""

import argparse
from pathlib import Path
from tempfile import mkdtemp

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold

from bcopt import BayesNetClassifier, load_folder, load_table, report, study

METHODS = {"BC-OM": "bcom", "NB": "naive_bayes", "TAN": "tan", "BAN": "ban"}
PUBLISHED = {"NB": "9 / 7 / 4", "TAN": "12 / 3 / 5", "BAN": "11 / 4 / 5"}
# The paper finds BC-OM best on its tables of over 400 rows.
SIZES = {"up to 400": 400, "401 to 2,000": 2000, "over 2,000": float("inf")}

Tables = dict[str, tuple[pd.DataFrame, pd.Series]]


def main() -> None:
    options, tables = read_arguments()
    repeats = options.repeats or (10 if options.folder else 2)
    smoothing = "hierarchical" if options.smoothing is None else options.smoothing
    estimators = {
        name: BayesNetClassifier(method, density="discrete", missing="impute", smoothing=smoothing)
        for name, method in METHODS.items()
    }
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=repeats)
    results = study.compare(
        estimators, tables, folds, n_jobs=options.jobs, checkpoint=options.checkpoint
    )
    results.to_csv(options.output / "results.csv", index=False)

    print(f"Runs of 5-fold cross-validation: {repeats}. Smoothing: {smoothing}.")
    print(
        f"Fits: {len(results)}, of which {results['error'].count()} failed and "
        f"{(results['status'] == 'time_limit').sum()} reached the time limit."
    )
    show("Accuracy (%), mean ± deviation", accuracy(results, tables))
    show("BC-OM's wins / ties / losses at the 5% level", verdicts(results))
    arcs = arcs_kept(estimators["BC-OM"], tables)
    show("Share of the possible arcs that BC-OM keeps, on all rows", arcs.map("{:.0%}".format))
    show("Means by the number of rows", by_size(results, arcs, tables))

    figure, axes = plt.subplots(1, 3, figsize=(12, 4.2), layout="constrained")
    for rival, ax in zip(PUBLISHED, axes, strict=True):
        report.plot_errors(results, rival, "BC-OM", ax)
    figure.savefig(options.output / "bcom-errors.png")
    print(f"\nThe picture and every fit's scores are in {options.output}.")


def accuracy(results: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    summary = 100 * study.summarize(results)[["mean", "std"]]
    rows = {name: summary.loc[name] for name in tables}
    rows["**mean**"] = summary.groupby("estimator", sort=False).mean()
    cells = {
        name: row["mean"].map("{:.1f} ± ".format) + row["std"].map("{:.1f}".format)
        for name, row in rows.items()
    }
    table = pd.DataFrame(cells).T.rename_axis("table")
    table.insert(0, "rows", [*(len(X) for X, _ in tables.values()), ""])
    return table


def verdicts(results: pd.DataFrame) -> pd.DataFrame:
    columns = {}
    for test, corrected in (("paired t-test", False), ("corrected t-test", True)):
        counts = study.wins_ties_losses(results, "BC-OM", corrected=corrected)
        columns[test] = counts.astype(str).agg(" / ".join, axis=1)
    columns["the paper, on its 20 tables"] = pd.Series(PUBLISHED)
    return pd.DataFrame(columns).rename_axis("against")


def arcs_kept(estimator: BayesNetClassifier, tables: Tables) -> pd.DataFrame:
    shares = {}
    for name, (X, y) in tables.items():
        graph, n = estimator.fit(X, y).graph_, X.shape[1]
        from_class = graph.out_degree(y.name)
        shares[name] = {
            "class arcs": from_class / n,
            "attribute arcs": (graph.number_of_edges() - from_class) / (n * (n - 1) / 2),
        }
    return pd.DataFrame(shares).T.rename_axis("table")


def by_size(results: pd.DataFrame, arcs: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    rows = pd.Series({name: len(X) for name, (X, _) in tables.items()})
    sizes = pd.cut(rows, [0, *SIZES.values()], labels=list(SIZES)).rename("rows")
    accuracies = study.summarize(results)["mean"].unstack()[list(METHODS)]
    groups = (100 * accuracies.join(arcs)).groupby(sizes, observed=True)
    table = groups.mean().map("{:.1f}%".format)
    table.insert(0, "tables", groups.size())
    return table


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n### {title}\n")
    head = [table.index.name, *table.columns]
    for row in [head, ["---"] + ["--:"] * table.shape[1], *table.itertuples()]:
        print("|", " | ".join(map(str, row)), "|")


def read_arguments() -> tuple[argparse.Namespace, Tables]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", help="tables whose last column is the class")
    parser.add_argument("names", nargs="*", help="the tables to use; by default, all")
    parser.add_argument("--repeats", type=int, help="runs of 5-fold cross-validation")
    parser.add_argument("--smoothing", type=float, help="added to every count; 1 is Laplace's")
    parser.add_argument("--jobs", type=int, help="processes")
    parser.add_argument("--checkpoint", help="a file that lets an interrupted run resume")
    parser.add_argument("--output", type=Path, help="for pictures; by default, a temporary folder")
    options = parser.parse_intermixed_args()
    try:
        tables = (
            load_folder(options.folder)
            if options.folder
            else {name: load_table(name) for name in ("iris", "wine", "breast_cancer")}
        )
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if unknown := [name for name in options.names if name not in tables]:
        parser.error(f"{options.folder} has no table {unknown[0]}. It has {', '.join(tables)}.")
    options.output = options.output or Path(mkdtemp(prefix="bcom-"))
    options.output.mkdir(parents=True, exist_ok=True)
    # The paper lists its tables from the smallest to the largest.
    names = sorted(options.names or tables, key=lambda name: len(tables[name][1]))
    return options, {name: tables[name] for name in names}


if __name__ == "__main__":
    main()
