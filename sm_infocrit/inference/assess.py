"""The error of a whole selection on new responses at the same regressors.

Drawing about the chosen fit would inherit its overfitting. So the draws are about the data themselves, with a
fraction of the noise, and the covariance found is scaled up (Ye's generalised degrees of freedom).
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import noise_variance
from ..criteria.table import QUANTITIES, least
from ..data.dataset import Table, on_rows
from ..data.values import as_numbers, refuse_infinite
from ..formulas.syntax import Model, read_code
from ..formulas.timeline import lagged_response, row_variables
from ..likelihoods.glm import GLM
from ..likelihoods.least_squares import LeastSquares
from ..likelihoods.predictor import Predictor, spread, training_error
from ..linalg.arrays import Floats, slices
from ..linalg.design import MAX_COLUMNS, Columns
from ..linalg.leave_one_out import basis_coordinates
from ..linalg.triangle import Triangle
from ..linalg.validation import validate
from ..parallel import checked_draws, progress_bar, standard_error
from ..report.summary import Report, Summary, significant
from ..report.winners import plot_winners, winners_table
from ..search.base import Space
from ..search.note import bearing_on_error
from ..search.run import Outcome
from ..search.scoring import rarities_for
from ..search.subsets import SubsetSpace
from ..simulation import OptimismEstimate

SHARE_OF_NOISE = 0.6
# The winners of some draws, and each draw's noise times its change in the fit, in units of the noise drawn.
Batch = tuple[Counter[Model], Floats]
_BATCH_ENTRIES = 2**20
_MOST_ENUMERATED = 4096


def noise_variance_of(space: Space, triangle: Triangle) -> float:
    """That of a model that was not chosen for its fit; 0 if it leaves no residuals."""
    (chain,) = triangle.chains([reference_model(space, triangle)])
    return float(triangle.rss(chain)[0] / max(triangle.nobs - triangle.n_params([chain])[0], 1))


def leaves_enough(triangle: Triangle, columns: Columns) -> bool:
    """Whether a model leaves residuals enough to tell the noise from."""
    return triangle.nobs - triangle.absorbed_rank - triangle.span(columns).rank >= min(
        max(4, triangle.nobs / 20), 30
    )


def reference_model(space: Space, triangle: Triangle) -> Columns:
    """Every column, or else the largest candidate; where those leave too few residuals, a cautious choice."""
    for columns in (space.columns, space.largest):
        if all(column in triangle.positions for column in columns) and leaves_enough(
            triangle, columns
        ):
            return columns
    if isinstance(space, SubsetSpace):
        space = space.greedily()
    criterion = "ebic" if isinstance(space, SubsetSpace) else "aicc"
    return space.columns_of(
        space.choose(triangle, triangle.response[:, None], LeastSquares(), criterion)[0]
    )


def redrawn(
    outcome: Outcome, mean: Floats | None, variance: float, rng: np.random.Generator, n_draws: int
) -> Iterator[Batch]:
    """Gaussian noise is added to the data unless a `mean` is given; a family is drawn from about the chosen fit."""
    encoding, likelihood, model = outcome.encoding, outcome.likelihood, outcome.scores.chosen
    request = replace(
        outcome.request, options=replace(outcome.request.options, errors=outcome.scores.errors)
    )
    chosen = Predictor.fit(encoding, model, likelihood)
    design, fitted = chosen.design, chosen.means(encoding) if mean is None else mean
    share, centre = (
        (SHARE_OF_NOISE, design.response)
        if mean is None and likelihood.is_gaussian
        else (1, fitted)
    )
    for _ in range(n_draws):
        noise = share * likelihood.noise(design, chosen.solution, fitted, variance, rng)
        columns = likelihood.written(design, centre + noise)
        drawn = replace(
            encoding,
            responses={
                code: spread(own, encoding)[:, None]
                for code, own in zip(model.responses, columns, strict=True)
            },
        )
        try:
            winner = request.run(drawn, outcome.timeline, is_brief=True).scores.chosen
        except ValueError as error:
            raise ValueError(
                f"The selection fails on a drawn response. {error} cross_validate needs no draws."
            ) from error
        change = likelihood.natural(
            Predictor.fit(drawn, winner, likelihood).means(drawn)
        ) - likelihood.natural(fitted)
        yield (
            Counter([winner]),
            np.array([(noise * design.precisions) @ change / (share**2 * variance)]),
        )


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


@dataclass(frozen=True, repr=False, eq=False)
class Assessment(Report, OptimismEstimate):
    """What `Selection.assess` returns.

    Attributes
    ----------
    optimism, std_error, df : float
        As in `OptimismEstimate`, for selecting and fitting together.
    error : float
        The chosen model's mse plus that optimism: its expected squared error on new y at the
        same x.
    frequencies : Series
        How often each candidate won; sums to 1.
    chosen : label
        The candidate that won on the data.
    n_params, cp : int, float
        Its row of the table, which ignores the search.
    criterion : str
    n_draws : int
    notes : tuple of str
        Those of the selection that bear on the error.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> assessment = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).assess(rng=0)
    >>> assessment.error > assessment.cp, assessment.df > assessment.n_params
    (True, True)
    """

    error: float
    frequencies: pd.Series
    chosen: Any
    n_params: int
    cp: float
    criterion: str
    n_draws: int
    notes: tuple[str, ...] = ()

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def summary(self) -> Summary:
        """The figures beside those that ignore the search, and the most frequent winners."""
        error = significant(self.error, 4)
        optimism = significant(self.optimism, 4)
        cp = significant(self.cp, 4)
        spread = significant(self.std_error, 2)
        facts = [
            ("Selection", f"by {self.criterion}, repeated on {self.n_draws:,} simulated responses"),
            ("Error", f"{error} (cp, which ignores the search, is {cp})"),
            ("Optimism", f"{optimism} (Monte Carlo standard error {spread})"),
            ("Effective df", f"{self.df:.2f} (the chosen model has {self.n_params} parameters)"),
        ]
        header, rows, legend, rest = winners_table(self.frequencies, self.chosen, "draws")
        legend += [
            ("Error", "expected error on new y at the same x: training error + optimism"),
            ("Optimism", "how far the training error understates that, the search included"),
        ]
        return Summary("Error after selection", facts, header, rows, legend, [*rest, *self.notes])

    def plot(self, ax: Any = None) -> Any:
        """Draw how often each candidate wins, on `ax` or in a new figure; return the Figure."""
        return plot_winners(self.frequencies, self.chosen, "draws", ax)


def assess(
    outcome: Outcome,
    notes: Sequence[str],
    n_draws: Any,
    rng: np.random.Generator,
    mean: Any,
    sigma2: Any,
    progress: bool,
) -> Assessment:
    n_draws = checked_draws(n_draws)
    scores = outcome.scores
    simulation = Simulation.checked(outcome, mean, sigma2, rng)
    winners = Counter[Any]()
    parts = []
    with progress_bar(progress, "repeating the selection", "draws", n_draws) as bar:
        for models, df in simulation.batches(n_draws):
            winners.update(models)
            parts.append(df)
            bar.update(len(df))
    dfs = np.concatenate(parts)
    optimisms = dfs * (2 * simulation.variance / outcome.encoding.nobs)
    training = training_error(outcome)
    if "cp" in scores.table:
        cp = float(scores.table["cp"][scores.winner])
    else:
        cp = training + _optimism_of_gls(outcome)
    return Assessment(
        optimism=float(optimisms.mean()),
        std_error=standard_error(optimisms),
        df=float(dfs.mean()),
        error=training + float(optimisms.mean()),
        frequencies=outcome.request.search.frequencies(scores, winners),
        chosen=scores.labels.tolist()[scores.winner],
        n_params=int(scores.table["n_params"][scores.winner]),
        cp=cp,
        criterion=scores.criterion,
        n_draws=n_draws,
        notes=bearing_on_error(notes),
    )


def _optimism_of_gls(outcome: Outcome) -> float:
    """Twice the mean variance of the fitted values: what cp adds, where the table has none."""
    chosen = Predictor.fit(outcome.encoding, outcome.scores.chosen, outcome.likelihood)
    roots = chosen.regressors(outcome.encoding).matrix @ chosen.solution.root
    return float(
        2 * chosen.dispersion * np.mean(np.square(roots).sum(axis=1) * chosen.design.precisions)
    )
