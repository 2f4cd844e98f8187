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

# Formats 1 and 2 stored only the sentences, whose wording is therefore fixed.
_WORDS_OF_OLD_FORMATS = {
    "are autocorrelated": Kind.AUTOCORRELATION,
    "fits the response exactly": Kind.EXACT_FIT,
    "nearly dependent": Kind.NEAR_DEPENDENCE,
    "Separation": Kind.SEPARATION,
    "top of the range": Kind.TOP_OF_RANGE,
}


class Note(str):
    """A sentence with a kind. It pickles as a plain string; `store_notes` keeps the kind."""

    kind: Kind

    def __new__(cls, text: str, kind: Kind = Kind.OTHER) -> "Note":
        note = super().__new__(cls, text)
        note.kind = kind
        return note

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def kind_of(note: str) -> Kind:
    """A plain string is a note that no code needs to tell from the others."""
    if isinstance(note, Note):
        return note.kind
    return Kind.OTHER


def bearing_on_error(notes: Iterable[str]) -> tuple[str, ...]:
    """The notes that an estimate of the error on new data should repeat."""
    return tuple(note for note in notes if kind_of(note) in _BEAR_ON_ERROR)


def bearing_on_effect(notes: Iterable[str]) -> tuple[str, ...]:
    """The notes that an effect, a slope or a contrast should repeat."""
    return tuple(note for note in notes if kind_of(note) in _BEAR_ON_EFFECT)


def store_notes(notes: Iterable[str]) -> list[tuple[str, str]]:
    """Each note's text and kind, as plain strings."""
    return [(str(note), kind_of(note).value) for note in notes]


def restore_notes(stored: Iterable[str | tuple[str, str]]) -> list[str]:
    """From what `store_notes` gave, or from the sentences of an older format."""
    notes: list[str] = []
    for entry in stored:
        if isinstance(entry, str):
            kinds = (kind for words, kind in _WORDS_OF_OLD_FORMATS.items() if words in entry)
            notes.append(Note(entry, next(kinds, Kind.OTHER)))
        else:
            text, kind = entry
            notes.append(Note(text, Kind(kind)))
    return notes
