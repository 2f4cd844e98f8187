"""Branch and bound over subsets of terms. The same source runs as it is, or compiled by numba.

The tree
--------
This is the dropping-columns tree of Gatu and Kontoghiorghes (2006), with the preordering of
Hofmann, Gatu and Kontoghiorghes (2007). A node has some terms *fixed* in the model and an ordered
list of *free* ones, whose columns it holds as a triangle with the fixed terms projected out. It
stands for every subset of its free terms. The leading subsets are read off the triangle, and child
j drops free term j and fixes those before it. Terms whose loss adds most to the RSS come first, so
that the largest subtrees are the most likely to be cut.

The bound
---------
Dropping term i alone adds its *gain* t[i]^2 to the RSS, along a unit direction. Let C hold the
inner products of those directions. Dropping a set of terms adds at least t'C^-1 t over the set,
and for any vector u that is at least

    2 u't - u'Cu  =  sum of u[i] (2 t[i] - u[i])  +  sum over i < j of -2 u[i] u[j] C[i, j].

With u fixed, this is a *share* for each term plus a part for each *pair*. The pairs are then folded
into the shares, by inequalities that hold for every set. Shares simply add, so the least RSS for
each number of dropped terms follows by sorting them.

The code
--------
The stack is explicit, so that the search can return to Python for progress and Ctrl-C, and go on.
Nothing is allocated during the search, which is why loops stand where NumPy calls might.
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
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract"},  # lets sums be vectorised, and keeps inf and NaN
    "error_model": "numpy",
    "_nrt": False,  # counting references to the arrays would take half the time
}

# Past this variance inflation factor, the inverse triangle is too inexact to bound with.
_WORST_VARIANCE = 1e14
# Gains are shrunk by this factor, so that rounding cannot lift a bound above the truth.
_SAFETY = 1 - 1e-6
# Any u gives a valid bound, and the best for dropping every term is C^-1 t. We take a damped step
# toward it, u[i] = t[i] / (1 + damping * sum over j != i of C[i, j]). Dampings of 0.3 to 0.5 did
# best across test designs. The divisor is kept well away from zero.
_DAMPING = 0.4
_LEAST_DIVISOR = 0.5
# Opening a node costs about this many operations, plus the cube of its number of columns.
_NODE_OVERHEAD = 1000

# The rows of `Task.factors`, `Scratch.floats` and `Scratch.integers`. They are rows and not fields
# because each field of a tuple adds to the cost of every compiled call that takes it.
_AT_SIZE, _LEAST_FROM_SIZE = range(2)
_GAINS, _COORDINATES, _PROJECTIONS, _MULTIPLIERS, _SORTED_SHARES, _SORTED_RANK_CHANGES = range(6)
_ORDER, _OLD_TERMS, _PIVOT_COLUMNS, _CHOSEN, _TERM_STARTS, _SOURCE_COLUMNS = range(6)
_SCRATCH_ROWS = 6


def _compilable(function: _Function) -> _Function:
    """Let compiled code call the function, which stays an ordinary one for Python."""
    if HAS_NUMBA:
        return register_jitable(**_OPTIONS)(function)
    return function


class Task(NamedTuple):
    """What is searched for.

    A model of rank p with k terms costs (slopes[p] * RSS + intercepts[p]) * factors[_AT_SIZE, k].
    """

    widths: np.ndarray  # the number of columns in each term
    needs: np.ndarray  # [a, b]: term b is a margin of term a
    slopes: np.ndarray
    intercepts: np.ndarray
    factors: np.ndarray  # from `size_factors`
    rss_floor: float  # a smaller RSS counts as this
    tolerance: float  # a pivot up to this is zero
    max_terms: int
    by_size: bool  # find the best model of each size, and not the best few of any size


class Stack(NamedTuple):
    """The nodes from the root down, one for each depth. j and k count a node's free terms."""

    triangles: np.ndarray  # the response is the last column in use
    free: np.ndarray  # [j]: the term
    n_free: np.ndarray
    ranks: np.ndarray  # [j]: the rank of the free terms before j
    gains: np.ndarray  # [j]: what dropping j alone adds to the RSS
    shares: np.ndarray  # [j]: what dropping j adds to the bound
    pairs: np.ndarray  # [j, k] for j < k: what dropping both adds besides their shares
    offset: np.ndarray  # what the pairs folded so far take from the bound of every set
    rss: np.ndarray  # with all the free terms
    fixed_rank: np.ndarray
    n_fixed: np.ndarray
    next_child: np.ndarray  # counts down; equals `n_free` until the node is opened
    path: np.ndarray  # the fixed terms, in one list that all depths share


class Found(NamedTuple):
    """The best models in order, or the best of each size."""

    costs: np.ndarray  # infinite where there is no model yet
    members: np.ndarray  # [model, term]: whether the model has the term


class Scratch(NamedTuple):
    """Working space, which holds nothing from one node to the next."""

    triangle: np.ndarray
    inverse: np.ndarray
    floats: np.ndarray
    integers: np.ndarray


def size_factors(factors: np.ndarray) -> np.ndarray:
    """The factor for each number of terms, and below it the least for that many terms or more."""
    return np.array([factors, np.minimum.accumulate(factors[::-1])[::-1]])


def allocate(n_terms: int, n_rows: int, n_columns: int) -> tuple[Stack, Scratch]:
    """The memory for a search whose root triangle has this shape, with the response."""
    depth = n_terms + 1
    stack = Stack(
        triangles=np.zeros((depth, n_rows, n_columns)),
        free=np.zeros((depth, depth), dtype=np.int64),
        n_free=np.zeros(depth, dtype=np.int64),
        ranks=np.zeros((depth, depth), dtype=np.int64),
        gains=np.zeros((depth, depth)),
        shares=np.zeros((depth, depth)),
        pairs=np.zeros((depth, depth, depth)),
        offset=np.zeros(depth),
        rss=np.zeros(depth),
        fixed_rank=np.zeros(depth, dtype=np.int64),
        n_fixed=np.zeros(depth, dtype=np.int64),
        next_child=np.zeros(depth, dtype=np.int64),
        path=np.zeros(depth, dtype=np.int64),
    )
    length = max(depth, n_columns) + 1
    scratch = Scratch(
        triangle=np.zeros((n_rows, n_columns)),
        inverse=np.zeros((n_rows, n_rows)),
        floats=np.zeros((_SCRATCH_ROWS, length)),
        integers=np.zeros((_SCRATCH_ROWS, length), dtype=np.int64),
    )
    return stack, scratch


def search(
    task: Task, stack: Stack, found: Found, scratch: Scratch, depth: int, budget: int
) -> tuple[int, int]:
    """Go on from `depth` for about `budget` operations.

    Returns the depth reached, which is -1 when the search is over, and the number of nodes opened.
    """
    n_opened = 0
    if stack.next_child[0] == stack.n_free[0]:
        root = stack.triangles[0]
        _triangulate(task, root, len(root), stack.free[0], stack.n_free[0], stack.ranks[0])
    while depth >= 0 and budget > 0:
        if stack.next_child[depth] == stack.n_free[depth]:
            n_columns = _open(task, stack, found, scratch, depth)
            budget -= _NODE_OVERHEAD + n_columns**3
            n_opened += 1
        stack.next_child[depth] -= 1
        child = stack.next_child[depth]
        if child < 0:
            depth -= 1
            continue
        is_promising = _is_promising(task, stack, found, scratch, depth, child)
        _fold_pairs(stack, depth, child)
        if is_promising and _build_child(task, stack, scratch, depth, child):
            depth += 1
    return depth, n_opened


@_compilable
def _open(task: Task, stack: Stack, found: Found, scratch: Scratch, depth: int) -> int:
    """Order a node's free terms and offer its leading subsets. Returns its number of columns."""
    triangle = stack.triangles[depth]
    free = stack.free[depth]
    n_free = stack.n_free[depth]
    ranks = stack.ranks[depth]
    rank = ranks[n_free]
    n_columns = _count_columns(task, free, n_free)
    stack.rss[depth] = triangle[rank, n_columns] ** 2

    _invert(task, triangle, free, ranks, n_free, scratch)
    is_accurate = _measure_gains(task, triangle, n_columns, free, ranks, n_free, scratch)
    order = scratch.integers[_ORDER][:n_free]
    has_moved = _order_terms(task, free, scratch.floats[_GAINS], order)
    if is_accurate and rank == n_columns:
        _prepare_bounds(stack, scratch, depth)
    else:
        _clear_bounds(stack, depth)
    if has_moved:
        old_terms = scratch.integers[_OLD_TERMS][:n_free]
        _copy(old_terms, free, n_free)
        old_triangle = scratch.triangle[: rank + 1]
        for row in range(rank + 1):
            _copy(old_triangle[row], triangle[row], n_columns + 1)
        _arrange(task, scratch, old_triangle, old_terms, order, triangle, free, ranks)

    # Offer the leading subsets, longest first. The empty one belongs to the parent, if any.
    shortest = min(depth, 1)
    _copy(stack.path[stack.n_fixed[depth] :], free, n_free)
    rss = stack.rss[depth]
    row = ranks[n_free]
    for length in range(n_free, shortest - 1, -1):
        while row > ranks[length]:
            row -= 1
            rss += triangle[row, n_columns] ** 2
        size = stack.n_fixed[depth] + length
        cost = _cost(task, stack.fixed_rank[depth] + row, rss, size)
        if _would_enter(task, found, cost, size):
            _enter(task, found, cost, stack.path, size)
    # Dropping the last term gives a leading subset, so that child is passed over.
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
    """Put in `scratch.inverse` the inverse of the columns that have a pivot."""
    pivot_columns = scratch.integers[_PIVOT_COLUMNS]
    row = 0
    column = 0
    for j in range(n_free):
        for _ in range(task.widths[free[j]]):
            if row < ranks[j + 1] and triangle[row, column] != 0:
                pivot_columns[row] = column
                row += 1
            column += 1

    # Back-substitution, from the last row up.
    inverse = scratch.inverse
    rank = ranks[n_free]
    for i in range(rank - 1, -1, -1):
        target = inverse[i]
        reciprocal = 1 / triangle[i, pivot_columns[i]]
        for k in range(rank):
            target[k] = 0.0
        target[i] = reciprocal
        for later in range(i + 1, rank):
            multiple = triangle[i, pivot_columns[later]] * reciprocal
            _subtract(target, multiple, inverse[later], later, rank)


@_compilable
def _measure_gains(
    task: Task,
    triangle: np.ndarray,
    response: int,
    free: np.ndarray,
    ranks: np.ndarray,
    n_free: int,
    scratch: Scratch,
) -> bool:
    """Put each term's gain in the scratch, and its direction in its first row of the inverse.

    A term's rows of the inverse span what only that term supplies. Its gain is the squared length
    of the response's projection on them, and its direction is that of the projection.

    Returns whether the inverse is accurate enough to bound with.
    """
    inverse = scratch.inverse
    gains = scratch.floats[_GAINS]
    coordinates = scratch.floats[_COORDINATES]
    projections = scratch.floats[_PROJECTIONS]
    rank = ranks[n_free]
    for k in range(rank):
        coordinates[k] = triangle[k, response]

    is_accurate = True
    for j in range(n_free):
        first = ranks[j]
        stop = ranks[j + 1]
        gain = 0.0
        # Orthonormalise the term's rows, from the last up, which keeps their leading zeros.
        for i in range(stop - 1, first - 1, -1):
            row = inverse[i]
            squared_length = _dot(row, row, i, rank)
            if not squared_length < _WORST_VARIANCE:
                is_accurate = False
            if i + 1 < stop:
                for later in range(i + 1, stop):
                    overlap = _dot(row, inverse[later], later, rank)
                    _subtract(row, overlap, inverse[later], later, rank)
                squared_length = _dot(row, row, i, rank)
            _scale(row, 1 / sqrt(squared_length), i, rank)
            projections[i] = _dot(row, coordinates, i, rank)
            gain += projections[i] ** 2
        if gain > 0:
            direction = inverse[first]
            _scale(direction, projections[first] / sqrt(gain), first, rank)
            for i in range(first + 1, stop):
                _subtract(direction, -projections[i] / sqrt(gain), inverse[i], i, rank)
        if stop - first == task.widths[free[j]]:
            gains[j] = gain
        else:
            gains[j] = inf  # aliased terms go first, so that the nodes below are soon of full rank
    return is_accurate


@_compilable
def _order_terms(task: Task, free: np.ndarray, gains: np.ndarray, order: np.ndarray) -> bool:
    """Fill `order` with the positions by falling gain, keeping each term behind its margins.

    This is an insertion sort. Returns whether any term moved.
    """
    has_moved = False
    for j in range(len(order)):
        place = j
        while place > 0:
            ahead = order[place - 1]
            if not gains[ahead] < gains[j] or task.needs[free[j], free[ahead]]:
                break
            order[place] = ahead
            place -= 1
            has_moved = True
        order[place] = j
    return has_moved


@_compilable
def _prepare_bounds(stack: Stack, scratch: Scratch, depth: int) -> None:
    """Set the node's gains, shares and pairs, in the new order of its terms."""
    n_free = stack.n_free[depth]
    ranks = stack.ranks[depth]
    gains = stack.gains[depth]
    shares = stack.shares[depth]
    pairs = stack.pairs[depth]
    order = scratch.integers[_ORDER]
    directions = scratch.inverse
    u = scratch.floats[_MULTIPLIERS]
    stack.offset[depth] = 0.0

    # First `pairs` holds C, and `u` holds the divisors of the damped step.
    for j in range(n_free):
        gains[j] = scratch.floats[_GAINS, order[j]] * _SAFETY
        u[j] = 1.0
    for j in range(n_free):
        row = ranks[order[j]]
        for k in range(j + 1, n_free):
            other = ranks[order[k]]
            cosine = _dot(directions[row], directions[other], max(row, other), ranks[n_free])
            pairs[j, k] = cosine
            u[j] += _DAMPING * cosine
            u[k] += _DAMPING * cosine

    for j in range(n_free):
        t = sqrt(gains[j])
        u[j] = t / max(u[j], _LEAST_DIVISOR)
        shares[j] = u[j] * (2 * t - u[j] / _SAFETY)
    for j in range(n_free):
        for k in range(j + 1, n_free):
            pairs[j, k] *= -2 * u[j] * u[k]


@_compilable
def _clear_bounds(stack: Stack, depth: int) -> None:
    """Leave the node only the plain bound, that dropping terms cannot lower the RSS."""
    n_free = stack.n_free[depth]
    stack.offset[depth] = 0.0
    for j in range(n_free):
        stack.gains[depth, j] = 0.0
        stack.shares[depth, j] = 0.0
        for k in range(j + 1, n_free):
            stack.pairs[depth, j, k] = 0.0


@_compilable
def _is_promising(
    task: Task, stack: Stack, found: Found, scratch: Scratch, depth: int, child: int
) -> bool:
    """Whether some model below the child could be among the best."""
    n_fixed = stack.n_fixed[depth] + child
    if n_fixed >= task.max_terms:
        return False
    n_free = stack.n_free[depth]
    ranks = stack.ranks[depth]
    fixed_rank = stack.fixed_rank[depth] + ranks[child]
    least_rss = stack.rss[depth] + stack.gains[depth, child]

    # A quick test, which pairs the RSS of the largest model with the penalty of the smallest.
    if not task.by_size:
        least_size = n_fixed + 1
        least_factor = task.factors[_LEAST_FROM_SIZE, least_size]
        least_cost = _linear_cost(task, fixed_rank, least_rss) * least_factor
        if not _would_enter(task, found, least_cost, least_size):
            return False

    # For each number of later terms dropped, pair the least shares with the most rank saved.
    n_later = n_free - child - 1
    shares = scratch.floats[_SORTED_SHARES]
    rank_changes = scratch.floats[_SORTED_RANK_CHANGES]
    for count in range(n_later):
        later = n_free - 1 - count
        _insert(shares, count, stack.shares[depth, later] + stack.pairs[depth, child, later])
        _insert(rank_changes, count, ranks[later] - ranks[later + 1])
    rss = stack.rss[depth] + stack.shares[depth, child] - stack.offset[depth]
    rank = fixed_rank + ranks[n_free] - ranks[child + 1]
    for n_dropped in range(n_later):
        size = n_fixed + n_later - n_dropped
        cost = _cost(task, rank, max(rss, least_rss), size)
        if _would_enter(task, found, cost, size):
            return True
        rss += shares[n_dropped]
        rank += int(rank_changes[n_dropped])
    return False


@_compilable
def _fold_pairs(stack: Stack, depth: int, term: int) -> None:
    """Move a term's pairs with later terms into their shares, for the children before it.

    Let a and b be 1 if each term of a pair is dropped, and 0 if not. A positive part uses
    ab >= a + b - 1. A negative part uses that -ab is at least any weighted mean of -a and -b. The
    weights chosen take from the larger share, whose term is the less likely to be dropped.
    """
    shares = stack.shares[depth]
    pairs = stack.pairs[depth, term]
    share = shares[term]
    offset = 0.0
    for later in range(term + 1, stack.n_free[depth]):
        part = pairs[later]
        if part < 0:
            to_equalise = (share - shares[later] - part) / 2
            taken = min(-part, max(0.0, to_equalise))
            share -= taken
            shares[later] += part + taken
        else:
            share += part
            shares[later] += part
            offset += part
    shares[term] = share
    stack.offset[depth] += offset


@_compilable
def _build_child(task: Task, stack: Stack, scratch: Scratch, depth: int, child: int) -> bool:
    """Put the child on the stack. Returns False if it would have no free terms."""
    free = stack.free[depth]
    n_free = stack.n_free[depth]
    ranks = stack.ranks[depth]

    # The later terms stay free, but for those that need the one dropped.
    chosen = scratch.integers[_CHOSEN]
    n_chosen = 0
    for later in range(child + 1, n_free):
        if not task.needs[free[later], free[child]]:
            chosen[n_chosen] = later
            n_chosen += 1
    if n_chosen == 0:
        return False

    # Leaving out the rows of the terms that become fixed projects those terms out.
    rows = stack.triangles[depth][ranks[child] : ranks[n_free] + 1]
    below = depth + 1
    _arrange(
        task,
        scratch,
        rows,
        free[:n_free],
        chosen[:n_chosen],
        stack.triangles[below],
        stack.free[below],
        stack.ranks[below],
    )
    _copy(stack.path[stack.n_fixed[depth] :], free, child)
    stack.n_free[below] = n_chosen
    stack.next_child[below] = n_chosen
    stack.n_fixed[below] = stack.n_fixed[depth] + child
    stack.fixed_rank[below] = stack.fixed_rank[depth] + ranks[child]
    return True


@_compilable
def _arrange(
    task: Task,
    scratch: Scratch,
    source: np.ndarray,
    source_terms: np.ndarray,
    chosen: np.ndarray,
    triangle: np.ndarray,
    terms: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Fill a node's `triangle`, `terms` and `ranks` from the `chosen` positions of the source."""
    starts = scratch.integers[_TERM_STARTS]
    starts[0] = 0
    for j in range(len(source_terms)):
        starts[j + 1] = starts[j] + task.widths[source_terms[j]]

    columns = scratch.integers[_SOURCE_COLUMNS]
    n_columns = 0
    for j in range(len(chosen)):
        terms[j] = source_terms[chosen[j]]
        for column in range(starts[chosen[j]], starts[chosen[j] + 1]):
            columns[n_columns] = column
            n_columns += 1
    columns[n_columns] = starts[len(source_terms)]  # the response

    for row in range(len(source)):
        for column in range(n_columns + 1):
            triangle[row, column] = source[row, columns[column]]
    _triangulate(task, triangle, len(source), terms, len(chosen), ranks)


@_compilable
def _triangulate(
    task: Task, matrix: np.ndarray, n_rows: int, terms: np.ndarray, n_terms: int, ranks: np.ndarray
) -> None:
    """Make the matrix triangular by Givens rotations, and fill in `ranks`.

    An aliased column takes no row. The length of the residual ends up below the last pivot's row.
    """
    response = _count_columns(task, terms, n_terms)
    row = 0
    column = 0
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
    """Rotate two rows, from `column` up to `stop`, so that `lower[column]` becomes zero."""
    length = sqrt(upper[column] ** 2 + lower[column] ** 2)
    if length > 0:
        cosine = upper[column] / length
        sine = lower[column] / length
        upper_rest = upper[column + 1 : stop]
        lower_rest = lower[column + 1 : stop]
        for k in range(stop - column - 1):
            above = upper_rest[k]
            below = lower_rest[k]
            upper_rest[k] = cosine * above + sine * below
            lower_rest[k] = cosine * below - sine * above
    upper[column] = length
    lower[column] = 0.0


@_compilable
def _count_columns(task: Task, terms: np.ndarray, n_terms: int) -> int:
    count = 0
    for j in range(n_terms):
        count += task.widths[terms[j]]
    return count


@_compilable
def _linear_cost(task: Task, rank: int, rss: float) -> float:
    return task.slopes[rank] * max(rss, task.rss_floor) + task.intercepts[rank]


@_compilable
def _cost(task: Task, rank: int, rss: float, size: int) -> float:
    return _linear_cost(task, rank, rss) * task.factors[_AT_SIZE, size]


@_compilable
def _would_enter(task: Task, found: Found, cost: float, size: int) -> bool:
    """Whether a model of this cost and size would displace one of the best so far."""
    if size > task.max_terms:
        return False
    if task.by_size:
        return cost < found.costs[size]
    return cost < found.costs[-1]


@_compilable
def _enter(task: Task, found: Found, cost: float, path: np.ndarray, size: int) -> None:
    """Record among the best the model whose terms are the first `size` of `path`."""
    n_terms = len(task.widths)
    if task.by_size:
        place = size
    else:
        place = len(found.costs) - 1
        while place > 0 and found.costs[place - 1] > cost:
            found.costs[place] = found.costs[place - 1]
            _copy(found.members[place], found.members[place - 1], n_terms)
            place -= 1
    found.costs[place] = cost
    for term in range(n_terms):
        found.members[place, term] = False
    for j in range(size):
        found.members[place, path[j]] = True


@_compilable
def _insert(ordered: np.ndarray, count: int, value: float) -> None:
    """Insert a value among the first `count` of `ordered`, which rise."""
    place = count
    while place > 0 and ordered[place - 1] > value:
        ordered[place] = ordered[place - 1]
        place -= 1
    ordered[place] = value


@_compilable
def _copy(target: np.ndarray, source: np.ndarray, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


# In the loops below, max(start, 0) tells numba that no index is negative, so it can vectorise them.


@_compilable
def _dot(first: np.ndarray, second: np.ndarray, start: int, stop: int) -> float:
    total = 0.0
    for k in range(max(start, 0), stop):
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


compiled_search: Callable[..., tuple[int, int]] | None = None
if HAS_NUMBA:
    try:
        compiled_search = njit(cache=True, **_OPTIONS)(search)
    except RuntimeError:  # numba has nowhere to write its cache
        compiled_search = njit(**_OPTIONS)(search)
