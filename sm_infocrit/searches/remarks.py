"""Sentences on what a search met while scoring."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..arguments import counted, listing
from ..formulas.designs import columned
from ..formulas.rare_levels import RareLevels
from ..formulas.syntax import Model
from ..likelihoods.base import Measure, largest
from ..numerics.criteria import QUANTITIES
from .base import Task


def why_undefined(
    task: Task, criterion: str, measures: Sequence[Measure], rare: RareLevels | None
) -> str:
    encoding, quantity = task.encoding, QUANTITIES[criterion]
    if not quantity.cross_validated:
        is_saturated = largest(measures).n_params >= encoding.nobs
        if task.options.sigma2 == "largest" and criterion in ("cp", "rcp") and is_saturated:
            return 'With sigma2="largest" it needs more rows than the largest model has parameters.'
        return f"It needs {quantity.needs}."
    if rare and rare.unscorable:
        return unscorable(rare, criterion)
    rows = sorted(
        {m.validated[criterion].obstacle for m in measures if m.n_params < encoding.nobs} - {-1}
    )
    if rows and criterion == "loocv":
        return (
            f"The leverage is 1, to rounding, in row {listing(encoding.index[rows], 3)}, so the others cannot predict "
            "it."
        )
    if rows:
        codes, labels = encoding.groups()
        return (
            f"The model loses rank without the group {listing(labels[np.unique(codes[rows])], 3)}."
        )
    return "It needs more rows than parameters, and rows that are independent but for their groups."


def unscorable(rare: RareLevels, criterion: str) -> str:
    return (
        f"Most rows are in levels of {listing(':'.join(term) for term in rare.unscorable)} that occur in one "
        f"{'row' if criterion == 'loocv' else 'group'} only, so the others cannot predict them. Hold such a factor in "
        "every candidate, with keep= or absorb=, or choose by another criterion."
    )


def on_validation(
    task: Task, criterion: str, chosen: Measure, rare: RareLevels | None
) -> Iterator[str]:
    if rare and rare.terms:
        yield (
            f"{criterion} sets aside {counted(int(rare.rows.sum()), 'row')} for all candidates: their levels of "
            f"{listing(':'.join(term) for term in rare.terms)} are too rare to be predicted from the other "
            f"{'rows' if criterion == 'loocv' else 'groups'}. The fits use them."
        )
    if chosen.validated[criterion].is_partialled:
        yield (
            "Every candidate fits some rows alone, as with a level that occurs once. loocv is the mean over the others."
            if criterion == "loocv"
            else "What every candidate fits inside one group alone, such as fixed effects, is partialled out, so "
            "group_cv measures the error within a new group."
        )


def on_precision(measures: Sequence[Measure], names: Sequence[str]) -> Iterator[str]:
    doubtful = [name for name, measure in zip(names, measures, strict=True) if measure.is_imprecise]
    yield (
        f"The columns of {listing(doubtful, 3)} are so nearly dependent that the figures keep fewer than seven digits, "
        "and n_params may be too low. Centre the variables, use poly for powers, or lower the degree."
    )


def on_failure(task: Task, model: Model, measure: Measure) -> str:
    return (
        f"{model.formula} {measure.failure}, so it cannot win. Look at "
        f"{_diverging(task, model, measure) or 'the link'}: "
        "leave it out, merge its levels or lower its degree."
    )


def on_separation(task: Task, model: Model, measure: Measure) -> str:
    return (
        f"Separation: {_diverging(task, model, measure)} predicts some rows perfectly. The chosen model's deviance and "
        "predictions are sound, but those coefficients are infinite in truth; do not report them. Merging levels helps."
    )


def _diverging(task: Task, model: Model, measure: Measure) -> str:
    """The terms, each with its column if it has several and one stands out."""
    (own,) = columned(task.encoding, [model], np.inf)
    names, found = dict(zip(own.columns, own.names(task.encoding), strict=True)), []
    for term, columns in own.by_term.items():
        moving = [names[column] for column in columns if column in measure.diverging]
        found += (
            [moving[0] if len(moving) == 1 and task.encoding.levels(term) else ":".join(term)]
            if moving
            else []
        )
    return listing(found)
