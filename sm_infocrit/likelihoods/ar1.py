"""Least squares with AR(1) errors, and the statsmodels result that it makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import GLS, RegressionResults

from ..criteria.table import Statistics
from ..linalg.arrays import Floats
from ..linalg.autoregression import Profile, Whitener, draw_errors
from ..linalg.covariance import Covariance
from ..linalg.design import Columns, Design, union
from ..linalg.solution import Solution
from ..linalg.triangle import batches
from .base import Candidates, FitStatistics, Likelihood
from .predictor import Predictor
from .results import formula_model, solved_result

_MOST_SMOOTH_PARAMS = 8  # further parameters rarely take up slow waves, which is what biases rho
_MOST_CORRECTION = 2 / 3  # of the way to a unit root
_LARGEST_RHO = 1 - 1e-9


@dataclass(frozen=True)
class AR1(Likelihood):
    """The exact Gaussian likelihood, at each model's own rho.

    rho counts among the parameters, and `mse` is that of the innovations.

    Notes
    -----
    The errors follow u[t] = rho u[t - 1] + e[t] within each unit of the `timeline`, and start from
    their stationary distribution. At a given rho the fit is least squares on whitened rows, so only
    rho is searched for.

    References
    ----------
    Beach and MacKinnon (1978).
    """

    name = "AR(1) errors"
    quantities = ("n_params", "mse", "rho", "llf", "aic", "bic", "aicc", "hqic", "ebic", "ehqic")

    def default_criterion(self, design: Design) -> str:
        return "bic"

    def measure(self, candidates: Candidates) -> list[FitStatistics]:
        measures = []
        for batch in batches(candidates.model_columns):
            found = ar1_maxima(Profile.of(candidates.design, union(batch)), batch)
            for j, llf in enumerate(found.llf):
                n_params = int(found.n_params[j])
                measures.append(
                    FitStatistics(n_params, found.deviance[j], llf=llf, rho=found.rho[j])
                )
            candidates.advance(len(batch))
        return measures

    def statistics(self, nobs: int, log_det: Any, measures: Sequence[FitStatistics]) -> Statistics:
        return Statistics(nobs, dk_params=self.dk_params)

    def linearised(self, design: Design, columns: Columns) -> Design:
        rho = float(ar1_maxima(Profile.of(design, columns), [columns]).rho[0])
        return Whitener.of(design, rho).whitened(design, rho)

    def result(self, predictor: Predictor, covariance: Covariance) -> Any:
        solution = predictor.solution
        rho = solution.linearisation.rho
        whitener = Whitener.of(predictor.design, rho)
        model = formula_model(
            AR1Model,
            predictor,
            rho=rho,
            whitener=(whitener.now, whitener.before, whitener.earlier),
            hasconst=solution.triangle.has_constant(solution.columns),
        )
        return solved_result(model, solution, covariance, results_class=AR1Results)

    def noise_variance(self, solution: Solution) -> float:
        return self.dispersion(solution) / (1 - unbiased_rho(solution) ** 2)

    def noise(
        self,
        design: Design,
        solution: Solution,
        means: Floats,
        variance: float,
        rng: np.random.Generator,
    ) -> Floats:
        assert design.chronology
        rho = unbiased_rho(solution)
        innovation_scales = np.sqrt(variance * (1 - rho**2) / design.precisions)
        return innovation_scales * draw_errors(design.chronology, rho, rng)


def unbiased_rho(solution: Solution) -> float:
    """The estimate of rho, raised by its bias.

    Fitting a smooth mean takes about (1 + rho) / n off it for each parameter, and its being a ratio
    takes 2 rho / n (Marriott and Pope, 1954).
    """
    rho = solution.linearisation.rho
    n_smooth = min(solution.n_params, _MOST_SMOOTH_PARAMS)
    bias = (n_smooth * (1 + rho) + 2 * rho) / solution.triangle.nobs
    correction = min(bias, (1 - rho) * _MOST_CORRECTION)
    return float(np.clip(rho + correction, -_LARGEST_RHO, _LARGEST_RHO))


def ar1_maxima(profile: Profile, models: Sequence[Columns]) -> Statistics:
    ranks, rhos, rss, log_dets = profile.maximise(models)
    design = profile.triangle.design
    return Statistics(design.nobs, ranks + 1, rss, log_det=log_dets + design.log_det, rho=rhos)


class AR1Model(GLS):
    """GLS at the maximum-likelihood `rho`, without the n by n matrix.

    `whitener` holds the fields of a `Whitener`. Pickles name this class.
    """

    is_transformed = True
    n_unlisted = 1  # rho is not among the params

    def __init__(
        self, endog: Any, exog: Any, rho: float, whitener: tuple[Any, Any, Any], **kwargs: Any
    ) -> None:
        self.rho = rho
        self.whitener = whitener
        super().__init__(endog, exog, **kwargs)

    @property
    def log_det(self) -> float:
        """The log determinant of the errors' covariance, in units of the innovations' variance."""
        now, _, _ = self.whitener
        return float(-2 * np.log(now).sum())

    def whiten(self, x: Any) -> Floats:
        now, before, earlier = self.whitener
        x = np.asarray(x)
        return np.asarray(x.T * now - x[earlier].T * before).T

    def loglike(self, params: Any) -> float:
        return float(super().loglike(params) - self.log_det / 2)


class AR1Results(RegressionResults):
    """Its information criteria count `rho`, and `scale` is the variance of the innovations."""

    @property
    def rho(self) -> float:
        return float(self.model.rho)

    @property
    def centered_tss(self) -> float:
        """The RSS of a constant, under the same errors."""
        response = self.model.wendog
        ones = self.model.whiten(np.ones(len(response)))
        level = (ones @ response) / (ones @ ones)
        return float(np.square(response - level * ones).sum())

    def info_criteria(self, crit: str, dk_params: float = 0) -> Any:
        return super().info_criteria(crit, dk_params + 1)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, **kwargs: Any
    ) -> Any:
        """The interval for a new response has the whole variance of the errors."""
        if weights is None:
            weights = 1.0
        weights = (1 - self.rho**2) * np.asarray(weights)
        return super().get_prediction(exog, transform, weights, **kwargs)
