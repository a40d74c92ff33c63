"""
12. Honest intervals for change points
======================================

The fused lasso puts its change points where the noise happens to jump. An ordinary interval for such a jump ignores
that, and finds changes that are not there. A selective interval allows for the search.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import polarfit as pf

rng = np.random.default_rng(0)
mean, sigma, lam, level = np.repeat([0.0, 4.0, 0.0, 0.0], 30), 1.0, 7.0, 0.9


def jumps(y, mean):
    """The fit, and for each change point its two intervals and the jump in the true mean between its segments."""
    fit = pf.Problem(None, y, pf.fused_lasso(len(y))).solve(lam)
    table = pf.selective_intervals(fit, sigma, level, contrasts="jumps", condition="model")
    segments = np.split(mean, table.variable)
    sizes = np.array([len(segment) for segment in segments])
    reach = stats.norm.ppf((1 + level) / 2) * sigma * np.sqrt(1 / sizes[1:] + 1 / sizes[:-1])
    truth = np.diff([segment.mean() for segment in segments])
    return fit, table.assign(naive_lower=table.estimate - reach, naive_upper=table.estimate + reach, truth=truth)


y = mean + sigma * rng.normal(size=len(mean))
fit, table = jumps(y, mean)
print(table.round(2))

figure, (top, bottom) = plt.subplots(2, 1, figsize=(10, 7), sharex=True, layout="constrained")
top.plot(y, ".", color="0.6", label="y")
top.plot(mean, "k--", drawstyle="steps-mid", label="true mean")
top.plot(fit.coef, drawstyle="steps-mid", label="fused lasso")
top.legend()
at = table.variable - 0.5
bottom.vlines(at - 0.2, table.lower, table.upper, "C0", label="selective")
bottom.vlines(at + 0.2, table.naive_lower, table.naive_upper, "C1", label="naive")
bottom.plot(at, table.truth, "k_", markersize=10, label="true jump between the segments")
bottom.axhline(0, color="0.8", zorder=0)
bottom.set(ylim=(-8, 8), xlabel="position", ylabel="jump, with 90% intervals")
bottom.legend()

# %%
# Over many draws, the selective intervals cover about 90% of the time. The naive ones fail most where nothing changes.
for name, signal in {"two changes": mean, "no change": 0 * mean}.items():
    rows = pd.concat([jumps(signal + noise, signal)[1] for noise in sigma * rng.normal(size=(100, len(signal)))])
    selective = rows.truth.between(rows.lower, rows.upper).mean()
    naive = rows.truth.between(rows.naive_lower, rows.naive_upper).mean()
    print(f"{name}: of {len(rows)} intervals, the selective cover {selective:.0%} and the naive {naive:.0%}")

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** Take ``y = (0, 3)``, ``lam = 1`` and ``sigma = 1``. For which values of ``y[1] - y[0]`` does the fit
# jump upward? Given that it does, how likely is a difference of 3 or more when the two means are equal?
pair = pf.Problem(None, [0, 3], pf.fused_lasso(2)).solve(1)
difference = stats.norm(scale=np.sqrt(2))
upward = difference.sf(3) / difference.sf(2)  # each value moves by lam, so a difference below 2 is fused
assert np.isclose(pf.selective_intervals(pair, 1, alternative="one-sided", contrasts="jumps").p_value[0], upward)

# %%
# **Exercise 2.** Now condition only on there being a jump, in either direction. Find the two-sided p-value, and compare
# it with the one that also conditions on the sign.
either = 2 * difference.sf(3) / (difference.cdf(-2) + difference.sf(2))
assert np.isclose(pf.selective_intervals(pair, 1, contrasts="jumps", condition="model").p_value[0], either)
assert np.isclose(pf.selective_intervals(pair, 1, contrasts="jumps").p_value[0], 2 * either)
plt.show()
