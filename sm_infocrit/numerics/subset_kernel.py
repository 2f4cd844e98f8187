"""Branch and bound over subsets of terms. numba compiles these functions if it is installed.

A node has some terms fixed in the model and an ordered list of free ones, whose columns it holds as a triangle
with the fixed terms projected out. It stands for every subset of its free terms. The leading subsets are read
off the triangle; child j drops free term j and fixes those before it. Terms whose loss adds most to the RSS
come first, so that the largest subtrees are the most likely to be cut.

The stack is explicit, so that the search can return to Python for progress and Ctrl-C, and go on.
"""

from collections.abc import Callable
from math import inf, sqrt
from typing import Any, NamedTuple, TypeVar

import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])

try:
    from numba import njit

    IS_COMPILED = True
except ImportError:
    IS_COMPILED = False

_TIE = 1e-12  # relative cost of a term, so that among equal fits the one with fewer terms wins
_WORST_VARIANCE = 1e14  # past this inflation the inverse factor is too inexact to bound with
_SAFETY = 1 - 1e-6


def _compiled(function: _Function) -> _Function:
    return njit(cache=True, fastmath={"reassoc", "contract"})(function) if IS_COMPILED else function


class Task(NamedTuple):
    widths: np.ndarray  # columns in each term
    needs: np.ndarray  # [a, b]: term a needs term b
    slopes: np.ndarray  # cost = slopes[p] * RSS + intercepts[p]
    intercepts: np.ndarray
    rss_floor: float
    tolerance: float  # a pivot up to this is zero
    max_terms: int
    by_size: bool


class Stack(NamedTuple):
    """One entry for each depth."""

    triangles: np.ndarray  # the response is the last column in use
    free: np.ndarray
    n_free: np.ndarray
    ranks: np.ndarray  # [depth, j]: rank of the free terms before j
    bounds: np.ndarray  # [depth, j]: least RSS once free term j is dropped
    shares: np.ndarray  # [depth, j]: a set of dropped terms adds at least the sum of these to the RSS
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


@_compiled
def search(task: Task, stack: Stack, found: Found, scratch: Scratch, depth: int, budget: int) -> tuple[int, int]:
    """Go on from `depth` for about `budget` operations. Returns the depth, -1 when done, and the nodes opened."""
    n_opened = 0
    while depth >= 0 and budget > 0:
        if stack.next_child[depth] == stack.n_free[depth]:
            budget -= 1000 + _open(task, stack, found, scratch, depth) ** 3
            n_opened += 1
        stack.next_child[depth] -= 1
        child = stack.next_child[depth]
        if child < 0:
            depth -= 1
        elif _is_promising(task, stack, found, scratch, depth, child) and _descend(task, stack, scratch, depth, child):
            depth += 1
    return depth, n_opened


@_compiled
def _open(task: Task, stack: Stack, found: Found, scratch: Scratch, depth: int) -> int:
    """Order a node's free terms and offer its leading subsets. Returns its number of columns."""
    n_free, free, ranks = stack.n_free[depth], stack.free[depth], stack.ranks[depth]
    triangle, gains, shares = stack.triangles[depth], scratch.vectors[0], scratch.vectors[1]
    n_columns = 0
    for j in range(n_free):
        n_columns += task.widths[free[j]]
    rank = ranks[n_free]
    stack.rss[depth] = triangle[rank, n_columns] ** 2
    trusted = _measure_terms(task, triangle, free, ranks, n_free, scratch) and rank == n_columns

    order = scratch.integers[0]
    _order_terms(task, free, gains, n_free, order)
    moved = False
    for j in range(n_free):
        stack.bounds[depth, j] = stack.rss[depth] + (gains[order[j]] * _SAFETY if trusted else 0.0)
        stack.shares[depth, j] = shares[order[j]] * _SAFETY if trusted else 0.0
        moved = moved or order[j] != j
    if moved:
        terms = scratch.integers[1]
        for j in range(n_free):
            terms[j] = free[j]
        for row in range(rank + 1):
            for column in range(n_columns + 1):
                scratch.triangle[row, column] = triangle[row, column]
        _arrange(task, scratch.triangle, terms, n_free, 0, rank + 1, order, n_free, triangle, free, ranks, scratch)
        rank = ranks[n_free]

    rss, row = stack.rss[depth], rank
    for j in range(n_free):
        stack.path[stack.n_fixed[depth] + j] = free[j]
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


@_compiled
def _measure_terms(
    task: Task, triangle: np.ndarray, free: np.ndarray, ranks: np.ndarray, n_free: int, scratch: Scratch
) -> bool:
    """Put each term's gain in RSS when dropped, and its share, in `scratch.vectors`. Returns whether they are exact.

    With W the inverse triangle, orthonormalised within each term, and t = W y, dropping the set D adds
    t' (W W')^-1 t over D. W W' is at most the diagonal of its absolute row sums, which gives shares that add.
    """
    inverse, pivots = scratch.inverse, scratch.integers[2]
    gains, shares, effects, row_sums = scratch.vectors[0], scratch.vectors[1], scratch.vectors[2], scratch.vectors[3]
    rank, response, row = ranks[n_free], 0, 0
    for j in range(n_free):
        for _ in range(task.widths[free[j]]):
            if row < ranks[j + 1] and triangle[row, response] != 0:
                pivots[row] = response
                row += 1
            response += 1
    for i in range(rank - 1, -1, -1):
        target = inverse[i]
        for k in range(rank):
            target[k] = 0.0
        target[i] = 1.0
        for later in range(i + 1, rank):
            _subtract(target, triangle[i, pivots[later]], inverse[later], later, rank)
        scale = 1 / triangle[i, pivots[i]]
        for k in range(i, rank):
            target[k] *= scale

    exact = True
    for j in range(n_free):
        gains[j] = 0.0
        for i in range(ranks[j + 1] - 1, ranks[j] - 1, -1):
            target = inverse[i]
            variance = _dot(target, target, i, rank)
            exact = exact and variance < _WORST_VARIANCE
            for later in range(i + 1, ranks[j + 1]):
                _subtract(target, _dot(target, inverse[later], later, rank), inverse[later], later, rank)
            scale = 1 / sqrt(variance if i + 1 == ranks[j + 1] else _dot(target, target, i, rank))
            effect = 0.0
            for k in range(i, rank):
                target[k] *= scale
                effect += target[k] * triangle[k, response]
            effects[i], row_sums[i] = effect * effect, 1.0
            gains[j] += effect * effect
        if ranks[j + 1] - ranks[j] < task.widths[free[j]]:
            gains[j] = inf  # aliased terms go first, so that the nodes below are soon of full rank
    for i in range(rank):
        for later in range(i + 1, rank):
            correlation = abs(_dot(inverse[i], inverse[later], later, rank))
            row_sums[i] += correlation
            row_sums[later] += correlation
    for j in range(n_free):
        shares[j] = 0.0
        for i in range(ranks[j], ranks[j + 1]):
            shares[j] += effects[i] / row_sums[i]
    return exact


@_compiled
def _dot(first: np.ndarray, second: np.ndarray, start: int, stop: int) -> float:
    total = 0.0
    for k in range(start, stop):
        total += first[k] * second[k]
    return total


@_compiled
def _subtract(target: np.ndarray, multiple: float, source: np.ndarray, start: int, stop: int) -> None:
    for k in range(start, stop):
        target[k] -= multiple * source[k]


@_compiled
def _order_terms(task: Task, free: np.ndarray, gains: np.ndarray, n_free: int, order: np.ndarray) -> None:
    """Sort positions by falling gain, keeping each term behind its margins."""
    for j in range(n_free):
        place = j
        while place and gains[order[place - 1]] < gains[j] and not task.needs[free[j], free[order[place - 1]]]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = j


@_compiled
def _is_promising(task: Task, stack: Stack, found: Found, scratch: Scratch, depth: int, child: int) -> bool:
    """Whether some model below the child could enter the list, whatever number of later terms it drops."""
    n_later, size = stack.n_free[depth] - child - 1, stack.n_fixed[depth] + child
    ranks, least_rss = stack.ranks[depth], stack.bounds[depth, child]
    fixed_rank = stack.fixed_rank[depth] + ranks[child]
    if size >= task.max_terms:
        return False
    if not task.by_size and not _would_enter(task, found, _cost(task, fixed_rank, least_rss, size + 1), size + 1):
        return False
    shares, widths = scratch.vectors[0], scratch.vectors[1]
    for count in range(n_later):
        later = stack.n_free[depth] - 1 - count
        _insert(shares, count, stack.shares[depth, later])
        _insert(widths, count, ranks[later] - ranks[later + 1])  # negated: the widest first
    rss = stack.rss[depth] + stack.shares[depth, child]
    rank = fixed_rank + ranks[stack.n_free[depth]] - ranks[child + 1]
    for n_dropped in range(n_later):
        n_terms = size + n_later - n_dropped
        if _would_enter(task, found, _cost(task, rank, max(rss, least_rss), n_terms), n_terms):
            return True
        rss += shares[n_dropped]
        rank += int(widths[n_dropped])
    return False


@_compiled
def _insert(ordered: np.ndarray, count: int, value: float) -> None:
    while count and ordered[count - 1] > value:
        ordered[count] = ordered[count - 1]
        count -= 1
    ordered[count] = value


@_compiled
def _descend(task: Task, stack: Stack, scratch: Scratch, depth: int, child: int) -> bool:
    """Build the child on the stack. Returns False if it has no free terms."""
    free, ranks, n_free, chosen = stack.free[depth], stack.ranks[depth], stack.n_free[depth], scratch.integers[0]
    count, below = 0, depth + 1
    for later in range(child + 1, n_free):
        if not task.needs[free[later], free[child]]:
            chosen[count] = later
            count += 1
    if count == 0:
        return False
    for j in range(child):
        stack.path[stack.n_fixed[depth] + j] = free[j]
    source, target = stack.triangles[depth], stack.triangles[below]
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
        stack.free[below],
        stack.ranks[below],
        scratch,
    )
    stack.n_free[below] = stack.next_child[below] = count
    stack.n_fixed[below] = stack.n_fixed[depth] + child
    stack.fixed_rank[below] = stack.fixed_rank[depth] + ranks[child]
    return True


@_compiled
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
    triangulate(task, target, n_rows, terms, n_chosen, ranks)


@_compiled
def triangulate(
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


@_compiled
def _rotate(upper: np.ndarray, lower: np.ndarray, column: int, stop: int) -> None:
    length = sqrt(upper[column] ** 2 + lower[column] ** 2)
    if length > 0:
        cosine, sine = upper[column] / length, lower[column] / length
        for k in range(column + 1, stop):
            upper[k], lower[k] = cosine * upper[k] + sine * lower[k], cosine * lower[k] - sine * upper[k]
    upper[column], lower[column] = length, 0.0


@_compiled
def _cost(task: Task, rank: int, rss: float, size: int) -> float:
    return (task.slopes[rank] * max(rss, task.rss_floor) + task.intercepts[rank]) * (1 + _TIE * size)


@_compiled
def _would_enter(task: Task, found: Found, cost: float, size: int) -> bool:
    return size <= task.max_terms and cost < found.costs[size if task.by_size else -1]


@_compiled
def _enter(task: Task, found: Found, cost: float, path: np.ndarray, size: int) -> None:
    place = size if task.by_size else len(found.costs) - 1
    while not task.by_size and place and found.costs[place - 1] > cost:
        found.costs[place] = found.costs[place - 1]
        found.members[place] = found.members[place - 1]
        place -= 1
    found.costs[place] = cost
    found.members[place] = False
    for j in range(size):
        found.members[place, path[j]] = True
