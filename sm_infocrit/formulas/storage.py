"""Pickling what formulas need, as plain values.

statsmodels would evaluate a fit's formula again on loading, in whatever namespaces are on the stack. A fit that
we hand out stores what its factors learnt instead. Pickles name `PortableData`, so it must stay importable here.
"""

import copy
import importlib
from types import ModuleType
from typing import Any

import pandas as pd
import patsy
from statsmodels.base.data import PandasData

from .engine import DESIGN_ATTRIBUTE, design_of
from .factor import Factor
from .layout import Layout
from .patsy_transforms import PassMissing
from .polynomial import Poly, PolynomialBasis
from .snapshot import DEFAULT_NAMES, Snapshot

FORMAT = 1


def check_format(state: dict[str, Any]) -> None:
    if state["format"] > FORMAT:
        raise ValueError("This pickle was written by a newer sm_infocrit. Upgrade to read it.")


def pack(value: Any) -> tuple[Any, ...]:
    """A name's value or a transform in a form that pickles; modules and patsy's objects do not by themselves."""
    for name, default in DEFAULT_NAMES.items():
        if value is default:
            return "default", name
    if isinstance(value, ModuleType):
        return "module", value.__name__
    if isinstance(value, PassMissing):
        return "pass_missing", pack(value.inner)
    if isinstance(value, Poly):
        return "poly", value.degree, value.basis and value.basis.__getstate__()
    if hasattr(value, "__patsy_stateful_transform__"):
        return "transform", value.__patsy_stateful_transform__
    if type(value).__module__.startswith("patsy."):
        return "instance", type(value), vars(value)
    return "value", value


def unpack(packed: tuple[Any, ...]) -> Any:
    match packed:
        case "default", name:
            return DEFAULT_NAMES[name]
        case "module", name:
            return importlib.import_module(name)
        case "pass_missing", inner:
            return PassMissing(unpack(inner))
        case "poly", degree, state:
            transform = Poly()
            transform.degree = degree
            if state:
                transform.basis = object.__new__(PolynomialBasis)
                transform.basis.__setstate__(state)
            return transform
        case "transform", transform_class:
            return patsy.stateful_transform(transform_class)
        case "instance", instance_class, attributes:
            return _instance(instance_class, attributes)
    return packed[1]


def _instance(instance_class: type, attributes: dict[str, Any]) -> Any:
    instance: Any = object.__new__(instance_class)
    vars(instance).update(attributes)
    return instance


def _packed(values: dict[str, Any]) -> dict[str, Any]:
    return {name: pack(value) for name, value in values.items()}


def _unpacked(values: dict[str, Any]) -> dict[str, Any]:
    return {name: unpack(value) for name, value in values.items()}


def store_snapshot(snapshot: Snapshot) -> dict[str, Any]:
    return {"columns": snapshot.columns, "names": _packed(snapshot.names), "index": snapshot.index}


def restore_snapshot(state: dict[str, Any]) -> Snapshot:
    return Snapshot(state["columns"], _unpacked(state["names"]), state["index"])


def _store_factor(factor: Factor, columns: pd.Index) -> dict[str, Any]:
    # A caller's variable that a column shadows was never used.
    names = {
        name: value for name, value in factor.names.items() if name not in columns or name in factor.uses.functions
    }
    plain = {name: getattr(factor, name) for name in ("eval_code", "widens", "levels", "unfitted_levels")}
    return {**plain, "names": _packed(names), "transforms": _packed(factor.transforms)}


def _restore_factor(code: str, state: dict[str, Any]) -> Factor:
    factor = Factor(code)
    factor.__dict__.update(state, names=_unpacked(state["names"]), transforms=_unpacked(state["transforms"]))
    return factor


class PortableData(PandasData):
    """statsmodels' holder of a model's data, with a design that survives pickling."""

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        layout = Layout.of(attributes.pop(DESIGN_ATTRIBUTE))
        factors = {code: _store_factor(factor, self.frame.columns) for code, factor in layout.factors.items()}
        return {"format": FORMAT, "attributes": attributes, "layout": {**vars(layout), "factors": factors}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state)
        factors = {code: _restore_factor(code, stored) for code, stored in state["layout"]["factors"].items()}
        self.__dict__.update(state["attributes"])
        setattr(self, DESIGN_ATTRIBUTE, Layout(**{**state["layout"], "factors": factors}).design_info())


def with_portable_data(fit: Any, frame: pd.DataFrame) -> Any:
    """A shallow copy of someone's fit that pickles as ours do, with `frame` in place of its data."""
    results = copy.copy(getattr(fit, "_results", fit))
    results.model = copy.copy(fit.model)
    if design_of(fit.model):
        results.model.data = _instance(PortableData, {**vars(fit.model.data), "frame": frame})
    return type(fit)(results) if hasattr(fit, "_results") else results
