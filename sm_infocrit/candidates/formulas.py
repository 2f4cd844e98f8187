"""Candidates given as formulas, put on one sample."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ..formulas.design import Design
from ..formulas.engine import require_patsy
from ..formulas.evaluation import Evaluation, codes_of
from ..formulas.model import build_model
from ..formulas.sample import Sample
from ..formulas.snapshot import Snapshot, Table
from ..formulas.syntax import Model, parse
from ..numerics.factorization import Columns
from ..numerics.family import CONSTANT, Family, Problem
from .base import Candidates
from .options import Options
from .refit import check_fit, fit_model


@dataclass(frozen=True)
class Request:
    """What the caller passed besides the models. It is never kept, since it refers to the caller's data."""

    table: Table
    scope: Mapping[str, Any]
    options: Options
    weights: Any = None
    groups: Any = None

    def prepare(self, models: Sequence[Model]) -> tuple[Snapshot, Sample, Options, Design]:
        require_patsy()
        snapshot = Snapshot.take(codes_of(models), self.table, self.scope)
        evaluation = Evaluation(snapshot, models)
        sample = Sample.choose(evaluation.index, evaluation.missing(), self.table, self.weights, self.groups)
        return snapshot, sample, self.options.on(sample, self.table), Design(evaluation, sample.rows)


def problem_of(design: Design, sample: Sample, shared: set[int], absorb: bool = True) -> tuple[Problem, set[int]]:
    """The problem for models that all have the columns `shared`, and those that its fixed effect stands for."""
    codes, absorbed = design.fixed_effect(shared, sample.groups) if absorb else (None, set())
    centred = codes is not None or CONSTANT in shared
    return Problem(design.filler, design.response, sample.weights, sample.groups, codes, centred), absorbed


def without(columns: Columns, absorbed: Collection[int]) -> Columns:
    return tuple(column for column in columns if column not in absorbed) if absorbed else columns


def family_of(design: Design, sample: Sample, models: Sequence[Model], absorb: bool = True) -> Family:
    columns = [design.columns(model) for model in models]
    shared = set(columns[0]).intersection(*columns[1:])
    problem, absorbed = problem_of(design, sample, shared, absorb)
    columns = [without(model, absorbed) for model in columns]
    # High powers of an outlying x fit its row alone to rounding, which is overfitting and not a fixed effect.
    base = tuple(c for c in dict.fromkeys(columns[0]) if c in shared and not design.is_lone_polynomial(c))
    return Family(problem, columns, base)


class FormulaCandidates(Candidates):
    def __init__(
        self, snapshot: Snapshot, sample: Sample, options: Options, labels: pd.Index, formulas: Sequence[str]
    ) -> None:
        super().__init__(snapshot, sample, options, labels)
        self.formulas = list(formulas)

    @cached_property
    def models(self) -> list[Model]:
        return [parse(formula) for formula in self.formulas]

    @cached_property
    def design(self) -> Design:
        return Design(Evaluation(self.snapshot, self.parsed_models()), self.sample.rows)

    @property
    def barred_from_base(self) -> Collection[int]:
        return {column for column in self.family.factors[0].positions if self.design.is_lone_polynomial(column)}

    def parsed_models(self) -> list[Model]:
        return self.models

    def _build_family(self) -> Family:
        return family_of(self.design, self.sample, self.models)

    def named_columns(self, position: int) -> list[tuple[int, str]]:
        model = self.models[position]
        return list(zip(self.design.columns(model), self.design.column_names(model), strict=True))

    def fit(self, position: int) -> Any:
        model = build_model(self.formulas[position], self.snapshot, self.sample)
        rank, rss = int(self.columns["n_params"][position]), self.columns["mse"][position] * self.sample.nobs
        return check_fit(fit_model(model, rank, self.options.cov_type, self.options.cov_kwds), rank, rss)


def listed_formulas(formulas: Sequence[str], labels: pd.Index, request: Request) -> FormulaCandidates:
    models = [parse(formula) for formula in formulas]
    for label, model in zip(labels, models, strict=True):
        if model.response != models[0].response:
            raise ValueError(
                f"{label!r} has the response {model.response}, but {labels[0]!r} has {models[0].response}. Errors on "
                "different responses cannot be compared; give every model the same one."
            )
    snapshot, sample, options, design = request.prepare(models)
    candidates = FormulaCandidates(snapshot, sample, options, labels, formulas)
    candidates.design, candidates.models = design, models
    return candidates
