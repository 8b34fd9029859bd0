"""Discriminative learning: networks fitted to the conditional likelihood of the class.

This module builds weighted networks, fits their local factors, and estimates the gain of each arc
for the structure search. `leave_one_out` learns the factors' weights, and `local_factors` evaluates
the local factors.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.spatial import KDTree

from bcopt import limits
from bcopt.aliases import Arc, Array
from bcopt.data.columns import LEAST_ROWS
from bcopt.data.dataset import Dataset, Settings
from bcopt.data.table import Counts, EncodedRows, EncodedTable
from bcopt.graphs import class_families
from bcopt.network import leave_one_out
from bcopt.network.factor import Factor
from bcopt.network.leave_one_out import (
    CandidateFactor,
    CandidateFactors,
    Cases,
    Sample,
    WeightKey,
    fit_candidate,
    fit_weights,
    scores_by_weight,
)
from bcopt.network.local_factors import (
    LocalFactors,
    NearestNeighbours,
    RadialBasisFunctions,
    RadialKernel,
    Scope,
    Warp,
    biweight,
    fully_observed,
    warped,
)
from bcopt.network.network import Network

# Only the most influential families get local factors, which bounds the time to predict.
_RBF_FAMILIES, _KNN_FAMILIES = 32, 4
# In more dimensions all rows are about equally far, and a k-d tree is of no help.
_KNN_ATTRIBUTES = 8


def weighted_networks(
    counts: Counts, settings: Settings, structures: list[tuple[Array, Array]], local: bool
) -> list[Network]:
    """Fit a weighted network for each pair of an adjacency matrix and its weight for each class.

    The factors' weights are learned jointly, and shared by the networks. With `local`, the first
    network also gets local factors.
    """
    candidates = CandidateFactors.of(counts, settings)
    sample = candidates.sample
    offered = [
        (candidates.of_structure(adjacency), class_weights)
        for adjacency, class_weights in structures
    ]
    scores = scores_by_weight(candidates, offered)
    (weights,), _ = fit_weights(sample, [list(scores.values())])

    local_factors = None
    if local and len(sample.prior) > 1 and len(sample.table) >= LEAST_ROWS:
        adjacency, class_weights = structures[0]
        scopes = _scopes(sample.table, adjacency, _influence(sample, scores, weights))
        if scopes:
            local_factors, weights = _add_local_factors(
                sample, scopes, class_weights, scores, weights
            )

    by_key = dict(zip(scores, weights.tolist(), strict=True))
    networks = []
    for (adjacency, class_weights), (keyed, _) in zip(structures, offered, strict=True):
        factors, kept = _weighted_factors(sample, keyed, by_key)
        networks.append(Network(np.argwhere(adjacency), class_weights, sample.prior, factors, kept))
    networks[0].local = local_factors
    return networks


def _weighted_factors(
    sample: Sample, offered: dict[WeightKey, CandidateFactor], weights: dict[WeightKey, float]
) -> tuple[list[Factor], Array]:
    """Fit the factors whose weight is not 0, and return them with their weights."""
    factors, kept = [], []
    for key, candidate in offered.items():
        if weights.get(key) and (
            factor := fit_candidate(sample.counts, sample.settings, candidate)
        ):
            factors.append(factor)
            kept.append(weights[key])
    return factors, np.array(kept)


def _influence(sample: Sample, scores: dict[WeightKey, Array], weights: Array) -> Array:
    """Return how strongly each node's factors discriminate between the classes.

    That is the sum, over its factors, of the weight times the standard deviation of the scores
    across the classes, averaged over the rows.
    """
    influence = np.zeros(len(sample.table.sizes))
    for (key, values), weight in zip(scores.items(), weights, strict=True):
        if weight:
            influence[key.child] += weight * values.std(axis=0).mean()
    return influence


def _scopes(table: EncodedTable, adjacency: Array, influence: Array) -> list[Scope]:
    """List the scopes of the families that include the class, the most influential first.

    Constant attributes are left out, and so is a family that no row observes in full.
    """
    target, scopes = len(table.columns), []
    for child, parents in class_families(adjacency):
        columns = tuple(v for v in (child, *parents) if v != target and table.varied[v])
        is_constant = child != target and not table.varied[child]
        if columns and not is_constant and fully_observed(table.rows, columns).any():
            scopes.append(Scope(child, columns))
    return sorted(scopes, key=lambda scope: -influence[list({scope.child, *scope.columns})].sum())


def _knn_scopes(table: EncodedTable, scopes: list[Scope]) -> list[Scope]:
    """Return scopes for nearest neighbours: the first few distinct sets of numeric attributes."""
    distinct: dict[frozenset[int], Scope] = {}
    for child, columns in scopes:
        numeric = tuple(v for v in columns if v in table.continuous)[:_KNN_ATTRIBUTES]
        if child in numeric or (numeric and child == len(table.columns)):
            distinct.setdefault(frozenset(numeric), Scope(child, numeric))
    return list(distinct.values())[:_KNN_FAMILIES]


def _add_local_factors(
    sample: Sample,
    scopes: list[Scope],
    class_weights: Array,
    scores: dict[WeightKey, Array],
    weights: Array,
) -> tuple[LocalFactors | None, Array]:
    """Fit local factors, and learn their weights jointly with those of the ordinary factors.

    Return the local factors, or None if all get weight 0, and the ordinary factors' new weights.
    """
    table, scopes = sample.table, scopes[:_RBF_FAMILIES]
    numeric = sorted({v for scope in scopes for v in scope.columns} & set(table.continuous))
    warps = {v: Warp.fit(table.rows.values[v], table.weights) for v in numeric}
    rows = warped(table.rows, warps)
    fitted_knns = [fit_knn(sample, rows, scope) for scope in _knn_scopes(table, scopes)]
    knns = [each for each in fitted_knns if each]
    rbfs, rbf_scores = fit_rbfs(sample, rows, scopes)

    # Pooling multiplies this network's scores by its class weights. Dividing by the largest of
    # those spares the penalised weights from having to make up for it.
    boost = 1 / (class_weights.max() or 1)
    relative = boost * class_weights[:, None]
    knn_scores = [relative * each for _, by_rank in knns for each in by_rank]
    groups = [list(scores.values()), knn_scores, [relative * rbf_scores]]
    (weights, knn_weights, (rbf_weight,)), _ = fit_weights(sample, groups, weights.tolist())

    by_knn = np.split(boost * knn_weights, len(knns)) if knns else []
    kept = [replace(knn, weights=w) for (knn, _), w in zip(knns, by_knn, strict=True) if w.any()]
    scale = boost * rbf_weight
    rbfs = replace(rbfs, heights=scale * rbfs.heights, offsets=scale * rbfs.offsets)
    if not (kept or scale):
        return None, weights
    return LocalFactors(warps, kept, rbfs if scale else None), weights


# The centres of local factors

# A row's group is chosen among this many nearest rows; farther ones would blur the centre.
_PARTNERS = 8
_MOST_DIMENSIONS = 16  # for a k-d tree; more are reduced by a random projection
_DIGITS = 6  # points are rounded, so that a column's units cannot decide a tie between distances


def near_groups(points: Array) -> Array:
    """Form disjoint groups of three nearby rows, greedily. Return their indices, a group per row.

    This is microaggregation: the groups' means are the centres of local factors, and are stored in
    place of training rows. The groups are disjoint because overlapping means could be solved for
    the rows. A row with too few free neighbours joins no group. The classes are not used, since a
    row's class would otherwise leak into its own leave-one-out score through the centres.
    """
    points = points.round(_DIGITS)
    if (dimension := points.shape[1]) > _MOST_DIMENSIONS:
        points = points @ np.random.default_rng(0).normal(size=(dimension, _MOST_DIMENSIONS))
    ranks = np.arange(1, min(_PARTNERS, len(points)) + 1)
    groups, taken = [], set[int]()
    for row, near in enumerate(KDTree(points).query(points, ranks)[1].tolist()):
        if row not in taken and len(free := [i for i in near if i not in taken]) >= LEAST_ROWS:
            groups.append(free[:LEAST_ROWS])
            taken.update(groups[-1])
    return np.array(groups, dtype=np.intp).reshape(-1, LEAST_ROWS)


# Radial basis functions

_MOST_CENTRES = 300  # the time to fit grows with their square, and to predict with their number
_GROUPED_ROWS = 4 * _MOST_CENTRES  # three for each, and some that find no group
_FITTED_CELLS = 500_000  # rows by classes; enough to estimate the coefficients of so few centres
_MOST_ROWS = 30_000  # their features take some 40 MB
_SHARPNESS = 0.5  # a wide kernel, since the nearest neighbours supply the detail
_PENALTIES = (0.1, 0.02, 0.004)  # ridge penalties, tried in turn while the leave-one-out loss falls
_JITTER = 1e-4  # on the kernel's diagonal: two centres may agree in every family
# A feature's sum of squares, or a row's residual in a class, below this is ignored.
_NEGLIGIBLE = 1e-3
# Relative error of a single-precision Hessian, which under heavy weights can exceed the ridge.
_ROUNDING = 1e-5
_LEAST_SLACK = 0.01  # floor for 1 − leverage
_MOST_STEPS = 40
_TOLERANCE = 1e-4  # of the loss's relative fall in a step


def fit_rbfs(
    sample: Sample, rows: EncodedRows, scopes: list[Scope]
) -> tuple[RadialBasisFunctions, Array]:
    """Fit radial basis functions by kernel logistic regression. `rows` must be warped.

    The kernel is the mean of the families' Gaussian kernels, so the fitted function is additive,
    with one term for each family. It is restricted to the span of the kernels at a bounded number
    of centres, which is the Nyström approximation (Williams and Seeger, 2001).

    Return the functions, and their approximate leave-one-out scores as classes by rows.
    """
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
    return RadialBasisFunctions(scopes, _SHARPNESS, centres, heights, offsets), scores


def _centres(rows: EncodedRows, attributes: list[int]) -> dict[int, Array]:
    """Return the centres, by attribute: the means of groups of nearby rows.

    A centre is NaN in an attribute that any of its rows lacks.
    """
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
        # Sorting each attribute's codes separately hides which values came from the same row.
        codes = np.sort(rows.codes[v, members], axis=0)
        return np.where(codes[0] < 0, np.nan, codes)

    return {v: mean(v) for v in attributes}


class _Basis(NamedTuple):
    """Orthogonal Nyström features, and the maps from their coefficients to the RBFs' parameters.

    The features are whitened, so that a ridge penalty on their coefficients is the kernel's norm.
    """

    features: Array  # rows by features
    to_heights: Array  # centres by features
    to_offsets: Array  # families by features


def _basis(
    rows: EncodedRows, cases: Cases, scopes: list[Scope], centres: dict[int, Array]
) -> _Basis:
    count = next(iter(centres.values())).shape[-1]
    radial = RadialKernel(rows, centres, _SHARPNESS, np.float32)
    kernel = np.zeros((len(rows), count), dtype=np.float32)
    means = np.zeros((len(scopes), count))
    observed = np.array([fully_observed(rows, scope.columns) for scope in scopes])
    for f, scope in enumerate(scopes):
        shares = observed[f] * cases.weights
        shares /= shares.sum() or 1
        for part, piece in radial.pieces(scope.columns):
            kernel[part] += piece
            means[f] += shares[part] @ piece
    kernel /= len(scopes)
    among_centres = sum(radial.among_centres(scope.columns) for scope in scopes)
    among_centres = among_centres / len(scopes) + _JITTER * np.eye(count)
    whitening = solve_triangular(cholesky(among_centres), np.eye(count))

    # Each family's term is centred, so that the 0 which a row with a missing value gets is the
    # term's mean. The intercept, which is the last feature, is divided among the families too, so
    # that a row with nothing observed gets the prior.
    to_heights = np.column_stack([whitening, np.zeros(count)]) / len(scopes)
    to_offsets = np.column_stack([-means @ whitening, np.ones(len(scopes))]) / len(scopes)
    presence = observed.T.astype(np.float32) / len(scopes)
    kernel -= presence @ means.astype(np.float32)
    features = np.column_stack([kernel @ whitening.astype(np.float32), presence.sum(axis=1)])

    squares, axes = np.linalg.eigh((features.T @ features).astype(float))
    axes = axes[:, squares >= min(_NEGLIGIBLE, squares.max())]
    return _Basis(features @ axes.astype(np.float32), to_heights @ axes, to_offsets @ axes)


class _Regression:
    """Multinomial logistic regression with a ridge penalty, and the log prior as an offset."""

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
        # Diagonal preconditioning: scale each coefficient by its curvature to the power −1/2.
        unit = ((p * (1 - p) * cases.weights) @ self._squares + penalty).astype(float) ** -0.5

        def objective(scaled: Array) -> tuple[float, Array]:
            coefficients = scaled.reshape(unit.shape) * unit
            p, loss = self._posteriors(coefficients)
            slope = ((p - cases.one_hot) * cases.weights) @ self._features + penalty * coefficients
            return loss + penalty / 2 * (coefficients**2).sum(), (slope * unit).ravel()

        options = {"maxiter": _MOST_STEPS, "ftol": _TOLERANCE}
        found = minimize(
            objective, (start / unit).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return found.x.reshape(unit.shape) * unit

    def left_out(self, penalty: float, coefficients: Array) -> Array:
        """Return approximate leave-one-out scores, by one Newton step from the full fit.

        This is the one-step approximation of Pregibon (1981), applied to each class separately. For
        a row with features x, left-out weight w, residual e and curvature v, and the Hessian H,

            left-out score = score − q e / (1 − q v),    where q = w xᵀ H⁻¹ x.
        """
        cases, p = self._cases, self._posteriors(coefficients)[0]
        scores = coefficients.astype(np.float32) @ self._features[: self._scored].T
        ridge = penalty * np.eye(coefficients.shape[1])
        # Raising one class's score lowers the other classes' probabilities. The factor K / (K − 1)
        # for K classes allows for that coupling.
        curvatures = p * (1 - p) * (cases.classes / (cases.classes - 1))
        for k, errors in enumerate(cases.one_hot - p):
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


# Nearest neighbours

_MOST_KNN_CENTRES = 2048  # bounds a saved model, and the time to search them
_RANKS = (5, 32)  # the values of k: one local and one smooth; the larger sets the time to predict
# Added to the within-class variances, so that whitening does not divide by 0.
_RIDGE = 0.1
_TRIAL_ROWS = 600  # rows that are scored to decide whether to drop a parent
_FEWEST_COLUMNS = 2  # on one attribute, nearest neighbours add little to its table
_WEIGHT_ROUNDING = 1e-9  # relative tolerance in comparing weights


def fit_knn(
    sample: Sample, rows: EncodedRows, scope: Scope
) -> tuple[NearestNeighbours, Array] | None:
    """Fit a nearest-neighbour factor with weights of 1, and score it by leave-one-out.

    The scores are values of k by classes by rows. `rows` are the sample's, warped. Return None if
    too few of them are fully observed in the scope.
    """
    if fully_observed(rows, scope.columns).sum() < 2 * LEAST_ROWS:
        return None
    scope = _without_irrelevant_parents(sample, rows.take(slice(_MOST_KNN_CENTRES)), scope)
    return _fit_and_score_knn(sample, rows, scope, len(sample.scored))


def _without_irrelevant_parents(sample: Sample, rows: EncodedRows, scope: Scope) -> Scope:
    """Drop parents by backward elimination, while that lowers the leave-one-out loss.

    An irrelevant dimension makes the nearest neighbours more distant in the relevant ones.
    """
    if fully_observed(rows, scope.columns).sum() < LEAST_ROWS:
        return scope
    cases = sample.first(_TRIAL_ROWS)

    @cache
    def loss(trial: Scope) -> float:
        scores = _fit_and_score_knn(sample, rows, trial, len(cases))[1]
        return cases.posteriors(sample.prior[:, None] + scores.mean(axis=0))[1]

    while len(scope.columns) > _FEWEST_COLUMNS:
        child, columns = scope
        fewer = [Scope(child, tuple(v for v in columns if v != u)) for u in columns if u != child]
        best = min(fewer, key=loss)
        if loss(best) >= loss(scope):
            break
        scope = best
    return scope


def _fit_and_score_knn(
    sample: Sample, rows: EncodedRows, scope: Scope, count: int
) -> tuple[NearestNeighbours, Array]:
    """Fit a nearest-neighbour factor to `rows`, and score the first `count` by leave-one-out."""
    table, classes = sample.table, len(sample.prior)
    observed = np.flatnonzero(fully_observed(rows, scope.columns))
    points = np.column_stack([rows.values[v][observed] for v in scope.columns])
    labels, weights = table.labels[observed], table.weights[observed]

    metric = _within_class_metric(points, labels, weights, classes)
    groups = near_groups(points[: LEAST_ROWS * _MOST_KNN_CENTRES] @ metric)
    means, centre_of_group = np.unique(points[groups].mean(axis=1), axis=0, return_inverse=True)
    counts = np.zeros((len(means), classes))
    knn = NearestNeighbours(*scope, metric, means @ metric, counts, _RANKS, np.ones(len(_RANKS)))

    # A row is counted at the centre of its group, or else at the nearest.
    own = np.full(len(points), -1)
    own[groups] = centre_of_group.reshape(-1, 1)
    is_member = own >= 0
    own[~is_member] = knn.nearest(points[~is_member], 1)[1][:, 0]
    np.add.at(knn.counts, (own, labels), weights)

    scored = observed[observed < count]
    first, leaving = slice(len(scored)), sample.leaving[scored]
    moves_centre = is_member[first] & (leaving > weights[first] * (1 - _WEIGHT_ROUNDING))
    scores = np.zeros((len(_RANKS), classes, count), dtype=np.float32)
    scores[:, :, scored] = _left_out_knn_scores(
        knn, points[first], own[first], labels[first], leaving, moves_centre
    )
    return knn, scores


def _within_class_metric(points: Array, labels: Array, weights: Array, classes: int) -> Array:
    """Return the linear map that whitens the pooled within-class covariance, plus a ridge.

    Distances after it are Mahalanobis distances. It is scaled so that the mapped coordinates have a
    mean variance of 1, unless they are almost constant.
    """
    members = np.bincount(labels, weights, classes)[labels]
    class_means = [np.bincount(labels, weights * x, classes)[labels] / members for x in points.T]
    within = points - np.transpose(class_means)
    variances, axes = np.linalg.eigh((within.T * weights) @ within / weights.sum())
    metric = axes / np.sqrt(variances + _RIDGE)
    spread = np.sqrt((points @ metric).var(axis=0).mean())
    return metric / max(spread, _RIDGE)


def _left_out_knn_scores(
    knn: NearestNeighbours,
    points: Array,
    own: Array,
    labels: Array,
    leaving: Array,
    moves_centre: Array,
) -> Array:
    """Return leave-one-out scores, as values of k by classes by rows.

    Each row's `leaving` weight is subtracted from the counts at its `own` centre. For the rows that
    `moves_centre` marks, that centre also moves to the mean of the other two rows of its group.
    """
    distances, places = knn.nearest(points, max(knn.ranks) + 1)
    # That mean lies on the line from the row through the centre, 3/2 times as far away.
    distances[(places == own[:, None]) & moves_centre[:, None]] *= (
        LEAST_ROWS / (LEAST_ROWS - 1)
    ) ** 2
    order = np.argsort(distances, axis=1, kind="stable")
    distances, places = (np.take_along_axis(x, order, axis=1) for x in (distances, places))

    scores = []
    for rank in knn.ranks:
        shares, neighbours = biweight(distances[:, :rank]), places[:, :rank]
        tallies = knn.tallies(shares, neighbours)
        own_share = (shares * (neighbours == own[:, None])).sum(axis=1)
        tallies[np.arange(len(points)), labels] -= own_share * leaving
        scores.append(knn.log_ratios(np.maximum(tallies, 0)).T)
    return np.array(scores)


# The gain of each arc

# The weight of an arc's gain in joint likelihood, which is added to its gain in conditional
# likelihood because it is less noisy.
_JOINT_SHARE = 0.05
_DAMPING = 10.0  # added to a Newton step's curvature, so that a few rows cannot justify an arc
_ARC_COST = 0.5  # nats: the log-likelihood that one more parameter is expected to gain by chance
_TIE_BREAK = 1e-3  # nats: decides the class arc of an attribute that changes nothing
_PARENTS_AT_ONCE = 8  # bounds the memory of their scores


def held_out_gains(
    data: Dataset,
    network: Iterable[Arc],
    allowed: Array | None = None,
    *,
    conditional: bool = True,
) -> Array:
    """Estimate what each arc adds to the leave-one-out log-likelihood of the class, in nats.

    The factors of `network` are given discriminative weights. Each arc's gain is then estimated as
    if that arc were the only change. The method is bcopt's own:

    - A class arc of the network is worth the loss that dropping its attribute would add. If
      that is nothing, an attribute that predicts the class by itself still gets a little.
    - A new arc changes the scores of its child's factors. It is worth what one damped Newton step
      on a weight for that change would gain, less half a nat. An arc between attributes also gets
      a twentieth of its gain in joint log-likelihood.
    - An arc between attributes that the network already has is worth 0.

    Parameters
    ----------
    data : Dataset
    network : iterable of (parent, child)
        The arcs of the network to start from, the class's included.
    allowed : ndarray of bool, optional
        The new arcs between attributes to evaluate, as a matrix over `data.nodes` indexed by
        [parent, child]. The others get only the cost of half a nat. The default is all of them.
    conditional : bool
        If False, only the joint likelihood counts, and no attribute gains by dropping out.

    Returns
    -------
    ndarray
        The gains, as a matrix over `data.nodes` indexed by [parent, child].

    Raises
    ------
    ValueError
        If the table has no class, an arc names an unknown column, or `allowed` has another shape.

    Examples
    --------
    >>> import bcopt
    >>> data = bcopt.Dataset.from_table(*bcopt.load_table("iris"))
    >>> naive_bayes = [(data.target, name) for name in data.attributes]
    >>> gains = bcopt.objectives.held_out_gains(data, naive_bayes)
    >>> data.attributes[gains[-1].argmax()]
    'petal width (cm)'
    """
    if data.target is None:
        raise ValueError("Held-out gains are about the class, and this table has none. Pass y.")
    data._require_observational("A held-out gain")
    current = data._nodes.adjacency(network)
    if allowed is None:
        allowed = np.ones_like(current)
    elif np.shape(allowed) != current.shape:
        raise ValueError(f"allowed must have the shape {current.shape}, not {np.shape(allowed)}.")
    is_new = np.asarray(allowed, dtype=bool) & ~current & ~np.eye(len(current), dtype=bool)

    with limits.running_stopwatch().phase("coefficients"):
        candidates = CandidateFactors.of(data._counts, data._settings)
        return _gains(candidates, current, is_new, conditional)


def _gains(candidates: CandidateFactors, current: Array, is_new: Array, conditional: bool) -> Array:
    varied = candidates.sample.table.varied
    fitted = _LossExpansion(candidates, current) if conditional else None
    gains = np.zeros(current.shape)
    for v in np.flatnonzero(varied).tolist():
        limits.running_stopwatch().check()
        family = candidates.of_family(v, np.flatnonzero(current[:-1, v]).tolist())
        if fitted:
            gains[-1, v] = (
                fitted.loss_if_dropped(family) if current[-1, v] else fitted.gain_if_added(family)
            )
        new = np.flatnonzero(is_new[:-1, v] & varied).tolist()
        for parents, change in _changes(candidates, family, new):
            gains[parents, v] += _JOINT_SHARE * _joint_gain(candidates, change)
            gains[parents, v] += fitted.newton_gain(change) if fitted else 0
    gains[:-1] -= _ARC_COST * ~current[:-1]
    gains[-1, :-1] += -_TIE_BREAK if conditional else _TIE_BREAK
    return gains


def _changes(
    candidates: CandidateFactors, family: dict[WeightKey, CandidateFactor], new: list[int]
) -> Iterable[tuple[list[int], Array]]:
    """Yield batches of new parents, and the change that each makes to one factor's scores.

    The changes are classes by parents by rows.
    """
    sample = candidates.sample
    for key, now in family.items():
        if not key.with_parents or key.kind == "shared":
            continue
        usable = [u for u in new if key.kind != "class" or u in sample.table.continuous]
        for first in range(0, len(usable), _PARENTS_AT_ONCE):
            parents = usable[first : first + _PARENTS_AT_ONCE]
            if key.kind == "class":
                sets = [[*now.parents, u] for u in parents]
                before = candidates.scores(now)
                after = leave_one_out.class_regressions(sample, now.child, sets)
            else:
                # Gaussian and kernel densities have no leave-one-out formula here, so they are
                # evaluated by their binned tables.
                before = candidates.scores(now._replace(kind="table"))
                after = leave_one_out.tables(sample, now.child, now.parents, parents)
            yield parents, after - before[:, None]


def _joint_gain(candidates: CandidateFactors, change: Array) -> Array:
    cases = candidates.sample.scored
    return change[cases.labels, :, np.arange(len(cases))].T @ cases.weights


class _LossExpansion:
    """A network with fitted weights, and a second-order expansion of its log loss around them."""

    def __init__(self, candidates: CandidateFactors, adjacency: Array) -> None:
        self._candidates, self._cases = candidates, candidates.sample.scored
        structure = candidates.of_structure(adjacency), np.ones(self._cases.classes)
        scores = scores_by_weight(candidates, [structure])
        (weights,), self._scores = fit_weights(candidates.sample, [list(scores.values())])
        self._weights = dict(zip(scores, weights.tolist(), strict=True))
        self._p, self._loss = self._cases.posteriors(self._scores)
        self._errors = (self._cases.one_hot - self._p) * self._cases.weights

    def loss_if_dropped(self, family: dict[WeightKey, CandidateFactor]) -> float:
        """Return the rise in the loss if these factors are dropped and the other weights stay."""
        remaining = self._scores.copy()
        for key, candidate in family.items():
            if weight := self._weights.get(key):
                remaining -= weight * self._candidates.scores(candidate)
        rise = self._cases.posteriors(remaining)[1] - self._loss
        # An attribute that is redundant given the other factors may still help the local factors.
        if rise <= _TIE_BREAK and any(map(self._predicts_alone, family.values())):
            return 2 * _TIE_BREAK
        return rise

    def _predicts_alone(self, candidate: CandidateFactor) -> bool:
        """Whether adding this factor to the prior, with a small weight, lowers the loss."""
        prior = np.exp(self._candidates.sample.prior)[:, None]
        errors = (self._cases.one_hot - prior) * self._cases.weights
        return bool(np.vdot(errors, self._candidates.scores(candidate)) > 0)

    def gain_if_added(self, family: dict[WeightKey, CandidateFactor]) -> float:
        """Return the gain of the best factor of an attribute that is not in the network."""
        changes = np.stack([self._candidates.scores(each) for each in family.values()], axis=1)
        return float(self.newton_gain(changes).max()) - _ARC_COST

    def newton_gain(self, changes: Array) -> Array:
        """Return the gain of one damped Newton step on a weight for each change (the middle axis).

        With the slope g and the curvature h of the log-likelihood at weight 0, the gain is max(g,
        0)² / (2 (h + damping)).
        """
        slope = np.einsum("kcn,kn->c", changes, self._errors)
        expected = changes * self._p[:, None]
        variance = np.einsum("kcn,kcn->cn", expected, changes) - expected.sum(axis=0) ** 2
        curvature = np.maximum(variance @ self._cases.weights, 0) + _DAMPING
        return np.maximum(slope, 0) ** 2 / (2 * curvature)
