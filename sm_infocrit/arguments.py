"""Checks of plain arguments, shared by every entry point."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


def whole_number(value: Any, name: str, least: int | None = 0, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {brief(value)}.")
    number = int(value)
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}.")
    return number


def noise_variance(value: Any, otherwise: str = "") -> float:
    message = f"sigma2 must be the noise variance, a finite number above zero{otherwise}; got {brief(value)}."
    if isinstance(value, bool) or not isinstance(value, Real | str):
        raise TypeError(message)
    if isinstance(value, str) or not 0 < float(value) < math.inf:
        raise ValueError(message)
    return float(value)


def one_of(value: Any, name: str, choices: Iterable[str]) -> str:
    """The choice that `value` names, in any case."""
    by_lower = {choice.lower(): choice for choice in choices}
    if not isinstance(value, str):
        raise TypeError(
            f"{name} must be one of {', '.join(by_lower.values())}; got {brief(value)}."
        )
    if value.lower() not in by_lower:
        raise ValueError(f"Unknown {name} {value!r}. Choose one of {', '.join(by_lower.values())}.")
    return by_lower[value.lower()]


def suggestion(name: str, known: Iterable[Any]) -> str:
    by_lower = {str(label).lower(): label for label in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def brief(value: Any) -> str:
    text = repr(value)
    return (
        text if len(text) <= 60 and "\n" not in text else f"a value of type {type(value).__name__}"
    )


def listing(items: Iterable[Any], most: int = 6) -> str:
    texts = [str(item) for item in items]
    return (
        ", ".join(texts)
        if len(texts) <= most
        else f"{', '.join(texts[:most])} and {len(texts) - most:,} more"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def error_rate(alpha: Any) -> float:
    if isinstance(alpha, bool) or not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise ValueError(
            f"alpha must be between 0 and 1, as 0.05 is for 95% intervals; got {brief(alpha)}."
        )
    return float(alpha)
