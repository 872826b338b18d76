"""A runtime's calls in flight: a bounded queue of futures that can be cancelled while they run."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from anfray.api.errors import DeviceError
from anfray.runtime.calls.transport import Cancellation
from anfray.runtime.ordering import BORROWS, Claim, Use

MAX_IN_FLIGHT = 32
STOP_SECONDS = 2.0  # How long a cancel waits for the work to stop. A library call cannot be cut short.
_IDLE_SECONDS = 10.0


class Threads:
    """Runs each task at once, on an idle thread or a new one. Unlike an executor's, they never hold up an exit."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.forget()

    def forget(self) -> None:
        """After a fork, which leaves no threads."""
        self._lock = threading.Lock()
        self._idle: list[queue.SimpleQueue[Callable[[], None]]] = []

    def start(self, task: Callable[[], None]) -> None:
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name=self._name, daemon=True).start()
        inbox.put(task)

    def _serve(self, inbox: queue.SimpleQueue[Callable[[], None]]) -> None:
        while True:
            try:
                inbox.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        return
            else:
                with self._lock:
                    self._idle.append(inbox)


class Job(NamedTuple):
    work: Callable[[Cancellation], Any]
    uses: Sequence[Use]
    rebinds: bool


class CallFuture(Future[Any]):
    """To its base class it stays pending until the work ends, since only a pending future can be cancelled."""

    def __init__(self) -> None:
        super().__init__()
        self._cancellation = Cancellation()
        self._began, self._starter = False, threading.get_ident()
        self._ended = threading.Event()

    def running(self) -> bool:
        return self._began and not self.done()

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        self._cancellation.request()
        BORROWS.wake()
        self._ended.wait(STOP_SECONDS)
        return True


class Jobs:
    def __init__(self, report_depth: Callable[[int], None]) -> None:
        self._report_depth = report_depth
        self.closed = False
        self._changed = threading.Condition()
        self._in_flight: set[CallFuture] = set()
        self._unsettled: set[Future[Any]] = set()  # A call leaves the queue first, as its callbacks may submit more.
        self._threads = Threads("anfray-call")

    def start(self, job: Job) -> Future[Any]:
        """Blocks while the queue is full."""
        with self._changed:
            future, claim = self._admit(job)
            self._unsettled.add(future)
        future.add_done_callback(self._settled)
        self._threads.start(lambda: settle(future, lambda: self._perform(job, future, claim)))
        return future

    def run(self, job: Job, here: bool) -> Any:
        if here:
            return self._perform(job, *self._admit(job))
        future = self.start(job)
        try:
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise
        finally:
            del future  # Or the exception would keep itself and the arguments alive, through this frame.

    def finished(self, work: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        settle(future, work)
        return future

    def cancel_started_by(self, thread: int) -> None:
        with self._changed:
            futures = [future for future in self._in_flight if future._starter == thread]
        for future in futures:
            future._cancellation.request()

    def cancel_all(self) -> None:
        with self._changed:
            futures = list(self._in_flight)
        for future in futures:
            future._cancellation.request()
        for future in futures:
            future.cancel()

    def close(self) -> None:
        try:
            with self._changed:
                self.closed = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self._in_flight and not self._unsettled)
        except KeyboardInterrupt:
            self.cancel_all()
            raise

    def _settled(self, future: Future[Any]) -> None:
        with self._changed:
            self._unsettled.discard(future)
            self._changed.notify_all()

    def _admit(self, job: Job) -> tuple[CallFuture, Claim]:
        future = CallFuture()
        with self._changed:
            self._changed.wait_for(lambda: self.closed or len(self._in_flight) < MAX_IN_FLIGHT or BORROWS.inside_call)
            if self.closed and not BORROWS.inside_call:  # Closing waits for a call, so also for its pieces.
                raise DeviceError("the runtime is closed")
            self._in_flight.add(future)
            self._report_depth(len(self._in_flight))
            return future, BORROWS.claim(job.uses, job.rebinds)

    def _perform(self, job: Job, future: CallFuture, claim: Claim) -> Any:
        try:
            with BORROWS.turn(claim, future._cancellation.requested):
                future._began = True
                return job.work(future._cancellation)
        finally:
            future._ended.set()
            with self._changed:
                self._in_flight.discard(future)
                self._report_depth(len(self._in_flight))
                self._changed.notify_all()


def settle(future: Future[Any], work: Callable[[], Any]) -> None:
    try:
        result = work()
    except BaseException as error:
        if future.set_running_or_notify_cancel():
            future.set_exception(error)
    else:
        if future.set_running_or_notify_cancel():
            future.set_result(result)
