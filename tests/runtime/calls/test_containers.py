"""Dicts, sets, deques and the objects in them go to a device and into a checkpoint, and stay the caller's own."""

import bisect
import contextlib
import enum
import heapq
import math
import threading
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import numpy as np
import pytest

import anfray as af
from anfray.runtime.checkpoints import keeper
from calls.support import DEVICES, Output


class Cut(Exception):
    pass


class Phase(enum.Enum):
    WELL = "well"
    ILL = "ill"


class Rank(enum.IntEnum):
    LOW = 1
    HIGH = 2


@dataclass(slots=True)
class Event:
    time: float
    count: int


def tables(table, seen, counts, groups, n):
    for i in range(n):
        table[i % 7, 0] = table.pop((i % 5, 0), 0.5) + i
        seen.add(i * i % 11)
        seen.discard(i - 3)
        counts[i % 3] += 1
        groups[i % 2].append(i)
        print(i)
    return {key: [value] for key, value in table.items()}, groups[1]


def test_tables(agree):
    def scenario(jit):
        table, seen = {(i, 0): 1.0 for i in range(100)}, set(range(0, 200, 2))
        counts, groups = Counter({5: 1}), defaultdict(list, {1: (odd := [7])})
        made, same = jit(tables)(table, seen, counts, groups, 20)
        return table, sorted(seen), counts, groups, made, same is odd is groups[1]

    agree(scenario)


@pytest.mark.parametrize("index", [0, 999], ids=["returns", "raises"])
def test_deques_and_heaps(agree, index):
    def step(window, heap, n, index):
        ordered = []
        for i in range(n):
            window.append(window.popleft() * 2 + i)
            window.appendleft(0.5)
            heapq.heappush(heap, (window[-1], i))
            bisect.insort(ordered, i * 7 % 5)
        return ordered[index], deque(ordered, 3), heapq.heappop(heap)

    def scenario(jit):
        window, heap, result = deque(np.arange(90.0).tolist(), 100), [(3.0, 0)], None
        with contextlib.suppress(IndexError):
            result = jit(step)(window, heap, 30, index)
        return window, heap, result

    agree(scenario)


def test_a_key_that_is_nan_goes_with_the_rest(agree):
    def restart(table, n):
        table.clear()
        for i in range(n):
            table[i * 0.5] = i

    def scenario(jit):
        table = dict.fromkeys([math.nan, 1.5, math.nan + 1], 1)
        jit(restart)(table, 3)
        return table

    agree(scenario)


def test_objects_of_classes_that_no_actor_can_import(agree):
    def scenario(jit):
        class Agent:
            def __init__(self, load):
                self.load, self.phase, self.rank, self.events = load, Phase.WELL, Rank.LOW, []

            def expose(self, time):
                self.load[0] += time
                if self.phase is Phase.WELL and self.load[0] > 2:
                    self.phase, self.rank = Phase.ILL, Rank.HIGH
                    self.events.append(Event(time, len(self.events)))

        def spread(agents, n):
            for i in range(n):
                agents[i].expose(0.5 * i)
                if agents[i].phase is Phase.ILL:
                    agents.append(Agent(agents[i].load))
            return agents[n - 1], sorted([agent.rank for agent in agents])[-1]

        agents = [Agent(np.zeros(2)) for _ in range(40)]
        for agent in agents:
            agent.lock = threading.Lock()  # It cannot travel.
        before, lock = agents.copy(), agents[6].lock
        last, rank = jit(spread)(agents, 7)
        kept = last is before[6], last.lock is lock, agents[-1].load is last.load, type(agents[-1]) is Agent
        return [(each.load, each.phase, each.rank, each.events) for each in agents], rank, kept

    agree(scenario)


def test_a_long_chain_of_objects(agree):
    def scenario(jit):
        class Link:
            def __init__(self, value, before):
                self.value, self.before = value, before

        def extend(links, n):
            for i in range(n):
                links.append(Link(links[-1].value + i, links[-1]))

        links = [Link(0, None)]
        jit(extend)(links, 3000)
        jit(extend)(links, 2)
        return links[-1].value, all(link.before is links[i] for i, link in enumerate(links[1:]))

    agree(scenario)


def test_only_the_entries_that_the_call_changed_are_written_back(cluster):
    @af.jit(strict=True, target="CPU:1")
    def count(table, n):
        for i in range(n):
            table[i] = table.pop(i + 50) + 1
        print(0)

    table = dict.fromkeys(range(100), 0)
    with contextlib.redirect_stdout(Output(0, lambda: table.update({10: 7, 200: 8}))):
        count(table, 2)
    assert table == {key: 0 for key in range(100) if key not in (50, 51)} | {0: 1, 1: 1, 10: 7, 200: 8}


@pytest.mark.parametrize("ray", [None, "local"], ids=["in process", "on Ray"])
def test_a_call_goes_on_from_a_checkpoint(request, monkeypatch, tmp_path, ray):
    def work(table, seen, counts, groups, events, steps):
        own, waiting = {}, deque()
        for i in range(6):
            own[i % 4] = Event(0.5 * i, len(waiting))
            waiting.append(Event(1.5 * i, len(own)))
            events.append(Event(2.5 * i, waiting[0].count))
            events[0].count += 1
        return tables(table, seen, counts, groups, steps), own, waiting

    def cut():
        raise Cut

    def attempt(function, cut_at=None):
        args = {(i, 0): 1.0 for i in range(100)}, {2, 4}, Counter(), defaultdict(list), [Event(1.0, 0)]
        with contextlib.redirect_stdout(Output(cut_at, cut)) as output:
            result = function(*args, 6)
        return output.getvalue().split(), repr((result, args))

    if ray:
        request.getfixturevalue("cluster")
    monkeypatch.setattr(keeper, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(keeper, "WORK_PER_SAVE", 0)
    with af.Runtime(DEVICES, ray=ray, checkpoints=tmp_path):
        compiled = af.jit(work, strict=True)
        with pytest.raises(Cut):
            attempt(compiled, 3)
        assert Counter(range(4)).keys() >= af.read_checkpoint(*tmp_path.iterdir())["inputs"]["counts"].keys()
        assert attempt(compiled) == (["3", "4", "5"], *attempt(work)[1:])
