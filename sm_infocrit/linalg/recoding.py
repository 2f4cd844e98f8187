"""Columns whose effects have been projected out, kept so that later calls need not do it again.

The table scores a polynomial in one basis, and `best`, `coefficient` and the reference report it in
another. Under the same names the later columns B are combinations T A of the earlier ones, so what
the effects leave of B is T times what they left of A. A sample of the rows is enough to find T.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Ints, squared_norms
from .design import Column

# With fewer rows, projecting them again takes no time worth saving.
LEAST_SHARED_ROWS = 50_000
_SAMPLE_ROWS = 2048
# T is found to about 1e-16 over the least singular value, so this keeps twelve digits.
_LEAST_SINGULAR_VALUE = 1e-4
_LARGEST_MISFIT = 1e-12  # relative to a column's length; more is not rounding error


def sample_rows(nobs: int) -> Ints:
    """Scattered at random, since a stride could fall in step with a panel's years."""
    return np.sort(np.random.default_rng(0).integers(nobs, size=_SAMPLE_ROWS))


@dataclass(frozen=True)
class Projected:
    """A weighted [X | y] and its regression on the effects' dummies D. The constant comes first."""

    columns: Sequence[Column]
    response: Floats
    sample: Floats  # the block of the sample rows, before the projection
    within: Floats  # the block of all rows, after it
    products: Floats  # D'[X | y]
    coefficients: Floats

    def recoding(
        self, columns: Sequence[Column], response: Floats, sample: Floats
    ) -> Floats | None:
        """The T that gives another [X | y], from its `sample`. None unless it keeps its digits."""
        if not set(columns) <= set(self.columns) or not np.array_equal(response, self.response):
            return None
        # The lengths on all rows show where the sample has missed an outlier or a rare level.
        nobs = len(response)
        with np.errstate(all="ignore"):
            absorbed = np.einsum("ij,ij->j", self.products, self.coefficients)
            lengths = np.sqrt((squared_norms(self.within.T) + absorbed) * _SAMPLE_ROWS / nobs)
            new_lengths = np.linalg.norm(sample, axis=1)
            earlier = self.sample / lengths[:, None]
            later = sample / new_lengths[:, None]
            left = self.within[1:, sample_rows(nobs)] / lengths[1:, None]
        if not all(map(_is_well_conditioned, (earlier, later, left))):
            return None

        recoding = np.linalg.lstsq(earlier.T, later.T, rcond=None)[0].T
        if np.linalg.norm(later - recoding @ earlier, axis=1).max() > _LARGEST_MISFIT:
            return None
        return np.asarray(recoding * new_lengths[:, None] / lengths)


def _is_well_conditioned(block: Floats) -> bool:
    if not np.isfinite(block).all():
        return False
    return bool(np.linalg.svd(block, compute_uv=False).min() > _LEAST_SINGULAR_VALUE)
