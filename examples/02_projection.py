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
# On the left, ``y`` lands on an edge of the set, so one coefficient is nonzero. On the right is the same
# solution among coefficients, where the contours of the loss touch a corner of the penalty's ball.
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
pf.plot_duality(fit, left)
pf.plot_constraint(fit, right)

# %%
# The projection is the dual problem. Taylor writes it in two forms, and both have the primal's value.
print(problem.dual(fit.lam))
for model in (problem.primal(fit.lam), problem.dual(fit.lam), problem.dual(fit.lam, "row_space")):
    print(f"{model.solve(solver='CLARABEL'):.6f}")
plt.show()
