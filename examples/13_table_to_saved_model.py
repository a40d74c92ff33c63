"""
13. From a messy table to a saved model
=======================================

A SIMULATED trial, as a spreadsheet might export it: decimal commas, a site spelled two ways, gaps, and a status of 1
or 2. polarfit drops no row and guesses at no value, so each fault stops it with the name of the column.
"""

# %%
import io
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import polarfit as pf

rng = np.random.default_rng(0)
n = 300
raw = pd.DataFrame({"age": rng.integers(30, 85, n), "marker": rng.lognormal(size=n).round(2) + 0.01})
raw["arm"], raw["diet"] = rng.choice(["placebo", "low dose", "high dose"], n), rng.choice(list("ABCD"), n)
raw["site"] = rng.choice(["Oslo", "oslo ", "Bergen"], n)
risk = np.exp(0.03 * raw.age + 0.6 * np.log(raw.marker) - 0.9 * (raw.arm == "high dose") + (raw.site == "Bergen"))
raw["months"], raw["status"] = np.ceil(rng.exponential(200 / risk)), rng.choice([1, 2], n, p=[0.3, 0.7])
raw.loc[rng.choice(n, 6), "marker"] = np.nan
export = raw.to_csv(sep=";", decimal=",", index=False)

# %%
# Each attempt names the next thing to mend.
formula = "Surv(months, status) ~ arm + age + log(marker) + diet + arm:age + strata(site)"
data = pd.read_csv(io.StringIO(export), sep=";", decimal=",")
for attempt in (data, data.dropna(subset=["marker"])):
    try:
        pf.Problem.from_formula(formula, attempt)
    except ValueError as error:
        print(error)

data = data.dropna(subset=["marker"]).assign(
    status=lambda table: table.status == 2,
    site=lambda table: table.site.str.strip().str.title(),
    arm=lambda table: pd.Categorical(table.arm, ["placebo", "low dose", "high dose"]),
)

# %%
# Each term is one group, so ``diet`` enters whole or not at all. The treatment is left unpenalized.
problem = pf.Problem.from_formula(formula, data, {"arm": 0}, loss=pf.cox("efron"))
tuned = pf.tune(problem, lams=problem.grid(15, 0.02), rng=0)
print(tuned.fit_1se.summary().round(3))

# %%
# The file holds no training rows, and the loaded model takes a raw row.
with tempfile.TemporaryDirectory() as folder:
    tuned.fit_1se.save(file := Path(folder) / "trial.json")
    model = pf.load(file)
    print(f"{file.stat().st_size:,} bytes:", model)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
pf.plot_tuning(tuned, left)
months = np.arange(61)
for arm, style in zip(data.arm.cat.categories, ["-", "--", ":"]):
    patient = {"arm": arm, "age": 60, "marker": 1.5, "diet": "B", "site": "Oslo"}
    right.step(months, model.survival(patient, months)[0], style, where="post", label=arm)
right.set(xlabel="months", ylabel="survival", title="A patient of 60 in Oslo")
right.legend()

# %%
# Exercises
# ---------
# Work each one out first. The code below it checks the answer.
#
# **Exercise 1.** Two patients differ only in that one has twice the marker. From the coefficients, find their hazard
# ratio, and the one's survival curve from the other's.
doubled, ratio = patient | {"marker": 3.0}, 2 ** model.coef["log(marker)"]
assert np.allclose(model.predict(doubled) / model.predict(patient), ratio)
assert np.allclose(model.survival(doubled, months), model.survival(patient, months) ** ratio)

# %%
# **Exercise 2.** Measure age in months, and refit at the same lam. What becomes of its coefficient, and of the risks?
monthly = data.assign(age=12 * data.age)
refit = pf.Problem.from_formula(formula, monthly, {"arm": 0}, loss=pf.cox("efron")).solve(model.lam)
assert np.isclose(refit.coef["age"], model.coef["age"] / 12)
assert np.allclose(refit.predict(monthly), model.predict(data))
plt.show()
