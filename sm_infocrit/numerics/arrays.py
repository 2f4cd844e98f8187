"""Array types and the rounding model that every tolerance derives from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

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


def rows_of(matrix: Any, rows: RowIndex) -> Any:
    """`matrix[rows]`, which for positions is several times slower than `take`."""
    return matrix[rows] if isinstance(rows, slice) else matrix.take(rows, axis=0)


def squared_norms(matrix: Floats) -> Floats:
    """The sum of squares of each column."""
    return np.einsum("ij,ij->j", matrix, matrix)


def factorize(labels: Any) -> tuple[Ints, Any]:
    """As `pd.factorize`, in some order; by counting where the labels are small whole numbers, which is quicker."""
    if (
        labels.dtype == np.int64
        and len(labels)
        and 0 <= labels.min() <= labels.max() < 4 * len(labels)
    ):
        is_used = np.bincount(labels) > 0
        return (np.cumsum(is_used) - 1)[labels], np.flatnonzero(is_used)
    codes, found = pd.factorize(labels)
    return codes, found


def is_nested(inner: Ints, outer: Ints) -> bool:
    """Whether rows that share a code of `inner` always share one of `outer`."""
    outer_of = np.zeros(inner.max() + 1, dtype=np.int64)
    outer_of[inner] = outer
    return bool((outer_of[inner] == outer).all())


def sums_by(codes: Ints, values: Floats) -> Floats:
    """The sums of the rows of `values` that share each code."""
    return sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1))) @ values
