import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from patsy import Treatment, bs  # noqa: F401  (formulas use it)

import sm_infocrit as ic
from sm_infocrit.storage.paths import PATHS
from tests.reference import refit

FORMULA = (
    "np.log(y) ~ poly(x, d) * C(g, reference) + bs(z, knots=knots) + lags(z, 1, by=unit)"
    " + center(w)"
)


def selections(data):
    knots, reference = [0.0], Treatment("b")  # noqa: F841
    return {
        "degree": ic.select_degree(FORMULA, data, degrees=[1, 2]),
        "grid": ic.select_degree(
            "y ~ poly(x, p) + poly(z, q)", data, degrees={"p": [1, 2], "q": [0, 1]}, weights="w"
        ),
        "formulas": ic.compare(["y ~ x", "y ~ x + unit"], data, cov_type="HC1"),
        "fits": ic.compare(
            [
                refit("np.log(y) ~ poly(x, 2) + C(g, Sum)", data),
                refit("np.log(y) ~ cr(x, df=3)", data),
            ]
        ),
        "terms": ic.select_terms("y ~ x + z + g + x:g", data, keep=["z"], method="stepwise"),
    }


def test_selections_and_fits_open_in_a_fresh_process(panel, tmp_path):
    made = selections(panel.assign(secret="do not store"))
    stored = pickle.dumps((made, made["degree"].best, made["grid"].degree, panel))
    assert b"do not store" not in stored
    (tmp_path / "in").write_bytes(stored)
    script = """
import pickle
made, fit, degree, panel = pickle.load(open("in", "rb"))
results = {name: (s.table, str(s), s.best.predict(panel)) for name, s in made.items()}
errors = {name: s.assess(n_draws=20, rng=0).error for name, s in made.items()}
pickle.dump((results, errors, fit.predict(panel), fit.cp, degree.p), open("out", "wb"))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    results, errors, predicted, cp, p = pickle.loads((tmp_path / "out").read_bytes())
    for name, (table, text, prediction) in results.items():
        assert_frame_equal(table, made[name].table)
        assert text == str(made[name])
        assert_allclose(prediction, made[name].best.predict(panel))
        assert_allclose(errors[name], made[name].assess(n_draws=20, rng=0).error)
    assert_allclose(predicted, made["degree"].best.predict(panel))
    assert (cp, p) == (made["degree"].best.cp, made["grid"].degree.p)


def test_fit_saved_without_its_data_predicts(curve, tmp_path):
    fit = ic.select_degree("y ~ poly(x, d)", curve).best
    expected = fit.predict(curve)
    fit.save(tmp_path / "fit", remove_data=True)
    assert_allclose(fit.load(tmp_path / "fit").predict(curve), expected)


def test_only_the_used_columns_of_a_callers_frame_are_kept(curve):
    frame = curve.assign(secret="do not store")  # noqa: F841
    selection = ic.select_degree("frame.y ~ poly(frame['x'], d)")
    assert b"do not store" not in pickle.dumps((selection, selection.best))
    assert selection.assess(n_draws=5).n_params == 7


def test_format_1_opens():
    """The file holds (selections(data), their fits, data). It is never rewritten."""
    made, fits, data = pd.read_pickle(Path(__file__).parents[1] / "stored" / "format_1.pickle")
    for name, fresh in selections(data).items():
        assert_allclose(made[name].table, fresh.table[made[name].table.columns])
        assert made[name].winners.to_dict() == fresh.winners.to_dict()
        assert made[name].summary().rows == fresh.summary().rows
        for fit in (made[name].best, fits.get(name, fresh.best)):
            assert_allclose(fit.predict(data), fresh.best.predict(data))
            assert np.isclose(fit.cp, fresh.best.cp)
            assert "Regression Results" in str(fit.summary())


@pytest.mark.parametrize(
    "file", ["format_1_wide", "format_2", "format_3", "format_3_wide", "format_4"]
)
def test_stored_objects_report_what_they_did(file):
    """The files come from stored/make_fixture.py. Storing the objects again must lose nothing."""
    opened, reported = pd.read_pickle(Path(__file__).parents[1] / "stored" / f"{file}.pickle")
    data = reported["data"]
    for objects in (opened, pickle.loads(pickle.dumps(opened))):
        for name, selection in objects["selections"].items():
            assert_allclose(selection.table, reported["tables"][name])
            assert "Chosen" in str(selection)
            for fit in (selection.best, objects["fits"][name]):
                assert fit.params.index.tolist() == reported["params"][name].index.tolist()
                assert_allclose(
                    fit.conf_int(), reported["intervals"][name], rtol=1e-6, err_msg=name
                )
                assert_allclose(fit.predict(data), reported["predictions"][name])
        assert (objects["degree"].p, objects["degree"].q) == reported["degree"]
        assert objects["assessment"].error == reported["error"]
        assert_allclose(objects["assessment"].frequencies, reported["frequencies"])
        assert "draws won" in objects["assessment"].summary().as_latex()
        assert_allclose(objects["basis"](data.day), reported["basis"])
        assert "Degree selection" in objects["summary"].as_html()
        assert objects["identity"].holds
        assert objects["estimate"].std_error > 0


@pytest.mark.parametrize("file", ["format_2", "format_3", "format_4"])
def test_stored_results_report_what_they_did(file):
    objects, reported = pd.read_pickle(Path(__file__).parents[1] / "stored" / f"{file}.pickle")
    assert_allclose(objects["average"].predict(reported["data"]), reported["average"])
    assert_allclose(objects["cross_validation"].predictions, reported["cross_validation"])
    assert objects["effect"].ci_lower == reported["effect"]
    assert_allclose(objects["selections"]["lagged"].forecast(2)["mean"], reported["forecast"])
    assert_allclose(objects["fits"]["absorbed"].fixed_effects["unit"], reported["fixed_effects"])
    assert all(objects[name].summary().rows for name in ("average", "cross_validation", "effect"))


def test_stored_sizes_slopes_and_scores_report_what_they_did():
    objects, reported = pd.read_pickle(Path(__file__).parents[1] / "stored" / "format_3.pickle")
    sizes = objects["selections"]["sizes"]
    assert sizes.degree.to_dict() == reported["sizes"]
    assert_allclose(objects["sampled"].predict(reported["data"]), reported["sampled"])
    assert objects["sampled"].notes
    assert_allclose(objects["slopes"].table, reported["slopes"])
    assert sizes.slopes().table.index.equals(reported["slopes"].index)
    assert not hasattr(objects["slopes"], "cov")
    assert_allclose(objects["cross_validation"].scores, reported["scores"])


@pytest.mark.parametrize("file", ["format_3_wide", "format_4"])
def test_stored_selection_on_dask_keeps_the_effect_that_it_had_found(file):
    objects, reported = pd.read_pickle(Path(__file__).parents[1] / "stored" / f"{file}.pickle")
    opened = objects["selections"]["dask_splines"]
    for selection in (opened, pickle.loads(pickle.dumps(opened))):
        assert_allclose(selection.effect("z").table, reported["dask_effect"], rtol=1e-6)


def test_stored_effect_keeps_its_covariance():
    objects, reported = pd.read_pickle(Path(__file__).parents[1] / "stored" / "format_4.pickle")
    assert_allclose(np.diag(objects["slopes"].cov), reported["slopes"].std_err ** 2)


def paths_named_by(value):
    paths = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("sm_infocrit."):
                paths.add(f"{module.removeprefix('sm_infocrit.')}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(value))).load()
    return paths


def test_every_path_that_a_pickle_names_is_in_the_table(panel):
    """A path that is not there would stop opening when its class moves."""
    made = selections(panel)
    made["absorbed"] = ic.compare(["y ~ x"], panel, absorb="unit")
    made["aliased"] = ic.compare(["y ~ x + I(2 * x)"], panel)
    made["ar1"] = ic.compare(["y ~ x"], panel, errors="ar1")
    made["logit"] = ic.compare(["I(y > y.median()) ~ x"], panel, family="logit")
    made["counts"] = ic.compare(["np.round(y) ~ x"], panel, family="poisson", absorb="unit")
    made["sizes"] = ic.select_terms("y ~ ns(x, d) + poly(z, d)", panel)
    terms = made["terms"]
    results = [
        terms.assess(n_draws=5, rng=0),
        terms.average(),
        terms.cross_validate(2, rng=0),
        terms.effect("z"),
        terms.slopes("x"),
        terms.summary(),
        made["grid"].degree,
        ic.check_identity(terms.best),
        ic.PolynomialBasis(panel.x, 2),
        ic.simulate_optimism(np.sort, np.zeros(4), 1.0, n_draws=5, rng=0),
    ]
    fits = [selection.best for selection in made.values()]
    old, _ = pd.read_pickle(Path(__file__).parents[1] / "stored" / "format_2.pickle")
    named = paths_named_by([made, fits, results, old])
    assert "selection.terms.TermSelection" in named
    assert named - PATHS.keys() == set()


def test_an_outcome_pickles_by_itself_and_repeats_on_other_rows(panel):
    formulas = ["y ~ 1", "y ~ x", "y ~ poly(x, 3) + z"]
    outcome = pickle.loads(pickle.dumps(ic.compare(formulas, panel)._outcome))
    assert outcome.request.learnt is None
    rows = np.arange(len(panel)) % 2 == 0
    expected = [refit(formula, panel[rows]).aic for formula in formulas]
    assert_allclose(outcome.repeat(rows).scores.table["aic"], expected)

    repeated = outcome.repeat(responses={"y": panel[["w"]].to_numpy()})
    expected = [refit("w" + formula[1:], panel).aic for formula in formulas]
    assert_allclose(repeated.scores.table["aic"], expected)


def test_newer_format_is_refused(curve):
    selection = ic.select_degree("y ~ poly(x, d)", curve)
    with pytest.raises(ValueError, match="newer"):
        selection.__setstate__({**selection.__getstate__(), "format": 99})
