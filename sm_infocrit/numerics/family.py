"""Least-squares models that share rows and a response, scored from as few factorizations as possible."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .arrays import Floats, Ints
from .factorization import Chain, Columns, Factorization
from .leave_group_out import leave_group_out
from .leave_one_out import CrossValidation, leave_one_out
from .rows import Fill, FixedEffect, Rows
from .span import Span

CONSTANT = 0
MAX_COLUMNS = 5000
_SHARED_WIDTH = 160


@dataclass(frozen=True)
class Problem:
    """Numbered columns and a response. Column `CONSTANT` is the constant, whether or not a model uses it."""

    filler: Callable[[Sequence[int]], Fill]
    response: Floats
    weights: Floats | None = None
    groups: Ints | None = None
    effect_codes: Ints | None = None  # a factor that every model holds, besides its columns
    centred: bool = False  # every model holds a constant of ones, so the mean of y can be taken out first

    @classmethod
    def from_columns(
        cls, columns: Sequence[Floats], response: Floats, weights: Floats | None = None, groups: Ints | None = None
    ) -> "Problem":
        def filler(chosen: Sequence[int]) -> Fill:
            def fill(rows: slice | Ints, out: Floats) -> None:
                for position, column in enumerate(chosen):
                    out[position] = columns[column][rows]

            return fill

        return cls(filler, response, weights, groups)

    @property
    def nobs(self) -> int:
        return len(self.response)

    @cached_property
    def root_weights(self) -> Floats | None:
        return None if self.weights is None else np.sqrt(self.weights)

    @cached_property
    def effect(self) -> FixedEffect | None:
        return None if self.effect_codes is None else FixedEffect(self.effect_codes, self.root_weights)

    @cached_property
    def offset(self) -> float:
        return float(np.average(self.response, weights=self.weights)) if self.centred else 0.0

    def factor(self, columns: Sequence[int]) -> "FactoredProblem":
        """Factor the constant and `columns` together."""
        columns = list(dict.fromkeys([CONSTANT, *columns]))
        if len(columns) > MAX_COLUMNS:
            raise ValueError(
                f"The models have {len(columns):,} columns to factor; the limit is {MAX_COLUMNS:,}. Look for a factor "
                "with very many levels, such as an identifier, and leave it out or merge levels."
            )
        rows = Rows(self.filler(columns), len(columns), self.response, self.offset, self.root_weights, self.effect)
        total_weight = self.nobs if self.weights is None else self.weights.sum()
        factorization = Factorization(rows, abs(self.offset) * total_weight**0.5)
        return FactoredProblem(self, factorization, {column: position for position, column in enumerate(columns)})


@dataclass(frozen=True)
class FactoredProblem:
    """A factorization, and where each column of the problem stands in it."""

    problem: Problem
    factorization: Factorization
    positions: dict[int, int]

    def locate(self, columns: Sequence[int]) -> list[int]:
        return [self.positions[column] for column in columns]

    def span(self, columns: Sequence[int]) -> Span:
        return self.factorization.span(self.locate(columns))

    def chains(self, models: Sequence[Columns], base: Columns = ()) -> list[Chain]:
        return self.factorization.chains([self.locate(model) for model in models], self.locate(base))

    def n_params(self, chains: Sequence[Chain]) -> Ints:
        return self.factorization.absorbed_rank + np.concatenate([chain.ranks for chain in chains])

    def has_constant(self, model: Columns) -> bool:
        return self.problem.effect is not None or CONSTANT in model or self.span(model).holds(CONSTANT)

    def total_variance(self, about_mean: bool) -> float:
        """The denominator of adjusted R-squared."""
        factorization, total = self.factorization, self.factorization.response_norm**2
        if about_mean and not self.problem.centred:
            total = factorization.rss(self.chains([(CONSTANT,)])[0])[0]
        return total / max(self.problem.nobs - about_mean, 1) if total > factorization.rss_floor() else 0.0

    def split(self, model: Columns) -> tuple[Floats, Floats]:
        """The response as it was factored (weighted, less its offset and fixed effect), and the model's fit to it."""
        rows, span = self.factorization.rows, self.span(model)
        coefficients = (self.factorization.response @ span.basis) @ self.factorization.orthonormalizer(span)
        response, fitted = np.empty(rows.nobs), np.empty(rows.nobs)
        for part in rows.slices():
            block = rows.take(part)
            response[part], fitted[part] = block[-1], coefficients @ block
        return response, fitted

    def cross_validate(
        self, criterion: str, chains: Sequence[Chain], responses: Floats | None = None
    ) -> CrossValidation:
        if criterion == "loocv":
            return _joined(leave_one_out(self.factorization, chains, responses))
        assert self.problem.groups is not None
        return _joined(leave_group_out(self.factorization, chains, self.problem.groups))


def _joined(parts: Sequence[CrossValidation]) -> CrossValidation:
    errors, culprits = np.vstack([part.errors for part in parts]), np.concatenate([part.culprits for part in parts])
    return CrossValidation(errors, culprits, max(part.n_partialled for part in parts))


class Family:
    """Models as tuples of columns. What `base` fits inside one row or group alone is left out of cross-validation."""

    def __init__(
        self, problem: Problem, models: Sequence[Columns], base: Columns, factor: FactoredProblem | None = None
    ) -> None:
        self.problem, self.models, self.base = problem, models, base
        self.parts: list[tuple[FactoredProblem, list[Chain]]] = []
        self.factors: list[FactoredProblem] = []  # for each model
        for batch in [models] if factor else _batches(models):
            shared = factor or problem.factor(union([base, *batch]))
            self.parts.append((shared, shared.chains(batch, base)))
            self.factors += [shared] * len(batch)
        self.n_params = np.concatenate([factor.n_params(chains) for factor, chains in self.parts])
        self.rss = np.concatenate([factor.factorization.rss(chain) for factor, chain in self.chains()])

    def chains(self) -> Iterator[tuple[FactoredProblem, Chain]]:
        """In the order of the models."""
        return ((factor, chain) for factor, chains in self.parts for chain in chains)

    def span(self, model: int) -> Span:
        return self.factors[model].span(self.models[model])

    def total_variance(self) -> float:
        """NaN if only some models have a constant, since their R-squared are then on different scales."""
        constants = {factor.has_constant(model) for factor, model in zip(self.factors, self.models, strict=True)}
        return self.factors[0].total_variance(constants.pop()) if len(constants) == 1 else np.nan

    def cross_validate(self, criterion: str) -> CrossValidation:
        result = _joined([factor.cross_validate(criterion, chains) for factor, chains in self.parts])
        return replace(result, errors=result.errors[:, 0] * (self.rss > 0))

    def with_spanned_base(self, barred: Collection[int]) -> "Family":
        """The family with a base that also has what every model spans under other columns, as with a recoded factor."""
        if len(self.parts) > 1:
            return self
        factor, known = self.factors[0], {*self.base, *barred}
        spanned = [column for column in min(self.models, key=len) if column not in known]
        for _, chain in self.chains():
            if spanned:
                span = self.span(chain.members[0])
                spanned = [column for column in spanned if span.holds(factor.positions[column])]
        return Family(self.problem, self.models, (*self.base, *spanned), factor) if spanned else self


def union(models: Sequence[Columns]) -> list[int]:
    return list(dict.fromkeys(column for model in models for column in model))


def _batches(models: Sequence[Columns]) -> Iterator[Sequence[Columns]]:
    """Runs of models to factor together: the columns they share are factored once, at a cost that stays bounded."""
    limit = max(_SHARED_WIDTH, 2 * max(map(len, models)))
    start, columns = 0, set[int]()
    for position, model in enumerate(models):
        columns.update(model)
        if len(columns) > limit:
            yield models[start:position]
            start, columns = position, set(model)
    yield models[start:]
