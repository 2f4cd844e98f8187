"""Least squares: every model is read from one triangle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..numerics.arrays import Bools, slices
from ..numerics.criteria import Statistics
from ..numerics.design import Columns, Design
from ..numerics.solution import Solution
from ..numerics.subsets import Terms
from ..numerics.triangle import Chain, Triangle, triangles
from ..numerics.validation import validate
from .base import Candidates, Likelihood, Measure, Validated, largest
from .least_squares_subsets import LeastSquaresScorer
from .spline_sweep import banded_measures

_NEARLY_ALIASED = 1e9


@dataclass(frozen=True)
class LeastSquares(Likelihood):
    name, absorbs = "least squares", True
    columns = (
        *(
            "n_params",
            "mse",
            "optimism",
            "cp",
            "rcp",
            "llf",
            "aic",
            "bic",
            "aicc",
            "hqic",
            "ebic",
            "gcv",
            "loocv",
        ),
        *("rsquared_adj", "mallows_cp", "group_cv"),
    )

    def measure(self, candidates: Candidates) -> list[Measure]:
        found = dict(banded_measures(candidates))
        if rest := {
            position: model
            for position, model in enumerate(candidates.models)
            if position not in found
        }:
            others = (
                replace(candidates, models=[*rest.values()], may_join_base=())
                if found
                else candidates
            )
            found.update(zip(rest, self._from_triangles(others), strict=True))
        return [found[position] for position in range(len(found))]

    def _from_triangles(self, candidates: Candidates) -> list[Measure]:
        design, models, base = candidates.design, candidates.models, candidates.base
        batches = (
            [(candidates.triangle, models)]
            if candidates.triangle
            else triangles(design, models, base)
        )
        measures = []
        for triangle, batch in batches:
            chains = triangle.chains(batch, base)
            rss = np.concatenate([triangle.rss(chain) for chain in chains])
            magnifications = np.concatenate(
                [chain.span.magnification[chain.ranks] for chain in chains]
            )
            own = replace(
                candidates,
                models=batch,
                may_join_base=candidates.may_join_base * (len(batch) == len(models)),
            )
            validated = {
                name: _validated(own, triangle, chains, name, rows)
                for name, rows in own.validations.items()
            }
            constants = [triangle.has_constant(model) for model in batch]
            variances = {
                about_mean: triangle.total_variance(about_mean) for about_mean in set(constants)
            }
            for j, n_params in enumerate(triangle.n_params(chains).tolist()):
                losses = {
                    name: v[j] if rss[j] else replace(v[j], loss=v[j].loss * 0)
                    for name, v in validated.items()
                }
                is_imprecise = magnifications[j] > _NEARLY_ALIASED
                measures.append(
                    Measure(
                        n_params,
                        rss[j],
                        losses,
                        None,
                        constants[j],
                        variances[constants[j]],
                        is_imprecise,
                    )
                )
        return measures

    def statistics(self, nobs: int, log_det: Any, measures: Sequence[Measure]) -> Statistics:
        # R-squared about the mean and about zero are on different scales.
        is_alike = len({measure.has_constant for measure in measures}) == 1
        common = Statistics(
            nobs,
            dk_params=self.dk_params,
            log_det=log_det,
            total_variance=measures[0].total_variance if is_alike else np.nan,
        )
        top = largest(measures)
        return self.with_noise(common, top.n_params, top.deviance)

    def with_noise(self, statistics: Statistics, most_params: int, rss: Any) -> Statistics:
        """Given the RSS of the largest model, for one response or several."""
        variance = np.divide(
            rss, statistics.nobs - most_params if most_params < statistics.nobs else np.nan
        )
        sigma2 = variance if self.sigma2 == "largest" else self.sigma2
        return replace(
            statistics, sigma2=sigma2, mallows_sigma2=variance if sigma2 is None else sigma2
        )

    def solve_each(self, design: Design, models: Sequence[Columns]) -> Iterator[list[Solution]]:
        for triangle, batch in triangles(design, models, ()):
            for part in slices(len(batch), max(1, 2**24 // design.nobs)):
                yield [Solution.of(triangle, columns) for columns in batch[part]]

    def scorer(self, design: Design, terms: Terms, criterion: str) -> LeastSquaresScorer:
        return self.scorer_on(Triangle.of(design, terms.whole), terms, criterion)

    def scorer_on(self, triangle: Triangle, terms: Terms, criterion: str) -> LeastSquaresScorer:
        ends = self.measure(
            Candidates(triangle.design, [terms.base, terms.whole], triangle=triangle)
        )
        common = self.statistics(triangle.nobs, triangle.design.log_det, ends)
        return LeastSquaresScorer(
            terms, criterion, replace(common, n_searched=len(terms)), triangle
        )


def _validated(
    candidates: Candidates,
    triangle: Triangle,
    chains: list[Chain],
    criterion: str,
    rows: Bools | None,
) -> list[Validated]:
    models, base, kept = (
        candidates.models,
        candidates.base,
        None if rows is None else np.flatnonzero(rows),
    )
    if kept is not None:
        triangle = Triangle.of(triangle.design.take(kept), list(triangle.positions))
        chains = triangle.chains(models, base)
    result = validate(triangle, chains, criterion, None, candidates.with_spread)
    if (result.obstacles >= 0).any() and (
        spanned := [c for c in candidates.may_join_base if c not in base]
    ):
        for chain in chains:  # as with a factor that every model has, but in its own coding
            span = triangle.span(models[chain.members[0]])
            spanned = [column for column in spanned if span.holds(triangle.positions[column])]
        result = (
            validate(
                triangle,
                triangle.chains(models, (*base, *spanned)),
                criterion,
                None,
                candidates.with_spread,
            )
            if spanned
            else result
        )
    obstacles = (
        result.obstacles
        if kept is None
        else np.where(result.obstacles < 0, -1, kept[result.obstacles])
    )
    rows_of_table = zip(
        result.errors[:, 0].tolist(), obstacles.tolist(), result.std_errors.tolist(), strict=True
    )
    return [
        Validated(loss, obstacle, result.is_partialled, spread)
        for loss, obstacle, spread in rows_of_table
    ]
