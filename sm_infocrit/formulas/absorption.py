"""What a fit's absorbed effects make of any rows."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..linalg.arrays import Bools, Floats
from ..linalg.effects import Effects, LevelBasis, Probe
from .columns import effect_terms, effects_of
from .encoding import Encoding
from .syntax import Term


@dataclass(frozen=True)
class Regressors:
    """Some rows as a model sees them. Their linear predictor is known + matrix @ coefficients."""

    matrix: Floats  # less what the absorbed effects explain of it
    known: Floats  # the part of the linear predictor that has no coefficient
    leverages: Floats  # of the effects

    def only(self, is_estimable: Bools) -> "Regressors":
        """With NaN for the linear predictor of the other rows."""
        return replace(self, known=np.where(is_estimable, self.known, np.nan))


@dataclass(frozen=True)
class Absorption:
    """The absorbed terms of a fit, with the regression of its columns and response on them."""

    encoding: Encoding
    terms: tuple[Term, ...]
    effects: Effects
    explained: Floats  # the effects' coefficients for each column, and last for the response
    level: float  # taken from the response beforehand
    probe: Probe | None = None

    def regressors(self, on: Encoding, matrix: Floats) -> Regressors:
        """For the rows of `on`, whose columns are `matrix`. A level not fitted has no effect."""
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
        """With the average of the effects over the rows fitted."""
        mean_dummies = np.asarray(self.effects.dummies_of(self.effects.factors).mean(axis=0))
        explained = mean_dummies @ self.explained
        return Regressors(
            matrix - explained[:-1],
            np.full(len(matrix), self.level + explained[-1]),
            np.zeros(len(matrix)),
        )

    def standalone(self) -> "Absorption":
        """Without the rows fitted, and with each factor as its own source."""
        factors = {code: self.encoding.factor(code) for code in self.encoding.parts}
        encoding = Encoding.of_factors(factors, self.encoding.dataset.variables)
        own = self.effects
        effects = Effects.for_new_rows(own.used, own.bases, own.lift, own.rank)
        return replace(self, encoding=encoding, effects=effects)

    def tables(self, coefficients: Floats) -> dict[Term, pd.Series]:
        """Each term's effects by level, given the coefficients of the columns.

        As with dummies, the largest factor has the intercept and the others start from zero.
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
            index = self._labels(codes, basis)[order]
            for name, values in zip(self._regressor_names(codes, terms), by_regressor, strict=True):
                tables[name] = pd.Series(values[order], index)
            constants += [term for term in terms if len(term) == len(codes)]

        if constants:
            intercept = self.level
            for term in constants[1:]:
                intercept += tables[term].iloc[0]
                tables[term] -= tables[term].iloc[0]
            tables[constants[0]] += intercept
        return tables

    def _labels(self, codes: tuple[str, ...], basis: LevelBasis) -> pd.Index:
        """Of the levels fitted, for the factor that crosses `codes`."""
        levels = [source.levels for source in self.encoding.levels(codes).values()]
        cells = np.unravel_index(basis.levels, [len(own) for own in levels])
        labels = [own[cell] for own, cell in zip(levels, cells, strict=True)]
        if len(labels) == 1:
            return labels[0]
        return pd.MultiIndex.from_arrays(labels)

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
