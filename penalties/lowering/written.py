"""Lower a set that is written in CVXPY. Norms that it recognizes become factors, and the rest is compiled."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Inequality

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.exclusive_ball import ExclusiveBall
from polarfit.penalties.factors.sorted_ball import SortedBall
from polarfit.penalties.factors.sorted_groups import SortedGroups
from polarfit.penalties.factors.spectral import SingularValueBall
from polarfit.penalties.lowering.balls import dual_order, lower_balls
from polarfit.penalties.lowering.conic_data import conic_data, lower_epigraph, lower_membership
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.lowering.norms import Norms, combination, constant, is_plain, norms_of, order_of
from polarfit.penalties.lowering.presolve import presolve

# A set, and the affine expression that it penalizes or holds.
Term = tuple[Lowered, Norms]


def _spectral(x: Any, radius: float) -> Term | None:
    if not (is_plain(x) and x.ndim == 2 and min(x.shape) > 1 and 0 < radius < np.inf):
        return None
    return Lowered.of(SingularValueBall(x.shape, radius)), Norms.entries(x)


def _sorted(node: Any, weight: float) -> Term | None:
    """A sorted l1 norm of magnitudes, or of the l2 norms of groups."""
    count, inner = node.args[0].size, norms_of(node.args[0])
    weights = constant(node.args[1]) if isinstance(node, cp.dotsort) else np.clip(node.k - np.arange(count), 0, 1)
    if inner is None or weights is None or inner.power != 1 or not inner.has_order(2):
        return None
    weights = weight * np.r_[np.sort(weights, axis=None)[::-1], np.zeros(count - weights.size)]
    if not np.isfinite(weights).all():
        return None
    if weights[0] == weights[-1]:
        return lower_balls(inner.sizes, 2, weights), inner
    ball = SortedBall(weights)
    return Lowered.of(SortedGroups(ball, inner.sizes) if inner.sizes.max() > 1 else ball), inner


def _norm_term(node: Any, weights: Array) -> Term | None:
    if isinstance(node, cp.normNuc):
        return _spectral(node.args[0], weights[0])
    if isinstance(node, cp.dotsort | cp.sum_largest) and node.size == 1:
        return _sorted(node, weights[0])
    norms = norms_of(node)
    if not norms and order_of(node) == 2 and node.size == 1 and 0 < weights[0] < np.inf:
        inner = norms_of(node.args[0])
        if inner and inner.power == 1 and inner.has_order(1):
            return Lowered.of(ExclusiveBall(inner.sizes, weights[0])), inner
    return (lower_balls(norms.sizes, dual_order(norms.order), weights), norms) if norms and norms.power == 1 else None


def _split_sum(node: Any, weights: Array) -> tuple[list[Term], list[cp.Expression]]:
    """The terms of weights @ node: those that are norms, and the others."""
    terms, rest = [], []
    if not node.is_affine():
        if found := combination(node):
            args, links = found
            shares = np.bincount(links.column, links.value * weights[links.row], links.shape[1])
            for arg, share in zip(args, np.split(shares, np.cumsum([arg.size for arg in args]))):
                own, others = _split_sum(arg, share)
                terms += own
                rest += others
        elif term := _norm_term(node, weights):
            terms = [term]
    return (terms, rest) if terms else ([], [cp.sum(cp.multiply(weights.reshape(node.shape), node))])


def _bounded(node: Any, bound: Array) -> Term | None:
    if isinstance(node, cp.sigma_max):
        return _spectral(node.args[0], bound[0])
    if norms := norms_of(node):
        return lower_balls(norms.sizes, norms.order, bound ** (1 / norms.power)), norms
    if isinstance(node, cp.max) and node.size == 1:
        return _bounded(node.args[0], np.repeat(bound, node.args[0].size))
    return None


def _ball_term(constraint: cp.Constraint) -> Term | None:
    if not isinstance(constraint, Inequality) or constraint.args[0].shape != constraint.shape:
        return None
    node, bound = constraint.args[0], constant(constraint.args[1])
    return None if bound is None else _bounded(node, np.broadcast_to(bound, node.shape).ravel())


def _links(terms: Sequence[Term], t: cp.Expression) -> list[cp.Constraint]:
    return [t == Norms.join([norms for _, norms in terms]).argument()]


def _product(terms: Sequence[Term]) -> Lowered:
    return Lowered.combine([lowered for lowered, _ in terms], side_by_side=True)


def lower_written_support(b: cp.Variable, value: cp.Expression, domain: Sequence[cp.Constraint]) -> Lowered | None:
    """The set with this support function, or None if the function is not positively homogeneous."""
    terms, rest = _split_sum(value, np.ones(1))
    dim = b.size + sum(lowered.dim for lowered, _ in terms)
    x = cp.Variable(dim + 1)
    links = _links(terms, x[b.size : dim]) if terms else []
    data = conic_data(x, [b == x[: b.size], *links, (sum(rest) if terms else value) <= x[dim], *domain])
    # A function is positively homogeneous when its epigraph is a cone: when the data have no constant.
    if data.constant.any():
        return None
    parts = [lower_epigraph(data, dim), *([_product(terms).on(np.arange(b.size, dim), dim)] if terms else [])]
    lowered = Lowered.combine(parts, side_by_side=False).minimized(b.size)
    return presolve(replace(lowered, holds_origin=value.is_nonneg()))


def lower_written_set(u: cp.Variable, constraints: Sequence[cp.Constraint]) -> Lowered:
    """The set of u for which the constraints can be met."""
    found = list(map(_ball_term, constraints))
    if not (terms := list(filter(None, found))):
        return presolve(lower_membership(u, constraints))
    balls, rest = _product(terms), [constraint for constraint, term in zip(constraints, found) if not term]
    x = cp.Variable(dim := u.size + balls.dim)
    pairs = lower_membership(x, [u == x[: u.size], *_links(terms, x[u.size :]), *rest])
    # Holding t to the balls is an infimal convolution: the least h_pairs(b, z) + h_balls(-z).
    parts = [pairs, balls.times(-1).on(np.arange(u.size, dim), dim)]
    return presolve(Lowered.combine(parts, side_by_side=False).minimized(u.size))
