"""The candidates and how the best is found: among sizes, listed models or subsets of terms."""
