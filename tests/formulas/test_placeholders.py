import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sm_infocrit.formulas.shorthand import Template

# "@" marks where a placeholder stands; every "d" must survive.
PIECES = [
    "poly(x,  @)",
    "poly(x, degree=@ + 1)",
    "bs(x,df=@)",
    "lags(y, @, by=id)",
    "poly(f(a, b), 2*@)",
    'Q("d")',
    "Q('poly(x, d)')",
    "obj.d",
    "obj . d",
    "f(x, d=1)",
    "f(x, d = 1)",
    "d(x)",
    "dd",
    "d_1",
    "d\u00e9j\u00e0",
    "Q('\u00e5 d')",
    "\n  z",
]


def filled(text, columns=()):
    return Template(text, frozenset("d"), frozenset(columns)).fill({"d": 17})


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=6),
    st.sampled_from([" + ", ":", "*"]),
    st.booleans(),
)
def test_only_the_placeholder_changes(pieces, operator, has_column):
    marked = " y ~ " + operator.join(pieces)
    assert filled(marked.replace("@", "d"), "d" * has_column) == marked.replace("@", "17")


@pytest.mark.parametrize(
    ("text", "without_column", "with_column"),
    [
        ("y ~ f(x, d)", "y ~ f(x, 17)", "y ~ f(x, d)"),
        ("y ~ poly(d, d)", "y ~ poly(17, 17)", "y ~ poly(d, 17)"),
        ("y ~ lags(y, d, d)", "y ~ lags(y, 17, 17)", "y ~ lags(y, 17, d)"),
        (
            "y ~ lags(y, order=d, by=d)",
            "y ~ lags(y, order=17, by=17)",
            "y ~ lags(y, order=17, by=d)",
        ),
        (
            "y ~ I(x == d) + cr(x, df=d)",
            "y ~ I(x == 17) + cr(x, df=17)",
            "y ~ I(x == d) + cr(x, df=17)",
        ),
    ],
)
def test_column_of_the_same_name(text, without_column, with_column):
    assert (filled(text), filled(text, "d")) == (without_column, with_column)
