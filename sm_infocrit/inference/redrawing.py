"""The optimism of a selection that must run from the start on each drawn response."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..formulas.syntax import Model
from ..numerics.arrays import Floats
from ..searches.run import Outcome
from .predictor import Predictor, spread

SHARE_OF_NOISE = 0.6
# The winners of some draws, and each draw's noise times its change in the fit, in units of the noise drawn.
Batch = tuple[Counter[Model], Floats]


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
