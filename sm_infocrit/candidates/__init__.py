"""A family of models on one sample, scored for any response."""
