"""The exact error of each degree when the true mean is known."""

from typing import Any

import pandas as pd

from ..arguments import noise_variance
from ..data.table import Table
from ..formulas.scope import caller_scope
from ..numerics.criteria import QUANTITIES, Statistics
from .degrees import degree_request


def decompose_error(
    formula: str, data: Any = None, *, sigma2: float, degrees: Any = None
) -> pd.DataFrame:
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
    request = degree_request(formula, degrees, Table(data), caller_scope(), sigma2)
    encoding = request.encode()
    scores = request.run(encoding, None, is_brief=True).scores
    statistics = Statistics(
        encoding.nobs, scores.table["n_params"], scores.table["mse"] * encoding.nobs, sigma2
    )
    forecast_error, optimism = (
        statistics.mse + statistics.variance + sigma2,
        QUANTITIES["optimism"].formula(statistics),
    )
    columns = {
        "n_params": statistics.n_params,
        "bias2": statistics.mse,
        "variance": statistics.variance,
        "noise": sigma2,
        "forecast_error": forecast_error,
        "optimism": optimism,
        "train_error": forecast_error - optimism,
    }
    return pd.DataFrame(columns, scores.labels)
