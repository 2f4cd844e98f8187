"""Choosing among models that the user lists."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import pandas as pd

from ..arguments import brief
from ..data.dataset import Table
from ..formulas.scope import caller_scope
from ..formulas.syntax import parse
from ..search.fits import read_fits
from ..search.lists import Listed
from ..search.options import MAX_CANDIDATES
from ..search.run import new_request
from .selection import Selection
from .start import Arguments, select


def compare(
    models: Iterable[Any] | Mapping[Any, Any],
    data: Any = None,
    *,
    criterion: str | None = None,
    rule: str = "min",
    sigma2: float | str | None = None,
    dk_params: int = 0,
    weights: Any = None,
    groups: Any = None,
    absorb: Any = None,
    time: Any = None,
    errors: str | None = None,
    family: Any = None,
    offset: Any = None,
    exposure: Any = None,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
) -> "Comparison":
    """Compare models of one response, or of its log, log1p or square root, on one sample.

    Parameters
    ----------
    models : list or dict
        Formulas, which are put on the rows that all of them can use; or OLS, WLS, GLS, GLM, Logit, Probit or
        Poisson results, which must already share rows and weights. Labels are the keys, else the formulas, else the
        positions.
    data : DataFrame or dict, optional
        For formulas, and for a column named by `groups`.
    criterion, rule, sigma2, dk_params, weights, groups, absorb, time, errors, family, offset, exposure
        As in `select_degree`. Results bring their own weights and family. Transformed responses default to aic.
    cov_type, cov_kwds
        As in `select_degree`.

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
    arguments = Arguments.of(locals(), caller_scope())
    listed, labels = _labelled(models)
    if isinstance(listed[0], str):
        search = Listed([parse(arguments.formula(formula)) for formula in listed], labels)
        return Comparison(select(arguments.request(search), arguments))
    for name, value in {
        "weights": weights,
        "absorb": absorb,
        "errors": errors,
        "family": family,
    }.items():
        if value is not None:
            raise ValueError(
                f"Fitted results bring their own {name}. To set {name}=, pass formulas and the data."
            )
    if data is None:
        arguments = replace(
            arguments,
            table=Table(getattr(getattr(getattr(listed[0], "model", 0), "data", 0), "frame", None)),
        )
    fitted, dataset = read_fits(listed, labels, arguments.table, arguments.roles)
    options = replace(arguments.options, family=fitted.family_of(0))
    return Comparison(select(new_request(fitted, dataset, options), arguments))


class Comparison(Selection):
    """A `Selection` with `name`: the label of the chosen model."""

    @property
    def name(self) -> Any:
        return self._chosen


def _labelled(models: Any) -> tuple[list[Any], pd.Index]:
    if isinstance(models, str | pd.DataFrame) or not isinstance(models, Iterable):
        raise TypeError(
            f"models must be a list or dict of formulas or of fitted results, not {brief(models)}."
        )
    listed = list(
        islice(models.values() if isinstance(models, Mapping) else models, MAX_CANDIDATES + 1)
    )
    if not 0 < len(listed) <= MAX_CANDIDATES:
        raise ValueError(
            f"models must hold from 1 to {MAX_CANDIDATES:,} candidates. To search subsets, use select_terms."
        )
    if len({isinstance(model, str) for model in listed}) > 1:
        raise TypeError(
            "models mixes formulas with other things. Pass only formulas, or only fitted results."
        )
    labels: list[Any] = [
        m if isinstance(m, str) else getattr(getattr(m, "model", None), "formula", None)
        for m in listed
    ]
    if isinstance(models, Mapping):
        labels = list(models)
    elif not all(isinstance(label, str) for label in labels) or len(set(labels)) < len(labels):
        labels = list(range(len(listed)))
    return listed, pd.Index(labels, name="model", tupleize_cols=False)
