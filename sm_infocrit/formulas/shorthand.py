"""What a formula leaves to be filled in: the dot, and placeholders for sizes."""

import ast
import keyword
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..data.dataset import Table
from .syntax import (
    Model,
    distinct,
    factor_spans,
    parse,
    read_code,
    refuse_bar,
    refuse_idle_removals,
)
from .terms import BASES


def expand_dot(formula: str, table: Table, used: Collection[Any]) -> str:
    """A formula as typed, checked and with `.` written out. Options name the columns `used`."""
    refuse_bar(formula)
    spans = []
    if "." in formula:
        spans = [(start, end) for start, end, _ in factor_spans(formula)]
    dots = [(start, end) for start, end in spans if formula[start:end] == "."]
    if not dots:
        refuse_idle_removals(formula)
        return formula
    if not table.names:
        raise ValueError(
            "'.' stands for the columns of the data, and no data was given. Pass data=."
        )
    responses = parse(formula, False).responses
    if "." in responses:
        raise ValueError("'.' stands for the regressors, right of '~'. Name the response.")
    taken = {*used, *(name for code in responses for name in read_code(code).variables)}
    # A column keeps the spelling that the formula has for it, so that it can be subtracted.
    written = [formula[start:end] for start, end in spans if formula[start:end].startswith("Q(")]
    spellings = {
        name: code
        for code in written
        for name in read_code(code).quoted
        if code.endswith(("')", '")'))
    }
    codes = [spellings.get(name, code_for(name)) for name in table.names if name not in taken]
    if not codes:
        raise ValueError(
            "'.' stands for no column here, since the response and the options use them all."
        )
    for start, end in reversed(dots):
        is_alone = formula[:start].rstrip()[-1] in "~+(" and formula[end:].lstrip()[:1] in (
            "",
            "+",
            "-",
            ")",
        )
        formula = (
            formula[:start]
            + (" + ".join(codes) if is_alone else f"({' + '.join(codes)})")
            + formula[end:]
        )
    refuse_idle_removals(formula, taken)
    return formula


def code_for(name: Any) -> str:
    is_plain = (
        isinstance(name, str)
        and name.isidentifier()
        and name.isascii()
        and not keyword.iskeyword(name)
    )
    return name if is_plain else f"Q({getattr(name, 'item', lambda: name)()!r})"


@dataclass(frozen=True)
class Slot:
    name: str
    start: int
    role: str | None  # inside a term's size argument, the term's name; "df" inside any other df=
    is_exponent: bool  # as in (a + b)**d


@lru_cache(maxsize=1024)
def find_slots(formula: str, names: frozenset[str], columns: frozenset[str]) -> tuple[Slot, ...]:
    """Each use of a name as a bare value. A name that is also one of `columns` counts only where it has a role."""
    slots = []
    for start, end, is_exponent in factor_spans(formula):
        code = formula[start:end].replace("\n", " ").replace("\r", " ")
        if not any(name in code for name in names):
            continue
        syntax = read_code(code)
        roles = {
            node: role
            for call in syntax.calls
            for size, role in _sizes(call)
            for node in ast.walk(size)
        }
        callees = {call.func for call in syntax.calls}
        for node in ast.walk(syntax.root):
            is_named = isinstance(node, ast.Name) and node.id in names and node not in callees
            if (
                isinstance(node, ast.Name)
                and is_named
                and (node in roles or node.id not in columns)
            ):
                offset = len(code.encode()[: node.col_offset].decode())
                slots.append(Slot(node.id, start + offset, roles.get(node), is_exponent))
    return tuple(sorted(slots, key=lambda slot: slot.start))


def _sizes(call: ast.Call) -> list[tuple[ast.AST, str]]:
    keywords, basis = (
        {str(item.arg): item.value for item in call.keywords},
        BASES.get(getattr(call.func, "id", "")),
    )
    with suppress(TypeError, KeyError):  # then it is the caller's own function of that name
        if basis:
            return [(basis.bind(call.args, keywords)[basis.size], basis.name)]
    return [(keywords["df"], "df")] if "df" in keywords else []


@dataclass(frozen=True)
class Template:
    formula: str
    names: frozenset[str]
    columns: frozenset[str]  # the names that are also columns of the data
    is_strict: bool = True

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
        if any(slot.is_exponent for slot in self.slots):
            return [parse(self.fill(values), self.is_strict) for values in grid]
        model = parse(self.formula, self.is_strict)
        if any(map(self.is_in, model.responses)):
            raise ValueError(
                "The placeholder stands in the response, and errors on different responses cannot be compared."
            )
        for code in model.regressors:
            if code in self.names - self.columns:
                raise ValueError(
                    f"{code} stands alone in the formula but is no column. Use it as in poly(x, {code})."
                )
        varying, models = set(filter(self.is_in, model.regressors)), []
        for values in grid:
            codes = {code: self.fill(values, code) for code in varying}
            terms = (
                tuple(dict.fromkeys(codes.get(code, code) for code in term)) for term in model.terms
            )
            models.append(Model(model.responses, distinct(terms), self.fill(values)))
        return models
