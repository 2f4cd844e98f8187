"""The exact error of each degree when the true mean is known."""

from typing import Any

import pandas as pd

from ..arguments import noise_variance
from ..candidates.degrees import degree_candidates
from ..candidates.formulas import Request
from ..candidates.options import Options
from ..formulas.snapshot import Table, caller_scope
from ..numerics.criteria import QUANTITIES, Statistics


def decompose_error(formula: str, data: Any = None, *, sigma2: float, degrees: Any = None) -> pd.DataFrame:
    """Split the expected error of each degree into bias, variance and noise, exactly.

    Parameters
    ----------
    formula : str
        As in `select_degree`, with the true mean as the response: ``"f ~ poly(x, d)"``.
    data : DataFrame, optional
    sigma2 : float
        The variance of the noise about that mean.
    degrees : iterable of int, or dict of them, optional
        As in `select_degree`.

    Returns
    -------
    DataFrame
        By degree: `n_params`, `bias2`, `variance` (sigma2 p / n), `noise`, `forecast_error` (the sum of those
        three), `optimism` and `train_error` (the forecast error less the optimism).

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> truth = ic.decompose_error("f ~ poly(x, d)", ic.datasets.load_curve(), sigma2=1e-4)
    >>> int(truth.forecast_error.idxmin())
    5
    """
    sigma2 = noise_variance(sigma2)
    candidates = degree_candidates(formula, degrees, Request(Table(data), caller_scope(), Options()))
    family = candidates.family
    statistics = Statistics(family.problem.nobs, family.n_params, family.rss, sigma2)
    forecast_error, optimism = statistics.mse + statistics.variance + sigma2, QUANTITIES["optimism"].formula(statistics)
    columns = {
        "n_params": family.n_params,
        "bias2": statistics.mse,
        "variance": statistics.variance,
        "noise": sigma2,
        "forecast_error": forecast_error,
        "optimism": optimism,
        "train_error": forecast_error - optimism,
    }
    return pd.DataFrame(columns, candidates.labels)
