"""Compile loops with Numba. It is slow to import, so modules that use this one are imported late."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba import extending
from numba.core.caching import FunctionCache
from tqdm.auto import tqdm

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# A function that only compiled code calls needs no wrapper for Python, which would take most of its compiling time.
_INNER: dict[str, Any] = {"no_cpython_wrapper": True}
_NOTICE = "polarfit is compiling a solver with Numba. It keeps the result, so this happens only once."
# Sums may be reordered, so that they vectorize. Infinities and NaN keep their meaning.
_REORDERED = {"reassoc", "contract"}


class _OptionalCache(FunctionCache):
    """A miss starts a compilation and a save ends it, so a notice stands between them."""

    _notice: Any = None

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (found := super().load_overload(sig, target_context)) is None:
            self._notice = tqdm(bar_format=_NOTICE, disable=None, leave=False)
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        self._notice.close()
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


def inner(function: F) -> F:
    """Compile a function that Python never calls. It is cached with its callers."""
    return numba.njit(**_OPTIONS, **_INNER, fastmath=_REORDERED)(function)


def inlined(function: F) -> F:
    return numba.njit(**_OPTIONS, **_INNER, fastmath=_REORDERED, forceinline=True)(function)


def include(function: F) -> F:
    """Let compiled code call a plain function."""
    return extending.register_jitable(**_OPTIONS, **_INNER, fastmath=False)(function)


def compiled_as(function: F) -> Callable[[Callable[..., Any]], F]:
    """Have compiled code run the decorated loop wherever it calls the plain function."""

    def register(loop: Callable[..., Any]) -> F:
        options = _OPTIONS | _INNER | {"fastmath": _REORDERED, "forceinline": True}
        extending.overload(function, jit_options=options, strict=False)(lambda *_: loop)
        return function

    return register
