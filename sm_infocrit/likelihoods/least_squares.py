"""Least squares: every model, and every subset of terms, is read from one triangle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..criteria.table import QUANTITIES, Statistics, linear_cost
from ..linalg.arrays import Bools, Floats, Ints, slices
from ..linalg.design import Columns, Design
from ..linalg.lower_bounds import GroupSweeps, group_cv_lower_bounds, loocv_lower_bounds
from ..linalg.moves import held_out_rss_after_moves, pair_rss_bounds, rss_after_moves
from ..linalg.solution import Solution
from ..linalg.splines import fit_banded
from ..linalg.subsets import BestSubsets, Subset, Terms
from ..linalg.triangle import Chain, Rows, Triangle, triangles
from ..linalg.validation import validate
from ..parallel import Advance
from .base import (
    Candidates,
    FitStatistics,
    HeldOutLoss,
    Likelihood,
    Moves,
    SubsetScorer,
    largest,
    neighbours,
)

_WORTHWHILE = 300_000  # rows times squared columns
_NEARLY_ALIASED = 1e9


def banded_measures(candidates: Candidates) -> Iterator[tuple[int, FitStatistics]]:
    """By position, for the candidates where that is both quicker and as accurate."""
    design, validations, last = candidates.design, candidates.validations, None
    if design.effects or any(
        name != "loocv" or rows is not None for name, rows in validations.items()
    ):
        return
    for position, model in enumerate(candidates.models):
        term = candidates.spline_in(model) if design.nobs * len(model) ** 2 > _WORTHWHILE else None
        if term is None or term.spline.degree > 3:
            continue
        if last is None or last.others != term.others or not np.array_equal(last.x, term.x):
            last, order, variance = (
                term,
                np.argsort(term.x),
                Triangle.of(design, ()).total_variance(True),
            )
            x, rows = term.x[order], Rows(design.take(order), term.others)
        if fit := fit_banded(term.spline, x, rows):
            validated = dict.fromkeys(validations, HeldOutLoss(fit.loocv, std_error=fit.std_error))
            yield position, FitStatistics(fit.rank, fit.rss, validated, total_variance=variance)


@dataclass(frozen=True)
class LeastSquaresScorer(SubsetScorer):
    is_repeated: bool = False  # so compiling the exact search pays even where it is small

    @property
    def _cross_validates(self) -> bool:
        return QUANTITIES[self.criterion].cross_validated

    def score(self, subsets: Sequence[Subset]) -> Moves:
        triangle, n_params, rss, errors = self.triangle, [], list[Floats](), list[Floats]()
        for part in slices(len(subsets), 64):
            chains = triangle.chains(
                [self.terms.model(subset) for subset in subsets[part]], self.terms.base
            )
            n_params.append(triangle.n_params(chains))
            rss += map(triangle.rss, chains)
            errors += (
                [validate(triangle, chains, self.criterion).errors[:, 0]]
                if self._cross_validates
                else []
            )
        return self._moves(
            np.concatenate(n_params), np.concatenate(rss), list(map(len, subsets)), errors
        )

    def moves(
        self, subset: Subset, drops: Sequence[int], adds: Sequence[int], last: Moves | None
    ) -> Moves:
        triangle, terms = self.triangle, self.terms
        held = triangle.locate(terms.model(subset))
        span = last.state if last else triangle.span(terms.model(subset))
        spanned = {*span.kept, *span.aliased}
        span = span.minus(list(spanned.difference(held))).plus(
            [c for c in dict.fromkeys(held) if c not in spanned]
        )
        holders = np.bincount(
            held, minlength=len(triangle.scales)
        )  # a column stays while any term has it
        leaving = [
            [c for c in triangle.locate(terms.columns[term]) if holders[c] == 1] for term in drops
        ]
        coming = [
            [c for c in triangle.locate(terms.columns[term]) if not holders[c]] for term in adds
        ]
        ranks, rss = rss_after_moves(span, triangle.response, leaving, coming)
        sizes = len(subset) + np.repeat([0, -1, 1], [1, len(drops), len(adds)])
        errors = []
        if self._cross_validates:
            groups = triangle.design.groups if self.criterion == "group_cv" else None
            units = np.arange(triangle.nobs) if groups is None else groups
            sums = held_out_rss_after_moves(triangle, span, units, leaving, coming)
            losses = self.score([subset]).losses * sums / (sums[0] or np.nan)
            if len(unsure := np.flatnonzero(np.isnan(losses)).tolist()):
                reached = neighbours(subset, drops, adds)
                losses[unsure] = self.score([reached[move] for move in unsure]).losses
            errors = [losses]
        return self._moves(
            ranks + triangle.absorbed_rank, rss * (rss > self._rss_floor), sizes, errors, span
        )

    def best(self, n_best: int | None, advance: Advance) -> list[Subset] | None:
        if self._cross_validates:
            return None
        triangle, like = self.triangle, self.statistics
        typical_rss = triangle.response_norm**2 + like.nobs * np.nan_to_num(like.mallows_sigma2)
        cost = linear_cost(
            self.criterion, like, triangle.absorbed_rank + len(self.terms.whole), typical_rss or 1.0
        )
        search = BestSubsets(triangle, self.terms, n_best, self.is_repeated)
        return search(triangle.response, cost, self._rss_floor, advance)

    def lower_bounds(self, subsets: Sequence[Subset]) -> list[Floats]:
        """For the criteria that cross-validate."""
        triangle, terms, groups, floors = self.triangle, self.terms, self.triangle.design.groups, []
        for subset in subsets:
            (chain,) = triangle.chains([terms.model(subset)], terms.base)
            span, columns = chain.span, triangle.locate(terms.model(subset))
            if self.criterion == "group_cv" and groups is not None:
                by_rank = group_cv_lower_bounds(triangle, span, chain.base_rank, groups)
            else:
                by_rank = loocv_lower_bounds(triangle, span, chain.base_rank)
            widths = np.cumsum([len(terms.base), *(len(terms.columns[term]) for term in subset)])
            ranks = np.searchsorted([columns.index(column) for column in span.kept], widths)
            floors.append(by_rank[ranks - chain.base_rank] * (triangle.rss(chain)[0] > 0))
        return floors

    def tails(self) -> GroupSweeps | None:
        groups = self.triangle.design.groups if self.criterion == "group_cv" else None
        return None if groups is None else GroupSweeps.of(self.triangle, self.terms, groups)

    def pair_lower_bounds(
        self, subset: Subset, firsts: Sequence[int], seconds: Sequence[int]
    ) -> Floats:
        triangle, terms = self.triangle, self.terms
        columns = (
            [triangle.locate(terms.columns[term]) for term in side] for side in (firsts, seconds)
        )
        ranks, rss = pair_rss_bounds(
            triangle.span(terms.model(subset)), triangle.response, *columns
        )
        rss *= rss > triangle.rss_floor(np.inf)
        if self._cross_validates:
            return rss / triangle.nobs
        return self._moves(ranks + triangle.absorbed_rank, rss, len(subset) + 2, []).losses

    @property
    def _rss_floor(self) -> float:
        return float(self.triangle.rss_floor(self.triangle.response_norm))

    def _moves(
        self, n_params: Ints, rss: Floats, sizes: object, errors: list[Floats], state: object = None
    ) -> Moves:
        validated = {self.criterion: np.concatenate(errors) * (rss > 0)} if errors else {}
        losses = self.statistics.losses(
            self.criterion, n_params=n_params, deviance=rss, n_terms=np.asarray(sizes), **validated
        )
        return Moves(n_params, rss, losses, state)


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

    def measure(self, candidates: Candidates) -> list[FitStatistics]:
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

    def _from_triangles(self, candidates: Candidates) -> list[FitStatistics]:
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
                    FitStatistics(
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

    def statistics(self, nobs: int, log_det: Any, measures: Sequence[FitStatistics]) -> Statistics:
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
) -> list[HeldOutLoss]:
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
        HeldOutLoss(loss, obstacle, result.is_partialled, spread)
        for loss, obstacle, spread in rows_of_table
    ]
