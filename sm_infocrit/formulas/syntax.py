"""Formulas as text: their terms, and the Python code of each factor.

patsy reads a formula into a tree. Its operators are expanded here, by patsy's rules, so that a
formula with too many terms is refused before they are made and a long one needs no recursion.
"""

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
# Work that is refused unseen. Each allows for terms that repeat or are later removed.
_MAX_PLUS_SIGNS = 2 * MAX_TERMS
_MAX_CROSSED = 10 * MAX_TERMS
_MAX_PRODUCTS = 100 * MAX_TERMS


@dataclass(frozen=True)
class Code:
    """The parsed Python code of a factor, and the names in it."""

    root: ast.expr
    texts: dict[ast.AST, str]  # the text of each call, spaced alike however it was typed
    values: tuple[str, ...]  # names used other than by calling them
    functions: tuple[str, ...]
    quoted: tuple[Any, ...]  # names inside Q(...)
    words: frozenset[Any]  # attributes and constants

    @property
    def variables(self) -> tuple[Any, ...]:
        return self.values + self.quoted

    @cached_property
    def calls(self) -> list[ast.Call]:
        """The calls in the code, from left to right."""
        calls = (node for node in self.texts if isinstance(node, ast.Call))
        return sorted(calls, key=lambda call: call.func.end_col_offset or 0)


@lru_cache(maxsize=CACHED_CODES)
def read_code(code: str) -> Code:
    try:
        root = ast.parse(code, mode="eval").body
    except SyntaxError:
        message = f"{code!r} in the formula is not valid Python."
        if "factor" not in code:
            message += f' If it is the name of a column, write Q("{code}").'
        elif code.startswith("as"):
            message += " Write C(...) for R's as.factor."
        raise ValueError(message) from None
    nodes = list(ast.walk(root))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    callees = {call.func for call in calls}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    names.sort(key=lambda node: node.col_offset)

    # Lambdas and comprehensions bind names of their own.
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    free = [node for node in names if node.id not in bound]

    quoted = [_quoted(call) for call in calls]
    attributes = [node.attr for node in nodes if isinstance(node, ast.Attribute)]
    constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
    return Code(
        root=root,
        texts={call: ast.unparse(call) for call in calls},
        values=tuple(dict.fromkeys(node.id for node in free if node not in callees)),
        functions=tuple(dict.fromkeys(node.id for node in free if node in callees)),
        quoted=tuple(dict.fromkeys(name for name in quoted if name is not None)),
        words=frozenset([*attributes, *constants]),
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
    """A formula with its operators expanded into terms."""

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
    """The text without the differences of spacing and of quotation marks."""
    return "".join(name.split()).replace('"', "'")


def name_key(name: str) -> tuple[str, ...]:
    """What the spellings of one term or column share, whatever the order of its factors."""
    return tuple(sorted(squeezed(name).split(":")))


def spelt_alike(names: Iterable[str]) -> list[str]:
    """The names of terms or columns, with a:b and b:a both spelt as the first that came."""
    first: dict[tuple[str, ...], str] = {}
    return [first.setdefault(tuple(sorted(name.split(":"))), name) for name in names]


def codes_of(models: Iterable[Model]) -> list[str]:
    """The code of each response and factor, once."""
    codes: list[str] = []
    for model in models:
        codes += [*model.responses, *model.regressors]
    return list(dict.fromkeys(codes))


def checked_formula(formula: Any) -> str:
    if not isinstance(formula, str):
        raise TypeError(f"The formula must be a string such as 'y ~ x', not {brief(formula)}.")
    return formula


@lru_cache(maxsize=256)
def nodes_of(formula: str) -> list[Any]:
    """patsy's parse tree, each node after its arguments. A long sum is too deep for recursion."""
    if formula.count("+") > _MAX_PLUS_SIGNS:
        raise _too_many_terms()
    try:
        waiting = [parse_formula(formula)]
    except patsy.PatsyError as error:
        message = f"The formula cannot be read: {error}"
        if re.search(r"\)\s*\^", formula):
            message += "\nWrite ** for R's ^, as in (a + b)**2."
        raise ValueError(message) from None
    nodes = []
    while waiting:
        node = waiting.pop()
        nodes.append(node)
        waiting += node.args
    return nodes[::-1]


def factor_spans(formula: str) -> Iterator[tuple[int, int, bool]]:
    """Where each factor's code starts and ends, and whether it is an exponent of terms."""
    # patsy counts from the first visible character, and some Pythons count in bytes.
    indent = len(formula) - len(formula.lstrip())
    nodes = nodes_of(re.sub(r"[^\x00-\x7f]", "_", formula))
    exponents = [node.args[1] for node in nodes if node.type == "**"]
    for node in nodes:
        if node.type == "PYTHON_EXPR":
            yield indent + node.origin.start, indent + node.origin.end, node in exponents


@dataclass(frozen=True)
class _Terms:
    """What a part of a formula expands to."""

    by_factors: dict[frozenset[str], Term]
    intercept: bool | None = None  # added, removed, or not mentioned

    @classmethod
    def of(cls, terms: Iterable[Term]) -> "_Terms":
        return cls({frozenset(term): term for term in distinct(terms)})

    @property
    def terms(self) -> list[Term]:
        return list(self.by_factors.values())


@lru_cache(maxsize=256)
def parse(formula: str, is_strict: bool = True) -> Model:
    """The model of a formula. Unless `is_strict`, it takes a power without effect, like patsy."""
    for node, operands in _operations(formula):
        if is_strict and node.type == "**" and len(operands[0].terms) == 1:
            raise _idle_power(":".join(operands[0].terms[0]))
    if len(operands) != 2:  # those of the tilde
        raise needs_one_response(formula)
    left, right = operands
    has_interaction = any(len(term) != 1 for term in left.terms)
    if left.intercept or has_interaction or len(left.terms) not in (1, 2):
        raise needs_one_response(formula)
    responses = tuple(term[0] for term in left.terms)
    terms = right.terms
    if right.intercept is not False:
        terms = [(), *terms]
    return Model(responses, tuple(terms), formula)


def _operations(formula: str) -> Iterator[tuple[Any, list[_Terms]]]:
    """Each node with the terms of its arguments. The last is the tilde."""
    *nodes, tilde = nodes_of(formula)
    stack: list[_Terms] = []
    for node in nodes:
        operands = [stack.pop() for _ in node.args][::-1]
        yield node, operands
        expanded = _expanded(node, *operands)
        if len(expanded.by_factors) > MAX_TERMS:
            raise _too_many_terms()
        stack.append(expanded)
    yield tilde, stack


def _expanded(node: Any, *operands: _Terms) -> _Terms:
    match node.type, operands:
        case "PYTHON_EXPR", ():
            return _Terms.of([(patsy.EvalFactor(node.token.extra).code,)])
        case "ZERO", ():
            return _Terms({}, intercept=False)
        case "ONE", ():
            return _Terms({}, intercept=True)
        case "NUMBER", ():
            return _Terms({})
        case "**", (base, _):
            return _crossed(node, base)
    if node.type == "~" or any(argument.type == "NUMBER" for argument in node.args):
        raise _unreadable(
            "'~' stands once, and a number other than 0 or 1 only after ** or inside I()", node
        )
    match node.type, operands:
        case "+", (only,):
            return only
        case "-", (only,) if node.args[0].type in ("ZERO", "ONE"):
            return _Terms({}, intercept=not only.intercept)
        case "+" | "-", (left, right):
            return _added_or_removed(node, left, right)
        case ":" | "*" | "/", (left, right) if not left.intercept and not right.intercept:
            return _interacted(node.type, left.terms, right.terms)
    raise _unreadable("only 0 and 1 can be negated, and the intercept interacts with nothing", node)


def _added_or_removed(node: Any, left: _Terms, right: _Terms) -> _Terms:
    is_added = node.type == "+"
    by_factors = dict(left.by_factors)
    for factors, term in right.by_factors.items():
        if is_added:
            by_factors.setdefault(factors, term)
        else:
            by_factors.pop(factors, None)
    intercept = left.intercept
    if right.intercept:
        intercept = is_added
    elif node.args[1].type == "ZERO":
        intercept = not is_added
    return _Terms(by_factors, intercept)


def _interacted(operator: str, left: list[Term], right: list[Term]) -> _Terms:
    if operator == ":":
        return _Terms.of(_products(left, right))
    if operator == "*":
        return _Terms.of([*left, *right, *_products(left, right)])
    # (a + b) / c is a + b + a:b:c.
    all_on_left = tuple(code for term in left for code in term)
    return _Terms.of([*left, *_products([all_on_left], right)])


def _crossed(node: Any, base: _Terms) -> _Terms:
    """(a + b + c)**2: the terms and their interactions up to an order."""
    token = node.args[1].token
    if base.intercept or not token or not str(token.extra).isdecimal() or int(token.extra) < 1:
        raise _unreadable("** needs terms on its left and a positive integer on its right", node)
    terms = base.terms
    orders = range(2, min(len(terms), int(token.extra)) + 1)
    if sum(math.comb(len(terms), order) for order in orders) > _MAX_CROSSED:
        raise _too_many_terms()
    crossed = list(terms)
    highest = terms
    for _ in orders:
        highest = list(distinct(_products(terms, highest)))
        crossed += highest
    return _Terms.of(crossed)


def _products(firsts: list[Term], seconds: list[Term]) -> list[Term]:
    if len(firsts) * len(seconds) > _MAX_PRODUCTS:
        raise _too_many_terms()
    return [tuple(dict.fromkeys(first + second)) for first in firsts for second in seconds]


# Formulas that patsy would take, but that are slips.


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
        for key, term in removed.by_factors.items():
            if key in present.by_factors:
                continue
            if any(name in left_out for code in term for name in read_code(code).variables):
                continue
            name = ":".join(term)
            known = [":".join(other) for other in present.terms]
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


def _unreadable(rule: str, node: Any) -> ValueError:
    return ValueError(f"The formula cannot be read: {rule}.\n{node.origin.caretize(indent=4)}")


def _idle_power(name: str) -> ValueError:
    return ValueError(
        f"In a formula ** crosses terms, so a power of {name} is just {name}. "
        f"For one power write I({name}**2), and for a polynomial poly({name}, d)."
    )


def _too_many_terms() -> ValueError:
    return ValueError(
        f"The formula expands to more than {MAX_TERMS:,} terms, which is the limit. "
        "Screen the columns first, or limit the order of interactions, as (a + b + c)**2 does."
    )
