"""Between a network's local factors and their record, and the check of those that are loaded."""

import numpy as np

from bcopt.aliases import Array
from bcopt.data.columns import Column, Numeric
from bcopt.distributions.bumps import Bumps, Scope
from bcopt.distributions.nearby import LocalFactors
from bcopt.distributions.vote import Vote
from bcopt.distributions.warp import Warp
from bcopt.modelfile.version2 import BumpsV2, LocalFactorsV2, VoteV2, WarpV2


def local_record(local: LocalFactors) -> LocalFactorsV2:
    return LocalFactorsV2(
        warps=[WarpV2(column=v, knots=w.knots, images=w.images) for v, w in local.warps.items()],
        votes=[_vote_record(vote) for vote in local.votes],
        bumps=_bumps_record(local.bumps) if local.bumps else None,
    )


def restored_local(r: LocalFactorsV2) -> LocalFactors:
    return LocalFactors(
        {warp.column: Warp(warp.knots, warp.images) for warp in r.warps},
        [
            Vote(v.child, v.columns, v.metric, v.centres, v.counts, v.ranks, v.weights)
            for v in r.votes
        ],
        _bumps(r.bumps) if r.bumps else None,
    )


def _vote_record(vote: Vote) -> VoteV2:
    return VoteV2(
        child=vote.child,
        columns=vote.columns,
        metric=vote.metric,
        centres=vote.centres,
        counts=vote.counts,
        ranks=vote.ranks,
        weights=vote.weights,
    )


def _bumps_record(bumps: Bumps) -> BumpsV2:
    return BumpsV2(
        families=[(scope.child, scope.columns) for scope in bumps.scopes],
        sharpness=bumps.sharpness,
        centres=list(bumps.centres.items()),
        heights=bumps.heights,
        offsets=bumps.offsets,
    )


def _bumps(r: BumpsV2) -> Bumps:
    scopes = [Scope(child, columns) for child, columns in r.families]
    return Bumps(scopes, r.sharpness, dict(r.centres), r.heights, r.offsets)


def local_fault(
    local: LocalFactors, arcs: Array, columns: list[Column], classes: int
) -> str | None:
    """Name the first thing in which local factors do not fit their network, or return None."""
    scopes = [Scope(vote.child, vote.columns) for vote in local.votes]
    scopes += local.bumps.scopes if local.bumps else []
    for child, read in scopes:
        family = {child, *arcs[arcs[:, 1] == child, 0].tolist()} & set(range(len(columns)))
        if not read or not family.issuperset(read) or not 0 <= child <= len(columns):
            return f"a local factor of column {child} does not fit its family"
    numeric = {v for v, column in enumerate(columns) if isinstance(column, Numeric)}
    needed = {v for scope in scopes for v in scope.columns} & numeric
    if not (needed <= set(local.warps) <= numeric and all(map(_sound_warp, local.warps.values()))):
        return "the warps do not fit the numeric columns"
    for vote in local.votes:
        if not (numeric.issuperset(vote.columns) and _sound_vote(vote, classes)):
            return f"the vote of column {vote.child} is inconsistent"
    if local.bumps and not _sound_bumps(local.bumps, numeric, classes):
        return "the bumps are inconsistent"
    return None


def _finite(array: Array, *shape: int) -> bool:
    return array.shape == shape and array.dtype.kind == "f" and bool(np.isfinite(array).all())


def _sound_warp(warp: Warp) -> bool:
    count = warp.knots.size
    return (
        count > 0
        and _finite(warp.knots, count)
        and _finite(warp.images, count)
        and bool((np.diff(warp.knots) > 0).all())
    )


def _sound_vote(vote: Vote, classes: int) -> bool:
    count, dimension = len(vote.centres), len(vote.columns)
    return (
        count > 0
        and _finite(vote.metric, dimension, dimension)
        and _finite(vote.centres, count, dimension)
        and _finite(vote.counts, count, classes)
        and bool((vote.counts >= 0).all())
        and min(vote.ranks, default=0) > 0
        and _finite(vote.weights, len(vote.ranks))
    )


def _sound_bumps(bumps: Bumps, numeric: set[int], classes: int) -> bool:
    count = len(bumps.heights)

    def fit_the_heights(v: int, values: Array) -> bool:
        members = values.shape[:1] if values.ndim == 2 and v not in numeric else ()
        return values.size > 0 and _finite(np.where(np.isnan(values), 0.0, values), *members, count)

    return (
        count > 0
        and 0 < bumps.sharpness < np.inf
        and all(v in bumps.centres for scope in bumps.scopes for v in scope.columns)
        and all(fit_the_heights(v, values) for v, values in bumps.centres.items())
        and _finite(bumps.heights, count, classes)
        and _finite(bumps.offsets, len(bumps.scopes), classes)
    )
