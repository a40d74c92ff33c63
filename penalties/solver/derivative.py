"""Derivatives of solutions and of projections, from the face on which they lie."""

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, Matrix, dense, largest
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.solver.queries import moreau_witness
from polarfit.penalties.solver.restriction import RANK_TOLERANCE, check_dense_size
from polarfit.penalties.solver.witness import Witness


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
    return left[:rows, values > max(RANK_TOLERANCE, 1e-14 * values[0])]


def prox_root(form: NormalForm, point: Array) -> Array:
    """R such that R R' is the derivative of the proximal operator at the point."""
    return dense(hat_root(moreau_witness(form, point), form.dim))


def factor_jacobian(factor: Factor, w: Array, coordinates: Array, slack: float = 1e-12) -> Array:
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
