"""Example data."""

from importlib.resources import as_file, files

import pandas as pd

__all__ = ["load_colleges", "load_curve", "load_elections"]


def load_curve() -> pd.DataFrame:
    """A teaching example whose true mean is known.

    Returns
    -------
    DataFrame
        30 rows of `x`, the true mean `f`, and `y`: `f` plus Gaussian noise with standard deviation
        0.01, from R's ``set.seed(123); rnorm(30, 0, 0.01)``.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> ic.datasets.load_curve().shape
    (30, 3)
    """
    return _read("curve.csv")


def load_colleges() -> pd.DataFrame:
    """A panel of 6,249 US colleges in six years from 2007 to 2014.

    From the US Department of Education's College Scorecard, by way of the Urban Institute's
    Education Data Portal and Nick Huntington-Klein's causaldata package (MIT licence). Incomplete
    rows are left out.

    Returns
    -------
    DataFrame
        By `college` and `year`, for aided students ten years after entry: median `earnings` in
        dollars, and the numbers `working` and `not_working`.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> ic.datasets.load_colleges().shape
    (31190, 5)
    """
    return _read("colleges.csv.gz")


def load_elections() -> pd.DataFrame:
    """Elections to the US House and how the winners voted, for a regression discontinuity.

    From Lee, Moretti and Butler (2004), "Do Voters Affect or Elect Policies?", by way of Nick
    Huntington-Klein's causaldata package (MIT licence). Incomplete rows are left out.

    Returns
    -------
    DataFrame
        By `district` and election `year`: the member's ADA `score`, where higher is more liberal;
        the Democrats' share of the vote less a half, `margin`; and `democrat`, 1 if they won.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> ic.datasets.load_elections().shape
    (13577, 5)
    """
    return _read("elections.csv.gz")


def _read(name: str) -> pd.DataFrame:
    with as_file(files(__name__) / name) as path:
        return pd.read_csv(path)
