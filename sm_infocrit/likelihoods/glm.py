"""Generalized linear models: the deviance takes the place of the RSS."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from ..arguments import counted
from ..formulas.designs import Columned, design_for
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model, needs_one_response
from ..numerics.arrays import Bools, Floats
from ..numerics.criteria import Statistics
from ..numerics.design import Columns, Design, union
from ..numerics.effects import Effect, Effects
from ..numerics.families import Family
from ..numerics.solution import Solution
from ..numerics.subsets import Terms
from ..numerics.triangle import batches
from .base import Candidates, Likelihood, Measure, Validated, largest
from .glm_fits import Fitter, is_binary, with_directions
from .glm_subsets import GLMScorer

MAX_GROUP_ROWS = 2 * 10**8  # groups times rows, since group_cv refits


@dataclass(frozen=True)
class GLM(Likelihood):
    """`sigma2` is a known dispersion."""

    family: Family = field(kw_only=True)

    name, is_gaussian = "a model with family=", False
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

    def design(self, encoding: Encoding, model: Model, columned: Sequence[Columned]) -> Design:
        observed, design = (
            self.observed(encoding, model),
            design_for(encoding, model.responses, columned),
        )
        if (
            self.family.has_fixed_scale
            and np.isin(observed.response[0], self.family.bounds)
            and not np.ptp(observed.response)
        ):
            raise ValueError(
                f"{model.response} is {observed.response[0]:g} in every row fitted, so there is nothing to explain."
            )
        return replace(
            design, response=observed.response, trials=observed.trials, offset=self.known(encoding)
        )

    def observed(self, encoding: Encoding, model: Model) -> Design:
        if len(model.responses) > 1 and self.family.kind != "binomial":
            raise needs_one_response(model.formula)
        design, (successes, *failures) = (
            super().observed(encoding, model),
            (encoding.responses[c][encoding.rows, 0] for c in model.responses),
        )
        for code, values in zip(model.responses, (successes, *failures), strict=True):
            if (wrong := values < 0 if failures else self.family.outside(values)).any():
                raise ValueError(
                    f"{code} is outside the range of the {self.family.kind} family in "
                    f"{counted(int(wrong.sum()), 'row')}, "
                    f"such as {values[wrong][0]:g}. It must be "
                    f"{'at least 0' if failures else _RANGES.get(self.family.kind, 'above 0')}."
                )
        return (
            replace(
                design,
                response=successes / (successes + failures[0]),
                trials=successes + failures[0],
            )
            if failures
            else design
        )

    def known(self, encoding: Encoding) -> Floats:
        offset, exposure = (encoding.dataset.numbers(role) for role in ("offset", "exposure"))
        with np.errstate(divide="ignore", invalid="ignore"):
            total = (0 if offset is None else offset) + (
                0 if exposure is None else np.log(exposure)
            )
        return np.broadcast_to(total, len(encoding.rows))[encoding.rows].astype(float)

    def outcomes(self, design: Design) -> list[Bools]:
        return [
            design.response != bound for bound in self.family.bounds if np.isfinite(bound)
        ] * self.family.has_fixed_scale

    def validates(self, design: Design, criterion: str, is_needed: bool) -> bool:
        work = (
            design.nobs * (int(design.groups.max()) + 1)
            if criterion == "group_cv" and design.groups is not None
            else 0
        )
        if is_needed and work > MAX_GROUP_ROWS:
            raise ValueError(
                f"With family=, group_cv refits each model for each group, and groups times rows is {work:,}; the "
                f"limit is {MAX_GROUP_ROWS:,}. Choose by criterion='bic', or merge the groups into a few folds."
            )
        return is_needed or work <= MAX_GROUP_ROWS / 100

    def suits_ebic(self, design: Design, terms: Terms) -> bool:
        """The likelihood of overdispersed counts would take their noise for effects."""
        return not self.is_overdispersed(self._dispersion_of_search(design, terms), design.nobs)

    def is_overdispersed(self, dispersion: float, df: int) -> bool:
        return self.family.has_fixed_scale and bool(
            stats.chi2.sf(dispersion * df, max(df, 1)) < 0.05
        )

    def measure(self, candidates: Candidates) -> list[Measure]:
        design, measures = candidates.design, list[Measure]()
        for batch in batches(candidates.models):
            fitter, start = Fitter.of(design, self.family, union([candidates.base, *batch])), None
            saturated = self._saturated(design)
            reduced = {
                name: fitter
                if rows is None
                else Fitter.of(
                    design.take(np.flatnonzero(rows)), self.family, tuple(fitter.triangle.positions)
                )
                for name, rows in candidates.validations.items()
            }
            for chain in fitter.triangle.chains(batch, candidates.base):
                basis = fitter.basis(chain.span)
                for member, rank in zip(chain.members, chain.ranks.tolist(), strict=True):
                    fits = fitter.fit(basis[None, :rank], start)
                    is_odd = bool(fitter.fails(fits)[0] or fits.is_separated[0])
                    diverging = fitter.diverging(chain.span, fits.steps[0]) if is_odd else ()
                    if fitter.fails(fits)[0]:
                        failed = dict.fromkeys(reduced, Validated(np.nan))
                        failure = (
                            "separates the response completely"
                            if fits.is_converged[0]
                            else "does not converge"
                        )
                        measures.append(
                            Measure(
                                rank, np.nan, failed, np.nan, diverging=diverging, failure=failure
                            )
                        )
                        continue
                    linear, start = fits.linear[0], start if is_odd else fits.linear[0]
                    validated = {
                        name: own.validated(
                            name, batch[member], candidates.base, basis[:rank], linear
                        )
                        if own is fitter
                        else _validated_anew(own, name, batch[member], candidates.base)
                        for name, own in reduced.items()
                    }
                    pearson = float(fitter.pearson(linear))
                    llf = self.llf(design, saturated, fits.deviances[0], pearson, rank)
                    dispersion = self._dispersion(design, pearson, rank)
                    measures.append(
                        Measure(
                            rank,
                            fits.deviances[0],
                            validated,
                            llf,
                            dispersion=dispersion,
                            diverging=diverging,
                        )
                    )
        return measures

    def statistics(self, nobs: int, log_det: Any, measures: Sequence[Measure]) -> Statistics:
        usable = [measure for measure in measures if not np.isnan(measure.dispersion)]
        dispersion = (
            self.sigma2
            if isinstance(self.sigma2, float)
            else largest(usable).dispersion
            if usable
            else np.nan
        )
        return Statistics(nobs, sigma2=dispersion, dk_params=self.dk_params)

    def scorer(self, design: Design, terms: Terms, criterion: str) -> "GLMScorer":
        fitter = Fitter.of(design, self.family, terms.whole)
        span, dispersion = (
            fitter.triangle.span(terms.whole),
            self._dispersion_of_search(design, terms),
        )
        statistics = Statistics(
            design.nobs, sigma2=dispersion, dk_params=self.dk_params, n_searched=len(terms)
        )
        whole = fitter.fit(fitter.basis(span)[None]) if 2 * span.rank < design.nobs else None
        start = (
            whole.linear[0] if whole and not (fitter.fails(whole) | whole.is_separated)[0] else None
        )
        is_full_rank, saturated = span.rank == len(terms.whole), self._saturated(design)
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
        is_linear = (
            self.family.kind == "Gaussian" and getattr(self.family.source.link, "power", 0) == 1
        )
        scale = pearson / (design.nobs - n_params * (not is_linear) or np.nan)
        return (
            self.family.saturated_llf(design.response, design.weights, None, scale)
            - deviance / scale / 2
            if scale > 0
            else np.nan
        )

    def linearised(self, design: Design, columns: Columns) -> Design:
        fitter = Fitter.of(design, self.family, columns)
        fits = fitter.fit(fitter.basis(fitter.triangle.span(columns))[None])
        if fitter.fails(fits)[0]:
            raise ValueError(
                "The model separates the response completely or does not converge, so it has no estimates."
            )
        slopes, information = self.family.working(means := self.family.mean(fits.linear[0]))
        working = fits.linear[0] - fitter.newton.offset + (design.response - means) / slopes
        pinned = (
            fits.is_separated[0]
            & (np.abs(means - design.response) < 1e-7)
            & np.isin(design.response, self.family.bounds)
        )
        return replace(
            design,
            response=working,
            weights=information * design.precisions,
            trials=None,
            pinned=np.flatnonzero(pinned),
            is_binary=is_binary(self.family, design),
            n_steps=fits.n_steps,
        )

    def dispersion(self, solution: Solution) -> float:
        if isinstance(self.sigma2, float) or solution.triangle.design.is_binary:
            return self.sigma2 if isinstance(self.sigma2, float) else 1.0
        return max(super().dispersion(solution), float(self.family.has_fixed_scale))

    def scale_of_llf(self, solution: Solution) -> float:
        return 1.0 if self.family.has_fixed_scale else Likelihood.dispersion(self, solution)

    def mean(self, linear: Floats) -> Floats:
        return self.family.mean(linear)

    def natural(self, means: Floats) -> Floats:
        return self.family.natural(means)

    def losses(self, observed: Design, means: Floats) -> Floats:
        return observed.precisions * self.family.deviances(observed.response, means)

    def with_own_effects(self, design: Design, linear: Floats, factors: Sequence[Effect]) -> Floats:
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
        variances = variance * self.family.variance(means) / design.precisions
        if is_binary(self.family, design):
            return (rng.random(len(means)) < means) - means
        if self.family.kind == "binomial" and design.trials is None:
            return np.asarray(
                self.family.proportion(means, variances).rvs(random_state=rng) - means
            )
        draws = self.family.distribution(means, variances, design.trials).rvs(random_state=rng)
        return (
            np.maximum(
                draws,
                -np.inf
                if self.family.has_fixed_scale or self.family.kind == "Gaussian"
                else 1e-12 * means,
            )
            / (1 if design.trials is None else design.trials)
            - means
        )

    def written(self, design: Design, response: Floats) -> list[Floats]:
        response = np.clip(
            np.round(response, 12) if self.family.has_fixed_scale else response, *self.family.bounds
        )
        return (
            [response]
            if design.trials is None
            else [response * design.trials, (1 - response) * design.trials]
        )

    def limits(self, linear: Floats, half: Floats) -> tuple[Floats, Floats]:
        """Where the link has no mean for an end, the limit is that of the range."""
        (low, high), means = self.family.bounds, self.mean(linear)
        sign = np.sign(self.family.working(np.nan_to_num(means, nan=0.5))[0])
        lower, upper = self.mean(linear - sign * half), self.mean(linear + sign * half)
        return np.where(lower <= means, lower, low + 0 * means), np.where(
            upper >= means, upper, high + 0 * means
        )

    def new_response(
        self,
        design: Design,
        linear: Floats,
        deviations: Floats,
        dispersions: Floats,
        df: float,
        alpha: float,
    ) -> tuple[Floats, Floats]:
        """From the family's distribution, with the variance of the mean added. Proportions get the median trials."""
        means, family = self.mean(linear), self.family
        known, means = np.where(np.isnan(means), np.nan, 0), np.nan_to_num(means, nan=0.5)
        trials = 1 if design.trials is None else int(np.ceil(np.median(design.trials)))
        variances = (
            dispersions * family.variance(means) / trials
            + (family.working(means)[0] * deviations) ** 2
        )
        variances, tails = np.nan_to_num(variances, nan=1), np.array([alpha / 2, 1 - alpha / 2])
        if family.kind != "binomial":
            limits = family.distribution(means, variances, None).ppf(tails[:, None])
        elif design.trials is None and not is_binary(family, design):
            limits = family.proportion(means, variances).ppf(tails[:, None])
        else:
            limits = family.quantiles_of_share(means, variances, trials, tails)
        return limits[0] + known, limits[1] + known

    def _saturated(self, design: Design) -> float:
        is_fixed = self.family.has_fixed_scale
        return (
            self.family.saturated_llf(design.response, design.weights, design.trials)
            if is_fixed
            else np.nan
        )

    def _dispersion(self, design: Design, pearson: float, n_params: int) -> float:
        if is_binary(self.family, design):
            return 1.0
        return (
            max(pearson / (design.nobs - n_params), float(self.family.has_fixed_scale))
            if n_params < design.nobs
            else np.nan
        )

    def _dispersion_of_search(self, design: Design, terms: Terms) -> float:
        """The whole formula's; the smallest model's if that leaves few rows."""
        if is_binary(self.family, design) and self.sigma2 is None:
            return 1.0
        models = [terms.base, terms.whole] if len(terms.whole) < 0.8 * design.nobs else [terms.base]
        return float(
            self.statistics(design.nobs, 0, self.measure(Candidates(design, models))).sigma2
        )


_RANGES = {
    "binomial": "0 or 1, two labels, or written as 'successes + failures ~ ...'",
    **dict.fromkeys(["poisson", "negative binomial"], "at least 0"),
}


def _validated_anew(fitter: Fitter, criterion: str, model: Columns, base: Columns) -> Validated:
    basis = fitter.basis(fitter.triangle.span(model))
    fits = fitter.fit(basis[None])
    return (
        Validated(np.nan)
        if fitter.fails(fits)[0]
        else fitter.validated(criterion, model, base, basis, fits.linear[0])
    )
