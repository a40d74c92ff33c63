"""
4. Invent a penalty
===================

Write the set, and the fit, ``lambda_max``, the degrees of freedom and an exact test all follow. The data are simulated.
"""

# %%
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
p, measurements, sizes = 30, np.arange(3, 30, 4), [2, 6, 10, 14]
figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
for ax, K in zip(axes, [pf.lasso(p), pf.lasso(p) + 2 * pf.fused_lasso(p)]):
    signals = [1.0 * (np.abs(np.arange(p) - 14.5) < size / 2) for size in sizes]
    recovered = [
        [
            np.mean([np.allclose(pf.basis_pursuit(A, A @ b, K).coef, b) for A in rng.normal(size=(3, m, p))])
            for b in signals
        ]
        for m in measurements
    ]
    shades = ax.pcolormesh(sizes, measurements, recovered, cmap="gray", vmin=0, vmax=1)
    predicted = [pf.statistical_dimension(K, at=b, rng=0, precision=0.03).value for b in signals]
    ax.plot(sizes, predicted, "o-", color="#D55E00", markeredgecolor="w", label="statistical dimension")
    ax.set(title=repr(K), xlabel="nonzero coefficients")
axes[0].set_ylabel("measurements")
axes[0].legend()
figure.colorbar(shades, label="share recovered exactly")
plt.show()
