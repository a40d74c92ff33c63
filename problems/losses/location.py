"""What losses of the residual y - eta share."""

from typing import Any, Self

import numpy as np

from polarfit.penalties.arrays import Array, as_array, largest
from polarfit.problems.losses.base import Loss

# The square of a larger number overflows.
LARGEST_RESPONSE = 1e150


class Location(Loss):
    """y is a real vector, or a matrix with a column for each task. `target` is y less the offset."""

    is_location = True

    def read(self, y: Any) -> Array:
        values = as_array(y, "y")
        if values.ndim > 2 or not values.size:
            raise ValueError(
                f"y must be a vector, or a matrix with a column for each task, but has shape {values.shape}"
            )
        if largest(values) > LARGEST_RESPONSE:
            raise ValueError("y has entries so large that their squares overflow; rescale it")
        self.is_vector = values.size == len(values)
        return values.reshape(len(values), -1)

    def on(self, y: Any, weights: Array, offset: Any = None) -> Self:
        loss = super().on(y, weights, offset)
        loss.target = loss.y if offset is None else loss.y - loss.offset
        return loss

    def shifted(self, level: Array) -> Self:
        moved = super().shifted(level)
        moved.target = self.target - level
        return moved

    def rough_intercept(self) -> Array:
        return np.median(self.target[self.weights > 0], axis=0)

    def level_guess(self) -> Array:
        return self.target

    def residual_size(self) -> float:
        return float(np.linalg.norm(np.sqrt(self.w) * self.target))

    @property
    def predictor_size(self) -> Array:
        return np.abs(self.target)

    @staticmethod
    def mean(predictor: Array) -> Array:
        return predictor

    def simulate(self, signal: Array, rng: np.random.Generator) -> Array:
        return signal + 0.3 * signal.std() * rng.normal(size=len(signal))

    def conjugate_value(self, residual: Array) -> float:
        """A smooth location loss is quadratic wherever its slope can change."""
        return float(np.sum(residual * (self.target - 0.5 * self.is_smooth * self.inverse_weights * residual)))
