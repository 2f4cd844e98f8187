"""The three ways of choosing a model, and the Selection that each returns."""
