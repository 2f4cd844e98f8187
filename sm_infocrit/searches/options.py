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
    absorbed: tuple[Term, ...] = ()
    most_dummies: int | None = None  # in a fit, for one factor; None: as many as the rows make practical

    @classmethod
    def checked(cls, criterion: Any, sigma2: Any, dk_params: Any, rule: Any) -> "Options":
        if isinstance(sigma2, str) and sigma2.lower() == "largest":
            sigma2 = "largest"
        elif sigma2 is not None:
            sigma2 = noise_variance(sigma2, ', or "largest"')
        criterion = None if criterion is None else one_of(criterion, "criterion", CRITERIA)
        rule = one_of(rule, "rule", ["min", "one_se"])
        if rule == "one_se" and criterion and not QUANTITIES[criterion].cross_validated:
            raise ValueError(f"rule='one_se' needs a standard error, which {criterion} lacks. Use loocv or group_cv.")
        return cls(criterion, sigma2, whole_number(dk_params, "dk_params"), rule)
