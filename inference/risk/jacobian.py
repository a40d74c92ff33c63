"""The derivative of a fit in its response, from the face on which the solution lies."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator

from polarfit.penalties.arrays import Array, Matrix, dense, scale_rows
from polarfit.penalties.solver.certificate import Witness
from polarfit.penalties.solver.restriction import (
    RANK_TOLERANCE,
    Restriction,
    check_dense_size,
    independent_rows,
)
from polarfit.problems.fit import Fit


def _restriction(witness: Witness) -> Restriction:
    return Restriction(witness.program, witness.face, witness.steps)


def hat_root(witness: Witness, rows: int, restriction: Restriction | None = None) -> Matrix:
    """U such that U U' is the hat matrix of the first `rows` rows of the Hessian's root.

    The penalty's curvature enters as further rows of a least squares problem on the face.
    """
    directions, curvature = (restriction or _restriction(witness)).tangent_model()
    root = witness.program.root(witness.point.x, directions)
    if sparse.issparse(root) and not len(curvature) and (np.diff(root.tocsr().indptr) <= 1).all():
        lengths = np.sqrt(root.power(2).sum(axis=0))  # the columns are orthogonal
        return (root.tocsc()[:, lengths > 0] @ sparse.diags_array(1 / lengths[lengths > 0])).tocsr()[:rows]
    if not root.shape[1]:
        return np.zeros((rows, 0))
    check_dense_size(root.shape[0] + len(curvature), root.shape[1])
    left, values, _ = linalg.svd(np.vstack([dense(root), curvature]), full_matrices=False)
    return left[:rows, values > max(RANK_TOLERANCE, 1e-14 * values[0])]


def divergence(fit: Fit) -> float:
    problem, witness = fit.problem, fit.witness()
    restriction = _restriction(witness)
    flat = not restriction.compliance.any() and not problem.ridge
    if flat and problem.is_injective and not problem.form.hidden and independent_rows(restriction.G):
        return float(restriction.G.shape[1] - restriction.G.shape[0])
    root = hat_root(witness, problem.n * problem.loss.outputs, restriction)
    return float(root.shape[1] if flat else (root * root).sum())


def leverages(fit: Fit) -> Array:
    """The derivative of each fitted value in its own response. They add up to the degrees of freedom.

    With several outputs, an observation's leverages are added.

    >>> import polarfit as pf
    >>> leverages(pf.Problem(None, [0, 1, 9], pf.fused_lasso(3)).solve(2)).round(12)
    array([0.5, 0.5, 1. ])
    """
    problem = fit.problem
    if problem.loss.name == "cox":
        raise ValueError("the cox loss has no fitted value for each response, so it has no leverages")
    root = hat_root(fit.witness(), problem.n * problem.loss.outputs)
    return (root * root).sum(axis=1).reshape(problem.n, -1).sum(axis=1)


def jacobian(fit: Fit) -> LinearOperator:
    """The derivative of `fit.fitted` in y, as a SciPy linear operator. Matrices are vectorized by rows.

    For classes, y means the indicators of the labels.

    >>> import polarfit as pf
    >>> (jacobian(pf.Problem(None, [0, 1, 9], pf.fused_lasso(3)).solve(2)) @ [1, 0, 0]).round(12)
    array([0.5, 0.5, 0. ])
    """
    problem, objective = fit.problem, fit.problem.objective
    if problem.loss.name == "cox" or not problem.loss.weights.all():
        raise ValueError("the Jacobian needs positive sample weights, and a loss other than cox")
    size, eta = problem.n * problem.loss.outputs, objective.predictor(fit.x)
    root, weights = hat_root(fit.witness(), size), np.repeat(problem.loss.weights, problem.loss.outputs)
    # With L'L the Hessian, the derivative is W^-1 L' U U' L'^+ W. L is diagonal, up to a projection that fixes U.
    loss = objective.loss
    diagonal = loss.w * loss.mean(eta + loss.offset) if loss.name == "multinomial" else loss.variance(eta)
    spread = np.sqrt(diagonal).ravel()
    left, right = scale_rows(spread / weights, root), scale_rows(weights / np.maximum(spread, 1e-300), root)

    def forward(change: Array) -> Array:
        return left @ (right.T @ change)

    return LinearOperator((size, size), forward, lambda change: right @ (left.T @ change), forward, float)
