"""The tables inside summaries: which rows and columns to show, and how to round them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats
from ..numerics.criteria import QUANTITIES
from .summary import MARK, WIDTH, Summary, column_width

MOST_ROWS = 40
_USUAL_CRITERIA = ("cp", "aic", "bic", "loocv", "group_cv", "rcp")  # the last give way first


def label_texts(index: pd.Index) -> list[str]:
    return [", ".join(map(str, label)) if index.nlevels > 1 else str(label) for label in index]


def formatted(values: Floats, digits: int = 5) -> list[str]:
    """Numbers with common decimals, enough to give the smallest `digits` significant figures."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    exponent = int(np.floor(np.log10(sizes.min()))) if len(sizes) else 0

    def text(value: float) -> str:
        if not np.isfinite(value) or value == 0:
            return "n/a" if np.isnan(value) else f"{value:g}"
        fixed = f"{value:.{max(digits - 1 - exponent, 0)}f}"
        if -3 <= exponent <= 7 and len(fixed) <= digits + 4:
            return fixed
        mantissa, power = f"{value:.{digits - 1}e}".split("e")
        return f"{mantissa}e{int(power)}"

    return [text(value) for value in values]


def _column(name: str, values: Floats) -> list[str]:
    if name == "n_params":
        return [str(value) for value in values]
    if QUANTITIES[name].scale in ("likelihood", "count"):
        return [f"{v:.{2 if abs(v) < 1e5 else 1}f}" if abs(v) < 1e9 else formatted(np.array([v]))[0] for v in values]
    return formatted(values)


def selection_summary(
    title: str,
    facts: list[tuple[str, str]],
    labels: Sequence[str],
    heading: str,
    table: pd.DataFrame,
    criterion: str,
    preferred: Mapping[str, int],
    notes: list[str],
) -> Summary:
    """`preferred` gives the position that each criterion prefers."""
    shown = list(range(len(table)))
    if len(table) > MOST_ROWS:
        ranked = np.argsort(QUANTITIES[criterion].loss(table[criterion].to_numpy()), kind="stable")
        shown = sorted(list(dict.fromkeys([*preferred.values(), *ranked.tolist()]))[:MOST_ROWS])
        notes = [
            *notes,
            f"{MOST_ROWS} of the {len(table):,} candidates are shown, the best by {criterion}; table has all.",
        ]
    names = list(dict.fromkeys(["n_params", "mse", criterion, *(name for name in _USUAL_CRITERIA if name in table)]))
    columns = {}
    for name in names:
        cells = _column(name, table[name].to_numpy()[shown])
        columns[name] = [
            cell + MARK * (position == preferred.get(name)) for position, cell in zip(shown, cells, strict=True)
        ]
    label_width = max(map(len, [heading, *(labels[position] for position in shown)]))
    reserved = label_width if label_width <= 16 else 4  # longer labels are numbered
    while len(names) > 3 and reserved + sum(column_width([name, *columns[name]]) for name in names) > WIDTH:
        names.pop()
    names.sort(key=lambda name: (name != "n_params", QUANTITIES[name].scale != "error", list(QUANTITIES).index(name)))
    rows = [[labels[position], *(columns[name][row] for name in names)] for row, position in enumerate(shown)]
    mark = "the candidate that this criterion prefers; lower is better"
    if QUANTITIES[criterion].maximised:
        mark += f", except for {criterion}"
    legend = [(MARK, mark), *((name, QUANTITIES[name].meaning) for name in names)]
    return Summary(title, facts, [heading, *names], rows, legend, notes)
