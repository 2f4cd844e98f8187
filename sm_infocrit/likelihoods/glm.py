"""Generalized linear models: the deviance takes the place of the RSS."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import generalized_linear_model as sm_glm
from statsmodels.tools.sm_exceptions import DomainWarning

from ..criteria.table import QUANTITIES, Statistics
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model
from ..linalg.arrays import Floats
from ..linalg.covariance import Covariance
from ..linalg.design import Columns, Design, union
from ..linalg.effects import AbsorbedFactor, Effects
from ..linalg.family import ONE_STEP, Family
from ..linalg.glm import Fits, hessians
from ..linalg.solution import Solution
from ..linalg.span import Span
from ..linalg.subsets import Terms
from ..linalg.triangle import batches
from .base import Candidates, FitStatistics, HeldOutLoss, Likelihood, largest
from .designs import observed_design
from .glm_fits import Fitter, GLMScorer, with_directions
from .glm_noise import (
    Dispersion,
    draw_responses,
    estimate_dispersion,
    response_quantiles,
)
from .predictor import Predictor
from .results import formula_model, set_covariance

MAX_GROUP_ROWS = 2 * 10**8  # groups times rows, since group_cv refits
_MOST_COLUMNS_FOR_DISPERSION = 0.8  # as a share of the rows; more leave too few residuals
_PINNED = 1e-7  # times the mean response; separation brings a mean nearer to its response than this
_ROLES = {"var_weights": "weights", "offset": "offset", "exposure": "exposure"}
_MOST_VARIANCE = 1e300  # keeps a wild extrapolation finite


@dataclass(frozen=True)
class GLM(Likelihood):
    """`sigma2` is a known dispersion. `scale` is what a user's fit had: "x2", "dev" or a number."""

    scale: str | float | None = field(default=None, kw_only=True)

    name = "a model with family="
    is_gaussian = False
    robust_kind = "HC3"  # skewed residuals need the larger correction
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
        "ehqic",
        "loocv",
        "group_cv",
    )

    @property
    def failure(self) -> str:
        link = self.family.link_name
        return f"separates the response completely or does not converge under the {link} link"

    @property
    def why_not_validated(self) -> str:
        return (
            f"Under the {self.family.link_name} link, a fit without some rows does not converge or "
            "gives them no valid mean. Use another link, or choose by cp."
        )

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
        is_known = isinstance(self.sigma2, float) or self.family.is_binary(design)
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

    def quasi_scale(self, encoding: Encoding, chosen: Model, table: dict[str, Any]) -> float:
        return self._dispersion_of_table(encoding, chosen, table).quasi_scale

    def _dispersion_of_table(
        self, encoding: Encoding, chosen: Model, table: dict[str, Any]
    ) -> Dispersion:
        """The dispersion behind a table, read back from its optimism of 2 φ p / n."""
        observed = observed_design(encoding, chosen, self.family)
        fullest = int(np.argmax(np.where(np.isnan(table["llf"]), -1, table["n_params"])))
        n_params = int(table["n_params"][fullest])
        df_resid = observed.nobs - n_params
        value = table["optimism"][fullest] * observed.nobs / (2 * max(n_params, 1))
        pearson = value * df_resid
        weights = observed.weights
        if weights is not None and self.scale is None and self.family.is_counts(observed):
            pearson *= weights.mean() / np.average(weights, weights=weights)
        return self.estimate_dispersion(observed, pearson, df_resid)

    def default_errors(
        self,
        encoding: Encoding,
        chosen: Model,
        table: dict[str, Any],
        criterion: str,
        covariance: Covariance,
    ) -> tuple[Covariance, list[str]]:
        """A family fixes the variance. Errors are robust where the response or weights belie it."""
        remarks = []
        for code, label in encoding.successes.items():
            remarks.append(f"The model is for the chance that {code} is {label!r}.")

        is_users_fit = bool(encoding.dataset.given)
        if self.family.has_fixed_scale and not covariance.is_named and not is_users_fit:
            cause = self._why_robust(encoding, chosen, table)
            if cause or "weights" in encoding.dataset.roles:
                covariance = replace(covariance, kind=self.robust_kind)
            if cause:
                remark = f"{cause}, so the fits have robust errors ({self.robust_kind})."
                if QUANTITIES[criterion].scale == "likelihood" and criterion != "ebic":
                    remark += f" {criterion} ignores that; choose by cp."
                remarks.append(remark)

        if self._is_at_edge(encoding, chosen):
            remarks.append(
                f"The chosen fit lies on the edge of what the {self.family.link_name} link allows: "
                "some fitted means are at an end of their range. It is the maximum there, but "
                "errors and intervals near those rows are too small. Another link avoids the edge."
            )
        use_t = covariance.use_t and covariance.is_named and covariance.kind != "nonrobust"
        return replace(covariance, use_t=use_t), remarks

    def _why_robust(self, encoding: Encoding, chosen: Model, table: dict[str, Any]) -> str:
        """Empty if the response has its family's variance."""
        observed = observed_design(encoding, chosen, self.family)
        dispersion = self._dispersion_of_table(encoding, chosen, table)
        if dispersion.is_overdispersed:
            ratio = dispersion.noise
            if observed.weights is not None:
                ratio /= observed.weights.mean()
            return f"The response is overdispersed, with {ratio:.3g} times the family's variance"
        if not self.family.is_counts(observed):
            return "The response is not whole counts, and the family does not tell its variance"
        return ""

    def _is_at_edge(self, encoding: Encoding, model: Model) -> bool:
        if not self.family.edges:
            return False
        return Predictor.fit(encoding, model, self).solution.triangle.design.is_at_edge

    def result(self, predictor: Predictor, covariance: Covariance) -> Any:
        """What `smf.glm` gives, but evaluated on all rows and then cut to those fitted."""
        encoding = predictor.encoding
        solution = predictor.solution
        linearised = solution.triangle.design
        responses = {}
        for code in predictor.model.responses:
            responses[code] = encoding.responses[code][encoding.rows, 0]
        options = {"family": copy.deepcopy(self.family.source)}
        for keyword, role in _ROLES.items():
            values = encoding.dataset.numbers(role)
            if values is not None:
                options[keyword] = values[encoding.rows]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DomainWarning)  # the fit is known to lie inside it
            endog = pd.DataFrame(responses, encoding.index)
            model = formula_model(sm_glm.GLM, predictor, endog=endog, **options)
        model.df_model = solution.n_params - 1
        model.df_resid = solution.df_resid
        model.mu = predictor.means(encoding)
        model.weights = linearised.weights
        model.scale = self.scale_of_llf(solution)
        model.scaletype = None

        unscaled = solution.root @ solution.root.T
        results = sm_glm.GLMResults(model, solution.coefficients.copy(), unscaled, model.scale)
        results.method = "IRLS"
        results.converged = True
        results.mle_settings = {"optimizer": "IRLS"}
        results.fit_history = {"iteration": linearised.n_steps, "deviance": [results.deviance]}
        if covariance.kind != "nonrobust":
            set_covariance(results, covariance, covariance.of(solution, model.scale))
        return sm_glm.GLMResultsWrapper(results)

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
                    measure = FitStatistics(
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
        return FitStatistics(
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
        if is_pinned.any() and self.family.scales_pinned_rows:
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
            is_binary=self.family.is_binary(design),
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
            return float(
                self.family.losses(design.original, self.family.mean(linear)).sum()
                / solution.df_resid
            )
        if self.scale is None and self.family.has_fixed_scale:
            return 1.0
        return Likelihood.dispersion(self, solution)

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
        known = np.isfinite(self.family.mean(linear) + deviations + dispersions)
        linear = linear[known]
        deviations = deviations[known]
        if trials is not None:
            trials = trials[known]
        means = self.family.mean(linear)
        with np.errstate(over="ignore"):
            mean_variances = np.square(self.family.working(means)[0] * deviations)
            mean_variances = np.minimum(mean_variances, _MOST_VARIANCE)

        # A level without events gets Jeffreys' posterior, which is that of half an event.
        is_empty = self.family.has_no_events(linear, deviations)
        means[is_empty] *= ONE_STEP * deviations[is_empty] ** 2 / 2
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
        if self.family.is_binary(design) and self.scale is None:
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


def _validated_anew(fitter: Fitter, criterion: str, model: Columns, base: Columns) -> HeldOutLoss:
    basis = fitter.basis(fitter.triangle.span(model))
    fits = fitter.fit(basis[None])
    if fitter.fails(fits)[0]:
        return HeldOutLoss(np.nan)
    return fitter.validated(criterion, model, base, basis, fits.linear[0])


def refuse_effects(family: Family) -> None:
    """Refuse `absorb` under a family that cannot have it."""
    raise ValueError(
        "Effects are absorbed under least squares only. With family=, write the factor in the "
        "formula, as C(unit)."
    )
