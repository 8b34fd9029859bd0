"""Studies: every estimator on every split, or every formulation on every instance."""

import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from copy import deepcopy
from functools import partial
from os import PathLike
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold, ShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.utils import (
    _safe_indexing,  # public, in spite of its name
    check_consistent_length,
)

from bcopt.aliases import Array
from bcopt.arguments import unknown_name
from bcopt.data.dataset import Dataset
from bcopt.data.table import Counts
from bcopt.estimators.classifier import BayesNetClassifier
from bcopt.limits import PHASES
from bcopt.milp.formulation import Formulation
from bcopt.objectives import ListedScores
from bcopt.solver.solution import STATISTICS, Solution
from bcopt.solving import resolve, solve
from bcopt.study.runner import Findings, Runner, Trial, beside, trial_seed

# Comparing classifiers

_FIT_DTYPES: dict[str, type] = {
    **dict.fromkeys(("accuracy", "kappa", "log_loss", "fit_seconds", "predict_seconds"), float),
    "arcs": float,
    "status": object,
    "gap": float,
    **dict.fromkeys(("error", "warning", "caveats"), object),
}
# The experiments of Liu, Zhu and Yang (2013), and of Ruz and Araya-Díaz (2018).
_BCOM_FOLDS, _BCOM_RUNS = 5, 10
_ITCAN_SPLITS, _ITCAN_TEST_SHARE = 50, 0.3


class _Table(NamedTuple):
    """A table as the user gave it."""

    X: Any
    y: pd.Series


def compare(
    estimators: Mapping[str, Any],
    tables: Mapping[str, tuple[Any, Any]] | tuple[Any, Any],
    protocol: Any = "bcom",
    *,
    random_state: int = 0,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Fit and score classifiers on identical splits of one or many tables.

    Parameters
    ----------
    estimators : dict
        scikit-learn classifiers or formulations, by name. Each fit is made on a clone.
    tables : dict or tuple
        ``(X, y)`` pairs by name, or one pair, which is named ``"data"``.
    protocol : {"bcom", "itcan"}, int or splitter, default="bcom"
        10 runs of stratified 5-fold cross-validation, 50 random 70/30 splits, a number of
        stratified folds, or any scikit-learn splitter. The 70/30 splits are unstratified, and so
        is "bcom" if no class has five rows.
    random_state : int, default=0
        Seeds the splitter and every estimator whose own ``random_state`` is None.
    n_jobs : int, optional
        The number of joblib processes; -1 uses every core.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then make the fits.
    checkpoint : path, optional
        A file that keeps each finished fit. A later call reuses those whose estimator, table,
        split and seed are unchanged.
    progress : bool, default=True
        Show a progress bar on standard error.

    Returns
    -------
    DataFrame
        One row per fit, with the columns ``table``, ``estimator``, ``repeat``, ``split``,
        ``train_size``, ``test_size``, ``accuracy``, ``kappa``, ``log_loss``, ``fit_seconds``,
        ``predict_seconds``, ``arcs``, ``status``, ``gap``, ``error``, ``warning`` and
        ``caveats``. Seconds are CPU time, without child processes. A fit that raises has its
        message in ``error`` and no scores. ``caveats`` says what the proof behind an "optimal" does
        not cover. ``arcs``, ``status`` and ``gap`` are also found inside a Pipeline or
        GridSearchCV, and an ensemble gives its mean number of arcs.

    Raises
    ------
    ValueError
        If a table cannot be split, or the checkpoint cannot be used.
    KeyboardInterrupt
        At Ctrl-C. The interrupted fit is dropped. The finished ones are in the checkpoint, and in
        the exception's attribute ``results``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> results = compare({"nb": GaussianNB()}, load_iris(return_X_y=True), progress=False)
    >>> len(results), round(float(results["accuracy"].mean()), 1)
    (50, 1.0)
    """
    pairs = tables if isinstance(tables, Mapping) else {"data": tables}
    if not isinstance(estimators, Mapping) or not estimators or not pairs:
        raise ValueError("compare needs a dict of at least one named estimator, and a table.")
    runner = Runner(n_jobs, scheduler, checkpoint, progress, unit="fit")
    clones = {name: clone(_classifier(estimator)) for name, estimator in estimators.items()}
    data = {name: _checked_table(name, pair) for name, pair in pairs.items()}
    labels, trials = _plan(clones, data, protocol, random_state)
    return runner.run(trials, data, partial(beside, labels, _FIT_DTYPES))


def _classifier(estimator: Any) -> Any:
    return BayesNetClassifier(estimator) if isinstance(estimator, str | Formulation) else estimator


def _checked_table(name: str, pair: Any) -> _Table:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or np.ndim(pair[1]) != 1:
        raise ValueError(f"Table {name!r} must be a pair (X, y), with one label per row in y.")
    X, y = pair[0], pd.Series(pair[1])
    if y.isna().any():
        raise ValueError(
            f"Table {name!r} has a missing value in its target at row {y.isna().idxmax()}. "
            "Drop the rows that have no label."
        )
    return _Table(X, y)


def _plan(
    estimators: dict[str, Any], tables: dict[str, _Table], protocol: Any, random_state: int
) -> tuple[pd.DataFrame, list[Trial]]:
    labels, trials = [], []
    for table, data in tables.items():
        try:
            check_consistent_length(data.X, data.y)
            splits = _splits(protocol, data.X, data.y, random_state)
        except ValueError as error:
            raise ValueError(f"Cannot split table {table!r}: {error}") from error
        for number, (repeat, train, test) in enumerate(splits):
            seed = trial_seed(random_state, number)
            for name, estimator in estimators.items():
                labels.append((table, name, repeat, number, len(train), len(test)))
                trials.append(Trial(_fit_and_score, name, estimator, table, seed, (train, test)))
    columns = ["table", "estimator", "repeat", "split", "train_size", "test_size"]
    return pd.DataFrame(labels, columns=columns), trials


def _splits(protocol: Any, X: Any, y: pd.Series, seed: int) -> list[tuple[int, Array, Array]]:
    """Return each split's run, training rows and test rows, the same ones in every process."""
    codes = pd.factorize(y)[0]
    splitter = _splitter(protocol, largest_class=int(np.bincount(codes).max()))
    if getattr(splitter, "random_state", seed) is None:
        splitter.random_state = seed
    with warnings.catch_warnings():
        # A class with fewer rows than folds is only absent from some test sets.
        warnings.filterwarnings("ignore", "The least populated class")
        pairs = list(splitter.split(X, codes))
    folds = len(pairs) // getattr(splitter, "n_repeats", 1)
    return [(number // folds, train, test) for number, (train, test) in enumerate(pairs)]


def _splitter(protocol: Any, largest_class: int) -> Any:
    if protocol == "itcan":
        return ShuffleSplit(n_splits=_ITCAN_SPLITS, test_size=_ITCAN_TEST_SHARE)
    if protocol == "bcom" or isinstance(protocol, int):
        folds, repeats = (_BCOM_FOLDS, _BCOM_RUNS) if protocol == "bcom" else (protocol, 1)
        # scikit-learn refuses to stratify when no class can reach every fold.
        repeated = RepeatedStratifiedKFold if largest_class >= folds else RepeatedKFold
        return repeated(n_splits=folds, n_repeats=repeats)
    if hasattr(protocol, "get_n_splits"):
        return deepcopy(protocol)
    raise ValueError(
        "protocol must be 'bcom' (10 runs of 5-fold cross-validation), 'itcan' (50 random 70/30 "
        f"splits), a number of folds or a scikit-learn splitter, not {protocol!r}."
    )


def _fit_and_score(estimator: Any, table: _Table, seed: int, train: Array, test: Array) -> Findings:
    """Fit a clone on the rows `train`, and score it on the rows `test`."""
    X_train, X_test = _safe_indexing(table.X, train), _safe_indexing(table.X, test)
    model = _seeded(estimator, seed)
    start = process_time()
    model.fit(X_train, table.y.iloc[train])
    fitted = process_time()
    predicted = model.predict(X_test)
    seconds = {"fit_seconds": fitted - start, "predict_seconds": process_time() - fitted}

    labels = pd.Index(table.y.unique().tolist())
    truth = labels.get_indexer(table.y.iloc[test].tolist())
    guess = labels.get_indexer(np.ravel(predicted).tolist())
    scores = {"accuracy": float(np.mean(truth == guess))}
    if len({*truth, *guess}) > 1:
        scores["kappa"] = float(cohen_kappa_score(truth, guess))
    if hasattr(model, "predict_proba"):
        is_true = truth[:, None] == labels.get_indexer(list(model.classes_))
        likelihood = (np.asarray(model.predict_proba(X_test), float) * is_true).sum(axis=1)
        scores["log_loss"] = float(-np.log(likelihood.clip(np.finfo(float).eps, 1)).mean())
    return scores | seconds | _solver_facts(model)


def _seeded(estimator: Any, seed: int) -> Any:
    """Clone `estimator`, and seed each unseeded part: steps, inner estimators and splitters."""
    model = clone(estimator)
    for part in [model, *model.get_params().values()]:
        if getattr(part, "random_state", seed) is None:
            part.random_state = seed
    return model


def _solver_facts(model: Any) -> Findings:
    if isinstance(model, Pipeline):
        return _solver_facts(model[-1])
    if hasattr(model, "best_estimator_"):
        return _solver_facts(model.best_estimator_)
    if not hasattr(model, "solutions_"):
        return {}
    members = getattr(model, "estimators_", [model])
    arcs = float(np.mean([len(member.solution_.arcs) for member in members]))
    return {"arcs": arcs} | proof_of(model.solutions_)


# Any other status is unproved too, and ranks just below "optimal".
_SEVERITY = {"optimal": 0, "time_limit": 2, "interrupted": 3}


def proof_of(solutions: Iterable[Solution]) -> Findings:
    """Return the worst status and gap of some solves, and all their caveats."""
    solutions = list(solutions)
    caveats = dict.fromkeys(caveat for solution in solutions for caveat in solution.caveats)
    return {
        "status": max((x.status for x in solutions), key=lambda status: _SEVERITY.get(status, 1)),
        "gap": float(max(solution.gap for solution in solutions)),
        "caveats": "; ".join(caveats) or None,
    }


# Comparing solves

_SIZES = ("arcs", "variables", "rows")
_TIMES = ("seconds", *(f"{phase}_seconds" for phase in PHASES))
_SOLVE_DTYPES: dict[str, type] = {
    "status": object,
    "caveats": object,
    **dict.fromkeys(("objective", "bound", "gap", *STATISTICS, *_SIZES, *_TIMES), float),
    "error": object,
    "warning": object,
}


def compare_solves(
    formulations: Mapping[str, str | Formulation | Callable[[Any], Formulation]],
    instances: Mapping[str, Any],
    *,
    solver: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Solve each formulation on each instance, and tabulate the proofs and their cost.

    Parameters
    ----------
    formulations : dict
        By name: a Formulation, a name from the catalogue, or a function of the instance that
        returns a Formulation. On listed scores, a Formulation without an objective maximises them.
    instances : dict
        By name: a Dataset, a pair ``(X, y)``, a list of nodes, or what `bcopt.read_scores` returns.
    solver : Highs, PyomoSolver, str or dict, optional
        As for `bcopt.solve`; or a dict of solvers, by the formulation's name. Each solve has the
        whole time limit.
    random_state : int, default=0
        Seeds the encoding of a pair ``(X, y)``, and Python's and NumPy's global generators.
    n_jobs, scheduler, checkpoint, progress
        As for `compare`. A solve is reused if its formulation, solver and instance are unchanged.

    Returns
    -------
    DataFrame
        One row per ``instance`` and ``formulation``. From the `Solution` come ``status``,
        ``caveats``, ``objective``, ``bound``, ``gap``, its statistics (``root_bound``,
        ``cut_bound``, ``search_nodes``, ``lp_iterations``, ``cuts``), the numbers of ``arcs``,
        ``variables`` and ``rows``, and its timings (``stating_seconds`` and so on). ``seconds`` is
        the CPU time of it all, coefficients included: no solve reuses another's. A solve that
        raises has only its ``error``; any ``warning`` is kept too. For a method of several solves,
        all but ``seconds`` describe the one that `bcopt.solve` returns.

    Raises
    ------
    ValueError
        If an instance is none of these kinds, or the checkpoint cannot be used.
    KeyboardInterrupt
        At Ctrl-C. The finished solves are in the checkpoint, and in the exception's ``results``.

    Examples
    --------
    >>> scores = {"a": {(): -5.0, ("b",): -3.5}, "b": {(): -4.0, ("a",): -3.0}}
    >>> methods = {name: Formulation(None, acyclicity=name) for name in ("order", "cuts")}
    >>> results = compare_solves(methods, {"two": scores}, progress=False)
    >>> results[["formulation", "status", "objective"]]
      formulation   status  objective
    0       order  optimal       -7.5
    1        cuts  optimal       -7.5
    """
    if not all(isinstance(given, Mapping) and given for given in (formulations, instances)):
        raise ValueError("compare_solves needs a dict of formulations and a dict of instances.")
    runner = Runner(n_jobs, scheduler, checkpoint, progress, unit="solve")
    solvers = solver if isinstance(solver, Mapping) else dict.fromkeys(formulations, solver)
    if unknown := solvers.keys() - formulations.keys():
        raise unknown_name(min(unknown), formulations, "formulation in solver")
    for name, instance in instances.items():
        check_instance(instance, f"Instance {name!r}")
    trials = [
        Trial(_solve_one, name, (method, solvers.get(name)), instance, random_state)
        for instance in instances
        for name, method in formulations.items()
    ]
    labels = pd.DataFrame([(x.table, x.name) for x in trials], columns=["instance", "formulation"])
    return runner.run(trials, instances, partial(beside, labels, _SOLVE_DTYPES))


def _solve_one(method: tuple[Any, Any], instance: Any, seed: int) -> Findings:
    formulation, solver = method
    if callable(formulation):
        formulation = formulation(instance)
    if isinstance(instance, Dataset):
        instance = _without_caches(instance)
    start = process_time()
    data, scores = as_problem(instance, seed)
    solution = solve(formulation_for(formulation, scores), data, solver=solver)
    numbers = {
        "seconds": process_time() - start,
        "objective": solution.objective,
        "bound": solution.bound,
        "arcs": len(solution.arcs),
        "variables": solution.variables,
        "rows": solution.rows,
        **solution.statistics,
        **solution.timings.add_suffix("_seconds"),
    }
    return {name: float(value) for name, value in numbers.items()} | proof_of([solution])


def _without_caches(data: Dataset) -> Dataset:
    counts = data._counts
    whole = None if counts.whole is counts else Counts(counts.whole.table)
    return Dataset(data.X, Counts(counts.table, whole), data._settings)


# Instances: what a study of solves or of arcs takes as its data

ScoreLists = Mapping[Any, Mapping[Any, float]]


def check_instance(instance: Any, subject: str) -> None:
    """Refuse what is no instance. `subject` starts the message."""
    if isinstance(instance, Dataset) or _is_pair(instance):
        return
    if isinstance(instance, Mapping):
        is_known = all(isinstance(sets, Mapping) for sets in instance.values())
    else:
        is_list = isinstance(instance, Collection) and not isinstance(instance, pd.DataFrame | str)
        is_known = is_list and all(isinstance(node, Hashable) for node in instance)
    if not is_known:
        raise ValueError(
            f"{subject} must be a Dataset, a pair (X, y), a list of nodes, or what read_scores "
            "returns. For a table without a class, give (X, None)."
        )


def as_problem(instance: Any, seed: int) -> tuple[Dataset | list[Any], ScoreLists | None]:
    """Return what `solve` takes for an instance, and its listed scores if it is made of them."""
    if isinstance(instance, Dataset):
        return instance, None
    if _is_pair(instance):
        X, y = instance
        return Dataset.from_table(X, y, random_state=seed), None
    return list(instance), instance if isinstance(instance, Mapping) else None


def formulation_for(method: str | Formulation, scores: ScoreLists | None) -> Formulation:
    """Look a name up, and give the listed scores to a formulation that has no objective."""
    formulation = resolve(method)
    if scores is not None and formulation.objective is None:
        return formulation.maximize(ListedScores(scores), formulation.then)
    return formulation


def _is_pair(instance: Any) -> bool:
    """Whether `instance` is ``(X, y)``. A node can be a key of a dict, and a table cannot."""
    is_two = isinstance(instance, tuple | list) and len(instance) == 2
    return is_two and not isinstance(instance[0], Hashable)
