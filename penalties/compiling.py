"""Compile loops with Numba. It is slow to import, so modules that use this one are imported late."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba import extending
from numba.core.caching import FunctionCache

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
# Sums may be reordered, so that they vectorize. Infinities and NaN keep their meaning.
_REORDERED = {"reassoc", "contract"}


class _OptionalCache(FunctionCache):
    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs the next process a compilation, and must not fail this one
            super().save_overload(sig, data)


def _compile(function: F, **options: Any) -> F:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # neither the installation nor the user's cache is writable
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


def compiled(function: F) -> F:
    return _compile(function)


def vectorized(function: F) -> F:
    return _compile(function, fastmath=_REORDERED)


def inlined(function: F) -> F:
    return _compile(function, fastmath=_REORDERED, forceinline=True)


def include(function: F) -> F:
    """Let compiled code call a plain function."""
    return extending.register_jitable(**_OPTIONS)(function)


def compiled_as(function: F) -> Callable[[Callable[..., Any]], F]:
    """Have compiled code run the decorated loop wherever it calls the plain function."""

    def register(loop: Callable[..., Any]) -> F:
        options = _OPTIONS | {"fastmath": _REORDERED, "forceinline": True}
        extending.overload(function, jit_options=options, strict=False)(lambda *_: loop)
        return function

    return register
