"""A formula's terms as a space to search: which are kept, and which need which."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..arguments import brief, listing, suggestion
from ..formulas.design import Design
from ..formulas.syntax import Model, Term, parse
from ..numerics.terms import Subset, Terms
from .formulas import without


@dataclass(frozen=True)
class TermSpace:
    whole: Model
    kept: frozenset[Term]  # the intercept too

    @classmethod
    def of(cls, formula: str, keep: Any) -> "TermSpace":
        """Keeping an interaction keeps its margins."""
        whole = parse(formula)
        if isinstance(keep, str) or not isinstance(keep, Iterable):
            keep = [] if keep is None else [keep]
        keep = list(keep)
        if not all(isinstance(name, str) for name in keep):
            raise TypeError(f"keep must be a list of terms such as ['x', 'C(year)'], not {brief(keep)}.")
        known, names = {frozenset(term) for term in whole.terms}, [":".join(term) for term in whole.terms if term]
        wanted = {frozenset[str]()}
        for name in keep:
            terms = set() if name == "Intercept" else {frozenset(term) for term in parse(f"y ~ {name}").terms if term}
            if not terms <= known:
                raise ValueError(
                    f"keep names {name!r}, which is not a term of the formula. Its terms are {listing(names, 12)}."
                    f"{suggestion(name, names)}"
                )
            wanted |= terms
        return cls(whole, frozenset(term for term in whole.terms if any(other.issuperset(term) for other in wanted)))

    @cached_property
    def free(self) -> list[Term]:
        """Margins before their interactions."""
        return sorted((term for term in self.whole.terms if term not in self.kept), key=len)

    @cached_property
    def margins(self) -> list[frozenset[int]]:
        sets = [set(term) for term in self.free]
        return [
            frozenset(j for j, other in enumerate(sets) if other < term) if len(term) > 1 else frozenset()
            for term in sets
        ]

    def model(self, subset: Iterable[int]) -> Model:
        held = self.kept.union(self.free[term] for term in subset)
        return Model(self.whole.response, tuple(term for term in self.whole.terms if term in held))

    @cached_property
    def extremes(self) -> list[Model]:
        """The largest model, the smallest, and for each free term the smallest that has it."""
        return [self.whole, self.model(()), *(self.model([*margins, j]) for j, margins in enumerate(self.margins))]

    def refuse_recoding(self, design: Design) -> None:
        """Each term must have the same columns in every model, or subsets of columns would not be the models."""
        in_whole = design.coding(self.whole)
        for model in self.extremes[1:]:
            for term, subterms in design.coding(model).items():
                if set(map(frozenset, subterms)) != set(map(frozenset, in_whole[term])):
                    raise ValueError(
                        f"Dropping other terms would recode {':'.join(term)}, since patsy gives a factor an extra "
                        "column when the intercept or a margin is absent. Add the intercept and the margins to the "
                        "formula, or keep the first factor."
                    )

    def terms(self, design: Design, absorbed: set[int], max_terms: int | None) -> Terms:
        columns = design.term_columns(self.whole)
        base = tuple(dict.fromkeys(column for term in columns if term in self.kept for column in columns[term]))
        most = len(self.free) if max_terms is None else min(max_terms, len(self.free))
        return Terms(without(base, absorbed), [columns[term] for term in self.free], self.margins, most)

    def label(self, subset: Subset) -> str:
        return self.model(subset).formula
