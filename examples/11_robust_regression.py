"""
11. Robust regression
=====================

A few wild responses pull least squares far off. Huber's loss and the quantile loss cap the pull of each row, since
their duals confine the residual to a box. The data are simulated.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import polarfit as pf

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 30))
truth = np.r_[3, -2, 1.5, np.zeros(27)]
y = X @ truth + rng.normal(size=120)
y[:10] += rng.normal(0, 60, 10)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.5), layout="constrained", sharey=True)
for ax, loss in zip(axes, ["squared", pf.huber(1.35), pf.quantile(0.5)]):
    problem = pf.Problem(X, y, pf.lasso(30), loss, intercept=True)
    fit = pf.tune(problem, lams=problem.grid(20, 0.02), rng=0).fit
    error = np.linalg.norm(fit.coef - truth)
    print(f"{problem.loss!r:14} error {error:.2f}, df {pf.degrees_of_freedom(fit):.0f}, {fit.certificate}")
    ax.plot(truth, "o", color="0.7", label="truth")
    ax.plot(fit.coef, ".", color="#D55E00", label="cross-validated fit")
    ax.set(title=f"{problem.loss!r}: error {error:.2f}", xlabel="variable")
axes[0].set_ylabel("coefficient")
axes[0].legend()

# %%
# Under the median's loss, the dual residual is 0.5 or -0.5 however wild the row, and lies between only where the fit
# passes through the row. Those rows are its degrees of freedom.
figure, ax = plt.subplots(figsize=(5, 3.5), layout="constrained")
ax.plot(y - fit.fitted, fit.residual, ".", color="#0072B2")
ax.set(xscale="symlog", xlabel="y - fitted", ylabel="fit.residual")
print("rows on the kink:", np.count_nonzero(np.abs(fit.residual) < 0.5))

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** Move each response that lies above the median's fit up by a million. What happens to the fit?
higher = y + 1e6 * (y > fit.fitted + 1e-6)
assert pf.check_kkt(problem.replace(y=higher), fit.lam, fit.coef, fit.intercept).ok

# %%
# **Exercise 2.** Find ``lambda_max`` for the median's loss. At b = 0, the dual residual depends only on which side of
# the median each response lies.
r = 0.5 * np.sign(y - np.median(y))
assert np.isclose(problem.lambda_max(), np.abs(X.T @ r).max())
plt.show()
