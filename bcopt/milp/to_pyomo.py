"""Writing compiled constraints back as Pyomo's, for a complete model."""

from collections.abc import Iterable
from typing import Any

import pyomo.core as pyo
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from bcopt.milp.builder import Builder
from bcopt.milp.expressions import Linear
from bcopt.milp.program import ZERO, Constraints

# Made on demand, so these names must stay free. Pyomo's own are found with hasattr.
_RESERVED = {"closed_arc", "family", "product", "used", "objective", "then", "legend"}


def free_name(block: Any, stem: str) -> str:
    name, copies = stem, 1
    while name in _RESERVED or hasattr(block, name):
        copies += 1
        name = f"{stem}_{copies}"
    return name


def weighted_sum(coefficients: Iterable[float], variables: Iterable[Any]) -> Any:
    """Return Σ coefficient · variable, several times faster than Python's sum."""
    terms = zip(coefficients, variables, strict=True)
    return LinearExpression(list(map(MonomialTermExpression, terms)))


def as_expression(builder: Builder, linear: Linear) -> Any:
    columns, values = linear.entries()
    return _terms(builder, columns.tolist(), values.tolist()) + linear.constant


def as_relation(builder: Builder, lower: float, body: Linear, upper: float) -> Any:
    columns, values = body.entries()
    return _bounded(lower, _terms(builder, columns.tolist(), values.tolist()), upper)


def write_constraints(builder: Builder, block: Any, name: str, constraints: Constraints) -> None:
    """Append constraints to the list of that name on a block."""
    if block.component(name) is None:
        block.add_component(name, pyo.ConstraintList())
    written, starts = block.component(name), constraints.matrix.indptr.tolist()
    columns, values = constraints.matrix.indices.tolist(), constraints.matrix.data.tolist()
    for i, (lower, upper) in enumerate(
        zip(constraints.lower.tolist(), constraints.upper.tolist(), strict=True)
    ):
        entries = slice(starts[i], starts[i + 1])
        written.add(_bounded(lower, _terms(builder, columns[entries], values[entries]), upper))


def _terms(builder: Builder, columns: list[int], values: list[float]) -> Any:
    if not any(columns):  # Pyomo refuses a constraint without a variable, so it gets one that is 0
        return builder.arc_variable(0, 0)
    variables = builder.register.variables
    terms = [(x, variables[c]) for c, x in zip(columns, values, strict=True) if c != ZERO]
    return weighted_sum(*zip(*terms, strict=True))


def _bounded(lower: float, body: Any, upper: float) -> Any:
    return (body, upper) if lower == upper else (lower, body, upper)
