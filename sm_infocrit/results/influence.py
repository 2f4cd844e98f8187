"""Influence diagnostics of a fit with absorbed effects."""

from typing import Any

import numpy as np
from statsmodels.stats.outliers_influence import OLSInfluence

from ..numerics.arrays import Floats


class AbsorbedInfluence(OLSInfluence):
    """The diagnostics of the model with dummies. Residuals are weighted, as in R.

    A row of leverage 1 has no residual, so its diagnostics are NaN.

    Notes
    -----
    No row is refitted. Without row i, of residual e and leverage h, the RSS falls by
    e^2 / (1 - h), and the coefficients by (X'X)^-1 x e / (1 - h).

    References
    ----------
    Belsley, Kuh and Welsch (1980), Regression Diagnostics, chapter 2.
    """

    def __init__(self, results: Any, leverages: Floats) -> None:
        super().__init__(results)
        self.k_vars = round(results.nobs - results.df_resid)
        self.resid = np.where(leverages < 1, results.wresid, np.nan)
        self._leverages = leverages

    @property
    def hat_matrix_diag(self) -> Floats:
        return self._leverages

    @property
    def hat_diag_factor(self) -> Floats:
        with np.errstate(divide="ignore"):
            return self._leverages / (1 - self._leverages)

    @property
    def sigma2_not_obsi(self) -> Floats:
        rss = self.results.ssr - self.resid * self.resid_press
        return np.asarray(rss / (self.results.df_resid - 1))

    @property
    def params_not_obsi(self) -> Floats:
        changes = self.results.model.within_pinv * self.resid_press
        return np.asarray(self.results.params - changes.T)

    @property
    def cov_ratio(self) -> Floats:
        ratios = self.sigma2_not_obsi / self.results.mse_resid
        return np.asarray(ratios**self.k_vars / (1 - self._leverages))
