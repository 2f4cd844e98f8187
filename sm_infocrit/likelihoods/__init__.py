"""How sets of columns are fitted and scored. A likelihood owns its criteria, and no search knows which it has."""
