"""The experiment of Ruz and Araya-Díaz (2018): twelve networks and an SVM, on numeric tables.

    python examples/itcan_paper.py                              # bundled wine table, 5 splits
    python examples/itcan_paper.py FOLDER wine glass --jobs 2   # your tables, 50 splits

Attributes correlated above 0.8 are dropped. Every classifier is then tried on all that remain,
and on the four that a random forest finds most important. Unlike in the paper, both choices are
made on each split's training rows alone. The results are printed as Markdown.
With a checkpoint FILE, the random forests are kept in FILE.forests, which is safe to delete.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import ShuffleSplit, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bcopt import BayesNetClassifier, load_folder, load_table, report, study

DENSITIES: dict[str, dict[str, Any]] = {
    "c": {"density": "kde"},
    "g": {"density": "gaussian"},
    "f": {"density": "flexible"},
    # The defaults of bnlearn's discretize, which the paper uses.
    "d": {"density": "discrete", "discretizer": "quantile", "bins": 3},
}
STRUCTURES = {"NB": "naive_bayes", "TAN": "tan", "ITCAN": "itcan"}

Tables = dict[str, tuple[pd.DataFrame, pd.Series]]


def classifiers() -> dict[str, Any]:
    networks = {
        prefix + name: BayesNetClassifier(method, **density)
        for name, method in STRUCTURES.items()
        for prefix, density in DENSITIES.items()
    }
    # The defaults of e1071's svm: scaled columns, an RBF kernel and gamma = 1 / attributes.
    return networks | {"SVM": make_pipeline(SimpleImputer(), StandardScaler(), SVC(gamma="auto"))}


def main() -> None:
    options, tables = read_arguments()
    splits = options.splits or (50 if options.folder else 5)
    trees = 500 if options.folder else 50
    print(f"Random 70/30 splits: {splits}. Trees in the forest: {trees}.")
    variants = {"all": [], "top four": [study.top_attributes(4, trees=trees)]}
    results = {}
    with TemporaryDirectory() as scratch:
        # The thirteen classifiers share each split's forest. A checkpoint needs a fixed path.
        cache = f"{options.checkpoint}.forests" if options.checkpoint else scratch
        for variant, steps in variants.items():
            pipelines = {
                name: make_pipeline(
                    study.DropCorrelated(0.8), *steps, classifier, memory=cache if steps else None
                )
                for name, classifier in classifiers().items()
            }
            results[variant] = study.compare(
                pipelines,
                tables,
                ShuffleSplit(splits, test_size=0.3),
                n_jobs=options.jobs,
                checkpoint=options.checkpoint,
            )
    fits = pd.concat(results, names=["attributes"]).reset_index("attributes")
    fits.to_csv(options.output / "results.csv", index=False)
    print(
        f"Fits: {len(fits)}, of which {fits['error'].count()} failed and "
        f"{(fits['status'] == 'time_limit').sum()} reached the time limit."
    )
    for name, (X, y) in tables.items():
        print(f"\n## {name}: {len(X)} rows, {X.shape[1]} attributes, {y.nunique()} classes")
        for variant, scores in fits[fits["table"] == name].groupby("attributes"):
            picture = options.output / f"{name}-ranks-{variant.replace(' ', '-')}.png"
            compare_classifiers(scores, f"Attributes: {variant}", picture)
        view_attributes(X, y, options.output / f"{name}-attributes.png")
        view_itcan(X, y, options.output / f"{name}-itcan.png")
    print(f"\nThe pictures and every fit's scores are in {options.output}.")


def compare_classifiers(scores: pd.DataFrame, title: str, picture: Path) -> None:
    """The paper's Tables 1 to 6. Of Nemenyi's p-values, those against the best are shown."""

    def spread(metric: str, scale: int, form: str) -> pd.Series:
        summary = (scale * study.summarize(scores, metric).droplevel("table")).map(form.format)
        return summary["mean"] + " ± " + summary["std"]

    ranking = study.rank(scores)
    best = ranking.ranks.index[0]
    columns = {
        "accuracy (%)": spread("accuracy", 100, "{:.1f}"),
        "kappa": spread("kappa", 1, "{:.2f}"),
        "rank": ranking.ranks.map("{:.2f}".format),
        f"Nemenyi p against {best}": ranking.nemenyi()[best].map("{:.2f}".format),
    }
    show(title, pd.DataFrame(columns, ranking.ranks.index).rename_axis("classifier"))
    statistic, pvalue = ranking.friedman()
    print(
        f"\nFriedman: χ² = {statistic:.1f}, p = {pvalue:.2g}. "
        f"Critical difference: {ranking.critical_difference():.2f}."
    )
    report.plot_critical_difference(ranking)
    save(picture)


def view_attributes(X: pd.DataFrame, y: pd.Series, picture: Path) -> None:
    """The paper's Figures 3 and 4: correlations, and two principal components of what is kept."""
    _, (left, right) = plt.subplots(1, 2, figsize=(13, 6), layout="constrained")
    report.plot_coefficients(X.corr(), left).set(title="Correlation", xlabel="", ylabel="")
    kept = study.DropCorrelated(0.8).fit_transform(X)
    if kept.shape[1] > 1:
        projection = make_pipeline(SimpleImputer(), StandardScaler(), PCA(2, random_state=0))
        points = pd.DataFrame(projection.fit_transform(kept), X.index)
        for number, (label, rows) in enumerate(points.groupby(y)):
            right.scatter(rows[0], rows[1], 16, marker="o^s"[number // 10 % 3], label=str(label))
        first, second = projection[-1].explained_variance_ratio_
        right.set(xlabel=f"first ({first:.0%} of the variance)", ylabel=f"second ({second:.0%})")
        right.set_title(f"Principal components of the {kept.shape[1]} attributes kept")
        right.legend()
    save(picture)


def view_itcan(X: pd.DataFrame, y: pd.Series, picture: Path) -> None:
    """cITCAN on one split: its network, its choice of h, and the referral of doubtful cases."""
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, random_state=0)
    model = make_pipeline(study.DropCorrelated(0.8), classifiers()["cITCAN"]).fit(X_train, y_train)
    referral = study.accuracy_coverage(model, X_test, y_test, [0, 0.6, 0.7, 0.8, 0.9, 0.99])
    shares = (100 * referral.set_index("threshold")[["coverage", "accuracy"]]).add_suffix(" (%)")
    show(
        "Referral by cITCAN, on one split",
        shares.map("{:.1f}".format, na_action="ignore").fillna(""),
    )

    _, axes = plt.subplot_mosaic("NH;NR", figsize=(12, 6.5), layout="constrained")
    report.plot_network(model[-1], axes["N"])
    report.plot_itcan(model[-1], axes["H"])
    report.plot_coverage(study.accuracy_coverage(model, X_test, y_test), axes["R"])
    save(picture)


def save(picture: Path) -> None:
    plt.savefig(picture)
    plt.close()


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
    parser.add_argument("names", nargs="*", help="the tables to use; by default, all numeric ones")
    parser.add_argument("--splits", type=int, help="random 70/30 splits")
    parser.add_argument("--jobs", type=int, help="processes")
    parser.add_argument("--checkpoint", help="a file that lets an interrupted run resume")
    parser.add_argument("--output", type=Path, help="for pictures; by default, a temporary folder")
    options = parser.parse_intermixed_args()
    try:
        tables = load_folder(options.folder) if options.folder else {"wine": load_table("wine")}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    numeric = [name for name, (X, _) in tables.items() if all(map(is_numeric_dtype, X.dtypes))]
    if not numeric or not set(options.names) <= set(numeric):
        parser.error(f"choose among the tables whose attributes are all numeric: {numeric}")
    options.output = options.output or Path(mkdtemp(prefix="itcan-"))
    options.output.mkdir(parents=True, exist_ok=True)
    return options, {name: tables[name] for name in options.names or numeric}


if __name__ == "__main__":
    main()
