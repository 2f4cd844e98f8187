"""Least squares: every model is read from one triangle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..criteria.table import Statistics
from ..linalg.arrays import Bools, slices
from ..linalg.covariance import Covariance
from ..linalg.design import Columns, Design
from ..linalg.solution import Solution
from ..linalg.splines import fit_banded
from ..linalg.triangle import Chain, Rows, Triangle, triangles
from ..linalg.validation import validate
from ..partitioned.results import partitioned_result
from .absorbed import absorbed_result
from .base import Candidates, FitStatistics, HeldOutLoss, Likelihood, largest
from .predictor import Predictor
from .results import least_squares_result

# From this many rows times squared columns, a spline is quicker by its bands than by QR.
_WORTH_BANDING = 300_000
# The banded fit works in powers of x, which keep their digits up to this degree.
_HIGHEST_BANDED_DEGREE = 3
# Columns that magnify their rounding errors more than this leave fewer than seven digits.
_NEARLY_ALIASED = 1e9
# Solutions are made so few at a time that a vector of the rows for each takes at most 128 MB.
_MOST_SOLVED_ENTRIES = 2**24


@dataclass(frozen=True)
class LeastSquares(Likelihood):
    """Independent normal errors, whose variance is inverse to any weights."""

    name = "least squares"
    shares_triangle = True
    quantities = (
        *("n_params", "mse", "optimism", "cp", "rcp"),
        *("llf", "aic", "bic", "aicc", "hqic", "ebic", "ehqic"),
        *("gcv", "loocv", "rsquared_adj", "mallows_cp", "group_cv"),
    )

    @property
    def absorbs(self) -> bool:
        return True

    def measure(self, candidates: Candidates) -> list[FitStatistics]:
        found = dict(_banded_measures(candidates))
        rest = [
            position for position in range(len(candidates.model_columns)) if position not in found
        ]
        if found:
            models = [candidates.model_columns[position] for position in rest]
            candidates = replace(candidates, model_columns=models, may_join_base=())
        if rest:
            found.update(zip(rest, _measures_by_qr(candidates), strict=True))
        return [found[position] for position in range(len(found))]

    def statistics(self, nobs: int, log_det: Any, measures: Sequence[FitStatistics]) -> Statistics:
        total_variance = measures[0].total_variance
        if len({measure.has_constant for measure in measures}) > 1:
            total_variance = np.nan  # R-squared about the mean and about zero cannot be compared
        common = Statistics(
            nobs, dk_params=self.dk_params, log_det=log_det, total_variance=total_variance
        )
        fullest = largest(measures)
        return self.with_noise(common, fullest.n_params, fullest.deviance)

    def with_noise(self, statistics: Statistics, most_params: int, rss: Any) -> Statistics:
        """Given the RSS of the largest model, for one response or several."""
        df_resid = float(statistics.nobs - most_params)
        if df_resid <= 0:
            df_resid = np.nan
        of_largest = np.divide(rss, df_resid)
        if self.sigma2 is None:
            return replace(statistics, sigma2=None, mallows_sigma2=of_largest)
        if self.sigma2 == "largest":
            return replace(statistics, sigma2=of_largest, mallows_sigma2=of_largest)
        return replace(statistics, sigma2=self.sigma2, mallows_sigma2=self.sigma2)

    def solve_each(self, design: Design, models: Sequence[Columns]) -> Iterator[list[Solution]]:
        for triangle, batch in triangles(design, models, ()):
            for part in slices(len(batch), max(1, _MOST_SOLVED_ENTRIES // design.nobs)):
                yield [Solution.of(triangle, columns) for columns in batch[part]]

    def result(self, predictor: Predictor, covariance: Covariance) -> Any:
        if predictor.design.remote:
            return partitioned_result(predictor, covariance)
        if predictor.design.effects:
            return absorbed_result(predictor, covariance)
        return least_squares_result(predictor, covariance)


def _banded_measures(candidates: Candidates) -> Iterator[tuple[int, FitStatistics]]:
    """The position and figures of each candidate whose banded fit is quicker and as accurate."""
    design = candidates.design
    validations = candidates.validations
    if design.effects or design.remote:
        return
    if any(name != "loocv" or rows is not None for name, rows in validations.items()):
        return
    last_x = last_others = None
    for position, model in enumerate(candidates.model_columns):
        parts = design.nobs * len(model) ** 2 > _WORTH_BANDING and candidates.spline_in(model)
        if not parts or parts[0].degree > _HIGHEST_BANDED_DEGREE:
            continue
        spline, x, others = parts
        if last_x is None or others != last_others or not np.array_equal(x, last_x):
            last_x = x
            last_others = others
            order = np.argsort(x)
            rows = Rows(design.take(order), others)
            variance = Triangle.of(design, ()).total_variance(True)
        fit = fit_banded(spline, x[order], rows)
        if fit:
            rank, rss, loocv, std_error = fit
            validated = dict.fromkeys(validations, HeldOutLoss(loocv, std_error=std_error))
            candidates.advance(1)
            yield position, FitStatistics(rank, rss, validated, total_variance=variance)


def _measures_by_qr(candidates: Candidates) -> list[FitStatistics]:
    if candidates.triangle:
        return _measures_on(candidates.triangle, candidates)
    measures = []
    for triangle, batch in triangles(candidates.design, candidates.model_columns, candidates.base):
        in_batch = candidates
        if len(batch) < len(candidates.model_columns):
            in_batch = replace(candidates, model_columns=batch, may_join_base=())
        measures += _measures_on(triangle, in_batch)
        candidates.advance(len(batch))
    return measures


def _measures_on(triangle: Triangle, candidates: Candidates) -> list[FitStatistics]:
    chains = triangle.chains(candidates.model_columns, candidates.base)
    rss = np.concatenate([triangle.rss(chain) for chain in chains])
    magnifications = np.concatenate([chain.span.magnification[chain.ranks] for chain in chains])
    validated = {
        name: _validated(candidates, triangle, chains, name, rows)
        for name, rows in candidates.validations.items()
    }
    have_constant = [triangle.has_constant(model) for model in candidates.model_columns]
    variances = {flag: triangle.total_variance(flag) for flag in set(have_constant)}

    measures = []
    for j, n_params in enumerate(triangle.n_params(chains).tolist()):
        losses = {name: by_model[j] for name, by_model in validated.items()}
        if rss[j] == 0:  # an exact fit has no loss; multiplying keeps an undefined one NaN
            losses = {name: replace(loss, loss=loss.loss * 0) for name, loss in losses.items()}
        measure = FitStatistics(
            n_params,
            rss[j],
            losses,
            has_constant=have_constant[j],
            total_variance=variances[have_constant[j]],
            is_imprecise=magnifications[j] > _NEARLY_ALIASED,
        )
        measures.append(measure)
    return measures


def _validated(
    candidates: Candidates,
    triangle: Triangle,
    chains: list[Chain],
    criterion: str,
    rows: Bools | None,
) -> list[HeldOutLoss]:
    """Each model's loss on the rows or groups left out, among all rows or those flagged."""
    models = candidates.model_columns
    base = candidates.base
    if rows is not None:
        kept = np.flatnonzero(rows)
        triangle = Triangle.of(triangle.design.take(kept), list(triangle.positions))
        chains = triangle.chains(models, base)
    result = validate(triangle, chains, criterion, None, candidates.with_spread)

    # The cause may be a factor that every model has, though each in its own coding.
    shared = [column for column in candidates.may_join_base if column not in base]
    if shared and (result.unpredicted >= 0).any():
        for chain in chains:
            span = triangle.span(models[chain.members[0]])
            shared = [column for column in shared if span.holds(triangle.positions[column])]
        if shared:
            chains = triangle.chains(models, (*base, *shared))
            result = validate(triangle, chains, criterion, None, candidates.with_spread)

    unpredicted = result.unpredicted
    if rows is not None:
        unpredicted = np.where(unpredicted < 0, -1, kept[unpredicted])
    losses = []
    for j, loss in enumerate(result.errors[:, 0].tolist()):
        std_error = float(result.std_errors[j])
        losses.append(HeldOutLoss(loss, int(unpredicted[j]), result.is_partialled, std_error))
    return losses
