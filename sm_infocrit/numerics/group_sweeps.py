"""The group_cv of thousands of subsets at once, from two small Gram matrices for each group.

One is of the columns on the other groups, and one of their held-out residuals on the group itself. A term is swept out
of both, or passed over, which doubles the stack. Gram matrices lose digits, so the results serve as floors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .arrays import EPS, Floats, Ints
from .subsets import Terms
from .triangle import Triangle
from .validation import held_out_residuals

_MOST_GROUPS = 300  # with more, the floors from leverages are tight
_ENTRIES = 2**16
_ALIASED, _TRUSTED = 1e-13, 1e-8


@dataclass(frozen=True)
class GroupSweeps:
    grams: (
        Floats  # by column, column, kind (training or held out) and group; the response comes last
    )
    columns: list[range]  # of each term
    margin: float
    unit: float

    @classmethod
    def of(cls, triangle: Triangle, terms: Terms, groups: Ints) -> "GroupSweeps | None":
        """None where there are too many groups, or some group leaves too little for a Gram matrix to be trusted."""
        design, free, n_groups = triangle.design, terms.whole[len(terms.base) :], groups.max() + 1
        if n_groups > _MOST_GROUPS or n_groups * len(free) ** 2 > 32 * _ENTRIES:
            return None
        plain, held = np.empty((2, len(free) + 1, design.nobs))
        for j, vector in enumerate([*design.matrix(free), design.response]):
            own = Triangle.of(replace(design, response=vector), terms.base)
            (chain,) = own.chains([terms.base], terms.base)
            size = np.sqrt(own.rss(chain)[0]) or np.inf
            plain[j] = own.rows.times(own.residualizer(chain.span)) / size
            held[j] = held_out_residuals(own, [chain], groups)[0] / size
        whole, grams = plain @ plain.T, np.empty((len(plain), len(plain), 2, n_groups))
        for group in range(n_groups):
            inside = held[:, groups == group]
            grams[:, :, 0, group], grams[:, :, 1, group] = (
                whole - plain[:, groups == group] @ inside.T,
                inside @ inside.T,
            )
        kept = set(triangle.span(terms.whole).kept)
        places = sorted({c: j for j, c in enumerate(triangle.locate(free)) if c in kept}.values())
        least = np.linalg.eigvalsh(grams[places][:, places, 0].transpose(2, 0, 1)).min(initial=1)
        if not least > _TRUSTED or size == np.inf:
            return None
        ends = np.cumsum([0, *map(len, terms.columns)]).tolist()
        margin = 100 * (EPS / least + triangle.tolerance) * grams[-1, -1, 1].sum()
        return cls(grams, list(map(range, ends, ends[1:])), margin, size**2 / design.nobs)

    @property
    def n_tail(self) -> int:
        """The most terms whose subsets go together."""
        width = (len(self.grams) - 1) / len(self.columns)
        return int(np.log2(max(_ENTRIES / self.grams.shape[-1] / max(width, 1), 1)))

    def floors(self, head: Sequence[int], tail: Sequence[int]) -> Floats:
        """For `head` with each subset of `tail`, by the bits of its position."""
        places = [column for term in (*head, *tail) for column in self.columns[term]] + [-1]
        stack = _swept(
            self.grams[places][:, places, :, None], sum(len(self.columns[term]) for term in head)
        )
        for width in (len(self.columns[term]) for term in tail):
            stack = np.concatenate([stack[width:, width:], _swept(stack, width)], axis=3)
        return np.asarray(np.fmax(stack[0, 0, 1].sum(axis=1) - self.margin, 0) * self.unit)


def _swept(stack: Floats, count: int) -> Floats:
    """Without its first columns, which are fitted. NaN where it is unclear whether one is aliased."""
    for _ in range(count):
        pivots = stack[0, 0, 0]
        slopes = stack[0, 1:, 0] / np.where(
            pivots > _TRUSTED, pivots, np.where(pivots < _ALIASED, np.inf, np.nan)
        )
        rest = stack[1:, 1:] - slopes[:, None, None] * stack[0, 1:]
        rest[:, :, 1] -= (stack[1:, 0, 1] - slopes * stack[0, 0, 1])[:, None] * slopes
        stack = rest
    return stack
