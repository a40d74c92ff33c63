"""Numbers that remember that they were computed from y, so that inference at a fixed lam can refuse them.

They behave as plain numbers and vectors. The mark survives arithmetic and indexing, and `float` removes it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


def chosen(value: Any, phrase: str | None) -> Any:
    """A real number or vector, marked with a phrase such as "lam was tuned on y". Anything else is left alone."""
    if phrase is None:
        return value
    if isinstance(value, float):
        marked: Any = _Number(value)
    elif type(value) in (np.ndarray, _Vector) and value.ndim == 1 and value.dtype == float:
        marked = value.view(_Vector)
    else:
        return value
    marked.chosen_from_y = phrase
    return marked


def source(*values: Any) -> str | None:
    """The phrase of the first value that is marked, or that is a list with a marked entry."""
    for value in values:
        if isinstance(value, _Chosen):
            return value.chosen_from_y
        if isinstance(value, list | tuple) and (phrase := source(*value)):
            return phrase
    return None


def plain(value: Any) -> Any:
    """The value without its mark."""
    if isinstance(value, _Chosen):
        return value._plain()
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def _call(function: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
    result = function(*plain(arguments), **{name: plain(value) for name, value in options.items()})
    return chosen(result, source(*arguments, *options.values()))


class _Chosen:
    chosen_from_y: str | None

    def _plain(self) -> Any:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _call(getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _call(function._implementation, arguments, options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return chosen, (self._plain(), self.chosen_from_y)

    def __repr__(self) -> str:
        return repr(self._plain())

    def __str__(self) -> str:
        return str(self._plain())


class _Number(_Chosen, float):
    def _plain(self) -> float:
        return float(self)

    # An entry of a marked vector is one of these too, so it has the common methods of NumPy's numbers.
    def round(self, decimals: int = 0) -> float:
        return round(self, decimals)

    def item(self) -> float:
        return self


class _Vector(_Chosen, np.ndarray):  # type: ignore[misc]
    def _plain(self) -> Any:
        return self.view(np.ndarray)

    def __array_finalize__(self, parent: Any) -> None:
        self.chosen_from_y = getattr(parent, "chosen_from_y", None)

    def __iter__(self) -> Any:
        return (chosen(entry, self.chosen_from_y) for entry in self._plain())

    def tolist(self) -> Any:
        return [chosen(entry, self.chosen_from_y) for entry in self._plain().tolist()]


def _keep_mark(kind: type, names: str) -> None:
    def method(name: str) -> Callable[..., Any]:
        return lambda self, *others, **options: _call(getattr(type(self._plain()), name), (self, *others), options)

    for name in names.split():
        setattr(kind, name, method(name))


_keep_mark(_Number, "__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__ __rtruediv__ __pow__ __rpow__")
_keep_mark(_Number, "__neg__ __pos__ __abs__ __round__")
_keep_mark(_Vector, "__getitem__ round item")
