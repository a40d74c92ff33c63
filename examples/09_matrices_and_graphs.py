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
print(completed, "of rank", completed.rank)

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
plt.show()
