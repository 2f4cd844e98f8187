"""Choose a curve for Engel's 235 households, and report its error and band after the choice."""

import pandas as pd
import statsmodels.api as sm

import sm_infocrit as ic

households = sm.datasets.engel.load_pandas().data
selection = ic.select_degree("np.log(foodexp) ~ ns(income, d)", households)
print(selection.summary(), end="\n\n")
print(selection.cross_validate(rng=0), end="\n\n")

incomes = pd.DataFrame({"income": [500, 1000, 2000]}, index=[500, 1000, 2000])
print(
    "Log food spending by income, with 95% limits:", selection.intervals(incomes).round(2), sep="\n"
)
