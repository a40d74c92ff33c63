"""The smooth part of a regression where the loss is not smooth, and where X is known only by its products."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.linalg.iterative import Gram
from polarfit.penalties.solver.smooth import Conjugate, LeastSquares
from polarfit.problems.objective import Objective


class RidgeAlone(Objective):
    """A loss that is not smooth is a term of the program, so it adds nothing here. It still sets the units."""

    loss: Any
    least_value = -np.inf  # so that the certificate counts on a kink, and not on curvature, to end a step

    def _gain(self, stiffness: Array) -> float:
        return float(np.sqrt(self.loss.value_size))

    def value(self, x: Array) -> float:
        return self.ridge_value(x)

    def _padded(self, values: Array) -> Array:
        return np.append(values, np.zeros(self.size - self.coef_count))

    def gradient(self, x: Array, lag: Array | None = None) -> Array:
        return self._padded(self.shrinkage(x, lag))

    def terms(self, x: Array, lag: Array | None = None) -> tuple[Array, None]:  # type: ignore[override]
        return self._padded(self._ridge_terms(x, lag)[0]), None

    def least_curvature(self, x: Array) -> Array:
        return self._padded(self._least_ridge)

    def root(self, x: Array, directions: Matrix) -> Matrix:
        return self.ridge_root @ directions[: self.coef_count]

    def least_squares(self) -> LeastSquares:
        T = self.ridge_root @ sparse.eye_array(self.coef_count, self.size)
        return LeastSquares(T, np.zeros(T.shape[0]))

    def epigraph(self, x: cp.Expression, unit: float) -> tuple[cp.Expression, list[cp.Constraint]]:
        return self._ridge_epigraph(x, unit), []

    def conjugate(self, unit: float) -> Conjugate:
        value, pull = self._ridge_conjugate(unit)
        return Conjugate(value, cp.hstack([pull, np.zeros(self.outputs)]) if self.intercept else pull, [])


class MatrixFree(Objective):
    """Newton's method gets the Hessian as a product, and solves with it by conjugate gradients."""

    design: Any

    def root(self, x: Array, directions: Matrix) -> Any:
        if self.design.gives_columns or not sparse.issparse(directions):
            return super().root(x, directions)
        hessian, transposed = self.loss.hessian(eta := self.predictor(x)), directions.T.tocsr()

        def product(step: Array) -> Array:
            change = directions @ step
            curved = self.forces(hessian(self.predictor(change))).ravel()
            curved[: self.coef_count] += self.shrinkage(change)
            return transposed @ curved

        variance = self.loss.hessian_scales(eta).mean() / self.loss.weights.mean()
        diagonal = variance * np.repeat(self.norms**2, self.outputs)
        diagonal[: self.coef_count] += self.ridge_root.power(2).sum(axis=0)
        return Gram(product, transposed.power(2) @ diagonal)

    def least_squares(self) -> None:
        raise ValueError("a conic solver needs the entries of X, and a LinearOperator is never made dense")
