"""The identity between the log-likelihood and the training error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .reading import LeastSquaresFit
from .table import likelihood_constant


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

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import sm_infocrit as ic
    >>> ic.check_identity(smf.ols("y ~ x", ic.datasets.load_curve()).fit()).holds
    True
    """
    solved = LeastSquaresFit.of(fit)
    solved.require_data()
    with np.errstate(divide="ignore"):
        left, n_log_mse = (
            -2 * solved.llf,
            float(solved.nobs * np.log(solved.results.ssr / solved.nobs)),
        )
    constant = float(likelihood_constant(solved.nobs, solved.log_det))
    discrepancy = 0.0 if left == n_log_mse + constant else left - n_log_mse - constant
    tolerance = 1e-10 * (solved.nobs + abs(n_log_mse) + abs(constant))
    return IdentityCheck(
        left,
        n_log_mse,
        constant,
        discrepancy,
        bool(np.isfinite(discrepancy) and abs(discrepancy) <= tolerance),
    )
