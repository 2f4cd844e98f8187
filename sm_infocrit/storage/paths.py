"""The import paths that released pickles name, and where each name lives now."""

import importlib
import sys
from types import ModuleType

PACKAGE = "sm_infocrit"
# A row is (module in a pickle, name, module now). Moving a pickled class means changing its rows.
PATHS = [
    # Formats 1 and 2
    ("fits.identity", "IdentityCheck", "criteria.identity"),
    ("reporting.summary", "Summary", "report.summary"),
    ("selection.assessment", "Assessment", "inference.assess"),
    ("selection.comparison", "Comparison", "selection.comparison"),
    ("selection.degree", "DegreeSelection", "selection.degree"),
    ("selection.degree", "_grid_point", "selection.degree"),
    ("selection.terms", "TermSelection", "selection.terms"),
    ("simulation.covariance", "OptimismEstimate", "simulation"),
    # Format 1
    ("formulas.polynomial", "PolynomialBasis", "formulas.terms.poly"),
    ("formulas.storage", "PortableData", "storage.fits"),
    # Format 2
    ("results.absorbed", "AbsorbedModel", "likelihoods.absorbed"),
    ("results.absorbed", "AbsorbedResults", "likelihoods.absorbed"),
    ("results.ar1", "AR1Model", "likelihoods.results"),
    ("results.ar1", "AR1Results", "likelihoods.results"),
    ("selection.average", "Average", "storage.average_2"),
    ("selection.cross_validation", "CrossValidation", "inference.cross_validation"),
    ("selection.effect", "Effect", "inference.effects"),
    ("storage.fits", "PortableData", "storage.fits"),
    ("terms.poly", "PolynomialBasis", "formulas.terms.poly"),
]


def register_paths() -> None:
    """Make each stored path importable, by a stand-in module where the real one is gone."""
    for stored_module, name, module in PATHS:
        value = getattr(importlib.import_module(f"{PACKAGE}.{module}"), name)
        path = f"{PACKAGE}.{stored_module}"
        setattr(sys.modules.setdefault(path, ModuleType(path)), name, value)
