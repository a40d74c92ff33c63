"""The default engine for products of intervals and balls."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import lapack

from polarfit.penalties.arrays import Array
from polarfit.penalties.linalg.saddle import cholesky
from polarfit.problems.design import Design
from polarfit.problems.engines.blocks import evaluate
from polarfit.problems.engines.product_path import Batch, ProductPath, gram_path
from polarfit.problems.losses.squared import Squared
from polarfit.problems.objective import Objective

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem


def _triangular(H: Array, pull: Array, total: float, ridge: float) -> Objective | None:
    """Least squares on p + 1 rows with the same Gram matrix, unless forming that lost too many digits."""
    norms = np.sqrt(np.diag(H))
    if not norms.all():
        return None
    scaled = H / np.outer(norms, norms)
    factor = cholesky(scaled)
    if factor is None or lapack.dpocon(factor, np.abs(scaled).sum(axis=0).max())[0] < 1e-5:
        return None
    y = lapack.dtrtrs(factor, pull / norms, trans=1)[0]
    if (rest := total - y @ y) < 1e-4 * total:
        return None
    X, ones = np.vstack([factor * norms, np.zeros(len(y))]), np.ones(len(y) + 1)
    return Objective(Design(X, ones, False, False), Squared(np.append(y, np.sqrt(rest)), ones), False, ridge)


def solve_product(problem: Problem, lams: Array, ridges: Array, start: Array | None = None) -> Iterator[Batch]:
    """Batches of lams, solutions, and evaluations where they are at hand."""
    objective, blocks, (n, p) = problem.objective, problem.blocks, (problem.n, problem.p)
    assert blocks is not None
    gram_pays = p <= 40 or (p <= min(n, 30 * len(lams), 3000) and not objective.design.is_sparse)
    if not (objective.loss.name == "squared" and objective.outputs == 1 and gram_pays and start is None):
        yield from ProductPath(objective, blocks.layout(), start).run(lams, ridges)
        return
    H, pull, total = objective.normal_equations()
    small = _triangular(H, pull, total, objective.ridge) if n > 3 * p and n * p * len(lams) > 1e6 else None
    if blocks.balls is None:
        tolerance = 2e-14 * np.sqrt(total * H.diagonal())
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
