"""A search among models that are listed in full."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..criteria.table import Statistics, least
from ..formulas.syntax import Model
from ..likelihoods.least_squares import LeastSquares
from ..linalg.arrays import Floats, Ints
from ..linalg.design import Column, Columns, union
from ..linalg.triangle import Triangle
from .base import Scores, Search, Space, Task
from .scales import log_slopes, measure_across_scales
from .scoring import bases, concluded, measure_models, scored_columns, term_counts


@dataclass(frozen=True)
class ListSpace(Space):
    """Its keys are positions in the table."""

    models: list[Model]
    model_columns: list[Columns]
    n_terms: Ints
    n_searched: int

    draws_at_once = 1000

    def choose(
        self, triangle: Triangle, responses: Floats, likelihood: LeastSquares, criterion: str
    ) -> list[Hashable]:
        chains = triangle.chains(self.model_columns)
        rss = np.vstack([chain.rss(responses) for chain in chains])
        losses = self.losses(
            triangle, triangle.nobs, triangle.n_params(chains), rss, likelihood, criterion
        )
        return list(least(losses, triangle.n_params(chains)).tolist())

    def losses(
        self,
        triangle: Triangle,
        nobs: int,
        n_params: Ints,
        rss: Floats,
        likelihood: LeastSquares,
        criterion: str,
    ) -> Floats:
        """From an RSS with a row for each model and a column for each response."""
        common = Statistics(
            nobs, dk_params=likelihood.dk_params, total_variance=1.0, n_searched=self.n_searched
        )
        common = likelihood.with_noise(
            common, n_params.max(), rss[n_params == n_params.max()].min(axis=0)
        )
        rss = rss * (rss > triangle.rss_floor(triangle.response_norm))
        return common.losses(
            criterion, n_params=n_params[:, None], deviance=rss, n_terms=self.n_terms[:, None]
        )

    def without(self, column: Column) -> "ListSpace":
        return replace(
            self, model_columns=[tuple(c for c in own if c != column) for own in self.model_columns]
        )

    def among(self, keys: list[int]) -> "ListSpace":
        columns = [self.model_columns[key] for key in keys]
        models, largest = [self.models[key] for key in keys], max(columns, key=len)
        return replace(
            self,
            columns=union(columns),
            largest=largest,
            models=models,
            model_columns=columns,
            n_terms=self.n_terms[keys],
        )

    def keys(self) -> range:
        return range(len(self.models))

    def columns_of(self, key: Any) -> Columns:
        return self.model_columns[key]

    def model_of(self, key: Any) -> Model:
        return self.models[key]

    def key_of(self, model: Model) -> int:
        return self.models.index(model)


@dataclass(frozen=True)
class Listed(Search):
    labels: pd.Index

    def run(self, task: Task) -> Scores:
        codes = list(dict.fromkeys(model.responses for model in self.models))
        if len(codes) == 1:
            return concluded(
                self, task, self.labels, self.models, measure_models(task, self.models)
            )
        slopes = dict(
            zip(
                codes,
                log_slopes([code for (code,) in codes], task.encoding.dataset.variables).values(),
                strict=True,
            )
        )
        measured = measure_across_scales(
            task, self.models, dict.fromkeys(codes, task.likelihood), slopes, False
        )
        return concluded(self, task, self.labels, self.models, measured)

    def space(self, task: Task, scores: Scores) -> ListSpace:
        """Of the candidates on the scale of the chosen one."""
        models = scores.peers
        laid_out = scored_columns(task, models)
        design, columns = (
            task.likelihood.design(task.encoding, scores.chosen, laid_out),
            [m.columns for m in laid_out],
        )
        return ListSpace(
            design,
            union(columns),
            bases(task, laid_out)[0],
            max(columns, key=len),
            models,
            columns,
            *term_counts(task, models),
        )

    def names(self, labels: pd.Index, models: Sequence[Model], winner: int) -> list[str]:
        return [
            repr(label) if isinstance(label, str) else f"model {label}" for label in labels.tolist()
        ]
