"""Show from a normal form that h never falls as a nonnegative coefficient grows."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.cones import SecondOrderCones
from polarfit.penalties.factors.exclusive_ball import ExclusiveBall
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.lq_ball import LqBall
from polarfit.penalties.factors.sorted_ball import SortedBall
from polarfit.penalties.factors.sorted_groups import SortedGroups
from polarfit.penalties.lowering.normal_form import NormalForm


def _unsigned(factor: Factor) -> Array:
    """The coordinates whose sign does not matter to the factor."""
    if isinstance(factor, Intervals):
        return factor.lower == -factor.upper
    if isinstance(factor, SecondOrderCones):
        return np.arange(factor.dim) != factor.axes[factor.block]
    return np.full(factor.dim, isinstance(factor, Balls | LqBall | SortedBall | SortedGroups | ExclusiveBall))


def even_coordinates(form: NormalForm) -> Array:
    """Those in which h is even: flipping one, with the hidden variables tied to it, flips only unsigned rows."""
    pattern = sparse.csr_array(form.M != 0)
    count, label = connected_components(sparse.block_array([[None, pattern], [pattern.T, None]]), directed=False)
    rows, own = label[: form.C.dim], label[form.C.dim :][: form.dim]
    signed = np.bincount(rows, ~np.concatenate([_unsigned(factor) for factor in form.C.factors]), count)
    return (signed[own] == 0) & (np.bincount(own)[own] == 1)


def rising_coordinates(form: NormalForm) -> Array:
    """Those in which h is even, or in which every term keeps its sign on the orthant and rises."""
    if form.hidden:
        return even_coordinates(form)
    up, down = form.M > 0, form.M < 0
    never_positive, never_negative = up.sum(axis=1) == 0, down.sum(axis=1) == 0
    rising = np.concatenate([_unsigned(factor) & factor.bounded for factor in form.C.factors])
    rising &= never_positive | never_negative
    for factor, at in zip(form.C.factors, form.C.coordinates):
        if isinstance(factor, Intervals):
            rising[at] = (never_negative[at] & (factor.upper >= 0)) | (never_positive[at] & (factor.lower <= 0))
    return even_coordinates(form) | (abs(form.M).T @ ~rising == 0)
