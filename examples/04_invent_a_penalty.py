"""
4. Invent a penalty
===================

Write the set, and the fit, ``lambda_max``, the degrees of freedom and an exact test all follow. The data are simulated.
"""

# %%
from bisect import bisect_left

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import polarfit as pf

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 8))
y = X[:, :3].sum(axis=1) + rng.normal(size=40)

k_support = pf.from_constraints(8, lambda u: [cp.sum_largest(cp.square(u), 3) <= 1])
problem = pf.Problem(X, y, k_support)
fit = problem.solve(0.5 * problem.lambda_max())
print(fit.coef.round(3), f"df = {pf.degrees_of_freedom(fit):.3f}")
print(pf.kac_rice_test(problem, sigma=1))
print("lam from theory:", pf.theoretical_lambda(X, k_support, sigma=1, rng=0))

# %%
# Is a new penalty worth having? The statistical dimension of its descent cone predicts how many Gaussian
# measurements recover a signal. This signal is one block, so adding fusion to the lasso needs fewer.
p, draws, sizes = 24, 20, [2, 8, 14]
measurements = np.arange(1, p + 1)


def fewest(K, b):
    """More rows of the same matrix never hurt, so bisection finds how many of them recover b."""
    A = rng.normal(size=(p, p))
    return bisect_left(range(p), True, lo=1, key=lambda m: np.allclose(pf.basis_pursuit(A[:m], A[:m] @ b, K).coef, b))


figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
for ax, K in zip(axes, [pf.lasso(p), pf.lasso(p) + 2 * pf.fused_lasso(p)]):
    signals = [1.0 * (np.abs(np.arange(p) - 11.5) < size / 2) for size in sizes]
    needed = np.array([[fewest(K, b) for b in signals] for _ in range(draws)])
    recovered = (needed <= measurements[:, None, None]).mean(axis=1)
    shades = ax.pcolormesh(sizes, measurements, recovered, cmap="gray", vmin=0, vmax=1)
    predicted = [pf.statistical_dimension(K, at=b, rng=0, precision=0.03).value for b in signals]
    ax.plot(sizes, predicted, "o-", color="#D55E00", markeredgecolor="w", label="statistical dimension")
    ax.set(title=repr(K), xlabel="nonzero coefficients", xticks=sizes)
axes[0].set_ylabel("measurements")
axes[0].legend()
figure.colorbar(shades, label=f"share of {draws} draws recovered exactly")

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** Find ``lambda_max`` for the k-support norm from its constraint.
assert np.isclose(problem.lambda_max(), np.linalg.norm(np.sort(np.abs(X.T @ y))[-3:]))

# %%
# **Exercise 2.** Which familiar penalty does the constraint give with 1 in place of 3?
sparsest = pf.from_constraints(8, lambda u: [cp.sum_largest(cp.square(u), 1) <= 1])
assert np.allclose(pf.Problem(X, y, sparsest).solve(10).coef, pf.Problem(X, y, pf.lasso(8)).solve(10).coef)
plt.show()
