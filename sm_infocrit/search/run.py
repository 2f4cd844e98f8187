"""Running a request, and the `Outcome` from which everything after the choice starts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..criteria.table import Statistics
from ..data.dataset import Dataset
from ..data.timeline import Timeline
from ..formulas.encoding import Encoding
from ..formulas.timeline import expressions_of, find_timeline, refuse_misread_time
from ..likelihoods.ar1 import AR1
from ..likelihoods.base import Likelihood
from ..likelihoods.glm import GLM
from ..likelihoods.least_squares import LeastSquares
from ..linalg.arrays import Bools, Floats
from ..linalg.covariance import Covariance
from .base import NO_WINNER, Request, Scores, Search, Space, preferred
from .options import Options
from .scoring import score_models

_DECISIVE_BIC = 4  # odds of about 7 to 1
_MOST_COLUMNS_WITH_AR1 = 500  # wider models take too long to fit for each rho unasked
_SPARE_ROWS_FOR_AR1 = 3  # for rho, the variance and one residual


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a selection found, with the request that it answered.

    It pickles without its encoding, which is learnt again on first use. `nobs` and `n_groups` are
    kept apart so that a summary needs no encoding.
    """

    request: Request
    scores: Scores
    nobs: int
    n_groups: int
    covariance: Covariance = field(default_factory=Covariance)  # of the candidates' fits
    progress: bool = True  # whether slow methods that have no such argument show a bar

    @property
    def encoding(self) -> Encoding:
        return self.request.encoding

    @property
    def timeline(self) -> Timeline | None:
        return self.request.dataset.timeline

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood of the chosen model."""
        return self.request.search.likelihood_of(self.scores.chosen, self.request.likelihood)

    @cached_property
    def statistics(self) -> Statistics:
        """What the table's criteria share. An older pickle lacks it, and finds it again."""
        statistics = self.scores.statistics or self.repeat().scores.statistics
        assert statistics
        return statistics

    def space(self) -> Space:
        """The candidates as columns of one design."""
        request = replace(self.request, learnt=self.encoding, likelihood=self.likelihood)
        return request.search.space(request, self.scores)

    def repeat(
        self,
        rows: Bools | None = None,
        *,
        responses: Mapping[str, Floats] | None = None,
        search: Search | None = None,
    ) -> "Outcome":
        """Run the selection again, scoring only the criterion that chooses.

        Parameters
        ----------
        rows : array of bool, optional
            A flag for each row of the data. The factors are learnt from these rows alone.
        responses : dict, optional
            By the code of each response, a column with a value for each row of the data. The
            errors stay independent or AR(1), as they were found.
        search : Search, optional
            Other candidates, made of the same factors.

        Returns
        -------
        Outcome
            Only its encoding knows of `rows` and `responses`, so it is not for pickling.
        """
        request = self.request
        encoding = self.encoding if rows is None else request.encode(rows)
        if responses is not None:
            encoding = replace(encoding, responses=dict(responses))
            request = replace(request, options=replace(request.options, errors=self.scores.errors))
        return run(replace(request, search=search or request.search, learnt=encoding))

    def refuse_mixed_scales(self, needer: str) -> None:
        if len(self.scores.comparable) < len(self.scores.models):
            raise ValueError(
                f"{needer} needs candidates whose errors are on one scale. Compare those with the "
                "chosen response and family alone, and call it on that."
            )


def new_request(search: Search, dataset: Dataset, options: Options) -> Request:
    """A request on a caller's data, with its rows put in time and its factors learnt."""
    expressions = expressions_of(search.models, dataset)
    trend = Request(search, dataset, options).trend()
    timeline = find_timeline(expressions, dataset, trend, options.errors == "ar1")
    dataset = replace(dataset, timeline=timeline)
    refuse_misread_time(expressions, dataset)
    request = Request(search, dataset, options)
    encoding = request.encode(refuse_mostly_missing=True)
    # Only now are the rows of a Dask DataFrame counted, so the encoding has the whole dataset.
    return replace(request, dataset=encoding.dataset, learnt=encoding)


def run(request: Request) -> Outcome:
    """Run the search, and run it again under AR(1) errors if those are decisively better."""
    encoding = request.encoding
    errors = request.options.errors or "iid"
    request = with_likelihood(request, errors)
    scores = replace(request.search.run(request), errors=errors)
    if request.may_switch_to_ar1():
        serial = with_likelihood(request, "ar1")
        margin = _margin_of_ar1(serial, scores)
        if margin > _DECISIVE_BIC:
            request = serial
            scores = request.search.run(request)
            remark = _remark_on_ar1(request, scores.criterion, margin)
            scores = replace(scores, errors="ar1", remarks=[remark, *scores.remarks])

    _, group_labels = encoding.groups
    n_groups = len(group_labels) if group_labels is not None else 0
    # Whatever runs on this request later wants only a winner.
    request = replace(request, progress=False, winner_only=True)
    return Outcome(request, scores, encoding.nobs, n_groups)


def with_likelihood(request: Request, errors: str) -> Request:
    """The request with the likelihood of its family, or else of some errors, "iid" or "ar1"."""
    options = request.options
    likelihood: Likelihood
    if options.family is not None:
        family = options.family_class.of(options.family)
        likelihood = GLM(options.sigma2, options.dk_params, family=family)
    elif errors == "ar1":
        timeline = request.dataset.timeline
        assert timeline
        timeline.require_steps("errors='ar1'")
        likelihood = AR1(None, options.dk_params, timeline=timeline)
    else:
        likelihood = LeastSquares(options.sigma2, options.dk_params)
    return replace(request, likelihood=likelihood)


def _margin_of_ar1(serial: Request, independent: Scores) -> float:
    """By how much AR(1) errors beat independent ones in bic; 0 where that cannot be told.

    The best bic under independent errors is set against the best under AR(1) errors among the
    models that are no larger. Autocorrelation calls for fewer terms, not more.
    """
    bic = independent.table["bic"]
    n_params = independent.table["n_params"]
    best = preferred(independent.table, "bic")
    if best == NO_WINNER or not np.isfinite(bic[best]):
        return 0.0
    if n_params.max() > _MOST_COLUMNS_WITH_AR1:
        return 0.0
    if n_params[best] + _SPARE_ROWS_FOR_AR1 > serial.encoding.nobs:
        return 0.0

    smaller = [independent.models[j] for j in np.flatnonzero(n_params <= n_params[best])]
    serial_bic = score_models(replace(serial, winner_only=True), smaller).table["bic"]
    return float(bic[best] - np.nanmin(serial_bic))


def _remark_on_ar1(request: Request, criterion: str, margin: float) -> str:
    timeline = request.dataset.timeline
    assert timeline
    return (
        f"The errors are taken as AR(1), and {criterion} chose: the rows are a time series by "
        f"{timeline.source}, and AR(1) errors beat independent ones by {margin:.1f} in bic. Pass "
        "errors='iid' to keep them independent."
    )
