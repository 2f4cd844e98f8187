"""Intervals for the mean and for a new response, with the search counted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from ..data.values import as_numbers
from ..formulas.absorption import Regressors
from ..formulas.encoding import Encoding
from ..numerics.arrays import Floats
from ..searches.run import Outcome
from .errors import covariance_for
from .predictor import Predictor, spread
from .search_cost import studentized_errors

_LEVELS = 1 - np.geomspace(0.99, 0.002, 60)


@dataclass(frozen=True)
class Band:
    predictor: Predictor
    covariance: Floats
    df: float
    inflations: Floats  # of the usual quantile, at each of _LEVELS

    @classmethod
    def of(cls, outcome: Outcome, predictor: Predictor) -> "Band":
        covariance, solution = covariance_for(outcome), predictor.solution
        if solution.df_resid < 1:
            raise ValueError(
                "The chosen model leaves no residuals, so it has no intervals. Use smaller models."
            )
        sizes = studentized_errors(outcome, covariance)
        inflations = (
            np.quantile(sizes, _LEVELS) / stats.norm.ppf((1 + _LEVELS) / 2)
            if len(sizes)
            else _LEVELS * 0
        )
        factor, most_df = predictor.likelihood.allowance(solution)
        matrix = factor * covariance.of(solution, predictor.dispersion)
        return cls(
            predictor,
            matrix,
            min(covariance.df(solution.df_resid), most_df),
            np.maximum(inflations, 1),
        )

    @property
    def df_of_noise(self) -> float:
        """Many rows tell the noise well, even where few groups tell the coefficients."""
        return min(self.predictor.solution.df_resid, max(self.df, 20))

    @property
    def rho(self) -> float:
        """The autocorrelation that the variance of the noise implies."""
        fitted, variance = (
            self.predictor.solution.triangle.design.rho,
            self.predictor.likelihood.noise_variance(self.predictor.solution),
        )
        return (
            float(np.copysign(np.sqrt(max(1 - self.predictor.dispersion / variance, 0)), fitted))
            if fitted
            else 0.0
        )

    def deviations(self, regressors: Regressors, alpha: float) -> Floats:
        """The standard errors of the linear predictor, widened for the search."""
        own = np.maximum(
            np.einsum("ij,ij->i", regressors.matrix @ self.covariance, regressors.matrix), 0
        )
        inflation = np.interp(1 - alpha, _LEVELS, self.inflations)
        return np.sqrt(inflation**2 * own + self.predictor.dispersion * regressors.leverages)

    def of_mean(self, regressors: Regressors, alpha: float) -> tuple[Floats, Floats, Floats]:
        """The mean, and its lower and upper limits."""
        likelihood, linear = self.predictor.likelihood, self.predictor.linear(regressors)
        half = stats.t.isf(alpha / 2, self.df) * self.deviations(regressors, alpha)
        return (likelihood.mean(linear), *likelihood.limits(linear, half))

    def table(self, on: Encoding, alpha: float) -> pd.DataFrame:
        predictor, regressors = self.predictor, self.predictor.regressors(on)
        parts = (
            predictor.linear(regressors),
            self.deviations(regressors, alpha),
            self.noise(on),
            self.df_of_noise,
            alpha,
        )
        columns = np.column_stack(
            [
                *self.of_mean(regressors, alpha),
                *predictor.likelihood.new_response(predictor.design, *parts),
            ]
        )
        names = ["mean", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]
        return pd.DataFrame(spread(columns, on), on.dataset.variables.index, names)

    def noise(self, on: Encoding) -> Floats:
        """Each new row's dispersion. Weights count only if the residuals show them to be inverse variances."""
        predictor, weights = self.predictor, self.predictor.design.weights
        variance = predictor.likelihood.noise_variance(predictor.solution)
        if weights is None:
            return np.full(on.nobs, variance)
        squares = predictor.solution.residuals() ** 2
        typical = variance * np.mean(squares / weights) / (squares.mean() or 1)
        name, variables = predictor.encoding.dataset.roles["weights"], on.dataset.variables
        are_precisions = np.log(squares.mean() or 1) - np.log(weights).mean() < np.log(
            np.mean(squares / weights) or 1
        )
        if not are_precisions or name not in variables.columns:
            return np.full(on.nobs, typical)
        own = as_numbers(variables[name], "weights")[on.rows]
        return np.divide(variance, own, out=np.full(on.nobs, typical), where=own > 0)
