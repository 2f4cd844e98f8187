"""Generalized linear models, in which the deviance takes the place of the RSS."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import generalized_linear_model as sm_glm
from statsmodels.tools.sm_exceptions import DomainWarning

from ..arguments import counted, listing
from ..criteria.table import QUANTITIES, Statistics
from ..formulas.absorption import empty_levels, plain_name
from ..formulas.columns import columns_of_models
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model
from ..linalg.arrays import Floats, squared_norms
from ..linalg.covariance import Covariance
from ..linalg.design import Columns, Design, union
from ..linalg.effects import AbsorbedFactor, FixedEffects
from ..linalg.family import NEWTON_STEP_FACTOR, Family
from ..linalg.glm import MAX_HALVINGS, NewtonFits
from ..linalg.leave_one_out import effect_leverages
from ..linalg.solution import Solution
from ..linalg.span import Span
from ..linalg.triangle import Triangle, batches
from ..parallel import ignoring
from .absorbed import AbsorbedGLMResults, absorbed_glm
from .base import Candidates, FitStatistics, HeldOutLoss, Likelihood, largest
from .designs import observed_design
from .glm_fits import GLMSolver, orthonormal_rows, sound_start, with_own_terms
from .glm_noise import Dispersion, draw_responses, estimate_dispersion, response_quantiles
from .predictor import Predictor
from .results import formula_model, keeping_rows, set_covariance

_MOST_VARIANCE = 1e300  # keeps a wild extrapolation finite
_MOST_KEPT_ENTRIES = 2**24  # of the table's fits with effects, for later calls to use (128 MB)
_NEGLIGIBLE_SCORE = 1e-8  # about the error that it leaves in the log means
_MOST_ADDED_LOSS = 10  # mean losses, by which one step of a penalised fit may make a row worse
_QUASI_CRITERIA = ("ebic", "ehqic")
_ROLES = {"var_weights": "weights", "offset": "offset", "exposure": "exposure"}
_NO_LOSS = HeldOutLoss(np.nan)


@dataclass(frozen=True)
class GLM(Likelihood):
    """Maximum likelihood under a `family`.

    `sigma2` is a known dispersion. `scale` is what a user's fit had: "x2", "dev" or a number.

    Notes
    -----
    With n rows, p parameters, a deviance D and the dispersion φ of the largest model, the expected
    deviance of a new row is estimated by cp = (D + 2 φ p) / n.

    References
    ----------
    Efron (1986), How biased is the apparent error rate of a prediction rule?
    """

    scale: str | float | None = field(default=None, kw_only=True)

    name = "a model with family="
    is_gaussian = False
    robust_kind = "HC3"  # skewed residuals need the larger correction
    quantities = (
        *("n_params", "deviance", "optimism", "cp"),
        *("llf", "aic", "bic", "aicc", "hqic", "ebic", "ehqic"),
        *("loocv", "group_cv"),
    )

    @property
    def absorbs(self) -> bool:
        return _can_absorb(self.family)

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

    # Scoring

    def measure(self, candidates: Candidates) -> list[FitStatistics]:
        measures = []
        for measure in self._measures(candidates):
            measures.append(measure)
            candidates.advance(1)
        return measures

    def _measures(self, candidates: Candidates) -> Iterator[FitStatistics]:
        """Each model starts from the fit of the one before it."""
        design = candidates.design
        saturated = self.saturated(design)
        for batch in batches(candidates.model_columns):
            solver = GLMSolver.of(design, self.family, union([candidates.base, *batch]))
            validators = _validators(solver, candidates)
            start = None
            for chain in solver.triangle.chains(batch, candidates.base):
                largest_basis = solver.basis(chain.span)
                for member, rank in zip(chain.members, chain.ranks.tolist(), strict=True):
                    model = batch[member]
                    basis = largest_basis[:rank]
                    fits = solver.fit(basis[None], start)
                    measure = self._measure_of_fit(solver, chain.span, basis, fits, saturated)
                    if measure.failure:
                        yield replace(measure, validated=dict.fromkeys(validators, _NO_LOSS))
                        continue
                    if not fits.is_separated[0]:
                        start = fits.linear[0]
                        _keep_fit(design, model, fits)

                    validated = {}
                    for name, validator in validators.items():
                        if validator is solver:
                            validated[name] = solver.validated(
                                name, model, candidates.base, basis, fits.linear[0]
                            )
                        else:
                            validated[name] = _validated_anew(
                                validator, name, model, candidates.base
                            )
                    yield replace(measure, validated=validated)

    def _measure_of_fit(
        self, solver: GLMSolver, span: Span, basis: Floats, fits: NewtonFits, saturated: float
    ) -> FitStatistics:
        """`basis` is that of the leading columns of `span`."""
        n_params = len(basis) + solver.triangle.absorbed_rank
        has_failed = solver.fails(fits)[0]
        diverging: Columns = ()
        if has_failed or fits.is_separated[0]:
            diverging = solver.diverging(span, fits.steps[0])
        if has_failed:
            failure = f"does not converge under the {self.family.link_name} link"
            if fits.is_converged[0]:
                failure = "separates the response completely"
            return FitStatistics(n_params, np.nan, llf=np.nan, diverging=diverging, failure=failure)

        deviance = fits.deviances[0]
        pearson = float(solver.pearson(fits.linear[0]))
        dispersion = self.estimate_dispersion(solver.design, pearson, solver.free_df(basis, fits))
        return FitStatistics(
            n_params,
            deviance,
            llf=self.llf(solver.design, saturated, deviance, pearson, n_params),
            dispersion=dispersion.value,
            quasi_scale=dispersion.quasi_scale,
            overdispersion=dispersion.overdispersion,
            diverging=diverging,
        )

    def llf(
        self, design: Design, saturated: float, deviance: float, pearson: float, n_params: int
    ) -> float:
        """As statsmodels has it: where the family has a scale, at the model's own estimate."""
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

    def saturated(self, design: Design) -> float:
        """The log-likelihood of an exact fit, if the scale is fixed."""
        if not self.family.has_fixed_scale:
            return np.nan
        return self.family.saturated_llf(design.response, design.weights, design.trials)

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
            overdispersion=fullest.overdispersion,
        )

    # Fitting

    def linearised(self, design: Design, columns: Columns) -> Design:
        solver = GLMSolver.of(design, self.family, columns)
        linearised, _ = self._linearised(solver, columns, None)
        return linearised

    def solve_each(self, design: Design, models: Sequence[Columns]) -> Iterator[list[Solution]]:
        for batch in batches(models):
            solver = GLMSolver.of(design, self.family, union(batch))
            start = None
            for columns in batch:
                linearised, start = self._linearised(solver, columns, start)
                yield [Solution.of(Triangle.of(linearised, columns), columns)]

    def _linearised(
        self, solver: GLMSolver, columns: Columns, start: Floats | None
    ) -> tuple[Design, Floats | None]:
        """The least-squares problem at a model's maximum, and a start for the next model."""
        basis = solver.basis(solver.triangle.span(columns))
        fits = _kept_fit(solver, columns, basis) or solver.fit(basis[None], start)
        if solver.fails(fits)[0]:
            raise ValueError(f"The model {self.failure}, so it has no estimates.")
        linear = fits.linear[0]
        separated = solver.separated(fits)
        dispersion = 1.0
        if len(separated) and self.family.scales_separated_rows:
            pearson = float(solver.pearson(linear))
            df_resid = max(solver.free_df(basis, fits), 1)
            dispersion = self.estimate_dispersion(solver.design, pearson, df_resid).value
        design = solver.linearised(basis, linear)
        linearisation = replace(
            design.linearisation,
            n_steps=fits.n_steps,
            separated=separated,
            separated_dispersion=dispersion,
        )
        return replace(design, linearisation=linearisation), sound_start(solver, fits)

    def after_step(self, solution: Solution) -> tuple[Design, float]:
        """Each row moves by as much of its step as leaves its mean valid and not far worse."""
        last = solution.linearisation
        assert last.original and last.linear is not None
        step = solution.linear() - last.linear
        step[last.separated] = 0  # their estimates are infinite under any penalty
        with np.errstate(all="ignore"):
            losses = self.family.losses(last.original, self.family.mean(last.linear))
            allowed = losses + _MOST_ADDED_LOSS * losses.mean()
            for _ in range(MAX_HALVINGS):
                moved = self.family.losses(last.original, self.family.mean(last.linear + step))
                if (moved <= allowed).all():
                    break
                step[~(moved <= allowed)] /= 2
        solver = GLMSolver.of(last.original, self.family, ())
        design = solver.linearised(None, last.linear + step)
        linearisation = replace(
            design.linearisation,
            separated=last.separated,
            separated_dispersion=last.separated_dispersion,
        )
        return replace(design, linearisation=linearisation), float(design.precisions @ step**2)

    def with_own_effects(
        self, design: Design, linear: Floats, factors: Sequence[AbsorbedFactor]
    ) -> Floats:
        if self.absorbs:
            return with_own_terms(self.family, design, linear, factors)
        dummies = FixedEffects.of(factors, None).dummies(slice(None)).toarray()
        return with_own_terms(self.family, design, linear, [], orthonormal_rows(dummies))

    def result(self, predictor: Predictor, covariance: Covariance) -> Any:
        """What `smf.glm` gives, but evaluated on all rows and then cut to those fitted."""
        encoding = predictor.encoding
        solution = predictor.solution
        responses = {}
        for code in predictor.model.responses:
            responses[code] = encoding.responses[code][encoding.rows, 0]
        options = {
            "endog": pd.DataFrame(responses, encoding.index),
            "family": copy.deepcopy(self.family.source),
        }
        for keyword, role in _ROLES.items():
            values = encoding.dataset.numbers(role)
            if values is not None:
                options[keyword] = values[encoding.rows]

        if predictor.design.effects:
            model, solution = absorbed_glm(predictor, **options)
            results_class = AbsorbedGLMResults
        else:
            with ignoring(DomainWarning):  # the fit is known to lie inside it
                model = formula_model(sm_glm.GLM, predictor, **options)
            model.mu = predictor.means(encoding)
            results_class = sm_glm.GLMResults
        model.df_model = solution.n_params - 1
        model.df_resid = solution.df_resid
        model.weights = solution.triangle.design.weights
        model.scale = self.scale_of_llf(solution)
        model.scaletype = None

        unscaled = solution.root @ solution.root.T
        results = results_class(model, solution.coefficients.copy(), unscaled, model.scale)
        results.method = "IRLS"
        results.converged = True
        results.mle_settings = {"optimizer": "IRLS"}
        results.fit_history = {
            "iteration": solution.linearisation.n_steps,
            "deviance": [results.deviance],
        }
        if covariance.kind != "nonrobust":
            set_covariance(results, covariance, covariance.of(solution, model.scale))
        return sm_glm.GLMResultsWrapper(keeping_rows(results))

    # The dispersion, and the errors that follow from it

    def estimate_dispersion(self, design: Design, pearson: float, df_resid: float) -> Dispersion:
        """The dispersion by the family's rule, unless the user has stated it."""
        found = estimate_dispersion(self.family, design, pearson, df_resid, self.scale is not None)
        for stated in (self.sigma2, self.scale):
            if isinstance(stated, float) and self.family.has_fixed_scale:
                return Dispersion(stated, stated, stated, max(stated, 1))
            if isinstance(stated, float):
                return replace(found, value=stated, noise=stated)
        return found

    def dispersion(self, solution: Solution) -> float:
        return self._dispersion_of(solution).value

    def noise_variance(self, solution: Solution) -> float:
        return self._dispersion_of(solution).noise

    def _dispersion_of(self, solution: Solution) -> Dispersion:
        """The RSS of a linearised design is the Pearson statistic. See `GLMSolver.free_df`."""
        triangle = solution.triangle
        design = triangle.design
        separated = design.linearisation.separated
        df_resid = solution.df_resid
        if len(separated):
            basis = triangle.orthonormalizer(solution.span) @ triangle.rows.take(separated)
            leverages = squared_norms(basis) + effect_leverages(design.effects, separated)
            df_resid -= round(np.sum(1 - leverages))
        observed = design.linearisation.original or design
        return self.estimate_dispersion(observed, solution.rss, df_resid)

    def scale_of_llf(self, solution: Solution) -> float:
        """The `scale` of statsmodels' fit."""
        if isinstance(self.scale, float):
            return self.scale
        if self.scale == "dev":
            observed = solution.linearisation.original
            assert observed
            deviance = self.family.losses(observed, self.family.mean(solution.linear())).sum()
            return float(deviance / solution.df_resid)
        if self.scale is None and self.family.has_fixed_scale:
            return 1.0
        return Likelihood.dispersion(self, solution)

    def default_covariance(
        self,
        encoding: Encoding,
        chosen: Model,
        statistics: Statistics,
        criterion: str,
        covariance: Covariance,
    ) -> tuple[Covariance, list[str]]:
        """A family fixes the variance. Errors are robust where the response or weights belie it."""
        remarks = []
        for code, label in encoding.successes.items():
            remarks.append(f"The model is for the chance that {code} is {label!r}.")
        if self.absorbs:
            remarks += _remark_on_empty_levels(encoding, chosen)

        is_users_fit = bool(encoding.dataset.given)
        if self.family.has_fixed_scale and not covariance.is_named and not is_users_fit:
            cause = self._why_robust(encoding, chosen, statistics.overdispersion)
            if cause or "weights" in encoding.dataset.roles:
                covariance = replace(covariance, kind=self.robust_kind)
            if cause:
                remark = f"{cause}, so the fits have robust errors ({self.robust_kind})."
                if QUANTITIES[criterion].scale == "likelihood" and criterion not in _QUASI_CRITERIA:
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

    def _why_robust(self, encoding: Encoding, chosen: Model, ratio: float) -> str:
        """Why the fits need robust errors; empty if the response has its family's variance."""
        observed = observed_design(encoding, chosen, self.family)
        if not self.family.is_counts(observed):
            return "The response is not whole counts, and the family does not tell its variance"
        if ratio > 1 and not self.family.is_binary(observed):
            return f"The response is overdispersed, with {ratio:.3g} times the family's variance"
        return ""

    def _is_at_edge(self, encoding: Encoding, model: Model) -> bool:
        if not self.family.edges:
            return False
        return Predictor.fit(encoding, model, self).solution.linearisation.is_at_edge

    # The noise of a fit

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
        means[is_empty] *= NEWTON_STEP_FACTOR * deviations[is_empty] ** 2 / 2
        mean_variances[is_empty] = 2 * means[is_empty] ** 2

        tails = np.array([alpha / 2, 1 - alpha / 2])
        limits = np.full((2, len(known)), np.nan)
        limits[:, known] = response_quantiles(
            self.family, design, means, mean_variances, dispersions[known], trials, tails
        )
        return limits[0], limits[1]


def refuse_effects(family: Family) -> None:
    """Refuse `absorb` under a family whose estimates the effects would bias."""
    if _can_absorb(family):
        return
    remedy = "If every level has many rows, write the factor in the formula, as C(unit)."
    if family.kind == "binomial":
        raise ValueError(
            "absorb= is not for a binary response or a share: few rows for each effect bias the "
            f"other estimates, by up to a factor of two. {remedy} Otherwise leave family= out, for "
            "a linear probability model."
        )
    raise ValueError(
        f"absorb= is not for the family {family.name}: few rows for each effect can bias its other "
        "estimates. Least squares and family='poisson' are free of that, and the second serves any "
        f"response of at least 0 whose log mean is linear. {remedy}"
    )


def _can_absorb(family: Family) -> bool:
    return family.kind == "poisson" and family.is_canonical


def _remark_on_empty_levels(encoding: Encoding, chosen: Model) -> list[str]:
    """A remark for each absorbed factor that has levels without any count."""
    (columns,) = columns_of_models(encoding, [chosen])
    response = encoding.responses[chosen.responses[0]][encoding.kept, 0]
    remarks = []
    for term, labels in empty_levels(encoding, columns.effects, response).items():
        remarks.append(
            f"{chosen.response} is zero in every row of {counted(len(labels), 'level')} of "
            f"{plain_name(term)} ({listing(labels, 3)}). Such a level has an effect of minus "
            "infinity and predictions of zero. Its rows stay in the table, but say nothing of the "
            "other coefficients or of the dispersion."
        )
    return remarks


def _keep_fit(design: Design, model: Columns, fits: NewtonFits) -> None:
    """A fit with effects takes many steps, which `best` and the like need not take again."""
    if not design.effects:
        return
    kept = design.effects.memo.setdefault("fits", {})
    if (len(kept) + 1) * design.nobs <= _MOST_KEPT_ENTRIES:
        kept[frozenset(model)] = (design.response, fits)


def _kept_fit(solver: GLMSolver, model: Columns, basis: Floats) -> NewtonFits | None:
    """The table's fit of a model to this response, if any; refined unless it is the maximum."""
    design = solver.design
    if not design.effects or frozenset(model) not in design.effects.memo.get("fits", {}):
        return None
    fits: NewtonFits
    response, fits = design.effects.memo["fits"][frozenset(model)]
    if not np.array_equal(response, design.response):
        return None
    means = solver.family.mean(fits.linear[0])
    scores = basis @ (design.precisions * (response - means))
    if np.linalg.norm(scores) > _NEGLIGIBLE_SCORE * np.linalg.norm(design.precisions * means):
        return solver.fit(basis[None], fits.linear[0])
    return fits


def _validators(solver: GLMSolver, candidates: Candidates) -> dict[str, GLMSolver]:
    """For each criterion that cross-validates, a fitter on the rows that it uses."""
    validators = {}
    for name, rows in candidates.validations.items():
        if rows is None:
            validators[name] = solver
        else:
            design = solver.design.take(np.flatnonzero(rows))
            validators[name] = GLMSolver.of(design, solver.family, tuple(solver.triangle.positions))
    return validators


def _validated_anew(
    solver: GLMSolver, criterion: str, model: Columns, base: Columns
) -> HeldOutLoss:
    basis = solver.basis(solver.triangle.span(model))
    fits = solver.fit(basis[None])
    if solver.fails(fits)[0]:
        return _NO_LOSS
    return solver.validated(criterion, model, base, basis, fits.linear[0])
