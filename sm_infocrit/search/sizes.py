"""A search over the integers that the placeholders of a formula stand for."""

import itertools
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, whole_number
from ..formulas.encoding import Encoding
from ..formulas.factor import Expansion
from ..formulas.shorthand import Template
from ..formulas.syntax import Model, parse, squeezed
from ..formulas.terms import BASES
from ..formulas.terms.bs import MAX_DF
from ..formulas.wild_degrees import highest_tame_degrees, is_wild
from ..linalg.arrays import Bools, Ints
from .base import NO_WINNER, PASSED_OVER, Request, Scores, Space, preferred
from .lists import Listed
from .options import MAX_CANDIDATES
from .scoring import conclude, scored_columns

# What a reference model has beyond the size chosen, in lags, waves and surfaces. Fewer leave the
# search's bias in, and more only widen the intervals.
SPARE_COLUMNS = 4
_NEEDS_DEGREES = (
    "Only poly, ns and bs have default sizes. Pass the values to try, such as degrees=range(3, 9)."
)

Point = dict[str, int]  # a value for each placeholder


@dataclass(frozen=True)
class Grid(Listed):
    """A model for each combination of the placeholders' values, which are its `labels`."""

    template: Template
    placeholders: tuple[str, ...]
    is_default: bool  # the range is then cut to what the rows allow

    @classmethod
    def checked(cls, formula: str, degrees: Any, columns: Container[str]) -> "Grid":
        """The grid that the arguments of `select_degree` ask for, given the data's column names."""
        ranges = _read_degrees(degrees)
        shadowed = frozenset(name for name in ranges if name in columns)
        template = Template(formula, frozenset(ranges), shadowed)
        ranges = {name: _values_to_try(template, name, values) for name, values in ranges.items()}

        labels: pd.Index
        if len(ranges) > 1:
            labels = pd.MultiIndex.from_product(list(ranges.values()), names=list(ranges))
        elif isinstance(degrees, Mapping):
            (name,) = ranges
            labels = pd.Index(ranges[name], name=name)
        else:
            labels = pd.Index(ranges["d"], name="degree")

        grid = cls.of(template, tuple(ranges), labels, is_default=degrees is None)
        if len(grid.models) > 1 and len(set(grid.models)) == 1:
            model = Model(grid.models[0].responses, grid.models[0].terms)
            raise ValueError(
                f"Every value gives the same model, {model.formula}. For powers write poly(x, d) "
                "or I(x**d)."
            )
        return grid

    @classmethod
    def of(
        cls, template: Template, placeholders: tuple[str, ...], labels: pd.Index, is_default: bool
    ) -> "Grid":
        models = template.models(points(placeholders, labels))
        return cls(models, labels, template, placeholders, is_default)

    def run(self, request: Request) -> Scores:
        tried = self._affordable(request, request.encoding.nobs)
        grid = replace(self, models=[self.models[j] for j in tried], labels=self.labels[tried])
        scores = grid.score(request)
        is_passed_over = self._are_wild(request.encoding, grid.models)
        if is_passed_over.any():
            scores.table[PASSED_OVER] = is_passed_over
        return conclude(request, replace(scores, labels=grid.labels))

    def has_same_candidates_without(
        self, request: Request, scores: Scores, space: Space, left_out: Ints
    ) -> bool:
        encoding = request.encoding
        rows = encoding.rows.copy()
        rows[np.flatnonzero(rows)[left_out]] = False
        are_wild = self._are_wild(replace(encoding, rows=rows), scores.models)
        if not np.array_equal(are_wild, scores.is_passed_over):
            return False
        return len(self._affordable(request, encoding.nobs - len(left_out))) == len(scores.models)

    def _are_wild(self, encoding: Encoding, models: Sequence[Model]) -> Bools:
        """For each model, whether a default degree is too high for x to let it win."""
        if not self.is_default:
            return np.zeros(len(models), dtype=bool)
        tame = highest_tame_degrees(encoding)
        fixed = set(self.models[0].regressors).intersection(self.models[-1].regressors)
        return np.array(
            [is_wild(encoding, set(model.regressors) - fixed, tame) for model in models]
        )

    def _affordable(self, request: Request, nobs: int) -> list[int]:
        """The positions of the models that are tried on `nobs` rows.

        A default range leaves out the sizes for which x has too few distinct values, and stops
        where the term would take more than half of the rows that the other terms leave.
        """
        if not self.is_default:
            return list(range(len(self.models)))
        encoding = request.encoding
        smallest = self.models[0]
        for code in self.varying(smallest):
            source = encoding.source(code)
            if not isinstance(source, Expansion) or not source.basis.default_sizes:
                raise ValueError(_NEEDS_DEGREES)
        possible = [0]
        for position, model in enumerate(self.models[1:], 1):
            codes = tuple(set(model.regressors) - set(smallest.regressors))
            if encoding.allows(model) and not encoding.has_too_many_knots(codes):
                possible.append(position)

        n_effects = 0
        if encoding.levels(tuple(encoding.parts)):  # there are factors, which may be absorbed
            for term in scored_columns(request, [smallest, self.models[possible[-1]]])[0].effects:
                n_cells = math.prod(len(source.levels) for source in encoding.levels(term).values())
                n_effects += n_cells - 1

        while possible:
            model = self.models[possible[-1]]
            _, laid_out = scored_columns(request, [smallest, model])
            varying = set(self.varying(model))
            rows_needed = n_effects
            for term, columns in laid_out.by_term.items():
                if varying.intersection(term):
                    rows_needed += 2 * len(columns)
                elif term:
                    rows_needed += len(columns)
            if rows_needed <= nobs:
                return possible
            possible.pop()
        raise ValueError(
            f"{nobs:,} rows are too few for {self.template.formula!r}: even its least size has "
            f"{len(laid_out.columns) + n_effects:,} columns. Use more rows or fewer controls, "
            "or pass degrees=."
        )

    def names(self, labels: pd.Index, models: Sequence[Model], winner: int) -> list[str]:
        if labels.names == ["degree"]:
            return [f"degree {label}" for label in labels]
        return [
            ", ".join(f"{name}={value}" for name, value in point.items())
            for point in points(self.placeholders, labels)
        ]

    def varying(self, model: Model) -> list[str]:
        fixed = set(self.models[0].regressors).intersection(self.models[-1].regressors)
        if len(self.models) == 1:  # only the formula as written tells what was filled in
            fixed = {code for code in fixed if code in self.template.formula}
        return [code for code in model.regressors if code not in fixed and "(" in code]

    def spellings(self, name: Any, scores: Scores, position: int) -> set[str]:
        """The name as it is, and with the candidate's values for the placeholders."""
        if not isinstance(name, str):
            return {name}
        if not any(placeholder in name for placeholder in self.placeholders):
            return {name}
        (point,) = points(self.placeholders, scores.labels[position : position + 1])
        filled = squeezed(name)
        for code in parse(self.template.formula, False).regressors:
            if "(" in code:
                filled = filled.replace(squeezed(code), self.template.fill(point, code))
        return {name, filled, filled.replace(")[0]", ")")}  # a single column has no number

    def joined(self, request: Request, scores: Scores, models: Sequence[Model]) -> Model:
        """The candidate with the largest of each size."""
        candidates = points(self.placeholders, scores.labels)
        given = [candidates[scores.models.index(model)] for model in models]
        largest = {name: max(point[name] for point in given) for name in self.placeholders}
        return scores.models[candidates.index(largest)]

    def reference_models(
        self, request: Request, scores: Scores, curves: Container[str]
    ) -> Iterator[Model]:
        """Sizes above those chosen, and above those that cp would choose; with ever less room."""
        candidates = points(self.placeholders, scores.labels)
        largest: Point = {}
        for code, (written, _) in self.sized_factors(request, scores).items():
            if code in curves:
                largest |= {name: candidates[-1][name] for name in self.template.names_in(written)}
        for sizes in _roomy_sizes(candidates, scores):
            yield scores.models[candidates.index(candidates[scores.winner] | sizes | largest)]

    def sized_factors(self, request: Request, scores: Scores) -> dict[str, tuple[str, str | None]]:
        if any(slot.is_exponent for slot in self.template.slots):
            return {}
        candidates = points(self.placeholders, scores.labels)
        factors: dict[str, tuple[str, str | None]] = {}
        for written in self.template.model().regressors:
            first, chosen, last = (
                self.template.fill(candidates[j], written) for j in (0, scores.winner, -1)
            )
            if first != last:
                factors[last] = (written, chosen)
        return factors

    def n_places(self, scores: Scores) -> int:
        candidates = points(self.placeholders, scores.labels)
        sizes = next(_roomy_sizes(candidates, scores))
        return sum(point | sizes == point for point in candidates)


def points(placeholders: tuple[str, ...], labels: pd.Index) -> list[Point]:
    """The values of the placeholders for each label."""
    if labels.nlevels == 1:
        return [{placeholders[0]: label} for label in labels.tolist()]
    return [dict(zip(placeholders, label, strict=True)) for label in labels.tolist()]


def _roomy_sizes(candidates: list[Point], scores: Scores) -> Iterator[Point]:
    """Values for the placeholders that are sizes, from the roomiest down to those chosen."""
    chosen = candidates[scores.winner]
    liberal = chosen
    criterion = "cp"
    if "group_cv" in scores.table:  # its counterpart for rows in groups
        criterion = "group_cv"
    if criterion in scores.table and preferred(scores.table, criterion) != NO_WINNER:
        liberal = candidates[preferred(scores.table, criterion)]

    def widths_along(name: str, point: Point) -> dict[int, int]:
        """The parameters for each value of one placeholder, with the others as in `point`."""
        return {
            other[name]: width
            for other, width in zip(candidates, scores.table["n_params"], strict=True)
            if other | {name: point[name]} == point
        }

    # A placeholder such as a break date is no size, but a place.
    start = {}
    for name in chosen:
        ends = list(widths_along(name, chosen).values())
        if ends[0] < ends[-1]:
            start[name] = max(chosen[name], liberal[name])

    for spare in range(SPARE_COLUMNS, -1, -1):
        roomy = {}
        for name, size in start.items():
            widths = widths_along(name, chosen | start)
            enough = [value for value, width in widths.items() if width >= widths[size] + spare]
            roomy[name] = max(size, min(enough, default=max(widths)))
        yield roomy
    yield {name: chosen[name] for name in start}


def _read_degrees(degrees: Any) -> dict[str, list[int]]:
    """The sorted values of each placeholder; none where the default is wanted."""
    if degrees is None:
        return {"d": []}
    if not isinstance(degrees, Mapping):
        degrees = {"d": degrees}
    too_many = ValueError(
        f"degrees gives more than {MAX_CANDIDATES:,} candidates, which is the limit. Try fewer or "
        "coarser values."
    )
    ranges = {}
    for name, values in degrees.items():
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
        taken = list(itertools.islice(values, MAX_CANDIDATES + 1))  # they may be endless
        ranges[name] = sorted({whole_number(value, "Each degree", None) for value in taken})
        if len(taken) > MAX_CANDIDATES:
            raise too_many
    if not ranges or not all(ranges.values()):
        raise ValueError("degrees is empty. List at least one integer for each placeholder.")
    if math.prod(map(len, ranges.values())) > MAX_CANDIDATES:
        raise too_many
    return ranges


def _values_to_try(template: Template, name: str, values: list[int]) -> list[int]:
    """The values given, or else the default of the term whose size the placeholder is."""
    roles = {slot.role for slot in template.slots if slot.name == name}
    if not roles and name in template.columns:
        raise ValueError(
            f"The formula has no placeholder {name}. The data has a column {name}, so it is one "
            "only as a term's degree, order or df=; choose another name with degrees={'k': ...}."
        )
    if not roles:
        raise ValueError(
            f"The formula has no placeholder {name}. Write it where the degree goes, as in "
            f"poly(x, {name}), or name yours: degrees={{'k': ...}}."
        )
    if values:
        if "df" in roles and values[-1] > MAX_DF:
            raise ValueError(f"degrees reaches {values[-1]:,}, but df= may be at most {MAX_DF:,}.")
        return values

    if roles <= BASES.keys():
        defaults = {basis.default_sizes for role, basis in BASES.items() if role in roles}
        if len(defaults) == 1 and None not in defaults:
            return list(defaults.pop() or ())
    template.models([{name: 2}])  # a fault in the formula itself says more
    raise ValueError(_NEEDS_DEGREES)
