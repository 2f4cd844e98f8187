"""The Python code of one factor, and the names that it refers to."""

import ast
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any


@dataclass(frozen=True)
class Code:
    root: ast.expr
    texts: dict[ast.AST, str]  # of each call, spaced alike however it was typed
    values: tuple[str, ...]  # names used other than by calling them
    functions: tuple[str, ...]
    quoted: tuple[Any, ...]  # inside Q(...)
    words: frozenset[Any]  # attributes and constants

    @property
    def variables(self) -> tuple[Any, ...]:
        return self.values + self.quoted

    @cached_property
    def calls(self) -> list[ast.Call]:
        """From left to right."""
        calls = (node for node in self.texts if isinstance(node, ast.Call))
        return sorted(calls, key=lambda call: call.func.end_col_offset or 0)


@lru_cache(maxsize=2**14)  # above the limit on candidates
def read_code(code: str) -> Code:
    try:
        root = ast.parse(code, mode="eval").body
    except SyntaxError:
        hint = "Write C(...) for R's as.factor." if code.startswith("as") else ""
        hint = hint if "factor" in code else f'If it is the name of a column, write Q("{code}").'
        raise ValueError(f"{code!r} in the formula is not valid Python. {hint}".strip()) from None
    nodes = list(ast.walk(root))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    callees = {call.func for call in calls}
    names = sorted(
        (node for node in nodes if isinstance(node, ast.Name)), key=lambda node: node.col_offset
    )
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    names = [node for node in names if node.id not in local]
    words = [node.attr for node in nodes if isinstance(node, ast.Attribute)]
    return Code(
        root,
        {node: ast.unparse(node) for node in calls},
        tuple(dict.fromkeys(node.id for node in names if node not in callees)),
        tuple(dict.fromkeys(node.id for node in names if node in callees)),
        tuple(dict.fromkeys(name for call in calls if (name := _quoted(call)) is not None)),
        frozenset([*words, *(node.value for node in nodes if isinstance(node, ast.Constant))]),
    )


def called_name(call: ast.Call) -> str:
    """`mean` for x.mean(), np.mean(x) and mean(x) alike."""
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _quoted(call: ast.Call) -> Any:
    match call:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
            return name
    return None
