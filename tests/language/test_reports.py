"""Log records and warnings name the line that Python would."""

import contextlib
import logging
import warnings

import numpy as np
import pytest
from oracle import refused

import anfray as af

LOGGER = logging.getLogger(__name__)


@pytest.fixture(params=[False, True], ids=["in process", "on Ray"], scope="module")
def runtime(request):
    with af.Runtime(["CPU"]) if request.param else contextlib.nullcontext():
        yield


def note(x, level):
    LOGGER.warning("x=%s", x, stacklevel=level)
    warnings.warn(f"x={x}", DeprecationWarning, level)


def step(x, level):
    logging.error("root")
    note(x, level)
    LOGGER.log(logging.ERROR, "with more", exc_info=True, extra={"x": x})


def reports(function, level, caplog):
    caplog.clear()
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            raise KeyError
        except KeyError:
            function(1.5, level)
    records = [(r.pathname, r.lineno, r.funcName, r.module, r.message, (r.exc_info or "_")[0]) for r in caplog.records]
    return records, [(each.filename, each.lineno, each.category, str(each.message)) for each in warned]


@pytest.mark.parametrize("level", [1, 2, 3])
def test_the_line_is_pythons(runtime, caplog, level):
    assert reports(af.jit(step, strict=True), level, caplog) == reports(step, level, caplog)


def test_filters_see_the_users_module(runtime):
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", module=__name__)
        with pytest.raises(DeprecationWarning):
            af.jit(note, strict=True)(1.0, 1)


class Named:
    def __init__(self, name):
        self.name, self.shown = name, 0

    def __str__(self):
        return self.name.upper()


class Tallied(Named):
    def __str__(self):
        self.shown += 1
        return self.name


def logs(item, data):
    LOGGER.warning("%s %s", item, data)  # here


def test_a_record_holds_the_callers_object(caplog):
    item = Named("a")
    af.jit(logs, strict=True)(item, np.ones(1))
    assert caplog.messages == ["A [1.]"]
    assert caplog.records[0].args[0] is item


def test_what_python_may_or_may_not_show_must_change_nothing():
    refused(logs, Tallied("a"), 1, match="changes something")


def test_there_is_no_stack_to_show():
    def work():
        LOGGER.info("here", stack_info=True)  # here

    refused(work, match="stack_info")
