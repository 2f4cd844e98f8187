"""A search over the subsets of a formula's terms."""

import importlib.util
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing, suggestion
from ..criteria.table import QUANTITIES
from ..formulas.columns import coding
from ..formulas.encoding import Encoding
from ..formulas.rare_levels import RareLevels
from ..formulas.syntax import Model, Term, parse
from ..likelihoods.base import Candidates, SubsetScorer
from ..likelihoods.glm import GLM
from ..likelihoods.least_squares import LeastSquares
from ..linalg.arrays import Floats
from ..linalg.design import Column, Columns, Design, union
from ..linalg.subsets import Subset, Terms
from ..linalg.triangle import Triangle
from ..parallel import progress_bar
from . import scoring as remarks
from .algorithms import best_subsets, eliminations, greedy_path
from .base import Scores, Search, Space, Task, preferred
from .scoring import (
    Measured,
    concluded,
    criterion_for,
    rarities_for,
    scored_columns,
    validated_rows,
)

METHODS = ("exhaustive", "forward", "backward", "stepwise")


@dataclass(frozen=True)
class TermSpace:
    whole: Model
    kept: frozenset[Term]  # the intercept too
    free: list[Term]  # margins before their interactions
    margins: list[frozenset[int]]  # of each free term, among those

    @classmethod
    def of(cls, whole: Model, keep: Any) -> "TermSpace":
        """Keeping an interaction keeps its margins."""
        if isinstance(keep, str) or not isinstance(keep, Iterable):
            keep = [] if keep is None else [keep]
        keep = list(keep)
        if not all(isinstance(name, str) for name in keep):
            raise TypeError(
                f"keep must be a list of terms such as ['x', 'C(year)'], not {brief(keep)}."
            )
        known, names = {frozenset(term) for term in whole.terms}, whole.term_names
        wanted = {frozenset[str]()}
        for name in keep:
            terms = (
                set()
                if name == "Intercept"
                else {frozenset(term) for term in parse(f"y ~ {name}").terms if term}
            )
            if not terms <= known:
                raise ValueError(
                    f"keep names {name!r}, which is not a term of the formula. Its terms are {listing(names, 12)}."
                    f"{suggestion(name, names)}"
                )
            wanted |= terms
        kept = frozenset(
            term for term in whole.terms if any(other.issuperset(term) for other in wanted)
        )
        free = sorted((term for term in whole.terms if term not in kept), key=len)
        sets = [set(term) for term in free]
        margins = [
            frozenset(j for j, other in enumerate(sets) if other < term)
            if len(term) > 1
            else frozenset()
            for term in sets
        ]
        return cls(whole, kept, free, margins)

    def model(self, subset: Iterable[int]) -> Model:
        held = self.kept.union(self.free[term] for term in subset)
        return Model(self.whole.responses, tuple(term for term in self.whole.terms if term in held))

    def subset(self, model: Model) -> tuple[int, ...]:
        held = set(model.terms)
        return tuple(j for j, term in enumerate(self.free) if term in held)

    def extremes(self) -> list[Model]:
        """The largest model, the smallest, and the smallest with each term whose columns might depend on the others."""
        particular = (
            j
            for j, term in enumerate(self.free)
            if len(term) > 1 or "(" in term[0] or () not in self.kept
        )
        return [
            self.whole,
            self.model(()),
            *(self.model([*self.margins[j], j]) for j in particular),
        ]

    def refuse_recoding(self, encoding: Encoding, extremes: list[Model]) -> None:
        """Each term must have the same columns in every model, or subsets of columns would not be the models."""
        in_whole = coding(encoding, self.whole)
        for model in extremes[1:]:
            for term, subterms in coding(encoding, model).items():
                if term in in_whole and set(map(frozenset, subterms)) != set(
                    map(frozenset, in_whole[term])
                ):
                    raise ValueError(
                        f"Dropping other terms would recode {':'.join(term)}, since patsy gives a factor an extra "
                        "column when the intercept or a margin is absent. Add the intercept and the margins to the "
                        "formula, or keep the first factor."
                    )


@dataclass(frozen=True)
class SubsetSpace(Space):
    """Its keys are subsets."""

    search: "Subsets"
    terms: Terms

    def choose(
        self, triangle: Triangle, responses: Floats, likelihood: LeastSquares, criterion: str
    ) -> list[Hashable]:
        scorer, whole = (
            likelihood.scorer_on(triangle, self.terms, criterion),
            triangle.chains([self.terms.whole]),
        )
        search, winners = replace(self.search, n_best=1), list[Hashable]()
        for response, rss in zip(responses.T, whole[0].rss(responses)[0], strict=True):
            statistics = likelihood.with_noise(scorer.statistics, triangle.n_params(whole)[0], rss)
            own = replace(
                scorer,
                triangle=replace(triangle, response=response),
                statistics=statistics,
                is_repeated=True,
            )
            winners.append(tuple(sorted(search.listed(own, False)[-1])))
        return winners

    def without(self, column: Column) -> "SubsetSpace":
        return replace(
            self, terms=replace(self.terms, base=tuple(c for c in self.base if c != column))
        )

    def up_to(self, max_terms: int) -> "SubsetSpace":
        return replace(self, terms=replace(self.terms, max_terms=min(max_terms, len(self.terms))))

    def greedily(self) -> "SubsetSpace":
        return replace(self, search=replace(self.search, method="forward"))

    def keys(self) -> Iterator[Subset]:
        return self.terms.subsets()

    def columns_of(self, key: Any) -> Columns:
        return self.terms.model(key)

    def model_of(self, key: Any) -> Model:
        return self.search.terms.model(key)

    def key_of(self, model: Model) -> Subset:
        return self.search.terms.subset(model)

    @property
    def n_spare(self) -> int:
        """The rows that the smallest model leaves."""
        return (
            self.design.nobs
            - len(self.base)
            - (self.design.effects.rank if self.design.effects else 0)
        )

    @property
    def is_wide(self) -> bool:
        """Whether a criterion that ignores the number of terms would take many by chance."""
        spare = self.n_spare
        return len(self.terms) > 3 and len(self.columns) - len(self.base) > max(
            spare / 4, min(10, spare / 2)
        )


@dataclass(frozen=True)
class Subsets(Search):
    terms: TermSpace
    method: str
    max_terms: int | None
    n_best: int | None  # None: the best of each size

    @classmethod
    def of(
        cls, whole: Model, keep: Any, method: str, max_terms: int | None, n_best: int | None
    ) -> "Subsets":
        terms = TermSpace.of(whole, keep)
        return cls(terms.extremes(), terms, method, max_terms, n_best)

    @property
    def is_greedy(self) -> bool:
        return self.method != "exhaustive"

    @property
    def is_quick_to_refit(self) -> bool:
        return len(self.terms.free) <= (100 if self.is_greedy else 20)

    def run(self, task: Task) -> Scores:
        likelihood, space = task.likelihood, self.space(task)
        design, terms, most = space.design, space.terms, space.terms.max_terms
        if (
            self.n_best is None and self.max_terms is None
        ):  # the table has every size, whatever may win
            terms = replace(terms, max_terms=len(terms))
        default = None
        if space.is_wide:
            default = "ebic"
        criterion = criterion_for(task, design, default)
        rarities = rarities_for(task, design, self.models[:2], criterion)
        rows = validated_rows(rarities)
        scorer = likelihood.scorer(design, terms, criterion)
        if criterion == "ebic" and isinstance(likelihood, GLM):
            scorer = _with_pilot_dispersion(likelihood, design, scorer)
        searching = scorer
        if (kept := rows.get(criterion)) is not None:
            searching = likelihood.scorer(design.take(np.flatnonzero(kept)), terms, criterion)
        subsets = self.listed(searching, task.progress)

        with_spread = task.options.rule == "one_se"
        if with_spread and self.method in (
            "backward",
            "stepwise",
        ):  # the smaller models lie past the end of the path
            seen = set(map(frozenset, subsets))
            subsets += [
                subset
                for subset, _ in eliminations(searching, subsets[-1])
                if frozenset(subset) not in seen
            ]

        columns, triangle = [terms.model(subset) for subset in subsets], scorer.triangle
        measures = likelihood.measure(
            Candidates(
                design, columns, terms.base, rows, triangle=triangle, with_spread=with_spread
            )
        )
        statistics = replace(
            scorer.statistics, n_terms=np.array([len(subset) for subset in subsets])
        )
        measured = Measured(criterion, likelihood.table(statistics, measures), measures, rarities)
        models = [self.terms.model(subset) for subset in subsets]
        labels = pd.Index([model.formula for model in models], name="formula")
        eligible = measured.table | {
            criterion: np.where(
                [len(s) <= most for s in subsets], measured.table[criterion], np.nan
            )
        }
        winner = (
            len(models) - 1
            if self.is_greedy and not with_spread
            else preferred(eligible, criterion)
        )
        scores = concluded(self, task, labels, models, measured, winner)
        if task.is_brief:
            return scores
        said = list(
            self._on_unscored(task, searching, subsets[scores.winner], rarities.get(criterion))
        )
        if criterion == "ebic" and task.options.criterion is None:
            said.append(
                f"With {len(space.columns):,} columns for {design.nobs:,} rows, ebic chose: the "
                "other criteria would take many terms that are only lucky."
            )
            if self.max_terms is None and len(subsets[scores.winner]) == most < len(terms):
                said.append(
                    f"So few rows allow {most} terms by default, and all were used. max_terms= "
                    "allows more."
                )
        return replace(scores, remarks=[*said, *scores.remarks])

    def space(self, task: Task, scores: Scores | None = None) -> SubsetSpace:
        self.terms.refuse_recoding(task.encoding, self.models)
        whole, smallest = scored_columns(task, self.models[:2])
        design, free = (
            task.likelihood.design(task.encoding, self.terms.whole, [whole, smallest]),
            self.terms.free,
        )
        columns = [whole.by_term.get(term, ()) for term in free]
        base = union(own for term, own in whole.by_term.items() if term not in set(free))
        most = len(free) if self.max_terms is None else min(self.max_terms, len(free))
        terms = Terms(base, columns, self.terms.margins, most)
        space = SubsetSpace(design, union([terms.whole]), base, union([terms.whole]), self, terms)
        if (
            self.max_terms is None
            and task.options.criterion is None
            and task.options.rule == "min"
            and space.is_wide
            and space.n_spare < len(terms.whole) - len(base) + 15
        ):
            # Near an exact fit no penalty is enough, so the default stops short of it.
            return space.up_to(min(most, int(space.n_spare / np.log(max(space.n_spare, 3)))))
        return space

    def listed(self, scorer: SubsetScorer, progress: bool) -> list[Subset]:
        """The best models, or the path to one."""
        nobs, triangle = scorer.statistics.nobs, scorer.triangle
        if (
            self.method in ("backward", "stepwise")
            and triangle.n_params(triangle.chains([scorer.terms.whole]))[0] >= nobs
        ):
            raise ValueError(
                f"The {self.method} search starts from the whole formula, which has at least as "
                f"many columns as the {nobs:,} rows. Use method='forward'."
            )
        if self.is_greedy:
            path = greedy_path(scorer, self.method)
            return list(
                progress_bar(progress, f"{self.method} search", "steps", steps=path)
                if progress
                else path
            )
        hint = (
            " (the extra `fast`, numba, may speed this up)" if progress and not _has_numba() else ""
        )
        with progress_bar(progress, f"exact search{hint}", "nodes") as bar:
            # If no model has a value, the smallest stands in, and the error says what the
            # criterion needs.
            return best_subsets(scorer, self.n_best, bar.update) or [()]

    def _on_unscored(
        self, task: Task, scorer: SubsetScorer, chosen: Subset, rare: RareLevels | None
    ) -> Iterator[str]:
        """Names the terms that stayed out for want of a value, and not on their merits."""
        absent = [term for term in range(len(scorer.terms)) if term not in chosen]
        if not absent or (
            task.likelihood.is_gaussian and not QUANTITIES[scorer.criterion].cross_validated
        ):
            return
        moves = scorer.score(
            [tuple(sorted({*chosen, *scorer.terms.margins[term], term})) for term in absent]
        )
        lacking = np.isnan(moves.losses) & (moves.n_params < scorer.statistics.nobs)
        if lacking.any():
            names = listing(
                (":".join(self.terms.free[absent[j]]) for j in np.flatnonzero(lacking)), 12
            )
            if np.isnan(moves.deviances[lacking]).any():
                reason = "That model separates the response completely or does not converge"
                if isinstance(task.likelihood, GLM):
                    reason += f" under the {task.likelihood.family.link_name} link"
                reason += ". Look for a term that gives the response away."
            elif rare and rare.unscorable:
                reason = remarks.unscorable(rare, scorer.criterion)
            else:
                reason = (
                    f"It needs {QUANTITIES[scorer.criterion].needs}; choose by another criterion "
                    "to give them a chance."
                )
            yield f"{scorer.criterion} cannot score {names}, which therefore stayed out. {reason}"

    def is_same_with(self, task: Task, scores: Scores, space: Space, nobs: int) -> bool:
        assert isinstance(space, SubsetSpace)
        return (
            bool(task.options.criterion)
            or not replace(space, design=space.design.take(np.arange(nobs))).is_wide
        )

    def joined(self, task: Task, scores: Scores, models: Sequence[Model]) -> Model:
        return self.terms.model({term for model in models for term in self.terms.subset(model)})

    def names(self, labels: pd.Index, models: Sequence[Model], winner: int) -> list[str]:
        return [
            f"the model with {difference(model, models[winner])}"
            if model != models[winner]
            else "the chosen model"
            for model in models
        ]

    def frequencies(self, scores: Scores, wins: Counter[Model]) -> pd.Series:
        """The models that won, most often first, and then the rest of the table."""
        counts = dict.fromkeys(scores.labels, 0) | {
            model.formula: count for model, count in wins.items()
        }
        shares = pd.Series(counts, name="frequency").rename_axis("formula") / wins.total()
        return shares.sort_values(ascending=False, kind="stable")


def _with_pilot_dispersion(likelihood: GLM, design: Design, scorer: SubsetScorer) -> SubsetScorer:
    """Where the whole formula leaves too few rows for the dispersion, a pilot model gives it.

    The smallest model's takes all the signal for noise. It serves to make a forward path by cp. The
    pilot is the model on that path that ebic would choose if the deviance were a sum of squares.
    """
    terms = scorer.terms
    if not likelihood.needs_pilot(design, terms):
        return scorer
    by_cp = replace(scorer, criterion="cp")
    path = list(greedy_path(by_cp, "forward"))
    measures = likelihood.measure(Candidates(design, [terms.model(subset) for subset in path]))
    losses = scorer.statistics.losses(
        "ebic",
        n_params=np.array([measure.n_params for measure in measures]),
        deviance=np.array([measure.deviance for measure in measures]),
        n_terms=np.array([len(subset) for subset in path]),
        quasi_scale=1.0,
    )
    pilot = measures[np.nan_to_num(losses, nan=np.inf).argmin()]
    statistics = likelihood.statistics(design.nobs, 0, [pilot])
    return replace(scorer, statistics=replace(statistics, n_searched=len(terms)))


def difference(model: Model, chosen: Model) -> str:
    """What a model adds to the chosen one and drops from it."""
    own, others = model.term_names, chosen.term_names
    changes = [
        *(f"+ {name}" for name in own if name not in others),
        *(f"- {name}" for name in others if name not in own),
    ]
    return " ".join(changes) or "chosen"


def _has_numba() -> bool:
    return importlib.util.find_spec("numba") is not None
