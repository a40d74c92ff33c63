"""The Gaussian likelihood of a precision matrix T: trace(S T) - log det T."""

import cvxpy as cp
import numpy as np
from scipy.linalg import lapack

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.solver.restriction import DENSE_ENTRIES
from polarfit.penalties.solver.smooth import Smooth


class LogDeterminant(Smooth):
    """x is the upper triangle of T - diag(1 / S_jj), by rows, so that x = 0 is the model with no edges.

    The arithmetic is done on the scale of correlations, so that variances of any size are alike.
    """

    value_unit = 1.0

    def __init__(self, S: Array) -> None:
        self.side, self.deviations = len(S), np.sqrt(np.diag(S))
        self.matrix_side = 2 * self.side
        self.scales = np.outer(self.deviations, self.deviations)
        self.correlation = S / self.scales
        self.upper = np.triu_indices(self.side)
        self.units = 1 / self.scales[self.upper]
        self._counts = np.where(np.equal(*self.upper), 1.0, 2.0)
        self.metric = np.sqrt(self._counts) / self.units  # the Frobenius norm of the standardized precision
        self.position = np.zeros(S.shape, dtype=np.intp)
        self.position[self.upper] = self.position.T[self.upper] = np.arange(len(self.units))

    def precision(self, x: Array) -> Array:
        return x[self.position] + np.diag(1 / np.diag(self.scales))

    def variables(self, standardized: Array) -> Array:
        """x for a precision matrix on the scale of correlations."""
        return (standardized - np.eye(self.side))[self.upper] * self.units

    def _factor(self, x: Array) -> Array:
        """The Cholesky factor of the standardized precision, or NaN outside the domain."""
        factor, failed = lapack.dpotrf(x[self.position] * self.scales + np.eye(self.side), lower=True)
        return factor * np.nan if failed else factor

    def value(self, x: Array) -> float:
        trace = self.side + (self._counts * self.correlation[self.upper]) @ (x / self.units)
        return float(trace - 2 * np.log(np.diag(self._factor(x)) / self.deviations).sum())

    def gradient(self, x: Array, lag: Array | None = None) -> Array:
        half = lapack.dpotri(self._factor(x), lower=True)[0]
        covariance = half + np.tril(half, -1).T
        if lag is not None:
            covariance = covariance - covariance @ (lag[self.position] * self.scales) @ covariance
        return self._counts / self.units * (self.correlation - covariance)[self.upper]

    def prox(self, point: Array, step: float) -> Array:
        """The z = metric * x that minimizes f + 0.5 step |z - point|^2: step T - inv(T) has known eigenvectors."""
        roots, identity = np.sqrt(self._counts), np.eye(self.side)
        values, vectors = np.linalg.eigh(step * ((point / roots)[self.position] + identity) - self.correlation)
        larger = (np.abs(values) + np.sqrt(values**2 + 4 * step)) / 2  # the form of the root that does not cancel
        T = (vectors * np.where(values > 0, larger / step, 1 / larger)) @ vectors.T
        return (T - identity)[self.upper] * roots

    def terms(self, x: Array, lag: Array | None = None) -> tuple[Array, Array | None]:
        return self._counts / self.units, None

    def least_curvature(self, x: Array) -> Array:
        # The Hessian is the Kronecker square of the inverse of T, whose eigenvalues are at most its row sums.
        top = np.abs(x[self.position] * self.scales + np.eye(self.side)).sum(axis=1).max()
        return self._counts / (top * self.units) ** 2

    def root(self, x: Array, directions: Matrix) -> Matrix:
        if self.side**2 * directions.shape[1] > DENSE_ENTRIES:
            raise ValueError(f"Newton's method on {self.side} variables needs more than {DENSE_ENTRIES:,} entries")
        inverse = lapack.dtrtri(self._factor(x), lower=True)[0]
        changes = dense(directions).T[:, self.position] * self.scales
        return ((inverse @ changes @ inverse.T)[:, *self.upper] * np.sqrt(self._counts)).T

    def standardized(self, x: cp.Expression) -> cp.Expression:
        """The change from the identity of the standardized precision, in CVXPY."""
        spread = Triplets.picking(self.position.ravel(), len(self.units), self.scales.ravel()).tocsr()
        return cp.reshape(spread @ x, self.scales.shape, order="C")

    def epigraph(self, x: cp.Expression, unit: float) -> tuple[cp.Expression, list[cp.Constraint]]:
        T = self.standardized(x) + np.eye(self.side)
        return (cp.sum(cp.multiply(self.correlation, T)) - cp.log_det(T)) / unit, []
