"""Selections on a Dask DataFrame, against the same rows in memory and against statsmodels."""

import decimal
import pickle
import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import sm_infocrit as ic
from sm_infocrit import ns, poly  # noqa: F401
from sm_infocrit.partitioned.sketch import Sketch


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


def make_rows(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.uniform(0.1, 3, n_rows),
            "z": rng.normal(size=n_rows),
            "noise": rng.normal(size=n_rows),
            "g": rng.choice(["a", "b", "c"], n_rows),
            "treated": rng.integers(0, 2, n_rows),
            "w": rng.uniform(0.5, 2, n_rows),
        }
    )
    mean = np.sin(2 * data.x) + data.z + (data.g == "b") + data.treated * data.z / 2
    data["y"] = 10 + mean + rng.normal(size=n_rows) * (0.3 + data.x / 5)
    return data


@pytest.fixture(scope="module")
def rows():
    """Sorted, so that each partition has only some of the levels and of the range."""
    data = make_rows(900).sort_values(["g", "x"], ignore_index=True)
    data.loc[::40, "x"] = np.nan
    data.loc[5::70, "y"] = np.nan
    data.loc[3::90, "w"] = 0.0
    data.loc[7::110, "g"] = None
    return data


@pytest.fixture(scope="module")
def frame(rows):
    return dd.from_pandas(rows, npartitions=5)


@pytest.fixture(scope="module")
def new(rows):
    return rows.dropna().iloc[10::100]


SELECTIONS = {
    "degree": lambda data: ic.select_degree("y ~ poly(x, d) + g + treated * z", data),
    "weights": lambda data: ic.select_degree("y ~ poly(x, d) + z", data, weights="w"),
    "splines": lambda data: ic.select_degree("y ~ ns(x, d) + z", data, degrees=range(1, 6)),
    "grid": lambda data: ic.select_degree(
        "y ~ bs(x, df=p) + poly(z, q)", data, degrees={"p": [4, 6], "q": [1, 2]}, cov_type="HC1"
    ),
    "compare": lambda data: ic.compare(
        [
            "y ~ center(x) * C(g, Treatment('b')) + z",
            "y ~ standardize(np.log(x)) + I((z - z.mean()) ** 2 / np.var(z - z.min())) + z",
            "y ~ 0 + poly(x, 2):g + z",
            "y ~ poly(x, z, degree=3) + C(treated, Sum) + I(x > x.mean())",
        ],
        data,
        cov_type="HC3",
    ),
    "terms": lambda data: ic.select_terms("y ~ poly(x, 3) + z + noise + g + treated", data),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_partitions_give_what_memory_gives(name, rows, frame, new):
    expected = SELECTIONS[name](rows)
    found = SELECTIONS[name](frame)
    assert_frame_equal(found.table, expected.table, rtol=1e-9)
    assert (found.nobs, found.n_dropped) == (expected.nobs, expected.n_dropped)
    assert found.notes[0] == expected.notes[0]
    for member in ("params", "bse", "pvalues"):
        assert_series_equal(getattr(found.best, member), getattr(expected.best, member), rtol=1e-6)
    for member in ("cp", "rcp", "aic", "llf", "rsquared_adj", "nobs", "scale"):
        assert_allclose(getattr(found.best, member), getattr(expected.best, member), rtol=1e-9)
    assert_allclose(found.best.predict(new), expected.best.predict(new), rtol=1e-9)
    assert_frame_equal(found.intervals(new), expected.intervals(new), rtol=1e-6)
    assert_frame_equal(found.term_tests(), expected.term_tests(), rtol=1e-6)
    assert_frame_equal(found.slopes().table, expected.slopes().table, rtol=1e-5)
    assert "Chosen" in str(found.summary())


def test_best_equals_statsmodels_and_holds_no_rows(rows, frame, new):
    formula = "y ~ poly(x, 3) + g + z"
    best = ic.compare([formula], frame, weights="w", cov_type="HC2").best
    complete = rows.dropna().query("w > 0")
    expected = smf.wls(formula, complete, weights=complete.w).fit(cov_type="HC2")
    for member in ("params", "bse", "rsquared", "fvalue", "bic", "condition_number"):
        assert_allclose(getattr(best, member), getattr(expected, member), rtol=1e-8)
    assert_allclose(
        best.get_prediction(new).summary_frame(), expected.get_prediction(new).summary_frame()
    )
    assert str(best.summary().tables[1]) == str(expected.summary().tables[1])
    assert best.model.exog is None and best.model.data.frame.size == 0
    with pytest.raises(ValueError, match="holds none"):
        best.get_influence()
    assert_allclose(pickle.loads(pickle.dumps(best)).predict(new), expected.predict(new))
    assert_allclose(best.predict(frame).compute()[new.index], expected.predict(new))


def test_estimates_equal_those_in_memory(rows, frame):
    expected = SELECTIONS["degree"](rows)
    found = SELECTIONS["degree"](frame)
    assert_frame_equal(found.coefficient("z"), expected.coefficient("z"), rtol=1e-8)
    assert_series_equal(found.reference.bse, expected.reference.bse, rtol=1e-7)
    assert_series_equal(found.model_weights(), expected.model_weights(), rtol=1e-6)
    for estimate in (
        lambda selection: selection.effect(["treated", "g"]),
        lambda selection: selection.slopes("z", at={"treated": [0, 1]}),
        lambda selection: selection.contrast({"x": 1.0, "g": "b"}, {"x": 5.0}),
    ):
        assert_frame_equal(estimate(found).table, estimate(expected).table, rtol=1e-6)
        assert estimate(found).notes == estimate(expected).notes


def test_assess_needs_only_the_triangle(rows, frame):
    found = SELECTIONS["degree"](frame).assess(rng=0)
    expected = SELECTIONS["degree"](rows).assess(rng=0)
    assert abs(found.error - expected.error) < 4 * np.hypot(found.std_error, expected.std_error)
    with pytest.raises(ValueError, match="choice by loocv"):
        SELECTIONS["weights"](frame).assess()


def test_aliased_columns_are_named_and_guard_predictions(rows, frame):
    formula = "y ~ z + twice"
    selection = ic.compare([formula], frame.assign(twice=2 * frame.z))
    assert any("written in terms of other columns" in note for note in selection.notes)
    stored = pickle.loads(pickle.dumps(selection))
    with pytest.warns(RuntimeWarning, match="not estimable"):
        predictions = stored.predict({"z": [1.0, 1.0], "twice": [2.0, 3.0]})
    assert predictions.isna().tolist() == [False, True]


@pytest.mark.parametrize("name", ["weights", "terms"])
def test_cross_validation_equals_refits_on_the_same_folds(name, rows, frame):
    from sm_infocrit.partitioned.encoding import Folds

    selection = SELECTIONS[name](frame)
    found = selection.cross_validate(3, rng=0)

    used = {"weights": ["y", "x", "z"], "terms": ["y", "x", "z", "g"]}[name]
    complete = rows.dropna(subset=used)
    if name == "weights":
        complete = complete.query("w > 0")
    folds = Folds(3, int(np.random.default_rng(0).integers(2**63, size=1)[0]))
    labels = selection._outcome.encoding.reduce_in_order(folds.labels, np.append)
    expected = SELECTIONS[name](complete).cross_validate(labels)
    assert_allclose([found.error, found.std_error], [expected.error, expected.std_error])
    assert_frame_equal(found.scores, expected.scores, rtol=1e-7)
    assert_allclose(found.frequencies, expected.frequencies)
    assert "3 random folds" in str(found.summary())


class Counted:
    """A frame that counts how often its partitions are read."""

    def __init__(self, n_partitions=3, n_rows=400):
        self.n_reads = 0
        self.n_partitions = n_partitions

        def read(seed):
            self.n_reads += 1
            return make_rows(n_rows, seed)

        self.frame = dd.from_map(read, range(n_partitions), meta=make_rows(0).astype({"g": str}))

    def passes(self, action):
        self.n_reads = 0
        result = action()
        return self.n_reads / self.n_partitions, result


def test_the_number_of_passes_is_as_documented():
    source = Counted()
    count, selection = source.passes(lambda: ic.select_degree("y ~ poly(x, d) + z", source.frame))
    assert count == 4
    new = make_rows(5)
    for expected, action in [
        (0, lambda: selection.summary()),
        (2, lambda: selection.best),
        (0, lambda: selection.predict(source.frame)),
        (4, lambda: selection.effect("z")),
        (3, lambda: selection.term_tests()),
        (1, lambda: selection.slopes()),
        (1, lambda: selection.intervals(new)),
        (2, lambda: selection.cross_validate(rng=0)),
        (0, lambda: selection.assess(n_draws=10)),
        (1, lambda: selection.average()),
        (0, lambda: pickle.dumps(selection)),
    ]:
        assert source.passes(action)[0] == expected
    assert source.passes(lambda: ic.compare(["y ~ center(x)"], source.frame))[0] == 4


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"groups": "g"}),
        ("y ~ x", {"absorb": "g"}),
        ("y ~ x", {"time": "treated"}),
        ("y ~ x", {"family": "gamma"}),
        ("y ~ x", {"errors": "ar1"}),
        ("y ~ x", {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}}),
        ("y ~ x", {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}),
        ("y ~ x", {"weights": np.ones(1200)}),
        ("y ~ lags(x, 1)", {}),
        ("y ~ x.shift(1)", {}),
        ("y ~ x.rank()", {}),
        ("y ~ I(x - x.median())", {}),
        ("y ~ I(x - x.cumsum().mean())", {}),
        ("y ~ I(x - x.groupby(g).transform('mean'))", {}),
        ("y ~ cr(x, df=4)", {}),
        ("y ~ I(2 * poly(x, 2))", {}),
    ],
)
def test_what_needs_rows_in_order_or_in_memory_refuses_before_any_pass(formula, options):
    source = Counted()
    with pytest.raises(ValueError, match="Dask"):
        ic.compare([formula], source.frame, **options)
    assert source.n_reads == 0


def test_nothing_is_computed_whole_unasked():
    source = Counted()
    frame = source.frame
    selection = ic.select_degree("y ~ poly(x, d)", frame)
    in_memory = ic.select_degree("y ~ poly(x, d)", make_rows(1200))
    selection.summary()
    source.n_reads = 0
    for action in (
        lambda: ic.select_degree("y ~ poly(x, d)", make_rows(1200), weights=frame.w),
        lambda: ic.select_degree("y ~ poly(x, d)", {"x": frame.x, "y": frame.y}),
        lambda: ic.compare(["y ~ x", "np.log(y) ~ x"], frame),
        lambda: in_memory.intervals(frame),
        lambda: in_memory.cross_validate(frame.treated),
        lambda: selection.intervals(),
        lambda: selection.cross_validate("loo"),
        lambda: selection.assess(mean=np.zeros(1200)),
        lambda: selection.forecast(1),
        lambda: selection.average("jackknife"),
    ):
        with pytest.raises(ValueError, match="Dask"):
            action()
    assert source.n_reads == 0


def test_weights_may_be_a_dask_series(rows, frame):
    for weights in (lambda data: data.w, lambda data: 1 / (1 + data.z**2)):
        found = ic.select_terms("y ~ .", frame, weights=weights(frame), criterion="bic")
        expected = ic.select_terms("y ~ .", rows, weights=weights(rows), criterion="bic")
        assert_frame_equal(found.table, expected.table)


@pytest.mark.parametrize(
    "options", [{}, {"absorb": "g"}, {"family": "gamma"}], ids=["plain", "absorb", "glm"]
)
def test_a_selection_in_memory_predicts_lazily(options, rows, frame):
    selection = ic.select_degree("y ~ poly(x, d) + center(z)", rows, degrees=[1, 3], **options)
    lazy = selection.predict(frame)
    assert isinstance(lazy, dd.Series) and lazy.divisions == frame.divisions
    assert_allclose(lazy.compute(), selection.predict(rows))


def test_lazy_predictions_refuse_lags_and_missing_columns(rows, frame):
    with pytest.raises(ValueError, match="in order"):
        ic.compare(["y ~ lags(z, 1)"], rows).predict(frame)
    with pytest.raises(ValueError, match="no column 'z'"):
        ic.compare(["y ~ z"], rows).predict(frame[["x"]])


@pytest.mark.parametrize("name", ["degree", "compare", "terms"])
def test_a_pickle_holds_no_rows(name):
    data = make_rows(20_000)
    selection = SELECTIONS[name](dd.from_pandas(data, npartitions=2))
    stored = pickle.dumps(selection)
    assert len(stored) < 60_000 and b"dask." not in stored
    loaded = pickle.loads(stored)
    assert str(loaded.summary()) == str(selection.summary())
    assert_allclose(loaded.best.bse, selection.best.bse)
    assert_allclose(loaded.predict(data.head()), selection.predict(data.head()))
    for action in (loaded.cross_validate, loaded.slopes, loaded.predict):
        with pytest.raises(ValueError, match="run the selection again"):
            action()


def test_awkward_partitions(rows):
    """Some are empty or have no complete row, and each has its own categories and types."""
    data = rows.assign(count=np.arange(len(rows)) % 7, day=pd.date_range("2020", periods=len(rows)))
    data = data.sample(frac=1, random_state=0).sort_values("g", kind="stable")
    data.iloc[:50, data.columns.get_loc("z")] = np.nan
    data.index = np.zeros(len(data), dtype=int)
    parts = [data.iloc[:0], data.iloc[:50], data.iloc[50:51], data.iloc[51:600], data.iloc[600:]]
    parts = [part.astype({"g": "category", "count": "Int64"}) for part in parts]
    frame = dd.from_map(lambda part: part, parts, meta=parts[3].iloc[:0], enforce_metadata=False)
    formula = "y ~ poly(day, d) + z + g + C(count)"
    found = ic.select_degree(formula, frame, degrees=[1, 2])
    expected = ic.select_degree(formula, data, degrees=[1, 2], errors="iid")
    assert_frame_equal(found.table, expected.table)
    assert_series_equal(found.best.params, expected.best.params)


def test_code_that_goes_row_by_row_is_taken(rows, frame):
    formulas = ["y ~ g.isin(['a', 'c']) + x.fillna(0)", "y ~ g.str.upper() + np.round(z, 1)"]
    assert_frame_equal(ic.compare(formulas, frame).table, ic.compare(formulas, rows).table)


def test_a_search_of_terms_and_their_sizes(rows, frame, new):
    found = ic.select_terms("y ~ ns(., d)", frame)
    expected = ic.select_terms("y ~ ns(., d)", rows)
    assert_frame_equal(found.table, expected.table)
    assert_series_equal(found.degree, expected.degree)
    assert_allclose(pickle.loads(pickle.dumps(found)).predict(new), expected.predict(new))
    assert_allclose(found.average("bic").predict(new), expected.average("bic").predict(new), 1e-2)


def test_a_weighted_search_of_terms_chooses_by_loocv(rows, frame):
    formula = "y ~ x + z + noise + g + treated"
    found = ic.select_terms(formula, frame, weights="w")
    expected = ic.select_terms(formula, rows, weights="w")
    assert found.best.model.formula == expected.best.model.formula
    assert_allclose(found.table.loocv.min(), expected.table.loocv.min())

    with_lone_level = dd.from_pandas(rows.assign(g=rows.g.mask(rows.index == 1, "lone")), 3)
    with pytest.raises(ValueError, match="loocv"):
        ic.select_terms(formula, with_lone_level, weights="w")


def test_dated_rows_are_said_to_be_taken_as_independent(rows):
    dated = rows.set_axis(pd.date_range("2020", periods=len(rows)))
    selection = ic.compare(["y ~ z"], dd.from_pandas(dated, npartitions=2))
    assert any("taken as independent" in note for note in selection.effect("z").notes)


def test_the_sample_for_new_responses_is_bounded_and_even():
    data = make_rows(60_000).sort_values("x", ignore_index=True)
    selection = ic.compare(["y ~ poly(x, 6) + z * treated + g"], dd.from_pandas(data, 6))
    sample = selection._outcome.encoding.sample()
    assert sample.nobs == 20_000
    assert_allclose(sample.dataset.variables["x"].mean(), data.x.mean(), atol=0.02)
    new = make_rows(10_000, seed=1)
    limits = selection.intervals(new)
    is_covered = new.y.between(limits.obs_ci_lower, limits.obs_ci_upper)
    assert_allclose(is_covered.groupby(new.x > 2).mean(), 0.95, atol=0.012)


def test_bad_data_gets_the_usual_errors(rows, frame):
    for formula, changed, message in [
        (
            "y ~ np.log(treated)",
            {},
            rf"infinite values \({(rows.treated[rows.y.notna()] == 0).sum()}\)",
        ),
        ("y ~ x", {"y": np.nan}, "No rows are left"),
        ("y ~ poly(treated, 2)", {}, "distinct values"),
        ("y ~ text", {"text": frame.z.astype(str)}, "mostly holds numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            ic.compare([formula], frame.assign(**changed))


def test_a_frame_that_changes_between_passes_is_refused():
    sizes = iter(range(100, 200))
    frame = dd.from_map(lambda seed: make_rows(next(sizes), seed), range(2))
    with pytest.raises(ValueError, match="same rows each time"):
        ic.compare(["y ~ x"], frame)


def test_knots_do_not_depend_on_the_order_and_are_near_the_exact_ones():
    data = make_rows(30_000).assign(x=lambda data: np.exp(2 * data.noise))
    tables = []
    for rows, n_partitions in ((data, 2), (data.sort_values("x", ignore_index=True), 11)):
        frame = dd.from_pandas(rows, npartitions=n_partitions)
        tables.append(ic.compare(["y ~ ns(x, 5)", "y ~ poly(x, 12)"], frame).table)
    assert_frame_equal(*tables, rtol=1e-9)
    exact = ic.compare(["y ~ ns(x, 5)", "y ~ poly(x, 12)"], data).table
    assert_allclose(tables[0].mse, exact.mse, rtol=1e-6)


@pytest.mark.parametrize("shift", [0, 1e9])
def test_a_sketch_finds_quantiles(shift):
    values = np.random.default_rng(0).standard_t(2, 100_000) + shift
    sketch = Sketch.of(values[:10], 4096)
    for part in np.array_split(values[10:], 7):
        sketch = sketch.merge(Sketch.of(part, 4096))
    assert len(sketch.lows) <= 4096
    found = sketch.quantiles(101)
    assert (found[0], found[-1]) == (values.min(), values.max())
    assert_allclose(np.searchsorted(np.sort(values), found) / 1000, np.arange(101), atol=0.1)


def test_a_cluster_gives_what_memory_gives(rows, frame, new):
    from distributed import Client

    expected = SELECTIONS["compare"](rows)
    # Threads spare the start of processes, and the tasks are pickled all the same.
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}
    # A free port, since two runs of the tests would collide on the scheduler's usual one.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        Client(host="127.0.0.1", dashboard_address=None, **options) as client,
        dask.config.set(scheduler=client),
    ):
        found = SELECTIONS["compare"](frame)
        assert_frame_equal(found.table, expected.table)
        assert_frame_equal(found.slopes("z").table, expected.slopes("z").table)
        assert_allclose(found.predict().compute()[new.index], expected.predict(new))
        assert_allclose(expected.predict(frame).compute()[new.index], expected.predict(new))
        assert found.cross_validate(2, rng=0).error > found.best.cp * 0.9


def test_importing_the_package_does_not_import_dask():
    script = "import sys, sm_infocrit; print('dask' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_folds_do_not_depend_on_the_order_of_a_partitions_rows():
    data = make_rows(200)
    shuffled = dd.from_map(lambda j: data.iloc[j::4].sample(frac=1), range(4))
    ordered = dd.from_map(lambda j: data.iloc[j::4], range(4))
    first, second = (
        ic.compare(["y ~ ."], frame).cross_validate(rng=0) for frame in (shuffled, ordered)
    )
    assert_allclose(first.scores, second.scores)


def test_decimals_categories_and_gaps_in_integers_read_as_in_memory(tmp_path):
    data = make_rows(300).round({"x": 3})
    data["k"] = pd.array([None, *(np.arange(299) % 3)], "Int64")
    data.assign(x=[decimal.Decimal(f"{x:.3f}") for x in data.x]).to_parquet(tmp_path / "rows")
    frame = dd.read_parquet(tmp_path / "rows").repartition(npartitions=3).categorize(["g"])
    formula = "y ~ ns(x, d) + C(k) + g"
    found, expected = (ic.select_terms(formula, rows, criterion="aic") for rows in (frame, data))
    assert_allclose(found.table.aic, expected.table.aic)
    assert_allclose(
        found.average("aic").predict(frame).compute(), expected.average("aic").predict(data)
    )


@pytest.mark.parametrize("n_rows", [16, 300])
def test_smoothed_answers_are_those_of_memory_at_any_room(n_rows):
    data = make_rows(n_rows)
    formula = "y ~ ns(x, d) + ns(z, d) + ns(noise, d) + ns(w, d) + treated"
    found, expected = (
        ic.select_terms(formula, rows, max_terms=3) for rows in (dd.from_pandas(data, 2), data)
    )
    assert_allclose(found.term_tests(), expected.term_tests(), rtol=1e-5)
    assert_allclose(
        found.slopes(where="treated").table, expected.slopes(where="treated").table, rtol=1e-5
    )
    assert_allclose(found.intervals(data), expected.intervals(data), rtol=1e-5)
