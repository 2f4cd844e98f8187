"""Model averages against a refit of every candidate."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special

import sm_infocrit as ic
from tests.reference import refit

TERMS = ["g", "x", "z", "w", "g:z"]


def subsets():
    every = (subset for size in range(6) for subset in itertools.combinations(TERMS, size))
    return [subset for subset in every if "g:z" not in subset or {"g", "z"} <= set(subset)]


def formula_of(subset):
    return "y ~ " + (" + ".join(subset) or "1")


def expected_weights(fits, method):
    if method not in ("mallows", "jackknife"):
        return special.softmax([-fit.info_criteria(method) / 2 for fit in fits])
    residuals = np.column_stack([fit.wresid for fit in fits])
    leverages = np.column_stack(
        [np.square(np.linalg.qr(fit.model.wexog)[0]).sum(axis=1) for fit in fits]
    )
    costs = 2 * fits[-1].scale * leverages.sum(axis=0) * (method == "mallows")
    residuals = residuals / (1 - leverages * (method == "jackknife"))
    return optimize.minimize(
        lambda w: (
            np.square(residuals @ w).sum() + costs @ w,
            2 * residuals.T @ (residuals @ w) + costs,
        ),
        np.full(len(fits), 1 / len(fits)),
        jac=True,
        bounds=[(0, 1)] * len(fits),
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        options={"ftol": 1e-14, "maxiter": 1000},
    ).x


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("method", ["aic", "aicc", "bic", "mallows", "jackknife"])
def test_degrees(panel, method, weights):
    average = ic.select_degree(
        "y ~ poly(x, d) + z", panel, degrees=range(1, 6), weights=weights
    ).average(method)
    fits = [refit(f"y ~ poly(x, {degree}) + z", panel, weights) for degree in range(1, 6)]
    shares, new = expected_weights(fits, method), panel[:4].assign(x=[0, 1, 2, 5])
    assert_allclose(average.weights, shares, atol=1e-5)
    assert_allclose(average.predict(new), shares @ [fit.predict(new) for fit in fits], atol=1e-3)
    assert_allclose(average.params["z"], shares @ [fit.params["z"] for fit in fits], atol=1e-5)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("method", ["aic", "bic", "mallows", "jackknife"])
def test_every_subset_whatever_the_search(panel, method, weights):
    average = ic.select_terms(formula_of(TERMS), panel, method="forward", weights=weights).average(
        method
    )
    fits = [refit(formula_of(subset), panel, weights) for subset in subsets()]
    shares = expected_weights(fits, method)
    params = shares @ pd.DataFrame([fit.params for fit in fits]).fillna(0)
    assert_allclose(average.params, params[average.params.index], atol=1e-5)
    assert_allclose(average.predict(panel), shares @ [fit.fittedvalues for fit in fits], atol=1e-5)
    if method in ("aic", "bic"):  # the others' weights need not be unique
        assert_allclose(
            average.importance[TERMS], shares @ [np.isin(TERMS, subset) for subset in subsets()]
        )
        assert_allclose(average.weights, np.sort(shares)[::-1])


def test_model_weights_of_a_term_search_are_over_every_subset(panel):
    weights = ic.select_terms(formula_of(TERMS), panel, n_best=2).model_weights("bic")
    assert len(weights) == len(subsets())
    assert_allclose(
        weights, expected_weights([refit(formula, panel) for formula in weights.index], "bic")
    )


def test_a_glm_averages_its_means(panel):
    data = panel.assign(y=1 * (panel.y > 6.8))
    average = ic.select_terms(formula_of(TERMS), data, family="binomial").average("aic")
    fits = [
        smf.glm(formula_of(subset), data, family=sm.families.Binomial()).fit()
        for subset in subsets()
    ]
    shares = special.softmax([-fit.aic / 2 for fit in fits])
    assert_allclose(average.predict(data), shares @ [fit.fittedvalues for fit in fits], atol=1e-6)


def test_orthogonal_terms_have_the_importance_of_a_formula():
    """With a known variance it would be the logistic of t^2 / 2 - 1; 5,000 rows come near."""
    rng = np.random.default_rng(0)
    X = np.linalg.qr(np.column_stack([np.ones(5000), rng.normal(size=(5000, 16))]))[0][:, 1:]
    data = pd.DataFrame(X).add_prefix("x").assign(y=rng.normal(size=5000))
    average = ic.select_terms("y ~ .", data).average("aic")
    assert average.weights.name == "sampled_weight"
    assert_allclose(
        average.importance, special.expit((data.y @ X) ** 2 / data.y.var() / 2 - 1), atol=2e-3
    )


def test_refusals_name_the_remedy(panel):
    with pytest.raises(ValueError, match="jackknife"):
        ic.select_terms("y ~ x + z", panel, groups="unit").average("mallows")
    with pytest.raises(ValueError, match="one scale"):
        ic.compare(["y ~ x", "np.log(y) ~ x"], panel).average()


def test_terms_that_share_columns(panel):
    terms = ["poly(x, 3)", "z", "poly(x, 1)", "poly(x, 2)"]
    weights = ic.select_terms(formula_of(terms), panel).model_weights()
    assert_allclose(
        weights,
        expected_weights([refit(formula, panel) for formula in weights.index], "aic"),
        atol=1e-12,
    )


@pytest.fixture
def cells():
    """The cell of f = c and k = q is empty."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"f": list("aabbc") * 20, "k": list("pqpqp") * 20})
    return data.assign(x=rng.normal(size=100), y=rng.poisson(3, 100))


@pytest.mark.parametrize("family", [None, "poisson"])
def test_a_row_that_a_weighted_candidate_cannot_determine_is_nan(cells, family):
    new = {"f": ["c", "c"], "k": ["p", "q"], "x": [0, 0]}
    for selection in (
        ic.select_terms("y ~ f * k + x", cells, family=family),
        ic.compare(["y ~ f + k", "y ~ f * k"], cells, family=family),
    ):
        with pytest.warns(RuntimeWarning, match="not estimable"):
            assert selection.average("aic").predict(new).isna().tolist() == [False, True]


def test_candidates_that_are_aliased_only_together_still_predict(cells):
    data = cells.assign(z=2 * cells.x)
    new = pd.DataFrame({"x": [1.0], "z": [0.0]})
    average = ic.compare(["y ~ x", "y ~ z"], data).average("aic")
    expected = [smf.ols(formula, data).fit().predict(new) for formula in ("y ~ x", "y ~ z")]
    assert_allclose(average.predict(new), average.weights @ np.array(expected))


def test_an_interaction_is_one_term_in_either_order(cells):
    formulas = ["y ~ x * k", "y ~ k * x + f"]
    average = ic.compare(formulas, cells).average("aic")
    assert_allclose(average.importance.filter(like=":"), [1])
    slopes = [smf.ols(own, cells).fit().params.filter(like=":").item() for own in formulas]
    assert_allclose(average.params.filter(like=":"), [average.weights @ np.array(slopes)])


def test_weights_follow_the_criterion_and_say_when_they_are_quasi(panel):
    selection = ic.compare(["y ~ z", "y ~ z + w"], panel, criterion="bic")
    odds = np.exp(-selection.table.bic / 2 + selection.table.bic.min() / 2)
    assert_allclose(selection.model_weights(), odds / odds.sum())

    panel["y"] = np.random.default_rng(0).negative_binomial(1, 0.1, 120)
    counts = ic.compare(["y ~ z", "y ~ z + w"], panel, family="poisson")
    assert "quasi-aic difference" in str(counts.average("aic"))


def test_a_summary_lists_every_term_and_coefficient():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 46))).add_prefix("x")
    summary = ic.select_terms("x0 ~ .", data, max_terms=1).average("bic").summary()
    assert {row[0] for row in summary.rows} == set(data.columns[1:])
    assert {row[0] for row in summary.further[-1]} >= set(data.columns[1:])
