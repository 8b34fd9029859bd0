"""From structures to weighted networks."""

from dataclasses import replace

import numpy as np

from bcopt.aliases import Array
from bcopt.data.columns import LEAST_ROWS
from bcopt.data.counts import Counts
from bcopt.data.encoded import EncodedTable
from bcopt.data.settings import Settings
from bcopt.discriminative.candidates import Candidate, Candidates, Slot, fit_candidate
from bcopt.discriminative.logistic import fit_bumps
from bcopt.discriminative.sample import Sample
from bcopt.discriminative.voting import fit_vote
from bcopt.discriminative.weights import slot_scores, weigh
from bcopt.distributions.bumps import Scope, is_complete
from bcopt.distributions.nearby import LocalFactors, warped
from bcopt.distributions.warp import Warp
from bcopt.network.factored import Network
from bcopt.structure import class_families

# Only the most influential families get local factors, which bounds the time to predict.
_FAMILIES_WITH_BUMPS, _FAMILIES_WITH_VOTES = 32, 4
_VOTING_ATTRIBUTES = 8  # in more dimensions no row is near, and a search tree is of no help


def weighted_networks(
    counts: Counts, settings: Settings, structures: list[tuple[Array, Array]], local: bool
) -> list[Network]:
    """Fit a network to each adjacency matrix, which comes with its say in each class.

    The networks share their weights. With `local`, the first of them gets local factors.
    """
    candidates = Candidates.of(counts, settings)
    sample = candidates.sample
    offered = [(candidates.of_structure(adjacency), say) for adjacency, say in structures]
    scores = slot_scores(candidates, offered)
    (weights,), _ = weigh(sample, [list(scores.values())])

    local_factors = None
    if local and len(sample.prior) > 1 and len(sample.table) >= LEAST_ROWS:
        adjacency, say = structures[0]
        scopes = _scopes(sample.table, adjacency, _influence(sample, scores, weights))
        if scopes:
            local_factors, weights = _add_local_factors(sample, scopes, say, scores, weights)

    by_slot = dict(zip(scores, weights.tolist(), strict=True))
    first, *others = (_network(sample, factors, by_slot) for factors, _ in offered)
    return [replace(first, local=local_factors), *others]


def _network(sample: Sample, offered: dict[Slot, Candidate], weights: dict[Slot, float]) -> Network:
    factors, kept = [], []
    for slot, candidate in offered.items():
        if weights.get(slot) and (
            factor := fit_candidate(sample.counts, sample.settings, candidate)
        ):
            factors.append(factor)
            kept.append(weights[slot])
    return Network(sample.prior, factors, np.array(kept))


def _influence(sample: Sample, scores: dict[Slot, Array], weights: Array) -> Array:
    """Return how far each node's weighted factors part the classes, in the mean."""
    influence = np.zeros(len(sample.table.sizes))
    for (slot, values), weight in zip(scores.items(), weights, strict=True):
        if weight:
            influence[slot.child] += weight * values.std(axis=0).mean()
    return influence


def _scopes(table: EncodedTable, adjacency: Array, influence: Array) -> list[Scope]:
    """List the families that hold the class and have a row without gaps, the most telling first."""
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
    sample: Sample, scopes: list[Scope], say: Array, scores: dict[Slot, Array], weights: Array
) -> tuple[LocalFactors | None, Array]:
    """Fit local factors and weigh them with the others, whose new weights are returned too."""
    table, scopes = sample.table, scopes[:_FAMILIES_WITH_BUMPS]
    numeric = sorted({v for scope in scopes for v in scope.columns} & set(table.continuous))
    warps = {v: Warp.fit(table.rows.values[v], table.weights) for v in numeric}
    rows = warped(table.rows, warps)
    voted = [fit_vote(sample, rows, scope) for scope in _voting_scopes(table, scopes)]
    votes = [each for each in voted if each]
    bumps, bump_scores = fit_bumps(sample, rows, scopes)

    # Pooling multiplies this network by its say, and the weights need not make up for that.
    boost = 1 / (say.max() or 1)
    relative_say = boost * say[:, None]
    vote_scores = [relative_say * each for _, by_rank in votes for each in by_rank]
    groups = [list(scores.values()), vote_scores, [relative_say * bump_scores]]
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
