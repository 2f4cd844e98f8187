"""How often each choice won when the selection was repeated, as a table and as a plot.

A Series of `shares` is by candidate, and its `noun` says what they are shares of: "folds", "draws"
or "weight". After a search over terms and their sizes hardly any model wins twice, so what is
shown instead is how often each term had each shape.
"""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from ..formulas.syntax import Model, parse
from ..linalg.arrays import Floats
from ..search.base import Search
from ..search.terms.subsets import short_label
from .plots import CHOSEN, OTHER, SIZE, height_for, make_axes, plot_shares, wrapped
from .summary import MARK, MOST_ROWS, label_texts

# The header, the rows, the legend, and the notes on what is not listed.
WinsTable = tuple[list[str], list[list[str]], list[tuple[str, str]], list[str]]

_MOST_CANDIDATES = 15
_LEAST_SHARE = 0.0005  # less would print as 0.0%
_MARGINS = 1.4  # inches of a figure's height, for its title and axis
_LABEL_WIDTH = 46  # characters
# A term with one size, such as a factor, is "in" or "out".
_SHAPE_COLOURS = {"curved": CHOSEN, "straight": OTHER, "in": "#009e73", "out": "#dddddd"}


def wins_table(shares: pd.Series, shapes: pd.DataFrame | None, chosen: Any, noun: str) -> WinsTable:
    """The table of wins: by term if there are `shapes`, and else by candidate."""
    if shapes is None:
        return winners_table(shares, chosen, noun)
    return _shapes_table(shapes, noun)


def plot_wins(
    shares: pd.Series, shapes: pd.DataFrame | None, chosen: Any, noun: str, ax: Any
) -> Any:
    """Draw the wins: by term if there are `shapes`, and else by candidate."""
    if shapes is None:
        return plot_winners(shares, chosen, noun, ax)
    return _plot_shapes(shapes, noun, ax)


def height_of_wins(shares: pd.Series, shapes: pd.DataFrame | None, chosen: Any) -> float:
    """The inches that `plot_wins` needs, and at least those of a usual figure."""
    if shapes is not None:
        labels = list(_terms_shown(shapes).index)
    elif pd.api.types.is_integer_dtype(shares.index):
        return SIZE[1]
    else:
        _, labels, _, _ = _candidates_shown(shares, chosen)
    return max(SIZE[1], _MARGINS + height_for([wrapped(label, _LABEL_WIDTH) for label in labels]))


# By candidate


def winners_table(shares: pd.Series, chosen: Any, noun: str) -> WinsTable:
    heading, labels, values, is_chosen = _candidates_shown(shares, chosen)
    header = [heading, noun] if noun == "weight" else [heading, f"{noun} won"]
    rows = [
        [label, _percentage(share, is_marked)]
        for label, share, is_marked in zip(labels, values, is_chosen, strict=True)
    ]

    meaning = "the candidate chosen on the data"
    if shares.index.name == "formula":  # the labels are then changes from it
        meaning += f": {chosen}"
    notes = []
    rest = 1 - values.sum()
    if rest > _LEAST_SHARE:
        notes.append(f"Candidates that are not listed have {rest:.1%} of the {noun}.")
    return header, rows, [(MARK, meaning)], notes


def plot_winners(shares: pd.Series, chosen: Any, noun: str, ax: Any) -> Any:
    heading, labels, values, is_chosen = _candidates_shown(shares, chosen)
    positions = None
    if pd.api.types.is_integer_dtype(shares.index):
        positions = [int(label) for label in labels]
    quantity = noun if noun == "weight" else f"share of {noun} won"
    return plot_shares(labels, values, is_chosen, heading, quantity, positions, ax)


def shares_shown(shares: pd.Series, chosen: Any) -> Floats:
    """The shares of the candidates that `winners_table` lists."""
    return _candidates_shown(shares, chosen)[2]


def _candidates_shown(shares: pd.Series, chosen: Any) -> tuple[str, list[str], Floats, list[bool]]:
    """The chosen candidate and the leading others: their heading, labels, shares and flags."""
    values = shares.to_numpy()
    chosen_position = shares.index.tolist().index(chosen)
    others = [
        position
        for position in np.argsort(-values, kind="stable")[:_MOST_CANDIDATES].tolist()
        if position != chosen_position and values[position] >= _LEAST_SHARE
    ]
    positions = sorted([chosen_position, *others[: _MOST_CANDIDATES - 1]])

    index = shares.index[positions]
    if index.name == "formula":
        heading = "model"
        labels = [short_label(parse(label, False), parse(chosen, False)) for label in index]
    else:
        heading = ", ".join(str(name or "model") for name in index.names)
        labels = label_texts(index)
    is_chosen = [position == chosen_position for position in positions]
    return heading, labels, values[positions], is_chosen


def _percentage(share: float, is_marked: bool) -> str:
    return f"{share:.1%}{MARK}" if is_marked else f"{share:.1%}"


# By term


def shape_frequencies(search: Search, chosen: Model, wins: Counter[Model]) -> pd.DataFrame | None:
    """Each term's share of the wins in each shape, and its `chosen` shape; None without sizes."""
    chosen_shapes = search.shapes(chosen)
    if not chosen_shapes:
        return None
    counts = {term: Counter[str]() for term in chosen_shapes}
    for model, count in wins.items():
        for term, shape in search.shapes(model).items():
            counts[term][shape] += count

    table = pd.DataFrame(index=pd.Index(list(counts), name="term"))
    for shape in ("out", "straight", "curved", "in"):
        table[shape] = [wins_by_shape[shape] / wins.total() for wins_by_shape in counts.values()]
    table["chosen"] = list(chosen_shapes.values())
    if not table["in"].any() and "in" not in chosen_shapes.values():
        return table.drop(columns="in")
    return table


def _terms_shown(shapes: pd.DataFrame) -> pd.DataFrame:
    """All the terms in their order, or if they are too many, those least often out."""
    if len(shapes) <= MOST_ROWS:
        return shapes
    return shapes.sort_values("out", kind="stable")[:MOST_ROWS]


def _shapes_table(shapes: pd.DataFrame, noun: str) -> WinsTable:
    shown = _terms_shown(shapes)
    names = [name for name in shapes.columns if name != "chosen"]
    rows = []
    for term, shares in shown.iterrows():
        rows.append(
            [term, *(_percentage(shares[name], name == shares["chosen"]) for name in names)]
        )
    legend = [(MARK, f"the choice on the data; the figures are shares of the {noun}")]
    notes = []
    if len(shown) < len(shapes):
        least_out = shapes["out"].drop(shown.index).min()
        notes.append(
            f"The terms that are not listed were out in at least {least_out:.0%} of the {noun}; "
            "shapes has them all."
        )
    return ["term", *names], rows, legend, notes


def _plot_shapes(shapes: pd.DataFrame, noun: str, ax: Any) -> Any:
    """A bar for each term, divided among its shapes."""
    shown = _terms_shown(shapes)
    labels = [wrapped(term, _LABEL_WIDTH) for term in shown.index]
    (panel,) = make_axes(ax, size=(SIZE[0], max(SIZE[1], _MARGINS + height_for(labels))))
    positions = np.arange(len(shown))
    starts = np.zeros(len(shown))
    for shape, colour in _SHAPE_COLOURS.items():
        if shape in shown:
            panel.barh(positions, shown[shape], left=starts, color=colour, label=shape)
            starts = starts + shown[shape].to_numpy()
    panel.set_yticks(positions, labels)
    panel.set(xlabel=f"share of {noun}", xlim=(0, 1), ylim=(len(shown) - 0.4, -0.6))
    panel.set_title("How often each term had each shape")
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return panel.figure
