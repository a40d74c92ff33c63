"""Published penalties, each one CVXPY expression, through `from_support` and through a plain CVXPY model.

    python benchmarks/written.py [NAME ...] [--path] [--scale X] [--seed N]

Times are CPU seconds on one thread, building the set or the model included, and the better of two runs. CVXPY has lam
as a Parameter, and uses Clarabel at its defaults, or SCS at 1e-8 for a semidefinite model. All data are simulated.
"""

import argparse
import time
from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import polarfit as pf


class Workload(NamedTuple):
    X: Any
    y: np.ndarray
    lam: float
    penalty: Callable[[cp.Expression], Any]
    semidefinite: bool = False


def regression(rng: np.random.Generator, n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring columns have correlation 0.5, and the first twelve coefficients fall from 1 to -0.5."""
    noise = rng.normal(size=(n, p + 1))
    X = (noise[:, 1:] + noise[:, :-1]) / np.sqrt(2)
    return X, X[:, :12] @ np.linspace(1, -0.5, 12) + rng.normal(size=n)


def rows(b: cp.Expression, width: int) -> cp.Expression:
    return cp.reshape(b, (-1, width), order="C")


def oscar(rng: np.random.Generator, size: Callable[[int], int]) -> Workload:
    """Bondell and Reich, 2008."""
    X, y = regression(rng, 120, p := size(200))
    return Workload(X, y, 12, lambda b: cp.dotsort(cp.abs(b), np.linspace(2, 1, p)))


def cooperative(rng: np.random.Generator, size: Callable[[int], int]) -> Workload:
    """Chiquet, Grandvalet and Charbonnier, 2012."""

    def penalty(b: cp.Expression) -> Any:
        return sum(cp.sum(cp.norm(part(rows(b, 5)), 2, axis=1)) for part in (cp.pos, cp.neg))

    return Workload(*regression(rng, 120, size(600)), 30, penalty)


def wedge(rng: np.random.Generator, size: Callable[[int], int]) -> Workload:
    """Micchelli, Morales and Pontil, 2013."""

    def penalty(b: cp.Expression) -> Any:
        scale, ratio = cp.Variable(b.size), cp.Variable(b.size)
        cones = cp.SOC(scale + ratio, cp.vstack([2 * b, scale - ratio]), axis=0)
        return cp.sum(scale + ratio) / 2, [cp.diff(scale) <= 0, cones]

    return Workload(*regression(rng, 120, size(300)), 15, penalty)


def ordered(rng: np.random.Generator, size: Callable[[int], int]) -> Workload:
    """Tibshirani and Suo, 2016."""

    def penalty(b: cp.Expression) -> Any:
        plus = cp.Variable(b.size)
        return cp.sum(2 * plus - b), [limit for part in (plus, plus - b) for limit in (part >= 0, cp.diff(part) <= 0)]

    return Workload(*regression(rng, 120, size(400)), 8, penalty)


def dirty(rng: np.random.Generator, size: Callable[[int], int]) -> Workload:
    """Jalali, Ravikumar, Sanghavi and Ruan, 2010."""

    def penalty(b: cp.Expression) -> Any:
        single = cp.Variable(b.size)
        return cp.norm1(single) + 2.5 * cp.sum(cp.max(cp.abs(rows(b - single, 5)), axis=1))

    return Workload(*regression(rng, 120, size(600)), 20, penalty)


def clustered(rng: np.random.Generator, size: Callable[[int], int]) -> Workload:
    """She, 2010."""
    first, second = np.transpose(list(combinations(range(p := size(80)), 2)))
    return Workload(*regression(rng, 120, p), 8, lambda b: cp.norm1(b) + cp.norm1(b[first] - b[second]) / p)


def hierarchy(rng: np.random.Generator, size: Callable[[int], int]) -> Workload:
    """Composite absolute penalties on a binary tree: Zhao, Rocha and Yu, 2009."""
    child = np.arange(1, p := size(500))

    def penalty(b: cp.Expression) -> Any:
        return cp.norm1(b) + cp.sum(cp.maximum(cp.abs(b[child]), cp.abs(b[(child - 1) // 2]))) / 2

    return Workload(*regression(rng, 120, p), 10, penalty)


def group_fused(rng: np.random.Generator, size: Callable[[int], int]) -> Workload:
    """Bleakley and Vert, 2011."""
    signal = np.repeat(rng.normal(size=(10, 5)), size(1000) // 10, axis=0)
    y = (signal + rng.normal(size=signal.shape)).ravel()
    return Workload(None, y, 12, lambda b: cp.sum(cp.norm(cp.diff(rows(b, 5), axis=0), 2, axis=1)))


def graph_trend(rng: np.random.Generator, size: Callable[[int], int]) -> Workload:
    """Wang, Sharpnack, Smola and Tibshirani, 2016."""
    t = np.linspace(-1, 1, side := round(size(1600) ** 0.5))
    step = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
    laplacian = sparse.csr_array(sparse.kronsum(step.T @ step, step.T @ step))
    y = np.abs(t[:, None] + t).ravel() + 0.3 * rng.normal(size=side**2)
    return Workload(None, y, 0.5, lambda b: cp.norm1(laplacian @ b))


def sparse_low_rank(rng: np.random.Generator, size: Callable[[int], int]) -> Workload:
    """Richard, Savalle and Vayatis, 2012."""
    left, right = (rng.normal(size=(count, 2)) * (rng.random((count, 2)) < 0.4) for count in (size(40), 40))
    y = (left @ right.T).ravel() + 0.2 * rng.normal(size=len(left) * 40)
    return Workload(None, y, 1, lambda b: cp.normNuc(rows(b, 40)) + 0.2 * cp.norm1(b), semidefinite=True)


WORKLOADS = [oscar, cooperative, wedge, ordered, dirty, clustered, hierarchy, group_fused, graph_trend, sparse_low_rank]


def by_polarfit(work: Workload, lams: np.ndarray) -> list[float]:
    K = pf.from_support(len(work.y) if work.X is None else work.X.shape[1], work.penalty)
    return [fit.objective for fit in pf.Problem(work.X, work.y, K).path(lams)]


def by_cvxpy(work: Workload, lams: np.ndarray) -> list[float]:
    b, lam = cp.Variable(len(work.y) if work.X is None else work.X.shape[1]), cp.Parameter(nonneg=True)
    penalty, constraints = found if isinstance(found := work.penalty(b), tuple) else (found, [])
    loss = cp.sum_squares(work.y - (b if work.X is None else work.X @ b)) / 2
    model = cp.Problem(cp.Minimize(loss + lam * penalty), constraints)
    options = {"solver": "SCS", "eps": 1e-8} if work.semidefinite else {"solver": "CLARABEL"}
    values = []
    for lam.value in lams:
        values.append(model.solve(**options))
    return values


def timed(solve: Callable[..., list[float]], *arguments: Any) -> tuple[float, list[float]]:
    seconds = []
    for _ in range(2):
        start = time.process_time()
        values = solve(*arguments)
        seconds.append(time.process_time() - start)
    return min(seconds), values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--path", action="store_true", help="ten values of lam, from 4 to 0.5 times the usual one")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    args, ratios = parser.parse_args(), []
    for make in (make for make in WORKLOADS if make.__name__ in args.names or not args.names):
        work = make(np.random.default_rng(args.seed), lambda count: 10 * round(count * args.scale / 10))
        lams = work.lam * (np.geomspace(4, 0.5, 10) if args.path else np.ones(1))
        (ours, found), (theirs, expected) = timed(by_polarfit, work, lams), timed(by_cvxpy, work, lams)
        np.testing.assert_allclose(found, expected, rtol=2e-6)
        ratios.append(theirs / ours)
        print(f"{make.__name__:16s} polarfit {ours:.3f} s, CVXPY {theirs:.3f} s, ratio {ratios[-1]:.2f}", flush=True)
    print(f"least ratio {min(ratios):.2f}, geometric mean {np.exp(np.log(ratios).mean()):.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
