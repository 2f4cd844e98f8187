"""What some formulas say about time: which timeline their rows have, and what they may not do."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.timeline import INDEX, YEAR_CODES, LagOrder, Timeline, calendar_code, is_dated
from ..data.values import as_column
from ..data.variables import Variables
from .encoding import Encoding
from .expression import SHIFTS, Expression
from .syntax import Model, called_name, codes_of, read_code

LAG_TIMES = "the time of lags"
# Methods that run down a column. Unlike shifts, they mean the same across a gap.
_RUNNING = {"cumsum", "cumprod", "cummin", "cummax", "ffill", "bfill", "interpolate", "expanding"}
# Integers with more gaps than this leaves are more likely a measurement than a time.
_LEAST_SHARE_OF_SINGLE_STEPS = 2 / 3
# Fewer distinct integers than this can look like months or quarters by chance.
_FEWEST_CODES = 8
_SMALLEST_CODE = 1000_1
_LARGEST_CODE = 2999_12_31


@dataclass(frozen=True)
class LagCall:
    """The time and the units that a call of `lags` names itself."""

    time_code: str | None  # None: it has no time= argument
    times: Any
    time_name: Any
    has_by: bool
    units: list[pd.Series]
    unit_names: tuple[Any, ...]


def expressions_of(models: Sequence[Model], dataset: Dataset) -> list[Expression]:
    """The expressions of the responses, and of the factors that are code."""
    codes = dict.fromkeys(codes_of(models))
    return [Expression.of(code, dataset.variables) for code in codes if code not in dataset.given]


def find_timeline(
    expressions: Sequence[Expression], dataset: Dataset, trend: Any, is_needed: bool
) -> Timeline | None:
    """The timeline of the rows, if they have one. It is found before any factor is evaluated.

    The times are the first of: `time=`, the time of `lags`, an index of dates, and `trend`, the
    variable whose degree is chosen. The order of the rows serves last, if the formulas look back
    or a timeline `is_needed`.
    """
    if dataset.partitions:  # their rows are taken in no order
        return None
    looking_back = [expression for expression in expressions if expression.looks_back()]
    calls = lag_calls(looking_back, dataset.variables)
    is_needed = is_needed or bool(looking_back)
    for times, source, name in _possible_times(dataset, calls, trend, is_needed):
        is_named = source in ("time=", LAG_TIMES)
        is_count = not is_named and not is_dated(times)
        units, unit_names = _units(dataset, calls, times, is_needed or is_named)
        timeline = Timeline.of(times, units, source, name, unit_names)
        if is_named or not timeline.has_repeats or (looking_back and not is_count):
            timeline = replace(timeline, is_declared=is_needed or not is_count)
            return _with_lag_orders(timeline, calls)
    if not is_needed:
        return None
    units, unit_names = _units(dataset, calls, None, is_needed)
    return _with_lag_orders(Timeline.of_row_order(len(dataset), units, unit_names), calls)


def _possible_times(
    dataset: Dataset, calls: list[LagCall], trend: Any, may_have_gaps: bool
) -> Iterator[tuple[Any, str, Any]]:
    """Times, how a sentence names them, and their column."""
    variables = dataset.variables
    if "time" in dataset.roles:
        name = dataset.roles["time"]
        yield _with_freq(variables[name], variables.index), "time=", name
    for call in calls:
        if call.times is not None:
            yield _with_freq(call.times, variables.index), LAG_TIMES, call.time_name
    if is_dated(variables.index):
        yield variables.index, INDEX, None
    if trend is not None and np.ndim(variables[trend]) == 1:
        column = as_column(variables[trend], trend)
        if is_dated(column) or is_count(column, may_have_gaps):
            yield column, str(trend), trend


def _with_freq(times: Any, index: pd.Index) -> Any:
    """The index in place of a column that repeats it, since only an index knows its holidays."""
    if isinstance(index, pd.DatetimeIndex) and index.freq and index.equals(pd.Index(times)):
        return index.rename(getattr(times, "name", None))
    return times


def is_count(column: pd.Series, may_have_gaps: bool) -> bool:
    """Whether a column holds distinct integers that are evenly spaced, or mostly so."""
    if column.dtype.kind not in "if":
        return False
    if (np.asarray(column.array[:8], dtype=float) % 1 > 0).any():  # spares most columns the sort
        return False
    values = np.sort(column.dropna().to_numpy())
    steps = np.diff(values)
    if len(steps) < 2 or not steps.min() > 0 or (values % 1).any() or (steps % steps.min()).any():
        return False
    share_of_single_steps = np.mean(steps == steps.min())
    if may_have_gaps:
        return bool(share_of_single_steps >= _LEAST_SHARE_OF_SINGLE_STEPS)
    return bool(share_of_single_steps == 1)


def _units(
    dataset: Dataset, calls: list[LagCall], times: Any, is_in_time: bool
) -> tuple[list[Any], tuple[Any, ...]]:
    """The columns that say whose each row is, and their names.

    They are the first of: the `by` of `lags`, `groups`, and an absorbed factor that tells apart the
    rows of one time. With `time=`, `groups` comes first.
    """
    variables = dataset.variables
    calls_with_units = [call for call in calls if call.units]
    has_groups = "groups" in dataset.roles
    if calls_with_units and not (has_groups and "time" in dataset.roles):
        return calls_with_units[0].units, calls_with_units[0].unit_names
    times_repeat = times is not None and not as_column(times, "time").dropna().is_unique
    if has_groups and (is_in_time or times_repeat):
        return [dataset.column("groups")], (dataset.roles["groups"],)
    if times_repeat and is_in_time:
        for name in _absorbed_columns(dataset):
            pairs = pd.DataFrame({"unit": variables[name].array, "time": pd.Index(times).array})
            if not pairs.dropna().duplicated().any():
                return [variables[name]], (name,)
    return [], ()


def _absorbed_columns(dataset: Dataset) -> list[Any]:
    return [name for role, name in dataset.roles.items() if role.startswith("absorb")]


def _with_lag_orders(timeline: Timeline, calls: list[LagCall]) -> Timeline:
    """Every call of `lags` follows the timeline in whatever it does not name itself."""
    orders: dict[str | None, LagOrder] = {}
    first_timed = next((call for call in calls if call.times is not None), None)
    for call in calls:
        order = LagOrder(timeline.unit_names)
        if call.time_code is None:
            uses_index = timeline.source == INDEX
            order = LagOrder(timeline.unit_names, timeline.time_name, uses_index, timeline.calendar)
        elif (call is first_timed and timeline.source == LAG_TIMES) or (
            call.time_name is not None and call.time_name == timeline.time_name
        ):
            order = replace(order, calendar=timeline.calendar)
        orders.setdefault(call.time_code, order)
    return replace(timeline, lag_orders=orders)


def lag_calls(expressions: Sequence[Expression], variables: Variables) -> list[LagCall]:
    """The calls of lags that differ in their time or their units."""
    calls: dict[tuple[str | None, str | None], LagCall] = {}
    for expression in expressions:
        evaluation = expression.evaluation(variables)
        for call in expression.ordered_calls():
            with evaluation.explaining_errors():
                nodes = expression.argument_nodes(call)
                time = nodes.get("time")
                by = nodes.get("by")
                key = (time and ast.unparse(time), by and ast.unparse(by))
                if key in calls:
                    continue
                # The term itself checks these arguments, and knows best what to say of them.
                times = time and evaluation.value(time)
                unit_nodes = _items(by)
                units = [evaluation.value(node) for node in unit_nodes]
            if not _is_column(times, variables):
                times = None
            calls[key] = LagCall(
                time_code=key[0],
                times=times,
                time_name=_column_of(time),
                has_by=by is not None,
                units=[as_column(unit, "by") for unit in units if _is_column(unit, variables)],
                unit_names=tuple(filter(None, map(_column_of, unit_nodes))),
            )
    return list(calls.values())


def _items(node: Any) -> list[Any]:
    """The syntax of each value in an argument that may be a list, one value, or absent."""
    if node is None:
        return []
    if isinstance(node, ast.List | ast.Tuple):
        return node.elts
    return [node]


def _is_column(value: Any, variables: Variables) -> bool:
    return np.shape(value) in [(len(variables),), (len(variables), 1)]


def _column_of(node: Any) -> Any:
    """The name that some syntax is, bare or inside Q()."""
    match node:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
            return name
    return None


def refuse_misread_time(expressions: Sequence[Expression], dataset: Dataset) -> None:
    """Refuse factors that would read the rows' time otherwise than the timeline does."""
    _refuse_codes_as_numbers(expressions, dataset)
    if dataset.timeline is None:
        return
    for expression in expressions:
        for call in expression.syntax.calls:
            if isinstance(call.func, ast.Attribute) and call.func.attr in SHIFTS | _RUNNING:
                _refuse_crossing(expression, call, dataset)
    if dataset.timeline.lag_orders:
        _refuse_unordered_lags(lag_calls(expressions, dataset.variables), dataset)


def _refuse_unordered_lags(calls: list[LagCall], dataset: Dataset) -> None:
    timeline = dataset.timeline
    assert timeline
    takes_time = any(call.time_code is None for call in calls)
    takes_units = any(not call.has_by for call in calls)
    time_is_computed = timeline.source == LAG_TIMES and timeline.time_name is None
    units_are_computed = timeline.is_panel and not timeline.unit_names
    if (takes_time and time_is_computed) or (takes_units and units_are_computed):
        raise ValueError(
            "One call of lags computes its time or unit, and another names none. Write the same "
            "time= and by= in each."
        )
    if timeline.times is None:
        if takes_units and _may_be_panel(dataset):
            raise ValueError(
                "With absorb= or an index of several levels, the rows may be a panel, and lags "
                "does not know its unit. Name that column in groups=. For a single series, pass "
                "time= or write lags(x, 1, by=None)."
            )
        return
    is_implied = timeline.source not in ("time=", LAG_TIMES)
    is_guess = is_implied and not is_dated(timeline.times)
    goes_by_rows = any(call.time_code == "None" for call in calls)
    if (is_guess or goes_by_rows) and not timeline.is_in_row_order:
        raise _out_of_order("lags", timeline)
    if takes_time and is_implied and timeline.calendar is None:
        raise ValueError(
            f"lags follows {timeline.source}, whose dates have no regular step. Convert them to "
            "periods, or write lags(x, 1, time=None) to go by the order of the rows."
        )
    if takes_time and takes_units:
        timeline.require_steps("lags")


def _may_be_panel(dataset: Dataset) -> bool:
    """Whether rows that have neither times nor units are held as a panel's would be."""
    timeline = dataset.timeline
    assert timeline
    if timeline.times is not None or timeline.unit_names:
        return False
    return bool(_absorbed_columns(dataset)) or dataset.variables.index.nlevels > 1


def _out_of_order(code: str, timeline: Timeline) -> ValueError:
    return ValueError(
        f"{code} takes earlier values by the order of the rows, but {timeline.source} is not in "
        "rising order. Sort the rows, or pass time= and write lags."
    )


def _refuse_crossing(expression: Expression, call: ast.Call, dataset: Dataset) -> None:
    """A method such as `shift` goes by the order of the rows, whoever's and whenever they are."""
    timeline = dataset.timeline
    assert timeline
    code = expression.code
    advice = "Write lags(x, 1) for x.shift(1) and I(x - lags(x, 1)) for x.diff()"
    grouped_by = _grouped_by(expression, call)
    if grouped_by is None:
        crosses_units = timeline.is_panel or timeline.has_repeats or _may_be_panel(dataset)
    else:
        crosses_units = timeline.is_panel and not set(timeline.unit_names) <= grouped_by
    if crosses_units:
        raise ValueError(
            f"{code} would take values from other units of the panel. {advice}; lags stay inside "
            "groups=. Compute anything else as a column of the data."
        )
    if not timeline.is_in_row_order and not timeline.has_repeats:
        raise _out_of_order(code, timeline)
    if called_name(call) not in _RUNNING and not _goes_by_dates(call) and timeline.has_gaps:
        raise ValueError(
            f"{code} goes by the order of the rows, and would jump the gaps in {timeline.source}. "
            f"{advice}; lags keep a gap. To jump them, write lags(x, 1, time=None)."
        )


def _grouped_by(expression: Expression, call: ast.Call) -> set[Any] | None:
    """The names in the `groupby` that a method is called on; None if it is called on none."""
    for grouping in expression.syntax.calls:
        if called_name(grouping) != "groupby":
            continue
        receiver = getattr(call.func, "value", None)
        while isinstance(receiver, ast.Attribute | ast.Subscript):
            receiver = receiver.value
        lambdas = [n for n in ast.walk(expression.syntax.root) if isinstance(n, ast.Lambda)]
        is_applied = any(call in ast.walk(function) for function in lambdas)
        if receiver is grouping or is_applied:
            syntax = read_code(ast.unparse(grouping))
            return {*syntax.variables, *syntax.words}
    return None


def _goes_by_dates(call: ast.Call) -> bool:
    """Whether a window is measured in time, as that of rolling("30D") is."""
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    return called_name(call) == "rolling" and any(
        isinstance(node, ast.Constant) and isinstance(node.value, str) for node in arguments[:1]
    )


def _refuse_codes_as_numbers(expressions: Sequence[Expression], dataset: Dataset) -> None:
    """As a number, 200112 is 89 before 200201, which bends every curve and season of it."""
    time_name = dataset.timeline.time_name if dataset.timeline else None
    codes: dict[Any, str | None] = {}
    for expression in expressions:
        for name in expression.syntax.variables:
            if name not in codes:
                codes[name] = _code_of(name, dataset.variables)
            code = codes[name]
            if code is None or not _is_number_in(expression, name, name == time_name):
                continue
            remedy = f"Convert it with pandas.to_datetime({name}, format='%Y%m%d')."
            if code in YEAR_CODES:
                multiplier, n_parts = YEAR_CODES[code]
                count = f"{n_parts} * ({name} // {multiplier}) + {name} % {multiplier}"
                remedy = f"Write I({count}) in its place, or convert it to periods."
            raise ValueError(
                f"{name} holds {code} codes, which {expression.code} would take for plain numbers "
                f"that jump at each new year. {remedy}"
            )


def _code_of(name: Any, variables: Variables) -> str | None:
    """The calendar code that a variable is in, if any."""
    if not variables.has_rows(name):
        return None
    values = variables[name]
    if not isinstance(values, pd.Series):
        if np.ndim(values) != 1:
            return None
        values = as_column(values, name)
    if not isinstance(values.dtype, np.dtype) or values.dtype.kind not in "if":
        return None
    values = values.to_numpy()
    for value in values[:_FEWEST_CODES].tolist():  # this spares most variables the sort
        if value < _SMALLEST_CODE or value % 1 > 0:
            return None
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < _FEWEST_CODES or (distinct % 1).any():
        return None
    if distinct[0] < _SMALLEST_CODE or distinct[-1] > _LARGEST_CODE:
        return None
    try:
        return calendar_code(distinct.astype(np.int64), name)
    except ValueError:  # it is not clear that these are times at all
        return None


def _is_number_in(expression: Expression, name: Any, is_time: bool) -> bool:
    """Whether a term is a curve of the variable; or, for the time, the factor is a line in it."""
    root = expression.syntax.root
    if any(isinstance(node, ast.FloorDiv | ast.Mod) for node in ast.walk(root)):
        return False  # the code takes the year and its part apart
    inputs: list[Any] = []
    if is_time:
        inputs.append(root)
    for call in expression.syntax.calls:
        basis = expression.basis_of(call)
        if basis and not basis.reads_earlier_rows:
            inputs += basis.variables(expression.argument_nodes(call))
    return any(name in _operands(node) for node in inputs)


def _operands(node: Any) -> list[Any]:
    """The variables that some syntax does only arithmetic on."""
    match node:
        case ast.BinOp(left=left, right=right):
            return _operands(left) + _operands(right)
        case ast.Call(args=[inner]) if called_name(node) in ("I", "center", "standardize", "log"):
            return _operands(inner)
    return [_column_of(node)]


def row_variables(encoding: Encoding, code: str) -> list[Any]:
    """The names in a factor's code that hold one value a row."""
    if code in encoding.dataset.given:
        return []
    return list(filter(encoding.dataset.variables.has_rows, read_code(code).variables))


def lagged_response(encoding: Encoding, model: Model) -> list[Any]:
    """The variables of the response whose earlier values stand among the encoding's factors."""
    lagged: set[Any] = set()
    if encoding.dataset.given:  # the codes are the names of a fit's terms
        for code in encoding.sources:
            words = set(re.split(r"\W+", code))
            if words & {"lags", *SHIFTS}:
                lagged |= words
        names = re.findall(r"(?<![\w.])\w+(?![\w.(])", model.response)
    else:
        for code, source in encoding.sources.items():
            if source.expression.looks_back():
                lagged.update(row_variables(encoding, code))
        names = [name for code in model.responses for name in row_variables(encoding, code)]
    return [name for name in names if name in lagged]
