"""Notes: sentences for the user, each with a kind that code can ask for."""

from collections.abc import Iterable
from enum import Enum
from typing import Any


class Kind(Enum):
    """What a note is about. Pickles hold the values."""

    AUTOCORRELATION = "autocorrelation"
    EXACT_FIT = "exact fit"
    NEAR_DEPENDENCE = "near dependence"
    SEPARATION = "separation"
    SIMILAR_LEVELS = "similar levels"
    TOP_OF_RANGE = "top of range"
    OTHER = "other"


_BEAR_ON_ERROR = {
    Kind.AUTOCORRELATION,
    Kind.EXACT_FIT,
    Kind.NEAR_DEPENDENCE,
    Kind.SEPARATION,
    Kind.TOP_OF_RANGE,
}
_BEAR_ON_EFFECT = _BEAR_ON_ERROR | {Kind.SIMILAR_LEVELS}


class Note(str):
    """A sentence with a kind. Alone it pickles as a plain string; a selection keeps the kind."""

    kind: Kind

    def __new__(cls, text: str, kind: Kind = Kind.OTHER) -> "Note":
        note = super().__new__(cls, text)
        note.kind = kind
        return note

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def kind_of(note: str) -> Kind:
    """A plain string is a note that no code needs to tell from the others."""
    return note.kind if isinstance(note, Note) else Kind.OTHER


def bearing_on_error(notes: Iterable[str]) -> tuple[str, ...]:
    """The notes that an estimate of the error on new data should repeat."""
    return tuple(note for note in notes if kind_of(note) in _BEAR_ON_ERROR)


def bearing_on_effect(notes: Iterable[str]) -> tuple[str, ...]:
    """The notes that an effect, a slope or a contrast should repeat."""
    return tuple(note for note in notes if kind_of(note) in _BEAR_ON_EFFECT)
