"""The proximal operator that a user's `Atom.projection` gives, through the operations that keep it direct."""

from collections.abc import Callable

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.prox.plan import plan
from polarfit.penalties.sets.algebra import Named, Product, Scaled
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.custom import Atom
from polarfit.penalties.sets.maps import Embedding

Prox = Callable[[Array, float], Array]  # from a point and a scale > 0 to the prox of scale * h there


def _has_projection(K: ConvexSet) -> bool:
    if isinstance(K, Atom):
        return K.projection(np.ones(K.dim)) is not None
    return any(map(_has_projection, K._operands))


def _on_parts(parts: list[tuple[ConvexSet, Array]]) -> Prox | None:
    """Each set acts on its own coordinates, and the others are not penalized."""
    found = [(prox, at) for K, at in parts if (prox := _prox(K)) is not None]

    def whole(point: Array, scale: float) -> Array:
        point = point.copy()
        for prox, at in found:
            point[at] = prox(point[at], scale)
        return point

    return whole if len(found) == len(parts) else None


def _prox(K: ConvexSet) -> Prox | None:
    if not _has_projection(K):
        direct = plan(K.normal_form)
        return None if direct is None else lambda point, scale: direct.prox(point, scale)[0]
    if isinstance(K, Atom):
        return lambda point, scale: K._moreau(point, scale)[1]
    if isinstance(K, Named):
        return _prox(K.K)
    if isinstance(K, Scaled) and K.number and (inner := _prox(K.K)) is not None:
        return lambda point, scale: inner(point, scale * K.number)
    if isinstance(K, Product):
        return _on_parts(K._shares(np.arange(K.dim)))
    if isinstance(K, Embedding) and len(np.unique(K.indices)) == len(K.indices):
        return _on_parts([(K.K, K.indices)])
    return None


def own_prox(K: ConvexSet) -> Prox | None:
    """None unless K holds an atom with a projection, under multiples, products and `on` alone."""
    return _prox(K) if _has_projection(K) else None
