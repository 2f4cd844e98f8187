"""The covariance of estimates under each `cov_type`, from the triangle and without a refit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.sandwich_covariance import kernel_dict

from .arrays import Bools, Floats, Ints, is_nested, sums_by
from .chronology import Chronology
from .design import Columns
from .effects import FixedEffects
from .leave_group_out import leave_group_out
from .leave_one_out import leave_one_out, score_products
from .serial import serial_covariances, with_unequal_noise
from .solution import Solution
from .triangle import Triangle

JACKKNIFE = "cluster-crv3"
AUTOREGRESSIVE = "HAC-AR"
_JACKKNIVES = (JACKKNIFE, "cluster-jk")
_DESCRIPTIONS = {
    "nonrobust": "classical",
    "cluster": "clustered",
    JACKKNIFE: "by group (leave-one-group-out jackknife)",
    AUTOREGRESSIVE: "robust to unequal noise and autocorrelation",
    "HC2": "robust to unequal noise (HC2)",
    "HC3": "robust to unequal noise (HC3)",
}
_LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}  # of 1 - h, under a residual
_DEFAULT_CORRECTIONS = {  # statsmodels' defaults for `use_correction`
    "cluster": True,
    "cluster-jk": True,
    JACKKNIFE: True,
    "hac-panel": "hac",
    "hac-groupsum": "cluster",
}


@dataclass(frozen=True)
class SandwichResiduals:
    """Residuals that stand for the noise in a sandwich.

    Where a model fits one group alone in some direction, that group's noise leaves no residual.
    `unseen` has the rows of such groups, and those directions times a standard deviation.
    """

    residuals: Floats
    unseen: list[tuple[Ints, Floats]] = field(default_factory=list)
    refits: dict[int, Floats] = field(default_factory=dict)  # see `Linearisation.refit`


@dataclass(frozen=True)
class Covariance:
    """A `cov_type` and its keywords as statsmodels defines them, with the labels of the rows."""

    kind: str = "nonrobust"
    keywords: dict[str, Any] = field(default_factory=dict)
    clusters: tuple[Ints, ...] = ()  # for each way of clustering, codes from 0
    chronology: Chronology | None = None
    use_t: bool = True
    is_named: bool = False  # by `cov_type` or `groups`; else it is the default of the model
    singletons: Bools | None = None  # rows that effects fit alone, which add no rows or clusters
    uses_observed_information: bool = False  # in a GLM's sandwich, as statsmodels does
    refits_groups: bool = True  # in a GLM's jackknife; pickles before format 4 took one step
    label: str = ""  # what the clusters are, if they were chosen unasked

    @property
    def is_robust(self) -> bool:
        return self.kind not in ("nonrobust", "fixed scale")

    @property
    def description(self) -> str:
        if self.label:
            return f"clustered by {self.label} (jackknife)"
        return _DESCRIPTIONS.get(self.kind, self.kind)

    def n_clusters(self, codes: Ints) -> int:
        if self.singletons is None:
            return int(codes.max()) + 1
        return int(np.count_nonzero(np.bincount(codes[~self.singletons])))

    def df(self, df_resid: float) -> float:
        """The degrees of freedom for t and F tests."""
        if not self.clusters or self.keywords.get("df_correction") is False:
            return df_resid
        return min(map(self.n_clusters, self.clusters)) - 1

    def of(self, solution: Solution, dispersion: float, n_counted: int | None = None) -> Floats:
        """The covariance of all the coefficients."""
        contrasts = np.eye(len(solution.columns))
        count = n_counted or self.n_counted(solution)
        return next(self.of_each([solution], [contrasts], [dispersion], [count]))

    def of_each(
        self,
        solutions: Sequence[Solution],
        contrasts: Sequence[Floats],
        dispersions: Sequence[float],
        counts: Sequence[int],
    ) -> Iterator[Floats]:
        """The covariance of some contrasts in each of some models on one triangle."""
        noises = self._noises(solutions)
        for j, solution in enumerate(solutions):
            combinations = contrasts[j] @ solution.root
            yield self._of_combinations(
                solution, combinations, dispersions[j], counts[j], noises[j]
            )

    def of_coordinates(
        self, solution: Solution, dispersion: float, axes: Floats
    ) -> tuple[Floats, list[Floats]]:
        """The covariance of combinations of the coordinates that are orthonormal on the rows.

        The list is empty, unless it comes from `serial_covariances`.
        """
        if not self.is_robust:
            return self._of_combinations(solution, np.eye(len(axes)), dispersion, 0, None), []
        (noise,) = self._noises([solution])
        if noise and self.kind == AUTOREGRESSIVE:
            return self._autoregressive(solution, noise, axes)
        return self._of_combinations(
            solution, axes, dispersion, self.n_counted(solution), noise
        ), []

    def n_counted(self, solution: Solution) -> int:
        """The parameters in the small-sample correction.

        As in fixest, effects that are nested in the clusters do not count.
        """
        effects = solution.triangle.design.effects
        if not effects or self.kind != "cluster":
            return solution.n_params
        crossed = []
        for factor in effects.factors:
            levels = pd.factorize(factor.levels)[0]
            if not any(is_nested(levels, codes) for codes in self.clusters):
                crossed.append(factor)
        if len(crossed) == len(effects.factors):
            return solution.n_params
        if self.singletons is not None:
            crossed = [factor.take(np.flatnonzero(~self.singletons)) for factor in crossed]
        n_effects = FixedEffects.of(crossed, None).rank if crossed else int(effects.has_constant)
        return solution.n_params - effects.rank + n_effects + self._n_singletons

    @property
    def _n_singletons(self) -> int:
        return 0 if self.singletons is None else int(np.count_nonzero(self.singletons))

    @property
    def _correction(self) -> Any:
        return self.keywords.get("use_correction", _DEFAULT_CORRECTIONS.get(self.kind, False))

    def _sums_over_rows(self, solution: Solution) -> bool:
        """Whether the sandwich is a plain sum over the rows, which needs no array of residuals."""
        fit = solution.linearisation
        return self.kind in _LEVERAGE_POWERS and fit.curvatures is None and not len(fit.separated)

    def _noises(self, solutions: Sequence[Solution]) -> Sequence[SandwichResiduals | None]:
        triangle = solutions[0].triangle
        models = [solution.columns for solution in solutions]
        if not self.is_robust or self._sums_over_rows(solutions[0]):
            return [None] * len(solutions)
        if self.kind in _JACKKNIVES:
            return _jackknife_noises(triangle, models, self.clusters[0], self.refits_groups)
        if self.kind in ("HC2", AUTOREGRESSIVE):
            return [_scaled_by_leverage(triangle, model, 0.5) for model in models]
        if self.kind == "HC3":
            return [_scaled_by_leverage(triangle, model, 1) for model in models]
        return [SandwichResiduals(solution.residuals()) for solution in solutions]

    def _of_combinations(
        self,
        solution: Solution,
        combinations: Floats,
        dispersion: float,
        n_counted: int,
        noise: SandwichResiduals | None,
    ) -> Floats:
        """The covariance of some combinations of the fit's orthonormal coordinates."""
        if not self.is_robust:
            if self.kind == "fixed scale":
                dispersion = self.keywords.get("scale", 1.0)
            return combinations @ combinations.T * dispersion
        if solution.df_resid < 1:
            return np.full((len(combinations), len(combinations)), np.nan)
        if noise is None:
            triangle = solution.triangle
            middle = score_products(triangle, solution.columns, _LEVERAGE_POWERS[self.kind])
            if self.kind == "HC1":
                middle = middle * _ratio(triangle.nobs, triangle.nobs - n_counted)
            return combinations @ middle @ combinations.T
        if self.kind == AUTOREGRESSIVE:
            covariance, _ = self._autoregressive(solution, noise, np.eye(solution.span.rank))
            return combinations @ covariance @ combinations.T

        curvatures = solution.linearisation.curvatures
        if self.uses_observed_information and curvatures is not None:
            basis = _influence(solution, np.eye(solution.span.rank))
            combinations = np.linalg.solve(basis * curvatures @ basis.T, combinations.T).T
        influence: Floats
        if len(self.clusters) == 2:
            basis = _influence(solution, np.eye(solution.span.rank))
            whole = self._two_way((basis * noise.residuals).T, n_counted)
            covariance = combinations @ whole @ combinations.T
            influence = combinations @ basis
        else:
            influence = _influence(solution, combinations)
            covariance = self._sandwich(influence, noise, n_counted)
        return covariance + _of_separated_rows(solution, influence)

    def _sandwich(self, influence: Floats, noise: SandwichResiduals, n_counted: int) -> Floats:
        """The covariance of `influence` times the noise."""
        scores = (influence * noise.residuals).T
        if self.kind == "cluster":
            return self._clustered(scores, self.clusters[0], n_counted)
        if self.chronology:
            return self._long_run(scores, self.chronology, n_counted)
        if self.kind in _JACKKNIVES:
            return self._jackknife(scores, influence, noise)
        if self.kind == "HC1":
            return scores.T @ scores * _ratio(len(scores), len(scores) - n_counted)
        return scores.T @ scores

    def _clustered(self, scores: Floats, codes: Ints, n_counted: int) -> Floats:
        totals = sums_by(codes, scores)
        if not self._correction:
            return totals.T @ totals
        n_clusters = self.n_clusters(codes)
        for_clusters = _ratio(n_clusters, n_clusters - 1)
        for_rows = _ratio(len(scores) - self._n_singletons - 1, len(scores) - n_counted)
        return totals.T @ totals * for_clusters * for_rows

    def _two_way(self, scores: Floats, n_counted: int) -> Floats:
        """Each way's covariance, less that of their cells (Cameron, Gelbach and Miller, 2011).

        The difference can be negative in some directions. Those get the larger one-way variance.
        """
        cells = pd.factorize(self.clusters[0] * len(scores) + self.clusters[1])[0]
        first = self._clustered(scores, self.clusters[0], n_counted)
        second = self._clustered(scores, self.clusters[1], n_counted)
        covariance = first + second - self._clustered(scores, cells, n_counted)
        if not np.isfinite(covariance).all():
            return covariance
        variances, axes = np.linalg.eigh(covariance)
        one_way = np.maximum(np.diag(axes.T @ first @ axes), np.diag(axes.T @ second @ axes))
        return axes * np.where(variances > 0, variances, one_way) @ axes.T

    def _jackknife(self, scores: Floats, influence: Floats, noise: SandwichResiduals) -> Floats:
        changes = sums_by(self.clusters[0], scores)  # in the estimates, without each group
        for group, change in noise.refits.items():
            changes[group] = influence @ change
        n_clusters = self.n_clusters(self.clusters[0])
        covariance = changes.T @ changes
        if self.kind == "cluster-jk":
            total = changes.sum(axis=0)
            covariance -= np.outer(total, total) / n_clusters
        if self._correction:
            covariance *= _ratio(n_clusters - 1, n_clusters)
        for rows, directions in noise.unseen:
            unseen = np.einsum("qgs,kgs->kgq", influence[:, rows], directions)
            unseen = unseen.reshape(-1, len(influence))
            covariance += unseen.T @ unseen
        return covariance

    def _long_run(self, scores: Floats, chronology: Chronology, n_counted: int) -> Floats:
        """Newey and West's covariance; Driscoll and Kraay's where the scores are summed by time."""
        nobs = len(scores)
        clusters = chronology.units
        if self.kind == "hac-groupsum":
            clusters = chronology.ticks
            ticks, codes = np.unique(chronology.ticks, return_inverse=True)
            scores = sums_by(codes, scores)
            chronology = Chronology(np.zeros_like(ticks), ticks)

        kernel = self.keywords.get("kernel", self.keywords.get("weights_func", "bartlett"))
        if not callable(kernel):
            kernel = kernel_dict[kernel]
        weights = np.asarray(kernel(self.keywords["maxlags"]))
        total = weights[0] * scores.T @ scores
        for later, earlier, distances in chronology.pairs(self.keywords["maxlags"]):
            products = (scores[later].T * weights[distances]) @ scores[earlier]
            total += products + products.T

        if self._correction == "hac" or (self._correction and self.kind == "HAC"):
            return total * _ratio(nobs, nobs - n_counted)
        if self._correction in ("c", "clu", "cluster"):
            n_clusters = len(np.unique(clusters))
            return total * _ratio(n_clusters, n_clusters - 1) * _ratio(nobs - 1, nobs - n_counted)
        return total

    def _autoregressive(
        self, solution: Solution, noise: SandwichResiduals, axes: Floats
    ) -> tuple[Floats, list[Floats]]:
        assert self.chronology
        basis = _influence(solution, axes)
        scores = basis * noise.residuals
        classical = solution.rss / solution.df_resid
        ratio = scores @ scores.T / (classical or 1)
        separated = _of_separated_rows(solution, basis)
        estimate, alternatives = serial_covariances(solution, self.chronology)
        covariances: list[Floats] = [
            with_unequal_noise(axes @ matrix @ axes.T, ratio) + separated
            for matrix in [estimate, *alternatives]
        ]
        return covariances[0], covariances[1:]


def clustering_evidence(solution: Solution, factors: Sequence[Ints]) -> list[float]:
    """For each absorbed factor, how far the variance clustered by it exceeds the unclustered one.

    The variances are summed over the fit's orthonormal coordinates. Their ratio is taken for a
    chi-squared over its degrees of freedom, and returned as Wilson and Hilferty's normal deviate.

    References
    ----------
    MacKinnon, Nielsen and Webb (2023), Testing for the appropriate level of clustering in linear
    regression models.
    """
    scores = (_influence(solution, np.eye(solution.span.rank)) * solution.residuals()).T
    scores /= np.abs(scores).max(initial=0) or 1
    squares = scores**2
    deviates = []
    for codes in factors:
        sizes = np.bincount(codes)
        by_level = sums_by(codes, squares)
        # A level's effect takes one row's worth of the noise out of its residuals.
        unclustered = by_level.sum(axis=1) @ (sizes / np.maximum(sizes - 1, 1))
        clustered = np.square(sums_by(codes, scores)).sum()
        spread = 2 * (np.square(by_level).sum() - np.square(squares).sum())  # of their difference
        if not spread > 0 or len(sizes) < 2:
            deviates.append(0.0)
            continue
        variance = spread / unclustered**2 / 9  # of the cube root of their ratio
        deviates.append((np.cbrt(clustered / unclustered) - 1 + variance) / np.sqrt(variance))
    return deviates


def _ratio(numerator: int, denominator: int) -> float:
    """The ratio; NaN unless both are positive, as where no rows or clusters are left."""
    return np.nan if min(numerator, denominator) <= 0 else numerator / denominator


def _influence(solution: Solution, combinations: Floats) -> Floats:
    """How some combinations of the coordinates depend on each row's weighted response."""
    triangle = solution.triangle
    return triangle.rows.times(combinations @ triangle.orthonormalizer(solution.span))


def _of_separated_rows(solution: Solution, influence: Floats) -> Floats:
    """Rows that separation fits exactly leave no residuals, so they get the family's variance."""
    separated = influence[:, solution.linearisation.separated]
    return separated @ separated.T * solution.linearisation.separated_dispersion


def _scaled_by_leverage(triangle: Triangle, model: Columns, power: float) -> SandwichResiduals:
    """Residuals over a power of 1 - leverage. A row fitted alone gets the others' typical size."""
    scaled = np.zeros(triangle.nobs)
    is_alone = np.zeros(triangle.nobs, dtype=bool)
    for _, rows, residuals, one_minus_h in leave_one_out(triangle, triangle.chains([model], model)):
        scaled[rows] = residuals[0] / one_minus_h**power
        is_alone[rows] = ~np.isfinite(one_minus_h)
    if is_alone.all():
        return SandwichResiduals(np.full(triangle.nobs, np.nan))
    scaled[is_alone] = np.sqrt(np.mean(scaled[~is_alone] ** 2))
    return SandwichResiduals(scaled)


def _jackknife_noises(
    triangle: Triangle, models: Sequence[Columns], groups: Ints, refits_groups: bool
) -> list[SandwichResiduals]:
    """All the models in one pass; then again any that alone loses rank without some group."""
    shared = set(models[0]).intersection(*models[1:])
    base = tuple(column for column in models[0] if column in shared)
    noises = _without_each_group(triangle, models, base, groups)
    for j, model in enumerate(models):
        if len(models) > 1 and np.isnan(noises[j].residuals).any():
            (noises[j],) = _without_each_group(triangle, [model], model, groups)
    refit = triangle.design.linearisation.refit
    if refit and refits_groups:
        (noise,) = noises  # a linearised design is that of one model
        for group, change in refit(groups, noise.residuals):
            noise.refits[group] = _less_unseen(change, noise, groups == group)
    return noises


def _less_unseen(change: Floats, noise: SandwichResiduals, is_out: Bools) -> Floats:
    """A refit's change, less the directions that only the group left out identifies."""
    for rows, directions in noise.unseen:
        for j in np.flatnonzero(is_out[rows[:, 0]]):
            axes = directions[:, j, rows[j] >= 0].T
            members = rows[j, rows[j] >= 0]
            change[members] -= axes @ np.linalg.lstsq(axes, change[members], rcond=None)[0]
    return change


def _without_each_group(
    triangle: Triangle, models: Sequence[Columns], base: Columns, groups: Ints
) -> list[SandwichResiduals]:
    """The residuals of each group when it is left out.

    What one group alone identifies has no jackknife. Where most groups have as much, it is a fixed
    effect and gets the noise within groups. Otherwise it is like a treatment given to one group,
    and gets the most that correlation within the group could add.
    """
    padded = np.zeros((len(models), triangle.nobs + 1))  # the padding of groups lands in the last
    n_alone = np.zeros(groups.max() + 1)
    alone = []
    for held in leave_group_out(triangle, triangle.chains(models, base), groups):
        for model, residuals in zip(held.chain.members, held.residuals, strict=True):
            padded[model, held.rows] = residuals
        if len(held.alone) and held.chain.members[0] == 0:
            alone.append((held.rows, held.alone))
            n_alone[groups[held.rows[:, 0]]] = held.alone.any(axis=2).sum(axis=0)

    inflations = np.where(n_alone > np.median(n_alone), np.bincount(groups), 1)
    df_within = triangle.nobs - n_alone.sum() or np.nan
    noises = []
    for residuals in padded[:, :-1]:
        variance = residuals @ residuals / df_within
        unseen = [
            (rows, directions * np.sqrt(variance * inflations[groups[rows[:, :1]]]))
            for rows, directions in alone
        ]
        noises.append(SandwichResiduals(residuals, unseen))
    return noises
