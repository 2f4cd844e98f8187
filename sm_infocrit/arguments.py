"""Checks of plain arguments, and the phrases that error messages are made of."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

_LONGEST_REPR = 60  # characters; a longer one would bury the message


def whole_number(value: Any, name: str, least: int | None = 0, most: int | None = None) -> int:
    """An integer between `least` and `most`, which are included."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {brief(value)}.")
    number = int(value)
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}.")
    return number


def noise_variance(value: Any, otherwise: str = "") -> float:
    """The argument `sigma2`. `otherwise` tells the user what else the caller would take."""
    message = (
        f"sigma2 must be the noise variance, a finite number above zero{otherwise}; "
        f"got {brief(value)}."
    )
    if isinstance(value, bool) or not isinstance(value, Real | str):
        raise TypeError(message)
    if isinstance(value, str) or not 0 < float(value) < math.inf:
        raise ValueError(message)
    return float(value)


def error_rate(alpha: Any) -> float:
    """The argument `alpha`."""
    if isinstance(alpha, bool) or not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise ValueError(
            f"alpha must be between 0 and 1, as 0.05 is for 95% intervals; got {brief(alpha)}."
        )
    return float(alpha)


def one_of(value: Any, name: str, choices: Iterable[str]) -> str:
    """The choice that `value` names, in upper or lower case."""
    by_lower = {choice.lower(): choice for choice in choices}
    listed = ", ".join(by_lower.values())
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one of {listed}; got {brief(value)}.")
    if value.lower() not in by_lower:
        raise ValueError(f"Unknown {name} {value!r}. Choose one of {listed}.")
    return by_lower[value.lower()]


def suggestion(name: str, known: Iterable[Any]) -> str:
    """A sentence with the known name that is most like a misspelt one, if any is."""
    by_lower = {str(label).lower(): label for label in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return "" if not close else f" Did you mean {by_lower[close[0]]!r}?"


def brief(value: Any) -> str:
    """A value's repr if that is short, and otherwise its type."""
    text = repr(value)
    if len(text) > _LONGEST_REPR or "\n" in text:
        return f"a value of type {type(value).__name__}"
    return text


def listing(items: Iterable[Any], most: int = 6) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    if len(texts) <= most:
        return ", ".join(texts)
    return f"{', '.join(texts[:most])} and {len(texts) - most:,} more"


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


class NotHeldError(AttributeError, ValueError):
    """A result lacks a member. As an `AttributeError` it lets `hasattr` and tab completion work."""
