"""Families against smf.glm."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import sm_infocrit as ic
from sm_infocrit import poly  # noqa: F401  (formulas use it)
from sm_infocrit.likelihoods.glm_noise import _beta_binomial, quantiles_of_share

families, links = sm.families, sm.families.links
pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
CASES = {
    "logit": ("b", families.Binomial()),
    "cloglog": ("b", families.Binomial(links.CLogLog())),
    "trials": ("s + f", families.Binomial()),
    "probit trials": ("s + f", families.Binomial(links.Probit())),
    "poisson": ("k", families.Poisson()),
    "negative binomial": ("k", families.NegativeBinomial(alpha=0.5)),
    "gamma": ("p", families.Gamma()),
    "log gamma": ("p", families.Gamma(links.Log())),
}


@pytest.fixture
def data(panel):
    rng, linear = np.random.default_rng(0), (panel.x - 2) ** 2 / 3 + panel.z / 3 - 0.3
    successes = rng.binomial(6, special.expit(linear))
    data = panel.assign(b=rng.binomial(1, special.expit(linear)), s=successes, f=6 - successes)
    return data.assign(k=rng.poisson(np.exp(linear)), p=rng.gamma(5, np.exp(linear / 2) / 5))


def glm(formula, data, family, **options):
    return smf.glm(formula, data, family=copy.deepcopy(family), **options).fit(
        tol=1e-13, maxiter=500
    )


def held_out_deviance(formula, data, family, labels):
    model, total = smf.glm(formula, data, family=copy.deepcopy(family)), 0
    X, y, trials = model.exog, model.endog, model.n_trials * model.var_weights
    for label in np.unique(labels):
        out = labels == label
        means = (
            sm.GLM(y[~out], X[~out], family, var_weights=trials[~out])
            .fit(tol=1e-12)
            .predict(X[out])
        )
        total += family.deviance(y[out], means, trials[out])
    return total / len(data)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"offset": "shift"}], ids=str)
def test_table_and_best_are_smf_glm(data, case, options):
    (response, family), data = CASES[case], data.assign(shift=data.w / 20)
    theirs = {{"weights": "var_weights"}.get(key, key): data[name] for key, name in options.items()}
    formula = f"{response} ~ poly(x, d) + z"
    selection = ic.select_degree(
        formula, data, degrees=[1, 2, 3], family=family, cov_type="nonrobust", **options
    )
    for degree, row in selection.table.iterrows():
        fit = glm(formula.replace("d)", f"{degree})"), data, family, **theirs)
        assert_allclose(
            row[["deviance", "llf", "aic", "bic"]],
            [fit.deviance, fit.llf, fit.aic, fit.bic_llf],
            1e-7,
        )
        assert_allclose(selection.fit(degree).conf_int(), fit.conf_int(), 1e-5, 1e-6)
    stored = pickle.loads(pickle.dumps(selection.best))
    assert_allclose(stored.predict(data, offset=theirs.get("offset")), selection.predict(data))
    assert "Generalized Linear Model" in str(stored.summary())
    band = selection.intervals(data.assign(x=data.x * 1.2))
    assert ((band >= 0) & (band <= (1 if "b" in response or "s" in response else np.inf))).all(
        axis=None
    )


def test_exposure_is_a_logged_offset(data):
    selection = ic.compare(["k ~ x"], data, family="poisson", exposure="w")
    expected = glm("k ~ x", data, families.Poisson(), offset=np.log(data.w))
    assert_allclose(selection.predict(data), expected.fittedvalues)


@pytest.mark.parametrize(
    "held", [lambda b: b == 1, lambda b: b.map({0: "no", 1: "yes"}), lambda b: b.astype("boolean")]
)
def test_a_binary_response_may_be_truth_values_or_labels(data, held):
    best = ic.compare(["b ~ x"], data.assign(b=held(data.b)), family="binomial").best
    assert_allclose(best.params, glm("b ~ x", data, families.Binomial()).params)


@pytest.mark.parametrize("case", ["logit", "probit trials", "poisson", "log gamma"])
def test_group_cv_is_exact_and_loocv_is_close(data, case):
    (response, family), data = CASES[case], data[:60]
    formula = f"{response} ~ x + z"
    row = ic.compare([formula], data, family=family, groups="unit").table.iloc[0]
    assert_allclose(
        row.group_cv, held_out_deviance(formula, data, family, data.unit.to_numpy()), 1e-6
    )
    assert_allclose(row.loocv, held_out_deviance(formula, data, family, np.arange(60)), 0.01)


@pytest.mark.parametrize(
    ("case", "criterion"),
    [("logit", "aic"), ("poisson", "cp"), ("log gamma", "bic"), ("trials", "loocv")],
)
def test_exact_search_finds_the_best_of_all_subsets(data, case, criterion):
    (response, family), terms = (
        CASES[case],
        ["x", "z", "w", "g", "I(x**2)", "I(z * w)", "np.sin(year)"],
    )
    subsets = [subset for size in range(8) for subset in itertools.combinations(terms, size)]
    options = {"family": family, "criterion": criterion}
    table = ic.compare(
        [" + ".join([f"{response} ~ 1", *subset]) for subset in subsets], data, **options
    ).table
    found = ic.select_terms(f"{response} ~ {' + '.join(terms)}", data, **options).table
    assert_allclose(found[criterion], np.sort(table[criterion])[:10], 1e-7)


@pytest.mark.parametrize("make", [smf.logit, smf.probit, smf.poisson, smf.glm])
def test_fitted_results_have_criteria(data, make):
    fits = [make(formula, data).fit(disp=0) for formula in ("b ~ 1", "b ~ x + z")]
    criteria, fit = ic.criteria(fits[1]), fits[1]
    assert_allclose(criteria[["llf", "aic"]], [fit.llf, fit.aic], 1e-6)
    assert_allclose(
        [fit.optimism, fit.cp], [6 * fit.scale / 120, criteria.deviance / 120 + fit.optimism], 1e-6
    )
    assert ic.compare(fits, criterion="aic").best is min(fits, key=lambda own: own.aic)
    with pytest.raises(ic.UnsupportedFitError, match="least"):
        ic.rcp(fit)


def test_the_default_is_safe_on_overdispersed_counts():
    rng, x, found = np.random.default_rng(0), np.linspace(-1, 1, 200), []
    for _ in range(40):
        data = {
            "x": x,
            "z": rng.normal(size=200),
            "y": rng.poisson(rng.gamma(1, np.exp(2 + x / 2))),
        }
        default, nominal = (
            ic.select_degree(
                "y ~ poly(x, d) + z",
                data,
                degrees=range(1, 8),
                family="poisson",
                criterion=criterion,
            )
            for criterion in (None, "aic")
        )
        found.append([default.degree == 1, nominal.degree == 1, default.best.pvalues.z > 0.05])
    right, right_by_aic, coverage = np.mean(found, axis=0)
    assert right_by_aic < 0.15 < 0.55 < right
    assert coverage >= 0.9


def test_a_separated_level_is_named_and_keeps_its_factor(data):
    selection = ic.select_terms(
        "b ~ g + w", data.assign(b=data.b * (data.g != "c")), family="binomial"
    )
    assert "g" in selection.terms
    assert "g[T.c]" in " ".join(selection.notes)


def test_complete_separation_never_wins(data):
    selection = ic.compare(
        ["b ~ x", "b ~ x + leak"], data.assign(leak=data.b + data.w / 10), family="binomial"
    )
    assert selection.name == "b ~ x"
    assert "leak" in " ".join(selection.notes)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("k ~ x", {"family": "binomial"}, "k"),
        ("I(k - 1) ~ x", {"family": "poisson"}, "-1"),
        ("k ~ x", {"family": "gamma"}, "0"),
        ("g ~ x", {"family": "binomial"}, "two labels"),
        ("k ~ x", {"family": "poison"}, "poisson"),
        ("k ~ x", {"family": "poisson", "criterion": "rcp"}, "Choose one of"),
        ("k ~ x", {"offset": "w"}, "family"),
    ],
)
def test_bad_input(data, formula, options, cause):
    with pytest.raises(ValueError, match=cause):
        ic.compare([formula], data, **options)


def test_transformed_responses_are_on_one_scale(data):
    slopes = {
        "p": 1 + 0 * data.p,
        "np.log(p)": 1 / data.p,
        "np.log1p(p)": 1 / (1 + data.p),
        "np.sqrt(p)": 0.5 / data.p**0.5,
    }
    formulas = [f"{response} ~ x + z" for response in slopes]
    fits = [smf.ols(formula, data).fit() for formula in formulas]
    expected = [
        fit.llf + np.log(slope).sum() for fit, slope in zip(fits, slopes.values(), strict=True)
    ]
    for selection in (ic.compare(formulas, data), ic.compare(fits)):
        assert selection.criterion == "aic"
        assert_allclose(selection.table.llf, expected)
        assert selection.table.cp.isna().all()
        assert selection.name == formulas[np.argmax(expected)]


@pytest.mark.parametrize(("trials", "counts_off"), [(1, 0), (30, 0), (200, 0), (3000, 1)])
def test_limits_of_a_new_share_are_those_of_the_beta_binomial(trials, counts_off):
    tails = np.array([0.025, 0.975])
    means = np.array([0.001, 0.02, 0.3, 0.9, 0.999])
    variances = 2 * means * (1 - means) / trials
    expected = _beta_binomial(means, variances, np.full(5, trials)).ppf(tails[:, None])
    assert_allclose(
        trials * quantiles_of_share(means, variances, trials, tails),
        expected,
        atol=counts_off,
    )


def test_a_fit_from_formulaic_is_not_predicted_from_raw_columns(data, monkeypatch):
    pytest.importorskip("formulaic")
    if not hasattr(statsmodels.formula, "options"):
        pytest.skip("statsmodels 0.14 has only patsy")
    with monkeypatch.context() as patch:
        patch.setattr(statsmodels.formula.options, "formula_engine", "formulaic")
        fit = smf.ols("p ~ I(x**2)", data).fit()
    with pytest.raises(ValueError, match="formulaic"):
        ic.compare([fit]).predict(data[["x", "z"]])
