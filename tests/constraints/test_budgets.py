"""A budget buys the attributes that predict. The tables are synthetic."""

import numpy as np
import pandas as pd
import pytest
from oracle import chain_table

from bcopt import BayesNetClassifier, Dataset, Formulation, formulations, scores, solve
from bcopt.constraints import Budget, MaxAttributes
from bcopt.formulations import tan

ROWS = 600


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def y(rng):
    return rng.integers(2, size=ROWS)


def flipped(rng, column, share):
    return column ^ (rng.random(ROWS) < share)


def bought(columns, y, budget, method=None):
    clf = BayesNetClassifier((method or tan()).subject_to(budget), categorical="all")
    return {v for v, arcs in clf.fit(pd.DataFrame(columns), y).graph_.degree if arcs} - {"class"}


def decoys(rng, y):
    """Two columns that predict each other, two copies of a fair predictor, and a weaker one."""
    noise, fair = rng.integers(4, size=ROWS), flipped(rng, y, 0.2)
    return {"noise": noise, "echo": noise, "fair": fair, "copy": fair, "weak": flipped(rng, y, 0.3)}


@pytest.mark.parametrize("name", sorted(set(formulations.__all__) - {"given"}))
def test_every_method_buys_attributes_that_predict(rng, y, name):
    method = formulations.forest(1) if name == "forest" else getattr(formulations, name)()
    found = bought(decoys(rng, y), y, MaxAttributes(2), method)
    assert found in ({"fair", "weak"}, {"copy", "weak"})


def test_the_choice_of_attributes_is_a_solve_of_its_own_and_is_declared(rng, y):
    clf = BayesNetClassifier(formulations.ban().subject_to(MaxAttributes(2)), categorical="all")
    first, second = clf.fit(pd.DataFrame(decoys(rng, y)), y).solutions_
    assert (first.label, second) == ("attributes within the budget", clf.solution_)
    assert "first chosen" in second.caveats[0]


def test_an_objective_of_ones_own_is_never_changed(rng, y):
    def own(m):
        return m.arc["noise", "echo"]

    assert bought(decoys(rng, y), y, MaxAttributes(2), Formulation(own)) == {"noise", "echo"}


def test_solve_keeps_the_published_objective(rng, y):
    data = Dataset.from_table(pd.DataFrame(decoys(rng, y)), y, categorical="all")
    solution = solve(tan().subject_to(MaxAttributes(2)), data)
    assert solution.objective == pytest.approx(scores.dependence(data)["noise", "echo"])


def test_two_copies_of_noise_are_not_bought(rng, y):
    noise = rng.integers(4, size=ROWS)
    columns = {"noise": noise, "copy": noise, "a": flipped(rng, y, 0.3), "b": flipped(rng, y, 0.3)}
    assert bought(columns, y, MaxAttributes(2)) == {"a", "b"}


def test_the_best_predictor_is_not_bought_twice(rng, y):
    best = flipped(rng, y, 0.15)
    columns = {"best": best, "copy": best, "weaker": flipped(rng, y, 0.25)}
    assert bought(columns, y, MaxAttributes(2)) in ({"best", "weaker"}, {"copy", "weaker"})


def test_two_that_predict_only_together_are_bought_together(rng, y):
    key = rng.integers(2, size=ROWS)
    columns = {"a": flipped(rng, y, 0.3), "key": key, "b": flipped(rng, y, 0.3), "xor": key ^ y}
    assert bought(columns, y, MaxAttributes(2)) == {"key", "xor"}


def test_noise_with_many_values_is_not_bought(rng, y):
    columns = {"code": rng.integers(150, size=ROWS), "a": flipped(rng, y, 0.35)}
    assert bought(columns, y, MaxAttributes(1)) == {"a"}


def test_two_cheap_attributes_can_beat_a_dear_one(rng, y):
    columns = {name: flipped(rng, y, x) for name, x in {"dear": 0.2, "a": 0.22, "b": 0.22}.items()}
    assert bought(columns, y, Budget({"dear": 2, "a": 1, "b": 1}, 2)) == {"a", "b"}


def test_an_ample_budget_gives_plain_tan():
    X, y = chain_table(rows=200, names="abcde")
    X["noise"] = np.random.default_rng(0).choice(list("pq"), len(X))
    methods = tan(), tan().subject_to(MaxAttributes(6))
    plain, ample = (BayesNetClassifier(method).fit(X, y).solution_ for method in methods)
    assert (len(ample.arcs), ample.objective) == (len(plain.arcs), pytest.approx(plain.objective))
