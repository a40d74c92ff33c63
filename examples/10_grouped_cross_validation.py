"""
10. Classification with grouped cross-validation
================================================

Tibshirani classifies tissue from mass spectra, leaving out one patient at a time. His data are not public, so
these spectra are SIMULATED: three tissues, ten patients, and an effect of each patient on each tissue.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import polarfit as pf

rng = np.random.default_rng(0)
patient, kind = np.arange(600) // 60, rng.integers(3, size=600)
X = rng.normal(size=(600, 150)) + 0.5 * rng.normal(size=(10, 3, 150))[patient, kind]
X[:, :15] += np.repeat(np.eye(3), 5, axis=1)[kind]
tissue = np.array(["epithelial", "stromal", "cancer"])[kind]
problem = pf.Problem(X, tissue, pf.row_groups((150, 3)), "multinomial", intercept=True, standardize=True)

# %%
# Random folds share patients between training and testing, so they reward a model that memorizes patients.
lams = problem.grid(20, 0.02)
figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
for ax, (name, groups) in zip(axes, {"random folds": None, "one patient out": patient}.items()):
    tuned = pf.tune(problem, lams=lams, groups=groups, rng=0)
    pf.plot_tuning(tuned, ax).set_title(name)
    print(f"{name}: deviance {tuned.curve.min():.2f}, {tuned.fit_1se.coef.any(axis=1).sum()} features")

# %%
# The same kind of model as a scikit-learn estimator.
model = pf.PenalizedClassifierCV(lambda p: pf.row_groups((p, 3)), alphas=8).fit(
    X[60:], tissue[60:], groups=patient[60:]
)
print("accuracy on a new patient:", model.score(X[:60], tissue[:60]))

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** With no features, the fit gives each tissue its share of the rows. Use that residual to find
# ``lambda_max``.
indicators = tissue[:, None] == np.unique(tissue)
columns = (X - X.mean(axis=0)) / np.linalg.norm(X - X.mean(axis=0), axis=0)
assert np.isclose(
    problem.lambda_max(), np.linalg.norm(columns.T @ (indicators - indicators.mean(axis=0)), axis=1).max()
)

# %%
# **Exercise 2.** The intercepts put a constraint on the dual. What does it say about the fitted probabilities?
assert np.allclose(tuned.fit.fitted.sum(axis=0), indicators.sum(axis=0))
plt.show()
