"""Plain sentences on what a user should know before trusting a selection."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..arguments import listing
from ..data.dataset import describe_causes
from ..inference.predictor import Predictor
from ..likelihoods.least_squares import LeastSquares
from ..numerics.chronology import Chronology
from ..numerics.criteria import CRITERIA
from ..searches.run import Outcome

_STRONG_AUTOCORRELATION = 0.3
_BEAR_ON_ERROR = (
    "are autocorrelated",
    "top of the range",
    "nearly dependent",
    "fits the response exactly",
    "Separation",
)


def write_notes(
    outcome: Outcome, names: Sequence[str], preferred: Mapping[str, int], own: Sequence[str]
) -> Iterator[str]:
    """`own` are those of the kind of selection."""
    encoding, scores = outcome.encoding, outcome.scores
    if count := len(encoding.rows) - encoding.nobs:
        yield (
            f"{count:,} of {len(encoding.rows):,} rows {'was' if count == 1 else 'were'} dropped for all candidates: "
            f"{describe_causes(encoding.dropped)}."
        )
    yield from own
    yield from scores.remarks
    if outcome.request.options.rule == "min":
        yield from _on_disagreement(scores.criterion, preferred, names)
    yield from _on_undefined(outcome, names)
    yield from _on_winner(outcome)


def _on_disagreement(
    criterion: str, preferred: Mapping[str, int], names: Sequence[str]
) -> Iterator[str]:
    dissenters: dict[int, list[str]] = {}
    for name, position in preferred.items():
        if (
            position != preferred[criterion] and name != "rsquared_adj"
        ):  # which nearly always wants more
            dissenters.setdefault(position, []).append(name)
    if dissenters:
        choices = (
            f"{names[p]} is preferred by {listing(others, len(CRITERIA))}"
            for p, others in dissenters.items()
        )
        yield f"The criteria disagree: {'; '.join(choices)}."


def _on_undefined(outcome: Outcome, names: Sequence[str]) -> Iterator[str]:
    by_reason: dict[tuple[str, str], list[str]] = {}
    for criterion, reason in outcome.scores.undefined.items():
        positions = np.flatnonzero(np.isnan(outcome.scores.table[criterion])).tolist()
        where = (
            "every candidate"
            if len(positions) == len(names)
            else listing((names[p] for p in positions), 3)
        )
        by_reason.setdefault((where, reason), []).append(criterion)
    for (where, reason), criteria in by_reason.items():
        yield (
            f"{listing(criteria, len(CRITERIA))} {'is' if len(criteria) == 1 else 'are'} undefined for {where}. "
            f"{reason}"
        )


def _on_winner(outcome: Outcome) -> Iterator[str]:
    scores, encoding = outcome.scores, outcome.encoding
    predictor = Predictor.fit(encoding, scores.chosen, outcome.likelihood)
    solution = predictor.solution
    if not solution.identified.all():
        names, triangle = np.array(predictor.columned.names(encoding)), solution.triangle
        positions = triangle.locate(solution.columns)
        is_swallowed = solution.swallowed()
        is_spare = [
            p in solution.span.aliased or p in positions[:j] for j, p in enumerate(positions)
        ] & ~is_swallowed
        if is_swallowed.any():
            effects = listing(":".join(term) for term in predictor.columned.effects)
            yield (
                f"The effects of {effects} swallow {listing(names[is_swallowed])}, so no coefficient is estimated for "
                "it."
            )
        if is_spare.any():
            yield (
                f"In the chosen model, {listing(names[is_spare], 3)} can be written in terms of other columns. "
                "n_params counts the rank, and the coefficients involved are not unique."
            )
    if scores.table.get("mse", [1] * len(scores.models))[scores.winner] == 0:
        yield "The chosen model fits the response exactly, to rounding."
    elif scores.criterion != "group_cv" and not (outcome.timeline is None and encoding.absorbed):
        yield from _on_autocorrelation(outcome, solution.residuals())


def _on_autocorrelation(outcome: Outcome, residuals: np.ndarray) -> Iterator[str]:
    timeline = outcome.timeline
    in_row_order = Chronology(np.zeros(len(residuals), dtype=np.int64), np.arange(len(residuals)))
    chronology = timeline.chronology.take(outcome.encoding.rows) if timeline else in_row_order
    for later, earlier, _ in chronology.pairs(1):
        correlation = residuals[later] @ residuals[earlier] / (residuals @ residuals)
        if correlation > max(_STRONG_AUTOCORRELATION, 2.5 / len(residuals) ** 0.5):
            is_plain = isinstance(outcome.likelihood, LeastSquares)
            yield (
                f"Residuals in neighbouring rows are autocorrelated ({correlation:.2f}), so the criteria may overfit. "
                "If the rows come in groups, pass groups=. If they are in time order, "
                + "pass time= and errors='ar1', or " * is_plain
                + "add lags of the response."
            )


def bearing_on_error(notes: Sequence[str]) -> tuple[str, ...]:
    """Those that an estimate of the error should repeat."""
    return tuple(note for note in notes if any(words in note for words in _BEAR_ON_ERROR))
