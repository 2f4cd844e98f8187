"""patsy's own stateful transforms, such as `bs` and `center`, made to survive missing values."""

from functools import partial
from typing import Any

import numpy as np
import patsy
from patsy.splines import BS
from scipy.interpolate import BSpline

from ..data.values import as_numbers, refuse_infinite
from ..numerics.arrays import Bools


class PassMissing:
    """Lets one of patsy's own transforms learn from the values present, and leaves missing rows missing."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def memorize_chunk(self, *args: Any, **kwargs: Any) -> None:
        self.inner.memorize_chunk(*self._present(args, kwargs)[0], **kwargs)

    def memorize_finish(self) -> None:
        self.inner.memorize_finish()

    def transform(self, *args: Any, **kwargs: Any) -> Any:
        parts, present = self._present(args, kwargs)
        evaluate = partial(_b_splines, self.inner) if isinstance(self.inner, BS) else self.inner.transform
        if present.all():
            return evaluate(*parts, **kwargs)
        if not present.any():
            raise ValueError("Its input is missing in all rows.")
        values = np.asarray(evaluate(*parts, **kwargs))
        filled = np.full((len(present), *values.shape[1:]), np.nan)
        filled[present] = values
        return filled

    def _present(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Bools]:
        """The positional arguments on the rows present, and those rows. An `x` moves out of `kwargs`."""
        args = args or (kwargs.pop("x"),)
        count = len(args) if isinstance(self.inner, patsy.te.__patsy_stateful_transform__) else 1
        inputs = [np.asarray(x, dtype=float) if np.ndim(x) == 2 else as_numbers(x, "Its input") for x in args[:count]]
        stacked = np.column_stack(inputs)
        refuse_infinite(stacked, "Its input")
        present = np.isnan(stacked).sum(axis=1) == 0
        return (list(args) if present.all() else [*(x[present] for x in inputs), *args[count:]]), present


def _b_splines(learnt: BS, x: Any, *options: Any, **keywords: Any) -> Any:
    """patsy's basis from one sweep over x, where patsy makes one for each column. Unusual calls go to patsy."""
    if not options and np.ndim(x) == 1:
        knots, degree, points = learnt._all_knots, int(learnt._degree), np.asarray(x, dtype=float)
        has_distinct_knots = (np.diff(knots[degree : len(knots) - degree]) > 0).all()
        if has_distinct_knots and knots[0] <= points.min() <= points.max() <= knots[-1]:
            basis = BSpline.design_matrix(points, knots, degree, extrapolate=True).toarray(order="F")
            return basis if keywords.get("include_intercept") else basis[:, 1:]
    return learnt.transform(x, *options, **keywords)
