"""A conformance suite for other people's solvers."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polarfit.inference.checks.battery import Case, Penalty, battery, build_problem
from polarfit.inference.checks.grading import SolverReport, grade
from polarfit.inference.parallel import run_jobs
from polarfit.penalties.arrays import Array, as_scale
from polarfit.problems.losses import Loss

Solver = Callable[[Array, Array, float], Any]


def _trial(solver: Solver, tolerance: float, case: Case, explain: bool = True) -> dict[str, Any]:
    X, y, start = case.X.copy(), case.y.copy(), time.perf_counter()
    try:
        answer = solver(X, y, case.exact.lam)
    except Exception as error:
        answer = error
    seconds = time.perf_counter() - start
    overwrote = not (np.array_equal(X, case.X) and np.array_equal(y, case.y))
    return grade(case.exact, answer, tolerance, explain) | {"seconds": seconds, "overwrote_input": overwrote}


def _rounded(values: Any, digits: int) -> Any:
    return np.vectorize(lambda value: float(f"{value:.{digits}g}"))(values)


def _simpler(case: Case) -> Iterator[tuple[Array, Array, float]]:
    """Smaller data, boldest first, with lam scaled to the number of rows."""
    X, y, lam = case.X, case.y, case.exact.lam
    for axis, count in [(1, X.shape[1]), (0, len(X))]:
        for width in sorted({count // 2, count // 4, 1} - {0, count}, reverse=True):
            for start in range(0, count, width)[:6]:
                keep = np.delete(np.arange(count), slice(start, start + width))
                if axis:
                    yield X[:, keep], y, lam
                elif len(keep) > 1:
                    yield X[keep], y[keep], lam * len(keep) / count
    short = _rounded(X, 2), _rounded(y, 2).astype(y.dtype), float(_rounded(lam, 2))
    if not (np.array_equal(short[0], X) and short[2] == lam):
        yield short


def _shrink(case: Case, fails: Callable[[Case], bool], penalty: Penalty) -> Case:
    """Greedily take simpler data while the solver still fails, within a fixed budget of calls."""
    problem, budget = case.exact.problem, 150
    while True:
        for X, y, lam in _simpler(case):
            if (budget := budget - 1) < 0:
                return case
            with suppress(Exception):  # the user's penalty may not exist at this size, or the fit may not
                simpler = build_problem(X, y, penalty, problem.loss, problem.intercept, problem.constraints)
                smaller = Case(case.name, X, y, simpler.solve(lam))
                if fails(smaller):
                    case = smaller
                    break
        else:
            return case


def _reproduction(case: Case) -> str:
    problem = case.exact.problem
    loss = "pf." * bool(problem.loss.parameters) + repr(problem.loss)
    held = ", constraints=constraints" * (problem.constraints is not None)
    return "\n".join(
        [
            "import numpy as np",
            "import polarfit as pf",
            f"X = np.array({case.X.tolist()})",
            f"y = np.array({case.y.tolist()})",
            f"lam = {case.exact.lam!r}",
            f"problem = pf.Problem(X, y, penalty({problem.p}), {loss}, intercept={problem.intercept}{held})",
            "answer = solver(X, y, lam)",
            "print(pf.check_kkt(problem, lam, *(answer if isinstance(answer, tuple) else [answer])))",
        ]
    )


def validate_solver(
    solver: Solver,
    penalty: Penalty,
    loss: str | Loss = "squared",
    intercept: bool = False,
    tolerance: float = 1e-5,
    widths: tuple[int, int] = (12, 60),
    rng: Any = 0,
    n_jobs: int | None = None,
    constraints: Any = None,
) -> SolverReport:
    """Run `solver(X, y, lam)` on a seeded battery, and judge each answer by `check_kkt`.

    The solver must minimize loss + lam * h_K(b), where the loss is a sum and K = penalty(X.shape[1]). It
    returns the coefficients, or the pair (coefficients, intercept). An exception, NaN or a wrong shape fails
    that case. It gets copies of the data, so it may overwrite them.

    The battery has tall, wide, correlated, uncentred, rank-deficient and badly scaled designs, lam from 0
    to past lambda_max, and planted problems. `widths` are its two numbers of columns, and any
    `constraints` must suit both.

    >>> import polarfit as pf
    >>> validate_solver(lambda X, y, lam: pf.Problem(X, y, pf.lasso(X.shape[1])).solve(lam).coef, pf.lasso).ok
    True
    """
    if not callable(solver):
        raise TypeError(f"solver must be a function of (X, y, lam), not {type(solver).__name__}")
    trial = partial(_trial, solver, as_scale(tolerance, "tolerance", positive=True))
    cases = battery(penalty, loss, intercept, widths, rng, constraints)
    table = pd.DataFrame(run_jobs(trial, cases, n_jobs, "cases"), pd.Index([case.name for case in cases], name="case"))
    if table["ok"].all():
        return SolverReport(table)
    first = int(np.argmin(table["ok"]))

    def fails(case: Case) -> bool:
        """In the same way: with an answer that is wrong, or with none that can be graded."""
        row = trial(case, explain=False)
        return not row["ok"] and np.isnan(row["gap"]) == np.isnan(table["gap"].iloc[first])

    smallest = _shrink(cases[first], fails, penalty)
    return SolverReport(table, smallest.exact, _reproduction(smallest))
