"""The tables inside summaries: which rows and columns to show, and how to round them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats
from ..numerics.criteria import QUANTITIES
from .summary import LABEL_WIDTH, MARK, WIDTH, Summary, column_width

MOST_ROWS = 40
_LEADING = ("n_params", "mse", "deviance", "rho")
_USUAL_CRITERIA = ("cp", "aic", "bic", "loocv", "group_cv", "rcp")  # the last give way first


def label_texts(index: pd.Index) -> list[str]:
    return [", ".join(map(str, label)) if index.nlevels > 1 else str(label) for label in index]


def significant(value: float, digits: int) -> str:
    return formatted(np.array([value]), digits)[0]


def meaning(name: str, table: pd.DataFrame) -> str:
    text = QUANTITIES[name].meaning
    if "deviance" in table:
        return text.replace("squared error", "deviance").replace("mse", "the mean deviance")
    return "mean squared innovation" if name == "mse" and "rho" in table else text


def p_value(value: float) -> str:
    return "n/a" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def formatted(values: Floats, digits: int = 5, alike: bool = True) -> list[str]:
    """Numbers with `digits` significant figures; if `alike`, with the decimals that the smallest needs."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])

    def text(value: float) -> str:
        if not np.isfinite(value) or value == 0:
            return "n/a" if np.isnan(value) else f"{value:g}"
        mantissa, power = f"{value:.{digits - 1}e}".split("e")
        exponent = int(np.floor(np.log10(sizes.min()))) if alike else int(power)
        fixed = (
            f"{value if alike else float(f'{mantissa}e{power}'):.{max(digits - 1 - exponent, 0)}f}"
        )
        return (
            fixed
            if -4 + alike <= exponent <= 7 and len(fixed) <= digits + 6 - 2 * alike
            else f"{mantissa}e{int(power)}"
        )

    return [text(value) for value in values]


def _column(name: str, values: Floats, digits: int | None) -> list[str]:
    if name == "n_params":
        return [str(value) for value in values]
    if digits:
        return formatted(values, digits, alike=False)
    if name == "rho":
        return [f"{value:.3f}" for value in values]
    if QUANTITIES[name].scale in ("likelihood", "count"):
        return [
            f"{v:.{2 if abs(v) < 1e5 else 1}f}" if abs(v) < 1e9 else significant(v, 5)
            for v in values
        ]
    return formatted(values)


def selection_summary(
    title: str,
    facts: list[tuple[str, str]],
    heading: str,
    labels: Sequence[str],
    table: pd.DataFrame,
    criterion: str,
    preferred: Mapping[str, int],
    notes: list[str],
    wanted: list[str] | None,
    digits: int | None,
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
    usual = [
        name
        for name in (*_LEADING, criterion, "std_error", *_USUAL_CRITERIA)
        if name in table and table[name].notna().any()
    ]
    names, columns = wanted or list(dict.fromkeys(usual)), {}
    for name in names:
        cells = _column(name, table[name].to_numpy()[shown], digits)
        columns[name] = [
            cell + MARK * (p == preferred.get(name)) for p, cell in zip(shown, cells, strict=True)
        ]
    if not wanted:
        reserved = min(
            max(map(len, [heading, *(labels[position] for position in shown)])), LABEL_WIDTH
        )
        while (
            names[-1] != criterion
            and reserved + sum(column_width([name, *columns[name]]) for name in names) > WIDTH
        ):
            names.pop()
        names.sort(
            key=lambda name: (
                name not in _LEADING,
                name not in _LEADING and QUANTITIES[name].scale != "error",
                list(QUANTITIES).index(name),
            )
        )
    rows = [
        [labels[position], *(columns[name][row] for name in names)]
        for row, position in enumerate(shown)
    ]
    maximised = [name for name in names if QUANTITIES[name].maximised]
    mark = "the candidate that this criterion prefers; lower is better" + "".join(
        f", except for {name}" for name in maximised
    )
    legend = [(MARK, mark)] * any(name in preferred for name in names) + [
        (name, meaning(name, table)) for name in names
    ]
    if heading == "change":
        legend.insert(
            0, (heading, "the terms that a model adds to (+) or drops from (-) the chosen one")
        )
    return Summary(title, facts, [heading, *names], rows, legend, notes)
