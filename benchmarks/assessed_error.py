"""How close the least Cp and the assessed error come to the true error of the model that Cp picks."""

import sys

import numpy as np
import pandas as pd

import sm_infocrit as ic

N_DATA_SETS = 4000


def curves():
    teaching = ic.datasets.load_curve()
    yield "teaching curve, 30 rows", teaching.x.to_numpy(), teaching.f.to_numpy(), 0.01
    x = np.linspace(0, 3, 100)
    yield "sin(3x), 100 rows", x, np.sin(3 * x), 0.5
    x = np.linspace(-1, 1, 60)
    yield "1 / (1 + 25x^2), 60 rows", x, 1 / (1 + 25 * x**2), 0.1


def errors(x, mean, sigma, rng):
    selection = ic.select_degree("y ~ poly(x, d)", {"x": x, "y": mean + rng.normal(0, sigma, len(x))})
    true_error = sigma**2 + np.mean((selection.best.fittedvalues - mean) ** 2)
    return true_error, selection.table.cp.min(), selection.assess(n_draws=200, rng=rng).error


if __name__ == "__main__":
    rng, rows = np.random.default_rng(0), {}
    for name, *curve in curves():
        true, cp, assessed = np.array([errors(*curve, rng) for _ in range(N_DATA_SETS)]).T
        spread = (assessed - true).std() / N_DATA_SETS**0.5
        rows[name] = np.array([cp.mean() - true.mean(), assessed.mean() - true.mean(), spread]) / true.mean()
    table = pd.DataFrame(rows, ["least cp", "assessed", "std error"]).T
    print("Mean estimate relative to the mean true error:")
    print(table.to_string(float_format="{:+.1%}".format))
    sys.exit(int(table.assessed.abs().max() > 0.05))
