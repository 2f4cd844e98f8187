"""Choosing among models that the user lists."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import pandas as pd

from ..arguments import brief
from ..candidates.fitted import fitted_candidates, read_fit
from ..candidates.formulas import Request, listed_formulas
from ..candidates.options import MAX_CANDIDATES, Options
from ..formulas.snapshot import Table, caller_scope
from .selection import Selection


def compare(
    models: Iterable[Any] | Mapping[Any, Any],
    data: Any = None,
    *,
    criterion: str | None = None,
    sigma2: float | str | None = None,
    dk_params: int = 0,
    weights: Any = None,
    groups: Any = None,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
) -> "Comparison":
    """Compare least-squares models of one response on one sample.

    Parameters
    ----------
    models : list or dict
        Formulas, which are put on the rows that all of them can use; or OLS, WLS or GLS results, which must
        already share rows and weights. Labels are the keys, else the formulas, else the positions.
    data : DataFrame or dict, optional
        For formulas, and for a column named by `groups`.
    criterion, sigma2, dk_params, weights, groups, cov_type, cov_kwds
        As in `select_degree`. Results bring their own weights.

    Returns
    -------
    Selection
        With the chosen label in `name`.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> models = {"line": "y ~ x", "log": "y ~ np.log(x)", "cubic": "y ~ poly(x, 3)"}
    >>> ic.compare(models, ic.datasets.load_curve()).name
    'cubic'
    """
    listed, labels = _labelled(models)
    are_formulas = isinstance(listed[0], str)
    if weights is not None and not are_formulas:
        raise ValueError("Fitted results bring their own weights. Refit them with WLS, or pass formulas and weights=.")
    weighted = weights is not None if are_formulas else read_fit(listed[0], labels[0]).weights is not None
    options = Options.checked(criterion, sigma2, dk_params, cov_type, cov_kwds, weighted, groups is not None)
    if are_formulas:
        return Comparison(
            listed_formulas(listed, labels, Request(Table(data), caller_scope(), options, weights, groups))
        )
    return Comparison(fitted_candidates(listed, labels, data, groups, options))


class Comparison(Selection):
    """A `Selection` with `name`: the label of the chosen model."""

    @property
    def name(self) -> Any:
        return self._chosen


def _labelled(models: Any) -> tuple[list[Any], pd.Index]:
    if isinstance(models, str | pd.DataFrame) or not isinstance(models, Iterable):
        raise TypeError(f"models must be a list or dict of formulas or of fitted results, not {brief(models)}.")
    listed = list(islice(models.values() if isinstance(models, Mapping) else models, MAX_CANDIDATES + 1))
    if not 0 < len(listed) <= MAX_CANDIDATES:
        raise ValueError(
            f"models must hold from 1 to {MAX_CANDIDATES:,} candidates. To search subsets, use select_terms."
        )
    if len({isinstance(model, str) for model in listed}) > 1:
        raise TypeError("models mixes formulas with other things. Pass only formulas, or only fitted results.")
    labels: list[Any] = [
        m if isinstance(m, str) else getattr(getattr(m, "model", None), "formula", None) for m in listed
    ]
    if isinstance(models, Mapping):
        labels = list(models)
    elif not all(isinstance(label, str) for label in labels) or len(set(labels)) < len(labels):
        labels = list(range(len(listed)))
    return listed, pd.Index(labels, name="model", tupleize_cols=False)
