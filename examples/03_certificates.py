"""
3. KKT conditions and certificates
==================================

Coefficients are optimal when ``X'r`` lies in ``lam * K`` and supports them. This lesson uses the diabetes data.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import polarfit as pf

X, y = load_diabetes(return_X_y=True, as_frame=True)
problem = pf.Problem(X, y, pf.lasso(10), intercept=True)
fit = problem.solve(100)
print(fit.certificate)

# %%
# For the lasso, nonzero coefficients have ``X'r = +-lam``, and zeros lie between. Dropping a variable breaks that.
report = pf.check_kkt(problem, 100, problem.replace(K=pf.lasso(10, {"bp": float("inf")})).solve(100).coef)
print(report)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
pf.plot_kkt(pf.check_kkt(problem, 100, fit.coef), left).set_title("optimal")
pf.plot_kkt(report, right).set_title("without bp")

# %%
# First-order methods approach the optimum step by step. Each residual, shrunk until it is feasible, gives a lower
# bound. That is weak duality, and the gap between the curves certifies an iterate.
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
plain = problem.solve(10, "proximal", accelerated=False, record=True)
pf.plot_history(plain, left, "proximal gradient")
pf.plot_history(plain, right, "proximal gradient", gap=True)
pf.plot_history(problem.solve(10, "proximal", record=True), right, "accelerated", gap=True)
pf.plot_history(problem.solve(10, "coordinate", record=True), right, "coordinate descent", gap=True)

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** The centred response, times some ``t``, is feasible for the dual at ``lam = 100``. Find the largest
# ``t``, and the lower bound that it gives.
centred = y - y.mean()
r = centred * 100 / np.abs(X.T @ centred).max()
assert np.isclose(problem.dual_value(r, 100), centred @ r - r @ r / 2)
assert problem.dual_value(r, 100) < fit.objective
assert problem.dual_value(1.001 * r, 100) == -np.inf

# %%
# **Exercise 2.** Suppose that you knew the nonzero variables and their signs. Solve the KKT conditions for the
# coefficients.
active = X.loc[:, fit.coef != 0]
coef = 0 * fit.coef
coef[active.columns] = np.linalg.solve(active.T @ active, active.T @ centred - 100 * np.sign(fit.coef[active.columns]))
assert pf.check_kkt(problem, 100, coef).ok
plt.show()
