"""The result of any selection."""

import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing, one_of, suggestion
from ..candidates import storage
from ..candidates.base import Candidates
from ..fits.least_squares import LeastSquares
from ..formulas.curve import sweep
from ..formulas.sample import Sample
from ..formulas.storage import FORMAT, check_format
from ..numerics.criteria import CRITERIA, QUANTITIES
from ..reporting.criterion_plots import plot_dots, ranking
from ..reporting.fit_plots import plot_curve, plot_observed_against_fitted
from ..reporting.summary import Summary
from ..reporting.tables import label_texts, selection_summary
from ..simulation.after_selection import simulate_selection
from . import notes
from .assessment import Assessment

_LIKELIHOOD_CRITERIA = [name for name in CRITERIA if QUANTITIES[name].scale == "likelihood"]


class Selection:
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

    _title = "Model comparison"

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._fits: dict[int, Any] = {}
        self._winner = candidates.preferred(self.criterion)
        if self._winner < 0:
            raise ValueError(
                f"No candidate has a value of {self.criterion} on these {self.nobs:,} rows. "
                f"{notes.why_undefined(candidates, self.criterion)} Use smaller models, more rows or another criterion."
            )

    @property
    def criterion(self) -> str:
        return self._candidates.options.criterion

    @property
    def nobs(self) -> int:
        return self._candidates.sample.nobs

    @property
    def n_dropped(self) -> int:
        return self._candidates.sample.n_dropped

    @cached_property
    def table(self) -> pd.DataFrame:
        return self._fresh_table()

    @cached_property
    def winners(self) -> pd.Series:
        labels = self._candidates.labels.to_flat_index()[list(self._preferred.values())]
        return pd.Series(labels, list(self._preferred), name="winner")

    @cached_property
    def notes(self) -> list[str]:
        return list(self._write_notes())

    @property
    def best(self) -> Any:
        return self._fit(self._winner)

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
        labels = self._candidates.labels.tolist()
        if label not in labels:
            raise ValueError(f"{brief(label)} is not a row of the table, which has {listing(map(repr, labels))}.")
        return self._fit(labels.index(label))

    def coefficient(self, name: str) -> pd.DataFrame:
        """How one estimate moves across the candidates. Each is fitted for this.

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
        candidates = self._candidates
        estimates, known, aliased = np.full((len(candidates.labels), 2), np.nan), set(), []
        for position in range(len(estimates)):
            names = [text for _, text in candidates.named_columns(position)]
            known.update(names)
            if (spellings := self._spellings(name, position)).intersection(names):
                fit = self._fits.get(position) or candidates.fit(position)
                column = next(column for column, text in enumerate(fit.model.exog_names) if text in spellings)
                if LeastSquares(fit).identifies(column):
                    estimates[position] = np.asarray(fit.params)[column], np.asarray(fit.bse)[column]
                else:
                    aliased.append(self._labels[position])
        if aliased:
            message = f"{name} is a combination of other columns in {listing(aliased)}, so it has no estimate there."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        elif np.isnan(estimates).all():
            raise ValueError(
                f"No candidate has a regressor {name!r}. They have "
                f"{listing(sorted(known))}.{suggestion(str(name), known)}"
            )
        return pd.DataFrame(estimates, candidates.labels, ["coef", "std_err"])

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
        values, best = self._candidates.columns[criterion], self._candidates.preferred(criterion)
        if best < 0:
            raise ValueError(
                f"No candidate has a value of {criterion}. {notes.why_undefined(self._candidates, criterion)}"
            )
        is_exact = np.isinf(values[best])
        weights = np.arange(len(values)) == best if is_exact else np.nan_to_num(np.exp((values[best] - values) / 2))
        return pd.Series(weights / weights.sum(), self._candidates.labels, name=f"{criterion}_weight")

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

        It redraws the response about the chosen fit, repeats the whole selection on each draw, and adds the
        optimism of that to the training error. It refuses `groups`, and a response among the regressors.

        Parameters
        ----------
        n_draws : int, default 1000
        rng : int or numpy.random.Generator, optional
            A seed or a generator, as in SciPy.
        mean : array_like, optional
            Draw about this instead: one value for each row of the data, or for each row fitted.
        sigma2 : float, optional
            Draw with this variance instead of the chosen model's. The criterion does not learn of it.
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
        estimate, frequencies = simulate_selection(self._candidates, self._winner, n_draws, rng, mean, sigma2, progress)
        row = {name: values[self._winner].item() for name, values in self._candidates.columns.items()}
        return Assessment(
            **vars(estimate),
            error=row["mse"] + estimate.optimism,
            frequencies=frequencies,
            chosen=self._chosen,
            n_params=row["n_params"],
            cp=row["cp"],
            criterion=self.criterion,
            n_draws=n_draws,
        )

    def summary(self) -> Summary:
        """The choice, the main criteria and the notes, with `as_text`, `as_html` and `as_latex`.

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> print(ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).summary())
                                        Degree selection
        ...
        Chosen:  degree 6, by cp
        ...
        """
        facts = [*self._facts(), ("Rows", _describe_rows(self._candidates.sample))]
        options = self._candidates.options
        if options.sigma2 is not None:
            facts.append(
                (
                    "Noise",
                    "the largest model's variance"
                    if options.sigma2 == "largest"
                    else f"known variance {options.sigma2:g}",
                )
            )
        if options.dk_params:
            facts.append(("Counting", f"aic and bic add {options.dk_params} to n_params"))
        heading, labels = self._row_labels()
        table = self._fresh_table()
        return selection_summary(
            self._title, facts, labels, heading, table, self.criterion, self._preferred, self.notes
        )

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
        wanted = (
            self._plotted_by_default() if criteria is None else [criteria] if isinstance(criteria, str) else criteria
        )
        names = list(dict.fromkeys(one_of(name, "criterion", self._candidates.columns) for name in wanted))
        if not names:
            raise ValueError("criteria is empty. Name at least one column of the table.")
        return self._plot(self._fresh_table(), names, ax)

    def plot_fit(self, ax: Any = None) -> Any:
        """Draw the data with the chosen curve and its 95% confidence band, which ignores the search.

        Other regressors are held at their means, and factors at their most common level. Where no single
        variable gives a curve, as with lags, it draws observed against fitted values.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).plot_fit().axes[0].get_title()
        'y ~ poly(x, 6)'
        """
        fit, candidates = self.best, self._candidates
        model, rows = fit.model, LeastSquares(fit).rows
        title = str(getattr(model, "formula", self._labels[self._winner]))
        curve = sweep(model, candidates.snapshot, candidates.sample, self._varying_factors())
        if curve is None:
            return plot_observed_against_fitted(
                model.endog[rows], np.asarray(fit.fittedvalues)[rows], model.endog_names, title, ax
            )
        prediction = fit.get_prediction(curve.exog, transform=False, weights=1.0)
        label = "fit, other regressors at typical values" if curve.holds_others else "fit"
        axis_labels = curve.variable, model.endog_names
        fitted, band = prediction.predicted_mean, prediction.conf_int()
        return plot_curve(curve.observed, model.endog[rows], curve.grid, fitted, band, axis_labels, title, label, ax)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "candidates": storage.store(self._candidates),
            "winner": self._winner,
            "notes": self.notes,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state)
        self._candidates, self._winner, self._fits = storage.restore(state["candidates"]), state["winner"], {}
        self.notes = state["notes"]

    def _fresh_table(self) -> pd.DataFrame:
        return pd.DataFrame(self._candidates.columns, self._candidates.labels.copy())

    def _fit(self, position: int) -> Any:
        if position not in self._fits:
            self._fits[position] = self._candidates.fit(position)
        return self._fits[position]

    @property
    def _chosen(self) -> Any:
        return self._candidates.labels.tolist()[self._winner]

    @cached_property
    def _preferred(self) -> dict[str, int]:
        positions = {name: self._candidates.preferred(name) for name in CRITERIA if name in self._candidates.columns}
        return {name: position for name, position in positions.items() if position >= 0}

    # What the three kinds of selection do differently. These defaults are those of `compare`.

    @cached_property
    def _labels(self) -> list[str]:
        """Each candidate as a sentence names it."""
        return [
            repr(label) if isinstance(label, str) else f"model {label}" for label in self._candidates.labels.tolist()
        ]

    def _row_labels(self) -> tuple[str, list[str]]:
        index = self._candidates.labels
        return ", ".join(index.names), label_texts(index)

    def _facts(self) -> list[tuple[str, str]]:
        return [("Chosen", f"{self._labels[self._winner]}, by {self.criterion}")]

    def _write_notes(self) -> Iterator[str]:
        yield from notes.sample_notes(self._candidates)
        yield from self._search_notes()
        yield from notes.disagreement_notes(self.criterion, self._preferred, self._labels)
        yield from notes.undefined_notes(self._candidates, self._labels)
        yield from notes.partialling_notes(self._candidates)
        yield from notes.precision_notes(self._candidates, self._labels)
        yield from notes.winner_notes(self._candidates, self._winner)

    def _search_notes(self) -> Iterator[str]:
        return iter(())

    def _spellings(self, name: str, position: int) -> set[str]:
        return {name}

    def _varying_factors(self) -> list[str]:
        return []

    def _plotted_by_default(self) -> list[str]:
        return [self.criterion]

    def _plot(self, table: pd.DataFrame, names: list[str], ax: Any) -> Any:
        order = ranking(table, self.criterion, self._winner)
        return plot_dots(table, label_texts(table.index), names, self._preferred, order, ax)


def _describe_rows(sample: Sample) -> str:
    parts = [f"{sample.nobs:,}"]
    if sample.weights is not None:
        parts.append("weighted")
    if sample.group_labels is not None:
        parts.append(f"in {len(sample.group_labels):,} groups")
    if sample.n_dropped:
        parts.append(f"after {sample.n_dropped:,} dropped")
    return ", ".join(parts)
