"""A call's prints, summaries and changes to the caller's variables: each happens once, however often it is run."""

from __future__ import annotations

from typing import Any

from anfray.boundary.reconstruct import Changes, Invoke
from anfray.runtime.calls.remarks import Remarks
from anfray.runtime.invocation import Invocation


class HostActions:
    """Actions come in program order, so a count tells which of them an earlier attempt has performed."""

    def __init__(self, invocation: Invocation) -> None:
        self._perform, self._reconstructions = invocation.host, invocation.reconstructions
        self.remarks = Remarks()
        self._reached = self._performed = 0
        self._failure: tuple[int, Exception] | None = None
        self._rebindings: dict[int, tuple[Any, ...]] = {}  # The latest values of each such action.

    def __call__(self, action: int, values: tuple[Any, ...]) -> None:
        made = self._reconstructions and self._reconstructions.actions[action]
        if isinstance(made, Changes) and made.overwrites:  # A device leaves some of these out, so they are not counted.
            if self.catching_up:
                return
            self._perform(action, values)
        elif not self._perform_once(action, values):
            return
        if made is not None and not isinstance(made, Invoke):
            self._rebindings[action] = values

    def _perform_once(self, action: int, values: tuple[Any, ...]) -> bool:
        self._reached += 1
        if self._reached <= self._performed:
            if self._failure is not None and self._failure[0] == self._reached:
                raise self._failure[1]
            return False
        self._performed = self._reached
        try:
            self._perform(action, values)
        except Exception as error:
            self._failure = self._reached, error
            raise
        return True

    def latest_values(self, action: int) -> tuple[Any, ...]:
        return self._rebindings.get(action, ())

    @property
    def catching_up(self) -> bool:
        return self._reached < self._performed

    def rewind(self) -> None:
        """For a new attempt."""
        self.remarks.rewind()
        self._reached = 0
