"""One statsmodels result: the mixin functions, the identity check and raw coefficients."""
