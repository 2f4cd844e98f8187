"""A chosen model as an ordinary statsmodels result."""
