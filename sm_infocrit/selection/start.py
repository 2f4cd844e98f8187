"""From a caller's arguments to the outcome: the path that all three entry points take."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

from ..arguments import listing
from ..data.dataset import Dataset, Table, column_name
from ..formulas.scope import DEFAULT_NAMES, read_variables
from ..formulas.shorthand import code_for, expand_dot
from ..formulas.syntax import checked_formula, codes_of, distinct, parse, read_code
from ..inference.family_errors import with_family_errors
from ..likelihoods.glm import GLM
from ..search.base import Search
from ..search.cov_type import read_covariance
from ..search.options import Options
from ..search.run import Outcome, Request, new_request, run
from ..search.scales import log_slopes


@dataclass(frozen=True)
class Arguments:
    """What the caller passed besides the models. It is never kept, since it refers to the caller's data."""

    table: Table
    scope: Mapping[str, Any]
    options: Options
    roles: dict[str, Any]
    absorbed: list[str]  # roles, and formula terms
    cov_type: Any
    cov_kwds: Any

    @classmethod
    def of(cls, given: Mapping[str, Any], scope: Mapping[str, Any]) -> "Arguments":
        """`given` holds an entry point's arguments by name."""
        options, table = (
            Options.checked(
                *(
                    given[name]
                    for name in ("criterion", "sigma2", "dk_params", "rule", "errors", "family")
                )
            ),
            Table(given["data"]),
        )
        roles, absorbed = _read_absorb(given["absorb"], table)
        if absorbed and options.errors == "ar1":
            raise ValueError(
                "Effects cannot be absorbed under errors='ar1'. Write the factor in the formula, or leave errors= out "
                "and pass groups=, whose errors allow for any autocorrelation within a unit."
            )
        if absorbed and options.family is not None:
            raise ValueError(
                "Effects are absorbed under least squares only. With family=, write the factor in the formula, as "
                "C(unit)."
            )
        if options.family is None and (
            given["offset"] is not None or given["exposure"] is not None
        ):
            raise ValueError(
                "offset and exposure need family=. For least squares, subtract an offset from the response: I(y - z)."
            )
        if given["exposure"] is not None and not isinstance(options.family.link, links.Log):
            raise ValueError(
                "exposure needs the log link. With another, pass the known part of the linear predictor as offset=."
            )
        roles = {
            role: given[role] for role in ("weights", "groups", "time", "offset", "exposure")
        } | roles
        return cls(table, scope, options, roles, absorbed, given["cov_type"], given["cov_kwds"])

    def formula(self, formula: Any) -> str:
        """With `.` written out."""
        labels = (
            [value for key, value in (self.cov_kwds or {}).items() if key in ("groups", "time")]
            if isinstance(self.cov_kwds, Mapping)
            else []
        )
        used = {column_name(value, self.table) for value in (*self.roles.values(), *labels)}
        for entry in self.absorbed:
            used |= (
                set()
                if entry in self.roles
                else {
                    n
                    for code in parse(f"y ~ {entry}").regressors
                    for n in read_code(code).variables
                }
            )
        return expand_dot(checked_formula(formula), self.table, used)

    def request(self, search: Search) -> Request:
        written = [
            term
            for entry in self.absorbed
            if entry not in self.roles
            for term in parse(f"y ~ 0 + {entry}").terms
        ]
        codes = [*codes_of(search.models), *(code for term in written for code in term)]
        variables = read_variables(codes, self.table, self.scope)
        if len(responses := list(dict.fromkeys(model.response for model in search.models))) > 1:
            if self.options.family is not None or any(
                len(model.responses) > 1 for model in search.models
            ):
                raise ValueError(
                    f"With family=, every model needs the same response, not {listing(responses)}. A link transforms "
                    "the mean instead."
                )
            log_slopes(responses, variables)  # before the rows without a value are dropped
        builtins = {"C": DEFAULT_NAMES["C"], "Q": DEFAULT_NAMES["Q"]} if self.absorbed else {}
        dataset = Dataset.read(
            replace(variables, names=builtins | variables.names), self.table, self.roles
        )
        named = [
            (f"C({code_for(dataset.roles[entry])})",)
            for entry in self.absorbed
            if entry in self.roles
        ]
        return new_request(
            search, dataset, replace(self.options, absorbed=distinct([*named, *written]))
        )


def _read_absorb(absorb: Any, table: Table) -> tuple[dict[str, Any], list[str]]:
    """The roles of the factors given as columns or values; and those roles with any terms given as text."""
    if isinstance(absorb, pd.DataFrame):
        absorb = [column for _, column in absorb.items()]
    is_list = isinstance(absorb, list | tuple) and all(
        isinstance(e, str) or np.ndim(e) for e in absorb
    )
    is_list = is_list and (
        len(absorb) <= 8 or all(isinstance(e, str) and e in table for e in absorb)
    )
    roles, entries = dict[str, Any](), []
    for entry in absorb if is_list else [] if absorb is None else [absorb]:
        is_term = isinstance(entry, str) and entry not in table and not entry.isidentifier()
        entries.append(entry if is_term else f"absorb{len(roles) + 1 if roles else ''}")
        roles |= {} if is_term else {entries[-1]: entry}
    return roles, entries


def select(request: Request, arguments: Arguments, progress: bool = False) -> Outcome:
    encoding = request.encoding
    for term in encoding.absorbed:
        if not encoding.levels(term):
            raise ValueError(
                f"absorb takes factors, and {':'.join(term)} has none. Write C(unit), or C(unit):year for trends."
            )
    timeline = request.dataset.timeline
    covariance = read_covariance(
        arguments.cov_type,
        arguments.cov_kwds,
        encoding,
        timeline,
        arguments.table,
        request.search.models,
    )
    outcome = replace(
        run(replace(request, progress=progress, is_brief=False)), covariance=covariance
    )
    return with_family_errors(outcome) if isinstance(outcome.likelihood, GLM) else outcome
