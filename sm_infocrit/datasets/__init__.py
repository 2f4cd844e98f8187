"""Example data."""

from importlib.resources import files

import pandas as pd

__all__ = ["load_curve"]


def load_curve() -> pd.DataFrame:
    """A teaching example whose true mean is known.

    Returns
    -------
    DataFrame
        30 rows of `x`, the true mean `f`, and `y`: `f` plus Gaussian noise with standard deviation 0.01,
        from R's ``set.seed(123); rnorm(30, 0, 0.01)``.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> ic.datasets.load_curve().shape
    (30, 3)
    """
    with (files(__name__) / "curve.csv").open() as file:
        return pd.read_csv(file)
