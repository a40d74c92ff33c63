"""A CVXPY expression that is piecewise linear in each entry of a vector, as a sum of kinks with no hidden variables."""

from functools import reduce
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression

from polarfit.penalties.arrays import Array, dense
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm

# A sum multiplies the numbers of lines, and past this many the conic form is the smaller one.
_MOST_LINES = 32


def _added(first: Array, second: Array) -> Array:
    return (first[:, None] + second).reshape(-1, *first.shape[1:])


def lines_of(node: Any, count: int) -> Array | None:
    """Lines whose maximum is a convex expression, or whose minimum is a concave one. None if it is not of that kind.

    The axes are the line, its slope and then its intercept, and the entry.
    """
    if node.is_constant() and node.ndim <= 1:
        return np.array([[np.zeros(count), np.broadcast_to(dense(node.value), count)]], dtype=float)
    if node.shape != (count,):
        return None
    if isinstance(node, cp.Variable):
        return np.array([[np.ones(count), np.zeros(count)]])
    parts = [lines for arg in node.args if (lines := lines_of(arg, count)) is not None]
    if len(parts) < len(node.args) or np.prod([len(lines) for lines in parts]) > _MOST_LINES:
        return None
    if isinstance(node, AddExpression):
        return reduce(_added, parts)
    if isinstance(node, NegExpression):
        return -parts[0]
    if isinstance(node, DivExpression):
        return parts[0] / parts[1][0, 1]
    if isinstance(node, cp.multiply):
        factor, lines = parts if node.args[0].is_constant() else parts[::-1]
        return factor[0, 1] * lines
    if isinstance(node, cp.maximum | cp.minimum):
        return np.concatenate(parts)
    return np.concatenate([parts[0], -parts[0]]) if isinstance(node, cp.abs) and node.args[0].is_affine() else None


def lower_lines(lines: Array, weights: Array) -> NormalForm:
    """The set whose support function at (x, 1) is the weighted sum over entries of the greatest line."""
    count, entries = len(weights), np.arange(len(weights))
    order = np.lexsort((-lines[:, 1], lines[:, 0]), axis=0)
    slopes, levels = (np.take_along_axis(lines[:, part], order, axis=0) for part in (0, 1))
    # The slope passes from the first k lines to the others where the last of those is overtaken.
    rise = slopes - slopes[:, None]
    meets = np.divide(levels[:, None] - levels, rise, out=np.full(rise.shape, np.inf), where=rise > 0)
    places = np.array([meets[:k, k:].min(axis=1).max(axis=0) for k in range(1, len(lines))]).reshape(-1, count)
    kink, entry = np.nonzero((np.diff(slopes, axis=0) > 0) & (weights > 0))
    places, jumps = places[kink, entry], (slopes[kink + 1, entry] - slopes[kink, entry]) * weights[entry]
    # An entry's leftmost line becomes part of its first kink, or else a row of its own.
    kinked, first = np.unique(entry, return_index=True)
    straight = np.setdiff1d(entries[weights > 0], kinked)
    lower = np.r_[np.zeros(len(entry)), (weights * slopes[0])[straight], 1.0]
    lower[first] = (weights * slopes[0])[kinked]
    constant = weights @ levels[0] + lower[first] @ places[first]
    rows, height = np.arange(len(entry)), len(lower)
    matrix = Triplets(
        np.r_[np.arange(height), rows],
        np.r_[entry, straight, count, np.full(len(rows), count)],
        np.r_[np.ones(height - 1), constant, -places],
        (height, count + 1),
    )
    box = Intervals(lower, lower + np.pad(jumps, (0, height - len(jumps))))
    return Lowered(count + 1, matrix, (box,), box.holds_origin).finish()
