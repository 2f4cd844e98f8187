"""A selection in the current format. Changing a key raises `FORMAT` and needs a reader."""

import copyreg
from dataclasses import replace
from typing import Any

from ..data.dataset import Dataset
from ..data.timeline import Timeline
from ..data.variables import Variables
from ..formulas.shorthand import Template
from ..formulas.syntax import Model
from ..linalg.chronology import Chronology
from ..linalg.covariance import Covariance
from ..search.base import Scores, Search
from ..search.fits import Fitted
from ..search.lists import Listed
from ..search.note import restore_notes, store_notes
from ..search.options import Options
from ..search.run import Outcome, Request, with_likelihood
from ..search.sizes import Grid
from ..search.subsets import Subsets
from .fits import portable_fit
from .format_2 import OldFamily, with_old_timeline
from .values import (
    FORMAT,
    pack_all,
    read_calendar,
    read_lag_orders,
    unpack_all,
    write_calendar,
    write_lag_orders,
)

Record = Outcome  # TRANSITION


def write_record(record: Outcome) -> dict[str, Any]:
    scores, covariance, chronology = record.scores, record.covariance, record.covariance.chronology
    return {
        "format": FORMAT,
        "request": write_request(record.request),
        "scores": {
            "labels": scores.labels,
            "models": list(map(_write_model, scores.models)),
            "table": scores.table,
            "criterion": scores.criterion,
            "winner": scores.winner,
            "undefined": scores.undefined,
            "remarks": store_notes(scores.remarks),
            "errors": scores.errors,
        },
        "covariance": {
            "kind": covariance.kind,
            "keywords": covariance.keywords,
            "clusters": covariance.clusters,
            "chronology": chronology and (chronology.units, chronology.ticks),
            "use_t": covariance.use_t,
            "is_named": covariance.is_named,
            "singletons": covariance.singletons,
            "uses_observed_information": covariance.uses_observed_information,
        },
        "nobs": record.nobs,
        "n_groups": record.n_groups,
    }


def read_record(state: dict[str, Any]) -> Record:
    scores, covariance = state["scores"], state["covariance"]
    return Outcome(
        with_likelihood(read_request(state["request"]), scores["errors"]),
        Scores(
            labels=scores["labels"],
            models=[Model(*model) for model in scores["models"]],
            table=scores["table"],
            criterion=scores["criterion"],
            winner=scores["winner"],
            undefined=scores["undefined"],
            remarks=restore_notes(scores["remarks"]),
            errors=scores["errors"],
        ),
        state["nobs"],
        state["n_groups"],
        Covariance(
            kind=covariance["kind"],
            keywords=covariance["keywords"],
            clusters=covariance["clusters"],
            chronology=covariance["chronology"] and Chronology(*covariance["chronology"]),
            use_t=covariance["use_t"],
            is_named=covariance["is_named"],
            # Format 2 had neither of these.
            singletons=covariance.get("singletons"),
            uses_observed_information=covariance.get("uses_observed_information", False),
        ),
    )


def write_request(request: Request) -> dict[str, Any]:
    dataset, options = request.dataset, request.options
    return {
        "search": _write_search(request.search),
        "columns": dataset.variables.columns,
        "names": pack_all(dataset.variables.names),
        "index": dataset.variables.index,
        "roles": dataset.roles,
        "excluded": dataset.excluded,
        "given": dataset.given,
        "timeline": dataset.timeline and _write_timeline(dataset.timeline),
        "criterion": options.criterion,
        "sigma2": options.sigma2,
        "dk_params": options.dk_params,
        "rule": options.rule,
        "family": options.family,
        "errors": options.errors,
        "absorbed": options.absorbed,
        "most_dummies": options.most_dummies,
        "fits_as_format_2": options.family_class is OldFamily,
    }


def read_request(state: dict[str, Any]) -> Request:
    variables = Variables(state["columns"], unpack_all(state["names"]), state["index"])
    options = Options(
        criterion=state["criterion"],
        sigma2=state["sigma2"],
        dk_params=state["dk_params"],
        rule=state["rule"],
        family=state["family"],
        errors=state["errors"],
        absorbed=state["absorbed"],
        most_dummies=state["most_dummies"],
    )
    if state.get("fits_as_format_2", state["family"] is not None):
        options = replace(options, family_class=OldFamily)
    dataset = Dataset(variables, state["roles"], state["excluded"], state["given"])
    if state.get("timeline"):
        dataset = replace(dataset, timeline=_read_timeline(state["timeline"]))
    request = Request(_read_search(state["search"]), dataset, options)
    if "timeline" not in state:  # format 2
        return with_old_timeline(request)
    return request


def _write_timeline(timeline: Timeline) -> dict[str, Any]:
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


def _read_timeline(state: dict[str, Any]) -> Timeline:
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


def _write_search(search: Search) -> dict[str, Any]:
    if isinstance(search, Subsets):
        whole, keep = _write_model(search.terms.whole), search.terms.model(()).term_names
        return {
            "whole": whole,
            "keep": keep,
            "method": search.method,
            "max_terms": search.max_terms,
            "n_best": search.n_best,
        }
    assert isinstance(search, Listed)
    stored = {"models": list(map(_write_model, search.models)), "labels": search.labels}
    if isinstance(search, Grid):
        template = {
            "template": search.template.formula,
            "shadowed": sorted(search.template.columns),
        }
        return (
            stored
            | template
            | {"placeholders": search.placeholders, "is_default": search.is_default}
        )
    if isinstance(search, Fitted):
        return stored | {
            "fits": [portable_fit(fit, search.frame) for fit in search.fits],
            "frame": search.frame,
        }
    return stored


def _read_search(state: dict[str, Any]) -> Search:
    if "whole" in state:
        return Subsets.of(
            Model(*state["whole"]),
            state["keep"],
            state["method"],
            state["max_terms"],
            state["n_best"],
        )
    models, labels = [Model(*model) for model in state["models"]], state["labels"]
    if "template" in state:
        template = Template(
            state["template"], frozenset(state["placeholders"]), frozenset(state["shadowed"])
        )
        return Grid(models, labels, template, state["placeholders"], state["is_default"])
    return (
        Fitted(models, labels, state["fits"], state["frame"])
        if "fits" in state
        else Listed(models, labels)
    )


copyreg.pickle(Outcome, lambda outcome: (read_record, (write_record(outcome),)))
copyreg.pickle(Request, lambda request: (read_request, (write_request(request),)))
