"""What every convex set offers."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import cvxpy as cp
import pandas as pd
from numpy.typing import ArrayLike

from polarfit.penalties.arrays import Array, Matrix, as_array, as_scale
from polarfit.penalties.caching import cached_property
from polarfit.penalties.labels import flat_labels, is_default, read
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm
from polarfit.penalties.provenance import chosen, source
from polarfit.penalties.sets.structure import Structure
from polarfit.penalties.sets.symbolic import layout
from polarfit.penalties.sets.symbolic.formula import Formula
from polarfit.penalties.sets.symbolic.normal_forms import form_terms
from polarfit.penalties.sets.symbolic.pieces import Board, Piece, Term, derive
from polarfit.penalties.solver import batch, queries

if TYPE_CHECKING:
    from polarfit.penalties.sets.by_name import Naming


class Split(NamedTuple):
    """K = active + inactive."""

    active: ConvexSet
    inactive: ConvexSet


class ProductForm(NamedTuple):
    """h_K(b) = min h_product(t) over t and z, subject to t = A b + B z."""

    product: ConvexSet
    A: Matrix
    B: Matrix


class ConvexSet(ABC):
    """A closed convex set K, which stands for the penalty h_K(b) = sup {u'b : u in K}.

    Sets are immutable. Combine them with `+`, `*`, `&`, `@` and the methods below.

    >>> import polarfit as pf
    >>> K = pf.lasso(3) + 0.5 * pf.fused_lasso(3)
    >>> K.support([1.0, 1.0, -2.0])
    5.5
    """

    dim: int
    structure: Structure | None = None
    _mark: str | None = None
    _naming: Naming | None = None
    __array_ufunc__ = None  # makes `array @ K` come here
    _precedence = 3  # of the outermost operator in the repr: & is 0, + is 1, * and @ are 2

    @abstractmethod
    def _lower(self) -> Lowered: ...

    def _terms(self) -> list[Term]:
        """The penalty in symbols, as a sum of terms."""
        return form_terms(self.normal_form)

    def _derive(self, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
        return derive(board, self._terms(), b, u, t)

    def _repr_latex_(self) -> str | None:
        return None if self._awaits_names else layout.described(self._terms())

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            raise AttributeError(f"sets are immutable: build a new one in place of changing {name!r}")
        super().__setattr__(name, value)

    @cached_property
    def normal_form(self) -> NormalForm:
        """The set as {A'v : v in C, B'v = 0}, where C is a product of simple sets."""
        return self._lower().finish()

    @property
    def polyhedral(self) -> bool:
        """Whether the set is built from polyhedra alone."""
        return self.normal_form.C.polyhedral

    @property
    def _operands(self) -> tuple[ConvexSet, ...]:
        return ()

    @property
    def _ball(self) -> tuple[float, float] | None:
        """The order and the radius, if the set is evidently a norm ball."""
        return None

    @property
    def chosen_from_y(self) -> str | None:
        """A phrase that says which part of the set came from y, if any did."""
        return self._mark or next(filter(None, (K.chosen_from_y for K in self._operands)), None)

    def _marked(self, phrase: str | None) -> ConvexSet:
        """The same set, known to have come from y as the phrase says."""
        return self._rebuilt(_mark=phrase or self._mark)

    def _standardized(self, scale: Array) -> ConvexSet:
        """The set for the coefficients scale * b. Only a part that is stated in the units of X changes."""
        return self

    def with_columns(self, columns: Any) -> ConvexSet:
        """The set with whatever was given by name matched to these column names.

        `Problem` does this itself when X is a DataFrame, and so do the methods when their argument has labels.
        """
        columns = columns if isinstance(columns, pd.Index) else pd.Index(list(columns))
        if len(columns) != self.dim:
            raise ValueError(f"{self!r} has dimension {self.dim}, but there are {len(columns)} columns")
        return self._naming.bind(self, columns) if self._naming else self._with_columns(columns)

    def _with_columns(self, columns: pd.Index) -> ConvexSet:
        """The same operation on operands that are matched to their own columns."""
        return self

    @property
    def _has_names(self) -> bool:
        return self._naming is not None or any(K._has_names for K in self._operands)

    @property
    def _awaits_names(self) -> bool:
        return any(K._awaits_names for K in self._operands)

    def _following(self, labels: pd.Index | None) -> ConvexSet:
        """The set matched to the labels of some data. Default labels leave it as it is, unless it waits for names."""
        if labels is None or len(labels) != self.dim or not self._has_names:
            return self
        return self if is_default(labels) and not self._awaits_names else self.with_columns(labels)

    def _at(self, value: Any, name: str) -> tuple[ConvexSet, Array]:
        """The set matched to the labels of an argument, and the argument as a checked vector."""
        vector = self._argument(table := read(value), name)
        return self._following(flat_labels(table)) if self._has_names else self, vector

    def _rebuilt(self, **operands: Any) -> ConvexSet:
        """The same operation on other operands, or this very set if they are the same."""
        if all(getattr(self, name) == value for name, value in operands.items()):
            return self
        changed = copy.copy(self)
        changed.__dict__.pop("normal_form", None)
        changed.__dict__.update(operands)
        return changed

    def _argument(self, value: Any, name: str) -> Any:
        """A checked vector or CVXPY expression. A matrix is read by rows."""
        symbolic = isinstance(value, cp.Expression)
        value = value if symbolic else as_array(value, name)
        if value.size != self.dim:
            raise ValueError(f"{name} has shape {value.shape}, but {self!r} has dimension {self.dim}")
        if not symbolic:
            return value.ravel()
        return value if value.ndim == 1 else cp.vec(value, order="C")

    def _symbolic(self, value: Any, name: str) -> tuple[ConvexSet, cp.Expression]:
        if isinstance(value, cp.Expression):
            return self, self._argument(value, name)
        K, vector = self._at(value, name)
        return K, cp.Constant(vector)

    def epigraph(self, b: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """A convex expression and constraints. Its least value under them is h_K(b)."""
        K, b = self._symbolic(b, "b")
        return K.normal_form.epigraph(b)

    def support(self, b: Any) -> Any:
        """h_K(b): a number for an array, which may be inf, and a convex expression for a CVXPY expression.

        The expression may hold variables of its own, so its `value` is valid after it has been minimized.
        """
        if not isinstance(b, cp.Expression):
            K, b = self._at(b, "b")
            return queries.support(K.normal_form, b)
        if b.is_constant() and not b.parameters():
            return cp.Constant(self.support(b.value))
        value, domain = self.epigraph(b)
        # CVXPY cannot compile a bare PSD constraint inside an indicator, but it can an eigenvalue bound.
        domain = [cp.lambda_min(c.expr + c.expr.T) >= 0 if isinstance(c, cp.PSD) else c for c in domain]
        return value + cp.transforms.indicator(domain) if domain else value

    def constraints(self, u: cp.Expression, scale: Any = 1) -> list[cp.Constraint]:
        """CVXPY constraints for u in scale * K. The scale is nonnegative, and may be an affine expression."""
        K, u = self._symbolic(u, "u")
        return K.normal_form.constraints(u, scale)

    def gauge(self, u: ArrayLike) -> float:
        """The least t >= 0 with u in t * K, or inf. For a norm's set it is the dual norm."""
        K, u = self._at(u, "u")
        return queries.gauge(K.normal_form, u)

    def contains(self, u: ArrayLike, tolerance: float = 1e-9) -> bool:
        """Whether u is in K, to within `tolerance` relative to the size of u."""
        K, u = self._at(u, "u")
        return queries.contains(K.normal_form, u, as_scale(tolerance, "tolerance"))

    def _moreau(self, point: Array, scale: float) -> tuple[Array, Array]:
        return queries.moreau(self.normal_form, point, scale)

    def project(self, u: ArrayLike) -> Array:
        """The point of K nearest to u, in the shape and order of u."""
        K, point = self._at(u, "u")
        return K._moreau(point, 1.0)[0].reshape(read(u).shape)

    def prox(self, b: ArrayLike, t: float = 1.0) -> Array:
        """The minimizer of 0.5 ||x - b||^2 + t h_K(x), in the shape and order of b."""
        K, point = self._at(b, "b")
        return K._moreau(point, as_scale(t, "t"))[1].reshape(read(b).shape)

    def _supports(self, points: Array) -> Array:
        """The support at each row, for Monte Carlo. Operations that can answer from their operands do."""
        return batch.supports(self.normal_form, points)

    def _gauges(self, points: Array) -> Array:
        return batch.gauges(self.normal_form, points)

    def _projections(self, points: Array, derivative: bool = False) -> tuple[Array, Array]:
        return batch.projections(self.normal_form, points, derivative)

    def _parts(self, b: Array, hidden: Array) -> list[Array] | None:
        """The pieces into which an infimal convolution splits b, given the normal form's z."""
        return None

    def split(self, b: ArrayLike) -> Split:
        """K = active + inactive, where the inactive part holds the terms of h_K that are kinked at b.

        It applies to sums, products and images of boxes and norm balls.

        >>> import polarfit as pf
        >>> active, inactive = pf.lasso(3).split([2.0, 0.0, 0.0])
        >>> active.support([1, 1, 1]), inactive.support([1, 1, 1])
        (1.0, 2.0)
        """
        return decompositions.split(*self._at(b, "b"))

    def as_product(self) -> ProductForm:
        """The penalty as that of a product of simple sets, plus linear constraints."""
        return decompositions.as_product(self)

    def __add__(self, other: Any) -> ConvexSet:
        return algebra.Sum(self, other) if isinstance(other, ConvexSet) else NotImplemented

    def __radd__(self, other: Any) -> ConvexSet:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # lets sum() start

    def __mul__(self, number: Any) -> ConvexSet:
        return algebra.Scaled(number, self) if isinstance(number, Real) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, number: Any) -> ConvexSet:
        return self * chosen(1 / as_scale(number, "the divisor of a set", positive=True), source(number))

    def __and__(self, other: Any) -> ConvexSet:
        return algebra.Intersection(self, other) if isinstance(other, ConvexSet) else NotImplemented

    def __rmatmul__(self, M: Any) -> ConvexSet:
        return maps.image(M, self)

    def compose(self, D: Any) -> ConvexSet:
        """The set D'K, whose penalty is h_K(D b)."""
        return maps.composition(self, D)

    def on(self, indices: ArrayLike, dim: int) -> ConvexSet:
        """K embedded in `dim` dimensions, with the penalty h_K(b[indices]). The indices may be column names."""
        return maps.embedding(self, indices, dim)

    def preimage(self, M: Any) -> ConvexSet:
        """The set {r : M r in K}."""
        return maps.preimage(self, M)

    def polar(self) -> ConvexSet:
        """The set {b : h_K(b) <= 1}, whose penalty is the gauge of K."""
        return algebra.Polar(self)


# The operations subclass ConvexSet, so they can only be imported once it exists.
from polarfit.penalties.sets import algebra, decompositions, maps  # noqa: E402
