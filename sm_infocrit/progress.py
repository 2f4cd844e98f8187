"""The progress bar of every long computation."""

from collections.abc import Callable, Iterable
from typing import Any

from tqdm import tqdm

DELAY_SECONDS = 2.0
Advance = Callable[[int], object]  # told of each piece of work done


def progress_bar(
    show: bool,
    description: str,
    unit: str,
    total: int | None = None,
    steps: Iterable[Any] | None = None,
) -> tqdm:
    return tqdm(
        steps,
        description,
        total,
        leave=False,
        unit=f" {unit}",
        miniters=0,
        delay=DELAY_SECONDS,
        disable=not show,
    )
