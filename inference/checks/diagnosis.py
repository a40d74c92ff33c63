"""Find a nearby problem that wrong coefficients do solve."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polarfit.inference.arguments import problem_of
from polarfit.inference.checks.conditions import Candidate, candidate_for
from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.named.coordinates import lasso
from polarfit.penalties.sets.algebra import product
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem

Reading = tuple[str, Problem, Array]

# A misreading explains the coefficients only if its solution is this much closer to them than the true one.
_CLOSER = 0.02
# The residual of an unfinished solver is at most this share of the penalty's pull. A wrong penalty leaves more.
_UNFINISHED = 0.02
# A relative difference below this is round-off, and one above _MATCH rules a convention for lam out.
_ROUND_OFF, _MATCH = 1e-9, 1e-3
# A penalty below this share of the loss's scale is the round-off of 0.
_NO_PENALTY = 1e-13


class _Finding(NamedTuple):
    """Ordered by how much it assumes: a lam that no convention gives, and then the number of faults."""

    fitted_lam: bool
    faults: int
    text: str


def _penalized_intercept(problem: Problem, coef: Array, intercept: Array) -> Reading:
    ones = np.ones((problem.n, 1))
    X = sparse.hstack([problem.X, ones]) if problem.program.design.is_sparse else np.hstack([problem.X, ones])
    k, K = problem.loss.outputs, problem.program.penalty
    wider = problem.replace(X=X, K=product(K, lasso(k)), intercept=False)
    return (
        "with the intercept penalized like a coefficient",
        wider,
        np.append(coef, intercept).reshape(wider.program.coef_shape),
    )


def _readings(problem: Problem, lam: float, coef: Array, intercept: Array | None) -> Iterator[Reading]:
    """The problem itself, and then each usual way to misread it."""
    yield "", problem, coef
    if problem.program.summarizes is not None:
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
    extras = problem.program.extras
    for how, base in [] if "operator" in extras else centrings:
        other, also = base.replace(standardize=not problem.standardize), f", {how}" * bool(how)
        yield (
            ("on columns that are not standardized" if problem.standardize else "on standardized columns") + also,
            other,
            coef,
        )
        scaled = base if problem.standardize else other
        for units, size in [("unit-norm", 1), ("unit-variance", problem.n), ("unit-variance", problem.n - 1)]:
            restored = (coef.T * np.sqrt(size) / scaled.program.design.scale).T
            yield f"on standardized columns, and were left in {units} units{also}", scaled, restored
    if problem.intercept and not problem.standardize and extras.keys() <= {"nonsmooth"}:
        if intercept is not None:
            yield _penalized_intercept(problem, coef, intercept)
        elif problem.program.is_least_squares:
            yield _penalized_intercept(problem, coef, _implied_intercept(problem, lam, coef))
    for name in extras.keys() & {"constraints", "toward"}:
        yield f"without {'the ' * (name == 'constraints')}{name}", problem.replace(None, **{name: None}), coef
    if problem.program.objective.has_ridge:
        yield "without the ridge", problem.replace(ridge=0), coef
    if (problem.loss.weights != 1).any():
        yield "without the sample weights", problem.replace(sample_weight=None), coef
    yield "after their signs are flipped", problem, -coef


def _implied_intercept(problem: Problem, lam: float, coef: Array) -> Array:
    """The best intercept under an l1 penalty, for the squared loss: a soft threshold of the usual one."""
    best = np.atleast_1d(problem.program.intercepts(problem.program.variables(coef, None)))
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


def _distance(x: Array, fit: Fit) -> float:
    """The relative difference of X b, which has a meaning where b is not unique."""
    problem = problem_of(fit)
    given, best = (
        problem.program.design.apply(at[: problem.program.coef_count].reshape(problem.p, -1))
        for at in (x, fit.solution.x)
    )
    return largest(given - best) / (max(largest(given), largest(best)) or 1)


def _is_telling(fit: Fit, fitted_lam: bool) -> bool:
    """Whether matching this solution is evidence. Nearly every problem has the solution 0 at some lam."""
    coef = np.abs(fit.solution.x[: fit.problem.program.coef_count])
    if fitted_lam and len(np.unique(np.round(coef[coef > 0] / largest(coef) / _ROUND_OFF))) < 2:
        return False  # a lam can be found to match any one number
    if not fit.lam or fit.problem.program.form.C.conic:
        return bool(coef.any())
    return fit.lam * fit.penalty > _NO_PENALTY * fit.problem.program.scaled.value_unit


def _trials_by_value(variant: Problem, lam: float, x: Array, factors: dict[str, float]) -> Iterator[tuple[str, float]]:
    """Under further terms the coefficients imply no one lam, so each convention is tried by its objective."""
    given = candidate_for(variant, lam, x)
    for name, factor in factors.items():
        with suppress(ConvergenceError, ValueError):
            best, value = variant.solve(factor * lam).objective, given.objective + (factor - 1) * lam * given.penalty
            if value - best <= _MATCH * abs(best):
                yield name, factor * lam


def _trials(variant: Problem, lam: float, estimate: float) -> Iterator[tuple[str | None, float]]:
    """The values of lam at which the coefficients may be optimal, each with the name of its factor or None."""
    if variant.program.form.C.conic:
        yield "", lam
    elif np.isfinite(estimate):
        near = {
            name: f
            for name, f in _factors(variant.program.observations).items()
            if abs(estimate - f * lam) <= _MATCH * f * lam
        }
        for factor in set(near.values()):
            # With few rows, two conventions can give one factor.
            names = [name for name in near if near[name] == factor]
            yield names[0] if len(names) == 1 or "" in names else f"{factor:.6g}", factor * lam
        if not lam:
            yield "", lam
        yield None, max(estimate, 0.0)


def _findings(
    exact: Fit, coef: Array, intercept: Array | None, tolerance: float, passes: Callable[[Candidate], bool]
) -> Iterator[_Finding]:
    problem, lam = problem_of(exact), exact.lam
    miss = _distance(problem.program.variables(coef, None), exact)
    for how, variant, read in _readings(problem, lam, coef, intercept):
        x = variant.program.variables(read, None)
        trials: Iterator[tuple[str | None, float]]
        if variant.program.further:
            trials = _trials_by_value(variant, lam, x, {"": 1.0} if how else _factors(variant.program.observations))
        else:
            trials = _trials(variant, lam, Candidate(variant, lam, x).matching_lam)
        for name, other_lam in trials:
            candidate = candidate_for(variant, other_lam, x)
            with suppress(ConvergenceError, ValueError):
                if not (how or name != "") or largest(candidate.stationarity) > tolerance or not passes(candidate):
                    continue
                fit = variant.solve(other_lam)
                if not _is_telling(fit, name is None) or _distance(x, fit) > _CLOSER * miss:
                    continue
                text = f"The coefficients are optimal {how}".strip()
                if name != "":
                    ratio = f"{other_lam / lam:.6g}" if name is None and lam else name
                    text += f"{',' * bool(how)} at lam = {other_lam:.6g}" + f"; that is a factor of {ratio}" * bool(
                        ratio
                    )
                yield _Finding(name is None, bool(how) + how.count(", ") + (name != ""), text + ".")
                break


def _unfinished(given: Candidate, exact: Fit, tolerance: float) -> str | None:
    """Say so if the coefficients nearly solve the problem, and by more than a wrong penalty would."""
    problem, residual = problem_of(exact), largest(given.stationarity)
    if not given.x[: problem.program.coef_count].any():
        return None  # any lam that is too large gives these too
    pull = largest(candidate_for(problem, 0.0, exact.solution.x[: len(given.x)]).stationarity)
    if residual > _UNFINISHED * (min(pull, 1.0) if pull > tolerance else 1.0):
        return None
    return (
        f"The conditions are nearly met (stationarity {residual:.1e}), and no usual misreading fits better: "
        "the solver has probably not converged."
    )


def diagnose(
    exact: Fit, coef: Array, intercept: Array | None, tolerance: float, passes: Callable[[Candidate], bool]
) -> str | None:
    """Describe the simplest misreading under which the coefficients pass the whole check, if the data single it out."""
    problem = problem_of(exact)
    given = candidate_for(problem, exact.lam, problem.program.variables(coef, None))
    if intercept is not None and problem.intercept and passes(given):
        best = problem.program.intercepts(given.x)
        return f"The coefficients are optimal, but the intercept is wrong: it should be {np.round(best, 8)}."
    if not (found := sorted(_findings(exact, coef, intercept, tolerance, passes))):
        return _unfinished(given, exact, tolerance)
    if len(found) > 1 and found[0][:2] == found[1][:2]:
        return "The coefficients solve more than one other problem, and these data cannot tell which was meant."
    return found[0].text
