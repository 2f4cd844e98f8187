"""Settings for the tests and the docstring examples alike."""

import os

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, which already fill the cores
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
