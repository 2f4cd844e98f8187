"""Array types and the rounding model that every tolerance derives from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
RowIndex = slice | Ints

EPS = float(np.finfo(float).eps)


def rounding(nobs: int) -> float:
    """The relative error that factoring `nobs` rows may leave in a column."""
    return EPS * (16 + nobs**0.5 / 4)


def slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def squared_norms(matrix: Floats) -> Floats:
    """The sum of squares of each column."""
    return np.einsum("ij,ij->j", matrix, matrix)
