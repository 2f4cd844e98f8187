"""The reference model: the one fit behind every interval, test and effect after the choice.

It has enough room that the search cannot have biased it, and errors that assume little. What is
reported is ordinary inference on that fit. The search says which models have such room, and
`reference_covariance` says which errors apply. Quantiles take Satterthwaite's degrees of freedom.

References
----------
Leeb and Pötscher (2005), Model selection and inference: facts and fiction.

Bell and McCaffrey (2002), Bias reduction in standard errors for linear regression with multi-stage
samples.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arguments import listing
from ..formulas.absorption import plain_name
from ..formulas.columns import cells
from ..formulas.syntax import Model
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, Ints, RowIndex, factorize
from ..linalg.covariance import AUTOREGRESSIVE, JACKKNIFE, Covariance, clustering_evidence
from ..linalg.design import Column, Design, Fill
from ..linalg.satterthwaite import SamplingErrors
from ..linalg.solution import Solution
from ..search.cov_type import covariance_of_fit, singleton_rows
from ..search.run import Outcome
from .candidate import fewest_absorbed

SPARE_SHARE_OF_ROWS = 0.25  # robust errors fail when the leverages near 1
# With fewer events for each parameter, a logit nears separation and its intervals say nothing. On
# 200 patients and seven curves, all the room gave risks an interval 0.85 wide, and this rule 0.35.
EVENTS_PER_PARAMETER = 6
FEWEST_CLUSTERS = 10  # levels, for an absorbed factor to cluster the errors without evidence
_CLEAR_EVIDENCE = 1.645  # a normal deviate, at the 5% level
_NEARLY_DEPENDENT = 1e7  # a magnification of rounding errors; R's lm would drop a column here
_LEVEL = 0.05  # of the test that a trend or a season improves the fit

_DESCRIPTIONS = {
    "nonrobust": "classical",
    "cluster": "clustered",
    JACKKNIFE: "by group (leave-one-group-out jackknife)",
    AUTOREGRESSIVE: "robust to unequal noise and autocorrelation",
    "HC2": "robust to unequal noise (HC2)",
    "HC3": "robust to unequal noise (HC3)",
}


@dataclass(frozen=True)
class Reference:
    """A fit with its errors. Contrasts are combinations of its coefficients, one in each row."""

    outcome: Outcome
    predictor: Predictor
    covariance: Covariance

    @classmethod
    def of(cls, outcome: Outcome) -> "Reference | None":
        """The roomiest model that the rows and the events can bear.

        If all have too few events, it is the least roomy. None if all have too few rows.
        """
        search = outcome.request.search
        least_roomy = None
        for model in search.reference_models(outcome.request, outcome.scores):
            is_only_candidate = outcome.scores.peers == [model] == search.models
            try:
                reference = cls.of_model(outcome, model)
            except ValueError:  # too many columns, or the likelihood has no maximum
                if is_only_candidate or not outcome.encoding.is_in_memory:  # a pass may have failed
                    raise
                continue
            solution = reference.predictor.solution
            n_rows = solution.df_resid + solution.span.rank  # those that the effects leave
            if solution.df_resid >= SPARE_SHARE_OF_ROWS * n_rows or is_only_candidate:
                if reference.has_enough_events:
                    return reference
                least_roomy = reference
        return least_roomy

    @classmethod
    def of_model(cls, outcome: Outcome, model: Model) -> "Reference":
        """Any model of the selection's terms, with the errors of a reference."""
        encoding = outcome.encoding.reported([model])
        predictor = Predictor.fit(encoding, model, outcome.likelihood, fewest_absorbed(outcome))
        if predictor.solution.df_resid < 1:
            raise ValueError(
                f"{model.formula} leaves no residuals, so it has no errors. Use smaller models."
            )
        return cls(outcome, predictor, reference_covariance(outcome, predictor))

    @cached_property
    def n_events(self) -> float:
        return self.predictor.likelihood.family.n_events(self.predictor.design)

    @property
    def has_enough_events(self) -> bool:
        return self.n_events >= EVENTS_PER_PARAMETER * self.predictor.solution.span.rank

    @property
    def notes(self) -> list[str]:
        """What weakens everything that is estimated from it."""
        span = self.predictor.solution.span
        notes = []
        if not self.has_enough_events:
            notes.append(
                f"The reference model has only {self.n_events:,.0f} events for its {span.rank} "
                "parameters, so its intervals are wide and rough, and its tests weak. Offer fewer "
                "terms."
            )
        if span.magnification[-1] > _NEARLY_DEPENDENT:
            notes.append(
                "Some columns of the reference model are nearly a combination of others, as "
                "rounded shares of a whole are. Their own coefficients mean little, so leave one "
                "of them out."
            )
        return notes

    @property
    def description(self) -> str:
        """Its errors, in words."""
        if self.covariance.label:
            return f"clustered by {self.covariance.label} (jackknife)"
        return _DESCRIPTIONS.get(self.covariance.kind, self.covariance.kind)

    @cached_property
    def dispersion(self) -> float:
        if self.covariance.is_named:  # as statsmodels has it
            return self.predictor.likelihood.scale_of_llf(self.predictor.solution)
        return self.predictor.dispersion

    @cached_property
    def errors(self) -> SamplingErrors:
        return SamplingErrors.of(self.predictor.solution, self.covariance, self.dispersion)

    def std_errors(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Each contrast's standard error and degrees of freedom."""
        combinations = contrasts @ self.predictor.solution.root
        return np.sqrt(self.errors.variances(combinations)), self.errors.dfs(combinations)

    def test(self, contrasts: Floats) -> tuple[int, float, float]:
        """That some independent contrasts are all zero: their number, F and the p-value."""
        solution = self.predictor.solution
        return self.errors.test(contrasts @ solution.root, contrasts @ solution.coefficients)

    def with_solution(self, solution: Solution) -> "Reference":
        return replace(self, predictor=replace(self.predictor, solution=solution))


def require(reference: Reference | None, needer: str) -> Reference:
    if reference is None:
        raise ValueError(
            f"{needer} needs a reference model with every term, fitted with a quarter of the rows "
            "to spare, and this search is too wide for one or separates the response. Search fewer "
            "terms, choose on one part of the rows and test on the rest, or use effect for one "
            "regressor."
        )
    return reference


def reference_covariance(outcome: Outcome, predictor: Predictor) -> Covariance:
    """Which errors a fit gets after the choice. This is the only place that decides."""
    if outcome.covariance.is_named:  # by cov_type or groups
        return outcome.covariance
    fit = outcome.request.search.own_fit(outcome.scores.winner)
    if fit is not None and fit.cov_type != "nonrobust":
        return covariance_of_fit(fit, outcome.encoding)
    by_factor = _by_absorbed_factor(outcome, predictor)
    if by_factor:
        return by_factor

    timeline = outcome.timeline
    if timeline and (timeline.is_declared or outcome.scores.errors == "ar1"):
        chronology = timeline.chronology.take(outcome.encoding.rows)
        if (chronology.units >= 0).all() and chronology.repeated() is None:
            return Covariance(AUTOREGRESSIVE, chronology=chronology)
    return Covariance(outcome.likelihood.robust_kind)


def _by_absorbed_factor(outcome: Outcome, predictor: Predictor) -> Covariance | None:
    """The jackknife by the factor within which the noise is most clearly correlated.

    If it is within none, by the largest factor, unless that has few levels.
    """
    encoding = outcome.encoding
    if not encoding.absorbed:
        return None
    is_poisson = outcome.likelihood.family.kind == "poisson"
    singletons = singleton_rows(encoding, outcome.request.search.models, is_poisson)
    choices = []
    for term in encoding.absorbed:
        levels = factorize(cells(encoding, term))[0]
        label = plain_name(tuple(encoding.levels(term)))
        choices.append(
            Covariance(JACKKNIFE, clusters=(levels,), singletons=singletons, label=label)
        )
    sizes = [choice.n_clusters(*choice.clusters) for choice in choices]
    if len(choices) == 1 and sizes[0] >= FEWEST_CLUSTERS:
        return choices[0]

    evidence = clustering_evidence(predictor.solution, [choice.clusters[0] for choice in choices])
    if max(evidence) > _CLEAR_EVIDENCE:
        return choices[int(np.argmax(evidence))]
    if max(sizes) >= FEWEST_CLUSTERS:
        return choices[int(np.argmax(sizes))]
    return None


# Trends and seasons that the formula lacks


def omitted_time_notes(
    reference: Reference, contrasts: Mapping[str, Floats], alpha: float = _LEVEL
) -> list[str]:
    """Where a trend or a season that the formula lacks would change a verdict or an estimate.

    `contrasts` has, by name, the rows that each test is of.
    """
    timeline = reference.outcome.timeline
    if not timeline or not timeline.is_declared:
        return []
    ticks = timeline.chronology.ticks[reference.outcome.encoding.rows]
    if (timeline.chronology.units[reference.outcome.encoding.rows] < 0).any():
        return []
    additions = {"trend": (ticks - ticks.mean())[None]}
    if timeline.season:
        additions["season"] = _season_dummies(ticks, timeline.season)

    notes = []
    for pattern, columns in additions.items():
        wider = _with_columns(reference, columns)
        if wider is None:
            continue
        changed = []
        for name, rows in contrasts.items():
            padded = np.pad(rows, [(0, 0), (0, len(columns))])
            before = reference.test(rows)[2]
            after = wider.test(padded)[2]
            shifts = padded @ wider.predictor.solution.coefficients
            shifts -= rows @ reference.predictor.solution.coefficients
            has_moved = len(rows) == 1 and abs(shifts[0]) > reference.std_errors(rows)[0][0]
            if has_moved or (before < alpha) != (after < alpha):
                changed.append(f"{name} (p = {before:.2g} without it, {after:.2g} with it)")
        if changed:
            notes.append(
                f"The series has a {pattern} that the formula lacks. Adding it changes the "
                f"verdict, or the estimate by over a standard error, for {listing(changed)}. "
                f"Series that share a {pattern} look related even if they are not, so put it in "
                "the formula."
            )
    return notes


def _season_dummies(ticks: Ints, period: int) -> Floats:
    return np.equal.outer(np.arange(1, period), ticks % period).astype(float)


def _with_columns(reference: Reference, added: Floats) -> Reference | None:
    """The reference with more columns, last; None unless they clearly improve its fit."""
    predictor = reference.predictor
    design = predictor.design
    names = {("added", j): column for j, column in enumerate(added)}
    of_added = Design.of_arrays(dict(names.items()), design.response)

    def filler(columns: Sequence[Column]) -> Fill:
        n_own = sum(column not in names for column in columns)
        fill_own = design.filler(columns[:n_own])
        fill_added = of_added.filler(columns[n_own:])

        def fill(rows: RowIndex, out: Floats) -> None:
            fill_own(rows, out[:n_own])
            fill_added(rows, out[n_own:])

        return fill

    own = predictor.solution
    if own.df_resid < 2 * len(added):
        return None
    try:
        solution = predictor.likelihood.solve(
            replace(design, filler=filler), (*own.columns, *names)
        )
    except ValueError:  # the likelihood has no maximum
        return None
    if solution.span.rank < own.span.rank + len(added):  # the formula has them, or some of them
        return None
    wider = reference.with_solution(solution)
    if not wider.test(np.eye(len(solution.columns))[len(own.columns) :])[2] < _LEVEL:
        return None
    return wider
