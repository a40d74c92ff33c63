"""Compile loops with Numba. It is slow to import, so modules that use this one are imported late."""

from collections.abc import Callable
from typing import Any

import numba
from numba import extending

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


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    return _compile(function, fastmath=_REORDERED, forceinline=True)


def include(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let compiled code call a plain function."""
    return extending.register_jitable(**_OPTIONS)(function)


def compiled_as(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have compiled code run the decorated loop wherever it calls the plain function."""

    def register(loop: Callable[..., Any]) -> Callable[..., Any]:
        options = _OPTIONS | {"fastmath": _REORDERED, "forceinline": True}
        extending.overload(function, jit_options=options, strict=False)(lambda *_: loop)
        return function

    return register
