"""Summaries of a column that merge, and whose size does not grow with its rows."""

from dataclasses import dataclass

import numpy as np

from ..linalg.arrays import Floats, Ints


@dataclass(frozen=True)
class Moments:
    """The count, the mean and the sum of squared deviations of some numbers.

    References
    ----------
    Chan, Golub and LeVeque (1983), Algorithms for computing the sample variance.
    """

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, values: Floats) -> "Moments":
        if len(values) == 0:
            return cls()
        mean = float(values.mean())
        return cls(len(values), mean, float(np.square(values - mean).sum()))

    def merge(self, other: "Moments") -> "Moments":
        if other.count == 0:
            return self
        count = self.count + other.count
        gap = other.mean - self.mean
        share = other.count / count
        between = gap * gap * self.count * share
        return Moments(count, self.mean + gap * share, self.squares + other.squares + between)

    def variance(self, ddof: float) -> float:
        return np.nan if self.count <= ddof else self.squares / (self.count - ddof)


@dataclass(frozen=True)
class Sketch:
    """A histogram of some numbers, with the least and the greatest value in each bin.

    Two numbers share a bin if they differ only in their last `n_dropped` bits. That count is the
    smallest that leaves at most `size` bins. So the sketch does not depend on the order of the
    numbers or on how they were split, and it is exact for up to `size` distinct values.

    References
    ----------
    Masson, Rim and Lee (2019), DDSketch, for bins of equal relative width.
    """

    size: int
    n_dropped: int
    lows: Floats
    highs: Floats
    counts: Ints

    @classmethod
    def of(cls, values: Floats, size: int) -> "Sketch":
        """Missing values are left out."""
        ordered = np.sort(values) + 0.0  # which turns -0 into 0
        ordered = ordered[: np.searchsorted(ordered, np.nan)]
        return cls(size, 0, ordered, ordered, np.ones(len(ordered), dtype=np.int64))._collapsed()

    def merge(self, other: "Sketch") -> "Sketch":
        lows = np.concatenate([self.lows, other.lows])
        highs = np.concatenate([self.highs, other.highs])
        counts = np.concatenate([self.counts, other.counts])
        order = np.argsort(lows)
        n_dropped = max(self.n_dropped, other.n_dropped)
        return Sketch(self.size, n_dropped, lows[order], highs[order], counts[order])._collapsed()

    @property
    def n_distinct(self) -> int:
        """The number of distinct values, up to `size`."""
        return self.size if self.n_dropped else len(self.lows)

    def quantiles(self, most: int) -> Floats:
        """Up to `most` values at even ranks, from the least to the greatest.

        The values in a bin are taken to be evenly spread over it.
        """
        ends = np.cumsum(self.counts)
        if len(ends) == 0:
            return np.empty(0)
        ranks = np.linspace(0, ends[-1] - 1, min(most, ends[-1])).round()
        bins = np.searchsorted(ends, ranks, "right")
        counts = self.counts[bins]
        shares = (ranks - (ends[bins] - counts)) / np.maximum(counts - 1, 1)
        lows = self.lows[bins]
        highs = self.highs[bins]
        return np.where(shares < 1, lows + shares * (highs - lows), highs)

    def _collapsed(self) -> "Sketch":
        """Join neighbouring bins, which are in order, until at most `size` are left."""
        if len(self.lows) == 0:
            return self
        bits = self.lows.view(np.uint64)
        differences = bits[1:] ^ bits[:-1]
        n_dropped = self.n_dropped
        if len(differences) >= self.size:
            largest_to_join = np.partition(differences, -self.size)[-self.size]
            n_dropped = max(n_dropped, int(largest_to_join).bit_length())
        is_boundary = differences >> np.uint64(n_dropped) != 0
        starts = np.append(0, np.flatnonzero(is_boundary) + 1)
        return Sketch(
            self.size,
            n_dropped,
            self.lows[starts],
            np.maximum.reduceat(self.highs, starts),
            np.add.reduceat(self.counts, starts),
        )
