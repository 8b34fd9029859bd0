"""Fitting `Bumps` by kernel logistic regression, and scoring each row as if it were left out.

The kernel is the mean of the families' kernels, so the fitted function is a sum with one term
for each family. It is sought among the bumps on a fixed number of centres (Nyström's method).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize

from bcopt.aliases import Array
from bcopt.data.encoded import EncodedRows
from bcopt.discriminative.sample import Cases, Sample, near_groups
from bcopt.distributions.bumps import Bumps, Scope, Similarity, is_complete

_MOST_CENTRES = 300  # the time to fit grows with their square, and to predict with their number
_GROUPED_ROWS = 4 * _MOST_CENTRES  # three for each, and some that find no group
_FITTED_CELLS = 500_000  # rows by classes; so many rows settle the heights of so few centres
_MOST_ROWS = 30_000  # their features take some 40 MB
_SHARPNESS = 0.5  # broad bumps, since the votes supply the detail
_PENALTIES = (0.1, 0.02, 0.004)  # tried in turn, for as long as the left-out loss falls
_JITTER = 1e-4  # on the kernel's diagonal: two centres may agree in every family
_NEGLIGIBLE = 1e-3  # a feature's sum of squares, or a row's error in one class
_ROUNDING = 1e-5  # of a sum in single precision, which heavy rows can lift above the penalty
_LEAST_SLACK = 0.01  # floor for 1 − leverage
_MOST_STEPS = 40
_TOLERANCE = 1e-4  # of the loss's relative fall in a step


class _Basis(NamedTuple):
    """Uncorrelated features, on whose coefficients the kernel's norm is the usual one."""

    features: Array  # rows by features
    to_heights: Array  # centres by features
    to_offsets: Array  # families by features


def fit_bumps(sample: Sample, rows: EncodedRows, scopes: list[Scope]) -> tuple[Bumps, Array]:
    """Return the bumps of these families, and their left-out scores; `rows` are warped."""
    affordable = min(_FITTED_CELLS // len(sample.prior), _MOST_ROWS)
    cases = sample.first(max(affordable, len(sample.scored)))
    rows = rows.take(slice(len(cases)))
    attributes = sorted({v for scope in scopes for v in scope.columns})
    centres = _centres(rows.take(slice(_GROUPED_ROWS)), attributes)
    basis = _basis(rows, cases, scopes, centres)

    regression = _Regression(sample, cases, basis.features)
    coefficients = np.zeros((cases.classes, basis.features.shape[1]))
    tried: list[tuple[float, Array, Array]] = []
    for penalty in _PENALTIES:
        coefficients = regression.fit(penalty, coefficients)
        scores = regression.left_out(penalty, coefficients)
        loss = sample.scored.posteriors(scores + regression.prior)[1]
        if tried and loss > tried[-1][0]:
            break
        tried.append((loss, coefficients, scores))
    _, coefficients, scores = tried[-1]
    heights, offsets = basis.to_heights @ coefficients.T, basis.to_offsets @ coefficients.T
    return Bumps(scopes, _SHARPNESS, centres, heights, offsets), scores


def _centres(rows: EncodedRows, attributes: list[int]) -> dict[int, Array]:
    """Return the means of groups of near rows. One has no value where a member lacks it."""
    coordinates = []
    for v in attributes:
        codes = rows.codes[v]
        if v in rows.values:
            coordinates += [np.nan_to_num(rows.values[v]), codes < 0]
        else:
            coordinates += list(codes == np.unique(codes)[:, None])
    points = np.array([x for x in coordinates if x.any()] or coordinates, dtype=float).T
    members = near_groups(points)[:_MOST_CENTRES].T

    def mean(v: int) -> Array:
        if v in rows.values:
            return rows.values[v][members].mean(axis=0)
        # Sorted, the codes of one attribute do not say which of another's they came with.
        codes = np.sort(rows.codes[v, members], axis=0)
        return np.where(codes[0] < 0, np.nan, codes)

    return {v: mean(v) for v in attributes}


def _basis(
    rows: EncodedRows, cases: Cases, scopes: list[Scope], centres: dict[int, Array]
) -> _Basis:
    count = next(iter(centres.values())).shape[-1]
    similarity = Similarity(rows, centres, _SHARPNESS, np.float32)
    kernel = np.zeros((len(rows), count), dtype=np.float32)
    means = np.zeros((len(scopes), count))
    complete = np.array([is_complete(rows, scope.columns) for scope in scopes])
    for f, scope in enumerate(scopes):
        shares = complete[f] * cases.weights
        shares /= shares.sum() or 1
        for part, piece in similarity.pieces(scope.columns):
            kernel[part] += piece
            means[f] += shares[part] @ piece
    kernel /= len(scopes)
    among_centres = sum(similarity.among_centres(scope.columns) for scope in scopes)
    among_centres = among_centres / len(scopes) + _JITTER * np.eye(count)
    whitening = solve_triangular(cholesky(among_centres), np.eye(count))

    # Each family's term is centred, so that the 0 which a gap gets is its mean. The intercept,
    # which is the last feature, is shared out too, and so a row of gaps gets the prior.
    to_heights = np.column_stack([whitening, np.zeros(count)]) / len(scopes)
    to_offsets = np.column_stack([-means @ whitening, np.ones(len(scopes))]) / len(scopes)
    presence = complete.T.astype(np.float32) / len(scopes)
    kernel -= presence @ means.astype(np.float32)
    features = np.column_stack([kernel @ whitening.astype(np.float32), presence.sum(axis=1)])

    squares, axes = np.linalg.eigh((features.T @ features).astype(float))
    axes = axes[:, squares >= min(_NEGLIGIBLE, squares.max())]
    return _Basis(features @ axes.astype(np.float32), to_heights @ axes, to_offsets @ axes)


class _Regression:
    """Multinomial logistic regression with a ridge penalty, on top of the class prior."""

    def __init__(self, sample: Sample, cases: Cases, features: Array) -> None:
        self.prior = sample.prior.astype(np.float32)[:, None]
        self._cases, self._features, self._squares = cases, features, features**2
        self._scored = count = len(sample.scored)
        leaving_share = sample.leaving[:count] / sample.table.weights[:count]
        self._leaving = leaving_share * cases.weights[:count]

    def fit(self, penalty: float, start: Array) -> Array:
        """Return the coefficients, as classes by features."""
        cases = self._cases
        p = self._posteriors(start)[0]
        # In these units, the loss curves about equally along every coefficient.
        unit = ((p * (1 - p) * cases.weights) @ self._squares + penalty).astype(float) ** -0.5

        def objective(scaled: Array) -> tuple[float, Array]:
            coefficients = scaled.reshape(unit.shape) * unit
            p, loss = self._posteriors(coefficients)
            slope = ((p - cases.truth) * cases.weights) @ self._features + penalty * coefficients
            return loss + penalty / 2 * (coefficients**2).sum(), (slope * unit).ravel()

        options = {"maxiter": _MOST_STEPS, "ftol": _TOLERANCE}
        found = minimize(
            objective, (start / unit).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return found.x.reshape(unit.shape) * unit

    def left_out(self, penalty: float, coefficients: Array) -> Array:
        """Undo each scored row's part in the fit by one Newton step, class by class."""
        cases, p = self._cases, self._posteriors(coefficients)[0]
        scores = coefficients.astype(np.float32) @ self._features[: self._scored].T
        ridge = penalty * np.eye(coefficients.shape[1])
        # What one class gains the others lose, which adds to the curvature: twice, for two.
        curvatures = p * (1 - p) * (cases.classes / (cases.classes - 1))
        for k, errors in enumerate(cases.truth - p):
            active = np.flatnonzero(np.abs(errors) > _NEGLIGIBLE)
            scored = active[active < self._scored]
            if not len(scored):
                continue
            weighted = self._features[active] * np.sqrt(curvatures[k] * cases.weights)[active, None]
            hessian = weighted.T @ weighted + ridge
            hessian[np.diag_indices_from(hessian)] *= 1 + _ROUNDING
            root = cholesky(hessian, lower=True).astype(np.float32)
            solved = solve_triangular(root, self._features[scored].T, lower=True)
            pull = self._leaving[scored] * (solved**2).sum(axis=0)
            slack = np.maximum(1 - pull * curvatures[k, scored], _LEAST_SLACK)
            scores[k, scored] -= pull * errors[scored] / slack
        return scores

    def _posteriors(self, coefficients: Array) -> tuple[Array, float]:
        return self._cases.posteriors(
            coefficients.astype(np.float32) @ self._features.T + self.prior
        )
