"""The result of any selection."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import one_of
from ..draws import generator
from ..inference.coefficient import coefficient_table
from ..inference.predictor import Predictor, candidate
from ..numerics.criteria import CRITERIA, QUANTITIES
from ..reporting.summary import Report, Summary
from ..results.build import result_of
from ..searches.base import preferred
from ..searches.run import Outcome
from ..storage.format_1 import read_record_1
from ..storage.selections import Record, read_record, write_record
from ..storage.values import format_of
from .assessment import Assessment, assess
from .fit_plot import plot_chosen
from .views import view_of

_LIKELIHOOD_CRITERIA = [name for name in CRITERIA if QUANTITIES[name].scale == "likelihood" and name != "ebic"]


class Selection(Report):
    """Candidates scored on one sample, and the one chosen.

    `select_degree`, `compare` and `select_terms` return one. It holds a copy of the columns used, so later
    changes to the data do not reach it, and it pickles.

    Attributes
    ----------
    table : DataFrame
        A row for each candidate and a column for each quantity.
    criterion : str
        What chose.
    nobs, n_dropped : int
        Rows fitted, and rows left out for all candidates.
    winners : Series
        The row of `table` that each criterion prefers.
    best : RegressionResults
        The chosen model, fitted by statsmodels on first use.
    notes : list of str
        What to know before trusting the choice.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
    >>> selection.winners[["cp", "bic", "loocv"]].to_dict()
    {'cp': 6, 'bic': 6, 'loocv': 5}
    """

    def __init__(self, outcome: Outcome) -> None:
        n_groups = len(labels) if (labels := outcome.encoding.groups()[1]) is not None else 0
        self._record = Record(outcome.request, outcome.scores, outcome.covariance, outcome.encoding.nobs, n_groups)
        self._outcome = outcome
        self._fits: dict[int, Any] = {}

    @property
    def criterion(self) -> str:
        return self._record.scores.criterion

    @property
    def nobs(self) -> int:
        return self._record.nobs

    @property
    def n_dropped(self) -> int:
        return len(self._record.request.dataset) - self.nobs

    @cached_property
    def table(self) -> pd.DataFrame:
        return view_of(self._record).table()

    @cached_property
    def winners(self) -> pd.Series:
        positions = view_of(self._record).preferred()
        labels = self._record.scores.labels.to_flat_index()[list(positions.values())]
        return pd.Series(labels, list(positions), name="winner")

    @cached_property
    def notes(self) -> list[str]:
        return view_of(self._record).notes(self._outcome)

    @property
    def best(self) -> Any:
        return self._fit(self._record.scores.winner)

    def fit(self, label: Any) -> Any:
        """Fit one candidate with statsmodels, on the sample of the table.

        Parameters
        ----------
        label
            An entry of ``table.index``.

        Returns
        -------
        RegressionResults

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).fit(2).model.formula
        'y ~ poly(x, 2)'
        """
        return self._fit(view_of(self._record).position(label))

    def coefficient(self, name: str) -> pd.DataFrame:
        """How one estimate moves across the candidates.

        A regressor that interacts with `poly` is read at x = 0, as `raw_coefficients` gives it; so is one that
        interacts with a spline whose range holds 0.

        Parameters
        ----------
        name : str
            As in ``best.params``. It may hold a placeholder, as ``"lags(x, q)[0]"`` does.

        Returns
        -------
        DataFrame
            `coef` and `std_err` by candidate; NaN where the model lacks the regressor or cannot identify it.

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import sm_infocrit as ic
        >>> data = sm.datasets.grunfeld.load_pandas().data
        >>> selection = ic.select_degree("invest ~ value + poly(capital, d)", data, degrees=[1, 2])
        >>> selection.coefficient("value").coef.round(3).tolist()
        [0.115, 0.11]
        """
        return coefficient_table(self._outcome, name)

    def model_weights(self, criterion: str = "aic") -> pd.Series:
        """Akaike weights: exp(-criterion / 2), scaled to sum to 1.

        Parameters
        ----------
        criterion : {"aic", "aicc", "bic", "hqic"}

        Returns
        -------
        Series
            By candidate; 0 where the criterion is undefined.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve(), degrees=[5, 6])
        >>> selection.model_weights().round(2).tolist()
        [0.22, 0.78]
        """
        criterion = one_of(criterion, "criterion for model weights", _LIKELIHOOD_CRITERIA)
        scores = self._record.scores
        values, best = scores.table[criterion], preferred(scores.table, criterion)
        if best < 0:
            raise ValueError(f"No candidate has a value of {criterion}. {scores.undefined.get(criterion, '')}")
        is_exact = np.isinf(values[best])
        weights = np.arange(len(values)) == best if is_exact else np.nan_to_num(np.exp((values[best] - values) / 2))
        return pd.Series(weights / weights.sum(), scores.labels, name=f"{criterion}_weight")

    def assess(
        self,
        *,
        n_draws: int = 1000,
        rng: Any = None,
        mean: Any = None,
        sigma2: float | None = None,
        progress: bool = True,
    ) -> Assessment:
        """Estimate the chosen model's error with the search paid for; the least Cp of many is too low.

        It perturbs the response, repeats the whole selection on each draw, and adds the optimism of that to the
        training error. The result is for new y at the same x. It refuses `groups`, and a response among the
        regressors.

        Parameters
        ----------
        n_draws : int, default 1000
        rng : int or numpy.random.Generator, optional
            A seed or a generator, as in SciPy.
        mean : array_like, optional
            Draw about this true mean instead: one value for each row of the data, or for each row fitted.
        sigma2 : float, optional
            The noise variance, in place of the largest model's. The criterion does not learn of it.
        progress : bool, default True
            Show a bar after two seconds.

        Returns
        -------
        Assessment

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> selection.assess(rng=0).error > selection.best.cp
        True
        """
        return assess(self._outcome, self.notes, n_draws, generator(rng), mean, sigma2, progress)

    def summary(
        self, *, columns: str | Sequence[str] | None = None, digits: int | None = None, title: str | None = None
    ) -> Summary:
        """The choice, the main criteria and the notes, with `as_text`, `as_html` and `as_latex`.

        Parameters
        ----------
        columns : str or list of str, optional
            Columns of `table`, in the order to show them. By default the main ones that fit the page.
        digits : int, optional
            Significant digits, from 1 to 15.
        title : str, optional

        Returns
        -------
        Summary

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> print(ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).summary())
                                        Degree selection
        ...
        Chosen:  degree 6, by cp
        ...
        """
        return view_of(self._record).summary(lambda: self._outcome, self.notes, columns, digits, title)

    def plot(self, criteria: str | Sequence[str] | None = None, ax: Any = None) -> Any:
        """Draw the criteria by candidate.

        Degrees get lines, a two-way grid a heat map, compared models ranked dots, and a search over terms the
        terms of each model beside its dot.

        Parameters
        ----------
        criteria : str or list of str, optional
            Columns of `table`. By default the criterion that chose, for degrees with its usual companions.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> figure = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).plot(["aic", "bic"])
        >>> figure.axes[0].get_xlabel()
        'degree'
        """
        return view_of(self._record).plot(criteria, ax)

    def plot_fit(self, ax: Any = None, *, x: str | None = None, by: str | None = None) -> Any:
        """Draw the data with the chosen curve and its 95% band from `intervals`.

        Other regressors are held at their means and factors at their most common level, and the points are then
        partial residuals. A time series is drawn against time. Where no single variable gives a curve, it draws
        observed against fitted values.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
        x : str, optional
            The variable to draw along. By default the one whose degree was chosen, or the only one.
        by : str, optional
            A variable with up to 12 values, each of which gets a curve over its own range of `x`. By default the
            dummies and factors that interact with `x`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).plot_fit().axes[0].get_title()
        'y ~ poly(x, 6)'
        """
        return plot_chosen(self._outcome, self._predictor, x, by, ax)

    def __getstate__(self) -> dict[str, Any]:
        return write_record(self._record) | {"notes": self.notes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._record = read_record_1(state) if format_of(state) == 1 else read_record(state)
        self._fits, self.notes = {}, state["notes"]

    @cached_property
    def _outcome(self) -> Outcome:
        """Set when the selection runs; after unpickling, the encoding is learnt again."""
        return self._record.outcome()

    @cached_property
    def _predictor(self) -> Predictor:
        return candidate(self._outcome, self._record.scores.winner)

    def _fit(self, position: int) -> Any:
        if position not in self._fits or self._fits[position].model.exog is None:  # as after remove_data()
            is_chosen = position == self._record.scores.winner
            predictor = self._predictor if is_chosen else candidate(self._outcome, position)
            self._fits[position] = result_of(self._outcome, position, predictor)
        return self._fits[position]

    @property
    def _chosen(self) -> Any:
        return self._record.scores.labels.tolist()[self._record.scores.winner]
