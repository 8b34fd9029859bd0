"""A written model means to another solver what it means to bcopt."""

import highspy
import pyomo.environ as pyo
import pytest
from oracle import chain_table

import bcopt


def nearly_four(m):
    m.block.t = pyo.Var(domain=pyo.Integers, bounds=(0.5, 3.99999995))
    return m.block.t


def on_a_block_that_is_off(m):
    m.block.off = pyo.Block([1, 2])
    off = m.block.off[2]
    off.t = pyo.Var(bounds=(0, 3))
    off.cap = pyo.Constraint(expr=off.t <= 1)
    m.block.off.deactivate()
    return off.t


@pytest.mark.parametrize("suffix", ["lp", "mps"])
@pytest.mark.parametrize("objective", [nearly_four, on_a_block_that_is_off])
def test_a_file_has_the_optimum_of_the_solve(objective, suffix, tmp_path):
    clf, path = bcopt.BayesNetClassifier(bcopt.Formulation(objective)), tmp_path / f"m.{suffix}"
    bcopt.write_model(clf.build_model(*chain_table()), path)
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.readModel(str(path))
    highs.run()
    assert highs.getObjectiveValue() == clf.fit(*chain_table()).solution_.objective == 3
