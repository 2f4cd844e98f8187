"""Readers of the factors that fits held in formats 1 and 2.

They stand apart from `old_selections.py` because likelihoods, which make the fits, come before
searches in the order of imports.
"""

from typing import Any

import pandas as pd

from ..data.timeline import YEAR_CODES, Calendar, LagOrder
from ..data.variables import Variables
from ..formulas.factor import Factor
from ..formulas.layout import factor_from_patsy
from ..formulas.terms.poly import Polynomials, stored_polynomials
from .values import Packed, State, pack, unpack_all, write_calendar, write_lag_orders

_OFFSETS = {
    "day": pd.offsets.Day(),
    "business day": pd.offsets.BusinessDay(),
    "month": pd.DateOffset(months=1),
}


def read_factors_1(layout: State, fitted: Variables) -> dict[str, Factor]:
    """Format 1 stored the state of patsy's factors."""
    factors = {}
    for code, stored in layout["factors"].items():
        factors[code] = factor_from_patsy(
            code,
            unpack_all(upgrade_values(stored["names"])),
            unpack_all(upgrade_values(stored["transforms"])),
            layout["widths"].get(code),
            stored["levels"],
            fitted,
        )
    return factors


def upgrade_factor_2(stored: State) -> State:
    """A factor of format 2, as the current format stores it."""
    # The columns that stood for `by` and `time` in the calls of lags that had no time.
    order = stored["order"]
    lag_orders: dict[str | None, LagOrder] = {}
    if "by" in order:
        lag_orders[None] = LagOrder((order["by"],), order["time"])
    elif order:
        lag_orders[None] = LagOrder((), order["time"])
    upgraded = stored | {
        "names": upgrade_values(stored["names"]),
        "learnt": upgrade_values(stored["learnt"]),
        "lag_orders": write_lag_orders(lag_orders),
    }
    if "basis" in stored:
        upgraded["basis"] = upgrade_value(stored["basis"])
    return upgraded


def upgrade_values(values: dict[str, Packed]) -> dict[str, Packed]:
    return {name: upgrade_value(packed) for name, packed in values.items()}


def upgrade_value(packed: Packed) -> Packed:
    """A value of format 1 or 2, as `pack` writes it now."""
    match packed:
        case "pass_missing", inner:
            return "pass_missing", upgrade_value(inner)
        case "poly", degree, state if not state:  # format 1, with raw=True
            return pack(Polynomials((("numbers", 0),), degree, True, "powers"))
        case "poly", _, state:  # format 1
            return pack(stored_polynomials(state))
        case "basis", "lags", state:  # format 2
            calendar = _read_clock(*state["clock"]) if state["clock"] else None
            return "lags", state["distances"], state["start"], write_calendar(calendar)
    return packed


def _read_clock(unit: str, step: int, origin: int) -> Calendar:
    """Tick 0 of a clock was `origin` units after the epoch."""
    if unit == "number":
        return Calendar(origin, step)
    if unit in YEAR_CODES:
        multiplier, n_parts = YEAR_CODES[unit]
        year, part = divmod(origin, n_parts)
        return Calendar(year * multiplier + part + 1, step, code=unit)
    if unit.startswith("period of "):
        return Calendar(pd.Period(ordinal=origin, freq=unit.removeprefix("period of ")), step)
    if unit == "duration":
        return Calendar(pd.Timedelta(origin), step)
    if unit == "instant":
        return Calendar(pd.Timestamp(origin), step)
    offset: Any = _OFFSETS[unit]
    return Calendar(pd.Timestamp(0) + origin * offset, step, offset)
