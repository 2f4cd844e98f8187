"""Branch and bound over subsets of terms. The same source runs as it is, or compiled by numba.

A node has some terms fixed in the model and an ordered list of free ones, whose columns it holds as a triangle
with the fixed terms projected out. It stands for every subset of its free terms. The leading subsets are read
off the triangle; child j drops free term j and fixes those before it. Terms whose loss adds most to the RSS
come first, so that the largest subtrees are the most likely to be cut.

The bound. Dropping term i alone adds t[i]^2 to the RSS, along a unit direction; C holds the inner products of
those directions. Dropping a set adds at least 2 u't - u'Cu over the set, for any u. With u fixed, that is a share
for each term plus a part for each pair. The pairs are then folded into the shares by inequalities that hold for
every set, so that shares simply add and the least RSS for each number of dropped terms follows by sorting.

The stack is explicit, so that the search can return to Python for progress and Ctrl-C, and go on.
Everything compiled is in this one file, because numba's disk cache notices changes only here.
"""

from collections.abc import Callable
from math import inf, sqrt
from typing import Any, NamedTuple, TypeVar

import numpy as np

try:
    from numba import njit
    from numba.extending import register_jitable

    HAS_NUMBA = True
except ImportError:
    HAS_NUMBA = False

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Nothing here allocates, and counting references to the arrays would take half the time.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "_nrt": False,
}
_WORST_VARIANCE = 1e14  # past this inflation the inverse factor is too inexact to bound with
_SAFETY = 1 - 1e-6
_DAMPING = (
    0.4  # any u gives a valid bound; steps of 0.3 to 0.5 toward C^-1 t did best across test designs
)


def _compilable(function: _Function) -> _Function:
    return register_jitable(**_OPTIONS)(function) if HAS_NUMBA else function


class Task(NamedTuple):
    widths: np.ndarray  # columns in each term
    needs: np.ndarray  # [a, b]: term a needs term b
    slopes: np.ndarray  # cost = (slopes[p] * RSS + intercepts[p]) * factors[0, number of terms]
    intercepts: np.ndarray
    factors: np.ndarray  # [1, k]: the least for k terms or more
    rss_floor: float
    tolerance: float  # a pivot up to this is zero
    max_terms: int
    by_size: bool


class Stack(NamedTuple):
    """One entry for each depth; j and k count a node's free terms."""

    triangles: np.ndarray  # the response is the last column in use
    free: np.ndarray
    n_free: np.ndarray
    ranks: np.ndarray  # [j]: rank of the free terms before j
    gains: np.ndarray  # [j]: what dropping j alone adds to the RSS
    shares: np.ndarray  # [j]
    pairs: np.ndarray  # [j, k] for j < k: what dropping both adds besides their shares
    debt: np.ndarray  # what the pairs folded so far take from every set
    rss: np.ndarray
    fixed_rank: np.ndarray
    n_fixed: np.ndarray
    next_child: np.ndarray
    path: np.ndarray  # the fixed terms, shared by all depths


class Found(NamedTuple):
    """The best models in order, or the best of each size."""

    costs: np.ndarray
    members: np.ndarray


class Scratch(NamedTuple):
    triangle: np.ndarray
    inverse: np.ndarray
    vectors: np.ndarray
    integers: np.ndarray


def search(
    task: Task, stack: Stack, found: Found, scratch: Scratch, depth: int, budget: int
) -> tuple[int, int]:
    """Go on from `depth` for about `budget` operations. Returns the depth, -1 when done, and the nodes opened."""
    n_opened = 0
    if stack.next_child[0] == stack.n_free[0]:
        root = stack.triangles[0]
        _triangulate(task, root, len(root), stack.free[0], stack.n_free[0], stack.ranks[0])
    while depth >= 0 and budget > 0:
        if stack.next_child[depth] == stack.n_free[depth]:
            budget -= 1000 + _open(task, stack, found, scratch, depth) ** 3
            n_opened += 1
        stack.next_child[depth] -= 1
        child = stack.next_child[depth]
        if child < 0:
            depth -= 1
            continue
        is_promising = _is_promising(task, stack, found, scratch, depth, child)
        _fold_pairs(stack, depth, child)
        if is_promising and _descend(task, stack, scratch, depth, child):
            depth += 1
    return depth, n_opened


@_compilable
def _open(task: Task, stack: Stack, found: Found, scratch: Scratch, depth: int) -> int:
    """Order a node's free terms and offer its leading subsets. Returns its number of columns."""
    n_free, free, ranks = stack.n_free[depth], stack.free[depth], stack.ranks[depth]
    triangle, order, terms = stack.triangles[depth], scratch.integers[0], scratch.integers[1]
    n_columns, rank = 0, ranks[n_free]
    for j in range(n_free):
        n_columns += task.widths[free[j]]
        terms[j] = free[j]
    stack.rss[depth] = triangle[rank, n_columns] ** 2
    _invert(task, triangle, free, ranks, n_free, scratch)
    is_exact = (
        _measure_terms(task, triangle, n_columns, free, ranks, n_free, scratch)
        and rank == n_columns
    )
    moved = _order_terms(task, free, scratch.vectors[0], n_free, order)
    _prepare_bounds(stack, scratch, depth, is_exact)
    if moved:
        for row in range(rank + 1):
            _copy(scratch.triangle[row], triangle[row], n_columns + 1)
        _arrange(
            task,
            scratch.triangle,
            terms,
            n_free,
            0,
            rank + 1,
            order,
            n_free,
            triangle,
            free,
            ranks,
            scratch,
        )

    rss, row = stack.rss[depth], ranks[n_free]
    _copy(stack.path[stack.n_fixed[depth] :], free, n_free)
    # The subset with no free term belongs to the parent.
    for length in range(n_free, 0 if depth else -1, -1):
        while row > ranks[length]:
            row -= 1
            rss += triangle[row, n_columns] ** 2
        size = stack.n_fixed[depth] + length
        cost = _cost(task, stack.fixed_rank[depth] + row, rss, size)
        if _would_enter(task, found, cost, size):
            _enter(task, found, cost, stack.path, size)
    stack.next_child[depth] = max(n_free - 1, 0)
    return n_columns


@_compilable
def _invert(
    task: Task,
    triangle: np.ndarray,
    free: np.ndarray,
    ranks: np.ndarray,
    n_free: int,
    scratch: Scratch,
) -> None:
    """The inverse of the columns that have a pivot."""
    inverse, pivots, rank = scratch.inverse, scratch.integers[2], ranks[n_free]
    row = column = 0
    for j in range(n_free):
        for _ in range(task.widths[free[j]]):
            if row < ranks[j + 1] and triangle[row, column] != 0:
                pivots[row] = column
                row += 1
            column += 1
    for i in range(rank - 1, -1, -1):
        target, scale = inverse[i], 1 / triangle[i, pivots[i]]
        for k in range(rank):
            target[k] = 0.0
        target[i] = scale
        for later in range(i + 1, rank):
            _subtract(target, triangle[i, pivots[later]] * scale, inverse[later], later, rank)


@_compilable
def _measure_terms(
    task: Task,
    triangle: np.ndarray,
    response: int,
    free: np.ndarray,
    ranks: np.ndarray,
    n_free: int,
    scratch: Scratch,
) -> bool:
    """Put each term's gain in `scratch.vectors[0]`, and its direction in its first row of the inverse.

    Returns whether the inverse is accurate enough to bound with.
    """
    inverse, gains, coordinates, effects = (
        scratch.inverse,
        scratch.vectors[0],
        scratch.vectors[1],
        scratch.vectors[2],
    )
    rank, is_exact = ranks[n_free], True
    for k in range(rank):
        coordinates[k] = triangle[k, response]
    for j in range(n_free):
        first, stop, gain = ranks[j], ranks[j + 1], 0.0
        for i in range(stop - 1, first - 1, -1):
            variance = _dot(inverse[i], inverse[i], i, rank)
            is_exact = is_exact and variance < _WORST_VARIANCE
            for later in range(i + 1, stop):
                _subtract(
                    inverse[i],
                    _dot(inverse[i], inverse[later], later, rank),
                    inverse[later],
                    later,
                    rank,
                )
            _scale(
                inverse[i],
                1 / sqrt(variance if i + 1 == stop else _dot(inverse[i], inverse[i], i, rank)),
                i,
                rank,
            )
            effects[i] = _dot(inverse[i], coordinates, i, rank)
            gain += effects[i] ** 2
        if gain > 0:
            _scale(inverse[first], effects[first] / sqrt(gain), first, rank)
            for i in range(first + 1, stop):
                _subtract(inverse[first], -effects[i] / sqrt(gain), inverse[i], i, rank)
        # Aliased terms go first, so that the nodes below are soon of full rank.
        gains[j] = gain if stop - first == task.widths[free[j]] else inf
    return is_exact


@_compilable
def _order_terms(
    task: Task, free: np.ndarray, gains: np.ndarray, n_free: int, order: np.ndarray
) -> bool:
    """Sort positions by falling gain, keeping each term behind its margins. Returns whether any moved."""
    moved = False
    for j in range(n_free):
        place = j
        while (
            place
            and gains[order[place - 1]] < gains[j]
            and not task.needs[free[j], free[order[place - 1]]]
        ):
            order[place] = order[place - 1]
            place -= 1
            moved = True
        order[place] = j
    return moved


@_compilable
def _prepare_bounds(stack: Stack, scratch: Scratch, depth: int, is_exact: bool) -> None:
    """Gains, shares and pairs in the new order; all zero where they cannot be trusted."""
    n_free, ranks, order, inverse = (
        stack.n_free[depth],
        stack.ranks[depth],
        scratch.integers[0],
        scratch.inverse,
    )
    gains, shares, pairs, u = (
        stack.gains[depth],
        stack.shares[depth],
        stack.pairs[depth],
        scratch.vectors[1],
    )
    stack.debt[depth] = 0.0
    for j in range(n_free):
        gains[j], u[j] = scratch.vectors[0, order[j]] * _SAFETY if is_exact else 0.0, 1.0
    for j in range(n_free):
        first = ranks[order[j]]
        for k in range(j + 1, n_free):
            other = ranks[order[k]]
            product = (
                _dot(inverse[first], inverse[other], max(first, other), ranks[n_free])
                if is_exact
                else 0.0
            )
            pairs[j, k] = product
            u[j] += _DAMPING * product
            u[k] += _DAMPING * product
    for j in range(n_free):
        t = sqrt(gains[j])
        u[j] = t / max(u[j], 0.5)
        shares[j] = u[j] * (2 * t - u[j] / _SAFETY)
    for j in range(n_free):
        for k in range(j + 1, n_free):
            pairs[j, k] *= -2 * u[j] * u[k]


@_compilable
def _is_promising(
    task: Task, stack: Stack, found: Found, scratch: Scratch, depth: int, child: int
) -> bool:
    """Whether some model below the child could enter the list, whatever number of later terms it drops."""
    n_free, size, ranks = stack.n_free[depth], stack.n_fixed[depth] + child, stack.ranks[depth]
    n_later, fixed_rank = n_free - child - 1, stack.fixed_rank[depth] + ranks[child]
    least_rss = stack.rss[depth] + stack.gains[depth, child]
    if size >= task.max_terms:
        return False
    least_cost = (
        _cost(task, fixed_rank, least_rss, size + 1)
        * task.factors[1, size + 1]
        / task.factors[0, size + 1]
    )
    if not task.by_size and not _would_enter(task, found, least_cost, size + 1):
        return False
    shares, widths = scratch.vectors[0], scratch.vectors[1]
    for count in range(n_later):
        later = n_free - 1 - count
        _insert(shares, count, stack.shares[depth, later] + stack.pairs[depth, child, later])
        _insert(widths, count, ranks[later] - ranks[later + 1])  # negated: the widest first
    rss = stack.rss[depth] + stack.shares[depth, child] - stack.debt[depth]
    rank = fixed_rank + ranks[n_free] - ranks[child + 1]
    for n_dropped in range(n_later):
        n_terms = size + n_later - n_dropped
        if _would_enter(task, found, _cost(task, rank, max(rss, least_rss), n_terms), n_terms):
            return True
        rss += shares[n_dropped]
        rank += int(widths[n_dropped])
    return False


@_compilable
def _fold_pairs(stack: Stack, depth: int, term: int) -> None:
    """Move the term's pairs with later terms into their shares, for the children before it.

    With a and b each 1 if dropped, ab is at least a + b - 1, and -ab is at least any blend of -a and -b. The
    blend chosen charges the larger share, whose term is the less likely to be dropped.
    """
    shares, pairs = stack.shares[depth], stack.pairs[depth, term]
    share, debt = shares[term], 0.0
    for later in range(term + 1, stack.n_free[depth]):
        part = pairs[later]
        if part < 0:
            charge = min(-part, max(0.0, (share - shares[later] - part) / 2))
            share -= charge
            shares[later] += part + charge
        else:
            share += part
            shares[later] += part
            debt += part
    shares[term] = share
    stack.debt[depth] += debt


@_compilable
def _descend(task: Task, stack: Stack, scratch: Scratch, depth: int, child: int) -> bool:
    """Build the child on the stack. Returns False if it has no free terms."""
    free, ranks, n_free, chosen = (
        stack.free[depth],
        stack.ranks[depth],
        stack.n_free[depth],
        scratch.integers[0],
    )
    count, below = 0, depth + 1
    for later in range(child + 1, n_free):
        if not task.needs[free[later], free[child]]:
            chosen[count] = later
            count += 1
    if count == 0:
        return False
    _copy(stack.path[stack.n_fixed[depth] :], free, child)
    source, target, terms = stack.triangles[depth], stack.triangles[below], stack.free[below]
    n_rows = ranks[n_free] + 1 - ranks[child]
    _arrange(
        task,
        source,
        free,
        n_free,
        ranks[child],
        n_rows,
        chosen,
        count,
        target,
        terms,
        stack.ranks[below],
        scratch,
    )
    stack.n_free[below] = stack.next_child[below] = count
    stack.n_fixed[below] = stack.n_fixed[depth] + child
    stack.fixed_rank[below] = stack.fixed_rank[depth] + ranks[child]
    return True


@_compilable
def _arrange(
    task: Task,
    source: np.ndarray,
    source_terms: np.ndarray,
    n_source: int,
    first_row: int,
    n_rows: int,
    chosen: np.ndarray,
    n_chosen: int,
    target: np.ndarray,
    terms: np.ndarray,
    ranks: np.ndarray,
    scratch: Scratch,
) -> None:
    """Copy the chosen terms' columns and the response to `target`, and make that a triangle."""
    starts, columns = scratch.integers[2], scratch.integers[3]
    starts[0] = 0
    for j in range(n_source):
        starts[j + 1] = starts[j] + task.widths[source_terms[j]]
    count = 0
    for j in range(n_chosen):
        terms[j] = source_terms[chosen[j]]
        for column in range(starts[chosen[j]], starts[chosen[j] + 1]):
            columns[count] = column
            count += 1
    columns[count] = starts[n_source]
    for row in range(n_rows):
        for column in range(count + 1):
            target[row, column] = source[first_row + row, columns[column]]
    _triangulate(task, target, n_rows, terms, n_chosen, ranks)


@_compilable
def _triangulate(
    task: Task, matrix: np.ndarray, n_rows: int, terms: np.ndarray, n_terms: int, ranks: np.ndarray
) -> None:
    """Reduce by Givens rotations. An aliased column takes no row; the residual norm ends below the last pivot."""
    response = 0
    for j in range(n_terms):
        response += task.widths[terms[j]]
    row = column = 0
    for j in range(n_terms):
        ranks[j] = row
        for _ in range(task.widths[terms[j]]):
            # From the bottom up and between neighbours, which keeps the zeros of the later columns.
            for lower in range(n_rows - 1, row, -1):
                if matrix[lower, column] != 0:
                    _rotate(matrix[lower - 1], matrix[lower], column, response + 1)
            if row < n_rows - 1 and abs(matrix[row, column]) > task.tolerance:
                row += 1
            else:
                matrix[row, column] = 0.0
            column += 1
    ranks[n_terms] = row
    rss = 0.0
    for lower in range(row, n_rows):
        rss += matrix[lower, response] ** 2
    matrix[row, response] = sqrt(rss)


@_compilable
def _rotate(upper: np.ndarray, lower: np.ndarray, column: int, stop: int) -> None:
    length = sqrt(upper[column] ** 2 + lower[column] ** 2)
    if length > 0:
        cosine, sine = upper[column] / length, lower[column] / length
        upper_rest, lower_rest = upper[column + 1 : stop], lower[column + 1 : stop]
        for k in range(stop - column - 1):
            a, b = upper_rest[k], lower_rest[k]
            upper_rest[k], lower_rest[k] = cosine * a + sine * b, cosine * b - sine * a
    upper[column], lower[column] = length, 0.0


@_compilable
def _cost(task: Task, rank: int, rss: float, size: int) -> float:
    return (task.slopes[rank] * max(rss, task.rss_floor) + task.intercepts[rank]) * task.factors[
        0, size
    ]


@_compilable
def _would_enter(task: Task, found: Found, cost: float, size: int) -> bool:
    return size <= task.max_terms and cost < found.costs[size if task.by_size else -1]


@_compilable
def _enter(task: Task, found: Found, cost: float, path: np.ndarray, size: int) -> None:
    place = size if task.by_size else len(found.costs) - 1
    while not task.by_size and place and found.costs[place - 1] > cost:
        found.costs[place] = found.costs[place - 1]
        _copy(found.members[place], found.members[place - 1], len(task.widths))
        place -= 1
    found.costs[place] = cost
    for term in range(len(task.widths)):
        found.members[place, term] = False
    for j in range(size):
        found.members[place, path[j]] = True


@_compilable
def _insert(ordered: np.ndarray, count: int, value: float) -> None:
    while count and ordered[count - 1] > value:
        ordered[count] = ordered[count - 1]
        count -= 1
    ordered[count] = value


@_compilable
def _copy(target: np.ndarray, source: np.ndarray, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@_compilable
def _dot(first: np.ndarray, second: np.ndarray, start: int, stop: int) -> float:
    total = 0.0
    for k in range(
        max(start, 0), stop
    ):  # an index known not to be negative lets the loop be vectorised
        total += first[k] * second[k]
    return total


@_compilable
def _subtract(
    target: np.ndarray, multiple: float, source: np.ndarray, start: int, stop: int
) -> None:
    for k in range(max(start, 0), stop):
        target[k] -= multiple * source[k]


@_compilable
def _scale(target: np.ndarray, multiple: float, start: int, stop: int) -> None:
    for k in range(max(start, 0), stop):
        target[k] *= multiple


try:
    compiled_search = njit(cache=True, **_OPTIONS)(search) if HAS_NUMBA else None
except RuntimeError:  # numba has nowhere to write its cache
    compiled_search = njit(**_OPTIONS)(search)
