"""Data with a known truth. A truth is a function that takes a random generator and gives a `Case`.

A case names only what a user must say: the formula, and any family, groups, weights or time.
"""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import signal, special

N_NEW = 20  # new responses drawn for each row
BURN_IN = 300  # steps, after which an autoregression has forgotten its start
TREATMENT_EFFECT = 0.5
POLYNOMIAL = "y ~ poly(x, d)"
SPLINE = "y ~ ns(x, d)"
SIZES = "y ~ ns(., d)"


@dataclass(frozen=True)
class Case:
    formula: str
    data: pd.DataFrame
    mean: np.ndarray | None
    new_responses: np.ndarray | None = None  # by draw and row
    regions: np.ndarray | None = None  # a label for each row, to find where coverage is worst
    options: dict = field(default_factory=dict)
    estimand: tuple[str, float] | None = None  # a variable, and its effect or average slope
    false_terms: list[str] = field(default_factory=list)


def tenths(values):
    return np.argsort(np.argsort(values)) * 10 // len(values)


def standardised(values):
    return (values - values.mean()) / values.std()


def average_slope(function, x):
    step = 1e-6 * x.std()
    return np.mean(function(x + step) - function(x - step)) / (2 * step)


# Regressors


def uniform(n_rows):
    return lambda rng: np.sort(rng.uniform(-1, 1, n_rows))


@cache
def public(name):
    return getattr(sm.datasets, name).load_pandas().data


def incomes(rng):
    """Engel's 235 households, in thousands of francs. One has nearly twice the next."""
    return public("engel").income.to_numpy() / 1000


def correlated(rng, n_rows, n_columns, correlation=0.5):
    columns = rng.normal(size=(n_rows, n_columns))
    for j in range(1, n_columns):
        columns[:, j] *= np.sqrt(1 - correlation**2)
        columns[:, j] += correlation * columns[:, j - 1]
    return pd.DataFrame(columns).add_prefix("x")


def unequal_groups(rng, n_rows, n_groups):
    """The largest is about five times the smallest."""
    sizes = np.linspace(1, 5, n_groups)
    return rng.choice(n_groups, n_rows, p=sizes / sizes.sum())


# Noise: each function takes a generator, a regressor and the mean, and draws a response.


def normal(sigma):
    return lambda rng, x, mean: rng.normal(mean, sigma)


def heavy_tailed(rng, x, mean):
    return mean + 0.5 * rng.standard_t(3, len(mean)) / np.sqrt(3)


def skewed(rng, x, mean):
    return mean + 0.5 * (rng.lognormal(-0.32, 0.8, len(mean)) - 1)


def wider_at_the_ends(rng, x, mean):
    return rng.normal(mean, 0.15 + 0.7 * np.abs(x))


def growing_with_the_mean(rng, x, mean):
    return rng.normal(mean, 0.27 * mean)


def half_shared(rng, groups):
    """Of variance 1, half of which a group's rows share."""
    shared = rng.normal(size=groups.max() + 1)[groups]
    return (shared + rng.normal(size=len(groups))) / np.sqrt(2)


def autoregression(rng, coefficients, n_rows):
    innovations = rng.normal(size=BURN_IN + n_rows)
    return signal.lfilter([1], [1, *-np.array(coefficients)], innovations)[BURN_IN:]


def responses(draw):
    """One to fit, and the new ones."""
    return draw(), np.array([draw() for _ in range(N_NEW)])


# Curves


def curve(function, noise, regressor=None, formula=POLYNOMIAL, **options):
    regressor = regressor or uniform(100)

    def truth(rng):
        x = regressor(rng)
        mean = function(x)
        y, new = responses(lambda: noise(rng, x, mean))
        data = pd.DataFrame({"x": x, "y": y})
        return Case(formula, data, mean, new, tenths(x), options, ("x", average_slope(function, x)))

    return truth


def wave(x):
    return np.sin(3 * x)


def sampled_wave(rng):
    case = curve(wave, normal(0.5), uniform(200))(rng)
    weights = rng.lognormal(0, 0.7, 200)
    return replace(case, options={"weights": weights}, estimand=None)


def grouped_wave(rng):
    groups = unequal_groups(rng, 400, 25)
    x = (rng.uniform(-1, 1, 25)[groups] + rng.uniform(-1, 1, 400)) / 2
    y, new = responses(lambda: wave(x) + 0.5 * half_shared(rng, groups))
    data = pd.DataFrame({"x": x, "y": y})
    estimand = ("x", average_slope(wave, x))
    return Case(POLYNOMIAL, data, wave(x), new, tenths(x), {"groups": groups}, estimand)


CURVES = {
    "line": curve(lambda x: x, normal(1)),
    "exp(2x)": curve(lambda x: np.exp(2 * x), normal(0.5)),
    "sin(6x), 40 rows": curve(lambda x: np.sin(6 * x), normal(0.5), uniform(40)),
    "1 / (1 + 25x^2)": curve(lambda x: 1 / (1 + 25 * x**2), normal(0.15)),
    "kink, 500 rows": curve(np.abs, normal(0.3), uniform(500)),
    "step": curve(np.sign, normal(0.5)),
    "faint wave": curve(lambda x: x + 0.15 * np.sin(9 * x), normal(0.5)),
    "sin(3x), t noise": curve(wave, heavy_tailed),
}
HARDER_CURVES = {
    "line, 20 rows": curve(lambda x: x, normal(1), uniform(20)),
    "sin(3x), skewed noise": curve(wave, skewed),
    "sin(3x), unequal noise": curve(wave, wider_at_the_ends),
    "sin(3x), sampling weights": sampled_wave,
    "sin(3x), 25 groups": grouped_wave,
    "incomes, growing noise": curve(lambda x: x**0.85, growing_with_the_mean, incomes),
    "incomes, growing noise, ns": curve(
        lambda x: x**1.7, growing_with_the_mean, incomes, SPLINE, degrees=range(1, 9)
    ),
}


# Families

FAMILY_OPTIONS = {
    "binomial": "binomial",
    "poisson": "poisson",
    "overdispersed poisson": "poisson",
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}
FAMILY_DRAWS = {
    "binomial": lambda rng, mean: rng.binomial(1, mean),
    "poisson": lambda rng, mean: rng.poisson(mean),
    "overdispersed poisson": lambda rng, mean: rng.poisson(rng.gamma(1, mean)),
    "gamma": lambda rng, mean: rng.gamma(3, mean / 3),
}


def inverse_link(family, linear):
    if family == "binomial":
        return special.expit(linear)
    return np.exp(linear)


def family_curve(family, n_rows=300):
    return curve(
        lambda x: inverse_link(family, 0.5 + np.sin(2 * x)),
        lambda rng, x, mean: FAMILY_DRAWS[family](rng, mean),
        uniform(n_rows),
        family=FAMILY_OPTIONS[family],
    )


FAMILIES = {family: family_curve(family) for family in FAMILY_DRAWS}


# Terms


def linear(coefficients, n_rows, n_columns, **options):
    def truth(rng):
        data = correlated(rng, n_rows, n_columns)
        mean = data.to_numpy()[:, : len(coefficients)] @ coefficients
        y, new = responses(lambda: rng.normal(mean))
        estimand = ("x0", coefficients[0])
        return Case("y ~ .", data.assign(y=y), mean, new, tenths(mean), options, estimand)

    return truth


def small_subgroup(rng):
    """The 944 voters of the 1996 election study. The 37 who are independent differ by 0.4."""
    voters = public("anes96")
    data = voters[["age", "educ", "income", "TVnews", "selfLR"]]
    is_independent = (voters.PID == 3).to_numpy()
    mean = 0.4 * standardised(voters.educ.to_numpy()) - 0.4 * is_independent
    y, new = responses(lambda: rng.normal(mean))
    data = data.assign(independent=1.0 * is_independent, y=y)
    return Case("y ~ .", data, mean, new, is_independent, estimand=("independent", -0.4))


def level_without_events(rng):
    data = correlated(rng, 240, 2).assign(year=np.repeat(["a", "b", "c"], 80))
    mean = np.exp(1 + 0.4 * data.x0.to_numpy()) * (data.year != "c").to_numpy()
    y, new = responses(lambda: rng.poisson(mean))
    options = {"family": "poisson"}
    estimand = ("x0", 0.4 * mean.mean())
    return Case("y ~ .", data.assign(y=y), mean, new, data.year.to_numpy(), options, estimand)


def additive(rng):
    """Of eight correlated variables, two are curved, one is straight, and the rest are idle."""
    data = correlated(rng, 300, 8)
    x0, x1, x2 = data.to_numpy().T[:3]
    mean = np.tanh(2 * x0) + 0.3 * x1**2 + 0.4 * x2
    y, new = responses(lambda: rng.normal(mean))
    estimand = ("x0", average_slope(lambda x: np.tanh(2 * x), x0))
    idle = [f"ns({name}, d)" for name in data.columns[3:]]
    return Case(SIZES, data.assign(y=y), mean, new, tenths(x0), {}, estimand, idle)


def few_events(rng):
    """A logit on six measures of 250 school districts. Two are curved, and three are idle."""
    names = ["LOWINC", "PERHISP", "AVSALK", "AVYRSEXP", "PERSPENK", "PTRATIO"]
    data = standardised(public("star98")[names].sample(250, random_state=rng, ignore_index=True))
    others = -0.8 + 0.6 * np.tanh(2 * data.AVSALK) + 0.3 * data.PERHISP**2

    def chance(low_income):
        return special.expit(others + low_income).to_numpy()

    x = data.LOWINC.to_numpy()
    y, new = responses(lambda: rng.binomial(1, chance(x)))
    estimand = ("LOWINC", average_slope(chance, x))
    idle = [f"ns({name}, d)" for name in names[3:]]
    options = {"family": "binomial"}
    return Case(SIZES, data.assign(y=y), chance(x), new, tenths(x), options, estimand, idle)


FADING_TERMS = 0.6 / np.arange(1, 13)
TERMS = {
    "3 strong of 12 terms": linear([1, 0, -1, 0, 1], 100, 12),
    "12 fading terms": linear(FADING_TERMS, 100, 12),
    "4 of 150 terms, forward": linear([1, 0, 0.7, 0, 0.5, 0, 0.3], 100, 150, method="forward"),
}
HARDER_TERMS = {
    "voters, a small subgroup": small_subgroup,
    "a level without events": level_without_events,
}
TERMS_AND_SIZES = {
    "terms and sizes, 8 variables": additive,
    "terms and sizes, logit": few_events,
}


# Panels


def panel(n_treated, **options):
    """Thirty units for twenty periods, with AR(1) noise. Some are treated in the last ten."""

    def truth(rng):
        unit, period = np.divmod(np.arange(600), 20)
        treated = 1.0 * ((unit < n_treated) & (period >= 10))
        data = correlated(rng, 600, 3).assign(unit=unit, period=period, D=treated)
        mean = rng.normal(size=30)[unit] + TREATMENT_EFFECT * treated + 0.3 * data.x0.to_numpy()
        noise = np.concatenate([autoregression(rng, [0.8], 20) for _ in range(30)])
        new = rng.normal(mean, 1 / np.sqrt(1 - 0.8**2), (N_NEW, 600))
        return Case(
            "y ~ D + x0 + x1 + x2",
            data.assign(y=mean + noise),
            mean,
            new,
            treated,
            {"keep": ["D"], "absorb": ["unit", "period"], **options},
            ("D", TREATMENT_EFFECT),
            ["x1", "x2"],
        )

    return truth


PANELS = {
    "difference in differences": panel(15),
    "difference in differences, groups": panel(15, groups="unit"),
    "2 treated groups of 30": panel(2, groups="unit"),
}


# Treatments


def treated(ties_to_d, ties_to_y, n_rows, n_columns, kind="plain"):
    def truth(rng):
        data = correlated(rng, n_rows, n_columns)
        columns = data.to_numpy()
        options = {"keep": ["D"], "method": "forward"}
        noise_of_d = rng.normal(size=n_rows)
        noise_of_y = rng.normal(size=n_rows)
        if kind == "grouped":
            options["groups"] = unequal_groups(rng, n_rows, 20)
            noise_of_d = half_shared(rng, options["groups"])
            noise_of_y = half_shared(rng, options["groups"])
        if kind == "unequal":
            noise_of_y *= np.abs(noise_of_d) + 0.3
        d = columns[:, : len(ties_to_d)] @ ties_to_d + noise_of_d
        if kind == "binary":
            d = 1.0 * (d > 0)
        mean = TREATMENT_EFFECT * d + columns[:, : len(ties_to_y)] @ ties_to_y
        data = data.assign(D=d, y=mean + noise_of_y)
        return Case("y ~ .", data, mean, options=options, estimand=("D", TREATMENT_EFFECT))

    return truth


def discontinuity(rng):
    x = rng.uniform(-1, 1, 500)
    mean = np.sin(2 * x) + (x > 0) * (TREATMENT_EFFECT - x**2)
    data = pd.DataFrame({"x": x, "D": 1.0 * (x > 0), "y": rng.normal(mean, 0.3)})
    return Case("y ~ D + poly(x, d)", data, mean, estimand=("D", TREATMENT_EFFECT))


FADING = 1 / np.arange(1, 21)
TREATMENTS = {
    "one confounder, 40 controls": treated([1.3], [0.15, 1], 100, 40),
    "fading ties, 30 controls": treated(FADING, FADING / 2, 150, 30),
    "ten weak ties, 20 controls": treated([0.12] * 10, [0.1] * 10, 200, 20),
    "thirty weak ties, 300 rows": treated([0.08] * 30, [0.06] * 30, 300, 30),
    "binary D": treated([1, 0.5], [0.2, 0.2, 1], 200, 30, "binary"),
    "unequal noise": treated([1, 0.5], [0.2, 0.2, 1], 200, 30, "unequal"),
    "20 groups": treated([1, 0.5], [0.2, 0.2, 1], 400, 30, "grouped"),
    "a discontinuity": discontinuity,
    "mixed ties, 120 controls, 150 rows": treated(
        [0.8, -0.3, 0, 0.25, 0, 0.5], [0.1, 0.4, 0, 0.3, 1], 150, 120
    ),
    "fading ties, 200 controls, 100 rows": treated(FADING**2, FADING**2, 100, 200),
    "moderate ties, 200 controls, 100 rows": treated([0.4, 0, 0] * 3, [0.3, 0, 0] * 3, 100, 200),
    "opposed ties, 200 controls, 100 rows": treated([0.4, 0, 0] * 3, [-0.3, 0, 0] * 3, 100, 200),
    "six faint ties, 200 controls, 100 rows": treated([0.3, 0, 0] * 6, [0.25, 0, 0] * 6, 100, 200),
}


# Searches in which only the first regressor matters


def only_first(data, y, **options):
    return Case(
        "y ~ .", data.assign(y=y), None, options=options, false_terms=list(data.columns[1:])
    )


def null_with_noise(noise):
    def truth(rng):
        data = correlated(rng, 100, 12)
        return only_first(data, noise(rng, data.x1.to_numpy(), data.x0.to_numpy()))

    return truth


def null_in_groups(rng):
    groups = rng.integers(0, 25, 100)
    data = correlated(rng, 100, 12).assign(x1=rng.normal(size=25)[groups])
    return only_first(data, data.x0 + half_shared(rng, groups), groups=groups)


def null_in_family(family):
    def truth(rng):
        data = correlated(rng, 150, 8)
        y = FAMILY_DRAWS[family](rng, inverse_link(family, 0.7 * data.x0))
        return only_first(data, y, family=FAMILY_OPTIONS[family])

    return truth


def null_among_states(rng):
    """The fifty states and the District of Columbia, which is far from them all."""
    data = standardised(public("statecrime"))
    first = data.iloc[:, 0]
    return only_first(data, rng.normal(first, 0.3 + data.poverty.abs()))


def null_in_time(coefficients, is_count=False):
    def truth(rng):
        data = pd.DataFrame({f"x{j}": 0.6 * autoregression(rng, [0.8], 200) for j in range(6)})
        y = data.x0 + autoregression(rng, coefficients, 200)
        if is_count:
            counts = rng.poisson(np.exp(1 + 0.3 * y))
            return only_first(data, counts, time=np.arange(200), family="poisson")
        return only_first(data, y, time=np.arange(200))

    return truth


NULLS = {
    "normal": null_with_noise(normal(1)),
    "heavy tails": null_with_noise(heavy_tailed),
    "unequal noise": null_with_noise(wider_at_the_ends),
    "states, unequal noise": null_among_states,
    "25 groups": null_in_groups,
    **{family: null_in_family(family) for family in FAMILY_DRAWS},
    "AR(1) series": null_in_time([0.7]),
    "AR(2) series": null_in_time([0.3, 0.5]),
    "count series": null_in_time([0.7], is_count=True),
}


# Trends and lags


def trend(function, rho, n_rows):
    """A function of time, which runs from -1 to 1 over the rows, with AR(1) errors."""

    def truth(rng, n_future=0):
        x = np.arange(n_rows + n_future)
        mean = function(2 * x / n_rows - 1)
        y, new = responses(lambda: mean + autoregression(rng, [rho], len(x)))
        estimand = ("x", average_slope(lambda x: function(2 * x / n_rows - 1), x))
        return Case(POLYNOMIAL, pd.DataFrame({"x": x, "y": y}), mean, new, tenths(x), {}, estimand)

    return truth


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
