"""The two ways in which a well-formed problem can fail."""

from typing import Any


class ConvergenceError(RuntimeError):
    """No answer could be certified. `fit` holds the best one found, or None."""

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class NoMinimizerError(ValueError):
    """The problem has no solution: it is infeasible, or its objective keeps falling."""

    def __init__(self, message: str, infeasible: bool = False) -> None:
        super().__init__(message)
        self.infeasible = infeasible
