"""The factors of some models as learnt on some rows, with their values on every row."""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import listing
from ..data.dataset import Dataset, describe_causes, refuse_unaligned
from ..data.values import refuse_infinite
from ..data.variables import Variables
from ..linalg.arrays import Bools
from ..linalg.effects import Effects
from .expression import Expression
from .factor import Expansion, Factor, Given, Levels, learn_factor, read_new, read_response
from .syntax import Model, Term
from .terms.basis import Basis

# Rows that are complete more rarely than this are a remnant, and no sample of the data.
_LEAST_SHARE_COMPLETE = 0.1


@dataclass(frozen=True)
class Encoding:
    """The sizes of a term that nests are parts of one source, so a shared column is built once."""

    dataset: Dataset
    sources: dict[str, Factor]
    values: dict[str, Any]  # of each source, on all rows
    parts: dict[str, tuple[str, Any]]  # each factor's source, and its size if it is part of it
    responses: dict[str, Any]  # the values of each, on all rows
    rows: Bools  # those fitted
    dropped: dict[str, int]  # by cause; a row may have several
    absorbed: tuple[Term, ...]  # which every model holds besides its own terms
    successes: dict[str, Any] = field(
        default_factory=dict
    )  # the label that a response of two counts as 1
    effects: dict[tuple[Term, ...], Effects] = field(
        default_factory=dict
    )  # those built so far on these rows

    @classmethod
    def learn(
        cls,
        models: Sequence[Model],
        dataset: Dataset,
        absorbed: tuple[Term, ...] = (),
        rows: Bools | None = None,
        takes_labels: bool = False,
        refuses_remnant: bool = False,
    ) -> "Encoding":
        """Evaluate on all rows, learn from `rows`, and fit those that every model can use."""
        variables = dataset.variables
        order = dataset.timeline.lag_orders if dataset.timeline else {}
        responses, successes = {}, dict[str, Any]()
        for code in dict.fromkeys(code for model in models for code in model.responses):
            if code in dataset.given:
                responses[code] = variables.columns[code]
                continue
            responses[code], label = read_response(
                Expression.of(code, variables, order), variables, rows, takes_labels
            )
            successes |= {} if label is None else {code: label}
        terms = [*(term for model in models for term in model.terms), *absorbed]
        codes = list(dict.fromkeys(code for term in terms for code in term))
        expressions = {
            code: Expression.of(code, variables, order)
            for code in codes
            if code not in dataset.given
        }
        parts, sizes = _nests(expressions, variables)
        sources: dict[str, Factor] = {}
        values = {}
        for code in dict.fromkeys(parts.setdefault(code, (code, None))[0] for code in codes):
            if names := dataset.given.get(code):
                sources[code], values[code] = (
                    Given(Expression(code, {}), len(names), names),
                    variables.columns[code],
                )
            else:
                sources[code], values[code] = learn_factor(
                    expressions[code], variables, rows, sizes.get(code)
                )

        causes = [(f"missing {code}", np.isnan(column[:, 0])) for code, column in responses.items()]
        if len(models[0].responses) == 2:
            causes.append(
                (
                    "no trials",
                    ~np.hstack([responses[code] for code in models[0].responses]).any(axis=1),
                )
            )
        if refuses_remnant:
            _refuse_remnant(causes, sources, values, dataset)
        fitted, dropped = _complete_rows(causes, sources, values, dataset, rows)
        kept = slice(None) if fitted.all() else fitted
        for code, column in (responses | values).items():
            if column.dtype == float:
                refuse_infinite(column[kept], code)
        for code, source in sources.items():
            sources[code], values[code] = source.settle(values[code], kept)
        encoding = cls(
            dataset, sources, values, parts, responses, fitted, dropped, absorbed, successes
        )
        return encoding._with_margins_supplied(models)

    @classmethod
    def of_factors(cls, factors: dict[str, Factor], fitted: Variables) -> "Encoding":
        """One that serves only for `on`."""
        parts = {code: (code, None) for code in factors}
        return cls(Dataset(fitted), factors, {}, dict(parts), {}, np.ones(0, dtype=bool), {}, ())

    @property
    def nobs(self) -> int:
        return int(np.count_nonzero(self.rows))

    @property
    def index(self) -> pd.Index:
        """Of the rows fitted."""
        return self.dataset.variables.index[self.kept]

    @property
    def kept(self) -> Bools | slice:
        return slice(None) if self.rows.all() else self.rows

    def source(self, code: str) -> Factor:
        return self.sources[self.parts[code][0]]

    def values_of(self, code: str) -> Any:
        return self.values[self.parts[code][0]]

    def positions(self, code: str) -> Sequence[int]:
        """Of a numeric factor's columns among those of its source."""
        source, size = self.source(code), self.parts[code][1]
        is_part = size is not None and isinstance(source, Expansion)
        return source.basis.positions(size, code) if is_part else range(source.width)  # type: ignore[attr-defined]

    def factor(self, code: str) -> Factor:
        """One factor by itself."""
        source, size = self.source(code), self.parts[code][1]
        if size is None or not isinstance(source, Expansion):
            return source
        return Expansion(replace(source.expression, code=code), source.basis.part(size))

    def allows(self, model: Model) -> bool:
        """Whether the rows fitted have enough distinct values for the model's sizes."""
        sized = ((self.source(code), self.parts[code][1]) for code in model.regressors)
        return all(
            size is None or source.basis.allows(size)
            for source, size in sized
            if isinstance(source, Expansion)
        )

    def is_polynomial(self, code: str) -> bool:
        return isinstance(source := self.source(code), Expansion) and source.basis.polynomial

    def levels(self, term: Term) -> dict[str, Levels]:
        return {code: source for code in term if isinstance(source := self.source(code), Levels)}

    def groups(self) -> tuple[Any, Any]:
        """The codes of the rows fitted and the labels; both None without groups."""
        column = self.dataset.column("groups")
        return (None, None) if column is None else pd.factorize(column.iloc[self.kept])

    def only(self, models: Sequence[Model]) -> "Encoding":
        """Without the factors that these models lack."""
        terms = [*(term for model in models for term in model.terms), *self.absorbed]
        parts = {code: self.parts[code] for term in terms for code in term}
        return replace(
            self, parts=parts, sources={key: self.sources[key] for key, _ in parts.values()}
        )

    def reported(self, models: Sequence[Model]) -> "Encoding":
        """For just these models, with the columns whose coefficients users know."""
        own, sources, values = self.only(models), {}, {}
        for key, source in own.sources.items():
            inputs = self.values[key]
            if isinstance(source, Expansion):
                basis = source.basis
                if basis.nests:
                    size = basis.cover(
                        [size for source_key, size in own.parts.values() if source_key == key]
                    )
                    positions, basis = basis.positions(size, key), basis.part(size)
                    inputs = inputs[:, positions] if basis.reads_earlier_rows else inputs
                source = replace(source, basis=basis.reported(inputs[self.kept]))
            sources[key], values[key] = source, inputs
        return replace(own, sources=sources, values=values)

    def on(self, variables: Variables, known: Mapping[str, Any] | None = None) -> "Encoding":
        """The same factors on other data, whose complete rows take the place of those fitted.

        With `known`, values that stand for pieces of code, the data must start with the rows of the
        fit.
        """
        dataset = Dataset(variables, self.dataset.roles)
        dataset.refuse_invalid("exposure", "offset")
        fitted = self.dataset.variables
        values = {}
        for key, source in self.sources.items():
            values[key] = (
                read_new(source, fitted, variables)
                if known is None
                else source.read(variables, known)
            )
            if len(values[key]) != len(variables):
                raise ValueError(
                    f"{key} uses a variable that is not a column of the new data. Add it as one."
                )
        return replace(self, dataset=dataset, values=values, responses={}).at(
            np.ones(len(variables), bool)
        )

    def at(self, rows: Bools) -> "Encoding":
        """With the complete ones among some other rows in the place of those fitted."""
        for key, source in self.sources.items():
            rows = rows & ~source.missing(self.values[key])
        return replace(self, rows=rows, effects={})

    def _with_margins_supplied(self, models: Sequence[Model]) -> "Encoding":
        """A term's quick columns serve only where the model spans the interaction's margin."""
        is_sure = all(
            source.is_complete for source in self.sources.values() if isinstance(source, Levels)
        )
        always = ((), *self.absorbed) if self.absorbed else ()
        lacking = {
            self.parts[code][0]
            for model in models
            for term in model.terms
            for code in filter(self.is_polynomial, term)
            if not (
                is_sure
                and any(self._spans(other, set(term) - {code}) for other in (*model.terms, *always))
            )
        }
        supplied = {
            key: replace(
                source, basis=source.basis.reported(self.values[key][self.kept], span_only=True)
            )
            for key, source in self.sources.items()
            if key in lacking and isinstance(source, Expansion)
        }
        return replace(self, sources=self.sources | supplied)

    def _spans(self, term: Term, margin: set[str]) -> bool:
        return margin <= set(term) and set(term) - margin <= self.levels(term).keys()


def _nests(
    expressions: Mapping[str, Expression], variables: Variables
) -> tuple[dict[str, tuple[str, Any]], dict[str, Any]]:
    """Each nested factor's source and size, and the size that each source must cover."""
    nests: dict[tuple[type[Basis], str], dict[str, Any]] = {}
    for code, expression in expressions.items():
        call = expression.syntax.root
        if isinstance(call, ast.Call) and (basis := expression.basis_of(call)) and basis.nests:
            evaluation = expression.evaluation(variables)
            with evaluation.explaining_errors():
                size, others = expression.size_and_rest(basis)
                nests.setdefault((basis, others), {})[code] = evaluation.value(size)
    parts, covers = dict[str, tuple[str, Any]](), {}
    for (basis, _), sizes in nests.items():
        cover = basis.cover(list(sizes.values()))
        key = next(
            (code for code, size in sizes.items() if size is cover or repr(size) == repr(cover)),
            next(iter(sizes)),
        )
        parts |= {code: (key, size) for code, size in sizes.items()}
        covers[key] = cover
    return parts, covers


def _refuse_remnant(
    causes: list[tuple[str, Bools]],
    sources: dict[str, Factor],
    values: dict[str, Any],
    dataset: Dataset,
) -> None:
    """Refuse regressors whose missing values leave under a tenth of the rows otherwise usable."""
    usable = np.ones(len(dataset), dtype=bool)
    for _, flags in [*causes, *dataset.excluded.items()]:
        usable &= ~flags
    complete = usable.copy()
    missing = {}
    for code, source in sources.items():
        # The long lags of a short panel leave few rows by design.
        if isinstance(source, Given) or not source.expression.looks_back():
            missing[code] = source.missing(values[code])
            complete &= ~missing[code]
    n_complete = np.count_nonzero(complete)
    n_usable = np.count_nonzero(usable)
    if n_complete == 0 or n_complete >= _LEAST_SHARE_COMPLETE * n_usable:
        return  # an empty sample has an error of its own
    counts = Counter({code: np.count_nonzero(flags & usable) for code, flags in missing.items()})
    worst = [f"{code} ({count:,})" for code, count in counts.most_common() if count]
    raise ValueError(
        f"Missing values leave only {n_complete:,} of {n_usable:,} rows. They are in "
        f"{listing(worst, 10)}. Leave those variables out or fill them in. To fit just the "
        "complete rows, drop the others first."
    )


def _complete_rows(
    causes: list[tuple[str, Bools]],
    sources: dict[str, Factor],
    values: dict[str, Any],
    dataset: Dataset,
    rows: Bools | None,
) -> tuple[Bools, dict[str, int]]:
    fitted, dropped = np.ones(len(dataset), dtype=bool) if rows is None else rows.copy(), {}

    def drop(cause: str, flags: Bools) -> None:
        if count := int(np.count_nonzero(flags)):
            dropped[cause] = count
            fitted[flags] = False

    for cause, flags in causes:
        drop(cause, flags)
    for code, source in sources.items():
        drop(f"missing {code}", source.missing(values[code]))
    refuse_unaligned(dataset.unaligned, fitted)
    for cause, flags in dataset.excluded.items():
        drop(cause, flags)
    if not fitted.any():
        dropped = dict(Counter(dropped).most_common())
        reasons = (
            f"of {len(dataset):,}, dropped for {describe_causes(dropped)}"
            if dropped
            else "the data is empty"
        )
        raise ValueError(
            f"No rows are left to fit: {reasons}. Fill in the values or leave those variables out."
        )
    return fitted, dropped
