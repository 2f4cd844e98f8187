"""What a fit's absorbed effects make of any rows."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats
from ..numerics.effects import Effects
from .designs import effect_terms, effects_of
from .encoding import Encoding
from .syntax import Term


@dataclass(frozen=True)
class Regressors:
    """Some rows as a model sees them."""

    matrix: Floats  # less what the absorbed effects explain of it
    known: Floats  # the part of the linear predictor that has no coefficient
    leverages: Floats  # of the effects


@dataclass(frozen=True)
class Absorption:
    encoding: Encoding
    terms: tuple[Term, ...]
    effects: Effects
    explained: (
        Floats  # the effects' coefficients for each column, and last for the response less `level`
    )
    level: float

    def regressors(self, on: Encoding, matrix: Floats) -> Regressors:
        dummies = self.effects.dummies_of(effects_of(on, self.terms))
        explained = dummies @ self.explained
        return Regressors(
            matrix - explained[:, :-1],
            self.level + explained[:, -1],
            self.effects.leverages(dummies),
        )

    def at_mean(self, matrix: Floats) -> Regressors:
        """With the average of the effects over the rows fitted."""
        explained = (
            np.asarray(self.effects.dummies_of(self.effects.factors).mean(axis=0)) @ self.explained
        )
        return Regressors(
            matrix - explained[:-1],
            np.full(len(matrix), self.level + explained[-1]),
            np.zeros(len(matrix)),
        )

    def standalone(self) -> "Absorption":
        """Without the rows fitted, and with each factor as its own source."""
        factors = {code: self.encoding.factor(code) for code in self.encoding.parts}
        effects = Effects.for_new_rows(
            self.effects.used, self.effects.bases, self.effects.lift, self.effects.rank
        )
        return replace(
            self,
            encoding=Encoding.of_factors(factors, self.encoding.dataset.variables),
            effects=effects,
        )

    def tables(self, coefficients: Floats) -> dict[Term, pd.Series]:
        """Each term's coefficients by level. As with dummies, a further factor's first level gets none."""
        totals, start = self.explained @ np.append(-coefficients, 1), 0
        grouped, tables, constants = list(effect_terms(self.encoding, self.terms).items()), {}, []
        for position, basis in zip(self.effects.used, self.effects.bases, strict=True):
            codes, terms = grouped[position]
            own, start = (
                totals[start : start + basis.width].reshape(len(basis.levels), -1),
                start + basis.width,
            )
            order, levels = (
                basis.levels.argsort(),
                [source.levels for source in self.encoding.levels(codes).values()],
            )
            cells = np.unravel_index(basis.levels[order], [len(labels) for labels in levels])
            labels = [own_levels[cell] for own_levels, cell in zip(levels, cells, strict=True)]
            index = pd.MultiIndex.from_arrays(labels) if len(labels) > 1 else labels[0]
            columns = iter(np.einsum("lj,ljk->kl", own, basis.combinations)[:, order])
            for term in terms:
                numeric = [code for code in term if code not in codes]
                width = int(np.prod([len(self.encoding.positions(code)) for code in numeric]))
                for j in range(width):
                    tables[term if width == 1 else (*term, f"[{j}]")] = pd.Series(
                        next(columns), index
                    )
                constants += [] if numeric else [term]
        for term in constants[1:]:
            tables[constants[0]], tables[term] = (
                tables[constants[0]] + tables[term].iloc[0],
                tables[term] - tables[term].iloc[0],
            )
        return tables | {term: tables[term] + self.level for term in constants[:1]}
