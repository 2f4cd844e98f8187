import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import sm_infocrit as ic
from tests.reference import refit

NOT_MATH = r"$\broken{$ _a"
SELECTIONS = {
    "degree": lambda d: ic.select_degree("y ~ poly(x, d)", d, weights="w"),
    "undefined": lambda d: ic.select_degree("y ~ poly(x, d)", d[:6], degrees=range(6)),
    "dates": lambda d: ic.select_degree(
        "y ~ poly(t, d)", d.assign(t=pd.date_range("2020", periods=120, tz="UTC"))
    ),
    "lags": lambda d: ic.select_degree("y ~ lags(z, d)", d, degrees=range(3)),
    "grid": lambda d: ic.select_degree(
        "y ~ poly(x, p) + poly(z, q)", d, degrees={"p": [1, 2, 3], "q": [0, 1]}
    ),
    "cube": lambda d: ic.select_degree(
        "y ~ poly(x, p) + poly(z, q) + poly(w, r)", d, degrees=dict.fromkeys("pqr", (1, 2))
    ),
    "compare": lambda d: ic.compare(
        {NOT_MATH: "Q('$^$') ~ x", "b": "Q('$^$') ~ g"}, d.rename(columns={"y": "$^$"})
    ),
    "fits": lambda d: ic.compare([refit("y ~ poly(x, 2) + g", d), refit("y ~ z", d)]),
    "arrays": lambda d: ic.compare([sm.OLS(d.y.to_numpy(), sm.add_constant(d.x.to_numpy())).fit()]),
    "terms": lambda d: ic.select_terms("y ~ x * g + z", d),
    "path": lambda d: ic.select_terms("z ~ w + g", d, method="backward", criterion="bic"),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_every_plot_renders_alone_and_on_given_axes(panel, name):
    selection = SELECTIONS[name](panel)
    plots = [
        selection.plot,
        lambda ax: selection.plot(["CP", "bic"], ax),
        selection.plot_fit,
        selection.assess(n_draws=9).plot,
    ]
    for plot in plots:
        figure, ax = plt.subplots()
        assert plot(ax=ax) is figure
        assert ax.has_data()
        figure.canvas.draw()
        plot(ax=None).canvas.draw()
        plt.close("all")


def test_lines_heat_map_and_dots_show_the_table(panel):
    selection = SELECTIONS["degree"](panel)
    assert_allclose(selection.plot("aic").axes[0].lines[0].get_ydata(), selection.table.aic)
    selection = SELECTIONS["grid"](panel)
    assert_allclose(selection.plot().axes[0].images[0].get_array(), selection.table.cp.unstack())
    selection = SELECTIONS["fits"](panel)
    assert_allclose(
        selection.plot().axes[0].collections[0].get_offsets()[:, 0],
        selection.table.cp.sort_values(),
    )
    selection = SELECTIONS["terms"](panel)
    ax = selection.plot().axes[0]
    shown = {
        ax.get_xticklabels()[int(x)].get_text()
        for x, y in ax.collections[0].get_offsets()
        if y == 0
    }
    assert shown == set(selection.terms)
    with pytest.raises(ValueError, match="Choose one of"):
        selection.plot(["aci"])


def test_curve_holds_other_regressors_at_typical_values(panel):
    selection = ic.select_degree("y ~ poly(x, d) * g + z + I(x * w)", panel)
    ax = selection.plot_fit().axes[0]
    assert [line.get_label() for line in ax.lines] == ["g = a", "g = b", "g = c"]
    x, fitted = ax.lines[0].get_data()
    assert_allclose(x[[0, -1]], panel.x[panel.g == "a"].agg(["min", "max"]))
    typical = pd.DataFrame({"x": x, "z": panel.z.mean(), "w": panel.w.mean(), "g": "a"})
    expected = selection.best.get_prediction(typical)
    assert_allclose(fitted, expected.predicted_mean)
    assert_allclose(
        ax.collections[1].get_paths()[0].vertices[:, 1].max(),
        selection.intervals(typical).mean_ci_upper.max(),
        rtol=1e-3,  # the plot takes the held values as known
    )


def test_curve_of_a_basis_without_state_is_right_or_absent(curve):
    def powers(x, degree):
        return np.vander(x, degree + 1)[:, :-1]

    def by_rank(x, degree):
        return powers(x.rank(), degree)

    x, fitted = (
        ic.select_degree("y ~ powers(x, d)", curve, degrees=[3])
        .plot_fit()
        .axes[0]
        .lines[0]
        .get_data()
    )
    assert_allclose(fitted, np.polynomial.Polynomial.fit(curve.x, curve.y, 3)(x))
    assert (
        ic.select_degree("y ~ by_rank(x, d)", curve, degrees=[3]).plot_fit().axes[0].get_xlabel()
        == "fitted value"
    )


def test_curve_along_a_named_variable_has_partial_residuals(panel):
    selection, fit = (
        ic.select_degree("y ~ poly(x, d) + z + g", panel, degrees=[2]),
        refit("y ~ poly(x, 2) + z + g", panel),
    )
    ax = selection.plot_fit(x="z", by="g").axes[0]
    assert ax.get_xlabel() == "z"
    assert [line.get_label() for line in ax.lines] == ["g = a", "g = b", "g = c"]
    expected = (fit.resid + fit.predict(panel.assign(x=panel.x.mean())))[panel.g == "a"]
    assert_allclose(np.sort(ax.collections[0].get_offsets()[:, 1]), np.sort(expected))


def test_dummy_that_interacts_gets_a_curve_on_each_side(panel):
    data = panel.assign(D=1 * (panel.x > 2))
    left, right = (
        ic.select_degree("y ~ D * poly(x, d)", data, degrees=[1, 2]).plot_fit().axes[0].lines
    )
    assert left.get_xdata().max() <= 2 < right.get_xdata().min()


def test_an_event_study_is_drawn_by_period_with_its_base(panel):
    data = panel.assign(period=panel.year - 2005)
    term = "C(period, Treatment(-1))"
    ax = ic.compare([f"y ~ {term}"], data).effect(term).plot().axes[0]
    means = data.groupby("period").y.mean()
    expected = means.drop(-1) - means[-1]
    assert_allclose(np.array(ax.lines[0].get_data(), dtype=float), [expected.index, expected])
    assert ax.collections[-1].get_offsets().tolist() == [[-1, 0]]
