"""Clarabel, in this process or in a child. It aborts its process when an allocation fails.

The child runs this file as a script, so it imports nothing from the package.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import clarabel

# The name of one of Clarabel's cones, and its arguments. The cones themselves do not pickle.
Cone = tuple[Any, ...]
# The child's share of the machine's memory. Past it an allocation fails at once, and nothing is swapped out.
_MEMORY_SHARE = 0.75


def prepare(data: tuple[Any, ...], cones: list[Cone], options: dict[str, Any]) -> Any:
    """A solver for the data (P, c, A, b)."""
    settings = clarabel.DefaultSettings()
    for name, value in options.items():
        setattr(settings, name, value)
    return clarabel.DefaultSolver(*data, [getattr(clarabel, name)(*rest) for name, *rest in cones], settings)


def solve_in_child(*arguments: Any) -> Any:
    """The solution of what `prepare` takes. How far the factors fill in is known only when they are allocated."""
    child = subprocess.run([sys.executable, "-P", __file__], input=pickle.dumps(arguments), capture_output=True)
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip() or f"exit status {child.returncode}"
        if child.returncode > 0 and "memory" not in reason.lower():
            raise RuntimeError(f"the conic solver failed: {reason}")
        raise ValueError(
            f"the factors of this conic program have more entries than memory holds ({reason.splitlines()[0]}); "
            'use method="auto" with a penalty that has a direct proximal operator, or less data'
        )
    return pickle.loads(child.stdout)


def _serve() -> None:
    with suppress(ImportError, ValueError):  # not every system has such limits
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        share = int(_MEMORY_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        resource.setrlimit(resource.RLIMIT_AS, (soft if 0 <= soft < share else share, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    found = prepare(*pickle.load(sys.stdin.buffer)).solve()
    fields = {name: getattr(found, name) for name in ("x", "z", "s", "obj_val", "solve_time", "iterations")}
    pickle.dump(SimpleNamespace(status=str(found.status), **fields), sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
