"""Limits for a new response about the chosen model, which follow the noise as it is.

`NewResponse` takes errors on rows left out, and `NoiseDistribution` splits them into a `Scale` and
a `Shape`. The log of the scale is a sum of broken lines in a few covariates, such as the mean,
fitted to the absolute errors as a gamma regression. The shape is a table of quantiles of the errors
over their scale. Each departs from equal, normal noise only as far as the errors give evidence.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special, stats

from ..data.values import as_numbers
from ..formulas.encoding import Encoding
from ..formulas.factor import Levels
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, Ints, slices, squared_norms
from ..linalg.leave_one_out import REAL_ONE_MINUS_H, effect_leverages
from ..linalg.validation import held_out_residuals
from ..partitioned.results import on_sample
from ..search.run import Outcome
from .folds import nested_in_groups, plan_folds
from .future import flags_of
from .reference import Estimator, Reference
from .repetition import on_folds

Covariates = Mapping[Hashable, Floats]

# The errors
_MOST_ROWS = 20_000  # in the sample of errors; they give a coverage of 95% to about 0.15 points
_FEWEST_ERRORS = 3
_N_FOLDS = 5  # of a search too wide to have a reference
_EVEN_WEIGHTS = 0.2  # a standard deviation of their logs, below which a typical one serves all
_FEW_PARAMETERS = 20  # the knots of a scale cannot tell more levels apart by their means

# Their scale
_MOST_SCALE_ROWS = 5000  # which tell a scale of ten coefficients to about 3%
_MOST_LEVELS = 12  # of a factor whose levels may each have their own scale
_MEAN = ("mean",)  # names of covariates that no factor can have
_WEIGHT = ("weight",)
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
_ROUNDING = 1e-9  # relative differences between values of a covariate that do not count
_LEAST_DISPERSION = 1e-12  # stands in for zero where all errors have one size

# Their shape
_USUAL_JARQUE_BERA = 3.0  # four normal samples in five have less
_TAIL_ROWS = 8  # whose spacing carries a tail beyond the largest error
_MOST_QUANTILES = 200  # evenly spread in the logit, so that the tails have most


@dataclass(frozen=True)
class NewResponse:
    """What the limits need to know of the noise.

    Notes
    -----
    With m the predicted mean, e its classical standard error, s the fitted scale of the noise and q
    the quantiles of the held-out errors over their scales, the upper limit is

        m + s q(1/2) + sqrt(s^2 (q(1 - alpha/2) - q(1/2))^2 + t^2 e^2),

    and the lower is alike. For equal, normal noise this is the textbook interval. A positive
    family's response is taken in cube roots. Counts and shares have their family's distribution.

    References
    ----------
    Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018), Distribution-free predictive inference
    for regression, for the jackknife and for errors divided by a fitted scale.
    """

    predictor: Predictor
    noise: NoiseDistribution | None  # None where the likelihood's own distribution serves
    by_group: Estimator | None  # whose errors count if larger, as a group's rows err together

    @classmethod
    def of(cls, outcome: Outcome, chosen: Predictor, reference: Predictor | None) -> NewResponse:
        by_group = None
        if outcome.n_groups and chosen.solution.df_resid > 0:
            by_group = Reference(outcome, chosen.model, chosen, outcome.covariance).plain
        if chosen.likelihood.family.has_fixed_scale:
            return cls(chosen, None, by_group)
        in_memory = on_sample(chosen)
        rows = _sample_of_rows(in_memory.design.nobs)
        if chosen.rho:
            errors, means = _serial_errors(chosen, rows)
        elif reference is None:
            errors, means = _errors_of_folds(outcome, chosen, rows)
        else:
            errors, means = _errors_left_out(in_memory, rows)
            errors *= _widening_for_search(chosen, reference)
        return cls(chosen, NoiseDistribution.fit(in_memory, rows, errors, means), by_group)

    def limits(self, on: Encoding, alpha: float) -> tuple[Floats, Floats]:
        """The lower and upper limit for each complete row of `on`."""
        predictor = self.predictor
        regressors = predictor.regressors(on)
        linear = predictor.linear(regressors)
        variances = predictor.dispersion * np.square(
            regressors.matrix @ predictor.solution.root
        ).sum(axis=1)
        if self.by_group:
            variances = np.fmax(variances, self.by_group.std_errors(regressors.matrix)[0] ** 2)
        if self.noise is None:
            variances += predictor.dispersion * regressors.leverages
            return _family_limits(predictor, on, linear, np.sqrt(variances), alpha)
        means = predictor.likelihood.family.mean(linear)
        deviations = np.sqrt(variances) * np.abs(_slopes(predictor, means))
        return self.noise.limits(on, means, deviations, regressors.leverages, alpha)


def _family_limits(
    predictor: Predictor, on: Encoding, linear: Floats, std_errors: Floats, alpha: float
) -> tuple[Floats, Floats]:
    """The limits for a new response, from the likelihood's own distribution."""
    likelihood = predictor.likelihood
    solution = predictor.solution
    design = predictor.design
    dispersions = np.full(on.nobs, likelihood.noise_variance(solution))
    if design.weights is not None:
        errors = solution.residuals() / np.sqrt(design.weights)
        if not likelihood.family.is_counts(design) and _weight_power(errors, design.weights):
            dispersions /= _new_weights(on, design.weights, is_followed=True)
        else:  # they are sampling weights
            dispersions /= design.weights.mean()
    return likelihood.new_response(
        design, linear, std_errors, dispersions, solution.df_resid, alpha, predictor.trials(on)
    )


# The errors. Each function gives those of some rows, and the means predicted for them.


def _sample_of_rows(nobs: int) -> Ints:
    """The positions of all the rows fitted, or of a random sample that is the same on each call."""
    if nobs <= _MOST_ROWS:
        return np.arange(nobs)
    return np.sort(np.random.default_rng(0).choice(nobs, _MOST_ROWS, replace=False))


def _errors_left_out(predictor: Predictor, rows: Ints) -> tuple[Floats, Floats]:
    """Each row's noise, from leaving out the row or its group, and its predicted mean.

    A held-out error also holds the error of the estimates, which the limits add for each new row.
    Its geometric mean with the residual has the variance of the noise alone.

    The scale is fitted to the mean, which must not betray the row's own error. With many
    parameters the fitted mean does, as an outlier lifts its own unit. With few the held-out mean
    does, as it moves in step with the error about one of a few values.
    """
    family = predictor.likelihood.family
    linear = _linear_predictor(predictor, rows)
    means = family.mean(linear)
    residuals = _errors(predictor, rows, means)
    shifts = _shifts_when_left_out(predictor, rows)
    held_out = residuals + shifts * _slopes(predictor, means)
    errors = np.sign(held_out) * np.sqrt(np.abs(held_out * residuals))
    if predictor.solution.n_params > _FEW_PARAMETERS:
        means = family.mean(np.clip(linear - shifts, linear.min(), linear.max()))
    return errors, means


def _widening_for_search(chosen: Predictor, reference: Predictor) -> float:
    """The search has seen the rows left out, so their errors are too small.

    The reference tells the noise's variance v without that bias. A model whose mean squared
    residual is below v has fitted the difference, and errs by as much above v on new rows.
    """
    solution = chosen.solution
    nobs = chosen.design.nobs
    if not chosen.dispersion > 0:
        return 1.0
    expected = 2 * reference.dispersion - solution.rss / nobs
    return float(np.sqrt(max(expected / (chosen.dispersion * (1 + solution.n_params / nobs)), 1)))


def _shifts_when_left_out(predictor: Predictor, rows: Ints) -> Floats:
    """How far each linear predictor falls without its row or group; NaN if it is then unknown."""
    solution = predictor.solution
    triangle = solution.triangle
    block = triangle.rows.take(rows)
    residuals = triangle.residualizer(solution.span) @ block
    groups = predictor.design.groups
    # A model with effects inside the groups predicts only groups that it knows, so rows go.
    if groups is None or nested_in_groups(predictor.encoding, predictor.model.terms):
        leverages = squared_norms(triangle.orthonormalizer(solution.span) @ block)
        one_minus_h = 1 - leverages - effect_leverages(triangle.design.effects, rows)
        held_out = residuals / np.where(one_minus_h > REAL_ONE_MINUS_H, one_minus_h, np.nan)
    else:
        held_out = held_out_residuals(triangle, triangle.chains([solution.columns]), groups)[
            0, rows
        ]
        held_out[held_out == 0] = np.nan  # the effects fit the row alone
    return (held_out - residuals) / np.sqrt(triangle.design.precisions[rows])


def _serial_errors(predictor: Predictor, rows: Ints) -> tuple[Floats, Floats]:
    """Neighbours give away the error of a row left out, so the likelihood tells the variance."""
    means = _linear_predictor(predictor, rows)
    residuals = _errors(predictor, rows, means)
    variance = np.mean(residuals**2 * predictor.design.precisions[rows])
    wanted = predictor.likelihood.noise_variance(predictor.solution)
    return residuals * np.sqrt(wanted / (variance or 1)), means


def _errors_of_folds(outcome: Outcome, chosen: Predictor, rows: Ints) -> tuple[Floats, Floats]:
    """As `_errors_left_out`, with the whole selection repeated in each of a few folds."""
    nobs = chosen.design.nobs
    n_folds = min(_N_FOLDS, outcome.n_groups or nobs)
    try:
        plan = plan_folds(outcome, n_folds, 1, None, np.random.default_rng(0))
        result = on_folds(outcome, plan, n_jobs=None, progress=outcome.progress)
    except ValueError as error:
        warnings.warn(
            "The limits for a new response may be too narrow: their noise is the chosen model's, "
            f"since the selection cannot be repeated on parts of the rows. {error}",
            stacklevel=2,
        )
        return _errors_left_out(chosen, rows)
    means = result.by_row(result.predictions, nobs)[rows]
    share_of_noise = nobs / (nobs + chosen.solution.n_params)
    return _errors(chosen, rows, means) * np.sqrt(share_of_noise), means


def _on_rows(encoding: Encoding, rows: Ints) -> Encoding:
    """The encoding with only some of its rows fitted."""
    if len(rows) == encoding.nobs:
        return encoding
    flags = flags_of(np.flatnonzero(encoding.rows)[rows], len(encoding.rows))
    return replace(encoding, rows=flags, effects={})


def _linear_predictor(predictor: Predictor, rows: Ints) -> Floats:
    return predictor.linear(predictor.unchecked_regressors(_on_rows(predictor.encoding, rows)))


def _errors(predictor: Predictor, rows: Ints, means: Floats) -> Floats:
    """Wilson and Hilferty's cube root makes a gamma response nearly normal."""
    response = predictor.design.response[rows]
    if predictor.likelihood.family.is_positive:
        return 3 * (np.cbrt(response / means) - 1)
    return response - means


def _slopes(predictor: Predictor, means: Floats) -> Floats:
    """The derivative of the mean, on the scale of the errors, in the linear predictor."""
    family = predictor.likelihood.family
    slopes, _ = family.working(means)
    return slopes / means if family.is_positive else slopes


# The law of the noise


@dataclass(frozen=True)
class NoiseDistribution:
    """The law of a continuous response about its mean, in cube roots for a positive family."""

    predictor: Predictor
    weight_power: float  # the scale starts as the weight to this power: 0, or -1/2
    scale: Scale
    shape: Shape

    @classmethod
    def fit(
        cls, predictor: Predictor, rows: Ints, errors: Floats, means: Floats
    ) -> NoiseDistribution | None:
        """Estimate it from some rows' errors, NaN where they have none, and their means."""
        is_known = np.isfinite(errors) & np.isfinite(means)
        rows = rows[is_known]
        means = means[is_known]
        errors = errors[is_known] / _family_scale(predictor, means)
        if len(rows) < _FEWEST_ERRORS or not errors.any() or not predictor.dispersion > 0:
            return None
        weights = predictor.design.precisions[rows]
        weight_power = _weight_power(errors, weights)
        errors = errors / weights**weight_power

        covariates = _covariates(predictor, _on_rows(predictor.encoding, rows), means, weights)
        sources = predictor.encoding.sources
        factors: set[Hashable] = {key for key in sources if isinstance(sources[key], Levels)}
        n_independent = len(rows) / _design_effect(predictor, errors, rows)

        sample = np.arange(len(rows))
        if len(rows) > _MOST_SCALE_ROWS:
            # Evenly spread over the errors' ranks, so that the order of the rows does not matter.
            ranks = (np.arange(_MOST_SCALE_ROWS) + 0.5) * len(rows) / _MOST_SCALE_ROWS
            sample = np.argsort(np.abs(errors))[ranks.astype(int)]
        sampled = {name: values[sample] for name, values in covariates.items()}
        scale = Scale.fit(errors[sample], sampled, factors, min(n_independent, len(sample)))

        scales = scale.at(covariates, len(rows))
        df = min(predictor.solution.df_resid, n_independent)
        shape = Shape.of(errors / scales, df, n_independent)
        return cls(predictor, weight_power, scale, shape)

    def limits(
        self,
        on: Encoding,
        means: Floats,
        deviations: Floats,
        leverages: Floats,
        alpha: float,
    ) -> tuple[Floats, Floats]:
        """`deviations` are the standard errors of the means, on the scale of the errors.

        They lack the error of any absorbed effects whose `leverages` are given. That is taken to
        come from noise like the row's own.
        """
        is_followed = bool(self.weight_power) or _WEIGHT in self.scale.lines
        weights = _new_weights(on, self.predictor.design.precisions, is_followed)
        covariates = _covariates(self.predictor, on, means, weights)
        scales = self.scale.at(covariates, on.nobs)
        scales *= weights**self.weight_power * _family_scale(self.predictor, means)

        # An uncertain scale widens the limits as Student's t does, by its first-order term.
        log_variances = self.scale.log_variances(covariates, on.nobs)
        widening = 1 + log_variances * (1 + stats.norm.isf(alpha / 2) ** 2) / 2
        low, median, high = self.shape.limits(alpha)
        of_effects = scales * self.shape.deviation * np.sqrt(leverages * weights)
        of_mean = stats.t.isf(alpha / 2, self.shape.df) * np.hypot(deviations, of_effects)
        lower = scales * median - np.hypot(scales * widening * (median - low), of_mean)
        upper = scales * median + np.hypot(scales * widening * (high - median), of_mean)
        if self.predictor.likelihood.family.is_positive:
            return means * np.maximum(1 + lower / 3, 0) ** 3, means * (1 + upper / 3) ** 3
        return means + lower, means + upper


def _family_scale(predictor: Predictor, means: Floats) -> Floats:
    """How the family expects the errors to vary with the mean."""
    family = predictor.likelihood.family
    if family.is_positive:
        return np.sqrt(family.variance(means)) / means
    return np.ones(len(means))


def _weight_power(errors: Floats, weights: Floats) -> float:
    """-1/2 if the errors are likelier with the weights as inverse variances; else 0."""
    roots = np.sqrt(weights / np.exp(np.log(weights).mean()))
    return -0.5 if np.abs(errors * roots).mean() < np.abs(errors).mean() else 0.0


def _new_weights(on: Encoding, fitted: Floats, is_followed: bool) -> Floats:
    name = on.dataset.roles.get("weights")
    given = np.full(on.nobs, np.nan)
    if name in on.dataset.variables.columns:
        given = as_numbers(on.dataset.variables[name], "weights")[on.rows]
    return with_unknown_weights(given, fitted, is_followed, name)


def with_unknown_weights(given: Floats, fitted: Floats, is_followed: bool, name: Any) -> Floats:
    """An unknown weight is NaN if the noise follows the weights, and otherwise a typical one."""
    is_known = np.isfinite(given) & (given > 0)
    if not is_followed or np.log(fitted).std() < _EVEN_WEIGHTS:
        return np.where(is_known, given, 1 / np.mean(1 / fitted))
    if not is_known.all():
        warnings.warn(
            "The limits for a new response are NaN where its weight is unknown, since the noise "
            f"follows the weights. Give the new rows' weights in a column named {name!r}.",
            RuntimeWarning,
            stacklevel=2,
        )
    return np.where(is_known, given, np.nan)


def _covariates(
    predictor: Predictor, on: Encoding, means: Floats, weights: Floats
) -> dict[Hashable, Floats]:
    """What the scale may follow: the mean, the weight, and the variable behind each factor."""
    covariates: dict[Hashable, Floats] = {_MEAN: means, _WEIGHT: np.log(weights)}
    rows = np.flatnonzero(on.rows)
    for key, source in predictor.encoding.only([predictor.model]).sources.items():
        if isinstance(source, Levels) and len(source.levels) > _MOST_LEVELS:
            continue
        values = np.asarray(on.values[key])
        if values.ndim == 1:
            covariates[key] = values[rows].astype(float)
        elif values.shape[1]:
            covariates[key] = values[rows, 0].astype(float)
    return covariates


def _design_effect(predictor: Predictor, errors: Floats, rows: Ints) -> float:
    """How many rows tell as much of the noise's variance as one independent row would.

    For normal errors, that is the sum of a row's squared correlations with all rows.
    """
    rho = predictor.rho
    share_sampled = len(rows) / predictor.design.nobs
    serial = 1 + share_sampled * 2 * rho**2 / (1 - rho**2)
    grouped = 1.0
    if predictor.design.groups is not None:
        groups = predictor.design.groups[rows]
        n_pairs = np.square(np.bincount(groups).astype(float)).sum() - len(rows)
        products = np.square(np.bincount(groups, errors)).sum() - errors @ errors
        correlation = min(products / max(n_pairs, 1) / np.mean(errors**2), 1)
        grouped += correlation**2 * n_pairs / len(rows)
    return min(max(serial, grouped), len(rows) / _FEWEST_ERRORS)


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
    def of(cls, errors: Floats, df: float, n_independent: float) -> Shape:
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
        observed = np.interp([logit, 0, -logit], self.logits, self.quantiles)
        beyond = max(self.logits[0] - logit, 0)
        observed += beyond * np.array([-self.lower_slope, 0, self.upper_slope])
        half = self.deviation * stats.t.isf(alpha / 2, self.df)
        student = self.mean + np.array([-half, 0, half])
        lower, median, upper = self.trust * observed + (1 - self.trust) * student
        return lower, median, upper


@dataclass(frozen=True)
class Scale:
    """The mean absolute error, as a function of some covariates."""

    lines: dict[Hashable, BrokenLine]
    coefficients: Floats  # the constant, and then each line's heights at its knots
    covariance: Floats  # of the coefficients, beyond that of a constant alone

    @classmethod
    def fit(
        cls, errors: Floats, covariates: Covariates, factors: set[Hashable], n_independent: float
    ) -> Scale:
        """Add or refine one line at a time, while its score statistic exceeds its cost."""
        sizes = np.abs(errors) + _SMALLEST_SIZE * np.abs(errors).mean()
        share = min(n_independent / len(sizes), 1)
        candidates = {}
        for name, values in covariates.items():
            candidate = Refinements.of(values, name in factors, n_independent)
            if candidate:
                candidates[name] = candidate
        cost_of_looking = 2 * np.log(1 + len(covariates))

        lines: dict[Hashable, BrokenLine] = {}
        for step in range(_MOST_STEPS + 1):
            matrix = _matrix(lines, covariates, len(sizes))
            coefficients, inverse, scores = _gamma_regression(matrix, sizes)
            dispersion = max(scores.var(), _LEAST_DISPERSION) / share
            best_gain = 0.0
            best = {}
            for name, candidate in candidates.items():
                n_knots = 1  # the constant
                entry_cost = cost_of_looking
                if name in lines:
                    n_knots = len(lines[name].knots)
                    entry_cost = 0.0
                for line, statistic in candidate.score_statistics(scores):
                    n_added = len(line.knots) - n_knots
                    gain = statistic / dispersion - _COST_PER_COEFFICIENT * n_added - entry_cost
                    if n_added > 0 and gain > best_gain:
                        best_gain = gain
                        best = {name: line}
            if step == _MOST_STEPS or not best:
                break
            lines.update(best)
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
class BrokenLine:
    """A basis in asinh((value - centre) / spread), in which a power law has straight tails."""

    centre: float
    spread: float
    knots: Floats

    def positions(self, values: Floats) -> Floats:
        return np.arcsinh((values - self.centre) / self.spread)

    def hats(self, positions: Floats) -> Hats:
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
        """The Gram matrix, from each segment's products of two columns that sum to 1."""
        products = np.bincount(self.segments, self.fractions * (1 - self.fractions), self.width - 1)
        neighbours = np.diag(products, 1) + np.diag(products, -1)
        sums = self.totals(np.ones(len(self.segments)))
        return neighbours + np.diag(sums - neighbours.sum(axis=0))


@dataclass(frozen=True)
class Refinements:
    """The broken lines that are worth trying for one covariate, from coarse to fine.

    The finest has the knots of all the others, so only its hats are computed on the rows.
    """

    lines: list[BrokenLine]
    hats: Hats
    forms: list[Floats]  # each line's score statistic, as a quadratic form in the totals of `hats`

    @classmethod
    def of(cls, values: Floats, is_factor: bool, n_independent: float) -> Refinements | None:
        """A factor has a knot at each level. None for a constant."""
        ordered = np.sort(values)
        centre = float(_quantiles(ordered, 2)[1])
        spread = float(np.abs(values - centre).mean())
        if not spread > _ROUNDING * abs(centre):
            return None
        positions = np.arcsinh((ordered - centre) / spread)
        lines = []
        if is_factor:
            lines.append(BrokenLine(centre, spread, np.unique(positions)))
        else:
            for count in _SEGMENTS:
                if count == 1 or count * _ROWS_PER_SEGMENT <= n_independent:
                    knots = np.round(_quantiles(positions, count) / _ROUNDING) * _ROUNDING
                    lines.append(BrokenLine(centre, spread, np.unique(knots)))

        finest = lines[-1]
        hats = finest.hats(finest.positions(values))
        gram = hats.gram()
        forms = []
        for line in lines:
            from_finest = line.hats(finest.knots).matrix()
            information = from_finest.T @ gram @ from_finest + _RIDGE * np.eye(len(line.knots))
            forms.append(from_finest @ np.linalg.solve(information, from_finest.T))
        return cls(lines, hats, forms)

    def score_statistics(self, scores: Floats) -> Iterator[tuple[BrokenLine, float]]:
        """Each line with its statistic, for rows' scores of variance 1."""
        totals = self.hats.totals(scores)
        for line, form in zip(self.lines, self.forms, strict=True):
            yield line, float(totals @ form @ totals)


def _quantiles(ordered: Floats, n_segments: int) -> Floats:
    """The ends of some segments with equal numbers of rows, midway between rows where need be."""
    ranks = np.arange(n_segments + 1) * (len(ordered) - 1) / n_segments
    return (ordered[np.floor(ranks).astype(int)] + ordered[np.ceil(ranks).astype(int)]) / 2
