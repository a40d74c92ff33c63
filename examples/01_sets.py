"""
1. Support functions, and the algebra of sets
=============================================

A penalty is the support function of a convex set: ``h_K(b)`` is the greatest ``u'b`` over ``u`` in ``K``.
Operations on sets become operations on penalties.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import polarfit as pf

square, disc, b = pf.lasso(2), 1.2 * pf.Ball(2), [3, 4]
for K in (square, disc, square + disc, square & disc, pf.hull(square, disc), square.polar()):
    print(f"{K!r:32} h(b) = {K.support(b):.4f}")

# %%
# Adding sets adds penalties, a hull takes the larger one, and an intersection splits ``b`` between the two.
# The polar of ``K`` is the penalty's unit ball. Its corners are what make solutions sparse.
figure, axes = plt.subplots(2, 2, figsize=(9, 9), layout="constrained")
pf.plot_set(square + disc, axes[0, 0], summands=True)
pf.plot_set(square & disc, axes[0, 1], polar=True)
pf.plot_set(pf.slope([2, 1]), axes[1, 0], polar=True)
pf.plot_set(square + pf.nonnegative(2), axes[1, 1], polar=True, limit=2.5)

# %%
# In three dimensions, a group of two variables beside a single one is a cylinder, whose polar is a double cone.
pf.plot_set(pf.product(pf.Ball(2), pf.lasso(1)).polar())

# %%
# Every set is a product of simple sets under linear maps. That normal form is what the solver sees.
print((pf.lasso(3) + 0.5 * pf.fused_lasso(3)).normal_form)

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** Which penalty has the set ``square + disc``? Find its value at ``(3, 4)``.
assert np.isclose((square + disc).support([3, 4]), (3 + 4) + 1.2 * 5)

# %%
# **Exercise 2.** Find the least multiple of the square that holds ``(3, -4)``. Which norm is that, and which set has
# it as its penalty?
assert square.gauge([3, -4]) == 4
assert np.isclose(square.polar().support([3, -4]), 4)
plt.show()
