"""One model's estimates, ready to predict.

Fits, folds, bands, averages and forecasts all go through a `Predictor`, and so share its test of
which rows can be predicted.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted, listing
from ..formulas.absorption import Absorption, Regressors
from ..formulas.columns import WORTH_ABSORBING, ModelColumns, columns_of_models, filler
from ..formulas.encoding import Encoding
from ..formulas.factor import Levels
from ..formulas.syntax import Model
from ..linalg.arrays import Bools, Floats
from ..linalg.design import Columns, Design
from ..linalg.solution import Solution
from .base import Likelihood
from .designs import build_design, offset_of, trials_of

# Of an estimated Poisson mean, in units of one count's variance. A row fitted has at most 1.
_MOST_RELATIVE_VARIANCE = 1e5


@dataclass(frozen=True)
class Predictor:
    """A model solved on the rows of `encoding`. Its methods take any rows, as `on`."""

    encoding: Encoding
    model: Model
    model_columns: ModelColumns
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
        """Factors with at least `fewest` levels are absorbed, if the likelihood can."""
        if not likelihood.absorbs:
            fewest = np.inf
        (columns,) = columns_of_models(encoding, [model], fewest)
        design = build_design(encoding, model, [columns], likelihood)
        solution = likelihood.solve(design, columns.columns)
        return cls(encoding, model, columns, likelihood, design, solution)

    @property
    def dispersion(self) -> float:
        return self.likelihood.dispersion(self.solution)

    @property
    def rho(self) -> float:
        """The autocorrelation of the errors; 0 unless they are AR(1)."""
        return self.solution.linearisation.rho

    def absorption(self) -> Absorption:
        effects = self.solution.triangle.design.effects  # under a family, with the fit's weights
        assert effects
        return Absorption(
            self.encoding,
            self.model_columns.effects,
            effects,
            self.solution.column_effects(),
            self.solution.level,
            effects.probe,
        )

    def regressors(self, on: Encoding) -> Regressors:
        """For the rows of `on`, which has this predictor's sources.

        The linear predictor is NaN for a row that is not estimable.
        """
        regressors = self.unchecked_regressors(on)
        return regressors.only(self.is_estimable(on, regressors))

    def unchecked_regressors(self, on: Encoding) -> Regressors:
        """As `regressors`, but a row that is not estimable gets one of its possible values."""
        matrix = Design(partial(filler, on), np.empty(on.nobs)).matrix(self.model_columns.columns).T
        if self.design.effects:
            regressors = self.absorption().regressors(on, matrix)
        else:
            regressors = Regressors.without_effects(matrix, self.solution.level)
        return regressors.plus(offset_of(on))

    def is_estimable(
        self,
        on: Encoding,
        regressors: Regressors | None = None,
        models: Sequence[Columns] | None = None,
    ) -> Bools:
        """For each row of `on`, whether the rows fitted determine its mean.

        Pass the rows' `regressors` if they are at hand. With `models`, which have some of this
        predictor's columns, the question is asked of each of those instead.
        """
        is_estimable = np.ones(on.nobs, dtype=bool)
        if on is self.encoding:
            return is_estimable
        if self.design.effects:
            is_estimable &= self.absorption().is_estimable(on)
        if len(self.solution.linearisation.separated) and self.likelihood.family.has_log_link:
            is_estimable &= ~self._diverges(regressors or self.unchecked_regressors(on))
        if self.solution.row_space is None:
            return is_estimable

        matrix = (regressors or self.unchecked_regressors(on)).matrix
        in_whole = self.solution.is_estimable(matrix)
        if models is None or in_whole.all():
            return is_estimable & in_whole
        doubtful = matrix[~in_whole]  # what is estimable in the whole is so in any part
        positions = {column: j for j, column in enumerate(self.solution.columns)}
        for columns in models:
            solution = Solution.of(self.solution.triangle, columns)
            in_model = doubtful[:, [positions[column] for column in columns]]
            is_estimable[~in_whole] &= solution.is_estimable(in_model)
        return is_estimable

    def leverages(self, regressors: Regressors) -> Floats:
        """The variance of each row's linear predictor, over the dispersion."""
        return np.square(regressors.matrix @ self.solution.root).sum(axis=1) + regressors.leverages

    def _diverges(self, regressors: Regressors) -> Bools:
        """The rows whose log mean rests on infinite coefficients that do not drive it down."""
        means = self.likelihood.family.mean(self.linear(regressors))
        counts = means * self.design.precisions.mean()
        return counts * self.leverages(regressors) > _MOST_RELATIVE_VARIANCE

    def at_mean_effects(self, matrix: Floats) -> Regressors:
        """The regressors of rows with these columns, and the average of any effects or offset."""
        if self.design.effects:
            regressors = self.absorption().at_mean(matrix)
        else:
            regressors = Regressors.without_effects(matrix, self.solution.level)
        if self.design.offset is None:
            return regressors
        return regressors.plus(self.design.offset.mean())

    def linear(self, regressors: Regressors) -> Floats:
        return regressors.known + regressors.matrix @ self.solution.coefficients

    def means(self, on: Encoding) -> Floats:
        return self.likelihood.family.mean(self.linear(self.regressors(on)))

    def trials(self, on: Encoding) -> Floats | None:
        """The trials of each row of `on`, NaN where unknown; None unless y is a share."""
        return None if self.design.trials is None else trials_of(self.encoding, self.model, on)

    def predict(self, on: Encoding) -> pd.Series:
        """For every row of the data of `on`; NaN where it is incomplete or not estimable."""
        regressors = self.unchecked_regressors(on)
        is_estimable = self.is_estimable(on, regressors)
        warn_not_estimable(on, is_estimable, stacklevel=4)
        means = self.likelihood.family.mean(self.linear(regressors.only(is_estimable)))
        return pd.Series(spread(means, on), on.dataset.variables.index)


def warn_not_estimable(on: Encoding, is_estimable: Bools, stacklevel: int = 3) -> None:
    """One warning for the rows of new data that have a new level, or are not estimable.

    `is_estimable` is for the complete rows of `on`. The default `stacklevel` suits a public method.
    """
    sentences = describe_new_levels(on)
    if not is_estimable.all():
        sentences.append(describe_not_estimable(on.index[~is_estimable]))
    if sentences:
        warnings.warn(" ".join(sentences), RuntimeWarning, stacklevel=stacklevel)


def describe_not_estimable(labels: Any) -> str:
    return (
        f"The rows fitted do not determine the mean of {counted(len(labels), 'row')} "
        f"({listing(labels, 3)}), so the prediction is NaN. Such a row is not estimable: it "
        "combines levels or values in a way that no rows fitted do, as in an empty cell of an "
        "interaction. Use a smaller model, or fit rows like it."
    )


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
    """Place values for an encoding's rows among all the rows of its data, with NaN elsewhere."""
    everywhere = np.full((len(on.rows), *values.shape[1:]), np.nan)
    everywhere[on.rows] = values
    return everywhere
