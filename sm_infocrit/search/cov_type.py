"""Reading `cov_type` and `cov_kwds`, with their labels put on the rows fitted and in the order of time."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing, one_of, whole_number
from ..data.dataset import Table, on_rows
from ..data.timeline import Timeline
from ..formulas.columns import cells, effect_terms
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model
from ..linalg.arrays import Bools, Ints, factorize
from ..linalg.chronology import Chronology
from ..linalg.covariance import JACKKNIFE, Covariance

_CLUSTERED = ("groups", "use_correction", "df_correction")
_SERIAL = ("maxlags", "kernel", "weights_func", "time", *_CLUSTERED)
KEYWORDS = {
    **dict.fromkeys(["nonrobust", "HC0", "HC1", "HC2", "HC3"], ()),
    "fixed scale": ("scale",),
    **dict.fromkeys(["cluster", JACKKNIFE, "cluster-jk"], _CLUSTERED),
    **dict.fromkeys(["HAC", "hac-panel", "hac-groupsum"], _SERIAL),
}
ALIASES = {
    "fixed_scale": "fixed scale",
    "nw-panel": "hac-panel",
    "nw-groupsum": "hac-groupsum",
    "jackknife": JACKKNIFE,
}


def read_covariance(
    cov_type: Any,
    cov_kwds: Any,
    encoding: Encoding,
    timeline: Timeline | None,
    table: Table,
    models: Sequence[Model] = (),
) -> Covariance:
    if cov_kwds is not None and not isinstance(cov_kwds, Mapping):
        raise TypeError(f"cov_kwds must be a dict, not {brief(cov_kwds)}.")
    keywords, groups = dict(cov_kwds or {}), encoding.groups()[0]
    if cov_type is None and groups is None:
        if keywords:
            raise ValueError("cov_kwds has no effect without cov_type. Pass both.")
        return Covariance()
    kind = one_of(JACKKNIFE if cov_type is None else cov_type, "cov_type", [*KEYWORDS, *ALIASES])
    kind = ALIASES.get(kind, kind)
    if unknown := keywords.keys() - {*KEYWORDS[kind], "use_t"}:
        raise ValueError(
            f"cov_type={kind!r} takes {listing(KEYWORDS[kind], 9) or 'no keywords'}, not {listing(unknown)}."
        )

    def labels(values: Any, key: str) -> pd.Series:
        return on_rows(
            values, f"{key} in cov_kwds", table, encoding.dataset.variables.index, encoding.rows
        )

    ways = [pd.factorize(labels(way, "groups"))[0] for way in _ways(keywords.pop("groups", None))]
    clusters, chronology = tuple(ways or ([] if groups is None else [groups])), None
    if "maxlags" in KEYWORDS[kind]:
        if "maxlags" not in keywords:
            raise _needs(kind, "maxlags")
        whole_number(keywords["maxlags"], "maxlags")
        known = (
            timeline.chronology.take(encoding.rows)
            if timeline and (timeline.times is not None or timeline.is_panel)
            else None
        )
        if (times := keywords.pop("time", None)) is not None:
            given = Timeline.of(labels(times, "time"), [], "time in cov_kwds").chronology
            known = Chronology((known or given).units, given.ticks)
        chronology = _chronology(kind, known, clusters[0] if clusters else None, encoding.nobs)
        clusters = (
            ()
            if kind == "HAC"
            else (pd.factorize(chronology.units if kind == "hac-panel" else chronology.ticks)[0],)
        )
    elif "groups" not in KEYWORDS[kind]:
        clusters = ()
    elif not clusters:
        raise _needs(kind, "groups")
    elif len(clusters) > 1 + (kind == "cluster"):
        raise ValueError("Clustering takes one set of groups, or two with cov_type='cluster'.")
    elif not all(codes.any() for codes in clusters):
        raise ValueError(
            "groups has a single group in the rows fitted. Clustering needs at least two."
        )
    use_t = bool(keywords.pop("use_t", kind == "nonrobust" or kind.startswith("cluster")))
    return Covariance(
        kind,
        copy.deepcopy(keywords),
        clusters,
        chronology,
        use_t,
        is_named=True,
        singletons=singleton_rows(encoding, models) if clusters else None,
        uses_observed_information=kind != JACKKNIFE,
    )


def covariance_of_fit(fit: Any, encoding: Encoding) -> Covariance:
    """The errors that a user's own fit was made with."""
    kind = one_of(fit.cov_type, "cov_type", [*KEYWORDS, *ALIASES])
    keywords = {}
    for key in KEYWORDS[ALIASES.get(kind, kind)]:
        if fit.cov_kwds.get(key) is not None:
            keywords[key] = fit.cov_kwds[key]
    return read_covariance(kind, keywords, encoding, None, Table(None))


def singleton_rows(encoding: Encoding, models: Sequence[Model]) -> Bools | None:
    """The rows that the factors of every model fit alone, such as units of one row; or None."""
    held_by_all = []
    for term in models[0].terms if models else ():
        if encoding.levels(term) and all(term in model.terms for model in models):
            held_by_all.append(term)
    factors = effect_terms(encoding, [*encoding.absorbed, *held_by_all])
    levels = {codes: factorize(cells(encoding, codes))[0] for codes in factors}

    is_singleton = np.zeros(encoding.nobs, dtype=bool)
    has_changed = bool(factors)
    while has_changed:  # one factor's singletons can leave a level of another with a single row
        has_changed = False
        for codes, terms in factors.items():
            counts = np.bincount(levels[codes], ~is_singleton)
            is_exhausted = (counts > 0) & (counts <= len(terms))  # a mean, and any trends
            if is_exhausted.any():
                is_singleton |= is_exhausted[levels[codes]]
                has_changed = True
    if is_singleton.all() or not is_singleton.any():
        return None
    return is_singleton


def _chronology(kind: str, known: Chronology | None, units: Ints | None, nobs: int) -> Chronology:
    if known is None:
        if kind == "hac-groupsum" or (kind == "hac-panel" and units is None):
            raise _needs(kind, "time" if kind == "hac-groupsum" else "groups")
        return Chronology.of_row_order(
            np.zeros(nobs, dtype=np.int64) if units is None or kind == "HAC" else units
        )
    if (known.units < 0).any():
        raise ValueError(
            f"cov_type={kind!r} needs the time of every row fitted. Fill it in or drop those rows."
        )
    if kind == "hac-groupsum":
        return known
    if units is not None and (kind == "hac-panel" or known.repeated() is not None):
        known = Chronology(units, known.ticks)
    elif kind == "hac-panel" and not known.units.any():
        # statsmodels starts a unit wherever time goes back, which is sound only if the rows come unit by unit.
        runs: Ints = np.cumsum(np.diff(known.ticks, prepend=known.ticks[0]) < 0, dtype=np.int64)
        is_sorted = runs[-1] + 1 == np.unique(known.ticks, return_counts=True)[1].max()
        known = Chronology(runs, known.ticks) if is_sorted else known
    if known.repeated() is not None:
        raise ValueError(
            f"cov_type={kind!r} needs one row for each unit and time, but a time is repeated. Name the panel's unit "
            "with groups=, or use cov_type='hac-groupsum'."
        )
    return known


def _needs(kind: str, key: str) -> ValueError:
    return ValueError(f"cov_type={kind!r} needs {key}. Pass cov_kwds={{{key!r}: ...}}.")


def _ways(groups: Any) -> list[Any]:
    """The labels of each way of clustering, in the shapes that statsmodels takes."""
    if isinstance(groups, pd.DataFrame):
        return [column for _, column in groups.items()]
    if isinstance(groups, np.ndarray) and groups.ndim == 2:
        return list(groups.T)
    return (
        list(groups)
        if isinstance(groups, list | tuple) and len(groups) in (1, 2)
        else [groups] * (groups is not None)
    )
