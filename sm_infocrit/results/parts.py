"""What every kind of result needs: a statsmodels model that knows its formula, and a covariance."""

from typing import Any

import numpy as np
import pandas as pd

from ..formulas.layout import Layout
from ..inference.predictor import Predictor
from ..internals import DESIGN_ATTRIBUTE, require_patsy
from ..numerics.arrays import Floats
from ..numerics.covariance import JACKKNIFE, Covariance
from ..storage.fits import PortableData

_DESCRIPTIONS = {
    "nonrobust": "those of a correctly specified model",
    "fixed scale": "based on a fixed scale",
    "cluster": "robust to cluster correlation (cluster)",
    JACKKNIFE: "robust to cluster correlation (leave-one-group-out jackknife)",
    "cluster-jk": "robust to cluster correlation (leave-one-group-out jackknife about its mean)",
    "HAC": "heteroscedasticity and autocorrelation robust (HAC) using {maxlags} lags",
    "hac-panel": "robust to autocorrelation within units (HAC-Panel) using {maxlags} lags",
    "hac-groupsum": "Driscoll and Kraay's (HAC-Groupsum) using {maxlags} lags",
}


def formula_model(
    model_class: Any, predictor: Predictor, matrix: Any = None, endog: Any = None, **options: Any
) -> Any:
    """`matrix`, with a column in each row, and `endog` are by default the design's."""
    require_patsy()
    encoding, formula = predictor.encoding, predictor.model.formula
    layout, index = Layout.of_model(encoding, predictor.columned), encoding.index
    design_info = layout.design_info()
    matrix = predictor.design.matrix(predictor.columned.columns) if matrix is None else matrix
    exog = pd.DataFrame(matrix.T, index, layout.column_names, copy=False)
    exog.design_info = design_info
    if endog is None:
        endog = pd.DataFrame({predictor.model.response: predictor.design.response}, index)
    model = model_class(endog, exog, formula=formula, **{DESIGN_ATTRIBUTE: design_info}, **options)
    model.formula = formula
    model.data.__class__ = PortableData
    frame, roles = encoding.dataset.variables.frame(), encoding.dataset.roles
    used = {
        name for source in encoding.sources.values() for name in source.expression.column_names()
    }
    model.data.frame = frame.drop(
        columns=[name for name in {*roles.values()} - used if str(name) not in formula]
    )
    model.data.missing_row_idx = np.flatnonzero(~encoding.rows).tolist()
    return model


def set_covariance(results: Any, covariance: Covariance, matrix: Floats) -> None:
    description = _DESCRIPTIONS.get(
        covariance.kind, f"heteroscedasticity robust ({covariance.kind})"
    )
    results.cov_params_default, results.cov_type, results.use_t = (
        matrix,
        covariance.kind,
        covariance.use_t,
    )
    results.cov_kwds = covariance.keywords | {
        "use_t": covariance.use_t,
        "description": f"Standard Errors are {description.format(**covariance.keywords)}",
    }
    if covariance.kind == "fixed scale":
        results.cov_kwds.setdefault("scale", 1.0)
    if covariance.kind.startswith("cluster"):
        results.cov_kwds["groups"] = np.column_stack(covariance.clusters).squeeze()
    if covariance.clusters:
        results.n_groups = int(covariance.clusters[0].max()) + 1
        results.df_resid_inference = covariance.df(results.df_resid)
