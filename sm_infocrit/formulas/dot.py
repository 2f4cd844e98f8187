"""`.` in a formula: every column that the response and the options do not use."""

import keyword
from collections.abc import Collection
from typing import Any

from ..data.table import Table
from .code import read_code
from .syntax import factor_spans, parse, refuse_bar, refuse_idle_removals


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
