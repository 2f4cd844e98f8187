"""Notes, and the kinds by which other results pick them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import sm_infocrit as ic
from sm_infocrit.search.note import Kind, bearing_on_effect, bearing_on_error
from sm_infocrit.storage.old_selections import read_old_notes


def kinds(selection):
    return {note.kind for note in selection.notes}


def test_a_note_keeps_its_kind_through_a_pickle_of_plain_values(curve):
    selection = ic.select_degree("y ~ poly(x, d)", curve, degrees=[1, 2])
    stored = pickle.dumps(selection)
    assert b"search.note" not in stored + pickle.dumps(selection.notes)
    restored = pickle.loads(stored)
    assert restored.notes == selection.notes
    assert "top of the range" in restored.cross_validate(rng=0).notes[0]


def test_the_sentences_of_older_formats_get_their_kinds():
    notes = read_old_notes(["Separation: x predicts some rows perfectly.", "3 rows were dropped."])
    assert [note.kind for note in notes] == [Kind.SEPARATION, Kind.OTHER]


def test_a_name_in_a_note_does_not_change_its_kind(panel):
    selection = ic.compare(["y ~ Separation"], panel.assign(Separation=panel.x.shift()))
    assert "Separation" in selection.notes[0]
    assert selection.notes[0] not in bearing_on_error(selection.notes)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_levels_that_differ_only_in_case_or_spaces_are_named(panel, dtype):
    data = panel.assign(g=pd.Series(["North", "north ", "South"] * 40, dtype=dtype))
    (note,) = bearing_on_effect(ic.compare(["y ~ g"], data, groups="unit").notes)
    assert "'North' and 'north '" in note
    assert "South" not in note
    assert Kind.SIMILAR_LEVELS not in kinds(ic.compare(["y ~ g"], panel))


@pytest.mark.parametrize("family", [None, "binomial"])
@pytest.mark.parametrize("ascending", [True, False])
def test_rows_sorted_by_outcome_are_not_autocorrelated(family, ascending):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    data = pd.DataFrame({"x": x, "y": x / 2 + noise})
    if family:
        data["y"] = (data.y > 0).astype(int)
    selection = ic.compare(["y ~ x"], data.sort_values("y", ascending=ascending), family=family)
    assert Kind.AUTOCORRELATION not in kinds(selection)


def test_a_series_that_only_grows_is_still_autocorrelated():
    x = np.arange(200) * 7.5
    noise = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=200))
    assert (np.diff(x + noise) > 0).all()
    assert Kind.AUTOCORRELATION in kinds(ic.compare(["y ~ x"], {"x": x, "y": x + noise}))
