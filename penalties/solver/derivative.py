"""Derivatives of solutions and of projections, from the face on which they lie."""

from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, Matrix, dense, largest
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.linalg.saddle import factor_saddle
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.solver.queries import moreau_witness
from polarfit.penalties.solver.restriction import RANK_TOLERANCE, check_dense_size
from polarfit.penalties.solver.witness import SLACK, Witness

# Up to this many directions on the face, or from this share of nonzeros in its rows, a dense SVD is the quicker route.
_FEW_DIRECTIONS, _DENSE_ROWS = 400, 0.05
# Residuals this small show that no singular value much over the rank tolerance was taken for 0.
_RESOLVED = 10 * RANK_TOLERANCE
# A singular value below this share of the largest is round-off.
_ROUND_OFF_RANK = 1e-14


def hat_root(witness: Witness, rows: int) -> Matrix:
    """U such that U U' is the hat matrix of the first `rows` rows of the Hessian's root.

    The penalty's curvature enters as further rows of a least squares problem on the face.
    """
    directions, curvature = witness.restriction.tangent_model()
    root = witness.program.root(witness.point.x, directions)
    if sparse.issparse(root) and not len(curvature) and (np.diff(root.tocsr().indptr) <= 1).all():
        lengths = np.sqrt(root.power(2).sum(axis=0))  # the columns are orthogonal
        return (root.tocsc()[:, lengths > 0] @ sparse.diags_array(1 / lengths[lengths > 0])).tocsr()[:rows]
    if not root.shape[1]:
        return np.zeros((rows, 0))
    check_dense_size(root.shape[0] + len(curvature), root.shape[1])
    left, values, _ = linalg.svd(np.vstack([dense(root), curvature]), full_matrices=False)
    return left[:rows, values > max(RANK_TOLERANCE, _ROUND_OFF_RANK * values[0])]


def _trace_by_solves(witness: Witness, rows: int) -> float | None:
    """The sum of t' (T'T + the penalty's Hessian)^-1 t over the first rows t of the root T, on the face.

    It takes one sparse factorization. None means that this did not resolve the face down to the rank tolerance.
    """
    face = witness.restriction
    T, pinned = witness.program.root(witness.point.x, face.ties.basis), face.compliance == 0
    floor, target = RANK_TOLERANCE**2, np.zeros(len(pinned))
    solve = factor_saddle(T, face.G, face.radial, sparse.diags_array(face.compliance + floor), floor, RANK_TOLERANCE)
    # A direction that is wrongly freed, or wrongly held, leaves its singular value in one of these residuals.
    for response in np.random.default_rng(0).normal(size=(2, T.shape[0])):
        step, multipliers = solve(T.T @ response, target)
        imbalance = T.T @ (T @ step - response) + face.G.T @ multipliers
        if not np.abs(np.r_[imbalance, (face.G @ step)[pinned]]).max() <= _RESOLVED:
            return None
    T = sparse.csr_array(T[:rows])
    total = 0.0
    for start, stop in pairwise(T.indptr):
        row = np.bincount(T.indices[start:stop], T.data[start:stop], T.shape[1])
        total += float(row @ solve(row, target)[0])
    return total


def hat_trace(witness: Witness, rows: int) -> float:
    """The trace of the hat matrix of `hat_root`, without its dense matrices where the face is large and sparse."""
    height, width = (G := witness.restriction.G).shape
    suits = width > max(_FEW_DIRECTIONS, rows / 2) and G.nnz < _DENSE_ROWS * height * width
    if suits and (found := _trace_by_solves(witness, rows)) is not None:
        return found
    root = hat_root(witness, rows)
    return float((root * root).sum())


def prox_root(form: NormalForm, point: Array) -> Array:
    """R such that R R' is the derivative of the proximal operator at the point."""
    return dense(hat_root(moreau_witness(form, point), form.dim))


def factor_jacobian(factor: Factor, w: Array, coordinates: Array, slack: float = SLACK) -> Array:
    """The derivative of a factor's projection at w, on the coordinates of some whole blocks."""
    face = factor.face(w, np.full(len(factor.sizes), slack * largest(w)))
    rows = face.rows.tocsr()[:, coordinates]
    used = np.flatnonzero(np.diff(rows.indptr))
    rows, radial = dense(rows[used]), dense(face.radial.tocsr()[used])
    if radial.any():
        mixes = linalg.null_space(radial.T)
        rows, softness = mixes.T @ rows, (mixes.T * face.compliance[used]) @ mixes
    else:
        softness = np.diag(face.compliance[used])
    return rows.T @ np.linalg.solve(rows @ rows.T + softness, rows)
