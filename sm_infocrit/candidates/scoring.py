"""From sums of squares to criterion values, the same way for the data and for simulated responses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..numerics.arrays import Floats, Ints
from ..numerics.criteria import QUANTITIES, Statistics
from ..numerics.factorization import Chain
from ..numerics.family import FactoredProblem
from .options import Options


@dataclass(frozen=True)
class Responses:
    """Several responses as a factor sees them."""

    coordinates: Floats  # a column for each
    outside_rss: Floats  # what each has beyond the factor's coordinates
    values: Floats | None = None  # a row for each, for cross-validation; None for the response that was factored

    def __len__(self) -> int:
        return len(self.outside_rss)

    def __getitem__(self, position: int) -> "Responses":
        one = slice(position, position + 1)
        return Responses(
            self.coordinates[:, one], self.outside_rss[one], None if self.values is None else self.values[one]
        )

    def rss(self, chain: Chain) -> Floats:
        return chain.rss(self.coordinates) + self.outside_rss


@dataclass(frozen=True)
class Scorer:
    options: Options
    nobs: int
    log_det: float
    total_variance: float

    @property
    def cross_validates(self) -> bool:
        return QUANTITIES[self.options.criterion].cross_validated

    def largest_variance(self, n_params: Ints, rss: Floats) -> Floats:
        """The s^2 of the model with most parameters, and among those the least RSS."""
        most = n_params.max()
        return rss[n_params == most].min(axis=0) / (self.nobs - most if most < self.nobs else np.nan)

    def statistics(self, n_params: Any, rss: Any, largest_variance: Any) -> Statistics:
        known = self.options.sigma2
        sigma2 = largest_variance if known == "largest" else known
        mallows_sigma2 = largest_variance if known is None else sigma2
        dk_params = self.options.dk_params
        return Statistics(
            self.nobs, n_params, rss, sigma2, mallows_sigma2, dk_params, self.log_det, self.total_variance
        )

    def losses(self, statistics: Statistics) -> Floats:
        quantity = QUANTITIES[self.options.criterion]
        return quantity.loss(quantity.formula(statistics))

    def validated_losses(self, factor: FactoredProblem, chains: list[Chain], responses: Responses) -> Floats:
        """A row for each model of `chains`, under a criterion that cross-validates."""
        errors = factor.cross_validate(self.options.criterion, chains, responses.values).errors
        if responses.values is None:
            errors *= np.concatenate([factor.factorization.rss(chain) for chain in chains])[:, None] > 0
        statistics = Statistics(self.nobs, factor.n_params(chains)[:, None], np.nan)
        return self.losses(replace(statistics, loo_errors=errors, group_errors=errors))
