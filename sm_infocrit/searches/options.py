"""The options that every selection has, checked once."""

from dataclasses import dataclass
from typing import Any

from ..arguments import noise_variance, one_of, whole_number
from ..formulas.syntax import Term
from ..numerics.criteria import CRITERIA, QUANTITIES

MAX_CANDIDATES = 10_000


@dataclass(frozen=True)
class Options:
    criterion: str | None = None  # None: the default for the rows at hand
    sigma2: float | str | None = None
    dk_params: int = 0
    rule: str = "min"
    errors: str | None = None  # None: AR(1) where that is safe and decisively better
    absorbed: tuple[Term, ...] = ()
    most_dummies: int | None = None  # in a fit, for one factor; None: as many as the rows make practical

    @classmethod
    def checked(cls, criterion: Any, sigma2: Any, dk_params: Any, rule: Any, errors: Any) -> "Options":
        if isinstance(sigma2, str) and sigma2.lower() == "largest":
            sigma2 = "largest"
        elif sigma2 is not None:
            sigma2 = noise_variance(sigma2, ', or "largest"')
        criterion = None if criterion is None else one_of(criterion, "criterion", CRITERIA)
        rule = one_of(rule, "rule", ["min", "one_se"])
        if rule == "one_se" and criterion and not QUANTITIES[criterion].cross_validated:
            raise ValueError(f"rule='one_se' needs a standard error, which {criterion} lacks. Use loocv or group_cv.")
        errors = None if errors is None else one_of(errors, "errors", ["iid", "ar1"])
        if errors == "ar1" and (sigma2 is not None or rule != "min"):
            raise ValueError(
                "errors='ar1' estimates its own variance and chooses by an information criterion, so it takes neither "
                "sigma2 nor rule='one_se'. Leave them out."
            )
        return cls(criterion, sigma2, whole_number(dk_params, "dk_params"), rule, errors)
