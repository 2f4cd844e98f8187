"""GLM defaults in any units, the edge of a link, and limits for new responses."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import sm_infocrit as ic
from sm_infocrit.linalg.family import Family

families = sm.families
links = sm.families.links
pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
NESTED = ["y ~ 1", "y ~ x0", "y ~ x0 + x1", "y ~ x0 + x1 + x2"]


def regressors(rng, nobs, count):
    return pd.DataFrame(rng.normal(size=(nobs, count))).add_prefix("x")


def response(kind, rng, linear):
    if kind == "binary":
        return rng.binomial(1, special.expit(3 * linear))
    if kind == "share":
        return rng.binomial(400, special.expit(linear - 2)) / 400
    if kind == "overdispersed":
        return rng.poisson(rng.gamma(2, np.exp(2 + linear) / 2))
    if kind == "rate":
        return rng.poisson(np.exp(1 + linear)) / 700
    return rng.poisson(np.exp(1 + linear))


FAMILY = {
    "binary": "binomial",
    "share": "binomial",
    "count": "poisson",
    "overdispersed": "poisson",
    "rate": "poisson",
}


@pytest.mark.parametrize("kind", FAMILY)
def test_defaults_ignore_the_scale_of_the_weights(kind):
    rng = np.random.default_rng(0)
    data = regressors(rng, 80, 22)
    data["y"] = response(kind, rng, 0.6 * data.x0)
    weights = rng.uniform(0.5, 2, 80)
    chosen = []
    found = []
    for factor in (0.003, 500):
        options = {"family": FAMILY[kind], "weights": factor * weights}
        wide = ic.select_terms("y ~ .", data, method="forward", **options)
        chosen.append(wide.terms)
        narrow = ic.select_terms("y ~ x0 + x1 + x2", data, **options)
        found.append(
            [
                *narrow.average().weights,
                *narrow.term_tests().pvalue,
                *narrow.best.bse,
                *narrow.table.cp / factor,
                *narrow.intervals(data[:2]).to_numpy().ravel(),
            ]
        )
    assert chosen[0] == chosen[1]
    assert "x0" in chosen[0]
    assert len(chosen[0]) <= 2
    assert_allclose(*found, rtol=1e-5, atol=1e-9)


def test_a_rate_has_the_same_errors_and_limits_in_any_units():
    rng = np.random.default_rng(0)
    data = regressors(rng, 100, 3)
    rates = response("rate", rng, 0.4 * data.x0)
    found = []
    for unit in (1e-6, 1, 1e3):
        selection = ic.compare(NESTED, data.assign(y=rates * unit), family="poisson")
        fit = smf.glm(selection.name, data.assign(y=rates), family=families.Poisson()).fit()
        assert_allclose(selection.best.bse, np.sqrt(fit.pearson_chi2 / 98) * fit.bse, rtol=0.25)
        limits = selection.intervals(data[:3]).to_numpy().ravel() / unit
        found.append([*selection.best.bse, *selection.average().weights, *limits])
    assert_allclose(found[0], found[1], rtol=1e-5, atol=1e-9)
    assert_allclose(found[2], found[1], rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(("unit", "has_floor"), [(1, True), (0.3, False)])
def test_only_whole_counts_have_a_floor(unit, has_floor):
    rng = np.random.default_rng(0)
    data = regressors(rng, 100, 1)
    data["y"] = unit * rng.binomial(4, special.expit(1 + data.x0))
    fit = smf.glm("y ~ x0", data, family=families.Poisson()).fit(scale="X2")
    assert fit.scale < 0.5
    table = ic.compare(["y ~ x0"], data, family="poisson").table
    assert_allclose(table.optimism, 2 * 2 * max(fit.scale, has_floor) / 100, rtol=1e-6)


@pytest.mark.parametrize("kind", ["count", "overdispersed", "rate", "share"])
def test_an_average_has_the_weights_of_qbic(kind):
    rng = np.random.default_rng(0)
    data = regressors(rng, 150, 3)
    data["y"] = response(kind, rng, 0.2 * data.x0)
    family = {"binomial": families.Binomial, "poisson": families.Poisson}[FAMILY[kind]]
    fits = [smf.glm(formula, data, family=family()).fit(tol=1e-12) for formula in NESTED]
    scale = 1
    if kind != "count":
        scale = fits[-1].pearson_chi2 / fits[-1].df_resid
    qbic = np.array([fit.deviance / scale + np.log(150) * len(fit.params) for fit in fits])
    average = ic.compare(NESTED, data, family=FAMILY[kind]).average()
    assert_allclose(average.weights, special.softmax(-qbic / 2), rtol=1e-5)


def test_more_terms_than_overdispersed_counts_keep_the_signal_and_drop_the_noise():
    rng = np.random.default_rng(0)
    data = regressors(rng, 70, 80)
    options = {"family": "poisson", "method": "forward"}
    noise = data.assign(y=response("overdispersed", rng, np.zeros(70)))
    assert ic.select_terms("y ~ .", noise, **options).terms == []
    signal = data.assign(y=rng.poisson(np.exp(4 + 0.2 * data.iloc[:, :6].sum(axis=1))))
    terms = ic.select_terms("y ~ .", signal, **options).terms
    assert set(terms) >= set(data.columns[:6])
    assert len(terms) <= 8


@pytest.mark.parametrize("scale", ["X2", "dev", 2.5])
def test_a_quasi_poisson_fit_keeps_its_scale(scale):
    rng = np.random.default_rng(0)
    data = regressors(rng, 100, 3)
    data["y"] = response("overdispersed", rng, 0.5 * data.x0)
    fits = [smf.glm(own, data, family=families.Poisson()).fit(scale=scale) for own in NESTED[1:]]
    comparison = ic.compare(fits)
    assert_allclose(comparison.coefficient("x0").std_err, [fit.bse.x0 for fit in fits], rtol=1e-5)
    named = ic.compare(fits[:1], cov_type="nonrobust")
    assert_allclose(named.best.bse, fits[0].bse, rtol=1e-5)


def test_an_underdispersed_quasi_poisson_fit_has_no_floor():
    rng = np.random.default_rng(0)
    data = regressors(rng, 100, 1).assign(y=rng.binomial(4, 0.8, 100))
    fit = smf.glm("y ~ x0", data, family=families.Poisson()).fit(scale="X2")
    expected = 2 * 2 * fit.scale / 100
    assert_allclose([ic.optimism(fit), *ic.compare([fit]).table.optimism], expected, rtol=1e-6)


def constrained_deviance(family, response, columns):
    """The least deviance over the coefficients whose means are all in range, by SLSQP."""
    high = 1 - 1e-12
    if isinstance(family, families.Poisson):
        high = 1e6

    def deviance(coefficients):
        """Smooth across the edge, where statsmodels' clips."""
        means = family.fitted(columns @ coefficients)
        if isinstance(family, families.Poisson):
            return 2 * np.sum(special.rel_entr(response, means.clip(1e-12)) - response + means)
        return -2 * np.log(np.where(response == 1, means, 1 - means).clip(1e-12)).sum()

    def one_minus_h(coefficients):
        means = family.fitted(columns @ coefficients)
        return np.append(means, high - means)

    start = np.zeros(columns.shape[1])
    start[0] = family.link(response.mean())
    constraints = {"type": "ineq", "fun": one_minus_h}
    return optimize.minimize(deviance, start, constraints=constraints, tol=1e-11).fun


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        (lambda: families.Poisson(links.Identity()), lambda rng, x: rng.poisson(4 * x**2)),
        (lambda: families.Binomial(links.Log()), lambda rng, x: rng.binomial(1, x**0.3)),
        (lambda: families.Binomial(links.Identity()), lambda rng, x: rng.binomial(1, x)),
    ],
)
def test_a_fit_at_the_edge_of_its_link_is_the_maximum(family, draw):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 1, 80)
    y = draw(rng, x)
    selection = ic.select_degree(
        "y ~ poly(x, d)", {"x": x, "y": y}, degrees=[1, 2, 3, 4], family=family()
    )
    expected = [
        constrained_deviance(family(), y, np.polynomial.legendre.legvander(2 * x - 1, degree))
        for degree in (1, 2, 3, 4)
    ]
    assert_allclose(selection.table.deviance, expected, rtol=1e-6)
    assert_allclose(selection.fit(4).deviance, expected[-1], rtol=1e-6)
    assert selection.table.loocv.notna().all()
    assert "edge" in " ".join(selection.notes)


def test_a_fit_that_does_not_converge_names_its_link():
    data = {"x": np.linspace(-1, 1, 30), "y": np.arange(30) % 3}
    with pytest.raises(ValueError, match="identity link"):
        ic.compare(["y ~ 0 + x"], data, family=families.Poisson(links.Identity()))


@pytest.mark.parametrize(
    "family",
    [
        families.Binomial(links.Probit()),
        families.Binomial(links.CLogLog()),
        families.NegativeBinomial(alpha=0.5),
        families.Gamma(links.Log()),
    ],
)
def test_curvatures_are_the_observed_information_over_the_expected(family):
    y = np.array([0.1, 0.5, 0.9])
    linear = np.array([0.3, -1.0, -0.2])
    step = 1e-4

    def second_difference(values):
        deviances = [
            family.resid_dev(values, family.fitted(linear + j * step)) ** 2 for j in (-1, 0, 1)
        ]
        return deviances[0] - 2 * deviances[1] + deviances[2]

    means = family.fitted(linear)
    expected = second_difference(y) / second_difference(means)
    assert_allclose(Family.of(family).exact_curvatures(y, means), expected, rtol=1e-4)


def shares(rng, nobs, correlation):
    data = pd.DataFrame({"x": rng.uniform(-1, 1, nobs), "n": rng.choice([4, 60, 1500], nobs)})
    size = 1 / correlation - 1
    means = special.expit(data.x)
    data["s"] = rng.binomial(data.n, rng.beta(means * size, (1 - means) * size))
    return data.assign(f=data.n - data.s)


@pytest.mark.parametrize("correlation", [1e-9, 0.03])
def test_a_new_share_is_covered_whatever_its_trials(correlation):
    rng = np.random.default_rng(0)
    selection = ic.compare(["s + f ~ x"], shares(rng, 900, correlation), family="binomial")
    new = shares(rng, 1800, correlation)
    limits = selection.intervals(new)
    coverage = (
        (new.s / new.n).between(limits.obs_ci_lower, limits.obs_ci_upper).groupby(new.n).mean()
    )
    assert coverage.min() > 0.91
    assert coverage[1500] < 0.985


def test_trials_are_read_without_the_successes_and_for_fits():
    data = shares(np.random.default_rng(0), 300, 1e-9)
    new = data[:20]
    expected = ic.compare(["s + f ~ x"], data, family="binomial").intervals(new)
    from_totals = ic.compare(["s + I(n - s) ~ x"], data, family="binomial")
    assert_allclose(from_totals.intervals(new[["x", "n"]]), expected)
    fit = smf.glm("s + f ~ x", data, family=families.Binomial()).fit()
    assert_allclose(ic.compare([fit]).intervals(new), expected, atol=0.02)


@pytest.mark.parametrize("unit", [1, 0.01])
def test_a_level_without_events_has_about_the_score_limit(unit):
    counts = np.append(np.random.default_rng(0).poisson(3, 200), np.zeros(10))
    data = {"g": ["a"] * 200 + ["b"] * 10, "y": counts * unit}
    limits = ic.compare(["y ~ g"], data, family="poisson").intervals({"g": ["b"]}).iloc[0] / unit
    assert_allclose(limits.mean_ci_upper, stats.norm.ppf(0.975) ** 2 / 10, rtol=0.35)
    assert limits.obs_ci_lower == 0
    assert limits.obs_ci_upper < 3


@pytest.mark.parametrize("name", ["logit", "probit"])
def test_a_binary_family_may_be_named_by_its_link(name):
    rng = np.random.default_rng(0)
    data = regressors(rng, 100, 1)
    data["y"] = response("binary", rng, 0.3 * data.x0)
    expected = getattr(smf, name)("y ~ x0", data).fit(disp=0)
    assert_allclose(ic.compare(["y ~ x0"], data, family=name).best.params, expected.params, 1e-5)
