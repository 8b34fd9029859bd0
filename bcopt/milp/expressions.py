"""From Pyomo expressions to coefficients on columns.

Pyomo's own compiler works on whole models and drops fixed variables. This one takes a component's
constraints as they come, so that a fault is charged to the component that has it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyomo.core as pyo
from pyomo.core import expr
from pyomo.core.base.var import VarData

from bcopt import limits
from bcopt.aliases import Array
from bcopt.milp.columns import ColumnRegister, domain_of
from bcopt.milp.families import FamilyBook, FamilySum, SetCoefficients
from bcopt.milp.program import ZERO, Constraints

_Polynomial = dict[tuple[int, ...], float]  # a coefficient for each product of columns
_NONLINEAR = (
    "it has a nonlinear term. Only a product of binary variables is linearised. "
    "Give any other term a variable of its own on m.block, with linear constraints."
)


class ColumnSum(NamedTuple):
    """Σ values · x[columns]."""

    columns: Array
    values: Array


@dataclass
class Linear:
    """A linear expression. A column may stand in it more than once."""

    columns: list[int] = field(default_factory=list)
    coefficients: list[float] = field(default_factory=list)
    constant: float = 0.0
    sums: list[ColumnSum] = field(default_factory=list)
    family_sums: list[FamilySum] = field(default_factory=list)
    plain: bool = True  # whether another solver could read the Pyomo expression as it is
    owner: str = ""  # an objective's name, for errors raised while its deferred values are computed

    def entries(self) -> ColumnSum:
        """Return every term but the family sums."""
        columns = [np.array(self.columns, dtype=int), *(each.columns for each in self.sums)]
        values = [np.array(self.coefficients, dtype=float), *(each.values for each in self.sums)]
        return ColumnSum(np.concatenate(columns), np.concatenate(values))

    def dense(self, width: int) -> Array:
        return np.bincount(*self.entries(), width).astype(float)


class _Sum(VarData):
    """A placeholder variable for a sum. It has no column, so it refuses bounds and fixing."""

    __slots__ = ()

    def _refuse(self, *_: Any, **__: Any) -> None:
        raise TypeError("a sum has no bounds of its own to set or fix. Yield a relation on it.")

    fix = setlb = setub = _refuse
    bounds = lb = ub = lower = upper = property(lambda _: None, _refuse)


class Compiler:
    """Compiles expressions, in which a placeholder variable may stand for a long sum."""

    def __init__(
        self,
        register: ColumnRegister,
        families: FamilyBook,
        product: Callable[[tuple[int, ...]], int],
    ) -> None:
        self._register, self._families, self._product = register, families, product
        self._placeholders: dict[int, tuple[Any, ColumnSum | FamilySum]] = {}

    def placeholder(self, terms: ColumnSum | FamilySum) -> Any:
        """Return one Pyomo variable that stands for a sum, to avoid an object for each term."""
        if not callable(terms.values):
            _require_finite(terms.values.sum())
        variable = _Sum()
        self._placeholders[id(variable)] = variable, terms
        return variable

    def linear(self, expression: Any) -> Linear:
        """Compile an expression, refusing what is not linear or not finite."""
        result = Linear()
        self._add(expression, 1.0, result)
        _require_finite(sum(result.coefficients) + result.constant)
        return result

    def with_columns(self, linear: Linear) -> Linear:
        """Give every set in the family sums a column, and return the same expression."""
        linear.sums += map(self._on_columns, linear.family_sums)
        linear.family_sums = []
        return linear

    def constraint(self, relation: Any) -> tuple[float, Linear, float]:
        """Compile a relation to lower ≤ terms ≤ upper. False is a constraint that nothing meets."""
        if isinstance(relation, bool | np.bool_):
            return (-math.inf if relation else 1.0), Linear([ZERO], [1.0]), math.inf
        lower, terms, upper = _sides(relation)
        body = Linear()
        for term, sign in terms:
            self._add(term, sign, body)
        _require_finite(sum(body.coefficients) + body.constant)
        if math.isnan(lower) or math.isnan(upper):
            raise ValueError("it has a right-hand side that is not finite (NaN).")
        return lower - body.constant, self.with_columns(body), upper - body.constant

    def _add(self, term: Any, factor: float, result: Linear) -> None:
        kind = type(term)
        if kind is expr.MonomialTermExpression:
            self._add_variable(term.arg(1), factor * _number(term.arg(0)), result)
        elif isinstance(term, VarData):
            self._add_variable(term, factor, result)
        elif _is_number(term):
            result.constant += factor * _number(term)
        elif isinstance(term, expr.SumExpression) or term.is_named_expression_type():
            for part in term.args:
                self._add(part, factor, result)
        elif kind is expr.NegationExpression:
            self._add(term.arg(0), -factor, result)
        elif kind is expr.DivisionExpression and _is_number(term.arg(1)):
            self._add(term.arg(0), factor / _number(term.arg(1)), result)
        elif kind is expr.ProductExpression and any(map(_is_number, term.args)):
            number, other = term.args if _is_number(term.arg(0)) else term.args[::-1]
            self._add(other, factor * _number(number), result)
        else:
            self._add_product(term, factor, result)

    def _add_variable(self, variable: Any, factor: float, result: Linear) -> None:
        if id(variable) not in self._placeholders:
            result.columns.append(self._register.column(variable))
            result.coefficients.append(factor)
            return
        _require_finite(factor)
        terms, result.plain = self._placeholders[id(variable)][1], False
        if isinstance(terms, FamilySum):
            result.family_sums.append(terms._replace(factor=factor))
        else:
            result.sums.append(terms._replace(values=factor * terms.values))

    def _add_product(self, term: Any, factor: float, result: Linear) -> None:
        result.plain = False
        for columns, coefficient in self._expand(term).items():
            if not columns:
                result.constant += factor * coefficient
            elif coefficient:
                result.columns.append(columns[0] if len(columns) == 1 else self._product(columns))
                result.coefficients.append(factor * coefficient)

    def _expand(self, term: Any) -> _Polynomial:
        """Multiply a product or a power out. A fixed variable counts as its value."""
        if _is_number(term) or (isinstance(term, VarData) and term.fixed):
            return {(): _number(term)}
        if (factors := _factors(term)) is None:
            return self._expand_sum(term)
        result: _Polynomial = {(): 1.0}
        for each in factors:
            result = self._multiply(result, self._expand(each))
        return result

    def _expand_sum(self, term: Any) -> _Polynomial:
        result: _Polynomial = defaultdict(float)
        if isinstance(term, VarData):
            columns, values = self.with_columns(self.linear(term)).entries()
            for column, value in zip(columns.tolist(), values.tolist(), strict=True):
                result[column,] += value if column != ZERO else 0
            return result
        negated = type(term) is expr.NegationExpression
        if not (negated or isinstance(term, expr.SumExpression) or term.is_named_expression_type()):
            if term.is_fixed():
                return {(): _number(term)}
            raise ValueError(_NONLINEAR)
        for part in term.args:
            for product, value in self._expand(part).items():
                result[product] += -value if negated else value
        return result

    def _multiply(self, left: _Polynomial, right: _Polynomial) -> _Polynomial:
        limits.check(
            len(left) * len(right), limits.CONSTRAINTS, "products", "Multiply fewer terms."
        )
        if any(left) and any(right):
            self._require_binary({c for side in (left, right) for key in side for c in key})
        result: _Polynomial = defaultdict(float)
        for first, a in left.items():
            for second, b in right.items():
                result[tuple(sorted({*first, *second}))] += a * b  # x · x = x
        return result

    def _require_binary(self, columns: Iterable[int]) -> None:
        for column in columns:
            # A column without a variable is an arc, a family or a product.
            if (variable := self._register.variables.get(column)) is not None:
                lower, upper, integer = domain_of(variable)
                if lower < 0 or upper > 1 or not integer:
                    raise ValueError(_NONLINEAR)

    def _on_columns(self, terms: FamilySum) -> ColumnSum:
        # In a lazy rule, a set that has no column by now is one that no answer takes.
        find = self._families.existing if self._register.closed else self._families.columns
        sets = self._families.every_set(terms.child) if terms.sets is None else terms.sets
        values = SetCoefficients(terms, sets).at(np.arange(len(sets)))
        return ColumnSum(find(terms.child, sets), values)


def gather(constraints: Iterable[tuple[float, Linear, float]]) -> Constraints:
    """Gather compiled constraints. Short ones pass through lists, and long sums stay arrays."""
    lengths, lowers, uppers = [], [], []
    done: list[ColumnSum] = []
    waiting = Linear()
    for lower, body, upper in constraints:
        waiting.columns += body.columns
        waiting.coefficients += body.coefficients
        lengths.append(len(body.columns) + sum(len(each.columns) for each in body.sums))
        lowers.append(lower)
        uppers.append(upper)
        if body.sums:
            done += [waiting.entries(), *body.sums]
            waiting = Linear()
    entries = Linear(sums=[*done, waiting.entries()]).entries()
    return Constraints.of(lengths, *entries, lowers, uppers)


def is_relation(value: Any) -> bool:
    relations = expr.InequalityExpression, expr.EqualityExpression, expr.RangedExpression
    return isinstance(value, (*relations, bool, np.bool_))


def _sides(relation: Any) -> tuple[float, list[tuple[Any, float]], float]:
    """Return a relation's lower limit, its terms with their signs, and its upper limit."""
    if np.any(getattr(relation, "strict", False)):
        raise ValueError(f"it has the strict inequality {relation}. Write <= or >=.")
    if isinstance(relation, expr.RangedExpression):
        lower, body, upper = relation.args
        if not (_is_number(lower) and _is_number(upper)):
            raise ValueError(
                f"the range {relation} has a variable end. Write it as two constraints."
            )
        return _number(lower), [(body, 1.0)], _number(upper)
    left, right = relation.args
    equal = isinstance(relation, expr.EqualityExpression)
    if _is_number(right):
        return _number(right) if equal else -math.inf, [(left, 1.0)], _number(right)
    if _is_number(left):
        return _number(left), [(right, 1.0)], _number(left) if equal else math.inf
    return 0.0 if equal else -math.inf, [(left, 1.0), (right, -1.0)], 0.0


def _factors(term: Any) -> list[Any] | None:
    """Return what a product, an integer power or a quotient multiplies, or else None."""
    if isinstance(term, expr.ProductExpression):
        return list(term.args)
    if type(term) is expr.PowExpression and _is_count(term.arg(1)):
        return [term.arg(0)] * int(_number(term.arg(1)))
    if type(term) is expr.DivisionExpression and term.arg(1).is_fixed():
        return [term.arg(0), 1 / _number(term.arg(1))]
    return None


def _is_number(term: Any) -> bool:
    return isinstance(term, int | float | np.number) or not term.is_potentially_variable()


def _is_count(term: Any) -> bool:
    return _is_number(term) and _number(term) >= 0 and _number(term).is_integer()


def _number(term: Any) -> float:
    return float(term if isinstance(term, int | float) else pyo.value(term))


def _require_finite(total: float) -> None:
    if not math.isfinite(total):
        raise ValueError("it has a coefficient that is not finite (NaN or infinite).")
