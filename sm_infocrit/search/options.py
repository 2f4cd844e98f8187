"""The options that every selection has, checked once."""

import copy
from dataclasses import dataclass
from typing import Any

from statsmodels.genmod import families

from ..arguments import brief, noise_variance, one_of, whole_number
from ..criteria.table import CRITERIA, QUANTITIES
from ..formulas.syntax import Term
from ..linalg.family import KINDS, Family
from ..parallel import ignoring

MAX_CANDIDATES = 10_000  # rows of a table; far above real use, and still scored in seconds


@dataclass(frozen=True)
class Options:
    """The arguments of `select_degree` that say how to score and choose."""

    criterion: str | None = None  # None: the default for the rows at hand
    sigma2: float | str | None = None
    dk_params: int = 0
    rule: str = "min"
    errors: str | None = None  # None: AR(1) where that is safe and decisively better
    family: Any = None  # a statsmodels family, or None
    absorbed: tuple[Term, ...] = ()

    # No argument sets these. The reader of a pickle may, to give it the fit that it had.
    most_dummies: int | None = None  # for one factor; None: as many as the rows make practical
    family_class: type[Family] = Family


def read_options(
    criterion: Any, rule: Any, sigma2: Any, dk_params: Any, errors: Any, family: Any
) -> Options:
    """Check a caller's arguments, one by one and against each other."""
    if isinstance(sigma2, str) and sigma2.lower() == "largest":
        sigma2 = "largest"
    elif sigma2 is not None:
        sigma2 = noise_variance(sigma2, ', or "largest"')
    if criterion is not None:
        criterion = one_of(criterion, "criterion", CRITERIA)
    rule = one_of(rule, "rule", ["min", "one_se"])
    if errors is not None:
        errors = one_of(errors, "errors", ["iid", "ar1"])

    if rule == "one_se" and criterion and not QUANTITIES[criterion].cross_validated:
        raise ValueError(
            f"rule='one_se' needs a standard error, which {criterion} lacks. Use loocv or group_cv."
        )
    if errors == "ar1" and family is not None:
        raise ValueError(
            "errors='ar1' is for least squares. With family=, add lags of the response, or pass "
            "time= and cov_type='HAC'."
        )
    if errors == "ar1" and (sigma2 is not None or rule != "min"):
        raise ValueError(
            "errors='ar1' estimates its own variance and chooses by an information criterion, so "
            "it takes neither sigma2 nor rule='one_se'. Leave them out."
        )
    return Options(
        criterion=criterion,
        sigma2=sigma2,
        dk_params=whole_number(dk_params, "dk_params"),
        rule=rule,
        errors=errors,
        family=_read_family(family),
    )


def _read_family(family: Any) -> Any:
    if family is None:
        return None
    if isinstance(family, str):
        return _NAMED_FAMILIES[one_of(family, "family", _NAMED_FAMILIES)]()
    if type(family) not in KINDS:
        raise TypeError(
            "family must be 'binomial', 'logit', 'probit', 'poisson', 'gamma', or a statsmodels "
            "family with a likelihood, such as sm.families.NegativeBinomial(alpha=0.5); got "
            f"{brief(family)}."
        )
    return copy.deepcopy(family)


def _gamma() -> Any:
    """The gamma family, with the default link of statsmodels and of R."""
    with ignoring():  # that the inverse link can leave the range, which the fits guard against
        return families.Gamma()


def _probit() -> Any:
    return families.Binomial(families.links.Probit())


_NAMED_FAMILIES = {
    "binomial": families.Binomial,
    "logit": families.Binomial,
    "probit": _probit,
    "poisson": families.Poisson,
    "gamma": _gamma,
}
