"""The Newton basis on Leja points of the data, which stays well conditioned for any spread of x."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, slices
from .rows import block_rows, qr_factor


@dataclass(frozen=True)
class NewtonBasis:
    """Column j is the product of (x - points[i]) / scales[i] over i <= j; the constant is left out."""

    points: Floats
    scales: Floats

    @classmethod
    def learn(cls, x: Floats, degree: int) -> "NewtonBasis":
        """The basis for finite `x`, cut short of `degree` if x has too few distinct values."""
        points, scales = np.empty(degree), np.empty(degree)
        mean, low, high = x.mean(), x.min(), x.max()
        point, scale = (low if mean - low > high - mean else high), 1.0
        column = np.ones(len(x))
        for j in range(degree):
            points[j], previous, scale = point, scale, 0.0
            for rows in slices(len(x), 2**15):
                part = column[rows]
                part *= 1 / previous
                part *= x[rows] - points[j]
                np.abs(part, out=part)
                peak = part.argmax()
                if part[peak] > scale:
                    point, scale = x[rows][peak], part[peak]
            if scale == 0:
                return cls(points[:j], scales[:j])
            scales[j] = scale
        return cls(points, scales)

    @property
    def degree(self) -> int:
        return len(self.points)

    def __call__(self, x: Floats) -> Floats:
        """The columns at `x`, one in each row of the result."""
        columns = np.empty((self.degree, len(x)))
        for j, (column, point, scale) in enumerate(
            zip(columns, self.points, self.scales, strict=True)
        ):
            np.subtract(x, point, out=column)
            column *= 1 / scale
            if j:
                column *= columns[j - 1]
        return columns

    def orthonormalizer(self, x: Floats) -> Floats:
        """The matrix that takes [1, columns] to R's orthonormal polynomials on `x`, the constant left out."""
        width = self.degree + 1
        blocks = (
            np.vstack([np.ones(len(x[rows])), self(x[rows])])
            for rows in slices(len(x), block_rows(width))
        )
        factor = qr_factor(blocks, width)
        return np.linalg.inv(factor * np.sign(factor.diagonal())[:, None])[:, 1:]

    def powers(self, center: float) -> Floats:
        """Column j holds the coefficients of [1, columns][j] in rising powers of x - `center`."""
        powers = np.zeros((self.degree + 1, self.degree + 1))
        powers[0, 0] = 1
        for j in range(self.degree):
            powers[: j + 2, j + 1] = (
                np.convolve(powers[: j + 1, j], [center - self.points[j], 1]) / self.scales[j]
            )
        return powers
