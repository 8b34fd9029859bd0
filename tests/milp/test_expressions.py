import numpy as np
import pyomo.environ as pyo
import pytest
from enumeration import all_graphs
from oracle import chain_table, solve_bare
from random_models import Case, check_every_way, row, with_products

from bcopt import BayesNetClassifier, Formulation


@pytest.mark.parametrize("seed", range(1, 3))
def test_products_in_rows(seed):
    check_every_way(seed, [row, row])


@pytest.mark.parametrize("seed", range(2))
def test_products_in_objectives(seed):
    check_every_way(seed, [], [with_products])


@pytest.mark.parametrize("acyclicity", ["powers", "order"])
@pytest.mark.parametrize("seed", range(3))
def test_the_complete_model_is_linear_and_has_the_same_optimum(seed, acyclicity):
    case = Case(np.random.default_rng(seed), all_graphs(), with_products, [row], None, acyclicity)
    model = BayesNetClassifier(case.method).build_model(*chain_table())
    parts = [model.objective.expr, *(x.body for x in model.component_data_objects(pyo.Constraint))]
    assert max(part.polynomial_degree() for part in parts) == 1
    pyo.SolverFactory("scip_direct").solve(model)
    assert pyo.value(model.objective) == pytest.approx(case.values[case.allowed].max())


@pytest.mark.parametrize(
    "objective",
    [
        lambda m: -((m.arc_count(m.nodes, m.nodes) - 3.2) ** 2),
        lambda m: (m.arc["a", "b"] + m.arc["b", "c"] - m.reach["a", "c"] / 2) ** 3 / 4,
        lambda m: m.arc["a", "b"] ** 0 + m.arc["a", "b"] * m.arc["b", "a"],
        lambda m: m.arc["a", "b"] * m.arc["b", "c"] * m.arc["c", "a"] - (1 - m.used["a"]),
    ],
)
def test_powers_quotients_and_products_that_no_graph_has(objective):
    best = objective(all_graphs()).max()
    assert solve_bare(Formulation(objective)).objective == pytest.approx(best)


def test_a_components_own_binary_and_fixed_variables_may_be_factors():
    def objective(m):
        m.block.switch, m.block.price = pyo.Var(domain=pyo.Binary), pyo.Var()
        m.block.price.fix(2.5)
        return m.block.price * m.block.switch * m.arc_count(["a"], m.nodes) - m.block.switch

    solution = solve_bare(Formulation(objective))
    assert solution.objective == 2.5 * 3 - 1
    assert solution.values == {"objective": {"switch": 1, "price": 2.5}}


@pytest.mark.parametrize(
    "term",
    [
        lambda arc, count: arc * count,
        lambda arc, count: count**2,
        lambda arc, count: arc**0.5,
        lambda arc, count: 1 / (1 + arc),
        lambda arc, count: abs(arc),
    ],
)
def test_no_other_nonlinear_term_is_taken(term):
    def objective(m):
        m.block.count = pyo.Var(domain=pyo.Integers, bounds=(0, 2))
        return term(m.arc["a", "b"], m.block.count)

    with pytest.raises(ValueError, match=r"objective.*nonlinear"):
        solve_bare(Formulation(objective))
