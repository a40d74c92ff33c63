"""Leverages under a loss that is not smooth.

On its face the solution solves a least squares problem in the curvature of all the terms, while the pinned rows stay
at 0. Those of the loss are its elbow: the observations that the fit interpolates, and so follows exactly.
"""

import copy
from typing import Any

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, dense, scale_rows
from polarfit.penalties.solver.restriction import RANK_TOLERANCE, Restriction, check_dense_size
from polarfit.problems.solution import Solution


def _inverse_and_null(A: Array) -> tuple[Array, Array]:
    """The pseudo-inverse, and an orthonormal basis of the null space."""
    left, values, right = linalg.svd(A, full_matrices=len(A) < A.shape[1])
    rank = np.count_nonzero(values > RANK_TOLERANCE)
    return right[:rank].T / values[:rank] @ left[:, :rank].T, right[rank:].T


def elbow_leverages(solution: Solution) -> Array:
    """For each entry of the predictor, minus its derivative in its own offset."""
    program, witness = solution.program, solution.witness()
    loss: Any = program.levelled_loss
    (form, E, _), first, scaled = loss.lowered, program.form.C.dim, copy.copy(witness.program)
    own = slice(first, first + form.C.dim)
    # The loss's rows move with the response, so none may be substituted out as if its offset were always 0.
    scaled.offset = scaled.offset.copy()
    scaled.offset[own] = np.nan
    face = Restriction(scaled, witness.face, witness.steps)
    basis, rows, pinned = face.ties.basis, face.rows[face.open][:, own], face.compliance == 0
    check_dense_size(max(len(face.open), E.shape[1]), basis.shape[1])
    G, shifts = dense(face.G), rows @ scale_rows(1 / scaled.row_units[own], form.A @ E)
    elbow = pinned & (np.diff(rows.indptr) > 0)
    allowed = _inverse_and_null(G[pinned & ~elbow])[1]
    directions, G = basis @ allowed, G @ allowed

    weights = face.compliance[~pinned] ** -0.5
    curvature, rays = weights[:, None] * G[~pinned], scale_rows(weights, face.radial[~pinned])
    rays = rays @ sparse.diags_array(rays.power(2).sum(axis=0) ** -0.5)
    bends = np.vstack([curvature - rays @ (rays.T @ curvature), dense(scaled.root(witness.point.x, directions))])
    follows, free = _inverse_and_null(G[elbow])
    response = follows @ shifts[elbow]
    yields, flat = _inverse_and_null(bends @ free)
    response += free @ (yields[:, : len(weights)] @ scale_rows(weights, shifts[~pinned]) - yields @ bends @ response)

    changes = dense(program.objective.predictor_changes(scale_rows(scaled.units, directions)[: scaled.lead]))
    changes *= np.repeat(loss.weights > 0, loss.outputs)[:, None]
    leverages = np.einsum("ij,ji->i", changes, response)
    # Where the fit is not unique it can slide until more rows join the elbow, and those count too.
    left, values, _ = linalg.svd(changes @ free @ flat / loss.spread, full_matrices=False)
    slides = left[:, values > RANK_TOLERANCE]
    return leverages + np.einsum("ij,ji->i", slides, slides.T - slides.T @ changes @ response)
