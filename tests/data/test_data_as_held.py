"""Data as people hold it gives the clean result, or an error that names the column."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import sm_infocrit as ic
from tests.reference import refit

FORMULA = "y ~ poly(x, d) + z + g + flag + np.log(k)"
OPTIONS = {"degrees": [1, 2], "weights": "w", "groups": "unit", "cov_type": "cluster"}


@pytest.fixture
def held(panel):
    data = panel.assign(flag=pd.Series(panel.w > 1, dtype=object), k=panel.year - 1990.0)
    for row, column in enumerate(["y", "x", "z", "g", "flag", "k", "w", "unit"]):
        data.loc[row * 7, column] = None
    return data


def lists(data):
    return {
        name: [None if pd.isna(value) else value for value in column]
        for name, column in data.items()
    }


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d,
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype(object).fillna(pd.NA),
        lambda d: d.assign(z=d.z.map(Decimal, na_action="ignore")),
        lambda d: d.assign(
            g=pd.Categorical(d.g, ["unused", "a", "b", "c"]),
            unit=pd.Categorical(d.unit).add_categories("x"),
        ),
        lambda d: d.set_axis([1, 2, 3] * 40),
        lambda d: d.set_index(["unit", "year"], drop=False),
        lambda d: d.assign(note=[[]] * 120),
        lambda d: dict(d.items()),
        lists,
        lambda d: {name: column.to_numpy() for name, column in d.items()},
        lambda d: d.to_records(),
        lambda d: pl.DataFrame(lists(d)),
        lambda d: pl.DataFrame(lists(d)).with_columns(
            pl.col("g").cast(pl.Categorical), pl.col("k").cast(pl.Int8)
        ),
        lambda d: pl.DataFrame(lists(d)).to_arrow(),
    ],
)
@pytest.mark.filterwarnings("ignore:Downcasting object dtype")
def test_every_container_gives_the_clean_result(held, convert):
    clean = held.dropna().astype({"flag": bool})
    expected = refit(
        FORMULA.replace(", d)", ", 2)"),
        clean,
        "w",
        cov_type="cluster",
        cov_kwds={"groups": pd.factorize(clean.unit)[0]},
    )
    data = convert(held)
    selection = ic.select_degree(FORMULA, data, **OPTIONS)
    fit = selection.fit(2)
    assert (selection.nobs, selection.n_dropped) == (112, 8)
    assert fit.params.index.tolist() == expected.params.index.tolist()
    assert_allclose([fit.params, fit.bse], [expected.params, expected.bse])
    assert_allclose(selection.table.aic[2], expected.aic)
    new = data.iloc[-5:] if isinstance(data, pd.DataFrame) else clean[-5:]
    assert_allclose(fit.predict(new), expected.fittedvalues[-5:])


def test_the_data_is_left_alone_and_later_changes_do_not_reach_the_selection(held):
    before, keywords = held.copy(), {"maxlags": 2, "kernel": "uniform"}
    selection = ic.select_degree(FORMULA, held, cov_kwds=keywords, **OPTIONS | {"cov_type": "HAC"})
    expected = ic.select_degree(
        FORMULA, held, cov_kwds=keywords, **OPTIONS | {"cov_type": "HAC"}
    ).best.params
    assert_frame_equal(held, before)
    assert keywords == {"maxlags": 2, "kernel": "uniform"}
    held.loc[:, ["x", "y", "w"]] = 1.0
    assert_allclose(selection.best.params, expected)


def test_names_with_spaces_and_accents(panel):
    data = panel.rename(columns={"y": "net sales", "x": "\u00e2ge", "g": "r\u00e9gion (code)"})
    selection = ic.select_terms(
        'Q("net sales") ~ poly(\u00e2ge, 2) + Q("r\u00e9gion (code)") + z',
        data,
        keep='Q("r\u00e9gion (code)")',
    )
    assert_allclose(selection.best.aic, refit("y ~ poly(x, 2) + g + z", panel).aic)


SPREADSHEET = pd.DataFrame(
    {"x": np.arange(12) / 4, "z": np.arange(12) ** 2 / 8, "y": np.sin(np.arange(12))}
)
DATED = SPREADSHEET.assign(z=pd.date_range("2024-01-20", periods=12).strftime("%d/%m/%Y"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SPREADSHEET.to_csv(index=False, sep=";"), "'y' is not a column.*sep="),
        (SPREADSHEET.to_csv(index=False, sep=";", decimal=","), "'y' is not a column.*sep="),
        (SPREADSHEET.to_csv(index=False, decimal=","), "y must be numeric.*decimal="),
        ("Sales report,,\n" + SPREADSHEET.to_csv(index=False), "'y' is not a column.*skiprows="),
        ("Sales report\n" + SPREADSHEET.to_csv(index=False), "'y' is not a column.*skiprows="),
        (SPREADSHEET.to_csv(index=False).replace("x,z,y", "x, z, y"), "Did you mean ' y'"),
        (SPREADSHEET.to_csv(index=False) + "Total,1,2\n", "x must be numeric.*'Total'"),
        (SPREADSHEET.to_csv(index=False) + "1,?,2\n", r"z is text.*'\?'.*C\(z\)"),
        (
            SPREADSHEET.assign(z=SPREADSHEET.z.astype(str).str.replace(".", ",")).to_csv(),
            r"z is text.*C\(z\)",
        ),
        (SPREADSHEET.assign(z=SPREADSHEET.z.astype(str) + " %").to_csv(), r"z is text.*C\(z\)"),
        (SPREADSHEET.assign(z=SPREADSHEET.z.astype(str) + " kg").to_csv(), r"z is text.*C\(z\)"),
        (DATED.to_csv(), "z is text.*to_datetime"),
        (
            SPREADSHEET.assign(
                z=pd.date_range("2024", periods=12, freq="MS").strftime("%Y-%m")
            ).to_csv(),
            "z is text.*to_datetime",
        ),
        (DATED.rename(columns={"x": "z", "z": "x"}).to_csv(), "x must be numeric.*to_datetime"),
    ],
)
def test_spreadsheet_forms_name_the_column(text, cause):
    with pytest.raises(ValueError, match=cause):
        ic.select_degree("y ~ poly(x, d) + z", pd.read_csv(io.StringIO(text)), degrees=[1])


def test_empty_rows_and_columns_are_dropped():
    text = SPREADSHEET.to_csv(index=False).replace("\n", ",\r\n,,,\r\n\r\n")
    selection = ic.select_degree(
        "y ~ poly(x, d) + z", pd.read_csv(io.StringIO("\ufeff" + text)), degrees=[1]
    )
    assert_allclose(selection.best.aic, refit("y ~ x + z", SPREADSHEET).aic)


def test_numbers_as_text_are_categories_only_when_asked(panel):
    data = panel.assign(code=(panel.year % 3).astype(str))
    for formula in (
        "y ~ code",
        "y ~ I(code * 2)",
        "y ~ np.log(code)",
        "y ~ bs(code, df=3)",
        "y ~ lags(code, 1)",
    ):
        with pytest.raises(ValueError, match=r"(?s)code.*text"):
            ic.compare([formula], data)
    assert ic.compare(["y ~ C(code)"], data).table.n_params.iloc[0] == 3


@pytest.mark.parametrize(
    "labels", [["<5", "5-10", ">10"], ["4 cyl", "6 cyl", "8 cyl"], ["1st", "2nd", "3rd"]]
)
def test_labels_with_digits_are_categories(curve, labels):
    assert ic.compare(["y ~ g"], curve.assign(g=labels * 10)).table.n_params.iloc[0] == 3


def test_bare_dates_are_ambiguous(curve):
    with pytest.raises(ValueError, match=r"poly\(t, 1\).*C\(t\)"):
        ic.compare(["y ~ t"], curve.assign(t=pd.date_range("2020", periods=30)))


def test_integer_arithmetic_does_not_overflow(panel):
    def powers(x, degree):
        return np.column_stack([x**k / 1e7**k for k in range(1, degree + 1)])

    data = panel.assign(count=(panel.x * 1e7).astype(int))
    expected = refit("y ~ poly(count, 3)", data)
    fit = ic.select_degree("y ~ powers(count, d)", data, degrees=[3]).best
    assert_allclose(fit.predict(data), expected.fittedvalues)


def test_integers_stay_integers_where_the_code_needs_them(panel):
    lookup = np.arange(10.0) ** 2  # noqa: F841
    fit = ic.compare(["y ~ I(lookup[year - 2000]) + C(year // 5)"], panel).best
    assert_allclose(fit.ssr, refit("y ~ I((year - 2000)**2) + C(year // 5)", panel).ssr)
    assert "C(year // 5)[T.401]" in fit.params


@pytest.mark.parametrize("term", ["I(z > 0)", "C(z + 1 > 1)", "np.where(z > 0, 1, 0)"])
def test_comparison_with_a_missing_value_is_missing(panel, term):
    panel.loc[:9, "z"] = np.nan
    assert_allclose(
        ic.compare([f"y ~ {term}"], panel).best.aic, refit("y ~ I(z > 0)", panel.dropna()).aic
    )
    assert ic.compare(["y ~ I(z.fillna(0) > 0)", "y ~ z.isna()"], panel).nobs == 120


def test_boolean_response_is_zero_or_one(panel):
    assert_allclose(
        ic.compare(["I(y > 7) ~ x"], panel).best.params, refit("I((y > 7) * 1) ~ x", panel).params
    )


def test_level_seen_only_in_dropped_rows_is_not_predicted(panel):
    data = panel.assign(y=panel.y.mask(panel.g == "a"))
    fit = ic.compare(["y ~ g + x"], data).best
    assert_allclose(fit.params, refit("y ~ g + x", data.dropna()).params)
    with pytest.warns(RuntimeWarning, match="NaN for 'a'"):
        assert fit.predict(data).isna().equals(data.g == "a")


@pytest.mark.parametrize(
    "term",
    [
        "bs(x, df=4)",
        "bs(x, 4)",
        "bs(x, df=3, degree=0)",
        "0 + bs(x, df=5, include_intercept=True)",
        "bs(np.maximum(x, 2), df=5)",
        "cr(x, df=3)",
        "center(x=x)",
        "standardize(x)",
        "te(cc(x, df=3), cr(z, df=3))",
    ],
)
def test_patsy_transforms_learn_from_the_values_present(panel, term):
    data = panel.assign(
        x=panel.x.mask(panel.index < 5),
        z=panel.z.mask(panel.index < 5),
        y=panel.y.mask(panel.index > 100),
    )
    fit = ic.compare([f"y ~ {term}"], data).best
    assert_allclose(fit.params, refit(f"y ~ {term}", data[5:]).params)
    assert fit.predict(data).isna().sum() == 5


def test_series_in_another_order_is_not_matched_by_position(panel):
    shuffled = panel.z.sample(frac=1, random_state=0)  # noqa: F841
    with pytest.raises(ValueError, match="shuffled has a different index"):
        ic.select_degree("y ~ poly(shuffled, d)", panel)


@pytest.mark.parametrize("library", ["arrow", "polars", "arrow_backed"])
@pytest.mark.parametrize("term", ["C(g, Poly)", "text", "I(t.dt.hour > 11)", "C(id)"])
def test_other_frames_keep_nulls_category_order_and_time_zone(library, term):
    order = ["low", "middle", "high"]
    data = pd.DataFrame({"y": np.sin(np.arange(48)), "text": ["b", "a", None] * 16})
    data["g"] = pd.Categorical([*order, None] * 12, order, ordered=True)
    data["t"] = pd.date_range("2021-06-01", periods=48, freq="h", tz="Asia/Tokyo")
    data["id"] = pd.array([10**17, 10**17 + 1, None] * 16, "Int64")
    table = pa.Table.from_pandas(data).replace_schema_metadata()
    other = {
        "arrow": table,
        "polars": pl.from_arrow(table).with_columns(
            pl.col("g").cast(pl.String).cast(pl.Enum(order))
        ),
        "arrow_backed": table.to_pandas(types_mapper=pd.ArrowDtype),
    }[library]
    expected = refit(f"y ~ {term}", data.assign(id=[0, 1, np.nan] * 16))
    assert_allclose(ic.compare([f"y ~ {term}"], other).best.params, expected.params)


def test_dotted_name_is_told_to_be_quoted(curve):
    with pytest.raises(ValueError, match=r'Q\("Sepal.Width"\)'):
        ic.compare(["y ~ Sepal.Width"], curve.rename(columns={"x": "Sepal.Width"}))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_response_of_two_labels_is_told_to_name_its_family(panel, dtype):
    data = panel.assign(y=pd.Series(np.where(panel.y > 7, "Yes", "No"), dtype=dtype))
    with pytest.raises(ValueError, match='family="binomial"'):
        ic.select_terms("y ~ x + z", data)
