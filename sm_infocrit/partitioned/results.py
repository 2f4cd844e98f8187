"""The statsmodels result of a fit to a Dask DataFrame. It holds no rows. Pickles name its class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.iolib.summary import Summary
from statsmodels.regression.linear_model import (
    OLS,
    WLS,
    RegressionResults,
    RegressionResultsWrapper,
)

from ..arguments import NotHeldError
from ..data.dataset import Dataset
from ..data.values import is_dask
from ..data.variables import Variables
from ..formulas.encoding import Encoding
from ..internals import cache_of
from ..likelihoods.predictor import Predictor
from ..likelihoods.results import formula_model, keeping_rows, set_covariance, set_robust_f_test
from ..linalg.covariance import Covariance
from ..linalg.design import CONSTANT
from ..linalg.solution import Solution
from ..linalg.triangle import Rows
from .encoding import design_of_part
from .partitions import Partitions

_ROWS_OF_MODEL = ("endog", "exog", "wendog", "wexog", "weights")
_ROWS_OF_DATA = ("endog", "exog", "orig_endog", "orig_exog")


class PartitionedResults(RegressionResults):
    """A least-squares result with its estimates, tests and sums of squares, but no rows."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotHeldError(
            "This needs the rows, and a fit to a Dask DataFrame holds none. predict(frame) gives "
            "the fitted values lazily. For other standard errors, pass cov_type= to the selection."
        )

    resid = wresid = fittedvalues = resid_pearson = property(_refuse)
    cov_HC0 = cov_HC1 = cov_HC2 = cov_HC3 = property(_refuse)
    get_robustcov_results = get_influence = outlier_test = compare_lm_test = _refuse
    summary2 = _refuse

    def predict(self, exog: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in statsmodels. For a Dask DataFrame it is a lazy Dask Series."""
        if exog is None:
            self._refuse()
        if is_dask(exog):
            return Partitions(exog).map(self.predict)
        return super().predict(exog, *args, **kwargs)

    def get_prediction(self, exog: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in statsmodels, for rows in memory."""
        if exog is None:
            self._refuse()
        return super().get_prediction(exog, *args, **kwargs)

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        slim: bool = False,
    ) -> Summary:
        """statsmodels' summary, without the diagnostics of the residuals."""
        left = [
            ("Dep. Variable:", None),
            ("Model:", None),
            ("Method:", ["Least Squares"]),
            ("No. Observations:", [f"{self.nobs:.0f}"]),
            ("Df Residuals:", [f"{self.df_resid:.0f}"]),
            ("Df Model:", None),
            ("Covariance Type:", [self.cov_type]),
        ]
        kind = " (uncentered)" if not self.k_constant else ""
        right = [
            (f"R-squared{kind}:", [f"{self.rsquared:.3f}"]),
            (f"Adj. R-squared{kind}:", [f"{self.rsquared_adj:.3f}"]),
            ("F-statistic:", [f"{self.fvalue:.4g}"]),
            ("Prob (F-statistic):", [f"{self.f_pvalue:.3g}"]),
            ("Log-Likelihood:", None),
            ("AIC:", [f"{self.aic:.4g}"]),
            ("BIC:", [f"{self.bic:.4g}"]),
        ]
        title = title or f"{type(self.model).__name__} Regression Results"
        summary = Summary()
        summary.add_table_2cols(self, title, left, right, yname, xname)
        summary.add_table_params(self, yname, xname, alpha, self.use_t)
        summary.add_extra_txt(
            [
                "Notes:",
                f"[1] {self.cov_kwds['description']}",
                "[2] The fit holds no rows, so the diagnostics of its residuals are left out.",
            ]
        )
        return summary


def partitioned_result(predictor: Predictor, covariance: Covariance) -> Any:
    """What `smf.ols` or `smf.wls` would give, after `remove_data`."""
    solution = predictor.solution
    model = _model_without_rows(predictor)
    results = PartitionedResults(model, solution.coefficients.copy(), model.normalized_cov_params)
    cache_of(results).update(_figures(solution))
    if covariance.kind != "nonrobust":
        set_covariance(results, covariance, covariance.of(solution, np.nan))
        set_robust_f_test(results)
    results.use_t = covariance.use_t
    return RegressionResultsWrapper(keeping_rows(results))


def on_sample(predictor: Predictor) -> Predictor:
    """The same fit, with a random sample in the place of rows that are not in memory."""
    if predictor.encoding.is_in_memory:
        return predictor
    sample = predictor.encoding.sample()
    design = design_of_part(sample)
    triangle = predictor.solution.triangle
    rows = Rows(design, list(triangle.positions), triangle.rows.level)
    solution = replace(predictor.solution, triangle=replace(triangle, design=design, rows=rows))
    return replace(predictor, encoding=sample, design=design, solution=solution)


def _model_without_rows(predictor: Predictor) -> Any:
    """statsmodels needs a row to make a model, so it gets one of ones, which is then removed."""
    solution = predictor.solution
    triangle = solution.triangle
    encoding = predictor.encoding
    dataset = Dataset(Variables({}, {}, pd.RangeIndex(1)))
    one_row = Encoding(dataset, encoding.sources, {}, encoding.parts, {}, np.ones(1, bool), {}, ())
    model_class = OLS if predictor.design.weights is None else WLS
    model = formula_model(
        model_class,
        replace(predictor, encoding=one_row),
        matrix=np.ones((len(solution.columns), 1)),
        endog=pd.DataFrame({predictor.model.response: [1.0]}),
        hasconst=False,
    )
    model.data.xnames = list(model.exog_names)
    model.data.ynames = model.endog_names
    for name in _ROWS_OF_MODEL:
        setattr(model, name, None)
    for name in _ROWS_OF_DATA:
        setattr(model.data, name, None)

    model.k_constant = int(triangle.has_constant(solution.columns))
    model.data.k_constant = model.k_constant
    if CONSTANT in solution.columns:
        model.data.const_idx = solution.columns.index(CONSTANT)
    factor = triangle.unscaled(solution.columns)
    model.wexog_singular_values = np.linalg.svd(factor, compute_uv=False)
    model.normalized_cov_params = solution.root @ solution.root.T
    model.nobs = float(triangle.nobs)
    model.rank = solution.span.rank
    model.df_model = float(solution.n_params - model.k_constant)
    model.df_resid = float(solution.df_resid)
    return model


def _figures(solution: Solution) -> dict[str, float]:
    """The figures of a result that statsmodels would work out from the rows."""
    triangle = solution.triangle
    nobs = triangle.nobs
    constant = triangle.matrix[:, triangle.positions[CONSTANT]]
    response = triangle.response + triangle.rows.level * triangle.scales[0] * constant
    about_mean = triangle.span([CONSTANT]).residual(triangle.response)
    with np.errstate(divide="ignore"):  # an exact fit has an infinite likelihood
        llf = -(nobs * (np.log(2 * np.pi * solution.rss / nobs) + 1) + triangle.design.log_det) / 2
    return {
        "nobs": float(nobs),
        "ssr": solution.rss,
        "scale": solution.rss / (solution.df_resid or np.nan),
        "centered_tss": float(about_mean @ about_mean),
        "uncentered_tss": float(response @ response),
        "llf": float(llf),
    }
