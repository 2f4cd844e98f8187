"""The encoding and the designs of a Dask DataFrame, whose rows stay in their partitions.

On a worker, a partition becomes an ordinary `Encoding` with the factors that were learnt from all
of them, and then an ordinary `Design`. So each pass runs the code that rows in memory do.
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.values import clean
from ..data.variables import Variables
from ..formulas.columns import filler
from ..formulas.encoding import Encoding, Parts
from ..formulas.expression import Expression
from ..formulas.factor import Expansion, Factor, read_response
from ..formulas.terms.basis import Basis
from ..formulas.terms.poly import Polynomials
from ..formulas.wild_degrees import TAME_DEGREES, highest_tame_degrees
from ..linalg.arrays import Elsewhere, Floats, Ints, needs_memory
from ..linalg.design import Column, Design, Fill, Reduced
from ..linalg.polynomial import NewtonBasis, orthonormalizer_of
from ..linalg.triangle import Rows, complements, merge_factors
from .partitions import Partitions, not_in_pickle, stack
from .sketch import Sketch

# A sample of this many rows puts the 2.5% point of the noise within about 0.1% of that chance.
SAMPLE_ROWS = 20_000
# The knots are exact for an x with up to this many distinct values.
SPLINE_BINS = 4096
# A spline learns from this many values at even ranks, or from one for each row if those are fewer.
SPLINE_QUANTILES = 2**17 + 1


@dataclass(frozen=True)
class Folds:
    """Random folds of equal size, which each partition deals out among its own rows."""

    count: int
    seed: int

    def labels(self, part: Encoding, first: int) -> Ints:
        """The folds of a partition's rows fitted, which come after `first` others.

        They are dealt in the order of the rows' hashes, since Dask may give the rows of a
        partition in another order on each pass. Rows with one hash are alike, so any order serves.
        """
        frame = part.dataset.variables.frame().loc[part.kept]
        order = pd.util.hash_pandas_object(frame, index=False).to_numpy().argsort()
        labels = np.empty(part.nobs, dtype=np.int64)
        labels[order] = np.random.default_rng([self.seed, first]).permutation(part.nobs)
        return (first + labels) % self.count

    def size(self, fold: int, nobs: int) -> int:
        """How many of the first `nobs` rows fitted a fold has, if they end with a partition."""
        return len(range(fold, nobs, self.count))


@dataclass(frozen=True)
class Survey:
    """What was learnt from all the partitions, and what later passes have found.

    Attributes
    ----------
    sources : dict
        The factors of all the candidates, which together decide the rows fitted.
    response : Expression
    counts : ndarray
        The rows fitted in each partition.
    factors : list
        For each triangle so far: its level, the names of its columns, and the factor itself.
    summaries : dict
        The results of other passes, by name.
    examples : DataFrame
        A few rows that show every level and range. Pickles leave them out.
    left_out : tuple
        Some folds and the one of them that is not fitted, in a cross-validation.
    """

    partitions: Partitions
    sources: dict[str, Factor]
    response: Expression
    n_rows: int
    counts: Ints
    mean_response: float
    log_det: float
    factors: list[tuple[float, list[str], Floats]] = field(default_factory=list)
    summaries: dict[str, Any] = field(default_factory=dict)
    examples: pd.DataFrame | None = None
    left_out: tuple[Folds, int] | None = None

    def n_fitted_before(self, number: int) -> int:
        """The rows fitted in the partitions before one."""
        count = int(self.counts[:number].sum())
        if self.left_out:
            folds, fold = self.left_out
            count -= folds.size(fold, count)
        return count

    def without_findings(self) -> "Survey":
        return replace(self, factors=[], summaries={}, examples=None)


@dataclass(frozen=True, kw_only=True)
class PartitionedEncoding(Encoding):
    """Its `values`, `responses`, `rows` and the columns of its dataset are `Elsewhere`."""

    survey: Survey

    is_in_memory = False

    @classmethod
    def of(
        cls, survey: Survey, dataset: Dataset, parts: Parts, dropped: dict[str, int]
    ) -> "PartitionedEncoding":
        elsewhere: Any = Elsewhere(survey.n_rows)
        columns = dict.fromkeys(dataset.variables.columns, elsewhere)
        variables = Variables(columns, dataset.variables.names, pd.RangeIndex(survey.n_rows))
        return cls(
            dataset=Dataset(variables, dataset.roles, partitions=survey.partitions),
            sources=survey.sources,
            values=dict.fromkeys(survey.sources, elsewhere),
            parts=parts,
            responses={survey.response.code: elsewhere},
            rows=elsewhere,
            dropped=dropped,
            absorbed=(),
            survey=survey,
        )

    @property
    def nobs(self) -> int:
        return self.survey.n_fitted_before(len(self.survey.counts))

    @property
    def index(self) -> pd.Index:
        """The positions of the rows fitted, which stand for their labels."""
        return pd.RangeIndex(self.nobs)

    def remote_design(self, is_centred: bool) -> Design:
        elsewhere: Any = Elsewhere(self.nobs)
        weights = elsewhere if "weights" in self.dataset.roles else None
        remote = PartitionedRows(self)
        return Design(_no_filler, elsewhere, weights, centred=is_centred, remote=remote)

    def reduce(
        self,
        function: Callable[[Encoding], Reduced],
        merge: Callable[[Reduced, Reduced], Reduced],
    ) -> Reduced:
        return self.reduce_in_order(lambda part, first: function(part), merge)

    def reduce_in_order(
        self,
        function: Callable[[Encoding, int], Reduced],
        merge: Callable[[Reduced, Reduced], Reduced],
    ) -> Reduced:
        """As `reduce`, but `function` is also told how many rows fitted come before its part."""
        light = replace(self, survey=self.survey.without_findings())

        def summarise(partition: pd.DataFrame, number: int) -> Reduced | None:
            part = light._of_partition(partition, number)
            return None if part is None else function(part, light.survey.n_fitted_before(number))

        summary = self.survey.partitions.reduce(summarise, merge)
        assert summary is not None
        return summary

    def remembered(self, name: str, find: Callable[[], Reduced]) -> Reduced:
        if name not in self.survey.summaries:
            self.survey.summaries[name] = find()
        return self.survey.summaries[name]

    def examples(self) -> Encoding:
        if self.survey.examples is None:
            raise not_in_pickle()
        return self._in_memory(self.survey.examples)

    def sample(self) -> Encoding:
        """The rows that draw the least seeded random numbers, which are a simple random sample."""

        def draw(part: Encoding, first: int) -> tuple[Floats, pd.DataFrame]:
            draws = np.random.default_rng(first).random(part.nobs)
            return _least(draws, part.dataset.variables.frame().loc[part.kept])

        def merge(earlier: Any, later: Any) -> tuple[Floats, pd.DataFrame]:
            return _least(np.append(earlier[0], later[0]), stack([earlier[1], later[1]]))

        return self._in_memory(self.reduce_in_order(draw, merge)[1])

    def _values_on_all_rows(self, source: Factor) -> Any:
        return Elsewhere(self.survey.n_rows)

    def sorted_inputs(self, sources: Sequence[Factor]) -> list[Floats]:
        """Each curve's quantiles, from sketches, as the knots of the formula's own splines are."""
        sketches = self.reduce(
            lambda part: [Sketch.of(x, SPLINE_BINS) for x in part.sorted_inputs(sources)],
            lambda earlier, later: list(map(Sketch.merge, earlier, later)),
        )
        return [sketch.quantiles(SPLINE_QUANTILES) for sketch in sketches]

    def training_sets(
        self, folds: Folds, columns: Sequence[Column], level: float
    ) -> list["PartitionedEncoding"]:
        """The encoding without each fold, which knows its triangle of `columns` from one pass."""

        def factor_each(part: Encoding, first: int) -> list[Floats]:
            rows = Rows(design_of_part(part), columns, level)
            labels = folds.labels(part, first)
            return [rows.triangle(np.flatnonzero(labels == fold)) for fold in range(folds.count)]

        def merge_each(earlier: list[Floats], later: list[Floats]) -> list[Floats]:
            return [merge_factors(pair) for pair in zip(earlier, later, strict=True)]

        names = PartitionedRows(self).names_of(columns)
        by_fold = self.reduce_in_order(factor_each, merge_each)
        factors = complements(by_fold, np.zeros((1, len(columns) + 1)))
        encodings = []
        for fold, factor in enumerate(factors):
            survey = replace(self.survey.without_findings(), left_out=(folds, fold))
            survey.factors.append((level, names, factor))
            survey.summaries[TAME_DEGREES] = highest_tame_degrees(self)
            encodings.append(replace(self, survey=survey))
        return encodings

    def _of_partition(self, partition: pd.DataFrame, number: int) -> Encoding | None:
        """The encoding of one partition; None if it has no rows to fit."""
        survey = self.survey
        first = int(survey.counts[:number].sum())
        if survey.counts[number] == 0:
            return None
        part = self._in_memory(partition)
        if part.nobs != survey.counts[number]:
            raise ValueError(
                f"Partition {number} had {survey.counts[number]:,} complete rows, and now has "
                f"{part.nobs:,}. The frame is read several times and must give the same rows each "
                "time: seed whatever is random in it, or write it to Parquet first."
            )
        if survey.left_out:
            folds, fold = survey.left_out
            rows = part.rows.copy()
            rows[part.rows] = folds.labels(part, first) != fold
            return None if not rows.any() else replace(part, rows=rows)
        return part

    def _in_memory(self, frame: pd.DataFrame) -> Encoding:
        """The ordinary encoding of some rows of the frame."""
        dataset = dataset_of(frame, self.dataset)
        variables = dataset.variables
        deciding = self.sources
        if self.dropped:  # then a factor that these models lack may drop rows too
            deciding = self.survey.sources | self.sources
        response, _ = read_response(self.survey.response, variables)
        rows = ~np.isnan(response[:, 0])
        for flags in dataset.excluded.values():
            rows &= ~flags
        values = {}
        for key, source in deciding.items():
            values[key] = source.read(variables)
            rows &= ~source.missing(values[key])
        responses = {self.survey.response.code: response}
        return Encoding(dataset, self.sources, values, self.parts, responses, rows, {}, ())

    def _reported_basis(
        self, key: str, basis: Basis, inputs: Any, span_only: bool = False
    ) -> Basis:
        if isinstance(basis, Polynomials) and not basis.raw:
            matrices = [
                orthonormalizer_of(factor)[: basis.degree + 1, : basis.degree]
                for factor in self._newton_factors()[key]
            ]
            return replace(basis, form="orthonormal", orthonormalizers=tuple(matrices))
        return basis.reported(inputs, span_only)

    def _newton_factors(self) -> dict[str, list[Floats]]:
        """For each variable of each polynomial, a factor of its Newton basis; all in one pass."""
        newtons = {}
        for key, source in self.survey.sources.items():
            if isinstance(source, Expansion) and isinstance(source.basis, Polynomials):
                newtons[key] = [NewtonBasis(*newton) for newton in source.basis.newtons]

        def factor_each(part: Encoding) -> dict[str, list[Floats]]:
            factors = {}
            for key, bases in newtons.items():
                inputs = part.values[key][part.kept].T
                factors[key] = [basis.factor(x) for basis, x in zip(bases, inputs, strict=True)]
            return factors

        def merge_each(earlier: Any, later: Any) -> dict[str, list[Floats]]:
            return {
                key: [merge_factors(pair) for pair in zip(earlier[key], later[key], strict=True)]
                for key in earlier
            }

        whole = replace(self, sources=self.survey.sources)
        return self.remembered("polynomials", partial(whole.reduce, factor_each, merge_each))


@dataclass(frozen=True)
class PartitionedRows:
    """The `RemoteRows` of a design. What a pass finds is kept in the encoding's survey."""

    encoding: PartitionedEncoding

    @property
    def mean_response(self) -> float:
        return self.encoding.survey.mean_response

    @property
    def log_det(self) -> float:
        return self.encoding.survey.log_det

    def reduce(
        self,
        function: Callable[[Design, int], Reduced],
        merge: Callable[[Reduced, Reduced], Reduced],
        name: Hashable = None,
    ) -> Reduced:
        def summarise(part: Encoding, first: int) -> Reduced:
            return function(design_of_part(part), first)

        find = partial(self.encoding.reduce_in_order, summarise, merge)
        if name is None:
            return find()
        return self.encoding.remembered(repr((name, sorted(self._fingerprints().items()))), find)

    def factor(self, columns: Sequence[Column], level: float) -> Floats:
        names = self.names_of(columns)
        factors = self.encoding.survey.factors
        # The first that serves is always taken, so that its coordinates stay the same.
        for known_level, known_names, factor in factors:
            positions = {name: position for position, name in enumerate(known_names)}
            if known_level == level and positions.keys() >= set(names):
                return merge_factors([factor[:, [*(positions[name] for name in names), -1]]])

        factor = self.reduce(
            lambda part, first: Rows(part, columns, level).triangle(),
            lambda earlier, later: merge_factors([earlier, later]),
        )
        factors.append((level, names, factor))
        return merge_factors([factor])

    def names_of(self, columns: Sequence[Any]) -> list[str]:
        """Two encodings of one survey give a column the same name only if it is the same."""
        fingerprints = self._fingerprints()
        return [repr([(*atom, fingerprints[atom[0]]) for atom in column]) for column in columns]

    def _fingerprints(self) -> dict[str, str]:
        """By source, a digest of its basis, which changes when the source is reported.

        Pickles hold these, so a field that a basis gains must stay out of it, by `hash=False`.
        """
        fingerprints = dict.fromkeys(self.encoding.sources, "")
        for key, source in self.encoding.sources.items():
            if isinstance(source, Expansion):
                basis: Any = source.basis
                state = [getattr(basis, own.name) for own in fields(basis) if own.hash is not False]
                fingerprints[key] = hashlib.sha256(_as_bytes(tuple(state))).hexdigest()
        return fingerprints


def dataset_of(frame: pd.DataFrame, like: Dataset) -> Dataset:
    """Some rows of a partitioned dataset, in memory."""
    columns = {name: clean(frame[name]) for name in like.variables.columns}
    return Dataset.checked(Variables(columns, like.variables.names, frame.index), like.roles)


def design_of_part(part: Encoding) -> Design:
    """The least-squares design of some rows of a partitioned encoding."""
    (response,) = part.responses.values()
    weights = part.dataset.numbers("weights")
    if weights is not None:
        weights = weights[part.kept]
    return Design(partial(filler, part), response[part.kept, 0], weights)


def _no_filler(columns: Sequence[Column]) -> Fill:
    raise needs_memory()


def _least(draws: Floats, frame: pd.DataFrame) -> tuple[Floats, pd.DataFrame]:
    """The least draws with their rows."""
    if len(draws) <= SAMPLE_ROWS:
        return draws, frame
    rows = np.sort(np.argpartition(draws, SAMPLE_ROWS)[:SAMPLE_ROWS])
    return draws[rows], frame.iloc[rows]


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, tuple):
        return b",".join(map(_as_bytes, value))
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return str(value).encode()
