"""A submitted call of a function that Python runs. Its compiled pieces are calls of their own, on the same runtime."""

from __future__ import annotations

import contextvars
import ctypes
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from anfray.runtime.calls.transport import Cancellation
from anfray.runtime.jobs import Job
from anfray.runtime.ordering import Use

if TYPE_CHECKING:
    from anfray.runtime.runtime import Runtime

# The Runtime of the job that this thread runs.
SERVING: contextvars.ContextVar[Runtime | None] = contextvars.ContextVar("serving", default=None)
_EVERYTHING = Use(0, sys.maxsize, written=True)  # Python may change anything.
_REPEAT_SECONDS = 0.25


class _Interrupted(BaseException):
    """Like KeyboardInterrupt, it passes an `except Exception`."""


def _is_cleaning_up(thread: int) -> bool:
    """Whether it is in a `finally`, an `except` or an `__exit__` because it was interrupted."""
    handled: Any = sys._current_exceptions().get(thread)
    error = handled[1] if isinstance(handled, tuple) else handled  # A tuple before Python 3.12.
    while error is not None and not isinstance(error, _Interrupted):
        error = error.__context__
    return error is not None


def python_job(runtime: Runtime, call: Callable[[], Any]) -> Job:
    context = contextvars.copy_context()  # It has NumPy's error state.
    context.run(SERVING.set, runtime)

    def work(cancellation: Cancellation) -> Any:
        thread, lock, is_running = ctypes.c_ulong(threading.get_ident()), threading.Lock(), True

        def interrupt() -> None:  # As Ctrl-C does to the main thread. Python's code polls no flag.
            with lock:
                if not is_running:
                    return
                if not _is_cleaning_up(thread.value):
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Interrupted))
                    runtime._jobs.cancel_started_by(thread.value)
            again = threading.Timer(_REPEAT_SECONDS, interrupt)  # It may land in a finaliser, which swallows it.
            again.daemon = True
            again.start()

        try:
            cancellation.wake = interrupt
            cancellation.check()
            return context.run(call)
        except _Interrupted:
            raise CancelledError from None
        finally:
            with lock:
                is_running = False
                # An interrupt may be pending, so replace it and catch that. After withdrawing one, Python 3.11 would
                # look for it for ever, and hang under any profiler or debugger.
                try:
                    while True:
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Interrupted))
                except _Interrupted:
                    pass

    return Job(work, [_EVERYTHING], rebinds=True)
