"""Lower h_outer(h_1(b_1), ..., h_m(b_m)), where h_outer is monotone and each h_i is nonnegative."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.cones import SecondOrderCones
from polarfit.penalties.factors.exclusive_ball import ExclusiveBall
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.sorted_ball import SortedBall
from polarfit.penalties.factors.sorted_groups import SortedGroups
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.conic_data import lower_level_cone
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm
from polarfit.penalties.lowering.presolve import presolve


def norm_of_norms(outer: Factor, sizes: Array, order: float) -> Factor | None:
    """One factor for a single outer block on the l1 or l2 norms of groups, if there is one."""
    if isinstance(outer, SortedBall) and order == 2:
        return SortedGroups(outer, sizes)
    if isinstance(outer, Balls) and order in (1, 2):
        return ExclusiveBall(sizes, outer.radii[0]) if order == 1 else Balls(sizes.sum(keepdims=True), outer.radii)
    return None


def _is_norm(form: NormalForm, order: float) -> bool:
    """Whether h is the l1 or l2 norm of a linear map."""
    if form.hidden:
        return False
    if box := form.box:
        return box.bounded and (box.lower == -box.upper).all() and (order == 1 or box.dim == 1)
    return order == 2 and len(form.C.sizes) == 1 and isinstance(form.C.factors[0], Balls)


def _as_factor(outer: NormalForm, inners: Sequence[NormalForm]) -> Lowered | None:
    if not (outer.separable and list(outer.C.sizes) == [outer.dim]):
        return None
    sizes = np.array([form.C.dim for form in inners])
    for order in (2, 1):
        if all(_is_norm(f, order) for f in inners) and (factor := norm_of_norms(outer.C.factors[0], sizes, order)):
            rows = Triplets.diagonal([Triplets.of(form.M) for form in inners])
            weights = np.concatenate([form.C.extents[form.C.block] for form in inners])
            return Lowered(rows.shape[1], rows._replace(value=rows.value * weights[rows.row]), (factor,), True)
    return None


def _levels(factor: Factor) -> Lowered:
    """The cone that imposes, on (t, levels), that h(t) is at most the levels' sum."""
    dim, count = factor.dim, len(factor.sizes)
    if factor.conic:
        return Lowered.of(factor)
    if isinstance(factor, Intervals):
        # end * t <= level at each end. An infinite end only gives t a sign.
        ends = np.array([factor.lower, factor.upper])
        slopes, bounded = np.where(np.isinf(ends), np.sign(ends), ends), np.isfinite(ends) * 1.0
        finite = bounded.any(axis=0)
        rows = [[sparse.diags_array(a), -sparse.diags_array(on).tocsr()[:, finite]] for a, on in zip(slopes, bounded)]
        matrix = Triplets.of(sparse.block_array(rows))
        return Lowered(matrix.shape[1], matrix, (Intervals.repeat(0, np.inf, 2 * dim),), True)
    if isinstance(factor, Balls):
        cones = SecondOrderCones(factor.sizes + 1)
        row, values = np.r_[np.arange(dim) + factor.block, cones.axes], np.r_[np.ones(dim), -1 / factor.radii]
        matrix = Triplets(row, np.arange(dim + count), values, (dim + count, dim + count))
        return Lowered(dim + count, matrix, (cones,), True)
    return lower_level_cone(Lowered.of(factor).finish())


def _by_levels(outer: NormalForm, inners: Sequence[NormalForm]) -> Lowered:
    """The least h_outer(r) with h_i(b_i) <= r_i."""
    whole = Lowered.combine([form.lowered() for form in inners], side_by_side=True)
    owners = np.repeat(np.arange(len(inners)), [len(form.C.factors) for form in inners])
    cones, top, level, places, level_owners = [], 0, whole.matrix.shape[0], [], []
    for factor, owner in zip(whole.factors, owners):
        cones.append(_levels(factor))
        count = cones[-1].dim - factor.dim
        places += [top + np.arange(factor.dim), level + np.arange(count)]
        level_owners.append(np.full(count, owner))
        top, level = top + factor.dim, level + count
    totals = Triplets.picking(np.concatenate(level_owners), len(inners)).tocsr().T
    parts = [
        Lowered.combine(cones, side_by_side=True).on(np.concatenate(places), level),
        outer.lowered().compose(totals).on(np.arange(top, level), level),
    ]
    link = sparse.block_diag([whole.matrix.tocsr(), sparse.eye_array(level - top)], format="csr")
    return Lowered.combine(parts, side_by_side=False).compose(link).minimized(whole.dim)


def lower_nested(outer: NormalForm, inners: Sequence[NormalForm]) -> Lowered:
    if (box := outer.box) and outer.separable and box.bounded and box.dim == outer.dim:
        weights = np.maximum(outer.M.T @ box.lower, outer.M.T @ box.upper)
        if weights.all():
            return Lowered.combine([f.lowered().times(w) for f, w in zip(inners, weights)], side_by_side=True)
    return _as_factor(outer, inners) or presolve(replace(_by_levels(outer, inners), holds_origin=True))


def lower_greatest_norm(form: NormalForm) -> Lowered | None:
    """The polar of a product of centred intervals, or of balls. Its penalty is the greatest of their gauges."""
    C = form.C
    balls = len(C.factors) == 1 and isinstance(C.factors[0], Balls)
    if not (form.separable and C.dim == form.dim and (balls or _is_norm(form, 1)) and C.extents.all()):
        return None
    greatest = SortedBall(np.eye(1, len(C.sizes))[0])
    factor = SortedGroups(greatest, C.sizes) if balls else greatest
    return Lowered.of(factor).compose(sparse.diags_array(1 / C.extents[C.block]) @ form.M) if len(C.sizes) > 1 else None
