"""Which absorbed factor clusters the errors when no groups are named."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import sm_infocrit as ic

FIRMS = sm.datasets.grunfeld.load_pandas().data  # 11 firms over 20 years


@pytest.mark.parametrize("n_firms", [7, 11])
@pytest.mark.parametrize("absorb", [["firm", "year"], ["year", "firm"]], ids=str)
def test_placebo_laws_are_seldom_significant_where_years_outnumber_units(absorb, n_firms):
    names = FIRMS.firm.unique()[:n_firms]
    data = FIRMS[FIRMS.firm.isin(names)]
    effects = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        treated = rng.choice(names, n_firms // 2, replace=False)
        starts = data.firm.map({name: rng.integers(1940, 1950) for name in treated})
        rows = data.assign(law=1 * (data.year >= starts))
        effects.append(
            ic.compare(["np.log(invest) ~ law + np.log(capital)"], rows, absorb=absorb).effect(
                "law"
            )
        )
    assert np.mean([effect.pvalue < 0.05 for effect in effects]) < 0.2  # by year it is about 0.5
    assert "clustered by firm" in str(effects[0])


@pytest.mark.parametrize(("is_shared_by_year", "expected"), [(True, "year"), (False, "unit")])
def test_evidence_decides_and_otherwise_the_largest_factor(is_shared_by_year, expected):
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(720), 12)
    x = rng.normal(size=720)
    y = rng.normal(x + is_shared_by_year * x * rng.normal(size=12)[year])
    data = pd.DataFrame({"unit": unit, "year": year, "x": x, "y": y})
    effect = ic.compare(["y ~ x"], data, absorb=["unit", "year"]).effect("x")
    named = ic.compare(["y ~ x"], data, absorb=["unit", "year"], groups=expected).effect("x")
    assert f"clustered by {expected}" in str(effect)
    assert effect.ci_upper == pytest.approx(named.ci_upper)
