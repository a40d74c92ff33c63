"""The value and two derivatives of a CVXPY expression that acts smoothly on each entry of a vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms import Pnorm, Power
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.elementwise.huber import HuberAtom
from scipy.special import expit, softmax

from polarfit.penalties.arrays import Array, dense

Jet = tuple[Any, ...]  # a value, and its first and second derivatives

# A power below 2 has no second derivative at 0, and is given the one that it has here.
_LEAST_BASE = 1e-30


def _product(first: Any, second: Any) -> Any:
    """It saves the passes that a constant 0 or 1 would take."""
    if isinstance(second, float) and second in (0, 1):
        return first if second else 0.0
    return first * second


def _guarded_product(first: Any, second: Any) -> Any:
    """An exact 0 beats an overflow, as in y * exp(eta) where y is 0."""
    return np.where((first == 0) | (second == 0), 0.0, first * second)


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
            return x**c, c * x ** (c - 1), c * (c - 1) * np.maximum(np.abs(x), _LEAST_BASE * (c < 2)) ** (c - 2)
        case "abs":
            return np.abs(x), np.where(x < 0, -1.0, 1.0), 0.0
        case "maximum":
            return np.maximum(x, 0), 1.0 * (x > 0), 0.0
    return np.minimum(x, 0), 1.0 * (x < 0), 0.0


def _reduced(operation: str, values: Any, slopes: Any, bends: Any) -> Jet:
    """The norm or the log-sum-exp of several jets."""
    values, slopes, bends = np.array(values), np.array(slopes), np.array(bends)
    if operation == "norm":
        total = np.hypot.reduce(values)
        slope = ((shares := values / total) * slopes).sum(axis=0)
        return total, slope, ((slopes - slope * shares) ** 2 / total + shares * bends).sum(axis=0)
    total = np.logaddexp.reduce(values)
    shares = softmax(values, axis=0)
    slope = (shares * slopes).sum(axis=0)
    return total, slope, (shares * ((slopes - slope) ** 2 + bends)).sum(axis=0)


class Formula(NamedTuple):
    """A tree of operations on arrays, which pickles where CVXPY's does not."""

    operation: str
    parts: tuple["Formula", ...] = ()
    constant: Any = None

    @property
    def operations(self) -> set[str]:
        return {self.operation}.union(*(part.operations for part in self.parts))

    def at(self, x: Array) -> Jet:
        jet = self._at(x, _product)
        return self._at(x, _guarded_product) if np.isnan(sum(jet)).any() else jet

    def _at(self, x: Array, times: Callable[[Any, Any], Any]) -> Jet:
        if not self.parts:
            return (x, 1.0, 0.0) if self.constant is None else (self.constant, 0.0, 0.0)
        jets = [part._at(x, times) for part in self.parts]
        value, slope, bend = jets[0]
        match self.operation:
            case "sum":
                for other in jets[1:]:
                    value, slope, bend = value + other[0], slope + other[1], bend + other[2]
                return value, slope, bend
            case "times":
                return times(self.constant, value), times(self.constant, slope), times(self.constant, bend)
            case "norm" | "log_sum_exp":
                return _reduced(self.operation, *(np.broadcast_arrays(x, *rows)[1:] for rows in zip(*jets)))
        value, first, second = _outer(self.operation, value, self.constant)
        return value, times(first, slope), times(second, slope * slope) + times(first, bend)


def _value(node: Any) -> Array:
    return np.array(dense(node.value), dtype=float)


def _on(operation: str, argument: Any, constant: Any = None, flat_at_zero: bool = False) -> Formula | None:
    part = formula_of(argument, flat_at_zero)
    return None if part is None else Formula(operation, (part,), constant)


def _of_stack(node: Any) -> Formula | None:
    """A reduction over the rows of a vstack. A norm is smooth if one of its rows is a constant that is never 0."""
    is_norm, stack = isinstance(node, Pnorm) and node.p == 2, node.args[0]
    if not (is_norm or isinstance(node, cp.log_sum_exp)) or node.axis != 0 or not isinstance(stack, Vstack):
        return None
    parts = [part for row in stack.args if row.shape == node.shape and (part := formula_of(row)) is not None]
    if len(parts) < len(stack.args) or (
        is_norm and not any(row.is_constant() and _value(row).all() for row in stack.args)
    ):
        return None
    return Formula("norm" if is_norm else "log_sum_exp", tuple(parts))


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
        return _of_stack(node)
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
    if isinstance(node, Power) and (power := float(node.p.value)) > 1 and (power % 2 == 0 or moving[0].is_nonneg()):
        return _on("power", moving[0], power, flat_at_zero=True)
    if flat_at_zero and isinstance(node, cp.abs | cp.maximum | cp.minimum) and not any(c.any() for c in fixed):
        return _on(type(node).__name__, moving[0])
    return None
