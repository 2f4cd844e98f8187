"""Learning the factors of some models from all the partitions of a Dask DataFrame.

One pass counts the rows that are dropped, sketches the x of each spline, and collects a few
*examples*: rows that show every level and the range of every column. The factors are then learnt
from the examples and the sketches by the ordinary code. Summaries such as `x.mean()` and
`center(x)` come before that, in one pass for each depth to which they are nested.
"""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..arguments import listing
from ..data.dataset import Dataset
from ..data.values import Axis, as_column, as_numbers, infinite_values
from ..data.variables import Variables, has_rows
from ..formulas.encoding import (
    complete_rows,
    nested_parts,
    no_rows_left,
    refuse_few_complete,
    usable_rows,
)
from ..formulas.expression import Expression
from ..formulas.factor import Expansion, Factor, learn_factor, read_response
from ..formulas.syntax import Model, called_name, read_code
from ..formulas.terms.ns import NaturalSplines
from ..formulas.timeline import refuse_misread_time
from ..internals import CategoricalBox, transform_class
from ..linalg.arrays import Bools, Floats, Ints, needs_memory
from ..linalg.design import MAX_COLUMNS
from .encoding import SPLINE_BINS, SPLINE_QUANTILES, PartitionedEncoding, Survey, dataset_of
from .partitions import Partitions, stack
from .sketch import Moments, Sketch

# At least half of these are filled, which is more distinct values than any degree needs.
_POLYNOMIAL_BINS = 512

_STATISTICS = {"mean", "std", "var", "min", "max", "sum"}
_STANDARDIZERS = (transform_class(patsy.center), transform_class(patsy.standardize))


def survey_partitions(models: Sequence[Model], dataset: Dataset) -> PartitionedEncoding:
    """What `Encoding.learn` does for rows in memory. The dataset has the columns, but no rows."""
    assert dataset.partitions
    responses = list(dict.fromkeys(code for model in models for code in model.responses))
    if len(responses) > 1:
        raise needs_memory(f"A selection with several responses ({listing(responses)})")
    (response,) = responses
    codes = dict.fromkeys(code for model in models for code in model.regressors)
    factors = {code: Expression.of(code, dataset.variables) for code in codes}
    expressions = factors | {response: Expression.of(response, dataset.variables)}
    for expression in expressions.values():
        _refuse_unless_by_row(expression, dataset.variables)

    nested, sizes = nested_parts(factors, dataset.variables)
    parts = {code: nested.get(code, (code, None)) for code in codes}
    keys = list(dict.fromkeys(key for key, _ in parts.values()))
    partitions = dataset.partitions.only(dataset.variables.columns)
    used = {code: expressions[code] for code in (response, *keys)}
    reader = _Reader(dataset, _with_summaries(used, partitions, dataset), response, keys)
    tally = partitions.reduce(reader.tally, reader.merge)
    if tally is None:
        raise no_rows_left(0, {})

    causes = dict.fromkeys([*(f"missing {code}" for code in used), *tally.dropped])
    dropped = {cause: tally.dropped[cause] for cause in causes if tally.dropped[cause]}
    refuse_few_complete(tally.counts.total(), tally.n_usable, tally.n_missing)
    if tally.counts.total() == 0:
        raise no_rows_left(tally.n_rows, dropped)
    for code, count in tally.n_infinite.items():
        if count:
            raise infinite_values(code, count)

    survey = Survey(
        partitions=partitions,
        sources=reader.learn(tally, sizes),
        response=reader.expressions[response],
        n_rows=tally.n_rows,
        counts=np.array([tally.counts[number] for number in range(len(partitions))]),
        mean_response=tally.weighted_response / tally.total_weight,
        log_det=tally.log_det,
        examples=tally.examples,
    )
    encoding = PartitionedEncoding.of(survey, dataset, parts, dropped)
    supplied = encoding.with_margins_supplied(models)
    assert isinstance(supplied, PartitionedEncoding)
    return supplied


def _refuse_unless_by_row(expression: Expression, variables: Variables) -> None:
    """A partition can be evaluated by itself only if no row's value depends on other rows."""
    code = expression.code
    if expression.looks_back():
        raise needs_memory(code)
    for name, value in expression.names.items():
        if isinstance(value, pd.Series | pd.DataFrame) or name == code:
            raise ValueError(
                f"{name} is a variable of the caller, whose rows cannot be matched with those of "
                "a Dask DataFrame. Make it a column of the frame."
            )
    syntax = expression.syntax
    summaries = _summary_calls(expression, variables)
    for call in syntax.calls:
        is_transform = transform_class(expression.names.get(called_name(call)))
        is_whole_term = call is syntax.root and expression.basis_of(call)
        if is_transform and not is_whole_term and call not in summaries:
            raise ValueError(
                f"{code} cannot be learnt from a Dask DataFrame. Only center and standardize can, "
                "and poly, ns, bs and fourier where each is a factor by itself."
            )

    as_if_learnt = replace(expression, learnt={syntax.texts[call]: None for call in summaries})
    summarised = [
        Expression.of(ast.unparse(_operand(call, expression)), variables) for call in summaries
    ]
    for piece in (
        as_if_learnt,
        *(replace(summary, learnt=as_if_learnt.learnt) for summary in summarised),
    ):
        if not piece.is_transparent():
            raise ValueError(
                f"{code} may depend on other rows of its column, and a Dask DataFrame is read one "
                "partition at a time. Compute it as a column of the frame, with assign. A formula "
                "may hold NumPy's functions, operators, center, standardize, and a column's "
                f"{listing(sorted(_STATISTICS), len(_STATISTICS))}."
            )


# Summaries


@dataclass(frozen=True)
class Standardizer:
    """The state of `center` or `standardize`, with the arguments of patsy's."""

    moments: Moments
    rescales: bool

    def transform(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> Floats:
        values = as_numbers(x, "Its input")
        if center:
            values = values - self.moments.mean
        if rescale and self.rescales:
            values = values / np.sqrt(self.moments.variance(ddof))
        return values


def _summary_calls(expression: Expression, variables: Variables) -> list[ast.Call]:
    """The calls that need only the moments or the range of a column."""
    calls = []
    for call in expression.syntax.calls:
        operand = _operand(call, expression)
        if operand is None:
            continue
        if any(name in variables.columns for name in read_code(ast.unparse(operand)).variables):
            calls.append(call)
    return calls


def _operand(call: ast.Call, expression: Expression) -> Any:
    """The syntax of the column that a call summarises; None for any other call."""
    name = called_name(call)
    if transform_class(expression.names.get(name)) in _STANDARDIZERS:
        return next(iter(call.args), None)
    if name not in _STATISTICS or not isinstance(call.func, ast.Attribute):
        return None
    if any(item.arg != "ddof" for item in call.keywords):
        return None
    match call.func.value, call.args:
        case ast.Name(id=module), [operand] if expression.names.get(module) is np:
            return operand
        case ast.Call() as owner, _ if called_name(owner) == "groupby":
            return None
        case owner, []:
            return owner
    return None


@dataclass(frozen=True)
class _ColumnSummary:
    """Of the values that are present."""

    moments: Moments
    ends: pd.Series  # the least and the greatest, in the column's own type
    is_series: bool  # and not an array, whose methods have other defaults

    @classmethod
    def of(cls, values: Any, name: str, what: str) -> "_ColumnSummary":
        column = as_column(values, what).dropna()
        is_series = isinstance(values, pd.Series)
        if name in ("min", "max"):
            return cls(Moments(), _ends(column), is_series)
        numbers = as_numbers(column, what)
        n_infinite = int(np.isinf(numbers).sum())
        if n_infinite:
            raise infinite_values(what, n_infinite)
        return cls(Moments.of(numbers), column.iloc[:0], is_series)

    def merge(self, later: "_ColumnSummary") -> "_ColumnSummary":
        ends = [ends for ends in (self.ends, later.ends) if len(ends)] or [self.ends]
        moments = self.moments.merge(later.moments)
        return _ColumnSummary(moments, _ends(pd.concat(ends)), self.is_series)

    def state(self, call: ast.Call, expression: Expression, variables: Variables) -> Any:
        """What the call would have learnt from the whole column."""
        name = called_name(call)
        moments = self.moments
        if name in ("min", "max"):
            return self.ends.agg(name)
        if name == "mean":
            return moments.mean
        if name == "sum":
            return moments.mean * moments.count
        if name not in ("var", "std"):
            is_center = transform_class(expression.names[name]) is transform_class(patsy.center)
            return Standardizer(moments, rescales=not is_center)

        ddof = 1 if self.is_series and not call.args else 0
        for item in call.keywords:
            ddof = expression.evaluation(variables).value(item.value)
        return moments.variance(ddof) if name == "var" else moments.variance(ddof) ** 0.5


def _ends(column: pd.Series) -> pd.Series:
    return column if column.empty else column.iloc[[column.argmin(), column.argmax()]]


def _with_summaries(
    expressions: Mapping[str, Expression], partitions: Partitions, dataset: Dataset
) -> dict[str, Expression]:
    """The expressions with their summaries learnt, the innermost first."""
    expressions = dict(expressions)
    while True:
        ready = []
        for expression in expressions.values():
            calls = _summary_calls(expression, dataset.variables)
            waiting = [
                call for call in calls if expression.syntax.texts[call] not in expression.learnt
            ]
            for call in waiting:
                if not any(inner in waiting for inner in ast.walk(_operand(call, expression))):
                    ready.append((expression, call))
        if not ready:
            return expressions
        summaries = _summarise(ready, partitions, dataset)
        for (expression, call), summary in zip(ready, summaries, strict=True):
            learnt = {
                expression.syntax.texts[call]: summary.state(call, expression, dataset.variables)
            }
            own = expressions[expression.code]
            expressions[expression.code] = replace(own, learnt=own.learnt | learnt)


def _summarise(
    calls: Sequence[tuple[Expression, ast.Call]], partitions: Partitions, dataset: Dataset
) -> list[_ColumnSummary]:
    """In one pass, the column that each call summarises."""
    operands = []
    for expression, call in calls:
        operand = replace(expression, code=ast.unparse(_operand(call, expression)))
        operands.append((operand, called_name(call)))

    def summarise(partition: pd.DataFrame, number: int) -> list[_ColumnSummary] | None:
        if partition.empty:
            return None
        variables = dataset_of(partition, dataset).variables
        summaries = []
        for operand, name in operands:
            evaluation = operand.evaluation(variables)
            with evaluation.explaining_errors():
                values = evaluation.value(operand.syntax.root)
            summaries.append(_ColumnSummary.of(values, name, operand.code))
        return summaries

    def merge(earlier: Any, later: Any) -> list[_ColumnSummary]:
        return [first.merge(second) for first, second in zip(earlier, later, strict=True)]

    summaries = partitions.reduce(summarise, merge)
    if summaries is None:
        raise no_rows_left(0, {})
    return summaries


# The pass that counts, sketches and collects examples


@dataclass(frozen=True)
class _Tally:
    """What the survey has found in some partitions."""

    n_rows: int
    counts: Counter[int]  # the rows fitted, by partition
    dropped: Counter[str]  # by cause
    n_usable: int  # the rows that have a response and a weight
    n_missing: Counter[str]  # among those, by factor
    n_infinite: Counter[str]  # among the rows fitted, by factor
    total_weight: float
    weighted_response: float
    log_det: float
    sketches: dict[str, Sketch]  # of each spline's x, on all rows
    examples: pd.DataFrame


@dataclass(frozen=True)
class _Input:
    """One column that a factor is made from, on some rows."""

    code: str  # of the factor
    column: pd.Series
    has_levels: bool
    n_bins: int = 0  # each gets an example, if the range alone is not enough


@dataclass(frozen=True)
class _Reader:
    """Evaluates the factors on some rows as far as that needs nothing learnt but summaries."""

    dataset: Dataset
    expressions: dict[str, Expression]
    response: str
    keys: list[str]

    def tally(self, partition: pd.DataFrame, number: int) -> _Tally | None:
        if partition.empty:
            return None
        dataset = dataset_of(partition, self.dataset)
        response, inputs = self._read(dataset.variables)
        no_response, missing = self._missing(response, inputs)
        fitted, dropped = complete_rows(no_response, missing, dataset)
        usable = usable_rows(no_response, dataset)

        response = response[fitted]
        n_infinite = Counter({self.response: int(np.isinf(response).sum())})
        sketches = {}
        for given_input in inputs:
            if self._is_spline(given_input.code):
                x = Axis(Axis.of(given_input.column, given_input.code).kind, 0).measure(
                    given_input.column, given_input.code
                )
                n_infinite[given_input.code] += int(np.isinf(x).sum())  # all rows place the knots
                sketches[given_input.code] = Sketch.of(x, SPLINE_BINS)
            elif given_input.column.dtype == float and not given_input.has_levels:
                n_infinite[given_input.code] += int(
                    (np.isinf(given_input.column.to_numpy()) & fitted).sum()
                )

        weights = dataset.numbers("weights")
        log_det = 0.0
        if weights is None:
            weights = np.ones(len(response))
        else:
            weights = weights[fitted]
            log_det = -float(np.log(weights).sum())
        return _Tally(
            n_rows=len(partition),
            counts=Counter({number: len(response)}),
            dropped=Counter(dropped),
            n_usable=int(usable.sum()),
            n_missing=Counter(
                {code: int((flags & usable).sum()) for code, flags in missing.items()}
            ),
            n_infinite=n_infinite,
            total_weight=float(weights.sum()),
            weighted_response=float(np.sum(weights * np.where(np.isinf(response), 0, response))),
            log_det=log_det,
            sketches=sketches,
            examples=partition.iloc[_example_rows(dataset.variables, inputs, fitted)],
        )

    def merge(self, earlier: _Tally, later: _Tally) -> _Tally:
        sketches = {
            key: sketch.merge(later.sketches[key]) for key, sketch in earlier.sketches.items()
        }
        examples = stack([earlier.examples, later.examples])
        dataset, inputs, rows = self._read_examples(examples)
        return _Tally(
            n_rows=earlier.n_rows + later.n_rows,
            counts=earlier.counts + later.counts,
            dropped=earlier.dropped + later.dropped,
            n_usable=earlier.n_usable + later.n_usable,
            n_missing=earlier.n_missing + later.n_missing,
            n_infinite=earlier.n_infinite + later.n_infinite,
            total_weight=earlier.total_weight + later.total_weight,
            weighted_response=earlier.weighted_response + later.weighted_response,
            log_det=earlier.log_det + later.log_det,
            sketches=sketches,
            examples=examples.iloc[_example_rows(dataset.variables, inputs, rows)],
        )

    def learn(self, tally: _Tally, sizes: Mapping[str, Any]) -> dict[str, Factor]:
        """The factors. `sizes` has the size that each nested one must cover."""
        dataset, _, fitted = self._read_examples(tally.examples)
        variables = dataset.variables
        refuse_misread_time(list(self.expressions.values()), dataset)
        sources: dict[str, Factor] = {}
        for key in self.keys:
            expression = self.expressions[key]
            if key in tally.sketches:
                sources[key] = _spline(expression, variables, tally.sketches[key])
            else:
                source, values = learn_factor(expression, variables, None, sizes.get(key))
                sources[key], _ = source.settle(values, fitted)
        return sources

    def _read_examples(self, examples: pd.DataFrame) -> tuple[Dataset, list[_Input], Bools]:
        dataset = dataset_of(examples, self.dataset)
        response, inputs = self._read(dataset.variables)
        fitted, _ = complete_rows(*self._missing(response, inputs), dataset)
        return dataset, inputs, fitted

    def _read(self, variables: Variables) -> tuple[Floats, list[_Input]]:
        response, _ = read_response(self.expressions[self.response], variables)
        inputs = []
        for key in self.keys:
            inputs += self._inputs(key, variables)
        return response[:, 0], inputs

    def _inputs(self, key: str, variables: Variables) -> list[_Input]:
        expression = self.expressions[key]
        root: Any = expression.syntax.root
        basis = expression.basis_of(root)
        evaluation = expression.evaluation(variables)
        with evaluation.explaining_errors():
            if basis:
                values = basis.variables(evaluation.arguments(root, basis))
            else:
                values = [evaluation.value(root)]

        inputs = []
        for value in values:
            is_boxed = isinstance(value, CategoricalBox)
            if is_boxed:
                value = value.data
            if not has_rows(value, len(variables)):
                raise ValueError(
                    f"{key} does not give one value for each row of a partition. Make it a column "
                    "of the Dask DataFrame."
                )
            column = as_column(value, key)
            n_bins = _POLYNOMIAL_BINS if basis and not self._is_spline(key) else 0
            has_levels = is_boxed or (basis is None and _holds_labels(column))
            inputs.append(_Input(key, column, has_levels, n_bins))
        return inputs

    def _missing(
        self, response: Floats, inputs: Sequence[_Input]
    ) -> tuple[dict[str, Bools], dict[str, Bools]]:
        """The rows without a response, by cause, and those without each factor."""
        missing = {key: np.zeros(len(response), dtype=bool) for key in self.keys}
        for given_input in inputs:
            missing[given_input.code] |= given_input.column.isna().to_numpy()
        return {f"missing {self.response}": np.isnan(response)}, missing

    def _is_spline(self, key: str) -> bool:
        expression = self.expressions[key]
        basis = expression.basis_of(expression.syntax.root)
        return basis is not None and basis.size == "df"


def _spline(expression: Expression, variables: Variables, sketch: Sketch) -> Expansion:
    """A spline whose knots come from the sketch of its x."""
    call: Any = expression.syntax.root
    basis_class = expression.basis_of(call)
    assert basis_class
    evaluation = expression.evaluation(variables)
    with evaluation.explaining_errors():
        arguments = evaluation.arguments(call, basis_class)
        kind = Axis.of(arguments["x"], expression.code).kind
        basis = basis_class.learn(arguments | {"x": sketch.quantiles(SPLINE_QUANTILES)}, None)
    if isinstance(basis, NaturalSplines):  # the sketch holds times as numbers
        basis = replace(basis, kind=kind)
    return Expansion(expression, basis)


def _holds_labels(column: pd.Series) -> bool:
    return column.dtype.kind in "bO" and not isinstance(column.dtype, pd.PeriodDtype)


def _example_rows(variables: Variables, inputs: Sequence[_Input], fitted: Bools) -> Ints:
    """The positions of some rows that have the levels and ranges of all, and of those fitted."""
    columns = [
        _Input(name, values, _holds_labels(values)) for name, values in variables.columns.items()
    ]
    kept = np.flatnonzero(fitted)
    examples: list[Ints] = [np.zeros(1, dtype=np.int64), kept[:1]]
    # A gap makes integers floats, and so decides how their levels are named.
    examples += [np.flatnonzero(values.column.isna())[:1] for values in columns]
    for item in inputs:
        rows = _showing(item)
        if item.has_levels and len(rows) > MAX_COLUMNS:
            raise ValueError(
                f"{item.code} has more than {MAX_COLUMNS:,} levels, and on a Dask DataFrame each "
                "takes a column. Merge its levels or leave it out."
            )
        examples.append(rows)
        if len(kept) < len(fitted):
            examples.append(kept[_showing(replace(item, column=item.column.iloc[kept]))])
    plain = {given_input.code for given_input in inputs}
    for item in columns:
        if item.code not in plain:
            examples.append(kept[_showing(replace(item, column=item.column.iloc[kept]))])
    return np.unique(np.concatenate(examples))


def _showing(given_input: _Input) -> Ints:
    """A row for each level; or for each end of the range, a value between, and any bins."""
    if given_input.has_levels or _holds_labels(given_input.column):
        codes, labels = pd.factorize(given_input.column)
        return _row_of_each(codes, len(labels))[: MAX_COLUMNS + 1]
    values = Axis.of(given_input.column, given_input.code).measure(
        given_input.column, given_input.code
    )
    least = np.fmin.reduce(values, initial=np.inf)
    greatest = np.fmax.reduce(values, initial=-np.inf)
    rows = [
        flags.argmax()
        for flags in (values == least, values == greatest, (least < values) & (values < greatest))
        if flags.any()
    ]
    if given_input.n_bins:
        lows = Sketch.of(values, given_input.n_bins).lows
        rows += list(_row_of_each(pd.Index(lows).get_indexer(values), len(lows)))
    return np.array(rows, dtype=np.int64)


def _row_of_each(codes: Ints, count: int) -> Ints:
    """A position of each code from 0. Those of -1 land in a spare last place."""
    rows = np.zeros(count + 1, dtype=np.int64)
    rows[codes] = np.arange(len(codes))
    return rows[:-1]
