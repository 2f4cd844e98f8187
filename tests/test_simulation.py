import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import sm_infocrit as ic
from sm_infocrit import parallel
from tests.reference import cross_validate, refit


def gaussian(rng, nobs):
    data = pd.DataFrame(rng.normal(size=(nobs, 3)), columns=["x", "a", "b"])
    return data.assign(y=5 + data.x + rng.normal(size=nobs), g=np.resize(list("pqr"), nobs))


def test_decomposition(curve):
    table = ic.decompose_error("f ~ poly(x, d)", curve, sigma2=1e-4)
    bias2 = refit("f ~ poly(x, 3)", curve).ssr / 30
    expected = [4, bias2, 4e-4 / 30, 1e-4, bias2 + 34e-4 / 30, 8e-4 / 30, bias2 + 26e-4 / 30]
    assert_allclose(table.loc[3], expected)


def test_linear_smoother_with_a_variance_for_each_row():
    rng = np.random.default_rng(0)
    smoother, variances = rng.uniform(size=(8, 8)) / 4, rng.uniform(0.1, 3, 8)
    found = ic.simulate_optimism(
        lambda y: smoother @ y + 1e6, np.arange(8), variances, n_draws=4000, rng=0
    )
    exact = 2 * smoother.diagonal() @ variances / 8
    assert abs(found.optimism - exact) < 4 * found.std_error < 0.2 * exact
    assert_allclose(found.df, smoother.trace(), rtol=0.15)


def test_standard_error_is_the_spread_of_the_estimates():
    found = [
        ic.simulate_optimism(np.sort, np.zeros(6), 1.0, n_draws=30, rng=seed) for seed in range(150)
    ]
    assert_allclose(
        np.std([one.optimism for one in found]), np.mean([one.std_error for one in found]), rtol=0.2
    )


def test_procedure_may_overwrite_its_input_and_reuse_its_output():
    def halve(y):
        y /= 2
        buffer[:] = y
        return buffer

    buffer = np.empty(5)
    assert ic.simulate_optimism(halve, np.ones(5), 1, rng=0) == ic.simulate_optimism(
        lambda y: y / 2, np.ones(5), 1, rng=0
    )


def test_memory_does_not_grow_with_the_draws():
    tracemalloc.start()
    ic.simulate_optimism(np.negative, np.zeros(20_000), 1.0, n_draws=300, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * 20_000 * 8


def simulations(n_jobs):
    table = ic.simulate_random_x(
        "y ~ poly(x, d) + np.abs(a)", gaussian, 20, degrees=[1], n_draws=6, rng=1, n_jobs=n_jobs
    )
    return ic.simulate_optimism(
        lambda y: np.sort(y), np.zeros(9), 1.0, n_draws=50, rng=1, n_jobs=n_jobs
    ), table


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_workers_change_nothing(backend):
    one, one_table = simulations(None)
    with joblib.parallel_config(backend=backend):
        two, two_table = simulations(2)
    assert one == two
    assert_frame_equal(one_table, two_table)


@pytest.mark.filterwarnings("ignore:::distributed", "ignore:::dask", "ignore:::tornado")
def test_dask_backend():
    from dask.distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2, processes=False, dashboard_address=None, host="127.0.0.1", protocol="tcp://"
    )
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        estimate, table = simulations(2)
    assert estimate == simulations(None)[0]
    assert_frame_equal(table, simulations(None)[1])


def test_progress_bar(capsys, monkeypatch, curve):
    ic.simulate_optimism(np.sort, np.zeros(3), 1.0, n_draws=5)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(parallel, "DELAY_SECONDS", 0)
    for run in (
        lambda show: ic.simulate_optimism(np.sort, np.zeros(3), 1.0, n_draws=5, progress=show),
        lambda show: ic.select_degree("y ~ poly(x, d)", curve).assess(progress=show),
        lambda show: ic.select_terms("y ~ x", curve, progress=show),
    ):
        run(False)
        assert capsys.readouterr().err == ""
        run(True)
        assert capsys.readouterr().err != ""


@pytest.mark.parametrize(
    ("procedure", "mean", "sigma2", "cause"),
    [
        (lambda y: y[:, None], [0, 0], 1, "shape"),
        (lambda y: None, [0, 0], 1, "shape"),
        (lambda y: y * np.nan, [0, 0], 1, "non-finite"),
        ("ols", [0, 0], 1, "function"),
        (np.sort, [0, np.nan], 1, "mean"),
        (np.sort, [0, 0], [1, 1, 1], "length"),
        (np.sort, [0, 0], [1, 0], "sigma2"),
    ],
)
def test_bad_procedure_or_noise(procedure, mean, sigma2, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ic.simulate_optimism(procedure, mean, sigma2)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ poly(x, @) + a",
        "y ~ 0 + poly(x, @):C(g, Sum)",
        "y ~ bs(x, df=@ + 3, lower_bound=-5, upper_bound=5) + g",
    ],
)
def test_random_x_is_fit_and_predict(formula):
    drawn = []

    def draw(rng, nobs):
        drawn.append(gaussian(rng, nobs))
        return drawn[-1]

    table = ic.simulate_random_x(
        formula.replace("@", "d"), draw, 40, degrees=[1, 2], n_draws=3, rng=0
    )
    for degree, row in table.iterrows():
        fits = [refit(formula.replace("@", str(degree)), train) for train in drawn[1::2]]
        errors = [
            np.mean((test.y - fit.predict(test)) ** 2)
            for fit, test in zip(fits, drawn[2::2], strict=True)
        ]
        train, loocv = np.mean([[fit.ssr / 40, cross_validate(fit)] for fit in fits], axis=0)
        expected = [
            train,
            np.mean(errors),
            np.mean(errors) - train,
            loocv,
            np.std(errors, ddof=1) / 3**0.5,
        ]
        assert_allclose(
            row[["train_error", "test_error", "optimism", "loocv", "std_error"]], expected
        )


def test_rcp_is_the_error_for_gaussian_regressors():
    row = ic.simulate_random_x(
        "y ~ poly(x, d) + a + b", gaussian, 15, degrees=[1], n_draws=600, rng=0
    ).loc[1]
    assert_allclose([row.test_error, row.rcp], 14 / 10, rtol=0.07)


def test_bad_generator():
    for draw, cause in [
        (lambda rng, n: gaussian(rng, 5), "nobs"),
        (lambda rng, n: None, "DataFrame"),
        (lambda rng, n: gaussian(rng, n).assign(g=rng.integers(0, 99, n)), "levels="),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            ic.simulate_random_x("y ~ bs(x, df=d) + C(g)", draw, 20, degrees=[3], rng=0)
