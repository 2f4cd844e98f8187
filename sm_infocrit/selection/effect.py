"""The effect of one regressor, with the choice of its controls counted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ..inference.double_selection import double_selection
from ..inference.errors import covariance_for
from ..numerics.covariance import JACKKNIFE
from ..reporting.summary import Report, Summary
from ..reporting.tables import formatted, p_value
from ..searches.run import Outcome

_FIGURES = ["coef", "std_err", "ci_lower", "ci_upper", "pvalue"]


@dataclass(frozen=True, repr=False)
class Effect(Report):
    """What `Selection.effect` returns. The five figures can also be read as items, like those of a Series.

    Attributes
    ----------
    coef, std_err, ci_lower, ci_upper, pvalue : float
    name : str
    formula : str
        The model that it was estimated in.
    alpha : float
    cov_type : str

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> import sm_infocrit as ic
    >>> data = sm.datasets.stackloss.load_pandas().data
    >>> ic.select_terms("STACKLOSS ~ .", data, keep=["AIRFLOW"]).effect("AIRFLOW").cov_type
    'HC3'
    """

    coef: float
    std_err: float
    ci_lower: float
    ci_upper: float
    pvalue: float
    name: str
    formula: str
    alpha: float
    cov_type: str

    def __getitem__(self, key: Any) -> Any:
        return pd.Series(
            {figure: getattr(self, figure) for figure in _FIGURES}, name=self.name
        ).loc[key]

    def summary(self) -> Summary:
        """The estimate and the model that it comes from."""
        errors = "leave-one-group-out jackknife" if self.cov_type == JACKKNIFE else self.cov_type
        facts = [
            ("Model", self.formula),
            ("Errors", errors),
            ("Interval", f"{100 * (1 - self.alpha):g}%"),
        ]
        row = [
            self.name,
            *formatted(self[_FIGURES[:-1]].to_numpy(), 4, alike=False),
            p_value(self.pvalue),
        ]
        legend = [
            (
                "Model",
                "holds the controls that predict the response, and those that predict the regressor",
            )
        ]
        return Summary(
            "Effect after double selection", facts, ["regressor", *_FIGURES], [row], legend, []
        )


def effect(outcome: Outcome, name: Any, alpha: float) -> Effect:
    name, model, coef, std_err, df = double_selection(outcome, name)
    half, ratio = stats.t.isf(alpha / 2, df) * std_err, abs(coef) / std_err if std_err else np.inf
    figures = map(float, (coef, std_err, coef - half, coef + half, 2 * stats.t.sf(ratio, df)))
    kind = covariance_for(outcome).robust_unless_named().kind
    return Effect(
        **dict(zip(_FIGURES, figures, strict=True)),
        name=name,
        formula=model.formula,
        alpha=alpha,
        cov_type=kind,
    )
