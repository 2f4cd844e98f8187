"""A statsmodels family as the few functions that fitting needs, for many models at once."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats
from statsmodels.genmod import families

from .arrays import EPS, Bools, Floats, slices

KINDS = {
    families.Binomial: "binomial",
    families.Poisson: "poisson",
    families.NegativeBinomial: "negative binomial",
    families.Gamma: "gamma",
    families.InverseGaussian: "inverse Gaussian",
    families.Gaussian: "Gaussian",
}
_CANONICAL = {("binomial", families.links.Logit), ("poisson", families.links.Log)}
_CANONICAL_POWERS = {"Gaussian": 1, "gamma": -1, "inverse Gaussian": -2}
_LARGEST_MEAN = 1e150  # its square is still finite
_MOST_SUMMED_TRIALS = 200


@dataclass(frozen=True)
class Family:
    source: Any
    kind: str
    # Selections stored in formats 1 and 2 were fitted without a search along the edge of the link,
    # and their sandwiches used the expected information. They must open with the same fit.
    fits_as_format_2: bool = False

    @classmethod
    def of(cls, family: Any, fits_as_format_2: bool = False) -> "Family":
        return cls(family, KINDS[type(family)], fits_as_format_2)

    @property
    def link_name(self) -> str:
        return type(self.source.link).__name__.lower()

    @property
    def name(self) -> str:
        if self.kind == "negative binomial":
            return f"{self.kind} (alpha {self.source.alpha:g}), {self.link_name} link"
        return f"{self.kind}, {self.link_name} link"

    @cached_property
    def edges(self) -> tuple[float, ...]:
        """The ends of the range that a response can reach and the link can carry a mean past."""
        if not self.has_fixed_scale or self.fits_as_format_2:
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

    @property
    def has_fixed_scale(self) -> bool:
        return self.kind in ("binomial", "poisson", "negative binomial")

    @property
    def bounds(self) -> tuple[float, float]:
        """Of the response and of its mean."""
        return (
            -np.inf if self.kind == "Gaussian" else 0.0,
            1.0 if self.kind == "binomial" else np.inf,
        )

    def outside(self, response: Floats) -> Bools:
        low, high = self.bounds
        return (
            (response < low)
            | (response > high)
            | ((response == 0) & (self.kind in ("gamma", "inverse Gaussian")))
        )

    def mean(self, linear: Floats) -> Floats:
        """NaN outside the family's range, and just inside it at the ends."""
        low, high = self.bounds
        with np.errstate(all="ignore"):
            means = np.asarray(self.source.link.inverse(linear), dtype=float)
        if (self.kind, type(self.source.link)) not in _CANONICAL:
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

    def variance(self, means: Floats) -> Floats:
        return (
            means * (1 - means)
            if self.kind == "binomial"
            else np.asarray(self.source.variance(means))
        )

    def working(self, means: Floats) -> tuple[Floats, Floats]:
        """The mean's slope in the linear predictor, and the information in a row of weight 1."""
        variances = self.variance(means)
        if (self.kind, type(self.source.link)) in _CANONICAL:
            return variances, variances
        slopes = 1 / self.source.link.deriv(means)
        return slopes, slopes * slopes / variances

    def exact_curvatures(self, response: Floats, means: Floats) -> Floats | None:
        """The observed information over the expected, by row; None under a canonical link.

        It is 1 + (y - μ) (V'/V + g''/g'), for the variance function V and the link g.
        """
        link = self.source.link
        power = _CANONICAL_POWERS.get(self.kind, np.nan)
        is_canonical = (self.kind, type(link)) in _CANONICAL or getattr(link, "power", 0) == power
        if is_canonical or self.fits_as_format_2:
            return None
        from_variance = self.source.variance.deriv(means) / self.variance(means)
        from_link = link.deriv2(means) / link.deriv(means)
        return np.asarray(1 + (response - means) * (from_variance + from_link))

    def curvature(self, response: Floats, means: Floats) -> Floats | float:
        """A rough and positive `exact_curvatures` for many models, to steer Newton's steps."""
        if (self.kind, type(self.source.link)) in _CANONICAL:
            return 1.0
        step = 1e-6 * np.minimum(np.abs(means), self.bounds[1] - means)
        here, there = (
            self.source.link.deriv(own) * self.variance(own) for own in (means, means + step)
        )
        return np.maximum(
            np.nan_to_num(1 + (response - means) * (there / here - 1) / step, nan=1, posinf=1), 0.01
        )

    def deviances(self, response: Floats, means: Floats) -> Floats:
        y = response
        match self.kind:
            case "binomial" if not (y * (1 - y)).any():
                return -2 * np.log(np.abs(1 - y - means))
            case "binomial":
                return 2 * (special.rel_entr(y, means) + special.rel_entr(1 - y, 1 - means))
            case "poisson":
                return 2 * (y * np.log(np.maximum(y, 1e-150) / means) - y + means)
            case "negative binomial":
                size = 1 / self.source.alpha
                return 2 * (
                    special.rel_entr(y, means) - (y + size) * np.log1p((y - means) / (means + size))
                )
            case "gamma":
                return 2 * (y / means - 1 - np.log(y / means))
        return (y - means) ** 2 / (1 if self.kind == "Gaussian" else y * means**2)

    def natural(self, means: Floats) -> Floats:
        """The natural parameter at each mean, up to a constant.

        The deviance is linear in the response, but for a term without the mean.
        """
        first, second = np.full(1, 0.25), np.full(1, 0.75)
        return self.deviances(first, means) - self.deviances(second, means)

    def saturated_llf(
        self, response: Floats, weights: Floats | None, trials: Floats | None, scale: float = 1.0
    ) -> float:
        """statsmodels' log-likelihood is this less the deviance over twice the scale."""
        family, weights = (
            copy.copy(self.source),
            np.ones(len(response)) if weights is None else weights,
        )
        family.n = 1 if trials is None else trials
        means = (
            np.full(len(response), np.clip(response.mean(), 1e-3, 1 - 1e-3))
            if self.has_fixed_scale
            else response
        )
        deviance = (weights * family.n) @ self.deviances(response, means)
        return float(
            family.loglike(response, means, var_weights=weights, scale=scale) + deviance / 2
        )

    def distribution(self, means: Floats, variances: Floats, trials: Floats | None) -> Any:
        """The beta-binomial or negative binomial count whose response has about these moments."""
        if self.kind == "binomial":
            counts = np.ones(len(means)) if trials is None else np.round(trials)
            shared = np.clip(
                (variances * counts / self.variance(means) - 1) / np.maximum(counts - 1, 1),
                1e-7,
                0.99,
            )
            return stats.betabinom(
                counts.astype(int), means * (1 / shared - 1), (1 - means) * (1 / shared - 1)
            )
        chances = np.minimum(means / variances, 1 - 1e-7)
        return stats.nbinom(means * chances / (1 - chances), chances)

    def continuous(self, means: Floats, variances: Floats) -> Any:
        """The family's distribution with these moments; a beta for shares and a gamma for rates."""
        if self.kind == "binomial":
            size = np.maximum(self.variance(means) / variances - 1, 1e-2)
            return stats.beta(means * size, (1 - means) * size)
        if self.kind == "inverse Gaussian":
            return stats.invgauss(variances / means**2, scale=means**3 / variances)
        if self.kind == "Gaussian":
            return stats.norm(means, np.sqrt(variances))
        return stats.gamma(means**2 / variances, scale=variances / means)

    def quantiles_of_share(
        self, means: Floats, variances: Floats, trials: int, tails: Floats
    ) -> Floats:
        """By tail and row. Sums are quicker than SciPy's search for each row in turn."""
        if trials > _MOST_SUMMED_TRIALS:
            return np.asarray(
                np.round(trials * self.continuous(means, variances).ppf(tails[:, None])) / trials
            )
        counts = np.empty((len(tails), len(means)))
        for part in slices(len(means), 2**20 // trials):
            distribution = self.distribution(
                means[part], variances[part], np.full(len(means[part]), trials)
            )
            cumulative = distribution.pmf(np.arange(trials)[:, None]).cumsum(axis=0)
            counts[:, part] = (cumulative < tails[:, None, None]).sum(axis=1)
        return counts / trials
