import numpy as np
import pandas as pd
import pytest

import sm_infocrit as ic


@pytest.fixture
def curve():
    return ic.datasets.load_curve()


@pytest.fixture
def panel():
    """Twelve units over ten years, with a factor, weights and a quadratic in x."""
    rng = np.random.default_rng(5)
    data = pd.DataFrame(
        {
            "unit": np.repeat([f"u{i:02}" for i in range(12)], 10),
            "year": np.tile(range(2000, 2010), 12),
        }
    )
    data = data.assign(x=rng.uniform(1, 4, 120), z=rng.normal(size=120), w=rng.uniform(0.5, 2, 120))
    data["g"] = rng.choice(list("abc"), 120)
    data["y"] = (
        6
        + (data.x - 2) ** 2
        + 0.5 * data.z
        + np.repeat(rng.normal(size=12), 10) / 3
        + rng.normal(size=120) / 2
    )
    return data
