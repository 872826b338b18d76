"""What metrics cost in the tested loop of the hop benchmark.

    scripts/on-loopback .venv/bin/python -m benchmarks.metrics_cost

Two runtimes differ by more than metrics cost, so one runtime takes turns with its exporter connected and not. A turn
with it lasts about half a second and holds one scrape, where Prometheus would come every 15 seconds or so.
"""

import statistics
import threading
import timeit
from urllib.request import urlopen

import numpy as np

import anfray as af
from anfray.observe.exporter import Exporter
from anfray.runtime.tally import DeviceTally
from benchmarks.hops import SMALL, tested
from benchmarks.measure import Table, describe_machine, restart_in_fair_environment, timed

PAIRS, TURN_SECONDS = 40, 0.5


class SwitchedExporter(Exporter):
    connected = False

    def listen(self, event):
        if self.connected:
            self.metrics(event)

    def scrape(self):
        with urlopen(f"http://127.0.0.1:{self.port}/metrics") as page:
            page.read()


def turn(loop, count, exporter, connected):
    """Seconds per iteration."""
    exporter.connected = connected
    scraper = threading.Timer(TURN_SECONDS / 10, exporter.scrape if connected else int)
    scraper.start()
    result, seconds = timed(lambda: loop(np.zeros(SMALL // 8), count))
    scraper.join()
    assert result == count
    return seconds / count


def compare(loop, exporter):
    """The iterations of a turn, the seconds of one without metrics, and the share that those add in each pair."""
    count = 100
    for _ in range(5):  # Starting the call outweighs the first turns of a sunk loop.
        count = max(round(TURN_SECONDS / turn(loop, count, exporter, False)), 100)
    orders = [(False, True), (True, False)] * (PAIRS // 2)
    pairs = [{connected: turn(loop, count, exporter, connected) for connected in order} for order in orders]
    added = [pair[True] / pair[False] - 1 for pair in pairs]
    return count, statistics.median(pair[False] for pair in pairs), added


def counting_seconds():
    """What each External pays to be counted and timed, with or without an exporter."""
    tally = DeviceTally()
    return min(timeit.repeat(lambda: tally.end(tally.begin(), None), number=1000, repeat=100)) / 1000


def main():
    print(describe_machine())
    columns = "Without, µs", "Exporting, %", "Standard error, %", "Counting, %"
    table = Table("The cost of metrics in one iteration over two device actors", "Loop", *columns)
    counting = 2 * counting_seconds()
    exporter = SwitchedExporter(0, "127.0.0.1", None)
    exporter.open()
    with af.Runtime([{"kind": "CPU", "cores": 1}] * 2) as runtime:
        runtime._subscribe(exporter.listen)
        for name, sink in {"Sunk": True, "On the VM": False}.items():
            count, seconds, added = compare(af.jit(tested.__wrapped__, sink=sink), exporter)
            medians = np.median(np.random.default_rng(0).choice(added, (1000, PAIRS)), axis=1)
            shares = statistics.median(added), medians.std(), counting / (seconds * count if sink else seconds)
            table.row(name, seconds * 1e6, *(f"{100 * share:.1f}" for share in shares))
    exporter.close()


if __name__ == "__main__":
    restart_in_fair_environment()
    main()
