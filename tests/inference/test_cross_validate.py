"""cross_validate against the loop that a user would write."""

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import sm_infocrit as ic
from tests.reference import refit

pytestmark = pytest.mark.filterwarnings("ignore:Some x are outside")
TERMS = "y ~ poly(x, 2) * g + z + w"
SEARCHES = {
    "degree": lambda data, **options: ic.select_degree(
        "y ~ poly(x, d) + z", data, degrees=range(6), **options
    ),
    "default degrees": lambda data, **options: ic.select_degree(
        "y ~ poly(x, d) * g", data, **options
    ),
    "spline": lambda data, **options: ic.select_degree(
        "y ~ bs(x, df=d)", data, degrees=range(3, 7), **options
    ),
    "compare": lambda data, **options: ic.compare(
        ["y ~ z", "y ~ center(x) + g", "y ~ ns(x, 3)"], data, **options
    ),
    "exhaustive": lambda data, **options: ic.select_terms(TERMS, data, **options),
    "stepwise": lambda data, **options: ic.select_terms(TERMS, data, method="stepwise", **options),
}


def own_loop(select, data, labels, **options):
    return pd.concat(
        select(data[labels != label], **options).best.predict(data[labels == label])
        for label in np.unique(labels)
    ).sort_index()


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"criterion": "bic"},
        {"weights": "w"},
        {"groups": "unit"},
        {"rule": "one_se"},
        {"absorb": "year"},
    ],
    ids=str,
)
def test_it_is_the_users_loop(panel, search, options):
    panel.loc[[3, 40], "z"] = np.nan
    labels, selection = np.arange(120) // 10 % 3, SEARCHES[search](panel, **options)
    found, expected = (
        selection.cross_validate(labels),
        own_loop(SEARCHES[search], panel, labels, **options),
    )
    assert_allclose(found.predictions, expected[found.predictions.index], rtol=1e-7)
    losses = (panel.y - expected) ** 2 * (panel.w if "weights" in options else 1)
    assert_allclose(found.error, losses[found.predictions.index].mean(), rtol=1e-7)
    assert_allclose(found.frequencies.sum(), 1)


@pytest.mark.parametrize(
    "options", [{}, {"criterion": "aic"}, {"weights": "w", "criterion": "gcv"}, {"weights": "w"}]
)
def test_leave_one_out_is_the_users_loop(panel, options):
    data = panel[:30]
    found = SEARCHES["degree"](data, **options).cross_validate("loo")
    expected = own_loop(SEARCHES["degree"], data, np.arange(30), **options)
    assert_allclose(found.predictions, expected, rtol=1e-7)
    losses = (data.y - expected) ** 2 * (data.w if "weights" in options else 1)
    assert_allclose(found.std_error, losses.sem(), rtol=1e-7)


def test_with_one_candidate_it_is_loocv_and_group_cv(panel):
    plain, grouped = (
        ic.compare(["y ~ poly(x, 2) + z"], panel, groups=groups) for groups in (None, "unit")
    )
    assert_allclose(plain.cross_validate("loo").error, plain.table.loocv)
    assert_allclose(grouped.cross_validate("loo").error, grouped.table.group_cv)
    within = ic.compare(["y ~ poly(x, 2) + z"], panel, groups="unit", absorb="unit")
    assert_allclose(within.cross_validate("loo").error, within.table.group_cv)


def test_a_glm_is_judged_by_deviance(panel):
    data, labels = panel.assign(y=np.random.default_rng(0).poisson(panel.y)), np.arange(120) % 4
    options = {"family": "poisson", "criterion": "aic"}
    expected = own_loop(SEARCHES["degree"], data, labels, **options)
    found = SEARCHES["degree"](data, **options).cross_validate(labels)
    assert_allclose(found.error, sm.families.Poisson().deviance(data.y, expected) / 120, rtol=1e-6)


def test_an_unseen_level_does_not_count(panel):
    data, labels = (
        panel.assign(g=panel.g.mask(panel.index == 7, "rare"), y=panel.y + (panel.g == "a")),
        np.arange(120) % 4,
    )
    found = ic.compare(["y ~ x + g"], data).cross_validate(labels)
    assert found.predictions.isna().tolist() == [row == 7 for row in range(120)]
    assert_allclose(found.error, ((data.y - found.predictions) ** 2).mean())
    assert "1 row left out had a level" in str(found)


def test_a_splitter_gives_its_folds(panel):
    class Halves:
        def split(self, X, y=None, groups=None):
            yield from (np.split(np.roll(np.arange(len(X)), shift), 2) for shift in (0, 60))

    selection = SEARCHES["degree"](panel)
    assert_allclose(
        selection.cross_validate(Halves()).error,
        selection.cross_validate(np.arange(120) // 60).error,
    )


def test_seeds_repeat_whatever_the_workers_and_the_type_of_the_labels(panel):
    numbered = panel.assign(unit=11 - np.arange(120) // 10)
    first = SEARCHES["spline"](panel, groups="unit").cross_validate(3, repeats=2, rng=1)
    with joblib.parallel_config("threading"):
        second = SEARCHES["spline"](numbered, groups="unit").cross_validate(
            3, repeats=2, rng=1, n_jobs=2
        )
    assert_allclose(first.predictions, second.predictions)


def test_it_counts_the_search_where_loocv_does_not():
    rng, errors = np.random.default_rng(0), []
    for _ in range(6):
        data = pd.DataFrame(rng.normal(size=(80, 41))).add_prefix("x").rename(columns={"x0": "y"})
        selection = ic.select_terms("y ~ .", data, method="forward", criterion="aic")
        truth = 1 + np.square(selection.best.params).sum()
        errors.append(
            [
                selection.table.loocv.iloc[-1] / truth,
                selection.cross_validate(rng=rng).error / truth,
            ]
        )
    least, repeated = np.mean(errors, axis=0)
    assert least < 0.7 < 0.85 < repeated < 1.25


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_rolling_origin_is_a_loop_over_forecasts(horizon):
    y = signal.lfilter([1], [1, -1.1, 0.4], np.random.default_rng(2).normal(size=50))
    data = pd.DataFrame({"y": y, "t": range(1950, 2000)})

    def select(rows):
        return ic.select_degree("y ~ lags(y, d)", rows, degrees=range(4), time="t")

    found = (
        select(data.sample(frac=1, random_state=0))
        .cross_validate(horizon=horizon)
        .predictions.dropna()
        .sort_index()
    )
    expected = [
        select(data[: row - horizon + 1]).forecast(horizon)["mean"].iloc[-1] for row in found.index
    ]
    assert len(found) == 24
    assert_allclose(found, expected, rtol=1e-7)


def test_a_rolling_origin_never_sees_the_future():
    y = np.arange(80) / 10 + signal.lfilter(
        [1], [1, -0.8], np.random.default_rng(3).normal(size=80)
    )
    before, after = (
        ic.select_degree(
            "y ~ ns(t, d)", {"y": own, "t": range(80)}, degrees=[1, 2], time="t", errors="ar1"
        )
        .cross_validate(8, horizon=2)
        .predictions
        for own in (y, y + 100 * (np.arange(80) >= 60))
    )
    assert_allclose(before[40:62], after[40:62])
    assert after[62] > before[62] + 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"folds": 1}, "folds"),
        ({"folds": 500}, "fewer folds"),
        ({"folds": "unit"}, r"data\['unit'\]"),
        ({"folds": np.zeros(120)}, "single label"),
        ({"folds": "loo", "repeats": 2}, "random folds"),
        ({"horizon": 2}, "time="),
        ({"folds": iter([])}, "used up"),
        ({"folds": iter([0, 1])}, "pair"),
        ({"folds": [(range(70), range(60, 120))]}, "rows that it tests"),
        ({"folds": [(range(60), range(60, 121))]}, "positions"),
        ({"folds": [([0, 0, 1], [2])]}, "repeats"),
    ],
)
def test_bad_input(panel, options, cause):
    with pytest.raises(ValueError, match=cause):
        SEARCHES["degree"](panel).cross_validate(**options)


def test_a_row_that_has_most_of_the_error_is_named(panel):
    data = panel.assign(x=panel.x.mask(panel.index == 17, 9))
    assert "Row 17 alone has" in ic.compare(["y ~ poly(x, 4)"], data).cross_validate(rng=0).notes[0]
    assert not ic.compare(["y ~ poly(x, 4)"], panel).cross_validate(rng=0).notes


@pytest.mark.parametrize("container", [list, tuple, iter])
def test_pairs_of_rows_are_folds(panel, container):
    labels = np.arange(120) % 7
    pairs = [(np.flatnonzero(labels != k), labels == k) for k in range(7)]
    found = SEARCHES["degree"](panel).cross_validate(container(pairs))
    assert_allclose(found.predictions, own_loop(SEARCHES["degree"], panel, labels))


def test_a_splitter_gets_the_users_own_labels(panel):
    class OneUnit:
        def split(self, X, y, groups):
            yield np.flatnonzero(groups != "u11"), np.flatnonzero(groups == "u11")

    found = ic.compare(["y ~ x"], panel, groups="unit").cross_validate(OneUnit())
    assert found.predictions.notna().equals(panel.unit == "u11")
    assert "split the groups" not in str(found.notes)


def test_folds_that_split_the_groups_are_noted(panel):
    selection = ic.compare(["y ~ x"], panel, groups="unit", time="year")
    odd = np.arange(120) % 2 == 1
    for folds in (odd, [(odd, ~odd)]):
        assert "split the groups" in str(selection.cross_validate(folds).notes)
    assert "split the groups" not in str(selection.cross_validate(3).notes)
    assert "split the groups" not in str(selection.cross_validate(2, horizon=1).notes)


def test_evenly_spaced_integers_roll_only_when_asked():
    y = np.random.default_rng(0).normal(size=40)
    selection = ic.select_degree("y ~ poly(dose, d)", {"dose": range(40), "y": y}, degrees=[1, 2])
    assert selection.cross_validate(rng=0).folds == "10 random folds"
    assert "rolling origin" in selection.cross_validate(2, horizon=1).folds


def test_a_mean_outside_the_familys_range_has_an_infinite_loss():
    x = np.append(np.linspace(0, 1, 59), 3)
    y = np.random.default_rng(0).gamma(50, 1 / 50, 60) / (2 - np.minimum(x, 1.2) * 1.5)
    family = sm.families.Gamma(sm.families.links.InversePower())
    found = ic.compare(["y ~ x"], {"x": x, "y": y}, family=family).cross_validate(np.arange(60) % 3)
    assert found.error == np.inf
    assert "(59), the link" in str(found.notes)
    assert "level" not in str(found)


@pytest.mark.filterwarnings("error")
def test_a_row_that_is_not_estimable_does_not_count(panel):
    # Only row 7 tells the two regressors apart.
    data = panel.assign(copy=panel.x + (panel.index == 7))
    found = ic.compare(["y ~ x + copy"], data).cross_validate(np.arange(120) % 4)
    assert found.predictions.isna().tolist() == [row == 7 for row in range(120)]
    assert "not estimable" in str(found.notes)


def continuous_scores(y, predictions, weights):
    errors = y - predictions
    mse = np.average(errors**2, weights=weights)
    variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
    return [mse**0.5, np.average(np.abs(errors), weights=weights), 1 - mse / variance]


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"family": "poisson"}], ids=str)
def test_scores_of_a_continuous_response(panel, options):
    data = panel.assign(y=np.random.default_rng(0).poisson(panel.y))
    selection = SEARCHES["degree"](data, **options)
    found = selection.cross_validate(4, rng=0)
    weights = data.get(options.get("weights"))
    training = continuous_scores(data.y, selection.predict(), weights)
    new_rows = continuous_scores(data.y, found.predictions, weights)
    optimism = np.subtract(new_rows, training) * [1, 1, -1]
    assert_allclose(found.scores.T, [training, new_rows, optimism], rtol=1e-6)
    assert "rsquared" in str(found)


def test_repeats_are_scored_before_their_predictions_are_averaged(panel):
    found = SEARCHES["degree"](panel).cross_validate(3, repeats=5, rng=0)
    assert_allclose(found.scores.new_rows["rmse"] ** 2, found.error)
    assert found.error > 1.01 * ((panel.y - found.predictions) ** 2).mean()


def test_scores_of_a_binary_response_compare_rows_within_a_fold(panel):
    data = panel.assign(y=np.random.default_rng(0).random(120) < panel.x.rank(pct=True))
    data["fold"] = np.arange(120) % 4
    found = ic.select_terms("y ~ x + z + g", data, family="binomial").cross_validate(data.fold)
    data["chance"] = found.predictions
    wins = pairs = 0
    for _, fold in data.groupby("fold"):
        wins += stats.mannwhitneyu(fold.chance[fold.y], fold.chance[~fold.y]).statistic
        pairs += fold.y.sum() * (~fold.y).sum()
    regressors = pd.get_dummies(data.fold, dtype=float).assign(odds=special.logit(data.chance))
    slope = sm.Logit(data.y * 1, regressors).fit(disp=False).params.odds
    expected = [wins / pairs, ((data.y - data.chance) ** 2).mean(), slope]
    assert_allclose(found.scores.new_rows, expected, rtol=1e-6)
    assert_allclose(found.scores.training["calibration_slope"], 1, rtol=1e-5)

    linear = ic.compare(["I(1 * y) ~ x"], data).cross_validate(data.fold)
    data["chance"] = linear.predictions
    slope = refit("I(1 * y) ~ chance + C(fold)", data).params.chance
    assert_allclose(linear.scores.loc["calibration_slope"], [1, slope, 1 - slope])


def test_the_auc_of_no_information_is_a_half():
    selection = ic.compare(["y ~ 1"], {"y": np.arange(100) % 10 < 3}, family="logit")
    assert selection.cross_validate(rng=0).scores.new_rows["auc"] == 0.5
    by_row = selection.cross_validate("loo")
    assert np.isnan(by_row.scores.new_rows["auc"])
    assert "no fold has both outcomes" in by_row.notes[-1]


def test_a_rolling_origin_has_one_training_error(panel):
    found = ic.compare(["y ~ lags(y, 1)"], panel, time=np.arange(120)).cross_validate(5, horizon=2)
    assert_allclose(found.training_error, found.scores.training["rmse"] ** 2)


def test_counts_of_successes_score_as_their_trials_would(panel):
    data = panel.assign(s=np.random.default_rng(0).binomial(3, panel.x.rank(pct=True)))
    trials = data.loc[data.index.repeat(3)]
    trials["y"] = np.tile(range(3), 120) < trials.s
    found = ic.compare(["s + I(3 - s) ~ x"], data, family="binomial")
    expected = ic.compare(["y ~ x"], trials.reset_index(), family="binomial")
    assert_allclose(
        found.cross_validate(np.arange(120) % 3).scores,
        expected.cross_validate(np.arange(360) // 3 % 3).scores,
        atol=1e-6,
    )


def test_a_constant_prediction_has_no_calibration_slope(panel):
    data = panel.assign(y=panel.index % 3 == 0)
    scores = ic.compare(["y ~ 1"], data, family="binomial").cross_validate(rng=0).scores
    assert scores.training["auc"] == 0.5
    assert np.isnan(scores.training["calibration_slope"])


def test_a_rolling_origin_scores_the_same_forecasts_in_both_columns():
    y = pd.Series(signal.lfilter([1], [1, -0.9], np.random.default_rng(2).normal(size=60)))
    selection = ic.compare(["y ~ lags(y, 1)"], {"y": y, "t": range(60)}, time="t")
    found = selection.cross_validate(5, horizon=2)
    constant, slope = selection.best.params
    two_ahead = constant + slope * (constant + slope * y.shift(2))
    rows = found.predictions.dropna().index
    assert_allclose(found.scores.training, continuous_scores(y[rows], two_ahead[rows], None))
    assert_allclose(
        found.scores.new_rows, continuous_scores(y[rows], found.predictions[rows], None)
    )


def test_the_plot_has_the_predictions_beside_the_winners(panel):
    import matplotlib.pyplot as plt

    found = SEARCHES["degree"](panel).cross_validate(rng=0)
    figure, ax = plt.subplots()
    assert found.plot(ax) is figure
    points = ax.collections[0].get_offsets()
    assert_allclose(points, np.column_stack([found.predictions, panel.y]))
    assert_allclose(sum(bar.get_height() for bar in figure.axes[1].patches), 1)


def test_a_pickle_without_scores_still_summarises_and_plots(panel):
    found = SEARCHES["degree"](panel).cross_validate(rng=0)
    for name in ("scores", "observed", "weights", "shapes"):
        del vars(found)[name]
    assert "folds won" in str(found)
    assert len(found.plot().axes) == 1
