"""What differs for the rows of a Dask DataFrame, which are read a partition at a time."""
