"""Least squares: every model, and every subset of terms, is read from one triangle."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..criteria.table import QUANTITIES, Statistics, linear_cost
from ..linalg.arrays import Bools, Floats, Ints, slices
from ..linalg.covariance import Covariance
from ..linalg.design import Columns, Design, union
from ..linalg.lower_bounds import GroupSweeps, group_cv_lower_bounds, loocv_lower_bounds
from ..linalg.moves import (
    held_out_rss_after_moves,
    pair_rss_bounds,
    rss_after_moves,
    rss_after_replacements,
)
from ..linalg.solution import Solution
from ..linalg.span import Span
from ..linalg.splines import fit_banded
from ..linalg.subsets import BestSubsets, Change, Subset, TermColumns, triangle_of
from ..linalg.triangle import Chain, Rows, Triangle, triangles
from ..linalg.validation import validate
from ..parallel import Advance
from .absorbed import absorbed_result
from .base import Candidates, FitStatistics, HeldOutLoss, Likelihood, largest
from .partitioned import partitioned_result
from .predictor import Predictor
from .results import least_squares_result
from .scorers import FIT_OVERHEAD, SubsetScorer, SubsetScores, neighbours

# From this many rows times squared columns, a spline is quicker by its bands than by QR.
_WORTH_BANDING = 300_000
# The banded fit works in powers of x, which keep their digits up to this degree.
_HIGHEST_BANDED_DEGREE = 3
# Columns that magnify their rounding errors more than this leave fewer than seven digits.
_NEARLY_ALIASED = 1e9
# Solutions are made so few at a time that a vector of the rows for each takes at most 128 MB.
_MOST_SOLVED_ENTRIES = 2**24
_SUBSETS_AT_ONCE = 64
# Past this many entries, building the columns of every size takes longer than a new triangle.
_MOST_SHARED_ENTRIES = 2**19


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

    def scorer(self, design: Design, terms: TermColumns, criterion: str) -> "LeastSquaresScorer":
        return self.scorer_on(triangle_of(design, terms), terms, criterion)

    def scorer_on(
        self, triangle: Triangle, terms: TermColumns, criterion: str
    ) -> "LeastSquaresScorer":
        """The scorer for a triangle that is at hand."""
        ends = [terms.base, terms.columns_of(terms.largest)]
        measures = self.measure(Candidates(triangle.design, ends, triangle=triangle))
        common = self.statistics(triangle.nobs, triangle.design.log_det, measures)
        return LeastSquaresScorer(terms, criterion, replace(common, **terms.n_searched), triangle)


def _banded_measures(candidates: Candidates) -> Iterator[tuple[int, FitStatistics]]:
    """By position, for the candidates where the banded fit is both quicker and as accurate."""
    design = candidates.design
    validations = candidates.validations
    if design.effects or design.remote:
        return
    if any(name != "loocv" or rows is not None for name, rows in validations.items()):
        return
    last = None
    for position, model in enumerate(candidates.model_columns):
        if design.nobs * len(model) ** 2 <= _WORTH_BANDING:
            continue
        term = candidates.spline_in(model)
        if term is None or term.spline.degree > _HIGHEST_BANDED_DEGREE:
            continue
        if last is None or last.others != term.others or not np.array_equal(last.x, term.x):
            last = term
            order = np.argsort(term.x)
            x = term.x[order]
            rows = Rows(design.take(order), term.others)
            variance = Triangle.of(design, ()).total_variance(True)
        fit = fit_banded(term.spline, x, rows)
        if fit:
            validated = dict.fromkeys(validations, HeldOutLoss(fit.loocv, std_error=fit.std_error))
            candidates.advance(1)
            yield position, FitStatistics(fit.rank, fit.rss, validated, total_variance=variance)


def _measures_by_qr(candidates: Candidates) -> list[FitStatistics]:
    if candidates.triangle:
        return _measures_on(candidates.triangle, candidates)
    measures = []
    for triangle, batch in triangles(candidates.design, candidates.model_columns, candidates.base):
        own = candidates
        if len(batch) < len(candidates.model_columns):
            own = replace(candidates, model_columns=batch, may_join_base=())
        measures += _measures_on(triangle, own)
        candidates.advance(len(batch))
    return measures


def _measures_on(triangle: Triangle, candidates: Candidates) -> list[FitStatistics]:
    chains = triangle.chains(candidates.model_columns, candidates.base)
    rss = np.concatenate([triangle.rss(chain) for chain in chains])
    magnifications = np.concatenate([chain.span.magnification[chain.ranks] for chain in chains])
    validated = {}
    for name, rows in candidates.validations.items():
        validated[name] = _validated(candidates, triangle, chains, name, rows)
    have_constant = [triangle.has_constant(model) for model in candidates.model_columns]
    variances = {flag: triangle.total_variance(flag) for flag in set(have_constant)}

    measures = []
    for j, n_params in enumerate(triangle.n_params(chains).tolist()):
        losses = {name: by_model[j] for name, by_model in validated.items()}
        if rss[j] == 0:  # an exact fit has no loss; multiplying keeps an undefined one NaN
            losses = {name: replace(own, loss=own.loss * 0) for name, own in losses.items()}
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

    # The obstacle may be a factor that every model has, though each in its own coding.
    shared = [column for column in candidates.may_join_base if column not in base]
    if shared and (result.obstacles >= 0).any():
        for chain in chains:
            span = triangle.span(models[chain.members[0]])
            shared = [column for column in shared if span.holds(triangle.positions[column])]
        if shared:
            chains = triangle.chains(models, (*base, *shared))
            result = validate(triangle, chains, criterion, None, candidates.with_spread)

    obstacles = result.obstacles
    if rows is not None:
        obstacles = np.where(obstacles < 0, -1, kept[obstacles])
    losses = []
    for j, loss in enumerate(result.errors[:, 0].tolist()):
        std_error = float(result.std_errors[j])
        losses.append(HeldOutLoss(loss, int(obstacles[j]), result.is_partialled, std_error))
    return losses


@dataclass(frozen=True)
class LeastSquaresScorer(SubsetScorer):
    """It reads the rows only for the criteria that cross-validate."""

    is_repeated: bool = False  # so compiling the exact search pays even where it is small

    def work(self, n_columns: int) -> float:
        if self._cross_validates:
            return super().work(n_columns)
        return FIT_OVERHEAD + 4 * len(self.triangle.matrix) * n_columns**2

    def score(self, subsets: Sequence[Subset]) -> SubsetScores:
        n_params = []
        rss: list[Floats] = []
        errors = []
        for part in slices(len(subsets), _SUBSETS_AT_ONCE):
            models = [self.terms.columns_of(subset) for subset in subsets[part]]
            triangle = self._triangle_for(models)
            chains = triangle.chains(models, self.terms.base)
            n_params.append(triangle.n_params(chains))
            rss += map(triangle.rss, chains)
            if self._cross_validates:
                errors.append(validate(triangle, chains, self.criterion).errors[:, 0])
        counts = self.terms.counts(subsets)
        return self._moves(np.concatenate(n_params), np.concatenate(rss), counts, errors)

    def moves(
        self, subset: Subset, drops: Sequence[int], adds: Sequence[int], last: SubsetScores | None
    ) -> SubsetScores:
        triangle = self.triangle
        held = triangle.locate(self.terms.columns_of(subset))
        if last:
            span = _updated(last.state, held)
        else:
            span = triangle.span(self.terms.columns_of(subset))
        holders = Counter(held)  # a column stays while any term has it
        leaving = [[c for c in self._located[one] if holders[c] == 1] for one in drops]
        coming = [[c for c in self._located[one] if holders[c] == 0] for one in adds]
        ranks, rss = rss_after_moves(span, triangle.response, leaving, coming)

        errors = []
        if self._cross_validates:
            units = self._groups
            if units is None:
                units = np.arange(triangle.nobs)
            sums = held_out_rss_after_moves(triangle, span, units, leaving, coming)
            losses = self.score([subset]).losses * sums / (sums[0] or np.nan)
            unsure = np.flatnonzero(np.isnan(losses)).tolist()
            if unsure:
                reached = neighbours(subset, drops, adds)
                losses[unsure] = self.score([reached[move] for move in unsure]).losses
            errors = [losses]
        moved = [self.terms.term_of(one) for one in (*drops, *adds)]
        steps = [0] + [-1] * len(drops) + [1] * len(adds)
        counts = self.terms.counts_after(subset, [-1, *moved], steps)
        rss = rss * (rss > self._rss_floor)
        return replace(self._moves(ranks + triangle.absorbed_rank, rss, counts, errors), state=span)

    def after_changes(self, subset: Subset, changes: Sequence[Change]) -> SubsetScores:
        """The figures after each of some changes, for a criterion that does not cross-validate.

        It takes little longer than one `score`, but keeps fewer digits where the columns that a
        change adds are nearly dependent.
        """
        triangle = self.triangle
        model = self.terms.columns_of(subset)
        holders = Counter(triangle.locate(model))
        leaving: list[list[int]] = [[]]
        drop_for = {}
        for term, alternative in self.terms.held(subset).items():
            drop_for[term] = len(leaving)
            leaving.append([c for c in self._located[alternative] if holders[c] == 1])
        replacements = []
        steps = []
        for term, new in changes:
            coming = []
            if new is not None:
                coming = self._located[new]
            replacements.append((drop_for.get(term, 0), coming))
            steps.append((new is not None) - (term in drop_for))

        span = triangle.span(model)
        ranks, rss = rss_after_replacements(span, triangle.response, leaving, replacements)
        counts = self.terms.counts_after(subset, [term for term, _ in changes], steps)
        rss = rss * (rss > self._rss_floor)
        return self._moves(ranks + triangle.absorbed_rank, rss, counts, [])

    def best(self, n_best: int | None, advance: Advance) -> list[Subset]:
        triangle = self.triangle
        like = self.statistics
        typical_rss = triangle.response_norm**2 + like.nobs * np.nan_to_num(like.mallows_sigma2)
        most_params = triangle.absorbed_rank + len(self.terms.whole)
        cost = linear_cost(self.criterion, like, most_params, typical_rss or 1.0)
        search = BestSubsets(triangle, self.terms, n_best, self.is_repeated)
        return search(triangle.response, cost, self._rss_floor, advance)

    @property
    def has_kernel(self) -> bool:
        """The kernel needs a loss that depends on just the RSS, the rank and the count of terms."""
        counts_interactions = self.criterion == "ehqic" and self.terms.interactions
        return not (self._cross_validates or self.terms.has_sizes or counts_interactions)

    def lower_bounds(self, subsets: Sequence[Subset]) -> list[Floats]:
        if self._cross_validates:
            return [self._held_out_bounds(subset) for subset in subsets]
        n_params = []
        rss = []
        for subset in subsets:
            chain, ranks = self._ranks_of_prefixes(subset)
            n_params.append(ranks + self.triangle.absorbed_rank)
            rss.append(np.repeat(self.triangle.rss(chain), len(ranks)))
        best_case = replace(
            self.statistics, n_params=np.concatenate(n_params), deviance=np.concatenate(rss)
        )
        return self._bounds_from(best_case, subsets)

    def tails(self) -> GroupSweeps | None:
        if self._groups is None:
            return None
        return GroupSweeps.of(self.triangle, self.terms, self._groups)

    def pair_lower_bounds(
        self, subset: Subset, firsts: Sequence[int], seconds: Sequence[int]
    ) -> Floats:
        triangle = self.triangle
        ranks, rss = pair_rss_bounds(
            triangle.span(self.terms.columns_of(subset)),
            triangle.response,
            [self._located[term] for term in firsts],
            [self._located[term] for term in seconds],
        )
        rss *= rss > triangle.rss_floor(np.inf)
        if self._cross_validates:
            return rss / triangle.nobs
        is_interaction = np.isin(np.arange(len(self.terms)), list(self.terms.interactions))
        counts = self.terms.counts([subset])
        counts["n_terms"] = counts["n_terms"] + 2
        added = np.add.outer(is_interaction[firsts], is_interaction[seconds], dtype=int)
        counts["n_interactions"] = counts["n_interactions"] + added
        return self._moves(ranks + triangle.absorbed_rank, rss, counts, []).losses

    @property
    def _cross_validates(self) -> bool:
        return QUANTITIES[self.criterion].cross_validated

    @property
    def _groups(self) -> Ints | None:
        """Those that the criterion leaves out."""
        if self.criterion != "group_cv":
            return None
        return self.triangle.design.groups

    @property
    def _rss_floor(self) -> float:
        return float(self.triangle.rss_floor(self.triangle.response_norm))

    @cached_property
    def _located(self) -> list[list[int]]:
        """The places in the triangle of each alternative's columns."""
        return [self.triangle.locate(columns) for columns in self.terms.columns]

    def _triangle_for(self, models: Sequence[Columns]) -> Triangle:
        triangle = self.triangle
        is_large = triangle.nobs * triangle.rows.width > _MOST_SHARED_ENTRIES
        if self._cross_validates and self.terms.has_sizes and is_large:
            return Triangle.of(triangle.design, union(models))
        return triangle

    def _ranks_of_prefixes(self, subset: Subset) -> tuple[Chain, Ints]:
        """A subset's chain, and the rank of the base with none, one and so on of its members."""
        terms = self.terms
        (chain,) = self.triangle.chains([terms.columns_of(subset)], terms.base)
        columns = self.triangle.locate(terms.columns_of(subset))
        widths = np.cumsum([len(terms.base), *(len(terms.columns[one]) for one in subset)])
        return chain, np.searchsorted([columns.index(kept) for kept in chain.span.kept], widths)

    def _held_out_bounds(self, subset: Subset) -> Floats:
        chain, ranks = self._ranks_of_prefixes(subset)
        if self.triangle.rss(chain)[0] == 0:
            return np.zeros(len(ranks))
        if self._groups is None:
            bounds = loocv_lower_bounds(self.triangle, chain.span, chain.base_rank)
        else:
            bounds = group_cv_lower_bounds(self.triangle, chain.span, chain.base_rank, self._groups)
        return bounds[ranks - chain.base_rank]

    def _moves(
        self, n_params: Ints, rss: Floats, counts: dict[str, Any], errors: list[Floats]
    ) -> SubsetScores:
        figures = {"n_params": n_params, "deviance": rss, **counts}
        if errors:
            figures[self.criterion] = np.concatenate(errors) * (rss > 0)
        return SubsetScores(n_params, rss, self.statistics.losses(self.criterion, **figures))


def _updated(span: Span, columns: list[int]) -> Span:
    """The span of some columns, from that of nearly the same ones."""
    spanned = {*span.kept, *span.aliased}
    smaller = span.minus(list(spanned.difference(columns)))
    return smaller.plus([column for column in dict.fromkeys(columns) if column not in spanned])
