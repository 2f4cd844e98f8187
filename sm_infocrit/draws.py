"""Independent draws, each with its own seed, so that results do not depend on how the work is shared."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .arguments import brief, whole_number
from .parallel import run_each
from .progress import progress_bar

Result = TypeVar("Result")
MAX_DRAWS = 10**8


def checked_draws(n_draws: Any, least: int = 2) -> int:
    return whole_number(n_draws, "n_draws", least, MAX_DRAWS)


def generator(rng: Any) -> np.random.Generator:
    if isinstance(rng, np.random.RandomState):
        rng = rng.randint(2**31, size=4)
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be None, a seed of at least 0 or a numpy Generator, not {brief(rng)}."
        ) from None


def run_draws(
    task: Callable[[np.random.Generator], Result],
    n_draws: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool,
) -> Iterator[Result]:
    """The results in the order of their seeds."""
    seeded = partial(_seeded, task, rng.integers(2**63, size=2).tolist())
    yield from progress_bar(
        progress, "simulating", "draws", n_draws, run_each(seeded, range(n_draws), n_jobs)
    )


def _seeded(task: Callable[[np.random.Generator], Result], entropy: list[int], draw: int) -> Result:
    return task(np.random.default_rng([*entropy, draw]))


def standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values)))
