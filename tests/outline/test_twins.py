"""A twin does what its function does, wherever its pieces start and stop. Here even the smallest is compiled."""

import contextlib
import copy
import functools
import gc
import math
import sys
import traceback
import weakref

import numpy as np
import pytest
from oracle import agree, raises

import anfray as af
from tests.pieces import Bag, every_piece_pays, pieces_entered

pytestmark = pytest.mark.with_python
SCALE = 2.0


def opaque(value):
    return {0: value}[len(Bag())]


def outlined(*calls):
    """Turns a program into a test of itself, which fails if no piece of it was compiled."""

    def decorate(function):
        def test():
            with pieces_entered() as entries:
                for with_calls in False, True:
                    compiled = af.jit(function)
                    for args in (*calls, *calls):  # The second time, sites have retired, and the twin is another.
                        make_args = functools.partial(copy.deepcopy, tuple(args))
                        with every_piece_pays(even_with_calls_of_python=with_calls):
                            agree(compiled, function, make_args, error=getattr(args, "error", None))
            assert entries.total()

        return test

    return decorate


@outlined((7,), (0,), (30,))
def test_going_on_inside_nested_branches(n):
    total, log = 0, []
    for i in range(n):
        total += i
        if i % 2:
            total *= 2
            if i % 3 == 0:
                total -= 1
                log.append(opaque(total))
                total += 5
            elif i % 5 == 0:
                continue
            else:
                total += 1
            total %= 1000
        elif i == 20:
            break
        total += 3
    else:
        total = -total
    return total, log


@outlined((9,), (0,), (40,))
def test_a_while_loop_tests_once_for_each_trip(n):
    tests, trips, seen = np.zeros(1, int), 0, Bag()

    def goes_on(tests, trips, n):
        tests[0] += 1
        return trips < n

    while goes_on(tests, trips, n):
        trips += 1
        if trips % 4 == 0:
            seen.add(trips)
            continue
        if trips == 30:
            break
    else:
        seen.add(-1)
    while trips > 5:
        trips -= 2
        if trips == 7:
            seen.add(trips)
    return tests, trips, sorted(seen)


@outlined((np.arange(8.0), np.arange(12).reshape(6, 2)))
def test_loops_over_arrays_and_zips(a, m):
    seen, total = Bag(), 0.0
    for k, (x, row) in enumerate(zip(a, reversed(m), strict=False), 3):
        total += x * row[1] + k
    for k, (x, row) in enumerate(zip(a, reversed(m)), 3):  # noqa: B905
        total += x * row[1] + k
        if k % 2:
            seen.add(k)
            a[k - 2] = -1
    for j in range(20, -3, -4):
        total += j
        if j % 8 == 0:
            seen.add(j)
    return total, sorted(seen), j, k, x, row


@outlined((5,), (50,))
def test_returning_from_a_piece_runs_finally(n):
    total = 0
    try:
        for i in range(n):
            total += i
            for j in range(i):
                if j == 20:
                    return total + j
            if i == 2:
                print(opaque(i))
    finally:
        print(total * 2)
    return -1


@outlined((np.arange(6.0), 4), (np.arange(6.0), 9))
def test_a_handler_sees_the_variables_as_they_were(a, n):
    total, steps, small, u, is_odd = 0, 0, np.float32(1), a.copy(), False
    try:
        for i in range(n):
            steps += 1
            small, is_odd = small * 2, i % 2 == 1
            u = u + 1
            total += a[i]
            steps += 10
    except IndexError:
        return total, steps, small, is_odd, u, i
    return total


@outlined((np.arange(20) % 3,))
def test_try_inside_a_loop(counts):
    total, failures, passed = 0.0, 0, 0
    for count in counts:
        try:
            total += 1
            try:
                total += 6 / int(count)
                if count == 2:
                    continue
                total += counts[int(total)]
            except ZeroDivisionError:
                failures += 1
                total += counts[failures * 4]
            else:
                passed += 1
        except IndexError:
            failures += 100 if failures < 0 else 0
        total -= 2
    return total, failures, passed


@outlined(raises(ZeroDivisionError, 9), (3,))
def test_an_error_outside_the_try_is_not_caught(n):
    total = 0
    for i in range(n):
        total += 10 // (5 - i)
        try:
            total += 10 // i
            continue
        except ZeroDivisionError:
            print("caught", i)
    return total


@outlined((np.arange(4.0), 0))
def test_a_handler_reads_pythons_own_messages(a, zero):
    messages = []
    for i in range(5):
        try:
            if i == 0:
                a[0] = 1.5 / zero
            elif i == 1:
                a[1] = i // zero
            elif i == 2:
                a[2] = math.sqrt(zero - i)
            else:
                a[3] = a[i]
        except (ArithmeticError, ValueError, IndexError) as error:
            messages.append(error.args)
    return messages if sys.version_info < (3, 14) else len(messages)  # It has reworded them.


@outlined((np.arange(4.0),))
def test_a_manager_that_catches(a):
    for manager in contextlib.nullcontext(), contextlib.suppress(IndexError):
        u, count = a, 0
        with manager:
            for i in range(4 + isinstance(manager, contextlib.suppress)):
                u, count = u * 2, count + 1
                u[i] = 0
        print(u, count)


@outlined((True,), raises(UnboundLocalError, False))
def test_variables_that_may_be_unbound(flag):
    if opaque(flag):
        x = 1.5
    y = np.ones(3) * 2 + 1
    return y * x + 1


@outlined((4,))
def test_closures_and_generator_expressions_see_assignments(n):
    k, step = 1, 0
    lazily = (k * e for e in opaque(range(9)))

    def bump():
        nonlocal step
        step = opaque(step) + 100

    found = []
    for i in range(n):
        k = k * 2 + i
        step += 1
        if i % 2:
            bump()
            found.append(next(lazily))
    k = k * 3 + 1
    return found, next(lazily), step


def rescale():
    global SCALE
    SCALE = 5 - opaque(SCALE)


@outlined((np.ones(3),))
def test_what_python_changes_is_read_again(a):
    total = 0.0
    for i in range(8):
        total += a[0] * SCALE
        if i % 4 == 0:
            rescale()
            opaque(a)[0] += 1
    return total


@outlined((6,))
def test_a_variable_that_python_gives_another_type(n):
    x, total = 1, 0
    for i in range(n):
        total = total + x * 2
        if i % 2:
            x = opaque([1.5, np.ones(2), np.ma.ones(2)][i // 2])
    return np.asarray(total)


@outlined((np.zeros(0),), (np.ones(2),))
def test_python_numbers_stay_python_numbers(a):
    total = 0.0
    for x in a:
        total += x
    return str((opaque(total) * np.ones(1, np.float32)).dtype), repr(total)


def peaks(u, count):
    for frame in range(count):
        for i in range(1, len(u)):
            u[i] += u[i - 1] * 0.5
        if frame % 2:
            received = yield u.max()
            u[0] = received or 0
    return count * 2


@outlined((np.ones(4),))
def test_generators(u):
    source = peaks(u, 6)
    found = [next(source), source.send(3.0), next(source)]
    try:
        next(source)
    except StopIteration as stop:
        return found, stop.value


def announcing(count):
    try:
        yield from range(count)
    finally:
        print("closed")


@outlined((5,))
def test_a_generator_is_closed_when_its_loop_is_left(n):
    for i in announcing(n):
        n = n * 2 + i
        if i == 2:
            break
    print("after", n)


class Base:
    def step(self, x):
        return x + 1


class Derived(Base):
    def __init__(self):
        self.__rate = 3

    def step(self, x, /, extra=2, *rest, scale=1, **options):
        __private = opaque(x) * self.__rate
        for _ in range(3):
            __private = super().step(__private) + extra * scale
        return __private, rest, options

    __call__ = step


@outlined((2,))
def test_methods_and_other_callables(x):
    model = Derived()
    return model.step(x), model(x, 5, 6, scale=2, other=1), functools.partial(model.step, scale=3)(x)


@outlined((3, "b"), (0, "z"))
def test_match_classes_and_the_names_of_what_is_defined_inside(n, word):
    class Local:
        size = n * 2

        def method(self):
            return n

    def inner(y: int = n + 1):
        """Kept."""

    match opaque((n, word)):
        case (0, other):
            n = len(other) * 7 + n
        case (count, "b") if count > 1:
            for i in range(count):
                n += i
    try:
        raise KeyError(n * 2)
    except KeyError as error:
        n += error.args[0] * 2
    return Local.size, Local().method(), Local.__qualname__, inner.__qualname__, inner.__doc__, inner.__defaults__


def summed(n):
    total = 0
    for i in range(n):
        total += i
    return total


@outlined((5,))
def test_locals_shows_only_the_functions_own_variables(n):
    total = summed(n) * 2
    n = unused = total + 1
    return dict(sorted(locals().items())), dir(), eval("unused")


@outlined((np.ones(3),), (np.ones(9),))
def test_a_break_that_only_a_later_version_reaches(a):
    total, seen = 0.0, Bag()
    for i in range(6):
        total += a[0] * i
        with np.errstate(all="ignore"):
            if len(a) > 5 and i == 3:
                break
        if i == 1:
            seen.add(i)
    else:
        total = -total
    return total


@outlined(raises(KeyError, 5))
def test_a_bare_raise_in_a_loop_of_a_handler(n):
    try:
        return {}[opaque(n)]
    except KeyError:
        for i in range(n):
            n += i
            if i == 3:
                raise


@outlined((4,))
def test_what_is_stored_in_locals_lasts_where_it_does_in_python(n):
    locals()["added"] = n
    for i in range(n):
        n += i
    return locals().get("added"), n


def leaking(out, n):
    k = 0
    out.append(k * e for e in opaque([1]))
    for i in range(9):
        k = k + 10 // (n - i)


@outlined((3,))
def test_a_generator_expression_that_outlives_a_failure(n):
    with contextlib.suppress(ZeroDivisionError):
        leaking(out := [], n)
    return list(out[0])


class Private:
    def count(self, n):
        __total = opaque(0)

        def add():
            nonlocal __total
            opaque(0)
            for i in range(n):
                __total += i

        add()
        return __total


@outlined((5,))
def test_a_private_name_in_a_closure(n):
    return Private().count(n)


@pytest.mark.parametrize("strict", [False, True])
def test_an_error_has_the_context_that_python_gives_it(strict):
    compiled = af.jit(lambda a: a[int(a[0])], strict=strict)
    for _ in range(4):  # The last ones take the native entry.
        try:
            raise KeyError("first")
        except KeyError as first:
            with pytest.raises(IndexError) as caught:
                compiled(np.full(2, 7))
            assert caught.value.__context__ is first and not caught.value.__suppress_context__


def test_a_traceback_has_the_users_frames():
    def failing(a):
        opaque(a)
        for i in range(9):
            a[i] = 1

    with pytest.raises(IndexError) as caught:
        af.jit(failing)(np.zeros(3))
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.name, last.line) == ("failing", "a[i] = 1")


def test_an_error_in_pythons_part_has_no_context():
    def failing():
        return int(opaque("x"))

    with pytest.raises(ValueError, match="invalid literal") as caught:
        af.jit(failing)()
    assert caught.value.__context__ is None


def test_nothing_keeps_the_arguments_or_the_function_alive():
    def smooth(a):
        weights = opaque(a) * 2

        def inner(k):
            return summed(k) + weights[0]

        for i in range(len(a)):
            a[i] += inner(i)
            if i == 3:
                print(opaque(i), file=sys.stderr)

    compiled, a = af.jit(smooth), np.ones(9)
    compiled(a)
    array, function = weakref.ref(a), weakref.ref(compiled)
    del a
    gc.collect()
    assert array() is None
    del compiled
    gc.collect()
    assert function() is None
