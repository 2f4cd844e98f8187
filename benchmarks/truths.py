"""Data with a known truth, for the simulations. Each generator takes a random generator and gives a `Case`."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import statsmodels.api as sm
from joblib import Parallel, delayed
from scipy import signal, special


@dataclass(frozen=True)
class Case:
    data: pd.DataFrame
    mean: np.ndarray
    options: dict = field(default_factory=dict)


def repeated(trial, count):
    """The mean of what `trial` returns over seeds 0, 1, 2, ..."""
    return np.nanmean(
        Parallel(-1)(delayed(trial)(np.random.default_rng(seed)) for seed in range(count)), axis=0
    )


def curve(function, sigma, n_rows=100, noise="equal"):
    def draw(rng):
        x, options = np.sort(rng.uniform(-1, 1, n_rows)), {}
        errors = rng.standard_t(3, n_rows) / 3**0.5 if noise == "heavy" else rng.normal(size=n_rows)
        if noise == "unequal":
            errors, options = errors * (0.3 + 1.4 * np.abs(x)), {"cov_type": "HC3"}
        if noise == "weighted":
            options = {"weights": rng.lognormal(0, 0.7, n_rows)}
        if noise == "grouped":
            groups = rng.choice(25, n_rows, p=np.linspace(1, 5, 25) / 75)
            x = (rng.uniform(-1, 1, 25)[groups] + rng.uniform(-1, 1, n_rows)) / 2
            errors, options = (errors + rng.normal(size=25)[groups]) / 2**0.5, {"groups": groups}
        return Case(pd.DataFrame({"x": x, "y": function(x) + sigma * errors}), function(x), options)

    return draw


def regressors(rng, n_rows, n_columns, correlation=0.5):
    columns = rng.normal(size=(n_rows, n_columns))
    for j in range(1, n_columns):
        columns[:, j] = (
            correlation * columns[:, j - 1] + (1 - correlation**2) ** 0.5 * columns[:, j]
        )
    return pd.DataFrame(columns).add_prefix("x")


def linear(coefficients, n_rows, n_columns, **options):
    def draw(rng):
        data = regressors(rng, n_rows, n_columns)
        mean = data.to_numpy()[:, : len(coefficients)] @ coefficients
        return Case(
            data.assign(y=mean + rng.normal(size=n_rows)), mean, {"progress": False, **options}
        )

    return draw


CURVES = {
    "line": curve(lambda x: x, 1),
    "exp(2x)": curve(lambda x: np.exp(2 * x), 0.5),
    "sin(6x), 40 rows": curve(lambda x: np.sin(6 * x), 0.5, 40),
    "1 / (1 + 25x^2)": curve(lambda x: 1 / (1 + 25 * x**2), 0.15),
    "kink, 500 rows": curve(np.abs, 0.3, 500),
    "step": curve(np.sign, 0.5),
    "faint wave": curve(lambda x: x + 0.15 * np.sin(9 * x), 0.5),
    "sin(3x), t noise": curve(lambda x: np.sin(3 * x), 0.5, noise="heavy"),
    "sin(3x), unequal noise, HC3": curve(lambda x: np.sin(3 * x), 0.5, noise="unequal"),
    "sin(3x), sampling weights": curve(lambda x: np.sin(3 * x), 0.5, 200, noise="weighted"),
    "sin(3x), 25 groups": curve(lambda x: np.sin(3 * x), 0.5, 400, noise="grouped"),
}
TERMS = {
    "3 strong of 12 terms": linear([1, 0, -1, 0, 1], 100, 12),
    "12 fading terms": linear(0.6 / np.arange(1, 13), 100, 12),
    "12 fading terms, bic": linear(0.6 / np.arange(1, 13), 100, 12, criterion="bic"),
    "4 of 150 terms, forward": linear([1, 0, 0.7, 0, 0.5, 0, 0.3], 100, 150, method="forward"),
}


def treated(ties_to_d, ties_to_y, n_rows, n_columns, noise="equal", **options):
    """The effect of D is 0.5."""

    def draw(rng):
        data, errors, own = regressors(rng, n_rows, n_columns), *rng.normal(size=(2, n_rows))
        columns, extra = data.to_numpy(), {}
        if noise == "grouped":
            extra["groups"] = groups = rng.choice(20, n_rows, p=np.linspace(1, 5, 20) / 60)
            errors, own = (
                (values + rng.normal(size=20)[groups]) / 2**0.5 for values in (errors, own)
            )
        d = columns[:, : len(ties_to_d)] @ ties_to_d + own
        d = 1.0 * (d > 0) if noise == "binary" else d
        mean = 0.5 * d + columns[:, : len(ties_to_y)] @ ties_to_y
        errors = errors * (np.abs(own) + 0.3 if noise == "unequal" else 1)
        return Case(
            data.assign(D=d, y=mean + errors),
            mean,
            {"keep": ["D"], "method": "forward", **extra, **options},
        )

    return draw


FADING = 1 / np.arange(1, 21)
TREATMENTS = {
    "one confounder, 40 controls": treated([1.3], [0.15, 1], 100, 40),
    "fading ties, 30 controls": treated(FADING, FADING / 2, 150, 30),
    "fading ties, 200 controls, 100 rows": treated(FADING**2, FADING**2, 100, 200),
    "moderate ties, 200 controls, 100 rows": treated(
        [0.4, 0, 0, 0.4, 0, 0, 0.4], [0.3, 0, 0, 0.3, 0, 0, 0.3], 100, 200
    ),
    "opposed ties, 200 controls, 100 rows": treated([0.4, 0, 0] * 3, [-0.3, 0, 0] * 3, 100, 200),
    "six faint ties, 200 controls, 100 rows": treated([0.3, 0, 0] * 6, [0.25, 0, 0] * 6, 100, 200),
    "mixed ties, 120 controls, 150 rows": treated(
        [0.8, -0.3, 0, 0.25, 0, 0.5], [0.1, 0.4, 0, 0.3, 1], 150, 120
    ),
    "ten weak ties, 20 controls": treated([0.12] * 10, [0.1] * 10, 200, 20),
    "binary D": treated([1, 0.5], [0.2, 0.2, 1], 200, 30, "binary"),
    "unequal noise": treated([1, 0.5], [0.2, 0.2, 1], 200, 30, "unequal"),
    "20 groups": treated([1, 0.5], [0.2, 0.2, 1], 400, 30, "grouped", criterion="bic"),
}


def counts(family, n_rows=300):
    """The linear predictor is 0.5 + sin(2x)."""

    def draw(rng):
        x = np.sort(rng.uniform(-1, 1, n_rows))
        mean = (
            special.expit(0.5 + np.sin(2 * x))
            if family == "binomial"
            else np.exp(0.5 + np.sin(2 * x))
        )
        y, options = DRAWS[family](rng, mean), {"family": family.removeprefix("overdispersed ")}
        return Case(
            pd.DataFrame({"x": x, "y": y}),
            mean,
            options | ({"family": LOG_GAMMA} if family == "gamma" else {}),
        )

    return draw


LOG_GAMMA = sm.families.Gamma(sm.families.links.Log())
DRAWS = {
    "binomial": lambda rng, mean: rng.binomial(1, mean),
    "poisson": lambda rng, mean: rng.poisson(mean),
    "overdispersed poisson": lambda rng, mean: rng.poisson(rng.gamma(1, mean)),
    "gamma": lambda rng, mean: rng.gamma(3, mean / 3),
}
FAMILIES = {name: counts(name) for name in DRAWS}


def autoregression(rng, coefficients, n_rows):
    return signal.lfilter([1], [1, *-np.array(coefficients)], rng.normal(size=n_rows + 300))[300:]


def trend(function, rho, n_rows):
    """A function of time, which runs from -1 to 1 over the rows, and AR(1) errors. Ten more rows are the future."""

    def draw(rng):
        mean = function(np.arange(n_rows + 10) * 2 / n_rows - 1)
        y = mean + autoregression(rng, [rho], n_rows + 10)
        return Case(pd.DataFrame({"x": np.arange(n_rows + 10), "y": y}), mean)

    return draw


TRENDS = {
    "line, independent, 100 rows": trend(lambda t: 3 * t, 0, 100),
    "line, rho 0.4, 100 rows": trend(lambda t: 3 * t, 0.4, 100),
    "line, rho 0.7, 100 rows": trend(lambda t: 3 * t, 0.7, 100),
    "line, rho 0.9, 100 rows": trend(lambda t: 3 * t, 0.9, 100),
    "line, rho 0.7, 500 rows": trend(lambda t: 3 * t, 0.7, 500),
    "parabola, rho 0.7, 200 rows": trend(lambda t: 5 * t**2, 0.7, 200),
    "wave, independent, 200 rows": trend(lambda t: 2 * np.sin(5 * t), 0, 200),
}
LAGS = {
    "AR(1), 0.9, 60 rows": ([0.9], 60),
    "AR(2), 150 rows": ([1.2, -0.5], 150),
    "fading AR(8), 150 rows": (0.4 / np.arange(1, 9) ** 2, 150),
}
