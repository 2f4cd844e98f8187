"""The law of some errors: a scale that varies from row to row, times a shape that does not.

The log of the scale is a sum of broken lines in a few covariates, such as the mean, fitted to the
absolute errors as a gamma regression. The shape is a table of quantiles of the errors over their
scale. Each departs from equal, normal noise only as far as the errors give evidence.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from .arrays import Floats, Ints, slices

Covariates = Mapping[Hashable, Floats]

_SEGMENTS = (1, 2, 4, 8)  # of a broken line; each has the knots of those before it
_ROWS_PER_SEGMENT = 15
_MOST_STEPS = 8  # of the forward search for the scale
_COST_PER_COEFFICIENT = 2.5  # in chi-squared; near AIC's, as a missed trend costs coverage
_RIDGE = 0.25  # rows' worth of belief in equal noise, which steadies a rare level
_LARGEST_RATIO = 4.0  # of an error to its scale, so that a few outliers do not bend the scale
_SMALLEST_SIZE = 1e-3  # of the mean absolute error, so that exact fits keep a finite log scale
_MOST_ITERATIONS = 30
_TOLERANCE = 0.01  # in the log scale
_BLOCK_ROWS = 8192  # few enough to stay in cache

_USUAL_JARQUE_BERA = 3.0  # four normal samples in five have less
_TAIL_ROWS = 8  # whose spacing carries a tail beyond the largest error
_MOST_QUANTILES = 200  # evenly spread in the logit, so that the tails have most


@dataclass(frozen=True)
class BrokenLine:
    """A basis in asinh((value - centre) / spread), in which a power law has straight tails."""

    centre: float
    spread: float
    knots: Floats

    def positions(self, values: Floats) -> Floats:
        return np.arcsinh((values - self.centre) / self.spread)

    def hats(self, positions: Floats) -> "Hats":
        """Flat beyond the ends."""
        places = np.interp(positions, self.knots, np.arange(len(self.knots)))
        segments = np.minimum(np.nan_to_num(places).astype(int), len(self.knots) - 2)
        return Hats(segments, places - segments, len(self.knots))

    def at(self, positions: Floats, heights: Floats) -> Floats:
        """Beyond the ends the scale never shrinks, and grows at most as the distance does."""
        slopes = np.diff(heights) / np.diff(self.knots)
        below = np.maximum(self.knots[0] - positions, 0) * np.clip(-slopes[0], 0, 1)
        above = np.maximum(positions - self.knots[-1], 0) * np.clip(slopes[-1], 0, 1)
        return np.interp(positions, self.knots, heights) + below + above


@dataclass(frozen=True)
class Hats:
    """A column for each knot, which is 1 there and 0 at the others. A row has two entries."""

    segments: Ints
    fractions: Floats  # of the way along its segment
    width: int

    def matrix(self) -> Floats:
        rows = np.arange(len(self.segments))
        matrix = np.zeros((len(rows), self.width))
        matrix[rows, self.segments] = 1 - self.fractions
        matrix[rows, self.segments + 1] = self.fractions
        return matrix

    def totals(self, values: Floats) -> Floats:
        """`values` times the matrix."""
        later = np.bincount(self.segments, values * self.fractions, self.width)
        totals = np.bincount(self.segments, values, self.width) - later
        totals[1:] += later[:-1]
        return np.asarray(totals, dtype=float)

    def gram(self) -> Floats:
        """From each segment's products of its two columns, since a row's entries sum to 1."""
        products = np.bincount(self.segments, self.fractions * (1 - self.fractions), self.width - 1)
        neighbours = np.diag(products, 1) + np.diag(products, -1)
        sums = self.totals(np.ones(len(self.segments)))
        return neighbours + np.diag(sums - neighbours.sum(axis=0))


def broken_lines(values: Floats, is_factor: bool, n_independent: float) -> list[BrokenLine]:
    """Those worth trying for one covariate. A factor has a knot at each level."""
    centre = float(np.median(values))
    spread = float(np.abs(values - centre).mean())
    if not spread > 1e-9 * abs(centre):  # constant but for rounding
        return []
    positions = np.sort(np.arcsinh((values - centre) / spread))
    if is_factor:
        return [BrokenLine(centre, spread, np.unique(positions))]
    lines = []
    for count in _SEGMENTS:
        if count == 1 or count * _ROWS_PER_SEGMENT <= n_independent:
            ranks = np.linspace(0, len(positions) - 1, count + 1)
            knots = (
                positions[np.floor(ranks).astype(int)] + positions[np.ceil(ranks).astype(int)]
            ) / 2
            lines.append(BrokenLine(centre, spread, np.unique(knots.round(9))))
    return lines


@dataclass(frozen=True)
class Scale:
    """The mean absolute error, as a function of some covariates."""

    lines: dict[Hashable, BrokenLine]
    coefficients: Floats  # the constant, and then each line's heights at its knots
    covariance: Floats  # of the coefficients, beyond that of a constant alone

    @classmethod
    def fit(
        cls, errors: Floats, covariates: Covariates, factors: set[Hashable], n_independent: float
    ) -> "Scale":
        """Add or refine one line at a time, while its score statistic exceeds its cost."""
        sizes = np.abs(errors) + _SMALLEST_SIZE * np.abs(errors).mean()
        share = min(n_independent / len(sizes), 1)
        candidates = []
        for name, values in covariates.items():
            for line in broken_lines(values, name in factors, n_independent):
                hats = line.hats(line.positions(values))
                ridged = hats.gram() + _RIDGE * np.eye(hats.width)
                candidates.append((name, line, hats, np.linalg.inv(ridged)))
        cost_of_looking = 2 * np.log(1 + len(covariates))

        lines: dict[Hashable, BrokenLine] = {}
        for step in range(_MOST_STEPS + 1):
            matrix = _matrix(lines, covariates, len(sizes))
            coefficients, inverse, scores = _gamma_regression(matrix, sizes)
            dispersion = max(scores.var(), 1e-12) / share
            gains = np.full(len(candidates), -np.inf)
            for position, (name, line, hats, own_inverse) in enumerate(candidates):
                if name in lines:
                    n_added = len(line.knots) - len(lines[name].knots)
                    cost = _COST_PER_COEFFICIENT * n_added
                else:
                    n_added = len(line.knots) - 1
                    cost = _COST_PER_COEFFICIENT * n_added + cost_of_looking
                if n_added > 0:
                    totals = hats.totals(scores)
                    gains[position] = totals @ own_inverse @ totals / dispersion - cost
            if step == _MOST_STEPS or not (gains > 0).any():
                break
            name, line, _, _ = candidates[int(gains.argmax())]
            lines[name] = line
        inverse[0, 0] -= 1 / len(sizes)
        return cls(lines, coefficients, dispersion * inverse)

    def at(self, covariates: Covariates, nobs: int) -> Floats:
        logs = np.full(nobs, self.coefficients[0])
        start = 1
        for name, line in self.lines.items():
            stop = start + len(line.knots)
            logs += line.at(line.positions(covariates[name]), self.coefficients[start:stop])
            start = stop
        return np.exp(logs)

    def log_variances(self, covariates: Covariates, nobs: int) -> Floats:
        """What the lines add to the sampling variance of the log of each row's scale."""
        variances = np.zeros(nobs)
        for rows in slices(nobs, _BLOCK_ROWS):
            block = {name: covariates[name][rows] for name in self.lines}
            matrix = _matrix(self.lines, block, len(variances[rows]))
            variances[rows] = np.einsum("ij,ij->i", matrix @ self.covariance, matrix)
        return np.maximum(variances, 0)


def _matrix(lines: Mapping[Hashable, BrokenLine], covariates: Covariates, nobs: int) -> Floats:
    bases = [line.hats(line.positions(covariates[name])).matrix() for name, line in lines.items()]
    return np.column_stack([np.ones(nobs), *bases])


def _gamma_regression(matrix: Floats, sizes: Floats) -> tuple[Floats, Floats, Floats]:
    """Fisher scoring under a log link: coefficients, inverse information, and each row's score."""
    penalties = np.full(matrix.shape[1], _RIDGE)
    penalties[0] = 0
    inverse = np.linalg.inv(matrix.T @ matrix + np.diag(penalties))
    coefficients = np.zeros(matrix.shape[1])
    coefficients[0] = np.log(sizes.mean())
    for _ in range(_MOST_ITERATIONS):
        scores = np.minimum(sizes / np.exp(matrix @ coefficients), _LARGEST_RATIO) - 1
        step = inverse @ (scores @ matrix - penalties * coefficients)
        coefficients += step
        if np.abs(step).max() < _TOLERANCE:
            break
    return coefficients, inverse, scores - scores.mean()


@dataclass(frozen=True)
class Shape:
    """The quantiles of a new error: Student's, moved towards those of the errors seen."""

    mean: float
    deviation: float
    df: float
    trust: float  # the weight of the errors' own quantiles, from 0 to 1
    logits: Floats  # of the chances at which they are kept
    quantiles: Floats
    lower_slope: float  # of the quantiles in the logit, beyond the smallest error
    upper_slope: float

    @classmethod
    def of(cls, errors: Floats, df: float, n_independent: float) -> "Shape":
        nobs = len(errors)
        ordered = np.sort(errors)
        mean = float(errors.mean())
        deviation = float(errors.std())

        # A new error falls below the k-th smallest of n with chance k / (n + 1), whatever the law.
        ranks = np.arange(1, nobs + 1)
        if nobs > _MOST_QUANTILES:
            chances = special.expit(np.log(nobs) * np.linspace(-1, 1, _MOST_QUANTILES))
            ranks = np.unique(np.round(chances * (nobs + 1)).astype(int))
        logits = special.logit(ranks / (nobs + 1))
        quantiles = ordered[ranks - 1]

        # In an exponential tail, the slope is the mean excess over a high threshold.
        count = max(min(_TAIL_ROWS, nobs // 3), 1)
        lower_slope = float(ordered[count] - ordered[:count].mean())
        upper_slope = float(ordered[-count:].mean() - ordered[-count - 1])

        trust = 0.0
        if deviation > 0:
            standard = (errors - mean) / deviation
            squares = standard * standard
            skewness = np.mean(squares * standard)
            excess_kurtosis = np.mean(squares * squares) - 3
            jarque_bera = n_independent * (skewness**2 / 6 + excess_kurtosis**2 / 24)
            trust = 1 - _USUAL_JARQUE_BERA / max(jarque_bera, _USUAL_JARQUE_BERA)
        return cls(mean, deviation, df, trust, logits, quantiles, lower_slope, upper_slope)

    def limits(self, alpha: float) -> tuple[float, float, float]:
        """The lower limit, the median and the upper limit, with alpha / 2 beyond each limit."""
        logit = special.logit(alpha / 2)
        own = np.interp([logit, 0, -logit], self.logits, self.quantiles)
        beyond = max(self.logits[0] - logit, 0)
        own += beyond * np.array([-self.lower_slope, 0, self.upper_slope])
        half = self.deviation * stats.t.isf(alpha / 2, self.df)
        student = self.mean + np.array([-half, 0, half])
        lower, median, upper = self.trust * own + (1 - self.trust) * student
        return lower, median, upper
