"""
9. Matrices and graphs
======================

The graphical lasso on the wine data, and matrix completion and sparse principal components on the digits.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits, load_wine

import polarfit as pf

graph = pf.graphical_lasso(load_wine(as_frame=True).data.corr(), 0.5)
print(graph)
print(graph.to_frame().round(2).to_string())

# %%
# Hide 40% of the pixels of 150 images of the digit 3, and fill them in with a matrix of low rank.
digits, labels = load_digits(return_X_y=True)
threes = digits[labels == 3][:150]
hidden = np.where(np.random.default_rng(0).random(threes.shape) < 0.4, np.nan, threes)
completed = pf.complete_matrix(hidden, lam=30)
print(completed)

# %%
# Sparse loadings pick out a few pixels each. That problem is not convex, so the result is a stationary point.
components = pf.sparse_pca(digits, c=2.5, components=6)
print(components)

figure, axes = plt.subplots(3, 6, figsize=(9, 5), layout="constrained")
for row, (name, images) in zip(
    axes, {"seen": hidden, "completed": completed.matrix, "|loadings|": abs(components.v.T)}.items()
):
    row[0].set_ylabel(name)
    for ax, image in zip(row, images):
        ax.imshow(image.reshape(8, 8), cmap="gray_r")
        ax.set(xticks=[], yticks=[], facecolor="#56B4E9")

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** Above which ``lam`` does the graph of the wine data have no edges?
S = load_wine(as_frame=True).data.corr()
top = np.abs(np.triu(S, 1)).max()
assert [len(pf.graphical_lasso(S, lam).to_frame()) for lam in (1.001 * top, 0.999 * top)] == [0, 1]

# %%
# **Exercise 2.** With no pixel hidden, what does ``complete_matrix`` do to the singular values?
values = np.linalg.svd(threes[:12, :16], compute_uv=False)
shrunk = np.linalg.svd(pf.complete_matrix(threes[:12, :16], lam=10).matrix, compute_uv=False)
assert np.allclose(shrunk, np.maximum(values - 10, 0))
plt.show()
