"""The reference model: the one fit behind every interval, test and effect after the choice.

It has enough room that the search cannot have biased it, and errors that assume little. What is
reported is ordinary inference on that fit.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arguments import listing
from ..formulas.columns import cells
from ..formulas.syntax import Model
from ..likelihoods.predictor import Predictor, fewest_absorbed
from ..linalg.arrays import Floats, Ints, RowIndex, factorize
from ..linalg.covariance import AUTOREGRESSIVE, JACKKNIFE, Covariance
from ..linalg.design import MAX_COLUMNS, Column, Design, Fill
from ..linalg.satterthwaite import SamplingErrors
from ..linalg.solution import Solution
from ..search.base import preferred
from ..search.cov_type import covariance_of_fit, singleton_rows
from ..search.fits import Fitted
from ..search.run import Outcome
from ..search.sizes import Grid, points
from ..search.subsets import Subsets

SPARE_COLUMNS = 4  # fewer leave the search's bias in, and more only widen the intervals
SPARE_SHARE_OF_ROWS = 0.25  # robust errors fail when the leverages near 1
FEWEST_CLUSTERS = 10  # levels, for an absorbed factor to cluster the errors unasked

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
        """The roomiest model that the rows can bear; None if the search is too wide for any."""
        for model in _roomy_models(outcome):
            is_only_candidate = outcome.scores.peers == [model] == outcome.request.search.models
            try:
                reference = cls.of_model(outcome, model)
            except ValueError:  # too many columns, or the likelihood has no maximum
                if is_only_candidate:
                    raise
                continue
            solution = reference.predictor.solution
            n_rows = solution.df_resid + solution.span.rank  # those that the effects leave
            if solution.df_resid >= SPARE_SHARE_OF_ROWS * n_rows or is_only_candidate:
                return reference
        return None

    @classmethod
    def of_model(cls, outcome: Outcome, model: Model) -> "Reference":
        """Any model of the selection's terms, with the errors of a reference."""
        encoding = outcome.encoding.reported([model])
        predictor = Predictor.fit(encoding, model, outcome.likelihood, fewest_absorbed(outcome))
        if predictor.solution.df_resid < 1:
            raise ValueError(
                f"{model.formula} leaves no residuals, so it has no errors. Use smaller models."
            )
        return cls(outcome, predictor, errors_for(outcome))

    @property
    def description(self) -> str:
        """Its errors, in words."""
        if self.covariance.kind == JACKKNIFE and not self.covariance.is_named:
            return "by the largest absorbed factor (leave-one-level-out jackknife)"
        return _DESCRIPTIONS.get(self.covariance.kind, self.covariance.kind)

    @cached_property
    def errors(self) -> SamplingErrors:
        solution = self.predictor.solution
        dispersion = self.predictor.dispersion
        if self.covariance.is_named:  # as statsmodels has it
            dispersion = self.predictor.likelihood.scale_of_llf(solution)
        return SamplingErrors.of(solution, self.covariance, dispersion)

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


def errors_for(outcome: Outcome) -> Covariance:
    """Which errors apply after the choice. This is the only place that decides."""
    if outcome.covariance.is_named:  # by cov_type or groups
        return outcome.covariance
    search = outcome.request.search
    if isinstance(search, Fitted):
        fit = search.fits[outcome.scores.winner]
        if fit.cov_type != "nonrobust":
            return covariance_of_fit(fit, outcome.encoding)

    encoding = outcome.encoding
    factors = [factorize(cells(encoding, term))[0] for term in encoding.absorbed]
    if factors:
        largest = max(factors, key=np.max)
        singletons = singleton_rows(encoding, search.models)
        by_level = Covariance(JACKKNIFE, clusters=(largest,), singletons=singletons)
        if by_level.n_clusters(largest) >= FEWEST_CLUSTERS:
            return by_level

    timeline = outcome.timeline
    if timeline and (timeline.is_declared or outcome.scores.errors == "ar1"):
        chronology = timeline.chronology.take(encoding.rows)
        if (chronology.units >= 0).all() and chronology.repeated() is None:
            return Covariance(AUTOREGRESSIVE, chronology=chronology)
    if not outcome.likelihood.is_gaussian:  # skewed residuals need the larger correction
        return Covariance("HC3")
    return Covariance("HC2")


def _roomy_models(outcome: Outcome) -> Iterator[Model]:
    """The models that could be the reference, the best first."""
    search = outcome.request.search
    if isinstance(search, Subsets):
        yield search.terms.whole
    elif isinstance(search, Grid):
        yield from _roomy_sizes(outcome, search)
    else:
        yield search.joined(outcome.task, outcome.scores, outcome.scores.peers)


def _roomy_sizes(outcome: Outcome, grid: Grid) -> Iterator[Model]:
    """Sizes above those chosen, and above those that cp would choose; with ever less room."""
    scores = outcome.scores
    n_params = scores.table["n_params"]
    candidates = points(grid.placeholders, scores.labels)
    chosen = candidates[scores.winner]
    liberal = chosen
    cp = "group_cv" if "group_cv" in scores.table else "cp"  # its counterpart for rows in groups
    if cp in scores.table and preferred(scores.table, cp) >= 0:
        liberal = candidates[preferred(scores.table, cp)]

    def widths_along(name: str, point: dict[str, int]) -> dict[int, int]:
        """The parameters for each value of one placeholder, with the others as in `point`."""
        widths = {}
        for other, width in zip(candidates, n_params, strict=True):
            if other | {name: point[name]} == point:
                widths[other[name]] = width
        return widths

    # A placeholder such as a break date is no size. Its values are like listed models.
    sizes = []
    for name in grid.placeholders:
        widths = list(widths_along(name, chosen).values())
        if widths[0] < widths[-1]:
            sizes.append(name)

    larger = {name: max(chosen[name], liberal[name]) for name in sizes}
    attempts = [(larger, spare) for spare in range(SPARE_COLUMNS, -1, -1)]
    attempts.append(({name: chosen[name] for name in sizes}, 0))
    tried = []
    for start, spare in attempts:
        roomy = {}
        for name in sizes:
            widths_by_size = widths_along(name, chosen | start)
            wanted = widths_by_size[start[name]] + spare
            enough = [size for size, width in widths_by_size.items() if width >= wanted]
            roomy[name] = max(start[name], min(enough, default=max(widths_by_size)))
        if roomy in tried:
            continue
        tried.append(roomy)
        models = []
        for point, model in zip(candidates, scores.models, strict=True):
            if point | roomy == point:
                models.append(model)
        if len(models) == 1:
            yield models[0]
        elif len(models) < MAX_COLUMNS:
            yield models[0].with_terms(term for model in models for term in model.terms)


def omitted_time_notes(
    reference: Reference, contrasts: Mapping[str, Floats], alpha: float = 0.05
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
                f"The series has a {pattern} that the formula lacks. Adding it changes the verdict, "
                f"or the estimate by over a standard error, for {listing(changed)}. Series that "
                f"share a {pattern} look related even if they are not, so put it in the formula."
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
    if not wider.test(np.eye(len(solution.columns))[len(own.columns) :])[2] < 0.05:
        return None
    return wider
