"""The arrays that stay on devices, as the driver sees them. Each has a backup, from which a lost one is made again."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from anfray.api.errors import DeviceError, Fault
from anfray.api.targets import Target
from anfray.runtime.arrays import DeviceArray, Holding
from anfray.runtime.calls.transit import with_private_arrays
from anfray.runtime.calls.transport import Cancellation
from anfray.runtime.cluster.actors import Actor, answer
from anfray.runtime.cluster.backups import Backup, Copy, FileSource, Held, Outcome, Record, history
from anfray.runtime.cluster.mirrors import Mirrors
from anfray.runtime.cluster.remote_arrays import RemoteArray
from anfray.runtime.cluster.router import Router
from anfray.runtime.device_files import Reader, Writer
from anfray.runtime.events import HOST, EventBus, Moved
from anfray.runtime.layout import Array, Window, dense_copy, window_of
from anfray.vm.program import Program

T = TypeVar("T")


class Keeper(Protocol):
    """What this needs of the transport."""

    emit: EventBus

    def check_open(self) -> None: ...

    def persist(self, attempt: Callable[[], T]) -> T: ...

    def actor_for(self, target: Target, cancellation: Cancellation) -> Actor: ...

    def replay(self, program: Program, inputs: list[Any], cancellation: Cancellation, depth_limit: int) -> None: ...


class RemoteHolding(Holding):
    keeper: Keeper
    target: Target

    def __init__(self, residents: Residents, target: Target, form: Window) -> None:
        self.keeper, self.target, self.form = residents.keeper, target, form
        # Only `Residents` sets these. There is no backup while records are replayed, after a last use, or once closed.
        self.backup: Backup | None = None
        self.placement: RemoteArray | None = None
        self._residents = residents

    @property
    def intact(self) -> bool:
        return (placement := self.placement) is not None and placement.actor.lost is None

    def held(self) -> Held:
        assert self.backup is not None
        return Held(self.backup, self.target, self.form)

    def locate(self) -> RemoteArray:
        return self._residents.locate([self], Cancellation())[self]

    def fetch(self) -> Array:
        def attempt() -> Array:
            if not self.intact and type(self.backup) is Copy:  # There is no need to wait for a new actor.
                return dense_copy(self.backup.array())
            array = self.locate().fetch()
            self.keeper.emit(Moved(str(self.target), HOST, 1, array.nbytes))
            return array

        return self.keeper.persist(attempt)

    def store(self, array: Array) -> None:
        self.keeper.check_open()
        self._residents.update(self, Copy(array), None)
        self.keeper.persist(self.locate)

    def write(self, write: Writer) -> None:
        def attempt() -> None:
            placement = self.locate()
            answer(placement.actor, placement.actor.ask("write_resident", placement.key, write))

        self.keeper.persist(attempt)

    def checksum(self) -> bytes:
        """Of the array as the last finished call left it, though another may be writing it."""
        return self.backup.checksum if isinstance(self.backup, Copy | FileSource) else super().checksum()


class Residents:
    def __init__(self, keeper: Keeper, router: Router) -> None:
        self.keeper, self.router = keeper, router
        self._holdings: WeakSet[RemoteHolding] = WeakSet()
        self._changing = threading.RLock()  # A backup and its placement change together.
        self._replaying = threading.Lock()
        self._mirrors = Mirrors(keeper, router)

    def close(self) -> None:
        with self._changing:
            for holding in self._holdings:
                self.update(holding, None, None)

    def hold(self, array: Array, target: Target) -> RemoteHolding:
        self.keeper.check_open()
        backup = Copy(array)
        holding = self._add(target, window_of(backup.array(), 0))
        self.update(holding, backup, None)
        self.keeper.persist(holding.locate)
        return holding

    def hold_shards(self, shard: Callable[[int], Array], devices: Sequence[Target]) -> list[Holding]:
        def attempt() -> list[Holding]:
            placed = []
            for rank, target in enumerate(devices):
                placement = RemoteArray(self.router, self.keeper.actor_for(target, Cancellation()))
                placement.store(array := shard(rank))
                self.keeper.emit(Moved(HOST, str(target), 1, array.nbytes))
                placed.append(self.adopt(target, window_of(array, 0), placement, None))
            self.back_up_shards(placed, devices)
            return list(placed)

        return self.keeper.persist(attempt)

    def adopt(self, target: Target, form: Window, placement: RemoteArray, backup: Backup | None) -> RemoteHolding:
        self.update(holding := self._add(target, form), backup, placement)
        return holding

    def back_up_shards(self, shards: Sequence[RemoteHolding], devices: Sequence[Target]) -> None:
        if len(devices) > 1:
            self._mirrors.back_up(shards, devices)
        for shard in shards if len(devices) == 1 else ():
            shard.backup = Copy(shard.locate().fetch())

    def read_on(self, target: Target, read: Reader) -> RemoteHolding:
        placement, form, checksum = self.keeper.persist(lambda: self._read(target, read, Cancellation()))
        return self.adopt(target, form, placement, FileSource(read, checksum))

    def _add(self, target: Target, form: Window) -> RemoteHolding:
        holding = RemoteHolding(self, target, form)
        with self._changing:
            self._holdings.add(holding)
        return holding

    def update(self, holding: RemoteHolding, backup: Backup | None, placement: RemoteArray | None) -> None:
        """With no placement, what the device has is given up, and the backup is used when it is next needed."""
        with self._changing:
            holding.backup, holding.placement = backup, placement

    def locate(self, holdings: Iterable[RemoteHolding], cancellation: Cancellation) -> dict[RemoteHolding, RemoteArray]:
        """Where they lie, once the lost ones have been made again. The caller has the use of them all."""
        holdings = list(holdings)
        self._mirrors.mend()
        if any(not each.intact and type(each.backup) is Outcome for each in holdings):
            with self._replaying:
                self._replay(holdings, cancellation)
        for each in holdings:
            if not each.intact and isinstance(each.backup, Copy | FileSource):
                self._adopt({each.backup: self._place(each.held(), cancellation)}, [each])
            elif not each.intact:
                self._mirrors.check(each)
        self.keeper.check_open()
        return {each: each.placement for each in holdings if each.placement is not None}

    def _adopt(self, made: Mapping[Backup, RemoteArray], holdings: Iterable[RemoteHolding]) -> None:
        with self._changing:
            for holding in holdings:
                if not holding.intact and holding.backup is not None and holding.backup in made:
                    holding.placement = made[holding.backup]

    def _read(self, target: Target, read: Reader, cancellation: Cancellation) -> tuple[RemoteArray, Window, bytes]:
        placement = RemoteArray(self.router, self.keeper.actor_for(target, cancellation))
        pending = placement.actor.ask("read_resident", placement.key, read)
        form, checksum = answer(placement.actor, pending, cancellation.check)
        return placement, form, checksum

    def _place(self, held: Held, cancellation: Cancellation) -> RemoteArray:
        if type(held.backup) is FileSource:
            placement, _, checksum = self._read(held.target, held.backup.read, cancellation)
            if checksum != held.backup.checksum:
                raise DeviceError(f"{held.target} has lost an array, and the file that it read it from has changed")
            return placement
        assert type(held.backup) is Copy
        placement = RemoteArray(self.router, self.keeper.actor_for(held.target, cancellation))
        array = held.backup.array()
        placement.store(array)
        self.keeper.emit(Moved(HOST, str(held.target), 1, array.nbytes))
        return placement

    def _replay(self, holdings: list[RemoteHolding], cancellation: Cancellation) -> None:
        """Run the records again, on arrays of their own. Any lost array that this happens to make is kept too."""
        records = history(each.held().backup for each in holdings if not each.intact)
        overwritten = {held.backup for record in records for held in record.written.values()}
        intact = ((each.backup, each.placement) for each in holdings if each.intact)
        made = {backup: place for backup, place in intact if backup and place and backup not in overwritten}
        for record in records:
            self._replay_one(record, made, cancellation)
        self._adopt(made, self._holdings)

    def _replay_one(self, record: Record, made: dict[Backup, RemoteArray], cancellation: Cancellation) -> None:
        arrays: dict[Backup, DeviceArray] = {}
        for held in record.held():
            if held.backup not in made:
                made[held.backup] = self._place(held, cancellation)
            scratch = RemoteHolding(self, held.target, held.form)
            scratch.placement = made[held.backup]
            arrays[held.backup] = DeviceArray(held.form, scratch, held.target)
        inputs = [arrays[item.backup] if type(item) is Held else item for item in with_private_arrays(record.inputs)]
        try:
            self.keeper.replay(record.program, inputs, cancellation, record.depth_limit)
        except Fault as fault:
            raise DeviceError(f"a lost array cannot be made again: {fault.location}: {fault.error!r}") from None
        for number, held in record.written.items():
            made[Outcome(record, number)] = made.pop(held.backup)
