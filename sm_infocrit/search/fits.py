"""A search among statsmodels results that a user made.

Each term of a fit becomes a matrix in the data, so from there on the fits are models like any
others.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..criteria.reading import GLMFit, LeastSquaresFit, UnsupportedFitError, read_fit
from ..data.dataset import Dataset, Table, on_rows
from ..data.variables import Variables
from ..formulas.expression import Expression
from ..formulas.factor import read_response
from ..formulas.layout import variables_of
from ..formulas.syntax import Model, Term
from ..internals import design_of
from ..likelihoods.base import HeldOutLoss, Likelihood
from ..likelihoods.glm import GLM
from ..linalg.arrays import Bools, Floats
from .base import Request, Scores
from .lists import Listed
from .reader import FitReader, variables_with_numpy
from .scales import Responses, log_slopes, score_each, score_transformed, score_unlike
from .scoring import score_models, scores_of

AnyFit = LeastSquaresFit | GLMFit

# Relative differences that rounding explains: in a copy of some values, and in a function of them.
_COPY_TOLERANCE = 1e-14
_FUNCTION_TOLERANCE = 1e-12


@dataclass(frozen=True)
class UserFits(Listed):
    """The models' factors are matrices in the dataset, under the codes of `Dataset.given`."""

    fits: list[Any]
    frame: pd.DataFrame  # a copy of the columns that their formulas use

    @property
    def is_quick_to_refit(self) -> bool:
        return False

    @property
    def family(self) -> Any:
        """The statsmodels family of the first fit; None under least squares."""
        fit = read_fit(self.fits[0])
        return fit.family.source if isinstance(fit, GLMFit) else None

    @property
    def reader(self) -> FitReader:
        return FitReader(self.models[0].responses, self.models, self.labels, self.fits, self.frame)

    def score(self, request: Request) -> Scores:
        scales: dict[Responses, int] = {}  # the first fit of each response or family
        for position, model in enumerate(self.models):
            scales.setdefault(model.responses, position)
        fits = [read_fit(fit) for fit in self.fits]
        least_squares = [fit for fit in fits if isinstance(fit, LeastSquaresFit)]
        if not least_squares:
            return self._score_families(request, scales)
        if len(scales) > 1:
            codes = [self.fits[position].model.endog_names for position in scales.values()]
            slopes = log_slopes(codes, variables_with_numpy(self.frame))
            return score_transformed(request, self.models, dict(zip(scales, slopes, strict=True)))
        if any(fit.is_whitened or fit.n_hidden for fit in least_squares):
            return self._score_whitened(request, least_squares)
        return score_models(request, self.models)

    def _score_families(self, request: Request, scales: dict[Responses, int]) -> Scores:
        """The table of generalized linear models."""
        default = request.likelihood
        if len(scales) == 1:
            # The table has one dispersion, so one quasi-likelihood fit frees it for all.
            quasi = [
                model
                for model, fit in zip(self.models, self.fits, strict=True)
                if _glm_fit(fit).scale is not None
            ]
            likelihood = self.likelihood_of((quasi or self.models)[0], default)
            return score_models(replace(request, likelihood=likelihood), self.models)

        likelihoods = {}
        distributions = set()
        for responses, position in scales.items():
            likelihoods[responses] = self.likelihood_of(self.models[position], default)
            family = _glm_fit(self.fits[position]).family
            distributions.add((family.kind, getattr(family.source, "alpha", 0)))
        if len(distributions) == 1:  # only the links differ, so the deviances compare
            return score_each(request, self.models, likelihoods)
        return score_unlike(request, self.models, likelihoods)

    def _score_whitened(self, request: Request, fits: Sequence[LeastSquaresFit]) -> Scores:
        """The table of fits whose rows were mixed, by GLS or by absorbing effects.

        No row can then be left out, and only the fits know what the mixing took away.
        """
        options = replace(request.options, criterion=request.options.criterion or "cp")
        scores = score_models(replace(request, options=options), self.models)
        measures = []
        for measure, fit in zip(scores.measures, fits, strict=True):
            if fit.is_whitened:
                has_constant = bool(fit.model.k_constant)
                measure = replace(
                    measure, has_constant=has_constant, total_variance=fit.total_variance
                )
            undefined = dict.fromkeys(measure.validated, HeldOutLoss(np.nan))
            n_params = measure.n_params + fit.n_hidden
            measures.append(replace(measure, n_params=n_params, validated=undefined))
        log_dets = np.array([fit.log_det for fit in fits])
        whitened = scores_of(request, self.models, measures, scores.criterion, log_dets)
        return replace(whitened, rare_levels=scores.rare_levels)

    def likelihood_of(self, model: Model, default: Likelihood) -> Likelihood:
        """The likelihood with the family and the scale of the model's own fit."""
        if self.family is None:
            return default
        positions = [j for j, candidate in enumerate(self.models) if candidate is model]
        if not positions:  # a model joined from several
            positions = [
                j
                for j, candidate in enumerate(self.models)
                if candidate.responses == model.responses
            ]
        fit = _glm_fit(self.fits[positions[0]])
        family = default.family.of(fit.family.source)
        return GLM(default.sigma2, default.dk_params, family=family, scale=fit.scale)


def _glm_fit(fit: Any) -> GLMFit:
    read = read_fit(fit)
    assert isinstance(read, GLMFit)
    return read


def read_fits(
    fits: Sequence[Any], labels: pd.Index, table: Table, roles: dict[str, Any]
) -> tuple[UserFits, Dataset]:
    """The search among some results, and its data. Fits that do not compare are refused.

    `roles` gives each a column name, or values on the fits' data or on their rows, or None.
    """
    read = [_read(fit, label) for fit, label in zip(fits, labels, strict=True)]
    first = read[0]
    for label, other in zip(labels[1:], read[1:], strict=True):
        _refuse_different(first, other, f"{labels[0]!r} and {label!r}")
    index, rows, excluded = _rows_of(first)

    columns = {
        role: on_all_rows(on_rows(values, role, table, index, rows), rows)
        for role, values in roles.items()
        if values is not None
    }
    if "groups" in columns and first.is_whitened:
        raise ValueError("groups cannot be left out of a fit with correlated errors. Drop groups=.")
    if first.weights is not None:
        columns["weights"] = on_all_rows(pd.Series(first.weights), rows)
    if isinstance(first, GLMFit) and first.offset.any():
        columns["offset"] = on_all_rows(pd.Series(first.offset), rows)

    search, dataset = fitted_search(fits, labels, _frame_of(read, index), rows)
    has_scales = len({model.responses for model in search.models}) > 1
    if has_scales and isinstance(first, LeastSquaresFit):
        for fit, label in zip(read, labels, strict=True):
            if not _gives_response(search.frame, rows, fit):
                raise ValueError(
                    f"{label!r} has other values of the response than the rest. Refit them on the "
                    "same data."
                )
    with_roles = Dataset.read(dataset.variables, Table(None), columns)
    return search, replace(with_roles, excluded=excluded, given=dataset.given)


def fitted_search(
    fits: Sequence[Any], labels: pd.Index, frame: pd.DataFrame, rows: Bools
) -> tuple[UserFits, Dataset]:
    """Each fit as a model of matrices. `rows` marks those of `frame` that were fitted.

    Terms with the same names and values share a code, and so do the responses of fits with the same
    family and values.
    """
    columns: dict[Any, Any] = {}
    given: dict[str, tuple[str, ...]] = {}
    codes: dict[Any, str] = {}

    def add(name: str, column_names: Sequence[str], values: Floats) -> str:
        """Store a matrix, under its name with a prime for each earlier one of that name."""
        code = name
        while code in given:
            code += "'"
        columns[code] = np.zeros((len(rows), len(column_names)))
        columns[code][rows] = values
        given[code] = tuple(column_names)
        return code

    models = []
    known_responses: list[tuple[str, Floats, Responses]] = []
    for fit in map(read_fit, fits):
        response, regressors = fit.arrays()
        terms: list[Term] = []
        for name, span in _term_spans(fit.model):
            values = regressors[:, span]
            column_names = fit.model.exog_names[span]
            if not terms and values.shape[1] == 1 and (values == 1).all():
                terms.append(())
            elif values.size:
                key = (hashlib.blake2b(values.tobytes()).digest(), tuple(column_names))
                if key not in codes or (codes[key],) in terms:
                    codes[key] = add(name, column_names, values)
                terms.append((codes[key],))

        family, parts = _family_and_responses(fit, response)
        alike = [
            known
            for known_family, known_values, known in known_responses
            if known_family == family and _same(known_values, response)
        ]
        if alike:
            responses = alike[0]
        else:
            names = np.resize(fit.model.endog_names, len(parts)).tolist()
            responses = tuple(
                add(name, [name], part[:, None]) for name, part in zip(names, parts, strict=True)
            )
            known_responses.append((family, response, responses))

        text = getattr(fit.model, "formula", "")
        if not isinstance(text, str):
            text = ""
        models.append(Model(responses, tuple(terms), text))
    dataset = Dataset(Variables(columns, {}, frame.index), given=given)
    return UserFits(models, labels, list(fits), frame), dataset


def _term_spans(model: Any) -> list[tuple[str, slice]]:
    """The name and the columns of each term. Without a formula, each column is a term."""
    design = design_of(model)
    if design:
        return list(design.term_name_slices.items())
    return [(str(name), slice(j, j + 1)) for j, name in enumerate(model.exog_names)]


def _family_and_responses(fit: AnyFit, response: Floats) -> tuple[str, list[Floats]]:
    """The family's name, if any; and the response, or else the successes and the failures."""
    if not isinstance(fit, GLMFit):
        return "", [response]
    if fit.trials is None:
        return fit.family.name, [response]
    return fit.family.name, [response * fit.trials, (1 - response) * fit.trials]


def on_all_rows(values: pd.Series, rows: Bools) -> Any:
    """Values of the rows fitted, on all rows. An excluded row repeats a neighbour's."""
    return values.iloc[np.maximum(np.cumsum(rows) - 1, 0)].array


def _read(result: Any, label: Any) -> AnyFit:
    """Measuring a fit here refuses one that is unsound, under its label."""
    try:
        fit = read_fit(result)
        fit.require_data()
        if isinstance(fit, LeastSquaresFit):
            fit.rank_and_rss()
        elif fit.has_absorbed_effects:
            raise UnsupportedFitError(
                "It has absorbed effects. Pass the formulas and the data, with absorb= and family=."
            )
        elif fit.frequencies is not None:
            raise UnsupportedFitError(
                "Its freq_weights stand for rows that are not there. Repeat the rows, or call "
                "criteria on each fit."
            )
        else:
            fit.measure(GLM(family=fit.family), [])
    except UnsupportedFitError as error:
        raise UnsupportedFitError(f"Model {label!r} cannot be compared. {error}") from None
    return fit


def _refuse_different(first: AnyFit, other: AnyFit, names: str) -> None:
    _refuse_other_rows(first, other, names)
    if isinstance(first, GLMFit) or isinstance(other, GLMFit):
        _refuse_other_kind(first, other, names)
    has_same_response = _same(first.model.endog[first.rows], other.model.endog[other.rows])
    if not has_same_response and not (_has_jacobian(first) and _has_jacobian(other)):
        raise ValueError(
            f"{names} have different values of the response ({first.model.endog_names} and "
            f"{other.model.endog_names}), so their errors cannot be compared. Refit them with the "
            "same response on the same rows."
        )
    is_whitened = first.is_whitened or other.is_whitened
    if is_whitened and first.covariance is None and not _same(first.arrays()[0], other.arrays()[0]):
        raise ValueError(
            f"{names} differ in their absorbed effects or errors. Pass their formulas and the data "
            "instead."
        )
    if not _same(first.weights, other.weights) or not _same(first.covariance, other.covariance):
        raise ValueError(
            f"{names} have different weights or GLS covariances, so their errors are on different "
            "scales. Refit them with the same ones."
        )


def _refuse_other_rows(first: AnyFit, other: AnyFit, names: str) -> None:
    labels = first.model.data.row_labels
    other_labels = other.model.data.row_labels
    if first.nobs != other.nobs:
        detail = f"{first.nobs:,} and {other.nobs:,}"
    elif (
        labels is None
        or other_labels is None
        or labels[first.rows].equals(other_labels[other.rows])
    ):
        return
    else:
        detail = "as many, but other labels or order"
    raise ValueError(
        f"{names} were fitted on different rows ({detail}), so their criteria cannot be compared. "
        "Pass their formulas and the data to put them on one sample, or refit them on the same "
        "rows and weights."
    )


def _refuse_other_kind(first: AnyFit, other: AnyFit, names: str) -> None:
    if not (isinstance(first, GLMFit) and isinstance(other, GLMFit)):
        raise ValueError(
            f"{names} mix least squares with a family. Refit the first kind as a GLM with the "
            "Gaussian family."
        )
    if first.family.has_fixed_scale != other.family.has_fixed_scale:
        raise ValueError(
            f"{names} give a probability and a density, which cannot be compared. Use families of "
            "one kind."
        )
    if not np.allclose(first.offset, other.offset) or not _same(first.trials, other.trials):
        raise ValueError(
            f"{names} have different offsets, exposures or trials. Refit them with the same ones."
        )


def _has_jacobian(fit: AnyFit) -> bool:
    """Whether it is a plain least-squares fit whose response is a known function of its frame."""
    if isinstance(fit, GLMFit) or fit.is_whitened or fit.n_hidden:
        return False
    frame = getattr(fit.model.data, "frame", None)
    index, rows, _ = _rows_of(fit)
    if not isinstance(frame, pd.DataFrame) or not frame.index.equals(index):
        return False
    try:
        return _gives_response(frame, rows, fit)
    except ValueError:  # the response calls something other than NumPy
        return False


def _gives_response(frame: pd.DataFrame, rows: Bools, fit: AnyFit) -> bool:
    """Whether the code of a fit's response, evaluated on a frame, gives what was fitted."""
    variables = variables_with_numpy(frame)
    values, _ = read_response(Expression.of(fit.model.endog_names, variables), variables)
    response, _ = fit.arrays()
    return bool(np.allclose(values[rows, 0], response, _FUNCTION_TOLERANCE, 0))


def _same(first: Floats | None, second: Floats | None) -> bool:
    if first is None or second is None:
        return first is second
    difference = np.abs(first - second.astype(float)).max()
    return bool(difference <= _COPY_TOLERANCE * np.abs(first).max())


def _rows_of(fit: AnyFit) -> tuple[pd.Index, Bools, dict[str, Bools]]:
    """The index of a fit's data, the rows fitted, and by cause those that were not."""
    data = fit.model.data
    frame = getattr(data, "frame", None)
    missing = list(getattr(data, "missing_row_idx", []))
    n_rows = len(fit.rows) + len(missing)
    if isinstance(frame, pd.DataFrame) and len(frame) == n_rows:
        index = frame.index
    elif data.row_labels is None or (frame is not None and not isinstance(frame, pd.DataFrame)):
        index = pd.RangeIndex(n_rows)
    else:  # statsmodels has forgotten the labels of the rows that it dropped
        index = data.row_labels
        missing = []

    is_missing = np.isin(range(len(index)), missing)
    is_weightless = np.zeros(len(index), dtype=bool)
    is_weightless[~is_missing] = ~fit.rows
    excluded = {"missing values": is_missing, "zero weight": is_weightless}
    return index, ~is_missing & ~is_weightless, excluded


def _frame_of(fits: Sequence[AnyFit], index: pd.Index) -> pd.DataFrame:
    """The columns that the fits' formulas use, from those frames that have the index."""
    columns: dict[Any, Any] = {}
    for fit in fits:
        design = design_of(fit.model)
        frame = getattr(fit.model.data, "frame", None)
        if not design or not isinstance(frame, pd.DataFrame) or not frame.index.equals(index):
            continue
        codes = [factor.name() for factor in design.factor_infos]
        if isinstance(fit, LeastSquaresFit):  # for the Jacobian of its response
            codes.insert(0, fit.model.endog_names)
        variables = variables_of(frame, codes)
        if variables:
            columns = variables.columns | columns
    return Variables(columns, {}, index).frame().copy()
