"""What the type rules claim about the strides of views, which native code trusts."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from anfray.ir.indices import RUN_TIME, WHOLE, Slice
from anfray.ir.types import covers, type_of_array, with_run_time_dims
from anfray.ops import views
from anfray.ops.arrays import empty_in_order

BOUNDS = st.none() | st.integers(-5, 5)


def hidden(draw, value, values, marker):
    """The value as an attribute, or as one that only the run time knows."""
    if value is None or draw(st.integers(0, 3)):
        return value
    values.append(value)
    return marker


def draw_view(draw, array, values):
    index = []
    for size in array.shape:
        if not draw(st.integers(0, 5)):
            index.append(None)
        if size and not draw(st.integers(0, 3)):
            index.append(hidden(draw, draw(st.integers(-size, size - 1)), values, RUN_TIME))
        elif draw(st.booleans()):
            index.append(WHOLE)
        else:
            bounds = draw(BOUNDS), draw(BOUNDS), draw(st.sampled_from([1, 1, 1, -1, 2]))
            index.append(Slice(*(hidden(draw, bound, values, RUN_TIME) for bound in bounds)))
    return views.view, {"index": tuple(index)}


def draw_transpose(draw, array, values):
    return views.transpose, {"axes": tuple(draw(st.permutations(range(array.ndim))))}


def draw_reshape(draw, array, values):
    cut = draw(st.integers(0, array.ndim))
    merged = [*array.shape[:cut], int(np.prod(array.shape[cut:]))]
    shape = draw(st.sampled_from([merged, [1, *array.shape], array.shape[::-1], [-1]]))
    shape = tuple(hidden(draw, size, values, None) for size in shape)
    return views.reshape, {"shape": shape, "dense": draw(st.booleans())}


def draw_broadcast(draw, array, values):
    shape = [2] * draw(st.integers(0, 1)) + [draw(st.integers(1, 2)) if size == 1 else size for size in array.shape]
    return views.broadcast_to, {"shape": tuple(hidden(draw, size, values, None) for size in shape)}


def draw_diagonal(draw, array, values):
    return (views.diagonal, {"writable": draw(st.booleans())}) if array.ndim > 1 else draw_view(draw, array, values)


STEPS = [draw_view, draw_view, draw_view, draw_transpose, draw_reshape, draw_broadcast, draw_diagonal]


@settings(max_examples=1000, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_chain_of_views_is_laid_out_as_its_types_say(data):
    draw = data.draw
    shape = draw(st.lists(st.sampled_from([0, 1, 1, 2, 2, 3, 3, 4]), max_size=4))
    array = empty_in_order(shape, np.dtype("f4"), tuple(draw(st.permutations(range(len(shape))))))
    type_ = type_of_array(array)
    if draw(st.booleans()):
        type_ = with_run_time_dims(type_)
    elif draw(st.booleans()):
        type_ = replace(type_, shape=tuple(None if draw(st.booleans()) else size for size in shape))
    for _ in range(draw(st.integers(1, 4))):
        values = []
        op, attrs = draw(st.sampled_from(STEPS))(draw, array, values)
        type_, array = op.infer(type_, **attrs), op.run(array, *values, **attrs)
        assert covers(type_, type_of_array(array)), (op.name, attrs, str(type_), array.shape, array.strides)
        assert array.size == 0 or type_.writable in (None, array.flags.writeable)
