"""The rows that follow the data, and predictions that feed back into their lags."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import listing
from ..data.dataset import Table
from ..data.timeline import INDEX, Timeline, as_times, is_dated
from ..data.values import as_column
from ..data.variables import Variables
from ..formulas.absorption import Regressors
from ..formulas.encoding import Encoding
from ..formulas.syntax import read_code
from ..formulas.terms.basis import Basis
from ..formulas.timeline import lagged_response
from ..likelihoods.predictor import Predictor, spread
from ..linalg.arrays import Bools, Floats, Ints
from ..linalg.autoregression import decay
from ..linalg.chronology import Chronology

MAX_STEPS = 1000  # intervals take a matrix of steps by steps
_COUNTER_TOLERANCE = 1e-9  # in steps; a count of time is off its line by rounding alone


@dataclass(frozen=True)
class Unroller:
    """Predicts step by step, with each prediction in the lags of the later ones.

    `variables` hold the past and the rows to predict.
    """

    predictor: Predictor
    variables: Variables
    response: Floats  # NaN where it is not known

    @classmethod
    def hiding(
        cls, predictor: Predictor, variables: Variables, response: Floats, hidden: Bools
    ) -> "Unroller":
        """Neither the response nor what it is made of can be seen in the `hidden` rows."""
        columns = dict(variables.columns)
        for name in lagged_response(predictor.encoding, predictor.model):
            columns[name] = pd.Series(variables[name], variables.index).mask(hidden)
        visible = np.where(hidden, np.nan, response)
        return cls(predictor, replace(variables, columns=columns), visible)

    def encoded(self, response: Floats) -> Encoding:
        """The encoding with these values wherever the formula reads the response."""
        code = ast.unparse(read_code(self.predictor.model.responses[0]).root)
        known = {code: pd.Series(response, self.variables.index)}
        return self.predictor.encoding.on(self.variables, known)

    def regressors(self, on: Encoding, rows: Ints) -> Regressors:
        """The regressors of some rows, with NaN in those that are incomplete."""
        complete = on.at(flags_of(rows, len(on.rows)))
        found = self.predictor.regressors(complete)
        return Regressors(
            spread(found.matrix, complete)[rows],
            spread(found.known, complete)[rows],
            spread(found.leverages, complete)[rows],
        )

    def unroll(self, steps: Sequence[Ints], carried: Sequence[Floats]) -> Floats:
        """The response, with the rows of each step filled in turn.

        `carried` is what is expected of their errors.
        """
        predictor = self.predictor
        if not lagged_response(predictor.encoding, predictor.model):
            steps = [np.concatenate(steps)]  # no step waits for another
            carried = [np.concatenate(carried)]
        response = self.response.copy()
        for rows, errors in zip(steps, carried, strict=True):
            linear = predictor.linear(self.regressors(self.encoded(response), rows))
            response[rows] = predictor.likelihood.family.mean(linear) + errors
        return response

    def refuse_unknown_lags(self, rows: Ints) -> None:
        """Raise an error for predictions that are missing although their data is not."""
        on = self.encoded(np.nan_to_num(self.response))
        codes = [
            code
            for code, values in on.sources.items()
            if values.missing(on.values[code])[rows].all()
        ]
        if codes:
            raise ValueError(
                f"{listing(codes)} cannot be computed for the future. Lags of the response must be "
                f"written with the response itself, as in lags({self.predictor.model.response}, "
                "1), and the last rows must have the values that they need."
            )


def flags_of(rows: Ints, n_rows: int) -> Bools:
    """True at some positions. A negative one stands for no row."""
    flags = np.zeros(n_rows, dtype=bool)
    flags[rows[rows >= 0]] = True
    return flags


def memory_of(encoding: Encoding) -> float:
    """How many steps back the factors look, at most."""
    memory = 0
    for source in encoding.sources.values():
        if not source.expression.is_transparent():
            return np.inf
        states = [*source.expression.learnt.values(), getattr(source, "basis", None)]
        memory = max(memory, sum(state.reach for state in states if isinstance(state, Basis)))
    return memory


def last_known(chronology: Chronology, known: Bools, units: Ints, until: Ints) -> Ints:
    """For each of `units`, its last `known` row at or before a tick; -1 if it has none."""
    rows = np.flatnonzero(known & (chronology.units >= 0))
    all_units = np.concatenate([chronology.units[rows], units])
    all_ticks = np.concatenate([chronology.ticks[rows], until])

    # The sort is stable, so a question comes after a known row of the same unit and tick.
    order = np.lexsort((all_ticks, all_units))
    is_known = order < len(rows)
    latest = np.maximum.accumulate(np.where(is_known, np.arange(len(order)), -1))[~is_known]
    questions = order[~is_known]
    answers = order[latest]
    is_answered = (latest >= 0) & (all_units[answers] == all_units[questions])

    last = np.full(len(units), -1, dtype=np.int64)
    last[questions[is_answered] - len(rows)] = rows[answers[is_answered]]
    return last


def carried_errors(
    predictor: Predictor, on: Encoding, chronology: Chronology, last: Ints, ticks: Ints
) -> tuple[Floats, Floats]:
    """What AR(1) errors carry from the `last` rows of `on` to some ticks, and its share of them."""
    rho = predictor.rho
    if not rho:
        return np.zeros(len(ticks)), np.zeros(len(ticks))
    shares, _ = decay(rho, np.where(last < 0, np.inf, ticks - chronology.ticks[last]))
    origins = on.at(flags_of(last, len(on.rows)))
    response = on.responses[predictor.model.responses[0]][:, 0]
    residuals = response - spread(predictor.means(origins), origins)
    return shares * np.nan_to_num(residuals[last]), shares


@dataclass(frozen=True)
class Future:
    """The times to forecast, and the regressors' values then.

    Arrays have a row for each unit and a column for each step.
    """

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
        chronology = timeline.chronology
        table = Table(data)
        units = np.unique(chronology.units[observed & (chronology.units >= 0)])
        end = np.full(len(units), chronology.ticks.max())
        origins = last_known(chronology, observed, units, end)
        owners: Ints = np.zeros(_n_rows(table), dtype=np.int64)
        if timeline.is_panel and data is not None:
            owners = _owners(timeline, variables, origins, table)
            wanted, owners = np.unique(owners, return_inverse=True)
            origins = origins[wanted]
        ticks = chronology.ticks[origins, None] + np.arange(1, steps + 1)
        times = _times_in(table, timeline, variables)
        if times is None:
            places = pd.Series(owners).groupby(owners).cumcount().to_numpy()
            _refuse_past_rows(table, variables, has_extra_rows=bool((places >= steps).any()))
        else:
            assert timeline.calendar
            given_ticks = timeline.calendar.ticks(times, "The time in data")
            places = np.where(times.isna(), -1, given_ticks - ticks[owners, 0])
        inside = np.flatnonzero((places >= 0) & (places < steps))
        given = np.full(ticks.shape, -1)
        given[owners[inside], places[inside]] = inside
        if np.count_nonzero(given >= 0) < len(inside):
            raise ValueError(
                "data has several rows for one unit and future time. Keep one of each."
            )
        return cls(timeline, variables, origins, ticks, table, given)

    def times(self) -> pd.Series:
        calendar = self.timeline.calendar
        if calendar is None:
            return pd.Series(self.ticks.ravel())
        return calendar.times(self.ticks.ravel())

    def index(self) -> pd.Index:
        """The times, after the units in a panel."""
        timeline = self.timeline
        time_name = self.variables.index.name if timeline.source == INDEX else timeline.time_name
        times = pd.Index(self.times(), name=time_name)
        if not timeline.is_panel:
            return times
        units: list[Any] = [self.values(name).rename(name) for name in timeline.unit_names]
        if not units:
            units = [timeline.chronology.units[self._repeated_origins]]
        return pd.MultiIndex.from_arrays([*units, times])

    def values(self, name: Any) -> pd.Series:
        """One variable's future values by unit: from `data`, by counting on, or from later rows."""
        timeline = self.timeline
        chronology = timeline.chronology
        given = self._own(name)
        if name in timeline.unit_names:
            return _taken(given, self._repeated_origins)
        is_copy = timeline.times is not None and given.equals(timeline.times.reset_index(drop=True))
        if is_copy or (timeline.times is not None and name == timeline.time_name):
            return self.times()
        if name in self.table:
            return _taken(as_column(self.table[name], name), self.given.ravel())

        ticks = self.ticks.ravel()
        line = _as_counter(given, chronology.ticks)
        if line is not None:
            start, step = line
            return pd.Series(start + step * ticks)
        units = chronology.units[self._repeated_origins]
        rows = last_known(chronology, given.notna().to_numpy(), units, ticks)
        return _taken(given, np.where(chronology.ticks[rows] == ticks, rows, -1))

    @property
    def _repeated_origins(self) -> Ints:
        """Each unit's origin, once for each step."""
        return np.repeat(self.origins, self.ticks.shape[1])

    def _own(self, name: Any) -> pd.Series:
        if np.ndim(self.variables[name]) != 1:
            raise ValueError(
                f"forecast needs each variable as a column, and {name} is a table. Pass its "
                "columns in data."
            )
        return as_column(self.variables[name], name).reset_index(drop=True)


def _taken(column: pd.Series, positions: Ints) -> pd.Series:
    """The values at some positions; missing at -1."""
    return column.reset_index(drop=True).reindex(positions).reset_index(drop=True)


def _n_rows(table: Table) -> int:
    if table.index is not None:
        return len(table.index)
    if not table.names:
        return 0
    return int(np.size(table[table.names[0]]))


def _owners(timeline: Timeline, variables: Variables, origins: Ints, table: Table) -> Ints:
    """For each row of the table, the position of its unit among the origins."""
    names = timeline.unit_names
    if not names or any(_column_in(table, name) is None for name in names):
        raise ValueError(
            "For a panel, data must say whose each row is, in the column "
            f"{listing(names) or 'of its unit'}."
        )
    known = pd.MultiIndex.from_arrays(
        [as_column(variables[name], name).iloc[origins] for name in names]
    )
    asked = pd.MultiIndex.from_arrays([_column_in(table, name) for name in names])
    owners = known.get_indexer(asked)
    if (owners < 0).any():
        raise ValueError(
            "data has units with no past to forecast from, such as "
            f"{listing(asked[owners < 0][0])}. Drop them."
        )
    return np.asarray(owners)


def _column_in(table: Table, name: Any) -> pd.Series | None:
    """The column, or else the level of the index, that has a name."""
    if name is None:
        return None
    if name in table:
        return as_column(table[name], name)
    if table.index is not None and name in table.index.names:
        return as_column(table.index.get_level_values(name), name)
    return None


def _times_in(table: Table, timeline: Timeline, variables: Variables) -> pd.Series | None:
    """The times of the table's rows, if it gives them."""
    if timeline.calendar is None:
        return None
    name = variables.index.name if timeline.source == INDEX else timeline.time_name
    times = _column_in(table, name)
    has_dated_index = table.index is not None and is_dated(table.index)
    counts_dates = isinstance(timeline.calendar.origin, pd.Timestamp | pd.Period)
    if times is None and has_dated_index and counts_dates:
        times = table.index
    return None if times is None else as_times(times, "The time in data")


def _refuse_past_rows(table: Table, variables: Variables, has_extra_rows: bool) -> None:
    """Rows without times are taken as the next steps in turn, so none may be from the past."""
    advice = "Pass only the rows of the future, one for each step, or give data the time column."
    positions = None
    if table.index is not None and variables.index.is_unique:
        positions = variables.index.get_indexer(table.index)
        if (positions < 0).all():
            return
    if has_extra_rows:
        raise ValueError(
            f"data has more rows than steps, and no times to tell which are the future. {advice}"
        )
    if positions is None:
        return
    is_past = positions >= 0
    tells_rows_apart = False
    for name in filter(variables.has_rows, table.names):
        if np.ndim(variables[name]) == 1:
            past = as_column(variables[name], name)
            given = as_column(table[name], name)
            is_past &= past.to_numpy(object)[positions] == given.to_numpy(object)
            tells_rows_apart |= past.dtype.kind == "f" and past.is_unique
    if tells_rows_apart and is_past.all():
        raise ValueError(f"data repeats rows that were fitted, with their labels. {advice}")


def _as_counter(column: pd.Series, ticks: Ints) -> tuple[Any, Any] | None:
    """The start and the step of a column that only counts time."""
    if column.dtype.kind not in "if" or column.hasnans or ticks.min() == ticks.max():
        return None
    values = column.to_numpy()
    first = ticks.argmin()
    last = ticks.argmax()
    step = (values[last] - values[first]) / (ticks[last] - ticks[first])
    start = values[first] - step * ticks[first]
    if step and np.allclose(values, start + step * ticks, 0, _COUNTER_TOLERANCE * abs(step)):
        return start, step
    return None
