"""Independent jobs, with results that do not depend on the number of workers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed
from tqdm.auto import tqdm

T = TypeVar("T")


def counted(items: Iterable[T], title: str) -> Iterable[T]:
    """A progress bar appears after two seconds, and only on a terminal or in a notebook."""
    return tqdm(items, desc=title, delay=2, disable=None, leave=False)


def run_jobs(
    job: Callable[[Any], Any], inputs: Sequence[Any], n_jobs: int | None, title: str, share_memory: bool = False
) -> list[Any]:
    """With `share_memory`, local workers are threads, which need no copy of the data."""
    # The bar counts the jobs handed out, since not every backend can yield results as they come.
    jobs = (delayed(job)(item) for item in counted(inputs, title))
    return list(Parallel(n_jobs, prefer="threads" if share_memory else None)(jobs))


def streams(rng: Any, count: int) -> list[np.random.Generator]:
    """Independent of each other, and of data that were drawn from the same seed."""
    source = np.random.default_rng(rng)
    if source.bit_generator.seed_seq is None:  # a RandomState keeps no seed to spawn from
        source = np.random.default_rng(source.integers(2**63, size=2))
    return source.spawn(count)


def run_random_jobs(
    job: Callable[[np.random.Generator], Any], count: int, rng: Any, n_jobs: int | None, title: str
) -> list[Any]:
    """Each job draws from a stream of its own."""
    return run_jobs(job, streams(rng, count), n_jobs, title)
