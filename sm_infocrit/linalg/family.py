"""The family of a response: how its mean, variance and loss follow from a linear predictor.

References
----------
McCullagh and Nelder (1989), Generalized Linear Models, chapter 2.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from .arrays import EPS, Bools, Floats
from .design import Design

KINDS = {
    families.Binomial: "binomial",
    families.Poisson: "poisson",
    families.NegativeBinomial: "negative binomial",
    families.Gamma: "gamma",
    families.InverseGaussian: "inverse Gaussian",
    families.Gaussian: "Gaussian",
}
# Under these links the slope of the mean is its variance, which saves work in every step.
_CANONICAL = {("binomial", links.Logit), ("poisson", links.Log)}
_CANONICAL_POWERS = {"Gaussian": 1, "gamma": -1, "inverse Gaussian": -2}
_LARGEST_MEAN = 1e150  # its square is still finite
_ROUNDING = 1e-9  # a share times its trials is a whole number only to this relative error
_DIFFERENCE_STEP = 1e-6  # relative to the mean, for a numerical derivative
_LEAST_CURVATURE = 0.01  # keeps Newton's steps going downhill

# A fit stops with the log mean of a level without events above the first of these, and with its
# standard error above the second.
_LEAST_LOG_MEAN = -45
_DIVERGING_ERROR = 500
# A Newton step divides such a mean by e. The coefficients are one step further on than the errors.
NEWTON_STEP_FACTOR = np.e


@dataclass(frozen=True)
class Family:
    """A statsmodels family and its link, made safe at the ends of their range."""

    source: Any
    kind: str

    loss_name: ClassVar[str] = "deviance"
    scales_separated_rows: ClassVar[bool] = True  # rows that separation fits get the dispersion

    @classmethod
    def of(cls, source: Any) -> "Family":
        return cls(source, KINDS[type(source)])

    @property
    def link_name(self) -> str:
        return type(self.source.link).__name__.lower()

    @property
    def name(self) -> str:
        if self.kind == "negative binomial":
            return f"{self.kind} (alpha {self.source.alpha:g}), {self.link_name} link"
        return f"{self.kind}, {self.link_name} link"

    @property
    def has_fixed_scale(self) -> bool:
        """Whether the mean alone gives the variance, as for counts."""
        return self.kind in ("binomial", "poisson", "negative binomial")

    @property
    def has_log_link(self) -> bool:
        return isinstance(self.source.link, links.Log)

    @property
    def is_canonical(self) -> bool:
        """Whether it is the logit or the Poisson model."""
        return (self.kind, type(self.source.link)) in _CANONICAL

    @property
    def ratio_name(self) -> str | None:
        """What the exponential of a coefficient is, if it means anything."""
        if self.kind == "binomial" and self.is_canonical:
            return "odds ratio"
        if not self.has_log_link:
            return None
        if self.kind == "binomial":
            return "risk ratio"
        if self.has_fixed_scale:
            return "rate ratio"
        return "ratio of means"

    # The range of the response

    @property
    def is_positive(self) -> bool:
        """Whether the mean cannot be negative."""
        return self.kind != "Gaussian"

    @property
    def bounds(self) -> tuple[float, float]:
        """The ends of the range of the response and of its mean."""
        if self.kind == "Gaussian":
            return -np.inf, np.inf
        if self.kind == "binomial":
            return 0.0, 1.0
        return 0.0, np.inf

    @cached_property
    def edges(self) -> tuple[float, ...]:
        """The ends of the range that a response can reach and the link can carry a mean past."""
        if not self.has_fixed_scale:
            return ()
        low, high = self.bounds
        with np.errstate(all="ignore"):
            means = self.source.link.inverse(np.array([-2.0, 2.0]))  # beyond 0 and 1 on either side
        edges = []
        if (means < low).any():
            edges.append(low)
        if (means > high).any():
            edges.append(high)
        return tuple(edges)

    def outside(self, response: Floats) -> Bools:
        """For each response, whether the family cannot give it."""
        low, high = self.bounds
        if self.kind in ("gamma", "inverse Gaussian"):
            return response <= low
        return (response < low) | (response > high)

    def outcomes(self, design: Design) -> list[Bools]:
        """The kinds of response without which a level's estimate is infinite."""
        if not self.has_fixed_scale:
            return []
        return [design.response != bound for bound in self.bounds if np.isfinite(bound)]

    def is_counts(self, design: Design) -> bool:
        """Whether the family is one for counts, and the response is whole numbers of events."""
        if not self.has_fixed_scale:
            return False
        counts = design.response
        if design.trials is not None:
            counts = np.append(design.response * design.trials, design.trials)
        return bool((np.abs(counts - np.round(counts)) <= _ROUNDING * counts).all())

    def n_events(self, design: Design) -> float:
        """The total count, or that of the rarer of two outcomes; infinite for other responses."""
        if not self.is_counts(design):
            return np.inf
        if self.kind != "binomial":
            return float(design.response.sum())
        trials: Floats = np.ones(design.nobs)
        if design.trials is not None:
            trials = design.trials
        return float(min(design.response @ trials, (1 - design.response) @ trials))

    def is_binary(self, design: Design) -> bool:
        """Whether each row is a single trial."""
        if self.kind != "binomial" or (design.response * (1 - design.response)).any():
            return False
        return design.trials is None or bool(design.trials.max() == 1)

    def written(self, design: Design, response: Floats) -> list[Floats]:
        """A response, as the columns on the left of the formula."""
        response = np.clip(response, *self.bounds)
        columns = [response]
        if design.trials is not None:
            columns = [response * design.trials, (1 - response) * design.trials]
        if self.is_counts(design):  # a mean plus its noise is whole only to rounding
            return [np.round(column) for column in columns]
        return columns

    # The mean

    def mean(self, linear: Floats) -> Floats:
        """The inverse link: NaN outside the family's range, and just inside it at the ends."""
        with np.errstate(all="ignore"):
            means = np.asarray(self.source.link.inverse(linear), dtype=float)
        if not self.is_canonical:
            low, high = self.bounds
            means = np.where((means < low) | (means > high), np.nan, means)
        return self._just_inside(means)

    def nearest_mean(self, linear: Floats) -> Floats:
        """As `mean`, but at the nearer end of the range where the link leaves it."""
        return self._just_inside(self.source.link.inverse(linear))

    def _just_inside(self, means: Floats) -> Floats:
        if self.kind == "binomial":
            return np.clip(means, EPS, 1 - EPS)
        if self.kind == "Gaussian":
            return np.minimum(means, _LARGEST_MEAN)
        return np.clip(means, 1 / _LARGEST_MEAN, _LARGEST_MEAN)

    def link_derivatives(self, linear: Floats) -> tuple[Floats, Floats]:
        """The first and the second derivative of the mean in the linear predictor.

        They are taken from the mean, since statsmodels' own overflow where it is nearly certain.
        """
        means = self.mean(linear)
        slopes, _ = self.working(means)
        if self.is_canonical:
            return slopes, slopes * (1 - 2 * means if self.kind == "binomial" else 1)
        return slopes, -(self.source.link.deriv2(means) * slopes) * slopes * slopes

    def limits(self, linear: Floats, half: Floats) -> tuple[Floats, Floats]:
        """The limits of the mean, from the half-width of an interval for the linear predictor.

        Where the link has no mean for an end, the limit is that of the range.
        """
        low, high = self.bounds
        means = self.mean(linear)
        slopes, _ = self.working(np.nan_to_num(means, nan=0.5))  # any mean inside the range
        lower = self.mean(linear - np.sign(slopes) * half)
        upper = self.mean(linear + np.sign(slopes) * half)
        # Without events Wald's limit is infinite. The score test's is z² over the exposure.
        with np.errstate(over="ignore"):
            upper = np.where(
                self.has_no_events(linear, half), NEWTON_STEP_FACTOR * means * half**2, upper
            )
        lower = np.where(lower <= means, lower, low)
        upper = np.where(upper >= means, upper, high)
        is_unknown = np.isnan(means) | np.isnan(half)
        return np.where(is_unknown, np.nan, lower), np.where(is_unknown, np.nan, upper)

    def has_no_events(self, linear: Floats, errors: Floats) -> Bools:
        """The rows whose log mean is minus infinity in truth, as in a level of zero counts."""
        if self.kind not in ("poisson", "negative binomial") or not self.has_log_link:
            return np.zeros(np.shape(linear), dtype=bool)
        return (linear > _LEAST_LOG_MEAN) & (linear < 0) & (errors > _DIVERGING_ERROR)

    # The variance and the information

    def variance(self, means: Floats) -> Floats:
        """The variance function V."""
        if self.kind == "binomial":
            return means * (1 - means)
        return np.asarray(self.source.variance(means))

    def working(self, means: Floats) -> tuple[Floats, Floats]:
        """The mean's slope in the linear predictor, and the information in a row of weight 1."""
        variances = self.variance(means)
        if self.is_canonical:
            return variances, variances
        slopes = 1 / self.source.link.deriv(means)
        return slopes, slopes * slopes / variances

    def exact_curvatures(self, response: Floats, means: Floats) -> Floats | None:
        """The observed information over the expected, by row; None under a canonical link.

        It is 1 + (y - μ) (V'/V + g''/g'), for the variance function V and the link g.
        """
        link = self.source.link
        if self.is_canonical or getattr(link, "power", 0) == _CANONICAL_POWERS.get(self.kind):
            return None
        from_variance = self.source.variance.deriv(means) / self.variance(means)
        from_link = link.deriv2(means) / link.deriv(means)
        return np.asarray(1 + (response - means) * (from_variance + from_link))

    def rough_curvatures(self, response: Floats, means: Floats) -> Floats | float:
        """A positive estimate of `exact_curvatures` for many models, to steer Newton's steps."""
        if self.is_canonical:
            return 1.0
        step = _DIFFERENCE_STEP * np.minimum(np.abs(means), self.bounds[1] - means)
        here = self.source.link.deriv(means) * self.variance(means)
        there = self.source.link.deriv(means + step) * self.variance(means + step)
        curvatures = 1 + (response - means) * (there / here - 1) / step
        return np.maximum(np.nan_to_num(curvatures, nan=1, posinf=1), _LEAST_CURVATURE)

    # The loss

    def deviances(self, response: Floats, means: Floats) -> Floats:
        """The deviance of each row, at a weight of 1."""
        y = response
        match self.kind:
            case "binomial" if not (y * (1 - y)).any():
                return -2 * np.log(np.abs(1 - y - means))
            case "binomial":
                return 2 * (special.rel_entr(y, means) + special.rel_entr(1 - y, 1 - means))
            case "poisson":
                return 2 * (y * np.log(np.maximum(y, 1 / _LARGEST_MEAN) / means) - y + means)
            case "negative binomial":
                size = 1 / self.source.alpha
                shifted = (y + size) * np.log1p((y - means) / (means + size))
                return 2 * (special.rel_entr(y, means) - shifted)
            case "gamma":
                return 2 * (y / means - 1 - np.log(y / means))
            case "inverse Gaussian":
                return (y - means) ** 2 / (y * means**2)
        return (y - means) ** 2

    def losses(self, observed: Design, means: Floats) -> Floats:
        """The weighted deviance of each row. Their mean is on the scale of loocv."""
        return observed.precisions * self.deviances(observed.response, means)

    def natural(self, means: Floats) -> Floats:
        """The natural parameter at each mean, up to a constant.

        The deviance is linear in the response, but for a term without the mean.
        """
        return self.deviances(np.full(1, 0.25), means) - self.deviances(np.full(1, 0.75), means)

    def saturated_llf(
        self, response: Floats, weights: Floats | None, trials: Floats | None, scale: float = 1.0
    ) -> float:
        """statsmodels' log-likelihood is this, less the deviance over twice the scale."""
        if weights is None:
            weights = np.ones(len(response))
        family = copy.copy(self.source)
        family.n = 1
        if trials is not None:
            family.n = trials
        means = response
        if self.has_fixed_scale:  # any mean inside the range serves, and the response may not be
            means = np.full(len(response), np.clip(response.mean(), 0.001, 0.999))
        deviance = (weights * family.n) @ self.deviances(response, means)
        llf = family.loglike(response, means, var_weights=weights, scale=scale)
        return float(llf + deviance / 2)


class Normal(Family):
    """The family of least squares, whose mean is the linear predictor itself."""

    loss_name = "squared error"

    def mean(self, linear: Floats) -> Floats:
        return linear

    def natural(self, means: Floats) -> Floats:
        return means

    def limits(self, linear: Floats, half: Floats) -> tuple[Floats, Floats]:
        return linear - half, linear + half


NORMAL = Normal.of(families.Gaussian())
