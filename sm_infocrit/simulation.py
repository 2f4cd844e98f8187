"""The optimism of any procedure by simulation, a known mean, and random X."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .arguments import brief, listing, noise_variance, whole_number
from .criteria.table import QUANTITIES, Statistics
from .data.dataset import Dataset, Table, on_rows
from .data.values import as_numbers
from .formulas.columns import columns_of_models, design_for, filler
from .formulas.encoding import Encoding
from .formulas.expression import Expression
from .formulas.factor import read_response
from .formulas.scope import caller_scope, read_variables
from .formulas.shorthand import expand_dot
from .formulas.syntax import Model, checked_formula, codes_of
from .formulas.terms.bs import ExtrapolationWarning
from .likelihoods.predictor import describe_new_levels
from .linalg.arrays import Floats
from .linalg.design import Design
from .linalg.triangle import triangles
from .linalg.validation import validate
from .parallel import checked_draws, generator, run_draws, standard_error
from .search.options import Options
from .search.run import Request
from .search.sizes import Grid
from .storage.values import pack_all, unpack_all

Draw = Callable[[np.random.Generator, int], Any]
_COLUMNS = ["train_error", "test_error", "cp", "rcp", "loocv"]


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


def degree_request(
    formula: Any, degrees: Any, table: Table, scope: Mapping[str, Any], sigma2: float = 1.0
) -> Request:
    """With a known variance, every candidate has a value of cp."""
    grid = Grid.checked(expand_dot(checked_formula(formula), table, ()), degrees, table)
    return Request(
        grid, Dataset(read_variables(codes_of(grid.models), table, scope)), Options("cp", sigma2)
    )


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


def simulate_random_x(
    formula: str,
    draw: Draw,
    nobs: int,
    *,
    degrees: Any = None,
    n_draws: int = 1000,
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Fit each degree on fresh training sets, and measure it on fresh test sets of the same size.

    Parameters
    ----------
    formula : str
        As in `select_degree`.
    draw : callable
        ``draw(rng, nobs)`` returns a DataFrame of `nobs` rows. It must take its randomness from
        `rng`.
    nobs : int
        Rows in each set.
    degrees : iterable of int, or dict of them, optional
        As in `select_degree`.
    n_draws : int, default 1000
    rng : int or numpy.random.Generator, optional
        A seed or a generator, as in SciPy.
    n_jobs : int, optional
        joblib workers. The result does not depend on it.
    progress : bool, default True
        Show a bar after two seconds.

    Returns
    -------
    DataFrame
        By degree, the means of `train_error`, `test_error`, `optimism` (their difference), `cp`,
        `rcp` and `loocv`, and the Monte Carlo `std_error` of `test_error`.

    Examples
    --------
    >>> import pandas as pd
    >>> import sm_infocrit as ic
    >>> def draw(rng, nobs):
    ...     x = rng.normal(size=nobs)
    ...     return pd.DataFrame({"x": x, "y": x + rng.normal(size=nobs)})
    >>> table = ic.simulate_random_x("y ~ poly(x, d)", draw, 30, degrees=[1, 4], n_draws=50, rng=0)
    >>> bool(table.test_error[4] > table.rcp[4])
    True
    """
    if not callable(draw):
        raise TypeError(
            f"draw must be a function draw(rng, nobs) that returns a DataFrame, not {brief(draw)}."
        )
    nobs, n_draws, rng = whole_number(nobs, "nobs", 1), checked_draws(n_draws), generator(rng)
    request = degree_request(formula, degrees, _drawn(draw, rng, nobs), caller_scope())
    pilot = request.run(request.encode(), None, is_brief=True).scores
    task = partial(
        _one_data_set, pilot.models, pack_all(request.dataset.variables.names), draw, nobs
    )
    means, squares = np.zeros((len(_COLUMNS), len(pilot.labels))), np.zeros(len(pilot.labels))
    for count, values in enumerate(run_draws(task, n_draws, rng, n_jobs, progress), start=1):
        steps = values - means
        means += steps / count
        squares += steps[1] ** 2 * (count - 1) / count
    table = pd.DataFrame(means.T, pilot.labels, _COLUMNS)
    for name in _COLUMNS[2:]:
        if table[name].hasnans:
            where = listing(table.index[table[name].isna()])
            message = (
                f"{name} is undefined in some draws for {where}: it needs {QUANTITIES[name].needs}."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    table.insert(2, "optimism", table.test_error - table.train_error)
    return table.assign(std_error=np.sqrt(squares / (n_draws - 1) / n_draws))


def _drawn(draw: Draw, rng: np.random.Generator, nobs: int) -> Table:
    data = draw(rng, nobs)
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise TypeError(f"draw must return a DataFrame, not {brief(data)}.")
    if not isinstance(data, Mapping) and len(data) != nobs:
        raise ValueError(
            f"draw returned {len(data):,} rows where nobs is {nobs:,}. It must return nobs rows."
        )
    return Table(data)


def _one_data_set(
    models: list[Model], names: dict[str, Any], draw: Draw, nobs: int, rng: np.random.Generator
) -> Floats:
    train, test = (
        read_variables(codes_of(models), _drawn(draw, rng, nobs), unpack_all(names))
        for _ in range(2)
    )
    encoding = Encoding.learn(models, Dataset(train))
    laid_out = columns_of_models(encoding, models, np.inf)
    response = read_response(Expression.of(models[0].response, test), test)[0][:, 0]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore", ExtrapolationWarning
            )  # its cost is part of what is measured
            on = encoding.on(test)
        sentences = describe_new_levels(on)
        if sentences:
            raise ValueError(" ".join(sentences))
    except ValueError as error:
        raise ValueError(
            f"A test set cannot be predicted: {error}\nDeclare a factor's levels: C(g, levels=...)."
        ) from error
    on = on.at(on.rows & ~np.isnan(response))
    new, parts = Design(partial(filler, on), response[on.rows]), []
    for triangle, batch in triangles(
        design_for(encoding, models[0].responses, laid_out), [m.columns for m in laid_out], ()
    ):
        chains, matrix = triangle.chains(batch), new.matrix(list(triangle.positions))
        rss = np.concatenate([triangle.rss(chain) for chain in chains])
        loocv = validate(triangle, chains, "loocv").errors[:, 0]
        statistics, errors = (
            Statistics(encoding.nobs, triangle.n_params(chains), rss, loocv=loocv),
            [],
        )
        for chain in chains:
            steps = (
                (triangle.response @ chain.span.basis)[:, None]
                * triangle.orthonormalizer(chain.span)[:, :-1]
                @ matrix
            )
            residuals = np.cumsum([new.response - triangle.rows.level, *-steps], axis=0)
            errors += np.square(residuals[chain.ranks]).mean(axis=1).tolist()
        parts.append(
            [
                statistics.mse,
                errors,
                *(QUANTITIES[name].formula(statistics) for name in _COLUMNS[2:]),
            ]
        )
    return np.hstack(parts)
