"""The identity between the log-likelihood and the training error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .reading import LeastSquaresFit
from .table import likelihood_constant

_TOLERANCE = 1e-10  # relative to the terms: well above their rounding, and below any real fault


@dataclass(frozen=True)
class IdentityCheck:
    """Both sides of -2 llf = n log(mse) + constant.

    Attributes
    ----------
    minus_two_llf : float
        From statsmodels' log-likelihood.
    n_log_mse : float
        From the residuals.
    constant : float
        n (1 + log 2 pi); less the summed log weights under WLS, plus log|Sigma| under GLS.
    discrepancy : float
        The left side less the right.
    holds : bool
        Whether the discrepancy is at rounding level.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import sm_infocrit as ic
    >>> round(ic.check_identity(smf.ols("y ~ x", ic.datasets.load_curve()).fit()).constant, 3)
    85.136
    """

    minus_two_llf: float
    n_log_mse: float
    constant: float
    discrepancy: float
    holds: bool


def check_identity(fit: Any) -> IdentityCheck:
    """Compare statsmodels' log-likelihood with n log(mse) plus its constant.

    Parameters
    ----------
    fit : RegressionResults
        An OLS, WLS or GLS result. Rows of zero weight are left out.

    Returns
    -------
    IdentityCheck

    Notes
    -----
    The Gaussian likelihood is greatest where the variance is mse = RSS / n, and there

        -2 llf = n log(mse) + n (1 + log 2 pi) + log|Sigma|,

    where Sigma is the noise's covariance in units of its variance. So on one sample, aic and bic
    depend on a fit only through its mse and its number of parameters.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import sm_infocrit as ic
    >>> ic.check_identity(smf.ols("y ~ x", ic.datasets.load_curve()).fit()).holds
    True
    """
    fit = LeastSquaresFit.of(fit)
    fit.require_data()
    with np.errstate(divide="ignore"):
        minus_two_llf = -2 * fit.llf
        n_log_mse = float(fit.nobs * np.log(fit.results.ssr / fit.nobs))
    constant = float(likelihood_constant(fit.nobs, fit.log_det))
    discrepancy = minus_two_llf - n_log_mse - constant
    if minus_two_llf == n_log_mse + constant:  # as when an exact fit makes both sides infinite
        discrepancy = 0.0
    allowed = _TOLERANCE * (fit.nobs + abs(n_log_mse) + abs(constant))
    holds = bool(np.isfinite(discrepancy) and abs(discrepancy) <= allowed)
    return IdentityCheck(minus_two_llf, n_log_mse, constant, discrepancy, holds)
