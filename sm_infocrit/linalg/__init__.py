"""Arrays only: criterion formulas, the polynomial basis, factorization and searches."""
