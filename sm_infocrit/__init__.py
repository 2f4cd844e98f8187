"""Optimism, Cp, RCp and model selection for statsmodels.

Importing the package gives least-squares and GLM results the properties `cp`, `optimism` and `rcp`.
"""

from . import datasets
from .fits.identity import IdentityCheck, check_identity
from .fits.mixins import attach_properties as _attach_properties
from .fits.mixins import cp, criteria, optimism, rcp
from .fits.raw import raw_coefficients
from .fits.reading import UnsupportedFitError
from .reporting.summary import Summary
from .selection.assessment import Assessment
from .selection.average import Average
from .selection.comparison import compare
from .selection.cross_validation import CrossValidation
from .selection.degree import select_degree
from .selection.effect import Effect
from .selection.selection import Selection
from .selection.terms import select_terms
from .simulation.covariance import OptimismEstimate, simulate_optimism
from .simulation.decomposition import decompose_error
from .simulation.random_x import simulate_random_x
from .terms.bs import bs
from .terms.fourier import fourier
from .terms.lags import lags
from .terms.ns import ns
from .terms.poly import PolynomialBasis, poly

__version__ = "0.2.0"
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

_attach_properties()
