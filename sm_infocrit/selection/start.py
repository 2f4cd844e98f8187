"""From a caller's arguments to the outcome: the path that all three entry points take."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..data.dataset import Dataset, column_name
from ..data.table import Table
from ..formulas.dot import expand_dot
from ..formulas.scope import read_variables
from ..formulas.syntax import checked_formula, codes_of
from ..searches.base import Search
from ..searches.cov_type import read_covariance
from ..searches.options import Options
from ..searches.run import Outcome, Request


@dataclass(frozen=True)
class Arguments:
    """What the caller passed besides the models. It is never kept, since it refers to the caller's data."""

    table: Table
    scope: Mapping[str, Any]
    options: Options
    roles: dict[str, Any]
    cov_type: Any
    cov_kwds: Any

    @classmethod
    def of(cls, given: Mapping[str, Any], scope: Mapping[str, Any]) -> "Arguments":
        """`given` holds an entry point's arguments by name."""
        options = Options.checked(given["criterion"], given["sigma2"], given["dk_params"], given["rule"])
        roles = {role: given[role] for role in ("weights", "groups")}
        return cls(Table(given["data"]), scope, options, roles, given["cov_type"], given["cov_kwds"])

    def formula(self, formula: Any) -> str:
        """With `.` written out."""
        labels = (
            [value for key, value in (self.cov_kwds or {}).items() if key in ("groups", "time")]
            if isinstance(self.cov_kwds, Mapping)
            else []
        )
        used = {column_name(value, self.table) for value in (*self.roles.values(), *labels)}
        return expand_dot(checked_formula(formula), self.table, used)

    def request(self, search: Search) -> Request:
        variables = read_variables(codes_of(search.models), self.table, self.scope)
        return Request(search, Dataset.read(variables, self.table, self.roles), self.options)


def select(request: Request, arguments: Arguments, progress: bool = False) -> Outcome:
    encoding = request.encode()
    timeline = request.timeline(encoding)
    if timeline:
        timeline.refuse_disorder()
    covariance = read_covariance(arguments.cov_type, arguments.cov_kwds, encoding, timeline, arguments.table)
    return replace(request.run(encoding, timeline, progress), covariance=covariance)
