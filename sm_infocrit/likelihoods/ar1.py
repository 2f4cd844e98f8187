"""Least squares with AR(1) errors: the exact Gaussian likelihood, at each model's own rho."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..criteria.table import Statistics
from ..data.timeline import Timeline
from ..formulas.columns import ModelColumns
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model
from ..linalg.arrays import Floats
from ..linalg.autoregression import Profile, Whitener, draw_errors
from ..linalg.design import Columns, Design, union
from ..linalg.solution import Solution
from ..linalg.subsets import Subset, Terms
from ..linalg.triangle import batches
from .base import Candidates, FitStatistics, Likelihood, Maxima, RefitScorer


@dataclass(frozen=True)
class AR1(Likelihood):
    """rho counts among the parameters, and `mse` is that of the innovations."""

    timeline: Timeline = field(kw_only=True)

    name = "AR(1) errors"
    columns = ("n_params", "mse", "rho", "llf", "aic", "bic", "aicc", "hqic", "ebic")

    def design(
        self, encoding: Encoding, model: Model, model_columns: Sequence[ModelColumns]
    ) -> Design:
        chronology = self.timeline.chronology.take(encoding.rows)
        if (chronology.units < 0).any():
            raise ValueError(
                f"errors='ar1' needs a time for every row, and {self.timeline.source} lacks some. "
                "Drop them."
            )
        return replace(super().design(encoding, model, model_columns), chronology=chronology)

    def default_criterion(self, design: Design) -> str:
        return "bic"

    def measure(self, candidates: Candidates) -> list[FitStatistics]:
        profiles = (
            (Profile.of(candidates.design, union(batch)), batch)
            for batch in batches(candidates.models)
        )
        return [measure for profile, batch in profiles for measure in _measures(profile, batch)]

    def statistics(self, nobs: int, log_det: Any, measures: Sequence[FitStatistics]) -> Statistics:
        return Statistics(nobs, dk_params=self.dk_params)

    def scorer(self, design: Design, terms: Terms, criterion: str) -> "AR1Scorer":
        profile = Profile.of(design, terms.whole)
        statistics = Statistics(design.nobs, dk_params=self.dk_params, n_searched=len(terms))
        is_full_rank = profile.triangle.span(terms.whole).rank == len(terms.whole)
        return AR1Scorer(terms, criterion, statistics, profile.triangle, is_full_rank, profile)

    def linearised(self, design: Design, columns: Columns) -> Design:
        rho = float(Profile.of(design, columns).maximise([columns])[1][0])
        return Whitener.of(design, rho).whitened(design, rho)

    def noise(
        self,
        design: Design,
        solution: Solution,
        means: Floats,
        variance: float,
        rng: np.random.Generator,
    ) -> Floats:
        assert design.chronology
        rho = unbiased_rho(solution)
        scale = np.sqrt(variance * (1 - rho**2) / (1 if design.weights is None else design.weights))
        return scale * draw_errors(design.chronology, rho, rng)

    def noise_variance(self, solution: Solution) -> float:
        return self.dispersion(solution) / (1 - unbiased_rho(solution) ** 2)


def unbiased_rho(solution: Solution) -> float:
    """Fitting a smooth mean takes about (1 + rho) / n off the estimate for each parameter."""
    rho, triangle = solution.triangle.design.rho, solution.triangle
    bias = (min(solution.n_params, 8) * (1 + rho) + 2 * rho) / triangle.nobs
    return float(np.clip(rho + min(bias, (1 - rho) * 2 / 3), -1 + 1e-9, 1 - 1e-9))


def _measures(profile: Profile, models: Sequence[Columns]) -> list[FitStatistics]:
    (ranks, rhos, rss, log_dets), design = profile.maximise(models), profile.triangle.design
    llf = Statistics(design.nobs, ranks + 1, rss, log_det=log_dets + design.log_det).llf
    return [
        FitStatistics(int(rank) + 1, own, llf=value, rho=rho)
        for rank, own, value, rho in zip(ranks, rss, llf, rhos, strict=True)
    ]


@dataclass(frozen=True)
class AR1Scorer(RefitScorer):
    profile: Profile

    def maxima(self, subsets: Sequence[Subset], as_bounds: bool) -> Maxima:
        measures = _measures(self.profile, [self.terms.model(subset) for subset in subsets])
        n_params, deviances, llf = map(
            np.array, zip(*((m.n_params, m.deviance, m.llf) for m in measures), strict=True)
        )
        return Maxima(n_params, deviances, llf, {})
