"""Widths, intrinsic volumes and cone weights that follow from the algebra. Each is None where there is no formula."""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np
from scipy import integrate, special, stats

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.cones import SecondOrderCones
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.sorted_ball import SortedBall
from polarfit.penalties.sets.algebra import Hull, Intersection, Named, Polar, Product, Scaled, Sum
from polarfit.penalties.sets.atoms import Ball
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.maps import Embedding, Preimage
from polarfit.penalties.sets.structure import Chain


def ball_volume(dim: Array | int) -> Array:
    return np.exp(dim / 2 * np.log(np.pi) - special.gammaln(dim / 2 + 1))


def convolve(sequences: Iterable[Array | None], dim: int) -> Array | None:
    listed = list(sequences)
    if any(sequence is None for sequence in listed):
        return None
    product = reduce(np.convolve, listed, np.ones(1))  # type: ignore[arg-type]
    return np.pad(product, (0, dim + 1 - len(product)))


def _lowers_cheaply(K: ConvexSet) -> bool:
    if isinstance(K, Polar | Hull | Preimage | Intersection):
        return False
    return all(map(_lowers_cheaply, getattr(K, "operands", [K.K] if hasattr(K, "K") else [])))


def _simplified(K: ConvexSet) -> ConvexSet:
    """K without its name, and the polar of a cube as the l1 ball that it is."""
    if isinstance(K, Named) and K.structure is None:
        return _simplified(K.K)
    if isinstance(K, Polar) and _lowers_cheaply(K.K) and (form := K.K.normal_form).separable:
        box = form.C.factors[0]
        if isinstance(box, Intervals) and box.dim == K.dim and (np.r_[-box.lower, box.upper] == box.upper[0]).all():
            return Ball(K.dim, np.inf, box.upper[0]).polar()
    return K


def _by_factor(K: ConvexSet, rule: Callable[[Factor], Iterable[Array | None]]) -> Array | None:
    if not (_lowers_cheaply(K) and K.normal_form.separable):
        return None
    return convolve((part for factor in K.normal_form.C.factors for part in rule(factor)), K.dim)


def _factor_width(factor: Factor) -> float | None:
    if isinstance(factor, Balls):
        return float(factor.radii @ special.poch(factor.sizes / 2, 0.5) * np.sqrt(2))
    if isinstance(factor, SortedBall):
        at = np.flatnonzero(factor.weights)
        ranks, sizes = factor.ranks[at], factor.sizes[factor.block[at]]

        def exceeding(level: float) -> float:
            return float(factor.weights[at] @ special.bdtrc(ranks, sizes, special.erfc(level / np.sqrt(2))))

        return float(integrate.quad(exceeding, 0, 12, points=range(1, 8), limit=200)[0])
    return None


def _total(widths: Iterable[float | None]) -> float | None:
    listed = list(widths)
    return None if None in listed else sum(filter(None, listed), 0.0)


def width(K: ConvexSet) -> float | None:
    K = _simplified(K)
    if isinstance(K, Sum | Product):
        return _total(map(width, K.operands))
    if isinstance(K, Embedding) or (isinstance(K, Scaled) and K.number):
        inner = width(K.K)
        return inner and inner * getattr(K, "number", 1)
    if not _lowers_cheaply(K) or (form := K.normal_form).hidden:
        return None
    widths = []
    for factor, rows in form.C.pair(form.A):
        if isinstance(factor, Intervals):
            lengths = np.sqrt(rows.power(2).sum(axis=1))
            widths.append(float((factor.upper - factor.lower)[lengths > 0] @ lengths[lengths > 0]) / np.sqrt(2 * np.pi))
        else:
            # Each block must see distinct coordinates, which are again standard normal.
            picks = (np.diff(rows.indptr) == 1).all() and (np.abs(rows.data) == 1).all()
            distinct = picks and len(np.unique(factor.block * K.dim + rows.indices)) == factor.dim
            widths.append(_factor_width(factor) if distinct else None)
    return _total(widths)


def _cross_polytope_volumes(n: int) -> Array:
    def angle(j: int) -> float:
        return integrate.quad(lambda x: np.exp(-(j + 1) * x * x) * special.erf(x) ** (n - j - 1), 0, 8, epsabs=0)[0]

    j = np.arange(n)
    faces = 2.0 ** (j + 1) * special.comb(n, j + 1) * (j + 1) / special.factorial(j) / np.sqrt(np.pi)
    return np.append(faces * [angle(k) for k in range(n)], 2.0**n / special.factorial(n))


def _factor_volumes(factor: Factor) -> Iterable[Array | None]:
    if isinstance(factor, Intervals):
        return [np.array([1, side]) for side in factor.upper - factor.lower]
    if isinstance(factor, Balls):
        orders = [np.arange(n + 1) for n in factor.sizes]
        return [
            special.comb(j[-1], j) * ball_volume(j[-1]) / ball_volume(j[::-1]) * r**j
            for j, r in zip(orders, factor.radii)
        ]
    if isinstance(factor, SortedBall) and factor.is_l1:
        return [_cross_polytope_volumes(n) * r ** np.arange(n + 1) for n, r in zip(factor.sizes, factor.extents)]
    return [None]


def volumes(K: ConvexSet) -> Array | None:
    K = _simplified(K)
    return convolve(map(volumes, K.operands), K.dim) if isinstance(K, Product) else _by_factor(K, _factor_volumes)


def _second_order_weights(n: int) -> Array:
    ends = stats.beta.cdf(0.5, (n - 1) / 2, 0.5) / 2
    return np.r_[ends, special.binom((n - 2) / 2, np.arange(n - 1) / 2) * 0.5 ** (n / 2), ends]


def _factor_weights(factor: Factor) -> Iterable[Array | None]:
    if isinstance(factor, Intervals):
        return [np.array([1 - share, share]) for share in np.isinf([factor.lower, factor.upper]).mean(axis=0)]
    return map(_second_order_weights, factor.sizes) if isinstance(factor, SecondOrderCones) else [None]


def cone_weights(cone: ConvexSet) -> Array | None:
    cone = _simplified(cone)
    if isinstance(cone, Polar):
        inner = cone_weights(cone.K)
        return None if inner is None else inner[::-1]
    if isinstance(cone, Product):
        return convolve(map(cone_weights, cone.operands), cone.dim)
    if isinstance(cone, Embedding) or (isinstance(cone, Scaled) and cone.number):
        return convolve([cone_weights(cone.K)], cone.dim)
    if isinstance(cone.structure, Chain) and set(np.abs(cone.structure)) == {0, np.inf}:
        return convolve((np.array([1, i - 1]) / i for i in range(1, cone.dim + 1)), cone.dim)
    return _by_factor(cone, _factor_weights) if _lowers_cheaply(cone) and cone.normal_form.C.conic else None
