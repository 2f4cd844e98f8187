"""Getting axes to draw on."""

from collections.abc import Sequence
from typing import Any

from .escaping import lines_of, one_line, plot_text

CHOSEN, OTHER = "#d55e00", "#0072b2"


def make_axes(
    ax: Any, count: int = 1, size: tuple[float, float] = (7.0, 4.4), side: str = "right"
) -> list[Any]:
    """`count` axes in a row or a column: in a new figure, or sharing the space of `ax`."""
    try:
        import matplotlib.pyplot as plt
        from mpl_toolkits.axes_grid1 import make_axes_locatable
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib. Install the extra: pip install ".[plot]" in the checkout.'
        ) from error
    if ax is None:
        shape = (1, count) if side == "right" else (count, 1)
        return list(
            plt.subplots(*shape, figsize=size, layout="constrained", squeeze=False)[1].ravel()
        )
    if count == 1:
        return [ax]
    divider = make_axes_locatable(ax)
    return [ax, *(divider.append_axes(side, "100%", pad=0.5) for _ in range(count - 1))]


def wrapped(text: object, width: int = 40) -> str:
    """Whole, on as many lines as it takes."""
    return "\n".join(map(plot_text, lines_of(one_line(text), width)))


def height_for(labels: Sequence[str]) -> float:
    """In inches, for evenly spaced rows with these labels."""
    return min(len(labels) * (0.12 + 0.17 * max(label.count("\n") + 1 for label in labels)), 40.0)
