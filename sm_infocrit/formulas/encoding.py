"""The factors of some models as learnt on some rows, with their values on every row.

Each factor is evaluated once, however many models hold it. The sizes of a term that nests, such as
the degrees of `poly`, are all parts of one *source*, so a column that they share is built once.
"""

import ast
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..arguments import listing
from ..data.dataset import Dataset, describe_causes, refuse_unaligned
from ..data.values import refuse_infinite
from ..data.variables import Variables
from ..linalg.arrays import Bools, Floats
from ..linalg.design import Design, Reduced
from ..linalg.effects import FixedEffects
from .expression import Expression
from .factor import Expansion, Factor, Given, Levels, learn_factor, read_new, read_response
from .syntax import Model, Term, called_name, read_code
from .terms.basis import Basis

Parts = dict[str, tuple[str, Any]]

# Rows that are complete more rarely than this are no fair sample of the data.
_LEAST_SHARE_COMPLETE = 0.1


@dataclass(frozen=True)
class Encoding:
    """What turns the rows of a dataset into the columns of some models.

    Each factor is evaluated once, on all the rows, so that lags reach rows that are not fitted.
    What it learns, such as levels and knots, is then fixed, and `on` applies it to new data. An
    encoding is never changed: its methods return another, which shares its arrays.

    A *source* is a factor that is evaluated. Where sizes nest, as the degrees of `poly` do, the
    largest is the source and the others are *parts* of it.

    Attributes
    ----------
    dataset : Dataset
    sources, values : dict
        By its code, each source and its values on all rows.
    parts : dict
        By the code of any factor, the code of its source, and its size or None if it is no part.
    responses : dict
        By its code, the values of each response on all rows. It is empty for new data.
    rows : ndarray of bool
        The rows fitted; for new data, those that are complete.
    dropped : dict
        The number of other rows, by cause. A row may have several causes.
    absorbed : tuple
        The terms that every model holds besides its own.
    successes : dict
        For a response of two labels, the one that counts as 1.
    effects : dict
        The absorbed effects that have been built so far. It must be emptied when `rows` changes.
    """

    dataset: Dataset
    sources: dict[str, Factor]
    values: dict[str, Any]
    parts: Parts
    responses: dict[str, Any]
    rows: Bools
    dropped: dict[str, int]
    absorbed: tuple[Term, ...]
    successes: dict[str, Any] = field(default_factory=dict)
    effects: dict[tuple[Term, ...], FixedEffects] = field(default_factory=dict)

    # If not, `values`, `responses` and `rows` refuse to be read, and `reduce` reaches the rows.
    is_in_memory: ClassVar[bool] = True

    @classmethod
    def learn(
        cls,
        models: Sequence[Model],
        dataset: Dataset,
        absorbed: tuple[Term, ...] = (),
        rows: Bools | None = None,
        takes_labels: bool = False,
        refuse_mostly_missing: bool = False,
    ) -> "Encoding":
        """Evaluate the factors of some models, and find the rows that all of them can use.

        Parameters
        ----------
        models : sequence of Model
        dataset : Dataset
        absorbed : tuple of terms
        rows : ndarray of bool, optional
            The only rows to learn from and to fit, such as a fold's training rows.
        takes_labels : bool
            Whether a response may be two labels, as under the binomial family.
        refuse_mostly_missing : bool
            Whether to refuse data of which only a small share is complete.

        Returns
        -------
        Encoding

        Raises
        ------
        ValueError
            If no rows are left, or if a row fitted has an infinite value.
        """
        responses, successes = _read_responses(models, dataset, rows, takes_labels)
        terms = [term for model in models for term in model.terms]
        sources, values, parts = _learn_sources([*terms, *absorbed], dataset, rows)

        no_response = {
            f"missing {code}": np.isnan(column[:, 0]) for code, column in responses.items()
        }
        if len(models[0].responses) == 2:
            counts = np.hstack([responses[code] for code in models[0].responses])
            no_response["no trials"] = ~counts.any(axis=1)
        missing = {code: source.missing(values[code]) for code, source in sources.items()}
        if refuse_mostly_missing:
            _check_share_complete(no_response, missing, sources, dataset)
        fitted, dropped = complete_rows(no_response, missing, dataset, rows)
        if not fitted.any():
            raise no_rows_left(len(dataset), dropped)

        kept = _as_index(fitted)
        for code, column in (responses | values).items():
            if column.dtype == float:
                refuse_infinite(column[kept], code)
        for code, source in sources.items():
            sources[code], values[code] = source.settle(values[code], kept)
        encoding = cls(
            dataset, sources, values, parts, responses, fitted, dropped, absorbed, successes
        )
        return encoding.with_margins_supplied(models)

    @classmethod
    def of_factors(cls, factors: dict[str, Factor], fitted: Variables) -> "Encoding":
        """An encoding without values, which serves only for `on`."""
        parts: Parts = {code: (code, None) for code in factors}
        return cls(Dataset(fitted), factors, {}, parts, {}, np.ones(0, dtype=bool), {}, ())

    @property
    def nobs(self) -> int:
        return int(np.count_nonzero(self.rows))

    @property
    def index(self) -> pd.Index:
        """The labels of the rows fitted."""
        return self.dataset.variables.index[self.kept]

    @property
    def kept(self) -> Bools | slice:
        """`rows`, as a slice if it is all of them, which spares a copy."""
        return _as_index(self.rows)

    def source(self, code: str) -> Factor:
        return self.sources[self.parts[code][0]]

    def values_of(self, code: str) -> Any:
        return self.values[self.parts[code][0]]

    def positions(self, code: str) -> Sequence[int]:
        """The places of a numeric factor's columns among those of its source."""
        source = self.source(code)
        size = self.parts[code][1]
        if size is not None and isinstance(source, Expansion):
            return source.basis.positions(size, code)
        return range(source.width)  # type: ignore[attr-defined]

    def factor(self, code: str) -> Factor:
        """One factor by itself."""
        source = self.source(code)
        size = self.parts[code][1]
        if size is None or not isinstance(source, Expansion):
            return source
        return Expansion(replace(source.expression, code=code), source.basis.part(size))

    def allows(self, model: Model) -> bool:
        """Whether the rows fitted have enough distinct values for the model's sizes."""
        for code in model.regressors:
            source = self.source(code)
            size = self.parts[code][1]
            if size is not None and isinstance(source, Expansion) and not source.basis.allows(size):
                return False
        return True

    def has_too_many_knots(self, term: Term) -> bool:
        """Whether a spline in the term has more knots than its x can keep apart."""
        for code in term:
            source = self.source(code)
            if not isinstance(source, Expansion) or not source.basis.spline:
                continue
            if not np.diff(source.basis.spline.knots).all():
                return True
            # On more rows than this, too few distinct values would have tied some knots.
            is_short = self.is_in_memory and self.nobs < source.width**2
            if is_short and len(np.unique(self.values_of(code)[self.kept])) <= source.width:
                return True
        return False

    def is_polynomial(self, code: str) -> bool:
        source = self.source(code)
        return isinstance(source, Expansion) and source.basis.polynomial

    def levels(self, term: Term) -> dict[str, Levels]:
        """The term's categorical factors."""
        found = {}
        for code in term:
            source = self.source(code)
            if isinstance(source, Levels):
                found[code] = source
        return found

    @cached_property
    def groups(self) -> tuple[Any, Any]:
        """The codes of the rows fitted and the labels; both None without groups."""
        column = self.dataset.column("groups")
        if column is None:
            return None, None
        return pd.factorize(column.iloc[self.kept])

    def remote_design(self, is_centred: bool) -> Design:
        """The least-squares design of rows that are not in memory."""
        raise NotImplementedError

    def reduce(
        self,
        function: Callable[["Encoding"], Reduced],
        merge: Callable[[Reduced, Reduced], Reduced],
    ) -> Reduced:
        """Summarise each part of the rows, as an encoding in memory, and merge the summaries.

        Rows that are in memory make one part.
        """
        return function(self)

    def remembered(self, name: str, find: Callable[[], Reduced]) -> Reduced:
        """`find()`. For rows that are not in memory it is kept, so it must hold no rows."""
        return find()

    def examples(self) -> "Encoding":
        """An encoding in memory whose rows show every level and the range of every column."""
        return self

    def sample(self) -> "Encoding":
        """An encoding in memory of the rows fitted, or of a random sample if they are elsewhere."""
        return self

    def only(self, models: Sequence[Model]) -> "Encoding":
        """The encoding of just the factors that some models have."""
        terms = [term for model in models for term in model.terms]
        parts = {code: self.parts[code] for term in (*terms, *self.absorbed) for code in term}
        sources = {key: self.sources[key] for key, _ in parts.values()}
        return replace(self, parts=parts, sources=sources)

    def with_sources(self, sources: dict[str, Factor]) -> "Encoding":
        """The encoding with more factors, which must have a value on every row fitted."""
        values = {code: self._values_on_all_rows(source) for code, source in sources.items()}
        parts: Parts = {code: (code, None) for code in sources}
        return replace(
            self,
            sources=self.sources | sources,
            values=self.values | values,
            parts=self.parts | parts,
        )

    def _values_on_all_rows(self, source: Factor) -> Any:
        return source.read(self.dataset.variables)

    def sorted_inputs(self, sources: Sequence[Factor]) -> list[Floats]:
        """The one input of each of some curves, on the rows fitted and in rising order."""
        return [np.sort(self._values_on_all_rows(source)[self.kept, 0]) for source in sources]

    def reported(self, models: Sequence[Model]) -> "Encoding":
        """For just these models, with the columns whose coefficients users know.

        A search scores a polynomial in a basis that is quick to build. This has the orthogonal
        polynomials of `poly` instead, which span the same columns.
        """
        narrowed = self.only(models)
        sources = dict(narrowed.sources)
        values = {key: self.values[key] for key in sources}
        for key, source in narrowed.sources.items():
            if not isinstance(source, Expansion):
                continue
            basis = source.basis
            if basis.nests:
                size = basis.cover(
                    [size for owner, size in narrowed.parts.values() if owner == key]
                )
                positions = basis.positions(size, key)
                if basis.reads_earlier_rows:  # its inputs are its columns
                    values[key] = values[key][:, positions]
                basis = basis.part(size)
            sources[key] = replace(source, basis=self._reported_basis(key, basis, values[key]))
        return replace(narrowed, sources=sources, values=values)

    def on(self, variables: Variables, known: Mapping[str, Any] | None = None) -> "Encoding":
        """The same factors on other data, whose complete rows take the place of those fitted.

        Parameters
        ----------
        variables : Variables
            The new data. Nothing is learnt from it, and a new level counts as missing.
        known : mapping, optional
            Values that stand for pieces of code, as forecasts do for a lagged response. The data
            must then start with the rows of the fit.

        Returns
        -------
        Encoding
            Without responses.
        """
        dataset = Dataset(variables, self.dataset.roles)
        dataset.refuse_invalid("exposure", "offset")
        values = {}
        for key, source in self.sources.items():
            if known is None:
                values[key] = read_new(source, self.dataset.variables, variables)
            else:
                values[key] = source.read(variables, known)
            if len(values[key]) != len(variables):
                raise ValueError(
                    f"{key} uses a variable that is not a column of the new data. Add it as one."
                )
        every_row = np.ones(len(variables), dtype=bool)
        new = Encoding(
            dataset,
            self.sources,
            values,
            self.parts,
            {},
            every_row,
            self.dropped,
            self.absorbed,
            self.successes,
        )
        return new.at(every_row)

    def at(self, rows: Bools) -> "Encoding":
        """The encoding whose rows fitted are the complete ones among `rows`."""
        for key, source in self.sources.items():
            rows = rows & ~source.missing(self.values[key])
        return replace(self, rows=rows, effects={})

    def with_margins_supplied(self, models: Sequence[Model]) -> "Encoding":
        """Give a polynomial the span of its reported columns, where a model lacks its margin.

        Its quick columns differ from those by constants, which only the margin makes up for.
        """
        factors = [source for source in self.sources.values() if isinstance(source, Levels)]
        has_complete_contrasts = all(factor.is_complete for factor in factors)
        held_by_all: tuple[Term, ...] = ()
        if self.absorbed:
            held_by_all = ((), *self.absorbed)
        lacking = set()
        for model in models:
            held = (*model.terms, *held_by_all)
            for term in model.terms:
                for code in filter(self.is_polynomial, term):
                    margin = set(term) - {code}
                    has_margin = any(self._spans(other, margin) for other in held)
                    if not (has_margin and has_complete_contrasts):
                        lacking.add(self.parts[code][0])

        sources = dict(self.sources)
        for key in lacking:
            source = sources[key]
            assert isinstance(source, Expansion)
            basis = self._reported_basis(key, source.basis, self.values[key], span_only=True)
            sources[key] = replace(source, basis=basis)
        return replace(self, sources=sources)

    def _spans(self, term: Term, margin: set[str]) -> bool:
        return margin <= set(term) and set(term) - margin <= self.levels(term).keys()

    def _reported_basis(
        self, key: str, basis: Basis, inputs: Any, span_only: bool = False
    ) -> Basis:
        """`basis` is that of the source `key`, or a part of it."""
        return basis.reported(inputs[self.kept], span_only)


def _as_index(rows: Bools) -> Bools | slice:
    return slice(None) if rows.all() else rows


def _expression(code: str, dataset: Dataset) -> Expression:
    if dataset.timeline:
        return Expression.of(code, dataset.variables, dataset.timeline.lag_orders)
    return Expression.of(code, dataset.variables)


def _read_responses(
    models: Sequence[Model], dataset: Dataset, rows: Bools | None, takes_labels: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of each response, and the label that counts as 1 in those that have labels."""
    responses = {}
    successes = {}
    for code in dict.fromkeys(code for model in models for code in model.responses):
        if code in dataset.given:
            responses[code] = dataset.variables.columns[code]
            continue
        expression = _expression(code, dataset)
        responses[code], label = read_response(expression, dataset.variables, rows, takes_labels)
        if label is not None:
            successes[code] = label
    return responses, successes


def _learn_sources(
    terms: Sequence[Term], dataset: Dataset, rows: Bools | None
) -> tuple[dict[str, Factor], dict[str, Any], Parts]:
    """The `sources`, `values` and `parts` of an encoding of some terms."""
    variables = dataset.variables
    codes = list(dict.fromkeys(code for term in terms for code in term))
    expressions = {code: _expression(code, dataset) for code in codes if code not in dataset.given}
    parts, sizes = nested_parts(expressions, variables)
    sources: dict[str, Factor] = {}
    values = {}
    for code in codes:
        key, _ = parts.setdefault(code, (code, None))
        if key in sources:
            continue
        names = dataset.given.get(key)
        if names:
            sources[key] = Given(Expression(key, {}), len(names), names)
            values[key] = variables.columns[key]
        else:
            expression = expressions[key]
            sources[key], values[key] = learn_factor(expression, variables, rows, sizes.get(key))
    return sources, values, parts


def nested_parts(
    expressions: Mapping[str, Expression], variables: Variables
) -> tuple[Parts, dict[str, Any]]:
    """Each nested factor's source and size, and the size that each source must cover."""
    nests: dict[tuple[type[Basis], str], dict[str, Any]] = {}
    for code, expression in expressions.items():
        basis = expression.basis_of(expression.syntax.root)
        if basis is None or not basis.nests:
            continue
        evaluation = expression.evaluation(variables)
        with evaluation.explaining_errors():
            size, other_arguments = expression.size_and_rest(basis)
            nests.setdefault((basis, other_arguments), {})[code] = evaluation.value(size)

    parts: Parts = {}
    covers = {}
    for (basis, _), sizes in nests.items():
        cover = basis.cover(list(sizes.values()))
        # The source takes the code of the factor that is all of it, if there is one.
        whole = [code for code, size in sizes.items() if repr(size) == repr(cover)]
        key = next(iter(whole or sizes))
        for code, size in sizes.items():
            parts[code] = (key, size)
        covers[key] = cover
    return parts, covers


def complete_rows(
    no_response: Mapping[str, Bools],
    missing: Mapping[str, Bools],
    dataset: Dataset,
    rows: Bools | None = None,
) -> tuple[Bools, dict[str, int]]:
    """Those of `rows` that every model can use, and the number of the others by cause.

    `no_response` has flags by cause, and `missing` by the code of a factor.
    """
    fitted = rows.copy() if rows is not None else np.ones(len(dataset), dtype=bool)
    dropped = {}

    def drop(cause: str, flags: Bools) -> None:
        count = int(np.count_nonzero(flags))
        if count:
            dropped[cause] = count
            fitted[flags] = False

    for cause, flags in no_response.items():
        drop(cause, flags)
    # The sizes of one spline lack the same rows, so only the first of them is named.
    firsts: dict[str, str] = {}
    for code, flags in missing.items():
        if flags.any() and firsts.setdefault(_x_of_spline(code, dataset), code) == code:
            drop(f"missing {code}", flags)
    refuse_unaligned(dataset.unaligned, fitted)
    for cause, flags in dataset.excluded.items():
        drop(cause, flags)
    return fitted, dropped


def _x_of_spline(code: str, dataset: Dataset) -> str:
    """The code of a spline's variable; for any other factor, its own code."""
    call = None if code in dataset.given else read_code(code).root
    if isinstance(call, ast.Call) and called_name(call) in ("ns", "bs") and call.args:
        return ast.unparse(call.args[0])
    return code


def no_rows_left(n_rows: int, dropped: Mapping[str, int]) -> ValueError:
    reasons = "the data is empty"
    if dropped:
        causes = describe_causes(dict(Counter(dropped).most_common()))
        reasons = f"of {n_rows:,}, dropped for {causes}"
    return ValueError(
        f"No rows are left to fit: {reasons}. Fill in the values or leave those variables out."
    )


def usable_rows(no_response: Mapping[str, Bools], dataset: Dataset) -> Bools:
    """The rows that could be fitted if no regressor were missing."""
    usable = np.ones(len(dataset), dtype=bool)
    for flags in (*no_response.values(), *dataset.excluded.values()):
        usable &= ~flags
    return usable


def _check_share_complete(
    no_response: Mapping[str, Bools],
    missing: Mapping[str, Bools],
    sources: Mapping[str, Factor],
    dataset: Dataset,
) -> None:
    usable = usable_rows(no_response, dataset)
    complete = usable.copy()
    n_missing = Counter[str]()
    for code, source in sources.items():
        # The long lags of a short panel leave few rows by design.
        if isinstance(source, Given) or not source.expression.looks_back():
            n_missing[code] = int(np.count_nonzero(missing[code] & usable))
            complete &= ~missing[code]
    refuse_few_complete(int(np.count_nonzero(complete)), int(np.count_nonzero(usable)), n_missing)


def refuse_few_complete(n_complete: int, n_usable: int, n_missing: Counter[str]) -> None:
    """Refuse regressors whose missing values leave under a tenth of the rows otherwise usable."""
    if n_complete == 0 or n_complete >= _LEAST_SHARE_COMPLETE * n_usable:
        return  # an empty sample has an error of its own
    worst = [f"{code} ({count:,})" for code, count in n_missing.most_common() if count]
    raise ValueError(
        f"Missing values leave only {n_complete:,} of {n_usable:,} rows. They are in "
        f"{listing(worst, 10)}. Leave those variables out or fill them in. To fit just the "
        "complete rows, drop the others first."
    )
