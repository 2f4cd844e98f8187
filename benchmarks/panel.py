"""Five degrees on a large panel, with the winner's clustered errors, against linearmodels and pyfixest."""

import numpy as np
import pandas as pd
import pyfixest
from harness import report, seconds
from linearmodels import PanelOLS

import sm_infocrit as ic

POWERS = [[f"x{power}" for power in range(1, degree + 1)] for degree in range(1, 6)]


def simulated(n_units):
    """Ten years, with a tenth of the rows missing and the rest shuffled."""
    rng = np.random.default_rng(1)
    unit, year = np.repeat(np.arange(n_units), 10), np.tile(np.arange(10), n_units)
    x, z = rng.normal(size=(2, len(unit)))
    y = np.tanh(x) + z + rng.normal(size=n_units)[unit] + year / 5 + rng.normal(size=len(unit))
    data = pd.DataFrame(
        {"unit": unit, "year": year, "y": y, "z": z} | {f"x{k}": x**k for k in range(1, 6)}
    )
    return data.sample(frac=0.9, random_state=rng)


def ours(data):
    options = {"degrees": range(1, 6), "absorb": ["unit", "year"], "groups": "unit"}
    selection = ic.select_degree("y ~ z + poly(x1, d)", data, **options)
    return selection.best.bse, selection.coefficient("z")


def linearmodels_loop(indexed):
    for powers in POWERS:
        model = PanelOLS(indexed.y, indexed[["z", *powers]], entity_effects=True, time_effects=True)
        model.fit(cov_type="clustered", cluster_entity=True)


def pyfixest_loop(data):
    for powers in POWERS:
        pyfixest.feols(f"y ~ z + {' + '.join(powers)} | unit + year", data, vcov={"CRV1": "unit"})


if __name__ == "__main__":
    data, case = simulated(100_000), "100,000 units, 10 years"
    indexed, own = data.set_index(["unit", "year"]), seconds(lambda: ours(data), 3)
    report(case, "PanelOLS loop", seconds(lambda: linearmodels_loop(indexed)), own)
    report(case, "pyfixest loop", seconds(lambda: pyfixest_loop(data), 2), own)
    large = simulated(1_000_000)
    print(f"A million units take {seconds(lambda: ours(large)) / own:.1f} times as long")
