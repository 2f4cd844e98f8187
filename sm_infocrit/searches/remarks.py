"""Sentences on what a search met while scoring."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..arguments import counted, listing
from ..formulas.designs import columned
from ..formulas.rare_levels import RareLevels
from ..formulas.syntax import Model, Term
from ..likelihoods.base import Measure, largest
from ..likelihoods.glm import GLM
from ..numerics.criteria import QUANTITIES
from .base import Task
from .note import Kind, Note

_LEFT_OUT = {"loocv": "row", "group_cv": "group"}
_MOST_NAMED = 3
_REMEDY = "every candidate, with keep= or absorb=, or choose by another criterion, such as bic."


def why_undefined(
    task: Task, criterion: str, measures: Sequence[Measure], rare: RareLevels | None
) -> str:
    """Why some of the candidates have no value of a criterion."""
    encoding = task.encoding
    quantity = QUANTITIES[criterion]
    if not quantity.cross_validated:
        is_saturated = largest(measures).n_params >= encoding.nobs
        if task.options.sigma2 == "largest" and criterion in ("cp", "rcp") and is_saturated:
            return 'With sigma2="largest" it needs more rows than the largest model has parameters.'
        return f"It needs {quantity.needs}."
    if rare and rare.unscorable:
        return unscorable(rare, criterion)

    obstacles = {m.validated[criterion].obstacle for m in measures if m.n_params < encoding.nobs}
    rows = sorted(row for row in obstacles if row >= 0)
    if not rows and isinstance(task.likelihood, GLM) and largest(measures).n_params < encoding.nobs:
        return (
            f"Under the {task.likelihood.family.link_name} link, a fit without some rows does not "
            "converge or gives them no valid mean. Use another link, or choose by cp."
        )
    if not rows:
        return (
            "It needs more rows than parameters, and rows that are independent but for their "
            "groups."
        )
    if criterion == "loocv":
        named = listing(encoding.index[rows], _MOST_NAMED)
        return f"The leverage is 1, to rounding, in row {named}, so the others cannot predict it."
    codes, labels = encoding.groups()
    named = listing(labels[np.unique(codes[rows])], _MOST_NAMED)
    return f"The model loses rank without the group {named}."


def unscorable(rare: RareLevels, criterion: str) -> str:
    return (
        f"Most rows are in levels of {_term_names(rare.unscorable)} that occur in one "
        f"{_LEFT_OUT[criterion]} only, so the others cannot predict them. Hold such a factor in "
        f"{_REMEDY}"
    )


def on_forfeit(
    task: Task,
    criterion: str,
    names: Sequence[str],
    measures: Sequence[Measure],
    rare: RareLevels | None,
) -> str:
    """`names` and `measures` are those of the candidates that have no score."""
    reason = why_undefined(task, criterion, measures, rare)
    if not (rare and rare.unscorable):
        reason += f" Hold the term at fault in {_REMEDY}"
    return (
        f"{criterion} has no value for {listing(names, _MOST_NAMED)}, so another candidate would "
        f"win unopposed. {reason}"
    )


def on_validation(
    task: Task, criterion: str, chosen: Measure, rare: RareLevels | None
) -> Iterator[str]:
    """What cross-validation left out of its score."""
    if rare and rare.terms:
        yield (
            f"{criterion} sets aside {counted(int(rare.rows.sum()), 'row')} for all candidates: "
            f"their levels of {_term_names(rare.terms)} are too rare to be predicted from the "
            f"other {_LEFT_OUT[criterion]}s. The fits use them."
        )
    if not chosen.validated[criterion].is_partialled:
        return
    if criterion == "loocv":
        yield (
            "Every candidate fits some rows alone, as with a level that occurs once. loocv is the "
            "mean over the others."
        )
    else:
        yield (
            "What every candidate fits inside one group alone, such as fixed effects, is "
            "partialled out, so group_cv measures the error within a new group."
        )


def on_precision(measures: Sequence[Measure], names: Sequence[str]) -> Note:
    doubtful = [name for name, measure in zip(names, measures, strict=True) if measure.is_imprecise]
    return Note(
        f"The columns of {listing(doubtful, _MOST_NAMED)} are so nearly dependent that the figures "
        "keep fewer than seven digits, and n_params may be too low. Centre the variables, use poly "
        "for powers, or lower the degree.",
        Kind.NEAR_DEPENDENCE,
    )


def on_failure(task: Task, model: Model, measure: Measure) -> str:
    culprit = _diverging(task, model, measure) or "the link"
    return (
        f"{model.formula} {measure.failure}, so it cannot win. Look at {culprit}: leave it out, "
        "merge its levels or lower its degree."
    )


def on_separation(task: Task, model: Model, measure: Measure) -> Note:
    return Note(
        f"Separation: {_diverging(task, model, measure)} predicts some rows perfectly. The chosen "
        "model's deviance and predictions are sound, but those coefficients are infinite in truth; "
        "do not report them. Merging levels helps.",
        Kind.SEPARATION,
    )


def _diverging(task: Task, model: Model, measure: Measure) -> str:
    """The terms whose coefficients do not settle; for a factor, the level if there is just one."""
    (laid_out,) = columned(task.encoding, [model], np.inf)
    names = dict(zip(laid_out.columns, laid_out.names(task.encoding), strict=True))
    found = []
    for term, columns in laid_out.by_term.items():
        diverging = [names[column] for column in columns if column in measure.diverging]
        if len(diverging) == 1 and task.encoding.levels(term):
            found.append(diverging[0])
        elif diverging:
            found.append(":".join(term))
    return listing(found)


def _term_names(terms: Sequence[Term]) -> str:
    return listing(":".join(term) for term in terms)
