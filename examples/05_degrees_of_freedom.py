"""
5. Degrees of freedom and SURE
==============================

On a flat face of ``K``, the degrees of freedom count free directions. A curved face also shrinks within them,
so they are fewer than the nonzero coefficients. They are the dimension plus the curvature, as in
equation 35 of Taylor's "The geometry of least squares in the 21st century". The data are simulated.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import polarfit as pf

rng = np.random.default_rng(1)
X = rng.normal(size=(60, 24))
mean = X[:, :8].sum(axis=1) / 2
y = mean + rng.normal(size=60)

figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
for ax, K in zip(axes, [pf.lasso(24), pf.group_lasso(np.arange(24) // 4)]):
    problem = pf.Problem(X, y, K)
    path = problem.path(problem.grid(60, 0.005))
    ax.semilogx(path.lams, np.count_nonzero(path.coefs, axis=1), color="0.75", linewidth=4, label="nonzeros")
    dimension, curvature = np.transpose([pf.degrees_of_freedom_parts(fit) for fit in path])
    ax.semilogx(path.lams, dimension + curvature, "k--", label="degrees of freedom")
    ax.semilogx(path.lams, dimension, ":", color="#0072B2", label="dimension")
    ax.fill_between(path.lams, dimension, dimension + curvature, color="#D55E00", alpha=0.2, label="curvature")
    ax.set(title=repr(K), xlabel=r"$\lambda$", xlim=path.lams[[0, -1]])
    ax.legend()

# %%
# Two simulations check the exact value: the divergence itself, and the covariance that it estimates without bias.
fit = problem.solve(10)
print("exact:     ", pf.degrees_of_freedom(fit))
print("randomized:", pf.randomized_divergence(fit, rng=0))
print("covariance:", pf.simulated_degrees_of_freedom(problem, 10, sigma=1, mean=mean, rng=0))

# %%
# SURE turns the degrees of freedom into an estimate of the error, which here we also know.
tuned = pf.tune(problem, "sure", lams=path.lams[10:], sigma=1)
ax = pf.plot_tuning(tuned)
ax.plot(tuned.lams, [np.sum((fit.fitted - mean) ** 2) for fit in tuned.path], "k-.", label="true error")
ax.legend()

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** One group of size ``k`` shrinks ``y`` by the factor ``1 - lam / norm(y)``. Differentiate that, and
# find the dimension and the curvature at ``y = (3, 4)`` and ``lam = 1``.
assert np.allclose(pf.degrees_of_freedom_parts(pf.Problem(None, [3, 4], pf.Ball(2)).solve(1)), [1, (2 - 1) * 0.8])

# %%
# **Exercise 2.** Find the degrees of freedom of ridge regression from the singular values of ``X``.
squares = np.linalg.svd(X, compute_uv=False) ** 2
assert np.isclose(pf.degrees_of_freedom(problem.replace(ridge=20).solve(0)), np.sum(squares / (squares + 20)))
plt.show()
