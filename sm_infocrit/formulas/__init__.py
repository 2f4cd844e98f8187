"""The only place that knows patsy: transforms, placeholders, the sample, and models for statsmodels."""
