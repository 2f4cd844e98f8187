"""Every private name of patsy and statsmodels that is used, and what differs between versions."""

from typing import Any

import patsy
import statsmodels.formula
from patsy.categorical import _CategoricalBox as CategoricalBox  # what C() returns
from patsy.contrasts import code_contrast_matrix
from patsy.parse_formula import parse_formula
from patsy.splines import BS
from patsy.util import SortAnythingKey
from statsmodels.base.model import Model
from statsmodels.regression._prediction import PredictionResults

__all__ = [
    "CategoricalBox",
    "PredictionResults",
    "SortAnythingKey",
    "code_contrast_matrix",
    "parse_formula",
]

# Where a model keeps its formula's design. statsmodels 0.15 renamed it.
DESIGN_ATTRIBUTE = "model_spec" if "model_spec" in Model._kwargs_allowed else "design_info"


def require_patsy() -> None:
    options = getattr(statsmodels.formula, "options", None)
    if options is not None and options.formula_engine != "patsy":
        raise ValueError(
            "sm_infocrit uses patsy's formulas, but statsmodels is set to formulaic. Switch back "
            "with statsmodels.formula.options.formula_engine = 'patsy'."
        )


def design_of(model: Any) -> patsy.DesignInfo | None:
    """The design of a model's formula, if patsy read one."""
    design = getattr(model.data, DESIGN_ATTRIBUTE, None)
    if isinstance(design, patsy.DesignInfo) and design.factor_infos is not None:
        return design
    return None


def transform_class(function: Any) -> Any:
    """The class that keeps the state of a function such as `center`; None for any other."""
    return getattr(function, "__patsy_stateful_transform__", None)


def make_stateful(function: Any, transform: type) -> None:
    """Have patsy learn a function's state with this class."""
    function.__patsy_stateful_transform__ = transform


def unwrapped(fit: Any) -> Any:
    """A result without the wrapper that gives it pandas labels."""
    return getattr(fit, "_results", fit)


def cache_of(results: Any) -> dict[str, Any]:
    """What a result has computed. An entry put there takes the place of statsmodels' own value."""
    cache: dict[str, Any] = results._cache
    return cache


def spline_of(transform: Any) -> tuple[Any, int] | None:
    """The knots, each boundary once, and degree that patsy's `bs` learnt; None for others."""
    if not isinstance(transform, BS):
        return None
    knots = transform._all_knots
    degree = int(transform._degree)
    return knots[degree : len(knots) - degree], degree


def forget_computed(results: Any) -> None:
    """Empty a result's caches, without touching those of any copy."""
    results._cache = {}
    vars(results).pop("_summary_statistics_cache", None)
