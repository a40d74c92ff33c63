"""
6. The covariance test
======================

The best of ten useless variables looks significant to the usual test. This reproduces figure 42.3 of
Tibshirani's "In praise of sparsity and convexity": 100 observations, 10 orthonormal columns, and no signal.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from sklearn.datasets import load_diabetes

import polarfit as pf

rng = np.random.default_rng(0)
X = np.linalg.qr(rng.normal(size=(100, 10)))[0]
problems = [pf.Problem(X, noise, pf.lasso(10)) for noise in rng.normal(size=(1000, 100))]
naive = np.array([pf.forward_stepwise(problem, sigma=1, steps=1).statistic[0] for problem in problems])
covariance = np.array([pf.covariance_test(problem, sigma=1, steps=1).statistic[0] for problem in problems])

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
pf.plot_qq(naive, stats.chi2(1), left).set_title(r"forward stepwise against $\chi^2_1$")
pf.plot_qq(covariance, stats.expon(), right).set_title("covariance test against Exp(1)")
print("rejected at 5%:", np.mean(naive > stats.chi2(1).ppf(0.95)), np.mean(covariance > stats.expon.ppf(0.95)))

# %%
# On the diabetes data: the path, a test at each entry, and intervals at a lam that was fixed in advance.
X, y = load_diabetes(return_X_y=True, as_frame=True)
problem = pf.Problem(X, y, pf.lasso(10), intercept=True)
table = pf.covariance_test(problem)
print(table.round(4))
print("ForwardStop keeps", pf.forward_stop(table.p_value, alpha=0.1), "steps")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4.5), layout="constrained")
pf.plot_path(problem.exact_path(), left)
pf.plot_path(problem.exact_path(), middle, axis="l1")
pf.plot_intervals(pf.selective_intervals(problem.solve(100), sigma=54), right)

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** For orthonormal columns, the knots are the sorted ``abs(X'y)``. Write the first covariance statistic
# in terms of the two largest.
second, first = np.sort(np.abs(problems[0].X.T @ problems[0].y))[-2:]
assert np.isclose(covariance[0], first * (first - second))

# %%
# **Exercise 2.** How often does the naive test reject, when it takes the best of ten independent tests at 5%?
assert abs(np.mean(naive > stats.chi2(1).ppf(0.95)) - (1 - 0.95**10)) < 0.05
plt.show()
