"""Generalized linear models: the deviance takes the place of the RSS."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from statsmodels.genmod.families import links

from ..arguments import counted
from ..criteria.table import Statistics
from ..formulas.columns import ModelColumns, design_for
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model, needs_one_response
from ..linalg.arrays import Bools, Floats
from ..linalg.design import Columns, Design, union
from ..linalg.effects import AbsorbedFactor, Effects
from ..linalg.glm import Family, Fits, hessians
from ..linalg.solution import Solution
from ..linalg.span import Span
from ..linalg.subsets import Terms
from ..linalg.triangle import batches
from .base import Candidates, FitStatistics, HeldOutLoss, Likelihood, largest
from .glm_fits import Fitter, GLMScorer, with_directions
from .glm_noise import (
    Dispersion,
    draw_responses,
    estimate_dispersion,
    is_binary,
    is_counts,
    response_quantiles,
)

MAX_GROUP_ROWS = 2 * 10**8  # groups times rows, since group_cv refits
_MOST_COLUMNS_FOR_DISPERSION = 0.8  # as a share of the rows; more leave too few residuals
_PINNED = 1e-7  # times the mean response; separation brings a mean nearer to its response than this
# A fit stops with the log mean of a level without events above the first of these, and with its
# standard error above the second.
_LEAST_LOG_MEAN = -45
_DIVERGING_ERROR = 500
_ONE_STEP = np.e  # the coefficients take such a mean one Newton step lower than the errors do
_MOST_VARIANCE = 1e300  # keeps a wild extrapolation finite


@dataclass(frozen=True)
class GLMMeasure(FitStatistics):
    quasi_scale: float = 1.0


@dataclass(frozen=True)
class GLM(Likelihood):
    """`sigma2` is a known dispersion. `scale` is what a user's fit had: "x2", "dev" or a number."""

    family: Family = field(kw_only=True)
    scale: str | float | None = field(default=None, kw_only=True)

    name = "a model with family="
    is_gaussian = False
    columns = (
        "n_params",
        "deviance",
        "optimism",
        "cp",
        "llf",
        "aic",
        "bic",
        "aicc",
        "hqic",
        "ebic",
        "loocv",
        "group_cv",
    )

    def design(
        self, encoding: Encoding, model: Model, model_columns: Sequence[ModelColumns]
    ) -> Design:
        observed = self.observed(encoding, model)
        response = observed.response
        is_at_bound = self.family.has_fixed_scale and response[0] in self.family.bounds
        if is_at_bound and not np.ptp(response):
            raise ValueError(
                f"{model.response} is {response[0]:g} in every row fitted, so there is nothing to "
                "explain."
            )
        design = design_for(encoding, model.responses, model_columns)
        return replace(
            design, response=response, trials=observed.trials, offset=self.known(encoding)
        )

    def observed(self, encoding: Encoding, model: Model) -> Design:
        kind = self.family.kind
        if len(model.responses) > 1 and kind != "binomial":
            raise needs_one_response(model.formula)
        design = super().observed(encoding, model)
        if len(model.responses) == 1:
            outside = design.response[self.family.outside(design.response)]
            self._refuse_outside(model.responses[0], outside, _RANGES.get(kind, "above 0"))
            return design

        counts = [encoding.responses[code][encoding.rows, 0] for code in model.responses]
        for code, values in zip(model.responses, counts, strict=True):
            self._refuse_outside(code, values[values < 0], "at least 0")
        trials = counts[0] + counts[1]
        return replace(design, response=counts[0] / trials, trials=trials)

    def _refuse_outside(self, code: str, outside: Floats, allowed: str) -> None:
        if len(outside):
            raise ValueError(
                f"{code} is outside the range of the {self.family.kind} family in "
                f"{counted(len(outside), 'row')}, such as {outside[0]:g}. It must be {allowed}."
            )

    def known(self, encoding: Encoding) -> Floats:
        total = np.zeros(len(encoding.rows))
        offset = encoding.dataset.numbers("offset")
        if offset is not None:
            total += offset
        exposure = encoding.dataset.numbers("exposure")
        if exposure is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                total += np.log(exposure)
        return total[encoding.rows]

    def outcomes(self, design: Design) -> list[Bools]:
        if not self.family.has_fixed_scale:
            return []
        return [design.response != bound for bound in self.family.bounds if np.isfinite(bound)]

    def validates(self, design: Design, criterion: str, is_needed: bool) -> bool:
        if criterion != "group_cv" or design.groups is None:
            return True
        work = design.nobs * (int(design.groups.max()) + 1)
        if is_needed and work > MAX_GROUP_ROWS:
            raise ValueError(
                "With family=, group_cv refits each model for each group, and groups times rows "
                f"is {work:,}; the limit is {MAX_GROUP_ROWS:,}. Choose by criterion='bic', or "
                "merge the groups into a few folds."
            )
        return is_needed or work <= MAX_GROUP_ROWS / 100

    def needs_pilot(self, design: Design, terms: Terms) -> bool:
        """Whether a search needs a dispersion that the whole formula leaves too few rows for."""
        is_known = isinstance(self.sigma2, float) or is_binary(self.family, design)
        return self.family.has_fixed_scale and not is_known and not _leaves_residuals(design, terms)

    def estimate_dispersion(self, design: Design, pearson: float, df_resid: int) -> Dispersion:
        """By the rule for the family, unless the user has stated the dispersion."""
        found = estimate_dispersion(self.family, design, pearson, df_resid, self.scale is not None)
        for stated in (self.sigma2, self.scale):
            if isinstance(stated, float) and self.family.has_fixed_scale:
                is_overdispersed = found.is_overdispersed and stated > 1
                return Dispersion(stated, stated, stated, is_overdispersed)
            if isinstance(stated, float):
                return replace(found, value=stated, noise=stated)
        return found

    def dispersion_with_value(self, design: Design, value: float, df_resid: int) -> Dispersion:
        """The other forms of an estimate of which only the value was kept."""
        pearson = value * df_resid
        if design.weights is not None and self.scale is None and is_counts(self.family, design):
            pearson *= design.weights.mean() / np.average(design.weights, weights=design.weights)
        return self.estimate_dispersion(design, pearson, df_resid)

    def measure(self, candidates: Candidates) -> list[FitStatistics]:
        design = candidates.design
        saturated = self._saturated(design)
        measures: list[FitStatistics] = []
        for batch in batches(candidates.models):
            fitter = Fitter.of(design, self.family, union([candidates.base, *batch]))
            validators = _validators(fitter, candidates)
            start = None
            for chain in fitter.triangle.chains(batch, candidates.base):
                basis = fitter.basis(chain.span)
                for member, rank in zip(chain.members, chain.ranks.tolist(), strict=True):
                    fits = fitter.fit(basis[None, :rank], start)
                    if fitter.fails(fits)[0]:
                        measures.append(self._failed(fitter, fits, chain.span, rank, candidates))
                        continue
                    linear = fits.linear[0]
                    diverging: Columns = ()
                    if fits.is_separated[0]:
                        diverging = fitter.diverging(chain.span, fits.steps[0])
                    else:
                        start = linear
                    validated = {}
                    for name, validator in validators.items():
                        arguments = (name, batch[member], candidates.base)
                        if validator is fitter:
                            validated[name] = fitter.validated(*arguments, basis[:rank], linear)
                        else:
                            validated[name] = _validated_anew(validator, *arguments)
                    pearson = float(fitter.pearson(linear))
                    dispersion = self.estimate_dispersion(design, pearson, design.nobs - rank)
                    measure = GLMMeasure(
                        rank,
                        fits.deviances[0],
                        validated,
                        self.llf(design, saturated, fits.deviances[0], pearson, rank),
                        dispersion=dispersion.value,
                        diverging=diverging,
                        quasi_scale=dispersion.quasi_scale,
                    )
                    measures.append(measure)
        return measures

    def _failed(
        self, fitter: Fitter, fits: Fits, span: Span, rank: int, candidates: Candidates
    ) -> FitStatistics:
        failure = f"does not converge under the {self.family.link_name} link"
        if fits.is_converged[0]:
            failure = "separates the response completely"
        return GLMMeasure(
            rank,
            np.nan,
            dict.fromkeys(candidates.validations, HeldOutLoss(np.nan)),
            np.nan,
            diverging=fitter.diverging(span, fits.steps[0]),
            failure=failure,
        )

    def statistics(self, nobs: int, log_det: Any, measures: Sequence[FitStatistics]) -> Statistics:
        usable = [measure for measure in measures if not np.isnan(measure.dispersion)]
        if not usable:
            return Statistics(nobs, sigma2=np.nan, dk_params=self.dk_params)
        fullest = largest(usable)
        assert isinstance(fullest, GLMMeasure)
        return Statistics(
            nobs,
            sigma2=fullest.dispersion,
            dk_params=self.dk_params,
            quasi_scale=fullest.quasi_scale,
        )

    def scorer(self, design: Design, terms: Terms, criterion: str) -> "GLMScorer":
        fitter = Fitter.of(design, self.family, terms.whole)
        span = fitter.triangle.span(terms.whole)
        statistics = replace(self._statistics_of_search(design, terms), n_searched=len(terms))
        saturated = self._saturated(design)
        is_full_rank = span.rank == len(terms.whole)
        start = None
        if 2 * span.rank < design.nobs:
            whole = fitter.fit(fitter.basis(span)[None])
            if not (fitter.fails(whole) | whole.is_separated)[0]:
                start = whole.linear[0]
        return GLMScorer(
            terms,
            criterion,
            statistics,
            fitter.triangle,
            is_full_rank,
            partial(self.llf, design, saturated),
            fitter,
            saturated,
            start,
        )

    def llf(
        self, design: Design, saturated: float, deviance: float, pearson: float, n_params: int
    ) -> float:
        """statsmodels': where the family has a scale, at the model's own Pearson estimate."""
        if self.family.has_fixed_scale:
            return saturated - deviance / 2
        is_linear = getattr(self.family.source.link, "power", 0) == 1
        divisor = design.nobs - n_params
        if self.family.kind == "Gaussian" and is_linear:  # statsmodels then agrees with OLS
            divisor = design.nobs
        if divisor <= 0 or not pearson > 0:
            return np.nan
        scale = pearson / divisor
        saturated = self.family.saturated_llf(design.response, design.weights, None, scale)
        return saturated - deviance / scale / 2

    def linearised(self, design: Design, columns: Columns) -> Design:
        fitter = Fitter.of(design, self.family, columns)
        basis = fitter.basis(fitter.triangle.span(columns))
        fits = fitter.fit(basis[None])
        if fitter.fails(fits)[0]:
            raise ValueError(
                "The model separates the response completely or does not converge under the "
                f"{self.family.link_name} link, so it has no estimates."
            )
        linear = fits.linear[0]
        means = self.family.mean(linear)
        slopes, information = self.family.working(means)
        weights = information * design.precisions
        residuals = (design.response - means) / slopes
        is_at_edge = fitter.newton.is_at_edge(linear, design.precisions)
        if is_at_edge:
            # On an edge the score is not zero, and least squares would take one step across it.
            hessian = hessians(basis[None], weights[None])[0]
            residuals -= np.linalg.solve(hessian, basis @ (weights * residuals)) @ basis
        is_exact = np.abs(means - design.response) < _PINNED * np.abs(design.response).mean()
        is_pinned = fits.is_separated[0] & is_exact & np.isin(design.response, self.family.bounds)
        pinned_dispersion = 1.0
        if is_pinned.any() and not self.family.fits_as_format_2:
            pearson = float(fitter.pearson(linear))
            df_resid = max(design.nobs - len(basis), 1)
            pinned_dispersion = self.estimate_dispersion(design, pearson, df_resid).value
        return replace(
            design,
            response=linear - fitter.newton.offset + residuals,
            weights=weights,
            trials=None,
            pinned=np.flatnonzero(is_pinned),
            pinned_dispersion=pinned_dispersion,
            curvatures=self.family.exact_curvatures(design.response, means),
            is_binary=is_binary(self.family, design),
            is_at_edge=is_at_edge,
            n_steps=fits.n_steps,
            original=design,
        )

    def dispersion(self, solution: Solution) -> float:
        return self._dispersion_of(solution).value

    def noise_variance(self, solution: Solution) -> float:
        return self._dispersion_of(solution).noise

    def _dispersion_of(self, solution: Solution) -> Dispersion:
        """The RSS of a linearised design is the Pearson statistic."""
        design = solution.triangle.design
        return self.estimate_dispersion(design.original or design, solution.rss, solution.df_resid)

    def scale_of_llf(self, solution: Solution) -> float:
        """The `scale` of statsmodels' fit."""
        if isinstance(self.scale, float):
            return self.scale
        if self.scale == "dev":
            design = solution.triangle.design
            assert design.original
            linear = design.response - solution.residuals() / np.sqrt(design.precisions)
            if design.offset is not None:
                linear = linear + design.offset
            return float(self.losses(design.original, self.mean(linear)).sum() / solution.df_resid)
        if self.scale is None and self.family.has_fixed_scale:
            return 1.0
        return Likelihood.dispersion(self, solution)

    def mean(self, linear: Floats) -> Floats:
        return self.family.mean(linear)

    def natural(self, means: Floats) -> Floats:
        return self.family.natural(means)

    def losses(self, observed: Design, means: Floats) -> Floats:
        return observed.precisions * self.family.deviances(observed.response, means)

    def with_own_effects(
        self, design: Design, linear: Floats, factors: Sequence[AbsorbedFactor]
    ) -> Floats:
        dummies = Effects.of(factors, None).dummies(slice(None)).toarray()
        vectors, sizes, _ = np.linalg.svd(dummies, full_matrices=False)
        return with_directions(self.family, design, linear, vectors[:, sizes > 1e-8].T)

    def noise(
        self,
        design: Design,
        solution: Solution,
        means: Floats,
        variance: float,
        rng: np.random.Generator,
    ) -> Floats:
        return draw_responses(self.family, design, means, variance, rng) - means

    def written(self, design: Design, response: Floats) -> list[Floats]:
        response = np.clip(response, *self.family.bounds)
        columns = [response]
        if design.trials is not None:
            columns = [response * design.trials, (1 - response) * design.trials]
        if is_counts(self.family, design):  # a mean plus its noise is whole only to rounding
            return [np.round(column) for column in columns]
        return columns

    def limits(self, linear: Floats, half: Floats) -> tuple[Floats, Floats]:
        """Where the link has no mean for an end, the limit is that of the range."""
        low, high = self.family.bounds
        means = self.mean(linear)
        sign = np.sign(self.family.working(np.nan_to_num(means, nan=0.5))[0])
        lower = self.mean(linear - sign * half)
        upper = self.mean(linear + sign * half)
        # Without events Wald's limit is infinite. The score test's is z² over the exposure.
        with np.errstate(over="ignore"):
            upper = np.where(self._has_no_events(linear, half), _ONE_STEP * means * half**2, upper)
        lower = np.where(lower <= means, lower, low)
        upper = np.where(upper >= means, upper, high)
        is_unknown = np.isnan(means) | np.isnan(half)
        return np.where(is_unknown, np.nan, lower), np.where(is_unknown, np.nan, upper)

    def _has_no_events(self, linear: Floats, errors: Floats) -> Bools:
        """The rows whose log mean is minus infinity in truth, as in a level of zero counts."""
        if self.family.kind not in ("poisson", "negative binomial"):
            return np.zeros(np.shape(linear), dtype=bool)
        is_log = isinstance(self.family.source.link, links.Log)
        return is_log & (linear > _LEAST_LOG_MEAN) & (linear < 0) & (errors > _DIVERGING_ERROR)

    def new_response(
        self,
        design: Design,
        linear: Floats,
        deviations: Floats,
        dispersions: Floats,
        df: float,
        alpha: float,
        trials: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """From the family's distribution, with the variance of the estimated mean added.

        `trials` are those of the new rows, for a share; NaN where they are not known.
        """
        linear, deviations, dispersions = np.broadcast_arrays(linear, deviations, dispersions)
        known = np.isfinite(self.mean(linear) + deviations + dispersions)
        linear = linear[known]
        deviations = deviations[known]
        if trials is not None:
            trials = trials[known]
        means = self.mean(linear)
        with np.errstate(over="ignore"):
            mean_variances = np.square(self.family.working(means)[0] * deviations)
            mean_variances = np.minimum(mean_variances, _MOST_VARIANCE)

        # A level without events gets Jeffreys' posterior, which is that of half an event.
        is_empty = self._has_no_events(linear, deviations)
        means[is_empty] *= _ONE_STEP * deviations[is_empty] ** 2 / 2
        mean_variances[is_empty] = 2 * means[is_empty] ** 2

        tails = np.array([alpha / 2, 1 - alpha / 2])
        limits = np.full((2, len(known)), np.nan)
        limits[:, known] = response_quantiles(
            self.family, design, means, mean_variances, dispersions[known], trials, tails
        )
        return limits[0], limits[1]

    def _saturated(self, design: Design) -> float:
        if not self.family.has_fixed_scale:
            return np.nan
        return self.family.saturated_llf(design.response, design.weights, design.trials)

    def _statistics_of_search(self, design: Design, terms: Terms) -> Statistics:
        """With the whole formula's dispersion; the smallest model's if that leaves few rows."""
        if is_binary(self.family, design) and self.scale is None:
            known = self.estimate_dispersion(design, np.nan, design.nobs)
            return Statistics(
                design.nobs,
                sigma2=known.value,
                dk_params=self.dk_params,
                quasi_scale=known.quasi_scale,
            )
        models = [terms.base]
        if _leaves_residuals(design, terms):
            models.append(terms.whole)
        return self.statistics(design.nobs, 0, self.measure(Candidates(design, models)))


def _leaves_residuals(design: Design, terms: Terms) -> bool:
    return len(terms.whole) < _MOST_COLUMNS_FOR_DISPERSION * design.nobs


def _validators(fitter: Fitter, candidates: Candidates) -> dict[str, Fitter]:
    """For each criterion that cross-validates, a fitter on the rows that it uses."""
    validators = {}
    for name, rows in candidates.validations.items():
        if rows is None:
            validators[name] = fitter
        else:
            design = fitter.design.take(np.flatnonzero(rows))
            columns = tuple(fitter.triangle.positions)
            validators[name] = Fitter.of(design, fitter.newton.family, columns)
    return validators


_RANGES = {
    "binomial": "0 or 1, two labels, or written as 'successes + failures ~ ...'",
    **dict.fromkeys(["poisson", "negative binomial"], "at least 0"),
}


def _validated_anew(fitter: Fitter, criterion: str, model: Columns, base: Columns) -> HeldOutLoss:
    basis = fitter.basis(fitter.triangle.span(model))
    fits = fitter.fit(basis[None])
    if fitter.fails(fits)[0]:
        return HeldOutLoss(np.nan)
    return fitter.validated(criterion, model, base, basis, fits.linear[0])
