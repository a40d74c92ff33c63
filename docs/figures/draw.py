"""Redraw the pictures of the manual: python docs/figures/draw.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

import polarfit as pf
from polarfit.plots.style import BLUE, GREEN, ORANGE

HERE = Path(__file__).parent
PROBLEM = pf.Problem([[1.0, 0.3], [0.2, 1.0]], [3.0, 0.4], pf.lasso(2))


def panels(count):
    return plt.subplots(1, count, figsize=(4.6 * count, 4.6), layout="constrained", squeeze=False)[1][0]


def save(path):
    plt.savefig(HERE / path, dpi=80, bbox_inches="tight")


def arrow(ax, b, name):
    ax.annotate("", b, (0, 0), arrowprops={"arrowstyle": "-|>", "color": GREEN, "linewidth": 2, "shrinkA": 0})
    ax.annotate(name, b, xytext=(5, 0), textcoords="offset points", color=GREEN)


left, right = panels(2)
pf.plot_set(pf.lasso(2), left, limit=2.8).set_title("$b = (2, 1)$ picks a corner, and $h_K(b) = 3$")
left.axline((1, 1), slope=-2, color=ORANGE, linestyle="--")
left.plot(1, 1, "o", color=ORANGE)
arrow(left, (2, 1), "$b$")
pf.plot_set(pf.lasso(2), right, limit=2.8).set_title("$b = (2, 0)$ picks a whole edge")
right.axvline(1, color=ORANGE, linestyle="--")
right.plot([1, 1], [-1, 1], color=ORANGE, linewidth=4)
arrow(right, (2, 0), "$b$")
save("support.png")

left, right = panels(2)
t = np.linspace(-2, 2, 5)
left.plot(t, np.abs(t), color=BLUE, linewidth=2.5, label="$|b|$")
for slope in (-0.7, -0.2, 0.4):
    left.plot(t, slope * t, "--", color=ORANGE, linewidth=1, label="$u b$, with $|u| < 1$" if slope > 0 else None)
left.set(xlabel="$b$", title="every slope in $[-1, 1]$ is a subgradient at 0")
left.legend()
pf.plot_set(pf.lasso(2), right, polar=True).set_title("the square and its polar")
save("subgradient.png")

left, right = panels(2)
pf.plot_constraint(PROBLEM.solve(1.2), left).set_title("lasso")
pf.plot_constraint(PROBLEM.replace(ridge=1).solve(0), right).set_title("ridge regression")
save("constraint.png")

pf.plot_duality(PROBLEM.solve(1.2), plt.figure(figsize=(6, 6), layout="constrained").add_subplot())
save("../duality.png")

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 8)) + rng.normal(size=(30, 1))
fit = pf.Problem(X, X[:, 0] - X[:, 1] + rng.normal(size=30), pf.lasso(8)).solve(5, "proximal", record=True)
pf.plot_history(fit, plt.figure(figsize=(6, 4), layout="constrained").add_subplot())
save("history.png")

left, middle, right = panels(3)
pf.plot_tube(pf.lasso(2).polar(), 0.7, left)
pf.plot_projection(lambda t: [2 * np.cos(t), np.sin(t)], [[0.75, 0], [2.2, 0.9]], (0, 2 * np.pi), middle)
fields = ndimage.gaussian_filter(rng.normal(size=(100, 140, 140)), 4, axes=(1, 2))[:, 20:-20, 20:-20]
pf.plot_euler_characteristic(fields * 8 * np.sqrt(np.pi), pf.box_curvatures([99, 99], 1 / np.sqrt(32)), right)
save("tubes.png")
