"""What a fit's absorbed effects make of any rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..linalg.arrays import Bools, Floats, Ints, factorize
from ..linalg.effects import FixedEffects, Probe
from .columns import cells, effect_terms, effects_of
from .encoding import Encoding
from .syntax import Term, read_code


@dataclass(frozen=True)
class Regressors:
    """Some rows as a model sees them. Their linear predictor is known + matrix @ coefficients."""

    matrix: Floats  # less what the absorbed effects explain of it
    known: Floats  # the part of the linear predictor that has no coefficient
    leverages: Floats  # of the effects

    @classmethod
    def without_effects(cls, matrix: Floats, level: float) -> "Regressors":
        return cls(matrix, np.full(len(matrix), level), np.zeros(len(matrix)))

    def plus(self, offset: Any) -> "Regressors":
        return replace(self, known=self.known + offset)

    def only(self, is_estimable: Bools) -> "Regressors":
        """The same regressors, with a linear predictor of NaN in rows that are not estimable."""
        return replace(self, known=np.where(is_estimable, self.known, np.nan))


@dataclass(frozen=True)
class Absorption:
    """The absorbed terms of a fit, with the regression of its columns and response on them."""

    encoding: Encoding
    terms: tuple[Term, ...]
    effects: FixedEffects
    explained: Floats  # the effects' coefficients for each column, and last for the response
    level: float  # taken from the response beforehand
    probe: Probe | None = None

    def regressors(self, on: Encoding, matrix: Floats) -> Regressors:
        """The regressors of the rows of `on`, from their `matrix`. A new level has no effect."""
        dummies = self.effects.dummies_of(effects_of(on, self.terms))
        explained = dummies @ self.explained
        return Regressors(
            matrix - explained[:, :-1],
            self.level + explained[:, -1],
            self.effects.leverages(dummies),
        )

    def is_estimable(self, on: Encoding) -> Bools:
        """For each row of `on`, whether the rows fitted determine the sum of its effects."""
        factors = effects_of(on, self.terms)
        is_estimable = self.effects.has_levels(factors)
        if self.probe:
            is_estimable &= self.probe.passes(factors, self.effects.dummies_of(factors))
        return is_estimable

    def at_mean(self, matrix: Floats) -> Regressors:
        """The regressors of rows that have the average of the effects over the rows fitted."""
        dummies = self.effects.unweighted_dummies()
        shares = np.full(dummies.shape[0], 1 / dummies.shape[0])
        if self.effects.original and self.effects.root_weights is not None:
            shares = self.effects.root_weights**2  # an empty level must not drag the mean to zero
            shares /= shares.sum()
        explained = (dummies.T @ shares) @ self.explained
        return Regressors(
            matrix - explained[:-1],
            np.full(len(matrix), self.level + explained[-1]),
            np.zeros(len(matrix)),
        )

    def standalone(self) -> "Absorption":
        """A copy that can predict without the rows fitted, with each factor as its own source."""
        factors = {code: self.encoding.factor(code) for code in self.encoding.parts}
        encoding = Encoding.of_factors(factors, self.encoding.dataset.variables)
        fitted = self.effects
        effects = FixedEffects.for_new_rows(fitted.used, fitted.bases, fitted.lift, fitted.rank)
        return replace(self, encoding=encoding, effects=effects)

    def tables(self, coefficients: Floats, empty: Mapping[Term, pd.Index]) -> dict[Term, pd.Series]:
        """Each term's effects by level, given the coefficients of the columns.

        As with dummies, the largest factor has the intercept and the others start from zero.
        The `empty` levels of each term get minus infinity.
        """
        of_dummies = self.explained @ np.append(-coefficients, 1)
        factors = list(effect_terms(self.encoding, self.terms).items())
        tables: dict[Term, pd.Series] = {}
        constants = []
        start = 0
        for position, basis in zip(self.effects.used, self.effects.bases, strict=True):
            codes, terms = factors[position]
            by_level = of_dummies[start : start + basis.width].reshape(len(basis.levels), -1)
            start += basis.width
            by_regressor = np.einsum("lj,ljk->kl", by_level, basis.combinations)
            order = basis.levels.argsort()
            index = _labels(self.encoding, codes, basis.levels)[order]
            for name, values in zip(self._regressor_names(codes, terms), by_regressor, strict=True):
                tables[name] = pd.Series(values[order], index)
            constants += [term for term in terms if len(term) == len(codes)]

        for term in constants:
            if term in empty:
                tables[term][tables[term].index.isin(empty[term])] = -np.inf
        if constants:
            intercept = self.level
            for term in constants[1:]:
                first = tables[term][np.isfinite(tables[term])].iloc[0]
                intercept += first
                tables[term] -= first
            tables[constants[0]] += intercept
        return tables

    def _regressor_names(self, codes: tuple[str, ...], terms: list[Term]) -> list[Term]:
        """The terms on the levels of `codes`; one with several columns is numbered."""
        names = []
        for term in terms:
            numeric = [code for code in term if code not in codes]
            width = math.prod(len(self.encoding.positions(code)) for code in numeric)
            if width == 1:
                names.append(term)
            else:
                names += [(*term, f"[{j}]") for j in range(width)]
        return names


def empty_levels(
    encoding: Encoding, terms: Sequence[Term], response: Floats
) -> dict[Term, pd.Index]:
    """For the terms that give levels their own means, those levels whose response is always 0."""
    found = {}
    for term in terms:
        if len(encoding.levels(term)) < len(term):
            continue
        codes, numbers = factorize(cells(encoding, term))
        is_empty = np.bincount(codes, response != 0) == 0
        if is_empty.any():
            found[term] = _labels(encoding, tuple(sorted(term)), np.sort(numbers[is_empty]))
    return found


def plain_name(term: Term) -> str:
    """`state:year` for C(state):C(year)."""
    names = []
    for code in term:
        syntax = read_code(code)
        is_bare = len(syntax.variables) == 1 and set(syntax.functions) <= {"C", "Q"}
        if code.startswith("C(") and is_bare:
            names.append(str(syntax.variables[0]))
        else:
            names.append(code)
    return ":".join(names)


def _labels(encoding: Encoding, codes: tuple[str, ...], numbers: Ints | pd.Index) -> pd.Index:
    """The labels of some cells of the factor that crosses `codes`."""
    levels = [source.levels for source in encoding.levels(codes).values()]
    positions = np.unravel_index(numbers, [len(categories) for categories in levels])
    labels = [categories[position] for categories, position in zip(levels, positions, strict=True)]
    return labels[0] if len(labels) == 1 else pd.MultiIndex.from_arrays(labels)
