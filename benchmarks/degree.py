"""select_degree against refitting with statsmodels and with R (needs Rscript)."""

import tracemalloc

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import report, seconds, seconds_in_r

import sm_infocrit as ic
from sm_infocrit import poly  # noqa: F401  (formulas use it)

DEGREES = range(1, 16)


def simulated(n_rows):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, n_rows)
    return pd.DataFrame({"x": x, "y": np.cos(4 * x) + rng.normal(size=n_rows)})


def legendre(x, degree):
    """The accurate basis that NumPy offers, so that the loop owes nothing to this package."""
    return np.polynomial.legendre.legvander(x, degree)[:, 1:]


def loop(formula, data, degrees=DEGREES):
    return [smf.ols(formula.format(degree), data).fit().aic for degree in degrees]


def polynomials(n_rows, repeats):
    data, case = simulated(n_rows), f"15 degrees, {n_rows:,} rows"
    ours = seconds(lambda: ic.select_degree("y ~ poly(x, d)", data).table, repeats + 4)
    peer = seconds(lambda: loop("y ~ legendre(x, {})", data), repeats)
    report(case, "smf.ols loop", peer, ours)
    report(
        case,
        "R lapply over lm",
        seconds_in_r("lapply(1:15, function(k) AIC(lm(y ~ poly(x, k), d)))", data, repeats),
        ours,
    )
    report(
        case + ", to best",
        "smf.ols loop",
        peer,
        seconds(lambda: ic.select_degree("y ~ poly(x, d)", data).best, repeats + 1),
    )


def large_factor():
    rng, data = np.random.default_rng(1), simulated(20_000)
    data = data.assign(
        a=rng.normal(size=len(data)),
        b=rng.normal(size=len(data)),
        firm=rng.integers(0, 500, len(data)),
    )
    peer = seconds(lambda: loop("y ~ legendre(x, {}) + a + b + C(firm)", data))
    formula, case = "y ~ poly(x, d) + a + b + C(firm)", "500-level factor, 20,000 rows"
    report(case, "smf.ols loop", peer, seconds(lambda: ic.select_degree(formula, data).table, 3))
    report(
        case + ", to best",
        "smf.ols loop",
        peer,
        seconds(lambda: ic.select_degree(formula, data).best),
    )


def splines():
    data, case, sizes = simulated(100_000), "bs with df 3 to 15, 100,000 rows", range(3, 16)
    ours = seconds(lambda: ic.select_degree("y ~ bs(x, df=d)", data, degrees=sizes).table, 3)
    report(case, "smf.ols loop", seconds(lambda: loop("y ~ bs(x, df={})", data, sizes), 2), ours)
    report(
        case,
        "R lapply over lm",
        seconds_in_r("lapply(3:15, function(k) AIC(lm(y ~ splines::bs(x, df = k), d)))", data),
        ours,
    )


def groups():
    data = simulated(20_000).assign(group=np.arange(20_000) % 50)

    def refit(degree):
        total = 0.0
        for _, left_out in data.groupby("group"):
            fit = smf.ols(f"y ~ legendre(x, {degree})", data.drop(left_out.index)).fit()
            total += ((left_out.y - fit.predict(left_out)) ** 2).sum()
        return total / len(data)

    def select():
        return ic.select_degree(
            "y ~ poly(x, d)", data, degrees=range(1, 9), groups="group"
        ).table.group_cv

    refitted = []
    peer = seconds(lambda: refitted.extend(map(refit, range(1, 9))))
    np.testing.assert_allclose(select(), refitted)
    report(
        "group_cv, 20,000 rows, 50 groups, 8 degrees",
        "statsmodels refits",
        peer,
        seconds(select, 5),
    )


def assessment():
    data = simulated(3000)
    once, selection = (
        seconds(lambda: ic.select_degree("y ~ poly(x, d)", data).table, 9),
        ic.select_degree("y ~ poly(x, d)", data),
    )
    report(
        "assess, 1,000 draws, 3,000 rows",
        "1,000 selections",
        1000 * once,
        seconds(lambda: selection.assess(rng=0), 5),
    )


def cross_validation():
    data = simulated(200_000)
    once, selection = (
        seconds(lambda: ic.select_degree("y ~ poly(x, d)", data), 5),
        ic.select_degree("y ~ poly(x, d)", data),
    )
    for folds in (10, "loo"):
        ours = seconds(lambda folds=folds: selection.cross_validate(folds, rng=0), 3)
        print(f"cross_validate({folds!r}) on 200,000 rows costs {ours / once:.1f} selections")


def logit():
    data, family = simulated(100_000).eval("y = 1.0 * (y > 0)"), sm.families.Binomial()
    ours = seconds(
        lambda: ic.select_degree("y ~ poly(x, d)", data, degrees=range(1, 11), family=family).table,
        3,
    )
    peer = seconds(
        lambda: [
            smf.glm(f"y ~ legendre(x, {d})", data, family=family).fit().aic for d in range(1, 11)
        ],
        2,
    )
    report("10 logit degrees, 100,000 rows", "smf.glm loop", peer, ours)
    code = "lapply(1:10, function(k) AIC(glm(y ~ poly(x, k), binomial, d)))"
    report("10 logit degrees, 100,000 rows", "R lapply over glm", seconds_in_r(code, data), ours)


def memory():
    data = simulated(10_000_000)
    tracemalloc.start()
    ic.select_degree("y ~ poly(x, d)", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    small, large = (
        seconds(lambda rows=rows: ic.select_degree("y ~ poly(x, d)", rows), 2)
        for rows in (data[:1_000_000], data)
    )
    print(
        f"10,000,000 rows: peak memory {peak / (len(data) * 16 * 8):.2f} of the design's, "
        f"time {large / small:.1f}x a million's"
    )


if __name__ == "__main__":
    for n_rows, repeats in [(30, 20), (3000, 10), (100_000, 2), (1_000_000, 1)]:
        polynomials(n_rows, repeats)
    for case in (large_factor, splines, logit, groups, assessment, cross_validation, memory):
        case()
