"""Getting axes to draw on."""

import textwrap
from typing import Any

from .escaping import one_line, plot_text

CHOSEN, OTHER = "#d55e00", "#0072b2"


def make_axes(ax: Any, count: int = 1, size: tuple[float, float] = (7.0, 4.4), side: str = "right") -> list[Any]:
    """`count` axes in a row or a column: in a new figure, or sharing the space of `ax`."""
    try:
        import matplotlib.pyplot as plt
        from mpl_toolkits.axes_grid1 import make_axes_locatable
    except ImportError as error:
        raise ImportError('Plots need matplotlib. Install the extra: pip install ".[plot]" in the checkout.') from error
    if ax is None:
        shape = (1, count) if side == "right" else (count, 1)
        return list(plt.subplots(*shape, figsize=size, layout="constrained", squeeze=False)[1].ravel())
    if count == 1:
        return [ax]
    divider = make_axes_locatable(ax)
    return [ax, *(divider.append_axes(side, "100%", pad=0.5) for _ in range(count - 1))]


def wrapped(text: object, width: int = 40, most_lines: int = 2) -> str:
    lines = textwrap.wrap(one_line(text), width, max_lines=most_lines, placeholder=" ...")
    return "\n".join(map(plot_text, lines))
