"""The encoding of a Dask DataFrame as plain values, without the frame and without any row.

Unlike one in memory, it cannot be learnt again on loading. So a pickle holds the factors, the
counts, and what the passes so far have found. Factors also travel to the workers in this form.
"""

import copyreg
from dataclasses import replace
from typing import Any

import pandas as pd

from ..data.dataset import Dataset
from ..data.variables import Variables
from ..formulas.expression import Expression
from ..formulas.factor import Factor, Levels
from ..storage.fits import read_factor, write_factor
from ..storage.values import pack, pack_all, read_lag_orders, unpack, unpack_all, write_lag_orders
from .encoding import PartitionedEncoding, Survey
from .partitions import Partitions


def write_partitioned(encoding: Any) -> dict[str, Any]:
    survey = encoding.survey
    return {
        "columns": list(encoding.dataset.variables.columns),
        "names": pack_all(encoding.dataset.variables.names),
        "roles": encoding.dataset.roles,
        "sources": _write_sources(encoding.sources),
        "parts": encoding.parts,
        "dropped": encoding.dropped,
        "surveyed_sources": _write_sources(survey.sources),
        "response": _write_expression(survey.response),
        "n_rows": survey.n_rows,
        "counts": survey.counts,
        "mean_response": survey.mean_response,
        "log_det": survey.log_det,
        "factors": survey.factors,
        "summaries": survey.summaries,
    }


def read_partitioned(state: dict[str, Any]) -> PartitionedEncoding:
    survey = Survey(
        partitions=Partitions(),
        sources=_read_sources(state["surveyed_sources"]),
        response=_read_expression(*state["response"]),
        n_rows=state["n_rows"],
        counts=state["counts"],
        mean_response=state["mean_response"],
        log_det=state["log_det"],
        factors=state["factors"],
        summaries=state["summaries"],
    )
    columns = dict.fromkeys(state["columns"])
    variables = Variables(columns, unpack_all(state["names"]), pd.RangeIndex(0))
    dataset = Dataset(variables, state["roles"])
    encoding = PartitionedEncoding.of(survey, dataset, state["parts"], state["dropped"])
    return replace(encoding, sources=_read_sources(state["sources"]))


def _write_sources(sources: dict[str, Factor]) -> dict[str, Any]:
    stored = {}
    for code, source in sources.items():
        stored[code] = write_factor(source)
        if isinstance(source, Levels):
            stored[code] |= {"contrast": pack(source.contrast), "is_declared": source.is_declared}
    return stored


def _read_sources(stored: dict[str, Any]) -> dict[str, Factor]:
    sources = {}
    for code, stored_source in stored.items():
        source = read_factor(code, stored_source)
        if isinstance(source, Levels):
            contrast = unpack(stored_source["contrast"])
            source = replace(source, contrast=contrast, is_declared=stored_source["is_declared"])
        sources[code] = source
    return sources


def _write_expression(expression: Expression) -> tuple[Any, ...]:
    names = pack_all(expression.names)
    learnt = pack_all(expression.learnt)
    return expression.code, names, learnt, write_lag_orders(expression.lag_orders)


def _read_expression(code: str, names: Any, learnt: Any, lag_orders: Any) -> Expression:
    return Expression(code, unpack_all(names), unpack_all(learnt), read_lag_orders(lag_orders))


# A function for the workers may refer to any of these, and patsy's objects in them do not pickle.


def _read_levels(stored: dict[str, Any]) -> Any:
    (levels,) = _read_sources(stored).values()
    return levels


def _read_variables(columns: Any, names: Any, index: pd.Index) -> Variables:
    return Variables(columns, unpack_all(names), index)


copyreg.pickle(Expression, lambda own: (_read_expression, _write_expression(own)))
copyreg.pickle(Levels, lambda own: (_read_levels, (_write_sources({own.code: own}),)))
copyreg.pickle(
    Variables, lambda own: (_read_variables, (own.columns, pack_all(own.names), own.index))
)
