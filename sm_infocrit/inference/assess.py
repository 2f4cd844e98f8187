"""The optimism of a whole selection: perturb the response, choose again, and see how the fit follows the noise.

Drawing about the chosen fit would inherit its overfitting. So the draws are about the data themselves, with a
fraction of the noise, and the covariance found is scaled up (Ye's generalised degrees of freedom).
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ..arguments import noise_variance
from ..data.dataset import on_rows
from ..data.table import Table
from ..data.values import as_numbers, refuse_infinite
from ..formulas.code import read_code
from ..formulas.timeline import lagged_response, row_variables
from ..likelihoods.glm import GLM
from ..likelihoods.least_squares import LeastSquares
from ..numerics.arrays import Floats, slices
from ..numerics.criteria import QUANTITIES, least
from ..numerics.design import MAX_COLUMNS
from ..numerics.leave_one_out import basis_coordinates
from ..numerics.triangle import Triangle
from ..numerics.validation import validate
from ..searches.base import Space
from ..searches.run import Outcome
from ..searches.scoring import rarities_for
from .noise import noise_variance_of
from .predictor import Predictor
from .redrawing import SHARE_OF_NOISE, Batch, redrawn

_BATCH_ENTRIES = 2**20
_MOST_ENUMERATED = 4096


@dataclass(frozen=True)
class Simulation:
    """Draws about `mean`, or about the data if that is None, for noise of some variance."""

    outcome: Outcome
    space: Space
    triangle: Triangle
    mean: Floats | None
    variance: float
    rng: np.random.Generator

    @classmethod
    def checked(
        cls, outcome: Outcome, mean: Any, sigma2: Any, rng: np.random.Generator
    ) -> "Simulation":
        outcome.refuse_mixed_scales("assess")
        _refuse_dependent_noise(outcome)
        encoding = outcome.encoding
        if isinstance(mean, str):
            raise TypeError(
                f"mean must hold the values, since a selection keeps only its own columns: data[{mean!r}]."
            )
        if mean is not None:
            mean = as_numbers(
                on_rows(mean, "mean", Table(None), encoding.dataset.variables.index, encoding.rows),
                "mean",
            )
            refuse_infinite(mean, "mean")
            if (
                isinstance(outcome.likelihood, GLM)
                and (
                    (mean <= (bounds := outcome.likelihood.family.bounds)[0]) | (mean >= bounds[1])
                ).any()
            ):
                raise ValueError(
                    f"mean must lie strictly between {bounds[0]:g} and {bounds[1]:g}, on the scale of the response."
                )
        space, known = (
            outcome.space(),
            outcome.request.options.sigma2 if sigma2 is None else noise_variance(sigma2),
        )
        triangle = Triangle.of(
            space.design, space.columns if len(space.columns) < MAX_COLUMNS else space.largest
        )
        if isinstance(known, float):
            variance = known
        elif isinstance(outcome.likelihood, LeastSquares):
            variance = noise_variance_of(space, triangle)
        else:
            variance = outcome.likelihood.noise_variance(
                Predictor.fit(encoding, outcome.scores.chosen, outcome.likelihood).solution
            )
        if not variance > 0:
            raise ValueError(
                "The fit leaves no residuals to estimate the noise from. Pass sigma2= to assess."
            )
        return cls(outcome, space, triangle, mean, variance, rng)

    @property
    def deviation(self) -> float:
        return float(self.variance**0.5 * (SHARE_OF_NOISE if self.mean is None else 1))

    def batches(self, n_draws: int) -> Iterator[Batch]:
        """By the quickest of three ways that serves."""
        outcome, space, criterion = self.outcome, self.space, self.outcome.scores.criterion
        if len(space.columns) >= MAX_COLUMNS or not isinstance(outcome.likelihood, LeastSquares):
            return redrawn(outcome, self.mean, self.variance, self.rng, n_draws)
        triangle = (
            self.triangle
            if self.mean is None
            else Triangle.of(replace(space.design, response=self.mean), space.columns)
        )
        if not QUANTITIES[criterion].cross_validated:
            return self._in_the_triangle(space, triangle, n_draws)
        keys = list(islice(space.keys(), _MOST_ENUMERATED + 1))
        is_rare = rarities_for(
            outcome.task, space.design, outcome.request.search.models, criterion
        )[criterion]
        is_least = outcome.request.options.rule == "min" and not getattr(
            outcome.request.search, "is_greedy", False
        )
        if len(keys) <= _MOST_ENUMERATED and is_least and not is_rare:
            return self._on_every_row(space, keys, triangle, n_draws)
        return redrawn(outcome, self.mean, self.variance, self.rng, n_draws)

    def _in_the_triangle(self, space: Space, triangle: Triangle, n_draws: int) -> Iterator[Batch]:
        """Noise is drawn in the triangle's few coordinates, with one chi-square for all the others."""
        outcome, size, dimension = (
            self.outcome,
            len(triangle.response),
            triangle.nobs - triangle.absorbed_rank,
        )
        assert isinstance(outcome.likelihood, LeastSquares)
        residual = triangle.span(space.columns_of(space.key_of(outcome.scores.chosen))).residual(
            triangle.response
        )
        centre, fitted = triangle.response, triangle.response - residual
        axes: Floats = np.eye(size)
        if dimension < size:  # the triangle has more coordinates than the data have dimensions
            spanning = np.column_stack([triangle.matrix, centre / (triangle.response_norm or 1)])
            axes = np.linalg.svd(spanning, full_matrices=False)[0][:, :dimension]
        for part in slices(n_draws, space.draws_at_once):
            noise = (
                self.deviation
                * axes
                @ self.rng.standard_normal((axes.shape[1], part.stop - part.start))
            )
            responses = centre[:, None] + noise
            if dimension > size:  # no column reaches the last coordinate
                outside = self.deviation**2 * self.rng.chisquare(dimension - size, noise.shape[1])
                responses[-1] = np.sqrt(responses[-1] ** 2 + outside)
            keys = space.choose(triangle, responses, outcome.likelihood, outcome.scores.criterion)
            products = self._products(
                space, triangle, keys, lambda chain, v: v @ chain.span.basis, noise.T, centre
            )
            yield self._batch(space, triangle, keys, products - fitted @ noise)

    def _on_every_row(
        self, space: Space, keys: list[Any], triangle: Triangle, n_draws: int
    ) -> Iterator[Batch]:
        """Leave-one-out needs noise for each row, but takes many draws in one pass."""
        rows, effects = triangle.rows, triangle.design.effects
        chosen = triangle.span(space.columns_of(space.key_of(self.outcome.scores.chosen)))
        centre, residuals = rows.times(
            np.vstack([np.eye(rows.width)[-1], triangle.residualizer(chosen)])
        )
        fitted = centre - residuals
        batches = [
            triangle.chains(list(map(space.columns_of, keys[part])), space.base)
            for part in slices(len(keys), 16)
        ]
        n_params = np.concatenate([triangle.n_params(chains) for chains in batches])
        for part in slices(n_draws, int(np.clip(_BATCH_ENTRIES // rows.nobs, 1, 250))):
            noise: Floats = self.deviation * self.rng.standard_normal(
                (part.stop - part.start, rows.nobs)
            )
            noise = effects.residual(noise.T).T if effects else noise
            errors = np.vstack(
                [validate(triangle, chains, "loocv", centre + noise).errors for chains in batches]
            )
            won = [keys[position] for position in least(errors, n_params)]
            products = self._products(
                space, triangle, won, lambda c, v: basis_coordinates(triangle, c, v), noise, centre
            )
            yield self._batch(space, triangle, won, products - noise @ fitted)

    def _batch(self, space: Space, triangle: Triangle, keys: list[Any], products: Floats) -> Batch:
        wins = Counter({space.model_of(key): count for key, count in Counter(keys).items()})
        return wins, products / self.deviation**2 + triangle.absorbed_rank

    @staticmethod
    def _products(
        space: Space,
        triangle: Triangle,
        keys: list[Any],
        in_basis: Any,
        noise: Floats,
        centre: Floats,
    ) -> Floats:
        """Each draw's inner product of its noise with the fitted values of the model that won it."""
        distinct = {key: number for number, key in enumerate(sorted(set(keys)))}
        numbers, products = np.array([distinct[key] for key in keys]), np.empty(len(keys))
        for chain in triangle.chains([space.columns_of(key) for key in distinct]):
            won = np.flatnonzero((numbers >= chain.members[0]) & (numbers <= chain.members[-1]))
            coordinates = in_basis(chain, np.vstack([noise[won], centre]))
            used = np.arange(chain.span.rank) < chain.ranks[numbers[won] - chain.members[0], None]
            products[won] = (coordinates[:-1] * (coordinates[:-1] + coordinates[-1]) * used).sum(
                axis=1
            )
        return products


def _refuse_dependent_noise(outcome: Outcome) -> None:
    if "groups" in outcome.encoding.dataset.roles:
        raise ValueError(
            "assess draws independent noise, which is wrong for rows in groups. cross_validate gives the error on a "
            "new group."
        )
    if name := _repeats_response(outcome):
        raise ValueError(
            f"{name} stands both in the response and among the regressors, so it cannot be redrawn at fixed X. "
            "cross_validate gives the error of its forecasts."
        )


def _repeats_response(outcome: Outcome) -> Any:
    """A variable of the response that is lagged among the regressors, or the last of them if all stand there."""
    encoding, model = outcome.encoding, outcome.scores.chosen
    own = [name for code in model.responses for name in row_variables(encoding, code)]
    if any(
        np.ndim(encoding.dataset.variables[name]) > 1 for name in own
    ):  # a frame of the caller's: go by its columns
        own = [word for code in model.responses for word in read_code(code).words]
        looking = [source for source in encoding.sources.values() if source.expression.looks_back()]
        return next(
            (
                word
                for word in own
                if any(word in source.expression.syntax.words for source in looking)
            ),
            None,
        )
    used = {name for code in encoding.sources for name in row_variables(encoding, code)}
    return next(
        iter(lagged_response(encoding, model) or (own if used.issuperset(own) else [])), None
    )
