"""Matrix completion."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from polarfit.penalties.arrays import Array, as_array, as_scale
from polarfit.penalties.factors.spectral import LARGEST_FACE
from polarfit.penalties.labels import flat_labels, numbers, read
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.named.coordinates import nuclear_norm
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sizes import MOST_UNKNOWNS, check_dense
from polarfit.penalties.solver.certificate import Certificate
from polarfit.problems.data.tables import labelled
from polarfit.problems.engines.base import Candidate, Engine, Task
from polarfit.problems.engines.matrices import soft_impute
from polarfit.problems.engines.table import CONIC
from polarfit.problems.fit import Fit
from polarfit.problems.fitting import fits
from polarfit.problems.problem import Problem
from polarfit.problems.results import Result

# The certificate is tried on this many estimates, each more accurate than the last.
_TRIES = 5


@dataclass(frozen=True, eq=False, repr=False)
class CompletedMatrix(Result):
    """The estimate `matrix` at every entry, observed or not. `fit` is the underlying regression.

    >>> complete_matrix([[3, 0], [0, 1]], lam=2).rank
    1
    """

    matrix: Any
    fit: Fit

    @property
    def objective(self) -> float:
        return self.fit.objective

    @property
    def certificate(self) -> Certificate:
        return self.fit.certificate

    def primal(self) -> cp.Problem:
        """The problem in CVXPY. Its variable "coef" is the matrix by rows."""
        return cast(Problem, self.fit.problem).primal(self.fit.lam)

    def dual(self) -> cp.Problem:
        """The dual in CVXPY. Its variable "residual" has the observed entries."""
        return cast(Problem, self.fit.problem).dual(self.fit.lam)

    @property
    def rank(self) -> int:
        values = np.linalg.svd(np.asarray(self.matrix), compute_uv=False)
        return int(np.count_nonzero(values > 1e-11 * values[0]))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.matrix)

    def _facts(self) -> dict[str, Any]:
        return {
            "shape": self.matrix.shape,
            "lam": self.fit.lam,
            "rank": self.rank,
            "objective": self.objective,
            "certificate": self.certificate,
        }


def observed_entries(Y: Any) -> tuple[tuple[int, int], Array, Array]:
    """The shape, and the flat positions and values of the entries that were seen."""
    if sparse.issparse(Y):
        listed = Y.tocoo()
        shape, positions, values = listed.shape, np.ravel_multi_index(listed.coords, listed.shape), listed.data
        if len(np.unique(positions)) < len(positions):
            raise ValueError("Y lists an entry more than once; average the repeats first")
    else:
        Y = numbers(Y, "Y", missing=True)
        table: Array = np.ma.filled(np.ma.asarray(Y, dtype=None if np.iscomplexobj(Y) else float), np.nan)
        shape, positions, values = table.shape, np.arange(table.size), table.ravel()
    seen = ~np.isnan(values)
    if len(shape) != 2 or not seen.any():
        raise ValueError(
            f"Y must be a matrix with an observed entry, but has shape {shape} and {seen.sum()} such entries"
        )
    return shape, positions[seen], as_array(values[seen], "the observed entries of Y")


def _by_soft_impute(problem: Problem, shape: tuple[int, int], positions: Array, values: Array, lam: float) -> Fit:
    """Singular values close to lam settle after the steps look small, so the certificate decides when to stop."""

    def points(_: Task) -> Iterator[Candidate]:
        for count, estimate in enumerate(islice(soft_impute(shape, positions, values, lam), _TRIES), 1):
            point = problem.program.point_at(estimate.ravel())
            yield Candidate(*point, iterations=count, on_face=True, last=count == _TRIES)

    fallback = (CONIC,) if problem.p <= LARGEST_FACE else ()
    return fits(problem, np.array([lam]), (Engine("soft_impute", bool, points, exact=True), *fallback))[0]


def complete_matrix(Y: Any, lam: float, K: ConvexSet | None = None) -> CompletedMatrix:
    """minimize 0.5 * sum over observed entries of (Y_ij - Z_ij)^2 + lam * h_K(Z), by default the nuclear norm.

    In an array or DataFrame, NaN marks a missing entry. In a sparse matrix the stored entries are the
    observed ones, zeros included.

    >>> complete_matrix([[1, 1], [1, np.nan]], lam=0.01).matrix.round(1)
    array([[1., 1.],
           [1., 1.]])
    """
    table = read(Y)
    shape, positions, values = observed_entries(table.values)
    if K is not None and K._has_names:
        K = K._following(flat_labels(table))
    check_dense(*shape, "complete_matrix", "complete fewer rows or columns at a time", MOST_UNKNOWNS)
    selection = Triplets.picking(positions, shape[0] * shape[1]).tocsr()
    problem = Problem(selection, values, K or nuclear_norm(shape))
    if K is None and as_scale(lam, "lam") and not problem.program.form.C.has_small_faces:
        fit = _by_soft_impute(problem, shape, positions, values, float(lam))
    else:
        fit = problem.solve(lam)
    rows = pd.RangeIndex(shape[0]) if table.rows is None and table.columns is not None else table.rows
    return CompletedMatrix(labelled(fit.coef.reshape(shape), rows, table.columns), fit)
