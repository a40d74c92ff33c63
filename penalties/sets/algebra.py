"""Operations that combine sets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, as_scale
from polarfit.penalties.factors.product import recession_cone
from polarfit.penalties.lowering.conic_data import lower_hull, lower_polar
from polarfit.penalties.lowering.nesting import lower_greatest_norm
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.lowering.presolve import presolve
from polarfit.penalties.provenance import source
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.display import latex_number, listing


def operand(K: ConvexSet, precedence: int) -> str:
    return repr(K) if K._precedence >= precedence else f"({K!r})"


def latex_operand(K: ConvexSet, precedence: int) -> str:
    return K._latex() if K._precedence >= precedence else rf"\left({K._latex()}\right)"


class Combination(ConvexSet):
    """An associative operation on any number of sets. It stays flat, so a long chain is not a deep one."""

    _action: str
    _same_dimension = True

    def __init__(self, *sets: ConvexSet) -> None:
        if not sets:
            raise ValueError(f"cannot {self._action} no sets")
        operands: tuple[ConvexSet, ...] = ()
        for K in sets:
            if not isinstance(K, ConvexSet):
                raise TypeError(f"can only {self._action} sets, not {type(K).__name__}")
            if self._same_dimension and K.dim != sets[0].dim:
                raise ValueError(
                    f"cannot {self._action} sets of different dimensions: {sets[0]!r} has dimension "
                    f"{sets[0].dim} and {K!r} has dimension {K.dim}"
                )
            operands += K.operands if isinstance(K, type(self)) else (K,)
        self.operands: tuple[ConvexSet, ...] = operands
        self.dim = sets[0].dim if self._same_dimension else sum(K.dim for K in sets)
        self._mark = next(filter(None, (K._mark for K in sets)), None)  # flattening drops the sets that bore it

    @property
    def _operands(self) -> tuple[ConvexSet, ...]:
        return self.operands

    def _shares(self, values: Any) -> list[tuple[ConvexSet, Any]]:
        """Each operand, with those of the values, one for each coordinate, that belong to it."""
        starts = np.cumsum([0, *(K.dim for K in self.operands)]) * (not self._same_dimension)
        return [(K, values[at : at + K.dim]) for K, at in zip(self.operands, starts)]

    def _with_columns(self, columns: Any) -> ConvexSet:
        return self._rebuilt(operands=tuple(K.with_columns(own) for K, own in self._shares(columns)))

    def _standardized(self, scale: Array) -> ConvexSet:
        return self._rebuilt(operands=tuple(K._standardized(own) for K, own in self._shares(scale)))

    def _lower_operands(self) -> list[Lowered]:
        return [K._lower() for K in self.operands]

    def _latex_supports(self, separator: str, argument: str, numbered: bool = False) -> str:
        def show(index: int) -> str:
            return self.operands[index]._latex_support(f"{argument}_{{{index + 1}}}" if numbered else argument)

        return listing(range(len(self.operands)), show, separator, r"\cdots")


class Sum(Combination):
    _action, _precedence = "add", 1

    def _lower(self) -> Lowered:
        return Lowered.combine(self._lower_operands(), side_by_side=False)

    def _parts(self, b: Array, hidden: Array) -> list[Array] | None:
        ends = np.cumsum([part.hidden for part in self._lower_operands()])
        found = [K._parts(b, own) for K, own in zip(self.operands, np.split(hidden, ends))]
        splits = [parts for parts in found if parts is not None]
        return splits[0] if len(splits) == 1 else None

    def __repr__(self) -> str:
        return listing(self.operands, lambda K: operand(K, 1), " + ")

    def _latex(self) -> str:
        return listing(self.operands, lambda K: latex_operand(K, 1), " + ", r"\cdots")

    def _latex_support(self, b: str) -> str:
        return self._latex_supports(" + ", b)


class Product(Combination):
    _action, _same_dimension = "take the product of", False

    def _lower(self) -> Lowered:
        return Lowered.combine(self._lower_operands(), side_by_side=True)

    def __repr__(self) -> str:
        return f"product({listing(self.operands, repr, ', ')})"

    def _latex(self) -> str:
        factors = listing(self.operands, lambda K: latex_operand(K, 2), r" \times ", r"\cdots")
        return rf"\left({factors}\right)"

    def _latex_support(self, b: str) -> str:
        return self._latex_supports(" + ", f"({b})" if len(b) > 1 else b, numbered=True)


class Intersection(Combination):
    _action, _precedence = "intersect", 0

    def _lower(self) -> Lowered:
        # Every part but the first is a hidden variable, and the first is what they leave of b.
        others = len(self.operands) - 1
        shares = sparse.block_array([[np.ones((1, 1)), -np.ones((1, others))], [None, sparse.eye_array(others)]])
        parts = Lowered.combine(self._lower_operands(), side_by_side=True)
        return parts.compose(sparse.kron(shares, sparse.eye_array(self.dim), format="csr")).minimized(self.dim)

    def _parts(self, b: Array, hidden: Array) -> list[Array]:
        others = hidden[: self.dim * (len(self.operands) - 1)].reshape(-1, self.dim)
        return [b - others.sum(axis=0), *others]

    def __repr__(self) -> str:
        return listing(self.operands, repr, " & ")

    def _latex(self) -> str:
        return listing(self.operands, lambda K: latex_operand(K, 2), r" \cap ", r"\cdots")

    def _latex_support(self, b: str) -> str:
        return rf"\min_{{\sum_i z_i = {b}}} \left({self._latex_supports(' + ', 'z', numbered=True)}\right)"


class Hull(Combination):
    _action = "take the hull of"

    def _lower(self) -> Lowered:
        return presolve(lower_hull([K.normal_form for K in self.operands]))

    def _supports(self, points: Array) -> Array:
        return np.max([K._supports(points) for K in self.operands], axis=0)

    def __repr__(self) -> str:
        return f"hull({listing(self.operands, repr, ', ')})"

    def _latex(self) -> str:
        sets = listing(self.operands, lambda K: K._latex(), ", ", r"\ldots")
        return rf"\operatorname{{conv}}\left({sets}\right)"

    def _latex_support(self, b: str) -> str:
        return rf"\max\left({self._latex_supports(', ', b)}\right)"


class _OnSameCoordinates(ConvexSet):
    K: ConvexSet

    @property
    def _operands(self) -> tuple[ConvexSet, ...]:
        return (self.K,)

    def _with_columns(self, columns: Any) -> ConvexSet:
        return self._rebuilt(K=self.K.with_columns(columns))

    def _standardized(self, scale: Array) -> ConvexSet:
        return self._rebuilt(K=self.K._standardized(scale))


class Scaled(_OnSameCoordinates):
    _precedence = 2

    def __init__(self, number: Any, K: ConvexSet) -> None:
        self.number, self.K, self.dim = as_scale(number, "the multiple of a set"), K, K.dim
        self._mark = source(number) and "a multiple in K came from y"

    def _lower(self) -> Lowered:
        lowered = self.K._lower()
        if self.number:
            return lowered.times(self.number)
        return replace(lowered, factors=tuple(map(recession_cone, lowered.factors)), holds_origin=True)

    def _supports(self, points: Array) -> Array:
        return self.number * self.K._supports(points) if self.number else super()._supports(points)

    def _moreau(self, point: Array, scale: float) -> tuple[Array, Array]:
        return self.K._moreau(point, scale * self.number)

    def _parts(self, b: Array, hidden: Array) -> list[Array] | None:
        return self.K._parts(b, hidden / (self.number or 1))

    def __repr__(self) -> str:
        return f"{self.number:g} * {operand(self.K, 3)}"

    def _latex(self) -> str:
        return rf"{latex_number(self.number)}\,{latex_operand(self.K, 3)}"

    def _latex_support(self, b: str) -> str:
        inner = self.K._latex_support(b)
        inner = rf"\left({inner}\right)" if " + " in inner or inner[0].isdigit() else inner
        return rf"{latex_number(self.number)}\,{inner}"


class Polar(_OnSameCoordinates):
    def __init__(self, K: ConvexSet) -> None:
        self.K, self.dim = K, K.dim

    def _lower(self) -> Lowered:
        return lower_greatest_norm(self.K.normal_form) or presolve(lower_polar(self.K.normal_form))

    def _supports(self, points: Array) -> Array:
        return self.K._gauges(points)

    def __repr__(self) -> str:
        return f"{operand(self.K, 3)}.polar()"

    def _latex(self) -> str:
        return rf"{{{latex_operand(self.K, 3)}}}^\circ"

    def _latex_support(self, b: str) -> str:
        return rf"\inf\{{t \ge 0 : {b} \in t\,{latex_operand(self.K, 3)}\}}"


class Named(_OnSameCoordinates):
    """A set that prints as the call that built it. In `latex`, # stands for the penalty's argument."""

    def __init__(self, K: ConvexSet, name: str, arguments: Sequence[str], latex: str | None = None) -> None:
        self.K, self.dim, self.name, self._arguments, self._formula = K, K.dim, name, tuple(arguments), latex
        self.structure = K.structure

    def _lower(self) -> Lowered:
        return self.K._lower()

    def _supports(self, points: Array) -> Array:
        return self.K._supports(points)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(filter(None, self._arguments))})"

    def _latex(self) -> str:
        return rf"K_{{\text{{{self.name.replace('_', ' ')}}}}}"

    def _latex_support(self, b: str) -> str:
        if self._formula is None:
            return self.K._latex_support(b)
        return self._formula.replace("#", b if len(b) == 1 else f"({b})")


def product(*sets: ConvexSet) -> ConvexSet:
    """The Cartesian product. Its penalty is a sum over consecutive blocks of b.

    >>> import polarfit as pf
    >>> pf.product(pf.lasso(1), pf.Ball(2)).support([-1, 3, 4])
    6.0
    """
    return Product(*sets)


def hull(*sets: ConvexSet) -> ConvexSet:
    """The closed convex hull of the union. Its penalty is the greatest of the sets' penalties.

    >>> import polarfit as pf
    >>> round(pf.hull(pf.lasso(2), 1.5 * pf.Ball(2)).support([3, 4]), 12)
    7.5
    """
    return Hull(*sets)
