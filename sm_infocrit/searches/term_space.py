"""A formula's terms as a space to search: which are kept, and which need which."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..arguments import brief, listing, suggestion
from ..formulas.columns import coding
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model, Term, parse


@dataclass(frozen=True)
class TermSpace:
    whole: Model
    kept: frozenset[Term]  # the intercept too
    free: list[Term]  # margins before their interactions
    margins: list[frozenset[int]]  # of each free term, among those

    @classmethod
    def of(cls, whole: Model, keep: Any) -> "TermSpace":
        """Keeping an interaction keeps its margins."""
        if isinstance(keep, str) or not isinstance(keep, Iterable):
            keep = [] if keep is None else [keep]
        keep = list(keep)
        if not all(isinstance(name, str) for name in keep):
            raise TypeError(
                f"keep must be a list of terms such as ['x', 'C(year)'], not {brief(keep)}."
            )
        known, names = {frozenset(term) for term in whole.terms}, whole.term_names
        wanted = {frozenset[str]()}
        for name in keep:
            terms = (
                set()
                if name == "Intercept"
                else {frozenset(term) for term in parse(f"y ~ {name}").terms if term}
            )
            if not terms <= known:
                raise ValueError(
                    f"keep names {name!r}, which is not a term of the formula. Its terms are {listing(names, 12)}."
                    f"{suggestion(name, names)}"
                )
            wanted |= terms
        kept = frozenset(
            term for term in whole.terms if any(other.issuperset(term) for other in wanted)
        )
        free = sorted((term for term in whole.terms if term not in kept), key=len)
        sets = [set(term) for term in free]
        margins = [
            frozenset(j for j, other in enumerate(sets) if other < term)
            if len(term) > 1
            else frozenset()
            for term in sets
        ]
        return cls(whole, kept, free, margins)

    def model(self, subset: Iterable[int]) -> Model:
        held = self.kept.union(self.free[term] for term in subset)
        return Model(self.whole.responses, tuple(term for term in self.whole.terms if term in held))

    def subset(self, model: Model) -> tuple[int, ...]:
        held = set(model.terms)
        return tuple(j for j, term in enumerate(self.free) if term in held)

    def extremes(self) -> list[Model]:
        """The largest model, the smallest, and the smallest with each term whose columns might depend on the others."""
        particular = (
            j
            for j, term in enumerate(self.free)
            if len(term) > 1 or "(" in term[0] or () not in self.kept
        )
        return [
            self.whole,
            self.model(()),
            *(self.model([*self.margins[j], j]) for j in particular),
        ]

    def refuse_recoding(self, encoding: Encoding, extremes: list[Model]) -> None:
        """Each term must have the same columns in every model, or subsets of columns would not be the models."""
        in_whole = coding(encoding, self.whole)
        for model in extremes[1:]:
            for term, subterms in coding(encoding, model).items():
                if term in in_whole and set(map(frozenset, subterms)) != set(
                    map(frozenset, in_whole[term])
                ):
                    raise ValueError(
                        f"Dropping other terms would recode {':'.join(term)}, since patsy gives a factor an extra "
                        "column when the intercept or a margin is absent. Add the intercept and the margins to the "
                        "formula, or keep the first factor."
                    )
