"""A private copy of a user's function."""

from collections.abc import Callable
from typing import Any

import cloudpickle


class Snapshot:
    """The function with the values that it refers to as they are now. It pickles, even if it is a lambda."""

    def __init__(self, f: Callable[..., Any], source: str) -> None:
        self.name = getattr(f, "__name__", type(f).__name__)
        try:
            self._code = cloudpickle.dumps(f)
        except Exception as error:
            raise TypeError(f"{source} refers to something that cannot be copied or pickled: {error}") from error

    def __call__(self, *arguments: Any) -> Any:
        return cloudpickle.loads(self._code)(*arguments)

    def __repr__(self) -> str:
        return "f" if self.name == "<lambda>" else self.name
