"""The progress bar of every long computation."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

DELAY_SECONDS = 2.0


def progress_bar(
    show: bool, description: str, unit: str, total: int | None = None, steps: Iterable[Any] | None = None
) -> tqdm:
    return tqdm(steps, description, total, leave=False, unit=f" {unit}", delay=DELAY_SECONDS, disable=not show)
