"""How far the chosen fit strays, in a search that is too wide to have a reference model.

The selection is repeated on responses drawn about a fit between the chosen model and a larger one.
Each winner's errors at the rows of the data are divided by its own standard errors. All of it
happens in the triangle's coordinates, on the least-squares problem that the likelihood is near its
maximum, so it does not grow with the rows.
"""

from collections import defaultdict

import numpy as np

from ..likelihoods.least_squares import LeastSquares
from ..numerics.arrays import Floats, squared_norms
from ..numerics.criteria import QUANTITIES
from ..numerics.design import MAX_COLUMNS, Columns, union
from ..numerics.solution import Solution
from ..numerics.triangle import Triangle
from ..searches.base import Space
from ..searches.listed import ListSpace
from ..searches.run import Outcome
from ..searches.subsets import SubsetSpace

# Of what the larger model adds to the chosen one, much is noise, which the draws would hold twice.
SHARE_OF_LARGER = 0.75
SPARE_TERMS = 3
N_DRAWS = 200
N_ROWS = 400  # at which the errors are measured


def studentized_errors(outcome: Outcome) -> Floats:
    """The sizes of those errors, pooled over draws and rows. They are the same on each call."""
    space = _quick_space(outcome)
    chosen = space.columns_of(space.key_of(outcome.scores.chosen))
    triangle = Triangle.of(outcome.likelihood.linearised(space.design, chosen), space.columns)
    larger = Solution.of(triangle, _larger_model(space, triangle, chosen))
    if not larger.rss > triangle.rss_floor(np.inf) or larger.df_resid < 1:
        return np.empty(0)

    own_residuals = triangle.span(chosen).residual(triangle.response)
    added = own_residuals - larger.span.residual(triangle.response)
    centre = triangle.response - own_residuals + SHARE_OF_LARGER * added
    deviation = np.sqrt(larger.rss / larger.df_resid)
    rng = np.random.default_rng(0)
    whole = triangle.span(space.columns)
    noise = whole.basis @ rng.standard_normal((whole.rank, N_DRAWS))
    if n_outside := triangle.nobs - triangle.absorbed_rank - whole.rank:
        outside = whole.residual(triangle.response)
        outside /= np.linalg.norm(outside) or 1
        noise += np.outer(outside, np.sqrt(rng.chisquare(n_outside, N_DRAWS)))
    responses = centre[:, None] + deviation * noise

    draws_won = defaultdict(list)
    winners = space.choose(triangle, responses, LeastSquares(), _criterion_of_rss(outcome))
    for draw, key in enumerate(winners):
        draws_won[key].append(draw)

    rows = np.unique(np.linspace(0, triangle.nobs - 1, N_ROWS).astype(int))
    points = triangle.rows.take(rows)[:-1].T / triangle.scales
    truth = points[:, whole.kept] @ whole.coefficients(centre)
    sizes = []
    for key, draws in draws_won.items():
        span = triangle.span(space.columns_of(key))
        errors = points[:, span.kept] @ span.coefficients(responses[:, draws]) - truth[:, None]
        std_errors = deviation * np.sqrt(squared_norms((points[:, span.kept] @ span.inverse).T))
        sizes.append(np.abs(errors[std_errors > 0] / std_errors[std_errors > 0, None]).ravel())
    return np.concatenate(sizes)


def _quick_space(outcome: Outcome) -> Space:
    """The search, cut down where repeating it whole would take too long."""
    scores = outcome.scores
    space = outcome.space()
    if isinstance(space, SubsetSpace):
        return space.greedily()
    assert isinstance(space, ListSpace)
    losses = QUANTITIES[scores.criterion].loss(scores.table[scores.criterion])
    losses = losses[[scores.models.index(model) for model in space.models]]
    kept = [space.key_of(scores.chosen)]
    columns = set(space.model_columns[kept[0]])
    for position in np.argsort(losses)[: np.isfinite(losses).sum()].tolist():
        joined = columns.union(space.model_columns[position])
        if position != kept[0] and len(joined) < MAX_COLUMNS / 4:
            kept.append(position)
            columns = joined
    return space.among(sorted(kept))


def _criterion_of_rss(outcome: Outcome) -> str:
    """The selection's criterion if the RSS gives it; else aicc, which is near cross-validation."""
    if QUANTITIES[outcome.scores.criterion].scale == "likelihood":
        return outcome.scores.criterion
    return "aicc"


def _larger_model(space: Space, triangle: Triangle, chosen: Columns) -> Columns:
    """The chosen model with the next likeliest terms, if the rows can bear them."""
    if isinstance(space, SubsetSpace):
        space = space.up_to(SPARE_TERMS + len(chosen) - len(space.base))
    (key,) = space.choose(triangle, triangle.response[:, None], LeastSquares(), "aicc")
    columns = union([chosen, space.columns_of(key)])
    if len(columns) > 0.75 * (triangle.nobs - triangle.absorbed_rank):
        return chosen
    return columns
