"""Long sweeps of splines, which use their band structure, against plain refits."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_infocrit as ic
from tests.reference import refit


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 3, 1500)
    data = pd.DataFrame(
        {"x": x, "y": np.sin(3 * x) + rng.normal(size=1500), "z": 2000 + rng.normal(size=1500)}
    )
    data = data.assign(
        f=rng.choice(list("abc"), 1500), w=rng.lognormal(size=1500), skewed=np.exp(5 * x)
    )
    return data.assign(top=x.clip(0.2, 2.5), tied=(8 * x).round(), far=x + 1e9, huge=x * 1e120)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "terms",
    [
        *(f"bs({x}, df=d)" for x in ("x", "skewed", "top", "tied", "far", "huge")),
        *("ns(x, d) + z + f", "ns(skewed, d)", "ns(x, d, lower_bound=1)", "x + bs(x, df=d)"),
        *("bs(x, df=d, degree=0)", "bs(x, df=d, degree=1) * f", "0 + bs(x, df=d)"),
    ],
)
def test_table_is_that_of_refits(data, terms, weights):
    table = ic.select_degree(
        f"y ~ {terms}", data, degrees=[15, 16, 40], weights=weights, rule="one_se"
    ).table
    for df, row in table.iterrows():
        model = refit(
            "y ~ "
            + terms.replace("=d", f"={df}").replace(" d)", f" {df})").replace(" d,", f" {df},"),
            data,
            weights,
        ).model
        vectors, sizes, _ = np.linalg.svd(
            model.wexog / (np.linalg.norm(model.wexog, axis=0) + 1e-300), False
        )
        basis = vectors[:, sizes > 1e-11]
        residuals = model.wendog - basis @ (model.wendog @ basis)
        losses = (residuals / (1 - np.square(basis).sum(axis=1))) ** 2
        expected = [
            basis.shape[1],
            np.mean(residuals**2),
            losses.mean(),
            losses.std(ddof=1) / 1500**0.5,
        ]
        assert_allclose(row[["n_params", "mse", "loocv", "std_error"]], expected, rtol=1e-7)


def test_memory_is_for_one_candidate(data):
    tracemalloc.start()
    ic.select_degree("y ~ bs(x, df=d)", data, degrees=range(20, 301, 4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 1500 * 300 * 8
