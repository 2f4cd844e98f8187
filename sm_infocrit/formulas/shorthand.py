"""What a formula leaves to be filled in: the dot, and placeholders for sizes."""

import ast
import keyword
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ..data.dataset import Table
from .syntax import (
    Model,
    distinct,
    factor_spans,
    nodes_of,
    parse,
    read_code,
    refuse_bar,
    refuse_idle_removals,
)
from .terms import BASES

CURVES = ("ns", "bs", "poly")
# A column with fewer distinct numbers gets no curve from the dot. On public data, 5 did no better
# and 15 did worse.
FEWEST_VALUES_FOR_CURVE = 10
# A call of one of our terms whose first argument starts with the dot: its name, and what follows.
_CALL_ON_DOT = re.compile(rf"({'|'.join(BASES)})\(\s*\.\s*([,)-].*)", re.DOTALL)
_NUMBERS = ("inf", "infinity", "nan")  # as patsy reads these names


def expand_dot(formula: str, table: Table, used: Collection[Any]) -> str:
    """A formula as typed, checked and with `.` written out. Options name the columns `used`.

    The dot stands for the sum of the other columns. A term such as ``ns(., d)`` stands for that
    term of each column that has enough distinct numbers, plus the remaining columns as they are.
    """
    refuse_bar(formula)
    factors = _factors(formula) if "." in formula else {}
    dots = [span for span, code in factors.items() if _has_dot(code)]
    if not dots:
        refuse_idle_removals(formula)
        return formula
    if not table.names:
        raise ValueError(
            "'.' stands for the columns of the data, and no data was given. Pass data=."
        )
    responses = parse(formula, False).responses
    if any(map(_has_dot, responses)):
        raise ValueError("'.' stands for the regressors, right of '~'. Name the response.")
    taken = {*used, *(name for code in responses for name in read_code(code).variables)}
    taken |= _written_by_hand(formula, table)
    spellings = _quoted_spellings(factors.values())
    codes = {name: spellings.get(name, code_for(name)) for name in table.names if name not in taken}
    if not codes:
        raise ValueError(
            "'.' stands for no column here, since the response and the options use them all."
        )

    expanded = formula
    for start, end in sorted(dots, reverse=True):
        terms = list(codes.values())
        if factors[start, end] != ".":
            terms = _term_of_each(factors[start, end], codes, table, _removed_from(formula, start))
        text = " + ".join(terms)
        if not _is_summand(formula, start, end):
            text = f"({text})"
        expanded = expanded[:start] + text + expanded[end:]
    refuse_idle_removals(expanded, taken)
    return expanded


def _factors(formula: str) -> dict[tuple[int, int], str]:
    """Each factor's code, by where it starts and ends inside any parentheses around it."""
    factors = {}
    for start, end, _ in factor_spans(formula):
        code = formula[start:end]
        while code.startswith("("):
            code = code[1:-1].strip()
        start = formula.index(code, start)
        factors[start, start + len(code)] = code
    return factors


def _has_dot(code: str) -> bool:
    return code == "." or bool(_CALL_ON_DOT.fullmatch(code))


def _written_by_hand(formula: str, table: Table) -> set[Any]:
    """The columns of times, and those of text in `C`, that the formula gives a term of their own.

    The dot leaves them out, since as they are they may be refused.
    """
    names = set()
    for code, *others in filter(None, parse(formula, False).terms):
        if others or _has_dot(code):
            continue
        for name in filter(table.__contains__, read_code(code).variables):
            if table.holds_times(name) or (code.startswith("C(") and table.holds_text(name)):
                names.add(name)
    return names


def _quoted_spellings(codes: Collection[str]) -> dict[Any, str]:
    """How the formula writes some columns in Q. The dot follows it, so they can be subtracted."""
    spellings = {}
    for code in codes:
        if code.startswith("Q(") and code.endswith(("')", '")')):
            spellings.update(dict.fromkeys(read_code(code).quoted, code))
    return spellings


def _term_of_each(
    call: str, codes: Mapping[Any, str], table: Table, removed: Collection[str]
) -> list[str]:
    """The terms that a call on the dot stands for.

    A column that the formula subtracts stays plain, so that the subtraction finds it.
    """
    match = _CALL_ON_DOT.fullmatch(call)
    assert match
    function, rest = match.groups()
    if rest.startswith("-"):
        raise ValueError(f"Subtract columns after the term, as in {function}(., d) - a - b.")
    fewest = FEWEST_VALUES_FOR_CURVE if function in CURVES else 1
    counts = table.n_distinct(list(codes), fewest)
    terms = []
    for name, code in codes.items():
        if counts[name] >= fewest and code not in removed:
            terms.append(f"{function}({code}{rest}")
        else:
            terms.append(code)
    return terms


def _removed_from(formula: str, start: int) -> set[str]:
    """The factors that are subtracted from a sum which holds the factor at `start`."""
    codes = {begin: code for (begin, _), code in _factors(formula).items()}
    indent = len(formula) - len(formula.lstrip())
    removed: set[str] = set()
    for node in nodes_of(re.sub(r"[^\x00-\x7f]", "_", formula)):  # as `factor_spans` counts
        if node.type != "-" or len(node.args) != 2:
            continue
        left, right = (argument.origin for argument in node.args)
        if left.start <= start - indent < left.end:
            inside = [begin for begin in codes if right.start <= begin - indent < right.end]
            text = formula[indent + right.start : indent + right.end]
            if ":" not in text:  # removing an interaction leaves its variables
                removed.update(codes[begin] for begin in inside)
    return removed


def _is_summand(formula: str, start: int, end: int) -> bool:
    """Whether a sum can take this place without parentheses."""
    before = formula[:start].rstrip()[-1]
    after = formula[end:].lstrip()[:1]
    return before in "~+(" and after in ("", "+", "-", ")")


def code_for(name: Any) -> str:
    """How a formula refers to a column."""
    is_identifier = isinstance(name, str) and name.isidentifier() and name.isascii()
    if is_identifier and not keyword.iskeyword(name) and name.lower() not in _NUMBERS:
        return str(name)
    if isinstance(name, np.generic):
        name = name.item()
    return f"Q({name!r})"


@dataclass(frozen=True)
class Slot:
    """One use of a placeholder."""

    name: str
    start: int
    role: str | None  # inside a term's size argument, the term's name; "df" inside any other df=
    is_exponent: bool  # as in (a + b)**d


@dataclass(frozen=True)
class Template:
    """A formula with placeholders. One that is also among `columns` counts only as a size."""

    formula: str
    names: frozenset[str]
    columns: frozenset[str]
    is_strict: bool = True

    @property
    def slots(self) -> tuple[Slot, ...]:
        return find_slots(self.formula, self.names, self.columns)

    def names_in(self, code: str) -> list[str]:
        """The placeholders in the code of one factor."""
        return [slot.name for slot in find_slots(code, self.names, self.columns)]

    def is_in(self, code: str) -> bool:
        return bool(self.names_in(code))

    def fill(self, values: Mapping[str, int], text: str | None = None) -> str:
        """The formula, or `text`, with numbers for the placeholders."""
        if text is None:
            text = self.formula
        for slot in reversed(find_slots(text, self.names, self.columns)):
            number = str(values[slot.name])
            if values[slot.name] < 0:
                number = f"({number})"
            text = text[: slot.start] + number + text[slot.start + len(slot.name) :]
        return text

    def models(self, grid: list[dict[str, int]]) -> list[Model]:
        """The model for each set of values."""
        if any(slot.is_exponent for slot in self.slots):
            return [parse(self.fill(values), self.is_strict) for values in grid]
        model = self.model()
        varying = set(filter(self.is_in, model.regressors))
        models = []
        for values in grid:
            filled = {code: self.fill(values, code) for code in varying}
            terms = [
                tuple(dict.fromkeys(filled.get(code, code) for code in term))
                for term in model.terms
            ]
            models.append(Model(model.responses, distinct(terms), self.fill(values)))
        return models

    def model(self) -> Model:
        """The terms with their placeholders still in them."""
        model = parse(self.formula, self.is_strict)
        if any(map(self.is_in, model.responses)):
            raise ValueError(
                "The placeholder stands in the response, and errors on different responses cannot "
                "be compared."
            )
        for code in model.regressors:
            if code in self.names - self.columns:
                raise ValueError(
                    f"{code} stands alone in the formula but is no column. Use it as in "
                    f"poly(x, {code})."
                )
        return model


@lru_cache(maxsize=2**12)  # above the limit on terms
def find_slots(formula: str, names: frozenset[str], columns: frozenset[str]) -> tuple[Slot, ...]:
    """Each use of one of `names` as a bare value; of one in `columns`, only where it has a role."""
    if not any(name in formula for name in names):
        return ()
    slots = []
    for start, end, is_exponent in factor_spans(formula):
        code = formula[start:end].replace("\n", " ").replace("\r", " ")
        if not any(name in code for name in names):
            continue
        syntax = read_code(code)
        roles: dict[ast.AST, str] = {}
        for call in syntax.calls:
            roles.update(_roles_in(call))
        callees = {call.func for call in syntax.calls}
        for node in ast.walk(syntax.root):
            if not isinstance(node, ast.Name) or node.id not in names or node in callees:
                continue
            if node in roles or node.id not in columns:
                offset = len(code.encode()[: node.col_offset].decode())  # ast counts in bytes
                slots.append(Slot(node.id, start + offset, roles.get(node), is_exponent))
    return tuple(sorted(slots, key=lambda slot: slot.start))


def _roles_in(call: ast.Call) -> dict[ast.AST, str]:
    """The role of each piece of a call's size argument, if it has one."""
    keywords = {str(item.arg): item.value for item in call.keywords}
    if isinstance(call.func, ast.Name) and call.func.id in BASES:
        basis = BASES[call.func.id]
        with suppress(TypeError, KeyError):  # then it is the caller's own function of that name
            size = basis.bind(call.args, keywords)[basis.size]
            return dict.fromkeys(ast.walk(size), basis.name)
    return dict.fromkeys(ast.walk(keywords["df"]), "df") if "df" in keywords else {}
