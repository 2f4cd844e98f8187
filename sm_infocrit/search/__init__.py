"""Requests that can run on any rows: a grid of sizes, a list of models, or the subsets of some terms."""
