"""The derivative of a fit in its response, from the face on which the solution lies."""

import numpy as np
from scipy.sparse.linalg import LinearOperator

from polarfit.inference.arguments import require_fit
from polarfit.penalties.arrays import Array, Matrix, scale_rows
from polarfit.penalties.solver.derivative import hat_root
from polarfit.problems.elbow import elbow_leverages
from polarfit.problems.fit import Fit

# A row whose leverage is within this of 1 determines its own fit, so no step leads to the fit without it.
_PINNED = 1e-9


def _hat_factor(fit: Fit) -> tuple[Matrix, Array]:
    """U, and the diagonal L for which L'L is the loss's Hessian, up to a projection that fixes U."""
    loss, eta = fit.problem.program.objective.loss, fit.problem.program.objective.predictor(fit.solution.x)
    fit.problem.program.require_rows("a leverage or the Jacobian")
    if not loss.is_smooth:
        raise ValueError(f"the {loss.name} loss is not smooth, so no Newton step leads to the fit without a row")
    if not loss.is_sum_over_rows:
        raise ValueError(
            f'the {loss.name} loss is no sum over rows, so it has no leverages or Jacobian; tune it by "cv" or "aic"'
        )
    return hat_root(fit.solution.with_columns().witness(), eta.size), np.sqrt(loss.hessian_scales(eta)).ravel()


def leverages(fit: Fit) -> Array:
    """The derivative of each fitted value in its own response. They add up to the degrees of freedom.

    With several outputs, an observation's leverages are added.

    >>> import polarfit as pf
    >>> leverages(pf.Problem(None, [0, 1, 9], pf.fused_lasso(3)).solve(2)).round(12)
    array([0.5, 0.5, 1. ])
    """
    require_fit(fit)
    if not fit.problem.loss.is_smooth:
        return elbow_leverages(fit.solution).reshape(fit.problem.n, -1).sum(axis=1)
    root = _hat_factor(fit)[0]
    return (root * root).sum(axis=1).reshape(fit.problem.n, -1).sum(axis=1)


def leave_one_out_predictor(fit: Fit) -> Array:
    """Each row's predictor after one Newton step, on the fit's face, toward the fit that omits that row."""
    objective, (root, spread) = fit.problem.program.objective, _hat_factor(fit)
    eta = objective.predictor(fit.solution.x)
    (n, k), spread = eta.shape, np.maximum(spread, 1e-300).reshape(eta.shape)
    own = np.array([[(root[i::k] * root[j::k]).sum(axis=1) for i in range(k)] for j in range(k)]).T
    pinned = np.linalg.eigvalsh(own)[:, -1] > 1 - _PINNED
    own[pinned] = 0
    move = own @ np.linalg.solve(np.eye(k) - own, (objective.loss.residual(eta) / spread)[..., None])
    return np.where(pinned[:, None], np.nan, eta - move.reshape(n, k) / spread)


def jacobian(fit: Fit) -> LinearOperator:
    """The derivative of `fit.fitted` in y, as a SciPy linear operator. Matrices are vectorized by rows.

    For classes, y means the indicators of the labels.

    >>> import polarfit as pf
    >>> (jacobian(pf.Problem(None, [0, 1, 9], pf.fused_lasso(3)).solve(2)) @ [1, 0, 0]).round(12)
    array([0.5, 0.5, 0. ])
    """
    require_fit(fit)
    loss = fit.problem.loss
    if not loss.is_canonical:
        raise ValueError(f"the Jacobian in y is not available for the {loss.name} loss; leverages gives its diagonal")
    if not loss.weights.all():
        raise ValueError("the Jacobian needs positive sample weights; drop the rows of weight 0")
    (root, spread), weights = _hat_factor(fit), np.repeat(loss.weights, loss.outputs)
    size = len(weights)
    left, right = scale_rows(spread / weights, root), scale_rows(weights / np.maximum(spread, 1e-300), root)

    def forward(change: Array) -> Array:
        return left @ (right.T @ change)

    return LinearOperator((size, size), forward, lambda change: right @ (left.T @ change), forward, float)
