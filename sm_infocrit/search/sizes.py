"""A search over the integers that the placeholders of a formula stand for."""

import itertools
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from ..arguments import brief, whole_number
from ..formulas.factor import Expansion
from ..formulas.shorthand import Template
from ..formulas.syntax import Model, parse, squeezed
from ..formulas.terms import BASES
from ..formulas.terms.bs import MAX_DF
from .base import Scores, Space, Task
from .lists import Listed
from .options import MAX_CANDIDATES
from .scoring import scored_columns


@dataclass(frozen=True)
class Grid(Listed):
    template: Template
    placeholders: tuple[str, ...]
    is_default: bool  # the range is then cut to what the rows allow

    @classmethod
    def checked(cls, formula: str, degrees: Any, columns: Container[str]) -> "Grid":
        ranges = {"d": []} if degrees is None else _ranges(degrees)
        template = Template(
            formula, frozenset(ranges), frozenset(name for name in ranges if name in columns)
        )
        ranges = {name: _checked_values(template, name, values) for name, values in ranges.items()}
        if len(ranges) > 1:
            labels = pd.MultiIndex.from_product(list(ranges.values()), names=list(ranges))
        else:
            ((name, values),) = ranges.items()
            labels = pd.Index(values, name=name if isinstance(degrees, Mapping) else "degree")
        grid = cls.of(template, tuple(ranges), labels, degrees is None)
        if len(grid.models) > 1 and len(set(grid.models)) == 1:
            raise ValueError(
                "Every value gives the same model, "
                f"{Model(grid.models[0].responses, grid.models[0].terms).formula}. "
                "For powers write poly(x, d) or I(x**d)."
            )
        return grid

    @classmethod
    def of(
        cls, template: Template, placeholders: tuple[str, ...], labels: pd.Index, is_default: bool
    ) -> "Grid":
        return cls(
            template.models(points(placeholders, labels)),
            labels,
            template,
            placeholders,
            is_default,
        )

    def run(self, task: Task) -> Scores:
        count = self.n_affordable(task, task.encoding.nobs)
        return Listed.run(
            replace(self, models=self.models[:count], labels=self.labels[:count]), task
        )

    def n_affordable(self, task: Task, nobs: int) -> int:
        """The first models that x has values for, whose term takes at most half the spare rows."""
        if not self.is_default:
            return len(self.models)
        encoding = task.encoding
        sources = [encoding.source(code) for code in self.varying(self.models[0])]
        if not all(
            isinstance(source, Expansion) and source.basis.default_sizes for source in sources
        ):
            raise _needs_degrees()
        possible = [self.models[0], *itertools.takewhile(encoding.allows, self.models[1:])]
        effects = (
            scored_columns(task, [possible[0], possible[-1]])[0].effects
            if encoding.levels(tuple(encoding.parts))
            else ()
        )
        spare = nobs - sum(
            math.prod(len(s.levels) for s in encoding.levels(term).values()) - 1 for term in effects
        )
        for count in range(len(possible), 0, -1):
            model = possible[count - 1]
            own, varying = scored_columns(task, [possible[0], model])[1], set(self.varying(model))
            if (
                sum(
                    len(c) * (2 if varying.intersection(term) else 1)
                    for term, c in own.by_term.items()
                    if term
                )
                <= spare
            ):
                return count
        raise ValueError(
            f"{nobs:,} rows are too few for {self.template.formula!r}: even degree 1 has "
            f"{len(own.columns) + nobs - spare:,} columns. Use more rows or fewer controls, "
            "or pass degrees=."
        )

    def is_same_with(self, task: Task, scores: Scores, space: Space, nobs: int) -> bool:
        return self.n_affordable(task, nobs) == len(scores.models)

    def joined(self, task: Task, scores: Scores, models: Sequence[Model]) -> Model:
        """The candidate with the largest of each size."""
        grid = points(self.placeholders, scores.labels)
        own = [grid[scores.models.index(model)] for model in models]
        return scores.models[
            grid.index({name: max(point[name] for point in own) for name in self.placeholders})
        ]

    def spellings(self, name: Any, scores: Scores, position: int) -> set[str]:
        if not isinstance(name, str) or not any(
            placeholder in name for placeholder in self.placeholders
        ):
            return {name}
        point = points(self.placeholders, scores.labels[position : position + 1])[0]
        filled = squeezed(name)
        for code in parse(self.template.formula, False).regressors:
            if "(" in code:
                filled = filled.replace(squeezed(code), self.template.fill(point, code))
        return {name, filled, filled.replace(")[0]", ")")}  # a single column has no number

    def varying(self, model: Model) -> list[str]:
        is_alone = len(self.models) == 1
        ends = set(self.models[0].regressors).intersection(self.models[-1].regressors)
        fixed = {code for code in ends if code in self.template.formula} if is_alone else ends
        return [code for code in model.regressors if code not in fixed and "(" in code]

    def names(self, labels: pd.Index, models: Sequence[Model], winner: int) -> list[str]:
        if labels.names == ["degree"]:
            return [f"degree {label}" for label in labels]
        return [
            ", ".join(f"{name}={v}" for name, v in point.items())
            for point in points(self.placeholders, labels)
        ]


def points(placeholders: tuple[str, ...], labels: pd.Index) -> list[dict[str, int]]:
    return [
        dict(zip(placeholders, label if labels.nlevels > 1 else [label], strict=True))
        for label in labels.tolist()
    ]


def _ranges(degrees: Any) -> dict[str, list[int]]:
    ranges = {}
    for name, values in (degrees if isinstance(degrees, Mapping) else {"d": degrees}).items():
        if not isinstance(name, str) or not name.isidentifier():
            raise TypeError(
                "The keys of degrees must be the names of placeholders, such as 'p'; "
                f"got {brief(name)}."
            )
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(
                "degrees must list the integers to try, as range(1, 6) or [3] do; "
                f"got {brief(values)}."
            )
        taken = [
            whole_number(value, "Each degree", None)
            for value in itertools.islice(values, MAX_CANDIDATES + 1)
        ]
        ranges[name] = taken if len(taken) > MAX_CANDIDATES else sorted(set(taken))
    count = math.prod(map(len, ranges.values())) if ranges else 0
    if not 0 < count <= MAX_CANDIDATES:
        raise ValueError(
            f"degrees gives more than {MAX_CANDIDATES:,} candidates, which is the limit. "
            "Try fewer or coarser values."
            if count
            else "degrees is empty. List at least one integer for each placeholder."
        )
    return ranges


def _checked_values(template: Template, name: str, values: list[int]) -> list[int]:
    """With no values, the default of the term whose size the placeholder is."""
    roles = {slot.role for slot in template.slots if slot.name == name}
    if not roles:
        remedy = (
            f"The data has a column {name}, so it is one only as a term's degree, order or df=; "
            "choose another name "
            "with degrees={'k': ...}."
            if name in template.columns
            else f"Write it where the degree goes, as in poly(x, {name}), "
            f"or name yours: degrees={{'k': ...}}."
        )
        raise ValueError(f"The formula has no placeholder {name}. {remedy}")
    if "df" in roles and values and values[-1] > MAX_DF:
        raise ValueError(f"degrees reaches {values[-1]:,}, but df= may be at most {MAX_DF:,}.")
    defaults = {BASES[role].default_sizes if role in BASES else None for role in roles}
    if not values and (len(defaults) > 1 or None in defaults):
        template.models([{name: 2}])  # a fault in the formula itself says more
        raise _needs_degrees()
    return values or list(defaults.pop() or ())


def _needs_degrees() -> ValueError:
    return ValueError(
        "Only the degree of poly has a default range. Pass the values to try, "
        "such as degrees=range(3, 9)."
    )
