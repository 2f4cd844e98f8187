"""Optimism, Cp, RCp and model selection for statsmodels.

Importing the package gives least-squares and GLM results the properties `cp`, `optimism` and `rcp`.
"""

from . import datasets
from .criteria.identity import IdentityCheck, check_identity
from .criteria.one_fit import attach_properties as _attach_properties
from .criteria.one_fit import cp, criteria, optimism, rcp
from .criteria.raw_coefficients import raw_coefficients
from .criteria.reading import UnsupportedFitError
from .formulas.terms.bs import bs
from .formulas.terms.fourier import fourier
from .formulas.terms.lags import lags
from .formulas.terms.ns import ns
from .formulas.terms.poly import PolynomialBasis, poly
from .inference.assess import Assessment
from .inference.average.average import Average
from .inference.cross_validation import CrossValidation
from .inference.estimates import Effect
from .report.summary import Summary
from .selection.comparison import compare
from .selection.degree import select_degree
from .selection.selection import Selection
from .selection.terms import select_terms
from .simulation import OptimismEstimate, decompose_error, simulate_optimism, simulate_random_x
from .storage.paths import register_paths as _register_paths
from .storage.selections import register_reducers as _register_reducers

__version__ = "0.4.0"
__all__ = [
    "Assessment",
    "Average",
    "CrossValidation",
    "Effect",
    "IdentityCheck",
    "OptimismEstimate",
    "PolynomialBasis",
    "Selection",
    "Summary",
    "UnsupportedFitError",
    "bs",
    "check_identity",
    "compare",
    "cp",
    "criteria",
    "datasets",
    "decompose_error",
    "fourier",
    "lags",
    "ns",
    "optimism",
    "poly",
    "raw_coefficients",
    "rcp",
    "select_degree",
    "select_terms",
    "simulate_optimism",
    "simulate_random_x",
]


def __dir__() -> list[str]:
    """Tab completion shows the public names only."""
    return __all__


_attach_properties()
_register_paths()
_register_reducers()
