"""Polyfills for `heapq` and `bisect`. They compare the same items as Python's, so that ties end up where they would."""

from __future__ import annotations

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False
import bisect
import heapq
import operator

from anfray.boundary.containers import swap
from anfray.frontend.library.polyfills import polyfill


@polyfill()
def _require_list(heap):
    if not isinstance(heap, list):
        raise TypeError("a heap must be a list")


@polyfill()
def _rise(heap, position, top):
    while position > top:
        parent = (position - 1) >> 1
        if not heap[position] < heap[parent]:
            break
        swap(heap, position, parent)
        position = parent


@polyfill()
def _sink(heap, top):
    """All the way down and then up again, which takes fewer comparisons than stopping on the way."""
    size, position, child = len(heap), top, 2 * top + 1
    while child < size:
        if child + 1 < size:
            child += not heap[child] < heap[child + 1]
        swap(heap, position, child)
        position, child = child, 2 * child + 1
    _rise(heap, position, top)


@polyfill(heapq.heappush)
def _push(heap, item, /):
    _require_list(heap)
    heap.append(item)
    _rise(heap, len(heap) - 1, 0)


@polyfill(heapq.heappop)
def _pop(heap, /):
    _require_list(heap)
    swap(heap, 0, -1)
    least = heap.pop()
    _sink(heap, 0)
    return least


@polyfill(heapq.heapreplace)
def _replace(heap, item, /):
    _require_list(heap)
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


@polyfill(heapq.heappushpop)
def _push_and_pop(heap, item, /):
    _require_list(heap)
    return _replace(heap, item) if heap and heap[0] < item else item


@polyfill(heapq.heapify)
def _heapify(heap, /):
    _require_list(heap)
    top = len(heap) // 2
    while top > 0:
        top -= 1
        _sink(heap, top)


@polyfill()
def _place_of(items, item, low, high, key, is_after_equals):
    low, high = operator.index(low), len(items) if high is None else operator.index(high)
    if low < 0:
        raise ValueError("lo must be non-negative")
    if high == -1:
        high = len(items)
    while low < high:
        middle = low + ((high - low) >> 1)
        other = items[middle] if key is None else key(items[middle])
        if (not item < other) if is_after_equals else other < item:
            low = middle + 1
        else:
            high = middle
    return low


@polyfill(bisect.bisect_left)
def _bisect_left(a, x, lo=0, hi=None, *, key=None):
    return _place_of(a, x, lo, hi, key, False)


@polyfill(bisect.bisect_right)
def _bisect_right(a, x, lo=0, hi=None, *, key=None):
    return _place_of(a, x, lo, hi, key, True)


@polyfill(bisect.insort_left)
def _insort_left(a, x, lo=0, hi=None, *, key=None):
    a.insert(_place_of(a, x if key is None else key(x), lo, hi, key, False), x)


@polyfill(bisect.insort_right)
def _insort_right(a, x, lo=0, hi=None, *, key=None):
    a.insert(_place_of(a, x if key is None else key(x), lo, hi, key, True), x)
