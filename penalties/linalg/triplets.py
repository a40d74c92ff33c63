"""Sparse matrices as bare coordinate lists.

SciPy validates every matrix that it builds, at about 100 microseconds each. A sum of 10,000 sets
is assembled from these instead, and converted once.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix

_NONE = np.zeros(0, dtype=np.intp)


class Triplets(NamedTuple):
    row: Array
    column: Array
    value: Array
    shape: tuple[int, int]

    @classmethod
    def of(cls, matrix: Matrix) -> "Triplets":
        if sparse.issparse(matrix):
            listed = matrix.tocoo()
            return cls(listed.row, listed.col, listed.data, listed.shape)
        row, column = np.nonzero(matrix)
        return cls(row, column, matrix[row, column], matrix.shape)

    @classmethod
    def zeros(cls, height: int, width: int) -> "Triplets":
        return cls(_NONE, _NONE, np.zeros(0), (height, width))

    @classmethod
    def picking(cls, columns: Array, width: int, value: Array | float = 1.0) -> "Triplets":
        """Row i holds one entry, in `columns[i]`."""
        height = len(columns)
        return cls(np.arange(height), columns, value * np.ones(height), (height, width))

    @classmethod
    def stack(cls, parts: Sequence["Triplets"], width: int) -> "Triplets":
        """The parts one above the other."""
        tops = [0, *accumulate(part.shape[0] for part in parts)]
        return cls(
            np.concatenate([_NONE, *(part.row + top for part, top in zip(parts, tops))]),
            np.concatenate([_NONE, *(part.column for part in parts)]),
            np.concatenate([np.zeros(0), *(part.value for part in parts)]),
            (tops[-1], width),
        )

    @classmethod
    def diagonal(cls, parts: Sequence["Triplets"]) -> "Triplets":
        """The parts as the blocks of a block-diagonal matrix."""
        lefts = [0, *accumulate(part.shape[1] for part in parts)]
        moved = [part._replace(column=part.column + left) for part, left in zip(parts, lefts)]
        return cls.stack(moved, lefts[-1])

    def transposed(self) -> "Triplets":
        return Triplets(self.column, self.row, self.value, self.shape[::-1])

    def tocsr(self) -> Matrix:
        return sparse.csr_array((self.value, (self.row, self.column)), shape=self.shape)
