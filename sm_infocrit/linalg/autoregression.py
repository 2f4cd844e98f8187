"""Regression with autocorrelated errors.

A row that comes g steps after the last is whitened as
(z - rho^g z') sqrt((1 - rho^2) / (1 - rho^2g)), so the Gram matrix at any rho is a combination of a
few that are summed once. They are kept in an orthonormal basis, where even a rho near 1 leaves them
well conditioned.

An autoregression is fitted to the residuals, with its order chosen from them too. Its correlation
matrix R gives estimates b = W y the covariance s^2 W R W'. Unlike a kernel estimate, this needs no
bandwidth and also serves smooth regressors such as trends.

Residuals are less autocorrelated than the noise, since the fit takes up its slow waves. So the
autoregression is adjusted until the autocorrelations that it implies for the residuals are those
observed (Worsley and others, 2002).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, signal, sparse
from scipy.optimize.elementwise import find_minimum
from scipy.sparse.linalg import splu
from statsmodels.tsa.stattools import levinson_durbin, levinson_durbin_pacf

from .arrays import Floats, Ints, RowIndex, slices
from .chronology import Chronology
from .design import Column, Columns, Design, Fill, Linearisation
from .solution import Solution
from .span import Span
from .triangle import Triangle

_GRID = np.linspace(-5, 7, 25)  # of atanh(rho)
MAX_ORDER = 24  # two years of months, or a day of hours
ROWS_PER_ORDER = 8
ORDER_PENALTY = 3.0  # for each lag: between those of AIC and BIC, since spare lags cost coverage
LONGEST_MEMORY = 1000  # steps; rows further apart count as independent
MAX_ADJUSTMENTS = 3  # more would chase a unit root that the residuals cannot show


def predecessors(chronology: Chronology) -> tuple[Ints, Floats]:
    """Each row's predecessor and the steps since; itself and infinity for a unit's first row."""
    earlier, gaps = np.arange(len(chronology.ticks)), np.full(len(chronology.ticks), np.inf)
    for later, before, distances in chronology.pairs(np.inf):
        earlier[later], gaps[later] = before, distances
        break
    return earlier, gaps


def decay(rho: Floats | float, gaps: Floats) -> tuple[Floats, Floats]:
    """The share of an error left after each gap, and the factor that standardizes what is new."""
    carried = np.where(np.isinf(gaps), 0, rho ** np.where(np.isinf(gaps), 0, gaps))
    return carried, np.sqrt((1 - np.square(rho)) / (1 - carried**2))


@dataclass(frozen=True)
class Profile:
    triangle: Triangle
    axes: (
        Floats  # orthonormal, in the triangle's coordinates, spanning every column and the response
    )
    grams: Floats  # by gap: of the rows, of their products with their predecessors, and of those
    gaps: Floats
    counts: Ints

    @classmethod
    def of(cls, design: Design, columns: Sequence[Column]) -> "Profile":
        assert design.chronology
        triangle = Triangle.of(design, columns)
        span = triangle.span(columns)
        axes, to_axes, rest = (
            span.basis,
            triangle.orthonormalizer(span),
            span.residual(triangle.response),
        )
        if rest @ rest > triangle.rss_floor(np.inf):
            axes = np.column_stack([axes, rest / np.linalg.norm(rest)])
            to_axes = np.vstack([to_axes, triangle.residualizer(span) / np.linalg.norm(rest)])
        earlier, each = predecessors(design.chronology)
        gaps, classes, counts = np.unique(each, return_inverse=True, return_counts=True)
        grams = np.zeros((len(gaps), 3, len(to_axes), len(to_axes)))
        for gram, rows in zip(
            grams, np.split(np.argsort(classes, kind="stable"), np.cumsum(counts)[:-1]), strict=True
        ):
            for part in slices(len(rows), 4096):
                own, before = (
                    to_axes @ triangle.rows.take(r) for r in (rows[part], earlier[rows[part]])
                )
                gram += [own @ own.T, own @ before.T + before @ own.T, before @ before.T]
        return cls(triangle, axes, grams, gaps, counts)

    def maximise(self, models: Sequence[Columns]) -> tuple[Ints, Floats, Floats, Floats]:
        """Each model's rank, rho, whitened RSS, and log determinant of the errors' correlation."""
        size = max(
            1, 2**21 // (max(len(_GRID), 3 * len(self.gaps)) * (max(map(len, models)) + 1) ** 2)
        )
        parts = [
            self._maximise([self.triangle.span(model) for model in models[part]])
            for part in slices(len(models), size)
        ]
        ranks, *rest = np.concatenate(parts, axis=1)
        return (ranks.astype(int), *rest)

    def _maximise(self, spans: Sequence[Span]) -> Floats:
        triangle, width = self.triangle, max(span.rank for span in spans) + 1
        maps, padding, sums = (
            np.zeros((len(spans), width, self.axes.shape[1])),
            np.ones((len(spans), width)),
            [],
        )
        for own, pads, span in zip(maps, padding, spans, strict=True):
            residual = span.residual(triangle.response)
            sums.append(
                residual
                @ residual
                * (residual @ residual > triangle.rss_floor(triangle.response_norm))
            )
            own[: span.rank], pads[: span.rank] = span.basis.T @ self.axes, 0
            own[-1], pads[-1] = (
                (residual @ self.axes / np.sqrt(sums[-1]), 0) if sums[-1] else (0, 1)
            )
        grams = (
            maps[:, None]
            @ self.grams.reshape(-1, *self.grams.shape[2:])
            @ maps.transpose(0, 2, 1)[:, None]
        )
        grams, diagonal = grams.reshape(len(spans), -1, width * width), np.arange(width)

        def shares_and_log_dets(angles: Floats, models: Ints) -> tuple[Floats, Floats]:
            """`angles` has a row for each model."""
            carried, scales = decay(np.tanh(angles)[..., None], self.gaps)
            weights = np.stack([scales**2, -carried * scales**2, (carried * scales) ** 2], axis=-1)
            whitened = (weights.reshape(*angles.shape, -1) @ grams[models]).reshape(
                *angles.shape, width, width
            )
            whitened[..., diagonal, diagonal] += padding[models, None] + 1e-14
            return np.linalg.cholesky(whitened)[..., -1, -1] ** 2, -2 * np.log(scales) @ self.counts

        def loss(angles: Floats, models: Ints) -> Floats:
            shares, log_dets = shares_and_log_dets(angles.reshape(len(models), -1), models)
            return (triangle.nobs * np.log(shares) + log_dets).reshape(angles.shape)

        models = np.arange(len(spans))
        best = loss(np.tile(_GRID, (len(spans), 1)), models).argmin(axis=1)
        middle = np.clip(best, 1, len(_GRID) - 2)
        found = find_minimum(
            loss,
            [_GRID[middle + step] for step in (-1, 0, 1)],
            args=(models,),
            tolerances={"xatol": 1e-6},
        )
        angles = np.where(best == middle, found.x, _GRID[best]) * (np.array(sums) > 0)
        shares, log_dets = shares_and_log_dets(np.nan_to_num(angles)[:, None], models)
        return np.array(
            [[span.rank for span in spans], np.tanh(angles), shares[:, 0] * sums, log_dets[:, 0]]
        )


@dataclass(frozen=True)
class Whitener:
    """Makes AR(1) errors independent: `own` times each row, less `before` times its `earlier`."""

    own: Floats
    before: Floats
    earlier: Ints

    @classmethod
    def of(cls, design: Design, rho: float) -> "Whitener":
        assert design.chronology
        earlier, gaps = predecessors(design.chronology)
        (carried, scales), roots = (
            decay(rho, gaps),
            np.ones(design.nobs) if design.weights is None else np.sqrt(design.weights),
        )
        return cls(scales * roots, scales * carried * roots[earlier], earlier)

    def whitened(self, design: Design, rho: float) -> Design:
        def filler(columns: Sequence[Column]) -> Fill:
            fill = design.filler(columns)

            def fill_whitened(rows: RowIndex, out: Floats) -> None:
                before = np.empty((len(columns), out.shape[1]))
                fill(rows, out)
                fill(self.earlier[rows], before)
                out[: len(columns)] = (
                    out[: len(columns)] * self.own[rows] - before * self.before[rows]
                )

            return fill_whitened

        response = design.response * self.own - design.response[self.earlier] * self.before
        return replace(
            design,
            filler=filler,
            response=response,
            weights=None,
            centred=False,
            linearisation=Linearisation(rho),
        )


def draw_errors(chronology: Chronology, rho: float, rng: np.random.Generator) -> Floats:
    """Stationary, with innovations of variance 1."""
    order, (carried, scales) = chronology.order(), decay(rho, predecessors(chronology)[1])
    carried, errors = carried[order], rng.standard_normal(len(order)) / scales[order]
    starts = np.flatnonzero(
        (carried != rho) | (np.arange(len(order)) == 0)
    )  # of the stretches without a gap
    for start, stop in zip(starts, [*starts[1:], len(order)], strict=True):
        errors[start] += carried[start] * errors[start - 1]
        errors[start:stop] = signal.lfilter([1], [1, -rho], errors[start:stop])
    return errors[np.argsort(order)]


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
        """For the coordinates of a solution in its orthonormal basis, before any whitening."""
        design = solution.triangle.design
        basis = solution.triangle.rows.times(solution.triangle.orthonormalizer(solution.span))
        regressors = basis
        weights = basis
        residuals = solution.residuals()
        if design.linearisation.rho:
            whitening = _as_matrix(Whitener.of(design, design.linearisation.rho))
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


def _as_matrix(whitener: Whitener) -> sparse.csc_array:
    rows = np.arange(len(whitener.own))
    earlier = sparse.csc_array((whitener.before, (rows, whitener.earlier)), (len(rows), len(rows)))
    return sparse.csc_array(sparse.diags_array(whitener.own) - earlier)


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
    """From lag 1 on."""
    partials = levinson_durbin(autocovariances, len(autocovariances) - 1, isacov=True)[2]
    return np.asarray(partials[1:])


def _autocorrelations(partials: Floats, length: int) -> Floats:
    """From lag 0, of the autoregression with these partial autocorrelations."""
    coefficients, first = levinson_durbin_pacf(np.append(1, partials))
    poles = np.append(1, -coefficients)
    state = signal.lfiltic([1], poles, first[:0:-1])
    later = signal.lfilter([1], poles, np.zeros(length), zi=state)[0]
    return np.concatenate([first, later])[:length]
