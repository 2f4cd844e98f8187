"""How a `Request` and an `Outcome` pickle: as plain values, written field by field.

So classes can change without breaking what is stored. Changing a key here raises `FORMAT`, and
needs a reader in `old_selections.py`.
"""

import copyreg
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..criteria.table import Statistics
from ..data.dataset import Dataset
from ..data.timeline import Timeline
from ..data.variables import Variables
from ..formulas.shorthand import Template
from ..formulas.syntax import Model
from ..inference.room import KEEPS_CURVES
from ..linalg.chronology import Chronology
from ..linalg.covariance import Covariance
from ..linalg.family import Family
from ..partitioned.storage import read_partitioned, write_partitioned
from ..search.base import Request, Scores, Search
from ..search.fits import UserFits
from ..search.lists import Listed
from ..search.note import Kind, Note, kind_of
from ..search.options import Options
from ..search.run import Outcome, with_likelihood
from ..search.sizes import Grid
from ..search.terms.formula_terms import sizes_from_stored
from ..search.terms.subsets import Subsets
from .fits import portable_fit
from .values import (
    FORMAT,
    State,
    format_of,
    pack_all,
    read_calendar,
    read_lag_orders,
    unpack_all,
    write_calendar,
    write_lag_orders,
)

_STATISTICS = ("nobs", "mallows_sigma2", "quasi_scale")  # those that are used after the choice


def register_reducers() -> None:
    """Have pickle use this module, so that whatever holds an outcome need not know of it."""
    copyreg.pickle(Outcome, lambda outcome: (read_outcome, (write_outcome(outcome),)))
    copyreg.pickle(Request, lambda request: (read_request, (write_request(request),)))


def write_outcome(outcome: Outcome) -> State:
    return {
        "format": FORMAT,
        "request": write_request(outcome.request),
        "scores": _write_scores(outcome.scores),
        "covariance": _write_covariance(outcome.covariance),
        "nobs": outcome.nobs,
        "n_groups": outcome.n_groups,
    }


def read_outcome(state: State) -> Outcome:
    format_of(state)
    scores = read_scores(state["scores"])
    request = with_likelihood(read_request(state["request"]), scores.errors)
    covariance = read_covariance(state["covariance"])
    return Outcome(request, scores, state["nobs"], state["n_groups"], covariance)


def write_request(request: Request) -> State:
    dataset = request.dataset
    options = request.options
    partitioned = None
    if dataset.partitions:
        partitioned = write_partitioned(request.encoding)
        dataset = Dataset(Variables({}, {}, dataset.variables.index))
    state = {
        "format": FORMAT,
        "search": _write_search(request.search),
        "partitioned": partitioned,
        "columns": dataset.variables.columns,
        "names": pack_all(dataset.variables.names),
        "index": dataset.variables.index,
        "roles": dataset.roles,
        "excluded": dataset.excluded,
        "given": dataset.given,
        "timeline": _write_timeline(dataset.timeline),
        "criterion": options.criterion,
        "sigma2": options.sigma2,
        "dk_params": options.dk_params,
        "rule": options.rule,
        "family": options.family,
        "errors": options.errors,
        "absorbed": options.absorbed,
        "most_dummies": options.most_dummies,
    }
    if options.family_class is not Family:
        state["family_class"] = options.family_class
    return state


def read_request(state: State) -> Request:
    dataset = Dataset(
        Variables(state["columns"], unpack_all(state["names"]), state["index"]),
        roles=state["roles"],
        excluded=state["excluded"],
        given=state["given"],
        timeline=_read_timeline(state["timeline"]),
    )
    options = Options(
        criterion=state["criterion"],
        sigma2=state["sigma2"],
        dk_params=state["dk_params"],
        rule=state["rule"],
        family=state["family"],
        errors=state["errors"],
        absorbed=state["absorbed"],
        most_dummies=state["most_dummies"],
        family_class=state.get("family_class", Family),
    )
    search = _read_search(state["search"], state.get("format", 3))
    if state.get("partitioned"):
        encoding = read_partitioned(state["partitioned"])
        # The passes in format 3 are those of a reference with the curves as they were searched.
        encoding.survey.summaries.setdefault(KEEPS_CURVES, "format" not in state)
        return Request(search, encoding.dataset, options, learnt=encoding)
    return Request(search, dataset, options)


def write_notes(notes: Iterable[str]) -> list[tuple[str, str]]:
    return [(str(note), kind_of(note).value) for note in notes]


def read_notes(stored: Iterable[tuple[str, str]]) -> list[str]:
    return [Note(text, Kind(kind)) for text, kind in stored]


def _write_scores(scores: Scores) -> State:
    statistics = scores.statistics
    return {
        "statistics": statistics and {name: getattr(statistics, name) for name in _STATISTICS},
        "labels": scores.labels,
        "models": [_write_model(model) for model in scores.models],
        "table": scores.table,
        "criterion": scores.criterion,
        "winner": scores.winner,
        "undefined": scores.undefined,
        "remarks": write_notes(scores.remarks),
        "errors": scores.errors,
        "method": scores.method,
    }


def read_scores(state: State) -> Scores:
    statistics = state.get("statistics")
    return Scores(
        statistics=statistics and Statistics(**statistics),
        labels=state["labels"],
        models=[Model(*model) for model in state["models"]],
        table=state["table"],
        criterion=state["criterion"],
        winner=state["winner"],
        undefined=state["undefined"],
        remarks=read_notes(state["remarks"]),
        errors=state["errors"],
        method=state["method"],
    )


def _write_covariance(covariance: Covariance) -> State:
    chronology = None
    if covariance.chronology is not None:
        chronology = (covariance.chronology.units, covariance.chronology.ticks)
    return {
        "kind": covariance.kind,
        "keywords": covariance.keywords,
        "clusters": covariance.clusters,
        "chronology": chronology,
        "use_t": covariance.use_t,
        "is_named": covariance.is_named,
        "singletons": covariance.singletons,
        "uses_observed_information": covariance.uses_observed_information,
        "refits_groups": covariance.refits_groups,
    }


def read_covariance(state: State) -> Covariance:
    chronology = Chronology(*state["chronology"]) if state["chronology"] is not None else None
    return Covariance(
        kind=state["kind"],
        keywords=state["keywords"],
        clusters=state["clusters"],
        chronology=chronology,
        use_t=state["use_t"],
        is_named=state["is_named"],
        singletons=state["singletons"],
        uses_observed_information=state["uses_observed_information"],
        refits_groups=state.get("refits_groups", False),
    )


def _write_timeline(timeline: Timeline | None) -> State | None:
    if timeline is None:
        return None
    return {
        "units": timeline.chronology.units,
        "ticks": timeline.chronology.ticks,
        "source": timeline.source,
        "times": timeline.times,
        "calendar": write_calendar(timeline.calendar),
        "time_name": timeline.time_name,
        "unit_names": timeline.unit_names,
        "is_declared": timeline.is_declared,
        "lag_orders": write_lag_orders(timeline.lag_orders),
    }


def _read_timeline(state: State | None) -> Timeline | None:
    if state is None:
        return None
    return Timeline(
        chronology=Chronology(state["units"], state["ticks"]),
        source=state["source"],
        times=state["times"],
        calendar=read_calendar(state["calendar"]),
        time_name=state["time_name"],
        unit_names=state["unit_names"],
        is_declared=state["is_declared"],
        lag_orders=read_lag_orders(state["lag_orders"]),
    )


def _write_model(model: Model) -> tuple[Any, ...]:
    return model.responses, model.terms, model.text


def _write_search(search: Search) -> State:
    """Its keys tell the kind: "whole" for subsets, "template" for a grid, "fits" for results."""
    if isinstance(search, Subsets):
        return {
            "whole": _write_model(search.terms.whole),
            "keep": search.terms.kept_names,
            "sizes": search.terms.stored_sizes(),
            "method": search.method,
            "max_terms": search.max_terms,
            "n_best": search.n_best,
        }
    assert isinstance(search, Listed)
    state = {"models": [_write_model(model) for model in search.models], "labels": search.labels}
    if isinstance(search, Grid):
        return state | {
            "template": search.template.formula,
            "shadowed": sorted(search.template.columns),
            "placeholders": search.placeholders,
            "is_default": search.is_default,
        }
    if isinstance(search, UserFits):
        fits = [portable_fit(fit, search.frame) for fit in search.fits]
        return state | {"fits": fits, "frame": search.frame}
    return state


def _read_search(state: State, stored_format: int) -> Search:
    if "whole" in state:
        whole = Model(*state["whole"])
        sizes = sizes_from_stored(state["sizes"])
        if stored_format < 4:  # any default degree could win, so it stays on offer as if listed
            for term in filter(lambda term: "poly(" in ":".join(term), sizes):
                sizes[term] = replace(sizes[term], is_default=False)
        return Subsets.of(
            whole, state["keep"], state["method"], state["max_terms"], state["n_best"], sizes
        )
    models = [Model(*model) for model in state["models"]]
    labels = state["labels"]
    if "template" in state:
        placeholders = state["placeholders"]
        shadowed = frozenset(state["shadowed"])
        template = Template(state["template"], frozenset(placeholders), shadowed)
        return Grid(models, labels, template, placeholders, state["is_default"])
    if "fits" in state:
        return UserFits(models, labels, state["fits"], state["frame"])
    return Listed(models, labels)
