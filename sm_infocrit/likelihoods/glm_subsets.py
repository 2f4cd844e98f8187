"""Subsets of terms under a family, fitted in batches from a neighbour's solution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from ..numerics.arrays import Floats, slices
from ..numerics.criteria import QUANTITIES
from ..numerics.subsets import Subset
from .base import Moves, neighbours
from .glm_fits import BATCH_ENTRIES, Fitter
from .refits import Maxima, RefitScorer


@dataclass(frozen=True)
class GLMScorer(RefitScorer):
    llf_of: Callable[[float, float, int], float]  # from a deviance, a Pearson statistic and a rank
    fitter: Fitter
    saturated: float
    start: Floats | None  # a linear predictor near those of the models to come

    def moves(
        self, subset: Subset, drops: Sequence[int], adds: Sequence[int], last: Moves | None
    ) -> Moves:
        """Each neighbour starts from the fit of the model itself."""
        fitter = self.fitter
        fits = fitter.fit(
            fitter.basis(self.triangle.span(self.terms.model(subset)))[None],
            last.state if last else None,
        )
        start = None if (fitter.fails(fits) | fits.is_separated)[0] else fits.linear[0]
        return replace(
            replace(self, start=start).score(neighbours(subset, drops, adds)), state=start
        )

    def maxima(self, subsets: Sequence[Subset], as_bounds: bool) -> Maxima:
        fitter, design, models = (
            self.fitter,
            self.fitter.design,
            [self.terms.model(subset) for subset in subsets],
        )
        spans, validated = [self.triangle.span(model) for model in models], list[float]()
        ranks, deviances, pearsons = (
            np.array([span.rank for span in spans]),
            np.empty(len(spans)),
            np.zeros(len(spans)),
        )
        for part in slices(
            len(spans), max(1, BATCH_ENTRIES // (design.nobs * max(ranks.max(), 1)))
        ):
            bases = fitter.bases(spans[part])
            fits = fitter.fit(bases, self.start, 1e-5 if as_bounds else 1e-12)
            if as_bounds:
                deviances[part] = np.where(
                    fits.is_converged, np.maximum(fits.deviances - 5 * fits.gains, 0), 0
                )
                continue
            deviances[part] = np.where(fitter.fails(fits), np.nan, fits.deviances)
            pearsons[part] = (
                0 if fitter.newton.family.has_fixed_scale else fitter.pearson(fits.linear)
            )
            for model, basis, rank, linear in zip(
                models[part], bases, ranks[part], fits.linear, strict=True
            ):
                if QUANTITIES[self.criterion].cross_validated:
                    validated.append(
                        fitter.validated(
                            self.criterion, model, self.terms.base, basis[:rank], linear
                        ).loss
                    )
        if fitter.newton.family.has_fixed_scale or QUANTITIES[self.criterion].scale != "likelihood":
            llf = self.saturated - deviances / 2
        elif as_bounds:
            llf = np.array([self._highest_llf(deviance) for deviance in deviances])
        else:
            llf = np.array(
                [self.llf_of(*own) for own in zip(deviances, pearsons, ranks, strict=True)]
            )
        return Maxima(
            ranks,
            deviances,
            llf,
            {self.criterion: np.array(validated) + 0 * deviances} if validated else {},
        )

    def _highest_llf(self, deviance: float) -> float:
        """At any scale. The Pearson estimate can be better for a smaller model, but not the maximum."""
        design, family = self.fitter.design, self.fitter.newton.family
        if not deviance > 0:
            return np.inf
        scale = deviance / design.nobs
        if family.kind == "gamma":
            shapes, counts = np.unique(design.precisions, return_counts=True)

            def excess(own: float) -> float:
                return float(
                    2 * counts @ (shapes * (np.log(shapes / own) - special.digamma(shapes / own)))
                    - deviance
                )

            scale = (
                optimize.brentq(excess, scale / 2.1, scale * 1.1)
                if scale > 1e-6 * shapes.max()
                else scale
            )
        return (
            family.saturated_llf(design.response, design.weights, None, scale)
            - deviance / scale / 2
            + 1e-6
        )
