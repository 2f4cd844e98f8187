"""The rows that follow the data, with what is known of them: their times, their units, and any regressors given."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import listing
from ..data.clock import as_times
from ..data.table import Table
from ..data.values import as_column
from ..data.variables import Variables
from ..formulas.timeline import Timeline
from ..numerics.arrays import Bools, Ints
from .unrolling import last_known


@dataclass(frozen=True)
class Future:
    """Arrays have a row for each unit and a column for each step."""

    timeline: Timeline
    variables: Variables  # of the data
    origins: Ints  # each unit's last row with a response
    ticks: Ints
    table: Table
    given: Ints  # rows of `table`; -1 where it has none

    @classmethod
    def of(
        cls, timeline: Timeline, variables: Variables, observed: Bools, steps: int, data: Any
    ) -> "Future":
        chronology, table = timeline.chronology, Table(data)
        units = np.unique(chronology.units[observed & (chronology.units >= 0)])
        origins = last_known(
            chronology, observed, units, np.full(len(units), chronology.ticks.max())
        )
        owners: Ints = np.zeros(_n_rows(table), dtype=np.int64)
        if timeline.is_panel and data is not None:
            owners = _owners(timeline, variables, origins, table)
            wanted, owners = np.unique(owners, return_inverse=True)
            origins = origins[wanted]
        ticks = chronology.ticks[origins, None] + np.arange(1, steps + 1)
        places = _places(timeline, table, owners, ticks[:, 0])
        inside, given = np.flatnonzero((places >= 0) & (places < steps)), np.full(ticks.shape, -1)
        given[owners[inside], places[inside]] = inside
        if np.count_nonzero(given >= 0) < len(inside):
            raise ValueError(
                "data has several rows for one unit and future time. Keep one of each."
            )
        return cls(timeline, variables, origins, ticks, table, given)

    def times(self) -> pd.Series:
        timeline, ticks = self.timeline, self.ticks.ravel()
        return timeline.clock.times(ticks, timeline.times) if timeline.clock else pd.Series(ticks)

    def index(self) -> pd.Index:
        timeline, steps = self.timeline, self.ticks.shape[1]
        name = self.variables.index.name if timeline.source == "the index" else timeline.time_name
        times = pd.Index(self.times(), name=name)
        if not timeline.is_panel:
            return times
        units = [
            self._own(name).iloc[np.repeat(self.origins, steps)].rename(name)
            for name in timeline.unit_names
        ]
        return pd.MultiIndex.from_arrays(
            [*(units or [np.repeat(timeline.chronology.units[self.origins], steps)]), times]
        )

    def values(self, name: Any) -> pd.Series:
        """Of one variable, unit by unit: from `data`, else from rows that had no response yet, else by counting on."""
        timeline, own, steps = self.timeline, self._own(name), self.ticks.shape[1]
        if name in timeline.unit_names:
            return own.iloc[np.repeat(self.origins, steps)].reset_index(drop=True)
        if timeline.times is not None and (
            name == timeline.time_name or own.equals(timeline.times.reset_index(drop=True))
        ):
            return self.times()
        if name in self.table:
            return (
                as_column(self.table[name], name)
                .reset_index(drop=True)
                .reindex(self.given.ravel())
                .reset_index(drop=True)
            )
        chronology, ticks = timeline.chronology, self.ticks.ravel()
        if (line := _as_counter(own, chronology.ticks)) is not None:
            return pd.Series(line[0] + line[1] * ticks)
        rows = last_known(
            chronology,
            own.notna().to_numpy(),
            np.repeat(chronology.units[self.origins], steps),
            ticks,
        )
        return own.reindex(np.where(chronology.ticks[rows] == ticks, rows, -1)).reset_index(
            drop=True
        )

    def _own(self, name: Any) -> pd.Series:
        if np.ndim(self.variables[name]) != 1:
            raise ValueError(
                f"forecast needs each variable as a column, and {name} is a table. Pass its columns in data."
            )
        return as_column(self.variables[name], name).reset_index(drop=True)


def _n_rows(table: Table) -> int:
    return (
        len(table.index)
        if table.index is not None
        else max((np.size(table[name]) for name in table.names[:1]), default=0)
    )


def _owners(timeline: Timeline, variables: Variables, origins: Ints, table: Table) -> Ints:
    names = timeline.unit_names
    if not names or not all(name in table for name in names):
        raise ValueError(
            f"For a panel, data must say whose each row is, in the column {listing(names) or 'of its unit'}."
        )
    known = pd.MultiIndex.from_arrays(
        [as_column(variables[name], name).iloc[origins] for name in names]
    )
    asked = pd.MultiIndex.from_arrays([as_column(table[name], name) for name in names])
    owners = known.get_indexer(asked)
    if (owners < 0).any():
        raise ValueError(
            f"data has units with no past to forecast from, such as {listing(asked[owners < 0][0])}. Drop them."
        )
    return np.asarray(owners)


def _places(timeline: Timeline, table: Table, owners: Ints, firsts: Ints) -> Ints:
    """Each row's step from 0: by its time if it has one, else by its order inside its unit."""
    is_dated = timeline.source == "the index" and isinstance(
        table.index, pd.DatetimeIndex | pd.PeriodIndex
    )
    if timeline.clock and (is_dated or timeline.time_name in table):
        times = as_times(table.index if is_dated else table[timeline.time_name], "The time in data")
        return np.where(
            times.isna(), -1, timeline.clock.ticks(times, "The time in data") - firsts[owners]
        )
    return np.asarray(pd.Series(owners).groupby(owners).cumcount())


def _as_counter(column: pd.Series, ticks: Ints) -> tuple[Any, Any] | None:
    """The start and the step of a column that only counts time."""
    if column.dtype.kind not in "if" or column.hasnans or ticks.min() == ticks.max():
        return None
    values, first, last = column.to_numpy(), ticks.argmin(), ticks.argmax()
    step = (values[last] - values[first]) / (ticks[last] - ticks[first])
    start = values[first] - step * ticks[first]
    return (
        (start, step)
        if step and np.allclose(values, start + step * ticks, 0, 1e-9 * abs(step))
        else None
    )
