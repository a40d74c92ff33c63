"""Independent jobs, with results that do not depend on the number of workers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from tqdm.auto import tqdm


def run_jobs(
    job: Callable[[Any], Any], inputs: Sequence[Any], n_jobs: int | None, title: str, share_memory: bool = False
) -> list[Any]:
    """A progress bar appears after two seconds, and only on a terminal or in a notebook.

    With `share_memory`, local workers are threads, which need no copy of the data.
    """
    # The bar counts the jobs handed out, since not every backend can yield results as they come.
    counted = tqdm(inputs, desc=title, delay=2, disable=None, leave=False)
    return list(Parallel(n_jobs, prefer="threads" if share_memory else None)(delayed(job)(item) for item in counted))


def run_random_jobs(
    job: Callable[[np.random.Generator], Any], count: int, rng: Any, n_jobs: int | None, title: str
) -> list[Any]:
    """Each job draws from a stream of its own."""
    source = np.random.default_rng(rng)
    if source.bit_generator.seed_seq is None:  # a RandomState keeps no seed to spawn from
        source = np.random.default_rng(source.integers(2**63, size=2))
    return run_jobs(job, source.spawn(count), n_jobs, title)
