"""Each statistical promise, by seeded simulation with a known truth. Name some to run only those."""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import statsmodels.api as sm
import truths
from truths import repeated

import sm_infocrit as ic

N_DATA_SETS = 1000


def select(case, rows=slice(None), **options):
    options = {
        key: v[rows] if isinstance(v, np.ndarray) else v
        for key, v in (case.options | options).items()
    }
    if "x" in case.data:
        return ic.select_degree(
            options.pop("formula", "y ~ poly(x, d)"), case.data[rows], **options
        )
    return ic.select_terms("y ~ .", case.data[rows], **options)


def show(cases, trial, columns, count=N_DATA_SETS, finish=lambda means: means):
    rows = {
        name: finish(repeated(lambda rng, own=own: trial(own, rng), count))
        for name, own in cases.items()
    }
    print(
        pd.DataFrame(rows, columns).T.to_string(float_format="{:.3f}".format),
        f"\n({count:,} data sets each)\n",
        flush=True,
    )


def inside(values, lower, upper):
    return np.mean((lower <= values) & (values <= upper))


def relative(means):
    return means[1:] / means[0] - 1


def intervals():
    """Coverage of the true mean at 95%, averaged over the rows, and width against the largest model's band."""

    def trial(draw, rng):
        case = draw(rng)
        selection = select(case)
        band, plain = selection.intervals(), selection.best.get_prediction().conf_int()
        width = np.nan
        if "x" in case.data:
            largest = select(case, degrees=selection.table.index[-1:]).intervals()
            width = np.mean(band.mean_ci_upper - band.mean_ci_lower) / np.mean(
                largest.mean_ci_upper - largest.mean_ci_lower
            )
        return (
            inside(case.mean, *plain.T),
            inside(case.mean, band.mean_ci_lower, band.mean_ci_upper),
            width,
        )

    show(truths.CURVES | truths.TERMS | truths.FAMILIES, trial, ["best", "intervals", "width"], 400)


def term_tests():
    """The share of searches that show any false term at 5%."""

    def trial(noise, rng):
        data, errors, options = truths.regressors(rng, 100, 20), rng.normal(size=100), {}
        if noise == "unequal, HC3":
            errors, options = errors * (0.3 + data.x1.abs()), {"cov_type": "HC3"}
        if noise == "groups":
            options = {"groups": (groups := rng.integers(0, 25, 100))}
            errors, data["x1"] = errors + rng.normal(size=25)[groups], rng.normal(size=25)[groups]
        y = data.x0 + (rng.standard_t(3, 100) if noise == "heavy tails" else errors)
        if noise in truths.DRAWS:
            y = truths.DRAWS[noise](
                rng, 1 / (1 + np.exp(-data.x0)) if noise == "binomial" else np.exp(data.x0 / 2)
            )
            options = {
                "family": truths.LOG_GAMMA
                if noise == "gamma"
                else noise.removeprefix("overdispersed ")
            }
        selection = ic.select_terms("y ~ .", data.assign(y=y), method="forward", **options)
        naive = selection.best.pvalues.drop(["Intercept", "x0"], errors="ignore")
        return (naive < 0.05).any(), (selection.term_tests().pvalue.drop("x0") < 0.05).any()

    noises = ["normal", "heavy tails", "unequal, HC3", "groups", *truths.DRAWS]
    show({noise: noise for noise in noises}, trial, ["best", "term_tests"])


def effect():
    """Coverage of the treatment's effect at 95%."""

    def trial(draw, rng):
        selection = select(draw(rng))
        found = selection.effect("D")
        return inside(0.5, *selection.best.conf_int().loc["D"]), inside(
            0.5, found.ci_lower, found.ci_upper
        )

    show(truths.TREATMENTS, trial, ["best", "effect"])


def average():
    """The change in squared error about the true mean, against the chosen model."""

    def trial(draw, rng):
        selection = select(case := draw(rng))
        fits = [selection, *(selection.average(method, progress=False) for method in methods)]
        return [np.mean((fit.predict(case.data) - case.mean) ** 2) for fit in fits]

    methods, names = (
        ["mallows", "jackknife", "aic", "bic"],
        [*[*truths.CURVES][:8], *[*truths.TERMS][:2]],
    )
    show(
        {name: (truths.CURVES | truths.TERMS)[name] for name in names},
        trial,
        methods,
        400,
        relative,
    )


def cross_validate():
    """The bias of estimates of the chosen model's error on new rows."""

    def trial(draw, rng):
        selection = select(draw(rng))
        new = pd.concat([draw(rng).data for _ in range(10)])
        error = np.mean((new.y - selection.predict(new)) ** 2)
        return (
            error,
            selection.table.loocv.min(),
            selection.cross_validate(rng=rng, progress=False).error,
        )

    def by_spline(draw):
        return lambda rng: replace(
            draw(rng), options={"formula": "y ~ ns(x, d)", "degrees": range(1, 11)}
        )

    curves = {name: truths.CURVES[name] for name in ["line", "exp(2x)", "kink, 500 rows"]}
    splines = {
        f"{name}, ns": by_spline(truths.CURVES[name])
        for name in ["line", "exp(2x)", "sin(6x), 40 rows"]
    }
    show(splines | curves | truths.TERMS, trial, ["least loocv", "cross_validate"], 400, relative)


def assess():
    """The bias of estimates of the chosen model's error on new y at the same x."""

    def fixed(x, mean, sigma):
        return lambda rng: (
            truths.Case(pd.DataFrame({"x": x, "y": rng.normal(mean, sigma)}), mean),
            sigma,
        )

    def trial(draw, rng):
        case, sigma = draw(rng)
        selection = select(case)
        error = sigma**2 + np.mean((selection.predict() - case.mean) ** 2)
        return (
            error,
            selection.best.cp,
            selection.assess(n_draws=100, rng=rng, progress=False).error,
        )

    teaching, x, u = ic.datasets.load_curve(), np.linspace(0, 3, 100), np.linspace(-1, 1, 60)
    cases = {
        "teaching curve, 30 rows": fixed(teaching.x, teaching.f, 0.01),
        "sin(3x), 100 rows": fixed(x, np.sin(3 * x), 0.5),
        "1 / (1 + 25x^2), 60 rows": fixed(u, 1 / (1 + 25 * u**2), 0.1),
    }
    show(cases, trial, ["cp of best", "assess"], 4000, relative)
    wide = {
        "2 of 70 terms, forward, aic": truths.linear(
            [1, 1], 100, 70, method="forward", criterion="aic"
        )
    }
    cases = {
        name: lambda rng, draw=draw: (draw(rng), 1) for name, draw in (truths.TERMS | wide).items()
    }
    show(cases, trial, ["cp of best", "assess"], 200, relative)


def groups():
    """Coverage at 95% of a slope on a regressor that varies mostly between groups of unequal size."""

    def trial(count, rng):
        labels = np.repeat(np.arange(count), np.ceil(rng.lognormal(2.5, 1, count)).astype(int))
        x, y = (
            rng.normal(size=count)[labels] + share * rng.normal(size=len(labels))
            for share in (0.3, 1)
        )
        fits = (
            ic.compare(["y ~ x"], {"x": x, "y": y}, groups=labels, cov_type=kind).best
            for kind in ("cluster", None)
        )
        return [inside(0, *fit.conf_int().loc["x"]) for fit in fits]

    show(
        {f"{count} groups": count for count in (6, 12, 20, 50)},
        trial,
        ["cluster", "jackknife"],
        2000,
    )


def trends():
    """How often AR(1) errors are taken and degree 1 chosen, and coverage at 95% of the trend and of forecasts."""

    def trial(draw, rng):
        selection = select(case := draw(rng), slice(-10))
        band, ahead, future = (
            selection.intervals(),
            selection.forecast(10),
            case.data.y.to_numpy()[-10:],
        )
        hits = ((ahead.obs_ci_lower <= future) & (future <= ahead.obs_ci_upper)).to_numpy()
        covers = inside(case.mean[:-10], band.mean_ci_lower, band.mean_ci_upper)
        return "rho" in selection.table, selection.degree == 1, covers, hits[0], hits[-1]

    show(truths.TRENDS, trial, ["AR(1)", "degree 1", "trend", "1 ahead", "10 ahead"], 400)


def forecasts():
    """Coverage at 95% after choosing among 0 to 10 lags."""

    def trial(process, rng):
        y = truths.autoregression(rng, process[0], process[1] + 10)
        ahead = ic.select_degree("y ~ lags(y, d)", {"y": y[:-10]}, degrees=range(11)).forecast(10)
        return ((ahead.obs_ci_lower <= y[-10:]) & (y[-10:] <= ahead.obs_ci_upper)).to_numpy()[
            [0, 4, 9]
        ]

    show(truths.LAGS, trial, ["1 ahead", "5 ahead", "10 ahead"])


def families():
    """The bias of a GLM's estimated deviance on new y, and how far one-step loocv is from refits at degree 3."""

    def trial(name, rng):
        selection = select(case := truths.FAMILIES[name](rng), degrees=range(1, 7))
        family, fitted = selection.best.family, selection.predict().to_numpy()
        error = np.mean(
            [family.deviance(truths.DRAWS[name](rng, case.mean), fitted) for _ in range(50)]
        ) / len(fitted)
        return (
            error,
            selection.table.cp.min(),
            selection.assess(n_draws=10, rng=rng, progress=False).error,
        )

    def one_step(own, rng):
        name, n_rows = own
        case = truths.counts(name, n_rows)(rng)
        selection, y = select(case, degrees=[3]), case.data.y.to_numpy()
        X, family = selection.best.model.exog, selection.best.family
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fits = [
                sm.GLM(np.delete(y, i), np.delete(X, i, 0), family).fit() for i in range(n_rows)
            ]
        exact = (
            family.deviance(
                y, np.array([fit.predict(row)[0] for fit, row in zip(fits, X, strict=True)])
            )
            / n_rows
        )
        return [abs(selection.table.loocv[3] / exact - 1)]

    show({name: name for name in truths.DRAWS}, trial, ["least cp", "assess"], 400, relative)
    sizes = {
        f"{name}, {n_rows} rows": (name, n_rows) for name in truths.DRAWS for n_rows in (50, 300)
    }
    show(sizes, one_step, ["mean relative error"], 30)


if __name__ == "__main__":
    for promise in (
        intervals,
        term_tests,
        effect,
        average,
        cross_validate,
        assess,
        groups,
        trends,
        forecasts,
        families,
    ):
        if promise.__name__ in sys.argv or len(sys.argv) == 1:
            print(f"{promise.__name__}: {promise.__doc__}", flush=True)
            promise()
