"""The matrix that a term returns."""

from typing import Any

import numpy as np
import pandas as pd


class Columns(np.ndarray):
    """An array that meets a variable row by row. NumPy would make x - lags(x, 1) n by n."""

    __pandas_priority__ = 5000  # a Series leaves the operation to this class

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        if "out" in keywords:
            keywords["out"] = tuple(np.asarray(target) for target in keywords["out"])
        if method != "__call__" or ufunc.signature:
            return getattr(ufunc, method)(*map(np.asarray, operands), **keywords)
        result = ufunc(*map(self._by_row, operands), **keywords)
        return result.view(Columns) if isinstance(result, np.ndarray) else result

    def __array_function__(self, function: Any, types: Any, operands: Any, keywords: Any) -> Any:
        if function is np.where and len(operands) == 3:
            return np.where(*map(self._by_row, operands)).view(Columns)
        return super().__array_function__(function, types, operands, keywords)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _by_row(self, operand: Any) -> Any:
        if not isinstance(operand, np.ndarray | pd.Series | pd.DataFrame):
            return operand
        values = np.asarray(operand)
        is_variable = (
            self.ndim == 2 and values.shape == self.shape[:1] and len(values) != self.shape[1]
        )
        return values[:, None] if is_variable else values
