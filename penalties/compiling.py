"""Compile loops with Numba. It is slow to import, so modules that use this one are imported late."""

from collections.abc import Callable
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
# Sums may be reordered, so that they vectorize. Infinities and NaN keep their meaning.
_REORDERED = {"reassoc", "contract"}


def _compile(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # neither the installation nor the user's cache is writable
        return numba.njit(**_OPTIONS, **options)(function)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return _compile(function)


def vectorized(function: Callable[..., Any]) -> Callable[..., Any]:
    return _compile(function, fastmath=_REORDERED)
