"""From a caller's arguments to the outcome: the steps that all three entry points take.

Each reads its options, writes out its formulas and makes its `Search`. Then `formula_request`
copies the data, and `select` runs the request.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from ..arguments import listing
from ..data.dataset import Dataset, Table, column_name
from ..data.variables import Variables
from ..formulas.scope import DEFAULT_NAMES, read_variables
from ..formulas.shorthand import code_for, expand_dot
from ..formulas.syntax import Term, checked_formula, codes_of, distinct, parse, read_code
from ..likelihoods.glm import refuse_effects
from ..linalg.arrays import needs_memory
from ..linalg.family import Family
from ..search.base import Request, Search
from ..search.cov_type import read_covariance
from ..search.options import Options
from ..search.run import Outcome, new_request, run
from ..search.scales import log_slopes

# A longer list of strings that are not all column names is one factor's labels, one a row.
_MOST_ABSORBED = 8

Roles = dict[str, Any]  # "weights", "groups" and so on: a column name, one value a row, or None


def roles_of(weights: Any, groups: Any, time: Any, offset: Any, exposure: Any) -> Roles:
    """The options that give each row a value."""
    return {
        "weights": weights,
        "groups": groups,
        "time": time,
        "offset": offset,
        "exposure": exposure,
    }


def written_out(formula: Any, table: Table, roles: Roles, absorb: Any, cov_kwds: Any) -> str:
    """The formula with its `.` replaced by the columns that no option uses."""
    factors, terms = _read_absorb(absorb, table)
    columns = [*roles.values(), *factors.values()]
    if isinstance(cov_kwds, Mapping):
        columns += [cov_kwds.get("groups"), cov_kwds.get("time")]
    used = {column_name(column, table) for column in columns}
    for term in terms:
        for code in term:
            used.update(read_code(code).variables)
    return expand_dot(checked_formula(formula), table, used)


def formula_request(
    search: Search,
    table: Table,
    scope: Mapping[str, Any],
    options: Options,
    roles: Roles,
    absorb: Any,
) -> Request:
    """The request for a search among formulas. Names that `table` lacks come from `scope`."""
    factors, terms = _read_absorb(absorb, table)
    absorbs = bool(factors or terms)
    if table.partitions:
        _refuse_on_partitions(options, search, absorbs)
    _refuse_conflicts(options, roles, absorbs)

    codes = [*codes_of(search.models), *(code for term in terms for code in term)]
    variables = read_variables(codes, table, scope)
    _refuse_unrelated_responses(search, options, variables)
    if absorbs:  # absorbed terms use C and Q, even if no formula does
        calls = {"C": DEFAULT_NAMES["C"], "Q": DEFAULT_NAMES["Q"]}
        variables = replace(variables, names=calls | variables.names)
    dataset = Dataset.read(variables, table, roles | factors)

    factor_terms = [(f"C({code_for(dataset.roles[role])})",) for role in factors]
    options = replace(options, absorbed=distinct([*factor_terms, *terms]))
    request = new_request(search, dataset, options)
    for term in options.absorbed:
        if not request.encoding.levels(term):
            raise ValueError(
                f"absorb takes factors, and {':'.join(term)} has none. Write C(unit), or "
                "C(unit):year for trends."
            )
    return request


def select(request: Request, table: Table, cov_type: Any, cov_kwds: Any, progress: bool) -> Outcome:
    """Run a request in full. The errors are read first, so that a mistake there costs no search."""
    is_poisson = isinstance(request.options.family, families.Poisson)
    timeline = request.dataset.timeline
    covariance = read_covariance(
        cov_type, cov_kwds, request.encoding, timeline, table, request.search.models, is_poisson
    )
    outcome = run(replace(request, progress=progress, winner_only=False))
    scores = outcome.scores
    covariance, remarks = outcome.likelihood.default_covariance(
        outcome.encoding, scores.chosen, outcome.statistics, scores.criterion, covariance
    )
    scores = replace(scores, remarks=[*remarks, *scores.remarks])
    return replace(outcome, scores=scores, covariance=covariance, progress=progress)


def _read_absorb(absorb: Any, table: Table) -> tuple[Roles, list[Term]]:
    """The factors given as columns, under the roles absorb, absorb2, ...; and those as terms."""
    factors: Roles = {}
    terms: list[Term] = []
    for entry in _entries_of(absorb, table):
        if isinstance(entry, str) and entry not in table and not entry.isidentifier():
            terms += parse(f"y ~ 0 + {entry}").terms
        elif factors:
            factors[f"absorb{len(factors) + 1}"] = entry
        else:
            factors["absorb"] = entry
    return factors, terms


def _entries_of(absorb: Any, table: Table) -> list[Any]:
    if absorb is None:
        return []
    if isinstance(absorb, pd.DataFrame):
        return [column for _, column in absorb.items()]
    if not isinstance(absorb, list | tuple):
        return [absorb]
    if all(isinstance(entry, str) and entry in table for entry in absorb):
        return list(absorb)
    is_short = len(absorb) <= _MOST_ABSORBED
    if is_short and all(isinstance(entry, str) or np.ndim(entry) for entry in absorb):
        return list(absorb)
    return [absorb]


def _refuse_on_partitions(options: Options, search: Search, absorbs: bool) -> None:
    if absorbs:
        raise needs_memory("absorb=")
    if options.family is not None:
        raise needs_memory("family=")
    if options.errors == "ar1":
        raise needs_memory("errors='ar1'")
    if len({model.responses for model in search.models}) > 1:
        raise needs_memory("A comparison of different responses")


def _refuse_conflicts(options: Options, roles: Roles, absorbs: bool) -> None:
    if absorbs and options.errors == "ar1":
        raise ValueError(
            "Effects cannot be absorbed under errors='ar1'. Write the factor in the formula, or "
            "leave errors= out and pass groups=, whose errors allow for any autocorrelation within "
            "a unit."
        )
    if absorbs and options.family is not None:
        refuse_effects(Family.of(options.family))
    has_exposure = roles["exposure"] is not None
    if options.family is None and (has_exposure or roles["offset"] is not None):
        raise ValueError(
            "offset and exposure need family=. For least squares, subtract an offset from the "
            "response: I(y - z)."
        )
    if has_exposure and not isinstance(options.family.link, links.Log):
        raise ValueError(
            "exposure needs the log link. With another, pass the known part of the linear "
            "predictor as offset=."
        )


def _refuse_unrelated_responses(search: Search, options: Options, variables: Variables) -> None:
    responses = list(dict.fromkeys(model.response for model in search.models))
    if len(responses) == 1:
        return
    if options.family is not None or any(len(model.responses) > 1 for model in search.models):
        raise ValueError(
            f"With family=, every model needs the same response, not {listing(responses)}. A link "
            "transforms the mean instead."
        )
    log_slopes(responses, variables)  # it must refuse before the rows without a value are dropped
