"""Penalties and constraints on differences of coefficients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from polarfit.penalties.arrays import (
    Array,
    Matrix,
    as_array,
    as_count,
    as_flag,
    as_matrix,
    as_shape,
    as_vector,
    as_weights,
)
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.labels import read
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm
from polarfit.penalties.named.groups import ball_product
from polarfit.penalties.sets.algebra import Named
from polarfit.penalties.sets.atoms import Ball, Box
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.by_name import Along, ByName, by_name, is_named, per_term, positions
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.penalties.sets.display import brief
from polarfit.penalties.sets.structure import Chain, CurvedTrend, LinearTrend, Structure
from polarfit.penalties.sets.symbolic.formula import ITSELF, Notation, say
from polarfit.penalties.sets.symbolic.notation import adjoint, shown
from polarfit.penalties.sets.symbolic.pieces import Term

_FIRST_DIFFERENCES = say(
    "the first differences, {}. For any {}, with 0 beyond its ends, {}. So {} sums to 0, and its partial sums are {}",
    Notation("({0} b)_j = b_{{j+1}} - b_j", "({0} b)_j = b_{{j+1}} - b_j", "")(ITSELF),
    shown("v"),
    Notation("({0}'v)_j = v_{{j-1}} - v_j", r"({0}^\top v)_j = v_{{j-1}} - v_j", "")(ITSELF),
    adjoint(ITSELF, shown("v")),
    shown("-v"),
)
_PIXELS = say("the differences of neighbouring pixels")


def _incidence(tails: Array, heads: Array, dim: int) -> Matrix:
    entries = np.tile([-1.0, 1.0], len(tails)), np.column_stack([tails, heads]).ravel(), 2 * np.arange(len(tails) + 1)
    return sparse.csr_array(entries, shape=(len(tails), dim))


def _steps(p: int) -> Matrix:
    return _incidence(np.arange(p - 1), np.arange(1, p), p)


def _rows_between(lower: Any, upper: Any, D: Matrix) -> ConvexSet:
    rows, dim = D.shape
    return Box(np.full(rows, lower), upper).compose(D) if rows else Ball(dim, radius=0)


class _Differences(ConvexSet):
    """One interval for every row of a matrix that is built only if something asks for it."""

    def __init__(
        self,
        dim: int,
        build: Callable[[], Matrix],
        structure: Structure | None,
        interval: tuple[float, float] = (-1, 1),
    ) -> None:
        self.dim, self._build, self._interval = dim, build, interval
        self.structure = structure if dim > 1 else None

    def _lower(self) -> Lowered:
        D = self._build()
        if not D.shape[0]:
            return Ball(self.dim, radius=0)._lower()
        return Lowered(self.dim, Triplets.of(D), (Intervals.repeat(*self._interval, D.shape[0]),), True)

    def _terms(self) -> list[Term]:
        return _rows_between(*self._interval, self._build())._terms()


def _chain(p: int, lower: float, upper: float) -> ConvexSet:
    return _Differences(as_count(p, "p"), partial(_steps, p), Chain(lower, upper), (lower, upper))


def _divided_differences(x: Array, order: int) -> Matrix:
    """Row i of `bands` holds the entries of the matrix's row i, from column i on."""
    bands = np.tile([-1.0, 1.0], (len(x) - 1, 1))
    for k in range(1, min(order + 1, len(x))):
        bands = bands * (k / (x[k:] - x[:-k]))[:, None]
        bands = np.pad(bands[1:], ((0, 0), (1, 0))) - np.pad(bands[:-1], ((0, 0), (0, 1)))
    rows, width = bands.shape
    columns = (np.arange(rows)[:, None] + np.arange(width)).ravel()
    return sparse.csr_array((bands.ravel(), columns, width * np.arange(rows + 1)), shape=(rows, len(x)))


def generalized_lasso(D: Any, weights: ArrayLike | None = None) -> ConvexSet:
    """h(b) = sum_i weights_i abs(D b)_i, which is ||D b||_1 by default. D may be sparse, and of any rank.

    >>> generalized_lasso([[1, -2, 1]]).support([1, 0, 1])
    2.0
    """
    if weights is not None:
        weights = as_array(per_term(weights, read(D).rows, "weights", "the rows of D"), "weights", infinite=True)
    if named := by_name(partial(generalized_lasso, weights=weights), "generalized_lasso", D=Along(D, (1,))):
        return named
    D = as_matrix(D, "D")
    if weights is None:
        return Named(_rows_between(-1.0, 1.0, D), "generalized_lasso", [brief(D)])
    bounds = as_weights(weights, "weights", D.shape[0])
    arguments = [brief(D), f"weights={brief(bounds)}"]
    return Named(_rows_between(-bounds, bounds, D), "generalized_lasso", arguments)


def fused_lasso(p: int) -> ConvexSet:
    """h(b) = sum_j abs(b_{j+1} - b_j). Add `lasso(p)` for sparsity as well.

    >>> fused_lasso(3).support([1, 1, 4])
    3.0
    """
    return Named(_chain(p, -1.0, 1.0), "fused_lasso", [str(p)], _FIRST_DIFFERENCES)


def trend_filter(p: int, order: int = 1, positions: ArrayLike | None = None) -> ConvexSet:
    """The l1 norm of the differences of order `order` + 1, which gives polynomial pieces of degree `order`.

    With increasing `positions`, the differences are divided ones, scaled to agree at unit spacing.

    >>> trend_filter(3, order=1, positions=[0, 1, 3]).support([0, 2, 6])
    0.0
    """
    p, order = as_count(p, "p"), as_count(order, "order", least=0)
    # Positions often come from a table whose index only numbers its rows.
    if named := by_name(partial(trend_filter, p, order), "trend_filter", optional=True, positions=Along(positions)):
        return named
    x = np.arange(p, dtype=float) if positions is None else as_vector(positions, "positions", p)
    if (np.diff(x) <= 0).any():
        raise ValueError("positions must be strictly increasing: sort the data, and merge repeated positions")
    structure = Chain(-1.0, 1.0) if order == 0 else LinearTrend(x) if order == 1 else CurvedTrend(x, order)
    K = _Differences(p, partial(_divided_differences, x, order), structure if p > order + 1 else None)
    arguments = [str(p), f"order={order}", f"positions={brief(x)}" * (positions is not None)]
    return Named(
        K, "trend_filter", arguments, say(f"the {'divided ' * (positions is not None)}differences of order {order + 1}")
    )


def _graph_by_name(pairs: Array, weights: Array | None, columns: pd.Index) -> ConvexSet:
    return graph_fused_lasso(positions(columns, pairs.ravel().tolist()).reshape(-1, 2), len(columns), weights)


def graph_fused_lasso(edges: Any, dim: int | None = None, weights: Any = None) -> ConvexSet:
    """h(b) = sum of weights_e abs(b_i - b_j) over the edges e = (i, j). `dim` defaults to the last node + 1.

    The nodes are indices or column names. Labelled weights go by the index of `edges`, or by the pairs.

    >>> graph_fused_lasso([(0, 1), (1, 2), (2, 0)]).support([0, 0, 1])
    2.0
    """
    table = read(edges)
    pairs = np.array(table.values if table.columns is not None else list(table.values))
    if weights is not None and pairs.ndim == 2:
        terms = table.rows
        if terms is None and is_named(weights):
            terms = pd.Index(list(map(tuple, pairs.tolist())), tupleize_cols=False)
        weights = as_array(per_term(weights, terms, "weights", "the edges"), "weights", infinite=True)
    if (
        pairs.shape[1:] == (2,)
        and pairs.size
        and pairs.dtype.kind in "OU"
        and all(isinstance(n, str) for n in pairs.flat)
    ):
        count = len(set(pairs.flat)) if dim is None else as_count(dim, "dim")
        return ByName(partial(_graph_by_name, pairs, weights), count, "graph_fused_lasso")
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise ValueError("edges must be a nonempty list of pairs of integer indices, or of column names")
    dim = int(pairs.max()) + 1 if dim is None else as_count(dim, "dim")
    if pairs.min() < 0 or pairs.max() >= dim:
        raise ValueError(f"edges has nodes from {pairs.min()} to {pairs.max()}, outside dimension {dim}")
    K = generalized_lasso(_incidence(pairs[:, 0], pairs[:, 1], dim), weights)
    arguments = [
        brief(pairs),
        f"dim={dim}",
        "" if weights is None else f"weights={brief(np.asarray(weights))}",
    ]
    return Named(K, "graph_fused_lasso", arguments, say("the differences across the edges"))


def total_variation(shape: tuple[int, ...], isotropic: bool = False) -> ConvexSet:
    """The sum over pixels of the l1 norm, or if `isotropic` the l2 norm, of the forward differences.

    The image may have any number of axes, and is vectorized by rows.

    >>> total_variation((2, 2), isotropic=True).support([[0, 3], [4, 4]])
    6.0
    """
    shape, isotropic = as_shape(shape), as_flag(isotropic, "isotropic")
    pixels = np.arange(np.prod(shape)).reshape(shape)
    tails = np.concatenate([np.delete(pixels, -1, axis).ravel() for axis in range(len(shape))])
    heads = np.concatenate([np.delete(pixels, 0, axis).ravel() for axis in range(len(shape))])
    order = np.argsort(tails, kind="stable")
    D = _incidence(tails[order], heads[order], pixels.size)
    if not (isotropic and len(tails)):
        K = _rows_between(-1.0, 1.0, D)
        return Named(K, "total_variation", [str(shape)], _PIXELS)
    sizes = np.unique(tails, return_counts=True)[1]
    K = ball_product(sizes, np.ones(len(sizes))).compose(D)
    return Named(K, "total_variation", [str(shape), "isotropic=True"], _PIXELS)


def isotonic(p: int, increasing: bool = True) -> ConvexSet:
    """The constraint b_0 <= b_1 <= ..., or its reverse. Join it to a penalty with `+`.

    >>> isotonic(3).prox([1, 4, 2]).round(12)
    array([1., 3., 3.])
    """
    increasing = as_flag(increasing, "increasing")
    K = _chain(p, -np.inf, 0.0) if increasing else _chain(p, 0.0, np.inf)
    return Named(K, "isotonic", [str(p), "increasing=False" * (not increasing)], _FIRST_DIFFERENCES)


def nearly_isotonic(p: int) -> ConvexSet:
    """h(b) = sum_j max(b_j - b_{j+1}, 0), the total size of the decreases.

    >>> nearly_isotonic(3).support([1, 4, 2])
    2.0
    """
    return Named(_chain(p, -1.0, 0.0), "nearly_isotonic", [str(p)], _FIRST_DIFFERENCES)


def with_structure(K: FromLowered) -> FromLowered:
    """K, or if it is a chain or a linear trend with unit weights, K in the form that their engines expect."""
    form = K.normal_form
    if form.hidden or form.box is None or not 0 < K.dim - form.box.dim <= 2:
        return K

    def outward(form: NormalForm) -> Matrix:
        """Each row times each end of its interval. An infinite end has a direction and no length."""
        assert form.box is not None
        ends = np.r_[form.box.lower, form.box.upper]
        return sparse.diags_array(ends) @ sparse.vstack([form.M, form.M], format="csr")

    p = K.dim
    for named in (fused_lasso(p), isotonic(p), isotonic(p, False), nearly_isotonic(p), trend_filter(p)):
        if named.normal_form.M.shape == form.M.shape and not (outward(named.normal_form) != outward(form)).nnz:
            return FromLowered(named._lower(), repr(K), named.structure)
    return K
