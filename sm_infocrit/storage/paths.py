"""The import paths that pickles name, and where each name lives now."""

import importlib
import sys
from types import ModuleType

PACKAGE = "sm_infocrit"
# Each stored path, with the present one. Moving a pickled class changes the right side of its rows,
# and adds a row for the new path. A released path is never removed.
PATHS = {
    # Every format
    "selection.comparison.Comparison": "selection.comparison.Comparison",
    "selection.degree.DegreeSelection": "selection.degree.DegreeSelection",
    "selection.degree._grid_point": "selection.degree._grid_point",
    "selection.terms.TermSelection": "selection.terms.TermSelection",
    # Format 1
    "formulas.polynomial.PolynomialBasis": "formulas.terms.poly.PolynomialBasis",
    "formulas.storage.PortableData": "storage.fits.PortableData",
    # Formats 1 and 2
    "fits.identity.IdentityCheck": "criteria.identity.IdentityCheck",
    "reporting.summary.Summary": "report.summary.Summary",
    "selection.assessment.Assessment": "inference.assess.Assessment",
    "simulation.covariance.OptimismEstimate": "simulation.OptimismEstimate",
    # Format 2
    "results.absorbed.AbsorbedModel": "likelihoods.absorbed.AbsorbedModel",
    "results.absorbed.AbsorbedResults": "likelihoods.absorbed.AbsorbedResults",
    "results.ar1.AR1Model": "likelihoods.ar1.AR1Model",
    "results.ar1.AR1Results": "likelihoods.ar1.AR1Results",
    "selection.average.Average": "storage.old_selections.OldAverage",
    "selection.cross_validation.CrossValidation": "inference.cross_validation.CrossValidation",
    "selection.effect.Effect": "inference.estimates.Effect",
    "terms.poly.PolynomialBasis": "formulas.terms.poly.PolynomialBasis",
    # Formats 2 to 4
    "storage.fits.PortableData": "storage.fits.PortableData",
    # Formats 3 and 4
    "criteria.identity.IdentityCheck": "criteria.identity.IdentityCheck",
    "formulas.survey.Standardizer": "partitioned.survey.Standardizer",
    "formulas.terms.poly.PolynomialBasis": "formulas.terms.poly.PolynomialBasis",
    "inference.assess.Assessment": "inference.assess.Assessment",
    "inference.average.Average": "inference.average.average.Average",
    "inference.cross_validation.CrossValidation": "inference.cross_validation.CrossValidation",
    "inference.effects.Effect": "inference.estimates.Effect",
    "likelihoods.absorbed.AbsorbedGLM": "likelihoods.absorbed.AbsorbedGLM",
    "likelihoods.absorbed.AbsorbedGLMResults": "likelihoods.absorbed.AbsorbedGLMResults",
    "likelihoods.absorbed.AbsorbedModel": "likelihoods.absorbed.AbsorbedModel",
    "likelihoods.absorbed.AbsorbedResults": "likelihoods.absorbed.AbsorbedResults",
    "likelihoods.ar1.AR1Model": "likelihoods.ar1.AR1Model",
    "likelihoods.ar1.AR1Results": "likelihoods.ar1.AR1Results",
    "likelihoods.partitioned.PartitionedResults": "partitioned.results.PartitionedResults",
    "likelihoods.results.CheckedPredict": "likelihoods.results.CheckedPredict",
    "linalg.sketch.Moments": "partitioned.sketch.Moments",
    "report.summary.Summary": "report.summary.Summary",
    "simulation.OptimismEstimate": "simulation.OptimismEstimate",
    "storage.old_selections.OldFamily": "storage.old_selections.OldFamily",
    "storage.selections.read_outcome": "storage.selections.read_outcome",
    "storage.selections.read_request": "storage.selections.read_request",
    # Format 4
    "inference.average.average.Average": "inference.average.average.Average",
    "partitioned.results.PartitionedResults": "partitioned.results.PartitionedResults",
    "partitioned.sketch.Moments": "partitioned.sketch.Moments",
    "partitioned.survey.Standardizer": "partitioned.survey.Standardizer",
    "inference.estimates.Effect": "inference.estimates.Effect",
    "linalg.satterthwaite.Leverages": "linalg.satterthwaite.Leverages",
    "linalg.satterthwaite.SamplingErrors": "linalg.satterthwaite.SamplingErrors",
    "likelihoods.results.aligned_prediction": "likelihoods.results.aligned_prediction",
}


def register_paths() -> None:
    """Make each stored path importable, by a stand-in module where the real one is gone."""
    for stored, present in PATHS.items():
        module_name, _, name = f"{PACKAGE}.{present}".rpartition(".")
        value = getattr(importlib.import_module(module_name), name)
        module_name, _, name = f"{PACKAGE}.{stored}".rpartition(".")
        module = sys.modules.setdefault(module_name, ModuleType(module_name))
        setattr(module, name, value)
