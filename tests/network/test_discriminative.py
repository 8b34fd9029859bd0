"""What the weights, the discriminative search and the ensemble achieve."""

from itertools import count, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from oracle import chain_table, fit
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss

from bcopt import (
    BayesNetEnsemble,
    Dataset,
    Formulation,
    Highs,
    UnprovedWarning,
    formulations,
    load_table,
    objectives,
    solve,
)
from bcopt import constraints as c

IRIS = load_iris(return_X_y=True, as_frame=True)


def test_weights_undo_double_counting():
    X, y = chain_table(rows=1200, names="ab")
    copies = X.assign(**{f"a{i}": X.a for i in range(6)})

    def loss(table, **options):
        clf = fit("naive_bayes", (table[:600], y[:600]), **options)
        return log_loss(y[600:], clf.predict_proba(table[600:]))

    assert loss(copies) > loss(X) + 0.1
    assert loss(copies, weights=True) < loss(X) + 0.02


@pytest.mark.parametrize("density", ["auto", "discrete", "gaussian", "kde"])
@pytest.mark.parametrize(
    "name", [x for x in formulations.__all__ if x not in ("aode", "forest", "given")]
)
def test_weights_work_with_any_formulation(name, density):
    X, y = IRIS
    clf = fit(name, (X[::2], y[::2]), weights=True, density=density)
    assert clf.score(X[1::2], y[1::2]) > 0.85
    assert clf.predict_proba(X[:1] * np.nan)[0] == pytest.approx(1 / 3)


def parity_table(rows=400):
    X = pd.DataFrame(np.random.default_rng(0).random((rows, 6)) < 0.5, columns=list("abcdef"))
    return X, (X.a ^ X.b).astype(int).rename("class")


def test_the_discriminative_network_finds_parity_and_drops_noise():
    clf = fit("discriminative", parity_table())
    assert clf.score(*parity_table()) == 1
    assert {"a", "b"} <= set(clf.selected_features_) != set("abcdef")
    assert "screened" in str(clf.solution_)


def test_a_constraint_that_no_first_step_meets():
    rules = [c.Require(u, "f") for u in "cde"]
    clf = fit(formulations.discriminative().subject_to(*rules), parity_table())
    assert set("cde") <= set(clf.graph_.pred["f"])
    assert clf.score(*parity_table()) == 1


def test_the_ensembles_time_limit_covers_its_members():
    with pytest.warns(UnprovedWarning):
        ensemble = BayesNetEnsemble(solver=Highs(time_limit=0)).fit(*IRIS)
    assert len(ensemble.estimators_) == 1
    assert ensemble.score(*IRIS) > 0.9


def test_ctrl_c_between_members_keeps_those_that_are_fitted():
    seeds = set()

    def press_at_the_third(m):
        seeds.add(m.data.seed)
        if len(seeds) == 3:
            raise KeyboardInterrupt
        return []

    with pytest.warns(UnprovedWarning, match="2 of 5"):
        ensemble = BayesNetEnsemble(constraints=[press_at_the_third]).fit(*IRIS)
    assert ensemble.score(*IRIS) > 0.9


def test_an_ensemble_starts_no_member_that_would_pass_its_deadline(monkeypatch):
    """Each member seems to take 400 seconds, none of them in the solver."""
    monkeypatch.setattr("bcopt.estimators.ensemble.monotonic", count(step=400).__next__)
    with pytest.warns(UnprovedWarning, match="time limit was reached: only 2 of 4"):
        ensemble = BayesNetEnsemble(4, solver=Highs(time_limit=1000)).fit(*IRIS)
    assert [member.solver.time_limit for member in ensemble.estimators_] == [1000, 600]
    assert [member.solution_.status for member in ensemble.estimators_] == ["optimal", "time_limit"]


def test_a_users_own_discriminative_method_gives_the_built_in_result():
    def gain(m):
        near = nx.DiGraph(m.start)
        near.add_nodes_from(m.nodes)
        for child in m.attributes:
            kept = [u for u in near.pred[child] if u != m.target]
            grown = [(*kept, u, m.target) for u in m.attributes if u not in (child, *kept)]
            m.restrict(child, [(), (*kept, m.target), *grown])
        return m.arc_sum(objectives.held_out_gains(m.data, m.start, m.allowed))

    def four_steps(formulation, task):
        data, reached = task.data, [(task.data.target, v) for v in task.data.attributes]
        for _ in range(4):
            near = nx.DiGraph(reached)
            near.add_nodes_from(data.nodes)
            pairs = product(data.nodes, data.attributes)
            within = [(u, v) for u, v in pairs if not nx.has_path(near, v, u)]
            found = task.solve(formulation, within=within, start=reached)
            reached = found.arcs
        return [(found, 1.0)]

    X, y = load_table("wine")
    table = X.iloc[:, :8], y  # so few attributes that all are candidates
    own = Formulation(gain, [c.ClassIsRoot(), c.MaxParents(4)], search=four_steps)
    mine, built_in = fit(own, table, weights=True), fit("discriminative", table)
    assert set(mine.graph_.edges) == set(built_in.graph_.edges)
    assert len(mine.graph_.edges) > 8
    assert mine.predict_proba(table[0]) == pytest.approx(built_in.predict_proba(table[0]))


def test_gains_do_not_depend_on_what_was_solved_before():
    data, fresh = (Dataset.from_table(*IRIS) for _ in range(2))
    naive_bayes = [(data.target, v) for v in data.attributes]
    solve(formulations.discriminative(), data)
    after, before = (objectives.held_out_gains(each, naive_bayes) for each in (data, fresh))
    assert (after == before).all()


def test_gains_refuse_what_they_cannot_price():
    with pytest.raises(ValueError, match="has none"):
        objectives.held_out_gains(Dataset.from_table(IRIS[0]), [])
    with pytest.raises(ValueError, match=r"shape \(5, 5\)"):
        objectives.held_out_gains(Dataset.from_table(*IRIS), [], np.ones((4, 4)))


def test_an_arc_that_the_user_fixes_survives_the_screening():
    method = formulations.discriminative(candidates=1).subject_to(lambda m: m.arc["e", "f"].fix(1))
    clf = fit(method, parity_table())
    assert clf.graph_.has_edge("e", "f")
    assert clf.score(*parity_table()) == 1


def test_a_fallback_says_that_the_objective_did_not_choose_it():
    method = formulations.discriminative().subject_to(c.Require("c", "f"), c.Forbid("class", "f"))
    clf = fit(method, parity_table())
    assert "did not choose it" in " ".join(clf.solutions_[0].caveats)
    assert clf.score(*parity_table()) == 1  # the search went on from there


def test_a_search_that_sees_few_arcs_looks_at_all_before_it_stops():
    method = formulations.discriminative().set_params(search__subsample=1e-9)
    assert fit(method, parity_table()).score(*parity_table()) == 1
