"""One timed adelie path. It runs in an environment of its own, since adelie needs NumPy 1."""

import sys
import time

import adelie
import numpy as np

task, folder, tolerance = sys.argv[1], sys.argv[2], float(sys.argv[3])
y, lams, group = (np.fromfile(f"{folder}/{name}") for name in ("y", "lams", "group"))
X = np.fromfile(f"{folder}/X").reshape(-1, len(y)).T
tight = {"tol": tolerance, "irls_tol": tolerance, "max_iters": 10**8} if tolerance else {}
times = []
while len(times) < int(sys.argv[4]) and sum(times) < float(sys.argv[5]):
    start = time.process_time()
    state = adelie.grpnet(
        X,
        getattr(adelie.glm, task)(y),
        groups=np.arange(0, X.shape[1], int(group[0])),
        lmda_path=lams,
        intercept=False,
        early_exit=False,
        progress_bar=False,
        **tight,
    )
    times.append(time.process_time() - start)
coefs = state.betas.toarray()
np.r_[min(times), coefs[np.minimum(np.arange(len(lams)), len(coefs) - 1)].ravel()].tofile(f"{folder}/result")
