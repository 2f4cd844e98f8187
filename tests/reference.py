"""Expected values by plain refitting and exact arithmetic, without the package's numerics."""

from fractions import Fraction

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from sm_infocrit import bs, fourier, lags, ns, poly  # noqa: F401  (formulas use them)


def refit(formula, data, weights=None, **options):
    model = (
        smf.ols(formula, data) if weights is None else smf.wls(formula, data, weights=data[weights])
    )
    return model.fit(**options)


def cross_validate(fit, groups=None):
    """Leave out each group in turn, and project off its errors what it alone can fit.

    Without groups, a row that the design fits alone is not counted.
    """
    X, y = fit.model.wexog, fit.model.wendog
    X = X / np.maximum(np.linalg.norm(X, axis=0), 1e-300)
    labels, total, count = np.arange(len(y)) if groups is None else np.asarray(groups), 0.0, len(y)
    for group in set(labels.tolist()):
        out = labels == group
        inverse = np.linalg.pinv(X[~out], 1e-11)
        errors = y[out] - X[out] @ (inverse @ y[~out])
        directions, sizes, _ = np.linalg.svd(
            X[out] - X[out] @ (inverse @ X[~out]), full_matrices=False
        )
        alone = directions[:, sizes > 1e-6]
        total += np.square(errors - alone @ (errors @ alone)).sum()
        count -= alone.shape[1] * (groups is None)
    return total / count


def jackknife(fit, groups):
    """The standard errors from refitting without each group."""
    X, y, groups = fit.model.wexog, fit.model.wendog, np.asarray(groups)
    changes = [
        np.linalg.lstsq(X[groups != g], y[groups != g], rcond=1e-11)[0] - fit.params
        for g in set(groups.tolist())
    ]
    return pd.Series(
        np.sqrt(np.square(changes).sum(axis=0) * (1 - 1 / len(changes))), fit.params.index
    )


def assert_row_is_refit(row, fit, groups=None, but=()):
    n, p = fit.nobs, np.linalg.matrix_rank(fit.model.wexog)
    expected = {
        "n_params": p,
        "mse": fit.ssr / n,
        "cp": fit.ssr / n * (1 + 2 * p / (n - p)),
        "rcp": fit.ssr * (n - 1) / (n - p) / (n - p - 1),
        "llf": fit.llf,
        "aic": fit.aic,
        "bic": fit.bic,
        "aicc": fit.info_criteria("aicc"),
        "hqic": fit.info_criteria("hqic"),
        "gcv": fit.ssr / n / (1 - p / n) ** 2,
        "loocv": cross_validate(fit),
        "rsquared_adj": fit.rsquared_adj,
    }
    if groups is not None:
        expected["group_cv"] = cross_validate(fit, groups)
    for name, value in expected.items():
        assert_allclose(
            row[name], np.nan if name in but else value, rtol=1e-7, atol=1e-11, err_msg=name
        )


def exact_rss(x, y, degree):
    """The RSS of each degree from 0, by Gaussian elimination in rational arithmetic."""
    x, y = [Fraction(v) for v in x], [Fraction(v) for v in y]
    x = [v - x[0] for v in x]
    columns = [[v**k for v in x] for k in range(degree + 1)] + [y]
    gram = [[sum(a * b for a, b in zip(u, v, strict=True)) for v in columns] for u in columns]
    for k in range(degree + 1):
        for i in range(k + 1, degree + 2):
            ratio = gram[i][k] / gram[k][k]
            gram[i] = [a - ratio * b for a, b in zip(gram[i], gram[k], strict=True)]
        yield float(gram[-1][-1])
