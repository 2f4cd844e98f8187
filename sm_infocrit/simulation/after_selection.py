"""The optimism of a whole selection: redraw the response, choose again, and see how the fit follows the noise."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import noise_variance
from ..candidates.base import Candidates
from ..candidates.scoring import Responses
from ..data.values import as_numbers, refuse_infinite
from ..formulas.snapshot import Table
from ..formulas.syntax import Model, references
from ..numerics.arrays import Floats, slices
from ..numerics.factorization import Chain, Columns
from ..numerics.family import FactoredProblem
from ..numerics.leave_one_out import basis_coordinates
from ..progress import progress_bar
from .covariance import OptimismEstimate
from .draws import checked_draws, generator, standard_error

_BATCH_ENTRIES = 2**20


class _RotatedDraws:
    """Noise drawn in the factor's few coordinates, with one chi-square for all the others."""

    def __init__(self, factor: FactoredProblem, winner: Columns | None, deviation: float) -> None:
        factorization = factor.factorization
        self._deviation, self.mean = deviation, factorization.response
        if winner is not None:
            self.mean = self.mean - factor.span(winner).residual(self.mean)
        dimension = factorization.rows.nobs - factorization.absorbed_rank
        self.size, self._spare, self._axes = len(self.mean), dimension - len(self.mean), None
        if self._spare < 0:  # the factor has more coordinates than the data have dimensions
            spanning = np.column_stack([factorization.matrix, self.mean / (factorization.response_norm or 1)])
            self._axes = np.linalg.svd(spanning, full_matrices=False)[0][:, :dimension]

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Responses, Floats]:
        """The responses, and their noise with a row for each."""
        noise = self._deviation * rng.standard_normal((count, self.size))
        if self._axes is not None:
            noise = noise @ self._axes @ self._axes.T
        outside = self._deviation**2 * rng.chisquare(self._spare, count) if self._spare > 0 else np.zeros(count)
        return Responses((self.mean + noise).T, outside), noise

    def coordinates(self, chain: Chain, vectors: Floats) -> Floats:
        return vectors @ chain.span.basis


class _WholeDraws:
    """Noise drawn for every row, which leave-one-out needs."""

    def __init__(self, factor: FactoredProblem, winner: Columns | None, deviation: float) -> None:
        self._factorization, self._deviation = factor.factorization, deviation
        response, fitted = factor.split(winner or ())
        self.mean, self.size = response if winner is None else fitted, len(response)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Responses, Floats]:
        noise, effect = self._deviation * rng.standard_normal((count, self.size)), self._factorization.rows.effect
        if effect:
            effect.remove(noise, effect.coordinates(noise, slice(None)), slice(None))
        unused = np.repeat(self._factorization.response[:, None], count, axis=1)
        return Responses(unused, np.zeros(count), self.mean + noise), noise

    def coordinates(self, chain: Chain, vectors: Floats) -> Floats:
        return basis_coordinates(self._factorization, chain, vectors)


def simulate_selection(
    candidates: Candidates, winner: int, n_draws: Any, rng: Any, mean: Any, sigma2: Any, progress: bool
) -> tuple[OptimismEstimate, pd.Series]:
    n_draws, rng = checked_draws(n_draws), generator(rng)
    _refuse_dependent_noise(candidates)
    variance = _winner_variance(candidates, winner) if sigma2 is None else noise_variance(sigma2)
    if isinstance(mean, str):
        raise TypeError(f"mean must hold the values, since a selection keeps only its own columns: data[{mean!r}].")
    if mean is not None:
        mean = as_numbers(candidates.sample.on_fitted_rows(mean, "mean", Table(None)), "mean")
        refuse_infinite(mean, "mean")
    factor = candidates.joint_factor(mean)
    judge = candidates.judge(factor)
    kind = _WholeDraws if candidates.scorer.cross_validates else _RotatedDraws
    draws = kind(factor, candidates.family.models[winner] if mean is None else None, variance**0.5)

    batch = max(1, min(_BATCH_ENTRIES // draws.size, candidates.draws_at_once))
    products, wins = np.empty(n_draws), Counter[Any]()
    with progress_bar(progress, "repeating the selection", "draws", n_draws) as bar:
        for part in slices(n_draws, batch):
            responses, noise = draws.draw(rng, part.stop - part.start)
            keys = judge(responses, lambda _: bar.update(0))
            wins.update(keys)
            products[part] = _noise_times_fit(draws, factor, candidates, keys, noise) - noise @ draws.mean
            bar.update(len(keys))
    products += variance * factor.factorization.absorbed_rank  # every draw fits the fixed effect
    optimisms = products * (2 / candidates.sample.nobs)
    estimate = OptimismEstimate(float(optimisms.mean()), standard_error(optimisms), float(products.mean() / variance))
    return estimate, candidates.frequencies(wins)


def _noise_times_fit(
    draws: _RotatedDraws | _WholeDraws, factor: FactoredProblem, candidates: Candidates, keys: list[Any], noise: Floats
) -> Floats:
    """Each draw's inner product of its noise with the fitted values of the model that won it."""
    distinct = {key: number for number, key in enumerate(sorted(set(keys)))}
    numbers, products = np.array([distinct[key] for key in keys]), np.empty(len(keys))
    for chain in factor.chains([candidates.columns_of(key) for key in distinct]):
        won = np.flatnonzero((numbers >= chain.members[0]) & (numbers <= chain.members[-1]))
        coordinates = draws.coordinates(chain, np.vstack([noise[won], draws.mean]))
        used = np.arange(chain.span.rank) < chain.ranks[numbers[won] - chain.members[0], None]
        products[won] = (coordinates[:-1] * (coordinates[:-1] + coordinates[-1]) * used).sum(axis=1)
    return products


def _winner_variance(candidates: Candidates, winner: int) -> float:
    columns = candidates.columns
    statistics = candidates.scorer.statistics(
        columns["n_params"][winner], columns["mse"][winner] * candidates.sample.nobs, candidates.largest_variance
    )
    if not statistics.noise_variance > 0:
        raise ValueError("The fit leaves no residuals to estimate the noise from. Pass sigma2= to assess.")
    return float(statistics.noise_variance)


def _refuse_dependent_noise(candidates: Candidates) -> None:
    if candidates.sample.groups is not None:
        raise ValueError(
            "assess draws independent noise, which is wrong for rows in groups. The table's group_cv is the error "
            "on a new group."
        )
    models = candidates.parsed_models()
    code = (
        _repeats_response(candidates, Model(models[0].response, tuple({t for m in models for t in m.terms})))
        if models
        else None
    )
    if code:
        raise ValueError(
            f"The response also stands among the regressors, in {code}, so it cannot be redrawn at fixed X. Select "
            "with time blocks as groups=, and read group_cv."
        )


def _repeats_response(candidates: Candidates, model: Model) -> str | None:
    """A factor that lags one of the response's variables, or that completes a set holding all of them."""

    def variables(code: str) -> set[tuple[str, str | None]]:
        uses, snapshot = references(code), candidates.snapshot
        frames = {(name, member) for name, member in uses.members if isinstance(snapshot[name], pd.DataFrame)}
        return frames | {(name, None) for name in snapshot.row_variables(code, len(candidates.sample.rows))}

    response = variables(model.response)
    unseen = set(response)
    for code in sorted(model.regressors):
        shared = variables(code) & response
        unseen -= shared
        if shared and (not unseen or any(call in code for call in ("lags(", ".shift(", ".diff("))):
            return code
    return None
