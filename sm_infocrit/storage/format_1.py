"""Reading a selection of format 1, with the rows, table and errors that it was made with."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset, Table
from ..data.variables import Variables
from ..formulas.shorthand import Template
from ..formulas.syntax import parse
from ..linalg.chronology import Chronology
from ..linalg.covariance import Covariance
from ..search.base import Scores, Search
from ..search.cov_type import ALIASES
from ..search.fits import fitted_search, on_all_rows
from ..search.lists import Listed
from ..search.options import Options
from ..search.run import Request, with_likelihood
from ..search.sizes import Grid
from ..search.subsets import Subsets
from .format_2 import with_old_timeline
from .selections import Record
from .values import unpack_all

_MOST_DUMMIES = 5000


def read_record_1(state: dict[str, Any]) -> Record:
    stored = state["candidates"]
    snapshot, sample, options, labels = (
        stored["snapshot"],
        stored["sample"],
        stored["options"],
        stored["labels"],
    )
    rows, group_labels = sample["rows"], sample["group_labels"]
    dataset = Dataset(
        Variables(snapshot["columns"], unpack_all(snapshot["names"]), sample["index"])
    )
    search: Search
    if "fits" in stored:
        search, dataset = fitted_search(stored["fits"], labels, dataset.variables.frame(), rows)
    elif "template" in stored:
        template = Template(
            stored["template"],
            frozenset(stored["placeholders"]),
            frozenset(stored["shadowed"]),
            False,
        )
        search = Grid.of(template, tuple(stored["placeholders"]), labels, is_default=False)
    elif plan := stored.get("plan"):
        search = Subsets.of(
            parse(plan["formula"], False),
            plan["keep"],
            plan["method"],
            plan["max_terms"],
            plan["n_best"],
        )
    else:
        search = Listed([parse(formula, False) for formula in stored["formulas"]], labels)
    models = (
        list(map(search.terms.model, stored["subsets"]))
        if isinstance(search, Subsets)
        else search.models
    )
    roles = {
        "weights": sample["weights"],
        "groups": None if group_labels is None else group_labels[sample["groups"]],
    }
    roles = {
        role: on_all_rows(pd.Series(values), rows)
        for role, values in roles.items()
        if values is not None
    }
    dataset = replace(
        Dataset.read(dataset.variables, Table(None), roles),
        excluded={"dropped": ~rows},
        given=dataset.given,
    )
    request = Request(
        search,
        dataset,
        Options(
            options["criterion"],
            options["sigma2"],
            options["dk_params"],
            errors="iid",
            most_dummies=_MOST_DUMMIES,
        ),
    )
    scores = Scores(labels, models, stored["columns"], options["criterion"], state["winner"])
    covariance = _read_covariance(
        options["cov_type"], dict(options["cov_kwds"] or {}), int(rows.sum())
    )
    return Record(
        with_likelihood(with_old_timeline(request), "iid"),
        scores,
        int(rows.sum()),
        0 if group_labels is None else len(group_labels),
        covariance,
    )


def _read_covariance(kind: str | None, keywords: dict[str, Any], nobs: int) -> Covariance:
    """As statsmodels read them: time was the order of the rows, and a unit a run of them."""
    if kind is None:
        return Covariance()
    kind, groups, times = (
        ALIASES.get(kind, kind),
        keywords.pop("groups", None),
        keywords.pop("time", None),
    )
    clusters: tuple[Any, ...] = (
        tuple(np.reshape(groups, (nobs, -1)).T) if kind.startswith("cluster") else ()
    )
    chronology = Chronology.of_row_order(np.zeros(nobs, dtype=np.int64)) if kind == "HAC" else None
    if kind.startswith("hac-"):
        starts = (
            np.diff(times) < 0 if groups is None or kind == "hac-groupsum" else np.diff(groups) != 0
        )
        clusters = (np.append(0, np.cumsum(starts)),)
        chronology = (
            Chronology.of_row_order(clusters[0])
            if kind == "hac-panel"
            else Chronology(clusters[0], times)
        )
    return Covariance(
        kind,
        keywords,
        clusters,
        chronology,
        keywords.pop("use_t", kind == "nonrobust"),
        is_named=True,
    )
