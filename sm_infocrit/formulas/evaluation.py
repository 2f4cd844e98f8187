"""Every distinct factor of some models, evaluated once on all rows."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..numerics.arrays import Bools
from .factor import Factor
from .lags import checked_order, lags
from .polynomial import checked_degree, poly
from .snapshot import Snapshot
from .sources import Numbers, Polynomial, Source, source_of
from .syntax import Model, references


def codes_of(models: Sequence[Model]) -> list[str]:
    return list(dict.fromkeys(code for model in models for code in (model.response, *model.regressors)))


class Evaluation:
    """All degrees of one `poly`, and all orders of one `lags`, are leading columns of a single source.

    With `fitted_rows`, each factor is instead evaluated whole, as `predict` will do it.
    """

    def __init__(self, snapshot: Snapshot, models: Sequence[Model], fitted_rows: Bools | None = None) -> None:
        self.snapshot, self.models = snapshot, models
        factor = Factor(models[0].response)
        value = factor.learn(snapshot, fitted_rows)
        if hasattr(value, "contrast"):
            raise ValueError(f"The response {factor.code} is categorical. Least squares needs numbers.")
        self.response = Numbers(factor, value)
        if self.response.values.shape[1] != 1:
            raise ValueError(f"The response {factor.code} has several columns. Select for one response at a time.")
        self.sources: dict[str, Source] = {}
        self.sizes: dict[str, int] = {}
        nested: dict[tuple[Any, ...], list[str]] = {}
        for code in dict.fromkeys(code for model in models for code in model.regressors):
            key = self._nesting_key(code) if fitted_rows is None else None
            if key:
                nested.setdefault(key, []).append(code)
            else:
                factor = Factor(code)
                self.sources[code] = source_of(factor, factor.learn(snapshot, fitted_rows))
        for key, codes in nested.items():
            self.sources |= dict.fromkeys(codes, self._nested_source(key, max(codes, key=self.sizes.__getitem__)))
        self.index = self._common_index()

    @property
    def distinct_sources(self) -> list[Source]:
        return list(dict.fromkeys([self.response, *self.sources.values()]))

    def missing(self) -> list[tuple[str, Bools]]:
        return [(source.factor.code, source.missing()) for source in self.distinct_sources]

    def _nesting_key(self, code: str) -> tuple[Any, ...] | None:
        call = references(code).call
        function = self.snapshot.names[call.function] if call else None
        if call and function is poly and {"x", "degree"} <= (bound := call.bind("x", "degree", "raw")).keys():
            self.sizes[code] = checked_degree(self._constant(bound["degree"]))
            return poly, bound["x"], bool(self._constant(bound["raw"])) if "raw" in bound else False
        if call and function is lags and "order" in (bound := call.bind("x", "order", "by", "time")):
            self.sizes[code] = checked_order(self._constant(bound["order"]))
            return lags, bound.get("x"), bound.get("by"), bound.get("time")
        return None

    def _constant(self, code: str) -> Any:
        return int(code) if code.isdecimal() else Factor(code).learn(self.snapshot)

    def _nested_source(self, key: tuple[Any, ...], largest: str) -> Source:
        factor = Factor(key[1] if key[0] is poly else largest)
        value = factor.learn(self.snapshot)
        return Polynomial(factor, value, self.sizes[largest], raw=key[2]) if key[0] is poly else Numbers(factor, value)

    def _common_index(self) -> pd.Index:
        """Rows are matched by position, which is safe only if everything that has an index has the same one."""
        snapshot, sources = self.snapshot, self.distinct_sources
        n_rows = len(self.response.values if snapshot.index is None else snapshot.index)
        for source in sources:
            if len(source.values) != n_rows:
                raise ValueError(
                    f"{source.factor.code} has length {len(source.values):,}, but the data has {n_rows:,} rows. If it "
                    "was meant as a column of the data, check the name."
                )
        variables = {name: snapshot[name] for source in sources for name in source.factor.uses.variables}
        indexes = {"the data": snapshot.index}
        indexes |= {name: v.index for name, v in variables.items() if isinstance(v, pd.Series) and len(v) == n_rows}
        indexes |= {source.factor.code: source.index for source in sources if source.factor.code not in variables}
        labelled = [(name, index) for name, index in indexes.items() if index is not None]
        for name, index in labelled[1:]:
            if not index.equals(labelled[0][1]):
                raise ValueError(
                    f"{name} has a different index from {labelled[0][0]}, so it is unclear which rows belong together. "
                    "Put them in one DataFrame."
                )
        return labelled[0][1] if labelled else pd.RangeIndex(n_rows)
