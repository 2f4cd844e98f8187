"""Coefficients, slopes and contrasts after the choice, and the result that they share."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ..arguments import listing
from ..inference.effects import Estimates, checked_names, coefficients, model_for
from ..inference.reference import Reference, omitted_time_notes, require
from ..inference.slopes import average_contrast, average_slopes
from ..reporting.effect_plot import plot_estimates
from ..reporting.summary import Report, Summary
from ..reporting.tables import formatted, label_texts, p_value
from ..searches.note import bearing_on_effect
from ..searches.run import Outcome

_FIGURES = ["coef", "std_err", "ci_lower", "ci_upper", "pvalue"]
_METHODS = {
    "reference": "the reference model, which has too much room for the search to bias it",
    "double selection": (
        "double selection, which keeps the controls that predict the response and those that "
        "predict the regressor"
    ),
}
_REMEDIES = {
    "effect": (
        "If several terms use the variable, call slopes. If the term has a column for every level "
        "of a factor, leave a base level, as C(t) * treated does."
    ),
    "slope": "Name other variables or values, or leave out the terms that repeat it.",
    "contrast": "Set values that occur together, or leave out the terms that repeat it.",
}


@dataclass(frozen=True, repr=False, eq=False)
class Effect(Report):
    """What `Selection.effect`, `slopes` and `contrast` return.

    Attributes
    ----------
    coef, std_err, ci_lower, ci_upper, pvalue : float or Series
        Floats for one estimate, and Series for several. They can also be read as items. Each
        interval and p-value is for its own estimate, with no adjustment for the others.
    table : DataFrame
        Those five, with a row for each estimate.
    name : str
        What was asked for.
    meaning : str
        What is estimated, in words.
    formula : str
        The model that it was estimated in.
    method : {"reference", "double selection"}
        How that model was found.
    alpha : float
    cov_type : str
    notes : tuple of str
        What to know before trusting the estimates.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> import sm_infocrit as ic
    >>> data = sm.datasets.stackloss.load_pandas().data
    >>> ic.select_terms("STACKLOSS ~ .", data).slopes().table.coef.round(2).to_dict()
    {'AIRFLOW': 0.72, 'WATERTEMP': 1.3, 'ACIDCONC': -0.15}
    """

    coef: Any
    std_err: Any
    ci_lower: Any
    ci_upper: Any
    pvalue: Any
    name: str
    formula: str
    alpha: float
    cov_type: str
    # A pickle of format 2 lacks the rest, and so gets these values.
    method: str = "double selection"
    meaning: str = "the regressor's coefficient"
    notes: tuple[str, ...] = ()
    _kind: str = "effect"
    _errors: str = ""
    _labels: pd.Index | None = None

    @property
    def table(self) -> pd.DataFrame:
        labels = self._labels
        if labels is None:
            labels = pd.Index([self.name], name="regressor")
        return pd.DataFrame({name: np.ravel(getattr(self, name)) for name in _FIGURES}, labels)

    def __getitem__(self, key: Any) -> Any:
        table = self.table
        if len(table) == 1:
            return table.iloc[0].loc[key]
        return table[key]

    def summary(self) -> Summary:
        """The estimates, what they mean, and the model that they come from."""
        table = self.table
        facts = [
            ("Estimate", self.meaning),
            ("Method", _METHODS[self.method]),
            ("Model", self.formula),
            ("Errors", self._errors or self.cov_type),
            ("Interval", self._level),
        ]
        header = [", ".join(map(str, table.index.names)), *_FIGURES]
        labels = table.index
        if labels.dtype.kind == "f":
            labels = labels.map("{:.6g}".format)
        rows = []
        for label, figures in zip(label_texts(labels), table.to_numpy(), strict=True):
            rows.append([label, *formatted(figures[:-1], 4, alike=False), p_value(figures[-1])])
        return Summary(self._title.capitalize(), facts, header, rows, [], list(self.notes))

    def plot(self, ax: Any = None) -> Any:
        """Draw the estimates with their intervals.

        Slopes at several values are drawn along them. So are the coefficients of a factor whose
        levels are numbers, as in an event study. Other estimates are listed.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> selection.slopes("x", at=[0.5, 1.0, 1.5]).plot().axes[0].get_xlabel()
        'x'
        """
        table = self.table
        quantity = self._kind
        if self._kind == "slope" and "variable" not in table.index.names:
            quantity = f"slope in {self.name}"
        return plot_estimates(table, f"{quantity}, with {self._level} interval", ax)

    @property
    def _level(self) -> str:
        return f"{100 * (1 - self.alpha):g}%"

    @property
    def _title(self) -> str:
        if np.ndim(self.coef):
            return f"{self._kind}s"
        return self._kind


def effects(
    outcome: Outcome, reference: Reference | None, notes: Sequence[str], names: Any, alpha: float
) -> Effect:
    names = checked_names(names)
    method = "reference" if reference else "double selection"
    reference = model_for(outcome, reference, names)
    estimates = coefficients(outcome, reference.predictor, names)
    return _result("effect", estimates, reference, notes, alpha, method)


def slopes(
    outcome: Outcome,
    reference: Reference | None,
    notes: Sequence[str],
    variables: Any,
    at: Any,
    alpha: float,
) -> Effect:
    reference = require(reference, "slopes")
    estimates = average_slopes(outcome, reference.predictor, variables, at)
    return _result("slope", estimates, reference, notes, alpha)


def contrast(
    outcome: Outcome,
    reference: Reference | None,
    notes: Sequence[str],
    a: Any,
    b: Any,
    alpha: float,
) -> Effect:
    reference = require(reference, "contrast")
    estimates = average_contrast(outcome, reference.predictor, a, b)
    return _result("contrast", estimates, reference, notes, alpha)


def _result(
    kind: str,
    estimates: Estimates,
    reference: Reference,
    notes: Sequence[str],
    alpha: float,
    method: str = "reference",
) -> Effect:
    formula = reference.predictor.model.formula
    remarks = [*estimates.remarks, *bearing_on_effect(notes)]
    is_estimable = estimates.is_estimable
    if not is_estimable.all():
        message = (
            f"The data cannot tell the {kind} for "
            f"{listing(label_texts(estimates.labels[~is_estimable]))} from the other terms of the "
            "model: they explain it entirely, or it needs a combination of levels that no row has."
        )
        if not is_estimable.any():
            raise ValueError(f"{message} The model is {formula}. {_REMEDIES[kind]}")
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        remarks.insert(0, message)

    labels = label_texts(estimates.labels)
    tests = {labels[row]: estimates.gradients[[row]] for row in np.flatnonzero(is_estimable)}
    remarks += omitted_time_notes(reference, tests, alpha)

    values = np.where(is_estimable, estimates.values, np.nan)
    std_errors, dfs = reference.std_errors(estimates.gradients)
    std_errors = np.where(is_estimable, std_errors, np.nan)
    half_widths = stats.t.isf(alpha / 2, dfs) * std_errors
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has no error
        pvalues = 2 * stats.t.sf(np.abs(values) / std_errors, dfs)
    columns = [values, std_errors, values - half_widths, values + half_widths, pvalues]
    figures: dict[str, Any] = {}
    for figure, column in zip(_FIGURES, columns, strict=True):
        if len(column) == 1:
            figures[figure] = float(column[0])
        else:
            figures[figure] = pd.Series(column, estimates.labels, name=figure)
    return Effect(
        **figures,
        name=estimates.name,
        formula=formula,
        alpha=alpha,
        cov_type=reference.covariance.kind,
        method=method,
        meaning=estimates.meaning,
        notes=tuple(map(str, remarks)),
        _kind=kind,
        _errors=reference.description,
        _labels=estimates.labels,
    )
