from ..inference.candidate import reference_result, result_of  # noqa: F401  TEMPORARY
