"""An orthonormal basis for some columns of a small matrix, with rank judged column by column.

The columns have unit length, so units do not matter. As in R's `lm`, they are taken in order, and a
later one is aliased with those before it. That happens when its residual r on them is within the
rounding error of the regression, whose coefficients are b:

    |r| <= tolerance * (1 + sum |b|).

The error grows with the coefficients, which is why x - 1e9 is recognised as a combination of x and
the constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from .arrays import Bools, Floats

# With this much workspace for each column, LAPACK uses its quicker, blocked algorithms.
_WORKSPACE_PER_COLUMN = 32


@dataclass(frozen=True)
class Span:
    """The space that some columns of `matrix` span.

    Attributes
    ----------
    kept, aliased : list of int
        The columns that add to the rank, and those that do not.
    basis : ndarray
        Orthonormal columns: the Q of ``matrix[:, kept] = QR``.
    inverse : ndarray
        The inverse of R, so that ``matrix[:, kept] @ inverse == basis``. It is triangular until a
        column is removed.
    """

    matrix: Floats
    tolerance: float
    kept: list[int]
    aliased: list[int]
    basis: Floats
    inverse: Floats

    @classmethod
    def of(cls, matrix: Floats, columns: Sequence[int], tolerance: float) -> "Span":
        """Use Householder QR up to the first aliased column, and add the rest one at a time."""
        columns = list(columns)
        basis, inverse = _leading_qr(matrix[:, columns], tolerance)
        rank = len(inverse)
        leading = cls(matrix, tolerance, columns[:rank], [], basis, inverse)
        return leading.plus(columns[rank:])

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def magnification(self) -> Floats:
        """Entry k is the most that the first k basis vectors magnify errors in the columns.

        It is the 1-norm of the leading k columns of `inverse`, and at least 1.
        """
        return np.maximum.accumulate(np.append(1, np.abs(self.inverse).sum(axis=0)))

    def plus(self, columns: Sequence[int]) -> "Span":
        """The span with more columns.

        Gram-Schmidt is applied twice, which keeps the basis orthogonal to rounding error (Daniel,
        Gragg, Kaufman and Stewart, 1976).
        """
        if not len(columns):
            return self
        kept = list(self.kept)
        aliased = list(self.aliased)
        rank = self.rank
        max_rank = min(rank + len(columns), len(self.matrix))
        basis = np.zeros((len(self.matrix), max_rank), order="F")
        basis[:, :rank] = self.basis
        inverse = np.zeros((max_rank, max_rank))
        inverse[:rank, :rank] = self.inverse

        for column in columns:
            known = basis[:, :rank]
            coordinates = self.matrix[:, column] @ known
            residual = self.matrix[:, column] - known @ coordinates
            residual -= known @ (residual @ known)
            length = np.sqrt(residual @ residual)
            coefficients = inverse[:rank, :rank] @ coordinates
            if rank == max_rank or length <= self.tolerance * (1 + np.abs(coefficients).sum()):
                aliased.append(column)
                continue
            basis[:, rank] = residual / length
            inverse[:rank, rank] = -coefficients / length
            inverse[rank, rank] = 1 / length
            kept.append(column)
            rank += 1
        return replace(
            self, kept=kept, aliased=aliased, basis=basis[:, :rank], inverse=inverse[:rank, :rank]
        )

    def minus(self, columns: Sequence[int]) -> "Span":
        """The span without some columns. One that was aliased with them may take their place.

        A column's row of `inverse` is the direction that only it supplies. A Householder reflection
        turns that direction into the last basis vector, which is then dropped.
        """
        kept = list(self.kept)
        basis = self.basis
        inverse = self.inverse
        for column in columns:
            if column not in self.kept:
                continue
            position = kept.index(column)
            reflector = inverse[position] / np.linalg.norm(inverse[position])
            reflector[-1] += np.copysign(1, reflector[-1])
            reflector /= np.sqrt(abs(reflector[-1]))  # so that the reflection is I - vv'
            basis = basis - np.outer(basis @ reflector, reflector)
            inverse = inverse - np.outer(inverse @ reflector, reflector)
            basis = basis[:, :-1]
            inverse = np.delete(inverse, position, axis=0)[:, :-1]
            del kept[position]
        smaller = replace(self, kept=kept, aliased=[], basis=basis, inverse=inverse)
        return smaller.plus([column for column in self.aliased if column not in columns])

    def residual(self, vectors: Floats) -> Floats:
        """Least-squares residuals of a vector, or of each column of a matrix."""
        return vectors - self.basis @ (self.basis.T @ vectors)

    def coefficients(self, vectors: Floats) -> Floats:
        """Least-squares coefficients on the kept columns."""
        return self.inverse @ (self.basis.T @ vectors)

    def holds(self, column: int) -> bool:
        """Whether a column of `matrix` lies in the span."""
        return column in self.kept or self.plus([column]).rank == self.rank


def _leading_qr(matrix: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Q and the inverse of R for the columns before the first aliased one; for none if too wide."""
    n_rows, n_columns = matrix.shape
    nothing = (matrix[:, :0], np.empty((0, 0)))
    if not 0 < n_columns <= n_rows:
        return nothing
    packed, reflectors, *_ = lapack.dgeqrf(matrix, lwork=_WORKSPACE_PER_COLUMN * n_columns)
    factor = np.triu(packed[:n_columns])
    rank = _count_leading(np.abs(factor.diagonal()) > tolerance)
    if rank == 0:
        return nothing
    inverse = lapack.dtrtri(factor[:rank, :rank])[0]
    # A column of the inverse is (-b, 1) / |r|, so this is the test for aliasing.
    rank = _count_leading(np.abs(inverse).sum(axis=0) * tolerance < 1)
    workspace = _WORKSPACE_PER_COLUMN * rank
    basis = lapack.dorgqr(packed[:, :rank], reflectors[:rank], lwork=workspace)[0]
    return basis, inverse[:rank, :rank]


def _count_leading(flags: Bools) -> int:
    """The number of true flags before the first false one."""
    return len(flags) if flags.all() else int(flags.argmin())
