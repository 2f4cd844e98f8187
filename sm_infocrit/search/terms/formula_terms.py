"""A formula as the choices that it offers: which terms may go, and which sizes each may have."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from ...arguments import brief, listing, suggestion, whole_number
from ...data.dataset import Table
from ...formulas.columns import coding
from ...formulas.encoding import Encoding
from ...formulas.shorthand import CURVES, Template
from ...formulas.syntax import Model, Term, parse, read_code, squeezed
from ...formulas.terms import BASES
from ...formulas.wild_degrees import highest_tame_degrees, is_wild

# Each of the sizes of ns divides 12, so its knots are among those of the largest. Stopping at 6
# cost 3% in held-out error over forty public data sets, and adding 8 gained nothing.
DEFAULT_SIZES = {
    "ns": (1, 2, 3, 4, 6, 12),
    "bs": (1, 3, 4, 6, 8, 14),
    "poly": (1, 2, 3, 4, 5, 6),
    "lags": (1, 2, 3, 4, 5, 6),
    "fourier": (1, 2, 3, 4, 5, 6),
}
# With hundreds of curves, the largest default sizes go until the sizes sum to no more than this.
_MOST_DEFAULT_COLUMNS = 4000
MAX_SIZES = 100  # for one term


@dataclass(frozen=True)
class Sizes:
    """What a term with a placeholder may become."""

    terms: dict[int, Term]  # by size, rising
    is_default: bool  # a size whose knots are tied, or a wild degree, is then passed over


@dataclass(frozen=True)
class FormulaTerms:
    """The terms of a formula, numbered as in `linalg.subsets.TermColumns`.

    Attributes
    ----------
    whole : Model
        The formula as written, with any placeholders.
    kept : frozenset
        The terms that every model has. The intercept is one.
    free : list
        The terms with a choice to make, margins before their interactions. A kept term is among
        them if it has sizes.
    margins : list of frozenset
        Of each free term, among those.
    sizes : dict
        For each term with a placeholder.
    """

    whole: Model
    kept: frozenset[Term]
    free: list[Term]
    margins: list[frozenset[int]]
    sizes: Mapping[Term, Sizes]

    @classmethod
    def of(cls, whole: Model, keep: Any, sizes: Mapping[Term, Sizes]) -> "FormulaTerms":
        """Keeping an interaction keeps its margins. `a` and `ns(a, d)` are one variable."""
        plain_codes = {
            term[0]: term_sizes.terms[1][0]
            for term, term_sizes in sizes.items()
            if len(term) == 1 and 1 in term_sizes.terms
        }

        def variables(term: Term) -> frozenset[str]:
            return frozenset(plain_codes.get(code, code) for code in term)

        searched = {frozenset(term) for term in whole.terms} | set(map(variables, whole.terms))
        wanted = [variables(term) for term in _terms_to_keep(keep, searched, whole.term_names)]
        kept = set()
        for term in whole.terms:
            if not term or any(variables(term) <= other for other in wanted):
                kept.add(term)
        free = sorted((term for term in whole.terms if term not in kept or term in sizes), key=len)

        sets = [variables(term) for term in free]
        margins = []
        for own_set in sets:
            if len(own_set) == 1:
                margins.append(frozenset[int]())
            else:
                margins.append(frozenset(j for j, other in enumerate(sets) if other < own_set))
        return cls(whole, frozenset(kept), free, margins, sizes)

    @property
    def has_sizes(self) -> bool:
        return bool(self.sizes)

    @property
    def sized_names(self) -> set[str]:
        return {":".join(term) for term in self.sizes}

    @property
    def kept_names(self) -> list[str]:
        return [":".join(term) for term in self.whole.terms if term and term in self.kept]

    @property
    def required(self) -> frozenset[int]:
        """The free terms that are kept, so that only their size is chosen."""
        return frozenset(j for j, term in enumerate(self.free) if term in self.kept)

    # Between models and subsets

    @cached_property
    def alternatives(self) -> list[tuple[int, int, Term]]:
        """Each alternative's term among the free ones, its size, and its term in a model."""
        smallest = []
        larger = []
        for position, term in enumerate(self.free):
            first, *later = self.terms_by_size(term).items()
            smallest.append((position, *first))
            larger += [(position, *entry) for entry in later]
        return smallest + larger

    @cached_property
    def _numbers(self) -> dict[Term, int]:
        return {term: number for number, (_, _, term) in enumerate(self.alternatives)}

    def terms_by_size(self, term: Term) -> dict[int, Term]:
        return self.sizes[term].terms if term in self.sizes else {1: term}

    def size_of(self, alternative: int) -> int:
        return self.alternatives[alternative][1]

    def model(self, subset: Iterable[int]) -> Model:
        """A subset's model, in the formula's order. An absent required term gets its least size."""
        chosen: dict[Term, list[Term]] = {}
        for alternative in subset:
            position, _, term = self.alternatives[alternative]
            chosen.setdefault(self.free[position], []).append(term)
        terms = []
        for written in self.whole.terms:
            if written in chosen:
                terms += chosen[written]
            elif written in self.kept:
                terms.append(next(iter(self.terms_by_size(written).values())))
        return Model(self.whole.responses, tuple(terms))

    def subset(self, model: Model) -> tuple[int, ...]:
        return tuple(sorted(self._numbers[term] for term in model.terms if term in self._numbers))

    def at_rank(self, rank: int) -> Model:
        """Every term at the size of this rank among its own, or at its largest."""
        terms = []
        for written in self.whole.terms:
            by_size = list(self.terms_by_size(written).values())
            terms.append(by_size[min(rank, len(by_size) - 1)])
        return Model(self.whole.responses, tuple(terms))

    @property
    def largest(self) -> Model:
        return self.whole if not self.has_sizes else self.at_rank(MAX_SIZES)

    @property
    def every_size(self) -> Model:
        """A model with all the sizes at once, from which each one's columns can be read."""
        return self.model(range(len(self.alternatives)))

    # Reading a model

    def written(self, term: Term) -> Term:
        """A model's term as the formula has it."""
        if term not in self._numbers:
            return term
        return self.free[self.alternatives[self._numbers[term]][0]]

    def sizes_in(self, model: Model) -> dict[str, int]:
        """By term as written, its size; 0 if it is out, and 1 for a plain term that is in."""
        sizes = dict.fromkeys(self.whole.term_names, 0)
        for term in model.terms:
            if term in self._numbers:
                sizes[":".join(self.written(term))] = self.size_of(self._numbers[term])
            elif term:
                sizes[":".join(term)] = 1
        return sizes

    def shapes_in(self, model: Model) -> dict[str, str]:
        """By term as written: "out", "straight" or "curved"; or "in" if it is not a curve."""
        curves = {term[0] for term in self.sizes if len(term) == 1 and _callee(term[0]) in CURVES}
        shapes = {}
        for name, size in self.sizes_in(model).items():
            if size == 0:
                shapes[name] = "out"
            elif name not in curves:
                shapes[name] = "in"
            elif size == 1:
                shapes[name] = "straight"
            else:
                shapes[name] = "curved"
        return shapes

    def n_beyond_keep(self, model: Model) -> int:
        return len(self.subset(model)) - len(self.required)

    # What the data allow

    def models_to_learn(self) -> list[Model]:
        """Models that between them have every factor, in every company that affects its columns.

        The first has every term at its smallest size, the second is the smallest model, and with
        sizes the last is the largest.
        """
        if not self.has_sizes:
            return [self.whole, self.model(()), *self._lone_terms()]
        n_ranks = max(len(sizes.terms) for sizes in self.sizes.values())
        by_rank = [self.at_rank(rank) for rank in range(n_ranks)]
        return [by_rank[0], self.model(()), *self._lone_terms(), *by_rank[1:-1], by_rank[-1]]

    def _lone_terms(self) -> list[Model]:
        """The smallest model with each term whose columns might depend on the other terms."""
        has_intercept = () in self.kept
        models = []
        for alternative, (position, _, term) in enumerate(self.alternatives):
            is_plain_call = "(" in term[0] and self.free[position] not in self.sizes
            if len(term) > 1 or is_plain_call or not has_intercept:
                models.append(self.model([*self.margins[position], alternative]))
        return models

    def refuse_recoding(self, encoding: Encoding) -> None:
        """A term must have the same columns in every model, or subsets would not be the models."""
        in_whole = coding(encoding, self.every_size)
        for model in [self.model(()), *self._lone_terms()]:
            for term, subterms in coding(encoding, model).items():
                if term not in in_whole:
                    continue
                if set(map(frozenset, subterms)) == set(map(frozenset, in_whole[term])):
                    continue
                name = ":".join(self.written(term))
                if self.written(term) in self.sizes:
                    raise ValueError(
                        f"{name} cannot have a size of its own, since patsy codes it by the size "
                        "of its margin. Interact the straight line, as in ns(x, d) + g + x:g, or "
                        "give both one size with select_degree."
                    )
                raise ValueError(
                    f"Dropping other terms would recode {name}, since patsy gives a factor an "
                    "extra column when the intercept or a margin is absent. Add the intercept and "
                    "the margins to the formula, or keep the first factor."
                )

    def larger_sizes(self, encoding: Encoding) -> dict[int, tuple[int, ...]]:
        """By free term, those of its alternatives after the first that the rows allow."""
        larger: dict[int, tuple[int, ...]] = {}
        has_defaults = any(sizes.is_default for sizes in self.sizes.values())
        tame = highest_tame_degrees(encoding) if has_defaults else {}
        for alternative in range(len(self.free), len(self.alternatives)):
            position, _, term = self.alternatives[alternative]
            if not encoding.allows(Model((), (term,))):
                continue
            if self.sizes[self.free[position]].is_default and (
                encoding.has_too_many_knots(term) or is_wild(encoding, term, tame)
            ):
                continue
            larger[position] = (*larger.get(position, ()), alternative)
        return larger

    def stored_sizes(self) -> list[Any]:
        """The sizes as plain values, which `sizes_from_stored` reads."""
        return [
            (term, dict(term_sizes.terms), term_sizes.is_default)
            for term, term_sizes in self.sizes.items()
        ]


def sizes_from_stored(stored: Sequence[Any]) -> dict[Term, Sizes]:
    return {term: Sizes(terms, is_default) for term, terms, is_default in stored}


def _terms_to_keep(keep: Any, searched: set[frozenset[str]], names: list[str]) -> list[Term]:
    if keep is None:
        return []
    if isinstance(keep, str) or not isinstance(keep, Iterable):
        keep = [keep]
    keep = list(keep)
    if not all(isinstance(name, str) for name in keep):
        raise TypeError(
            f"keep must be a list of terms such as ['x', 'C(year)'], not {brief(keep)}."
        )
    wanted = []
    for name in keep:
        if name == "Intercept":
            continue
        terms = [term for term in parse(f"y ~ {name}").terms if term]
        if not searched.issuperset(map(frozenset, terms)):
            raise ValueError(
                f"keep names {name!r}, which is not a term of the formula. Its terms are "
                f"{listing(names, 12)}.{suggestion(name, names)}"
            )
        wanted += terms
    return wanted


# From a formula and `degrees` to the sizes of its terms


def read_sizes(formula: str, degrees: Any, table: Table) -> tuple[Model, dict[Term, Sizes]]:
    """The formula's terms as written, and the sizes of those that have a placeholder.

    A plain `a` beside `ns(a, d)` is that term's size 1, and not a term of its own.
    """
    named = _checked_degrees(degrees)
    names = frozenset(["d", *filter(str.isidentifier, named)])
    # Unless `degrees` says that there are placeholders, a `d` is one only as the size of a term.
    shadowed = names
    if degrees is not None:
        shadowed = frozenset(name for name in names if name in table)
    template = Template(formula, names, shadowed)
    if any(slot.is_exponent for slot in template.slots):
        raise ValueError(
            "select_terms chooses among the interactions itself. Write the highest order, as in "
            "(a + b + c)**2."
        )
    whole = template.model()
    sized = [term for term in whole.terms if any(map(template.is_in, term))]
    if degrees is None and not sized:
        if "-" in formula:  # a term that is subtracted would look as if it were on offer
            whole = whole.with_terms(whole.terms)
        return whole, {}
    if not sized:
        raise ValueError(
            "degrees gives sizes, but the formula has no placeholder. Write d where the size goes, "
            "as in ns(x, d) or ns(., d)."
        )

    unused = set(named)
    sizes = {}
    straight: set[Term] = set()
    for term in sized:
        line = _straight_line(term, whole, table, template)
        keys = [key for key in _keys_for(term, template) if key in named]
        unused.difference_update(keys)
        values = named[keys[0]] if keys else _default_sizes(term, template, len(sized))
        terms = {size: _filled(term, template, size) for size in values}
        if 1 in terms and line and line not in straight:
            terms[1] = line
            straight.add(line)
        elif not keys and _callee(term[0]) == "bs":
            terms.pop(1, None)  # bs has no such size
        sizes[term] = Sizes(terms, is_default=not keys)
    if unused:
        known = [":".join(term) for term in sized]
        raise ValueError(
            f"degrees names {min(unused)!r}, which is not a term with a placeholder. Those are "
            f"{listing(known, 12)}.{suggestion(min(unused), known)}"
        )

    written = tuple(term for term in whole.terms if term not in straight)
    _refuse_repeats(written, sizes)
    return Model(whole.responses, written), sizes


def _checked_degrees(degrees: Any) -> dict[str, list[int]]:
    """The sizes by term, variable or placeholder. A size of 0 is always on offer."""
    if degrees is None:
        return {}
    if not isinstance(degrees, Mapping):
        degrees = {"d": degrees}
    named = {}
    for key, values in degrees.items():
        if not isinstance(key, str):
            raise TypeError(
                f"The keys of degrees must be terms, such as 'ns(x, d)'; got {brief(key)}."
            )
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(
                "degrees must list the sizes to try, as range(1, 6) or [3] do; got "
                f"{brief(values)}."
            )
        sizes = [whole_number(value, "Each degree") for value in islice(values, MAX_SIZES + 2)]
        sizes = sorted(set(sizes) - {0})
        if not 0 < len(sizes) <= MAX_SIZES:
            raise ValueError(f"degrees must list from 1 to {MAX_SIZES} sizes above 0 for a term.")
        named[squeezed(key)] = sizes
    return named


def _keys_for(term: Term, template: Template) -> list[str]:
    """What `degrees` may call a term, the most particular first."""
    keys = [squeezed(":".join(term))]
    if len(term) == 1:
        variable = _variable(term[0])
        if variable and variable not in template.names_in(term[0]):
            keys.append(squeezed(variable))
    for code in term:
        keys += template.names_in(code)
    return keys


def _default_sizes(term: Term, template: Template, n_sized: int) -> list[int]:
    code, *others = filter(template.is_in, term)
    if others or _callee(code) not in DEFAULT_SIZES:
        raise ValueError(
            f"{':'.join(term)} has no default sizes. Pass those to try, as in degrees=range(3, 9)."
        )
    sizes = list(DEFAULT_SIZES[_callee(code)])
    period = _arguments(code).get("period")
    if isinstance(period, ast.Constant) and isinstance(period.value, int | float):
        sizes = [size for size in sizes if size == 1 or 2 * size <= period.value]
    while len(sizes) > 1 and sum(sizes) * n_sized > _MOST_DEFAULT_COLUMNS:
        sizes.pop()
    return sizes


def _filled(term: Term, template: Template, size: int) -> Term:
    values = dict.fromkeys(template.names, size)
    return tuple(template.fill(values, code) for code in term)


def _straight_line(term: Term, whole: Model, table: Table, template: Template) -> Term | None:
    """The plain term that fits as size 1 of a curve does, if there is one."""
    if len(term) > 1 or () not in whole.terms or _callee(term[0]) not in CURVES:
        return None
    variable = _variable(term[0])
    size = _arguments(term[0]).get(BASES[_callee(term[0])].size)
    if not variable or not isinstance(size, ast.Name) or size.id not in template.names:
        return None
    columns = [name for name in read_code(variable).variables if name in table]
    if any(map(table.holds_times, columns)) or (_callee(term[0]) == "poly" and not columns):
        return None  # times have a curve, but cannot stand alone
    if not isinstance(read_code(variable).root, ast.Name | ast.Call | ast.Attribute):
        variable = f"I({variable})"
    return parse(f"y ~ 0 + {variable}").terms[0]


def _callee(code: str) -> str:
    """The name of the function, if the code is a call."""
    match read_code(code).root:
        case ast.Call(func=ast.Name(id=name)):
            return name
    return ""


def _arguments(code: str) -> dict[str, Any]:
    """By name, the syntax of the arguments of a call of one of our terms."""
    call = read_code(code).root
    if not isinstance(call, ast.Call) or _callee(code) not in BASES:
        return {}
    try:
        keywords = {str(keyword.arg): keyword.value for keyword in call.keywords}
        return BASES[_callee(code)].bind(call.args, keywords)
    except TypeError:  # evaluating the call will say what is wrong with it
        return {}


def _variable(code: str) -> str | None:
    """The code of a term's one variable."""
    arguments = _arguments(code)
    if "x" not in arguments or arguments.get("others"):
        return None
    return ast.get_source_segment(code, arguments["x"])


def _refuse_repeats(written: Sequence[Term], sizes: Mapping[Term, Sizes]) -> None:
    origins = {frozenset(term): term for term in written if term not in sizes}
    for origin, term_sizes in sizes.items():
        for term in term_sizes.terms.values():
            if frozenset(term) in origins:
                raise ValueError(
                    f"The formula offers {':'.join(term)} twice: by {':'.join(origin)} and by "
                    f"{':'.join(origins[frozenset(term)])}. Remove one of them."
                )
            origins[frozenset(term)] = origin
