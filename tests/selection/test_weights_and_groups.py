import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_infocrit as ic
from tests.reference import assert_row_is_refit, jackknife, refit

SELECTIONS = [
    lambda data, **options: ic.select_degree("y ~ poly(x, d) + z", data, degrees=[2], **options),
    lambda data, **options: ic.compare(["y ~ poly(x, 2) + z"], data, **options),
    lambda data, **options: ic.select_terms("y ~ poly(x, 2) + z", data, n_best=1, **options),
]


def clustered(data, weights=None, groups="unit"):
    codes = pd.factorize(data[groups])[0]
    return refit(
        "y ~ poly(x, 2) + z", data, weights, cov_type="cluster", cov_kwds={"groups": codes}
    )


@pytest.mark.parametrize("select", SELECTIONS)
def test_default_criteria(panel, select):
    options = [{}, {"weights": "w"}, {"weights": "w", "groups": "unit"}]
    assert [select(panel, **chosen).criterion for chosen in options] == ["cp", "loocv", "group_cv"]


@pytest.mark.parametrize("select", SELECTIONS)
@pytest.mark.parametrize(
    "form", [lambda c: c.name, lambda c: c[::-1], lambda c: c.to_numpy(), list]
)
def test_unusable_rows_are_dropped_and_counted(panel, select, form):
    panel.loc[0, "w"], panel.loc[11, "w"], panel.loc[22, "unit"], panel.loc[33, "x"] = (
        0,
        np.nan,
        None,
        np.nan,
    )
    selection, kept = (
        select(panel, weights=form(panel.w), groups=form(panel.unit)),
        panel.drop([0, 11, 22, 33]),
    )
    assert (selection.nobs, selection.n_dropped) == (116, 4)
    assert all(
        cause in selection.notes[0]
        for cause in ("zero weight", "missing weight", "missing group", "x")
    )
    assert_row_is_refit(selection.table.iloc[0], clustered(kept, "w"), kept.unit)
    assert_allclose(
        selection.coefficient("z").iloc[0],
        [clustered(kept, "w").params.z, jackknife(clustered(kept, "w"), kept.unit).z],
    )


def test_labels_in_cov_kwds_follow_dropped_rows(panel):
    panel.loc[:14, "y"] = np.nan
    kept = panel.dropna()
    for groups in ("unit", panel.unit, panel.unit.to_numpy(), kept.unit, kept.unit.to_numpy()):
        fit = SELECTIONS[0](panel, cov_type="cluster", cov_kwds={"groups": groups}).best
        assert_allclose(fit.bse.z, clustered(kept).bse.z)
    two_way = np.column_stack([pd.factorize(kept.unit)[0], kept.year])
    expected = refit("y ~ poly(x, 2) + z", kept, cov_type="cluster", cov_kwds={"groups": two_way})
    fit = SELECTIONS[0](
        panel, cov_type="cluster", cov_kwds={"groups": panel[["unit", "year"]]}
    ).best
    assert_allclose(fit.cov_params(), expected.cov_params())


def test_cov_type_overrides_clustering(panel):
    fit = SELECTIONS[0](panel, groups="unit", cov_type="HC3").best
    assert_allclose(fit.bse, refit("y ~ poly(x, 2) + z", panel, cov_type="HC3").bse)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": "z"}, "negative"),
        ({"weights": [np.inf] * 120}, "finite"),
        ({"weights": [0] * 120}, "No rows"),
        ({"weights": "g"}, "numeric"),
        ({"weights": "wt"}, "not a column"),
        ({"weights": 2.0}, "one value a row"),
        ({"weights": np.ones(119)}, "length 119"),
        ({"weights": pd.Series(np.ones(119))}, "length 119"),
        ({"groups": pd.Series(range(120), [0] * 120)}, "repeated labels"),
        ({"groups": ["a"] * 120}, "single group"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": [None, *range(119)]}}, "missing in 1 row"),
    ],
)
def test_bad_weights_and_groups(panel, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        SELECTIONS[0](panel, **options)
