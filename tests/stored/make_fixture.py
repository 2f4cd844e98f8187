"""Writes a stored fixture with the release on the path: python make_fixture.py FILE.

A fixture is never rewritten. Run this with the oldest pandas supported, whose pickles the later
ones read.
"""

import pickle
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import sm_infocrit as ic
from sm_infocrit import poly  # noqa: F401  (formulas use it)

rng = np.random.default_rng(3)
data = pd.DataFrame(
    {"unit": np.repeat(np.arange(6), 10), "year": np.tile(np.arange(2000, 2010), 6)}
)
data = data.assign(
    x=rng.uniform(1, 4, 60), z=rng.normal(size=60), w=rng.uniform(1, 2, 60), g=list("abc") * 20
)
data = data.assign(
    day=pd.date_range("2020", periods=60), y=5 + np.sin(data.x) + data.z + rng.normal(size=60) / 3
)
data.loc[7, "z"] = np.nan
shuffled = data.sample(frac=1, random_state=0)
LAGGED = "y ~ lags(z, d, by=unit, time=year)"

selections = {
    "grid": ic.select_degree(
        "y ~ poly(day, p) + poly(x, q, raw=True)", data, degrees={"p": [1, 2], "q": [1, 2]}
    ),
    "clustered": ic.select_degree(
        "y ~ bs(x, df=d) + z + g", data, degrees=[3, 4], weights="w", groups="unit"
    ),
    "hac": ic.select_degree(LAGGED, shuffled, degrees=[1], cov_type="HAC", cov_kwds={"maxlags": 2}),
    "panel": ic.compare(
        ["y ~ z"], data, cov_type="hac-panel", cov_kwds={"time": "year", "maxlags": 1}
    ),
    "two_way": ic.compare(
        ["y ~ z"], data, cov_type="cluster", cov_kwds={"groups": data[["unit", "year"]]}
    ),
    "nested": ic.compare(
        ["y ~ poly(center(x), 2) + I(z > 0) + I(year**2 / 1e6)"], data, sigma2=0.1, dk_params=1
    ),
    "fits": ic.compare(
        [smf.ols(f, data).fit() for f in ("y ~ z", "y ~ poly(x, 2) + z")], groups="unit"
    ),
    "by_size": ic.select_terms("y ~ x * g + z", data, keep=["z"], by_size=True, criterion="bic"),
    "absorbed": ic.select_degree(
        "y ~ z + ns(x, d)", data, degrees=[1, 2], absorb=["unit", "g"], groups="unit"
    ),
    "ar1": ic.select_degree(
        "y ~ poly(day, d) + fourier(year, 1, period=10)", data, degrees=[1, 2], errors="ar1"
    ),
    "glm": ic.select_terms("I(y > 5.5) ~ x + z + g", data, family="binomial", rule="one_se"),
    "scales": ic.compare(["y ~ z", "np.log(y) ~ poly(x, z, degree=2)"], data),
    "lagged": ic.compare(["y ~ lags(y, [1, 2])"], shuffled, groups="unit", time="year"),
    "sizes": ic.select_terms(
        "y ~ ns(x, d) + poly(z, d) + ns(w, d) + bs(year, df=d) + g + unit + x:g", data
    ),
    "counts": ic.compare(
        ["np.round(y) ~ z", "np.round(y) ~ x + z"], data, family="poisson", absorb="unit"
    ),
    "dask": ic.select_degree(
        "y ~ poly(x, d) + standardize(z) + g", dd.from_pandas(data, 2), degrees=[1, 2]
    ),
    "dask_splines": ic.select_degree(
        "y ~ ns(x, d) + bs(w, df=3) + fourier(year, 1, period=10) + z",
        dd.from_pandas(data, 2),
        degrees=range(1, 7),
    ),
}
after = {
    "average": selections["by_size"].average(),
    "cross_validation": selections["clustered"].cross_validate(rng=0),
    "effect": selections["by_size"].effect("z"),
    "sampled": selections["sizes"].average(),
    "slopes": selections["sizes"].slopes(),
}
assessment, basis = selections["grid"].assess(n_draws=20, rng=0), ic.PolynomialBasis(data.day, 3)
objects = {
    **after,
    "selections": selections,
    "fits": {name: selection.best for name, selection in selections.items()},
    "degree": selections["grid"].degree,
    "assessment": assessment,
    "basis": basis,
    "summary": selections["grid"].summary(),
    "estimate": ic.simulate_optimism(np.sort, np.zeros(4), 1.0, n_draws=5, rng=0),
    "identity": ic.check_identity(selections["grid"].best),
}
as_reported = {
    "data": data,
    "tables": {name: selection.table for name, selection in selections.items()},
    "params": {name: fit.params for name, fit in objects["fits"].items()},
    "intervals": {name: fit.conf_int() for name, fit in objects["fits"].items()},
    "predictions": {name: fit.predict(data) for name, fit in objects["fits"].items()},
    "degree": tuple(objects["degree"]),
    "error": assessment.error,
    "frequencies": assessment.frequencies,
    "basis": basis(data.day),
    "average": after["average"].predict(data),
    "cross_validation": after["cross_validation"].predictions,
    "effect": after["effect"].ci_lower,
    "forecast": selections["lagged"].forecast(2)["mean"],
    "fixed_effects": selections["absorbed"].best.fixed_effects["unit"],
    "sizes": selections["sizes"].degree.to_dict(),
    "sampled": after["sampled"].predict(data),
    "slopes": after["slopes"].table,
    "scores": after["cross_validation"].scores,
    "dask_effect": selections["dask_splines"].effect("z").table,
}
with open(sys.argv[1], "wb") as file:
    pickle.dump((objects, as_reported), file)
