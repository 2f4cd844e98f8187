"""A search among models that are listed in full."""

from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..criteria.table import QUANTITIES, Statistics, least
from ..formulas.syntax import Model
from ..likelihoods.designs import build_design
from ..likelihoods.least_squares import LeastSquares
from ..linalg.arrays import Floats, Ints
from ..linalg.design import MAX_COLUMNS, Column, Columns, union
from ..linalg.triangle import Triangle
from .base import Request, Scores, Search, Space
from .scales import log_slopes, score_transformed
from .scoring import conclude, score_models, scored_columns, shared_columns, term_counts

_MOST_QUICK_COLUMNS = MAX_COLUMNS / 4  # a triangle's cost grows with the square of its columns


@dataclass(frozen=True)
class Listed(Search):
    """Every one of `models` is scored."""

    labels: pd.Index

    lists_all = True

    def run(self, request: Request) -> Scores:
        return conclude(request, replace(self.score(request), labels=self.labels))

    def score(self, request: Request) -> Scores:
        """The table, without a winner."""
        responses = list(dict.fromkeys(model.responses for model in self.models))
        if len(responses) == 1:
            return score_models(request, self.models)
        slopes = log_slopes([code for (code,) in responses], request.dataset.variables)
        return score_transformed(request, self.models, dict(zip(responses, slopes, strict=True)))

    def space(self, request: Request, scores: Scores) -> "ListSpace":
        """The candidates that are on the scale of the chosen one."""
        models = scores.comparable
        laid_out = scored_columns(request, models)
        model_columns = [model_columns.columns for model_columns in laid_out]
        base, _ = shared_columns(request, laid_out)
        return ListSpace(
            design=build_design(request.encoding, scores.chosen, laid_out, request.likelihood),
            columns=union(model_columns),
            base=base,
            largest=max(model_columns, key=len),
            models=models,
            model_columns=model_columns,
            counts=term_counts(request, models),
            passed_over=np.flatnonzero(scores.is_passed_over).tolist(),
        )

    def names(self, labels: pd.Index, models: Sequence[Model], winner: int) -> list[str]:
        names = []
        for label in labels.tolist():
            if isinstance(label, str):
                names.append(repr(label))
            else:
                names.append(f"model {label}")
        return names

    def searched(self, scores: Scores) -> list[Model]:
        return scores.comparable

    def reference_models(
        self, request: Request, scores: Scores, curves: Container[str]
    ) -> Iterable[Model]:
        return [self.joined(request, scores, scores.comparable)]


@dataclass(frozen=True)
class ListSpace(Space):
    """Its keys are positions in `models`."""

    models: list[Model]
    model_columns: list[Columns]
    counts: dict[str, Any]  # from `term_counts`
    passed_over: list[int]  # the last of the keys, which cannot win

    draws_at_once = 1000
    cautious_criterion = "aicc"

    def choose(
        self, triangle: Triangle, responses: Floats, likelihood: LeastSquares, criterion: str
    ) -> list[Hashable]:
        chains = triangle.chains(self.model_columns)
        n_params = triangle.n_params(chains)
        rss = np.vstack([chain.rss(responses) for chain in chains])
        losses = self.losses(triangle, triangle.nobs, n_params, rss, likelihood, criterion)
        return list(least(losses, n_params).tolist())

    def losses(
        self,
        triangle: Triangle,
        nobs: int,
        n_params: Ints,
        rss: Floats,
        likelihood: LeastSquares,
        criterion: str,
    ) -> Floats:
        """The criterion, from an RSS with a row for each model and a column for each response."""
        statistics = Statistics(
            nobs, dk_params=likelihood.dk_params, total_variance=1.0, **self.counts
        )
        rss_of_largest = rss[n_params == n_params.max()].min(axis=0)
        statistics = likelihood.with_noise(statistics, n_params.max(), rss_of_largest)
        is_inexact = rss > triangle.rss_floor(triangle.response_norm)
        losses = statistics.losses(
            criterion,
            n_params=n_params[:, None],
            deviance=rss * is_inexact,
            n_terms=statistics.n_terms[:, None],
            n_interactions=statistics.n_interactions[:, None],
        )
        losses[self.passed_over] = np.nan
        return losses

    def keys(self) -> range:
        return range(len(self.models) - len(self.passed_over))

    def columns_of(self, key: Any) -> Columns:
        return self.model_columns[key]

    def model_of(self, key: Any) -> Model:
        return self.models[key]

    def key_of(self, model: Model) -> int:
        return self.models.index(model)

    def without(self, column: Column) -> "ListSpace":
        model_columns = [
            tuple(other for other in columns if other != column) for columns in self.model_columns
        ]
        return replace(self, model_columns=model_columns)

    def cut_down(self, scores: Scores) -> "ListSpace":
        """The chosen model, and the next best for as long as their columns are few."""
        losses = QUANTITIES[scores.criterion].loss(scores.table[scores.criterion])
        losses = losses[[scores.models.index(model) for model in self.models]]
        losses[self.passed_over] = np.nan
        chosen = self.key_of(scores.chosen)
        kept = [chosen]
        columns = set(self.model_columns[chosen])
        for key in np.argsort(losses)[: np.isfinite(losses).sum()].tolist():
            joined = columns.union(self.model_columns[key])
            if key != chosen and len(joined) < _MOST_QUICK_COLUMNS:
                kept.append(key)
                columns = joined
        kept.sort()

        model_columns = [self.model_columns[key] for key in kept]
        counts = {name: self.counts[name][kept] for name in ("n_terms", "n_interactions")}
        return replace(
            self,
            columns=union(model_columns),
            largest=max(model_columns, key=len),
            models=[self.models[key] for key in kept],
            model_columns=model_columns,
            counts=self.counts | counts,
            passed_over=[],
        )
