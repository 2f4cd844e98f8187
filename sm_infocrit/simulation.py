"""Errors under a known truth.

`simulate_optimism` gives the optimism of any procedure at fixed X. `decompose_error` gives the
exact errors of least squares at fixed X, and `simulate_random_x` its errors when X is drawn anew.
"""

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
from .data.variables import Variables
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
from .linalg.triangle import Chain, Triangle, triangles
from .linalg.validation import validate
from .parallel import checked_draws, generator, ignoring, run_draws, standard_error
from .search.base import Request
from .search.options import Options
from .search.run import new_request, run
from .search.sizes import Grid

Draw = Callable[[np.random.Generator, int], Any]

_ESTIMATES = ["cp", "rcp", "loocv"]  # of the test error, from the training set alone
_COLUMNS = ["train_error", "test_error", *_ESTIMATES]
_FEWEST_DRAWS = 3  # the first only starts the means, and a standard error needs two more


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
        Effective degrees of freedom: the sum of those covariances, each divided by its noise
        variance.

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

    Notes
    -----
    The optimism is (2 / n) sum cov(y[i], fitted[i]). Each covariance is that of the draws.

    References
    ----------
    Efron (2004), The estimation of prediction error: covariance penalties and cross-validation.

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
    n_draws = checked_draws(n_draws, _FEWEST_DRAWS)
    means = _checked_mean(mean)
    variances = _checked_variances(sigma2, mean, len(means))
    task = partial(_one_draw, procedure, means, np.sqrt(variances))
    draws = run_draws(task, n_draws, generator(rng), n_jobs, progress)

    # Welford's updates add up to the sample covariance. They are uncorrelated, so their spread
    # gives the standard error.
    mean_noise, mean_fitted = next(draws)
    covariances = np.empty(n_draws - 1)
    dfs = np.empty(n_draws - 1)
    for position, (noise, fitted) in enumerate(draws):
        count = position + 2
        noise = noise - mean_noise
        fitted = fitted - mean_fitted
        products = noise * fitted * ((count - 1) / count)
        covariances[position] = products.sum()
        dfs[position] = (products / variances).sum()
        mean_noise = mean_noise + noise / count
        mean_fitted = mean_fitted + fitted / count
    optimisms = covariances * (2 / len(means))
    return OptimismEstimate(float(optimisms.mean()), standard_error(optimisms), float(dfs.mean()))


def _checked_mean(mean: Any) -> Floats:
    values = as_numbers(mean, "mean")
    if np.ndim(mean) == 0 or not len(values) or not np.isfinite(values).all():
        raise ValueError(
            "mean must hold one finite value for each row. Drop the rows where it is missing or "
            "infinite."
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
            f"sigma2 has length {len(variances):,}, but mean has {n_rows:,}. Give one number, or "
            "one a row."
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
    """The noise of one draw, and the procedure's fitted values."""
    noise = deviation * rng.standard_normal(len(mean))
    fitted = procedure(mean + noise)
    if np.shape(fitted) != mean.shape:
        raise ValueError(
            f"procedure returned {type(fitted).__name__} of shape {np.shape(fitted)}, but it must "
            f"return one fitted value for each response, shape {mean.shape}. (lowess needs "
            "return_sorted=False.)"
        )
    if not (isinstance(fitted, np.ndarray) and fitted.dtype.kind == "f"):
        fitted = as_numbers(fitted, "What procedure returns")
    fitted = np.array(fitted, dtype=float)  # a copy, since the procedure may reuse its array
    n_invalid = np.count_nonzero(~np.isfinite(fitted))
    if n_invalid:
        raise ValueError(
            f"procedure returned {n_invalid:,} non-finite values (NaN or infinite). It must give "
            "a finite fitted value for every row."
        )
    return noise, fitted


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
        By degree: `n_params`, `bias2`, `variance`, `noise`, `forecast_error`, `optimism` and
        `train_error`.

    Notes
    -----
    With p parameters and n rows, `bias2` is the mean squared residual of the fit to the true mean,
    `variance` is sigma2 p / n, and `noise` is sigma2. Their sum is `forecast_error`, and
    `train_error` is less by the optimism, 2 sigma2 p / n.

    References
    ----------
    Hastie, Tibshirani and Friedman (2009), The Elements of Statistical Learning, chapter 7.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> truth = ic.decompose_error("f ~ poly(x, d)", ic.datasets.load_curve(), sigma2=1e-4)
    >>> int(truth.forecast_error.idxmin())
    5
    """
    sigma2 = noise_variance(sigma2)
    request = degree_request(formula, degrees, Table(data), caller_scope(), sigma2)
    encoding = request.encoding
    scores = run(request).scores
    rss = scores.table["mse"] * encoding.nobs
    statistics = Statistics(encoding.nobs, scores.table["n_params"], rss, sigma2)
    forecast_error = statistics.mse + statistics.variance + sigma2
    optimism = QUANTITIES["optimism"].formula(statistics)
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

    References
    ----------
    Rosset and Tibshirani (2020), From fixed-X to random-X regression.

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
    nobs = whole_number(nobs, "nobs", 1)
    n_draws = checked_draws(n_draws)
    rng = generator(rng)

    # A first data set settles which degrees there are.
    request = degree_request(formula, degrees, _drawn(draw, rng, nobs), caller_scope())
    pilot = run(request).scores
    task = partial(_one_data_set, pilot.models, request.dataset.variables.names, draw, nobs)

    # Welford's running means and sums of squared deviations, by degree and column.
    means = np.zeros((len(pilot.labels), len(_COLUMNS)))
    squares = np.zeros_like(means)
    for count, values in enumerate(run_draws(task, n_draws, rng, n_jobs, progress), start=1):
        deviations = values - means
        means += deviations / count
        squares += deviations**2 * (count - 1) / count

    table = pd.DataFrame(means, pilot.labels, _COLUMNS)
    for name in _ESTIMATES:
        if table[name].hasnans:
            where = listing(table.index[table[name].isna()])
            warnings.warn(
                f"{name} is undefined in some draws for {where}: it needs "
                f"{QUANTITIES[name].needs}.",
                RuntimeWarning,
                stacklevel=2,
            )
    table.insert(2, "optimism", table.test_error - table.train_error)
    variances = squares[:, _COLUMNS.index("test_error")] / (n_draws - 1)
    return table.assign(std_error=np.sqrt(variances / n_draws))


def degree_request(
    formula: Any, degrees: Any, table: Table, scope: Mapping[str, Any], sigma2: float = 1.0
) -> Request:
    """A search of degrees with a known variance, so that every candidate has a value of cp."""
    formula = expand_dot(checked_formula(formula), table, ())
    grid = Grid.checked(formula, degrees, table)
    dataset = Dataset(read_variables(codes_of(grid.models), table, scope))
    return new_request(grid, dataset, Options("cp", sigma2))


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
    """By model, the `_COLUMNS` of one training set and one test set."""
    train = read_variables(codes_of(models), _drawn(draw, rng, nobs), names)
    test = read_variables(codes_of(models), _drawn(draw, rng, nobs), names)
    encoding = Encoding.learn(models, Dataset(train))
    model_columns = columns_of_models(encoding, models, np.inf)
    design = design_for(encoding, models[0].responses, model_columns)
    test_design = _test_design(encoding, models[0], test)

    parts = []
    for triangle, batch in triangles(design, [own.columns for own in model_columns], ()):
        chains = triangle.chains(batch)
        rss = np.concatenate([triangle.rss(chain) for chain in chains])
        loocv = validate(triangle, chains, "loocv").errors[:, 0]
        statistics = Statistics(encoding.nobs, triangle.n_params(chains), rss, loocv=loocv)
        estimates = [QUANTITIES[name].formula(statistics) for name in _ESTIMATES]
        test_errors = _test_errors(triangle, chains, test_design)
        parts.append(np.column_stack([statistics.mse, test_errors, *estimates]))
    return np.vstack(parts)


def _test_design(encoding: Encoding, model: Model, test: Variables) -> Design:
    """The complete rows of a test set, with the columns that the training set learnt."""
    response = read_response(Expression.of(model.response, test), test)[0][:, 0]
    try:
        with ignoring(ExtrapolationWarning):  # its cost is what is measured
            on = encoding.on(test)
        new_levels = describe_new_levels(on)
        if new_levels:
            raise ValueError(" ".join(new_levels))
    except ValueError as error:
        raise ValueError(
            f"A test set cannot be predicted: {error}\nDeclare a factor's levels: C(g, levels=...)."
        ) from error
    on = on.at(on.rows & ~np.isnan(response))
    return Design(partial(filler, on), response[on.rows])


def _test_errors(triangle: Triangle, chains: list[Chain], test: Design) -> Floats:
    """Each model's mean squared error on a test set."""
    matrix = test.matrix(list(triangle.positions))
    errors = []
    for chain in chains:
        basis = triangle.orthonormalizer(chain.span)[:, :-1] @ matrix
        coordinates = triangle.response @ chain.span.basis
        fitted_by_each_vector = coordinates[:, None] * basis
        response = test.response - triangle.rows.level
        residuals_by_rank = np.cumsum([response, *-fitted_by_each_vector], axis=0)
        errors.append(np.square(residuals_by_rank[chain.ranks]).mean(axis=1))
    return np.concatenate(errors)
