"""Repeated work: its seeds, its workers and its progress bar."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Timer
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from .arguments import brief, whole_number

Advance = Callable[[int], object]  # called with the amount of work just done
Result = TypeVar("Result")

DELAY_SECONDS = 2.0  # quicker work needs no bar
MAX_DRAWS = 10**8  # one number kept for each takes 800 MB


@contextmanager
def ignoring(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore some warnings for a moment.

    `warnings.catch_warnings` swaps the process's whole list of filters, so two threads would put
    back each other's. This adds one filter to the list, and takes that one away.
    """
    filters: Any = warnings.filters
    entry = ("ignore", None, category, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        filters.remove(entry)


class _Bar(tqdm):
    """In a `with` block it appears on time, even if the first step is a long one."""

    def __enter__(self) -> "_Bar":
        if not self.disable:
            self._timer = Timer(DELAY_SECONDS, self.update, [0])
            self._timer.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        if not self.disable:
            self._timer.cancel()
        self.close()


def progress_bar(
    show: bool,
    description: str,
    unit: str,
    total: int | None = None,
    steps: Iterable[Any] | None = None,
) -> tqdm:
    """A bar that appears once the work has proved slow, and clears itself at the end."""
    return _Bar(
        steps,
        description,
        total,
        leave=False,
        unit=f" {unit}",
        miniters=0,
        delay=DELAY_SECONDS,
        disable=not show,
    )


def run_each(
    task: Callable[[Any], Result], inputs: Iterable[Any], n_jobs: int | None
) -> Iterator[Result]:
    """Run a task on each input with joblib, and yield the results in the order of the inputs."""
    from joblib import Parallel, delayed, wrap_non_picklable_objects

    if n_jobs is not None and whole_number(n_jobs, "n_jobs", None) == 0:
        raise ValueError("n_jobs must not be 0. Use 1 for no workers, or -1 for one on each core.")
    try:
        streaming = Parallel(n_jobs, return_as="generator")
    except ValueError:  # the multiprocessing backend cannot stream, or pickle a lambda
        yield from Parallel(n_jobs)(map(delayed(wrap_non_picklable_objects(task)), inputs))
    else:
        yield from streaming(map(delayed(task), inputs))


def run_draws(
    task: Callable[[np.random.Generator], Result],
    n_draws: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool,
) -> Iterator[Result]:
    """Run a random task many times. Each draw has its own seed, so the workers change nothing."""
    entropy = rng.integers(2**63, size=2).tolist()
    results = run_each(partial(_seeded, task, entropy), range(n_draws), n_jobs)
    yield from progress_bar(progress, "simulating", "draws", n_draws, results)


def _seeded(task: Callable[[np.random.Generator], Result], entropy: list[int], draw: int) -> Result:
    return task(np.random.default_rng([*entropy, draw]))


def checked_draws(n_draws: Any, least: int = 2) -> int:
    return whole_number(n_draws, "n_draws", least, MAX_DRAWS)


def generator(rng: Any) -> np.random.Generator:
    """The generator that an `rng` argument stands for, as in SciPy."""
    if isinstance(rng, np.random.RandomState):
        rng = rng.randint(2**31, size=4)
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be None, a seed of at least 0 or a numpy Generator, not {brief(rng)}."
        ) from None


def standard_error(values: np.ndarray) -> float:
    """The Monte Carlo standard error of the mean of some independent draws."""
    return float(values.std(ddof=1) / np.sqrt(len(values)))
