"""The optimism of any procedure, as the covariance between responses and their own fitted values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, noise_variance
from ..data.dataset import on_rows
from ..data.table import Table
from ..data.values import as_numbers
from ..draws import checked_draws, generator, run_draws, standard_error
from ..numerics.arrays import Floats


@dataclass(frozen=True)
class OptimismEstimate:
    """A simulated optimism.

    Attributes
    ----------
    optimism : float
        (2 / n) times the summed covariances of each response with its fitted value.
    std_error : float
        The Monte Carlo standard error of `optimism`.
    df : float
        Effective degrees of freedom: the sum of those covariances, each divided by its noise variance.

    Examples
    --------
    >>> import numpy as np
    >>> import sm_infocrit as ic
    >>> round(ic.simulate_optimism(lambda y: y, np.zeros(5), 1.0, rng=0).df)
    5
    """

    optimism: float
    std_error: float
    df: float


def simulate_optimism(
    procedure: Callable[[Floats], Any],
    mean: Any,
    sigma2: Any,
    *,
    n_draws: int = 1000,
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> OptimismEstimate:
    """Estimate the optimism of any procedure by running it on responses with fresh Gaussian noise.

    Parameters
    ----------
    procedure : callable
        Takes an array of responses and returns one fitted value for each.
    mean : array_like
        The true mean of each response, or an estimate of it.
    sigma2 : float or array_like
        The noise variance: a number, or one for each row.
    n_draws : int, default 1000
        At least 3.
    rng : int or numpy.random.Generator, optional
        A seed or a generator, as in SciPy.
    n_jobs : int, optional
        joblib workers. The result does not depend on it.
    progress : bool, default True
        Show a bar after two seconds.

    Returns
    -------
    OptimismEstimate

    Examples
    --------
    Halving every response spends half a degree of freedom on each.

    >>> import numpy as np
    >>> import sm_infocrit as ic
    >>> round(ic.simulate_optimism(lambda y: y / 2, np.zeros(20), 1.0, rng=0).df)
    10
    """
    if not callable(procedure):
        raise TypeError(
            f"procedure must be a function from y to fitted values, not {brief(procedure)}."
        )
    n_draws, centre = checked_draws(n_draws, least=3), _checked_mean(mean)
    deviation = np.sqrt(_checked_variances(sigma2, mean, len(centre)))
    results = run_draws(
        partial(_one_draw, procedure, centre, deviation), n_draws, generator(rng), n_jobs, progress
    )

    # Welford's updates add up to the sample covariance and are uncorrelated, which gives the standard error.
    mean_noise, mean_fitted = next(results)
    covariances, df = np.empty(n_draws - 1), 0.0
    for count, (noise, fitted) in enumerate(results, start=2):
        noise, fitted = noise - mean_noise, fitted - mean_fitted
        products = noise * fitted * ((count - 1) / count)
        covariances[count - 2] = products.sum()
        df += (products / deviation**2).sum()
        mean_noise, mean_fitted = mean_noise + noise / count, mean_fitted + fitted / count
    optimisms = covariances * (2 / len(centre))
    return OptimismEstimate(
        float(optimisms.mean()), standard_error(optimisms), float(df / (n_draws - 1))
    )


def _checked_mean(mean: Any) -> Floats:
    values = as_numbers(mean, "mean")
    if np.ndim(mean) == 0 or not len(values) or not np.isfinite(values).all():
        raise ValueError(
            "mean must hold one finite value for each row. Drop the rows where it is missing or infinite."
        )
    return values.copy()


def _checked_variances(sigma2: Any, mean: Any, n_rows: int) -> Floats | float:
    if np.ndim(sigma2) == 0:
        return noise_variance(sigma2, ", or one for each row")
    if isinstance(sigma2, pd.Series) and isinstance(mean, pd.Series):
        sigma2 = on_rows(sigma2, "sigma2", Table(None), mean.index, np.ones(n_rows, dtype=bool))
    variances = as_numbers(sigma2, "sigma2")
    if len(variances) != n_rows:
        raise ValueError(
            f"sigma2 has length {len(variances):,}, but mean has {n_rows:,}. Give one number, or one a row."
        )
    if not (np.isfinite(variances) & (variances > 0)).all():
        raise ValueError("sigma2 must be finite and above zero in every row.")
    return variances


def _one_draw(
    procedure: Callable[[Floats], Any],
    mean: Floats,
    deviation: Floats | float,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    noise = deviation * rng.standard_normal(len(mean))
    returned = procedure(mean + noise)
    if np.shape(returned) != mean.shape:
        raise ValueError(
            f"procedure returned {type(returned).__name__} of shape {np.shape(returned)}, but it must return one "
            f"fitted value for each response, shape {mean.shape}. (lowess needs return_sorted=False.)"
        )
    is_plain = isinstance(returned, np.ndarray) and returned.dtype.kind == "f"
    fitted = np.array(
        returned if is_plain else as_numbers(returned, "What procedure returns"), dtype=float
    )
    if not np.isfinite(fitted).all():
        raise ValueError(
            f"procedure returned {int((~np.isfinite(fitted)).sum()):,} non-finite values (NaN or infinite). It must "
            "give a finite fitted value for every row."
        )
    return noise, fitted
