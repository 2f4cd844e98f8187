"""Rows and options that are refused before any search."""

import numpy as np
import pandas as pd
import pytest

import sm_infocrit as ic


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=["x", "rare", "size"])
    return frame.assign(y=rng.poisson(3, 200), size=1.0, firm=np.arange(200) // 10, year=1)


def test_a_regressor_that_leaves_under_a_tenth_of_the_rows_is_named(data):
    data.loc[19:, "rare"] = np.nan
    with pytest.raises(ValueError, match=r"only 19 of 200 rows. They are in rare \(181\)"):
        ic.select_terms("y ~ x + rare", data)
    assert ic.select_terms("y ~ x + rare", data.dropna()).nobs == 19


def test_a_missing_response_or_a_fold_does_not_count(data):
    assert ic.compare(["y ~ x"], data.assign(y=data.y[:15])).nobs == 15
    data.loc[20:, "rare"] = np.nan
    assert ic.compare(["y ~ rare"], data).cross_validate(4, rng=0).error > 0


def test_several_groups_are_told_how_to_cluster(data):
    for groups in (["firm", "year"], ["firm"], [data.firm, data.year], data[["firm", "year"]]):
        with pytest.raises(ValueError, match=r"takes one column.*cov_kwds"):
            ic.compare(["y ~ x"], data, groups=groups)


@pytest.mark.parametrize("role", ["exposure", "offset"])
def test_an_infinite_exposure_or_offset_is_refused(data, role):
    options = {"family": "poisson", role: "size"}
    infinite = data.assign(size=np.inf)
    with pytest.raises(ValueError, match=f"{role}.*infinite"):
        ic.compare(["y ~ x"], infinite, **options)
    with pytest.raises(ValueError, match=f"{role}.*infinite"):
        ic.compare(["y ~ x"], data, **options).intervals(infinite[:1])
