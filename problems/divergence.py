"""The divergence of a fit in its response, from the face on which the solution lies."""

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, Matrix, dense, times
from polarfit.penalties.linalg.null_space import independent_rows
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.prox.plan import Plan
from polarfit.penalties.sets.structure import Chain
from polarfit.penalties.solver.derivative import hat_trace
from polarfit.problems.elbow import elbow_leverages
from polarfit.problems.separable import Blocks
from polarfit.problems.solution import Solution

# A Cholesky factor of a larger order takes longer than the general route, and over 400 MB.
_LARGEST_ORDER = 7000
# A Gram matrix gives ten digits while its diagonal spans less than this, and no squared pivot is below these shares
# of its diagonal entry: the first for the flat directions alone, and the second for the whole face.
_WIDEST_SPAN, _LEAST_FLAT_PIVOT, _LEAST_PIVOT = 1e4, 1e-4, 1e-5


def _by_rows(root: Array, bends: Array, rays: Matrix) -> float | None:
    """The same trace as `_by_cholesky`, from a system with one row for each observation.

    The residual is shrunk by I + root diag(bends)^-1 root', and is orthogonal to the directions that S leaves flat.
    """
    curved = bends > 0
    flat = np.hstack([root[:, ~curved], root @ rays])
    scaled = root * np.where(curved, bends, np.inf) ** -0.5
    system = scaled @ scaled.T
    system.flat[:: len(root) + 1] += 1
    if flat.shape[1] >= len(root) or system.diagonal().max() > _WIDEST_SPAN:
        return None
    lower = linalg.lapack.dpotrf(system.T, lower=True, overwrite_a=True)[0]
    inverse = linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
    whitened = linalg.blas.dtrmm(1.0, inverse, flat, lower=True)
    gram = whitened.T @ whitened
    factor, failed = linalg.lapack.dpotrf(gram, lower=True)
    if failed or (factor.diagonal() ** 2 < _LEAST_FLAT_PIVOT * gram.diagonal()).any():
        return None
    pulled = linalg.blas.dtrmm(1.0, inverse, whitened, lower=True, trans_a=True)
    kept = linalg.solve_triangular(factor, pulled.T, lower=True, check_finite=False)
    return len(root) - float(np.linalg.norm(inverse) ** 2 - np.linalg.norm(kept) ** 2)


def _by_cholesky(solution: Solution, directions: Matrix, bends: Array, rays: Matrix) -> float | None:
    """The trace of (H + S)^-1 H on orthonormal directions, with the penalty's curvature S = diag(bends) - rays rays'.

    None means that H + S is too large or too ill-conditioned to invert.
    """
    objective = solution.program.objective
    if not 0 < (count := directions.shape[1]) <= _LARGEST_ORDER:
        return None
    root = objective.root(solution.x, directions)
    wide = count > root.shape[0] and bends.any() and not objective.ridge and not sparse.issparse(root)
    if wide and (found := _by_rows(root, bends, rays)) is not None:
        return found
    rays = dense(rays)
    H = dense(root.T @ root) - rays @ rays.T
    H.flat[:: count + 1] += bends
    diagonal = H.diagonal().copy()
    factor, failed = linalg.lapack.dpotrf(H.T, lower=True, overwrite_a=True)
    too_stiff = bends.max() > _WIDEST_SPAN * diagonal.min()
    if failed or too_stiff or (factor.diagonal() ** 2 < _LEAST_PIVOT * diagonal).any():
        return None
    shrinkage = bends + objective.ridge * (np.arange(count) < count - objective.size + objective.coef_count)
    if not shrinkage.any():
        return float(count)
    inverse = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    return count - float(np.einsum("ij,ij->j", inverse, inverse) @ shrinkage - np.sum((inverse @ rays) ** 2))


def _product_divergence(solution: Solution, blocks: Blocks) -> float | None:
    x, balls, lead = solution.x, blocks.balls, solution.program.coef_count
    active = (x != 0) | (times(solution.lam, blocks.lower) == times(solution.lam, blocks.upper))
    bends, rays = np.zeros(len(x)), sparse.csr_array((len(x), 0))
    if balls is not None and solution.lam:
        lengths = balls.norms(x[blocks.members])
        active[blocks.members] = inside = (lengths > 0)[balls.block]
        members, block = blocks.members[inside], balls.block[inside]
        bends[members] = solution.lam * balls.radii[block] / lengths[block]
        values = np.sqrt(bends[members]) * x[members] / lengths[block]
        rays = Triplets(
            members, (np.cumsum(lengths > 0) - 1)[block], values, (len(x), int(np.count_nonzero(lengths)))
        ).tocsr()
    elif solution.independent and not solution.program.ridge and x[:lead][active[:lead]].all():
        return float(active.sum()) if not solution.program.loss.ignores_common_shift else None
    return _by_cholesky(
        solution, Triplets.picking(np.flatnonzero(active), len(x)).tocsr().T.tocsr(), bends[active], rays[active]
    )


def _fused_divergence(solution: Solution, plan: Plan) -> float | None:
    """The face of a fused penalty has a direction for each run, except for runs held at 0."""
    assert plan.chain is not None
    x, p = solution.x, solution.program.p
    run = np.cumsum(
        np.r_[True, (np.diff(x[:p]) != 0) | (plan.chain[0] == plan.chain[1]), np.ones(len(x) - p)], dtype=int
    )
    moving = np.flatnonzero((x != 0) | (plan.each[0] == plan.each[1]) | (np.arange(len(x)) >= p))
    _, column, sizes = np.unique(run[moving], return_inverse=True, return_counts=True)
    directions = Triplets(moving, column, sizes[column] ** -0.5, (len(x), len(sizes))).tocsr()
    return _by_cholesky(solution, directions, np.zeros(len(sizes)), np.zeros((len(sizes), 0)))


def _shortcut(solution: Solution) -> float | None:
    """The divergence where the face is plain from the coefficients and is well conditioned."""
    program = solution.program
    if program.is_denoising and isinstance(program.penalty.structure, Chain) and solution.lam:
        return 1.0 + int(np.count_nonzero(np.diff(solution.x)))
    if program.is_identity:
        return None
    if program.blocks is not None:
        return _product_divergence(solution, program.blocks)
    plan = program.prox_plan
    if plan and plan.chain is not None and solution.lam and program.loss.is_vector:
        return _fused_divergence(solution, plan)
    return None


def divergence(solution: Solution) -> float:
    """The sum over observations of the derivative of the predictor in the response, or in minus the offset."""
    solution = solution.with_columns()
    program = solution.program
    if not program.loss.is_smooth:
        trace = float(elbow_leverages(solution).sum())
        return float(round(trace)) if program.scaled.C.polyhedral and not program.objective.has_ridge else trace
    if (found := _shortcut(solution)) is not None:
        return found
    witness = solution.witness()
    restriction = witness.restriction
    flat = not restriction.compliance.any() and not program.objective.has_ridge
    hidden = len(witness.point.x) > program.objective.size
    if flat and program.is_injective and not hidden and independent_rows(restriction.G):
        return float(restriction.G.shape[1] - restriction.G.shape[0])
    trace = hat_trace(witness, program.loss.whitened_rows)
    return float(round(trace)) if flat else trace
