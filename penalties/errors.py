"""The two ways in which a well-formed problem can fail."""

from typing import Any


class ConvergenceError(RuntimeError):
    """No answer could be certified. `fit` holds the best one found, or None.

    >>> ConvergenceError("no luck").fit is None
    True
    """

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class NoMinimizerError(ValueError):
    """The problem has no solution: it is infeasible, or its objective keeps falling.

    >>> import polarfit as pf
    >>> pf.Problem([[-1], [1]], [0, 1], pf.lasso(1), "logistic").solve(0)  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    NoMinimizerError: a minimizer does not exist: the classes are separable
    """

    def __init__(self, message: str, infeasible: bool = False) -> None:
        super().__init__(message)
        self.infeasible = infeasible
