"""Reading a fitted GLM, Logit, Probit or Poisson model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from statsmodels.discrete.discrete_model import Logit, Poisson, Probit
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from ..internals import unwrapped
from ..likelihoods import glm
from ..likelihoods.base import Candidates, Measure
from ..numerics.arrays import Bools, Floats
from ..numerics.design import Design
from ..numerics.families import KINDS, Family
from .reading import LeastSquaresFit, UnsupportedFitError

_DISCRETE = {
    Logit: families.Binomial(),
    Probit: families.Binomial(families.links.Probit()),
    Poisson: families.Poisson(),
}
_MOST_REPEATED = 10**7


@dataclass(frozen=True)
class GLMFit:
    """On its rows of positive weight."""

    results: Any
    model: Any
    family: Family

    is_whitened, n_hidden, covariance, log_det = False, 0, None, 0.0

    @property
    def rows(self) -> Bools:
        self.require_data()
        return (
            self._each("var_weights", 1) * self._each("freq_weights", 1) * self._each("n_trials", 1)
            > 0
        )

    @property
    def nobs(self) -> int:
        return int(self.rows.sum())

    @property
    def weights(self) -> Floats | None:
        return self._unless_ones("var_weights")

    @property
    def trials(self) -> Floats | None:
        return self._unless_ones("n_trials")

    @property
    def frequencies(self) -> Floats | None:
        return self._unless_ones("freq_weights")

    @property
    def offset(self) -> Floats:
        """With the log of any exposure, which is how statsmodels keeps that."""
        return (self._each("offset", 0) + self._each("exposure", 0))[self.rows]

    @property
    def scale(self) -> str | float | None:
        """As given to `fit`: "x2", "dev" or a number. None where it is the family's default."""
        stated = getattr(self.model, "scaletype", None)
        if self.family.has_fixed_scale and self.results.scale == 1:
            return None
        if isinstance(stated, str):
            return stated.lower()
        if stated is None and not self.family.has_fixed_scale:
            return None
        return float(self.results.scale)

    def require_data(self) -> None:
        if self.model.exog is None:
            raise UnsupportedFitError(
                "remove_data() has deleted what this needs. Ask before calling it, or fit the "
                "model again."
            )

    def arrays(self) -> tuple[Floats, Floats]:
        return self.model.endog[self.rows].astype(float), self.model.exog[self.rows].astype(
            float, order="F"
        )

    def measure(self, likelihood: glm.GLM, validations: list[str]) -> tuple[int, Measure]:
        """The number of rows, and the figures of a fit that is checked to be the maximum."""
        response, regressors = self.arrays()
        design = replace(
            Design.of_arrays(dict(enumerate(regressors.T)), response, self.weights),
            offset=self.offset,
            trials=self.trials,
        )
        means = self.family.mean(regressors @ self.results.params + self.offset)
        if (counts := self.frequencies) is not None:
            if (counts % 1).any() or counts.sum() > _MOST_REPEATED:
                raise UnsupportedFitError(
                    f"freq_weights must be whole numbers that sum to at most {_MOST_REPEATED:,}. "
                    "Use var_weights."
                )
            rows = np.repeat(np.arange(len(counts)), counts.astype(int))
            design, means = design.take(rows), means[rows]
        (measure,) = likelihood.measure(
            Candidates(design, [tuple(range(regressors.shape[1]))], (), dict.fromkeys(validations))
        )
        if measure.failure:
            names = ", ".join(str(self.model.exog_names[column]) for column in measure.diverging)
            raise UnsupportedFitError(
                f"This model {measure.failure}, so it has no criteria. Look at "
                f"{names or 'its link'}."
            )
        if not np.isclose(
            own := likelihood.losses(design, means).sum(),
            measure.deviance,
            1e-5,
            1e-5 * design.nobs * self.family.has_fixed_scale,
        ):
            raise UnsupportedFitError(
                f"This fit did not reach the maximum: its deviance is {own:.8g}, where "
                f"{measure.deviance:.8g} is possible. Raise maxiter, rescale the regressors, or "
                "leave out any penalty."
            )
        return design.nobs, measure

    def _each(self, name: str, default: float) -> Floats:
        values = getattr(self.model, name, None)
        return np.broadcast_to(
            default if values is None else np.asarray(values, dtype=float), len(self.model.endog)
        )

    def _unless_ones(self, name: str) -> Floats | None:
        values = self._each(name, 1)[self.rows]
        return None if (values == 1).all() else values


def read_fit(fit: Any) -> LeastSquaresFit | GLMFit:
    results = unwrapped(fit)
    model: Any = getattr(results, "model", None)
    family = _DISCRETE.get(type(model))
    if type(model) is GLM:
        family = model.family
    if type(family) not in KINDS or type(results).__name__.startswith(("L1", "Regularized")):
        return LeastSquaresFit.of(fit)
    return GLMFit(results, model, Family.of(family))
