"""Finding the placeholders of a formula, and filling them in without touching the rest."""

import io
import tokenize
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from .syntax import Model, parse

_SIZE_ARGUMENTS = {"poly": "degree", "lags": "order"}


@dataclass(frozen=True)
class Slot:
    name: str
    start: int
    role: str | None  # "poly" or "lags" inside their size argument, "df" inside df=
    is_formula_power: bool  # as in (a + b)**d


@dataclass
class _Bracket:
    function: str | None
    position: int = 0
    keyword: str | None = None

    @property
    def role(self) -> str | None:
        if self.keyword == "df":
            return "df"
        is_size = self.keyword == _SIZE_ARGUMENTS.get(self.function or "") if self.keyword else self.position == 1
        return self.function if self.function in _SIZE_ARGUMENTS and is_size else None


@lru_cache(maxsize=1024)
def find_slots(text: str, names: frozenset[str], columns: frozenset[str] = frozenset()) -> tuple[Slot, ...]:
    """Each use of a name as a bare value. A name that is also one of `columns` counts only where it has a role."""
    line = text.replace("\n", " ").replace("\r", " ")
    try:
        tokens = [token for token in tokenize.generate_tokens(io.StringIO(line).readline) if token.string.strip()]
    except (tokenize.TokenError, SyntaxError):
        raise ValueError(f"The formula {text!r} cannot be read. Check its brackets and quotes.") from None
    words = ["", "", *(token.string for token in tokens), ""]
    slots, brackets, end = [], list[_Bracket](), 0
    for position, token in enumerate(tokens):
        second_before, before, word, after = words[position : position + 4]
        start = line.index(word, end)  # some Pythons count a token's column in bytes
        end = start + len(word)
        if word in ("(", "[", "{"):
            brackets.append(_Bracket((before if second_before != "." else "method") if before.isidentifier() else None))
        elif word in (")", "]", "}"):
            del brackets[-1:]
        elif word == "," and brackets:
            brackets[-1].position, brackets[-1].keyword = brackets[-1].position + 1, None
        elif after == "=" and brackets:
            brackets[-1].keyword = word
        elif token.type == tokenize.NAME and word in names and before != "." and after != "(":
            role = next((bracket.role for bracket in reversed(brackets) if bracket.role), None)
            if role or word not in columns:
                slots.append(Slot(word, start, role, before == "**" and not any(b.function for b in brackets)))
    return tuple(slots)


@dataclass(frozen=True)
class Template:
    formula: str
    names: frozenset[str]
    columns: frozenset[str]  # the names that are also columns of the data

    @property
    def slots(self) -> tuple[Slot, ...]:
        return find_slots(self.formula, self.names, self.columns)

    def is_in(self, code: str) -> bool:
        return bool(find_slots(code, self.names, self.columns))

    def fill(self, values: Mapping[str, int], text: str | None = None) -> str:
        """The formula, or `text`, with numbers for the placeholders."""
        text = self.formula if text is None else text
        for slot in reversed(find_slots(text, self.names, self.columns)):
            value = values[slot.name]
            text = f"{text[: slot.start]}{value if value >= 0 else f'({value})'}{text[slot.start + len(slot.name) :]}"
        return text

    def models(self, grid: list[dict[str, int]]) -> list[Model]:
        if any(slot.is_formula_power for slot in self.slots):
            return [parse(self.fill(values)) for values in grid]
        model = parse(self.formula)
        if self.is_in(model.response):
            raise ValueError(
                "The placeholder stands in the response, and errors on different responses cannot be compared."
            )
        for code in model.regressors:
            if code in self.names - self.columns:
                raise ValueError(f"{code} stands alone in the formula but is no column. Use it as in poly(x, {code}).")
        models = []
        for values in grid:
            terms = (tuple(dict.fromkeys(self.fill(values, code) for code in term)) for term in model.terms)
            models.append(Model(model.response, tuple({frozenset(term): term for term in terms}.values())))
        return models
