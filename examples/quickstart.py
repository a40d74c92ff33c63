"""
Quickstart
==========

From a composed penalty to a certified fit and a significance test, on the diabetes data
of Efron, Hastie, Johnstone and Tibshirani (2004), which scikit-learn ships.
"""

# %%
from sklearn.datasets import load_diabetes

import polarfit as pf

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
p = X.shape[1]

# %%
# A penalty is a set. Adding sets adds penalties: here the lasso, and a norm on the six serum measurements.
K = pf.lasso(p) + 0.5 * pf.group_lasso([range(4, 10)], dim=p)
problem = pf.Problem(X, y, K, intercept=True, standardize=True)
fit = problem.solve(0.1 * problem.lambda_max())

print("penalty:", K)
print(f"\ncoefficients at lam = {fit.lam:.2f}:")
print(fit.coef.to_string())

# %%
# The primal and the dual are ordinary CVXPY problems.
print(f"\nprimal value: {problem.primal(fit.lam).solve(solver='CLARABEL'):.2f}")
print(f"dual value:   {problem.dual(fit.lam).solve(solver='CLARABEL'):.2f}")
print(fit.certificate)
print(f"degrees of freedom: {pf.degrees_of_freedom(fit):.4f}")

# %%
# Which variables are significant as they enter the lasso path?
print("\ncovariance test:")
print(pf.covariance_test(pf.Problem(X, y, pf.lasso(p), intercept=True, standardize=True)).round(4))
