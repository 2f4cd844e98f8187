"""One model's estimates, ready to predict. Fits, folds, bands, averages and forecasts all go through it."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted, listing
from ..fits.reading import rescaling, same_rss
from ..formulas.absorption import Absorption, Regressors
from ..formulas.columns import filler
from ..formulas.designs import WORTH_ABSORBING, Columned, columned
from ..formulas.encoding import Encoding
from ..formulas.factor import Levels
from ..formulas.syntax import Model
from ..likelihoods.base import Likelihood
from ..likelihoods.least_squares import LeastSquares
from ..numerics.arrays import Bools, Floats
from ..numerics.design import Design
from ..numerics.solution import Solution
from ..searches.run import Outcome

MAX_DUMMIES = 1000
_MAX_DUMMY_ENTRIES = 10**8


@dataclass(frozen=True)
class Predictor:
    encoding: Encoding
    model: Model
    columned: Columned
    likelihood: Likelihood
    design: Design
    solution: Solution

    @classmethod
    def fit(
        cls,
        encoding: Encoding,
        model: Model,
        likelihood: Likelihood,
        fewest: float = WORTH_ABSORBING,
    ) -> "Predictor":
        """Factors with `fewest` levels are absorbed, if the likelihood can."""
        (own,) = columned(encoding, [model], fewest if likelihood.absorbs else np.inf)
        design = likelihood.design(encoding, model, [own])
        return cls(encoding, model, own, likelihood, design, likelihood.solve(design, own.columns))

    @property
    def dispersion(self) -> float:
        return self.likelihood.dispersion(self.solution)

    def absorption(self) -> Absorption:
        effects = self.design.effects
        assert effects
        return Absorption(
            self.encoding,
            self.columned.effects,
            effects,
            self.solution.column_effects(),
            self.solution.level,
            effects.probe,
        )

    def regressors(self, on: Encoding) -> Regressors:
        """For the rows of `on`, which has this predictor's sources."""
        return self.unchecked_regressors(on)

    def unchecked_regressors(self, on: Encoding) -> Regressors:
        """As `regressors`, but a row that is not estimable gets one of its possible values."""
        matrix = Design(partial(filler, on), np.empty(on.nobs)).matrix(self.columned.columns).T
        if self.design.effects:
            return self.absorption().regressors(on, matrix)
        known = self.solution.level + self.likelihood.known(on)
        return Regressors(matrix, known, np.zeros(len(matrix)))

    def is_estimable(self, on: Encoding, regressors: Regressors | None = None) -> Bools:
        """For each row of `on`, whether the rows fitted determine its mean.

        Pass the rows' `regressors` if they are at hand.
        """
        is_estimable = np.ones(on.nobs, dtype=bool)
        if on is self.encoding:
            return is_estimable
        if self.design.effects:
            is_estimable &= self.absorption().is_estimable(on)
        if self.solution.row_space:
            regressors = regressors or self.unchecked_regressors(on)
            is_estimable &= self.solution.is_estimable(regressors.matrix)
        return is_estimable

    def at_mean_effects(self, matrix: Floats) -> Regressors:
        """For rows that have these columns, and the average of any absorbed effects or offset."""
        if self.design.effects:
            return self.absorption().at_mean(matrix)
        known = self.solution.level + (
            0 if self.design.offset is None else self.design.offset.mean()
        )
        return Regressors(matrix, np.full(len(matrix), known), np.zeros(len(matrix)))

    def linear(self, regressors: Regressors) -> Floats:
        return regressors.known + regressors.matrix @ self.solution.coefficients

    def means(self, on: Encoding) -> Floats:
        return self.likelihood.mean(self.linear(self.regressors(on)))

    def predict(self, on: Encoding) -> pd.Series:
        """For every row of the data of `on`; NaN where it is incomplete or not estimable."""
        regressors = self.unchecked_regressors(on)
        is_estimable = self.is_estimable(on, regressors)
        warn_not_estimable(on, is_estimable, stacklevel=4)
        means = self.likelihood.mean(self.linear(regressors.only(is_estimable)))
        return pd.Series(spread(means, on), on.dataset.variables.index)


def warn_not_estimable(on: Encoding, is_estimable: Bools, stacklevel: int = 3) -> None:
    """One warning for the rows of new data that have a new level, or are not estimable.

    `is_estimable` is for the complete rows of `on`. The default `stacklevel` suits a public method.
    """
    sentences = describe_new_levels(on)
    if not is_estimable.all():
        labels = on.index[~is_estimable]
        sentences.append(
            f"The rows fitted do not determine the mean of {counted(len(labels), 'row')} "
            f"({listing(labels, 3)}), so the prediction is NaN. Such a row is not estimable: it "
            "combines levels or values in a way that no rows fitted do, as in an empty cell of an "
            "interaction. Use a smaller model, or fit rows like it."
        )
    if sentences:
        warnings.warn(" ".join(sentences), RuntimeWarning, stacklevel=stacklevel)


def describe_new_levels(on: Encoding) -> list[str]:
    """A sentence for each factor that has a level in new data which no row fitted has."""
    sentences: list[str] = []
    if on.responses:  # only the data of the fit has them
        return sentences
    for code, source in on.sources.items():
        if isinstance(source, Levels) and source.missing(on.values[code]).any():
            sentences += source.describe_new_levels(on.dataset.variables)
    return sentences


def spread(values: Floats, on: Encoding) -> Floats:
    """From an encoding's rows to all those of its data."""
    everywhere = np.full((len(on.rows), *values.shape[1:]), np.nan)
    everywhere[on.rows] = values
    return everywhere


def fewest_absorbed(outcome: Outcome) -> float:
    """The levels from which a factor has too many for dummies in a fit."""
    practical = np.clip(_MAX_DUMMY_ENTRIES // outcome.encoding.nobs, 100, MAX_DUMMIES)
    return 1 + (outcome.request.options.most_dummies or int(practical))


def candidate(outcome: Outcome, position: int) -> Predictor:
    """With the columns that users know, checked against the table."""
    model = outcome.scores.models[position]
    likelihood = outcome.request.search.likelihood_of(model, outcome.likelihood)
    predictor = Predictor.fit(
        outcome.encoding.reported([model]), model, likelihood, fewest_absorbed(outcome)
    )
    check_against_table(outcome, position, predictor)
    return predictor


def check_against_table(
    outcome: Outcome, position: int, predictor: Predictor, ssr: Any = None
) -> None:
    """`ssr` is a statsmodels result's, if there is one."""
    solution, table, nobs = predictor.solution, outcome.scores.table, predictor.design.nobs
    if "deviance" in table:
        found = predictor.likelihood.losses(
            predictor.design, predictor.means(predictor.encoding)
        ).sum()
        if abs(found - table["deviance"][position]) > 1e-6 * found + 1e-9 * nobs:
            raise ValueError(
                f"The coefficients of {predictor.model.formula} leave a deviance of {found:.10g}, but the table has "
                f"{table['deviance'][position]:.10g}. Centre the variables, or use poly for powers."
            )
    if np.isnan(table.get("mse", [np.nan] * len(table["llf"]))[position]):
        return
    expected, found = table["mse"][position] * nobs, solution.rss if ssr is None else float(ssr)
    total = (
        solution.triangle.response_norm**2
        + (solution.triangle.rows.level * solution.triangle.scales[0]) ** 2
    )
    if not same_rss(found, expected, total) and not (
        "rho" in table and np.isclose(found, expected, 1e-5, 0)
    ):
        is_delicate = solution.span.aliased or solution.span.magnification[-1] > 1e6
        raise ValueError(
            f"The coefficients of {predictor.model.formula} leave an RSS of {found:.10g}, but the table has "
            f"{expected:.10g}. "
            + (
                "The table is right: these columns are too nearly dependent for any coefficients to reproduce it. "
                + rescaling(
                    predictor.design.matrix(solution.columns).T,
                    predictor.columned.names(predictor.encoding),
                )
                if is_delicate
                else "Something that the formula calls has changed since the selection, so run that again."
            )
        )


def training_error(outcome: Outcome) -> float:
    """The chosen model's mean loss on its own rows."""
    scores = outcome.scores
    if isinstance(outcome.likelihood, LeastSquares):
        return float(scores.table["mse"][scores.winner])
    chosen = Predictor.fit(outcome.encoding, scores.chosen, outcome.likelihood)
    return float(outcome.likelihood.losses(chosen.design, chosen.means(outcome.encoding)).mean())
