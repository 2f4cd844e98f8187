"""One least-squares model's coefficients, in the units of its columns."""

from dataclasses import dataclass

import numpy as np

from .arrays import Bools, Floats
from .design import CONSTANT, Columns
from .span import Span
from .triangle import Triangle


@dataclass(frozen=True)
class Solution:
    """Where columns are aliased, the coefficients are the shortest that fit, as in statsmodels."""

    triangle: Triangle
    columns: Columns
    span: Span
    root: (
        Floats  # takes coordinates in the span's basis to coefficients, so root @ root.T is (X'X)^+
    )
    identified: Bools  # the coefficient is the same in every solution
    coefficients: Floats
    level: float  # of the response, where no constant among the columns has taken it

    @classmethod
    def of(cls, triangle: Triangle, columns: Columns) -> "Solution":
        positions = triangle.locate(columns)
        span, scales = triangle.span(columns), triangle.scales[positions]
        firsts = {position: j for j, position in reversed(list(enumerate(positions)))}
        kept = [firsts[position] for position in span.kept]
        aliased = np.setdiff1d(range(len(columns)), kept).astype(int)
        root, null = np.zeros((len(columns), span.rank + 1)), np.zeros((len(columns), len(aliased)))
        root[kept, :-1] = span.inverse / scales[kept, None]
        level = triangle.rows.level
        if CONSTANT in columns:
            root[columns.index(CONSTANT), -1], level = level, 0.0
        identified = np.ones(len(columns), dtype=bool)
        if len(aliased):
            null[kept] = span.coefficients(triangle.matrix[:, np.take(positions, aliased)])
            null[aliased, range(len(aliased))] = -1
            null[np.abs(null) < min(1e-7, 100 * span.tolerance * span.magnification[-1])] = 0
            identified, directions = np.count_nonzero(null, axis=1) == 0, null / scales[:, None]
            directions = (
                np.linalg.qr(directions / np.abs(directions).max(axis=0))[0] * ~identified[:, None]
            )
            root -= directions @ (directions.T @ root)
        coefficients = root @ np.append(triangle.response @ span.basis, 1)
        return cls(triangle, columns, span, root[:, :-1], identified, coefficients, level)

    @property
    def n_params(self) -> int:
        return self.span.rank + self.triangle.absorbed_rank

    @property
    def df_resid(self) -> int:
        return self.triangle.nobs - self.n_params

    @property
    def rss(self) -> float:
        return float(np.square(self.span.residual(self.triangle.response)).sum())

    def swallowed(self) -> Bools:
        """The columns of which the effects leave nothing."""
        left = np.abs(self.triangle.matrix[:, self.triangle.locate(self.columns)]).max(axis=0)
        return (left < self.triangle.tolerance) & bool(self.triangle.design.effects)

    def residuals(self) -> Floats:
        """Weighted."""
        return self.triangle.rows.times(self.triangle.residualizer(self.span))

    def influence(self, contrasts: Floats) -> Floats:
        """How some combinations of the coefficients depend on each row's weighted response."""
        return self.triangle.rows.times(
            contrasts @ self.root @ self.triangle.orthonormalizer(self.span)
        )

    def column_effects(self) -> Floats:
        """The effects' coefficients for each column, and last for the response."""
        return self.triangle.rows.effect_coefficients[:, [*self.triangle.locate(self.columns), -1]]
