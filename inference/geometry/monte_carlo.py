"""Average random draws until a target precision is met."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polarfit.inference.estimate import Estimate
from polarfit.inference.parallel import run_random_jobs
from polarfit.penalties.arrays import Array, as_scale, largest

Sampler = Callable[[int, np.random.Generator], Array]
MOST_DRAWS = 5_000_000
_PILOT = 200
_JOB_ENTRIES = 5e6  # 40 MB, so that many workers fit


class Effort(NamedTuple):
    precision: float
    rng: Any
    n_jobs: int | None


def draw(sampler: Sampler, count: int, effort: Effort, chunk: int = 1000) -> Array:
    """At least `count` draws, in jobs of a fixed size, so that the number of workers changes nothing."""
    jobs = -(-count // chunk)
    return np.concatenate(
        run_random_jobs(partial(sampler, -(-count // jobs)), jobs, effort.rng, effort.n_jobs, "draws")
    )


def average(
    sampler: Sampler, effort: Effort, relative: bool = True, chunk: int = 1000, then: Array | None = None
) -> Estimate:
    """The mean, with a largest standard error of about `precision`, times the total of the mean if `relative`.

    A pilot fixes the number of draws and is then discarded, so stopping cannot bias the result. The linear
    map `then` is applied to each draw afterwards.
    """
    effort = effort._replace(rng=np.random.default_rng(effort.rng))
    pilot = draw(sampler, _PILOT, effort, chunk)
    allowed = as_scale(effort.precision, "precision", positive=True) * (
        np.abs(pilot.mean(axis=0)).sum() if relative else 1
    )
    count = (largest(pilot.std(axis=0)) / (allowed or 1)) ** 2
    if count > MOST_DRAWS:
        raise ValueError(f"that precision needs about {count:.1e} draws, past the limit of {MOST_DRAWS:,}")
    draws = draw(sampler, max(int(count), _PILOT), effort, chunk)
    # An outcome that never came up may still have a chance of about 1 in the number of draws.
    unseen = largest(draws) / len(draws) * (1 if then is None else np.abs(then).max(axis=-1))
    found = Estimate.from_draws(draws if then is None else draws @ then.T)
    stderr = np.hypot(found.stderr, unseen)
    return Estimate(found.value, stderr if np.ndim(stderr) else float(stderr), len(draws))


def face_polynomials(spectra: Array) -> Array:
    """For each row of eigenvalues a, the coefficients of the product of (1 - a + a t)."""
    coefficients = np.zeros((len(spectra), spectra.shape[1] + 1))
    coefficients[:, 0] = 1
    for a in spectra.T[..., None]:
        coefficients = (1 - a) * coefficients + a * np.roll(coefficients, 1, axis=1)
    return coefficients


def chunk_of(dim: int, most: int = 1000) -> int:
    """How many points of that dimension fit in a job's memory."""
    return int(np.clip(_JOB_ENTRIES / dim, 1, most))


def chunk_for(rows: int) -> int:
    """How many derivatives of a projection fit in a job's memory."""
    if rows > 1500:
        raise ValueError(f"with no closed form, this needs a dense derivative of order {rows}, past the limit of 1,500")
    return chunk_of(rows**2, 2000)
