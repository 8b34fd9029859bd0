"""Networks fitted to the likelihood of the class: their local factors, and the gain of each arc.

The weights come from `leave_one_out`, and `local_factors` predicts with what is fitted here.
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
    Candidate,
    Candidates,
    Cases,
    Sample,
    Slot,
    fit_candidate,
    slot_scores,
    weigh,
)
from bcopt.network.local_factors import (
    Bumps,
    LocalFactors,
    Scope,
    Similarity,
    Vote,
    Warp,
    closeness,
    is_complete,
    warped,
)
from bcopt.network.network import Network

# Only the most influential families get local factors, which bounds the time to predict.
_FAMILIES_WITH_BUMPS, _FAMILIES_WITH_VOTES = 32, 4
_VOTING_ATTRIBUTES = 8  # in more dimensions no row is near, and a search tree is of no help


def weighted_networks(
    counts: Counts, settings: Settings, structures: list[tuple[Array, Array]], local: bool
) -> list[Network]:
    """Fit a network to each adjacency matrix, which comes with its weight for each class.

    The networks share their weights. With `local`, the first of them gets local factors.
    """
    candidates = Candidates.of(counts, settings)
    sample = candidates.sample
    offered = [
        (candidates.of_structure(adjacency), class_weights)
        for adjacency, class_weights in structures
    ]
    scores = slot_scores(candidates, offered)
    (weights,), _ = weigh(sample, [list(scores.values())])

    local_factors = None
    if local and len(sample.prior) > 1 and len(sample.table) >= LEAST_ROWS:
        adjacency, class_weights = structures[0]
        scopes = _scopes(sample.table, adjacency, _influence(sample, scores, weights))
        if scopes:
            local_factors, weights = _add_local_factors(
                sample, scopes, class_weights, scores, weights
            )

    by_slot = dict(zip(scores, weights.tolist(), strict=True))
    networks = []
    for (adjacency, class_weights), (slots, _) in zip(structures, offered, strict=True):
        factors, kept = _weighted_factors(sample, slots, by_slot)
        networks.append(Network(np.argwhere(adjacency), class_weights, sample.prior, factors, kept))
    networks[0].local = local_factors
    return networks


def _weighted_factors(
    sample: Sample, offered: dict[Slot, Candidate], weights: dict[Slot, float]
) -> tuple[list[Factor], Array]:
    """Fit the factors whose weight is not 0, and return them with their weights."""
    factors, kept = [], []
    for slot, candidate in offered.items():
        if weights.get(slot) and (
            factor := fit_candidate(sample.counts, sample.settings, candidate)
        ):
            factors.append(factor)
            kept.append(weights[slot])
    return factors, np.array(kept)


def _influence(sample: Sample, scores: dict[Slot, Array], weights: Array) -> Array:
    """Return how far each node's weighted factors part the classes, in the mean."""
    influence = np.zeros(len(sample.table.sizes))
    for (slot, values), weight in zip(scores.items(), weights, strict=True):
        if weight:
            influence[slot.child] += weight * values.std(axis=0).mean()
    return influence


def _scopes(table: EncodedTable, adjacency: Array, influence: Array) -> list[Scope]:
    """List the families that hold the class and have a complete row, the most telling first."""
    target, scopes = len(table.columns), []
    for child, parents in class_families(adjacency):
        columns = tuple(v for v in (child, *parents) if v != target and table.varied[v])
        is_constant = child != target and not table.varied[child]
        if columns and not is_constant and is_complete(table.rows, columns).any():
            scopes.append(Scope(child, columns))
    return sorted(scopes, key=lambda scope: -influence[list({scope.child, *scope.columns})].sum())


def _voting_scopes(table: EncodedTable, scopes: list[Scope]) -> list[Scope]:
    """Keep the numeric attributes of the first few families, and no such set twice."""
    distinct: dict[frozenset[int], Scope] = {}
    for child, columns in scopes:
        numeric = tuple(v for v in columns if v in table.continuous)[:_VOTING_ATTRIBUTES]
        if child in numeric or (numeric and child == len(table.columns)):
            distinct.setdefault(frozenset(numeric), Scope(child, numeric))
    return list(distinct.values())[:_FAMILIES_WITH_VOTES]


def _add_local_factors(
    sample: Sample,
    scopes: list[Scope],
    class_weights: Array,
    scores: dict[Slot, Array],
    weights: Array,
) -> tuple[LocalFactors | None, Array]:
    """Fit local factors and weigh them with the others, whose new weights are returned too."""
    table, scopes = sample.table, scopes[:_FAMILIES_WITH_BUMPS]
    numeric = sorted({v for scope in scopes for v in scope.columns} & set(table.continuous))
    warps = {v: Warp.fit(table.rows.values[v], table.weights) for v in numeric}
    rows = warped(table.rows, warps)
    voted = [fit_vote(sample, rows, scope) for scope in _voting_scopes(table, scopes)]
    votes = [each for each in voted if each]
    bumps, bump_scores = fit_bumps(sample, rows, scopes)

    # Pooling multiplies this network by its class weights, and these weights need not undo that.
    boost = 1 / (class_weights.max() or 1)
    relative = boost * class_weights[:, None]
    vote_scores = [relative * each for _, by_rank in votes for each in by_rank]
    groups = [list(scores.values()), vote_scores, [relative * bump_scores]]
    (weights, vote_weights, (bump_weight,)), _ = weigh(sample, groups, weights.tolist())

    by_vote = np.split(boost * vote_weights, len(votes)) if votes else []
    kept = [
        replace(vote, weights=w) for (vote, _), w in zip(votes, by_vote, strict=True) if w.any()
    ]
    scale = boost * bump_weight
    bumps = replace(bumps, heights=scale * bumps.heights, offsets=scale * bumps.offsets)
    if not (kept or scale):
        return None, weights
    return LocalFactors(warps, kept, bumps if scale else None), weights


# The centres of local factors

_PARTNERS = 8  # the nearest rows, among which one looks for its group; farther ones would blur it
_MOST_DIMENSIONS = 16  # for a search tree; a random projection keeps near rows near
_DIGITS = 6  # so that rounding, and so a column's units, break no tie between distances


def near_groups(points: Array) -> Array:
    """Return groups of three near rows, as groups by members.

    Their means are the centres of local factors. No row is in two groups, since overlapping means
    could be solved for the rows. A row whose neighbours are all taken is in none. The classes play
    no part: a row would otherwise shape a centre by its class, and flatter its left-out score.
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


# Bumps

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


def fit_bumps(sample: Sample, rows: EncodedRows, scopes: list[Scope]) -> tuple[Bumps, Array]:
    """Return the bumps of these families, and their left-out scores; `rows` are warped.

    The kernel is the mean of the families' kernels, so the fitted function is a sum with one term
    for each family. It is sought among the bumps on a fixed number of centres (Nyström's method).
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


class _Basis(NamedTuple):
    """Uncorrelated features, on whose coefficients the kernel's norm is the usual one."""

    features: Array  # rows by features
    to_heights: Array  # centres by features
    to_offsets: Array  # families by features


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

    # Each family's term is centred, so that an incomplete row's 0 is its mean. The intercept,
    # which is the last feature, is shared out too, and so a blank row gets the prior.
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


# Votes

_MOST_VOTERS = 2048  # bounds a saved model, and the time to search them
_RANKS = (5, 32)  # a sharp vote and a smooth one; the larger sets the time to predict
# Added to the variances within classes, so that a direction with none is not stretched for ever.
_RIDGE = 0.1
_TRIAL_ROWS = 600  # are scored to tell whether a parent is idle
_FEWEST_COLUMNS = 2  # on one, a vote adds little to the table
_VOTE_ROUNDING = 1e-9  # of a row's weight


def fit_vote(sample: Sample, rows: EncodedRows, scope: Scope) -> tuple[Vote, Array] | None:
    """Return a vote with weights of 1, and its left-out scores for each rank.

    `rows` are the sample's, warped. There is no vote if too few of them are complete.
    """
    if is_complete(rows, scope.columns).sum() < 2 * LEAST_ROWS:
        return None
    scope = _without_idle_parents(sample, rows.take(slice(_MOST_VOTERS)), scope)
    return _fit(sample, rows, scope, len(sample.scored))


def _without_idle_parents(sample: Sample, rows: EncodedRows, scope: Scope) -> Scope:
    """Give up parents while that lowers the left-out loss: each one thins out the neighbours."""
    if is_complete(rows, scope.columns).sum() < LEAST_ROWS:
        return scope
    cases = sample.first(_TRIAL_ROWS)

    @cache
    def loss(trial: Scope) -> float:
        scores = _fit(sample, rows, trial, len(cases))[1]
        return cases.posteriors(sample.prior[:, None] + scores.mean(axis=0))[1]

    while len(scope.columns) > _FEWEST_COLUMNS:
        child, columns = scope
        fewer = [Scope(child, tuple(v for v in columns if v != u)) for u in columns if u != child]
        best = min(fewer, key=loss)
        if loss(best) >= loss(scope):
            break
        scope = best
    return scope


def _fit(sample: Sample, rows: EncodedRows, scope: Scope, count: int) -> tuple[Vote, Array]:
    """Fit a vote to `rows`, and score the first `count` of them."""
    table, classes = sample.table, len(sample.prior)
    complete = np.flatnonzero(is_complete(rows, scope.columns))
    points = np.column_stack([rows.values[v][complete] for v in scope.columns])
    labels, weights = table.labels[complete], table.weights[complete]

    metric = _within_class_metric(points, labels, weights, classes)
    groups = near_groups(points[: LEAST_ROWS * _MOST_VOTERS] @ metric)
    means, centre_of_group = np.unique(points[groups].mean(axis=1), axis=0, return_inverse=True)
    counts = np.zeros((len(means), classes))
    vote = Vote(*scope, metric, means @ metric, counts, _RANKS, np.ones(len(_RANKS)))

    # A row is counted at the centre of its group, or else at the nearest.
    own = np.full(len(points), -1)
    own[groups] = centre_of_group.reshape(-1, 1)
    is_member = own >= 0
    own[~is_member] = vote.nearest(points[~is_member], 1)[1][:, 0]
    np.add.at(vote.counts, (own, labels), weights)

    scored = complete[complete < count]
    first, leaving = slice(len(scored)), sample.leaving[scored]
    moves_centre = is_member[first] & (leaving > weights[first] * (1 - _VOTE_ROUNDING))
    scores = np.zeros((len(_RANKS), classes, count), dtype=np.float32)
    scores[:, :, scored] = _left_out(
        vote, points[first], own[first], labels[first], leaving, moves_centre
    )
    return vote, scores


def _within_class_metric(points: Array, labels: Array, weights: Array, classes: int) -> Array:
    """Return the map that makes the classes round, and leaves a mean variance of 1."""
    members = np.bincount(labels, weights, classes)[labels]
    class_means = [np.bincount(labels, weights * x, classes)[labels] / members for x in points.T]
    within = points - np.transpose(class_means)
    variances, axes = np.linalg.eigh((within.T * weights) @ within / weights.sum())
    metric = axes / np.sqrt(variances + _RIDGE)
    spread = np.sqrt((points @ metric).var(axis=0).mean())
    return metric / max(spread, _RIDGE)


def _left_out(
    vote: Vote, points: Array, own: Array, labels: Array, leaving: Array, moves_centre: Array
) -> Array:
    """Take each row's weight off its `own` centre, and its pull off that centre's place."""
    distances, places = vote.nearest(points, max(vote.ranks) + 1)
    # The mean of the group's other rows lies on the same line, and farther away.
    distances[(places == own[:, None]) & moves_centre[:, None]] *= (
        LEAST_ROWS / (LEAST_ROWS - 1)
    ) ** 2
    order = np.argsort(distances, axis=1, kind="stable")
    distances, places = (np.take_along_axis(x, order, axis=1) for x in (distances, places))

    scores = []
    for rank in vote.ranks:
        shares, voters = closeness(distances[:, :rank]), places[:, :rank]
        tallies = vote.tallies(shares, voters)
        own_share = (shares * (voters == own[:, None])).sum(axis=1)
        tallies[np.arange(len(points)), labels] -= own_share * leaving
        scores.append(vote.log_ratios(np.maximum(tallies, 0)).T)
    return np.array(scores)


# The gain of each arc

# The share of an arc's gain in joint likelihood that counts. That gain is the steadier of the two.
_JOINT_SHARE = 0.05
_DAMPING = 10.0  # added to a Newton step's curvature, so that a few rows cannot carry an arc
_ARC_COST = 0.5  # nats: what one more weight gains by chance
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

    The factors of `network` are given weights, and each arc is priced as the only change:

    - A class arc of the network is worth the loss that dropping its attribute would add. If
      that is nothing, an attribute that predicts the class by itself still gets a little.
    - Any other arc is worth one damped Newton step on the weight of the change that it makes,
      less half a nat. One between attributes also gets a twentieth of its gain in joint
      likelihood.
    - An arc between attributes that the network already has is worth 0.

    Parameters
    ----------
    data : Dataset
    network : iterable of (parent, child)
        The arcs of the network to start from, the class's included.
    allowed : ndarray of bool, optional
        The new arcs between attributes to price, as a square over `data.nodes` with the parents
        down the side. The others get only their cost. The default is all of them.
    conditional : bool
        If False, only the joint likelihood counts, and no attribute gains by dropping out.

    Returns
    -------
    ndarray
        A square over `data.nodes`, with the parents down the side.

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
        candidates = Candidates.of(data._counts, data._settings)
        return _gains(candidates, current, is_new, conditional)


def _gains(candidates: Candidates, current: Array, is_new: Array, conditional: bool) -> Array:
    varied = candidates.sample.table.varied
    fitted = _Linearised(candidates, current) if conditional else None
    gains = np.zeros(current.shape)
    for v in np.flatnonzero(varied).tolist():
        limits.running_stopwatch().check()
        family = candidates.of_family(v, np.flatnonzero(current[:-1, v]).tolist())
        if fitted:
            gains[-1, v] = fitted.keeping(family) if current[-1, v] else fitted.entry(family)
        new = np.flatnonzero(is_new[:-1, v] & varied).tolist()
        for parents, change in _changes(candidates, family, new):
            gains[parents, v] += _JOINT_SHARE * _joint_gain(candidates, change)
            gains[parents, v] += fitted.newton_gain(change) if fitted else 0
    gains[:-1] -= _ARC_COST * ~current[:-1]
    gains[-1, :-1] += -_TIE_BREAK if conditional else _TIE_BREAK
    return gains


def _changes(
    candidates: Candidates, family: dict[Slot, Candidate], new: list[int]
) -> Iterable[tuple[list[int], Array]]:
    """Yield some of the new parents, and how each would change the scores of one factor."""
    sample = candidates.sample
    for slot, now in family.items():
        if not slot.with_parents or slot.kind == "shared":
            continue
        usable = [u for u in new if slot.kind != "class" or u in sample.table.continuous]
        for first in range(0, len(usable), _PARENTS_AT_ONCE):
            parents = usable[first : first + _PARENTS_AT_ONCE]
            if slot.kind == "class":
                sets = [[*now.parents, u] for u in parents]
                before = candidates.scores(now)
                after = leave_one_out.class_regressions(sample, now.child, sets)
            else:
                # Other densities have no formula for leaving a row out, so bins stand in.
                before = candidates.scores(now._replace(kind="table"))
                after = leave_one_out.tables(sample, now.child, now.parents, parents)
            yield parents, after - before[:, None]


def _joint_gain(candidates: Candidates, change: Array) -> Array:
    cases = candidates.sample.scored
    return change[cases.labels, :, np.arange(len(cases))].T @ cases.weights


class _Linearised:
    """A network with fitted weights, and the log loss near it."""

    def __init__(self, candidates: Candidates, adjacency: Array) -> None:
        self._candidates, self._cases = candidates, candidates.sample.scored
        structure = candidates.of_structure(adjacency), np.ones(self._cases.classes)
        scores = slot_scores(candidates, [structure])
        (weights,), self._scores = weigh(candidates.sample, [list(scores.values())])
        self._weights = dict(zip(scores, weights.tolist(), strict=True))
        self._p, self._loss = self._cases.posteriors(self._scores)
        self._errors = (self._cases.truth - self._p) * self._cases.weights

    def keeping(self, family: dict[Slot, Candidate]) -> float:
        """Return what the loss rises by if these factors go, and the other weights stay."""
        remaining = self._scores.copy()
        for slot, candidate in family.items():
            if weight := self._weights.get(slot):
                remaining -= weight * self._candidates.scores(candidate)
        rise = self._cases.posteriors(remaining)[1] - self._loss
        # What is redundant beside the tables and lines may still serve the local factors.
        if rise <= _TIE_BREAK and any(map(self._predicts_alone, family.values())):
            return 2 * _TIE_BREAK
        return rise

    def _predicts_alone(self, candidate: Candidate) -> bool:
        """Say whether a little of this factor does better than the prior."""
        prior = np.exp(self._candidates.sample.prior)[:, None]
        errors = (self._cases.truth - prior) * self._cases.weights
        return bool(np.vdot(errors, self._candidates.scores(candidate)) > 0)

    def entry(self, family: dict[Slot, Candidate]) -> float:
        """Return the gain of the best factor of an attribute that is not in the network."""
        changes = np.stack([self._candidates.scores(each) for each in family.values()], axis=1)
        return float(self.newton_gain(changes).max()) - _ARC_COST

    def newton_gain(self, changes: Array) -> Array:
        """Return what one step on the weight of each change (the middle axis) would gain."""
        slope = np.einsum("kcn,kn->c", changes, self._errors)
        expected = changes * self._p[:, None]
        variance = np.einsum("kcn,kcn->cn", expected, changes) - expected.sum(axis=0) ** 2
        curvature = np.maximum(variance @ self._cases.weights, 0) + _DAMPING
        return np.maximum(slope, 0) ** 2 / (2 * curvature)
