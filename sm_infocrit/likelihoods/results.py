"""Ordinary statsmodels results with our solution and our covariance."""

import copy
import warnings
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults, GLMResultsWrapper
from statsmodels.regression.linear_model import (
    GLS,
    OLS,
    WLS,
    OLSResults,
    RegressionResults,
    RegressionResultsWrapper,
)
from statsmodels.tools.sm_exceptions import DomainWarning

from ..criteria.reading import LeastSquaresFit
from ..formulas.encoding import Encoding
from ..formulas.layout import Layout
from ..internals import DESIGN_ATTRIBUTE, cache_of, forget_computed, require_patsy, unwrapped
from ..linalg.arrays import Bools, Floats
from ..linalg.autoregression import Whitener
from ..linalg.covariance import JACKKNIFE, Covariance
from ..linalg.solution import RowSpace, Solution
from ..storage.fits import PortableData, portable_fit
from . import glm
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


def with_our_solution(
    fit: Any, frame: pd.DataFrame, solution: Solution, covariance: Covariance
) -> Any:
    """Someone's fit, solved again. It is left as it was."""
    solved = LeastSquaresFit.of(fit)
    model = portable_fit(fit, frame).model
    return solved_result(model, solution, covariance, solved.rows, solved.n_hidden)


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
    pseudoinverse = np.zeros(model.wexog.shape[::-1])
    pseudoinverse[:, rows] = solution.influence(np.eye(len(solution.columns)))
    positions = triangle.locate(solution.columns)
    factor = triangle.matrix[:, positions] * triangle.scales[positions]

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
    return RegressionResultsWrapper(results)


def set_robust_f_test(results: Any) -> None:
    """Test all the coefficients but the intercept, each in units of its standard error."""
    errors = _standard_errors(results)
    if len(errors) == 0 or not errors.min() > 0:
        return
    is_slope = np.arange(len(errors)) != results.model.data.const_idx
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that few clusters leave the covariance singular
        test = results.f_test(np.diag(1 / errors)[is_slope])
    cache_of(results).update(fvalue=float(np.squeeze(test.fvalue)), f_pvalue=float(test.pvalue))


def _standard_errors(results: Any) -> Floats:
    return np.asarray(np.sqrt(np.abs(results.cov_params_default.diagonal())))


class AR1Model(GLS):
    """GLS at the maximum-likelihood `rho`, without the n by n matrix. `whitener` holds a `Whitener`'s fields."""

    is_transformed, n_unlisted = True, 1

    def __init__(
        self, endog: Any, exog: Any, rho: float, whitener: tuple[Any, Any, Any], **kwargs: Any
    ) -> None:
        self.rho, self.whitener = rho, whitener
        super().__init__(endog, exog, **kwargs)

    @property
    def log_det(self) -> float:
        return float(-2 * np.log(self.whitener[0]).sum())

    def whiten(self, x: Any) -> Floats:
        own, before, earlier = self.whitener
        return np.asarray(np.asarray(x).T * own - np.asarray(x)[earlier].T * before).T

    def loglike(self, params: Any) -> float:
        return float(super().loglike(params) - self.log_det / 2)


class AR1Results(RegressionResults):
    """Its information criteria count `rho`, and `scale` is the variance of the innovations."""

    @property
    def rho(self) -> float:
        return float(self.model.rho)

    @property
    def centered_tss(self) -> float:
        ones, response = self.model.whiten(np.ones(len(self.model.wendog))), self.model.wendog
        return float(np.square(response - ones * (ones @ response) / (ones @ ones)).sum())

    def info_criteria(self, crit: str, dk_params: float = 0) -> Any:
        return super().info_criteria(crit, dk_params + 1)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, **kwargs: Any
    ) -> Any:
        """The interval for a new response has the whole variance of the errors."""
        weights = (1 - self.rho**2) * np.asarray(1.0 if weights is None else weights)
        return super().get_prediction(exog, transform, weights, **kwargs)


def ar1_result(predictor: Predictor, covariance: Covariance) -> Any:
    solution, rho = predictor.solution, predictor.solution.triangle.design.rho
    whitener, has_constant = (
        Whitener.of(predictor.design, rho),
        solution.triangle.has_constant(solution.columns),
    )
    model = formula_model(
        AR1Model,
        predictor,
        rho=rho,
        whitener=(whitener.own, whitener.before, whitener.earlier),
        hasconst=has_constant,
    )
    return solved_result(model, solution, covariance, results_class=AR1Results)


def glm_result(predictor: Predictor, covariance: Covariance) -> Any:
    """What `smf.glm` gives, but evaluated on all rows and then cut to those fitted."""
    likelihood, encoding, solution = predictor.likelihood, predictor.encoding, predictor.solution
    assert isinstance(likelihood, glm.GLM)
    endog = pd.DataFrame(
        {code: encoding.responses[code][encoding.rows, 0] for code in predictor.model.responses},
        encoding.index,
    )
    roles = {"var_weights": "weights", "offset": "offset", "exposure": "exposure"}
    options = {
        key: values[encoding.rows]
        for key, role in roles.items()
        if (values := encoding.dataset.numbers(role)) is not None
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DomainWarning)  # the fit is known to lie inside it
        model = formula_model(
            GLM, predictor, endog=endog, family=copy.deepcopy(likelihood.family.source), **options
        )
    model.df_model, model.df_resid, model.scaletype = solution.n_params - 1, solution.df_resid, None
    model.mu, model.weights, model.scale = (
        predictor.means(encoding),
        solution.triangle.design.weights,
        likelihood.scale_of_llf(solution),
    )
    results = GLMResults(
        model, solution.coefficients.copy(), solution.root @ solution.root.T, model.scale
    )
    results.method, results.converged = "IRLS", True
    results.mle_settings, results.fit_history = (
        {"optimizer": "IRLS"},
        {"iteration": solution.triangle.design.n_steps, "deviance": [results.deviance]},
    )
    if covariance.kind != "nonrobust":
        set_covariance(results, covariance, covariance.of(solution, model.scale))
    return GLMResultsWrapper(results)


def with_covariance(
    fit: Any, frame: pd.DataFrame, predictor: Predictor, covariance: Covariance
) -> Any:
    """A copy of someone's fit, with other errors."""
    other = portable_fit(fit, frame)
    results, solution = unwrapped(other), predictor.solution
    forget_computed(results)
    set_covariance(
        results, covariance, covariance.of(solution, predictor.likelihood.scale_of_llf(solution))
    )
    return other
