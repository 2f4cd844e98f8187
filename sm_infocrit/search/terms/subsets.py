"""A search over the subsets of a formula's terms, and over the sizes of those that have one."""

import importlib.util
import math
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from ...arguments import listing
from ...criteria.table import QUANTITIES
from ...formulas.encoding import Encoding
from ...formulas.factor import Expansion
from ...formulas.rare_levels import RareLevels
from ...formulas.syntax import Model, Term
from ...formulas.terms.ns import NaturalSplines
from ...likelihoods.ar1 import AR1
from ...likelihoods.base import Candidates, Likelihood
from ...likelihoods.designs import build_design
from ...likelihoods.glm import GLM
from ...likelihoods.least_squares import LeastSquares
from ...linalg.arrays import Floats, Ints
from ...linalg.design import CONSTANT, Column, Columns, Design, union
from ...linalg.triangle import Triangle
from ...parallel import progress_bar
from ..base import Request, Scores, Search, Space, preferred
from ..scoring import (
    conclude,
    criterion_for,
    rare_levels_by_criterion,
    scored_columns,
    validated_rows,
    why_unscorable,
)
from ..sizes import SPARE_COLUMNS
from .algorithms import (
    Guide,
    LocalSearch,
    best_subsets,
    best_subsets_if_quick,
    eliminations,
    greedy_path,
    shrinkage,
)
from .columns import Combination, Subset, TermColumns, triangle_of
from .formula_terms import FormulaTerms, Sizes
from .least_squares import LeastSquaresScorer
from .refits import AR1Scorer, GLMScorer, needs_pilot
from .scorers import SubsetScorer

GREEDY_METHODS = ("forward", "backward", "stepwise")
METHODS = ("exhaustive", "local", *GREEDY_METHODS)
# AR(1) errors are tried unasked with at most this many terms, since each model is then iterated.
_MOST_TERMS_TO_REFIT = 20
_MOST_TERMS_TO_REFIT_GREEDILY = 100
# A search is wide if its columns exceed this share of the rows, unless there is little to choose.
_WIDE_SHARE_OF_ROWS = 1 / 4
_FEW_TERMS = 3
_FEW_COLUMNS = 10
# A factor with more levels than this share of the rows, and more than a few, only names them.
_IDENTIFIER_SHARE = 3 / 4
_FEW_LEVELS = 20
# With fewer rows to spare, the whole formula is so near an exact fit that no penalty is enough.
_FEWEST_SPARE_ROWS = 15
# With more rows, a table of sizes has no cross-validation unless that chooses. It would take longer
# than the search, and hardly differ from gcv.
_MOST_ROWS_TO_VALIDATE_SIZES = 50_000
# The models that gcv lists for loocv to choose among, where the rows are not in memory.
_REMOTE_FINALISTS = 30
# The most work (ten seconds) that goes into naming the terms that had no score.
_MOST_WORK_FOR_REMARK = 1e11


@dataclass(frozen=True)
class Subsets(Search):
    """The search of `select_terms`."""

    terms: FormulaTerms
    method: str | None  # None: exhaustive if that is quick, and otherwise local
    max_terms: int | None
    n_best: int | None  # None: the best for each number of terms

    @classmethod
    def of(
        cls,
        whole: Model,
        keep: Any,
        method: str | None,
        max_terms: int | None,
        n_best: int | None,
        sizes: Mapping[Term, Sizes] | None = None,
    ) -> "Subsets":
        terms = FormulaTerms.of(whole, keep, sizes or {})
        return cls(terms.models_to_learn(), terms, method, max_terms, n_best)

    def run(self, request: Request) -> Scores:
        if not request.winner_only:
            self._refuse_identifiers(request.encoding)
        space = self.space(request)
        design = space.design
        criterion = criterion_for(request, design, space.default_criterion)
        # On many rows, the table is read from the one pass that the search makes.
        is_one_pass = self.terms.has_sizes and design.nobs > _MOST_ROWS_TO_VALIDATE_SIZES
        lean = replace(request, winner_only=request.winner_only or is_one_pass)
        rare_levels = rare_levels_by_criterion(lean, design, self.models[:2], criterion)

        scorer = self._scorer(request.likelihood, space, criterion)
        searching = _scorer_to_search_by(request.likelihood, scorer, design, rare_levels)
        is_by_proxy = searching.criterion != criterion
        search = self
        if is_by_proxy and self.n_best:
            search = replace(self, n_best=max(self.n_best, _REMOTE_FINALISTS))
        guide_at = _guide(request.likelihood, searching, design)
        subsets, method = search.find_subsets(searching, guide_at, request.progress)
        if request.options.rule == "one_se":
            subsets = self._with_smaller_models(searching, guide_at, subsets)

        scores = replace(self._scores(request, design, scorer, subsets, rare_levels), method=method)
        if is_by_proxy:
            _refuse_unscored(scores.table, criterion, design.nobs)
        winner = len(subsets) - 1
        if not self.is_greedy or request.options.rule == "one_se":
            is_eligible = [len(subset) <= space.terms.max_terms for subset in subsets]
            eligible = np.where(is_eligible, scores.table[criterion], np.nan)
            winner = preferred(scores.table | {criterion: eligible}, criterion)
        scores = conclude(request, scores, winner)
        if request.winner_only:
            return scores

        chosen = subsets[scores.winner]
        rare = rare_levels.get(criterion)
        remarks = list(self._remark_on_unscored(request.likelihood, searching, chosen, rare))
        if is_by_proxy:
            remarks.append(
                f"On a Dask DataFrame the search goes by gcv, and {criterion} chooses among the "
                "models that it lists."
            )
        if criterion == "ebic" and request.options.criterion is None:
            remarks += self._remark_on_width(space, chosen)
        return replace(scores, remarks=[*remarks, *scores.remarks])

    def _refuse_identifiers(self, encoding: Encoding) -> None:
        """A column of names would get a dummy for each row, and stall the search."""
        for code, *others in self.terms.free:
            if others or code not in encoding.parts:
                continue
            for factor in encoding.levels((code,)).values():
                n_levels = len(factor.levels)
                if n_levels > max(_IDENTIFIER_SHARE * encoding.nobs, _FEW_LEVELS):
                    raise ValueError(
                        f"{code} has {n_levels:,} levels for {encoding.nobs:,} rows, as a name or "
                        f"an identifier has. Leave it out, as in '. - {code}'."
                    )

    def _scorer(self, likelihood: Likelihood, space: "SubsetSpace", criterion: str) -> SubsetScorer:
        terms = space.terms
        if self.n_best is None and self.max_terms is None:  # every size is listed, whatever may win
            terms = replace(terms, max_terms=len(terms))
        scorer = scorer_for(likelihood, space.design, terms, criterion)
        if criterion in ("ebic", "ehqic") and needs_pilot(likelihood, space.design, terms):
            return self._with_pilot_dispersion(likelihood, space.design, scorer)
        return scorer

    def _scores(
        self,
        request: Request,
        design: Design,
        scorer: SubsetScorer,
        subsets: list[Subset],
        rare_levels: dict[str, RareLevels | None],
    ) -> Scores:
        """The table of the subsets found."""
        terms = scorer.terms
        criterion = scorer.criterion
        triangle: Triangle | None = scorer.triangle
        if self.terms.has_sizes and rare_levels:
            triangle = None  # to cross-validate, it would build the rows of every size
        candidates = Candidates(
            design,
            [terms.columns_of(subset) for subset in subsets],
            terms.base,
            validated_rows(rare_levels),
            triangle=triangle,
            with_spread=request.options.rule == "one_se",
        )
        measures = request.likelihood.measure(candidates)
        statistics = replace(scorer.statistics, **terms.counts(subsets))
        table = request.likelihood.table(statistics, measures)
        if criterion != "ehqic" and not self.terms.has_sizes:  # ebic is the one for plain terms
            table.pop("ehqic", None)
        if criterion != "mallows_cp" and self.terms.has_sizes:
            table.pop("mallows_cp", None)  # all the largest sizes together seldom leave residuals
        models = [self.terms.model(subset) for subset in subsets]
        labels = pd.Index([model.formula for model in models], name="formula")
        scores = Scores(labels, models, table, criterion, statistics=scorer.statistics)
        return replace(scores, measures=measures, rare_levels=rare_levels)

    def space(self, request: Request, scores: Scores | None = None) -> "SubsetSpace":
        """The subsets as columns. Given `scores`, it searches by the method that found those."""
        self.terms.refuse_recoding(request.encoding)
        larger = self.terms.larger_sizes(request.encoding)
        n_free = len(self.terms.free)
        allowed = [
            *range(n_free),
            *(one for alternatives in larger.values() for one in alternatives),
        ]
        every, smallest = scored_columns(request, [self.terms.model(allowed), self.models[1]])
        design = build_design(
            request.encoding, self.terms.whole, [every, smallest], request.likelihood
        )

        optional = [term for _, _, term in self.terms.alternatives]
        columns = [every.by_term.get(term, ()) for term in optional]
        searched = set(optional)
        base = union(columns for term, columns in every.by_term.items() if term not in searched)
        required = self.terms.required
        max_terms = n_free
        if self.max_terms is not None:
            max_terms = min(self.max_terms + len(required), n_free)
        interactions = frozenset(j for j, term in enumerate(self.terms.free) if len(term) > 1)
        terms = TermColumns(
            base, columns, self.terms.margins, max_terms, larger, required, interactions
        )
        terms = replace(terms, combinations=_combinations(request.encoding, terms, optional))

        search = self
        if scores is not None and self.method is None:
            search = replace(self, method=scores.method or None)
        largest = union([terms.columns_of(terms.largest)])
        space = SubsetSpace(design, union([terms.whole]), base, largest, search, terms)
        options = request.options
        is_default = self.max_terms is None and options.criterion is None and options.rule == "min"
        if is_default and space.default_criterion == "ebic":
            n_spare = space.n_spare
            if n_spare - len(terms.free_columns) < _FEWEST_SPARE_ROWS:
                # The size that sure independence screening keeps (Fan and Lv, 2008).
                return space.up_to(int(n_spare / np.log(max(n_spare, 3))))
        return space

    def find_subsets(
        self, scorer: SubsetScorer, guide_at: Guide, progress: bool
    ) -> tuple[list[Subset], str]:
        """The best models, or the path to one; and the method that found them.

        If no model has a value, the smallest stands in, so that the error can say what is lacking.
        """
        if self.method in GREEDY_METHODS:
            self._refuse_saturated_start(scorer)
            path: Iterable[Subset] = greedy_path(scorer, self.method)
            if progress:
                path = progress_bar(progress, f"{self.method} search", "steps", steps=path)
            return list(path), self.method

        if self.method != "local":
            description = "exact search"
            if progress and importlib.util.find_spec("numba") is None:
                description += " (the extra `fast`, numba, may speed this up)"
            with progress_bar(progress, description, "nodes") as bar:
                found: list[Subset] | None
                if self.method == "exhaustive":
                    found = best_subsets(scorer, self.n_best, bar.update)
                else:
                    found = best_subsets_if_quick(scorer, self.n_best, bar.update)
            if found is not None:
                return found or [scorer.terms.smallest], "exhaustive"

        with progress_bar(progress, "local search", "steps") as bar:
            found = LocalSearch(scorer, guide_at, self.n_best, bar.update).best()
        return found or [scorer.terms.smallest], "local"

    def _refuse_saturated_start(self, scorer: SubsetScorer) -> None:
        if self.method == "forward":
            return
        triangle = scorer.triangle
        nobs = scorer.statistics.nobs
        start = scorer.terms.columns_of(scorer.terms.largest)
        if triangle.n_params(triangle.chains([start]))[0] >= nobs:
            raise ValueError(
                f"The {self.method} search starts from the whole formula, which has at least as "
                f"many columns as the {nobs:,} rows. Leave method out, or use method='forward'."
            )

    def _with_smaller_models(
        self, scorer: SubsetScorer, guide_at: Guide, subsets: list[Subset]
    ) -> list[Subset]:
        """The subsets, and smaller ones that the one-standard-error rule may prefer."""
        smaller: Iterable[Subset] = []
        if scorer.terms.has_sizes:
            losses = np.nan_to_num(scorer.score(subsets).losses, nan=np.inf)
            best = subsets[losses.argmin()]
            if losses.min() < np.inf:
                smaller = shrinkage(guide_at(best), best)
        elif self.method in ("backward", "stepwise"):
            smaller = (subset for subset, _ in eliminations(scorer, subsets[-1]))
        seen = set(map(frozenset, subsets))
        return subsets + [subset for subset in smaller if frozenset(subset) not in seen]

    def _with_pilot_dispersion(
        self, likelihood: Likelihood, design: Design, scorer: SubsetScorer
    ) -> SubsetScorer:
        """Where the whole formula leaves too few rows for the dispersion, a pilot model gives it.

        The smallest model's dispersion takes all the signal for noise. It serves to make a path by
        cp. The pilot is the model on that path that ebic would choose if the deviance were a sum of
        squares.
        """
        terms = scorer.terms
        by_cp = replace(scorer, criterion="cp")
        if terms.has_sizes or self.method == "local":
            guide_at = _guide(likelihood, by_cp, design)
            path = LocalSearch(by_cp, guide_at, 1, lambda steps: None).best() or [terms.smallest]
            path += shrinkage(guide_at(path[0]), path[0])
        else:
            path = list(greedy_path(by_cp, "forward"))
        measures = likelihood.measure(
            Candidates(design, [terms.columns_of(subset) for subset in path])
        )
        losses = scorer.statistics.losses(
            "ebic",
            n_params=np.array([measure.n_params for measure in measures]),
            deviance=np.array([measure.deviance for measure in measures]),
            quasi_scale=1.0,
            **terms.counts(path),
        )
        pilot = measures[np.nan_to_num(losses, nan=np.inf).argmin()]
        statistics = likelihood.statistics(design.nobs, 0, [pilot])
        return replace(scorer, statistics=replace(statistics, **terms.n_searched))

    def _remark_on_unscored(
        self, likelihood: Likelihood, scorer: SubsetScorer, chosen: Subset, rare: RareLevels | None
    ) -> Iterator[str]:
        """Name the terms that stayed out for want of a value, and not on their merits."""
        terms = scorer.terms
        held = terms.held(chosen)
        absent = [term for term in range(len(terms)) if term not in held]
        if not absent or not (likelihood.failure or QUANTITIES[scorer.criterion].cross_validated):
            return
        if len(absent) * scorer.work(len(terms.columns_of(chosen))) > _MOST_WORK_FOR_REMARK:
            return
        with_each = [(*chosen, *terms.margins[term].difference(held), term) for term in absent]
        moves = scorer.score(with_each)
        lacks_value = np.isnan(moves.losses) & (moves.n_params < scorer.statistics.nobs)
        if not lacks_value.any():
            return
        if np.isnan(moves.deviances[lacks_value]).any():
            reason = (
                f"That model {likelihood.failure}. Look for a term that gives the response away."
            )
        elif rare and rare.unscorable:
            reason = why_unscorable(rare, scorer.criterion)
        else:
            reason = (
                f"It needs {QUANTITIES[scorer.criterion].needs}; choose by another criterion to "
                "give them a chance."
            )
        names = [":".join(self.terms.free[absent[j]]) for j in np.flatnonzero(lacks_value)]
        yield (
            f"{scorer.criterion} cannot score {listing(names, 12)}, which therefore stayed out. "
            f"{reason}"
        )

    def _remark_on_width(self, space: "SubsetSpace", chosen: Subset) -> Iterator[str]:
        yield (
            f"With {len(space.columns):,} columns for {space.design.nobs:,} rows, ebic chose: the "
            "other criteria would take many terms that are only lucky."
        )
        most = space.terms.max_terms
        if self.max_terms is None and len(chosen) == most < len(space.terms):
            yield (
                f"So few rows allow {most} terms by default, and all were used. max_terms= allows "
                "more."
            )

    # What the methods after the choice ask

    @property
    def is_greedy(self) -> bool:
        """Whether the table is a path."""
        return self.method in GREEDY_METHODS

    @property
    def is_quick_to_refit(self) -> bool:
        if self.is_greedy or self.method == "local":
            return len(self.terms.free) <= _MOST_TERMS_TO_REFIT_GREEDILY
        return len(self.terms.free) <= _MOST_TERMS_TO_REFIT

    def searched(self, scores: Scores) -> list[Model]:
        return self.models[:1] if not self.terms.has_sizes else [self.models[0], *scores.models]

    def held_terms(self) -> list[Term]:
        terms = self.terms
        return [term for term in terms.whole.terms if term in terms.kept - terms.sizes.keys()]

    def varying(self, model: Model) -> list[str]:
        """The factors whose size was chosen. A curve of size 1 appears as its bare variable."""
        codes = []
        for term in model.terms:
            written = self.terms.written(term)
            codes += [code for code in term if code not in written]
        return codes

    def shapes(self, model: Model) -> dict[str, str]:
        return {} if not self.terms.has_sizes else self.terms.shapes_in(model)

    def joined(self, request: Request, scores: Scores, models: Sequence[Model]) -> Model:
        """Each term of any of the models, at the largest size that it has in them."""
        largest = {
            self.terms.alternatives[alternative][0]: alternative
            for alternative in sorted({one for model in models for one in self.terms.subset(model)})
        }
        return self.terms.model(largest.values())

    def reference_models(
        self, request: Request, scores: Scores, curves: Container[str]
    ) -> Iterator[Model]:
        """Every term, with `SPARE_COLUMNS` more than were chosen in each size; then ever fewer."""
        if not self.terms.has_sizes:
            yield self.terms.whole
            return
        chosen = {self.written(term): term for term in scores.chosen.terms}

        def width(term: Term) -> int:
            numeric = (code for code in term if not request.encoding.levels((code,)))
            return math.prod(len(request.encoding.positions(code)) for code in numeric)

        for n_spare in range(SPARE_COLUMNS, -1, -1):
            terms = []
            for written in self.terms.whole.terms:
                *smaller, term = self.terms.terms_by_size(written).values()
                if smaller and not any(code in curves for code in term):
                    offered = [
                        size
                        for size in (*smaller, term)
                        if request.encoding.allows(Model((), (size,)))
                    ]
                    wanted = n_spare + (width(chosen[written]) if written in chosen else 0)
                    term = next((size for size in offered if width(size) >= wanted), offered[-1])
                terms.append(term)
            yield Model(self.terms.whole.responses, tuple(terms))

    def sized_factors(self, request: Request, scores: Scores) -> dict[str, tuple[str, str | None]]:
        chosen = {self.written(term): term for term in scores.chosen.terms}
        factors = {}
        for written, sizes in self.terms.sizes.items():
            *smaller, largest = sizes.terms.values()
            for j, code in enumerate(largest):
                if smaller and code != written[j]:
                    factors[code] = (written[j], chosen[written][j] if written in chosen else None)
        return factors

    def written(self, term: Term) -> Term:
        return self.terms.written(term)

    def keeping(self, terms: Iterable[Term]) -> "Subsets":
        """A quick search in which some terms of its models are kept as well."""
        names = [":".join(self.terms.written(term)) for term in terms if term]
        keep = [*self.terms.kept_names, *names]
        whole = self.terms.whole
        search = Subsets.of(whole, keep, self.method, self.max_terms, self.n_best, self.terms.sizes)
        return search.with_quick_method()

    def with_quick_method(self) -> "Subsets":
        """The same search, by the quickest sound method."""
        if self.terms.has_sizes:
            return replace(self, method="local")
        return replace(self, method="forward")

    def has_same_candidates_without(
        self, request: Request, scores: Scores, space: Space, left_out: Ints
    ) -> bool:
        if self.terms.has_sizes:
            return False  # the rows decide the knots, and which sizes are possible
        assert isinstance(space, SubsetSpace)
        nobs = space.design.nobs - len(left_out)
        return bool(request.options.criterion) or not space.is_wide_with(nobs)

    def names(self, labels: pd.Index, models: Sequence[Model], winner: int) -> list[str]:
        names = [f"the model with {difference(model, models[winner])}" for model in models]
        names[winner] = "the chosen model"
        return names

    def frequencies(self, scores: Scores, wins: Counter[Model]) -> pd.Series:
        """The models that won, most often first, and then the rest of the table."""
        counts = dict.fromkeys(scores.labels, 0)
        counts.update({model.formula: count for model, count in wins.items()})
        shares = pd.Series(counts, name="frequency").rename_axis("formula") / wins.total()
        return shares.sort_values(ascending=False, kind="stable")


@dataclass(frozen=True)
class SubsetSpace(Space):
    """Its keys are subsets."""

    search: Subsets
    terms: TermColumns

    def choose(
        self, triangle: Triangle, responses: Floats, likelihood: LeastSquares, criterion: str
    ) -> list[Hashable]:
        scorer = LeastSquaresScorer.of(likelihood, triangle, self.terms, criterion)
        (largest,) = triangle.chains([self.terms.columns_of(self.terms.largest)])
        most_params = triangle.n_params([largest])[0]
        search = replace(self.search, n_best=1)
        winners: list[Hashable] = []
        for response, rss in zip(responses.T, largest.rss(responses)[0], strict=True):
            for_response = replace(
                scorer,
                triangle=replace(triangle, response=response),
                statistics=likelihood.with_noise(scorer.statistics, most_params, rss),
                is_repeated=True,
            )
            subsets, _ = search.find_subsets(
                for_response, _guide(likelihood, for_response, self.design), False
            )
            winners.append(tuple(sorted(subsets[-1])))
        return winners

    def without(self, column: Column) -> "SubsetSpace":
        base = tuple(other for other in self.base if other != column)
        return replace(self, terms=replace(self.terms, base=base))

    def up_to(self, max_terms: int) -> "SubsetSpace":
        most = min(max_terms + len(self.terms.required), len(self.terms))
        return replace(self, terms=replace(self.terms, max_terms=most))

    def with_quick_method(self) -> "SubsetSpace":
        return replace(self, search=self.search.with_quick_method())

    def keys(self) -> Iterator[Subset]:
        return self.terms.subsets()

    def columns_of(self, key: Any) -> Columns:
        return self.terms.columns_of(key)

    def model_of(self, key: Any) -> Model:
        return self.search.terms.model(key)

    def key_of(self, model: Model) -> Subset:
        return self.search.terms.subset(model)

    @property
    def default_criterion(self) -> str | None:
        """The criterion that a search this wide needs; None if the likelihood's default serves."""
        is_wide = self.is_wide_with(self.design.nobs)
        if self.search.terms.has_sizes and (is_wide or self.design.groups is None):
            return "ehqic"
        if is_wide:
            return "ebic"
        return None

    @property
    def n_spare(self) -> int:
        """The rows that the smallest model leaves."""
        n_params = len(self.base)
        if self.design.effects:
            n_params += self.design.effects.rank
        return self.design.nobs - n_params

    def is_wide_with(self, nobs: int) -> bool:
        """Whether a criterion that ignores the number of terms would take many by chance."""
        n_spare = self.n_spare - (self.design.nobs - nobs)
        n_columns = len(union([self.terms.columns_of(range(len(self.terms)))])) - len(self.base)
        if len(self.terms) <= _FEW_TERMS or n_columns <= min(_FEW_COLUMNS, n_spare / 2):
            return False
        return n_columns > _WIDE_SHARE_OF_ROWS * n_spare


def scorer_for(
    likelihood: Likelihood, design: Design, terms: TermColumns, criterion: str
) -> SubsetScorer:
    if isinstance(likelihood, LeastSquares):
        return LeastSquaresScorer.of(likelihood, triangle_of(design, terms), terms, criterion)
    if isinstance(likelihood, AR1):
        return AR1Scorer.of(likelihood, design, terms, criterion)
    assert isinstance(likelihood, GLM)
    return GLMScorer.of(likelihood, design, terms, criterion)


def _scorer_to_search_by(
    likelihood: Likelihood,
    scorer: SubsetScorer,
    design: Design,
    rare_levels: dict[str, RareLevels | None],
) -> SubsetScorer:
    """Cross-validation may set some rows aside, and cannot read remote rows at every step."""
    if design.remote and QUANTITIES[scorer.criterion].cross_validated:
        return replace(scorer, criterion="gcv")
    rows = validated_rows(rare_levels).get(scorer.criterion)
    if rows is None:
        return scorer
    return scorer_for(likelihood, design.take(np.flatnonzero(rows)), scorer.terms, scorer.criterion)


def _refuse_unscored(table: dict[str, Any], criterion: str, nobs: int) -> None:
    """Where no rows can be set aside, a factor with a lone level would lose in silence."""
    if (np.isnan(table[criterion]) & (table["n_params"] < nobs)).any():
        raise ValueError(
            f"{criterion} has no value for some models, which fit a row alone, as with a level "
            "that occurs once. On a Dask DataFrame such rows cannot be set aside. Merge the rare "
            "levels, or choose by another criterion, such as bic."
        )


def _guide(likelihood: Likelihood, scorer: SubsetScorer, design: Design) -> Guide:
    """Least squares on the same rows, or on those that linearise the likelihood at a subset."""
    criterion = scorer.criterion
    if QUANTITIES[criterion].cross_validated:
        criterion = "gcv"
    if isinstance(scorer, LeastSquaresScorer):
        guide = scorer if criterion == scorer.criterion else replace(scorer, criterion=criterion)
        return lambda subset: guide

    @lru_cache(maxsize=1)
    def guide_at(subset: Subset) -> LeastSquaresScorer:
        linearised = likelihood.linearised(design, scorer.terms.columns_of(subset))
        return LeastSquaresScorer.of(
            LeastSquares(), triangle_of(linearised, scorer.terms), scorer.terms, criterion
        )

    return guide_at


def _combinations(
    encoding: Encoding, terms: TermColumns, optional: Sequence[Term]
) -> dict[int, Combination]:
    """The smaller sizes of each natural spline in terms of its largest, where they lie in that."""
    combinations = {}
    for term in terms.larger:
        *smaller, largest = terms.alternatives(term)
        wide = _natural_splines(encoding, optional[largest])
        if wide is None or not wide.spans(wide):
            continue
        sources = (CONSTANT, *terms.columns[largest])
        for alternative in smaller:
            narrow = _natural_splines(encoding, optional[alternative])
            if narrow is None:  # the straight line
                values = wide.knots[:, None]
            elif wide.spans(narrow):
                values = narrow.columns(wide.knots[:, None]).T
            else:
                continue
            combinations[alternative] = (sources, wide.interpolate(values))
    return combinations


def _natural_splines(encoding: Encoding, term: Term) -> NaturalSplines | None:
    source = encoding.source(term[0])
    if len(term) > 1 or not isinstance(source, Expansion):
        return None
    if isinstance(source.basis, NaturalSplines):
        return source.basis
    return None


def difference(model: Model, chosen: Model) -> str:
    """What a model adds to the chosen one and drops from it."""
    names = model.term_names
    others = chosen.term_names
    added = [f"+ {name}" for name in names if name not in others]
    dropped = [f"- {name}" for name in others if name not in names]
    return " ".join(added + dropped) or "chosen"


def short_label(model: Model, chosen: Model) -> str:
    """A model's own terms, unless its `difference` from the chosen one is shorter."""
    names = model.term_names
    if len(names) > len(set(names) ^ set(chosen.term_names)) or model == chosen:
        return difference(model, chosen)
    return " + ".join(names) or "no terms"
