"""How sets of columns are fitted and scored: least squares, AR(1) errors and GLMs."""
