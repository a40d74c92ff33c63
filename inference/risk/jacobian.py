"""The derivative of a fit in its response, from the face on which the solution lies."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator

from polarfit.inference.arguments import require_fit
from polarfit.penalties.arrays import Array, Matrix, dense, scale_rows, times
from polarfit.penalties.linalg.null_space import independent_rows
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.prox.plan import Plan
from polarfit.penalties.sets.structure import Chain
from polarfit.penalties.solver.derivative import hat_root, hat_trace
from polarfit.problems.fit import Fit
from polarfit.problems.separable import Blocks


def _by_rows(root: Array, bends: Array, rays: Matrix) -> float | None:
    """The same trace as `_by_cholesky`, from a system with one row for each observation.

    The residual is shrunk by I + root diag(bends)^-1 root', and is orthogonal to the directions that S leaves flat.
    """
    curved = bends > 0
    flat = np.hstack([root[:, ~curved], root @ rays])
    scaled = root * np.where(curved, bends, np.inf) ** -0.5
    system = scaled @ scaled.T
    system.flat[:: len(root) + 1] += 1
    if flat.shape[1] >= len(root) or system.diagonal().max() > 1e4:
        return None
    lower = linalg.lapack.dpotrf(system.T, lower=True, overwrite_a=True)[0]
    inverse = linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
    whitened = linalg.blas.dtrmm(1.0, inverse, flat, lower=True)
    gram = whitened.T @ whitened
    factor, failed = linalg.lapack.dpotrf(gram, lower=True)
    if failed or (factor.diagonal() ** 2 < 1e-4 * gram.diagonal()).any():
        return None
    pulled = linalg.blas.dtrmm(1.0, inverse, whitened, lower=True, trans_a=True)
    kept = linalg.solve_triangular(factor, pulled.T, lower=True, check_finite=False)
    return len(root) - float(np.linalg.norm(inverse) ** 2 - np.linalg.norm(kept) ** 2)


def _by_cholesky(fit: Fit, directions: Matrix, bends: Array, rays: Matrix) -> float | None:
    """The trace of (H + S)^-1 H on orthonormal directions, with the penalty's curvature S = diag(bends) - rays rays'.

    None means that H + S is too large or too ill-conditioned to invert.
    """
    objective = fit.problem.program.objective
    if not 0 < (count := directions.shape[1]) <= 7000:
        return None
    root = objective.root(fit.solution.x, directions)
    wide = count > root.shape[0] and bends.any() and not objective.ridge and not sparse.issparse(root)
    if wide and (found := _by_rows(root, bends, rays)) is not None:
        return found
    rays = dense(rays)
    H = dense(root.T @ root) - rays @ rays.T
    H.flat[:: count + 1] += bends
    diagonal = H.diagonal().copy()
    factor, failed = linalg.lapack.dpotrf(H.T, lower=True, overwrite_a=True)
    if failed or (factor.diagonal() ** 2 < 1e-5 * diagonal).any() or bends.max() > 1e4 * diagonal.min():
        return None
    shrinkage = bends + objective.ridge * (np.arange(count) < count - objective.size + objective.coef_count)
    if not shrinkage.any():
        return float(count)
    inverse = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    return count - float(np.einsum("ij,ij->j", inverse, inverse) @ shrinkage - np.sum((inverse @ rays) ** 2))


def _product_divergence(fit: Fit, blocks: Blocks) -> float | None:
    x, balls, lead = fit.solution.x, blocks.balls, fit.problem.program.coef_count
    active = (x != 0) | (times(fit.lam, blocks.lower) == times(fit.lam, blocks.upper))
    bends, rays = np.zeros(len(x)), sparse.csr_array((len(x), 0))
    if balls is not None and fit.lam:
        lengths = balls.norms(x[blocks.members])
        active[blocks.members] = inside = (lengths > 0)[balls.block]
        members, block = blocks.members[inside], balls.block[inside]
        bends[members] = fit.lam * balls.radii[block] / lengths[block]
        values = np.sqrt(bends[members]) * x[members] / lengths[block]
        rays = Triplets(
            members, (np.cumsum(lengths > 0) - 1)[block], values, (len(x), int(np.count_nonzero(lengths)))
        ).tocsr()
    elif fit.solution.independent and not fit.problem.ridge and x[:lead][active[:lead]].all():
        return float(active.sum()) if not fit.problem.loss.ignores_common_shift else None
    return _by_cholesky(
        fit, Triplets.picking(np.flatnonzero(active), len(x)).tocsr().T.tocsr(), bends[active], rays[active]
    )


def _fused_divergence(fit: Fit, plan: Plan) -> float | None:
    """The face of a fused penalty has a direction for each run, except for runs held at 0."""
    assert plan.chain is not None
    x, p = fit.solution.x, fit.problem.p
    run = np.cumsum(
        np.r_[True, (np.diff(x[:p]) != 0) | (plan.chain[0] == plan.chain[1]), np.ones(len(x) - p)], dtype=int
    )
    moving = np.flatnonzero((x != 0) | (plan.each[0] == plan.each[1]) | (np.arange(len(x)) >= p))
    _, column, sizes = np.unique(run[moving], return_inverse=True, return_counts=True)
    directions = Triplets(moving, column, sizes[column] ** -0.5, (len(x), len(sizes))).tocsr()
    return _by_cholesky(fit, directions, np.zeros(len(sizes)), np.zeros((len(sizes), 0)))


def _shortcut(fit: Fit) -> float | None:
    """The divergence where the face is plain from the coefficients and is well conditioned."""
    problem = fit.problem
    if problem.program.is_denoising and isinstance(problem.K.structure, Chain) and fit.lam:
        return 1.0 + int(np.count_nonzero(np.diff(fit.solution.x)))
    if problem.program.is_identity:
        return None
    if problem.program.blocks is not None:
        return _product_divergence(fit, problem.program.blocks)
    plan = problem.program.prox_plan
    return (
        _fused_divergence(fit, plan) if plan and plan.chain is not None and fit.lam and problem.loss.is_vector else None
    )


def divergence(fit: Fit) -> float:
    if (found := _shortcut(fit)) is not None:
        return found
    problem = fit.problem
    witness = fit.solution.witness()
    restriction = witness.restriction
    flat = not restriction.compliance.any() and not problem.ridge
    if flat and problem.program.is_injective and not problem.program.form.hidden and independent_rows(restriction.G):
        return float(restriction.G.shape[1] - restriction.G.shape[0])
    trace = hat_trace(witness, problem.n * problem.loss.outputs)
    return float(round(trace)) if flat else trace


def _hat_factor(fit: Fit) -> tuple[Matrix, Array]:
    """U, and the diagonal L for which L'L is the loss's Hessian, up to a projection that fixes U."""
    loss, eta = fit.problem.program.objective.loss, fit.problem.program.objective.predictor(fit.solution.x)
    fit.problem.program.require_rows("a leverage or the Jacobian")
    if not loss.is_sum_over_rows:
        raise ValueError(
            f'the {loss.name} loss is no sum over rows, so it has no leverages or Jacobian; tune it by "cv" or "aic"'
        )
    return hat_root(fit.solution.witness(), eta.size), np.sqrt(loss.hessian_scales(eta)).ravel()


def leverages(fit: Fit) -> Array:
    """The derivative of each fitted value in its own response. They add up to the degrees of freedom.

    With several outputs, an observation's leverages are added.

    >>> import polarfit as pf
    >>> leverages(pf.Problem(None, [0, 1, 9], pf.fused_lasso(3)).solve(2)).round(12)
    array([0.5, 0.5, 1. ])
    """
    require_fit(fit)
    root = _hat_factor(fit)[0]
    return (root * root).sum(axis=1).reshape(fit.problem.n, -1).sum(axis=1)


def leave_one_out_predictor(fit: Fit) -> Array:
    """Each row's predictor after one Newton step, on the fit's face, toward the fit that omits that row."""
    objective, (root, spread) = fit.problem.program.objective, _hat_factor(fit)
    eta = objective.predictor(fit.solution.x)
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
