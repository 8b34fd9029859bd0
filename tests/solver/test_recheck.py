"""The recheck, on answers that a solver's tolerances would let through."""

from itertools import product

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import LinearConstraint, milp

from bcopt import Formulation
from bcopt.data.dataset import Nodes
from bcopt.milp.finish import finish
from bcopt.milp.formulation import specification_of
from bcopt.milp.model import Model
from bcopt.milp.program import Constraints
from bcopt.solver import recheck
from bcopt.solver.backends import Outcome
from bcopt.solver.parts import NAMES


def program_of(rows, domain=pyo.Reals, bounds=(0, 2)):
    """Return a program whose columns are a zero, the arcs ab and ba, and a variable z."""

    def constraint(m):
        m.block.z = pyo.Var(domain=domain, bounds=bounds)
        return rows(m.arc["a", "b"], m.arc["b", "a"], m.block.z)

    statement = specification_of(Formulation(None, [constraint]), Nodes(["a", "b"], None))
    return finish(Model(statement).add_objectives(), NAMES)[0]


def point(ab, ba, z):
    return np.array([0, ab, ba, z], dtype=float)


def highest_z(columns, bounds, rows):
    lower, upper = bounds
    result = milp([-1], bounds=(lower, upper), constraints=LinearConstraint(*rows))
    return Outcome("optimal", result.x) if result.success else Outcome("infeasible")


def polished(program, x, solve=highest_z):
    return recheck.polished(program, program.constraints, x, solve)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((1 - 1e-7, 1e-7, 0.5), (1, 0, 0.5)),
        ((1, 0, 1 + 1e-12), (1, 0, 1)),
        ((1, 0, 1 + 1e-6), (1, 0, 1 + 1e-6)),
        ((1, 0, 2 + 1e-6), (1, 0, 2)),
        ((1, 0, -1e-6), (1, 0, 0)),
        ((1, 1e-3, 0), None),
        ((1 - 1e-3, 0, 0), None),
    ],
)
def test_rounding(given, expected):
    whole = recheck.rounded(program_of(lambda ab, ba, z: []), point(*given))
    assert (None if whole is None else tuple(whole[1:])) == expected


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize(
    ("coefficients", "limit", "x", "broken"),
    [
        ([0.1, 0.2], 0.3, [1, 1], False),
        ([0.1, 0.2], 0.3 - 1e-11, [1, 1], True),
        ([0.1, 0.2], 0.4, [1, 1], False),
        ([-0.1, -0.2], 0.3 - (0.1 + 0.2), [0, 0], False),
        ([1, -1e7], 0, [1e-6, 0], True),
        ([0.1, -0.3], 0, [-3e6 + 1e-8, -1e6], False),
        ([0.1, -0.3], 0, [3e6 + 1e-4, 1e6], True),
    ],
)
def test_a_row_may_miss_by_rounding_alone(coefficients, limit, x, broken, scale, sign):
    sides = sorted([-sign * np.inf, sign * scale * limit])
    rows = Constraints.of([2], [1, 2], sign * scale * np.array(coefficients), *sides)
    assert recheck.broken(rows, np.array([0.0, *x])).tolist() == [broken]


@pytest.mark.parametrize("z", [0, 0.5, 1.9])
def test_continuous_values_are_made_the_best_that_the_arcs_allow(z):
    program = program_of(lambda ab, ba, z: [3 * z <= 1 + ab + 3 * ba, ab + ba <= 1])
    assert polished(program, point(1, 0, z)) == pytest.approx(point(1, 0, 2 / 3))
    assert polished(program, point(1, 1, z)) is None


def test_a_row_with_a_lower_side_is_mended_too():
    program = program_of(lambda ab, ba, z: [ab - 3 * z >= -1])
    assert polished(program, point(1, 0, 1.9)) == pytest.approx(point(1, 0, 2 / 3))


def test_a_value_that_is_all_but_whole_is_made_whole_unless_a_row_forbids_it():
    assert polished(program_of(lambda ab, ba, z: [z <= 1 + ab / 1e11]), point(1, 0, 0))[-1] == 1
    assert polished(program_of(lambda ab, ba, z: [z <= 1 - ab / 1e11]), point(1, 0, 0))[-1] < 1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_big_m_cannot_turn_a_tolerance_into_an_arc(sign):
    def rows(ab, ba, z):
        return [sign * z >= ab / 1e9, sign * z <= ba]

    program = program_of(rows, bounds=(-2, 2))
    assert polished(program, point(1, 0, sign * 1e-9)) is None
    assert polished(program, point(1, 1, sign * 1e-9)) is not None


@pytest.mark.parametrize("sign", [1, -1])
def test_polishing_allows_for_rounding_on_both_sides(sign):
    def row(ab, ba, z):
        spare = z - 1e9 * (0.1 + 0.2) * ab
        return [spare >= 0 if sign > 0 else -spare <= 0]

    program = program_of(row, bounds=(0, 3e8))
    assert polished(program, point(1, 1, 3e8))[-1] == pytest.approx(3e8)


def test_without_continuous_columns_no_solver_is_asked():
    for domain, bounds in [(pyo.Integers, (0, 2)), (pyo.Reals, (1, 1))]:
        program = program_of(lambda ab, ba, z: [ab + ba <= z], domain, bounds)
        assert polished(program, point(1, 0, 1), solve=None).tolist() == [0, 1, 0, 1]
        assert polished(program, point(1, 1, 1), solve=None) is None


@pytest.mark.parametrize("outcome", [Outcome("failed"), Outcome("optimal", np.zeros(1))])
def test_a_solver_that_cannot_mend_a_row_is_not_trusted(outcome):
    program = program_of(lambda ab, ba, z: [z >= ab])
    with pytest.raises(ValueError, match="cannot be trusted"):
        polished(program, point(1, 0, 1.5), lambda *_: outcome)


@pytest.mark.parametrize(
    ("rows", "domain", "removed"),
    [
        (lambda ab, ba, z: [], pyo.Binary, [(1, 0, 1)]),
        (lambda ab, ba, z: [ab + z <= 1 + ba / 1e9], pyo.Reals, [(1, 0, 0), (1, 0, 1)]),
        (lambda ab, ba, z: [ab + z <= 2 - 1e-9], pyo.Binary, [(1, 0, 1), (1, 1, 1)]),
        (lambda ab, ba, z: [ab + z <= 1.5], pyo.Reals, [(1, 0, 0), (1, 0, 1)]),
    ],
)
def test_an_exclusion_removes_only_answers_with_the_same_fault(rows, domain, removed):
    row = recheck.exclusion(program_of(rows, domain, (0, 1)), point(1, 0, 1))
    answers = product([0, 1], repeat=3)
    assert [x for x in answers if recheck.broken(row, point(*x)).any()] == removed


@pytest.mark.parametrize("bounds", [(0, 2), (-1, 1)])
def test_an_answer_with_a_general_integer_cannot_be_excluded(bounds):
    program = program_of(lambda ab, ba, z: [ab + z <= 2 - 1e-9], pyo.Integers, bounds)
    with pytest.raises(ValueError, match="cannot be trusted"):
        recheck.exclusion(program, point(1, 0, 1))
