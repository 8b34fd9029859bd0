"""Formulations as values, and what a user is told about a faulty component."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from oracle import chain_table, fit

from bcopt import BayesNetClassifier, Formulation, InfeasibleError, scores
from bcopt import constraints as c
from bcopt.formulations import ban, bcom, forest, itcan, tan


def test_changes_make_copies():
    base = tan(scores.KnnCMI())
    changed = base.subject_to(c.MaxDepth(2)).without(c.ArcCount)
    changed.set_params(objective__measure__k=7)
    assert base.objective.measure.k == 3
    assert list(map(type, changed.constraints)) == [c.Augmented, c.MaxParents, c.MaxDepth]
    assert len(base.constraints) == 3
    with pytest.raises(ValueError, match="neither a class nor"):
        base.without(c.ArcCount(3))


def test_set_params_reaches_inside_names_and_defaults():
    clf = BayesNetClassifier("itcan").set_params(formulation__search__cv=3, solver__gap=0.1)
    assert (clf.formulation.search.cv, clf.solver.gap) == (3, 0.1)


def test_a_component_may_use_the_name_rows():
    def own(m):
        m.block.rows = pyo.Constraint(expr=m.arc["a", "b"] == 1)
        yield sum(m.arc[arc] for arc in m.attribute_arcs) <= 1

    graph = fit(tan().without(c.ArcCount).subject_to(own)).graph_
    assert list(graph.subgraph("abc").edges) == [("a", "b")]


def test_fixed_variables_are_constraints():
    with pytest.raises(InfeasibleError):
        fit(tan().subject_to(lambda m: m.arc["a", "b"].fix(1), lambda m: m.arc["a", "b"].fix(0)))
    assert fit(tan().subject_to(lambda m: m.used["a"].fix(0))).selected_features_ == ["b", "c"]


@pytest.mark.parametrize("close", [lambda x: x.fix(0), lambda x: x.setub(0)])
def test_a_later_constraint_cannot_widen_a_bound(close):
    def closed(m):
        close(m.arc["a", "b"])
        close(m.arc["b", "a"])

    def widened(m):
        m.arc["a", "b"].setub(1)
        m.arc["b", "a"].setub(1)
        yield m.arc["c", "a"] <= 1

    assert fit(tan()).graph_.to_undirected().has_edge("a", "b")
    assert not fit(tan().subject_to(closed, widened)).graph_.to_undirected().has_edge("a", "b")


def test_a_forgotten_yield_is_noticed_after_a_fixed_arc():
    def forgetful(m):
        _ = m.arc["b", "c"] <= 0

    with pytest.warns(UserWarning, match="forgetful returned nothing"):
        fit(tan().subject_to(lambda m: m.arc["a", "b"].fix(1), forgetful))


def test_an_integer_variable_with_a_fractional_bound():
    def few(m):
        m.block.k = pyo.Var(domain=pyo.Integers, bounds=(0, 4 / 3))
        yield sum(m.arc[arc] for arc in m.attribute_arcs) <= m.block.k

    assert fit(tan().without(c.ArcCount).subject_to(few)).graph_.subgraph("abc").size() == 1


def product(m):
    m.block.z = pyo.Var(bounds=(0, 1))
    yield m.arc["a", "b"] * m.block.z <= 0


def not_finite(m):
    yield np.nan * m.arc["a", "b"] <= 1


def infinite(m):
    return np.inf * m.arc["a", "b"]


def misspelt(m):
    yield m.arc["a", "Class"] == 0


def forgets_to_yield(m):
    m.arc["a", "b"] == 0  # noqa: B015


def special_set(m):
    m.block.x = pyo.Var([1, 2])
    m.block.sos = pyo.SOSConstraint(var=m.block.x, sos=1)


def outside_its_block(m):
    m.block.model().stray = pyo.Constraint(expr=m.arc["a", "b"] == 1)
    return []


def even_domain(m):
    m.block.k = pyo.Var(within=pyo.RangeSet(0, 4, 2))
    yield m.arc["a", "b"] == m.block.k


def unbounded(m):
    m.block.free = pyo.Var()
    return m.block.free


@pytest.mark.parametrize(
    ("method", "error", "message"),
    [
        (tan().subject_to(product), ValueError, "product.*nonlinear"),
        (tan().subject_to(not_finite), ValueError, "not_finite.*not finite"),
        (tan().maximize(infinite), ValueError, "infinite.*not finite"),
        (tan().subject_to(misspelt), ValueError, "misspelt.*'Class'.*nearest is 'class'"),
        (tan(root="aa"), ValueError, "nearest is 'a'"),
        (tan().subject_to(forgets_to_yield), TypeError, "forgets_to_yield.*Yield"),
        (tan().subject_to(c.ClassIsRoot), TypeError, r"Write ClassIsRoot\("),
        (tan().subject_to(c.MaxParents(-1)), ValueError, "k must be"),
        (tan().subject_to(special_set), TypeError, "special_set.sos.*linear constraints"),
        (tan().subject_to(outside_its_block), ValueError, "outside its own m.block"),
        (tan().subject_to(even_domain), ValueError, "even_domain.k needs a domain"),
        (tan().maximize(unbounded), ValueError, "unbounded"),
        (tan(acyclicity="power"), ValueError, "nearest is 'powers'"),
        (tan(lambda data: {}), ValueError, "no finite value"),
        (ban("bde"), ValueError, "nearest is 'bdeu'"),
        ("tann", ValueError, "nearest is 'tan'"),
        ("forest", ValueError, "arcs"),
        (tan, TypeError, r"Write tan\(\)"),
    ],
)
def test_errors_name_the_cause(method, error, message):
    with pytest.raises(error, match=message):
        fit(method)


def test_relations_that_python_has_already_decided():
    def empty_sum(limit):
        return lambda m: [sum(m.arc[u, v] for u, v in []) <= limit]

    assert fit(tan().subject_to(empty_sum(0))).solution_.status == "optimal"
    with pytest.raises(InfeasibleError, match="lambda"):
        fit(tan().subject_to(empty_sum(-1)))


def test_a_component_may_bring_variables_and_suggest_a_start():
    def fairest(m):
        m.block.least = pyo.Var(domain=pyo.NonNegativeIntegers)
        m.block.rows = pyo.ConstraintList()
        for v in m.attributes:
            m.block.rows.add(m.block.least <= sum(m.arc[u, v] for u in m.nodes))
        m.suggest([("a", "b"), ("b", "a")])
        return m.block.least

    assert fit(Formulation(fairest)).solution_.objective == 1


@pytest.mark.parametrize(
    ("method", "columns", "message"),
    [
        (tan(acyclicity="order"), 300, "acyclicity='auto'"),
        (ban(max_parents=6).subject_to(lambda m: m.parent_sets(0)), 60, "parent sets.*candidates"),
        (tan().subject_to(c.MaxDepth(90)), 120, "Lower k"),
        (tan(), 1001, "attributes"),
    ],
)
def test_limits_name_the_way_out(method, columns, message):
    X = pd.DataFrame(np.random.default_rng(0).integers(2, size=(20, columns)), dtype=bool)
    with pytest.raises(ValueError, match=f"Too many.*{message}|Too many {message}"):
        fit(method, (X, np.arange(20) % 2))


def test_a_complete_model_that_is_too_large_is_refused_before_it_is_stated():
    with pytest.raises(ValueError, match="complete model on 300 attributes"):
        BayesNetClassifier(tan().subject_to(product)).build_model(np.eye(300), np.arange(300) % 2)


def test_a_failed_fit_leaves_the_last_one_whole():
    X, y = chain_table()
    clf = BayesNetClassifier().fit(X, y)
    before = clf.predict_proba(X)
    with pytest.raises(InfeasibleError):
        clf.set_params(formulation=tan().subject_to(c.ArcCount(0))).fit(X[["a", "b"]], y)
    assert np.array_equal(clf.predict_proba(X), before)


@pytest.mark.parametrize("method", [tan(), forest(1), itcan(), bcom()])
def test_the_papers_methods_solve_on_the_powers(method):
    solutions = fit(method).solutions_
    assert {solution.acyclicity for solution in solutions} == {"powers"}


def test_only_their_default_falls_back_in_a_complete_model(monkeypatch):
    monkeypatch.setattr("bcopt.limits.CONSTRAINTS", 100)
    model = BayesNetClassifier(tan()).build_model(*chain_table())
    assert model.acyclic.component("before") is not None
    with pytest.raises(ValueError, match="Too many constraints for a complete model"):
        BayesNetClassifier(tan(acyclicity="powers")).build_model(*chain_table())
