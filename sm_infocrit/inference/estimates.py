"""The `Effect` that reports coefficients, slopes and contrasts, and the errors that it gets."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ..arguments import NotHeldError, brief, counted, listing
from ..formulas.absorption import plain_name
from ..linalg.arrays import EPS, TINY, Floats
from ..linalg.satterthwaite import SamplingErrors
from ..report.plots import plot_estimates
from ..report.summary import Report, Summary, formatted, label_texts, p_value
from ..search.note import bearing_on_effect
from .reference import Estimator, Reference, omitted_time_notes

_FIGURES = ["coef", "std_err", "ci_lower", "ci_upper", "pvalue"]
ONE_UNIT = "for one unit more of the regressor, with the model's other columns held fixed"
_METHODS = {
    "reference": "a fit of all the terms offered, whichever of them the search kept",
    "double selection": "a fit of the controls that predict the response or the regressor",
}
_PLURALS = {"ratio of means": "ratios of means"}
_STEP = 1e-4  # of the differences in `transform`, in standard errors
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
    cov : DataFrame
        The covariance of the estimates.
    ratios : DataFrame
        For estimates on the scale of a logit or log link, the odds, rate or risk `ratio`, which is
        exp(coef), with its `ci_lower` and `ci_upper`, and the `pvalue` for a ratio of 1.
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
    _ratio_name: str | None = None
    # And one of format 3 lacks these.
    _smoothed: str = ""  # the variables whose curves were smoothed
    _n_places: int = 1
    _joint: tuple[SamplingErrors, Floats] | None = None  # see `_joint_errors`
    _sample: dict[str, Any] | None = None

    @property
    def table(self) -> pd.DataFrame:
        labels = self._labels
        if labels is None:
            labels = pd.Index([self.name], name="regressor")
        return pd.DataFrame({name: np.ravel(getattr(self, name)) for name in _FIGURES}, labels)

    @property
    def cov(self) -> pd.DataFrame:
        errors, combinations = self._required_joint()
        table = self.table
        combinations = np.where(table[["coef"]].isna(), np.nan, combinations)
        return pd.DataFrame(
            combinations @ errors.covariance @ combinations.T, table.index, table.index
        )

    @property
    def ratios(self) -> pd.DataFrame:
        if self._ratio_name is None:
            raise NotHeldError(
                "Ratios need the logit or the log link, as with family='binomial' or 'poisson'. "
                "A slope or a contrast is a difference in the mean response, and has no ratio "
                "unless you pass scale='link'."
            )
        table = self.table
        with np.errstate(over="ignore"):  # separation leaves a limit in the thousands
            ratios = np.exp(table[["coef", "ci_lower", "ci_upper"]])
        return ratios.rename(columns={"coef": "ratio"}).assign(pvalue=table.pvalue)

    def __getitem__(self, key: Any) -> Any:
        table = self.table
        return table.iloc[0].loc[key] if len(table) == 1 else table[key]

    def transform(self, function: Callable[[pd.Series], Any]) -> "Effect":
        """Estimate a function of the estimates, such as a sum, a difference or a ratio.

        Parameters
        ----------
        function : callable
            Takes the estimates as a Series, and returns a number or a Series. A function's name,
            or the labels of its Series, name the new estimates.

        Returns
        -------
        Effect
            Its p-values are for a value of zero.

        Notes
        -----
        By the delta method, the covariance is G V G', where V is `cov` and G has the function's
        derivatives, which are central differences. That is exact for a linear function. For a
        ratio it needs a denominator that is several standard errors from zero.

        References
        ----------
        Oehlert (1992), A note on the delta method.

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import sm_infocrit as ic
        >>> selection = ic.select_terms("STACKLOSS ~ .", sm.datasets.stackloss.load_pandas().data)
        >>> both = selection.effect(["AIRFLOW", "WATERTEMP"])
        >>> round(both.transform(lambda b: b["WATERTEMP"] - b["AIRFLOW"]).coef, 2)
        0.58
        """
        errors, combinations = self._required_joint()
        table = self.table
        values = _as_series(function, table.coef.copy())
        steps = np.maximum(_STEP * table.std_err, np.sqrt(EPS) * table.coef.abs())
        gradients = np.zeros((len(values), len(table)))
        for j in np.flatnonzero(steps > 0):
            step = np.where(np.arange(len(table)) == j, steps, 0)
            above, below = (_as_series(function, table.coef + way * step) for way in (1, -1))
            gradients[:, j] = (above.to_numpy() - below.to_numpy()) / (2 * step[j])

        combinations = gradients @ combinations
        std_errors = np.sqrt(errors.variances(combinations))
        dfs = errors.dfs(combinations)
        return replace(
            self,
            **_figures(
                values.index, values.to_numpy(), std_errors, dfs, self.alpha, self._n_places
            ),
            name=listing(label_texts(values.index)),
            meaning=f"a function of {counted(len(table), self._kind)}, by the delta method",
            _kind="estimate",
            _labels=values.index,
            _ratio_name=self._ratio_name and "exponential",
            _joint=(errors, combinations),
        )

    def summary(self, *, ratios: bool = False) -> Summary:
        """The estimates, what they mean, and the model that they come from.

        Parameters
        ----------
        ratios : bool, default False
            Show `ratios` in place of the coefficients.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import statsmodels.api as sm
        >>> import sm_infocrit as ic
        >>> data = sm.datasets.spector.load_pandas().data
        >>> effect = ic.select_terms("GRADE ~ .", data, family="binomial").effect("PSI")
        >>> effect.summary(ratios=True).title
        'Odds ratio'
        >>> effect.ratios.ratio.round(1).to_dict()
        {'PSI': 10.8}
        """
        table, quantity = self._shown(ratios)
        meaning = self.meaning
        if ratios and self._kind == "effect":
            meaning = f"the {quantity} {ONE_UNIT}"
        elif ratios:
            meaning = f"the {quantity}, which is the exponential of {meaning}"
        title = quantity if len(table) == 1 else _PLURALS.get(quantity, f"{quantity}s")
        facts = [
            ("Estimate", meaning),
            ("Method", self._describe_method()),
            ("Model", self.formula),
            ("Errors", self._errors or self.cov_type),
            ("Interval", self._level + self._describe_places()),
        ]
        header = [", ".join(str(name or "") for name in table.index.names), *table.columns]
        labels = table.index
        if labels.dtype.kind == "f":
            labels = labels.map("{:.6g}".format)
        rows = []
        for label, figures in zip(label_texts(labels), table.to_numpy(), strict=True):
            rows.append([label, *formatted(figures[:-1], 4, alike=False), p_value(figures[-1])])
        return Summary(
            title.capitalize(), facts, header, rows, [], list(self.notes), background=["Model"]
        )

    def plot(self, ax: Any = None, *, ratios: bool = False) -> Any:
        """Draw the estimates with their intervals.

        Slopes at several values are drawn along them. So are the coefficients of a factor whose
        levels are numbers, as in an event study. Other estimates are listed.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
        ratios : bool, default False
            Draw `ratios` in place of the coefficients.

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
        table, quantity = self._shown(ratios)
        if self._kind == "slope" and not ratios and "variable" not in table.index.names:
            quantity = f"slope in {self.name}"
        label = f"{quantity}, with {self._level} interval"
        if ratios:
            return plot_estimates(table.rename(columns={"ratio": "coef"}), label, ax, null=1)
        return plot_estimates(table, label, ax)

    def _shown(self, ratios: bool) -> tuple[pd.DataFrame, str]:
        """The table to show, and what it holds."""
        if ratios:
            return self.ratios, str(self._ratio_name)
        return self.table, self._kind

    @property
    def _level(self) -> str:
        return f"{100 * (1 - self.alpha):g}%"

    def _describe_method(self) -> str:
        if self._smoothed:
            return f"a fit of all the terms offered, smoothed in {self._smoothed}"
        return _METHODS[self.method]

    def _describe_places(self) -> str:
        if self._n_places == 1:
            return ""
        return f", allowing for the {self._n_places:,} places that were tried (Bonferroni)"

    def _required_joint(self) -> tuple[SamplingErrors, Floats]:
        if self._joint is None:
            raise NotHeldError(
                "This Effect was stored without the covariance of its estimates. Call effect, "
                "slopes or contrast on the selection again."
            )
        return self._joint

    # What maketables reads

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        names = {
            "coef": "b",
            "std_err": "se",
            "ci_lower": "ci95l",
            "ci_upper": "ci95u",
            "pvalue": "p",
        }
        table = self.table.rename(columns=names).set_axis(label_texts(self.table.index))
        if self.alpha != 0.05:  # maketables would call them 95% limits
            table = table.drop(columns=["ci95l", "ci95u"])
        return table.assign(t=table.b / table.se)

    def __maketables_stat__(self, key: str) -> Any:
        return (self._sample or {}).get(key)

    @property
    def __maketables_depvar__(self) -> str:
        return str(self.__maketables_stat__("depvar") or self.formula.partition(" ~")[0])

    @property
    def __maketables_fixef_string__(self) -> Any:
        return self.__maketables_stat__("fixef")

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return [key for key in ("N", "n_clusters") if self.__maketables_stat__(key)]


def _as_series(function: Callable[[pd.Series], Any], estimates: pd.Series) -> pd.Series:
    """What the function of `Effect.transform` gives, with labels."""
    value = function(estimates)
    if isinstance(value, pd.Series | dict):
        return pd.Series(value, dtype=float)
    if np.ndim(value) > 0 or np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(f"The function must return a number or a Series, not {brief(value)}.")
    name = getattr(function, "__name__", "")
    return pd.Series([value], [name if name.isidentifier() else "value"], dtype=float)


@dataclass(frozen=True)
class Estimate:
    """A function of some coefficients. Its error follows from its gradient in them."""

    estimator: Estimator
    value: float
    gradient: Floats
    is_estimable: bool
    error_of_effects: float = 0.0  # the standard error that absorbed effects add, with its sign


@dataclass(frozen=True)
class Estimates:
    """The answers to one call."""

    kind: str  # "effect", "slope" or "contrast"
    name: str  # of what was asked for
    labels: pd.Index
    rows: Sequence[Estimate]
    meaning: str  # what they estimate, in words
    remarks: list[str]
    is_on_link_scale: bool = True


def with_errors(
    estimates: Estimates,
    reference: Reference,
    notes: Sequence[str],
    alpha: float,
    method: str = "reference",
) -> Effect:
    """The `Effect` of some estimates. `notes` are the selection's."""
    kind = estimates.kind
    rows = estimates.rows
    formula = reference.predictor.model.formula
    remarks = [*estimates.remarks, *reference.notes, *bearing_on_effect(notes)]
    is_estimable = np.array([row.is_estimable for row in rows])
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

    contrasts = {}
    for label, row in zip(label_texts(estimates.labels), rows, strict=True):
        if row.is_estimable:
            contrasts[label] = reference.in_plain_fit(row.estimator, row.gradient[None])
    remarks += omitted_time_notes(reference, contrasts, alpha)

    values = np.where(is_estimable, [row.value for row in rows], np.nan)
    std_errors, dfs = np.full((2, len(rows)), np.nan)
    estimators = [row.estimator for row in rows]
    for estimator in set(estimators):
        members = [j for j, other in enumerate(estimators) if other is estimator]
        errors, combinations = _joint_errors([rows[j] for j in members], [estimator] * len(members))
        std_errors[members] = np.sqrt(errors.variances(combinations))
        dfs[members] = errors.dfs(combinations)

    errors, combinations = _joint_errors(rows, reference.on_common_errors(estimators))
    combinations *= (std_errors / np.sqrt(errors.variances(combinations) + TINY))[:, None]
    axes = np.linalg.qr(combinations.T)[0].T  # only these need be kept

    codes = {spline.code for estimator in estimators for spline in estimator.smoothed}
    smoothed = sorted(map(str, reference.variables(codes)))
    family = reference.predictor.likelihood.family
    return Effect(
        **_figures(estimates.labels, values, std_errors, dfs, alpha, reference.n_places),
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
        _ratio_name=family.ratio_name if estimates.is_on_link_scale else None,
        _smoothed=listing(smoothed)
        if len(smoothed) < 2 or len(set(estimators)) == 1
        else "each variable in turn",
        _n_places=reference.n_places,
        _joint=(errors.along(axes), combinations @ axes.T),
        _sample=_sample_of(reference),
    )


def _joint_errors(
    rows: Sequence[Estimate], estimators: Sequence[Estimator]
) -> tuple[SamplingErrors, Floats]:
    """The errors that the estimators share, and each estimate in their coordinates.

    Absorbed effects add one coordinate, since all averages depend on them in much the same way.
    """
    errors = estimators[0].errors
    pairs = zip(rows, estimators, strict=True)
    combinations = np.array([row.gradient @ estimator.root for row, estimator in pairs])
    of_effects = np.array([row.error_of_effects for row in rows])
    if not of_effects.any():
        return errors, combinations
    dispersion = estimators[0].predictor.dispersion
    combinations = np.column_stack([combinations, of_effects / np.sqrt(dispersion)])
    return errors.with_more(1, dispersion), combinations


def _figures(
    labels: pd.Index, values: Floats, std_errors: Floats, dfs: Floats, alpha: float, n_places: int
) -> dict[str, Any]:
    """The first five fields of an `Effect`."""
    std_errors = np.where(np.isnan(values), np.nan, std_errors)
    half_widths = stats.t.isf(alpha / n_places / 2, dfs) * std_errors
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has no error
        pvalues = np.minimum(2 * n_places * stats.t.sf(np.abs(values) / std_errors, dfs), 1)
    columns = [values, std_errors, values - half_widths, values + half_widths, pvalues]
    pairs = zip(_FIGURES, columns, strict=True)
    if len(labels) == 1:
        return {name: float(column[0]) for name, column in pairs}
    return {name: pd.Series(column, labels, name=name) for name, column in pairs}


def _sample_of(reference: Reference) -> dict[str, Any]:
    """What a regression table says below its estimates, under maketables' names."""
    predictor = reference.predictor
    covariance = reference.covariance
    return {
        "depvar": predictor.model.response,
        "fixef": "+".join(map(plain_name, predictor.encoding.absorbed)) or None,
        "N": predictor.design.nobs,
        "n_clusters": min(map(covariance.n_clusters, covariance.clusters), default=None),
        "se_type": reference.description,
    }
