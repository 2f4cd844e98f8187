"""When the note that the criteria disagree is given."""

import numpy as np
import pandas as pd
import pytest

import sm_infocrit as ic
from tests.reference import refit


@pytest.mark.parametrize("other", ["x + z + w + v", "z + w + v"])
@pytest.mark.parametrize("n_rows", [20, 400])
def test_disagreement_is_noted_only_where_it_changes_the_predictions(other, n_rows):
    """The larger model gains enough in -2 llf for aic, but not for bic."""
    basis = np.linalg.qr(np.vander(np.linspace(-1, 1, n_rows), 7, increasing=True))[0]
    _, x, z, w, v, noise, drift = basis.T
    data = pd.DataFrame({"x": x, "z": z, "w": w, "v": v})
    if "x" not in other:  # the models are not nested, but z is nearly x
        data["z"] = x + drift / 1000
    gain = {"x + z + w + v": 7, "z + w + v": 5}[other]
    data["y"] = x + w * np.sqrt(np.expm1(gain / n_rows)) + noise
    selection = ic.compare(["y ~ x", f"y ~ {other}"], data, criterion="bic")
    assert selection.winners["aic"] != selection.winners["bic"]
    small, large = (refit(formula, data) for formula in ("y ~ x", f"y ~ {other}"))
    is_far = ((small.fittedvalues - large.fittedvalues) ** 2).sum() > small.ssr / 4
    assert is_far == (n_rows == 20 and "x" in other)
    assert any("criteria disagree" in note for note in selection.notes) == is_far


def test_models_that_fit_equally_well_may_still_predict_differently():
    _, x, z, w, noise = np.linalg.qr(np.vander(np.linspace(-1, 1, 400), 5, increasing=True))[0].T
    data = {"x": x, "z": z, "w": w, "y": x + 1.01 * z + noise}
    selection = ic.compare(["y ~ x", "y ~ z + w"], data, criterion="bic")
    assert any("criteria disagree" in note for note in selection.notes)
