"""A user's CVXPY expressions as formulas, which hold no CVXPY objects and so can be kept and pickled."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms import Pnorm, Power, QuadForm
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.constraints import Equality, Inequality

from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import (
    ONE,
    SCRIPT,
    Formula,
    Notation,
    Symbol,
    added,
    as_formula,
    say,
    symbols_in,
)
from polarfit.penalties.sets.symbolic.pieces import Board

# A longer description would fill a page, and its conic form is then the shorter.
_MOST_NODES = 200
_PLAIN = {
    cp.abs: nt.absolute,
    cp.exp: nt.exp,
    cp.log: nt.log,
    cp.normNuc: nt.nuclear_norm,
    cp.sigma_max: nt.operator_norm,
    Equality: nt.equal,
    Inequality: nt.at_most,
    cp.PSD: nt.semidefinite,
}
# Atoms whose own parameters are an axis and keepdims, and those that have none.
_ALONG_AXIS = {Sum: "sum", cp.max: "max", cp.min: "min", cp.log_sum_exp: "log_sum_exp", cp.norm1: "norm1"}
_CALLS = (cp.minimum, cp.entr, cp.rel_entr, cp.kl_div, cp.logistic, cp.log1p, cp.lambda_max, cp.log_det, cp.dotsort)


class _Unwritable(Exception):
    pass


def _call(name: str, arguments: Sequence[Any], options: str = "", brackets: str = "#") -> Formula:
    text = f"{name}({brackets}{options})"
    latex = rf"\operatorname{{{name}}}({brackets}\text{{{options}}})".replace("_", r"\_").replace(r"\text{}", "")
    return nt.listed(text, latex, f"cp.{text}", arguments)


def _slices(node: index) -> str:
    """The key as the user typed it."""

    def shown(key: Any) -> str:
        if isinstance(key, int | np.integer):
            return str(key)
        if not isinstance(key, slice):
            raise _Unwritable
        return ":".join("" if end is None else str(end) for end in (key.start, key.stop, key.step)).removesuffix(":")

    keys = node.get_data()[1]
    return ", ".join(map(shown, keys if isinstance(keys, tuple) else [keys]))


def _axis(node: Any) -> str:
    return ("" if node.axis is None else f", axis={node.axis}") + ", keepdims=True" * node.keepdims


def _constant(value: Any) -> Formula:
    if np.iscomplexobj(value):
        raise _Unwritable
    return Symbol("c" if np.ndim(value) == 1 else "C", value=value.copy()) if np.ndim(value) else as_formula(value)


def _is_scalar(node: Any) -> bool:
    return not (node.args[0] if isinstance(node, Promote) else node).shape


def _atom(node: Any, parts: list[Formula]) -> Formula:
    first, is_vector = parts[0], node.args[0].ndim == 1
    match node:
        case Inequality() if node.args[0].is_constant():
            return nt.at_least(*parts[::-1])
        case _ if type(node) in _PLAIN:
            return _PLAIN[type(node)](*parts)
        case _ if type(node) in _CALLS:
            return _call(type(node).__name__, parts)
        case AddExpression():
            return added(parts)
        case NegExpression():
            return -first
        case Promote() | broadcast_to():
            return first
        case cp.multiply():
            return first * parts[1] if any(map(_is_scalar, node.args)) else nt.hadamard(*parts)
        case MulExpression():
            return (nt.dot if is_vector else nt.matmul)(*parts)
        case DivExpression():
            return first / parts[1] if _is_scalar(node.args[1]) else nt.divided(*parts)
        case index():
            return nt.part(first, _slices(node))
        case special_index() if is_vector and np.ndim(node.key) == 1:
            return nt.pick(first, Symbol("S", value=np.arange(node.args[0].size)[node.key]))
        case cp.maximum():
            return nt.greatest(parts)
        case Sum() if is_vector and not _axis(node):
            return nt.sum_of(first)
        case cp.norm1() | cp.norm_inf() if is_vector and not _axis(node):
            return nt.norm(first, 1 if isinstance(node, cp.norm1) else np.inf)
        case _ if type(node) in _ALONG_AXIS:
            return _call(_ALONG_AXIS[type(node)], parts, _axis(node))
        case Pnorm() if node.original_p == 2 and (_axis(node) or not is_vector):
            return _call("pnorm", [first, 2], _axis(node))
        case Pnorm() if node.original_p > 1 and is_vector and not _axis(node):
            return nt.norm(first, node.original_p)
        case Power() if node.p.value == 2:
            return nt.square(first)
        case Power() if node.args[0].is_nonneg() or 0 < node.p.value < 1:
            return Notation("{0:a}^{1:a}", "{{{0:a}}}^{{{1}}}", "cp.power({0}, {1}, approx=False)", SCRIPT)(
                first, node.p.value
            )
        case cp.quad_over_lin() if not _axis(node):
            return nt.squared_norm(first) if parts[1] is ONE and is_vector else _call("quad_over_lin", parts)
        case QuadForm():
            return _call("quad_form", parts)
        case HuberAtom():
            return _call("huber", [first, node.M.value])
        case cp.sum_largest() if not _axis(node):
            return _call("sum_largest", [first, node.k])
        case cp.cumsum():
            return _call("cumsum", parts, "" if is_vector else f", axis={node.axis}")
        case cp.reshape() if is_vector and node.ndim == 1:
            return first
        case cp.reshape():
            return _call("reshape", parts, f", {tuple(map(int, node.shape))}, order={node.order!r}")
        case transpose() if node.ndim == 2 and node.axes is None:
            return nt.transpose(first)
        case Hstack() | Vstack():
            return _call(type(node).__name__.lower(), parts, brackets="[#]")
    raise _Unwritable


class Transcript(NamedTuple):
    """Formulas in the `arguments`. Their other symbols have no names until they are written on a board."""

    arguments: tuple[Symbol, ...]
    value: Formula | None
    constraints: tuple[Formula, ...]

    def at(self, board: Board, *arguments: Formula) -> tuple[Any, list[Formula]]:
        changes: dict[Formula, Formula] = dict(zip(self.arguments, arguments))
        for own in symbols_in([*filter(None, [self.value]), *self.constraints]):
            if own.declaration:
                changes[own] = board.symbol("x", declaration=own.declaration)
            elif own not in changes:
                changes[own] = board.data(own.name, own.value, say("a constant in the CVXPY description"))
        return self.value and self.value.replaced(changes), [need.replaced(changes) for need in self.constraints]


class _Reader:
    def __init__(self, symbols: Mapping[int, Formula]) -> None:
        self.symbols, self.count = dict(symbols), 0
        self.signs: list[Formula] = []

    def _variable(self, node: cp.Variable) -> Formula:
        attributes = [name for name, value in node.attributes.items() if value is not None and value is not False]
        if attributes not in ([], ["nonneg"]):
            raise _Unwritable
        symbol = Symbol("x", declaration=f"cp.Variable({node.shape}{', nonneg=True' * len(attributes)})")
        self.signs += [nt.at_least(symbol, 0)] * len(attributes)
        return symbol

    def read(self, node: Any) -> Formula:
        self.count += 1
        if self.count > _MOST_NODES:
            raise _Unwritable
        if id(node) not in self.symbols:
            if isinstance(node, cp.Variable):
                self.symbols[id(node)] = self._variable(node)
            elif isinstance(node, cp.Constant):
                return _constant(node.value)
            elif not node.args:
                raise _Unwritable
            else:
                formula = _atom(node, [self.read(argument) for argument in node.args])
                if (node.variables() and not symbols_in([formula])) or self._lost_shape(node):
                    raise _Unwritable
                return formula
        return self.symbols[id(node)]

    @staticmethod
    def _lost_shape(node: Any) -> bool:
        """A broadcast is left for CVXPY to repeat, which it does only beside an argument of the full shape."""
        kept = [part for part in node.args if not isinstance(part, Promote | broadcast_to)]
        repeats = isinstance(node, AddExpression | cp.multiply | DivExpression | Equality | Inequality)
        return len(kept) < len(node.args) and not (repeats and kept)


def transcribe(
    arguments: Sequence[cp.Expression], value: cp.Expression | None, constraints: Sequence[cp.Constraint]
) -> Transcript | None:
    """None if the description is long, or uses an atom that has no notation here."""
    symbols = tuple(Symbol("argument") for _ in arguments)
    reader = _Reader({id(argument): symbol for argument, symbol in zip(arguments, symbols)})
    try:
        formula, needs = None if value is None else reader.read(value), [reader.read(need) for need in constraints]
    except _Unwritable:
        return None
    return Transcript(symbols, formula, (*needs, *reader.signs))
