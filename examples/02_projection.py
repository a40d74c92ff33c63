"""
2. Regression is projection
===========================

Under any penalty, the residual is the point of ``lam * K_X = {r : X'r in lam * K}`` that is nearest to ``y``.
The fit is what is left over.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import polarfit as pf

X, y = np.array([[1.0, 0.3], [0.2, 1.0]]), np.array([3.0, 0.4])
problem = pf.Problem(X, y, pf.lasso(2))
fit = problem.solve(1.2)
print("residual:  ", fit.residual)
print("projection:", (fit.lam * problem.K.preimage(X.T)).project(y))

# %%
# Each column of ``X`` is normal to two edges of the set. ``y`` lands on an edge, so one coefficient is nonzero.
pf.plot_duality(fit, plt.figure(figsize=(6, 6), layout="constrained").add_subplot())

# %%
# Among the coefficients, the contours of the loss touch a corner of the lasso's diamond. Ridge regression has a disc,
# with no corners, so it sets nothing to 0. This is figure 42.1 of Tibshirani's "In praise of sparsity and convexity".
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
pf.plot_constraint(fit, left).set_title("lasso")
pf.plot_constraint(problem.replace(ridge=1).solve(0), right).set_title("ridge regression")

# %%
# The projection is the dual problem. Here is how it follows from the Lagrangian.
print(problem.explain())

# %%
# Taylor writes the dual in two forms, and both have the primal's value.
for model in (problem.primal(fit.lam), problem.dual(fit.lam), problem.dual(fit.lam, "row_space")):
    print(f"{model.solve(solver='CLARABEL'):.6f}")

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** Use the derivation to find the least ``lam`` at which ``y`` lies inside the set, so that the fit is
# 0.
assert np.isclose(problem.lambda_max(), np.abs(X.T @ y).max())

# %%
# **Exercise 2.** With ``X`` the identity, the set is a square. Project ``(3, 0.4)`` on it at ``lam = 1``, and find
# the coefficients. This is soft thresholding.
denoised = pf.Problem(None, [3, 0.4], pf.lasso(2)).solve(1)
assert np.allclose(denoised.residual, [1, 0.4])
assert np.allclose(denoised.coef, [2, 0])
plt.show()
