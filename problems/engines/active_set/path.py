"""The default engine for products of intervals and balls."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.linalg.saddle import cholesky
from polarfit.problems.data.design import Design
from polarfit.problems.engines.active_set.hessians import CoordinateModel
from polarfit.problems.engines.active_set.newton import NOISE, BlockNewton
from polarfit.problems.engines.active_set.screening import ProductPath, gram_path
from polarfit.problems.engines.active_set.subproblem import Subproblem
from polarfit.problems.engines.base import Batch, Candidate, Task, along_path
from polarfit.problems.losses.squared import Squared
from polarfit.problems.objective import Objective
from polarfit.problems.program import Program
from polarfit.problems.separable import evaluate

# X'X pays for few columns, or for a dense, tall X when its cost is shared among enough lam.
_FEW_COLUMNS, _COLUMNS_PER_LAM, _MOST_COLUMNS = 40, 30, 3000
# The certificate reads X once for each lam. Past this many products, it reads a triangular factor in its place.
_COSTLY = 1e6
# That factor has the ten digits that the certificate needs if X'X is this well conditioned, and the fit leaves
# this share of y'y.
_LEAST_RCOND, _LEAST_RESIDUAL = 1e-5, 1e-4
# Coordinate descent stops at this relative imbalance, or at the finer one if the user watches it.
_ROUGH, _WATCHED = 1e-4, 1e-9


def _triangular(H: Array, pull: Array, total: float, ridge: float) -> Objective | None:
    """Least squares on p + 1 rows with the same Gram matrix, unless forming that lost too many digits."""
    norms = np.sqrt(np.diag(H))
    if not norms.all():
        return None
    scaled = H / np.outer(norms, norms)
    factor = cholesky(scaled)
    if factor is None or lapack.dpocon(factor, np.abs(scaled).sum(axis=0).max())[0] < _LEAST_RCOND:
        return None
    y = lapack.dtrtrs(factor, pull / norms, trans=1)[0]
    if (rest := total - y @ y) < _LEAST_RESIDUAL * total:
        return None
    X, ones = np.vstack([factor * norms, np.zeros(len(y))]), np.ones(len(y) + 1)
    return Objective(Design(X, ones, False, False), Squared().on(np.append(y, np.sqrt(rest)), ones), False, ridge)


def _batches(program: Program, lams: Array, ridges: Array, start: Array | None = None) -> Iterator[Batch]:
    """Batches of lams, solutions, and evaluations where they are at hand."""
    objective, blocks, (n, p) = program.objective, program.blocks, (program.n, program.p)
    assert blocks is not None
    if objective.intercept and objective.loss.ignores_common_shift and start is None:
        # One intercept stays at 0, since with all of them the Hessian is singular.
        blocks = blocks._replace(
            lower=np.append(blocks.lower[:-1], -np.inf), upper=np.append(blocks.upper[:-1], np.inf)
        )
    gram_pays = p <= _FEW_COLUMNS or (
        p <= min(n, _COLUMNS_PER_LAM * len(lams), _MOST_COLUMNS) and not objective.design.is_sparse
    )
    if not (objective.loss.is_quadratic and objective.outputs == 1 and gram_pays and start is None):
        yield from ProductPath(objective, blocks.layout(), start).run(lams, ridges)
        return
    H, pull, total = objective.normal_equations()
    small = _triangular(H, pull, total, objective.ridge) if n > 3 * p and n * p * len(lams) > _COSTLY else None
    if blocks.balls is None:
        tolerance = 2 * NOISE * np.sqrt(total * H.diagonal())
        coefs, independent = gram_path(H, pull, blocks, lams, ridges, tolerance)
    elif small is not None:
        coefs = np.vstack([batch.xs for batch in ProductPath(small, blocks.first(p).layout()).run(lams, ridges)])
        independent = [False] * len(lams)
    else:
        yield from ProductPath(objective, blocks.layout()).run(lams, ridges)
        return
    at = None if small is None else evaluate(small, coefs, ridges)
    if at is not None and objective.intercept:
        at = at._replace(forces=np.pad(at.forces, ((0, 0), (0, 1))))
    yield Batch(lams, objective.with_intercept(coefs), at, independent)


@along_path
def points(task: Task) -> Iterator[Candidate]:
    for batch in _batches(task.program, task.lams, task.ridges):
        yield from batch.candidates()


def coordinate(task: Task) -> Iterator[Candidate]:
    """Block coordinate descent on all the blocks, one sweep at a time, and then the active-set method."""
    program, record = task.program, task.options.get("record", False)
    assert program.blocks is not None
    x = np.zeros(program.objective.size) if task.start is None else task.start.x
    layout = program.blocks.layout()
    working = Subproblem(program.objective, layout)
    working.add(np.argsort(layout.variables[layout.starts]))
    working.move_to(x[working.variables])
    working.set_lam(task.lam)
    newton, model, iterates = BlockNewton(working), CoordinateModel(working, count=1), [x]
    for sweeps in range(1, 1 + task.options.get("iterations", 1000)):  # noqa: B007
        rays, _, imbalance, sizes = newton.imbalance()
        if largest(imbalance / sizes) <= (_WATCHED if record else _ROUGH):
            break
        if not newton.search(model.step(rays, sizes) - working.x):
            break
        iterates = [*(iterates if record else []), working.x[np.argsort(working.variables)]]
    (batch,) = _batches(program, task.lams[:1], task.ridges[:1], iterates[-1])
    yield next(batch.candidates())._replace(iterations=sweeps, iterates=iterates if record else None)
