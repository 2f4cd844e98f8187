"""The covariance of estimates under each `cov_type`, from the triangle and without a refit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.sandwich_covariance import kernel_dict

from .arrays import Floats, Ints, is_nested, sums_by
from .chronology import Chronology
from .design import Columns
from .effects import Effects
from .leave_group_out import leave_group_out
from .leave_one_out import leave_one_out
from .solution import Solution
from .triangle import Triangle

JACKKNIFE = "cluster-crv3"
_JACKKNIVES = (JACKKNIFE, "cluster-jk")


@dataclass(frozen=True)
class Noise:
    """Residuals that stand for the noise, and directions in which a group's noise leaves none."""

    residuals: Floats
    unseen: list[tuple[Ints, Floats]] = field(
        default_factory=list
    )  # rows by group, and directions times deviations


@dataclass(frozen=True)
class Covariance:
    """A `cov_type` and its keywords, as statsmodels defines them, with the labels of the rows fitted."""

    kind: str = "nonrobust"
    keywords: dict[str, Any] = field(default_factory=dict)
    clusters: tuple[Ints, ...] = ()  # for each way of clustering, codes from 0
    chronology: Chronology | None = None
    use_t: bool = True
    is_named: bool = False  # by `cov_type` or `groups`; else it is the default of the model

    @property
    def is_robust(self) -> bool:
        return self.kind not in ("nonrobust", "fixed scale")

    def df(self, df_resid: float) -> float:
        """For t and F tests."""
        if not self.clusters or self.keywords.get("df_correction") is False:
            return df_resid
        return min(int(codes.max()) for codes in self.clusters)

    def of(self, solution: Solution, dispersion: float, n_counted: int | None = None) -> Floats:
        """Of all the coefficients."""
        contrasts = np.eye(len(solution.columns))
        return next(
            self.of_each(
                [solution], [contrasts], [dispersion], [n_counted or self.n_counted(solution)]
            )
        )

    def of_each(
        self,
        solutions: Sequence[Solution],
        contrasts: Sequence[Floats],
        dispersions: Sequence[float],
        counts: Sequence[int],
    ) -> Iterator[Floats]:
        """Of some combinations of the coefficients, in each of some models that share a triangle."""
        noises = self.noises(solutions) if self.is_robust else [None] * len(solutions)
        for solution, rows, dispersion, count, noise in zip(
            solutions, contrasts, dispersions, counts, noises, strict=True
        ):
            if noise is None:
                root = rows @ solution.root
                yield (
                    root
                    @ root.T
                    * (
                        self.keywords.get("scale", 1.0)
                        if self.kind == "fixed scale"
                        else dispersion
                    )
                )
            elif solution.df_resid < 1:
                yield np.full((len(rows), len(rows)), np.nan)
            else:
                influence, pinned = solution.influence(rows), solution.triangle.design.pinned
                unseen = influence[:, :0] if pinned is None else influence[:, pinned]
                yield self.sandwich(influence, noise, count) + unseen @ unseen.T

    def n_counted(self, solution: Solution) -> int:
        """Parameters in the small-sample correction. Effects nested in the clusters do not count, as in fixest."""
        effects = solution.triangle.design.effects
        if not effects or self.kind != "cluster":
            return solution.n_params
        crossed = [
            factor
            for factor in effects.factors
            if not any(is_nested(pd.factorize(factor.levels)[0], codes) for codes in self.clusters)
        ]
        if len(crossed) == len(effects.factors):
            return solution.n_params
        return solution.span.rank + (
            Effects.of(crossed, None).rank if crossed else effects.has_constant
        )

    def noises(self, solutions: Sequence[Solution]) -> list[Noise]:
        triangle, models = solutions[0].triangle, [solution.columns for solution in solutions]
        if self.kind in _JACKKNIVES:
            base = tuple(set(models[0]).intersection(*models[1:])) if len(models) > 1 else models[0]
            noises = _without_each_group(
                triangle, models, tuple(c for c in models[0] if c in set(base)), self.clusters[0]
            )
            return [
                _without_each_group(triangle, [model], model, self.clusters[0])[0]
                if len(models) > 1 and np.isnan(noise.residuals).any()
                else noise
                for model, noise in zip(models, noises, strict=True)
            ]
        if self.kind in ("HC2", "HC3"):
            return [
                _without_each_row(triangle, model, 0.5 if self.kind == "HC2" else 1)
                for model in models
            ]
        return [Noise(solution.residuals()) for solution in solutions]

    def sandwich(self, influence: Floats, noise: Noise, n_counted: int) -> Floats:
        """The covariance of `influence` @ the noise."""
        scores: Floats = (influence * noise.residuals).T
        nobs = len(scores)
        spare = nobs - n_counted if nobs > n_counted else np.nan
        correction = self.keywords.get("use_correction", _CORRECTIONS.get(self.kind, False))
        if self.kind == "cluster":
            both = (
                [pd.factorize(self.clusters[0] * nobs + self.clusters[1])[0]]
                if len(self.clusters) > 1
                else []
            )
            ways = [(sums_by(codes, scores), codes.max()) for codes in (*self.clusters, *both)]
            parts = [
                s.T @ s * ((df + 1) / df * (nobs - 1) / spare if correction else 1)
                for s, df in ways
            ]
            return parts[0] + parts[1] - parts[2] if both else parts[0]
        if self.chronology:
            factor = (
                nobs / spare if correction == "hac" or (correction and self.kind == "HAC") else 1.0
            )
            if correction in ("c", "clu", "cluster") and self.kind != "HAC":
                labels = (
                    self.chronology.ticks if self.kind == "hac-groupsum" else self.chronology.units
                )
                factor = (count := len(np.unique(labels))) / (count - 1) * (nobs - 1) / spare
            return factor * self._long_run(scores, self.chronology)
        factor = nobs / spare if self.kind == "HC1" else 1.0
        if self.kind in _JACKKNIVES:
            scores = sums_by(self.clusters[0], scores)
            scores -= scores.mean(axis=0) * (self.kind == "cluster-jk")
            factor = 1 - 1 / len(scores) if correction else 1.0
        unseen = [
            np.einsum("qgs,kgs->kgq", influence[:, rows], spread) for rows, spread in noise.unseen
        ]
        scores = np.vstack(
            [scores * factor**0.5, *(part.reshape(-1, len(influence)) for part in unseen)]
        )
        return scores.T @ scores

    def _long_run(self, scores: Floats, chronology: Chronology) -> Floats:
        if self.kind == "hac-groupsum":
            ticks, codes = np.unique(chronology.ticks, return_inverse=True)
            scores, chronology = sums_by(codes, scores), Chronology(np.zeros_like(ticks), ticks)
        kernel = self.keywords.get("kernel", self.keywords.get("weights_func", "bartlett"))
        weights = np.asarray(
            (kernel if callable(kernel) else kernel_dict[kernel])(self.keywords["maxlags"])
        )
        total = weights[0] * scores.T @ scores
        for later, earlier, distances in chronology.pairs(self.keywords["maxlags"]):
            products = (scores[later].T * weights[distances]) @ scores[earlier]
            total += products + products.T
        return total

    def robust_unless_named(self) -> "Covariance":
        return self if self.is_named or self.is_robust else replace(self, kind="HC3")


_CORRECTIONS = {"hac-panel": "hac", "hac-groupsum": "cluster"} | dict.fromkeys(
    ("cluster", *_JACKKNIVES), True
)


def _without_each_row(triangle: Triangle, model: Columns, power: float) -> Noise:
    """A row that the model fits alone gets the typical noise of the others."""
    scaled, is_alone = np.zeros(triangle.nobs), np.zeros(triangle.nobs, dtype=bool)
    for _, rows, residuals, slack in leave_one_out(triangle, triangle.chains([model], model)):
        scaled[rows], is_alone[rows] = residuals[0] / slack**power, ~np.isfinite(slack)
    scaled[is_alone] = np.nan if is_alone.all() else np.sqrt(np.mean(scaled[~is_alone] ** 2))
    return Noise(scaled)


def _without_each_group(
    triangle: Triangle, models: Sequence[Columns], base: Columns, groups: Ints
) -> list[Noise]:
    """What one group alone identifies has no jackknife.

    Where most groups have as much, it is a fixed effect and gets the noise within groups. Otherwise it is like a
    treatment given to one group, and gets the most that correlation within the group could add.
    """
    residuals, n_alone = np.zeros((len(models), triangle.nobs + 1)), np.zeros(groups.max() + 1)
    alone = []
    for held in leave_group_out(triangle, triangle.chains(models, base), groups):
        for model, own in zip(held.chain.members, held.residuals, strict=True):
            residuals[model, held.rows] = own
        if len(held.alone) and held.chain.members[0] == 0:
            alone.append((held.rows, held.alone))
            n_alone[groups[held.rows[:, 0]]] = held.alone.any(axis=2).sum(axis=0)
    inflation = np.where(n_alone > np.median(n_alone), np.bincount(groups), 1)
    spare = triangle.nobs - n_alone.sum() or np.nan
    return [
        Noise(
            own,
            [
                (rows, part * np.sqrt(own @ own / spare * inflation[groups[rows[:, :1]]]))
                for rows, part in alone
            ],
        )
        for own in residuals[:, :-1]
    ]
