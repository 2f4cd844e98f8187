import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_infocrit as ic
from tests.reference import refit


def repeated_by_hand(X, y_mean, sigma2, models, criterion, n_draws=20_000):
    """The degrees of freedom and the frequencies, from hat matrices and whole responses."""
    n = len(X)
    noise = np.random.default_rng(1).normal(size=(n_draws, n)) * sigma2**0.5
    hats = [X[:, columns] @ np.linalg.pinv(X[:, columns]) for columns in models]
    fitted = np.array([(y_mean + noise) @ hat for hat in hats])
    residuals, p = y_mean + noise - fitted, np.array([[hat.trace()] for hat in hats])
    rss = np.square(residuals).sum(axis=2)
    losses = {
        "cp": rss * (n + p) / (n - p),
        "bic": n * np.log(rss) + p * np.log(n),
        "mallows_cp": rss / rss[-1] * (n - p[-1]) + 2 * p,
        "loocv": np.square(residuals / np.array([[1 - hat.diagonal()] for hat in hats])).sum(
            axis=2
        ),
    }
    winners = losses[criterion].argmin(axis=0)
    df = (
        noise
        * (fitted[winners, np.arange(n_draws)] - fitted[winners, np.arange(n_draws)].mean(axis=0))
    ).sum(axis=1).mean() / sigma2
    return df, np.bincount(winners, minlength=len(models)) / n_draws


@pytest.mark.parametrize("criterion", ["cp", "bic", "mallows_cp", "loocv"])
@pytest.mark.parametrize(
    ("control", "weights", "own_mean"),
    [("z", None, False), ("z", "w", True), ("C(pair)", "w", False)],
)
def test_degree_selection_is_repeated(panel, criterion, control, weights, own_mean):
    data = panel[:44].assign(pair=np.arange(44) // 2)
    selection = ic.select_degree(
        f"y ~ {control} + poly(x, d)",
        data,
        degrees=range(1, 6),
        criterion=criterion,
        weights=weights,
    )
    largest, best = refit(f"y ~ {control} + poly(x, 5)", data, weights), selection.best
    mean, sigma2 = (np.sin(4 * data.x), 2.0) if own_mean else (data.y, largest.scale)
    width = largest.params.size
    models = [list(range(width - 5 + degree)) for degree in range(1, 6)]
    df, frequencies = repeated_by_hand(
        largest.model.wexog,
        best.model.whiten(mean.to_numpy()),
        sigma2 * (1 if own_mean else 0.36),
        models,
        criterion,
    )
    found = selection.assess(
        n_draws=20_000, rng=0, **({"mean": mean, "sigma2": sigma2} if own_mean else {})
    )
    assert abs(found.df - df) < 0.25
    assert_allclose(found.frequencies, frequencies, atol=0.02)
    assert_allclose(
        [found.optimism, found.error], 2 * sigma2 * found.df / 44 + np.array([0, best.ssr / 44])
    )


@pytest.mark.parametrize("criterion", ["bic", "loocv"])
def test_term_selection_is_repeated(panel, criterion):
    data = panel[:30]
    selection = ic.select_terms("y ~ x + z + w", data, criterion=criterion, n_best=1)
    models = [[0, *(j + 1 for j in range(3) if bits >> j & 1)] for bits in range(8)]
    whole = refit("y ~ x + z + w", data)
    df, frequencies = repeated_by_hand(
        whole.model.exog, data.y.to_numpy(), 0.36 * whole.scale, models, criterion
    )
    found = selection.assess(n_draws=2000, rng=0)
    assert abs(found.df - df) < 0.3
    assert_allclose(
        [found.frequencies.iloc[0], found.frequencies.sum()], [frequencies.max(), 1], atol=0.04
    )


@pytest.mark.parametrize("criterion", ["aic", "loocv"])
def test_greedy_search_on_orthogonal_terms_is_the_exact_one(criterion):
    data = pd.DataFrame({"a": [1, -1] * 8, "b": [1, 1, -1, -1] * 4, "y": np.sin(np.arange(16))})
    found = [
        ic.select_terms("y ~ a + b", data, method=m, criterion=criterion).assess(n_draws=200, rng=0)
        for m in ("exhaustive", "backward")
    ]
    assert_allclose(found[0].df, found[1].df, rtol=0.05)


def test_more_columns_than_rows_in_all(curve):
    selection = ic.select_degree("y ~ bs(x, df=d)", curve[:14], degrees=range(3, 9))
    designs = [selection.fit(degree).model.exog for degree in range(3, 9)]
    ends = np.cumsum([design.shape[1] for design in designs])
    models = [
        list(range(end - design.shape[1], end)) for design, end in zip(designs, ends, strict=True)
    ]
    df, frequencies = repeated_by_hand(
        np.hstack(designs), curve.y[:14].to_numpy(), 0.36 * selection.fit(8).scale, models, "cp"
    )
    found = selection.assess(n_draws=20_000, rng=0)
    assert abs(found.df - df) < 0.2
    assert_allclose(found.frequencies, frequencies, atol=0.02)


def test_one_candidate_costs_its_parameters(curve):
    found = ic.compare([refit("y ~ poly(x, 3)", curve)]).assess(n_draws=5000, rng=0, sigma2=2.0)
    assert abs(found.optimism - 2 * 2 * 4 / 30) < 4 * found.std_error
    assert_allclose(found.std_error, 2 * 2 / 30 * np.sqrt(2 * 4 / 5000), rtol=0.1)


def test_rng_follows_scipy(curve):
    selection, shared = ic.select_degree("y ~ poly(x, d)", curve), np.random.default_rng(4)
    first, second = selection.assess(rng=shared).df, selection.assess(rng=shared).df
    assert first == selection.assess(rng=4).df != second


@pytest.mark.parametrize(
    ("formula", "options", "arguments", "cause"),
    [
        ("y ~ x", {"groups": "unit"}, {}, "groups"),
        ("y ~ lags(y, 1)", {}, {}, "among the regressors"),
        ("np.log(y) ~ y.shift(1)", {}, {}, "among the regressors"),
        ("I(y / w) ~ lags(y, 1)", {}, {}, "among the regressors"),
        ("I(2 * year) ~ I(year + 0)", {}, {}, "among the regressors"),
        ("y ~ x", {}, {"mean": [1, 2]}, "length"),
        ("y ~ x", {}, {"mean": [np.nan] * 120}, "missing"),
        ("y ~ x", {}, {"sigma2": 0}, "sigma2"),
        ("y ~ x", {}, {"n_draws": 1}, "n_draws"),
        ("y ~ x", {}, {"rng": "seed"}, "rng"),
    ],
)
def test_refusals(panel, formula, options, arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ic.compare([formula], panel, **options).assess(**arguments)


def test_exact_fit_needs_a_variance(curve):
    with pytest.raises(ValueError, match="sigma2="):
        ic.select_degree("y ~ poly(x, d)", curve.eval("y = 2 * x")).assess()


def test_error_after_a_wide_search_is_near_the_truth():
    rng, true, assessed = np.random.default_rng(4), [], []
    data = pd.DataFrame(rng.normal(size=(60, 40))).add_prefix("x")
    formula, mean = "y ~ " + " + ".join(data), data.x0 - data.x5
    for _ in range(100):
        selection = ic.select_terms(
            formula, data.assign(y=mean + rng.normal(size=60)), method="forward", criterion="aic"
        )
        true.append(1 + np.mean((selection.best.fittedvalues - mean) ** 2))
        assessed.append(selection.assess(n_draws=4, rng=rng).error)
    assert_allclose(np.mean(assessed), np.mean(true), rtol=0.1)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_the_optimism_of_one_glm_is_twice_its_parameters_over_the_rows(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = (
        rng.poisson(np.exp(1 + x / 3))
        if family == "poisson"
        else 1 * (x + rng.logistic(size=400) > 0)
    )
    found = ic.compare(["y ~ x"], {"x": x, "y": y}, family=family, sigma2=1.0).assess(
        n_draws=300, rng=0
    )
    assert_allclose(found.optimism, 2 * 2 / 400, atol=3 * found.std_error)
    assert found.std_error < 0.001
