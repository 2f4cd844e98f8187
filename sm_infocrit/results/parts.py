"""What every kind of result needs: a statsmodels model that knows its formula, and a covariance."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ..formulas.encoding import Encoding
from ..formulas.layout import Layout
from ..inference.predictor import Predictor, describe_not_estimable
from ..internals import DESIGN_ATTRIBUTE, require_patsy
from ..numerics.arrays import Floats
from ..numerics.covariance import JACKKNIFE, Covariance
from ..numerics.solution import RowSpace
from ..storage.fits import PortableData

_DESCRIPTIONS = {
    "nonrobust": "those of a correctly specified model",
    "fixed scale": "based on a fixed scale",
    "cluster": "robust to cluster correlation (cluster)",
    JACKKNIFE: "robust to cluster correlation (leave-one-group-out jackknife)",
    "cluster-jk": "robust to cluster correlation (leave-one-group-out jackknife about its mean)",
    "HAC": "heteroscedasticity and autocorrelation robust (HAC) using {maxlags} lags",
    "HAC-AR": "robust to unequal noise and autocorrelation (autoregressive estimate)",
    "hac-panel": "robust to autocorrelation within units (HAC-Panel) using {maxlags} lags",
    "hac-groupsum": "Driscoll and Kraay's (HAC-Groupsum) using {maxlags} lags",
}


class CheckedPredict:
    """A model's `predict`, with NaN for the rows that are not estimable.

    It is set on a model with aliased columns, which so keeps its statsmodels class. Results predict
    through it. Pickles name this class.
    """

    def __init__(self, model: Any, row_space: RowSpace) -> None:
        self.model = model
        self.row_space = vars(row_space)  # as plain arrays

    def __call__(self, params: Any, exog: Any = None, *args: Any, **kwargs: Any) -> Any:
        model = self.model
        predictions = type(model).predict(model, params, exog, *args, **kwargs)
        is_own = exog is model.exog or exog is getattr(model, "wexog", None)
        if is_own or np.ndim(exog) != 2:
            return predictions
        rows = np.asarray(exog, dtype=float)
        is_complete = np.isfinite(rows).all(axis=1)
        is_unknown = is_complete & ~RowSpace(**self.row_space).holds(rows)
        if is_unknown.any():
            message = describe_not_estimable(np.flatnonzero(is_unknown))
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            predictions[is_unknown] = np.nan
        return predictions


def formula_model(
    model_class: Any, predictor: Predictor, matrix: Any = None, endog: Any = None, **options: Any
) -> Any:
    """A statsmodels model as if made from the predictor's formula.

    `matrix`, with a column in each row, and `endog` are by default the design's.
    """
    require_patsy()
    encoding = predictor.encoding
    formula = predictor.model.formula
    if matrix is None:
        matrix = predictor.design.matrix(predictor.columned.columns)
    if endog is None:
        endog = pd.DataFrame({predictor.model.response: predictor.design.response}, encoding.index)

    layout = Layout.of_model(encoding, predictor.columned)
    design_info = layout.design_info()
    exog = pd.DataFrame(matrix.T, encoding.index, layout.column_names, copy=False)
    exog.design_info = design_info
    options[DESIGN_ATTRIBUTE] = design_info

    model = model_class(endog, exog, formula=formula, **options)
    model.formula = formula
    model.data.__class__ = PortableData
    model.data.frame = _frame_of_formula(encoding, formula)
    model.data.missing_row_idx = np.flatnonzero(~encoding.rows).tolist()
    if not predictor.design.effects and predictor.solution.row_space:
        model.predict = CheckedPredict(model, predictor.solution.row_space)
    return model


def _frame_of_formula(encoding: Encoding, formula: str) -> pd.DataFrame:
    """The data, without the columns that serve only as weights, groups and the like."""
    used = set()
    for source in encoding.sources.values():
        used.update(source.expression.column_names())
    roles = set(encoding.dataset.roles.values())
    unused = [name for name in roles - used if str(name) not in formula]
    return encoding.dataset.variables.frame().drop(columns=unused)


def set_covariance(results: Any, covariance: Covariance, matrix: Floats) -> None:
    """Give a result the attributes that statsmodels' own `cov_type` would."""
    kind = covariance.kind
    description = _DESCRIPTIONS.get(kind, f"heteroscedasticity robust ({kind})")
    results.cov_params_default = matrix
    results.cov_type = kind
    results.use_t = covariance.use_t
    results.cov_kwds = covariance.keywords | {
        "use_t": covariance.use_t,
        "description": f"Standard Errors are {description.format(**covariance.keywords)}",
    }
    if kind == "fixed scale":
        results.cov_kwds.setdefault("scale", 1.0)
    if kind.startswith("cluster"):
        results.cov_kwds["groups"] = np.column_stack(covariance.clusters).squeeze()
    if covariance.clusters:
        results.n_groups = covariance.n_clusters(covariance.clusters[0])
        results.df_resid_inference = covariance.df(results.df_resid)
