"""patsy's own stateful transforms, such as `cr` and `center`, made to survive missing values."""

from typing import Any

import numpy as np
import patsy

from ..data.values import as_numbers, refuse_infinite
from ..internals import transform_class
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
        if present.all():
            return self.inner.transform(*parts, **kwargs)
        if not present.any():
            raise ValueError("Its input is missing in all rows.")
        values = np.asarray(self.inner.transform(*parts, **kwargs))
        filled = np.full((len(present), *values.shape[1:]), np.nan)
        filled[present] = values
        return filled

    def _present(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Bools]:
        """The positional arguments on the rows present, and those rows. An `x` moves out of `kwargs`."""
        args = args or (kwargs.pop("x"),)
        count = len(args) if isinstance(self.inner, transform_class(patsy.te)) else 1
        inputs = [
            np.asarray(x, dtype=float) if np.ndim(x) == 2 else as_numbers(x, "Its input")
            for x in args[:count]
        ]
        stacked = np.column_stack(inputs)
        refuse_infinite(stacked, "Its input")
        present = np.isnan(stacked).sum(axis=1) == 0
        return (
            list(args) if present.all() else [*(x[present] for x in inputs), *args[count:]]
        ), present


def adopted(transform: Any) -> Any:
    return PassMissing(transform) if type(transform).__module__.startswith("patsy.") else transform


def learn_transform(function: Any, positional: list[Any], keywords: dict[str, Any]) -> Any:
    transform = adopted(transform_class(function)())
    transform.memorize_chunk(*positional, **keywords)
    transform.memorize_finish()
    return transform
