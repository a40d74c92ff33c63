"""Find a nearby problem that wrong coefficients do solve."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
from scipy import sparse

from polarfit.inference.checks.conditions import Candidate, solver_variables
from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.named.coordinates import lasso
from polarfit.penalties.sets.algebra import product
from polarfit.problems.problem import Problem

Reading = tuple[str, Problem, Array]


def _penalized_intercept(problem: Problem, coef: Array, intercept: Array) -> Reading:
    ones = np.ones((problem.n, 1))
    X = sparse.hstack([problem.X, ones]) if problem.design.is_sparse else np.hstack([problem.X, ones])
    k, K = problem.loss.outputs, problem.penalty_set
    wider = problem.replace(X=X, K=product(K, lasso(k)), intercept=False)
    return (
        "with the intercept penalized like a coefficient",
        wider,
        np.append(coef, intercept).reshape(wider.coef_shape),
    )


def _readings(problem: Problem, lam: float, coef: Array, intercept: Array | None) -> Iterator[Reading]:
    """The problem itself, and then each usual way to misread it."""
    yield "", problem, coef
    if problem.summarizes is not None:
        return
    centrings = [("", problem)]
    if problem.loss.allows_intercept:
        how = (
            "without an intercept: the intercept is missing"
            if problem.intercept
            else "with a hidden intercept (centred data)"
        )
        with suppress(ValueError):
            centrings.append((how, problem.replace(intercept=not problem.intercept)))
            yield how, centrings[1][1], coef
    for how, base in centrings:
        other, also = base.replace(standardize=not problem.standardize), f", {how}" * bool(how)
        yield (
            ("on columns that are not standardized" if problem.standardize else "on standardized columns") + also,
            other,
            coef,
        )
        scaled = base if problem.standardize else other
        for units, size in [("unit-norm", 1), ("unit-variance", problem.n), ("unit-variance", problem.n - 1)]:
            restored = (coef.T * np.sqrt(size) / scaled.design.scale).T
            yield f"on standardized columns, and were left in {units} units{also}", scaled, restored
    if problem.intercept and not problem.standardize:
        if intercept is not None:
            yield _penalized_intercept(problem, coef, intercept)
        elif problem.loss.name == "squared" and problem.loss.is_vector:
            yield _penalized_intercept(problem, coef, _implied_intercept(problem, lam, coef))
    if problem.ridge:
        yield "without the ridge", problem.with_ridge(0), coef
    if (problem.loss.weights != 1).any():
        yield "without the sample weights", problem.replace(sample_weight=None), coef
    yield "after their signs are flipped", problem, -coef


def _implied_intercept(problem: Problem, lam: float, coef: Array) -> Array:
    """The best intercept under an l1 penalty, for the squared loss: a soft threshold of the usual one."""
    best = np.atleast_1d(problem.intercepts(solver_variables(problem, coef, None)))
    total = problem.loss.weights.sum()
    return np.sign(best) * np.maximum(total * np.abs(best) - lam, 0) / (total + problem.ridge)


def _factors(n: int) -> dict[str, float]:
    """Conventions for lam, named as the factor between the solver's lam and this one."""
    return {
        "": 1.0,
        "n: the loss was scaled by 1/n, as in scikit-learn and glmnet": n,
        "1/n: lam was divided by n once too often": 1 / n,
        "1/2: the loss lacks its 0.5": 0.5,
        "2: the penalty is counted twice": 2.0,
        "n/2: the loss was scaled by 1/n and lacks its 0.5": n / 2,
        "2n: the loss was scaled by 1/n and the penalty is counted twice": 2 * n,
        "sqrt(n): the columns have unit variance, not unit norm": np.sqrt(n),
        "1/sqrt(n): the columns have unit variance, not unit norm": 1 / np.sqrt(n),
    }


def diagnose(
    problem: Problem,
    lam: float,
    coef: Array,
    intercept: Array | None,
    tolerance: float,
    passes: Callable[[Candidate], bool],
) -> str | None:
    """Describe the first misreading under which the coefficients pass the whole check, if there is one."""
    for how, variant, read in _readings(problem, lam, coef, intercept):
        x = solver_variables(variant, read, None)
        given = Candidate(variant, lam, x)
        estimate = given.matching_lam
        if not how and intercept is not None and problem.intercept and passes(given):
            best = variant.intercepts(x)
            return f"The coefficients are optimal, but the intercept is wrong: it should be {np.round(best, 8)}."
        # Coefficients with no penalty are optimal for a whole range of lam, so only the likeliest one is tried.
        unpenalized = np.isnan(estimate)
        if unpenalized and how:
            continue
        named = {
            name: factor * lam
            for name, factor in _factors(problem.observations).items()
            if (factor == problem.observations if unpenalized else abs(estimate - factor * lam) <= 1e-3 * factor * lam)
        }
        if how and variant.form.C.conic:
            named = {"": lam}
        trials = [*named.items(), *([(None, max(estimate, 0.0))] if not unpenalized else [])]
        for name, other_lam in trials:
            candidate = Candidate(variant, other_lam, x)
            with suppress(ConvergenceError, ValueError):
                if (how or name != "") and largest(candidate.stationarity) <= tolerance and passes(candidate):
                    ratio = f"{other_lam / lam:.6g}" if name is None and lam else name
                    text = f"The coefficients are optimal {how}".strip()
                    if name == "":
                        return text + "."
                    return f"{text}{',' * bool(how)} at lam = {other_lam:.6g}" + (
                        f"; that is a factor of {ratio}." if ratio else "."
                    )
    return None
