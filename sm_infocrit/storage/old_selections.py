"""Readers of the selections of formats 1 and 2.

A selection opens with the rows, table and fit that it was made with, so the rules of its day that
have since changed are kept here.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset, Table
from ..data.timeline import (
    INDEX,
    Calendar,
    LagOrder,
    Timeline,
    as_times,
    chronology_of,
    dates_of_codes,
    is_dated,
)
from ..data.values import as_column
from ..data.variables import Variables
from ..formulas.shorthand import Template
from ..formulas.syntax import parse
from ..formulas.timeline import LAG_TIMES, expressions_of, is_count, lag_calls
from ..inference.average.average import Average
from ..linalg.chronology import Chronology
from ..linalg.covariance import Covariance
from ..linalg.family import Family
from ..search.base import Request, Scores, Search
from ..search.cov_type import ALIASES
from ..search.fits import fitted_search, on_all_rows
from ..search.lists import Listed
from ..search.note import Kind, Note
from ..search.options import Options
from ..search.run import Outcome, with_likelihood
from ..search.sizes import Grid
from ..search.terms.subsets import Subsets
from .old_fits import upgrade_values
from .selections import read_covariance, read_request, read_scores, write_notes
from .values import State, unpack_all

_MOST_DUMMIES_1 = 5000  # a fit of format 1 had dummies for a factor of up to so many levels
_FEWEST_DAYS_BETWEEN_MONTHS = 25
_MOST_STEPS_BETWEEN_NEIGHBOURS = 3
_DAYS_OVER_A_WEEKEND = 3
# Only the sentences of notes were stored, so their words tell the kind.
_KINDS_BY_WORDS = {
    "are autocorrelated": Kind.AUTOCORRELATION,
    "fits the response exactly": Kind.EXACT_FIT,
    "nearly dependent": Kind.NEAR_DEPENDENCE,
    "Separation": Kind.SEPARATION,
    "top of the range": Kind.TOP_OF_RANGE,
}


def read_old_outcome(state: State) -> Outcome:
    outcome = _read_format_1(state) if state["format"] == 1 else _read_format_2(state)
    request = outcome.request
    dataset = replace(request.dataset, timeline=_old_timeline(request))
    request = with_likelihood(replace(request, dataset=dataset), outcome.scores.errors)
    return replace(outcome, request=request)


def read_old_notes(sentences: Iterable[str]) -> list[str]:
    notes: list[str] = []
    for sentence in sentences:
        kinds = (kind for words, kind in _KINDS_BY_WORDS.items() if words in sentence)
        notes.append(Note(sentence, next(kinds, Kind.OTHER)))
    return notes


# Format 2 had the layout of the current one, without some keys.


def _read_format_2(state: State) -> Outcome:
    request = state["request"]
    request = request | {"names": upgrade_values(request["names"]), "timeline": None}
    request["search"] = request["search"] | {"sizes": []}
    if request["family"] is not None:
        request["family_class"] = OldFamily
    scores = state["scores"] | {
        "remarks": write_notes(read_old_notes(state["scores"]["remarks"])),
        "method": request["search"].get("method", ""),
    }
    covariance = state["covariance"] | {"singletons": None, "uses_observed_information": False}
    return Outcome(
        read_request(request),
        read_scores(scores),
        state["nobs"],
        state["n_groups"],
        read_covariance(covariance),
    )


@dataclass(frozen=True)
class OldFamily(Family):
    """A family as format 2 fitted it."""

    scales_separated_rows = False

    @cached_property
    def edges(self) -> tuple[float, ...]:
        """It did not search along the edge of a link."""
        return ()

    def exact_curvatures(self, response: Any, means: Any) -> None:
        """Its sandwiches used the expected information."""
        return None


class OldAverage:
    """What an `Average` of format 2 opens as, until it has its state and becomes one."""

    def __setstate__(self, state: State) -> None:
        self.__class__ = Average  # type: ignore[assignment]
        self.__setstate__(state | {"outcome": read_old_outcome(state["record"])})


# Format 1 stored the formulas as text, and the weights and groups of the rows fitted only.


def _read_format_1(state: State) -> Outcome:
    stored = state["candidates"]
    sample = stored["sample"]
    rows = sample["rows"]
    nobs = int(rows.sum())
    search, dataset = _read_search_1(stored)

    roles = {}
    n_groups = 0
    if sample["weights"] is not None:
        roles["weights"] = on_all_rows(pd.Series(sample["weights"]), rows)
    if sample["group_labels"] is not None:
        roles["groups"] = on_all_rows(pd.Series(sample["group_labels"][sample["groups"]]), rows)
        n_groups = len(sample["group_labels"])
    with_roles = Dataset.read(dataset.variables, Table(None), roles)
    dataset = replace(with_roles, excluded={"dropped": ~rows}, given=dataset.given)

    asked = stored["options"]
    options = Options(
        criterion=asked["criterion"],
        sigma2=asked["sigma2"],
        dk_params=asked["dk_params"],
        errors="iid",
        most_dummies=_MOST_DUMMIES_1,
    )
    scores = Scores(
        stored["labels"], search.models, stored["columns"], asked["criterion"], state["winner"]
    )
    if isinstance(search, Subsets):
        models = [search.terms.model(subset) for subset in stored["subsets"]]
        scores = replace(scores, models=models, method=stored["plan"]["method"])
    covariance = _read_covariance_1(asked["cov_type"], dict(asked["cov_kwds"] or {}), nobs)
    return Outcome(Request(search, dataset, options), scores, nobs, n_groups, covariance)


def _read_search_1(stored: State) -> tuple[Search, Dataset]:
    labels = stored["labels"]
    names = unpack_all(upgrade_values(stored["snapshot"]["names"]))
    variables = Variables(stored["snapshot"]["columns"], names, stored["sample"]["index"])
    if "fits" in stored:
        return fitted_search(stored["fits"], labels, variables.frame(), stored["sample"]["rows"])

    search: Search
    if "template" in stored:
        placeholders = tuple(stored["placeholders"])
        shadowed = frozenset(stored["shadowed"])
        template = Template(stored["template"], frozenset(placeholders), shadowed, False)
        search = Grid.of(template, placeholders, labels, is_default=False)
    elif stored.get("plan"):
        plan = stored["plan"]
        whole = parse(plan["formula"], False)
        search = Subsets.of(whole, plan["keep"], plan["method"], plan["max_terms"], plan["n_best"])
    else:
        search = Listed([parse(formula, False) for formula in stored["formulas"]], labels)
    return search, Dataset(variables)


def _read_covariance_1(kind: str | None, keywords: dict[str, Any], nobs: int) -> Covariance:
    """As statsmodels read them: time was the order of the rows, and a unit a run of them."""
    if kind is None:
        return Covariance()
    kind = ALIASES.get(kind, kind)
    groups = keywords.pop("groups", None)
    times = keywords.pop("time", None)
    use_t = keywords.pop("use_t", kind == "nonrobust")

    clusters: tuple[Any, ...] = ()
    chronology = None
    if kind.startswith("cluster"):
        clusters = tuple(np.reshape(groups, (nobs, -1)).T)
    elif kind == "HAC":
        chronology = Chronology.of_row_order(np.zeros(nobs, dtype=np.int64))
    elif kind.startswith("hac-"):
        if groups is None or kind == "hac-groupsum":
            starts = np.diff(times) < 0
        else:
            starts = np.diff(groups) != 0
        runs = np.append(0, np.cumsum(starts))
        clusters = (runs,)
        if kind == "hac-panel":
            chronology = Chronology.of_row_order(runs)
        else:
            chronology = Chronology(runs, times)
    return Covariance(kind, keywords, clusters, chronology, use_t, is_named=True)


# Neither format stored a timeline. Lags crossed groups unless `time=` was given, and ignored the
# index. Calendars knew only fixed steps, days, Monday-to-Friday weeks and months.


def _old_timeline(request: Request) -> Timeline | None:
    dataset = request.dataset
    variables = dataset.variables
    expressions = expressions_of(request.search.models, dataset)
    calls = lag_calls(expressions, variables)
    timed_calls = [call for call in calls if call.times is not None]
    orders = {call.time_code: LagOrder(calendar=_old_calendar(call.times)) for call in timed_calls}

    def timeline_of(times: Any, source: str, name: Any) -> Timeline:
        times = as_times(times, source)
        calendar = _old_calendar(times)
        chronology = chronology_of(times, units, calendar, source)
        return Timeline(chronology, source, times, calendar, name, unit_names, lag_orders=orders)

    if "time" in dataset.roles:
        name = dataset.roles["time"]
        unit_names = _old_unit_names(dataset)
        units = [variables[unit] for unit in unit_names]
        orders[None] = LagOrder(unit_names, name, calendar=_old_calendar(variables[name]))
        return timeline_of(variables[name], "time=", name)

    has_ar1 = request.options.errors == "ar1"
    units, unit_names = next(((c.units, c.unit_names) for c in calls if c.units), ([], ()))
    if has_ar1 and not units and "groups" in dataset.roles:
        units = [dataset.column("groups")]
        unit_names = (dataset.roles["groups"],)
    if timed_calls:
        return timeline_of(timed_calls[0].times, LAG_TIMES, timed_calls[0].time_name)

    is_needed = has_ar1 or any(expression.looks_back() for expression in expressions)
    if is_dated(variables.index):
        timeline = timeline_of(variables.index, INDEX, None)
        if not timeline.has_repeats:
            return timeline
    trend = request.trend()
    if trend is not None and np.ndim(variables[trend]) == 1:
        column = as_column(variables[trend], trend)
        if is_dated(column) or is_count(column, has_ar1):
            timeline = timeline_of(column, str(trend), trend)
            if not timeline.has_repeats:
                return replace(timeline, is_declared=is_needed or is_dated(column))
    return Timeline.of_row_order(len(dataset), units, unit_names) if is_needed else None


def _old_unit_names(dataset: Dataset) -> tuple[Any, ...]:
    roles = dataset.roles
    if "groups" in roles:
        return (roles["groups"],)
    if "absorb" in roles and dataset.variables[roles["time"]].dropna().duplicated().any():
        return (roles["absorb"],)
    return ()


def _old_calendar(values: Any) -> Calendar | None:
    """The calendar that an old release found; None where there was no regular step."""
    times = as_times(values, "time").dropna().drop_duplicates().sort_values()
    try:
        calendar = Calendar.learn(times, "time")
    except ValueError:
        return None
    if not isinstance(calendar.origin, pd.Timestamp):
        return calendar  # only the rules for dates have changed
    dates = times if is_dated(times) else dates_of_codes(times)
    old = replace(calendar, step=1, offset=_old_offset(pd.DatetimeIndex(dates).tz_localize(None)))
    distances = np.diff(np.unique(old.ticks(times, "time")))
    step = int(np.gcd.reduce(distances)) or 1
    if len(distances) and distances.min() > _MOST_STEPS_BETWEEN_NEIGHBOURS * step:
        return None
    old = replace(old, step=step)
    if np.array_equal(old.ticks(times, "time"), calendar.ticks(times, "time")):
        return calendar  # which also knows on what day of the month the series is dated
    return old


def _old_offset(local: pd.DatetimeIndex) -> Any:
    days = local.to_numpy().astype("M8[D]")
    gaps = np.diff(days).astype(int)
    if (gaps == 0).any():
        return None
    step = np.gcd.reduce(gaps)
    if len(gaps) and gaps.min() >= _FEWEST_DAYS_BETWEEN_MONTHS and local.to_period("M").is_unique:
        moves_through_month = local.day.nunique() > 1 and not local.is_month_end.all()
        if step >= _FEWEST_DAYS_BETWEEN_MONTHS and moves_through_month:
            return pd.offsets.Day()
        return pd.DateOffset(months=1)
    if step == 1 and np.is_busday(days).all() and (gaps == _DAYS_OVER_A_WEEKEND).any():
        return pd.offsets.BusinessDay()
    return pd.offsets.Day()
