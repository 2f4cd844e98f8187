"""Reading `cov_type` and `cov_kwds` into a `Covariance`.

Their labels are put on the rows fitted, and serial errors follow time, not the rows' order.
"""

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
from ..linalg.arrays import Bools, Ints, factorize, needs_memory
from ..linalg.chronology import Chronology
from ..linalg.covariance import JACKKNIFE, Covariance

_CLUSTERED = ("groups", "use_correction", "df_correction")
_SERIAL = ("maxlags", "kernel", "weights_func", "time", *_CLUSTERED)
# What each kind takes in cov_kwds, besides use_t.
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
    is_poisson: bool = False,
) -> Covariance:
    """The errors of a selection's fits. Without `cov_type`, groups give the jackknife's."""
    if cov_kwds is not None and not isinstance(cov_kwds, Mapping):
        raise TypeError(f"cov_kwds must be a dict, not {brief(cov_kwds)}.")
    keywords = dict(cov_kwds or {})
    groups, _ = encoding.groups
    if cov_type is None and groups is None:
        if keywords:
            raise ValueError("cov_kwds has no effect without cov_type. Pass both.")
        return Covariance()
    if cov_type is None:
        cov_type = JACKKNIFE
    kind = _kind(cov_type)
    if not encoding.is_in_memory and KEYWORDS[kind] in (_CLUSTERED, _SERIAL):
        raise needs_memory(f"cov_type={kind!r}")
    unknown = keywords.keys() - {*KEYWORDS[kind], "use_t"}
    if unknown:
        known = ", ".join(KEYWORDS[kind]) or "no keywords"
        raise ValueError(f"cov_type={kind!r} takes {known}, not {listing(unknown)}.")

    def labels(values: Any, key: str) -> pd.Series:
        index = encoding.dataset.variables.index
        return on_rows(values, f"{key} in cov_kwds", table, index, encoding.rows)

    ways = _ways(keywords.pop("groups", None))
    clusters = tuple(pd.factorize(labels(way, "groups"))[0] for way in ways)
    if not clusters and groups is not None and "groups" in KEYWORDS[kind]:
        clusters = (groups,)

    chronology = None
    if KEYWORDS[kind] == _CLUSTERED:
        _check_clusters(kind, clusters)
    elif KEYWORDS[kind] == _SERIAL:
        if "maxlags" not in keywords:
            raise _needs(kind, "maxlags")
        whole_number(keywords["maxlags"], "maxlags")
        times = keywords.pop("time", None)
        if times is not None:
            times = labels(times, "time")
        known_order = _known_order(timeline, times, encoding.rows)
        chronology = _serial_order(kind, known_order, next(iter(clusters), None), encoding.nobs)
        clusters = _serial_clusters(kind, chronology)

    singletons = singleton_rows(encoding, models, is_poisson) if clusters else None
    use_t = bool(keywords.pop("use_t", kind == "nonrobust" or kind.startswith("cluster")))
    return Covariance(
        kind,
        copy.deepcopy(keywords),
        clusters,
        chronology,
        use_t,
        is_named=True,
        singletons=singletons,
        uses_observed_information=kind != JACKKNIFE,
    )


def covariance_of_fit(fit: Any, encoding: Encoding) -> Covariance:
    """The errors that a user's own fit was made with."""
    kind = _kind(fit.cov_type)
    keywords = {
        key: fit.cov_kwds[key] for key in KEYWORDS[kind] if fit.cov_kwds.get(key) is not None
    }
    return read_covariance(kind, keywords, encoding, None, Table(None))


def singleton_rows(encoding: Encoding, models: Sequence[Model], is_poisson: bool) -> Bools | None:
    """The rows that the factors of every model fit alone, such as units of one row; or None.

    A Poisson model also fits alone the levels whose counts are all zero.
    """
    held_by_all = []
    if models:
        for term in models[0].terms:
            if encoding.levels(term) and all(term in model.terms for model in models):
                held_by_all.append(term)
    factors = effect_terms(encoding, [*encoding.absorbed, *held_by_all])
    levels = {codes: factorize(cells(encoding, codes))[0] for codes in factors}

    is_singleton = np.zeros(encoding.nobs, dtype=bool)
    if is_poisson:
        has_count = encoding.responses[models[0].responses[0]][encoding.kept, 0] > 0
        for own in levels.values():
            is_singleton |= (np.bincount(own, has_count) == 0)[own]
    has_changed = bool(factors)
    while has_changed:  # one factor's singletons can leave a level of another with a single row
        has_changed = False
        for codes, terms in factors.items():
            counts = np.bincount(levels[codes], ~is_singleton)
            is_exhausted = (counts > 0) & (counts <= len(terms))  # a mean, and any trends
            if is_exhausted.any():
                is_singleton |= is_exhausted[levels[codes]]
                has_changed = True
    return None if is_singleton.all() or not is_singleton.any() else is_singleton


def _kind(cov_type: Any) -> str:
    name = one_of(cov_type, "cov_type", [*KEYWORDS, *ALIASES])
    return ALIASES.get(name, name)


def _needs(kind: str, key: str) -> ValueError:
    return ValueError(f"cov_type={kind!r} needs {key}. Pass cov_kwds={{{key!r}: ...}}.")


def _ways(groups: Any) -> list[Any]:
    """The labels of each way of clustering, from the shapes that statsmodels takes."""
    if groups is None:
        return []
    if isinstance(groups, pd.DataFrame):
        return [column for _, column in groups.items()]
    if isinstance(groups, np.ndarray) and groups.ndim == 2:
        return list(groups.T)
    if isinstance(groups, list | tuple) and len(groups) in (1, 2):
        return list(groups)
    return [groups]


def _check_clusters(kind: str, clusters: Sequence[Ints]) -> None:
    if not clusters:
        raise _needs(kind, "groups")
    if len(clusters) > 2 or (len(clusters) == 2 and kind != "cluster"):
        raise ValueError("Clustering takes one set of groups, or two with cov_type='cluster'.")
    if not all(codes.any() for codes in clusters):
        raise ValueError(
            "groups has a single group in the rows fitted. Clustering needs at least two."
        )


def _known_order(
    timeline: Timeline | None, times: pd.Series | None, rows: Bools
) -> Chronology | None:
    """The selection's units and times on the rows fitted. Those of cov_kwds replace its times."""
    known = None
    if timeline and (timeline.times is not None or timeline.is_panel):
        known = timeline.chronology.take(rows)
    if times is None:
        return known
    given = Timeline.of(times, [], "time in cov_kwds").chronology
    return Chronology((known or given).units, given.ticks)


def _serial_order(kind: str, known: Chronology | None, units: Ints | None, nobs: int) -> Chronology:
    """Which rows are neighbours in time. `units` are the groups, if there are any."""
    if known is None:
        if kind == "hac-groupsum":
            raise _needs(kind, "time")
        if kind == "HAC":
            return Chronology.of_row_order(np.zeros(nobs, dtype=np.int64))
        if units is None:
            raise _needs(kind, "groups")
        return Chronology.of_row_order(units)

    if (known.units < 0).any():
        raise ValueError(
            f"cov_type={kind!r} needs the time of every row fitted. Fill it in or drop those rows."
        )
    if kind == "hac-groupsum":
        return known
    if units is not None and (kind == "hac-panel" or known.repeated() is not None):
        known = Chronology(units, known.ticks)
    elif kind == "hac-panel" and not known.units.any():
        # statsmodels starts a unit wherever time goes back. That is sound only if the rows come
        # unit by unit, and then there are as many runs as the busiest time has rows.
        runs: Ints = np.cumsum(np.diff(known.ticks, prepend=known.ticks[0]) < 0, dtype=np.int64)
        _, rows_by_time = np.unique(known.ticks, return_counts=True)
        if runs[-1] + 1 == rows_by_time.max():
            known = Chronology(runs, known.ticks)
    if known.repeated() is not None:
        raise ValueError(
            f"cov_type={kind!r} needs one row for each unit and time, but a time is repeated. Name "
            "the panel's unit with groups=, or use cov_type='hac-groupsum'."
        )
    return known


def _serial_clusters(kind: str, chronology: Chronology) -> tuple[Ints, ...]:
    """What counts as a group in the corrections and the degrees of freedom."""
    if kind == "hac-panel":
        return (pd.factorize(chronology.units)[0],)
    if kind == "hac-groupsum":
        return (pd.factorize(chronology.ticks)[0],)
    return ()
