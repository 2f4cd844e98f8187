"""The model for an effect, where the search is too wide to have a reference.

A control that is left out biases the estimate by the product of its ties to the response and to
the regressor. So the controls are chosen twice, once for each, and all are kept, with the terms of
the chosen model.

References
----------
Belloni, Chernozhukov and Hansen (2014), Inference on treatment effects after selection among
high-dimensional controls.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ..formulas.designs import columned
from ..formulas.syntax import Model, Term
from ..likelihoods.least_squares import LeastSquares
from ..numerics.design import Column
from ..numerics.subsets import Subset
from ..numerics.triangle import Triangle
from ..searches.run import Outcome
from ..searches.subsets import Subsets, SubsetSpace
from .names import Regressor

# ebic misses moderate confounders. A spare control of the regressor costs variance, but no bias.
_SPARE_CONTROLS = 5
# The most that one choice of controls may take of the spare rows, so that their union still fits.
_SHARE_OF_ROWS = 1 / 4


def double_selection(outcome: Outcome, regressors: Sequence[Regressor]) -> Model:
    """The regressors, the chosen model, and the controls that predict them or the response."""
    search = outcome.request.search
    scores = outcome.scores
    holders = [next(iter(regressor.items())) for regressor in regressors]
    places = [_term_and_column(outcome, model, name) for model, name in holders]
    models = [scores.chosen]
    if isinstance(search, Subsets):
        kept = [*search.terms.kept, *(term for term, _ in places)]
        keep = [":".join(term) for term in kept if term]
        search = Subsets.of(search.terms.whole, keep, "forward", search.max_terms, search.n_best)
    else:
        models += [model for model, _ in holders]

    space = search.space(outcome.task, scores)
    chosen = space.columns_of(space.key_of(scores.chosen))
    triangle = Triangle.of(outcome.likelihood.linearised(space.design, chosen), space.columns)
    columns = [column for _, column in places if column in triangle.positions]
    targets = triangle.matrix[:, triangle.locate(columns)] * triangle.response_norm
    for column in columns:
        space = replace(space.without(column), base=tuple(c for c in space.base if c != column))

    responses = np.column_stack([triangle.response, targets])
    if isinstance(space, SubsetSpace):
        space = space.up_to(int(space.n_spare * _SHARE_OF_ROWS))
        keys = space.choose(triangle, responses, LeastSquares(), "ebic")
        for key, target in zip(keys[1:], targets.T, strict=True):
            count = min(len(cast(Subset, key)) + _SPARE_CONTROLS, space.terms.max_terms)
            keys += space.up_to(count).choose(triangle, target[:, None], LeastSquares(), "bic")
    else:
        keys = space.choose(triangle, responses, LeastSquares(), "aic")
    return search.joined(outcome.task, scores, [*models, *map(space.model_of, keys)])


def _term_and_column(outcome: Outcome, model: Model, name: str) -> tuple[Term, Column]:
    (laid_out,) = columned(outcome.encoding, [model], np.inf)
    position = laid_out.names(outcome.encoding).index(name)
    terms = [term for term, columns in laid_out.by_term.items() for _ in columns]
    return terms[position], laid_out.columns[position]
