"""Array types, small array operations, and the rounding model that every tolerance derives from."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
RowIndex = slice | Ints

EPS = float(np.finfo(float).eps)
# Stands in for a divisor of zero. It is below any real value, and its reciprocal is finite.
TINY = 1e-300
# Counting labels is quicker than hashing them while the counters are at most this many a row.
_MOST_COUNTERS_PER_ROW = 4


def needs_memory(what: str = "This") -> ValueError:
    """The error for something that cannot be done on a Dask DataFrame."""
    return ValueError(
        f"{what} needs the rows in order or in memory, and those of a Dask DataFrame are neither. "
        "Select on data.compute() if it fits in memory, or on a sample of it."
    )


class Elsewhere:
    """Stands for an array of rows that are not in memory. It has a length, and refuses all else.

    So code that was not written for such rows raises an error, and cannot give a wrong number.
    """

    ndim = 1

    def __init__(self, length: int) -> None:
        self.shape = (length,)

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # as when pickle or NumPy look for a protocol
            raise AttributeError(name)
        raise needs_memory()

    def _refuse(self, *operands: Any, **keywords: Any) -> NoReturn:
        raise needs_memory()

    __array__ = __getitem__ = __iter__ = __invert__ = __and__ = __or__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __rtruediv__ = _refuse


def rounding(nobs: int) -> float:
    """The relative error that factoring `nobs` rows may leave in a column.

    Rounding errors of either sign add like a random walk, so they grow as the root of the rows
    (Higham, 2002, section 2.8). The constant allows for building the column.
    """
    return EPS * (16 + nobs**0.5 / 4)


def slices(length: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` that cover `length` positions."""
    for start in range(0, length, size):
        yield slice(start, min(start + size, length))


def rows_of(matrix: Any, rows: RowIndex) -> Any:
    """`matrix[rows]`. For positions, `take` is several times quicker than indexing."""
    return matrix[rows] if isinstance(rows, slice) else matrix.take(rows, axis=0)


def squared_norms(matrix: Floats) -> Floats:
    """The sum of squares of each column."""
    return np.einsum("ij,ij->j", matrix, matrix)


def positive_norms(matrix: Floats) -> Floats:
    """The length of each column, kept above zero so that it can be divided by."""
    return np.maximum(np.sqrt(squared_norms(matrix)), TINY)


def factorize(labels: Any) -> tuple[Ints, Any]:
    """Codes from 0 and the labels that they stand for, as `pd.factorize` but in any order."""
    if labels.dtype == np.int64 and len(labels):
        n_counters = _MOST_COUNTERS_PER_ROW * len(labels)
        if labels.min() >= 0 and labels.max() < n_counters:
            is_used = np.bincount(labels) > 0
            code_of_label = np.cumsum(is_used) - 1
            return code_of_label[labels], np.flatnonzero(is_used)
    codes, found = pd.factorize(labels)
    return codes, found


def is_nested(inner: Ints, outer: Ints) -> bool:
    """Whether rows that share a code of `inner` always share one of `outer`."""
    outer_of = np.zeros(inner.max() + 1, dtype=np.int64)
    outer_of[inner] = outer
    return bool((outer_of[inner] == outer).all())


def sums_by(codes: Ints, values: Floats) -> Floats:
    """The sums of the rows of `values` that share each code."""
    if values.shape[1:] == (1,):
        return np.asarray(np.bincount(codes, values[:, 0]), dtype=float)[:, None]
    n_rows = len(codes)
    indicators = sparse.csc_array((np.ones(n_rows), codes, np.arange(n_rows + 1)))
    return indicators @ values
