"""The options that every selection has, checked once."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, noise_variance, one_of, whole_number
from ..formulas.sample import Sample
from ..formulas.snapshot import Table
from ..numerics.criteria import CRITERIA

MAX_CANDIDATES = 10_000
_COVARIANCE_NEEDS = {
    **dict.fromkeys(["nonrobust", "fixed scale", "fixed_scale", "HC0", "HC1", "HC2", "HC3"], ()),
    **dict.fromkeys(["cluster", "cluster-jk", "cluster-crv3"], ("groups",)),
    **dict.fromkeys(["hac-groupsum", "nw-groupsum"], ("maxlags", "time")),
    **dict.fromkeys(["hac-panel", "nw-panel"], ("maxlags", "groups")),
    "HAC": ("maxlags",),
}


@dataclass(frozen=True)
class Options:
    criterion: str = "cp"
    sigma2: float | str | None = None
    dk_params: int = 0
    cov_type: str | None = None
    cov_kwds: dict[str, Any] | None = None

    @classmethod
    def checked(
        cls, criterion: Any, sigma2: Any, dk_params: Any, cov_type: Any, cov_kwds: Any, weighted: bool, grouped: bool
    ) -> "Options":
        if criterion is None:
            criterion = "group_cv" if grouped else "loocv" if weighted else "cp"
        criterion = one_of(criterion, "criterion", CRITERIA)
        if criterion == "group_cv" and not grouped:
            raise ValueError("The criterion group_cv needs groups. Pass groups=, a column name or one label a row.")
        if isinstance(sigma2, str) and sigma2.lower() == "largest":
            sigma2 = "largest"
        elif sigma2 is not None:
            sigma2 = noise_variance(sigma2, ', or "largest"')
        if cov_kwds is not None and not isinstance(cov_kwds, Mapping):
            raise TypeError(f"cov_kwds must be a dict, not {brief(cov_kwds)}.")
        if cov_type is None and grouped:
            cov_type = "cluster"
        if cov_type is not None:
            cov_type = one_of(cov_type, "cov_type", _COVARIANCE_NEEDS)
        elif cov_kwds:
            raise ValueError("cov_kwds has no effect without cov_type. Pass both.")
        return cls(criterion, sigma2, whole_number(dk_params, "dk_params"), cov_type, dict(cov_kwds or {}))

    def on(self, sample: Sample, table: Table) -> "Options":
        """With labels in `cov_kwds` cut to the rows fitted, since statsmodels matches them by position."""
        keywords = {}
        for key, value in (self.cov_kwds or {}).items():
            if key == "groups":
                ways = [sample.on_fitted_rows(way, "groups in cov_kwds", table) for way in _ways(value)]
                codes = [pd.factorize(way)[0] for way in ways]
                keywords[key] = codes[0] if len(codes) == 1 else np.column_stack(codes)
            elif key == "time":
                keywords[key] = pd.factorize(sample.on_fitted_rows(value, "time in cov_kwds", table), sort=True)[0]
            else:
                keywords[key] = copy.deepcopy(value)
        for key in _COVARIANCE_NEEDS.get(self.cov_type or "", ()):
            if key in keywords or (key == "groups" and "time" in keywords):
                continue
            if key != "groups" or sample.groups is None:
                raise ValueError(f"cov_type={self.cov_type!r} needs {key}. Pass cov_kwds={{{key!r}: ...}}.")
            keywords[key] = sample.groups
        return replace(self, cov_kwds=keywords)


def _ways(groups: Any) -> list[Any]:
    """The labels of each way of clustering, in the shapes that statsmodels takes."""
    if isinstance(groups, pd.DataFrame):
        return [column for _, column in groups.items()]
    if isinstance(groups, np.ndarray) and groups.ndim == 2:
        return list(groups.T)
    return list(groups) if isinstance(groups, list | tuple) and len(groups) in (1, 2) else [groups]
