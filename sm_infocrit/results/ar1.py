"""The result of a model with AR(1) errors. Pickles name these classes, so they must stay importable here."""

from typing import Any

import numpy as np
from statsmodels.regression.linear_model import GLS, RegressionResults

from ..inference.predictor import Predictor
from ..numerics.arrays import Floats
from ..numerics.autoregression import Whitener
from ..numerics.covariance import Covariance
from .least_squares import solved_result
from .parts import formula_model


class AR1Model(GLS):
    """GLS at the maximum-likelihood `rho`, without the n by n matrix. `whitener` holds a `Whitener`'s fields."""

    is_transformed, n_unlisted = True, 1

    def __init__(
        self, endog: Any, exog: Any, rho: float, whitener: tuple[Any, Any, Any], **kwargs: Any
    ) -> None:
        self.rho, self.whitener = rho, whitener
        super().__init__(endog, exog, **kwargs)

    @property
    def log_det(self) -> float:
        return float(-2 * np.log(self.whitener[0]).sum())

    def whiten(self, x: Any) -> Floats:
        own, before, earlier = self.whitener
        return np.asarray(np.asarray(x).T * own - np.asarray(x)[earlier].T * before).T

    def loglike(self, params: Any) -> float:
        return float(super().loglike(params) - self.log_det / 2)


class AR1Results(RegressionResults):
    """Its information criteria count `rho`, and `scale` is the variance of the innovations."""

    @property
    def rho(self) -> float:
        return float(self.model.rho)

    @property
    def centered_tss(self) -> float:
        ones, response = self.model.whiten(np.ones(len(self.model.wendog))), self.model.wendog
        return float(np.square(response - ones * (ones @ response) / (ones @ ones)).sum())

    def info_criteria(self, crit: str, dk_params: float = 0) -> Any:
        return super().info_criteria(crit, dk_params + 1)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, **kwargs: Any
    ) -> Any:
        """The interval for a new response has the whole variance of the errors."""
        weights = (1 - self.rho**2) * np.asarray(1.0 if weights is None else weights)
        return super().get_prediction(exog, transform, weights, **kwargs)


def ar1_result(predictor: Predictor, covariance: Covariance) -> Any:
    solution, rho = predictor.solution, predictor.solution.triangle.design.rho
    whitener, has_constant = (
        Whitener.of(predictor.design, rho),
        solution.triangle.has_constant(solution.columns),
    )
    model = formula_model(
        AR1Model,
        predictor,
        rho=rho,
        whitener=(whitener.own, whitener.before, whitener.earlier),
        hasconst=has_constant,
    )
    return solved_result(model, solution, covariance, results_class=AR1Results)
