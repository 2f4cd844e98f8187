"""The Newton basis on Leja points of the data, which stays well conditioned for any spread of x.

Each column is the one before it times (x - point), scaled so that its largest absolute value on the
data is 1. The next point is the x at which that happens (Reichel, 1990). On the points themselves
the basis is then triangular with a diagonal of 1 or -1, as after elimination with partial pivoting.
"""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, slices
from .triangle import block_rows, qr_factor

# This many values (256 kB) stay in cache between the steps that update a column.
_CACHED_VALUES = 2**15


@dataclass(frozen=True)
class NewtonBasis:
    """Column j is the product of (x - points[i]) / scales[i] over i <= j. None is constant."""

    points: Floats
    scales: Floats

    @classmethod
    def learn(cls, x: Floats, degree: int) -> "NewtonBasis":
        """The basis for finite `x`, cut short of `degree` if x has too few distinct values."""
        points = np.empty(degree)
        scales = np.empty(degree)
        # The first point is the end of the range that is farther from the mean.
        mean = x.mean()
        lowest = x.min()
        point = x.max()
        if mean - lowest > point - mean:
            point = lowest
        scale = 1.0
        column = np.ones(len(x))
        for j in range(degree):
            points[j] = point
            point, scale = _advance_column(column, x, point, scale)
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
        for j, column in enumerate(columns):
            np.subtract(x, self.points[j], out=column)
            column *= 1 / self.scales[j]
            if j > 0:
                column *= columns[j - 1]
        return columns

    def factor(self, x: Floats) -> Floats:
        """The triangular factor of [1, columns] on `x`."""
        width = self.degree + 1
        parts = (x[rows] for rows in slices(len(x), block_rows(width)))
        blocks = (np.vstack([np.ones(len(part)), self(part)]) for part in parts)
        return qr_factor(blocks, width)

    def orthonormalizer(self, x: Floats) -> Floats:
        """The matrix that takes [1, columns] to the polynomials of R's `poly` on `x`."""
        return orthonormalizer_of(self.factor(x))

    def powers(self, center: float) -> Floats:
        """Column j holds the coefficients of [1, columns][j] in rising powers of x - `center`."""
        powers = np.zeros((self.degree + 1, self.degree + 1))
        powers[0, 0] = 1
        for j in range(self.degree):
            linear_factor = [center - self.points[j], 1]
            product = np.convolve(powers[: j + 1, j], linear_factor)
            powers[: j + 2, j + 1] = product / self.scales[j]
        return powers


def orthonormalizer_of(factor: Floats) -> Floats:
    """R's polynomials are the Q of the QR whose R has a positive diagonal, less its constant."""
    return np.linalg.inv(factor * np.sign(factor.diagonal())[:, None])[:, 1:]


def _advance_column(column: Floats, x: Floats, point: float, scale: float) -> tuple[float, float]:
    """Multiply `column` by |x - point| / scale in place. Returns its peak's x and height."""
    peak_x = point
    peak = 0.0
    for rows in slices(len(x), _CACHED_VALUES):
        part = column[rows]
        part *= 1 / scale
        part *= x[rows] - point
        np.abs(part, out=part)
        largest = part.argmax()
        if part[largest] > peak:
            peak_x = x[rows][largest]
            peak = part[largest]
    return peak_x, peak
