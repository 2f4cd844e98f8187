"""How often each candidate won when the selection was repeated, as a table and as a plot."""

from typing import Any

import numpy as np
import pandas as pd

from ..formulas.syntax import parse
from ..linalg.arrays import Floats
from ..search.subsets import difference
from .plots import plot_shares
from .summary import MARK, label_texts

_MOST_SHOWN = 15


def winners_table(
    shares: pd.Series, chosen: Any, noun: str
) -> tuple[list[str], list[list[str]], list[tuple[str, str]], list[str]]:
    """The header, the rows, the legend, and a note on the rest."""
    heading, labels, values, is_chosen = _shown(shares, chosen)
    rows = [
        [label, f"{v:.1%}" + MARK * flag]
        for label, v, flag in zip(labels, values, is_chosen, strict=True)
    ]
    legend = [
        (
            MARK,
            "the candidate chosen on the data"
            + (f": {chosen}" if shares.index.name == "formula" else ""),
        )
    ]
    rest = (
        [f"Candidates that are not listed have {1 - values.sum():.1%} of the {noun}."]
        if values.sum() < 0.9995
        else []
    )
    return [heading, "weight" if noun == "weight" else f"{noun} won"], rows, legend, rest


def plot_winners(shares: pd.Series, chosen: Any, noun: str, ax: Any) -> Any:
    heading, labels, values, is_chosen = _shown(shares, chosen)
    positions = list(map(int, labels)) if pd.api.types.is_integer_dtype(shares.index) else None
    quantity = "weight" if noun == "weight" else f"share of {noun} won"
    return plot_shares(labels, values, is_chosen, heading, quantity, positions, ax)


def _shown(shares: pd.Series, chosen: Any) -> tuple[str, list[str], Floats, list[bool]]:
    values, index, first = shares.to_numpy(), shares.index, shares.index.tolist().index(chosen)
    ranked = np.argsort(-values, kind="stable")[:_MOST_SHOWN].tolist()
    positions = sorted(
        list(dict.fromkeys([first, *(p for p in ranked if values[p] >= 0.0005)]))[:_MOST_SHOWN]
    )
    if index.name == "formula":
        heading, labels = (
            "change",
            [difference(parse(label, False), parse(chosen, False)) for label in index[positions]],
        )
    else:
        heading, labels = (
            ", ".join(str(name or "model") for name in index.names),
            label_texts(index[positions]),
        )
    return heading, labels, values[positions], [position == first for position in positions]
