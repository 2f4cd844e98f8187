"""The search of `select_terms`: the subsets of terms, how they are scored, and how searched."""
