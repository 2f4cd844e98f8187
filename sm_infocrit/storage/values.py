"""Formulas' names and learnt state in a form that pickles, as modules and patsy's do not."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import patsy

from ..data.timeline import Calendar, LagOrder
from ..formulas.expression import PassMissing
from ..formulas.scope import DEFAULT_NAMES
from ..formulas.terms import BASES, basis_of
from ..formulas.terms.basis import Basis
from ..formulas.terms.lags import Lags
from ..internals import transform_class

FORMAT = 4

State = dict[str, Any]  # an object as plain values
Packed = tuple[Any, ...]  # a tag that says what kind of value it is, and then its parts


def format_of(state: State) -> int:
    """The format of a stored object. One that is too new to read is refused."""
    if state["format"] > FORMAT:
        raise ValueError("This pickle was written by a newer sm_infocrit. Upgrade to read it.")
    return int(state["format"])


def pack(value: Any) -> Packed:
    """Something that a formula names, or that one of its calls learnt."""
    basis = basis_of(value)
    if basis:
        return "default", basis.name
    for name, default in DEFAULT_NAMES.items():
        if value is default:
            return "default", name
    if isinstance(value, ModuleType):
        return "module", value.__name__
    if isinstance(value, PassMissing):
        return "pass_missing", pack(value.inner)
    if isinstance(value, Lags):
        return "lags", value.distances, value.start, write_calendar(value.calendar)
    if isinstance(value, Basis):
        return "basis", value.name, vars(value)
    if transform_class(value):
        return "transform", transform_class(value)
    if type(value).__module__.startswith("patsy."):
        return "instance", type(value), vars(value)
    return "value", value


def unpack(packed: Packed) -> Any:
    match packed:
        case "default", name:
            return DEFAULT_NAMES[name]
        case "module", name:
            return importlib.import_module(name)
        case "pass_missing", inner:
            return PassMissing(unpack(inner))
        case "lags", distances, start, calendar:
            return Lags(distances, start, read_calendar(calendar))
        case "basis", name, state:
            return BASES[name](**state)
        case "transform", transform:
            return patsy.stateful_transform(transform)
        case "instance", instance_class, attributes:
            return instance(instance_class, attributes)
    return packed[1]


def write_calendar(calendar: Calendar | None) -> tuple[Any, ...] | None:
    if calendar is None:
        return None
    return calendar.origin, calendar.step, calendar.offset, calendar.code


def read_calendar(stored: tuple[Any, ...] | None) -> Calendar | None:
    return None if stored is None else Calendar(*stored)


def write_lag_orders(orders: Mapping[str | None, LagOrder]) -> dict[str | None, tuple[Any, ...]]:
    return {
        code: (order.unit_names, order.time_name, order.uses_index, write_calendar(order.calendar))
        for code, order in orders.items()
    }


def read_lag_orders(stored: dict[str | None, tuple[Any, ...]]) -> dict[str | None, LagOrder]:
    return {
        code: LagOrder(unit_names, time_name, uses_index, read_calendar(calendar))
        for code, (unit_names, time_name, uses_index, calendar) in stored.items()
    }


def instance(instance_class: type, attributes: dict[str, Any]) -> Any:
    """An object with these attributes, made without its constructor."""
    made: Any = object.__new__(instance_class)
    vars(made).update(attributes)
    return made


def pack_all(values: dict[str, Any]) -> dict[str, Any]:
    return {name: pack(value) for name, value in values.items()}


def unpack_all(values: dict[str, Any]) -> dict[str, Any]:
    return {name: unpack(value) for name, value in values.items()}
