"""What differs between statsmodels 0.14 and 0.15 in handling formulas."""

from typing import Any

import patsy
import statsmodels.formula
from statsmodels.base.model import Model

DESIGN_ATTRIBUTE = "model_spec" if "model_spec" in Model._kwargs_allowed else "design_info"


def require_patsy() -> None:
    options = getattr(statsmodels.formula, "options", None)
    if options is not None and options.formula_engine != "patsy":
        raise ValueError(
            "sm_infocrit uses patsy's formulas, but statsmodels is set to formulaic. Switch back with "
            "statsmodels.formula.options.formula_engine = 'patsy'."
        )


def design_of(model: Any) -> patsy.DesignInfo | None:
    design = getattr(model.data, DESIGN_ATTRIBUTE, None)
    return design if isinstance(design, patsy.DesignInfo) and design.factor_infos is not None else None
