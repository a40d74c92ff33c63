"""The linear system of a Newton step."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from polarfit.penalties.arrays import Array, Matrix, dense


def _solve(matrix: Matrix, right: Array) -> Array:
    """The solution, or NaN if the matrix is singular to working precision."""
    size = len(right)
    if size <= 300 or (size <= 8000 and matrix.nnz > 0.15 * size * size):
        *_, solution, singular = linalg.lapack.dgesv(matrix.toarray(order="F"), right, overwrite_a=True)
        return np.full(size, np.nan) if singular else solution
    try:
        return splu(matrix.tocsc()).solve(right)
    except RuntimeError:
        return np.full(size, np.nan)


def solve_saddle(
    T: Matrix, G: Matrix, radial: Matrix, softness: Matrix, damping: float, force: Array, target: Array
) -> tuple[Array, Array]:
    """Solve for the step d and the multipliers m, with some a:

    (T'T + damping) d + G'm = force,     G d - radial a - softness m = target,     radial'm = 0.
    """
    width, height, rays = G.shape[1], G.shape[0], radial.shape[1]
    if not width + height:
        return np.zeros(0), np.zeros(0)
    if sparse.issparse(T) and T.nnz > 0.1 * T.shape[0] * width:
        T = dense(T)
    # The Gram matrix squares T's condition number, which matters once the damping is below its round-off.
    if sparse.issparse(T) or (len(T) >= width and damping > 1e-13):
        hessian, T = sparse.coo_array(T.T @ T), np.zeros((0, width))
    else:
        hessian = sparse.coo_array((width, width))
        T = np.linalg.qr(T, mode="r") if len(T) > width else T
    G, radial, softness, T = G.tocoo(), radial.tocoo(), softness.tocoo(), sparse.coo_array(T)
    top, bottom = width + rays, width + rays + height
    size = bottom + T.shape[0]
    row = np.concatenate([top + G.row, top + radial.row, bottom + T.row])
    column = np.concatenate([G.col, width + radial.col, T.col])
    value = np.concatenate([G.data, -radial.data, T.data])
    diagonal = np.concatenate([np.full(width, damping), np.zeros(rays + height), -np.ones(T.shape[0])])
    row, column, value = (
        np.concatenate([row, column, hessian.row, top + softness.row, np.arange(size)]),
        np.concatenate([column, row, hessian.col, top + softness.col, np.arange(size)]),
        np.concatenate([value, value, hessian.data, -softness.data, diagonal]),
    )
    # Very soft rows would mislead the pivoting.
    scale = np.ones(size)
    scale[top:bottom] = 1 / np.sqrt(np.maximum(softness.diagonal(), 1))
    matrix = sparse.coo_array((value * scale[row] * scale[column], (row, column)), shape=(size, size))
    right = np.concatenate([force, np.zeros(rays), target, np.zeros(T.shape[0])])
    solution = scale * _solve(matrix, scale * right)
    return solution[:width], solution[top:bottom]
