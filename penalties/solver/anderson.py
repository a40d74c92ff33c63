"""Anderson's acceleration of a fixed-point iteration s <- s + residual(s)."""

import numpy as np
from scipy.linalg import lapack

from polarfit.penalties.arrays import Array

# Successive differences are nearly dependent. This ridge on their unit-diagonal Gram matrix bounds the weights.
_RIDGE = 1e-10
# An extrapolated point may have this many times the residual of the point before it. The plain step never gains any.
_SETBACK = 2.0


class Anderson:
    """Steps from the combination of the last `memory` points whose residual is least, to first order."""

    def __init__(self, size: int, memory: int) -> None:
        self._changes, self._moves = np.empty((2, memory, size))
        self._gram = np.empty((memory, memory))
        self.forget()

    def forget(self) -> None:
        self._count = 0
        self._last: tuple[Array, Array, float] | None = None

    def next(self, point: Array, residual: Array) -> Array:
        """Where to evaluate the residual next. After a setback that is the plain step from the point before."""
        last, plain, size = self._last, point + residual, float(np.linalg.norm(residual))
        if last is not None and self._count and not size <= _SETBACK * last[2]:
            self.forget()
            return last[0]
        self._last = plain, residual, size
        if last is None or not (length := np.linalg.norm(change := residual - last[1])) > 0:
            return plain
        slot, used = self._count % len(self._gram), min(self._count + 1, len(self._gram))
        self._count += 1
        self._changes[slot], self._moves[slot] = change / length, (plain - last[0]) / length
        self._gram[slot, :used] = self._gram[:used, slot] = self._changes[:used] @ self._changes[slot]
        self._gram[slot, slot] += _RIDGE
        _, weights, failed = lapack.dposv(self._gram[:used, :used], self._changes[:used] @ residual)
        return plain if failed else plain - weights @ self._moves[:used]
