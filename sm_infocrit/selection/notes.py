"""Plain sentences on what a user should know before trusting a selection."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from ..arguments import counted, listing
from ..candidates.base import Candidates
from ..formulas.sample import describe_causes
from ..numerics.criteria import CRITERIA, QUANTITIES

_STRONG_AUTOCORRELATION = 0.3
_NEARLY_ALIASED = 1e9


def sample_notes(candidates: Candidates) -> Iterator[str]:
    sample = candidates.sample
    if sample.n_dropped:
        yield (
            f"{sample.n_dropped:,} of {len(sample.rows):,} rows {'was' if sample.n_dropped == 1 else 'were'} dropped "
            f"for all candidates: {describe_causes(sample.dropped)}."
        )


def disagreement_notes(criterion: str, preferred: Mapping[str, int], labels: Sequence[str]) -> Iterator[str]:
    dissenters: dict[int, list[str]] = {}
    for name, position in preferred.items():
        if position != preferred[criterion]:
            dissenters.setdefault(position, []).append(name)
    if dissenters:
        choices = (f"{labels[p]} is preferred by {listing(names, len(CRITERIA))}" for p, names in dissenters.items())
        yield f"The criteria disagree: {'; '.join(choices)}."


def undefined_notes(candidates: Candidates, labels: Sequence[str]) -> Iterator[str]:
    by_reason: dict[tuple[str, str], list[str]] = {}
    for name in (name for name in CRITERIA if name in candidates.columns):
        positions = np.flatnonzero(np.isnan(candidates.columns[name])).tolist()
        if len(positions):
            where = "every candidate" if len(positions) == len(labels) else listing((labels[p] for p in positions), 3)
            by_reason.setdefault((where, why_undefined(candidates, name)), []).append(name)
    for (where, reason), names in by_reason.items():
        yield f"{listing(names, len(CRITERIA))} {'is' if len(names) == 1 else 'are'} undefined for {where}. {reason}"


def why_undefined(candidates: Candidates, criterion: str) -> str:
    sample, quantity = candidates.sample, QUANTITIES[criterion]
    if quantity.cross_validated:
        culprits = candidates.validations[criterion].culprits
        culprits = culprits[(culprits >= 0) & (candidates.columns["n_params"] < sample.nobs)]
        if len(culprits) and criterion == "loocv":
            rows = listing(sample.fitted_index[np.unique(culprits)], 3)
            return f"The leverage is 1, to rounding, in row {rows}, so the other rows cannot predict it."
        if len(culprits) and sample.group_labels is not None:
            return f"The model loses rank without the group {listing(sample.group_labels[np.unique(culprits)], 3)}."
        return "It needs more rows than parameters."
    if candidates.options.sigma2 == "largest" and criterion in ("cp", "rcp") and np.isnan(candidates.largest_variance):
        return 'With sigma2="largest" it needs more rows than the largest model has parameters.'
    return f"It needs {quantity.needs}."


def partialling_notes(candidates: Candidates) -> Iterator[str]:
    results = candidates.validations
    if results["loocv"].n_partialled:
        yield (
            f"Every candidate fits {counted(results['loocv'].n_partialled, 'row')} alone, as with a level that occurs "
            "once. Such rows add no error to loocv."
        )
    if "group_cv" in results and (results["group_cv"].n_partialled or candidates.family.problem.effect):
        yield (
            "What every candidate fits inside one group alone, such as fixed effects, is partialled out, so group_cv "
            "measures the error within a new group."
        )


def precision_notes(candidates: Candidates, labels: Sequence[str]) -> Iterator[str]:
    doubtful = []
    for _, chain in candidates.family.chains():
        doubtful += (chain.span.magnification[chain.ranks] > _NEARLY_ALIASED).tolist()
    if any(doubtful):
        yield (
            f"The columns of {listing(compress(labels, doubtful), 3)} are so nearly dependent that the figures keep "
            "fewer than seven digits, and n_params may be too low. Centre the variables, use poly for powers, or lower "
            "the degree."
        )


def winner_notes(candidates: Candidates, winner: int) -> Iterator[str]:
    family = candidates.family
    factor, aliased = family.factors[winner], family.span(winner).aliased
    if aliased:
        names = {factor.positions.get(column): name for column, name in candidates.named_columns(winner)}
        yield (
            f"In the chosen model, {listing((names[column] for column in aliased), 3)} can be written in terms of "
            "other columns. n_params counts the rank, and the coefficients involved are not unique."
        )
    if family.rss[winner] == 0:
        yield "The chosen model fits the response exactly, to rounding."
    elif candidates.options.criterion != "group_cv":
        residuals = np.subtract(*factor.split(family.models[winner]))
        correlation = residuals[1:] @ residuals[:-1] / (residuals @ residuals)
        if correlation > max(_STRONG_AUTOCORRELATION, 2.5 / len(residuals) ** 0.5):
            yield (
                f"Residuals in neighbouring rows are autocorrelated ({correlation:.2f}). If the rows are in time "
                "order, every criterion but group_cv will overfit: add lags of the response, or pass time blocks as "
                "groups=."
            )
