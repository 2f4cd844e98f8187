"""The request behind the functions that study each degree and choose none."""

from collections.abc import Mapping
from typing import Any

from ..data.dataset import Dataset
from ..data.table import Table
from ..formulas.dot import expand_dot
from ..formulas.scope import read_variables
from ..formulas.syntax import checked_formula, codes_of
from ..searches.grid import Grid
from ..searches.options import Options
from ..searches.run import Request


def degree_request(
    formula: Any, degrees: Any, table: Table, scope: Mapping[str, Any], sigma2: float = 1.0
) -> Request:
    """With a known variance, every candidate has a value of cp."""
    grid = Grid.checked(expand_dot(checked_formula(formula), table, ()), degrees, table)
    return Request(
        grid, Dataset(read_variables(codes_of(grid.models), table, scope)), Options("cp", sigma2)
    )
