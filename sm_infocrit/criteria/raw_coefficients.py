"""The equation that people report: polynomial terms as plain powers."""

from typing import Any

import numpy as np
import pandas as pd

from ..formulas.layout import Layout
from ..formulas.powers import to_powers
from ..internals import design_of, require_patsy
from .reading import read_fit, solution_of


def raw_coefficients(fit: Any, *, center: Any = 0) -> pd.DataFrame:
    """Restate a fit's `poly` terms as powers of x - `center`.

    Parameters
    ----------
    fit : RegressionResults
        A least-squares or GLM result from a formula. It must hold the lower-order terms that the
        powers produce: an intercept for ``poly(x, 2)``, and `z` for ``poly(x, 2):z``.
    center : float, date or dict, default 0
        Choose one inside the data when x is far from zero, as years are; otherwise the rounded
        coefficients will not reproduce the curve. Dates need one, and are counted in days from it.
        A dict gives one for each variable.

    Returns
    -------
    DataFrame
        `coef` and `std_err`, in the order of ``fit.params``. The errors follow the fit's
        `cov_type`.

    Notes
    -----
    The orthogonal columns are the powers times a matrix A. So the coefficients b, with the
    covariance V, become A b with the covariance A V A'. Nothing is fitted again.

    Examples
    --------
    >>> import pandas as pd
    >>> import statsmodels.formula.api as smf
    >>> from sm_infocrit import poly, raw_coefficients
    >>> data = pd.DataFrame({"x": range(5)}).eval("y = 1 + 2 * x + 3 * x**2")
    >>> raw_coefficients(smf.ols("y ~ poly(x, 2)", data).fit()).coef.round(6).to_dict()
    {'Intercept': 1.0, 'x': 2.0, 'I(x ** 2)': 3.0}
    """
    fit = read_fit(fit)
    design = design_of(fit.model)
    if design is None:
        require_patsy()
        raise ValueError(
            "raw_coefficients needs a fit from a patsy formula. "
            "Fit it as smf.ols('y ~ poly(x, 3)', data)."
        )
    fit.require_precision()
    change, names, restated = to_powers(Layout.of_design(design), center, fit.has_absorbed_effects)

    if fit.has_data and len(names):
        response, regressors = fit.arrays()
        identified = solution_of(response, regressors, fit.weights).identified
        for column in restated:
            if not identified[column]:
                raise ValueError(
                    f"{design.column_names[column]} is a combination of other columns, so its "
                    "coefficient is arbitrary. Remove the term that repeats it, such as x beside "
                    "poly(x, 2)."
                )
    coefficients = change @ fit.results.params
    variances = (change @ np.asarray(fit.results.cov_params()) * change).sum(axis=1)
    return pd.DataFrame({"coef": coefficients, "std_err": np.sqrt(np.maximum(variances, 0))}, names)
