"""
7. Validate your solver
=======================

A solver is a function of ``(X, y, lam)``. polarfit runs it on a battery of problems, and explains each failure.
"""

# %%
import warnings

import numpy as np
from sklearn.linear_model import Lasso

import polarfit as pf


def scikit_learn(X, y, lam):
    with warnings.catch_warnings(action="ignore"):  # it warns about lam = 0
        return Lasso(alpha=lam / len(y), fit_intercept=False, tol=1e-12, max_iter=100_000).fit(X, y).coef_


print(pf.validate_solver(scikit_learn, pf.lasso))


# %%
# This one forgets that scikit-learn divides the loss by n.
def faulty(X, y, lam):
    return scikit_learn(X, y, lam * len(y))


report = pf.validate_solver(faulty, pf.lasso)
print(report)
print(report.to_frame()[["ok", "gap", "error", "support_agreement", "seconds"]].head())


# %%
# A proximal operator has its own check. This one divides by the norm of a zero vector.
def shrink(v, t):
    with np.errstate(invalid="ignore"):
        return v / np.linalg.norm(v) * max(np.linalg.norm(v) - t, 0)


print(pf.check_prox(shrink, pf.Ball(3)))


# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** Repair ``shrink``, so that it passes.
def repaired(v, t):
    return v * (1 - t / max(np.linalg.norm(v), t, 1e-300))


assert pf.check_prox(repaired, pf.Ball(3)).ok

# %%
# **Exercise 2.** Write the proximal operator of the nonnegative lasso in one line.
assert pf.check_prox(lambda v, t: np.maximum(v - t, 0), pf.lasso(3) + pf.nonnegative(3)).ok
