"""Five degrees with two absorbed factors, to the estimate, against linearmodels and the fixests.

R's fixest is timed if `Rscript` has it; name another R by the environment variable RSCRIPT. Every
library gets one thread there, so set OPENBLAS_NUM_THREADS=1 and NUMBA_NUM_THREADS=1 here.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyfixest
from harness import report, seconds
from linearmodels import PanelOLS

import sm_infocrit as ic

POWERS = [[f"x{power}" for power in range(1, degree + 1)] for degree in range(1, 6)]
FORMULAS = [f"y ~ z + {' + '.join(powers)} | a + b" for powers in POWERS]
RSCRIPT = os.environ.get("RSCRIPT", "Rscript")
FIXEST = """
if (!requireNamespace("fixest", quietly = TRUE)) quit()
fixest::setFixest_nthreads(1)
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1])
formulas <- lapply(arguments[-1], as.formula)
loop <- function() for (formula in formulas) fixest::se(fixest::{call})
cat(min(replicate(3, system.time(loop())[3])))
"""


def with_powers(x, **columns):
    return pd.DataFrame(columns | {f"x{power}": x**power for power in range(1, 6)})


def panel(n_units):
    """Units a over ten years b, with a tenth of the rows missing and the rest shuffled."""
    rng = np.random.default_rng(1)
    unit, year = np.divmod(np.arange(10 * n_units), 10)
    x, z = rng.normal(size=(2, len(unit)))
    y = rng.normal(np.tanh(x) + z + rng.normal(size=n_units)[unit] + year / 5)
    return with_powers(x, a=unit, b=year, y=y, z=z).sample(frac=0.9, random_state=rng)


def counts(n_rows, n_levels):
    """Two crossed factors, as exporters and importers are."""
    rng = np.random.default_rng(1)
    a, b = rng.integers(n_levels, size=(2, n_rows))
    x, z = rng.normal(size=(2, n_rows))
    effects = rng.normal(size=(2, n_levels)) / 2
    y = rng.poisson(np.exp(np.tanh(x) / 2 + z / 5 + effects[0, a] + effects[1, b]))
    return with_powers(x, a=a, b=b, y=y, z=z)


def ours(data, **options):
    selection = ic.select_degree(
        "y ~ z + poly(x1, d)", data, degrees=range(1, 6), absorb=["a", "b"], **options
    )
    return selection.best.bse, selection.coefficient("z")


def linearmodels_loop(indexed):
    for powers in POWERS:
        model = PanelOLS(indexed.y, indexed[["z", *powers]], entity_effects=True, time_effects=True)
        model.fit(cov_type="clustered", cluster_entity=True)


def report_pyfixest(case, fit, data, vcov, our_seconds):
    loop = seconds(lambda: [fit(formula, data, vcov=vcov) for formula in FORMULAS], 2)
    report(case, "pyfixest loop", loop, our_seconds)


def report_fixest(case, call, data, our_seconds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        data.to_csv(path, index=False)
        script = Path(folder) / "loop.R"
        script.write_text(FIXEST.format(call=call))
        printed = subprocess.check_output([RSCRIPT, script, path, *FORMULAS])
    if printed:
        report(case, "R's fixest loop", float(printed), our_seconds)
    else:
        print(f"{case}: {RSCRIPT} lacks fixest")


if __name__ == "__main__":
    case = "Poisson, 100,000 rows, 300 by 300 levels"
    data = counts(100_000, 300)
    own = seconds(lambda: ours(data, family="poisson"), 3)
    report_pyfixest(case, pyfixest.fepois, data, "hetero", own)
    report_fixest(case, "fepois(formula, d, vcov = 'hetero')", data, own)

    case = "100,000 units, 10 years"
    data = panel(100_000)
    own = seconds(lambda: ours(data, groups="a"), 3)
    indexed = data.set_index(["a", "b"])
    report(case, "PanelOLS loop", seconds(lambda: linearmodels_loop(indexed)), own)
    report_pyfixest(case, pyfixest.feols, data, {"CRV1": "a"}, own)
    report_fixest(case, "feols(formula, d, vcov = ~a)", data, own)

    data = panel(1_000_000)
    large = seconds(lambda: ours(data, groups="a"), 2)
    print(f"A million units take {large / own:.1f} times as long")

    small = panel(100_000).sort_index()
    data = data.sort_index()
    own = seconds(lambda: ours(small, groups="a"), 3)
    large = seconds(lambda: ours(data, groups="a"), 2)
    print(f"With the rows sorted by unit, they take {large / own:.1f} times as long")
