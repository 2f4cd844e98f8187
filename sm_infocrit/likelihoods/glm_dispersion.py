"""The dispersion of a generalized linear model: the variance of y over that of its family."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ..numerics.design import Design
from ..numerics.families import Family

_LEVEL = 0.05  # of the test for overdispersion
_ROUNDING = 1e-9  # a share times its trials is a whole number only to this relative error


@dataclass(frozen=True)
class Dispersion:
    """One estimate, in the three forms that are needed."""

    value: float  # what a useless column takes off the deviance, on average
    noise: float  # the variance of a response of weight 1, over the family's variance function
    quasi_scale: float  # divides -2 llf wherever that is weighed against a penalty
    is_overdispersed: bool = False  # whole counts vary significantly more than their family allows


def estimate_dispersion(
    family: Family, design: Design, pearson: float, df_resid: int, is_quasi: bool = False
) -> Dispersion:
    """The dispersion, from a model's Pearson statistic. `is_quasi` frees it of the family's scale.

    Notes
    -----
    The estimate is X² / df. Only whole counts have units in which the family's own variance means
    something. For them it is at least 1, for a binary response it is 1, and the likelihood is
    rescaled only where X² is significant.

    An average of several counts is not whole, so weights on whole counts are taken as sampling
    weights. They multiply the estimate by Σw² / Σw, which is their mean times Kish's design effect.
    Every form is therefore proportional to the weights, as the deviance is.

    References
    ----------
    Wedderburn (1974); Kish (1965).
    """
    estimate = np.nan
    if df_resid > 0:
        estimate = pearson / df_resid
    if not family.has_fixed_scale:
        return Dispersion(estimate, estimate, quasi_scale=1.0)  # llf holds the scale already
    if is_quasi or not is_counts(family, design):
        if not estimate > 0:
            return Dispersion(estimate, estimate, quasi_scale=1.0)
        return Dispersion(estimate, estimate, quasi_scale=estimate)

    mean_weight = 1.0
    nominal = 1.0
    if design.weights is not None:
        mean_weight = float(design.weights.mean())
        nominal = float(np.average(design.weights, weights=design.weights))
    if is_binary(family, design):
        return Dispersion(nominal, mean_weight, quasi_scale=nominal)

    ratio = float(np.maximum(estimate / mean_weight, 1))
    effective_df = df_resid * mean_weight / nominal
    is_overdispersed = bool(special.chdtrc(effective_df, ratio * effective_df) < _LEVEL)
    if is_overdispersed:
        return Dispersion(ratio * nominal, ratio * mean_weight, ratio * nominal, True)
    return Dispersion(ratio * nominal, ratio * mean_weight, quasi_scale=nominal)


def is_counts(family: Family, design: Design) -> bool:
    """Whether the family is one for counts, and the response is whole numbers of events."""
    if not family.has_fixed_scale:
        return False
    counts = design.response
    if design.trials is not None:
        counts = np.append(design.response * design.trials, design.trials)
    return bool((np.abs(counts - np.round(counts)) <= _ROUNDING * counts).all())


def is_binary(family: Family, design: Design) -> bool:
    if family.kind != "binomial" or (design.response * (1 - design.response)).any():
        return False
    return design.trials is None or bool(design.trials.max() == 1)
