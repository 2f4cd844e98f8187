"""The reference model: the fit behind every interval, test and effect after the choice.

It has every term offered and enough room in each curve (`room.py`) that the search cannot have
biased it, and errors that assume little (`reference_covariance`). What is reported is ordinary
inference on that fit, except that a question about a curve smooths that curve (`smoother.py`).
Quantiles take Satterthwaite's degrees of freedom.

References
----------
Leeb and Pötscher (2005), Model selection and inference: facts and fiction.

Bell and McCaffrey (2002), Bias reduction in standard errors for linear regression with multi-stage
samples.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arguments import listing
from ..formulas.absorption import plain_name
from ..formulas.columns import cells, columns_of_models
from ..formulas.syntax import Model, Term
from ..formulas.timeline import row_variables
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, RowIndex, factorize
from ..linalg.autoregression import Whitener
from ..linalg.covariance import AUTOREGRESSIVE, JACKKNIFE, Covariance, clustering_evidence
from ..linalg.design import Column, Design, Fill
from ..linalg.satterthwaite import FTest, SamplingErrors
from ..linalg.solution import Solution
from ..search.cov_type import covariance_of_fit, singleton_rows
from ..search.run import Outcome
from ..search.scoring import remedy_for_failure, score_models
from .candidate import fewest_absorbed
from .room import ReferenceSpline, rooms, with_splines
from .smoother import Smoother

SPARE_SHARE_OF_ROWS = 0.25  # robust errors fail when the leverages near 1
FEWEST_CLUSTERS = 10  # levels, for an absorbed factor to cluster the errors without evidence
_CLEAR_EVIDENCE = 1.645  # a normal deviate, at the 5% level
_FEWEST_ROBUST_DF = 20  # residuals, for robust errors where the family offers its own
_MANY_EVENTS = 5  # a row, with which Pearson's statistic is about chi-squared
_FEW_EVENTS = 5  # a parameter, below which a logit nears separation
_NEARLY_DEPENDENT = 1e7  # a magnification of rounding errors; R's lm would drop a column here
_LEVEL = 0.05  # of the test that a trend or a season improves the fit


@dataclass(frozen=True, eq=False)
class Estimator:
    """Coefficients with their errors. Contrasts are combinations of them, one in each row."""

    predictor: Predictor
    root: Floats  # takes the coordinates of `errors` to the coefficients
    errors: SamplingErrors
    smoothed: tuple[ReferenceSpline, ...] = ()

    def std_errors(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Each contrast's standard error and degrees of freedom."""
        combinations = contrasts @ self.root
        return np.sqrt(self.errors.variances(combinations)), self.errors.dfs(combinations)

    def test(self, contrasts: Floats) -> FTest:
        """The F test that some independent contrasts are all zero."""
        estimates = contrasts @ self.predictor.solution.coefficients
        return self.errors.test(contrasts @ self.root, estimates)


@dataclass(frozen=True)
class Reference:
    """A plain fit with its kind of errors, and an `Estimator` for each question.

    Attributes
    ----------
    outcome : Outcome
        The selection's, with the splines added to its encoding.
    model : Model
        The model as the search has it. The fit has `splines` in the place of its largest curves.
    predictor : Predictor
    covariance : Covariance
    splines : tuple of ReferenceSpline
    """

    outcome: Outcome
    model: Model
    predictor: Predictor
    covariance: Covariance
    splines: tuple[ReferenceSpline, ...] = ()
    _smoothed: dict[tuple[ReferenceSpline, ...], Estimator] = field(
        default_factory=dict, init=False
    )

    @classmethod
    def of(cls, outcome: Outcome) -> "Reference | None":
        """The roomiest model that can be fitted with rows to spare, if there is one."""
        for encoding, model, splines in rooms(outcome):
            is_only_candidate = (
                outcome.scores.comparable == [model] == outcome.request.search.models
            )
            if is_only_candidate:
                return cls.of_model(outcome, model)
            wider = replace(outcome, request=replace(outcome.request, learnt=encoding))
            try:
                predictor = _fit(wider, model, splines)
            except ValueError:  # too many columns, or the likelihood has no maximum
                if not encoding.is_in_memory:  # or a pass has failed
                    raise
                continue
            solution = predictor.solution
            n_rows = solution.df_resid + solution.span.rank  # those that the effects leave
            if solution.df_resid >= max(SPARE_SHARE_OF_ROWS * n_rows, 1):
                return cls(wider, model, predictor, reference_covariance(wider, predictor), splines)
        return None

    @classmethod
    def of_model(
        cls, outcome: Outcome, model: Model, splines: tuple[ReferenceSpline, ...] = ()
    ) -> "Reference":
        """Any model of the selection's terms, with the errors of a reference."""
        predictor = _fit(outcome, model, splines)
        if predictor.solution.df_resid < 1:
            raise ValueError(
                f"{model.formula} leaves no residuals, so it has no errors. Use smaller models."
            )
        return cls(outcome, model, predictor, reference_covariance(outcome, predictor), splines)

    # What to say of it

    @property
    def notes(self) -> list[str]:
        """What weakens everything that is estimated from it."""
        span = self.predictor.solution.span
        n_events = self.predictor.likelihood.family.n_events(self.predictor.design)
        notes = []
        if n_events < _FEW_EVENTS * span.rank:
            notes.append(
                f"The reference model has only {n_events:,.0f} events for its {span.rank} "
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
        if self.covariance.is_robust or self.covariance.is_named:
            return self.covariance.description
        return "the family's, widened for any overdispersion"

    @cached_property
    def n_places(self) -> int:
        """What divides every level, because the search tried so many places for a break."""
        return self.outcome.request.search.n_places(self.outcome.scores)

    def written(self, term: Term) -> Term:
        """One of its terms as the user wrote it."""
        offered = {spline.code: spline.offered for spline in self.splines}
        written = {spline.offered: spline.written for spline in self.splines}
        of_search = self.outcome.request.search.written(
            tuple(offered.get(code, code) for code in term)
        )
        return tuple(written.get(code, code) for code in of_search)

    def variables(self, codes: Iterable[str]) -> set[Any]:
        """The columns of the data that some of its factors use."""
        return {name for code in codes for name in row_variables(self.outcome.encoding, code)}

    # Its estimators

    @cached_property
    def plain(self) -> Estimator:
        """The estimator of the plain fit, for any question that is not about a spline."""
        return Estimator(
            self.predictor, self.predictor.solution.root, self.errors_of(self.predictor)
        )

    def for_coefficient(self, term: Term) -> Estimator:
        """The estimator for a term's coefficient, which smooths the splines it interacts with."""
        partners = {
            code for other in self.predictor.model.terms if set(term) < set(other) for code in other
        }
        return self.smoothing(
            [spline for spline in self.splines if term and spline.code in partners]
        )

    def for_change(self, changed: Collection[Any], held: Collection[Any]) -> Estimator:
        """For what a change in some variables does, while others are `held` at set values.

        It smooths the splines in the former, and those in the latter that interact with them.
        """
        if not self.splines:
            return self.plain
        terms = [term for term in self.predictor.model.terms if self.variables(term) & set(changed)]
        reached = [spline for spline in self.splines if any(spline.code in term for term in terms)]
        return self.smoothing(
            [spline for spline in reached if self.variables([spline.code]) & {*changed, *held}]
        )

    def smoothing(self, splines: Sequence[ReferenceSpline]) -> Estimator:
        """The estimator with some splines smoothed, and the others at their room."""
        smoothed = tuple(
            spline for spline in splines if self.smoother and spline in self.smoother.splines
        )
        if not smoothed or not self.smoother:
            return self.plain
        if smoothed not in self._smoothed:
            predictor, root = self.smoother.fit(smoothed)
            estimator = Estimator(predictor, root, self._errors_with_bias, smoothed)
            # Under a link such as the binomial's log, only the plain fit keeps its means in range.
            is_valid = (
                predictor.likelihood.is_gaussian
                or not np.isnan(predictor.means(predictor.encoding)).any()
            )
            self._smoothed[smoothed] = estimator if is_valid else self.plain
        return self._smoothed[smoothed]

    @cached_property
    def smoother(self) -> Smoother | None:
        """What smooths its splines; None if it has none, or no noise to smooth away."""
        solution = self.predictor.solution
        if not self.splines or solution.rss <= solution.triangle.rss_floor(np.inf):
            return None
        model = with_splines(self.model, self.splines, fine=True)
        start = solution.triangle.design
        if self.predictor.rho:  # a roomy curve takes up autocorrelation, and makes its rho too low
            rho = self.outcome.scores.table["rho"][self.outcome.scores.winner]
            start = Whitener.of(self.predictor.design, rho).whitened(self.predictor.design, rho)
        return Smoother.of(
            self.predictor, start, model, self.splines, fewest_absorbed(self.outcome)
        )

    @cached_property
    def errors_in_triangle(self) -> SamplingErrors:
        """The errors of the coordinates of the plain fit's triangle."""
        return self.plain.errors.along(self.predictor.solution.span.basis)

    @cached_property
    def pilot_errors(self) -> SamplingErrors:
        """The errors of the coordinates of the smoother's triangle."""
        assert self.smoother
        return self.errors_of(self.smoother.pilot)

    @cached_property
    def _errors_with_bias(self) -> SamplingErrors:
        assert self.smoother
        return self.pilot_errors.with_more(self.smoother.n_wiggles, self.smoother.dispersion)

    def on_common_errors(self, estimators: Sequence[Estimator]) -> list[Estimator]:
        """The same estimators, with roots in one set of coordinates, to tell their correlations."""
        if len(set(estimators)) == 1 or self.plain not in estimators:
            return list(estimators)
        assert self.smoother
        solution = self.smoother.unsmoothed
        root = np.pad(solution.root @ solution.span.basis.T, [(0, 0), (0, self.smoother.n_wiggles)])
        plain = Estimator(self.predictor, root, self._errors_with_bias)
        return [estimator if estimator.smoothed else plain for estimator in estimators]

    def in_plain_fit(self, estimator: Estimator, contrasts: Floats) -> Floats:
        """An estimator's contrasts, as contrasts of the plain fit."""
        if not estimator.smoothed:
            return contrasts
        assert self.smoother
        return contrasts @ self.smoother.room

    def errors_of(self, predictor: Predictor) -> SamplingErrors:
        return SamplingErrors.of(predictor.solution, self.covariance, self.dispersion_of(predictor))

    def dispersion_of(self, predictor: Predictor) -> float:
        if self.covariance.is_named:  # as statsmodels has it
            return predictor.likelihood.scale_of_llf(predictor.solution)
        return predictor.dispersion

    def with_solution(self, solution: Solution) -> "Reference":
        return replace(self, predictor=replace(self.predictor, solution=solution), splines=())


def _fit(outcome: Outcome, model: Model, splines: Sequence[ReferenceSpline]) -> Predictor:
    """Its encoding has the splines' fine twins too."""
    plain = with_splines(model, splines)
    encoding = outcome.encoding.reported([plain, with_splines(model, splines, fine=True)])
    return Predictor.fit(encoding, plain, outcome.likelihood, fewest_absorbed(outcome))


def require(outcome: Outcome, reference: Reference | None, needer: str) -> Reference:
    """The reference, or an error that says why there is none."""
    if reference:
        return reference
    needs = f"{needer} needs a reference model with every term"
    *_, (encoding, model, splines) = rooms(outcome)
    model = with_splines(model, splines)
    (laid_out,) = columns_of_models(encoding, [model])
    n_columns = len(laid_out.columns)
    if outcome.likelihood.failure and n_columns < (1 - SPARE_SHARE_OF_ROWS) * encoding.nobs:
        options = replace(outcome.request.options, criterion="aic", rule="min")
        request = replace(outcome.request, learnt=encoding, options=options, winner_only=True)
        (measure,) = score_models(request, [model]).measures
        if measure.failure:
            remedy = remedy_for_failure(request, model, measure)
            raise ValueError(f"{needs}, and that model {measure.failure}. {remedy}")
    raise ValueError(
        f"{needs} and a quarter of the rows to spare, and this search is too wide for one: it has "
        f"{n_columns:,} columns for {encoding.nobs:,} rows. Search fewer terms, choose on one part "
        "of the rows and test on the rest, or use effect for one regressor."
    )


# Its kind of errors


def reference_covariance(outcome: Outcome, predictor: Predictor) -> Covariance:
    """Which errors a fit gets after the choice. This is the only place that decides."""
    if outcome.covariance.is_named:  # by cov_type or groups
        return outcome.covariance
    fit = outcome.request.search.reader.own_fit(outcome.scores.winner)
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
    if _has_few_rows_of_many_events(predictor):
        return Covariance()
    return Covariance(outcome.likelihood.robust_kind)


def _has_few_rows_of_many_events(predictor: Predictor) -> bool:
    """Whether the residuals tell little of the noise, while the family tells much."""
    design = predictor.design
    if predictor.solution.df_resid >= _FEWEST_ROBUST_DF or design.weights is not None:
        return False
    return _MANY_EVENTS * design.nobs <= predictor.likelihood.family.n_events(design) < np.inf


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
        additions["season"] = 1.0 * np.equal.outer(
            range(1, timeline.season), ticks % timeline.season
        )

    notes = []
    for pattern, columns in additions.items():
        wider = _with_columns(reference, columns)
        if wider is None:
            continue
        changed = []
        for name, rows in contrasts.items():
            padded = np.pad(rows, [(0, 0), (0, len(columns))])
            before = reference.plain.test(rows).pvalue
            after = wider.plain.test(padded).pvalue
            shifts = padded @ wider.predictor.solution.coefficients
            shifts -= rows @ reference.predictor.solution.coefficients
            has_moved = len(rows) == 1 and abs(shifts[0]) > reference.plain.std_errors(rows)[0][0]
            if has_moved or (before < alpha) != (after < alpha):
                changed.append(f"{name} (p = {after:.2g} with it)")
        if changed:
            notes.append(
                f"The series has a {pattern} that the formula lacks. Adding it changes the "
                f"verdict, or the estimate by over a standard error, for {listing(changed)}. "
                f"Series that share a {pattern} look related even if they are not, so put it in "
                "the formula."
            )
    return notes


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

    before = predictor.solution
    if before.df_resid < 2 * len(added):
        return None
    try:
        solution = predictor.likelihood.solve(
            replace(design, filler=filler), (*before.columns, *names)
        )
    except ValueError:  # the likelihood has no maximum
        return None
    if solution.span.rank < before.span.rank + len(added):  # the formula has them, or some of them
        return None
    wider = reference.with_solution(solution)
    if not wider.plain.test(np.eye(len(solution.columns))[len(before.columns) :]).pvalue < _LEVEL:
        return None
    return wider
