"""The errors that users see, and the source locations that they carry."""

from __future__ import annotations

import linecache
from types import TracebackType
from typing import Any, NamedTuple

# The advice for what only Python can do.
MOVE_IT_OUT = "move it out of the innermost loop or, where all must compile, out of the function"


class Location(NamedTuple):
    """A line of the user's code, and the line that called its function."""

    filename: str
    line: int
    function: str = ""
    caller: Location | None = None

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.filename, self.line).strip()

    def stack(self) -> list[Location]:
        """This location, then its callers."""
        frames = [self]
        while (caller := frames[-1].caller) is not None:
            frames.append(caller)
        return frames


class CompileError(Exception):
    """anfray refuses to compile a construct, rather than risk a different answer."""

    def __init__(self, problem: str, advice: str, location: Location) -> None:
        super().__init__(problem, advice, location)
        self.filename = location.filename
        self.lineno = location.line

    def __str__(self) -> str:
        problem, advice, location = self.args
        lines = [f"{location}: {problem}"]
        if location.text:
            lines.append(f"    {location.text}")
        lines += [f"  called from {caller}" for caller in location.stack()[1:6]]
        return "\n".join([*lines, f"Try: {advice}"])


class PerformanceWarning(UserWarning):
    """None of a function is compiled, or work that was placed on a device runs in Python."""


class DeviceError(RuntimeError):
    """A device is missing, lost or out of memory."""


class Refusal(Exception):
    """A CompileError raised by code that does not know the line. The front end adds it."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(problem, advice)
        self.problem = problem
        self.advice = advice


class TooLittleWork(CompileError):
    """Compiled code would cost more than it saves."""


class StartedOver(CompileError):
    """A call met a value that compiled code cannot hold. Pieces of the function would meet it too."""


# A note on the error of a call that has changed nothing, and that met what only Python can do.
MAY_START_OVER = "Python would now run this call, if it were a plain call of a jitted function that is not strict."


def may_start_over(error: BaseException) -> bool:
    return MAY_START_OVER in getattr(error, "__notes__", ())


class LeftToPython(Exception):
    """Nothing has changed, and Python must run. It `is_new` if compiling was just tried, and was refused."""

    def __init__(self, reason: CompileError, *, is_new: bool) -> None:
        self.reason, self.is_new = reason, is_new


def located(error: Exception, location: Location) -> CompileError:
    """A refusal as a CompileError, at its own line if it has one."""
    return error if isinstance(error, CompileError) else CompileError(*error.args, location)  # type: ignore[call-arg]


class UserRaise(Exception):
    """The program reached a `raise`. The caller's process builds the exception, as only it has the user's classes."""

    def __init__(self, action: int, values: tuple[Any, ...]) -> None:
        super().__init__(action, values)
        self.action = action
        self.values = values


class Fault(Exception):
    """An exception of the running program, on its way from a device to the caller. It can be pickled."""

    def __init__(self, error: BaseException, location: Location) -> None:
        super().__init__(error, location)
        self.error = error
        self.location = location


def name_line(error: BaseException, location: Location) -> BaseException:
    """Add the user's line to the message of `error`, where the message is plain text."""
    if len(error.args) == 1 and isinstance(error.args[0], str) and not isinstance(error, KeyError):
        error.args = (f"{error.args[0].rstrip()} ({location})",)
    return error


def traceback_at(location: Location) -> TracebackType | None:
    """The traceback that uncompiled code would have left at `location`."""
    traceback = None
    for frame in location.stack():
        code = compile("raise LookupError", frame.filename, "exec")
        try:
            exec(code.replace(co_name=frame.function, co_firstlineno=frame.line), {})
        except LookupError as raised:
            assert raised.__traceback__ is not None and raised.__traceback__.tb_next is not None
            # With no instruction named, Python underlines no part of the user's line.
            traceback = TracebackType(traceback, raised.__traceback__.tb_next.tb_frame, -1, frame.line)
    return traceback
