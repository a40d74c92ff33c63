"""The value and two derivatives of a CVXPY expression that acts smoothly on each entry of a vector."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms import Power
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.huber import HuberAtom
from scipy.special import expit

from polarfit.penalties.arrays import Array, dense

Jet = tuple[Any, ...]  # a value, and its first and second derivatives


def _product(first: Any, second: Any) -> Any:
    """An exact 0 beats an overflow, as in y * exp(eta) where y is 0."""
    product = first * second
    return product if np.isfinite(product).all() else np.where((first == 0) | (second == 0), 0.0, product)


def _outer(operation: str, x: Array, c: Any) -> Jet:
    match operation:
        case "exp":
            return (np.exp(x),) * 3
        case "logistic":
            return np.logaddexp(0, x), expit(x), expit(x) * expit(-x)
        case "huber":
            slope = np.clip(x, -c, c)
            return slope * (2 * x - slope), 2 * slope, 2.0 * (np.abs(x) <= c)
        case "power":
            return x**c, c * x ** (c - 1), c * (c - 1) * x ** (c - 2)
        case "abs":
            return np.abs(x), np.where(x < 0, -1.0, 1.0), 0.0
        case "maximum":
            return np.maximum(x, 0), 1.0 * (x > 0), 0.0
    return np.minimum(x, 0), 1.0 * (x < 0), 0.0


class Formula(NamedTuple):
    """A tree of operations on arrays, which pickles where CVXPY's does not."""

    operation: str
    parts: tuple["Formula", ...] = ()
    constant: Any = None

    @property
    def operations(self) -> set[str]:
        return {self.operation}.union(*(part.operations for part in self.parts))

    def at(self, x: Array) -> Jet:
        jets = [part.at(x) for part in self.parts]
        match self.operation:
            case "variable":
                return x, 1.0, 0.0
            case "constant":
                return self.constant, 0.0, 0.0
            case "sum":
                return tuple(map(sum, zip(*jets)))
            case "times":
                return tuple(_product(self.constant, part) for part in jets[0])
        inner, slope, bend = jets[0]
        value, first, second = _outer(self.operation, inner, self.constant)
        return value, _product(first, slope), _product(second, slope * slope) + _product(first, bend)


def _value(node: Any) -> Array:
    return np.array(dense(node.value), dtype=float)


def _on(operation: str, argument: Any, constant: Any = None, flat_at_zero: bool = False) -> Formula | None:
    part = formula_of(argument, flat_at_zero)
    return None if part is None else Formula(operation, (part,), constant)


def formula_of(node: Any, flat_at_zero: bool = False) -> Formula | None:
    """The formula, or None if the expression has a kink, a limited domain or an atom that mixes entries.

    A kink at the value 0 does no harm under a function that is `flat_at_zero`, as in square(pos(x)).
    """
    if node.is_constant():
        return Formula("constant", (), _value(node)) if node.ndim <= 1 else None
    if isinstance(node, cp.Variable):
        return Formula("variable")
    moving = [arg for arg in node.args if not arg.is_constant()]
    fixed = [_value(arg) for arg in node.args if arg.is_constant()]
    if any(arg.shape != node.shape for arg in moving):
        return None
    if isinstance(node, AddExpression):
        parts = [part for arg in node.args if (part := formula_of(arg)) is not None]
        return Formula("sum", tuple(parts)) if len(parts) == len(node.args) else None
    if len(moving) > 1:
        return None
    if isinstance(node, NegExpression | cp.multiply | DivExpression):
        factor = -1.0 if not fixed else 1 / fixed[0] if isinstance(node, DivExpression) else fixed[0]
        return _on("times", moving[0], factor, flat_at_zero)
    if isinstance(node, cp.exp | cp.logistic):
        return _on("exp" if isinstance(node, cp.exp) else "logistic", moving[0])
    if isinstance(node, HuberAtom) and not fixed:
        return _on("huber", moving[0], _value(node.M), flat_at_zero=True)
    if isinstance(node, Power) and (power := float(node.p.value)) >= 2 and (power % 2 == 0 or moving[0].is_nonneg()):
        return _on("power", moving[0], power, flat_at_zero=True)
    if flat_at_zero and isinstance(node, cp.abs | cp.maximum | cp.minimum) and not any(c.any() for c in fixed):
        return _on(type(node).__name__, moving[0])
    return None
