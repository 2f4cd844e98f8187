"""Choose the degree of a trend in the Nile's annual flow, 1871 to 1970."""

import statsmodels.api as sm

import sm_infocrit as ic

nile = sm.datasets.nile.load_pandas().data
selection = ic.select_degree("volume ~ poly(year, d)", nile)
print(selection.summary())

fit = selection.best  # an ordinary statsmodels result
print(f"\nTraining error {fit.ssr / fit.nobs:,.0f} + optimism {fit.optimism:,.0f} = Cp {fit.cp:,.0f}")
print(f"Expected error once the search is counted too: {selection.assess(rng=0).error:,.0f}")
