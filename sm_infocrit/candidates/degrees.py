"""Candidates from a formula with placeholders."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from ..arguments import brief, whole_number
from ..formulas.design import Design
from ..formulas.placeholders import Template
from ..formulas.sample import Sample
from ..formulas.snapshot import Snapshot
from ..formulas.sources import Polynomial
from ..formulas.syntax import Model, checked_formula
from .formulas import FormulaCandidates, Request
from .options import MAX_CANDIDATES, Options

DEFAULT_DEGREES = list(range(1, 16))
MAX_DF = 1000


class DegreeCandidates(FormulaCandidates):
    def __init__(
        self,
        snapshot: Snapshot,
        sample: Sample,
        options: Options,
        labels: pd.Index,
        template: str,
        placeholders: list[str],
        shadowed: list[str],
    ) -> None:
        self.placeholders, self.template = (
            placeholders,
            Template(template, frozenset(placeholders), frozenset(shadowed)),
        )
        self.grid = [dict(zip(placeholders, label if labels.nlevels > 1 else [label], strict=True)) for label in labels]
        super().__init__(snapshot, sample, options, labels, [self.template.fill(values) for values in self.grid])


def degree_candidates(formula: Any, degrees: Any, request: Request) -> DegreeCandidates:
    ranges = _ranges(degrees)
    shadowed = [name for name in ranges if name in request.table]
    template = Template(checked_formula(formula), frozenset(ranges), frozenset(shadowed))
    _check_slots(template, ranges, is_default=degrees is None)
    points = list(itertools.product(*ranges.values()))
    models = template.models([dict(zip(ranges, point, strict=True)) for point in points])
    snapshot, sample, options, design = request.prepare(models)
    if degrees is None:
        models = _affordable(models, template, design, sample.nobs)
        points = points[: len(models)]
    if len(ranges) > 1:
        labels = pd.MultiIndex.from_product(list(ranges.values()), names=list(ranges))
    else:
        labels = pd.Index(
            [point[0] for point in points], name=next(iter(ranges)) if isinstance(degrees, Mapping) else "degree"
        )
    candidates = DegreeCandidates(snapshot, sample, options, labels, formula, list(ranges), shadowed)
    candidates.design, candidates.models = design, models
    return candidates


def _ranges(degrees: Any) -> dict[str, list[int]]:
    if degrees is None:
        return {"d": DEFAULT_DEGREES}
    ranges = {}
    for name, values in (degrees if isinstance(degrees, Mapping) else {"d": degrees}).items():
        if not isinstance(name, str) or not name.isidentifier():
            raise TypeError(f"The keys of degrees must be the names of placeholders, such as 'p'; got {brief(name)}.")
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"degrees must list the integers to try, as range(1, 6) or [3] do; got {brief(values)}.")
        taken = [whole_number(value, "Each degree", None) for value in itertools.islice(values, MAX_CANDIDATES + 1)]
        ranges[name] = taken if len(taken) > MAX_CANDIDATES else sorted(set(taken))
    count = math.prod(map(len, ranges.values())) if ranges else 0
    if not 0 < count <= MAX_CANDIDATES:
        raise ValueError(
            f"degrees gives more than {MAX_CANDIDATES:,} candidates, which is the limit. Try fewer or coarser values."
            if count
            else "degrees is empty. List at least one integer for each placeholder."
        )
    return ranges


def _check_slots(template: Template, ranges: dict[str, list[int]], is_default: bool) -> None:
    for name, values in ranges.items():
        roles = {slot.role for slot in template.slots if slot.name == name}
        if not roles:
            remedy = (
                f"The data has a column {name}, so it is one only as the degree of poly, the order of lags or df=; "
                "choose another name with degrees={'k': ...}."
                if name in template.columns
                else f"Write it where the degree goes, as in poly(x, {name}), or name yours: degrees={{'k': ...}}."
            )
            raise ValueError(f"The formula has no placeholder {name}. {remedy}")
        if is_default and roles != {"poly"}:
            raise _needs_degrees()
        if "df" in roles and values[-1] > MAX_DF:
            raise ValueError(f"degrees reaches {values[-1]:,}, but df= may be at most {MAX_DF:,}.")


def _needs_degrees() -> ValueError:
    return ValueError(
        "Only the degree of poly has a default range. Pass the values to try, such as degrees=range(3, 9)."
    )


def _affordable(models: list[Model], template: Template, design: Design, nobs: int) -> list[Model]:
    """The leading models that x has enough values for, and whose polynomial takes at most half the spare rows."""
    varying = {code for model in models for code in model.regressors} - set(models[0].regressors).intersection(
        models[-1].regressors
    )
    if not all(isinstance(design.sources[code], Polynomial) for code in varying):
        raise _needs_degrees()
    design.columns(models[0])  # raises if x does not vary

    def is_affordable(model: Model) -> bool:
        if not design.allows_degrees(model):
            return False
        counts = [
            (bool(varying.intersection(t)), len(columns)) for t, columns in design.term_columns(model).items() if t
        ]
        return sum(count * (2 if is_polynomial else 1) for is_polynomial, count in counts) <= nobs

    affordable = list(itertools.takewhile(is_affordable, models))
    if not affordable:
        raise ValueError(
            f"{nobs:,} rows are too few for {template.formula!r}: even degree 1 has {len(design.columns(models[0])):,} "
            "columns. Use more rows or fewer controls, or pass degrees=."
        )
    return affordable
