"""Making a list or a dict the program's own again, after a pause has turned it into one of Python's."""

from __future__ import annotations

from typing import Any

from anfray.frontend.builder import Builder
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import each
from anfray.frontend.library.runtime_lists import new_list
from anfray.frontend.values.base import Value
from anfray.frontend.values.containers import empty_dict
from anfray.frontend.values.protocols import get_attribute, set_item
from anfray.frontend.values.types import class_of


def made_again(b: Builder, given: Value, number: int) -> Value:
    """Item by item, as a copy would be of the same kind, and native code is slower on Python's containers."""
    b.site = "made again", number
    b.guesses.kinds.kind(b.site)
    if class_of(given) is list:
        made: Any = new_list(b, ())
        loops.for_each(b, given, lambda item: made.append(b, item), loops.LoopInfo())
    else:
        made, pairs = empty_dict(b), b.call(get_attribute(b, given, "items"))
        loops.for_each(b, pairs, lambda x: each(b, [x], lambda pair: set_item(b, made, *pair)), loops.LoopInfo())
    b.site = None
    return made
