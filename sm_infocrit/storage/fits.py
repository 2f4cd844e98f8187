"""Fits that pickle with what their factors learnt.

Left to itself, statsmodels evaluates a fit's formula again on loading, in whatever namespaces
are on the stack.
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
from ..formulas.layout import Layout
from ..internals import DESIGN_ATTRIBUTE, design_of, unwrapped
from ..linalg.effects import FixedEffects, LevelBasis
from .old_fits import read_factors_1, upgrade_factor_2
from .values import (
    FORMAT,
    State,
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

    def __getstate__(self) -> State:
        attributes = dict(vars(self))
        layout = Layout.of_design(attributes.pop(DESIGN_ATTRIBUTE), self.frame)
        stored = {
            "factors": {code: write_factor(factor) for code, factor in layout.factors.items()},
            "terms": layout.terms,
            "suffixes": layout.suffixes,
            "column_names": layout.column_names,
        }
        return {"format": FORMAT, "attributes": attributes, "layout": stored}

    def __setstate__(self, state: State) -> None:
        stored = state["layout"]
        frame = state["attributes"]["frame"]
        fitted = Variables(dict(frame.items()), {}, frame.index)
        if format_of(state) == 1:
            factors = read_factors_1(stored, fitted)
        else:
            factors = _read_factors(stored["factors"], format_of(state))
        layout = Layout(
            factors, stored["terms"], stored["suffixes"], stored["column_names"], fitted
        )
        self.__dict__.update(state["attributes"], **{DESIGN_ATTRIBUTE: layout.design_info()})


def write_factor(factor: Factor) -> State:
    expression = factor.expression
    stored = {
        "names": pack_all(expression.names),
        "learnt": pack_all(expression.learnt),
        "lag_orders": write_lag_orders(expression.lag_orders),
    }
    if isinstance(factor, Levels):
        return stored | {"levels": factor.levels}
    if isinstance(factor, Expansion):
        return stored | {"basis": pack(factor.basis)}
    assert isinstance(factor, Numbers)
    return stored | {"width": factor.width}


def _read_factors(factors: dict[str, State], version: int) -> dict[str, Factor]:
    if version == 2:
        factors = {code: upgrade_factor_2(stored) for code, stored in factors.items()}
    return {code: read_factor(code, stored) for code, stored in factors.items()}


def read_factor(code: str, stored: State) -> Factor:
    names = unpack_all(stored["names"])
    learnt = unpack_all(stored["learnt"])
    expression = Expression(code, names, learnt, read_lag_orders(stored["lag_orders"]))
    if "levels" in stored:
        return Levels(expression, stored["levels"])
    if "basis" in stored:
        return Expansion(expression, unpack(stored["basis"]))
    return Numbers(expression, stored["width"])


def write_absorption(absorption: Absorption) -> State:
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


def read_absorption(state: State, frame: pd.DataFrame) -> Absorption:
    factors = _read_factors(state["factors"], format_of(state))
    encoding = Encoding.of_factors(factors, Variables(dict(frame.items()), {}, frame.index))
    effects = FixedEffects.for_new_rows(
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
    if unwrapped(fit) is fit:
        return results
    return type(fit)(results)  # wrapped as it was
