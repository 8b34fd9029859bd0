"""Left-out scores against refitting without the row. All tables but iris are synthetic."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from oracle import chain_table
from scipy.optimize import minimize
from scipy.special import log_softmax, pseudo_huber
from sklearn.datasets import load_iris, make_moons

from bcopt import Dataset
from bcopt.data.table import Counts
from bcopt.network import leave_one_out
from bcopt.network.discriminative import fit_knn, fit_rbfs, near_groups
from bcopt.network.leave_one_out import (
    CandidateFactor,
    CandidateFactors,
    Sample,
    fit_candidate,
    fit_weights,
)
from bcopt.network.local_factors import Scope

IRIS = load_iris(return_X_y=True, as_frame=True)


def sample_of(X, y, **options):
    data = Dataset.from_table(X, y, **options)
    return Sample(data._counts, data._settings)


def some_heavy(rows):
    """Mostly 1, so that the table does not look as if it had been entered several times."""
    return np.where(np.arange(rows) % 5, 1, 3)


def refitted(sample, candidate):
    """Return classes by rows: each row's scores under a fit to what stays when it leaves."""
    table, scores = sample.table, []
    for i in range(len(table)):
        weights = table.weights - sample.leaving * (np.arange(len(table)) == i)
        others = Counts(table.reweighted(np.flatnonzero(weights), weights[weights > 0]))
        factor = fit_candidate(others, sample.settings, candidate)
        scores.append(factor.log_likelihood(table.rows.take([i])))
    return np.vstack(scores).T


@pytest.mark.parametrize("smoothing", ["hierarchical", 0.5])
def test_tables_equal_refitting(smoothing):
    X, y = chain_table(rows=40, names="abcd", classes=3)
    X.loc[::7, "d"] = None
    sample = sample_of(X, y, smoothing=smoothing, missing="ignore", sample_weight=some_heavy(40))
    found = leave_one_out.tables(sample, 3, [2], extra=[0, 1])
    for i in range(2):
        expected = refitted(sample, CandidateFactor("table", 3, (2, i)))
        assert found[:, i] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", ["class", "shared"])
def test_regressions_are_near_refitting(kind):
    """The pooled covariance keeps the row, so the two differ a little, far less than in-sample."""
    sample = sample_of(*(part[::3] for part in IRIS), sample_weight=some_heavy(50))
    candidate, table = CandidateFactor(kind, 3, (0, 2)), sample.table
    own = table.labels, np.arange(len(table))
    exact = refitted(sample, candidate)[own]
    inside = fit_candidate(sample.counts, sample.settings, candidate).log_likelihood(table.rows)
    found = CandidateFactors(sample).scores(candidate)[own]
    assert abs(np.mean(found - exact)) < 0.3 * np.mean(inside.T[own] - exact)


def test_a_heavy_row_leaves_whole_unless_chance_explains_it():
    rng = np.random.default_rng(0)
    distinct = sample_of(rng.normal(size=(60, 3)), np.arange(60) % 2, sample_weight=some_heavy(60))
    assert distinct.leaving == pytest.approx(distinct.table.weights)
    assert distinct.leaving.max() == pytest.approx(3 * distinct.leaving.min())
    crowded = sample_of(rng.random((2000, 3)) < 0.5, np.arange(2000) % 2)
    assert len(crowded.table) == 16
    assert set(crowded.leaving) == {1}


def test_the_first_rows_stand_for_the_weighted_table():
    rng = np.random.default_rng(0)
    y, heavy = np.arange(6000) % 2, np.arange(6000) % 20 == 1
    weights = np.where(heavy, 30, 1)
    cases = sample_of(rng.normal(size=(6000, 2)), y, sample_weight=weights).first(1500)
    share = np.average(cases.labels, weights=cases.weights)
    assert share == pytest.approx(np.average(y, weights=weights), abs=0.02)


def moons(rows, **options):
    X, y = make_moons(rows, noise=0.3, random_state=0)
    return sample_of(pd.DataFrame(X), y, **options)


def test_knn_equals_counting_the_other_rows():
    sample = moons(120, sample_weight=some_heavy(120))
    table = sample.table
    knn, found = fit_knn(sample, table.rows, Scope(0, (0, 1)))
    points = np.column_stack([table.rows.values[0], table.rows.values[1]]) @ knn.metric
    groups, class_counts = near_groups(points), np.eye(2)[table.labels] * table.weights[:, None]
    own = ((points[:, None] - points[groups].mean(axis=1)) ** 2).sum(axis=2).argmin(axis=1)
    own[groups] = np.arange(len(groups))[:, None]
    shares = (table.class_totals + 0.5) / (table.total + 1)
    for i in range(120):
        centres = np.array([points[group[group != i]].mean(axis=0) for group in groups])
        squared = ((centres - points[i]) ** 2).sum(axis=1)
        for rank, scores in zip(knn.ranks, found, strict=True):
            reach = np.sort(squared)[rank - 1]
            closeness = (np.maximum(reach - squared, 0) / (reach + 1e-3)) ** 2
            tally = np.delete(closeness[own], i) @ np.delete(class_counts, i, axis=0)
            smoothed = (tally + 0.3 * shares) / (tally.sum() + 0.3)
            assert scores[:, i] == pytest.approx(np.log(smoothed / shares), abs=1e-5)


def test_a_row_leaves_a_centre_that_it_shares():
    level, y = np.arange(60) % 2, np.arange(60) % 3 == 0
    others = np.random.default_rng(0).normal(size=(60, 2))
    sample = sample_of(np.column_stack([level, others]), y, sample_weight=some_heavy(60))
    table, shares = sample.table, (sample.table.class_totals + 0.5) / (sample.table.total + 1)
    found = fit_knn(sample, table.rows, Scope(0, (0,)))[1][0]
    alike = (table.rows.values[0][:, None] == table.rows.values[0]) & ~np.eye(60, dtype=bool)
    tallies = (alike * table.weights) @ np.eye(2)[table.labels]
    smoothed = (tallies + 0.3 * shares) / (tallies.sum(axis=1, keepdims=True) + 0.3)
    assert found == pytest.approx(np.log(smoothed / shares).T, abs=1e-3)


def test_knn_counts_every_row_at_a_bounded_number_of_centres():
    sample = moons(9000)
    knn, _ = fit_knn(sample, sample.table.rows, Scope(0, (0, 1)))
    assert 1500 < len(knn.centres) <= 2048
    assert knn.counts.sum(axis=0) == pytest.approx(sample.table.class_totals)


def test_knn_gives_up_a_parent_that_is_noise():
    X, y = make_moons(400, noise=0.1, random_state=0)
    sample = sample_of(np.column_stack([X, np.random.default_rng(0).normal(size=400)]), y)
    assert fit_knn(sample, sample.table.rows, Scope(0, (0, 2, 1)))[0].columns == (0, 1)


def test_rbfs_are_near_refitting():
    sample, scopes = moons(30), [Scope(0, (0, 1)), Scope(1, (1,))]
    table = sample.table

    def own_leads(scores):
        return (scores[1] - scores[0]) * (2 * table.labels - 1)

    def scores_of(rbfs, rows):
        return sum(values for _, values in rbfs.log_scores(rows)).T

    def without(i):
        others = moons(30)
        weights = np.where(np.arange(30) == i, 1e-9, 1)
        others.table, others.leaving = replace(table, weights=weights), weights
        others.scored = others.first(30)
        return scores_of(fit_rbfs(others, table.rows, scopes)[0], table.rows.take([i]))

    rbfs, found = fit_rbfs(sample, table.rows, scopes)
    exact = own_leads(np.hstack([without(i) for i in range(30)]))
    inside = own_leads(scores_of(rbfs, table.rows))
    assert np.median(abs(own_leads(found) - exact)) < 0.3 * np.median(inside - exact)


def test_weights_minimise_the_stated_loss():
    sample = sample_of(*IRIS, sample_weight=some_heavy(150))
    candidates, cases = CandidateFactors(sample), sample.scored
    groups = [
        [candidates.scores(CandidateFactor(kind, v, ())) for v in range(4)]
        for kind in ("table", "class")
    ]

    def penalised_loss(w):
        scores = np.tensordot(w, np.concatenate(groups), 1) + sample.prior[:, None]
        loss = -log_softmax(scores, axis=0)[cases.labels, np.arange(len(cases))] @ cases.weights
        departures = w - w.reshape(2, 4).mean(axis=1).repeat(4)
        return loss + 30 * pseudo_huber(0.2, departures).sum() + w @ w

    best = minimize(penalised_loss, np.ones(8), bounds=[(0, None)] * 8).fun
    found = np.concatenate(fit_weights(sample, groups).weights)
    assert penalised_loss(found) == pytest.approx(best, rel=0.01)
