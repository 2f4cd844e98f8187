"""Making ordinary statsmodels models and results from our solution and our covariance."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import (
    OLS,
    WLS,
    OLSResults,
    RegressionResults,
    RegressionResultsWrapper,
)

from ..formulas.encoding import Encoding
from ..formulas.factor import new_variables
from ..formulas.layout import Layout
from ..internals import DESIGN_ATTRIBUTE, cache_of, design_of, require_patsy
from ..linalg.arrays import Bools, Floats
from ..linalg.covariance import JACKKNIFE, Covariance
from ..linalg.solution import RowSpace, Solution
from ..parallel import ignoring
from ..storage.fits import PortableData
from .predictor import Predictor, describe_not_estimable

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
# statsmodels judges the rank of a robust covariance in the units given, so standard errors that
# differ by more than this factor can spoil its F test.
_MOST_UNEQUAL_ERRORS = 1e5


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


def keeping_rows(results: Any) -> Any:
    """A result whose `get_prediction` gives NaN for an incomplete row, and does not drop it."""
    if design_of(results.model) and not hasattr(results.model, "absorption"):
        results.get_prediction = partial(aligned_prediction, results)
    return results


def aligned_prediction(results: Any, exog: Any = None, *args: Any, **kwargs: Any) -> Any:
    """statsmodels' `get_prediction`, on a design with every row. Pickles name this function."""
    if exog is not None and not args and kwargs.get("transform", True):
        if isinstance(exog, pd.Series):
            exog = exog.to_frame()
        layout = Layout.of_design(design_of(results.model), results.model.data.frame)
        new = new_variables(exog, layout.variable_names)
        exog = layout.read(new, warns=True)
        kwargs = {"row_labels": new.index} | kwargs | {"transform": False}
    return type(results).get_prediction(results, exog, *args, **kwargs)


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
        matrix = predictor.design.matrix(predictor.model_columns.columns)
    if endog is None:
        endog = pd.DataFrame({predictor.model.response: predictor.design.response}, encoding.index)

    layout = Layout.of_model(encoding, predictor.model_columns)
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


def least_squares_result(predictor: Predictor, covariance: Covariance) -> Any:
    """What `smf.ols` or `smf.wls` gives, but evaluated on all rows and then cut to those fitted."""
    weights = predictor.design.weights
    solution = predictor.solution
    has_constant = solution.triangle.has_constant(solution.columns)
    if weights is None:
        model = formula_model(OLS, predictor, hasconst=has_constant)
    else:
        model = formula_model(WLS, predictor, weights=weights.copy(), hasconst=has_constant)
    return solved_result(model, solution, covariance)


def solved_result(
    model: Any,
    solution: Solution,
    covariance: Covariance,
    rows: Bools | slice = slice(None),
    n_hidden: int = 0,
    results_class: type | None = None,
) -> Any:
    """What `model.fit` does, given the solution.

    `rows` are those of the model that the solution has. `n_hidden` parameters have no columns.
    """
    triangle = solution.triangle
    influence = solution.influence(np.eye(len(solution.columns)))
    pseudoinverse = influence
    if influence.shape[1] < len(model.wexog):  # the other rows have no weight
        pseudoinverse = np.zeros(model.wexog.shape[::-1])
        pseudoinverse[:, rows] = influence
    factor = triangle.unscaled(solution.columns)

    model.pinv_wexog = pseudoinverse
    model.normalized_cov_params = solution.root @ solution.root.T
    model.wexog_singular_values = np.linalg.svd(factor, compute_uv=False)
    model.rank = solution.span.rank
    model.df_model = float(solution.n_params - model.k_constant)
    model.df_resid = float(solution.df_resid - n_hidden)

    if results_class is None:
        results_class = OLSResults if isinstance(model, OLS) else RegressionResults
    results = results_class(model, solution.coefficients.copy(), model.normalized_cov_params)
    if covariance.kind != "nonrobust":
        n_counted = covariance.n_counted(solution) + n_hidden
        set_covariance(results, covariance, covariance.of(solution, np.nan, n_counted))
        errors = _standard_errors(results)
        if len(errors) > 1 and errors.max() > _MOST_UNEQUAL_ERRORS * errors.min():
            set_robust_f_test(results)
    results.use_t = covariance.use_t
    return RegressionResultsWrapper(keeping_rows(results))


def set_robust_f_test(results: Any) -> None:
    """Test all the coefficients but the intercept, each in units of its standard error."""
    errors = _standard_errors(results)
    if len(errors) == 0 or not errors.min() > 0:
        return
    is_slope = np.arange(len(errors)) != results.model.data.const_idx
    with ignoring():  # that few clusters leave the covariance singular
        test = results.f_test(np.diag(1 / errors)[is_slope])
    cache_of(results).update(fvalue=float(np.squeeze(test.fvalue)), f_pvalue=float(test.pvalue))


def _standard_errors(results: Any) -> Floats:
    return np.asarray(np.sqrt(np.abs(results.cov_params_default.diagonal())))
