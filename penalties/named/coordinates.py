"""Penalties and constraints on the coefficients themselves."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from polarfit.penalties.arrays import Array, as_count, as_scale, as_vector, as_weights
from polarfit.penalties.labels import flat
from polarfit.penalties.sets.algebra import Named
from polarfit.penalties.sets.atoms import Box, Permutahedron, SpectralBall
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.by_name import Along, by_name
from polarfit.penalties.sets.display import brief


# Simulations build the same small set thousands of times, and sets are immutable.
@lru_cache(maxsize=4)
def _plain_lasso(p: int) -> ConvexSet:
    return Named(Box(-np.ones(p), np.ones(p)), "lasso", [str(p)])


def lasso(p: int, weights: Any = None) -> ConvexSet:
    """h(b) = sum_j weights_j abs(b_j). A weight of 0 leaves a variable unpenalized, and inf excludes it.

    A Series or dict of weights goes by column name, and a column that it omits has weight 1.

    >>> lasso(3, weights=[0, 1, 2]).support([5, -1, 1])
    3.0
    """
    p = as_count(p, "p")
    if weights is None:
        return _plain_lasso(p)
    if named := by_name(partial(lasso, p), "lasso", p, weights=Along(flat(weights), default=1.0)):
        return named
    bounds = as_weights(weights, "weights", p)
    return Named(Box(-bounds, bounds), "lasso", [str(p), f"weights={brief(bounds)}"])


class _AdaptiveLasso(Named):
    def __init__(self, initial: Array, gamma: float) -> None:
        self._initial, self._gamma, self._mark = initial, gamma, "the weights of adaptive_lasso came from y"
        with np.errstate(divide="ignore"):
            K = lasso(len(initial), np.abs(initial) ** -gamma)
        super().__init__(K, "adaptive_lasso", [brief(initial), f"gamma={gamma:g}" * (gamma != 1)])

    def _standardized(self, scale: Array) -> ConvexSet:
        if np.isnan(scale).any():
            raise ValueError(
                "adaptive_lasso acts here on combinations of columns that standardize=True scales differently, so "
                "its initial estimate has no standardized value; scale X yourself, and pass standardize=False"
            )
        return _AdaptiveLasso(self._initial * scale, self._gamma)


def adaptive_lasso(initial: ArrayLike, gamma: float = 1.0) -> ConvexSet:
    """h(b) = sum_j abs(b_j) / abs(initial_j)^gamma. A variable whose initial estimate is 0 is excluded.

    `initial` is in the units of X, as `coef` is. Under `standardize` it is scaled along with b.

    >>> adaptive_lasso([2, -0.5]).support([1, 1])
    2.5
    """
    if named := by_name(partial(adaptive_lasso, gamma=gamma), "adaptive_lasso", initial=Along(flat(initial))):
        return named
    return _AdaptiveLasso(as_vector(initial, "initial"), as_scale(gamma, "gamma"))


def slope(weights: ArrayLike) -> ConvexSet:
    """The sorted l1 norm, h(b) = sum_j weights_j abs(b)_(j), with the magnitudes in decreasing order.

    >>> slope([2, 1]).support([1, -3])
    7.0
    """
    weights = as_weights(weights, "weights", infinite=False)
    if (np.diff(weights) > 0).any():
        raise ValueError("the weights of slope must not increase: the first goes with the largest magnitude")
    return Named(Permutahedron(weights), "slope", [brief(weights)])


def sign_constraints(signs: ArrayLike) -> ConvexSet:
    """The constraints b_j >= 0 where signs_j is 1, and b_j <= 0 where it is -1. A 0 leaves b_j free.

    >>> sign_constraints([1, -1, 0]).prox([-1, -2, 3])
    array([ 0., -2.,  3.])
    """
    if named := by_name(sign_constraints, "sign_constraints", signs=Along(flat(signs))):
        return named
    signs = as_vector(signs, "signs")
    if not np.isin(signs, (-1, 0, 1)).all():
        raise ValueError("each of signs must be 1, -1 or 0")
    K = Box(np.where(signs > 0, -np.inf, 0), np.where(signs < 0, np.inf, 0))
    return Named(K, "sign_constraints", [brief(signs)])


def nonnegative(p: int) -> ConvexSet:
    """The constraint b >= 0. Join it to a penalty with `+`.

    >>> (lasso(2) + nonnegative(2)).prox([3, -3]).round(12)
    array([2., 0.])
    """
    return Named(sign_constraints(np.ones(as_count(p, "p"))), "nonnegative", [str(p)])


def nuclear_norm(shape: tuple[int, int]) -> ConvexSet:
    """h(b) is the sum of the singular values of b, read by rows as a matrix of the given shape.

    >>> nuclear_norm((2, 2)).support([3, 0, 0, -1])
    4.0
    """
    K = SpectralBall(shape)
    return Named(K, "nuclear_norm", [str(K.shape)])
