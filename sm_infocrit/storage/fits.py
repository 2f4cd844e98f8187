"""Fits that pickle with what their factors learnt.

statsmodels would evaluate a fit's formula again on loading, in whatever namespaces are on the
stack.
"""

import copy
from typing import Any

import pandas as pd
from statsmodels.base.data import PandasData

from ..data.variables import Variables
from ..formulas.absorption import Absorption
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.factor import Expansion, Factor, Levels, Numbers
from ..formulas.layout import Layout, patsy_factor
from ..internals import DESIGN_ATTRIBUTE, design_of, unwrapped
from ..linalg.effects import Effects, LevelBasis
from .format_2 import read_order
from .values import (
    FORMAT,
    format_of,
    instance,
    pack,
    pack_all,
    read_lag_orders,
    unpack,
    unpack_all,
    write_lag_orders,
)


class PortableData(PandasData):
    """statsmodels' holder of a model's data, with a design that survives pickling."""

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        layout = Layout.of_design(attributes.pop(DESIGN_ATTRIBUTE), self.frame)
        stored = {
            "factors": {code: write_factor(factor) for code, factor in layout.factors.items()},
            "terms": layout.terms,
            "suffixes": layout.suffixes,
            "column_names": layout.column_names,
        }
        return {"format": FORMAT, "attributes": attributes, "layout": stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_first, stored, frame = (
            format_of(state) == 1,
            state["layout"],
            state["attributes"]["frame"],
        )
        fitted = Variables(dict(frame.items()), {}, frame.index)
        factors = {
            code: _read_factor_1(code, factor, stored["widths"].get(code), fitted)
            if is_first
            else read_factor(code, factor)
            for code, factor in stored["factors"].items()
        }
        layout = Layout(
            factors, stored["terms"], stored["suffixes"], stored["column_names"], fitted
        )
        self.__dict__.update(state["attributes"], **{DESIGN_ATTRIBUTE: layout.design_info()})


def write_factor(factor: Factor) -> dict[str, Any]:
    expression = factor.expression
    stored = {
        "names": pack_all(expression.names),
        "learnt": pack_all(expression.learnt),
        "lag_orders": write_lag_orders(expression.lag_orders),
    }
    if isinstance(factor, Levels):
        return stored | {"levels": factor.levels, "unfitted": factor.unfitted}
    if isinstance(factor, Expansion):
        return stored | {"basis": pack(factor.basis)}
    assert isinstance(factor, Numbers)
    return stored | {"width": factor.width}


def read_factor(code: str, stored: dict[str, Any]) -> Factor:
    if "order" in stored:  # format 2
        lag_orders = read_order(stored["order"])
    else:
        lag_orders = read_lag_orders(stored["lag_orders"])
    expression = Expression(
        code, unpack_all(stored["names"]), unpack_all(stored["learnt"]), lag_orders
    )
    if "levels" in stored:
        return Levels(expression, stored["levels"], stored["unfitted"])
    return (
        Expansion(expression, unpack(stored["basis"]))
        if "basis" in stored
        else Numbers(expression, stored["width"])
    )


def _read_factor_1(
    code: str, stored: dict[str, Any], width: int | None, fitted: Variables
) -> Factor:
    names, transforms = unpack_all(stored["names"]), unpack_all(stored["transforms"])
    return patsy_factor(
        code, names, transforms, width, stored["levels"], stored["unfitted_levels"], fitted
    )


def write_absorption(absorption: Absorption) -> dict[str, Any]:
    effects = absorption.effects
    return {
        "format": FORMAT,
        "factors": {
            code: write_factor(factor) for code, factor in absorption.encoding.sources.items()
        },
        "terms": absorption.terms,
        "used": effects.used,
        "bases": [(basis.levels, basis.combinations) for basis in effects.bases],
        "lift": effects.lift,
        "rank": effects.rank,
        "explained": absorption.explained,
        "level": absorption.level,
    }


def read_absorption(state: dict[str, Any], frame: pd.DataFrame) -> Absorption:
    format_of(state)
    factors = {code: read_factor(code, factor) for code, factor in state["factors"].items()}
    encoding = Encoding.of_factors(factors, Variables(dict(frame.items()), {}, frame.index))
    effects = Effects.for_new_rows(
        state["used"],
        [LevelBasis(*basis) for basis in state["bases"]],
        state["lift"],
        state["rank"],
    )
    return Absorption(encoding, state["terms"], effects, state["explained"], state["level"])


def portable_fit(fit: Any, frame: pd.DataFrame) -> Any:
    """A shallow copy of someone's fit that pickles as ours do, with `frame` as its data."""
    results = copy.copy(unwrapped(fit))
    results.model = copy.copy(fit.model)
    if design_of(fit.model):
        results.model.data = instance(PortableData, {**vars(fit.model.data), "frame": frame})
    return results if unwrapped(fit) is fit else type(fit)(results)
