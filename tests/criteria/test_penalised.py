"""The optimism of penalised fits, against its definition as a covariance."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.gam.api import BSplines, GLMGam

import sm_infocrit as ic

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 5)) + 0.5 * RNG.normal(size=(30, 1))
MEAN = X @ [1, 0.5, 0.2, 0, 0]
Y = RNG.normal(MEAN)
WEIGHTS = RNG.uniform(0.5, 3, 30)
GRID = np.linspace(0, 1, 30)


def divergence(fitted, y, step=1e-4):
    """The sum of the derivatives of each fitted value in its own response."""
    return sum((fitted(y + step * unit) - fitted(y)) @ unit / step for unit in np.eye(len(y)))


@pytest.mark.parametrize("l1_weight", [0, 0.4, 1])
@pytest.mark.parametrize(
    ("model", "alpha"),
    [
        (lambda y: sm.OLS(y, X), 0.2),
        (lambda y: sm.OLS(y, X), np.array([0, 0.1, 0.2, 0.3, 0.4])),
        (lambda y: sm.WLS(y, X, WEIGHTS), 0.2),
        (
            lambda y: sm.GLS(
                y, X, sigma=2 * 0.3 ** np.abs(np.subtract.outer(range(30), range(30)))
            ),
            0.2,
        ),
    ],
    ids=["OLS", "by column", "WLS", "GLS"],
)
def test_the_degrees_of_freedom_of_the_elastic_net_are_its_divergence(model, alpha, l1_weight):
    penalty = {"alpha": alpha, "L1_wt": l1_weight}
    fit = model(Y).fit_regularized(**penalty)
    df = divergence(lambda y: X @ model(y).fit_regularized(**penalty).params, Y)
    assert_allclose(ic.optimism(fit, sigma2=15, **penalty), df, rtol=1e-3)
    rss = np.sum(fit.model.whiten(Y - X @ fit.params) ** 2)
    assert_allclose(ic.cp(fit, **penalty), rss / 30 * (30 + df) / (30 - df), rtol=1e-3)


@pytest.mark.parametrize("l1_weight", [0, 1])
def test_the_optimism_of_the_elastic_net_is_the_simulated_one(l1_weight):
    penalty = {"alpha": 0.2, "L1_wt": l1_weight}
    optimisms = []

    def fitted(y):
        fit = sm.OLS(y, X).fit_regularized(**penalty)
        optimisms.append(ic.optimism(fit, sigma2=1, **penalty))
        return fit.fittedvalues

    simulated = ic.simulate_optimism(fitted, MEAN, 1.0, n_draws=400, rng=0)
    assert_allclose(np.mean(optimisms), simulated.optimism, atol=3 * simulated.std_error)


def gam(y, **options):
    smoother = BSplines(GRID[:, None], df=[8], degree=[3])
    return GLMGam(y, np.ones((30, 1)), smoother=smoother, alpha=[0.01], **options).fit()


def test_the_optimism_of_a_gam_is_the_simulated_one():
    simulated = ic.simulate_optimism(
        lambda y: gam(y).fittedvalues, GRID**2, 1.0, n_draws=200, rng=0
    )
    assert_allclose(ic.optimism(gam(Y), sigma2=1), simulated.optimism, atol=3 * simulated.std_error)


def test_the_cp_of_a_gam_for_counts_is_its_deviance_and_twice_its_divergence():
    counts = np.round(3 + 2 * np.sin(9 * GRID) + np.arange(30) % 2)
    fit = gam(counts, family=sm.families.Poisson())
    df = divergence(lambda y: gam(y, family=sm.families.Poisson()).fittedvalues, counts)
    assert_allclose(fit.cp, (fit.deviance + 2 * df) / 30, rtol=1e-3)


@pytest.mark.parametrize(
    ("fit", "arguments", "message"),
    [
        (lambda: sm.OLS(Y, X).fit_regularized(alpha=0.2), {"alpha": 0.2}, "Pass it again"),
        (lambda: sm.OLS(Y, X).fit_regularized(alpha=0.2), {"alpha": 0.1, "L1_wt": 1}, "are not"),
        (lambda: sm.OLS(Y, X).fit_regularized(alpha=0.2), {"alpha": 0.2, "L1_wt": 0}, "are not"),
        (lambda: sm.OLS(Y, X).fit_regularized(alpha=0.2), {"alpha": -1, "L1_wt": 1}, "below 0"),
        (
            lambda: sm.OLS(Y, X).fit_regularized(alpha=0.2, refit=True),
            {"alpha": 0.2, "L1_wt": 1},
            "refit",
        ),
        (lambda: sm.OLS(Y, X).fit(), {"alpha": 0.2, "L1_wt": 1}, "fit_regularized"),
        (lambda: gam(Y, var_weights=WEIGHTS), {}, "weights"),
    ],
)
def test_a_penalty_that_is_not_the_fits_is_refused(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        ic.cp(fit(), **arguments)
