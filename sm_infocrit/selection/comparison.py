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
from ..linalg.arrays import needs_memory
from ..search.fits import read_fits
from ..search.lists import Listed
from ..search.options import MAX_CANDIDATES, read_options
from ..search.run import new_request
from .selection import Selection
from .start import formula_request, roles_of, select, written_out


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
    progress: bool = True,
) -> "Comparison":
    """Compare models of one response, or of its log, log1p or square root, on one sample.

    Parameters
    ----------
    models : list or dict
        Formulas, which are put on the rows that all of them can use; or OLS, WLS, GLS, GLM, Logit,
        Probit or Poisson results, which must already share rows and weights. Labels are the keys,
        else the formulas, else the positions.
    data : DataFrame or dict, optional
        For formulas, and for a column named by `groups`.
    criterion, rule, sigma2, dk_params, groups, time, cov_type, cov_kwds
        As in `select_degree`. Transformed responses default to aic.
    weights, absorb, errors, family, offset, exposure
        As in `select_degree`, for formulas. Results bring their own.
    progress : bool, default True
        Show a bar after two seconds.

    Returns
    -------
    Selection
        With the chosen label in `name`.

    Notes
    -----
    A model of g(y) is ranked by the likelihood of y itself, which is its own log-likelihood plus
    the sum of log |g'(y)| over the rows. Only the criteria from `llf` then have values.

    References
    ----------
    Box and Cox (1964), An analysis of transformations.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> models = {"line": "y ~ x", "log": "y ~ np.log(x)", "cubic": "y ~ poly(x, 3)"}
    >>> ic.compare(models, ic.datasets.load_curve()).name
    'cubic'
    """
    table = Table(data, takes_dask=True)
    options = read_options(criterion, rule, sigma2, dk_params, errors, family)
    roles = roles_of(weights, groups, time, offset, exposure)
    listed, labels = _labelled(models)
    if isinstance(listed[0], str):
        formulas = [written_out(formula, table, roles, absorb, cov_kwds) for formula in listed]
        search = Listed([parse(formula) for formula in formulas], labels)
        request = formula_request(search, table, caller_scope(), options, roles, absorb)
        return Comparison(select(request, table, cov_type, cov_kwds, progress))

    _refuse_with_fits(
        weights=weights,
        absorb=absorb,
        errors=errors,
        family=family,
        offset=offset,
        exposure=exposure,
    )
    if table.partitions:
        raise needs_memory("A comparison of fitted results")
    if data is None:
        table = Table(_attribute(listed[0], "model", "data", "frame"))
    fitted, dataset = read_fits(listed, labels, table, roles)
    request = new_request(fitted, dataset, replace(options, family=fitted.family))
    return Comparison(select(request, table, cov_type, cov_kwds, progress))


class Comparison(Selection):
    """A `Selection` with `name`."""

    @property
    def name(self) -> Any:
        """The label of the chosen model."""
        return self._outcome.scores.chosen_label


def _labelled(models: Any) -> tuple[list[Any], pd.Index]:
    """The models as a list, and their labels."""
    if isinstance(models, str | pd.DataFrame) or not isinstance(models, Iterable):
        raise TypeError(
            f"models must be a list or dict of formulas or of fitted results, not {brief(models)}."
        )
    if isinstance(models, Mapping):
        listed = list(models.values())
        labels = list(models)
    else:
        listed = list(islice(models, MAX_CANDIDATES + 1))  # they may be endless
        labels = _default_labels(listed)
    if not 0 < len(listed) <= MAX_CANDIDATES:
        raise ValueError(
            f"models must hold from 1 to {MAX_CANDIDATES:,} candidates. To search subsets, use "
            "select_terms."
        )
    if len({isinstance(model, str) for model in listed}) > 1:
        raise TypeError(
            "models mixes formulas with other things. Pass only formulas, or only fitted results."
        )
    return listed, pd.Index(labels, name="model", tupleize_cols=False)


def _default_labels(models: list[Any]) -> list[Any]:
    """The formulas if each model has its own, and otherwise the positions."""
    formulas = []
    for model in models:
        if isinstance(model, str):
            formulas.append(model)
        else:
            formulas.append(_attribute(model, "model", "formula"))
    if all(isinstance(text, str) for text in formulas) and len(set(formulas)) == len(models):
        return formulas
    return list(range(len(models)))


def _attribute(value: Any, *path: str) -> Any:
    """A result's attribute, or None. What is no result is refused later, with the reason."""
    for name in path:
        value = getattr(value, name, None)
    return value


def _refuse_with_fits(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(
                f"Fitted results bring their own {name}. To set {name}=, pass formulas and the "
                "data."
            )
