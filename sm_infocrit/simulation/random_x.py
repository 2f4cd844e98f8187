"""Training error, test error and their estimates when the regressors are drawn anew."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing, whole_number
from ..data.dataset import Dataset
from ..data.table import Table
from ..draws import checked_draws, generator, run_draws
from ..formulas.columns import filler
from ..formulas.designs import columned, design_for
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.factor import read_response
from ..formulas.scope import caller_scope, read_variables
from ..formulas.syntax import Model, codes_of
from ..inference.predictor import describe_new_levels
from ..numerics.arrays import Floats
from ..numerics.criteria import QUANTITIES, Statistics
from ..numerics.design import Design
from ..numerics.triangle import triangles
from ..numerics.validation import validate
from ..storage.values import pack_all, unpack_all
from ..terms.bs import ExtrapolationWarning
from .degrees import degree_request

Draw = Callable[[np.random.Generator, int], Any]
_COLUMNS = ["train_error", "test_error", "cp", "rcp", "loocv"]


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
    task = partial(_one_draw, pilot.models, pack_all(request.dataset.variables.names), draw, nobs)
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


def _one_draw(
    models: list[Model], names: dict[str, Any], draw: Draw, nobs: int, rng: np.random.Generator
) -> Floats:
    train, test = (
        read_variables(codes_of(models), _drawn(draw, rng, nobs), unpack_all(names))
        for _ in range(2)
    )
    encoding = Encoding.learn(models, Dataset(train))
    laid_out = columned(encoding, models, np.inf)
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
