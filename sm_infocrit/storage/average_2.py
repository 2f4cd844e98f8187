"""An average of format 2."""

from typing import Any

from ..inference import average
from .selections import read_record


class Average:
    """It held its selection as plain values, where it now holds an `Outcome`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = average.Average  # type: ignore[assignment]
        self.__setstate__(state | {"outcome": read_record(state["record"])})
