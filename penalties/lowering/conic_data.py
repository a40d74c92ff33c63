"""Lower CVXPY constraints to the normal form, through the conic data that CVXPY compiles them to."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.factors.cones import Cone, SecondOrderCones
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.product import Factors
from polarfit.penalties.factors.ruled_cones import ExponentialCones, PowerCones
from polarfit.penalties.factors.spectral import SemidefiniteCone
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.audit import check_compiled
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm

# CVXPY numbers its variables from an unguarded global counter, so only one thread may build at a time.
cvxpy_lock = threading.RLock()

# Constraints on a vector b and a number s that are unchanged when both are scaled.
Homogeneous = Callable[[cp.Expression, cp.Expression], list[cp.Constraint]]


class ConicData(NamedTuple):
    """constant - G x lies in a cone: `zeros` equalities, `signs` inequalities, and then the curved cones."""

    G: Matrix
    constant: Array
    zeros: int
    signs: int
    cones: list[Cone]


def _full_matrix(side: int) -> Triplets:
    """The map from SCS's scaled triangle to all entries of a symmetric matrix."""
    i, j = np.triu_indices(side)
    position = np.zeros((side, side), dtype=np.intp)
    position[i, j] = position[j, i] = np.arange(len(i))
    return Triplets.picking(position.ravel(), len(i), np.where(np.eye(side), 1, np.sqrt(0.5)).ravel())


def conic_data(variable: cp.Variable, constraints: Sequence[cp.Constraint]) -> ConicData:
    """The data of the constraints, with the entries of `variable` first in x."""
    # The objective only marks the variable's columns. SCS's format has no n-dimensional power cones,
    # so CVXPY reduces those to three dimensions.
    marked = cp.Problem(cp.Minimize(np.arange(1, variable.size + 1) @ variable), list(constraints))
    if not constraints:
        return ConicData(sparse.csr_array((0, variable.size)), np.zeros(0), 0, 0, [])
    data = marked.get_problem_data(cp.SCS, ignore_dpp=True)[0]
    check_compiled(data)
    dims, columns = data["dims"], np.argsort(np.where(data["c"] > 0, data["c"], np.inf), kind="stable")
    sizes = np.array(dims.soc, dtype=np.intp)
    axes = dims.zero + dims.nonneg + np.cumsum(sizes) - sizes
    axis_last = [np.roll(axis + np.arange(size), -1) for axis, size in zip(axes, sizes) if size > 1]
    flat = np.concatenate([np.arange(dims.zero + dims.nonneg), axes[sizes == 1], *axis_last])
    ruled = 3 * (dims.exp + len(dims.p3d))
    rows = [Triplets.picking(flat, len(flat)), *map(_full_matrix, dims.psd)]
    arrange = Triplets.diagonal([*rows, Triplets.picking(np.arange(ruled), ruled)]).tocsr()
    cones = [
        SecondOrderCones(sizes[sizes > 1]),
        *map(SemidefiniteCone, dims.psd),
        ExponentialCones(dims.exp),
        PowerCones(np.array(dims.p3d, dtype=float)),
    ]
    G, constant = arrange @ sparse.csr_array(data["A"])[:, columns], arrange @ data["b"]
    signs = dims.nonneg + int((sizes == 1).sum())
    absent = dims.zero + np.flatnonzero(constant[dims.zero : dims.zero + signs] == np.inf)  # as in u <= inf
    if not (np.isfinite(G.data).all() and np.isfinite(np.delete(constant, absent)).all()):
        raise ValueError("the CVXPY description of the set holds NaN or infinite constants")
    return ConicData(G, constant, dims.zero, signs, [cone for cone in cones if cone.dim])


def lower_membership(u: cp.Variable, constraints: Sequence[cp.Constraint]) -> Lowered:
    """The set of u for which the constraints can be met."""
    G, constant, zeros, signs, cones = conic_data(u, constraints)
    linear = zeros + signs
    if not G.shape[0]:
        return Lowered.of(Intervals.free(u.size))
    upper = constant[:linear]
    parts = [Lowered.of(Intervals(np.r_[upper[:zeros], np.full(signs, -np.inf)], upper))] if linear else []
    if cones:
        curved = Lowered.combine([Lowered.of(cone) for cone in cones], side_by_side=True).times(-1)
        if constant[linear:].any():
            shift = Lowered.of(Intervals.repeat(1.0, 1.0, 1)).compose(constant[None, linear:])
            inside = not Factors(cones).excess(constant[linear:]).any()
            curved = replace(Lowered.combine([curved, shift], side_by_side=False), holds_origin=inside)
        parts.append(curved)
    lifted = Lowered.combine(parts, side_by_side=True).preimage(G)
    return lifted.compose(sparse.eye_array(G.shape[1], u.size, format="csr"))


def lower_epigraph(data: ConicData, dim: int, valued: bool = True) -> Lowered:
    """The set whose support function at x[:dim] is the least x[dim] that homogeneous data allow.

    If not `valued`, the support function is 0 wherever the data can be met.
    """
    linear = data.zeros + data.signs
    lower = np.r_[np.ones(int(valued)), np.full(data.zeros, -np.inf), np.zeros(data.signs)]
    upper = np.r_[np.ones(int(valued)), np.full(linear, np.inf)]
    # s lies in a cone exactly when the cone's support function is finite at -to_dual @ s.
    turn = sparse.block_diag([sparse.eye_array(linear), *(cone.to_dual for cone in data.cones)], format="csr")
    value_row = sparse.eye_array(int(valued), data.G.shape[1], k=dim)
    factors = (*([Intervals(lower, upper)] if len(lower) else []), *data.cones)
    if not factors:
        return Lowered.of(Intervals.repeat(0.0, 0.0, dim))
    return Lowered(dim, Triplets.of(sparse.vstack([value_row, turn @ data.G])), factors, not valued)


def _bound_support(forms: Sequence[NormalForm], b: cp.Expression, level: cp.Expression) -> list[cp.Constraint]:
    return [found for value, domain in (form.epigraph(b) for form in forms) for found in [value <= level, *domain]]


def homogeneous_data(dim: int, build: Homogeneous) -> ConicData:
    with cvxpy_lock:
        x = cp.Variable(dim + 1)
        return conic_data(x, build(x[:dim], x[dim]))


def lower_hull(forms: Sequence[NormalForm]) -> Lowered:
    """The set whose support function is the greatest of the forms'."""
    lowered = lower_epigraph(homogeneous_data(forms[0].dim, partial(_bound_support, forms)), forms[0].dim)
    return replace(lowered, holds_origin=any(form.holds_origin for form in forms))


def lower_polar(form: NormalForm) -> Lowered:
    """The set whose support function is the form's gauge."""
    data = homogeneous_data(form.dim, lambda b, scale: [scale >= 0, *form.constraints(b, scale)])
    return replace(lower_epigraph(data, form.dim), holds_origin=True)


def lower_constraints(dim: int, build: Homogeneous) -> Lowered:
    """The cone whose support function imposes the constraints on (b, s)."""
    return lower_epigraph(homogeneous_data(dim, build), dim + 1, valued=False)


def lower_level_cone(form: NormalForm) -> Lowered:
    """The cone whose support function imposes h(b) <= s on (b, s). It is {(u, -t) : u in t K}."""
    return lower_constraints(form.dim, partial(_bound_support, [form]))
