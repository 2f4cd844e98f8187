"""Independent pieces of work on any joblib backend."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from .arguments import whole_number

Result = TypeVar("Result")


def run_each(
    task: Callable[[Any], Result], inputs: Iterable[Any], n_jobs: int | None
) -> Iterator[Result]:
    """The results in the order of `inputs`, as they come."""
    from joblib import Parallel, delayed, wrap_non_picklable_objects

    if n_jobs is not None and whole_number(n_jobs, "n_jobs", None) == 0:
        raise ValueError("n_jobs must not be 0. Use 1 for no workers, or -1 for one on each core.")
    try:
        streaming = Parallel(n_jobs, return_as="generator")
    except (
        ValueError
    ):  # the multiprocessing backend returns whole lists, and has only the plain pickler
        calls = map(delayed(wrap_non_picklable_objects(task)), inputs)
        with Parallel(n_jobs) as parallel:
            while batch := list(islice(calls, 64)):
                yield from parallel(batch)
    else:
        yield from streaming(map(delayed(task), inputs))
