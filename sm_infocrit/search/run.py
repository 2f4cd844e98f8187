"""A selection from its request to its outcome."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.timeline import Timeline
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.timeline import (
    LAG_TIMES,
    expressions_of,
    find_timeline,
    lagged_response,
    refuse_misread_time,
)
from ..likelihoods.ar1 import AR1
from ..likelihoods.base import Likelihood
from ..likelihoods.glm import GLM
from ..likelihoods.least_squares import LeastSquares
from ..linalg.arrays import Bools
from ..linalg.covariance import Covariance
from ..linalg.glm import Family
from .base import Scores, Search, Space, Task, preferred
from .options import Options
from .scoring import measure_models

_DECISIVE_BIC = 4
_MOST_COLUMNS_WITH_AR1 = 500


@dataclass(frozen=True)
class Request:
    """All that the caller asked for, with a copy of the data. It can run again on other rows."""

    search: Search
    dataset: Dataset
    options: Options
    is_stored: bool = False  # it has run before, so it has its timeline and is not checked again

    def __post_init__(self) -> None:
        if self.is_stored or self.dataset.timeline:
            return
        expressions = expressions_of(self.search.models, self.dataset)
        has_ar1 = self.options.errors == "ar1"
        timeline = find_timeline(expressions, self.dataset, self.trend(), has_ar1)
        dataset = replace(self.dataset, timeline=timeline)
        refuse_misread_time(expressions, dataset)
        object.__setattr__(self, "dataset", dataset)

    def encode(self, rows: Bools | None = None) -> Encoding:
        family = self.options.family
        return Encoding.learn(
            self.search.models,
            self.dataset,
            self.options.absorbed,
            rows,
            takes_labels=family is not None and Family.of(family).kind == "binomial",
            refuses_remnant=rows is None and not self.is_stored,
        )

    def trend(self) -> Any:
        """The one variable whose degree is chosen, if there is one."""
        variables = self.dataset.variables
        names: set[Any] = set()
        for code in self.search.varying(self.search.models[-1]):
            if code in self.dataset.given:
                continue
            expression = Expression.of(code, variables)
            if not expression.looks_back():
                names.update(filter(variables.has_rows, expression.syntax.variables))
        return names.pop() if len(names) == 1 else None

    def likelihood(self, errors: str | None, timeline: Timeline | None) -> Likelihood:
        options = self.options
        if options.family is not None:
            family = Family.of(options.family, options.fits_as_format_2)
            return GLM(options.sigma2, options.dk_params, family=family)
        if errors != "ar1":
            return LeastSquares(options.sigma2, options.dk_params)
        assert timeline
        timeline.require_steps("errors='ar1'")
        return AR1(None, options.dk_params, timeline=timeline)

    def run(
        self,
        encoding: Encoding,
        timeline: Timeline | None,
        progress: bool = False,
        is_brief: bool = False,
    ) -> "Outcome":
        errors = self.options.errors or "iid"
        task = Task(encoding, self.likelihood(errors, timeline), self.options, progress, is_brief)
        scores = replace(self.search.run(task), errors=errors)
        if timeline and self.may_switch_to_ar1(encoding, timeline):
            serial = replace(task, likelihood=self.likelihood("ar1", timeline))
            if reason := case_for_ar1(serial, scores, timeline):
                task, scores = serial, self.search.run(serial)
                scores = replace(scores, errors="ar1", remarks=[reason, *scores.remarks])
        return Outcome(
            self,
            encoding,
            timeline,
            self.search.likelihood_of(scores.chosen, task.likelihood),
            scores,
        )

    def may_switch_to_ar1(self, encoding: Encoding, timeline: Timeline | None) -> bool:
        """On rows that are not a time series, a rough curve would pass for autocorrelation."""
        options, search = self.options, self.search
        is_open = (
            replace(options, dk_params=0) == Options()
            and "groups" not in self.dataset.roles
            and len({model.responses for model in search.models}) == 1
        )
        if not (is_open and timeline and search.is_quick_to_refit):
            return False
        is_dated = timeline.calendar is not None and timeline.source != LAG_TIMES
        if not is_dated or timeline.is_panel or timeline.has_repeats:
            return False
        return not lagged_response(encoding, search.models[0]) and bool(
            (timeline.chronology.units[encoding.rows] >= 0).all()
        )


def case_for_ar1(serial: Task, independent: Scores, timeline: Timeline) -> str | None:
    """Why AR(1) errors are taken, if they beat independent ones decisively."""
    bic, n_params = independent.table["bic"], independent.table["n_params"]
    best = preferred(independent.table, "bic")
    if (
        best < 0
        or not np.isfinite(bic[best])
        or n_params.max() > _MOST_COLUMNS_WITH_AR1
        or n_params[best] + 3 > serial.encoding.nobs
    ):
        return None
    smaller = [
        model
        for model, count in zip(independent.models, n_params, strict=True)
        if count <= n_params[best]
    ]
    margin = bic[best] - np.nanmin(
        measure_models(replace(serial, is_brief=True), smaller).table["bic"]
    )
    if not margin > _DECISIVE_BIC:
        return None
    return (
        "The errors are taken as AR(1), and bic chose: the rows are a time series by "
        f"{timeline.source}, and AR(1) errors beat independent ones by {margin:.1f} in bic. Pass "
        "errors='iid' to keep them independent."
    )


@dataclass(frozen=True)
class Outcome:
    request: Request
    encoding: Encoding
    timeline: Timeline | None
    likelihood: Likelihood
    scores: Scores
    covariance: Covariance = field(default_factory=Covariance)

    @property
    def task(self) -> Task:
        return Task(self.encoding, self.likelihood, self.request.options, is_brief=True)

    def refuse_mixed_scales(self, needer: str) -> None:
        if len(self.scores.peers) < len(self.scores.models):
            raise ValueError(
                f"{needer} needs candidates whose errors are on one scale. Compare those with the "
                "chosen response and family alone, and call it on that."
            )

    def space(self) -> Space:
        return self.request.search.space(self.task, self.scores)
