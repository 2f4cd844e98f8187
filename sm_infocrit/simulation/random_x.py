"""Training error, test error and their estimates when the regressors are drawn anew."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing, whole_number
from ..candidates.degrees import degree_candidates
from ..candidates.formulas import Request, family_of
from ..candidates.options import Options
from ..formulas.evaluation import codes_of
from ..formulas.snapshot import Snapshot, Table, caller_scope
from ..formulas.storage import restore_snapshot, store_snapshot
from ..formulas.syntax import Model
from ..numerics.arrays import Floats
from ..numerics.criteria import QUANTITIES, Statistics
from ..numerics.family import Family
from .draws import checked_draws, generator, run_draws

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
        As in `select_degree`. A `bs` term needs bounds that cover the test sets.
    draw : callable
        ``draw(rng, nobs)`` returns a DataFrame of `nobs` rows. It must take its randomness from `rng`.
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
        By degree, the means of `train_error`, `test_error`, `optimism` (their difference), `cp`, `rcp` and
        `loocv`, and the Monte Carlo `std_error` of `test_error`.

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
        raise TypeError(f"draw must be a function draw(rng, nobs) that returns a DataFrame, not {brief(draw)}.")
    nobs, n_draws, rng = whole_number(nobs, "nobs", 1), checked_draws(n_draws), generator(rng)
    pilot = degree_candidates(formula, degrees, Request(_drawn(draw, rng, nobs), caller_scope(), Options()))
    names = store_snapshot(Snapshot({}, pilot.snapshot.names, None))
    task = partial(_one_draw, pilot.models, names, draw, nobs)
    means, squares = np.zeros((len(_COLUMNS), len(pilot.labels))), np.zeros(len(pilot.labels))
    for count, values in enumerate(run_draws(task, n_draws, rng, n_jobs, progress), start=1):
        steps = values - means
        means += steps / count
        squares += steps[1] ** 2 * (count - 1) / count
    table = pd.DataFrame(means.T, pilot.labels, _COLUMNS)
    for name in _COLUMNS[2:]:
        if table[name].hasnans:
            where = listing(table.index[table[name].isna()])
            message = f"{name} is undefined in some draws for {where}: it needs {QUANTITIES[name].needs}."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    table.insert(2, "optimism", table.test_error - table.train_error)
    return table.assign(std_error=np.sqrt(squares / (n_draws - 1) / n_draws))


def _drawn(draw: Draw, rng: np.random.Generator, nobs: int) -> Table:
    data = draw(rng, nobs)
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise TypeError(f"draw must return a DataFrame, not {brief(data)}.")
    if not isinstance(data, Mapping) and len(data) != nobs:
        raise ValueError(f"draw returned {len(data):,} rows where nobs is {nobs:,}. It must return nobs rows.")
    return Table(data)


def _one_draw(models: list[Model], names: dict[str, Any], draw: Draw, nobs: int, rng: np.random.Generator) -> Floats:
    scope = restore_snapshot(names).names
    _, sample, _, design = Request(_drawn(draw, rng, nobs), scope, Options()).prepare(models)
    family = family_of(design, sample, models, absorb=False)
    try:
        test = design.on(Snapshot.take(codes_of(models), _drawn(draw, rng, nobs), scope))
    except ValueError as error:
        raise ValueError(
            f"A test set cannot be predicted: {error}\nGive splines a lower_bound and an upper_bound, and factors "
            "their levels, that cover every draw."
        ) from error
    statistics = Statistics(sample.nobs, family.n_params, family.rss, loo_errors=family.cross_validate("loocv").errors)
    estimates = [QUANTITIES[name].formula(statistics) for name in _COLUMNS[2:]]
    return np.array([statistics.mse, _test_errors(family, test.matrix, test.response), *estimates])


def _test_errors(family: Family, matrix: Callable[[list[int]], Floats], response: Floats) -> Floats:
    errors = []
    for factor, chains in family.parts:
        columns, factorization = matrix(list(factor.positions)), factor.factorization
        for chain in chains:
            basis = columns @ factorization.orthonormalizer(chain.span)[:, :-1].T
            parts = np.column_stack(
                [response - family.problem.offset, -basis * (factorization.response @ chain.span.basis)]
            )
            errors.append(np.square(np.cumsum(parts, axis=1)[:, chain.ranks]).mean(axis=0))
    return np.concatenate(errors)
