"""
3. KKT conditions and certificates
==================================

Coefficients are optimal when ``X'r`` lies in ``lam * K`` and supports them. This lesson uses the diabetes data.
"""

# %%
import matplotlib.pyplot as plt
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
# First-order methods approach the optimum step by step. Newton's method then finishes exactly.
ax = pf.plot_history(problem.solve(1, "proximal", accelerated=False, record=True), label="proximal gradient")
pf.plot_history(problem.solve(1, "proximal", record=True), ax, "accelerated")
pf.plot_history(problem.solve(1, "coordinate", record=True), ax, "coordinate descent")
plt.show()
