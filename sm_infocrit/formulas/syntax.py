"""Formulas as text: their terms, and the Python code of each factor."""

import ast
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import patsy

from ..arguments import brief, listing, suggestion
from ..internals import parse_formula

Term = tuple[str, ...]  # the codes of its factors; none for the intercept
MAX_TERMS = 2000
CACHED_CODES = 2**14  # above the limit on candidates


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


@lru_cache(maxsize=CACHED_CODES)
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


@dataclass(frozen=True)
class Model:
    responses: tuple[str, ...]  # one, or successes and failures
    terms: tuple[Term, ...]
    text: str = field(default="", compare=False)  # as the user wrote it

    @property
    def response(self) -> str:
        return " + ".join(self.responses)

    @property
    def regressors(self) -> list[str]:
        return list(dict.fromkeys(code for term in self.terms for code in term))

    @property
    def term_names(self) -> list[str]:
        return [":".join(term) for term in self.terms if term]

    @property
    def formula(self) -> str:
        if self.text:
            return self.text
        names = self.term_names
        if () not in self.terms:
            names = ["0", *names]
        return f"{self.response} ~ {' + '.join(names) or '1'}"

    def with_terms(self, terms: Iterable[Term]) -> "Model":
        return Model(self.responses, distinct(terms))


def distinct(terms: Iterable[Term]) -> tuple[Term, ...]:
    """a:b and b:a are one term, spelt as it first came."""
    found: dict[frozenset[str], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    return tuple(found.values())


def squeezed(name: str) -> str:
    """Without the differences of spacing and of quotation marks."""
    return "".join(name.split()).replace('"', "'")


def name_key(name: str) -> tuple[str, ...]:
    """What the spellings of one term or column share, whatever the order of its factors."""
    return tuple(sorted(squeezed(name).split(":")))


def spelt_alike(names: Iterable[str]) -> list[str]:
    """The names of terms or columns, with a:b and b:a both spelt as the first that came."""
    first: dict[tuple[str, ...], str] = {}
    return [first.setdefault(tuple(sorted(name.split(":"))), name) for name in names]


def codes_of(models: Iterable[Model]) -> list[str]:
    return list(
        dict.fromkeys(
            code for model in models for term in (model.responses, *model.terms) for code in term
        )
    )


def checked_formula(formula: Any) -> str:
    if not isinstance(formula, str):
        raise TypeError(f"The formula must be a string such as 'y ~ x', not {brief(formula)}.")
    return formula


@lru_cache(maxsize=256)
def nodes_of(formula: str) -> list[Any]:
    """patsy's parse tree, each node after its arguments. A long sum is too deep for recursion."""
    if formula.count("+") > 2 * MAX_TERMS:
        raise _too_many_terms()
    try:
        waiting, nodes = [parse_formula(formula)], []
    except patsy.PatsyError as error:
        hint = "\nWrite ** for R's ^, as in (a + b)**2." if re.search(r"\)\s*\^", formula) else ""
        raise ValueError(f"The formula cannot be read: {error}{hint}") from None
    while waiting:
        nodes.append(waiting.pop())
        waiting += nodes[-1].args
    return nodes[::-1]


def factor_spans(formula: str) -> Iterator[tuple[int, int, bool]]:
    """Where each factor's code starts and ends, and whether it is an exponent of terms."""
    # patsy counts from the first visible character, and some Pythons count in bytes.
    nodes, lead = (
        nodes_of(re.sub(r"[^\x00-\x7f]", "_", formula)),
        len(formula) - len(formula.lstrip()),
    )
    exponents = [node.args[1] for node in nodes if node.type == "**"]
    factors = (node for node in nodes if node.type == "PYTHON_EXPR")
    return (
        (lead + node.origin.start, lead + node.origin.end, node in exponents) for node in factors
    )


@dataclass(frozen=True)
class _Sum:
    terms: dict[frozenset[str], Term]
    intercept: bool | None = None  # added, removed, or not spoken of


@lru_cache(maxsize=256)
def parse(formula: str, is_strict: bool = True) -> Model:
    """Unless `is_strict`, it takes a power that has no effect, as patsy does."""
    for node, operands in _operations(formula):
        if is_strict and node.type == "**" and len(operands[0].terms) == 1:
            raise _idle_power(":".join(*operands[0].terms.values()))
    if len(operands) != 2:  # those of the tilde
        raise needs_one_response(formula)
    left, right = operands
    if (
        left.intercept
        or len(left.terms) not in (1, 2)
        or any(len(term) != 1 for term in left.terms)
    ):
        raise needs_one_response(formula)
    intercept: list[Term] = [] if right.intercept is False else [()]
    return Model(sum(left.terms.values(), ()), (*intercept, *right.terms.values()), formula)


def _operations(formula: str) -> Iterator[tuple[Any, list[_Sum]]]:
    """Each node with the terms of its arguments. The last is the tilde."""
    *nodes, tilde = nodes_of(formula)
    stack: list[_Sum] = []
    for node in nodes:
        operands = [stack.pop() for _ in node.args][::-1]
        yield node, operands
        stack.append(_expanded(node, *operands))
        if len(stack[-1].terms) > MAX_TERMS:
            raise _too_many_terms()
    yield tilde, stack


def refuse_bar(formula: str) -> None:
    """Python would take the bar of fixest or lme4 for a bitwise or."""
    if "|" not in formula:
        return
    for start, end, _ in factor_spans(formula):
        if "|" in formula[start:end] and _has_bar(formula[start:end]):
            raise ValueError(
                "A formula takes no '|'. For the fixed effects of 'y ~ x | unit + year', write "
                "'y ~ x' and pass absorb=['unit', 'year']. For a logical or, write I(a | b)."
            )


def _has_bar(code: str) -> bool:
    """Whether it has one outside any call."""
    try:
        root = ast.parse(f"({code})", mode="eval").body
    except SyntaxError:  # as '. | unit' is
        return True
    if isinstance(root, ast.Compare):  # 'x > 0 | unit' is x > (0 | unit)
        root = root.comparators[-1]
    return isinstance(root, ast.BinOp) and isinstance(root.op, ast.BitOr)


def refuse_idle_removals(formula: str, left_out: Collection[Any] = ()) -> None:
    """Removing a term that is not there is a slip, unless `.` has `left_out` its column already."""
    if "-" not in formula:
        return
    for start, end, is_exponent in factor_spans(formula):
        if is_exponent and not formula[start:end].isdecimal():
            return  # which terms are there depends on a placeholder
    for node, operands in _operations(formula):
        if node.type != "-" or len(operands) != 2:
            continue
        present, removed = operands
        for key, term in removed.terms.items():
            if key in present.terms:
                continue
            if any(name in left_out for code in term for name in read_code(code).variables):
                continue
            name = ":".join(term)
            known = [":".join(own) for own in present.terms.values()]
            raise ValueError(
                f"The formula removes {name}, which is not among the terms before it: "
                f"{listing(known, 12) or 'none'}.{suggestion(name, known)} "
                "To subtract numbers, write I(a - b)."
            )


def needs_one_response(formula: str) -> ValueError:
    return ValueError(
        "The formula needs one response left of '~', as in 'y ~ x' or 'I(a + b) ~ x'; "
        f"got {formula!r}."
    )


def _expanded(node: Any, *operands: _Sum) -> _Sum:
    match node.type, operands:
        case "PYTHON_EXPR", ():
            return _sum([(patsy.EvalFactor(node.token.extra).code,)])
        case "ZERO" | "ONE" | "NUMBER", ():
            return _Sum({}, {"ZERO": False, "ONE": True}.get(node.type))
        case "**", (base, _):
            return _power(node, base)
    if node.type == "~" or any(argument.type == "NUMBER" for argument in node.args):
        raise _unreadable(
            "'~' stands once, and a number other than 0 or 1 only after ** or inside I()", node
        )
    match node.type, operands:
        case "+", (only,):
            return only
        case "-", (only,) if node.args[0].type in ("ZERO", "ONE"):
            return _Sum({}, not only.intercept)
        case "+", (left, right):
            says = right.intercept or node.args[1].type == "ZERO"
            added = {key: term for key, term in right.terms.items() if key not in left.terms}
            return _Sum(left.terms | added, right.intercept if says else left.intercept)
        case "-", (left, right):
            says = right.intercept or node.args[1].type == "ZERO"
            kept = {key: term for key, term in left.terms.items() if key not in right.terms}
            return _Sum(kept, not right.intercept if says else left.intercept)
        case ":" | "*" | "/", (left, right) if not left.intercept and not right.intercept:
            firsts, seconds = list(left.terms.values()), list(right.terms.values())
            if node.type == "/":
                return _sum([*firsts, *_products([sum(firsts, ())], seconds)])
            return _sum(
                [*(firsts + seconds if node.type == "*" else []), *_products(firsts, seconds)]
            )
    raise _unreadable("only 0 and 1 can be negated, and the intercept interacts with nothing", node)


def _power(node: Any, base: _Sum) -> _Sum:
    exponent, terms = (
        node.args[1].token.extra if node.args[1].token else "",
        list(base.terms.values()),
    )
    if base.intercept or not str(exponent).isdecimal() or int(exponent) < 1:
        raise _unreadable("** needs terms on its left and a positive integer on its right", node)
    orders = range(2, min(len(terms), int(exponent)) + 1)
    if sum(math.comb(len(terms), order) for order in orders) > 10 * MAX_TERMS:
        raise _too_many_terms()
    layers = [terms]
    for _ in orders:
        layers.append(list(distinct(_products(terms, layers[-1]))))
    return _sum(term for layer in layers for term in layer)


def _products(firsts: list[Term], seconds: list[Term]) -> list[Term]:
    if len(firsts) * len(seconds) > 100 * MAX_TERMS:
        raise _too_many_terms()
    return [tuple(dict.fromkeys(first + second)) for first in firsts for second in seconds]


def _sum(terms: Iterable[Term]) -> _Sum:
    return _Sum({frozenset(term): term for term in distinct(terms)})


def _unreadable(rule: str, node: Any) -> ValueError:
    return ValueError(f"The formula cannot be read: {rule}.\n{node.origin.caretize(indent=4)}")


def _idle_power(name: str) -> ValueError:
    return ValueError(
        f"In a formula ** crosses terms, so a power of {name} is just {name}. "
        f"For one power write I({name}**2), and "
        f"for a polynomial poly({name}, d)."
    )


def _too_many_terms() -> ValueError:
    return ValueError(
        f"The formula expands to more than {MAX_TERMS:,} terms, which is the limit. "
        "Screen the columns first, or "
        "limit the order of interactions, as (a + b + c)**2 does."
    )
