"""The derivative of a fit in its response, from the face on which the solution lies."""

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator

from polarfit.penalties.arrays import Array, Matrix, dense, scale_rows
from polarfit.penalties.sets.structure import Chain
from polarfit.penalties.solver.derivative import hat_root, restrict
from polarfit.penalties.solver.restriction import (
    independent_rows,
)
from polarfit.penalties.triplets import Triplets
from polarfit.problems.engines.blocks import Blocks, times
from polarfit.problems.fit import Fit


def _product_divergence(fit: Fit, blocks: Blocks) -> float | None:
    """The trace of (H + S)^-1 H on the active variables, or None if that matrix is too ill-conditioned to invert."""
    objective, x, balls = fit.problem.objective, fit.x, blocks.balls
    active = (x != 0) | (times(fit.lam, blocks.lower) == times(fit.lam, blocks.upper))
    if balls is not None:
        lengths = balls.norms(x[blocks.members])
        active[blocks.members] = (lengths > 0)[balls.block] | (fit.lam == 0)
    elif (
        fit.independent
        and not objective.ridge
        and (x[: objective.coef_count] != 0)[active[: objective.coef_count]].all()
    ):
        return float(active.sum()) if objective.loss.name != "multinomial" else None
    if not 0 < (count := int(active.sum())) <= 7000:
        return None
    root = objective.root(x, Triplets.picking(np.flatnonzero(active), len(x)).tocsr().T.tocsr())
    H = dense(root.T @ root)
    shrinkage = np.diag(objective.ridge * (np.flatnonzero(active) < objective.coef_count))
    if balls is not None and fit.lam:
        inside = active[blocks.members]
        at, block = (np.cumsum(active) - 1)[blocks.members[inside]], balls.block[inside]
        ray, bend = x[blocks.members[inside]] / lengths[block], fit.lam * balls.radii[block] / lengths[block]
        curvature = bend[:, None] * (np.eye(len(at)) - (block[:, None] == block) * np.outer(ray, ray))
        H[np.ix_(at, at)] += curvature
        shrinkage[np.ix_(at, at)] += curvature
    factor, failed = linalg.lapack.dpotrf(H, lower=True)
    if failed or (np.diag(factor) ** 2 < 1e-5 * np.diag(H)).any():
        return None
    half = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    return count - float(2 * np.vdot(half.T, shrinkage) - np.diag(half) @ np.diag(shrinkage))


def divergence(fit: Fit) -> float:
    problem = fit.problem
    if problem.is_denoising and isinstance(problem.K.structure, Chain) and fit.lam:
        return 1.0 + np.count_nonzero(np.diff(fit.x))
    if not problem.is_identity and problem.blocks and (found := _product_divergence(fit, problem.blocks)) is not None:
        return found
    witness = fit.witness()
    restriction = restrict(witness)
    flat = not restriction.compliance.any() and not problem.ridge
    if flat and problem.is_injective and not problem.form.hidden and independent_rows(restriction.G):
        return float(restriction.G.shape[1] - restriction.G.shape[0])
    root = hat_root(witness, problem.n * problem.loss.outputs, restriction)
    return float(root.shape[1] if flat else (root * root).sum())


def _hat_factor(fit: Fit) -> tuple[Matrix, Array]:
    """U, and the diagonal L for which L'L is the loss's Hessian, up to a projection that fixes U."""
    loss, eta = fit.problem.objective.loss, fit.problem.objective.predictor(fit.x)
    if loss.name == "cox":
        raise ValueError(
            'the cox loss is no sum over rows, so it has no leverages or Jacobian; tune it by "cv" or "aic"'
        )
    diagonal = loss.w * loss.mean(eta + loss.offset) if loss.name == "multinomial" else loss.variance(eta)
    return hat_root(fit.witness(), eta.size), np.sqrt(diagonal).ravel()


def leverages(fit: Fit) -> Array:
    """The derivative of each fitted value in its own response. They add up to the degrees of freedom.

    With several outputs, an observation's leverages are added.

    >>> import polarfit as pf
    >>> leverages(pf.Problem(None, [0, 1, 9], pf.fused_lasso(3)).solve(2)).round(12)
    array([0.5, 0.5, 1. ])
    """
    root = _hat_factor(fit)[0]
    return (root * root).sum(axis=1).reshape(fit.problem.n, -1).sum(axis=1)


def leave_one_out_predictor(fit: Fit) -> Array:
    """Each row's predictor after one Newton step, on the fit's face, toward the fit that omits that row."""
    objective, (root, spread) = fit.problem.objective, _hat_factor(fit)
    eta = objective.predictor(fit.x)
    (n, k), spread = eta.shape, np.maximum(spread, 1e-300).reshape(eta.shape)
    own = np.array([[(root[i::k] * root[j::k]).sum(axis=1) for i in range(k)] for j in range(k)]).T
    pinned = np.linalg.eigvalsh(own)[:, -1] > 1 - 1e-9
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
    loss = fit.problem.loss
    if not loss.weights.all():
        raise ValueError("the Jacobian needs positive sample weights; drop the rows of weight 0")
    (root, spread), weights = _hat_factor(fit), np.repeat(loss.weights, loss.outputs)
    size = len(weights)
    left, right = scale_rows(spread / weights, root), scale_rows(weights / np.maximum(spread, 1e-300), root)

    def forward(change: Array) -> Array:
        return left @ (right.T @ change)

    return LinearOperator((size, size), forward, lambda change: right @ (left.T @ change), forward, float)
