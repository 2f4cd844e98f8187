"""The variance of the noise, as free as the rows allow of the search's overfitting."""

from ..likelihoods.least_squares import LeastSquares
from ..numerics.design import Columns
from ..numerics.triangle import Triangle
from ..searches.base import Space
from ..searches.subsets import SubsetSpace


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
