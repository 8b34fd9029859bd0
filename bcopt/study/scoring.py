"""One estimator, fitted and scored on one split."""

from collections.abc import Iterable
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import cohen_kappa_score
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # public, in spite of its name

from bcopt.aliases import Array
from bcopt.solver.solution import Solution
from bcopt.study.trial import Findings

# Any other status, such as "iteration_limit", is unproved too, and ranks just below "optimal".
_SEVERITY = {"optimal": 0, "time_limit": 2, "interrupted": 3}


class LabelledRows(NamedTuple):
    """A table as the user gave it."""

    X: Any
    y: pd.Series


def fit_and_score(
    estimator: Any, table: LabelledRows, seed: int, train: Array, test: Array
) -> Findings:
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


def proof_of(solutions: Iterable[Solution]) -> Findings:
    """Return the worst status and gap of some solves, and all their caveats."""
    solutions = list(solutions)
    caveats = dict.fromkeys(caveat for solution in solutions for caveat in solution.caveats)
    return {
        "status": max((x.status for x in solutions), key=lambda status: _SEVERITY.get(status, 1)),
        "gap": float(max(solution.gap for solution in solutions)),
        "caveats": "; ".join(caveats) or None,
    }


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
