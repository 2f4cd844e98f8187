"""The effect of one regressor after choosing its controls (Belloni, Chernozhukov and Hansen).

A control that is left out biases the estimate by the product of its ties to the response and to the regressor. So the
controls are chosen twice, once for each, and all are kept.
"""

from typing import Any, cast

import numpy as np

from ..formulas.syntax import Model
from ..likelihoods.least_squares import LeastSquares
from ..numerics.design import Column
from ..numerics.subsets import Subset
from ..numerics.triangle import Triangle
from ..searches.run import Outcome
from ..searches.scoring import columned_for
from ..searches.subsets import Subsets, SubsetSpace
from .coefficient import estimates, no_such_regressor
from .errors import covariance_for

_SPARE_CONTROLS = 5


def double_selection(outcome: Outcome, name: Any) -> tuple[str, Model, float, float, float]:
    """The regressor's name, the model, the estimate, its standard error and its degrees of freedom."""
    search, scores, space = outcome.request.search, outcome.scores, outcome.space()
    name, column = _held_by_all(outcome, name)
    chosen = space.columns_of(space.key_of(scores.chosen))
    triangle, space = (
        Triangle.of(outcome.likelihood.linearised(space.design, chosen), space.columns),
        space.without(column),
    )
    criterion = "aic"
    if isinstance(space, SubsetSpace):
        spare = space.n_spare
        criterion = "ebic" if len(space.columns) - len(space.base) > spare / 2 else "bic"
        space = space.greedily().up_to(spare // 4)
    regressor = triangle.matrix[:, triangle.positions[column]] * triangle.response_norm
    keys = space.choose(
        triangle, np.column_stack([triangle.response, regressor]), LeastSquares(), criterion
    )
    if isinstance(space, SubsetSpace) and criterion == "ebic":
        # ebic misses moderate confounders. A spare control of the regressor costs only variance, and no bias.
        count = min(len(cast(Subset, keys[1])) + _SPARE_CONTROLS, space.terms.max_terms)
        keys += space.up_to(count).choose(triangle, regressor[:, None], LeastSquares(), "bic")
    model = search.joined(outcome.task, scores, [space.model_of(key) for key in keys])
    position = scores.models.index(model) if model in scores.models else scores.winner
    found = estimates(
        outcome,
        [model],
        [search.spellings(name, scores, position)],
        covariance_for(outcome).robust_unless_named(),
    )
    if not np.isfinite(found.get(0, [np.nan])).all():
        raise ValueError(
            f"The controls of {model.formula} explain {name} entirely, so its effect cannot be told from theirs."
        )
    return (name, model, *found[0])


def _held_by_all(outcome: Outcome, name: Any) -> tuple[str, Column]:
    """A term with one column may stand for it, as `law` does for `law[T.yes]`."""
    search, scores, encoding = outcome.request.search, outcome.scores, outcome.encoding
    models = search.models[:2] if isinstance(search, Subsets) else scores.peers
    laid_out = columned_for(outcome.task, models)
    names = laid_out[0].names(encoding)
    for term, columns in laid_out[0].by_term.items():
        if ":".join(term) == name and len(columns) == 1:
            name = names[laid_out[0].columns.index(columns[0])]
    found = []
    for model, own in zip(models, laid_out, strict=True):
        spellings = (
            {name}
            if isinstance(search, Subsets)
            else search.spellings(name, scores, scores.models.index(model))
        )
        found.append(
            next(
                (
                    c
                    for c, text in zip(own.columns, own.names(encoding), strict=True)
                    if text in spellings
                ),
                None,
            )
        )
    if set(found) == {None}:
        raise no_such_regressor(outcome, name)
    if len(set(found)) > 1:
        raise ValueError(
            f"Some candidates lack {name}, so whether it is there would depend on its estimate. Put it in every model; "
            f"in select_terms, with keep=."
        )
    return name, found[0]
