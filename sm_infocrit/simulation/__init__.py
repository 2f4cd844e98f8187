"""Optimism from first principles: exact decompositions and simulations."""
