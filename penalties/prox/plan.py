"""Direct proximal operators, for products and for sums whose proximal operators compose."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array, Matrix, times
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.product import recession_cone
from polarfit.penalties.lowering.normal_form import NormalForm


class Stage(NamedTuple):
    """`shrink(point, scale)` applies one proximal operator in place, and returns the multiplier of `rows`."""

    rows: Array | slice
    shrink: Callable[[Array, float], Array]


class Plan(NamedTuple):
    """Stages that give a proximal operator when applied in turn.

    For a fused penalty, `chain` has the interval of each difference, and `each` the one interval of all variables.
    Fusion on any other graph is `by_cuts`, which costs far more than a product with X.
    """

    stages: list[Stage]
    rows: int
    chain: Array | None = None
    each: tuple[float, float] = (0.0, 0.0)
    by_cuts: bool = False

    def prox(self, point: Array, scale: float) -> tuple[Array, Array]:
        """The proximal operator of scale * h at the point, and the multiplier v that goes with it."""
        point, v = point.copy(), np.zeros(self.rows)
        for stage in self.stages:
            v[stage.rows] = stage.shrink(point, scale)
        return point, v


def _as_slice(indices: Array) -> Array | slice:
    """Consecutive indices, which are the usual case, need no gathering."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices


def _projection_stage(factor: Factor, rows: Array, M: Matrix) -> Stage:
    variables, signs = _as_slice(M.indices[M.indptr[rows]].astype(np.intp)), M.data[M.indptr[rows]]
    flips = bool((signs < 0).any())

    @lru_cache(maxsize=2)
    def scaled(scale: float) -> Factor:
        return factor.scaled(np.full(len(factor.sizes), scale)) if scale else recession_cone(factor)

    def shrink(point: Array, scale: float) -> Array:
        multiplier, remainder = scaled(scale).split(signs * point[variables] if flips else point[variables])
        point[variables] = signs * remainder + 0.0 if flips else remainder
        return multiplier

    return Stage(_as_slice(rows), shrink)


def _chain_stage(box: Intervals, rows: Array, M: Matrix) -> tuple[Stage, Array] | None:
    """The stage for rows that are each a difference of neighbours, at most one for a pair."""
    first = M.indptr[rows]
    edges, signs = M.indices[first], M.data[first + 1]
    if (M.indices[first + 1] != edges + 1).any() or len(np.unique(edges)) < len(edges):
        return None
    ends = np.zeros((2, M.shape[1] - 1))
    ends[:, edges] = np.sort(signs * np.array([box.lower, box.upper]), axis=0)

    def shrink(point: Array, scale: float) -> Array:
        from polarfit.penalties.prox.chain import fuse

        fused = fuse(point, *times(scale, ends))
        multiplier = signs * np.cumsum(fused - point)[edges]
        point[:] = fused
        return multiplier

    return Stage(rows, shrink), ends


def _graph_stage(box: Intervals, rows: Array, D: Matrix) -> Stage:
    def shrink(point: Array, scale: float) -> Array:
        from polarfit.penalties.prox.cuts import fuse_graph

        point[:], multiplier = fuse_graph(point, D, times(scale, box.lower), times(scale, box.upper))
        return multiplier

    return Stage(rows, shrink)


def _ball_stages(balls: Balls, rows: Array, M: Matrix) -> list[Stage] | None:
    """Groups that are nested or disjoint shrink from the inside out."""
    variables, rank = M.indices[M.indptr[rows]], np.argsort(np.argsort(balls.sizes, kind="stable"))
    order = np.lexsort((rank[balls.block], variables))
    shared, above = np.diff(variables[order]) == 0, np.full(balls.dim, -1)
    above[order[:-1][shared]] = balls.block[order[1:][shared]]
    # The groups nest if all the members of each have the same next larger group.
    parent = above[balls.starts]
    if (above != parent[balls.block]).any() or (above == balls.block).any():
        return None
    depth = np.zeros(len(parent), dtype=int)
    inner = np.flatnonzero(parent >= 0)
    while len(inner):
        depth[outer := np.unique(parent[inner])] += 1
        inner = outer[parent[outer] >= 0]
    layers = (depth == level for level in range(depth.max() + 1))
    return [_projection_stage(Balls(balls.sizes[at], balls.radii[at]), rows[at[balls.block]], M) for at in layers]


def _interval_plan(box: Intervals, rows: Array, M: Matrix) -> Plan | None:
    """Fuse, and then threshold. One threshold for all variables keeps their order, and so the fusion's multiplier."""
    length = np.diff(M.indptr)[rows]
    single, pair = length == 1, length == 2
    first = M.indptr[rows[single]]
    if not (single | pair).all() or len(np.unique(M.indices[first])) < len(first):
        return None
    singles = Intervals(box.lower[single], box.upper[single])
    stages = [_projection_stage(singles, rows[single], M)] if len(first) else []
    if not pair.any():
        return Plan(stages, M.shape[0])
    ends = np.sort(M.data[first] * np.array([singles.lower, singles.upper]), axis=0)
    D, pairs = M[rows[pair]], Intervals(box.lower[pair], box.upper[pair])
    if D.sum(axis=1).any() or len(first) not in (0, M.shape[1]) or (ends != ends[:, :1]).any():
        return None
    if (chain := _chain_stage(pairs, rows[pair], M)) is None:
        return Plan([_graph_stage(pairs, rows[pair], D), *stages], M.shape[0], by_cuts=True)
    return Plan([chain[0], *stages], M.shape[0], chain[1], (ends[0, 0], ends[1, 0]) if len(first) else (0.0, 0.0))


@lru_cache(maxsize=2)
def plan(form: NormalForm) -> Plan | None:
    """The set's proximal operator, if it has a direct one."""
    M, everything = form.M.sorted_indices(), np.arange(form.C.dim)
    factors = [(factor, everything[at]) for factor, at in zip(form.C.factors, form.C.coordinates)]
    if form.separable:
        return Plan([_projection_stage(factor, rows, M) for factor, rows in factors], form.C.dim)
    if form.hidden or not form.C.holds_origin or (np.abs(M.data) != 1).any():
        return None
    inner: Plan | None = Plan([], form.C.dim)
    outer: list[Stage] | None = []
    for factor, rows in factors:
        if isinstance(factor, Intervals):
            inner = _interval_plan(factor, rows, M)
        elif isinstance(factor, Balls) and (np.diff(M.indptr)[rows] == 1).all():
            outer = _ball_stages(factor, rows, M)
        else:
            return None
    if inner is None or outer is None or (outer and (inner.chain is not None or inner.by_cuts)):
        return None
    return inner._replace(stages=inner.stages + outer)
