"""The built-in atoms."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from polarfit.penalties.arrays import Array, as_array, as_count, as_scale, as_shape, as_weights, frozen
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.cones import SecondOrderCones
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.sorted_ball import SortedBall
from polarfit.penalties.factors.spectral import SemidefiniteCone, SingularValueBall
from polarfit.penalties.lowering.balls import ball_factor, dual_order
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.by_name import Along, by_name
from polarfit.penalties.sets.display import brief
from polarfit.penalties.sets.symbolic.normal_forms import factor_terms
from polarfit.penalties.sets.symbolic.pieces import Term


class _Leaf(ConvexSet):
    _factor: Factor

    def _lower(self) -> Lowered:
        return Lowered.of(self._factor)

    def _terms(self) -> list[Term]:
        return factor_terms(self._factor)


class Box(_Leaf):
    """The set lower <= u <= upper, with h(b) = sum_j max(lower_j b_j, upper_j b_j). Bounds may be infinite.

    The box holds the dual variable u, and so it is a penalty on b. To bound b itself, use `bounds`.

    >>> Box([-1, 0], [1, 2]).support([-3, 1])
    5.0
    """

    def __new__(cls, lower: Any = None, upper: Any = None) -> Any:
        return by_name(cls, "Box", lower=Along(lower), upper=Along(upper)) or super().__new__(cls)

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        if self._naming:  # __new__ has built it
            return
        low, high = as_array(lower, "lower", infinite=True), as_array(upper, "upper", infinite=True)
        shapes = {low.shape, high.shape} - {()}
        if len(shapes) > 1 or max(low.ndim, high.ndim) > 1 or (0,) in shapes:
            raise ValueError(f"lower and upper must be vectors of one dimension, not {low.shape} and {high.shape}")
        shape = shapes.pop() if shapes else (1,)
        self.lower, self.upper = frozen(np.full(shape, low)), frozen(np.full(shape, high))
        empty = (self.lower > self.upper) | (self.lower == np.inf) | (self.upper == -np.inf)
        if empty.any():
            j = np.argmax(empty)
            raise ValueError(f"the box is empty: lower[{j}] is {self.lower[j]:g} and upper[{j}] is {self.upper[j]:g}")
        self.dim, self._factor = shape[0], Intervals(self.lower, self.upper)

    def __repr__(self) -> str:
        return f"Box({brief(self.lower)}, {brief(self.upper)})"


class Ball(_Leaf):
    """The set ||u||_q <= radius, with h(b) = radius * ||b||_p, where 1/p + 1/q = 1.

    >>> Ball(2).support([3, 4]), Ball(2, q=1).support([3, 4])
    (5.0, 4.0)
    """

    def __init__(self, dim: int, q: float = 2, radius: float = 1) -> None:
        self.dim, self.q = as_count(dim, "dim"), as_scale(q, "q", infinite=True)
        self.radius = as_scale(radius, "radius", infinite=True)
        if self.q < 1:
            raise ValueError(f"q must be at least 1 for the ball to be convex, but is {self.q:g}")
        if self.q == np.inf or self.dim == 1 or self.radius in (0, np.inf):
            self._factor = Intervals.repeat(-self.radius, self.radius, self.dim)
        else:
            self._factor = ball_factor(np.array([self.dim]), self.q, np.array([self.radius]))

    @property
    def _ball(self) -> tuple[float, float]:
        return self.q, self.radius

    def polar(self) -> ConvexSet:
        return Ball(self.dim, dual_order(self.q), 1 / self.radius if self.radius else np.inf)._marked(self._mark)

    def __repr__(self) -> str:
        return f"Ball({self.dim}{f', q={self.q:g}' * (self.q != 2)}{f', radius={self.radius:g}' * (self.radius != 1)})"


class SpectralBall(_Leaf):
    """Matrices whose singular values are at most 1, vectorized by rows. h is the nuclear norm.

    >>> SpectralBall((2, 2)).support([[3, 0], [0, -1]])
    4.0
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = as_shape(shape, 2)
        self.dim = self.shape[0] * self.shape[1]
        self._factor = SingularValueBall(self.shape, 1.0) if min(self.shape) > 1 else Ball(self.dim)._factor

    def __repr__(self) -> str:
        return f"SpectralBall({self.shape})"


class Permutahedron(_Leaf):
    """The hull of all signed permutations of the weights. h(b) pairs the largest weight with the largest magnitude.

    >>> Permutahedron([2, 1]).support([1, -3])
    7.0
    """

    def __init__(self, weights: ArrayLike) -> None:
        self.weights: Array = frozen(np.sort(as_weights(weights, "weights", infinite=False))[::-1])
        self.dim, top = len(self.weights), self.weights[0]
        self._factor = SortedBall(self.weights) if top > self.weights[-1] else Intervals.repeat(-top, top, self.dim)

    def __repr__(self) -> str:
        return f"Permutahedron({brief(self.weights)})"


class _Cone(_Leaf):
    _size: int

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._size})"


class Orthant(_Cone):
    """The cone u >= 0. As a penalty it imposes b <= 0.

    >>> Orthant(2).prox([1, -2])
    array([ 0., -2.])
    """

    def __init__(self, dim: int) -> None:
        self.dim = self._size = as_count(dim, "dim")
        self._factor = Intervals.repeat(0.0, np.inf, self.dim)


class SecondOrderCone(_Cone):
    """The cone ||u[:-1]|| <= u[-1]. As a penalty it keeps -b in the same cone.

    >>> SecondOrderCone(3).project([2, 0, 0])
    array([1., 0., 1.])
    """

    def __init__(self, dim: int) -> None:
        self.dim = self._size = as_count(dim, "dim")
        self._factor = SecondOrderCones(np.array([self.dim])) if self.dim > 1 else Orthant(1)._factor


class PSDCone(_Cone):
    """Symmetric positive semidefinite k x k matrices, in dimension k^2.

    As a penalty it makes the symmetric part of b negative semidefinite.

    >>> PSDCone(2).contains([[2, 1], [1, 2]]), PSDCone(2).contains([[1, 2], [2, 1]])
    (True, False)
    """

    def __init__(self, k: int) -> None:
        self._size = as_count(k, "k")
        self.dim = self._size**2
        self._factor = SemidefiniteCone(self._size) if self.dim > 1 else Orthant(1)._factor
