"""The covariance of estimates whose errors are autocorrelated, in any pattern.

An autoregression is fitted to the residuals, with its order chosen from them too. Its correlation
matrix R gives estimates b = W y the covariance s^2 W R W'. Unlike a kernel estimate, this needs no
bandwidth and also serves smooth regressors such as trends.

Residuals are less autocorrelated than the noise, since the fit takes up its slow waves. So the
autoregression is adjusted until the autocorrelations that it implies for the residuals are those
observed (Worsley and others, 2002).
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, signal
from scipy.sparse.linalg import splu
from statsmodels.tsa.stattools import levinson_durbin, levinson_durbin_pacf

from .arrays import Floats, Ints
from .autoregression import Whitener
from .chronology import Chronology
from .solution import Solution

MAX_ORDER = 24  # two years of months, or a day of hours
ROWS_PER_ORDER = 8
ORDER_PENALTY = 3.0  # for each lag: between those of AIC and BIC, since spare lags cost coverage
LONGEST_MEMORY = 1000  # steps; rows further apart count as independent
MAX_ADJUSTMENTS = 3  # more would chase a unit root that the residuals cannot show


@dataclass(frozen=True)
class Series:
    """A fit laid out in time, with zeros in the gaps and between units. Rows run along axis 1."""

    regressors: Floats  # X, such that `weights` @ X' is the identity
    weights: Floats  # W
    residuals: Floats
    is_present: Floats
    memory: int

    @classmethod
    def of(cls, solution: Solution, chronology: Chronology) -> "Series":
        """Lay out a solution's orthonormal basis and residuals, as before any whitening."""
        design = solution.triangle.design
        basis = solution.triangle.rows.times(solution.triangle.orthonormalizer(solution.span))
        regressors = basis
        weights = basis
        residuals = solution.residuals()
        if design.linearisation.rho:
            whitening = Whitener.of(design, design.linearisation.rho).as_matrix()
            inverse = splu(whitening)
            regressors = inverse.solve(basis.T).T
            weights = basis @ whitening
            residuals = inverse.solve(residuals)

        order = chronology.order()
        ticks = chronology.ticks[order]
        memory = int(min(np.ptp(ticks) + 1, LONGEST_MEMORY))
        is_same_unit = np.diff(chronology.units[order]) == 0
        gaps = np.where(is_same_unit, np.minimum(np.diff(ticks), memory), memory)
        places = np.append(0, np.cumsum(gaps))
        return cls(
            _placed(regressors[:, order], places),
            _placed(weights[:, order], places),
            _placed(residuals[order], places),
            _placed(np.ones(len(order)), places),
            memory,
        )

    @property
    def largest(self) -> float:
        """The largest partial autocorrelation allowed. A longer memory would pass for a trend."""
        return float(1 - 2 / max(self.is_present.sum(), 4))

    def implied(self, partials: Floats, order: int) -> tuple[Floats, Floats]:
        """What some partial autocorrelations imply for noise of variance 1.

        Returns the covariance of the estimates, and the expected lagged products of the residuals
        up to `order`.
        """
        correlations = _autocorrelations(partials, max(self.memory, order + 1))
        kernel = np.concatenate([correlations[:0:-1], correlations])
        smoothed = signal.fftconvolve(self.weights, kernel[None], "same", axes=1) * self.is_present
        covariance = self.weights @ smoothed.T
        # The residuals have the covariance R - X D - D'X', where D = W R - W R W'X' / 2.
        taken = smoothed - covariance @ self.regressors / 2
        products = correlations[: order + 1] * _lagged_products(self.is_present, order)
        products -= _lagged_products(self.regressors, order, taken)
        products -= _lagged_products(taken, order, self.regressors)
        return covariance, products


def serial_covariances(solution: Solution, chronology: Chronology) -> tuple[Floats, list[Floats]]:
    """The covariance of a solution's coordinates, for noise of equal variance.

    The list shows how uncertain that is. It has the covariance again for each partial
    autocorrelation, with that one lowered by its standard error.
    """
    series = Series.of(solution, chronology)
    nobs = solution.triangle.nobs
    longest = int(np.clip(solution.df_resid // ROWS_PER_ORDER, 1, MAX_ORDER))
    products = _lagged_products(series.residuals, longest)
    if not products[0] > 0 or not solution.span.rank:
        return np.zeros((solution.span.rank, solution.span.rank)), []

    # Later lags are judged against what an AR(1) would leave there, which is well below zero.
    observed = _partial_autocorrelations(products)
    partials, covariance, expected = _matched(series, observed[:1], observed[:1], longest)
    excess = observed - _partial_autocorrelations(expected)
    excess[0] = 0
    order = int(np.cumsum(ORDER_PENALTY - solution.df_resid * excess**2).argmin()) + 1
    if order > 1:
        start = np.append(partials, excess[1:order])
        partials, covariance, expected = _matched(series, observed[:order], start, order)

    alternatives = []
    for lag, partial in enumerate(partials):
        lowered = partials.copy()
        lowered[lag] = max(partial - np.sqrt((1 - observed[lag] ** 2) / nobs), -series.largest)
        other, other_expected = series.implied(lowered, 0)
        alternatives.append(other * products[0] / other_expected[0])
    return covariance * products[0] / expected[0], alternatives


def _matched(
    series: Series, observed: Floats, start: Floats, order: int
) -> tuple[Floats, Floats, Floats]:
    """The partial autocorrelations that would leave the `observed` ones, and what they imply."""
    nobs = series.is_present.sum()
    target = observed.copy()
    target[0] += 2 * observed[0] / nobs  # the bias of a ratio (Marriott and Pope, 1954)
    partials = np.clip(start, -series.largest, series.largest)
    covariance, expected = series.implied(partials, order)
    for _ in range(MAX_ADJUSTMENTS):
        shortfall = target - _partial_autocorrelations(expected[: len(partials) + 1])
        if np.abs(shortfall).max() < 0.1 / np.sqrt(nobs):  # a tenth of a standard error
            break
        partials = np.clip(partials + shortfall, -series.largest, series.largest)
        covariance, expected = series.implied(partials, order)
    return partials, covariance, expected


def with_unequal_noise(covariance: Floats, ratio: Floats) -> Floats:
    """A covariance scaled by `ratio`: the sandwich of independent rows over its classical value."""
    sizes, axes = linalg.eigh(covariance)
    root = axes * np.sqrt(np.maximum(sizes, 0)) @ axes.T
    return np.asarray(root @ ratio @ root)


def _placed(values: Floats, places: Ints) -> Floats:
    laid_out = np.zeros((*values.shape[:-1], places[-1] + 1))
    laid_out[..., places] = values
    return laid_out


def _lagged_products(values: Floats, order: int, earlier: Floats | None = None) -> Floats:
    """For each lag from 0, the sum of the values times the `earlier` ones that far back."""
    if earlier is None:
        earlier = values
    length = values.shape[-1]
    products = np.zeros(order + 1)
    for lag in range(min(order + 1, length)):
        products[lag] = np.einsum(
            "...t,...t->...", values[..., lag:], earlier[..., : length - lag]
        ).sum()
    return products


def _partial_autocorrelations(autocovariances: Floats) -> Floats:
    """The partial autocorrelations from lag 1 on."""
    partials = levinson_durbin(autocovariances, len(autocovariances) - 1, isacov=True)[2]
    return np.asarray(partials[1:])


def _autocorrelations(partials: Floats, length: int) -> Floats:
    """The autocorrelations from lag 0 of the autoregression with these partial ones."""
    coefficients, first = levinson_durbin_pacf(np.append(1, partials))
    poles = np.append(1, -coefficients)
    state = signal.lfiltic([1], poles, first[:0:-1])
    later = signal.lfilter([1], poles, np.zeros(length), zi=state)[0]
    return np.concatenate([first, later])[:length]
