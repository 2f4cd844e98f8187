"""select_terms against R's mgcv, leaps and step, without the time to compile. Needs Rscript."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import report, seconds, seconds_in_r

import sm_infocrit as ic


def simulated(n_terms, effects):
    """1,000 rows; neighbouring regressors have correlation 0.5. Weak effects are the hard case."""
    rng = np.random.default_rng(1)
    correlation = 0.5 ** np.abs(np.subtract.outer(range(n_terms), range(n_terms)))
    X = rng.multivariate_normal(np.zeros(n_terms), correlation, 1000, method="cholesky")
    coefficients = np.full(n_terms, 0.05) if effects == "weak" else 0.5 * (np.arange(n_terms) % 2)
    return pd.DataFrame(X).add_prefix("x").assign(y=X @ coefficients + rng.normal(size=1000))


def ours(data, criterion="bic", method="exhaustive", **options):
    formula = "y ~ " + " + ".join(data.columns[:-1])
    options |= {"criterion": criterion, "method": method, "progress": False}
    return seconds(lambda: ic.select_terms(formula, data, **options).table, 3)


def curves():
    """Terms and their sizes on many rows. prediction.py times the same on small public data."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(200_000, 10))).add_prefix("x")
    data["y"] = rng.normal(np.tanh(2 * data.x0) + np.abs(data.x1) + data.x2)
    smooths = " + ".join(f"s({name}, bs = 'cr')" for name in data.columns[:-1])
    bam = seconds_in_r(f"mgcv::bam(y ~ {smooths}, data = d, select = TRUE)", data)
    found = seconds(lambda: ic.select_terms("y ~ ns(., d)", data, progress=False).table, 3)
    report("ten curves, 200,000 rows", "mgcv's bam", bam, found)


if __name__ == "__main__":
    curves()
    for effects in ("strong", "weak"):
        data = simulated(30, effects)
        leaps = seconds_in_r("leaps::regsubsets(y ~ ., d, nvmax = 30)", data)
        report(f"best model, 30 {effects} terms", "leaps", leaps, ours(data, n_best=1))
        report(f"best of each size, 30 {effects} terms", "leaps", leaps, ours(data, by_size=True))
    for n_terms, effects in [(40, "weak"), (60, "weak"), (60, "strong")]:
        report(
            f"best model, {n_terms} {effects} terms",
            "leaps on 30 weak",
            leaps,
            ours(simulated(n_terms, effects), n_best=1),
        )
    data = simulated(100, "weak")
    leaps = seconds_in_r("leaps::regsubsets(y ~ ., d, nvmax = 3, really.big = TRUE)", data)
    report(
        "best of each size up to 3, of 100 weak terms",
        "leaps",
        leaps,
        ours(data, max_terms=3, by_size=True),
    )
    data = simulated(20, "weak")
    one = seconds(lambda: sm.OLS(data.y.to_numpy(), data.to_numpy()[:, :10]).fit(), 20)
    for criterion in ("loocv", "group_cv"):
        found = ours(data, criterion, groups=np.arange(1000) % 20)
        report(
            f"by {criterion}, 20 weak terms, 20 groups", "a fit for each subset", 2**20 * one, found
        )
    data, family = simulated(20, "strong").eval("y = 1.0 * (y > 0)"), sm.families.Binomial()
    one = seconds(lambda: sm.GLM(data.y.to_numpy(), data.to_numpy()[:, :10], family).fit(), 20)
    report("20 logit terms", "a fit for each subset", 2**20 * one, ours(data, family=family))
    data = simulated(40, "weak")
    for method, direction, start in [
        ("forward", "forward", "1"),
        ("backward", "backward", "."),
        ("stepwise", "both", "."),
    ]:
        options = f"direction = '{direction}', k = log(1000), trace = 0"
        code = f"step(lm(y ~ {start}, d), reformulate(names(d)[1:40]), {options})"
        report(
            f"{method}, 40 weak terms", "step", seconds_in_r(code, data), ours(data, method=method)
        )
