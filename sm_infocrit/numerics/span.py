"""An orthonormal basis for some columns of a small matrix, with rank judged column by column.

The columns have unit length, so units do not matter. A column is aliased when what is left of it, once the
columns before it are projected out, is within the rounding error of that projection. That error grows with
the coefficients needed, which is why x - 1e9 is recognised as a combination of x and the constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from .arrays import Floats


@dataclass(frozen=True)
class Span:
    """`matrix[:, kept] @ inverse == basis`; `inverse` is triangular until a column is removed."""

    matrix: Floats
    tolerance: float
    kept: list[int]
    aliased: list[int]
    basis: Floats
    inverse: Floats

    @classmethod
    def of(cls, matrix: Floats, columns: Sequence[int], tolerance: float) -> "Span":
        columns = list(columns)
        start = cls(matrix, tolerance, [], [], matrix[:, :0], np.empty((0, 0)))
        if 0 < len(columns) <= len(matrix):
            packed, reflectors, *_ = lapack.dgeqrf(matrix[:, columns], lwork=32 * len(columns))
            factor = np.triu(packed[: len(columns)])
            rank = _leading(np.abs(factor.diagonal()) > tolerance)
            if rank:
                inverse = lapack.dtrtri(factor[:rank, :rank])[0]
                rank = _leading(np.abs(inverse).sum(axis=0) * tolerance < 1)
                basis = lapack.dorgqr(packed[:, :rank], reflectors[:rank], lwork=32 * rank)[0]
                start = cls(matrix, tolerance, columns[:rank], [], basis, inverse[:rank, :rank])
        return start.plus(columns[start.rank :])

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def magnification(self) -> Floats:
        """Entry k is the most that the first k basis vectors magnify rounding error in the columns; 1 for none."""
        return np.maximum.accumulate(np.append(1, np.abs(self.inverse).sum(axis=0)))

    def plus(self, columns: Sequence[int]) -> "Span":
        """The span with more columns, by Gram-Schmidt applied twice."""
        if not len(columns):
            return self
        kept, aliased, rank = list(self.kept), list(self.aliased), self.rank
        most = min(rank + len(columns), len(self.matrix))
        basis, inverse = np.zeros((len(self.matrix), most), order="F"), np.zeros((most, most))
        basis[:, :rank], inverse[:rank, :rank] = self.basis, self.inverse
        for column in columns:
            known = basis[:, :rank]
            coordinates = self.matrix[:, column] @ known
            rest = self.matrix[:, column] - known @ coordinates
            rest -= known @ (rest @ known)
            coefficients = inverse[:rank, :rank] @ coordinates
            length = np.sqrt(rest @ rest)
            if rank == most or length <= self.tolerance * (1 + np.abs(coefficients).sum()):
                aliased.append(column)
                continue
            basis[:, rank], inverse[:rank, rank], inverse[rank, rank] = (
                rest / length,
                -coefficients / length,
                1 / length,
            )
            kept.append(column)
            rank += 1
        return replace(
            self, kept=kept, aliased=aliased, basis=basis[:, :rank], inverse=inverse[:rank, :rank]
        )

    def minus(self, columns: Sequence[int]) -> "Span":
        """The span without some columns; one that they aliased may take their place."""
        kept, basis, inverse = list(self.kept), self.basis, self.inverse
        for column in (column for column in columns if column in self.kept):
            position = kept.index(column)
            # Reflect the direction that only this column supplies onto the last basis vector.
            mirror = inverse[position] / np.linalg.norm(inverse[position])
            mirror[-1] += np.copysign(1, mirror[-1])
            mirror /= np.sqrt(abs(mirror[-1]))
            basis = (basis - np.outer(basis @ mirror, mirror))[:, :-1]
            inverse = np.delete(inverse - np.outer(inverse @ mirror, mirror), position, axis=0)[
                :, :-1
            ]
            del kept[position]
        waiting = [column for column in self.aliased if column not in columns]
        return replace(self, kept=kept, aliased=[], basis=basis, inverse=inverse).plus(waiting)

    def residual(self, vectors: Floats) -> Floats:
        return vectors - self.basis @ (self.basis.T @ vectors)

    def coefficients(self, vectors: Floats) -> Floats:
        """Least-squares coefficients on the kept columns."""
        return self.inverse @ (self.basis.T @ vectors)

    def holds(self, column: int) -> bool:
        return column in self.kept or self.plus([column]).rank == self.rank


def _leading(flags: np.ndarray) -> int:
    return len(flags) if flags.all() else int(flags.argmin())
