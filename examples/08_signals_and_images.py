"""
8. Signals and images
=====================

With ``X=None`` the fit denoises ``y``, and the set chooses the shape. The noise here is simulated.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

import polarfit as pf

rng = np.random.default_rng(0)
t = np.linspace(0, 1, 200)
y = 2 * t + np.sin(7 * t) + 0.3 * rng.normal(size=200)

figure, axes = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained", sharey=True)
shapes = [
    (pf.fused_lasso(200), 1, "jumps"),
    (pf.trend_filter(200, 1), 2, "kinks"),
    (pf.nearly_isotonic(200), 1, "jumps"),
]
for ax, (K, order, name) in zip(axes, shapes):
    fit = pf.tune(pf.Problem(None, y, K), "sure", lams=np.geomspace(100, 0.1, 25), sigma=0.3).fit
    ax.plot(t, y, ".", color="0.7")
    ax.plot(t, fit.fitted, color="#0072B2")
    ax.set_title(f"{K}, df = {pf.degrees_of_freedom(fit):.0f}")
    print(f"{K}: {np.sum(np.abs(np.diff(fit.coef, order)) > 1e-9)} {name} at lam = {fit.lam:.3g}")

# %%
# Total variation does the same for a picture: here a corner of a photograph that scikit-learn ships.
picture = load_sample_image("china.jpg")[60:348:6, 60:348:6].mean(axis=2) / 255
noisy = picture + 0.15 * rng.normal(size=picture.shape)
images = {"noisy": noisy}
for name, isotropic in [("anisotropic", False), ("isotropic", True)]:
    images[name] = pf.Problem(None, noisy.ravel(), pf.total_variation(noisy.shape, isotropic)).solve(0.1).coef
figure, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
for ax, (name, image) in zip(axes, images.items()):
    ax.imshow(image.reshape(noisy.shape), cmap="gray", vmin=0, vmax=1)
    ax.set(title=name, xticks=[], yticks=[])

# %%
# A simultaneous confidence band for a polynomial fit needs the maximum of a Gaussian process along a curve.
# The tube formula gives its tail from the curve's length.
Q, R = np.linalg.qr(np.vander(t, 6))


def loadings(at):
    return np.linalg.solve(R.T, np.vander(np.atleast_1d(at), 6).T).squeeze()


threshold = pf.tube_threshold(0.025, pf.curve_curvatures(loadings, 0, 1))
lengths = np.linalg.norm(Q, axis=1)
maxima = np.abs(rng.normal(size=(5000, 6)) @ Q.T / lengths).max(axis=1)
print(f"95% band at {threshold:.3f} standard errors; simulated coverage {np.mean(maxima < threshold):.3f}")

figure, ax = plt.subplots(layout="constrained")
fitted, width = Q @ (y @ Q), threshold * 0.3 * lengths
ax.plot(t, y, ".", color="0.7")
ax.fill_between(t, fitted - width, fitted + width, color="#0072B2", alpha=0.4, label="simultaneous 95% band")
ax.legend()

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** The dual of the fused lasso bounds the partial sums of the residual. Find the least ``lam`` at which
# the fit is flat.
assert np.isclose(pf.Problem(None, y, pf.fused_lasso(200)).lambda_max(), np.abs(np.cumsum(y - y.mean())).max())

# %%
# **Exercise 2.** A step has 5 values of 0 and then 5 of 1. How high is its fitted jump at ``lam = 1``?
step = pf.Problem(None, np.repeat([0, 1], 5), pf.fused_lasso(10)).solve(1)
assert np.isclose(np.ptp(step.coef), 1 - 1 / 5 - 1 / 5)
plt.show()
