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
    results = Parallel(n_jobs, return_as="generator", prefer="threads" if share_memory else None)(
        delayed(job)(item) for item in inputs
    )
    return list(tqdm(results, desc=title, total=len(inputs), delay=2, disable=None, leave=False))


def run_random_jobs(
    job: Callable[[np.random.Generator], Any], count: int, rng: Any, n_jobs: int | None, title: str
) -> list[Any]:
    """Each job draws from a stream of its own."""
    return run_jobs(job, np.random.default_rng(rng).spawn(count), n_jobs, title)
