"""How much further a chosen model's fit strays than its own standard errors say.

The selection is repeated on responses drawn about a fit between the chosen model and the largest, and each winner's
errors at the rows of the data are divided by its own standard errors. All of it happens in the triangle's
coordinates, on the least-squares problem that the likelihood is near its maximum, so it does not grow with the rows.
The noise has the covariance of the `cov_type`; under groups that is a wild bootstrap of whole groups.
"""

from typing import Any

import numpy as np

from ..likelihoods.least_squares import LeastSquares
from ..numerics.arrays import Floats, squared_norms
from ..numerics.covariance import Covariance
from ..numerics.criteria import QUANTITIES
from ..numerics.design import Columns, union
from ..numerics.solution import Solution
from ..numerics.span import Span
from ..numerics.triangle import Triangle
from ..searches.base import Space
from ..searches.listed import ListSpace
from ..searches.run import Outcome
from ..searches.subsets import SubsetSpace
from .noise import leaves_enough

# Of what the largest model adds to the chosen one, much is noise, which the draws would then hold twice.
_SHARE_OF_LARGEST = 0.75
_ROWS = 400
_MOST_COLUMNS = 600
_MOST_EXACT = 24


def studentized_errors(outcome: Outcome, covariance: Covariance) -> Floats:
    """Sizes pooled over draws and rows; none if there was nothing to choose. They are the same on each call."""
    rng, space = np.random.default_rng(0), _contenders(outcome)
    if space is None:
        return np.empty(0)
    chosen = space.columns_of(space.key_of(outcome.scores.chosen))
    triangle = Triangle.of(outcome.likelihood.linearised(space.design, chosen), space.columns)
    whole, solution = triangle.span(space.columns), Solution.of(triangle, chosen)
    reference = Solution.of(triangle, _reference(space, triangle, chosen))
    variance = reference.rss / max(reference.df_resid, 1)
    if not reference.rss > triangle.rss_floor(np.inf):
        return np.empty(0)
    root = _noise_root(
        triangle, whole, solution, covariance, outcome.likelihood.dispersion(reference)
    )
    own, largest = (
        solution.span.residual(triangle.response),
        reference.span.residual(triangle.response),
    )
    centre = triangle.response - own + _SHARE_OF_LARGEST * (own - largest)

    n_draws = 1000 if isinstance(space, ListSpace) else 200
    responses = centre[:, None] + root @ rng.standard_normal((root.shape[1], n_draws))
    if spare := triangle.nobs - triangle.absorbed_rank - whole.rank:
        rest = whole.residual(triangle.response)
        responses += np.outer(
            rest / (np.linalg.norm(rest) or 1), np.sqrt(variance * rng.chisquare(spare, n_draws))
        )
    keys = space.choose(triangle, responses, *_stand_in(outcome, space, triangle, solution, root))

    rows = np.unique(np.linspace(0, triangle.nobs - 1, _ROWS).astype(int))
    block = (
        triangle.rows.take(rows)[:-1]
        if space.design.effects
        else space.design.matrix(list(triangle.positions), rows)
    )
    points = block[whole.kept].T / triangle.scales[whole.kept] @ whole.inverse @ whole.basis.T
    draws_of: dict[Any, list[int]] = {}
    for draw, key in enumerate(keys):
        draws_of.setdefault(key, []).append(draw)
    sizes = []
    for key, draws in draws_of.items():
        span = triangle.span(space.columns_of(key))
        weights = (block[span.kept].T / triangle.scales[span.kept]) @ span.inverse
        deviations = np.sqrt(squared_norms((root.T @ span.basis) @ weights.T))
        errors = weights @ (span.basis.T @ responses[:, draws]) - (points @ centre)[:, None]
        sizes.append(np.abs(errors[deviations > 0] / deviations[deviations > 0, None]).ravel())
    return np.concatenate(sizes)


def _contenders(outcome: Outcome) -> Space | None:
    """The search, cut down where repeating it whole would take too long."""
    scores, space = outcome.scores, outcome.space()
    if isinstance(space, SubsetSpace):
        if not space.terms.max_terms:
            return None
        return space if len(space.terms) <= _MOST_EXACT else space.greedily()
    assert isinstance(space, ListSpace)
    losses = QUANTITIES[scores.criterion].loss(scores.table[scores.criterion])
    losses = losses[[scores.models.index(model) for model in space.models]]
    kept, columns = [], set[Any]()
    for position in dict.fromkeys(
        [space.key_of(scores.chosen), *np.argsort(losses)[: np.isfinite(losses).sum()]]
    ):
        if len(columns.union(space.model_columns[position])) <= _MOST_COLUMNS + len(space.largest):
            kept.append(position)
            columns.update(space.model_columns[position])
    return space.among(sorted(kept)) if len(kept) > 1 else None


def _reference(space: Space, triangle: Triangle, chosen: Columns) -> Columns:
    """The largest model that can be fitted. With too many terms for that, the chosen ones and the next likeliest."""
    for columns in (space.columns, union([chosen, space.largest])):
        if triangle.span(columns).rank <= 2 * len(space.largest) and leaves_enough(
            triangle, columns
        ):
            return columns
    if not isinstance(space, SubsetSpace):
        return chosen
    eager = space.greedily().up_to(3 + len(chosen) - len(space.base))
    columns = union(
        [
            chosen,
            eager.columns_of(
                eager.choose(triangle, triangle.response[:, None], LeastSquares(), "aic")[0]
            ),
        ]
    )
    return columns if leaves_enough(triangle, columns) else chosen


def _noise_root(
    triangle: Triangle, whole: Span, chosen: Solution, covariance: Covariance, dispersion: float
) -> Floats:
    """A square root of the covariance of the noise inside `whole`, in the triangle's coordinates."""
    if not covariance.is_robust:
        return whole.basis * np.sqrt(dispersion)
    basis = triangle.rows.times(triangle.orthonormalizer(whole))
    sizes, axes = np.linalg.eigh(
        np.nan_to_num(covariance.sandwich(basis, covariance.noises([chosen])[0], chosen.n_params))
    )
    return whole.basis @ (axes * np.sqrt(np.maximum(sizes, 0)))


def _stand_in(
    outcome: Outcome, space: Space, triangle: Triangle, chosen: Solution, root: Floats
) -> tuple[LeastSquares, str]:
    """The criterion itself if it needs only the RSS; else cp, with what the criterion charges for a parameter."""
    likelihood, scores = outcome.likelihood, outcome.scores
    quantity, row = (
        QUANTITIES[scores.criterion],
        {name: values[scores.winner] for name, values in scores.table.items()},
    )
    if isinstance(likelihood, LeastSquares) and not quantity.cross_validated:
        return likelihood, scores.criterion
    charge = float(np.square(root).sum() / root.shape[1])
    if quantity.scale == "likelihood":
        each = (row[scores.criterion] + 2 * row["llf"]) / max(
            row["n_params"] + likelihood.dk_params, 1
        )
        charge = each / 2 * likelihood.scale_of_llf(chosen)
    # A rule such as one_se charges more than its criterion, by as much as it takes to choose so small a model.
    for _ in range(30 if outcome.request.options.rule == "one_se" else 0):
        (key,) = space.choose(triangle, triangle.response[:, None], LeastSquares(charge), "cp")
        if triangle.span(space.columns_of(key)).rank <= chosen.span.rank:
            break
        charge *= 1.5
    return LeastSquares(charge), "cp"
